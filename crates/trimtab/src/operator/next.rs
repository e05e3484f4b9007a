//! From a plan and the stored children to the next writes. No I/O.

use itertools::Itertools;
use serde_json::{Map, Value};

use super::{
    Name, Plan,
    marks::Tie,
    observed::{Family, Member},
    plan::{Context, Wanted},
};
use crate::{Cached, Failure, Health, Key, Kind, Pending, ResourceType, write::owner::Owner};

pub(super) const TERMINATING: &str = "is being deleted";

/// What an operator does in one run. See [`Observed`](super::Observed).
pub struct Next {
    /// Those of the steps that have been reached.
    pub(super) writes: Vec<Wanted>,
    pub(super) deletions: Vec<Cached<()>>,
    pub(super) pending: Option<Pending>,
    pub(super) status: Map<String, Value>,
    /// Whether the garbage collector alone would not delete the children, or not in order.
    pub(super) needs_finalizer: bool,
    /// Whether the plan may differ once its children exist.
    pub(super) has_read_children: bool,
    owner: Key,
}

impl Next {
    pub(super) fn of(
        context: &Context<'_>,
        planner: impl FnOnce(&mut Plan<'_>) -> Result<(), Failure>,
    ) -> Result<Self, Failure> {
        let (mut plan, Context { owner, children, .. }) = (Plan::new(context), context);
        let unfinished = match planner(&mut plan) {
            Ok(()) => None,
            Err(failure) => Some(failure.pending().cloned().ok_or(failure)?),
        };
        plan.add_witness();
        let Plan { wanted, status, problem, has_read_children, .. } = plan;
        let mut names = foldhash::HashSet::default();
        let twice = wanted.iter().find(|it| !names.insert((it.resource.name(), &it.key)));
        let twice = twice.map(|it| format!("{} {}: the plan names it twice", it.resource.api().kind, it.key));
        if let Some(problem) = problem.or(twice) {
            return Err(Failure::terminal(problem));
        }
        let (mut reached, mut pending) = (0, None);
        for step in wanted.chunk_by(|a, b| a.step == b.step) {
            reached += step.len();
            pending = step.iter().find_map(|it| obstacle(it, children).transpose()).transpose()?;
            if pending.is_some() {
                break;
            }
        }
        // A child that is no longer wanted may be in use until all that replaces it has been written.
        let is_complete = reached == wanted.len() && unfinished.is_none();
        let is_unwanted = |it: &&Member| !names.contains(&(it.object.resource().name(), it.object.key()));
        let deletions = last_step(children.iter().filter(|_| is_complete).filter(is_unwanted));
        Ok(Self {
            needs_finalizer: wanted.iter().any(|it| it.step > 0 || !owner.can_own(&it.key)),
            deletions: not_yet_deleted(&deletions),
            has_read_children: has_read_children.get(),
            writes: wanted.into_iter().take(reached).collect(),
            pending: pending.or(unfinished),
            status,
            owner: owner.key.clone(),
        })
    }

    /// Deletes the last step that is left, unless the owner's deletion orphans its children.
    pub(super) fn teardown(owner: &Owner, children: &Family, finalizers: &[String]) -> Self {
        // The garbage collector removes that finalizer once it has taken the owner references away.
        let orphans =
            finalizers.iter().any(|it| it == "orphan") || children.iter().any(|it| it.tie == Tie::Orphan);
        let last = last_step(children.iter().filter(|_| !orphans));
        Self {
            writes: Vec::new(),
            has_read_children: false,
            deletions: not_yet_deleted(&last),
            pending: last.first().map(|it| Pending::on(it.object.resource(), it.object.key(), TERMINATING)),
            status: Map::new(),
            needs_finalizer: !last.is_empty(),
            owner: owner.key.clone(),
        }
    }

    /// The children that are written unless they are as wanted already, in order, each as `KIND/NAME`.
    pub fn applied(&self) -> Vec<String> {
        self.writes.iter().map(|it| format!("{}/{}", it.resource.api().kind, it.key.name())).collect()
    }

    /// The children that are deleted, each as `KIND/NAME`.
    pub fn deleted(&self) -> Vec<String> {
        self.deletions.iter().map(|it| format!("{}/{}", it.resource().api().kind, it.key().name())).collect()
    }

    /// What the owner waits for, or `None` if it is ready.
    pub fn pending(&self) -> Option<&Pending> {
        self.pending.as_ref()
    }

    /// The fields that the plan sets in the owner's status.
    pub fn status(&self) -> &Map<String, Value> {
        &self.status
    }

    /// One of the [applied](Self::applied) children, as it is sent. Of one that was created once, that is its marks alone.
    pub fn child<K: Kind>(&self, name: &(impl Name + ?Sized)) -> Result<K, Failure> {
        let resource = ResourceType::of::<K>();
        let key = name.key(self.owner.namespace().filter(|_| resource.is_namespaced()).unwrap_or_default());
        let found = self.writes.iter().find(|it| it.key == key && it.resource == resource);
        let write = found.ok_or_else(|| format!("{} {key} is not applied", resource.api().kind))?;
        Ok(K::deserialize(&write.intent)?)
    }
}

/// Why a child is not ready, if it is not.
fn obstacle(wanted: &Wanted, children: &Family) -> Result<Option<Pending>, Failure> {
    let Wanted { resource, key, .. } = wanted;
    let pending = |state| Some(Pending::on(resource, key, state));
    let stored = children.get(resource, key);
    if stored.is_some_and(|it| it.object.is_deleting()) {
        return Ok(pending(TERMINATING));
    } else if wanted.is_ready.is_none() && !Health::has_rule(resource) {
        return Ok(None);
    }
    // The status of an earlier intent says nothing of this one. One that is created once has no digest.
    let is_current = |it: &&Member| wanted.digest.is_empty() || it.record.digest == wanted.digest;
    match stored.filter(is_current) {
        Some(child) => Ok(child.object.entry.read(|it| wanted.obstacle(it))?),
        None => Ok(pending(if stored.is_some() { "is being updated" } else { "is being created" })),
    }
}

/// Those of the children that are in the latest step among them, in a fixed order.
fn last_step<'a>(children: impl Iterator<Item = &'a Member>) -> Vec<&'a Member> {
    let mut last = children.filter(|it| it.tie == Tie::Child).max_set_by_key(|it| it.record.step);
    last.sort_by_key(|it| (it.object.resource().name(), it.object.key()));
    last
}

fn not_yet_deleted(children: &[&Member]) -> Vec<Cached<()>> {
    children.iter().map(|it| it.object.clone()).filter(|it| !it.is_deleting()).collect()
}
