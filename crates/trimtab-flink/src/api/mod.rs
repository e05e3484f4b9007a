//! The kinds of `flink.apache.org`, as they are stored.

mod blue_green;
pub mod crd;
mod problem;
mod recorded;
mod snapshot;
mod spec;
mod status;
pub mod view;

use std::{borrow::Cow, sync::LazyLock};

use k8s_openapi::{api::core::v1::ObjectReference, apimachinery::pkg::apis::meta::v1::OwnerReference};
use kube::core::{ApiResource, DynamicResourceScope, Expression, GroupVersionKind, ObjectMeta};
use serde::{Deserialize, Serialize};
use trimtab::{Key, ResourceType, Selector, Subject};

pub use self::{
    blue_green::*,
    problem::{Note, Problem, Reason},
    recorded::Recorded,
    snapshot::*,
    spec::*,
    status::*,
};

pub const GROUP: &str = "flink.apache.org";
pub const API_VERSION: &str = "flink.apache.org/v1beta1";
/// On a JobManager's Deployment: the generation of the resource that it was made for.
pub const GENERATION: &str = "flinkdeployment.flink.apache.org/generation";
/// On a stateful resource that has been started: its name. Unlike the status, it comes back from a backup.
pub const STARTED: &str = "trimtab.dev/started";
pub const CANARY: &str = "flink.apache.org/canary";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kind {
    #[default]
    #[serde(rename = "FlinkDeployment")]
    Deployment,
    #[serde(rename = "FlinkSessionJob")]
    SessionJob,
    #[serde(rename = "FlinkStateSnapshot")]
    Snapshot,
    #[serde(rename = "FlinkBlueGreenDeployment")]
    BlueGreen,
}

impl Kind {
    /// A blue/green deployment has none, since its FlinkDeployments have their own.
    pub const WITH_FINALIZERS: [Self; 3] = [Self::Deployment, Self::SessionJob, Self::Snapshot];
    pub const ALL: [Self; 4] = [Self::Deployment, Self::SessionJob, Self::Snapshot, Self::BlueGreen];

    /// Whether the operator runs without its CRD.
    pub fn is_optional(self) -> bool {
        matches!(self, Self::Snapshot | Self::BlueGreen)
    }

    pub const fn name(self) -> &'static str {
        ["FlinkDeployment", "FlinkSessionJob", "FlinkStateSnapshot", "FlinkBlueGreenDeployment"]
            [self as usize]
    }

    pub fn plural(self) -> &'static str {
        ["flinkdeployments", "flinksessionjobs", "flinkstatesnapshots", "flinkbluegreendeployments"]
            [self as usize]
    }

    pub const fn short_name(self) -> &'static str {
        ["flinkdep", "sessionjob", "flinksnp", "flinkbgdep"][self as usize]
    }

    pub fn finalizer(self) -> String {
        format!("{}.{GROUP}/finalizer", self.plural())
    }

    pub fn resource(self) -> ResourceType {
        static RESOURCES: LazyLock<[ResourceType; 4]> = LazyLock::new(|| {
            Kind::ALL.map(|kind| {
                let gvk = GroupVersionKind::gvk(GROUP, "v1beta1", kind.name());
                ResourceType::new(ApiResource::from_gvk_with_plural(&gvk, kind.plural()), true)
            })
        });
        RESOURCES[self as usize].clone()
    }
}

/// An object of one of our kinds. A canary has no spec, and a new object no status.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Object<S, T> {
    pub api_version: String,
    pub kind: Kind,
    pub metadata: ObjectMeta,
    pub spec: S,
    pub status: T,
}

/// A FlinkDeployment or a FlinkSessionJob. Their jobs have the same lifecycle, so they share one type.
pub type Workload = Object<Spec, Status>;
pub type Snapshot = Object<SnapshotSpec, SnapshotStatus>;
pub type BlueGreen = Object<BlueGreenSpec, BlueGreenStatus>;

impl<S, T> Object<S, T> {
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn namespace(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    pub fn key(&self) -> Key {
        Key::new(self.namespace(), self.name())
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.metadata.labels.as_ref()?.get(key).map(String::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.as_ref()?.get(key).map(String::as_str)
    }

    /// Takes the labels by which `selector` chose `source`, so that the same operator sees both.
    pub fn inherit_labels<A, B>(&mut self, source: &Object<A, B>, selector: &Selector) {
        for term in selector.expressions() {
            let (Expression::In(key, _)
            | Expression::NotIn(key, _)
            | Expression::Equal(key, _)
            | Expression::NotEqual(key, _)
            | Expression::Exists(key)
            | Expression::DoesNotExist(key)) = term;
            if let Some(value) = source.label(key) {
                let labels = self.metadata.labels.get_or_insert_default();
                labels.entry(key.clone()).or_insert_with(|| value.to_owned());
            }
        }
    }

    pub fn is_canary(&self) -> bool {
        self.label(CANARY).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    /// A copy under another name is a new job.
    pub fn is_marked_started(&self) -> bool {
        self.annotation(STARTED) == Some(self.name())
    }

    pub fn is_deleting(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub fn has_finalizer(&self) -> bool {
        self.metadata.finalizers.as_ref().is_some_and(|all| all.contains(&self.kind.finalizer()))
    }

    /// In milliseconds since the epoch.
    pub fn created(&self) -> i64 {
        self.metadata.creation_timestamp.as_ref().map_or(0, |time| time.0.as_millisecond())
    }

    /// Not a controller's reference, as with the Java operator.
    pub fn as_owner(&self) -> OwnerReference {
        OwnerReference {
            api_version: API_VERSION.into(),
            kind: self.kind.name().into(),
            name: self.name().into(),
            uid: self.metadata.uid.clone().unwrap_or_default(),
            controller: Some(false),
            block_owner_deletion: Some(true),
        }
    }
}

impl<S: Serialize, T: Serialize> Object<S, T> {
    /// The body of a request that creates it.
    pub fn to_manifest(&self) -> serde_json::Value {
        let mut manifest = serde_json::json!(self);
        manifest["status"].take();
        trimtab::util::drop_nulls(&mut manifest);
        manifest
    }
}

impl<S, T> Subject for Object<S, T> {
    fn reference(&self) -> ObjectReference {
        kube::Resource::object_ref(self, self.kind.resource().api())
    }
}

impl<S, T> kube::Resource for Object<S, T> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.kind)
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.group)
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.version)
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.plural)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

/// The name of an enum's variant in JSON.
pub fn json_name(value: impl Serialize) -> String {
    serde_json::to_value(value).ok().and_then(|it| it.as_str().map(String::from)).unwrap_or_default()
}

/// A time in milliseconds since the epoch, in ISO 8601.
pub fn iso_time(millis: i64) -> Option<String> {
    jiff::Timestamp::from_millisecond(millis).ok().map(|it| it.to_string())
}
