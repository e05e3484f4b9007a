//! One pod's turn: which planners are asked, in which order, and where the pod is parked if none has a plan.

use std::{sync::Arc, time::Duration};

use super::{
    Candidate, Dialect, Group, Obstacle, State, Timer, Txn, binding,
    commit::commit,
    plan::{lend, place, preempt, reserve, trim},
    queues::Origin,
    wake::{self, park},
};
use crate::{
    time::Time,
    wait_reason::{QueueLimit, WaitReason},
};

/// How long a pod waits before room is reserved for it.
const RESERVE_AFTER: Duration = Duration::from_secs(2);

/// Tries the pod whose turn it is. Returns false if there is none.
pub fn next(state: &mut State, dialect: &mut impl Dialect) -> bool {
    catch_up(state);
    let pod = state.queues.next().and_then(|bucket| state.candidate(state.backlog[bucket].head()?));
    pod.inspect(|pod| attempt(state, dialect, *pod)).is_some()
}

/// After a restart, the room that was freed for a preemptor or a gang's member looks free to anybody. So they go first.
pub fn promised(state: &mut State, dialect: &mut impl Dialect) {
    for app in std::mem::take(&mut state.backlog.promised) {
        for id in state.queues.apps.get(app).map(|it| it.pods.clone()).unwrap_or_default() {
            let is_promised = |pod: &Candidate| pod.since == Time::LONG_AGO || dialect.keeps_room(state, id);
            if let Some(pod) = state.candidate(id).filter(is_promised) {
                catch_up(state);
                attempt(state, dialect, pod);
            }
        }
    }
}

fn catch_up(state: &mut State) {
    if wake::wake_helped(state) {
        binding::check_volumes(state);
    }
}

fn attempt(state: &mut State, dialect: &mut impl Dialect, pod: Candidate) {
    if let Some(backoff) = state.backlog[pod.bucket].backoff.clone().filter(|it| it.until > state.now) {
        state.timers.set(backoff.until, Timer::Bucket(pod.bucket));
        return park(state, pod.bucket, |_| backoff.reason);
    }
    if state.queues.queue_of(pod.app).origin == Origin::Recovery {
        return park(state, pod.bucket, |_| WaitReason::NoQueue);
    }
    if dialect.attempt(state, pod) {
        return;
    }
    let group = Group { app: pod.app, pods: &[pod], is_gang: false };
    let placed = match lend::plan(state, pod) {
        Some(plan) => Ok(plan),
        None => place::plan(Txn::new(state), group).map(|it| it.plan),
    };
    let obstacle = match placed {
        Ok(plan) => return commit(state, plan),
        Err(obstacle) => obstacle,
    };
    if matches!(obstacle, Obstacle::Nodes) {
        state.backlog.mark_unschedulable(pod.class, &state.cluster);
    }
    if try_preempting(state, pod) {
        return;
    }
    if state.cluster.demands(pod.class).borrowing.is_some() {
        state.backlog.eager.insert(pod.bucket);
    }
    let wait = state.backlog.class(pod.class);
    if let Obstacle::Queue { exceeded, .. } = &obstacle {
        state.queues.all[exceeded.queue].held.insert(pod.bucket);
        wait.parked.remove(&pod.bucket);
        if wait.parked.is_empty() {
            state.backlog.reserve(pod.class, None, &mut state.cluster);
        }
    } else {
        wait.parked.insert(pod.bucket);
        try_reserving(state, pod);
    }
    park_behind(state, pod, &obstacle);
    dialect.note_parked(state, pod);
}

pub fn park_behind(state: &mut State, pod: Candidate, obstacle: &Obstacle) {
    park(state, pod.bucket, |state| match obstacle {
        Obstacle::Queue { exceeded, for_gang } => {
            let limit = QueueLimit { for_gang: *for_gang, ..state.queues.describe(exceeded) };
            Arc::new(WaitReason::QueueLimit(limit.into()))
        }
        Obstacle::Nodes => wake::no_node_reason(state, pod.class),
        Obstacle::Other(reason) => Arc::new(reason.clone()),
    });
}

/// Clears a node for the pod, if it may and that is enough. A search that fails is not repeated before the next review.
pub fn try_preempting(state: &mut State, pod: Candidate) -> bool {
    let Some(due) = preempt::allowed_from(state, pod) else { return false };
    if state.now < due {
        state.timers.set_distant(due, Timer::Bucket(pod.bucket), state.now);
        return false;
    }
    if state.backlog[pod.bucket].has_tried_preempting {
        return false;
    }
    let plan = preempt::plan(Txn::new(state), pod);
    state.backlog[pod.bucket].has_tried_preempting = plan.is_none();
    plan.map(|plan| commit(state, plan)).is_some()
}

fn try_reserving(state: &mut State, pod: Candidate) {
    let due = pod.since + RESERVE_AFTER;
    if state.now < due {
        state.timers.set(due, Timer::Bucket(pod.bucket));
    } else if !std::mem::replace(&mut state.backlog.class(pod.class).has_tried_reserving, true)
        && let Some(plan) = reserve::plan(state, pod.class)
    {
        commit(state, plan);
    }
}

/// Brings each queue that has been above its maximum for its delay down to it.
pub fn trim_queues(state: &mut State) {
    // Each call sets a timer for every such queue, so earlier ones would multiply.
    state.timers.cancel_all(&Timer::Quotas);
    for id in state.queues.all.ids() {
        let queue = &mut state.queues.all[id];
        let delay = queue.policy.quota_preemption_delay;
        let is_trimmed = state.config.partition.quota_preemption
            && (queue.origin == Origin::Configured || queue.tenant.is_some())
            && !delay.is_zero();
        if !is_trimmed || trim::excess(queue).next().is_none() {
            queue.over_since = None;
            continue;
        }
        let mut due = *queue.over_since.get_or_insert(state.now) + delay;
        if due <= state.now {
            let plan = trim::plan(Txn::new(state), id);
            commit(state, plan);
            // What guarantees protect now may be free to take later.
            due = state.now + delay;
        }
        state.timers.set(due, Timer::Quotas);
    }
}
