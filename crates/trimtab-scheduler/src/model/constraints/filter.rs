//! All constraints, prepared for one class of pod: which nodes fit, which is best, and why none does.

use std::{cell::RefMut, cmp::Reverse, collections::BTreeMap};

use super::{
    ClassId, Cluster, Constraints, Contender, Misfit, NodeId, NodeSet, Placing, Prepared, Scope, Subject,
    Target,
};
use crate::{
    action::PreBindStep,
    amounts::Amounts,
    model::Id,
    packing::Packer,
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
        let (facts, reservations) = (node.facts.as_ref()?, &self.constraints.reservations);
        let target = Target { id, node, facts, used: &node.used, ignores_room: false, avoided: None };
        let avoids = self.prepared.reservations && reservations.leave_other_devices(&self.pod, &target);
        Some(Target { avoided: avoids.then_some((reservations, self.pod.contender)), ..target })
    }

    fn check(&self, node: &Target<'_>, skipped: &[Scope]) -> Result<(), Misfit> {
        let node = Target { ignores_room: skipped.contains(&Scope::Room), ..*node };
        self.constraints.check(&self.pod, &self.prepared, &node, skipped)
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
        let is_reserved = |node: Target<'_>| {
            node.avoided.is_none() && !self.constraints.reservations.leave_room(&self.pod, &timeless, &node)
        };
        self.pod.contender.end.is_some() && self.target(id).is_some_and(is_reserved)
    }

    /// The writes that must come before one of its pods is bound to a node that it fits.
    pub fn pre_bind(&self, id: NodeId, pod: &Placing<'_>) -> Option<Vec<PreBindStep>> {
        let shape = self.pod.class.gpu_shape;
        let level = (shape.share < 1000).then(|| self.packer()?.level(id.index(), shape)).flatten();
        self.constraints.pre_bind(
            &self.prepared,
            &self.target(id)?,
            &Placing { level: level.map(Into::into), ..*pod },
        )
    }

    pub fn has_claims(&self) -> bool {
        !self.pod.demands.devices.is_empty()
    }

    fn packer(&self) -> Option<RefMut<'a, Packer>> {
        self.pod.cluster.packer(|node, resource| self.constraints.devices.levels(node, resource))
    }

    /// Has the packing of GPUs learn that such a pod has arrived.
    pub fn note_arrival(&self) {
        let selects_devices = self.pod.demands.devices.iter().any(|it| it.selectors().next().is_some());
        let allows =
            |id| self.pod.cluster.pool(self.pod.class).contains(id) && (!selects_devices || self.reaches(id));
        if let Some(mut packer) = self.packer() {
            packer.observe(self.pod.class.gpu_shape, |index| allows(NodeId::new(index)));
        }
    }

    /// The best node that fits: by the node's labels and taints, then by the alternatives that its claims get, then by
    /// other pods, and then by utilisation or the packing of GPUs.
    pub fn best(&self) -> Option<NodeId> {
        let claims = &self.prepared.devices;
        let best_with = |tier, last| {
            claims.last_alternative.set(Some(last));
            let best = self.best_of(tier);
            claims.last_alternative.take();
            best
        };
        let mut tiers = self.pod.cluster.pool(self.pod.class).tiers();
        tiers.find_map(|tier| (0..claims.alternatives()).find_map(|last| best_with(tier, last)))
    }

    /// The same, without regard to its preferences among other pods.
    pub fn first(&self) -> Option<NodeId> {
        let mut tiers = self.pod.cluster.pool(self.pod.class).tiers();
        tiers.find_map(|tier| self.with_room().find(|node| tier.contains(*node) && self.fits(*node)))
    }

    fn best_of(&self, tier: &NodeSet) -> Option<NodeId> {
        let (cluster, shape) = (self.pod.cluster, self.pod.class.gpu_shape);
        let packed = || {
            let mut packer = self.packer().filter(|_| tier.count > 1 && self.pod.loan.is_none())?;
            self.best_in_order(packer.rank(shape).map(NodeId::new).filter(|it| tier.contains(*it)))
        };
        if shape.gpus > 0 {
            return packed().or_else(|| self.best_ranked(tier));
        }
        // Nodes with GPUs are ranked last, so it gets one only if it must, or prefers the pods there.
        let ranked = self.best_ranked(tier)?;
        let as_good = |it: &NodeId| self.preference(*it) >= self.preference(ranked);
        Some(cluster.nodes[ranked].gpus.as_ref().and_then(|_| packed()).filter(as_good).unwrap_or(ranked))
    }

    fn best_ranked(&self, tier: &NodeSet) -> Option<NodeId> {
        let Subject { cluster, request, loan, .. } = &self.pod;
        if tier.count <= FEW {
            let rank = |id: &NodeId| {
                (Reverse(self.preference(*id)), cluster.nodes[*id].score, &cluster.nodes[*id].name)
            };
            return tier.iter().filter(|it| self.fits(*it)).min_by_key(rank);
        }
        self.best_in_order(
            cluster.with_room(request, loan.map_or(0, |(cpus, _)| cpus)).filter(|it| tier.contains(*it)),
        )
    }

    /// The first of those that fit and that it likes best among other pods.
    fn best_in_order(&self, nodes: impl Iterator<Item = NodeId>) -> Option<NodeId> {
        let (ideal, mut best, mut seen) = (self.highest_preference(), None::<(i64, NodeId)>, 0);
        for node in nodes {
            // The few nodes beside a pod that it wants to be near may be anywhere in the order.
            if (seen >= SAMPLE && self.preference(node) <= 0) || !self.fits(node) {
                continue;
            }
            let preference = self.preference(node);
            best = best.filter(|(most, _)| *most >= preference).or(Some((preference, node)));
            seen += 1;
            if preference >= ideal || seen == if ideal > 0 { 2 * SAMPLE } else { SAMPLE } {
                break;
            }
        }
        best.map(|(_, node)| node)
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
