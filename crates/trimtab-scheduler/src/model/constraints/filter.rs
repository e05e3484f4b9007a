//! All constraints, prepared for one class of pod: which nodes fit, which is best, and why none does.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{
    ClassId, Cluster, Constraints, Contender, Misfit, NodeId, NodeSet, Prepared, Scope, Subject, Target,
};
use crate::{
    action::PreBindStep,
    amounts::Amounts,
    facts::Text,
    time::Time,
    wait_reason::{Misfits, WaitReason},
};

/// Up to this many nodes are checked directly, which is quicker than finding them in the ranking.
const FEW: usize = 64;
/// For a pod with preferences among other pods, the search settles for the best of this many nodes that fit.
const SAMPLE: usize = 256;
/// The weight of each pod more than in the emptiest domain, for a `ScheduleAnyway` spread.
const SKEW_WEIGHT: i64 = 50;
/// The most causes in one wait reason.
const MAX_CAUSES: usize = 8;

pub struct Filter<'a> {
    constraints: &'a Constraints,
    pod: Subject<'a>,
    prepared: Prepared<'a>,
}

impl<'a> Filter<'a> {
    /// Fails if something keeps the pod off every node alike.
    pub fn new(
        cluster: &'a Cluster,
        constraints: &'a Constraints,
        id: ClassId,
        contender: Contender,
    ) -> Result<Self, WaitReason> {
        let footprint = cluster.footprint_of(id);
        let pod = Subject {
            cluster,
            class: cluster.class(id),
            demands: cluster.demands(id),
            footprint,
            shape: cluster.shape(cluster.shape_of(id)),
            request: &footprint.request,
            loan: None,
            contender,
        };
        Ok(Self { constraints, prepared: constraints.prepare(&pod)?, pod })
    }

    /// The same pod with a lowered `request`, borrowing `cpus` until `end`.
    pub fn borrowing(mut self, request: &'a Amounts, cpus: i64, end: Time) -> Self {
        (self.pod.request, self.pod.loan) = (request, Some((cpus, end)));
        self
    }

    /// `None` for a node that has been deleted.
    fn target(&self, id: NodeId) -> Option<Target<'a>> {
        let node = self.pod.cluster.nodes.get(id)?;
        Some(Target { id, node, facts: node.facts.as_ref()?, used: &node.used })
    }

    fn check(&self, node: &Target<'_>, skipped: &[Scope]) -> Result<(), Misfit> {
        self.constraints.check(&self.pod, &self.prepared, node, skipped)
    }

    pub fn fits(&self, id: NodeId) -> bool {
        self.target(id).is_some_and(|node| self.check(&node, &[]).is_ok())
    }

    /// For a pod whose room on the node is certain, unless the node has lost every device of a kind that it requests.
    pub fn fits_apart_from_room(&self, id: NodeId) -> bool {
        self.pod.cluster.pool(self.pod.class).contains(id)
            && self.target(id).is_some_and(|node| self.check(&node, &[Scope::Room]).is_ok())
    }

    /// Whether a node that was chosen a while ago still takes the pod, with `used` on it.
    pub fn still_fits(&self, id: NodeId, used: &Amounts) -> bool {
        self.target(id).is_some_and(|node| self.check(&Target { used, ..node }, &[Scope::Neighbors]).is_ok())
    }

    /// Whether the node would take the pod if it were empty and had no neighbors, room apart.
    pub fn reaches(&self, id: NodeId) -> bool {
        self.pod.cluster.pool(self.pod.class).contains(id)
            && self.target(id).is_some_and(|node| self.check(&node, &[Scope::Room, Scope::Neighbors]).is_ok())
    }

    /// At most how many such pods the node takes. The pods around it are not looked at, since a gang's other members
    /// change what they allow.
    pub fn room_on(&self, id: NodeId) -> usize {
        let node = self.target(id).filter(|node| self.check(node, &[Scope::Neighbors]).is_ok());
        node.map_or(0, |it| it.node.room_for(self.pod.request).min(self.most_on_a_node()))
    }

    /// One, if two such pods repel each other or need the same host port.
    pub fn most_on_a_node(&self) -> usize {
        let Subject { shape, footprint, .. } = self.pod;
        let is_exclusive =
            !footprint.ports.is_empty() || shape.repels.iter().any(|it| shape.matched_by.contains(it));
        if is_exclusive { 1 } else { usize::MAX }
    }

    /// The nodes that may have room for it, best first.
    pub fn with_room(&self) -> impl Iterator<Item = NodeId> {
        self.pod.cluster.with_room(self.pod.request, 0)
    }

    /// Whether it gets the node only because it ends before the room is needed.
    pub fn is_backfill(&self, id: NodeId) -> bool {
        let timeless = Contender { end: None, ..self.pod.contender };
        let is_reserved = |node| !self.constraints.reservations.leave_room(&self.pod, &timeless, &node);
        self.pod.contender.end.is_some() && self.target(id).is_some_and(is_reserved)
    }

    /// The writes that must come before the pod with this uid is bound to a node that it fits.
    pub fn pre_bind(&self, id: NodeId, uid: &Text) -> Vec<PreBindStep> {
        self.target(id).map(|node| self.constraints.pre_bind(&self.prepared, &node, uid)).unwrap_or_default()
    }

    /// The best node that fits: by the node's labels and taints, then by other pods, then by utilisation.
    pub fn best(&self) -> Option<NodeId> {
        self.pod.cluster.pool(self.pod.class).tiers().find_map(|tier| self.best_of(tier))
    }

    /// The same, without regard to its preferences among other pods.
    pub fn first(&self) -> Option<NodeId> {
        let mut tiers = self.pod.cluster.pool(self.pod.class).tiers();
        tiers.find_map(|tier| self.with_room().find(|node| tier.contains(*node) && self.fits(*node)))
    }

    fn best_of(&self, tier: &NodeSet) -> Option<NodeId> {
        let (Subject { cluster, request, loan, .. }, fits) = (&self.pod, |node: &NodeId| self.fits(*node));
        let rank =
            |id: &NodeId| (Reverse(self.preference(*id)), cluster.nodes[*id].score, &cluster.nodes[*id].name);
        if tier.count <= FEW {
            return tier.iter().filter(fits).min_by_key(rank);
        }
        let ranked =
            || cluster.with_room(request, loan.map_or(0, |(cpus, _)| cpus)).filter(|it| tier.contains(*it));
        let (mut best, ideal) = (None, self.highest_preference());
        for node in ranked().filter(fits).take(SAMPLE) {
            if self.preference(node) >= ideal {
                return Some(node);
            }
            best = best.into_iter().chain([node]).min_by_key(rank);
        }
        // The few nodes beside a pod that it wants to be near may be anywhere in the ranking.
        let beside =
            (ideal > 0).then(|| ranked().filter(|node| self.preference(*node) > 0).filter(fits).take(SAMPLE));
        best.into_iter().chain(beside.into_iter().flatten()).min_by_key(rank)
    }

    /// The score for the pods around a node. A term that attracts counts once, and one that repels for each pod.
    fn preference(&self, node: NodeId) -> i64 {
        let pod = &self.pod;
        let Some(facts) = &pod.cluster.nodes[node].facts else { return 0 };
        let preferences =
            pod.class.preferences.iter().zip(&pod.demands.preferences).map(|(term, (_, weight))| {
                let pods = i64::from(pod.domain(*term, facts).map_or(0, |it| it.pods));
                weight * if *weight > 0 { pods.min(1) } else { pods }
            });
        let skews = pod.class.soft_spread.iter().map(|term| {
            let tally = pod.cluster.tally(*term);
            let pods = pod.domain(*term, facts).map_or(tally.total + 1, |it| it.pods);
            -SKEW_WEIGHT * i64::from(pods - pod.cluster.breadth_and_fewest(*term).1).max(0)
        });
        preferences.chain(skews).sum()
    }

    fn highest_preference(&self) -> i64 {
        let weighted = self.pod.class.preferences.iter().zip(&self.pod.demands.preferences);
        let present = weighted.filter(|(term, _)| self.pod.cluster.tally(**term).total > 0);
        present.map(|(_, (_, weight))| (*weight).max(0)).sum()
    }

    /// How many nodes fail for each cause. This checks every node.
    pub fn explain(&self) -> WaitReason {
        let (mut counts, mut nodes) = (BTreeMap::<_, usize>::new(), 0);
        for node in self.pod.cluster.nodes.iter().filter_map(|(id, _)| self.target(id)) {
            nodes += 1;
            if let Err(misfit) = self.check(&node, &[]) {
                *counts.entry(misfit).or_default() += 1;
            }
        }
        let mut counts: Vec<_> = counts.into_iter().collect();
        counts.sort_by_key(|(_, count)| Reverse(*count));
        let others = counts.iter().skip(MAX_CAUSES).map(|(_, count)| count).sum();
        let misfits = counts.iter().take(MAX_CAUSES).map(|(misfit, nodes)| {
            let (constraint, cause) = misfit.describe();
            Misfits { nodes: *nodes, constraint: constraint.into(), cause: cause.into() }
        });
        WaitReason::NoNodeFits { nodes, misfits: misfits.collect(), others }
    }
}
