//! From the choice of a node to the binding: waiting for pods to leave and volumes to bind, and what follows when a
//! write fails. The pod holds its room throughout.

use std::time::Duration;

use super::{
    Departure, Placement, PodId, Progress, Stage, State, Timer, Txn,
    constraints::{Readiness, Reserved},
};
use crate::{
    action::{PreBindStep, Write},
    facts::BindMarks,
    wait_reason::Failure,
};

/// A pod gets a wait reason once its volume has taken this long to bind.
const SLOW_VOLUME: Duration = Duration::from_secs(5);

/// Sends the writes that must come before a placed pod's binding, or else the binding.
pub fn pre_bind(state: &mut State, id: PodId, steps: Vec<PreBindStep>) {
    if steps.is_empty() {
        return bind_when_ready(state, id);
    }
    let Some(placement) = state.pods.placement(id) else { return };
    state.constraints.reserve(Reserved::Steps(&steps));
    (placement.progress, placement.steps) = (Progress::PreBinding, steps.clone());
    let ticket = placement.ticket;
    state.outbox.send_for(&state.pods[id], Write::PreBind { ticket, steps });
}

/// Sends a placed pod's binding if its volumes are bound, and else has it wait for them. That of a gang's member waits
/// until the others are as far.
pub fn bind_when_ready(state: &mut State, id: PodId) {
    let pod = &mut state.pods[id];
    let Stage::Placed(placement) = &mut pod.stage else { return };
    let node = &state.cluster.nodes[placement.node];
    match state.constraints.volumes.readiness(state.cluster.footprint(pod.shape), node) {
        Readiness::Ready => {
            placement.progress = Progress::Ready;
            state.bindings.on_volumes.remove(&id);
            match (placement.is_joint, state.seat(id)) {
                (true, Some(seat)) => drop(state.gangs.changed.insert(seat.gang)),
                _ => bind(state, id),
            }
        }
        Readiness::Pending(pending) => {
            if let Progress::OnVolume { claim, .. } = &mut placement.progress {
                *claim = pending;
                return;
            }
            let until = state.now + state.config.settings.volume_bind_timeout;
            placement.progress = Progress::OnVolume { claim: pending, until };
            state.bindings.on_volumes.insert(id);
            state.timers.set(until, Timer::Placement(id));
            state.timers.set(state.now + SLOW_VOLUME, Timer::Placement(id));
        }
        Readiness::Abandoned(claim) => {
            let cause = Failure::VolumeElsewhere { claim: claim.name().into(), node: node.name.clone() };
            back_off(state, id, cause, false);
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

pub fn check_volumes(state: &mut State) {
    for id in state.bindings.on_volumes.clone() {
        bind_when_ready(state, id);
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
    // The pods that still wait are counted beside those that they will replace.
    let mut used = state.cluster.nodes[node].used.clone();
    for other in &state.cluster.nodes[node].residents {
        if matches!(&state.pods[other.pod].stage, Stage::Placed(it) if it.is_clearing()) {
            used -= &state.footprint(other.pod).request;
        }
    }
    let steps = {
        let mut txn = Txn::new(state);
        txn.evict(id);
        // Room that was cleared for this pod is not another's to reserve.
        let filter = txn.filter_unreserved(class).ok();
        filter.filter(|it| it.still_fits(node, &used)).map(|it| it.pre_bind(node, &txn.pods[id].uid))
    };
    state.gangs.changed.extend(state.seat(id).map(|it| it.gang));
    match steps {
        Some(steps) => pre_bind(state, id, steps),
        None => back_off(state, id, Failure::NodeChanged, false),
    }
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
        Some(Progress::OnVolume { .. }) => state.outbox.note_waiting(state.pods[id].key.clone()),
        _ => {}
    }
}

/// Frees a placed pod's room, and has it wait again after a pause.
pub fn back_off(state: &mut State, id: PodId, cause: Failure, forbids_loan: bool) {
    state.bindings.add_failure(state.pods[id].reference(), cause, forbids_loan, state.now);
    state.unassign(id);
}
