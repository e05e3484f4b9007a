//! The webhook handlers for trees and copies: decoding requests, live reads, and preparing moves.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use kube::api::DynamicObject;
use serde::de::IgnoredAny;
use serde_json::json;
use trimtab::Key;
use trimtab::rbac::permission;
use trimtab::webhook::{self, Allowed};

use super::refusal::Refusal;
use super::rules::moves::Permit;
use super::rules::namespace::new_parent;
use super::rules::preserve::{is_from_manifest, is_replacement};
use super::rules::{self, Write};
use super::{Judge, Request, Verdict};
use crate::api::names::{self, finalizer};
use crate::model::delegation::QUOTAS;
use crate::model::facts::{Anchor, Config, Hierarchy, Move, Namespace, Part, Stored};
use crate::model::objects::{GroupResource, RBAC};
use crate::model::{Model, Node};
use trimtab::names::is_dns_label;

/// How long to wait for the cache in case a client has just deleted the conflicting object.
const SECOND_LOOK: Duration = Duration::from_millis(200);

fn pair<T>(old: Option<T>, new: Option<T>) -> Result<Write<T>, Refusal> {
    match (old, new) {
        (None, Some(new)) => Ok(Write::Create(new)),
        (Some(old), Some(new)) => Ok(Write::Update { old, new }),
        (Some(old), None) => Ok(Write::Delete(old)),
        (None, None) => Err(Refusal::bad_request("the request holds no object")),
    }
}

/// The request's objects. A malformed stored object is decoded partially, so that it can still be fixed.
pub(super) fn decode<Spec: Part, Status: Part>(
    request: &Request,
) -> Result<Write<Stored<Spec, Status>>, Refusal> {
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
        let parent = self.world.read(|model| new_parent(&model.forest, write.before(), write.latest()));
        // The validating webhook catches up with the parent, and must not find limits that were missed here.
        if let Some(parent) = parent.filter(|name| is_dns_label(name)) {
            let _ = tokio::join!(self.world.catch_up_with(parent), self.reservations.catch_up());
        }
        let mut new = write.latest().clone();
        let (old, is_replacement) = (write.before(), is_replacement(&object));
        self.world.read(|model| {
            rules::labels::label(&model.forest, old, &mut new, is_replacement, Timestamp::now());
        });
        if new == *write.latest() {
            return Ok(None);
        }
        object.metadata.labels = Some(new.metadata.labels);
        let annotations = object.metadata.annotations.get_or_insert_default();
        annotations.retain(|key, _| !write.latest().metadata.annotations.contains_key(key));
        annotations.extend(new.metadata.annotations);
        object.metadata.annotations.take_if(|annotations| annotations.is_empty());
        Ok(Some(object))
    }

    pub(super) async fn preserve(
        self: Arc<Self>,
        request: Request,
    ) -> Result<Option<DynamicObject>, webhook::Refusal> {
        let (resource, old) = (&request.resource.resource, request.old_object.as_ref());
        let Some(mut object) = request.object else { return Ok(None) };
        let namespace = request.namespace.unwrap_or_default();
        // The annotation sets a subnamespace's parent, so a manifest need not.
        if resource == "hierarchyconfigurations"
            && (old.is_none() || is_replacement(&object))
            && (object.data["spec"].is_null() || object.data["spec"].is_object())
            && object.data["spec"]["parent"].as_str().is_none_or(str::is_empty)
            && self.ready().await.is_ok()
        {
            let _ = self.world.catch_up_with(&namespace).await;
            let parent = |model: &Model| {
                model.forest.get(&namespace).and_then(Node::subnamespace_of).map(String::from)
            };
            if let Some(parent) = self.world.read(parent) {
                object.data["spec"]["parent"] = parent.into();
            }
        }
        rules::preserve::preserve(resource == "subnamespaceanchors", old, &mut object);
        Ok(Some(object))
    }

    pub(super) async fn namespace(self: Arc<Self>, request: Request) -> Result<Allowed, Refusal> {
        let write: Write<Namespace> = decode(&request)?;
        let named = [Some(&*write.latest().metadata.name), write.latest().subnamespace_of()];
        let judge = |model: &Model| rules::namespace::judge(model, &write);
        let permit = self.judge_with_sync(named, judge, Option::is_none).await?;
        self.authorize_move(permit, &request).await?;
        // The backup may hold `config`, which a restore tool skips if ours is there.
        if matches!(&write, Write::Create(new) if new.is_restoring())
            && !request.dry_run
            && self.world.read(|model| model.config.as_ref().is_some_and(Config::is_placeholder))
        {
            self.make_room_for_config().await?;
        }
        let warnings = self.world.read(|model| rules::namespace::warnings(&model.forest, &write));
        Ok(warnings.into_iter().fold(Allowed::default(), Allowed::warn))
    }

    pub(super) async fn hierarchy(self: Arc<Self>, request: Request) -> Verdict {
        let write: Write<Hierarchy> = decode(&request)?;
        let named = [Some(&*write.latest().metadata.namespace), rules::hierarchy::parent(write.after())];
        let from_manifest = is_from_manifest(&request);
        let judge = |model: &Model| rules::hierarchy::judge(model, &write, from_manifest);
        let permit = self.judge_with_sync(named, judge, Option::is_none).await?;
        self.authorize_move(permit, &request).await?;
        match &write {
            Write::Create(new) if !request.dry_run => {
                self.make_room_for_hierarchy(&new.metadata.namespace).await
            }
            _ => Ok(()),
        }
    }

    pub(super) async fn anchor(self: Arc<Self>, request: Request) -> Verdict {
        let write: Write<Anchor> = decode(&request)?;
        let named =
            [&write.latest().metadata.name, &write.latest().metadata.namespace].map(|name| Some(&**name));
        self.judge_with_sync(named, |model| rules::anchor::judge(model, &write), |()| true).await?;
        // Without its finalizer, the anchor could be deleted and leave the namespace behind. If this fails, the
        // leader tries once the anchor is stored, and reports on it.
        if let Write::Create(anchor) = &write
            && !request.dry_run
            && anchor.metadata.has_finalizer(finalizer::NEW_ANCHOR)
            && is_from_manifest(&request)
            && let Err(refusal) = self.create_subnamespace(anchor, &request).await
        {
            tracing::debug!(
                cause = refusal.0.message,
                "the subnamespace is not created until its anchor is stored"
            );
        }
        Ok(())
    }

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
        let stored =
            self.world.cluster.select::<core::Namespace>().get(&Key::cluster_scoped(namespace)).await?;
        let conditions = stored.and_then(|it| it.status?.conditions).unwrap_or_default();
        if conditions.iter().any(|it| it.type_ == "NamespaceContentRemaining" && it.status == "False") {
            return Ok(());
        }
        Err(Refusal::denied(format_args!(
            "the roles and role bindings of namespace {namespace:?} are deleted after its other content"
        )))
    }

    /// Decides from the model. Before a denial, or a change that is not `routine`, it syncs the named namespaces.
    pub(super) async fn judge_with_sync<T>(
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

    /// Checks the caller's permissions, and then prepares the quotas for the move.
    async fn authorize_move(&self, permit: Option<Permit>, request: &Request) -> Verdict {
        let Some(permit) = permit else { return Ok(()) };
        let cluster = &self.world.cluster;
        if let Some(parent) = permit.missing_parent.filter(|name| is_dns_label(name)) {
            let namespaces = cluster.select::<core::Namespace>().view::<IgnoredAny>();
            if namespaces.get(&Key::cluster_scoped(&parent)).await?.is_some() {
                return Err(Refusal::not_known_yet(&parent));
            }
        }
        for (namespace, part) in &permit.admin_of {
            if !self.is_admin(request, namespace).await? {
                let user = request.user_info.username.as_deref().unwrap_or_default();
                return Err(Refusal::unauthorized(format_args!(
                    "user {user:?} is not admin of namespace {namespace:?}, {part}"
                )));
            }
        }
        if let Some(root) = &permit.escapes
            && !self.may_on_quotas(request, "update", root).await?
        {
            return Err(Refusal::denied(format_args!(
                "namespace {:?} would leave the hierarchical quotas of {root:?}, which you may not update",
                permit.namespace
            )));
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
        self.may(request, "update", "hierarchyconfigurations", namespace).await
    }

    pub(super) async fn may_on_quotas(
        &self,
        request: &Request,
        verb: &str,
        namespace: &str,
    ) -> trimtab::Result<bool> {
        self.may(request, verb, QUOTAS, namespace).await
    }

    async fn may(
        &self,
        request: &Request,
        verb: &str,
        resource: &str,
        namespace: &str,
    ) -> trimtab::Result<bool> {
        let mut right = permission(verb, names::GROUP, resource);
        right.namespace = Some(namespace.into());
        self.world.cluster.allows(&request.user_info, &right).await
    }
}
