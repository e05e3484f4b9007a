//! The three webhooks of quotas: a limit's validity, a rise in usage, and a namespace that is not counted yet.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::ResourceQuota;
use serde::de::IgnoredAny;
use serde_json::json;

use super::handlers::decode;
use super::refusal::Refusal;
use super::rules::Write;
use super::{Judge, Request, Verdict};
use crate::model::facts::Quota;
use crate::model::ledger::Increase;
use crate::model::{Model, Node};

/// The longest that a reservation, or a wait for a pending quota, may take. The API server allows 10 s.
const PATIENCE: Duration = Duration::from_secs(5);

impl Judge {
    /// Only the server knows what it accepts in a ResourceQuota, so it is asked, with a dry run.
    pub(super) async fn limit(self: Arc<Self>, request: Request) -> Verdict {
        let [old, new] =
            [&request.old_object, &request.object].map(|object| object.as_ref().map(|it| &it.data["spec"]));
        let Some(spec) = new.filter(|spec| new != old && !spec.is_null()) else { return Ok(()) };
        let trial = json!({
            "metadata": {"namespace": self.ledgers.namespace, "generateName": "trial-"},
            "spec": spec,
        });
        let writes =
            self.world.cluster.writer_without_lease().of::<ResourceQuota>().view::<IgnoredAny>().dry_run();
        let Err(error) = writes.create(&trial).await else { return Ok(()) };
        let Some(status) = error.status().filter(|status| matches!(status.code, 400 | 422)) else {
            return Err(error.into());
        };
        let field = |field: &str| {
            if field.starts_with("spec.scope") { ".spec.scopeSelector" } else { ".spec.hard" }.to_owned()
        };
        let causes = status.details.iter().flat_map(|details| &details.causes);
        let mut causes: Vec<_> = causes
            .map(|cause| (field(&cause.field), format!("{} (at {})", cause.message, cause.field)))
            .collect();
        if causes.is_empty() {
            causes.push((field(""), status.message.clone()));
        }
        Refusal::unless_valid("HierarchicalResourceQuota", &request.name, causes)
    }

    pub(super) async fn quota_status(self: Arc<Self>, request: Request) -> Verdict {
        let Write::<Quota>::Update { old, new } = decode(&request)? else { return Ok(()) };
        let increase = Increase { old: &old, used: &new.status.used };
        if request.dry_run
            || increase.requested().is_empty()
            || !self.world.settings.manages(&old.metadata.namespace)
        {
            return Ok(());
        }
        let reserved = tokio::time::timeout(PATIENCE, self.ledgers.reserve(&increase)).await;
        reserved.unwrap_or_else(|_| Err(Refusal::unavailable("the hierarchical quota's ledger is busy")))
    }

    /// Holds a request until its namespace is counted. The API server checks quotas after all webhooks, so the
    /// request then meets them like any other.
    pub(super) async fn counted_object(self: Arc<Self>, request: Request) -> Verdict {
        let namespace = request.namespace.unwrap_or_default();
        let is_pending = |model: &Model| model.forest.get(&namespace).is_some_and(Node::is_pending);
        // An object that is going must be able to shed its finalizers.
        if request.old_object.is_some_and(|old| old.metadata.deletion_timestamp.is_some()) {
            return Ok(());
        }
        // The API server has seen the label. If we do not, either of us may be behind.
        let informed = self.world.read(is_pending) || self.world.catch_up_with(&namespace).await?;
        let seat = self.waiting.try_acquire();
        let patience = if seat.is_ok() { PATIENCE } else { Duration::ZERO };
        if informed && self.world.wait(patience, |model| !is_pending(model)).await {
            return Ok(());
        }
        Err(Refusal::denied(format_args!(
            "namespace {namespace:?} is under a hierarchical quota and is not counted yet; try again shortly"
        )))
    }
}
