//! The one place where a [`Plan`] changes the state and becomes writes.

use std::time::Duration;

use super::{
    Assignment, Change, Departure, Eviction, EvictionCause, Plan, Progress, Start, State, Timer, binding,
    wake,
};
use crate::{action::Write, work};

/// How long a pod waits for others to leave its node. A longer grace period costs it the node, and no more.
const CLEARING: Duration = Duration::from_mins(10);

pub fn commit(state: &mut State, Plan { evictions, assignments, reservation }: Plan) {
    for eviction in evictions {
        evict(state, eviction);
    }
    for assignment in assignments {
        assign(state, assignment);
    }
    if let Some((class, node)) = reservation {
        state.backlog.reserve(class, node, &mut state.cluster);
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

fn assign(state: &mut State, Assignment { pod, class, node, start }: Assignment) {
    match start {
        Start::Now { steps, loan } => {
            state.assign(pod, node, class, Progress::PreBinding, loan);
            wake::plan_review(state);
            binding::pre_bind(state, pod, steps);
        }
        Start::After { leavers, nominate } => {
            let until = state.now + CLEARING;
            state.assign(pod, node, class, Progress::Clearing { leavers, until }, None);
            wake::plan_review(state);
            state.timers.set(until, Timer::Placement(pod));
            if nominate {
                state.outbox.note_waiting(state.pods[pod].key.clone());
            }
        }
    }
}
