//! Everything that the scheduler knows, and the transitions that keep its tables consistent with each other.
//!
//! It makes no decision. Planners read it, and change it only within a [`Txn`].

mod apps;
mod audit;
mod backlog;
mod bindings;
mod declarations;
mod excluded;
mod outbox;
mod pods;
mod timers;
mod transitions;
mod txn;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use foldhash::HashMap;
use trimtab::Key;

use self::{
    backlog::Backlog, bindings::Bindings, declarations::Declarations, outbox::Outbox, pods::Pods,
    timers::Timers,
};
pub use self::{
    backlog::Candidate,
    bindings::{Backoff, Placement, Progress},
    declarations::AppStatus,
    excluded::{Excluded, Exclusion},
    pods::{Departure, Member, Pod, Stage},
    timers::Timer,
    txn::Txn,
};
use super::{
    cluster::{Changes, Cluster, Resident},
    constraints::{Constraints, Filter, Reserved},
    history::{Allocation, Change, History},
    ids::{AppId, BucketId, ClassId, Id, NodeId, PodId, QueueId, ROOT, ShapeId, Table, TermId},
    queues::{AppState, Charge, Queues, Turn, Usage},
};
use crate::{
    amounts::Bounds,
    config::Config,
    facts::{BudgetFacts, Footprint, NamespaceFacts, PriorityFacts, ResizeHolds, Text},
    time::Time,
    wait_reason::WaitReason,
};

#[derive(Default)]
pub struct State {
    pub now: Time,
    pub config: Arc<Config>,
    pub cluster: Cluster,
    pub constraints: Constraints,
    pub queues: Queues,
    pub pods: Pods,
    pub backlog: Backlog,
    pub bindings: Bindings,
    /// Unbound pods that are in no application.
    pub excluded: BTreeMap<Key, Excluded>,
    pub resizes: ResizeHolds,
    pub policies: Policies,
    pub declarations: Declarations,
    pub history: History,
    pub outbox: Outbox,
    pub timers: Timers,
    /// The applications with a gang or with holds whose pods have changed, until the dialect takes them.
    pub changed_gangs: BTreeSet<AppId>,
}

sizes!(State: excluded, policies.namespaces, policies.budgets, changed_gangs, timers;
    cluster, constraints.nominations.pods, constraints.loans.windows, queues, queues.tenants, pods, backlog, bindings,
    resizes, declarations, history, outbox);

/// The objects that say how pods are queued and evicted.
#[derive(Default)]
pub struct Policies {
    pub namespaces: HashMap<Text, NamespaceFacts>,
    pub priority_classes: HashMap<Text, PriorityFacts>,
    pub budgets: BTreeMap<Key, BudgetFacts>,
}

impl State {
    pub fn filter(&self, class: ClassId) -> Result<Filter<'_>, WaitReason> {
        Filter::new(&self.cluster, &self.constraints, class)
    }

    pub fn footprint(&self, id: PodId) -> &Footprint {
        self.cluster.footprint(self.pods[id].shape)
    }

    pub fn is_leaving(&self, id: PodId) -> bool {
        self.pods[id].is_leaving(self.footprint(id))
    }

    /// `None` unless the pod is waiting.
    pub fn candidate(&self, pod: PodId) -> Option<Candidate> {
        let Stage::Waiting(bucket) = self.pods[pod].stage else { return None };
        let (entry, since) = (&self.backlog[bucket], self.pods[pod].member.as_ref()?.since);
        Some(Candidate { pod, bucket, app: entry.app, class: entry.class, since })
    }

    /// The disruption budgets that select a pod.
    pub fn budgets_of(&self, id: PodId) -> impl Iterator<Item = (&Key, &BudgetFacts)> {
        let Footprint { namespace, labels, .. } = self.footprint(id);
        let following = self.policies.budgets.range(Key::new(namespace, "")..);
        let in_namespace = following.take_while(move |(key, _)| key.namespace() == Some(namespace));
        in_namespace.filter(|(_, budget)| budget.selector.as_ref().is_some_and(|it| it.matches(labels)))
    }

    /// A queue's own maximum. That of `root` is what the nodes have.
    pub fn max_of(&self, id: QueueId) -> Bounds {
        let of_nodes = || Bounds(self.cluster.capacity.iter().map(|(it, all)| (it.clone(), all)).collect());
        if id == ROOT { of_nodes() } else { self.queues.all[id].terms.max.clone() }
    }

    /// `None` if the pod does not wait, or if no reason is known yet.
    pub fn wait_reason(&self, key: &Key) -> Option<Arc<WaitReason>> {
        if let Some(excluded) = self.excluded.get(key) {
            return excluded.cause.reason();
        }
        match &self.pods[self.pods.find(key)?].stage {
            Stage::Waiting(bucket) => self.backlog[*bucket].reason.clone(),
            Stage::Placed(placement) => placement.progress.reason(&self.cluster.nodes[placement.node].name),
            Stage::Detached | Stage::Bound(_) => None,
        }
    }
}
