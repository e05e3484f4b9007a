//! What a pod's resource claims add to its request, and what they need.

use std::collections::BTreeSet;

use trimtab::Key;

use super::{NodeId, PodId, State};
use crate::{
    amounts::Amounts,
    facts::{BindState, DeviceNeed, DeviceReach, PodClaim},
    model::constraints::Claim,
    work,
};

/// What must be computed again before the next pod is tried.
#[derive(Clone, Default)]
pub struct Outdated {
    /// The devices that they reach.
    pub nodes: BTreeSet<NodeId>,
    /// What their claims add and need.
    pub pods: BTreeSet<PodId>,
    /// The same, for all pods that name them.
    pub claims: BTreeSet<Key>,
    /// The devices of all nodes together.
    pub total: bool,
}

sizes!(Outdated: nodes, pods, claims);

impl State {
    /// Completes the request and the demands of a pod that has just been added, and is counted nowhere yet.
    pub(super) fn add_claims(&mut self, id: PodId, bind_state: &mut BindState) {
        if self.pods[id].claims.is_empty() {
            return;
        }
        self.enlist(id, true);
        let claimed = self.price(id, matches!(bind_state, BindState::Bound { .. }));
        if claimed.count() > 0 {
            let mut footprint = self.footprint(id).clone();
            footprint.set_claimed(claimed);
            self.set_footprint(id, footprint);
        }
        match bind_state {
            BindState::Unbound { demands, .. } => demands.devices = self.needs(id),
            BindState::Bound { node, .. } => self.outdate_nodes(&DeviceReach::Node(node.clone())),
            _ => {}
        }
    }

    /// Adds a pod to the users of its claims, or with `false` removes it.
    pub(super) fn enlist(&mut self, id: PodId, is_joining: bool) {
        for key in self.pods[id].claims.iter().filter_map(PodClaim::key) {
            self.constraints.devices.edit(key, |claim| {
                _ = if is_joining { claim.users.insert(id) } else { claim.users.remove(&id) };
                claim.payer.take_if(|it| *it == id);
                self.outdated.claims.extend(claim.users.iter().any(|it| *it != id).then(|| key.clone()));
            });
        }
        self.outdated.pods.remove(&id);
    }

    pub fn set_claims(&mut self, id: PodId, claims: Box<[PodClaim]>) {
        if self.pods[id].claims != claims {
            self.enlist(id, false);
            self.pods[id].claims = claims;
            self.enlist(id, true);
            self.outdate_claims_of(id);
        }
    }

    pub(super) fn outdate_claims_of(&mut self, id: PodId) {
        self.outdated
            .pods
            .extend((!self.pods[id].claims.is_empty() || self.footprint(id).has_claimed()).then_some(id));
        self.outdated.claims.extend(self.pods[id].claims.iter().filter_map(PodClaim::key).cloned());
    }

    pub fn outdate_all_claims(&mut self) {
        self.outdated.pods.extend(self.constraints.devices.claims.values().flat_map(|it| &it.users));
    }

    /// Has the nodes that reach some devices surveyed again.
    pub fn outdate_nodes(&mut self, reach: &DeviceReach) {
        match reach {
            DeviceReach::Node(name) => self.outdated.nodes.extend(self.cluster.by_name.get(name)),
            _ => self.outdated.nodes.extend(self.cluster.by_name.values()),
        }
    }

    /// Wakes the pods that these devices, which are free again, may help.
    pub fn note_freed(&mut self, freed: Vec<DeviceReach>) {
        for reach in freed {
            let DeviceReach::Node(name) = &reach else {
                self.cluster.changes.claims = true;
                continue;
            };
            self.cluster.changes.nodes.extend(self.cluster.by_name.get(name));
            self.outdate_nodes(&reach);
        }
    }

    /// What a pod that has a node, or one that waits, is charged for its claims. Each claim is charged once.
    pub fn price(&self, id: PodId, has_node: bool) -> Amounts {
        let (devices, mut total) = (&self.constraints.devices, Amounts::default());
        for (entry, key) in self.pods[id].claims.iter().filter_map(|it| Some((it, it.key()?))) {
            work::spend(20);
            let Some(claim) = devices.claims.get(key) else { continue };
            let stored = claim.facts.as_ref().zip(claim.stored()).map(|(facts, it)| (&facts.spec, it));
            let allocated = stored
                .or_else(|| claim.unconfirmed().and_then(|it| Some((&it.spec, it.allocation.as_ref()?))));
            let is_only = claim.users.len() == 1;
            total += &match (allocated, entry, &claim.facts) {
                (Some(_), ..) if !has_node || !(is_only || claim.payer == Some(id)) => continue,
                // Its containers' requests count most of it already.
                (Some((spec, it)), PodClaim::Extended(..), _) => {
                    devices.charge(spec, it).beyond(&self.footprint(id).stated())
                }
                (Some((spec, it)), ..) => devices.charge(spec, it),
                (None, PodClaim::Listed(..), Some(facts)) if is_only => devices.estimate(&facts.spec),
                (None, ..) => continue,
            };
        }
        total
    }

    /// One for each of a waiting pod's claims, except for extended resources that no class serves.
    pub fn needs(&self, id: PodId) -> Vec<DeviceNeed> {
        let devices = &self.constraints.devices;
        let is_untouched =
            |claim: &Claim| claim.users.len() == 1 && claim.stored().is_none() && claim.planned().is_none();
        let need = |claim: &PodClaim| match claim {
            PodClaim::Unmade(entry) => Some(DeviceNeed::Unmade(entry.clone())),
            PodClaim::Listed(entry, used) => {
                Some(match (devices.usable(used), devices.claims.get(&used.key)) {
                    (Ok((claim, spec)), _) if is_untouched(claim) => DeviceNeed::Own(spec.clone()),
                    (_, Some(Claim { facts: None, .. })) if used.owner.is_some() => {
                        DeviceNeed::Unmade(entry.clone())
                    }
                    _ => DeviceNeed::Named(used.clone()),
                })
            }
            PodClaim::Extended(key, asked) => {
                let is_served = asked.iter().any(|it| devices.serving(&it.resource).is_some());
                match devices.claims.get(key) {
                    Some(it) if it.facts.is_some() || it.unconfirmed().is_some() => {
                        Some(DeviceNeed::Leftover(key.clone()))
                    }
                    _ => is_served.then(|| DeviceNeed::Extended(asked.clone())),
                }
            }
        };
        self.pods[id].claims.iter().filter_map(need).collect()
    }

    /// What a node's pods use, without those that still wait for others to leave it.
    pub fn used_after_clearing(&self, node: NodeId) -> Amounts {
        let mut used = self.cluster.nodes[node].used.clone();
        for other in &self.cluster.nodes[node].residents {
            if matches!(&self.pods[other.pod].stage, super::Stage::Placed(it) if it.is_clearing()) {
                used -= &self.footprint(other.pod).request;
            }
        }
        used
    }
}
