//! One run of an operator: observing an owner's children, and making the writes that its plan leads to.

use std::{sync::Arc, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};
use trimtab_wire::Object;

use super::{
    Next, OwnEvents, Planner, References,
    marks::Tie,
    next::TERMINATING,
    observed::Family,
    plan::{self, Mode, Wanted},
};
use crate::{
    Action, Cached, Context, Failure, Index, Informer, Key, Kind, Pending, Reconciler, ResourceType, Writes,
    client::request::ANY_JSON,
    controller::ready,
    write::{ChildKind, Written, owner::Owner},
};

/// The longest wait for the event of a child that has turned out to be ready.
const EVENT_WAIT: Duration = Duration::from_secs(5);
const NO_WITNESS: &str = "the plan's first children are all outside the owner's namespace, so an orphaning deletion \
    could go unnoticed; add `owns::<ConfigMap>()` to the operator, or begin with a child in that namespace";

pub(super) struct Run<K> {
    pub(super) name: String,
    pub(super) finalizer: String,
    pub(super) owners: Informer<()>,
    pub(super) plan: Planner<K>,
    pub(super) children: Vec<Owned>,
    pub(super) references: Arc<References>,
    pub(super) own_events: Arc<OwnEvents>,
    pub(super) reports_ready: bool,
}

pub(super) struct Owned {
    pub(super) kind: ChildKind,
    /// By the key of the owner that the child's record names.
    pub(super) by_owner: Index<()>,
}

impl<K: Kind> Reconciler for Run<K> {
    async fn reconcile(&self, key: Key, context: &Context) -> Result<Action, Failure> {
        let Some(object) = self.owners.cached(&key).await? else {
            self.references.end_run(&key);
            self.own_events.forget(&key);
            return Ok(Action::Done);
        };
        let mut status = Map::new();
        let result = if object.is_deleting() {
            match Box::pin(self.tear_down(&object, context)).await {
                Ok(()) => return Ok(Action::Done),
                Err(unfinished) => Err(unfinished),
            }
        } else {
            self.follow_plan(&object, &mut status, context).await
        };
        match result {
            Ok(again @ Action::RequeueAfter(_)) => Ok(again),
            result if self.reports_ready => {
                let (result, version) = ready::report(&self.owners, &object, result, status, context).await;
                version.inspect(|it| self.own_events.expect(it));
                result
            }
            Err(failure) if failure.pending().is_some() => Ok(Action::Done),
            result => result,
        }
    }
}

impl<K: Kind> Run<K> {
    /// It asks for another run, and so reports nothing, if the child that it was to wait for has turned out to be ready.
    async fn follow_plan(
        &self,
        object: &Cached<()>,
        status: &mut Map<String, Value>,
        context: &Context,
    ) -> Result<Action, Failure> {
        let owner = identity(object);
        let children = self.observe(&owner, false).await?;
        let mut next = self.decide(object, &owner, &children, context)?;
        *status = std::mem::take(&mut next.status);
        let kinds = next.writes.iter().map(|it| match self.kind(&it.resource) {
            Err(_) if it.is_witness => Err(Failure::terminal(NO_WITNESS)),
            kind => kind,
        });
        let kinds = kinds.collect::<Result<Vec<_>, _>>()?;
        if next.needs_finalizer && !object.finalizers()?.contains(&self.finalizer) {
            Box::pin(self.owner_writes(context).add_finalizer(object, &self.finalizer)).await?;
        }
        // One child that cannot be written holds up the later steps, and not the rest of its own.
        let (mut held, mut is_outdated, mut created) = (None::<(u32, Failure)>, false, Vec::new());
        for (wanted @ Wanted { step, resource, key, .. }, kind) in next.writes.iter().zip(kinds) {
            if held.as_ref().is_some_and(|(at, _)| at < step) {
                break;
            }
            let failure = match store(kind, &owner, wanted, context).await {
                Ok(Written::Terminating) => Pending::on(resource, key, TERMINATING).into(),
                Ok(written) => {
                    if let Some(pending) = next.pending.as_mut().filter(|it| it.is_on(resource, key)) {
                        obstacle(wanted, &written)?.map_or_else(|| is_outdated = true, |now| *pending = now);
                    }
                    if let Written::Created(reply) = written {
                        created.push((resource, key, reply));
                    }
                    continue;
                }
                Err(error) => Failure::from(error),
            };
            if failure.suggests_outage() {
                return Err(failure);
            } else if held.as_ref().is_none_or(|(_, first)| first.pending().is_some()) {
                held = Some((*step, failure));
            }
        }
        if let Some((_, failure)) = held {
            return Err(failure);
        } else if is_outdated {
            return Ok(Action::RequeueAfter(EVENT_WAIT));
        }
        for (resource, key, reply) in created.into_iter().filter(|_| !next.has_read_children) {
            let header = Object::new(&ANY_JSON, &reply).header()?;
            self.own_events.expect_child(&owner.key, resource, key, &header.resource_version);
        }
        self.delete(&owner, next, context).await.map(|()| Action::Done)
    }

    fn decide(
        &self,
        object: &Cached<()>,
        owner: &Owner,
        children: &Family,
        context: &Context,
    ) -> Result<Next, Failure> {
        let decoded: K = object.view().decode().map_err(Failure::terminal)?;
        let (read, writes) = (
            |resource: &_, key: &_| self.references.read(&owner.key, resource, key),
            self.owner_writes(context),
        );
        let seen = plan::Context {
            owner,
            children,
            read: &read,
            operator: &self.name,
            manager: writes.manager(),
            is_random: true,
        };
        let next = Next::of(&seen, |plan| (self.plan)(&decoded, plan));
        self.references.end_run(&owner.key);
        next
    }

    /// It needs only the owner's metadata, so one that no longer fits its type can still be deleted.
    async fn tear_down(&self, object: &Cached<()>, context: &Context) -> Result<(), Failure> {
        let (owner, finalizers) = (identity(object), object.finalizers()?);
        if finalizers.contains(&self.finalizer) {
            let children = self.observe(&owner, true).await?;
            let mut next = Next::teardown(&owner, &children, &finalizers);
            // The cache may not show yet that the children have been orphaned. One with an owner reference is safe by
            // the version in its deletion, and speaks for those without.
            let witness = children.iter().map(|it| &it.object).find(|it| owner.can_own(it.key()));
            if let Some(witness) =
                witness.filter(|_| next.deletions.iter().any(|it| !owner.can_own(it.key())))
            {
                let live = self
                    .kind(witness.resource())?
                    .writes(context.writer(), &owner)
                    .live(witness.key())
                    .await?;
                if Family::of(&owner, live)?.iter().any(|it| it.tie == Tie::Orphan) {
                    next = Next::teardown(&owner, &Family::of(&owner, None)?, &finalizers);
                }
            }
            self.delete(&owner, next, context).await?;
            self.owner_writes(context).remove_finalizer(object, &self.finalizer).await?;
        }
        Ok(())
    }

    /// The last part of a run, which ends with what the owner waits for.
    async fn delete(&self, owner: &Owner, next: Next, context: &Context) -> Result<(), Failure> {
        for child in &next.deletions {
            Box::pin(
                self.kind(child.resource())?.writes(context.writer(), owner).delete_with_dependents(child),
            )
            .await?;
        }
        next.pending.map_or(Ok(()), |it| Err(it.into()))
    }

    /// Unless it `needs_all`, a new child whose event will cause a run may be missing. That spares a wait for other owners' writes.
    async fn observe(&self, owner: &Owner, needs_all: bool) -> Result<Family, Failure> {
        for (resource, key) in self.own_events.unseen(&owner.key) {
            self.kind(&resource)?.informer.cached(&key).await?;
        }
        self.own_events.forget(&owner.key);
        let (name, mut found) = (owner.key.to_string(), Vec::new());
        for Owned { kind, by_owner } in &self.children {
            let listed = if needs_all { by_owner.get(&name).await? } else { by_owner.peek(&name) };
            for key in listed.keys() {
                found.extend(kind.informer.cached(key).await?);
            }
        }
        Ok(Family::of(owner, found)?)
    }

    fn kind(&self, resource: &ResourceType) -> Result<&ChildKind, Failure> {
        let found = self.children.iter().map(|it| &it.kind).find(|it| it.informer.resource() == resource);
        found.ok_or_else(|| {
            Failure::terminal(format!(
                "the plan has {resource}; add `owns::<{}>()` to the operator",
                resource.api().kind
            ))
        })
    }

    fn owner_writes(&self, context: &Context) -> Writes<IgnoredAny> {
        context.writer().on(self.owners.cluster()).of_type(self.owners.resource().clone())
    }
}

fn identity(object: &Cached<()>) -> Owner {
    let api = object.resource().api();
    let reference = OwnerReference {
        api_version: api.api_version.clone(),
        kind: api.kind.clone(),
        name: object.key().name().into(),
        uid: object.uid().into(),
        controller: Some(true),
        block_owner_deletion: None,
    };
    Owner::new(reference, object.key().clone(), object.is_deleting())
}

/// Why a child is not ready as it is stored now, which may be later than when the plan saw it.
fn obstacle(wanted: &Wanted, written: &Written) -> Result<Option<Pending>, Failure> {
    Ok(match written {
        Written::InPlace(stored) => stored.entry.read(|it| wanted.obstacle(it))?,
        Written::Created(reply) | Written::Changed(reply) => {
            wanted.obstacle(Object::new(&ANY_JSON, reply))?
        }
        Written::Terminating => Some(Pending::on(&wanted.resource, &wanted.key, TERMINATING)),
    })
}

async fn store(
    kind: &ChildKind,
    owner: &Owner,
    wanted: &Wanted,
    context: &Context,
) -> crate::Result<Written> {
    let (mut writes, Wanted { key, intent, mode, .. }) = (kind.writes(context.writer(), owner), wanted);
    writes.replaces = *mode == Mode::Replace;
    match mode {
        Mode::Apply | Mode::Replace => writes.apply(key, intent).await,
        Mode::Create | Mode::Keep => Box::pin(writes.create_once(key, intent, *mode == Mode::Create)).await,
    }
}
