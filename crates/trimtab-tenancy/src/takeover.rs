//! Clears what a stopped HNC leaves in the way. On any other cluster this only reads.

use k8s_openapi::api::admissionregistration::v1::{ValidatingWebhook, ValidatingWebhookConfiguration};
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use kube::api::Patch;
use serde_json::{Value, json};
use trimtab::{Cluster, Context, Failure, Key, Result};

use crate::admission::OBJECTS_WEBHOOK;
use crate::api::names;

pub(crate) const API_SERVICE: &str = "v1alpha2.resources.hnc.x-k8s.io";
/// HNC's webhooks that we replace only while quotas are on.
const QUOTA_WEBHOOKS: [&str; 2] = ["hrq.hnc.x-k8s.io", "resourcesquotasstatus.hnc.x-k8s.io"];

/// Mends those of HNC's dead webhooks that registering ours cannot.
pub(crate) async fn clear_webhooks(cluster: &Cluster, namespace: &str, quotas: bool) -> Result<()> {
    let key = Key::cluster_scoped(names::VALIDATING_WEBHOOKS);
    let stored = cluster.select::<ValidatingWebhookConfiguration>().get(&key).await?;
    let hooks = stored.and_then(|stored| stored.webhooks).unwrap_or_default();
    let edits: Vec<_> = hooks.iter().filter_map(|hook| edit(hook, namespace, quotas)).collect();
    if !edits.is_empty() {
        let patch = Patch::Strategic(json!({"webhooks": edits}));
        cluster.writer_without_lease().of::<ValidatingWebhookConfiguration>().patch(&key, &patch).await?;
    }
    Ok(())
}

/// A stored webhook's entry in a strategic merge patch, if it needs one.
fn edit(hook: &ValidatingWebhook, namespace: &str, quotas: bool) -> Option<Value> {
    // Ours always have a condition.
    if hook.match_conditions.is_some() {
        return None;
    }
    // HNC has labelled our namespace as one of its own. If it propagated Secrets, this webhook would refuse
    // our certificate, without which we cannot replace it.
    if hook.name == OBJECTS_WEBHOOK {
        let condition = json!({
            "name": "not-the-successor",
            "expression": format!("request.namespace != {}", json!(namespace)),
        });
        return Some(json!({"name": hook.name, "matchConditions": [condition]}));
    }
    (!quotas && QUOTA_WEBHOOKS.contains(&hook.name.as_str()))
        .then(|| json!({"name": hook.name, "$patch": "delete"}))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hncs_quota_webhooks_are_removed_only_when_ours_will_not_replace_them() {
        let hook = |name: &str| ValidatingWebhook { name: name.into(), ..Default::default() };
        for name in QUOTA_WEBHOOKS {
            assert_eq!(edit(&hook(name), "ours", false), Some(json!({"name": name, "$patch": "delete"})));
            assert_eq!(edit(&hook(name), "ours", true), None);
        }
        assert_eq!(edit(&hook("namespaces.hnc.x-k8s.io"), "ours", false), None);
    }
}
