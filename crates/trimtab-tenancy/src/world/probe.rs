//! Finds out whether the API server has noticed a namespace's quota label, and the rules of the quota webhooks.
//!
//! It picks webhooks by its own watches of namespaces and configurations, which fall seconds behind when etcd restarts.
//! So we send a dry run to a webhook that always refuses. That one selects namespaces as the quota webhooks do, and
//! objects by the version of their rules.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::DynamicObject;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::{Instant, sleep};
use trimtab::webhook::{Operation, Refusal, Request, Webhook};

use super::World;
use crate::api::HierarchyConfiguration;
use crate::api::names::HIERARCHY;
use crate::api::names::label::RULES_VERSION;
use crate::api::names::webhook::QUOTA_PROBE;
use crate::model::{Model, Name};

const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// After this many rounds that have failed in a row, about 10 s, the cause is logged.
const QUIET_ROUNDS: u32 = 16;

pub(crate) fn webhook(labelled: LabelSelector) -> Webhook {
    let refuse =
        |_: Request<DynamicObject>| async { Err::<(), _>(Refusal::forbidden("the probe has arrived")) };
    Webhook::validating(QUOTA_PROBE, refuse)
        .path_segment("quotaprobe")
        .on::<HierarchyConfiguration>([Operation::Create])
        .namespace_selector(labelled)
        .rules_version_label(RULES_VERSION)
        .timeout(Duration::from_secs(2))
}

impl World {
    /// The namespaces whose requests the API server may not yet send to the quota webhooks, each with the cause.
    async fn probe(&self, namespaces: BTreeSet<Name>) -> Vec<(Name, String)> {
        let Some(version) = self.read(|model| model.coverage.rules_version().map(str::to_owned)) else {
            let cause = format!("{QUOTA_PROBE} is not registered");
            return namespaces.into_iter().map(|it| (it, cause.clone())).collect();
        };
        let writes = self.cluster.writer_without_lease().of::<HierarchyConfiguration>();
        let (writes, labels) = (&writes.view::<IgnoredAny>().dry_run(), &json!({RULES_VERSION: version}));
        let probe = |namespace: Name| async move {
            let object = json!({"metadata": {"namespace": namespace, "name": HIERARCHY, "labels": labels}});
            match writes.create(&object).await.map_err(|error| error.to_string()) {
                // A call that fails is reported by the webhook's name too, and shows as much as a refusal does.
                Err(error) if error.contains(QUOTA_PROBE) => None,
                Err(error) => Some((namespace, error)),
                Ok(_) => Some((namespace, format!("it did not call {QUOTA_PROBE}"))),
            }
        };
        let outcomes: Vec<_> = stream::iter(namespaces).map(probe).buffer_unordered(16).collect().await;
        outcomes.into_iter().flatten().collect()
    }

    /// Waits until the API server sends the requests of these namespaces to the quota webhooks. After `patience`, the
    /// error is one for which it does not.
    pub async fn until_noticed(&self, namespaces: &[Name], patience: Duration) -> Result<(), Name> {
        let (mut left, mut deadline) = (namespaces.iter().cloned().collect::<BTreeSet<_>>(), None);
        for round in 1.. {
            left = self.probe(left).await.into_iter().map(|(namespace, _)| namespace).collect();
            self.read(|model| {
                left.retain(|it| model.forest.namespace(it).is_some_and(|it| !it.metadata.terminating));
            });
            match left.first() {
                None => break,
                // The first round takes as long as the subtree is large, so it does not count.
                Some(late) if Instant::now() > *deadline.get_or_insert_with(|| Instant::now() + patience) => {
                    return Err(late.clone());
                }
                Some(_) => sleep(trimtab::util::backoff(FIRST_PAUSE, round, LONGEST_PAUSE / 4)).await,
            }
        }
        Ok(())
    }

    /// Starts the draining of each gap, once the API server has noticed what opened it.
    pub(super) async fn confirm_gaps(&self) {
        let mut failures = 0;
        loop {
            self.wait(Duration::from_hours(24), Model::has_unnoticed_gaps).await;
            let asked = Instant::now();
            let missed = self.probe(self.read(Model::namespaces_to_probe)).await;
            let late = missed.iter().map(|(namespace, _)| namespace.clone()).collect();
            self.update(|model, _| model.note_probes(&late, asked, Instant::now()));
            failures = if missed.is_empty() { 0 } else { failures + 1 };
            if let Some((namespace, cause)) = missed.first().filter(|_| failures == QUIET_ROUNDS) {
                tracing::warn!(%namespace, cause, "a quota waits for the API server to call its webhooks");
            }
            sleep(trimtab::util::backoff(FIRST_PAUSE, failures, LONGEST_PAUSE)).await;
        }
    }
}
