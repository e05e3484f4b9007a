//! What users ask for. The doc comments are the descriptions of the CRDs.

use std::collections::BTreeMap;

use derive_more::Display;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub type Strings = BTreeMap<String, String>;

/// The key of `flinkConfiguration` by which a blue/green deployment marks a trial of its new spec.
pub const STANDBY: &str = "kubernetes.operator.bluegreen.standby";

/// What should run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    /// The job. A FlinkDeployment without one is a session cluster.
    pub job: Option<Job>,
    /// Change it to restart with nothing else changed.
    pub restart_nonce: Option<i64>,
    /// Flink's and the operator's keys. Nested objects are flattened with dots.
    #[schemars(schema_with = "any_object")]
    pub flink_configuration: Value,
    /// The session cluster that runs the job, in the same namespace.
    pub deployment_name: Option<String>,
    /// The image of every Flink container.
    pub image: Option<String>,
    /// When that image is pulled.
    pub image_pull_policy: Option<String>,
    /// The service account of the pods. In native mode it must be allowed to manage pods and ConfigMaps.
    pub service_account: Option<String>,
    /// The version of Flink in the image.
    pub flink_version: Option<Version>,
    /// An Ingress for the web interface.
    pub ingress: Option<Ingress>,
    /// The base of every pod. Flink's container is named flink-main-container.
    #[schemars(schema_with = "any_object")]
    pub pod_template: Value,
    /// The JobManager's pods.
    pub job_manager: Option<Role>,
    /// The TaskManagers' pods.
    pub task_manager: Option<Role>,
    /// The text of log4j-console.properties or logback-console.xml.
    pub log_configuration: Option<Strings>,
    /// Who starts TaskManagers: Flink (native, the default) or a Deployment (standalone).
    pub mode: Option<Mode>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Job {
    /// Where the jar is.
    #[serde(rename = "jarURI")]
    pub jar_uri: Option<String>,
    /// The job's parallelism.
    pub parallelism: Option<i64>,
    /// The main class, if not the jar's own.
    pub entry_class: Option<String>,
    /// The arguments of the main class.
    pub args: Option<Vec<String>>,
    /// Whether it should run. Default: running.
    pub state: Option<Desired>,
    /// Change it to take a savepoint.
    pub savepoint_trigger_nonce: Option<i64>,
    /// Where the first deployment, and each savepoint redeployment, starts from.
    pub initial_savepoint_path: Option<String>,
    /// Change it to take a checkpoint.
    pub checkpoint_trigger_nonce: Option<i64>,
    /// How state is carried over an upgrade. Default: stateless.
    pub upgrade_mode: Option<UpgradeMode>,
    /// Whether state that no operator of the job takes may be dropped.
    pub allow_non_restored_state: Option<bool>,
    /// Change it to give up the present state and start from `initialSavepointPath`.
    pub savepoint_redeploy_nonce: Option<i64>,
    /// Change it to clear the autoscaler's state.
    pub autoscaler_reset_nonce: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Desired {
    Running,
    Suspended,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum UpgradeMode {
    #[default]
    Stateless,
    Savepoint,
    LastState,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Native,
    Standalone,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Role {
    /// The older form of resources.
    pub resource: Option<Resource>,
    /// Requests and limits. It wins over resource.
    pub resources: Option<Resources>,
    /// How many pods.
    pub replicas: Option<i64>,
    /// Merged over `spec.podTemplate`.
    #[schemars(schema_with = "any_object")]
    pub pod_template: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Resource {
    /// Cores.
    pub cpu: Option<f64>,
    /// The process's memory, such as 2048m or 2Gi.
    pub memory: Option<String>,
    /// Local disk.
    pub ephemeral_storage: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Resources {
    /// The least that a pod gets.
    #[schemars(schema_with = "quantities")]
    pub requests: Option<BTreeMap<String, Value>>,
    /// The most that a pod may use.
    #[schemars(schema_with = "quantities")]
    pub limits: Option<BTreeMap<String, Value>>,
    /// The pod's resource claims that the container uses.
    #[schemars(schema_with = "any_objects")]
    pub claims: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Ingress {
    /// The host and path, in which {{name}} and {{namespace}} are replaced.
    pub template: Option<String>,
    /// The Ingress's class.
    pub class_name: Option<String>,
    /// Its annotations.
    pub annotations: Option<Strings>,
    /// Its labels.
    pub labels: Option<Strings>,
    /// Its TLS entries.
    #[schemars(schema_with = "any_objects")]
    pub tls: Value,
}

pub(super) fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

fn any_objects(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "array", "items": any_object(generator)})
}

/// The CRD's integer-or-string would refuse `cpu: 0.5`.
fn quantities(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "additionalProperties": {"x-kubernetes-preserve-unknown-fields": true}})
}

/// A minor release of Flink, written `v1_20`.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[display("v{_0}_{_1}")]
#[serde(try_from = "String", into = "String")]
pub struct Version(pub u8, pub u8);

impl Version {
    pub const OLDEST_SUPPORTED: Self = Self(1, 15);

    pub fn all() -> impl Iterator<Item = Self> {
        (13..=20).map(|minor| Self(1, minor)).chain((0..=4).map(|minor| Self(2, minor)))
    }
}

impl From<Version> for String {
    fn from(version: Version) -> Self {
        version.to_string()
    }
}

impl TryFrom<String> for Version {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parts = text.strip_prefix('v').and_then(|rest| rest.split_once('_'));
        let version = parts.and_then(|(major, minor)| Some(Self(major.parse().ok()?, minor.parse().ok()?)));
        version.ok_or_else(|| format!("{text:?} is not a version such as v1_20"))
    }
}

impl JsonSchema for Version {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Version".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "enum": Self::all().collect::<Vec<_>>()})
    }
}

impl Spec {
    pub fn mode(&self) -> Mode {
        self.mode.unwrap_or_default()
    }

    pub fn upgrade_mode(&self) -> UpgradeMode {
        self.job.as_ref().and_then(|job| job.upgrade_mode).unwrap_or_default()
    }

    pub fn is_stateless(&self) -> bool {
        self.upgrade_mode() == UpgradeMode::Stateless
    }

    pub fn is_suspended(&self) -> bool {
        self.job.as_ref().is_some_and(|job| job.state == Some(Desired::Suspended))
    }

    /// Whether its TaskManagers are placed but kept from starting, so that its job processes nothing.
    pub fn is_standby(&self) -> bool {
        self.flink_configuration[STANDBY] == "true"
    }

    /// A field of the job, if there is a job.
    pub fn of_job<'a, T>(&'a self, field: impl FnOnce(&'a Job) -> Option<T>) -> Option<T> {
        self.job.as_ref().and_then(field)
    }

    pub fn initial_path(&self) -> Option<&str> {
        self.of_job(|job| job.initial_savepoint_path.as_deref()).filter(|path| !path.trim().is_empty())
    }

    /// The same, with the job in this state and mode.
    pub fn with(&self, state: Desired, mode: UpgradeMode) -> Self {
        let mut spec = self.clone();
        if let Some(job) = &mut spec.job {
            (job.state, job.upgrade_mode) = (Some(state), Some(mode));
        }
        spec
    }
}

/// Whether `new` asks to give up the present state for its `initialSavepointPath`.
pub fn is_redeploy(old: &Spec, new: &Spec) -> bool {
    let nonce = |spec: &Spec| spec.of_job(|job| job.savepoint_redeploy_nonce);
    nonce(new).is_some() && nonce(new) != nonce(old)
}
