//! Resource claims that something else has allocated.

use foldhash::HashMap;
use trimtab::Key;

use super::{
    Constraint, Scope, Subject, Target,
    volumes::{check_owner, check_size},
};
use crate::{
    action::PreBindStep,
    facts::{ClaimUse, DeviceClaim, NodeSelector, Text},
    wait_reason::{ClaimProblem, WaitReason},
};

/// The API server's limit on the users of one resource claim.
const MAX_RESERVATIONS: usize = 256;

#[derive(Default)]
pub struct Devices {
    claims: HashMap<Key, DeviceClaim>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[error("out of reach of the devices of resource claim {0}")]
pub struct Unreachable(Text);

type Claims<'a> = Vec<(&'a Key, &'a DeviceClaim)>;

fn nodes_of(claim: &DeviceClaim) -> Option<&NodeSelector> {
    claim.allocation.as_ref()?.node_selector.as_ref()
}

impl Devices {
    pub fn set_claim(&mut self, key: Key, claim: Option<DeviceClaim>) {
        self.claims.remove(&key);
        self.claims.extend(claim.map(|claim| (key, claim)));
    }

    fn usable(&self, used: &ClaimUse) -> Result<&DeviceClaim, ClaimProblem> {
        let claim = self.claims.get(&used.key).ok_or(ClaimProblem::NotFound)?;
        check_owner(claim.deleting, claim.controller.as_ref(), used)?;
        if claim.allocation.is_none() {
            return Err(ClaimProblem::Unallocated);
        }
        if claim.reserved_for.len() >= MAX_RESERVATIONS {
            return Err(ClaimProblem::FullyReserved);
        }
        check_size(nodes_of(claim).map(NodeSelector::requirements), ClaimProblem::AllocationTooLarge)?;
        Ok(claim)
    }
}

impl Constraint for Devices {
    const SCOPE: Scope = Scope::Node;
    type Prepared<'a> = Claims<'a>;
    type Misfit = Unreachable;

    fn prepare<'a>(&'a self, pod: &Subject<'a>) -> Result<Claims<'a>, WaitReason> {
        let mut claims = Vec::new();
        for used in &pod.demands.devices {
            let used =
                used.as_ref().map_err(|entry| WaitReason::ResourceClaimMissing { entry: entry.clone() })?;
            let unusable = |problem| WaitReason::ResourceClaim { claim: used.key.name().into(), problem };
            claims.push((&used.key, self.usable(used).map_err(unusable)?));
        }
        Ok(claims)
    }

    fn check(&self, _: &Subject<'_>, claims: &Claims<'_>, node: &Target<'_>) -> Result<(), Unreachable> {
        let is_far =
            |claim| nodes_of(claim).is_some_and(|it| !it.matches(&node.node.name, &node.facts.labels));
        let far = claims.iter().find(|(_, claim)| is_far(claim));
        far.map_or(Ok(()), |(key, _)| Err(Unreachable(key.name().into())))
    }

    fn pre_bind(&self, claims: &Claims<'_>, _: &Target<'_>, uid: &Text) -> Vec<PreBindStep> {
        let reserve = |&(key, claim): &(&Key, &DeviceClaim)| PreBindStep::ReserveDevices {
            claim: key.clone(),
            claim_uid: claim.uid.clone(),
        };
        claims.iter().filter(|(_, claim)| !claim.reserved_for.contains(uid)).map(reserve).collect()
    }
}
