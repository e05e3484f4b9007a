//! The shell around the rules for trees and copies: reading a request, asking the server, carrying out a move.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::authorization::v1::ResourceAttributes;
use k8s_openapi::api::core::v1 as core;
use kube::api::DynamicObject;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::json;
use trimtab::{Key, webhook};

use super::refusal::Refusal;
use super::rules::moves::Permit;
use super::rules::{self, Write};
use super::{Judge, Request, Verdict};
use crate::api::names::{self, annotation};
use crate::model::Model;
use crate::model::facts::{Anchor, Hierarchy, Move, Namespace, Stored};
use crate::model::objects::GroupResource;
use trimtab::names::is_dns_label;

/// How long a conflict between objects is given to turn out to be one that a client has just removed.
const SECOND_LOOK: Duration = Duration::from_millis(200);
/// How long a write waits for the first list of a resource that `config` has just named. The API server allows 10 s.
const FIRST_LIST: Duration = Duration::from_secs(7);

fn pair<T>(old: Option<T>, new: Option<T>) -> Result<Write<T>, Refusal> {
    match (old, new) {
        (None, Some(new)) => Ok(Write::Create(new)),
        (Some(old), Some(new)) => Ok(Write::Update { old, new }),
        (Some(old), None) => Ok(Write::Delete(old)),
        (None, None) => Err(Refusal::bad_request("the request holds no object")),
    }
}

/// The request's objects. A stored one that is malformed is read as far as it goes, so that it can be mended.
pub(super) fn decode<Spec, Status>(request: &Request) -> Result<Write<Stored<Spec, Status>>, Refusal>
where
    Spec: Default + DeserializeOwned,
    Status: Default + DeserializeOwned,
{
    let new = request.object.as_ref().map(|new| json!(new));
    if let Some(Err(error)) = new.as_ref().and_then(|new| new.get("spec")).map(Spec::deserialize) {
        return Err(Refusal::bad_request(format_args!("the spec cannot be read: {error}")));
    }
    pair(
        request.old_object.as_ref().map(|old| Stored::salvage(&json!(old))),
        new.as_ref().map(Stored::salvage),
    )
}

impl Judge {
    pub(super) async fn label_namespace(
        self: Arc<Self>,
        request: Request,
    ) -> Result<Option<DynamicObject>, webhook::Refusal> {
        let write: Write<Namespace> = decode(&request)?;
        // The validating webhook refuses whatever must not pass unlabelled.
        let (Ok(()), Some(mut object)) = (self.ready().await, request.object) else { return Ok(None) };
        let parent = self
            .world
            .read(|model| rules::namespace::new_parent(&model.forest, write.before(), write.latest()));
        // The validating webhook catches up with the parent, and must not find limits that were missed here.
        if let Some(parent) = parent.filter(|name| is_dns_label(name)) {
            let _ = tokio::join!(self.world.catch_up_with(parent), self.reservations.catch_up());
        }
        let mut new = write.latest().clone();
        self.world.read(|model| rules::namespace::label(&model.forest, write.before(), &mut new));
        if new == *write.latest() {
            return Ok(None);
        }
        object.metadata.labels = Some(new.metadata.labels);
        if let Some(change) = new.metadata.annotations.remove(annotation::PENDING_MOVE) {
            object
                .metadata
                .annotations
                .get_or_insert_default()
                .insert(annotation::PENDING_MOVE.into(), change);
        } else if let Some(annotations) = &mut object.metadata.annotations {
            annotations.remove(annotation::PENDING_MOVE);
        }
        Ok(Some(object))
    }

    pub(super) async fn namespace(self: Arc<Self>, request: Request) -> Verdict {
        let write: Write<Namespace> = decode(&request)?;
        let named = [Some(&*write.latest().metadata.name), write.latest().subnamespace_of()];
        let permit =
            self.judge_afresh(named, |model| rules::namespace::judge(model, &write), Option::is_none).await?;
        self.carry_out(permit, &request).await
    }

    pub(super) async fn hierarchy(self: Arc<Self>, request: Request) -> Verdict {
        let write: Write<Hierarchy> = decode(&request)?;
        let named = [Some(&*write.latest().metadata.namespace), rules::hierarchy::parent(write.after())];
        let permit =
            self.judge_afresh(named, |model| rules::hierarchy::judge(model, &write), Option::is_none).await?;
        self.carry_out(permit, &request).await
    }

    pub(super) async fn anchor(self: Arc<Self>, request: Request) -> Verdict {
        let write: Write<Anchor> = decode(&request)?;
        let named =
            [&write.latest().metadata.name, &write.latest().metadata.namespace].map(|name| Some(&**name));
        self.judge_afresh(named, |model| rules::anchor::judge(model, &write), |()| true).await
    }

    pub(super) async fn object(self: Arc<Self>, request: Request) -> Verdict {
        let resource = GroupResource::new(&request.resource.group, &request.resource.resource);
        let (namespace, write) =
            (request.namespace.unwrap_or_default(), pair(request.old_object, request.object)?);
        let judge = |model: &Model| rules::object::judge(model, &resource, &namespace, &write);
        let must_wait =
            |model: &Model| rules::object::awaits_first_list(model, &resource, &namespace, &write);
        self.world.wait(FIRST_LIST, |model| !must_wait(model)).await;
        self.world
            .read_until(SECOND_LOOK, judge, |verdict| !verdict.as_ref().is_err_and(|it| it.0.code == 409))
            .await
    }

    /// Judges by the model. Before it refuses, or permits what is not `routine`, it makes sure that the model
    /// is up to date on the namespaces named.
    async fn judge_afresh<T>(
        &self,
        named: [Option<&str>; 2],
        judge: impl Fn(&Model) -> Result<T, Refusal>,
        routine: impl Fn(&T) -> bool,
    ) -> Result<T, Refusal> {
        if let Some(verdict) = self.world.read(&judge).ok().filter(routine) {
            return Ok(verdict);
        }
        for name in named.into_iter().flatten().filter(|name| is_dns_label(name)) {
            if !self.world.catch_up_with(name).await? {
                return Err(Refusal::not_known_yet(name));
            }
        }
        self.reservations.catch_up().await?;
        self.world.read(judge)
    }

    /// Checks the caller's rights, and then prepares the quotas for the move.
    async fn carry_out(&self, permit: Option<Permit>, request: &Request) -> Verdict {
        let Some(permit) = permit else { return Ok(()) };
        let cluster = &self.world.cluster;
        if let Some(parent) = permit.missing_parent.filter(|name| is_dns_label(name))
            && cluster
                .select::<core::Namespace>()
                .view::<IgnoredAny>()
                .get(&Key::cluster_scoped(&parent))
                .await?
                .is_some()
        {
            return Err(Refusal::not_known_yet(&parent));
        }
        for (namespace, part) in &permit.admin_of {
            if !self.is_admin(request, namespace).await? {
                let user = request.user_info.username.as_deref().unwrap_or_default();
                return Err(Refusal::unauthorized(format_args!(
                    "user {user:?} is not admin of namespace {namespace:?}, {part}"
                )));
            }
        }
        if request.dry_run {
            return Ok(());
        }

        let change = Move { namespace: permit.namespace.clone(), from: permit.from, at: Timestamp::now() };
        self.label_ahead_of(&change, &permit.hold).await?;
        match permit.to.filter(|_| self.world.read(|model| !model.forest.limited.is_empty())) {
            Some(to) => self.announce(request, vec![permit.namespace, to]).await,
            None => Ok(()),
        }
    }

    async fn is_admin(&self, request: &Request, namespace: &str) -> trimtab::Result<bool> {
        let right = ResourceAttributes {
            namespace: Some(namespace.into()),
            verb: Some("update".into()),
            group: Some(names::GROUP.into()),
            resource: Some("hierarchyconfigurations".into()),
            ..Default::default()
        };
        self.world.cluster.allows(&request.user_info, &right).await
    }
}
