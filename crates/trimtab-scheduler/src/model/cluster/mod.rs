//! The nodes and the pods on them, with the indexes that make a search quick. It knows nothing of queues.

mod class;
mod domains;
mod pool;
mod ranking;
mod usage;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

pub use self::{
    class::Class,
    domains::{Domain, Shape},
    pool::NodeSet,
};
use self::{
    domains::{Tally, Topology},
    pool::{Pool, PoolKey},
    ranking::{Ranked, Ranking},
    usage::Unstated,
};
use super::{
    counts::{Counts, shift},
    ids::{ClassId, Id, NodeId, PodId, PoolId, ShapeId, Table, TermId},
    interner::Interner,
};
use crate::{
    amounts::{Amount, Amounts, Resource, saturate},
    config::{NodeOrder, Partition},
    facts::{Demands, Footprint, Labels, NodeFacts, Text, Window},
    work,
};

#[derive(Default)]
pub struct Cluster {
    pub nodes: Table<NodeId, Node>,
    pub by_name: BTreeMap<Text, NodeId>,
    /// What the nodes have in all.
    pub capacity: Amounts,
    /// The sum of what is free on each node.
    pub free: Amounts,
    /// What has happened that could help a waiting pod. Its reader takes it.
    pub changes: Changes,
    topology: Topology,
    pools: Interner<PoolId, PoolKey, Pool>,
    classes: Interner<ClassId, (ShapeId, Demands), Class>,
    recent_classes: VecDeque<ClassId>,
    pub ranking: Ranking,
    order: NodeOrder,
    /// In the fixed point of [`WHOLE`](crate::amounts::WHOLE).
    weights: Vec<(Resource, Amount)>,
}

sizes!(Cluster: nodes, by_name, classes, pools; topology);

#[derive(Default, PartialEq, Eq)]
pub struct Changes {
    /// The nodes that have more room.
    pub nodes: BTreeSet<NodeId>,
    /// The terms whose counts have changed.
    pub terms: BTreeSet<TermId>,
    /// A claim, or a volume or device that one could use, has changed.
    pub claims: bool,
    pub everything: bool,
}

#[derive(Default)]
pub struct Node {
    pub name: Text,
    /// `None` for a node that does not exist, though pods name it.
    pub facts: Option<NodeFacts>,
    pub residents: Vec<Resident>,
    pub used: Amounts,
    /// The part of `used` that we can never free.
    pub fixed: Amounts,
    pub reservation: Option<ClassId>,
    pub window: Option<Window>,
    pub borrowed: i64,
    unstated: Unstated,
    /// Its place in the ranking.
    pub score: i64,
}

#[derive(Clone, Copy)]
pub struct Resident {
    pub pod: PodId,
    pub shape: ShapeId,
}

impl Node {
    pub fn lendable(&self) -> i64 {
        self.window.as_ref().map_or(0, |window| window.cpus.saturating_sub(self.borrowed))
    }

    /// What is free of each resource. A node whose pods use more than it has, as after it lost a device, has none.
    pub fn free(&self) -> impl Iterator<Item = (&Resource, Amount)> {
        let allocatable = self.facts.iter().flat_map(|facts| facts.allocatable.iter());
        allocatable.map(|(resource, has)| (resource, (has - self.used.get(resource)).max(0)))
    }
}

impl Cluster {
    pub fn configure(&mut self, partition: &Partition) {
        let heaviest = partition.weights.iter().map(|it| it.1).fold(f64::MIN_POSITIVE, f64::max);
        #[expect(clippy::cast_possible_truncation, reason = "it is between 0 and 2^30")]
        let fixed = |weight: f64| (weight / heaviest * f64::from(1 << 30)) as Amount;
        self.weights =
            partition.weights.iter().map(|(resource, weight)| (resource.clone(), fixed(*weight))).collect();
        self.order = partition.node_order;
        for node in self.by_name.values().copied().collect::<Vec<_>>() {
            self.edit(node, |_| ());
        }
    }

    /// The node of this name, which need not exist.
    pub fn node_named(&mut self, name: &Text) -> NodeId {
        if let Some(id) = self.by_name.get(name) {
            return *id;
        }
        let id = self.nodes.insert(Node { name: name.clone(), ..Node::default() });
        self.by_name.insert(name.clone(), id);
        id
    }

    /// Forgets a node that does not exist, and that has no pod and no reservation.
    pub fn prune(&mut self, id: NodeId) {
        let node = &self.nodes[id];
        if node.facts.is_none() && node.residents.is_empty() && node.reservation.is_none() {
            self.by_name.remove(&self.nodes.remove(id).name);
        }
    }

    /// Returns whether anything changed.
    pub fn set_node(&mut self, id: NodeId, facts: Option<NodeFacts>) -> bool {
        if self.nodes[id].facts == facts {
            return false;
        }
        self.topology.count_node(id, &self.nodes[id], -1);
        if let Some(old) = &self.nodes[id].facts {
            self.capacity -= &old.allocatable;
        }
        if let Some(new) = &facts {
            self.capacity += &new.allocatable;
        }
        self.edit(id, |node| node.facts = facts);
        let node = &self.nodes[id];
        self.topology.count_node(id, node, 1);
        for (_, pool) in self.pools.iter_mut() {
            pool.value.consider(&pool.key, id, &node.name, node.facts.as_ref());
        }
        self.changes.everything = true;
        true
    }

    pub fn set_window(&mut self, id: NodeId, window: Option<Window>) {
        if self.nodes[id].window != window {
            self.edit(id, |node| node.window = window);
            self.changes.nodes.insert(id);
        }
    }

    pub fn label_namespace(&mut self, name: &Text, labels: Option<&Labels>) {
        self.changes.everything |= self.topology.label_namespace(name, labels, &self.nodes);
    }

    /// Changes a node, and with it the totals and its place in the ranking.
    fn edit(&mut self, id: NodeId, change: impl FnOnce(&mut Node)) {
        let node = &mut self.nodes[id];
        work::spend(work::POD);
        if node.facts.is_some() {
            self.ranking.remove(node.score, &node.name);
        }
        node.free().for_each(|(resource, amount)| self.free.add(resource, -amount));
        change(node);
        node.free().for_each(|(resource, amount)| self.free.add(resource, amount));
        let Some(NodeFacts { allocatable, .. }) = &node.facts else { return };
        let utilisation = usage::utilisation(allocatable, &node.used, node.unstated, &self.weights);
        let free = [Resource::Cpu, Resource::Memory, Resource::Pods]
            .map(|it| saturate(allocatable.get(&it) - node.used.get(&it)));
        let room = [free[0], free[1], free[2], node.lendable()];
        node.score = if self.order == NodeOrder::Fair { utilisation } else { -utilisation };
        self.ranking.insert(Ranked { score: node.score, name: node.name.clone(), node: id, room });
    }

    pub fn acquire_shape(&mut self, footprint: Footprint) -> ShapeId {
        self.topology.acquire_shape(footprint, &self.nodes)
    }

    pub fn release_shape(&mut self, shape: ShapeId) {
        self.topology.release_shape(shape);
    }

    pub fn footprint(&self, shape: ShapeId) -> &Arc<Footprint> {
        &self.topology.shapes[shape].key
    }

    pub fn shape(&self, shape: ShapeId) -> &Shape {
        &self.topology.shapes[shape].value
    }

    pub fn tally(&self, term: TermId) -> &Tally {
        &self.topology.terms[term].value
    }

    pub fn topology_key(&self, term: TermId) -> &Text {
        &self.topology.terms[term].key.key
    }

    /// Puts a pod on a node, or with `false` takes it off.
    pub fn count_resident(&mut self, id: NodeId, resident: Resident, is_arriving: bool) {
        let (footprint, sign) = (self.footprint(resident.shape).clone(), if is_arriving { 1 } else { -1 });
        self.edit(id, |node| {
            if is_arriving {
                node.residents.push(resident);
            } else if let Some(at) = node.residents.iter().rposition(|it| it.pod == resident.pod) {
                // The search is from the end, since a transaction removes the pods that it has just added.
                node.residents.remove(at);
            }
            shift(&mut node.used, &footprint.request, is_arriving);
            node.unstated.count(&footprint.request, sign);
            node.borrowed += i64::from(sign) * footprint.borrowed;
            if footprint.fixed {
                shift(&mut node.fixed, &footprint.request, is_arriving);
            }
        });
        self.topology.count_pod(resident.shape, id, &self.nodes[id], sign);
        self.changes.terms.extend(&self.topology.shapes[resident.shape].value.matched_by);
        if !is_arriving {
            self.changes.nodes.insert(id);
            self.changes.claims |= !footprint.claims.is_empty();
            self.changes.everything |= !footprint.anti_affinity.is_empty();
        }
    }

    pub fn reserve(&mut self, id: NodeId, class: Option<ClassId>) {
        self.nodes[id].reservation = class;
        if class.is_none() {
            self.changes.nodes.insert(id);
            self.prune(id);
        }
    }
}
