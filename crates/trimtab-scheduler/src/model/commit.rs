//! The one place where a [`Plan`] changes the state and becomes writes.

use std::time::Duration;

use super::{
    Assignment, Change, Departure, Eviction, EvictionCause, Plan, Progress, Start, State, Timer, Waiter,
    binding, constraints::Holder, plan::line::LinePlan, wake,
};
use crate::{action::Write, work};

/// How long a pod waits for others to leave its node. A longer grace period costs it the node, and no more.
pub(super) const CLEARING: Duration = Duration::from_mins(10);

pub fn commit(state: &mut State, Plan { evictions, assignments, jointly }: Plan) {
    let earlier = state.outbox.actions.len();
    for eviction in evictions {
        evict(state, eviction);
    }
    let is_stored =
        |it: &&Assignment| state.pods[it.pod.pod].member.as_ref().is_some_and(|it| !it.is_in_memory);
    let preemptor = assignments.first().filter(|it| matches!(it.start, Start::After { nominate: true, .. }));
    if let Some(Assignment { pod, node, .. }) = preemptor.filter(is_stored) {
        let (node, evictions) =
            (state.cluster.nodes[*node].name.clone(), state.outbox.actions.split_off(earlier));
        state
            .outbox
            .send(state.pods[pod.pod].reference(), Write::Nominate { node, evictions: evictions.into() });
    }
    let workers = assignments.iter().filter(|it| !state.pods[it.pod.pod].is_hold()).count();
    let is_start = jointly.is_some_and(|it| state.gangs[it].all.placed == 0);
    let size = assignments.len();
    // A gang that overstays goes whole, so all its members are marked or none.
    let is_backfill = match jointly.filter(|_| !is_start) {
        Some(gang) => state.gangs[gang].pods.iter().any(|it| state.line.backfilled.contains_key(it)),
        None => assignments.iter().any(|it| it.is_backfill),
    };
    for assignment in assignments {
        assign(state, Assignment { is_backfill, ..assignment }, jointly.is_some());
    }
    if let Some(id) = jointly {
        state.leave_line(Waiter::Gang(id), Holder::Gang(id));
        let gang = &mut state.gangs[id];
        (gang.joint_size, gang.blocked, gang.is_regrouping) = (gang.joint_size + size, None, false);
        if is_start {
            gang.started_with = workers;
        }
    }
}

/// Replaces the line, and has the pods whose places have changed show that, as often as the rate allows.
pub fn commit_line(state: &mut State, LinePlan { first, places, mut reservations }: LinePlan) {
    let old = state.constraints.reservations.iter().map(|(holder, _)| holder);
    for holder in old.filter(|it| !matches!(it, Holder::Vacancies(_))).collect::<Vec<_>>() {
        state.reserve(holder, reservations.remove(&holder));
    }
    for (holder, reservation) in reservations {
        state.reserve(holder, Some(reservation));
    }
    // A lone pod is spared the write unless there is a time to tell.
    let mut shown = places.clone();
    shown.retain(|waiter, place| matches!(waiter, Waiter::Gang(_)) || place.expected_start.is_some());
    (state.line.first, state.line.places) = (first, places);
    if state.now < state.line.shown_until {
        return;
    }
    let old = std::mem::replace(&mut state.line.shown, shown);
    let shown = &state.line.shown;
    let changed = shown
        .keys()
        .filter(|it| old.get(it) != shown.get(it))
        .chain(old.keys().filter(|it| !shown.contains_key(it)));
    let pods: Vec<_> = changed.flat_map(|it| state.pods_of(*it)).collect();
    state.line.shown_until =
        state.now + wake::PAUSE_PER_REASON.saturating_mul(pods.len().try_into().unwrap_or(u32::MAX));
    for pod in pods {
        state.outbox.note_waiting(state.pods[pod].key.clone());
    }
}

fn evict(state: &mut State, Eviction { pod, cause }: Eviction) {
    let Some(member) = state.pods[pod].member.as_mut().filter(|it| it.departure != Departure::Requested)
    else {
        return;
    };
    let app = member.app;
    let write = match cause {
        EvictionCause::Preempted(message) => {
            member.ending = Change::Preempted;
            if !member.role.only_holds_room() {
                state.history.service.note_preempted(&state.queues.queue_of(app).path);
            }
            // A budget's own status follows only after the deletion.
            for key in state.budgets_of(pod).map(|(key, _)| key.clone()).collect::<Vec<_>>() {
                let budget = state.policies.budgets.entry(key);
                budget.and_modify(|it| it.disruptions_allowed = it.disruptions_allowed.saturating_sub(1));
            }
            Write::Preempt { message }
        }
        EvictionCause::Unneeded(ending) => {
            member.ending = ending;
            Write::Delete
        }
    };
    work::spend(work::POD);
    if !state.pods[pod].is_committed() {
        state.detach(pod);
    }
    state.set_departure(pod, Departure::Requested);
    state.outbox.send_for(&state.pods[pod], write);
    state.refresh_app(app);
}

fn assign(
    state: &mut State,
    Assignment { pod, node, start, mut steps, is_backfill }: Assignment,
    is_joint: bool,
) {
    let (id, until) = (pod.pod, state.now + CLEARING);
    let deadline = state.cluster.demands(pod.class).lifetime.deadline(state.now);
    state.line.set_promise(id, deadline.filter(|_| is_backfill));
    let (progress, loan, nominate) = match start {
        Start::Now { loan } => (Progress::PreBinding, loan, false),
        Start::After { leavers, nominate } => {
            state.timers.set(until, Timer::Placement(id));
            (Progress::Clearing { leavers, until }, None, nominate)
        }
        Start::Following => (Progress::Following, None, true),
    };
    let is_now = matches!(progress, Progress::PreBinding);
    // Its volumes are chosen once the node is clear.
    steps.retain(|it| is_now || it.is_for_devices());
    state.assign(pod, node, progress, loan, is_joint);
    binding::hold(state, id, steps);
    if is_now {
        binding::pre_bind(state, id);
    }
    if nominate {
        state.outbox.note_waiting(state.pods[id].key.clone());
    }
    wake::plan_review(state);
}
