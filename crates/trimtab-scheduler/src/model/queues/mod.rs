//! The tree of queues and the applications in it: who is where, who uses what, and whose turn it is.

mod accounts;
mod app;
mod ledger;
mod order;
mod past_use;
mod placement;
mod tenants;
mod tree;

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZeroU16,
    sync::Arc,
    time::Duration,
};

use foldhash::HashMap;

pub use self::{
    accounts::{Charge, Exceeded, Usage},
    app::{App, AppState},
    ledger::{Ledger, LedgerAccount, MAX_ROWS},
    order::Turn,
    past_use::PastUse,
    placement::Submitter,
};
use self::{
    order::{Listing, Rank},
    tenants::Tenants,
};
use super::{
    counts::{Counts, shift},
    ids::{AppId, BucketId, PodId, QueueId, ROOT, Table},
};
use crate::{
    amounts::{Amount, Amounts, Resource},
    config::{Acl, ApplicationOrder, Limits, Rule, Terms},
    facts::{NamespaceTerms, Text},
    time::Time,
};

/// Where running applications go that no rule places.
pub const RECOVERY: &str = "@recovery@";
/// No queue is added on demand beyond this many in all.
const MAX_QUEUES: usize = 20_000;

#[derive(Clone, Default)]
pub struct Queues {
    pub all: Table<QueueId, Queue>,
    pub apps: Table<AppId, App>,
    /// The applications that take new pods, by namespace and id. So nobody gets into a queue by naming another tenant's.
    pub open_apps: HashMap<(Text, Text), AppId>,
    pub rules: Vec<Rule>,
    pub tenants: Tenants,
    /// The queues that have come and gone, until the journal takes them.
    pub changes: Vec<QueueChange>,
    pub past_use: PastUse,
    past_shares: past_use::Shares,
    /// What the nodes have, which is the maximum of `root`.
    capacity: Amounts,
    /// Applications whose place in the order is out of date.
    unranked: BTreeSet<AppId>,
}

#[derive(Clone, Default)]
pub struct Queue {
    pub path: Text,
    pub parent: Option<QueueId>,
    pub children: BTreeMap<Text, QueueId>,
    pub apps: BTreeSet<AppId>,
    pub origin: Origin,
    pub is_parent: bool,
    pub terms: Terms,
    pub policy: Policy,
    pub limits: Arc<Limits>,
    pub template: Option<Terms>,
    acls: [Acl; 2],
    /// What namespaces have set in place of the template's terms.
    from_namespace: NamespaceTerms,
    /// The terms in the queue file, before quotas lower them.
    configured: Terms,
    /// Its own name, if it is in a tenant's tree.
    pub tenant: Option<Text>,
    /// Its part of what its siblings leave idle, if a quota gives one.
    weight: Option<NonZeroU16>,

    pub usage: Usage,
    pub users: BTreeMap<Text, Usage>,
    pub groups: BTreeMap<Text, Usage>,
    /// The part of its usage whose pods are being deleted.
    pub leaving: Amounts,
    pub pending: Amounts,
    /// The buckets that one of its limits blocks.
    pub held: BTreeSet<BucketId>,
    /// Since when it has been above its maximum, if that leads to preemption.
    pub over_since: Option<Time>,
    pub tally: Tally,
    /// Of a leaf: the priorities of its pods that have a node.
    pub running_priorities: Counts<i32>,

    /// The priorities of its child queues and applications that have pending pods.
    priorities: Counts<i64>,
    /// The children that have a pod to try.
    ready: BTreeSet<Rank>,
    listing: Listing,
}

/// Counts since the start, of the whole scheduler or of one leaf queue.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub allocated: u64,
    pub released: u64,
    pub completed: u64,
    pub failed: u64,
}

#[derive(Clone)]
pub struct QueueChange {
    pub path: Text,
    pub is_added: bool,
    pub is_dynamic: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    #[default]
    Configured,
    Dynamic,
    /// Dropped from the configuration, but not yet empty.
    Draining,
    Recovery,
}

/// The inherited properties, as they hold for one queue.
#[derive(Clone, Copy)]
pub struct Policy {
    pub order: ApplicationOrder,
    pub priority_first: bool,
    pub shielded: bool,
    /// `None` unless a property says, here or above.
    pub priority_preempts: Option<bool>,
    pub preemption_delay: Duration,
    /// Zero is never.
    pub quota_preemption_delay: Duration,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            order: ApplicationOrder::Fifo,
            priority_first: true,
            shielded: false,
            priority_preempts: None,
            preemption_delay: Duration::from_secs(30),
            quota_preemption_delay: Duration::ZERO,
        }
    }
}

impl Queue {
    /// What it will use once the pods that are leaving have left.
    pub fn staying(&self, resource: &Resource) -> Amount {
        self.usage.used.get(resource) - self.leaving.get(resource)
    }

    /// The highest among its pending pods, as seen from outside.
    pub fn priority(&self) -> Option<i64> {
        self.priorities.greatest().map(|it| self.order_priority(*it))
    }

    /// As [`adjust`](Self::adjust), for the order. Any tenant may name any priority class, so those count only inside.
    pub fn order_priority(&self, inner: i64) -> i64 {
        self.adjust(if self.tenant.is_some() { 0 } else { inner })
    }

    /// Whether the queue file defines it, so that YuniKorn's rules on priorities hold.
    pub fn is_from_file(&self) -> bool {
        matches!(self.origin, Origin::Configured | Origin::Draining) && self.tenant.is_none()
    }

    /// Whether its pods may preempt each other by priority.
    pub fn priority_preempts(&self) -> bool {
        !self.policy.shielded && self.policy.priority_preempts.unwrap_or(!self.is_from_file())
    }

    /// The priority that `inner` has as seen from outside this queue.
    pub fn adjust(&self, inner: i64) -> i64 {
        let properties = &self.terms.properties;
        i64::from(properties.priority_offset) + if properties.priority_fence { 0 } else { inner }
    }
}

impl Queues {
    #[cfg(test)]
    pub fn sizes(&self) -> [(&'static str, usize); 6] {
        let sum = |size: fn(&Queue) -> usize| self.all.values().map(size).sum::<usize>();
        [
            ("applications", self.apps.len()),
            ("application ids", self.open_apps.len()),
            ("dynamic queues", sum(|it| usize::from(it.origin != Origin::Configured))),
            ("accounts", sum(|it| it.users.len() + it.groups.len())),
            ("places in the order", sum(|it| it.ready.len() + it.priorities.iter().count())),
            ("changes of queues", self.changes.len()),
        ]
    }

    /// A queue and then its ancestors.
    pub fn path(&self, from: QueueId) -> impl Iterator<Item = (QueueId, &Queue)> + Clone {
        std::iter::successors(Some(from), |id| self.all[*id].parent).map(|id| (id, &self.all[id]))
    }

    pub fn is_within(&self, queue: QueueId, ancestor: QueueId) -> bool {
        self.path(queue).any(|(id, _)| id == ancestor)
    }

    pub fn queue_of(&self, app: AppId) -> &Queue {
        &self.all[self.apps[app].queue]
    }

    fn along_path(&mut self, from: QueueId, mut visit: impl FnMut(&mut Queue)) {
        let mut next = Some(from);
        while let Some(queue) = next.map(|id| &mut self.all[id]) {
            visit(queue);
            next = queue.parent;
        }
    }
}
