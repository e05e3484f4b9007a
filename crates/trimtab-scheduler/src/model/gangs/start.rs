//! A gang's turn: the members that it needs are placed together, or all of them wait.

use std::{cell::OnceCell, sync::Arc};

use super::{SETTLE, quotas, upkeep};
use crate::{
    model::{
        Blocked, Dialect, GangId, Group, Obstacle, State, Txn, Waiter,
        commit::commit,
        constraints::{Holder, Right},
        plan::{group, place},
        schedule::{explain_fully, hold_in_queue, try_preempting},
        state::Need,
        wake::{Explained, park_with},
    },
    wait_reason::WaitReason,
};

/// Returns false if the gang has its minimum, so that its other members are scheduled one by one.
pub fn attempt(state: &mut State, dialect: &mut impl Dialect, id: GangId) -> bool {
    let Some(need) = state.gangs.need(id) else { return false };
    let gang = &state.gangs[id];
    let need = match need {
        _ if upkeep::is_overdue(state, id) => Err(Some(Arc::new(WaitReason::GangRestarting))),
        Ok(need) => Ok(need),
        Err(_) if gang.obstacle.is_some() => Err(gang.obstacle.clone()),
        Err(reason) => Err((gang.last_arrival + SETTLE <= state.now).then(|| Arc::new(reason))),
    };
    let members = need.and_then(|need| {
        let backoff = || {
            gang.buckets.iter().find_map(|(it, _)| Some(state.backlog[*it].backoff.as_ref()?.reason.clone()))
        };
        group::select(state, id, &need).map(|it| (need, it)).ok_or_else(backoff)
    });
    match members {
        Ok((need, members)) => {
            if let Some(group) = Group::whole(&members) {
                place(state, dialect, id, &need, group);
            }
        }
        Err(reason) => {
            set_blocked(state, id, None);
            park_all(state, id, |_| Some((reason.clone()?, None)));
        }
    }
    true
}

fn place(state: &mut State, dialect: &mut impl Dialect, id: GangId, need: &Need, group: Group<'_>) {
    // A queue's limit tells more, so that comes first.
    let fits_queues =
        || place::check_queues(state, group, &group.request(state), Right::None, |_, _| false).is_ok();
    if let Some(quota) = quotas::without_room(state, id).filter(|_| fits_queues()) {
        let reason = Arc::new(WaitReason::GangExceedsQuota { quota: quota.key.to_string().into() });
        set_blocked(state, id, None);
        dialect.note_lacking_room(state, id);
        return park_all(state, id, |_| Some((reason.clone(), None)));
    }
    // The domain that is tightest for the minimum would have no room for the other members.
    let waiting = state.gangs[id].all.waiting;
    if waiting > need.total
        && place::is_confined(state, group.first)
        && let Some(all) = group::select(state, id, &Need { total: waiting, roles: Vec::new() })
        && let Some(Ok(plan)) = Group::whole(&all).map(|all| place::plan(Txn::new(state), all))
    {
        return commit(state, plan);
    }
    let obstacle = match place::plan(Txn::new(state), group) {
        Ok(plan) => return commit(state, plan),
        Err(obstacle) => obstacle,
    };
    if try_preempting(state, group) {
        return;
    }
    hold_in_queue(state, group.first, &obstacle);
    let blocked = match &obstacle {
        Obstacle::Queue(exceeded) => exceeded.busy_resource().map(|_| Blocked::Queue),
        Obstacle::Reserved(_) => Some(Blocked::Queue),
        Obstacle::Other(WaitReason::GangTooLarge) => None,
        _ => Some(Blocked::Nodes),
    };
    set_blocked(state, id, blocked);
    if blocked == Some(Blocked::Nodes) {
        let total = group.request(state).into_owned();
        state.gangs.lacking_nodes.insert(id, total);
        dialect.note_lacking_room(state, id);
    }
    let reason = OnceCell::new();
    park_all(state, id, |state| Some(reason.get_or_init(|| explain_fully(state, group, &obstacle)).clone()));
}

pub(super) fn set_blocked(state: &mut State, id: GangId, blocked: Option<Blocked>) {
    if std::mem::replace(&mut state.gangs[id].blocked, blocked) != blocked {
        state.line.is_stale = true;
        if blocked.is_none() {
            state.leave_line(Waiter::Gang(id), Holder::Gang(id));
        }
    }
}

/// Parks the gang's buckets, but for those that still have to find that they are in backoff.
fn park_all(state: &mut State, id: GangId, reason: impl Fn(&mut State) -> Option<Explained>) {
    let is_blocked = state.gangs[id].blocked.is_some();
    for bucket in state.gangs[id].buckets.iter().map(|(it, _)| *it).collect::<Vec<_>>() {
        let entry = &mut state.backlog[bucket];
        if entry.backoff.as_ref().is_some_and(|it| it.until > state.now) {
            continue;
        }
        entry.is_in_line = false;
        // That a gang is complete is news at once, and so is the cause for which it is not.
        let was_incomplete = |it: &mut Arc<WaitReason>| {
            matches!(
                **it,
                WaitReason::GangIncomplete { .. }
                    | WaitReason::Placeholders { .. }
                    | WaitReason::Backoff { .. }
            )
        };
        let old =
            if is_blocked { entry.reason.take_if(was_incomplete).and(None) } else { entry.reason.clone() };
        let is_known = !entry.needs_reason(state.now);
        if is_blocked && is_known {
            state.backlog.withdraw(bucket, &mut state.queues);
        } else if let Some((reason, outlook)) = reason(state) {
            state.backlog[bucket].reason.take_if(|_| old.is_some_and(|old| old != reason));
            park_with(state, bucket, |_| (reason, outlook));
        } else {
            state.backlog.withdraw(bucket, &mut state.queues);
        }
    }
}
