//! Finds out whether the API server has noticed a namespace's quota label.
//!
//! It picks webhooks by its own watch of namespaces, which falls seconds behind when etcd restarts. So we send a dry
//! run that only one webhook is called for. That one selects namespaces as the quota webhooks do, and always refuses.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::{Instant, sleep};
use trimtab::webhook::{Operation, Webhook};

use super::refusal::Refusal;
use super::{Judge, Request, Verdict};
use crate::api::HierarchyConfiguration;
use crate::api::names::webhook::QUOTA_PROBE;
use crate::model::Model;

/// Of the object that is never stored, and of the webhook's path.
const NAME: &str = "quotaprobe";
const PAUSE: Duration = Duration::from_millis(200);

/// It is a mutating webhook, so that no validation can refuse the dry run first.
pub(super) fn webhook(labelled: LabelSelector) -> Webhook {
    Webhook::mutating(QUOTA_PROBE, |_: Request| async { Err(Refusal::denied("the label is noticed").into()) })
        .path_segment(NAME)
        .on::<HierarchyConfiguration>([Operation::Create])
        .namespace_selector(labelled)
        .condition("is-probe", &format!("request.dryRun && request.?name.orValue('') == '{NAME}'"))
        .timeout(Duration::from_secs(2))
}

impl Judge {
    /// Waits until the API server sends the requests of this namespace to the quota webhooks.
    pub(super) async fn until_label_is_noticed(&self, namespace: &str, deadline: Instant) -> Verdict {
        let writes = self.world.cluster.writer_without_lease().of::<HierarchyConfiguration>();
        let writes = writes.view::<IgnoredAny>().dry_run();
        let probe = json!({"metadata": {"namespace": namespace, "name": NAME}});
        let takes_objects =
            |model: &Model| model.forest.namespace(namespace).is_some_and(|it| !it.metadata.terminating);
        // A call that fails is reported by the webhook's name too, and shows as much as a refusal does.
        while !writes.create(&probe).await.is_err_and(|error| error.to_string().contains(QUOTA_PROBE))
            && self.world.read(takes_objects)
        {
            if Instant::now() > deadline {
                return Err(Refusal::unavailable(format_args!(
                    "the API server has not noticed yet that namespace {namespace:?} comes under a hierarchical quota"
                )));
            }
            sleep(PAUSE).await;
        }
        Ok(())
    }
}
