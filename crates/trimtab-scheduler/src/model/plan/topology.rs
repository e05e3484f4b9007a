//! Which pods of a group must share a domain, which domains there are, and in what order their nodes are filled.

use std::{cmp::Reverse, collections::BTreeMap};

use itertools::Itertools;

use super::{Candidate, Group, NodeId, PodId, State};
use crate::{
    facts::{Text, TopologyRequest},
    work,
};

/// The pods of a group that ask the same of the topology.
#[derive(Default)]
pub struct Set {
    /// By class, the largest first.
    pub pods: Vec<Candidate>,
    /// Node labels, widest first. A domain at depth N is the nodes that agree in the first N.
    levels: Vec<Text>,
    required: usize,
    preferred: usize,
    /// Where the members of the set are that have a node already.
    home: Option<Path>,
}

/// A node's value for each level.
type Path = Vec<Option<Text>>;

/// A node, and how many pods of a set's largest class it takes.
pub struct Spot {
    path: Path,
    pub node: NodeId,
    pub room: usize,
}

pub fn room(spots: &[Spot]) -> usize {
    spots.iter().map(|it| it.room).sum()
}

/// What the pod asks, or else its gang.
fn request_of(state: &State, pod: PodId) -> Option<&TopologyRequest> {
    let seat = state.seat(pod)?;
    state.gangs[seat.gang].terms.topology.as_deref().or(seat.topology.as_deref())
}

/// Whether the pod must go where the others of its gang are, or would rather.
pub fn is_confined(state: &State, pod: Candidate) -> bool {
    pod.gang.is_some() && request_of(state, pod.pod).is_some()
}

/// The group's sets: first those that require a domain, and the largest first.
pub fn sets(state: &State, group: Group<'_>) -> Vec<Set> {
    let mut sets = BTreeMap::<_, Vec<_>>::new();
    for run in group.pods.chunk_by(|a, b| a.class == b.class) {
        // Pods that must be near each other need a domain that holds them all, which the first alone cannot know.
        let class = state.cluster.class(run[0].class);
        let matched = &state.cluster.shape(state.cluster.shape_of(run[0].class)).matched_by;
        let own = class.affinity.iter().filter(|it| group.whole.is_some() && matched.contains(it));
        let near: Vec<_> = own.map(|it| state.cluster.topology_key(*it)).collect();
        for run in run.chunk_by(|a, b| request_of(state, a.pod) == request_of(state, b.pod)) {
            sets.entry((request_of(state, run[0].pod), near.clone())).or_default().extend(run);
        }
    }
    let sets = sets.into_iter().map(|((request, near), pods)| Set::new(state, request, &near, pods));
    sets.sorted_by_key(|it| (it.required == 0, Reverse(it.pods.len()))).collect()
}

impl Set {
    fn new(
        state: &State,
        request: Option<&TopologyRequest>,
        near: &[&Text],
        mut pods: Vec<Candidate>,
    ) -> Self {
        let size = |pod: &Candidate| {
            state.cluster.footprint_of(pod.class).request.dominant_share_of(&state.cluster.capacity)
        };
        let mut runs: Vec<_> = pods.chunk_by(|a, b| a.class == b.class).collect();
        runs.sort_by_cached_key(|run| (Reverse(size(&run[0])), run[0].class));
        pods = runs.concat();
        let required: Vec<_> =
            request.and_then(|it| it.required.as_ref()).into_iter().chain(near.iter().copied()).collect();
        let preferred = request.and_then(|it| it.preferred.as_ref());
        let Some(named) = preferred.or(required.first().copied()) else {
            return Self { pods, ..Self::default() };
        };
        let is_meant = |name: &str| request.and_then(|it| it.object.as_ref()).is_none_or(|it| **it == *name);
        let mut objects = state.policies.topologies.iter();
        let listed =
            objects.find(|(key, levels)| is_meant(key.name()) && levels.contains(named)).map(|(_, it)| it);
        let listed = listed.cloned().unwrap_or_else(|| preferred.into_iter().cloned().collect());
        let unlisted = required.iter().copied().filter(|it| !listed.contains(it)).unique().cloned().collect();
        let levels = [unlisted, listed].concat();
        let depth = |label: &Text| levels.iter().position(|it| it == label).map_or(0, |at| at + 1);
        let required = required.into_iter().map(depth).max().unwrap_or(0);
        let preferred = preferred.map_or(0, depth).max(required);
        let mut set = Self { pods, levels, required, preferred, home: None };
        set.home = set.pods.first().and_then(|it| it.gang).filter(|_| request.is_some()).and_then(|gang| {
            let gang = &state.gangs[gang];
            let members =
                gang.pods.iter().take(if gang.all.placed + gang.all.leaving > 0 { usize::MAX } else { 0 });
            // One whose eviction has yet to succeed may stay after all.
            let stays = |it: PodId| {
                state.is_seated(it) || (state.pods[it].node().is_some() && !state.footprint(it).terminating)
            };
            let mut mates = members.filter(|it| stays(**it) && request_of(state, **it) == request);
            mates.find_map(|it| set.path(state, state.pods[*it].node()?))
        });
        set
    }

    /// Whether any node will do as well as another.
    pub fn is_free(&self) -> bool {
        self.levels.is_empty()
    }

    /// The label that its nodes must share.
    pub fn required_level(&self) -> Option<&Text> {
        self.levels.get(self.required.checked_sub(1)?)
    }

    /// The pods of each class.
    pub fn runs(&self) -> impl Iterator<Item = &[Candidate]> {
        self.pods.chunk_by(|a, b| a.class == b.class)
    }

    /// `None` for a node that lacks a required level.
    fn path(&self, state: &State, node: NodeId) -> Option<Path> {
        let labels = &state.cluster.nodes[node].facts.as_ref()?.labels;
        work::spend(4 * self.levels.len());
        let path: Path = self.levels.iter().map(|it| labels.get(it).cloned()).collect();
        path[..self.required].iter().all(Option::is_some).then_some(path)
    }

    fn is_home(&self, path: &Path, depth: usize) -> bool {
        self.home.as_ref().is_none_or(|home| home[..depth] == path[..depth])
    }

    /// Those of these nodes that it may use, each with its room, sorted so that every domain is one slice.
    pub fn spots(&self, state: &State, nodes: impl Iterator<Item = (NodeId, usize)>) -> Vec<Spot> {
        let spots = nodes.filter_map(|(node, room)| Some(Spot { path: self.path(state, node)?, node, room }));
        let mut spots: Vec<_> = spots.filter(|it| self.is_home(&it.path, self.required)).collect();
        spots.sort_unstable_by(|a, b| (&a.path, a.node).cmp(&(&b.path, b.node)));
        spots
    }

    /// For each domain that it may be in, the nodes there that some of its pods select.
    pub fn required_domains(&self, state: &State) -> Vec<Vec<NodeId>> {
        let pool = |run: &[Candidate]| state.cluster.pool(state.cluster.class(run[0].class)).nodes();
        let mut nodes: Vec<_> = self.runs().flat_map(pool).collect();
        work::spend(nodes.len());
        nodes.sort();
        nodes.dedup();
        if self.required == 0 {
            return vec![nodes];
        }
        let spots = self.spots(state, nodes.into_iter().map(|it| (it, 0)));
        domains(&spots, self.required).map(|domain| domain.iter().map(|it| it.node).collect()).collect()
    }

    /// The domains to try, each with its depth: from the preferred level up to the required one, and at each level
    /// the gang's own domain first and then the tightest.
    pub fn choices<'s>(&self, spots: &'s [Spot]) -> impl Iterator<Item = (&'s [Spot], usize)> {
        (self.required..=self.preferred).rev().flat_map(move |depth| {
            let labelled = domains(spots, depth).filter(|it| it[0].path[..depth].iter().all(Option::is_some));
            let sorted = labelled.sorted_by_cached_key(|it| (!self.is_home(&it[0].path, depth), room(it)));
            sorted.map(move |domain| (domain, depth))
        })
    }

    /// Adds a domain's nodes in the order in which to fill them with `need` pods: the roomiest parts first, and the
    /// tightest that holds the remainder.
    pub fn fill_order(&self, domain: &[Spot], depth: usize, mut need: usize, order: &mut Vec<NodeId>) {
        if let [only] = domain {
            return order.push(only.node);
        }
        let parts: Vec<_> = if depth < self.levels.len() {
            domains(domain, depth + 1).collect()
        } else {
            domain.chunks(1).collect()
        };
        let mut parts: Vec<_> = parts.into_iter().rev().map(|it| (room(it), it)).collect();
        parts.sort_by_key(|(room, _)| *room);
        while need > 0 && !parts.is_empty() {
            let tightest = parts.get(parts.partition_point(|(room, _)| *room < need)).map(|(room, _)| *room);
            let at =
                tightest.map_or(parts.len(), |tightest| parts.partition_point(|(room, _)| *room <= tightest));
            let (room, part) = parts.remove(at - 1);
            self.fill_order(part, depth + 1, need.min(room), order);
            need = need.saturating_sub(room);
        }
        order.extend(parts.into_iter().flat_map(|(_, part)| part).map(|it| it.node));
    }
}

fn domains(spots: &[Spot], depth: usize) -> impl Iterator<Item = &[Spot]> {
    spots.chunk_by(move |a, b| a.path[..depth] == b.path[..depth])
}
