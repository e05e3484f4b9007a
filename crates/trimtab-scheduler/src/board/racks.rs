//! The nodes grouped by one topology label, with the GPUs and the gangs of each group.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use itertools::Itertools;
use serde::Serialize;

use super::{
    Board, Resources,
    census::{self, Unbound},
};
use crate::{
    amounts::{Amount, Amounts, Resource, THOUSANDTHS, saturate},
    facts::NodeFacts,
    model::{GangId, cluster::Node},
};

const MAX_LEVELS: usize = 8;
/// Of a rack's nodes and gangs, those with the most GPUs are listed.
const MAX_NODES: usize = 64;
const MAX_GANGS: usize = 8;
const HOST: &str = "kubernetes.io/hostname";
const ZONE: &str = "topology.kubernetes.io/zone";

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RackRow {
    /// The label's value. `None` stands for the nodes that lack it.
    pub name: Option<Arc<str>>,
    pub node_count: usize,
    pub not_ready: usize,
    pub gpus: Gpus,
    /// Of its ready nodes.
    pub capacity: Resources,
    pub used: Resources,
    /// Those that have GPUs.
    pub nodes: Vec<RackNode>,
    pub more_nodes: usize,
    pub gangs: Vec<RackGang>,
    pub more_gangs: usize,
}

/// A GPU that is partly used counts as used. A node that is not ready has no GPU that is `ready` or `free`.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Gpus {
    pub all: i64,
    pub ready: i64,
    pub used: i64,
    pub held: i64,
    pub free: i64,
}

#[derive(Clone, Debug, Serialize)]
pub struct RackNode {
    pub name: Arc<str>,
    pub gpus: Gpus,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RackGang {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
    pub application: Arc<str>,
    /// Its bound pods in this rack, their GPUs, and its bound pods anywhere.
    pub pods: usize,
    pub gpus: i64,
    pub all_pods: usize,
}

impl Gpus {
    fn new(resource: &Resource, facts: &NodeFacts, used: &Amounts, held: &Amounts) -> Self {
        let [all, used, held] =
            [&facts.allocatable, used, held].map(|it| resource.reported(it.get(resource)));
        let ready = if facts.is_down { 0 } else { all };
        Self { all, ready, used, held, free: ready.saturating_sub(used).saturating_sub(held).max(0) }
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            all: self.all.saturating_add(other.all),
            ready: self.ready.saturating_add(other.ready),
            used: self.used.saturating_add(other.used),
            held: self.held.saturating_add(other.held),
            free: self.free.saturating_add(other.free),
        }
    }
}

impl<'c> Board<'c> {
    /// The node labels that racks may go by, likeliest first: those named for a rack, the levels that gangs ask for and
    /// that Topology objects list, and the zone.
    pub fn levels(self) -> Vec<Arc<str>> {
        let state = self.state;
        let present: BTreeSet<_> =
            self.existing_nodes().flat_map(|(_, facts)| facts.labels.iter().map(|(key, _)| key)).collect();
        let is_rack = |key: &str| key.split(['/', '.', '-', '_']).any(|it| it.eq_ignore_ascii_case("rack"));
        let of_pods =
            state.pods.values().filter_map(|it| it.member.as_ref()?.seat.as_ref()?.topology.as_ref());
        let requests = state.gangs.values().filter_map(|it| it.terms.topology.as_ref()).chain(of_pods);
        let asked: BTreeSet<_> = requests.flat_map(|it| it.required.iter().chain(&it.preferred)).collect();
        let listed = state.policies.topologies.values().flat_map(|levels| levels.iter().rev());
        let named = present.iter().copied().filter(|it| is_rack(it));
        let zone = present.iter().copied().filter(|it| &***it == ZONE);
        let all = named.chain(asked).chain(listed).chain(zone);
        all.filter(|it| present.contains(it) && &***it != HOST).unique().take(MAX_LEVELS).cloned().collect()
    }

    /// By name, and last the nodes that lack the label.
    pub fn racks(self, label: &str) -> Vec<RackRow> {
        let mut racks = BTreeMap::<_, Vec<_>>::new();
        for (node, facts) in self.existing_nodes() {
            let name = facts.labels.get(label);
            racks.entry((name.is_none(), name)).or_default().push((node, facts));
        }
        let mut sizes = BTreeMap::<GangId, usize>::new();
        let running = self.state.pods.iter().filter(|(_, pod)| census::runs(pod));
        running
            .filter_map(|(id, _)| self.state.seat(id))
            .for_each(|it| *sizes.entry(it.gang).or_default() += 1);
        racks.into_iter().map(|((_, name), nodes)| self.rack(name.cloned(), &nodes, &sizes)).collect()
    }

    fn rack(
        self,
        name: Option<Arc<str>>,
        members: &[(&'c Node, &'c NodeFacts)],
        sizes: &BTreeMap<GangId, usize>,
    ) -> RackRow {
        let state = self.state;
        let (mut capacity, mut used, mut nodes) = (Amounts::default(), Amounts::default(), Vec::new());
        let mut gangs = BTreeMap::<GangId, (usize, Amount)>::new();
        for (node, facts) in members {
            let pods = || node.residents.iter().map(|it| it.pod);
            let held = Unbound::of(state, pods()).held;
            let on_node = node.used.beyond(&held);
            used += &on_node;
            if !facts.is_down {
                capacity += &facts.allocatable;
            }
            let gpus = node.gpus.as_ref().map(|it| Gpus::new(it, facts, &on_node, &held));
            nodes.extend(gpus.map(|gpus| RackNode { name: node.name.clone(), gpus }));
            for id in pods().filter(|it| census::runs(&state.pods[*it])) {
                let Some(seat) = state.seat(id) else { continue };
                let (pods, gpus) = gangs.entry(seat.gang).or_default();
                *pods += 1;
                *gpus += node.gpus.as_ref().map_or(0, |it| state.footprint(id).request.get(it));
            }
        }
        let gang = |(id, (pods, gpus)): (GangId, (usize, Amount))| {
            let (namespace, name) = state.gangs[id].key.clone();
            let application = state.queues.apps[state.gangs[id].app].id.clone();
            let gpus = saturate((gpus + THOUSANDTHS - 1) / THOUSANDTHS);
            RackGang {
                namespace,
                name,
                application,
                pods,
                gpus,
                all_pods: sizes.get(&id).copied().unwrap_or(pods),
            }
        };
        nodes.sort_by_key(|it| Reverse(it.gpus.all));
        RackRow {
            name,
            node_count: members.len(),
            not_ready: members.iter().filter(|(_, facts)| facts.is_down).count(),
            gpus: nodes.iter().map(|it| it.gpus).fold(Gpus::default(), Gpus::plus),
            capacity: Resources::of(&capacity),
            used: Resources::of(&used),
            more_nodes: nodes.len().saturating_sub(MAX_NODES),
            nodes: nodes.into_iter().take(MAX_NODES).collect(),
            more_gangs: gangs.len().saturating_sub(MAX_GANGS),
            gangs: gangs
                .into_iter()
                .sorted_by_key(|(_, it)| Reverse((it.1, it.0)))
                .take(MAX_GANGS)
                .map(gang)
                .collect(),
        }
    }
}
