//! From the choice of a node to the binding: waiting for pods to leave, and for volumes and devices, and what follows
//! when a write fails. The pod holds its room throughout.

use std::{mem::discriminant, time::Duration};

use super::{
    Departure, Placement, PodId, Progress, Stage, State, Timer, Txn,
    commit::CLEARING,
    constraints::{Readiness, Reserved},
};
use crate::{
    action::{PreBindStep, Write},
    facts::{BindMarks, Demands},
    wait_reason::Failure,
};

/// A pod gets a wait reason once its volume or device has taken this long.
const SLOW_CLAIM: Duration = Duration::from_secs(5);

/// Counts what these steps take for a placed pod.
pub fn hold(state: &mut State, id: PodId, steps: Vec<PreBindStep>) {
    let Some(placement) = state.pods.placement(id) else { return };
    state.constraints.reserve(Reserved::Steps(&steps));
    placement.steps.extend(steps);
}

/// Sends the steps that a placed pod holds once its devices are vacant, or else its binding.
pub fn pre_bind(state: &mut State, id: PodId) {
    let Some(placement) = state.pods.placement(id) else { return };
    match state.constraints.devices.are_vacant(&placement.steps) {
        _ if placement.steps.is_empty() => bind_when_ready(state, id),
        Ok(true) => {
            placement.progress = Progress::PreBinding;
            let write = Write::PreBind { ticket: placement.ticket, steps: placement.steps.clone() };
            state.bindings.on_claims.remove(&id);
            state.outbox.send_for(&state.pods[id], write);
        }
        Ok(false) => wait(state, id, Progress::Freeing { until: state.now + CLEARING }),
        Err(cause) => back_off(state, id, cause, false),
    }
}

/// Has a placed pod wait for a claim to change. One that waits for the same already keeps its deadline.
fn wait(state: &mut State, id: PodId, mut progress: Progress) {
    let Some(placement) = state.pods.placement(id) else { return };
    let is_same = discriminant(&placement.progress) == discriminant(&progress);
    let Some(until) = progress.deadline() else { return };
    if let Some(before) = placement.progress.deadline().filter(|_| is_same) {
        *until = *before;
    } else {
        state.timers.set(*until, Timer::Placement(id));
        state.timers.set(state.now + SLOW_CLAIM, Timer::Placement(id));
    }
    placement.progress = progress;
    state.bindings.on_claims.insert(id);
}

/// Sends a placed pod's binding if its volumes are bound and its devices ready, and else has it wait for them. That of a
/// gang's member waits until the others are as far.
pub fn bind_when_ready(state: &mut State, id: PodId) {
    let pod = &mut state.pods[id];
    let Stage::Placed(placement) = &mut pod.stage else { return };
    let node = &state.cluster.nodes[placement.node];
    let volumes = state.constraints.volumes.readiness(state.cluster.footprint(pod.shape), node);
    match (volumes, state.constraints.devices.unready(&placement.steps, state.now)) {
        (Readiness::Abandoned(claim), _) => {
            let cause = Failure::VolumeElsewhere { claim: claim.name().into(), node: node.name.clone() };
            back_off(state, id, cause, false);
        }
        (_, Err(cause)) => back_off(state, id, cause, false),
        (Readiness::Pending(claim), _) => {
            wait(
                state,
                id,
                Progress::OnVolume { claim, until: state.now + state.config.settings.volume_bind_timeout },
            );
        }
        (_, Ok(Some((claim, until)))) => wait(state, id, Progress::OnDevice { claim, until }),
        (Readiness::Ready, Ok(None)) => {
            placement.progress = Progress::Ready;
            state.bindings.on_claims.remove(&id);
            match (placement.is_joint, state.seat(id)) {
                (true, Some(seat)) => drop(state.gangs.changed.insert(seat.gang)),
                _ => bind(state, id),
            }
        }
    }
}

/// Sends the binding of a pod that is ready for it.
pub fn bind(state: &mut State, id: PodId) {
    let size = state.seat(id).map(|it| state.gangs[it.gang].started_with).filter(|it| *it > 1);
    let marks = BindMarks {
        gang_size: size.and_then(|it| it.try_into().ok()).unwrap_or(0),
        is_backfill: state.line.backfilled.contains_key(&id),
    };
    let Some(placement) = state.pods.placement(id) else { return };
    placement.progress = Progress::Sent(None);
    let (ticket, loan) = (placement.ticket, placement.loan.clone());
    let node = state.cluster.nodes[placement.node].name.clone();
    state.outbox.send_for(&state.pods[id], Write::Bind { ticket, node, loan, marks });
    state.recount(id);
}

pub fn check_claims(state: &mut State) {
    for id in state.bindings.on_claims.clone() {
        match state.pods.placement(id).map(|it| &it.progress) {
            Some(Progress::Freeing { .. }) => pre_bind(state, id),
            _ => bind_when_ready(state, id),
        }
    }
}

pub fn resume_cleared(state: &mut State) {
    while let Some(id) = state.bindings.cleared.pop_first() {
        resume(state, id);
    }
}

/// Carries on with a pod whose node is now clear, if that node still takes it.
pub fn resume(state: &mut State, id: PodId) {
    let Some(&mut Placement { node, class, .. }) = state.pods.placement(id) else { return };
    // It has held its devices since it was placed, so those are not sought again.
    let demands = Demands { devices: Vec::new(), ..state.cluster.demands(class).clone() };
    let (class, used) =
        (state.cluster.acquire_class(state.pods[id].shape, demands), state.used_after_clearing(node));
    let steps = {
        let mut txn = Txn::new(state);
        txn.evict(id);
        // Room that was cleared for this pod is not another's to reserve.
        let filter = txn.filter_unreserved(class).ok();
        filter.filter(|it| it.still_fits(node, &used)).and_then(|it| txn.pre_bind(&it, id, node))
    };
    state.cluster.release_class(class);
    state.gangs.changed.extend(state.seat(id).map(|it| it.gang));
    let Some(steps) = steps else { return back_off(state, id, Failure::NodeChanged, false) };
    hold(state, id, steps);
    pre_bind(state, id);
}

pub fn check_overdue(state: &mut State, id: PodId) {
    match state.pods.placement(id).map(|it| &it.progress) {
        Some(Progress::Clearing { leavers, until }) if *until <= state.now => {
            leavers.clone().into_iter().for_each(|leaver| state.set_departure(leaver, Departure::Overdue));
            back_off(state, id, Failure::NodeNotCleared, false);
        }
        Some(Progress::OnVolume { claim, until }) if *until <= state.now => {
            let cause = Failure::VolumeTimeout { claim: claim.name().into() };
            back_off(state, id, cause, false);
        }
        Some(Progress::Freeing { until }) if *until <= state.now => {
            back_off(state, id, Failure::NodeNotCleared, false);
        }
        Some(Progress::OnDevice { claim, until }) if *until <= state.now => {
            let cause = Failure::DeviceTimeout { claim: claim.name().into() };
            back_off(state, id, cause, false);
        }
        Some(Progress::OnVolume { .. } | Progress::OnDevice { .. } | Progress::Freeing { .. }) => {
            state.outbox.note_waiting(state.pods[id].key.clone());
        }
        _ => {}
    }
}

/// Frees a placed pod's room, and has it wait again after a pause.
pub fn back_off(state: &mut State, id: PodId, cause: Failure, forbids_loan: bool) {
    state.bindings.add_failure(state.pods[id].reference(), cause, forbids_loan, state.now);
    state.unassign(id);
}
