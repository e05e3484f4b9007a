//! The webhook of copied resources.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Namespace;
use trimtab::Key;

use super::handlers::pair;
use super::refusal::Refusal;
use super::rules::{self, Write};
use super::{Judge, Request, Verdict, permission};
use crate::model::objects::{GroupResource, RBAC};
use crate::model::{Model, Node};

/// How long to wait for the cache in case a client has just deleted the conflicting object.
const SECOND_LOOK: Duration = Duration::from_millis(200);

impl Judge {
    pub(super) async fn object(self: Arc<Self>, mut request: Request) -> Verdict {
        let resource = GroupResource::new(&request.resource.group, &request.resource.resource);
        let namespace = request.namespace.take().unwrap_or_default();
        let write = pair(request.old_object.take(), request.object.take())?;
        let judge = |model: &Model| rules::object::judge(model, &resource, &namespace, &write);

        // The namespace controller deletes by collection, so with no name. Revoking one binding still works.
        if resource.group == RBAC && matches!(write, Write::Delete(_)) && request.name.is_empty() {
            self.check_rbac_goes_last(&namespace).await?;
        }
        if rules::object::creates_copy(&write) {
            // A backup holds copies, and may restore one before its source. The leader then corrects it.
            let right = permission("create", &resource.group, &resource.resource);
            return match self.world.read(judge) {
                Err(_) if self.world.cluster.allows(&request.user_info, &right).await? => Ok(()),
                verdict => verdict,
            };
        }
        self.world
            .read_until(SECOND_LOOK, judge, |verdict| !verdict.as_ref().is_err_and(|it| it.0.code == 409))
            .await
    }

    /// Refuses until the namespace controller has reported that nothing else is left. It retries by itself.
    async fn check_rbac_goes_last(&self, namespace: &str) -> Verdict {
        if !self.world.read(|model| model.forest.member(namespace).is_some_and(Node::keeps_rbac)) {
            return Ok(());
        }
        let stored = self.world.cluster.select::<Namespace>().get(&Key::cluster_scoped(namespace)).await?;
        let conditions = stored.and_then(|it| it.status?.conditions).unwrap_or_default();
        if conditions.iter().any(|it| it.type_ == "NamespaceContentRemaining" && it.status == "False") {
            return Ok(());
        }
        Err(Refusal::denied(format_args!(
            "the roles and role bindings of namespace {namespace:?} are deleted after its other content"
        )))
    }
}
