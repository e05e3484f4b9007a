//! Everything that the scheduler knows, and the transitions that keep its tables consistent with each other.
//!
//! It makes no decision. Planners read it, and change it only within a [`Txn`].

mod apps;
mod audit;
mod backlog;
mod bindings;
mod claims;
mod declarations;
mod excluded;
mod gangs;
mod line;
mod outbox;
mod pods;
mod quotas;
mod timers;
mod transitions;
mod txn;

use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashMap;
use trimtab::Key;
use trimtab_api::outlook::Outlook;

use self::{
    backlog::Backlog, bindings::Bindings, claims::Outdated, declarations::Declarations, gangs::Gangs,
    line::Line, outbox::Outbox, pods::Pods, quotas::Quotas, timers::Timers,
};
pub use self::{
    backlog::Candidate,
    bindings::{Backoff, Placement, Progress},
    declarations::AppStatus,
    excluded::{Excluded, Exclusion},
    gangs::{Finisher, GangKey, Need, Seat},
    line::{Blocked, Waiter},
    pods::{Departure, Member, Pod, Stage},
    quotas::{Precedence, QuotaKey},
    timers::Timer,
    txn::{Mark, Txn},
};
use super::{
    cluster::{Changes, Cluster, Resident},
    constraints::{Constraints, Contender, Filter, Holder, Placing, Reservation, Reserved, Right},
    counts::Counts,
    history::{Allocation, Change, History},
    ids::{AppId, BucketId, ClassId, GangId, Id, NodeId, PodId, QueueId, ROOT, ShapeId, Table, TermId},
    queues::{AppState, Charge, Queues, Turn, Usage},
};
use crate::{
    action::PreBindStep,
    amounts::Bounds,
    config::Config,
    facts::{BudgetFacts, Footprint, GatedPod, NamespaceFacts, PriorityFacts, ResizeHolds, Text},
    time::Time,
    wait_reason::WaitReason,
};

#[derive(Clone, Default)]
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
    pub gated: BTreeMap<Key, Box<GatedPod>>,
    pub resizes: ResizeHolds,
    pub policies: Policies,
    pub declarations: Declarations,
    pub history: History,
    pub outbox: Outbox,
    pub timers: Timers,
    pub gangs: Gangs,
    pub line: Line,
    pub quotas: Quotas,
    pub outdated: Outdated,
    /// Set in a copy that [runs ahead](super::Core::run_ahead).
    pub is_trial: bool,
}

sizes!(State: excluded, gated, policies.namespaces, policies.budgets, policies.topologies, timers;
    gangs, line, quotas, outdated, constraints.reservations, constraints.devices,
    cluster, constraints.nominations.pods, constraints.loans.windows, queues, queues.tenants, pods, backlog, bindings,
    resizes, declarations, history, outbox);

/// The objects that say how pods are queued and evicted.
#[derive(Clone, Default)]
pub struct Policies {
    pub namespaces: HashMap<Text, NamespaceFacts>,
    pub priority_classes: HashMap<Text, PriorityFacts>,
    pub budgets: BTreeMap<Key, BudgetFacts>,
    /// The node labels that each Topology object lists, widest first.
    pub topologies: BTreeMap<Key, Vec<Text>>,
}

impl State {
    /// For any pod of the class that is in no gang.
    pub fn filter(&self, class: ClassId) -> Result<Filter<'_>, WaitReason> {
        Filter::new(&self.cluster, &self.constraints, class, self.contender_of(class))
    }

    /// For one pod, which has at least this right to reserved room.
    pub fn filter_for(&self, pod: Candidate, right: Right) -> Result<Filter<'_>, WaitReason> {
        Filter::new(&self.cluster, &self.constraints, pod.class, self.contender(pod, right))
    }

    /// For a pod whose room has been cleared for it.
    pub fn filter_unreserved(&self, class: ClassId) -> Result<Filter<'_>, WaitReason> {
        Filter::new(
            &self.cluster,
            &self.constraints,
            class,
            Contender { right: Right::All, ..self.contender_of(class) },
        )
    }

    /// The writes that must come before a pod is bound to a node that passes its filter.
    pub fn pre_bind(&self, filter: &Filter<'_>, id: PodId, node: NodeId) -> Option<Vec<PreBindStep>> {
        let Pod { uid, claims, .. } = &self.pods[id];
        let claims = if filter.has_claims() { &claims[..] } else { &[] };
        filter.pre_bind(
            node,
            &Placing { uid, claims, footprint: self.footprint(id), now: self.now, level: None },
        )
    }

    fn contender_of(&self, class: ClassId) -> Contender {
        let demands = self.cluster.demands(class);
        Contender {
            holder: Holder::Class(class),
            priority: demands.priority,
            queue: None,
            is_tenant: false,
            end: demands.lifetime.end(self.now),
            // A pod that is pinned to its node has nowhere else to go.
            right: if self.cluster.footprint_of(class).fixed { Right::All } else { Right::None },
        }
    }

    pub fn contender(&self, pod: Candidate, right: Right) -> Contender {
        let (plain, queue) = (self.contender_of(pod.class), self.queues.apps[pod.app].queue);
        let is_mending = pod.gang.is_some_and(|it| self.gangs.mending.contains(&it));
        Contender {
            holder: pod
                .gang
                .filter(|it| self.gangs[*it].blocked.is_some() || is_mending)
                .map_or(plain.holder, Holder::Gang),
            queue: Some(queue),
            is_tenant: self.queues.all[queue].tenant.is_some(),
            right: if plain.right == Right::All { Right::All } else { right },
            ..plain
        }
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
        Some(Candidate { pod, bucket, app: entry.app, class: entry.class, gang: entry.gang, since })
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

    /// The outlook that goes with the pod's wait reason.
    pub fn outlook(&self, key: &Key) -> Option<&Outlook> {
        self.backlog[self.candidate(self.pods.find(key)?)?.bucket].outlook.as_ref()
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
