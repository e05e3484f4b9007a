//! Keeps nodes and pods in line with devices and claims, and undoes the allocations of pods that must wait after all.

use std::time::Duration;

use itertools::Itertools;
use trimtab::Key;
use trimtab_api::resources::ResourceList;

use super::{BucketId, Candidate, NodeId, PodId, Stage, State, Timer};
use crate::{
    action::{Release, Write},
    facts::{
        BindState, Demands, DeviceClaim, DeviceClass, DeviceNeed, DeviceReach, PodClaim, Slice, TaintRule,
    },
    wait_reason::WaitReason,
    work::Meter,
};

/// A pod gets no wait reason for this long while the controller manager makes its claims.
const MAKING: Duration = Duration::from_secs(5);

/// An object as it now is, or `None` once it is gone.
#[derive(Clone, Debug)]
pub enum DeviceInput {
    Claim(Option<DeviceClaim>),
    Class(Option<DeviceClass>),
    Slice(Option<Slice>),
    /// With the version of the API that it was read from. Several may be served.
    Rule(&'static str, Option<TaintRule>),
}

pub fn apply(state: &mut State, key: Key, input: DeviceInput) {
    let devices = &mut state.constraints.devices;
    match input {
        DeviceInput::Claim(facts) => {
            let freed = devices.set_claim(&key, facts);
            // Only pods that look the claim up stay in their class when it changes.
            let mut users = state.constraints.devices.claims.get(&key).into_iter().flat_map(|it| &it.users);
            state.cluster.changes.claims |=
                users.any(|it| looks_up_claims(state, *it)) || !state.bindings.on_claims.is_empty();
            state.outdated.claims.insert(key);
            state.note_freed(freed);
        }
        DeviceInput::Class(facts) => {
            if devices.set_class(key.name(), facts) {
                state.outdate_nodes(&DeviceReach::AllNodes);
                state.outdate_all_claims();
                state.cluster.changes.everything = true;
            }
        }
        DeviceInput::Slice(slice) => {
            for reach in devices.inventory.set_slice(key.name(), slice) {
                state.outdate_nodes(&reach);
                state.cluster.changes.claims = true;
            }
        }
        DeviceInput::Rule(version, rule) => {
            devices.inventory.set_rule(Key::new(version, key.name()), rule);
            state.cluster.changes.claims = true;
        }
    }
}

fn looks_up_claims(state: &State, id: PodId) -> bool {
    state
        .candidate(id)
        .is_some_and(|it| state.cluster.demands(it.class).devices.iter().any(DeviceNeed::is_looked_up))
}

/// Computes what is outdated. Returns false if that is more than a step's work, and some is left.
pub fn catch_up(state: &mut State, meter: &Meter) -> bool {
    loop {
        if let Some(node) = state.outdated.nodes.pop_first() {
            survey(state, node);
        } else if let Some(key) = state.outdated.claims.pop_first() {
            choose_payer(state, &key);
        } else if let Some(pod) = state.outdated.pods.pop_first() {
            reprice(state, pod);
        } else {
            break;
        }
        if meter.is_exhausted() {
            return false;
        }
    }
    if std::mem::take(&mut state.outdated.total) {
        let devices = &state.constraints.devices;
        state
            .cluster
            .count_shared_devices_once(devices.inventory.has_remote().then(|| devices.total()).as_ref());
    }
    true
}

/// Finds the devices that a node reaches, and counts them among its resources.
pub fn survey(state: &mut State, id: NodeId) {
    let Some(node) = state.cluster.nodes.get(id) else { return };
    let devices = &mut state.constraints.devices;
    devices.inventory.survey(&node.name, node.facts.as_ref().map(|it| &it.labels));
    let mut offer = devices.offer(&node.name);
    // Pods may be charged for devices that have gone since, which must not hide the free ones.
    let used = state.used_after_clearing(id);
    offer.all.raise_to(&offer.free.iter().map(|(it, free)| (it.clone(), free + used.get(it))).collect());
    state.outdated.total |= state.cluster.set_claimable(id, offer.all) || state.cluster.overlap.count() > 0;
    if offer.has_new_model {
        state.outdate_all_claims();
    }
}

/// A claim's payer stays so for as long as it has a node.
fn choose_payer(state: &mut State, key: &Key) {
    let Some(claim) = state.constraints.devices.claims.get_mut(key) else { return };
    claim.payer = claim.payer.iter().chain(&claim.users).copied().find(|it| state.pods[*it].node().is_some());
    state.outdated.pods.extend(&claim.users);
}

fn reprice(state: &mut State, id: PodId) {
    let node = state.pods[id].node();
    let claimed = state.price(id, node.is_some());
    let is_same = claimed == state.footprint(id).claimed;
    let footprint = |state: &State| {
        let mut footprint = state.footprint(id).clone();
        footprint.set_claimed(claimed);
        footprint
    };
    match state.pods[id].stage {
        Stage::Waiting(bucket) => {
            let (old, devices) = (state.cluster.demands(state.backlog[bucket].class), state.needs(id));
            if !is_same || old.devices != devices {
                let demands = Box::new(Demands { devices, ..old.clone() });
                state.reattach(id, footprint(state), BindState::Unbound { demands, nominated: None });
                state.gangs.changed.extend(state.seat(id).map(|it| it.gang));
            }
        }
        Stage::Placed(_) | Stage::Bound(_) if !is_same => {
            state.resize(id, footprint(state));
            state.outdated.nodes.extend(node);
        }
        _ => {}
    }
}

/// Whether the pod, or a member of its gang, is new and has claims that are yet to be made. It is then set aside.
pub fn wait_for_new_claims(state: &mut State, pod: Candidate) -> bool {
    let is_unmade = |bucket: &BucketId| {
        let needs = &state.cluster.demands(state.backlog[*bucket].class).devices;
        needs.iter().any(|it| matches!(it, DeviceNeed::Unmade(_)))
    };
    let is_starting = |gang: &_| state.gangs.need(*gang).is_some();
    let mates = pod
        .gang
        .filter(is_starting)
        .into_iter()
        .flat_map(|it| state.gangs[it].buckets.iter().map(|(it, _)| *it));
    let oldest = mates
        .chain([pod.bucket])
        .filter(is_unmade)
        .filter_map(|it| state.candidate(state.backlog[it].head()?));
    let Some(due) = oldest.map(|it| it.since + MAKING).min().filter(|due| state.now < *due) else {
        return false;
    };
    state.timers.set(due, Timer::Bucket(pod.bucket));
    state.backlog.withdraw(pod.bucket, &mut state.queues);
    true
}

/// Frees what the claims of a parked bucket's pods hold, whoever placed them before.
pub fn release_unused(state: &mut State, id: BucketId) {
    let bucket = &state.backlog[id];
    if !state.cluster.demands(bucket.class).devices.iter().any(DeviceNeed::is_looked_up) {
        return;
    }
    let fits_nowhere = matches!(
        bucket.reason.as_deref(),
        Some(WaitReason::NoNodeFits { .. } | WaitReason::GangDoesNotFit { .. })
    );
    for pod in bucket.pods.values().map(|it| &state.pods[*it]).collect_vec() {
        for (entry, key) in pod.claims.iter().filter_map(|it| Some((it, it.key()?))) {
            let Some(claim) = state
                .constraints
                .devices
                .claims
                .get_mut(key)
                .filter(|it| !it.is_releasing && !it.is_needed())
            else {
                continue;
            };
            let Some(facts) = &claim.facts else { continue };
            // One without the finalizer was allocated by something that frees it too.
            let may_clear = facts.is_protected && facts.allocation.is_some();
            let how = match (entry, &facts.reserved_for[..]) {
                (PodClaim::Extended(..), _) if facts.controller.as_ref() == Some(&pod.uid) => Release::Delete,
                (_, [only]) if *only == pod.uid && may_clear => Release::Deallocate,
                (_, []) if fits_nowhere && may_clear => Release::Deallocate,
                (_, users) if users.contains(&pod.uid) => Release::Unreserve,
                _ => continue,
            };
            let write = Write::ReleaseClaim { claim: key.clone(), version: facts.version.clone(), how };
            claim.is_releasing = true;
            state.outbox.send_for(pod, write);
            state.outdated.claims.insert(key.clone());
        }
    }
}
