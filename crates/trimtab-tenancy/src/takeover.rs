//! Removes leftovers of HNC or an earlier release. On any other cluster this only reads.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::admissionregistration::v1::{ValidatingWebhook, ValidatingWebhookConfiguration};
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use kube::api::Patch;
use serde_json::{Value, json};
use trimtab::{Cluster, Context, Failure, Key, Result};

use crate::admission::OBJECTS_WEBHOOK;
use crate::api::names::{self, label, webhook};
use crate::model::Model;
use crate::plan::quota::is_enforced;
use crate::world::World;

pub(crate) const API_SERVICE: &str = "v1alpha2.resources.hnc.x-k8s.io";
/// HNC's webhooks that we replace only while quotas are on.
const QUOTA_WEBHOOKS: [&str; 2] = ["hrq.hnc.x-k8s.io", webhook::SUPERSEDED[0]];
/// The longest that superseded webhooks wait for ours. Nobody may be serving them, and then they refuse.
const HANDOVER: Duration = Duration::from_mins(1);
/// The pause before removing them again, since a replica of the earlier release puts them back until it stops.
const REPEAT: Duration = Duration::from_secs(2);

/// Patches the leftover HNC webhooks that registering ours does not replace.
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

/// Removes the superseded quota webhooks and their ledgers, but only once ours are in force.
pub(crate) async fn replace_quota_webhooks(
    context: Context,
    world: Arc<World>,
    namespace: String,
) -> Result<(), Failure> {
    world.loaded.wait().await;
    let has_superseded = |model: &Model| model.coverage.has_superseded();
    loop {
        while world.read(has_superseded) {
            let are_enforced = |model: &Model| {
                let mut limits = model.forest.nodes().flat_map(|node| node.limits.values());
                limits.all(|limit| is_enforced(model, limit))
            };
            world.wait(HANDOVER, are_enforced).await;
            let edits = webhook::SUPERSEDED.map(|name| json!({"name": name, "$patch": "delete"}));
            let (key, patch) = (Key::cluster_scoped(names::VALIDATING_WEBHOOKS), json!({"webhooks": edits}));
            context.write::<ValidatingWebhookConfiguration>().patch(&key, &Patch::Strategic(patch)).await?;
            tokio::time::sleep(REPEAT).await;
        }
        let ledgers = context.cluster().select::<ConfigMap>().namespace(&namespace).labels(label::LEDGER);
        for ledger in ledgers.field_not("metadata.name", names::LEDGER).list().await? {
            context.write::<ConfigMap>().delete(&ledger).await?;
        }
        while !world.wait(Duration::from_hours(24), has_superseded).await {}
    }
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
