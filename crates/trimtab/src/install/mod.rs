//! A program's CRDs, RBAC and [`Manifests`], and removing its webhooks and finalizers on uninstall.

mod declared;
mod manifests;

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::{
    api::{
        admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
        rbac::v1::PolicyRule,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{api::Patch, core::ObjectMeta};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

pub(crate) use self::declared::Declared;
#[cfg(feature = "webhooks")]
pub(crate) use self::declared::Webhooks;
pub use self::manifests::{Manifests, OPERATOR_ANNOTATION};
use crate::{Cluster, Key, ResourceType, Result};

const RBAC: &str = "rbac.authorization.k8s.io";
/// The API server goes on calling a webhook for a moment after its deletion, and objects come and go.
const RETRY_TIMEOUT: Duration = Duration::from_secs(10);
const PARALLEL_PATCHES: usize = 8;

/// The CRDs, RBAC rules and other objects that a component needs.
#[derive(Clone, Debug, Default)]
#[must_use]
#[non_exhaustive]
pub struct Needs {
    /// Its CRDs.
    pub crds: Vec<CustomResourceDefinition>,
    /// Whatever else is applied as it is, after the definitions and before the roles.
    pub objects: Vec<Value>,
    /// The permissions of its service account.
    pub roles: Vec<Role>,
}

/// A `Role` or `ClusterRole`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Role {
    /// The name of the role and of its binding.
    pub name: String,
    /// `None` for a `ClusterRole`.
    pub namespace: Option<String>,
    /// What it grants.
    pub rules: Vec<PolicyRule>,
}

impl Needs {
    /// Nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds CRDs.
    pub fn with_crds(mut self, crds: impl IntoIterator<Item = CustomResourceDefinition>) -> Self {
        self.crds.extend(crds);
        self
    }

    /// Adds other objects.
    pub fn with_objects(mut self, objects: impl IntoIterator<Item = Value>) -> Self {
        self.objects.extend(objects);
        self
    }

    /// Adds a role in `namespace`, or else for the whole cluster, unless it has no rules. A repeated rule is dropped.
    pub fn with_role(mut self, name: &str, namespace: Option<&str>, mut rules: Vec<PolicyRule>) -> Self {
        let mut seen = Vec::new();
        rules.retain(|rule| {
            let is_new = !seen.contains(rule);
            seen.push(rule.clone());
            is_new
        });
        if !rules.is_empty() {
            self.roles.push(Role { name: name.into(), namespace: namespace.map(Into::into), rules });
        }
        self
    }

    /// Each role, and its binding to the service account `account` of `namespace`.
    pub fn grants(&self, namespace: &str, account: &str) -> Vec<Value> {
        let grant = |role: &Role| {
            let kind = if role.namespace.is_some() { "Role" } else { "ClusterRole" };
            let (version, mut metadata) =
                (format!("{RBAC}/v1"), json!({"name": role.name, "namespace": role.namespace}));
            crate::util::drop_nulls(&mut metadata);
            let binding = json!({
                "apiVersion": version,
                "kind": format!("{kind}Binding"),
                "metadata": metadata,
                "roleRef": {"apiGroup": RBAC, "kind": kind, "name": role.name},
                "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": namespace}],
            });
            [json!({"apiVersion": version, "kind": kind, "metadata": metadata, "rules": role.rules}), binding]
        };
        self.roles.iter().flat_map(grant).collect()
    }
}

/// Deletes the webhook configurations of these names. A replica that still runs would put them back.
pub async fn remove_webhooks(cluster: &Cluster, mutating: &str, validating: &str) -> Result<()> {
    let writer = cluster.writer_without_lease();
    writer.of::<ValidatingWebhookConfiguration>().delete(&Key::cluster_scoped(validating)).await?;
    writer.of::<MutatingWebhookConfiguration>().delete(&Key::cluster_scoped(mutating)).await
}

/// Removes a finalizer from every object of a resource, as [`patch_all`] does.
pub async fn remove_finalizers(cluster: &Cluster, resource: &ResourceType, finalizer: &str) -> Result<()> {
    patch_all(cluster, resource, |metadata| {
        let (ours, others): (Vec<_>, Vec<_>) =
            metadata.finalizers.iter().flatten().partition(|it| *it == finalizer);
        (!ours.is_empty())
            .then(|| json!({"finalizers": others, "resourceVersion": metadata.resource_version}))
    })
    .await
}

/// Merges into the metadata of each object of a resource the patch that `edit` gives for it, if any.
///
/// It retries for up to 10 s on a conflict or a failed webhook call. A resource that is not served is skipped.
pub async fn patch_all(
    cluster: &Cluster,
    resource: &ResourceType,
    edit: impl Fn(&ObjectMeta) -> Option<Value>,
) -> Result<()> {
    let writes = &cluster.writer_without_lease().of_dynamic(resource.clone()).view::<IgnoredAny>();
    let mut deadline = None;
    loop {
        let mut patches = Vec::new();
        for object in cluster.select_dynamic(resource.clone()).metadata_only().optional().list().await? {
            patches.extend(edit(&object.metadata()?).map(|patch| (object.key().clone(), patch)));
        }
        let patch = |(key, metadata): (Key, Value)| async move {
            writes.patch(&key, &Patch::Merge(json!({"metadata": metadata}))).await.map(drop)
        };
        let sent = stream::iter(patches).map(Ok).try_for_each_concurrent(PARALLEL_PATCHES, patch).await;
        let deadline = *deadline.get_or_insert_with(|| Instant::now() + RETRY_TIMEOUT);
        match sent {
            Err(error) if matches!(error.code(), Some(404 | 409 | 500)) && Instant::now() < deadline => {
                sleep(Duration::from_millis(100)).await;
            }
            done => return done,
        }
    }
}
