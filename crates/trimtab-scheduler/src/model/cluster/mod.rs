//! The nodes and the pods on them, with the indexes that make a search quick. It knows nothing of queues.

mod class;
mod domains;
mod gpus;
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
    gpus::Gpus,
    pool::{Pool, PoolKey},
    ranking::{DEVICES, Ranked, Ranking, Room},
    usage::Unstated,
};
use super::{
    counts::{Counts, shift},
    ids::{ClassId, FrameId, Id, NodeId, PodId, PoolId, ShapeId, Table, TermId},
    interner::Interner,
};
use crate::{
    amounts::{Amount, Amounts, Resource, saturate},
    config::{NodeOrder, Partition},
    facts::{Demands, Footprint, Labels, NodeFacts, Text, Window},
    work,
};

#[derive(Clone, Default)]
pub struct Cluster {
    pub nodes: Table<NodeId, Node>,
    pub by_name: BTreeMap<Text, NodeId>,
    /// What the nodes have in all.
    pub capacity: Amounts,
    /// How much less that is than the sum over the nodes, since several reach the same devices.
    pub overlap: Amounts,
    /// The sum of what is free on each node.
    pub free: Amounts,
    /// What has happened that could help a waiting pod. Its reader takes it.
    pub changes: Changes,
    topology: Topology,
    pools: Interner<PoolId, PoolKey, Pool>,
    classes: Interner<ClassId, (ShapeId, Demands), Class>,
    recent_classes: VecDeque<ClassId>,
    ranking: Ranking,
    gpus: Gpus,
    /// The extended resources whose room the ranking knows: the first that nodes have and pods request.
    ranked_devices: Vec<Resource>,
    order: NodeOrder,
    /// In the fixed point of [`WHOLE`](crate::amounts::WHOLE).
    weights: Vec<(Resource, Amount)>,
}

sizes!(Cluster: nodes, by_name, classes, pools; topology);

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Changes {
    /// The nodes that have more room.
    pub nodes: BTreeSet<NodeId>,
    /// The terms whose counts have changed.
    pub terms: BTreeSet<TermId>,
    /// A claim, or a volume or device that one could use, has changed.
    pub claims: bool,
    pub everything: bool,
}

#[derive(Clone, Default)]
pub struct Node {
    pub name: Text,
    /// `None` for a node that does not exist, though pods name it.
    pub facts: Option<NodeFacts>,
    pub residents: Vec<Resident>,
    pub used: Amounts,
    /// The part of `used` that we can never free.
    pub fixed: Amounts,
    /// The part of its allocatable resources that is devices in slices.
    claimable: Amounts,
    /// The resource that counts its GPUs.
    pub gpus: Option<Resource>,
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
    pub fn has_plugin_for(&self, resource: &Resource) -> bool {
        self.facts.as_ref().is_some_and(|it| it.allocatable.get(resource) > self.claimable.get(resource))
    }

    /// Adds its devices to what the node's object says. Where that has the same resource, a plug-in serves it instead.
    pub fn add_claimable(&mut self, facts: &mut NodeFacts) {
        self.claimable.retain_others(|it| facts.allocatable.get(it) == 0);
        facts.allocatable += &self.claimable;
    }

    pub fn lendable(&self) -> i64 {
        self.window.as_ref().map_or(0, |window| window.cpus.saturating_sub(self.borrowed))
    }

    /// How many more pods with this request its free resources hold.
    pub fn room_for(&self, request: &Amounts) -> usize {
        self.room_without(request, &Amounts::default())
    }

    /// The same, once `freed` is free too.
    pub fn room_without(&self, request: &Amounts, freed: &Amounts) -> usize {
        let Some(facts) = &self.facts else { return 0 };
        work::spend(2);
        let times = request
            .iter()
            .map(|(it, each)| (facts.allocatable.get(it) - self.used.get(it) + freed.get(it)) / each);
        times.min().and_then(|it| u32::try_from(it.clamp(0, u32::MAX.into())).ok()).unwrap_or(0) as usize
    }

    /// What is free of each resource. A node whose pods use more than it has, as after it lost a device, has none.
    pub fn free(&self) -> impl Iterator<Item = (&Resource, Amount)> {
        let allocatable = self.facts.iter().flat_map(|facts| facts.allocatable.iter());
        allocatable.map(|(resource, has)| (resource, (has - self.used.get(resource)).max(0)))
    }
}

fn room(devices: &[Resource], lent: i64, amount: impl Fn(&Resource) -> Amount) -> Room {
    let mut room = Room::default();
    room[0] = lent;
    let resources = [&Resource::Cpu, &Resource::Memory, &Resource::Pods].into_iter().chain(devices);
    room.iter_mut().skip(1).zip(resources).for_each(|(room, resource)| *room = saturate(amount(resource)));
    room
}

impl Cluster {
    pub fn configure(&mut self, partition: &Partition) {
        let heaviest = partition.weights.iter().map(|it| it.1).fold(f64::MIN_POSITIVE, f64::max);
        #[expect(clippy::cast_possible_truncation, reason = "it is between 0 and 2^30")]
        let fixed = |weight: f64| (weight / heaviest * f64::from(1 << 30)) as Amount;
        self.weights =
            partition.weights.iter().map(|(resource, weight)| (resource.clone(), fixed(*weight))).collect();
        self.order = partition.node_order;
        self.rank_all();
    }

    fn rank_all(&mut self) {
        for node in self.nodes.ids() {
            self.edit(node, |_| ());
        }
    }

    /// Has the ranking know the room of a resource, if it is a device and there is a place for one more.
    fn rank_by(&mut self, resource: &Resource) {
        let is_device = resource.is_extended() && self.capacity.get(resource) > 0;
        if is_device && self.ranked_devices.len() < DEVICES && !self.ranked_devices.contains(resource) {
            self.ranked_devices.push(resource.clone());
            self.rank_all();
        }
    }

    /// The nodes that may have room for a request and a loan of that many CPUs, best first.
    pub fn with_room(&self, request: &Amounts, borrowed: i64) -> impl Iterator<Item = NodeId> {
        self.ranking.with_room(room(&self.ranked_devices, borrowed, |it| request.get(it)))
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

    /// Forgets a node that does not exist, and that has no pod.
    pub fn prune(&mut self, id: NodeId) {
        let node = &self.nodes[id];
        if node.facts.is_none() && node.residents.is_empty() {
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
        let gpus = facts.as_ref().and_then(|it| gpus::among(&it.allocatable)).map(|(it, _)| it.clone());
        self.gpus.nodes =
            self.gpus.nodes + usize::from(gpus.is_some()) - usize::from(self.nodes[id].gpus.is_some());
        if gpus.is_some() || self.nodes[id].gpus.is_some() {
            self.gpus.outdate(id);
            self.gpus.outdate_reaches();
        }
        self.edit(id, |node| (node.facts, node.gpus) = (facts, gpus));
        let node = &self.nodes[id];
        self.topology.count_node(id, node, 1);
        for (_, pool) in self.pools.iter_mut() {
            pool.value.consider(&pool.key, id, &node.name, node.facts.as_ref());
        }
        self.changes.everything = true;
        true
    }

    /// Returns whether anything changed.
    pub fn set_claimable(&mut self, id: NodeId, claimable: Amounts) -> bool {
        let node = &mut self.nodes[id];
        self.gpus.outdate(id);
        let Some(mut facts) = node.facts.as_ref().filter(|_| node.claimable != claimable).cloned() else {
            return false;
        };
        facts.allocatable -= &std::mem::replace(&mut node.claimable, claimable);
        node.add_claimable(&mut facts);
        self.set_node(id, Some(facts))
    }

    /// `devices` is all that slices list, or `None` if each is on one node.
    pub fn count_shared_devices_once(&mut self, devices: Option<&Amounts>) {
        self.capacity += &std::mem::take(&mut self.overlap);
        let Some(devices) = devices else { return };
        let mut summed = Amounts::default();
        self.nodes.values().filter(|it| it.facts.is_some()).for_each(|it| summed += &it.claimable);
        self.overlap = summed.beyond(devices);
        self.capacity -= &self.overlap;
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
        let room = room(&self.ranked_devices, node.lendable(), |it| allocatable.get(it) - node.used.get(it));
        node.score = match (self.order, &node.gpus) {
            (NodeOrder::Unstated, Some(_)) => i64::MAX - utilisation.clamp(0, i64::MAX / 2),
            (NodeOrder::Unstated | NodeOrder::Fair, _) => utilisation,
            (NodeOrder::BinPacking, _) => -utilisation,
        };
        if node.gpus.is_some() {
            self.gpus.outdate(id);
        }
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

    /// Of a spread: how many domains it is measured over, and the pods in the emptiest.
    pub fn breadth_and_fewest(&self, term: TermId) -> (usize, i32) {
        self.topology.breadth_and_fewest(term)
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
}
