//! Keeping a gang whole: its bindings go out together, the room of a lost member is kept, and a gang that cannot be
//! mended is evicted.

use std::time::Duration;

use super::{SETTLE, quotas, start::set_blocked};
use crate::{
    amounts::Amounts,
    facts::{OnLoss, Text},
    model::{
        Dialect, Eviction, EvictionCause, GangId, Plan, PodId, Progress, Stage, State, Timer, binding,
        commit::{CLEARING, commit},
        constraints::{Holder, Reservation},
    },
    time::Time,
};

/// How long a running gang may be short of members. A Job replaces a failed pod after 10 s at first.
const MENDING: Duration = Duration::from_mins(1);

/// Acts on whatever has changed among a gang's members.
pub fn tend(state: &mut State, dialect: &mut impl Dialect, id: GangId) {
    dialect.advance(state, id);
    advance_joint(state, id);
    watch_losses(state, id);
    quotas::review(state, id);
    let (gang, need) = (&state.gangs[id], state.gangs.need(id));
    let settles = gang.last_arrival + SETTLE;
    if gang.pods.is_empty() {
        set_blocked(state, id, None);
        dialect.close(state, id);
        state.gangs.remove(id);
    } else if matches!(need, Some(Err(_))) && state.now < settles && gang.obstacle.is_none() {
        // Rounding up makes few timers however many pods come.
        state.timers.set(Time(settles.0.saturating_add(99) / 100 * 100), Timer::Gang(id));
        set_blocked(state, id, None);
    } else {
        if need.is_none() {
            set_blocked(state, id, None);
        }
        state.wake_gang(id);
    }
}

/// Moves on the members that were placed together, when all of them can. If one has lost its node, all do.
fn advance_joint(state: &mut State, id: GangId) {
    let any = |state: &State, is_at: fn(&Progress) -> bool| {
        let is_at = |pod: &PodId| matches!(&state.pods[*pod].stage, Stage::Placed(it) if is_at(&it.progress));
        state.gangs[id].joint.iter().copied().filter(is_at).collect::<Vec<_>>()
    };
    let is_intact = |state: &State| state.gangs[id].joint.len() == state.gangs[id].joint_size;
    if is_intact(state) && any(state, |it| matches!(it, Progress::Clearing { .. })).is_empty() {
        for it in any(state, |it| matches!(it, Progress::Following)) {
            binding::resume(state, it);
        }
    }
    let step = if !is_intact(state) {
        State::unassign
    } else if any(state, |it| !matches!(it, Progress::Ready)).is_empty() {
        binding::bind
    } else {
        return;
    };
    state.gangs[id].joint_size = 0;
    for it in any(state, |_| true) {
        step(state, it);
    }
}

/// When a gang that is short of members is given up. While a lost member has yet to go, its replacement may not exist.
fn deadline(state: &State, id: GangId) -> Option<Time> {
    let gang = &state.gangs[id];
    Some(gang.short_since? + if gang.all.leaving > 0 && gang.all.waiting == 0 { CLEARING } else { MENDING })
}

pub fn is_overdue(state: &State, id: GangId) -> bool {
    deadline(state, id).is_some_and(|at| at <= state.now)
        && state.gangs[id].is_short_by(|it| it.placed - it.refused)
}

/// Whether a pod whose binding was refused keeps its room, because the others that were placed with it depend on it.
pub fn keeps_room(state: &State, pod: PodId) -> bool {
    let is_joint = matches!(&state.pods[pod].stage, Stage::Placed(it) if it.is_joint);
    let gang = state.seat(pod).map(|it| it.gang).filter(|_| is_joint);
    gang.is_some_and(|it| {
        state.gangs[it].terms.min > 1 && !state.gangs[it].is_dissolved && !is_overdue(state, it)
    })
}

fn watch_losses(state: &mut State, id: GangId) {
    // Members that end in their own time are no loss.
    if state.gangs[id].is_short_by(|it| it.placed) && state.gangs.finished(id) > 0 {
        state.gangs[id].started_with = 0;
    }
    let gang = &mut state.gangs[id];
    if gang.is_short_by(|it| it.placed - it.refused) {
        gang.short_since.get_or_insert(state.now);
    } else if !gang.is_short_by(|it| it.bound) {
        gang.short_since = None;
    }
    if is_overdue(state, id) {
        give_up(state, id);
    } else if let Some(at) = deadline(state, id).filter(|at| *at > state.now) {
        state.timers.set(at, Timer::Gang(id));
    }
    let gang = &mut state.gangs[id];
    if !gang.is_short_by(|it| it.placed) || gang.terms.on_loss == OnLoss::Tolerate {
        gang.vacancies.clear();
    }
    let reservation = (!gang.vacancies.is_empty()).then(|| {
        let (mut in_queues, queue) = (Amounts::default(), state.queues.apps[gang.app].queue);
        gang.vacancies.iter().for_each(|(_, request)| in_queues += request);
        let nodes = gang.vacancies.clone();
        Reservation {
            pod: None,
            rank: 0,
            priority: 0,
            queue,
            is_tenant: false,
            until: Time::LONG_AGO,
            nodes,
            in_queues,
            claims: Vec::new(),
        }
    });
    if !gang.is_mending() {
        state.gangs.mending.remove(&id);
    } else if state.gangs.mending.insert(id) {
        // It goes to the head of the line only if it does not fit.
        set_blocked(state, id, None);
    }
    state.reserve(Holder::Vacancies(id), reservation);
}

fn give_up(state: &mut State, id: GangId) {
    let gang = &mut state.gangs[id];
    let is_wanted = gang.all.waiting + gang.all.refused > 0;
    if gang.terms.on_loss == OnLoss::Tolerate || (gang.terms.on_loss == OnLoss::MendIfReplaced && !is_wanted)
    {
        (gang.started_with, gang.short_since) = (0, None);
        return;
    } else if gang.all.bound == 0 {
        // Each gives up its room when its binding is next refused.
        return;
    }
    let message = Text::from(format!(
        "evicted because its gang has had fewer than {} pods for {} s",
        gang.started_with.min(gang.terms.min),
        gang.short_since.map_or(MENDING, |since| state.now.since(since)).as_secs()
    ));
    gang.joint_size = 0;
    let members = state.gangs[id].pods.iter().copied().filter(|it| state.is_seated(*it));
    let (committed, placed): (Vec<_>, Vec<_>) = members.partition(|it| state.pods[*it].is_committed());
    for it in placed {
        state.unassign(it);
    }
    let evict = |pod| Eviction { pod, cause: EvictionCause::Preempted(message.clone()) };
    commit(state, Plan { evictions: committed.into_iter().map(evict).collect(), ..Plan::default() });
}
