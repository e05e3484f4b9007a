//! The scheduler at one moment as flat rows, for a status page to filter, sort and page outside its loop.
//!
//! Times are milliseconds since the epoch.

mod applications;
mod census;
mod line;
mod racks;

use std::{collections::BTreeSet, sync::Arc};

use serde::{Serialize, Serializer};

use self::census::Unbound;
pub use self::{
    applications::{AppRow, PodRow, Why},
    census::Census,
    line::LineRow,
    racks::{Gpus, RackRow},
};
use crate::{
    amounts::{Amount, Amounts, Resource},
    dialects::Core,
    facts::NodeFacts,
    model::{QueueId, ROOT, State, cluster::Node, queues::Origin},
};

/// At most this many resources besides CPU and memory get a column.
const MAX_COLUMNS: usize = 6;
/// A row names at most this many resources of one kind of amount, and this many taints.
const MAX_LISTED: usize = 16;

/// Read-only access to the core. Each method takes time in proportion to what it covers.
#[derive(Clone, Copy)]
pub struct Board<'c> {
    state: &'c State,
}

/// Amounts under their names in Kubernetes: `cpu` in thousandths, and all else in whole units.
#[derive(Clone, Debug, Default)]
pub struct Resources(Vec<(Resource, i64)>);

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueRow {
    pub path: Arc<str>,
    /// How far below `root` it is.
    pub depth: usize,
    /// Whether it has been dropped from the configuration, and is not yet empty.
    pub draining: bool,
    /// The applications that run in it and below it.
    pub applications: u64,
    /// What its bound pods request.
    pub used: Resources,
    /// The room that is kept for pods that are not bound yet.
    pub held: Resources,
    /// What its unbound pods request, and when the oldest of those was made.
    pub pending: Resources,
    pub waiting_since: Option<i64>,
    pub guaranteed: Resources,
    /// Its own maximum. That of `root` is what the ready nodes have.
    pub max: Resources,
    /// The least of the maximums on its path.
    pub ceiling: Resources,
}

/// The resources besides CPU, memory and pods that work competes for.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Scarce {
    /// Those that count GPUs.
    pub gpus: Vec<String>,
    /// Those first, then the nodes' other extended resources, and then whatever else they have that pods request.
    pub columns: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeRow {
    pub name: Arc<str>,
    pub ready: bool,
    pub cordoned: bool,
    /// The keys of its taints.
    pub taints: Vec<Arc<str>>,
    /// Its allocatable resources.
    pub capacity: Resources,
    /// What the pods of every scheduler request on it.
    pub used: Resources,
    /// The room that is kept on it for pods that are not bound yet.
    pub held: Resources,
    /// The whole CPUs that its window offers, lent or not.
    pub offered: i64,
    /// The whole CPUs that pods have borrowed on it.
    pub lent: i64,
    pub window_ends: Option<i64>,
}

impl Resources {
    fn new<'r>(all: impl Iterator<Item = (&'r Resource, Amount)>) -> Self {
        Self(
            all.take(MAX_LISTED)
                .map(|(resource, amount)| (resource.clone(), resource.reported(amount)))
                .collect(),
        )
    }

    fn of(amounts: &Amounts) -> Self {
        Self::new(amounts.iter())
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(resource, _)| resource.name())
    }

    /// The amount of one resource. A use that is not listed is zero, and a bound that is not listed is none.
    pub fn get(&self, name: &str) -> Option<i64> {
        self.0.iter().find(|it| it.0.name() == name).map(|it| it.1)
    }
}

impl Serialize for Resources {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(resource, amount)| (resource.name(), amount)))
    }
}

impl<'c> Board<'c> {
    pub fn of(core: &'c Core) -> Self {
        Self { state: core.state() }
    }

    /// Every queue, each followed by those below it.
    pub fn queues(self) -> Vec<QueueRow> {
        let (mut rows, mut pending) = (Vec::with_capacity(self.state.queues.all.len()), vec![(ROOT, 0)]);
        let census = Census::of(self.state);
        while let Some((id, depth)) = pending.pop() {
            pending
                .extend(self.state.queues.all[id].children.values().rev().map(|child| (*child, depth + 1)));
            rows.push(self.queue(id, depth, &census));
        }
        rows
    }

    fn queue(self, id: QueueId, depth: usize, census: &Census) -> QueueRow {
        let (queues, mut ceiling) = (&self.state.queues, Resources::of(&census.room));
        for (_, above) in queues.path(id) {
            for (resource, least) in &mut ceiling.0 {
                *least =
                    above.terms.max.get(resource).map_or(*least, |max| resource.reported(max).min(*least));
            }
        }
        let (queue, unbound) = (&queues.all[id], census.in_queue(id));
        QueueRow {
            path: queue.path.clone(),
            depth,
            draining: queue.origin == Origin::Draining,
            applications: queue.usage.apps,
            used: Resources::of(&queue.usage.used.beyond(&unbound.held)),
            held: Resources::of(&unbound.held),
            pending: Resources::of(&unbound.waiting),
            waiting_since: unbound.since.map(|it| it.0),
            guaranteed: Resources::new(queue.terms.guaranteed.iter()),
            max: Resources::new(census.max_of(self.state, id).iter()),
            ceiling,
        }
    }

    pub fn scarce(self) -> Scarce {
        let gpus: BTreeSet<_> = self.state.cluster.nodes.values().filter_map(|it| it.gpus.as_ref()).collect();
        let root = &self.state.queues.all[ROOT];
        let is_requested = |it: &Resource| root.usage.used.get(it) > 0 || root.pending.get(it) > 0;
        let mut all: Vec<_> = self.state.cluster.capacity.iter().map(|(it, _)| it).collect();
        all.retain(|it| it.is_extended() || (matches!(it, Resource::Other(_)) && is_requested(it)));
        all.sort_by_key(|it| (!gpus.contains(it), !it.is_extended(), !is_requested(it)));
        Scarce {
            gpus: gpus.iter().take(MAX_LISTED).map(|it| it.name().into()).collect(),
            columns: all.iter().take(MAX_COLUMNS).map(|it| it.name().into()).collect(),
        }
    }

    /// Every node, by name.
    pub fn nodes(self) -> Vec<NodeRow> {
        let rows = self.existing_nodes().map(|(node, facts)| {
            let held = Unbound::of(self.state, node.residents.iter().map(|it| it.pod)).held;
            NodeRow {
                name: node.name.clone(),
                ready: !facts.is_down,
                cordoned: facts.cordoned,
                taints: facts.taints.iter().take(MAX_LISTED).map(|it| it.key.clone()).collect(),
                capacity: Resources::of(&facts.allocatable),
                used: Resources::of(&node.used.beyond(&held)),
                held: Resources::of(&held),
                offered: node.window.as_ref().map_or(0, |it| it.cpus),
                lent: node.borrowed,
                window_ends: node.window.as_ref().map(|it| it.end.0),
            }
        });
        rows.collect()
    }

    fn existing_nodes(self) -> impl Iterator<Item = (&'c Node, &'c NodeFacts)> {
        let cluster = &self.state.cluster;
        cluster.by_name.values().map(|id| &cluster.nodes[*id]).filter_map(|it| Some((it, it.facts.as_ref()?)))
    }
}
