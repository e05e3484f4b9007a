//! Each claim as its watch shows it and as we have decided it, and so which devices are in use.

use std::{collections::BTreeSet, sync::Arc};

use trimtab::Key;

use super::Devices;
use crate::{
    action::ClaimStep,
    facts::{Allocation, DeviceClaim, DeviceReach, PodClaim, Text},
    model::PodId,
    time::Time,
    work,
};

#[derive(Clone, Default)]
pub struct Claim {
    pub facts: Option<DeviceClaim>,
    /// The pods that name it, with a node or without.
    pub users: BTreeSet<PodId>,
    /// The one of them whose queue and node count its devices.
    pub payer: Option<PodId>,
    /// Whether we are undoing what this version of it has.
    pub is_releasing: bool,
    /// How many placements are about to use it.
    placements: i32,
    /// How many of the pods that it is reserved for have been evicted in a trial.
    evicted: i32,
    decided: Vec<Decision>,
}

/// An allocation of ours. Its devices are held for as long as a placement needs it or a write of it may be unseen.
#[derive(Clone)]
struct Decision {
    step: Arc<ClaimStep>,
    placements: i32,
    writes: u32,
    /// When those writes can no longer land.
    until: Time,
}

impl Claim {
    pub fn stored(&self) -> Option<&Arc<Allocation>> {
        self.facts.as_ref()?.allocation.as_ref()
    }

    /// The step by which a pod that is placed will allocate it.
    pub fn planned(&self) -> Option<&Arc<ClaimStep>> {
        self.decided.iter().find(|it| it.placements > 0).map(|it| &it.step)
    }

    /// The last step of ours whose allocation the watch has yet to show.
    pub fn unconfirmed(&self) -> Option<&ClaimStep> {
        self.decided.last().map(|it| &*it.step).filter(|_| self.stored().is_none())
    }

    pub fn is_needed(&self) -> bool {
        self.placements > 0
    }

    /// The allocations whose devices are in use.
    fn counted(&self) -> Vec<Arc<Allocation>> {
        let Some((facts, stored)) = self.facts.as_ref().zip(self.stored()) else {
            return self.decided.iter().filter_map(|it| it.step.allocation.clone()).collect();
        };
        let is_left = self.evicted > 0 && usize::try_from(self.evicted) == Ok(facts.reserved_for.len());
        Vec::from_iter((!(is_left && facts.is_protected) || self.is_needed()).then(|| stored.clone()))
    }

    fn decision(&mut self, step: &Arc<ClaimStep>) -> Option<&mut Decision> {
        step.allocation.as_ref()?;
        let at = self.decided.iter().position(|it| Arc::ptr_eq(&it.step, step)).unwrap_or_else(|| {
            self.decided.push(Decision {
                step: step.clone(),
                placements: 0,
                writes: 0,
                until: Time::LONG_AGO,
            });
            self.decided.len() - 1
        });
        self.decided.get_mut(at)
    }
}

impl Devices {
    /// Changes a claim, and counts the devices that it then has. Returns where devices have become free.
    pub fn edit(&mut self, key: &Key, change: impl FnOnce(&mut Claim)) -> Vec<DeviceReach> {
        work::spend(20);
        let claim = self.claims.entry(key.clone()).or_default();
        let before = claim.counted();
        change(claim);
        claim.decided.retain(|it| it.placements > 0 || it.writes > 0);
        let after = claim.counted();
        if claim.facts.is_none() && claim.users.is_empty() && claim.decided.is_empty() && !claim.is_needed() {
            self.claims.remove(key);
        }
        let is_among =
            |one: &Arc<Allocation>, all: &[Arc<Allocation>]| all.iter().any(|it| Arc::ptr_eq(it, one));
        after.iter().filter(|it| !is_among(it, &before)).for_each(|it| self.inventory.count(it, 1));
        before.iter().filter(|it| !is_among(it, &after)).for_each(|it| self.inventory.count(it, -1));
        let freed = before.iter().filter(|old| !after.iter().any(|it| it.has_same_devices(old)));
        freed
            .flat_map(|it| it.occupied())
            .filter_map(|it| Some(self.inventory.find(it)?.reach.clone()))
            .collect()
    }

    pub fn set_claim(&mut self, key: &Key, facts: Option<DeviceClaim>) -> Vec<DeviceReach> {
        self.edit(key, |claim| {
            let is_replaced =
                claim.facts.as_ref().is_some_and(|old| facts.as_ref().is_none_or(|it| it.uid != old.uid));
            let stored = facts.as_ref().and_then(|it| it.allocation.as_deref());
            for decision in &mut claim.decided {
                let has_landed = stored
                    .zip(decision.step.allocation.as_deref())
                    .is_some_and(|(a, b)| a.has_same_devices(b));
                decision.writes *= u32::from(!is_replaced && !has_landed);
            }
            (claim.facts, claim.is_releasing) = (facts, false);
        })
    }

    pub(super) fn count_step(&mut self, step: &Arc<ClaimStep>, sign: i32) {
        self.edit(&step.claim, |claim| {
            claim.placements += sign;
            claim.decision(step).into_iter().for_each(|it| it.placements += sign);
        });
    }

    /// A trial takes a claim's devices as free once it has evicted all pods that the claim is reserved for.
    pub fn count_eviction(&mut self, uid: &Text, claims: &[PodClaim], sign: i32) {
        for key in claims.iter().filter_map(PodClaim::key) {
            self.edit(key, |claim| {
                claim.evicted +=
                    sign * i32::from(claim.facts.as_ref().is_some_and(|it| it.reserved_for.contains(uid)));
            });
        }
    }

    /// Holds a step's devices from when it is sent until the watch shows them, or else until that time.
    pub fn note_sent(&mut self, step: &Arc<ClaimStep>, until: Time) {
        self.edit(&step.claim, |claim| {
            let is_unseen = claim.stored().is_none();
            if let Some(decision) = claim.decision(step).filter(|_| is_unseen) {
                (decision.writes, decision.until) = (decision.writes + 1, until);
            }
        });
    }

    pub fn note_refused(&mut self, step: &Arc<ClaimStep>) -> Vec<DeviceReach> {
        self.edit(&step.claim, |claim| {
            claim.decision(step).into_iter().for_each(|it| it.writes = it.writes.saturating_sub(1));
        })
    }

    pub fn expire(&mut self, key: &Key, now: Time) -> Vec<DeviceReach> {
        self.edit(key, |claim| {
            claim.decided.iter_mut().filter(|it| it.until <= now).for_each(|it| it.writes = 0);
        })
    }
}
