//! Whether a pod fits one node, and if not, why not.

use std::fmt;

use super::{
    Class, ClassId, Cluster, Node, NodeId, Step, TermId,
    topology::{Domain, Shape},
    volumes::Needs,
};
use crate::{
    amounts::{Amounts, Resource},
    facts::{Demands, Footprint, NodeFacts, Text},
    limits::SizeLimit,
    time::Time,
    work,
};

/// The first reason for which a node does not take a pod. Each reads on from "3 of them".
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Misfit {
    Gone,
    Oversized(SizeLimit),
    NotSelected,
    Cordoned,
    Tainted(Text),
    Short(Resource),
    Reserved,
    Nominated,
    NothingToLend,
    PortTaken,
    DiskTaken,
    NoNeighbour(Text),
    BadNeighbour(Text),
    Repelled(Text),
    Skewed(Text),
    Unlabelled(Text),
    VolumeElsewhere(Text),
    NoVolume(Text),
    TooManyVolumes(Text),
    DeviceElsewhere(Text),
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gone => write!(f, "deleted"),
            Self::Oversized(limit) => write!(f, "with {limit}"),
            Self::NotSelected => write!(f, "outside its node selector or affinity"),
            Self::Cordoned => write!(f, "cordoned"),
            Self::Tainted(key) => write!(f, "with the untolerated taint {key}"),
            Self::Short(resource) => write!(f, "short of {}", resource.name()),
            Self::Reserved => write!(f, "reserved for a pod that has waited longer"),
            Self::Nominated => write!(f, "nominated for another scheduler's pod"),
            Self::NothingToLend => write!(f, "with no CPUs to lend"),
            Self::PortTaken => write!(f, "with its host port taken"),
            Self::DiskTaken => write!(f, "with its disk mounted by another pod"),
            Self::NoNeighbour(key) => write!(f, "failing its pod affinity by {key}"),
            Self::BadNeighbour(key) => write!(f, "failing its pod anti-affinity by {key}"),
            Self::Repelled(key) => write!(f, "failing another pod's anti-affinity by {key}"),
            Self::Skewed(key) => write!(f, "failing its topology spread by {key}"),
            Self::Unlabelled(key) => write!(f, "without the label {key}"),
            Self::VolumeElsewhere(claim) => write!(f, "out of reach of the volume of claim {claim}"),
            Self::NoVolume(claim) => write!(f, "with no volume to bind or provision for claim {claim}"),
            Self::TooManyVolumes(driver) => write!(f, "at the volume limit of {driver}"),
            Self::DeviceElsewhere(claim) => {
                write!(f, "out of reach of the devices of resource claim {claim}")
            }
        }
    }
}

/// One class of pod held against the cluster as it is, with all looked up that is the same for every node.
pub struct Probe<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) id: ClassId,
    pub(super) class: &'a Class,
    pub(super) demands: &'a Demands,
    footprint: &'a Footprint,
    shape: &'a Shape,
    pub(super) request: &'a Amounts,
    /// How many CPUs it would borrow, and until when.
    pub(super) loan: Option<(i64, Time)>,
    needs: Needs<'a>,
    /// No pod matches its affinity yet, but it does itself.
    goes_first: bool,
    heeds_reservations: bool,
}

impl Cluster {
    /// Fails, with the cause, if something keeps the pod from every node alike.
    pub fn probe(&self, id: ClassId) -> Result<Probe<'_>, String> {
        let (class, demands) = (&self.classes[id].value, self.demands(id));
        let shape = &self.topology.shapes[self.shape_of(id)];
        let is_first = |term: &TermId| {
            self.topology.terms[*term].value.total == 0 && shape.value.matched_by.contains(term)
        };
        Ok(Probe {
            cluster: self,
            id,
            class,
            demands,
            footprint: &shape.key,
            shape: &shape.value,
            request: &shape.key.request,
            loan: None,
            needs: self.storage.needs(&shape.key, demands)?,
            goes_first: class.affinity.iter().all(is_first),
            // A pod that is pinned to its node has nowhere else to go.
            heeds_reservations: !shape.key.fixed,
        })
    }
}

impl<'a> Probe<'a> {
    /// The same pod with a lowered `request`, borrowing `cpus` until `end`.
    pub fn borrowing(self, request: &'a Amounts, cpus: i64, end: Time) -> Self {
        Self { request, loan: Some((cpus, end)), ..self }
    }

    /// The same pod, for room that it clears itself.
    pub fn ignoring_reservations(self) -> Self {
        Self { heeds_reservations: false, ..self }
    }

    pub fn check(&self, id: NodeId) -> Result<(), Misfit> {
        let (node, facts) = self.check_reach(id)?;
        self.check_room(node, facts)?;
        self.check_nominees(node, facts, &node.used)?;
        self.check_company(node, facts)
    }

    /// As [`check`](Self::check), for a pod whose room there is certain.
    pub fn check_all_but_room(&self, id: NodeId) -> Result<(), Misfit> {
        let (node, facts) = self.check_reach(id)?;
        self.check_company(node, facts)
    }

    /// Whether a node that was chosen a while ago still takes the pod, with `used` on it. Pods placed since have
    /// taken this one into account, so affinity and spread are not asked again.
    pub fn still_fits(&self, id: NodeId, used: &Amounts) -> bool {
        self.check_reach(id).is_ok_and(|(node, facts)| {
            self.shortage(facts, &[used]).is_none()
                && self.check_nominees(node, facts, used).is_ok()
                && self.needs.check(&node.name, facts, self.neighbours(node)).is_ok()
        })
    }

    fn neighbours(&self, node: &'a Node) -> impl Iterator<Item = &'a Footprint> {
        node.residents.iter().inspect(|_| work::spend(1)).map(|it| &**self.cluster.footprint(it.shape))
    }

    /// Whether it would fit once the pods that can leave the node have left.
    pub fn could_fit(&self, id: NodeId) -> bool {
        let node = &self.cluster.nodes[id];
        node.facts.as_ref().is_some_and(|facts| self.shortage(facts, &[&node.fixed]).is_none())
            && self.check_all_but_room(id).is_ok()
    }

    /// The writes that must come before the pod, with this uid, is bound to a node that it fits.
    pub fn steps(&self, id: NodeId, uid: &Text) -> Vec<Step> {
        let node = &self.cluster.nodes[id];
        node.facts.as_ref().map(|facts| self.needs.steps(&node.name, facts, uid)).unwrap_or_default()
    }

    fn check_reach(&self, id: NodeId) -> Result<(&'a Node, &'a NodeFacts), Misfit> {
        let (node, reach) = (&self.cluster.nodes[id], &self.demands.reach);
        let facts = node.facts.as_ref().ok_or(Misfit::Gone)?;
        if self.cluster.pools[self.class.pool].value.contains(id) {
            Ok((node, facts))
        } else if let Some(limit) = facts.oversized {
            Err(Misfit::Oversized(limit))
        } else if !reach.selects(&node.name, facts) {
            Err(Misfit::NotSelected)
        } else if reach.is_cordoned_off(facts) {
            Err(Misfit::Cordoned)
        } else if let Some(taint) = reach.barring_taint(facts) {
            Err(Misfit::Tainted(taint.key.clone()))
        } else {
            let lacking = self
                .request
                .iter()
                .find(|it| matches!(it.0, Resource::Other(_)) && facts.allocatable.get(it.0) == 0);
            Err(lacking.map_or(Misfit::Gone, |it| Misfit::Short(it.0.clone())))
        }
    }

    fn shortage(&self, facts: &NodeFacts, taken: &[&Amounts]) -> Option<&'a Resource> {
        let is_short = |(resource, amount): &(&Resource, _)| {
            taken.iter().fold(*amount, |sum, it| sum + it.get(resource)) > facts.allocatable.get(resource)
        };
        self.request.iter().find(is_short).map(|it| it.0)
    }

    fn check_room(&self, node: &Node, facts: &NodeFacts) -> Result<(), Misfit> {
        if let Some(resource) = self.shortage(facts, &[&node.used]) {
            return Err(Misfit::Short(resource.clone()));
        }

        let binds_us = |other: &ClassId| {
            *other != self.id
                && self.heeds_reservations
                && self.cluster.demands(*other).priority >= self.demands.priority
        };
        if let Some(other) = node.reservation.filter(binds_us)
            && self.shortage(facts, &[&node.used, &self.cluster.footprint_of(other).request]).is_some()
        {
            return Err(Misfit::Reserved);
        }
        let lends =
            |(cpus, end)| node.lendable() >= cpus && node.window.as_ref().is_some_and(|it| end <= it.end);
        if self.loan.is_none_or(lends) { Ok(()) } else { Err(Misfit::NothingToLend) }
    }

    /// Whether the pod, on top of `used`, leaves the node fit for the pods that another scheduler means to bind there.
    fn check_nominees(&self, node: &Node, facts: &NodeFacts, used: &Amounts) -> Result<(), Misfit> {
        let (topology, mut held) = (&self.cluster.topology, Amounts::default());
        let repels = |shy: &Shape, other: &Shape| {
            work::spend(shy.repels.len() * other.matched_by.len());
            shy.repels
                .iter()
                .any(|term| other.matched_by.contains(term) && self.domain(*term, facts).is_some())
        };
        for nominee in self.cluster.nominations.ahead_of(&node.name, self.demands.priority) {
            let (footprint, shape) = (&topology.shapes[nominee].key, &topology.shapes[nominee].value);
            held += &footprint.request;
            if self.shortage(facts, &[used, &held]).is_some()
                || footprint.ports.clash_with(&self.footprint.ports)
                || repels(shape, self.shape)
                || repels(self.shape, shape)
            {
                return Err(Misfit::Nominated);
            }
        }
        Ok(())
    }

    /// What a term counts in the node's domain, if the node has its key.
    pub(super) fn domain(&self, term: TermId, facts: &NodeFacts) -> Option<Domain> {
        let term = &self.cluster.topology.terms[term];
        Some(term.value.domain(facts.labels.get(&term.key.key)?))
    }

    fn check_company(&self, node: &'a Node, facts: &NodeFacts) -> Result<(), Misfit> {
        let (terms, neighbours) = (&self.cluster.topology.terms, || self.neighbours(node));
        let key = |term: &TermId| terms[*term].key.key.clone();
        let ports = &self.footprint.ports;
        if !ports.is_empty() && neighbours().any(|it| it.ports.clash_with(ports)) {
            return Err(Misfit::PortTaken);
        }
        if self.footprint.disks.iter().any(|disk| neighbours().any(|it| disk.conflicts_with(&it.disks))) {
            return Err(Misfit::DiskTaken);
        }
        for term in &self.class.affinity {
            let domain = self.domain(*term, facts).ok_or_else(|| Misfit::Unlabelled(key(term)))?;
            if domain.pods == 0 && !self.goes_first {
                return Err(Misfit::NoNeighbour(key(term)));
            }
        }
        let any = |terms: &'a [TermId], has: fn(Domain) -> bool| {
            terms.iter().find(|term| self.domain(**term, facts).is_some_and(has)).map(key)
        };
        if let Some(key) = any(&self.shape.repels, |domain| domain.pods > 0) {
            return Err(Misfit::BadNeighbour(key));
        }
        if let Some(key) = any(&self.shape.matched_by, |domain| domain.repellers > 0) {
            return Err(Misfit::Repelled(key));
        }
        for (term, spread) in self.class.spread.iter().zip(&self.demands.spread) {
            let domain = self.domain(*term, facts).ok_or_else(|| Misfit::Unlabelled(key(term)))?;
            let tally = &terms[*term].value;
            let fewest = if tally.breadth < spread.min_domains { 0 } else { tally.fewest() };
            if i64::from(domain.pods - fewest) + i64::from(spread.counts_itself) > spread.max_skew.into() {
                return Err(Misfit::Skewed(key(term)));
            }
        }
        self.needs.check(&node.name, facts, neighbours())
    }
}
