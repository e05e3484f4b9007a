//! One group's turn: which planners are asked, in which order, and where it is parked if none has a plan.

use std::{sync::Arc, time::Duration};

use super::{
    Candidate, Dialect, Group, Obstacle, State, Timer, Txn, Waiter, binding, claims,
    commit::{commit, commit_line},
    constraints::{Holder, Right},
    gangs, outlook,
    plan::{
        lend, line, place,
        preempt::{self, Grounds},
        trim,
    },
    queues::Origin,
    wake::{self, Explained, park, park_with},
};
use crate::{
    time::Time,
    wait_reason::{QueueLimit, WaitReason},
    work::Meter,
};

/// How long a lone pod waits before it stands in line.
const LINE_AFTER: Duration = Duration::from_secs(2);
/// The line may be planned again at once, until the pauses that its plans have earned add up to this.
const LINE_BURST: Duration = Duration::from_millis(200);

/// Tries the group whose turn it is. Returns false if there is none.
pub fn next(state: &mut State, dialect: &mut impl Dialect) -> bool {
    catch_up(state);
    let of_gang = |gang: &_| {
        state.gangs[*gang].buckets.iter().map(|(it, _)| *it).find(|it| !state.backlog[*it].is_parked())
    };
    let mending = state.gangs.mending.iter().find_map(of_gang);
    let pod =
        mending.or_else(|| state.queues.next()).and_then(|it| state.candidate(state.backlog[it].head()?));
    pod.inspect(|pod| attempt(state, dialect, *pod)).is_some()
}

/// After a restart, the room that was freed for a preemptor or a gang's member looks free to anybody. So they go first.
pub fn promised(state: &mut State, dialect: &mut impl Dialect) {
    for app in std::mem::take(&mut state.backlog.promised) {
        for id in state.queues.apps.get(app).map(|it| it.pods.clone()).unwrap_or_default() {
            catch_up(state);
            let Some(pod) = state.candidate(id).filter(|it| !state.backlog[it.bucket].is_parked()) else {
                continue;
            };
            if pod.since == Time::LONG_AGO {
                attempt(state, dialect, pod);
            } else if dialect.keeps_room(state, id)
                && !dialect.attempt(state, pod)
                && let Ok(plan) = place::plan_as(Txn::new(state), Group::lone(&pod), true)
            {
                commit(state, plan);
            }
        }
    }
    state.backlog.nominated.clear();
}

fn catch_up(state: &mut State) {
    while !claims::catch_up(state, &Meter::start()) {}
    state.reclassify();
    if state.line.is_stale {
        plan_line(state);
    }
    if wake::wake_helped(state) {
        binding::check_claims(state);
    }
}

/// Plans the line again, if that keeps its share of the time small. Either way, it sets the timer for the next time.
fn plan_line(state: &mut State) {
    let allowed_from =
        Time(state.line.busy_until.0.saturating_sub(LINE_BURST.as_millis().try_into().unwrap_or(0)));
    let next = if state.now < allowed_from {
        Some(allowed_from)
    } else {
        let meter = Meter::start();
        let plan = line::plan(Txn::new(state));
        commit_line(state, plan);
        let line = &mut state.line;
        line.is_stale = false;
        let pause = wake::PAUSE_PER_WORK.saturating_mul(meter.spent().try_into().unwrap_or(u32::MAX));
        line.busy_until = line.busy_until.max(state.now) + pause;
        // The plan holds until a reserved start is due, or a pod that took reserved room is to have stopped.
        let starts = state.constraints.reservations.iter().map(|(_, it)| it.until);
        let promise =
            line.promises.range((Time(state.now.0 + 1), super::Id::first())..).next().map(|(at, _)| *at);
        let times = starts.chain(promise).chain([line.shown_until]);
        times.filter(|at| *at > state.now && !line.places.is_empty()).min()
    };
    if state.line.timer != next {
        std::mem::replace(&mut state.line.timer, next).inspect(|old| state.timers.cancel(*old, Timer::Line));
        next.inspect(|at| state.timers.set(*at, Timer::Line));
    }
}

/// A time in the line has come: its holders may now evict what has overstayed.
pub fn review_line(state: &mut State) {
    (state.line.is_stale, state.line.timer) = (true, None);
    let holders =
        state.line.places.keys().filter(|_| state.has_overstayers()).filter_map(|waiter| match waiter {
            Waiter::Gang(gang) => state.gangs[*gang].buckets.least().copied(),
            Waiter::Pods(bucket) => Some(*bucket),
        });
    for bucket in holders.collect::<Vec<_>>() {
        let class = state.backlog[bucket].class;
        let holder = state.backlog[bucket].gang.map_or(Holder::Class(class), Holder::Gang);
        if state.constraints.reservations.get(holder).is_some() {
            state.backlog[bucket].has_tried_preempting = false;
            state.backlog.class(class).without_victims.clear();
            state.backlog.wake([bucket], &mut state.queues);
        }
    }
}

fn attempt(state: &mut State, dialect: &mut impl Dialect, pod: Candidate) {
    if let Some(backoff) = state.backlog[pod.bucket].backoff.clone().filter(|it| it.until > state.now) {
        state.timers.set(backoff.until, Timer::Bucket(pod.bucket));
        park(state, pod.bucket, |_| backoff.reason);
    } else if state.queues.queue_of(pod.app).origin == Origin::Recovery {
        park(state, pod.bucket, |_| WaitReason::NoQueue);
    } else if !claims::wait_for_new_claims(state, pod)
        && pod
            .gang
            .is_none_or(|gang| !dialect.attempt(state, pod) && !gangs::start::attempt(state, dialect, gang))
    {
        return attempt_alone(state, pod);
    }
    if state.backlog.has(pod.bucket) {
        state.backlog.pass_on(pod.bucket, &mut state.queues);
    }
}

fn attempt_alone(state: &mut State, pod: Candidate) {
    let group = Group::lone(&pod);
    let obstacle = match lend::plan(state, pod).map_or_else(|| place::plan(Txn::new(state), group), Ok) {
        Ok(plan) => {
            state.backlog[pod.bucket].is_in_line = false;
            state.backlog.pass_on(pod.bucket, &mut state.queues);
            return commit(state, plan);
        }
        Err(obstacle) => obstacle,
    };
    if matches!(obstacle, Obstacle::Nodes) {
        state.backlog.mark_unschedulable(pod.class, &state.cluster);
        state.backlog.list_with_class(pod.bucket, &state.queues);
    } else {
        state.backlog.pass_on(pod.bucket, &mut state.queues);
    }
    if try_preempting(state, group) {
        return;
    }
    let lacks_node = !hold_in_queue(state, pod, &obstacle);
    if state.cluster.demands(pod.class).borrowing.is_some() || matches!(obstacle, Obstacle::Room { .. }) {
        state.backlog.eager.insert(pod.bucket);
    }
    let due = pod.since + LINE_AFTER;
    if lacks_node && state.now < due {
        state.timers.set(due, Timer::Bucket(pod.bucket));
    }
    let is_in_line = lacks_node && due <= state.now;
    state.line.is_stale |=
        std::mem::replace(&mut state.backlog[pod.bucket].is_in_line, is_in_line) != is_in_line;
    park_with(state, pod.bucket, |state| explain_fully(state, group, &obstacle));
}

/// Lists the pod's bucket with the queue that holds it, if one does.
pub(super) fn hold_in_queue(state: &mut State, pod: Candidate, obstacle: &Obstacle) -> bool {
    let queue = match obstacle {
        Obstacle::Queue(exceeded) => exceeded.queue,
        Obstacle::Reserved(queue) => *queue,
        _ => return false,
    };
    state.queues.all[queue].held.insert(pod.bucket);
    true
}

pub(super) fn explain_fully(state: &mut State, group: Group<'_>, obstacle: &Obstacle) -> Explained {
    (explain(state, group, obstacle), outlook::of(state, group, obstacle))
}

pub fn explain(state: &mut State, group: Group<'_>, obstacle: &Obstacle) -> Arc<WaitReason> {
    Arc::new(match obstacle {
        Obstacle::Queue(exceeded) => WaitReason::QueueLimit(
            QueueLimit { for_gang: group.whole.is_some(), ..state.queues.describe(exceeded) }.into(),
        ),
        Obstacle::Reserved(queue) => {
            WaitReason::QueueReserved { queue: state.queues.all[*queue].path.clone() }
        }
        Obstacle::Nodes => return wake::no_node_reason(state, group.first.class),
        Obstacle::Room { pod, needed, room, level } => {
            let cause = match state.filter_for(*pod, Right::None) {
                Ok(filter) => (*room == 0 && filter.best().is_none()).then(|| Arc::new(filter.explain())),
                Err(reason) => return Arc::new(reason),
            };
            WaitReason::GangDoesNotFit { needed: *needed, room: *room, level: level.clone(), cause }
        }
        Obstacle::Other(reason) => reason.clone(),
    })
}

/// When the group has waited for long enough to preempt.
pub(super) fn preemption_due(state: &State, group: Group<'_>) -> Time {
    let since = group.pods.iter().map(|it| it.since).min().unwrap_or(group.first.since);
    since + state.queues.queue_of(group.app()).policy.preemption_delay
}

/// Clears room for the group, if it may and that is enough. A search that fails is not repeated before the next review,
/// for the group or for alike pods of its queue.
pub(super) fn try_preempting(state: &mut State, group: Group<'_>) -> bool {
    let (pod, leaf) = (group.first, state.queues.apps[group.app()].queue);
    let bucket = group.whole.and_then(|it| state.gangs[it].buckets.least().copied()).unwrap_or(pod.bucket);
    let is_shared = pod.gang.is_none();
    if state.backlog[bucket].has_tried_preempting
        || (is_shared && state.backlog.class(pod.class).without_victims.contains(&leaf))
    {
        return false;
    }
    let Some(mut grounds) = Grounds::of(state, group) else { return false };
    let due = preemption_due(state, group);
    let is_early = state.now < due;
    if is_early {
        state.timers.set_distant(due, Timer::Bucket(bucket), state.now);
        let Some(fewer) = grounds.only_overstayers() else { return false };
        grounds = fewer;
    }
    let meter = Meter::start();
    let Some(plan) = preempt::plan(Txn::new(state), group, grounds) else {
        state.backlog.fruitless_work += meter.spent();
        state.backlog[bucket].has_tried_preempting = !is_early;
        state.backlog.class(pod.class).without_victims.extend((is_shared && !is_early).then_some(leaf));
        return false;
    };
    commit(state, plan);
    true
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
