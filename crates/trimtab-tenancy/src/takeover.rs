//! Clears what a stopped HNC leaves in the way. On any other cluster this only reads.

use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use kube::api::Patch;
use serde_json::json;
use trimtab::{Cluster, Context, Failure, Key, Result};

use crate::admission::OBJECTS_WEBHOOK;
use crate::api::names;

pub(crate) const API_SERVICE: &str = "v1alpha2.resources.hnc.x-k8s.io";

/// HNC has labelled our namespace as one of its own. If it propagated Secrets, its dead webhook would refuse
/// our certificate, without which we cannot replace that webhook.
pub(crate) async fn open_own_namespace(cluster: &Cluster, namespace: &str) -> Result<()> {
    let key = Key::cluster_scoped(names::VALIDATING_WEBHOOKS);
    let stored = cluster.select::<ValidatingWebhookConfiguration>().get(&key).await?;
    let mut hooks = stored.into_iter().filter_map(|stored| stored.webhooks).flatten();
    // Ours always has a condition.
    if hooks.any(|hook| hook.name == OBJECTS_WEBHOOK && hook.match_conditions.is_none()) {
        let condition = json!({
            "name": "not-the-successor",
            "expression": format!("request.namespace != {}", json!(namespace)),
        });
        let patch = Patch::Strategic(
            json!({"webhooks": [{"name": OBJECTS_WEBHOOK, "matchConditions": [condition]}]}),
        );
        cluster.writer_without_lease().of::<ValidatingWebhookConfiguration>().patch(&key, &patch).await?;
    }
    Ok(())
}

/// With nothing behind it, HNC's aggregated API fails discovery, and so stops every namespace's deletion.
pub(crate) async fn remove_api_service(context: Context) -> Result<(), Failure> {
    if let Some(service) =
        context.cluster().select::<APIService>().get(&Key::cluster_scoped(API_SERVICE)).await?
    {
        context.write::<APIService>().delete(&service).await?;
        tracing::info!(name = API_SERVICE, "removed HNC's APIService");
    }
    Ok(())
}
