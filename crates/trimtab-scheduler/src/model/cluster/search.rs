//! Choosing the best node that a pod fits, and accounting for every node when there is none.

use std::{cmp::Reverse, collections::BTreeMap, fmt::Write as _};

use super::{NodeId, Probe, clamp, pool::Nodes};
use crate::amounts::Amounts;

/// Up to this many nodes are looked at directly, which is quicker than finding them in the ranking.
const FEW: usize = 64;
/// For a pod with preferences among other pods, the search settles for the best of this many nodes that fit.
const SAMPLE: usize = 256;
/// What one pod more than in the emptiest domain weighs for a `ScheduleAnyway` spread.
const SKEW_WEIGHT: i64 = 50;
/// The most reasons in one message.
const MAX_REASONS: usize = 8;

impl Probe<'_> {
    /// The node that the pod likes best by the node's labels and taints, then by other pods, then by utilisation.
    pub fn best(&self) -> Option<NodeId> {
        self.cluster.pools[self.class.pool].value.tiers().find_map(|tier| self.best_of(tier))
    }

    /// The nodes that its selectors and tolerations allow.
    pub fn reachable(&self) -> impl Iterator<Item = NodeId> {
        self.cluster.pools[self.class.pool].value.nodes()
    }

    fn best_of(&self, tier: &Nodes) -> Option<NodeId> {
        let fits = |node: &NodeId| self.check(*node).is_ok();
        let place = |id: &NodeId| {
            (Reverse(self.liking(*id)), self.cluster.nodes[*id].score, &self.cluster.nodes[*id].name)
        };
        if tier.count <= FEW {
            return tier.iter().filter(fits).min_by_key(place);
        }
        let (request, cpus) = (self.request, self.loan.map_or(0, |it| it.0));
        let need = [clamp(request.cpu), clamp(request.memory), clamp(request.pods), cpus];
        let ranked = || self.cluster.ranking.with_room(need).filter(|node| tier.contains(*node));
        let (mut best, ideal) = (None, self.ideal());
        for node in ranked().filter(fits).take(SAMPLE) {
            if self.liking(node) >= ideal {
                return Some(node);
            }
            best = best.into_iter().chain([node]).min_by_key(place);
        }
        // The few nodes beside a pod that it wants to be near may be anywhere in the ranking.
        let beside =
            (ideal > 0).then(|| ranked().filter(|node| self.liking(*node) > 0).filter(fits).take(SAMPLE));
        best.into_iter().chain(beside.into_iter().flatten()).min_by_key(place)
    }

    /// How much it likes the pods around a node. A term that attracts counts once, and one that repels for each pod.
    fn liking(&self, node: NodeId) -> i64 {
        let Some(facts) = &self.cluster.nodes[node].facts else { return 0 };
        let preferences =
            self.class.preferences.iter().zip(&self.demands.preferences).map(|(term, (_, weight))| {
                let pods = i64::from(self.domain(*term, facts).map_or(0, |it| it.pods));
                weight * if *weight > 0 { pods.min(1) } else { pods }
            });
        let skews = self.class.soft_spread.iter().map(|term| {
            let tally = &self.cluster.topology.terms[*term].value;
            let pods = self.domain(*term, facts).map_or(tally.total + 1, |it| it.pods);
            -SKEW_WEIGHT * i64::from(pods - tally.fewest()).max(0)
        });
        preferences.chain(skews).sum()
    }

    /// The most that it could like any node.
    fn ideal(&self) -> i64 {
        let weighted = self.class.preferences.iter().zip(&self.demands.preferences);
        let present = weighted.filter(|(term, _)| self.cluster.topology.terms[**term].value.total > 0);
        present.map(|(_, (_, weight))| (*weight).max(0)).sum()
    }

    /// The node on which to keep room for it: the one that lacks the least.
    pub fn node_to_reserve(&self) -> Option<NodeId> {
        let nodes = &self.cluster.nodes;
        let lack = |id: &NodeId| {
            let node = &nodes[*id];
            let has = |resource| node.facts.as_ref().map_or(0, |it| it.allocatable.get(resource));
            let excess =
                self.request.iter().map(|(it, more)| (it.clone(), node.used.get(it) + more - has(it)));
            let excess: Amounts = excess.collect();
            (
                excess.dominant_share(|resource| Some(self.request.get(resource)).filter(|it| *it > 0)),
                &node.name,
            )
        };
        self.reachable().filter(|id| nodes[*id].reservation.is_none() && self.could_fit(*id)).min_by_key(lack)
    }

    /// How many nodes fail on what. This looks at every node.
    pub fn explain(&self) -> String {
        let nodes = || self.cluster.nodes.iter().filter(|it| it.1.facts.is_some());
        let mut counts = BTreeMap::<_, usize>::new();
        for misfit in nodes().filter_map(|(id, _)| self.check(id).err()) {
            *counts.entry(misfit).or_default() += 1;
        }
        let mut counts: Vec<_> = counts.into_iter().collect();
        counts.sort_by_key(|it| Reverse(it.1));
        let others: usize = counts.iter().skip(MAX_REASONS).map(|it| it.1).sum();
        let reasons: Vec<_> =
            counts.iter().take(MAX_REASONS).map(|(misfit, count)| format!("{count} {misfit}")).collect();
        let mut message = match nodes().count() {
            0 => return "the cluster has no nodes".into(),
            count => format!("0/{count} nodes are available: {}", reasons.join(", ")),
        };
        if others > 0 {
            let _ = write!(message, ", {others} for other reasons");
        }
        message
    }
}
