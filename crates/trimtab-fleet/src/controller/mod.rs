//! The hub and the agent, which carry out the plans, and the requests that they and the commands share.

pub(crate) mod agent;
pub(crate) mod hub;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, ServiceAccount};
use kube::ResourceExt;
use serde_json::{Value, json};
use trimtab::{Cluster, Key, Result, Writer};

use crate::{
    Error,
    api::{Condition, ControllerInstallation, Seed},
};

/// Reads first, since even an apply that changes nothing goes to the namespace webhooks.
pub(crate) async fn ensure_namespace(writer: &Writer, name: &str) -> Result<()> {
    if writer.cluster().select::<Namespace>().get(&Key::cluster_scoped(name)).await?.is_none() {
        writer.of::<Namespace>().apply(&json!({ "metadata": { "name": name } })).await?;
    }
    Ok(())
}

pub(crate) async fn request_token(writer: &Writer, account: &Key, seconds: u64) -> Result<String, Error> {
    let request = json!({
        "apiVersion": "authentication.k8s.io/v1",
        "kind": "TokenRequest",
        "metadata": { "name": account.name(), "namespace": account.namespace() },
        "spec": { "expirationSeconds": seconds },
    });
    let reply = writer.of::<ServiceAccount>().subresource("token").view::<Value>().create(&request).await?;
    let token = reply["status"]["token"].as_str();
    Ok(token.ok_or_else(|| format!("the hub returned no token for {account}"))?.into())
}

/// The cluster's identity: the `cluster-identity` ConfigMap, or else the uid of `kube-system`.
async fn cluster_identity(cluster: &Cluster) -> Result<String, Error> {
    const STATED: &str = "cluster-identity";
    let map = cluster.select::<ConfigMap>().get(&Key::new("kube-system", STATED)).await?;
    if let Some(stated) = map.and_then(|map| map.data?.remove(STATED)).filter(|it| !it.is_empty()) {
        return Ok(stated);
    }
    let system = cluster.select::<Namespace>().get(&Key::cluster_scoped("kube-system")).await?;
    Ok(system
        .and_then(|it| it.uid())
        .ok_or_else(|| format!("the cluster {} has no kube-system", cluster.name()))?)
}

/// Written with a resourceVersion precondition, so that other writers' conditions are not lost.
async fn set_on_seed(writer: &Writer, seed: &Seed, condition: Condition) -> Result<bool> {
    let mut changed = false;
    let set = |seed: &mut Seed| {
        changed = seed.status.get_or_insert_default().conditions.set(condition, Timestamp::now());
    };
    writer.of::<Seed>().status().update(seed, set).await?;
    Ok(changed)
}

/// `revision` is the one that the conditions are about, if that changes.
async fn set_on_installation(
    writer: &Writer,
    installation: &ControllerInstallation,
    revision: Option<&str>,
    conditions: impl IntoIterator<Item = Condition> + Send,
) -> Result<ControllerInstallation> {
    let set = |installation: &mut ControllerInstallation| {
        let status = installation.status.get_or_insert_default();
        status.observed_revision = revision.map(String::from).or(status.observed_revision.take());
        for condition in conditions {
            status.conditions.set(condition, Timestamp::now());
        }
    };
    writer.of::<ControllerInstallation>().status().update(installation, set).await
}

fn holds(object: &impl ResourceExt, finalizer: &str) -> bool {
    object.finalizers().iter().any(|held| held == finalizer)
}
