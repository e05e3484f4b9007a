//! Gangs under a quota, which counts a pod from its creation. Two gangs that each got part of it would wait for ever.
//!
//! So the first gang whose members the quota has no room for gets precedence, and the webhook refuses other gangs' pods
//! until that one is complete. If some got in all the same and nothing can move, those are deleted.

use std::time::Duration;

use super::SETTLE;
use crate::{
    amounts::Amounts,
    facts::{QuotaFacts, Text},
    model::{
        Eviction, EvictionCause, GangId, GangKey, Plan, PodId, State, Timer,
        commit::commit,
        state::{Precedence, QuotaKey},
    },
    work,
};

/// How long a deadlock lasts before pods are deleted. A Job counts each as a failure.
const DEADLOCK: Duration = Duration::from_mins(1);
/// How long a gang keeps its precedence while the quota has room for it. A Job tries again at least once a minute.
const UNUSED: Duration = Duration::from_mins(3);

/// What a gang's pods request that the quota counts, and what those request that are yet to be created.
fn present_and_missing(state: &State, id: GangId) -> [Amounts; 2] {
    let (gang, mut present, mut missing) = (&state.gangs[id], Amounts::default(), Amounts::default());
    let is_in_memory = |it: &PodId| state.pods[*it].member.as_ref().is_some_and(|it| it.is_in_memory);
    work::spend(4 * gang.pods.len());
    for pod in gang.pods.iter().filter(|it| !state.is_leaving(**it)) {
        *if is_in_memory(pod) { &mut missing } else { &mut present } += &state.footprint(*pod).request;
    }
    // Members that nothing describes are taken to be like the newest.
    let count = gang.terms.min.saturating_sub(gang.all.present());
    let newest = gang.pods.iter().max_by_key(|it| state.pods[**it].member.as_ref().map(|it| it.created));
    if let Some(pod) = newest.filter(|_| matches!(state.gangs.need(id), Some(Err(_)))) {
        missing.add_times(&state.footprint(*pod).request, count.try_into().unwrap_or(0));
    }
    [present, missing]
}

fn has_room(quota: &QuotaFacts, used: &Amounts, more: &Amounts) -> bool {
    quota.hard.passed_by(used, more).next().is_none()
}

/// A quota that would refuse the members for which the gang holds room.
pub(super) fn without_room(state: &State, id: GangId) -> Option<&QuotaKey> {
    let [_, missing] = state.quotas.incomplete.contains(&id).then(|| present_and_missing(state, id))?;
    let mut over = state.quotas_over(&state.gangs[id].key.0);
    over.find(|(_, quota)| !has_room(quota, &quota.used, &missing)).map(|(key, _)| key)
}

/// Gives or takes the gang's precedence in each quota over it, and ends a deadlock.
pub(super) fn review(state: &mut State, id: GangId) {
    let gang = &state.gangs[id];
    let is_under_quota = state.quotas_over(&gang.key.0).next().is_some();
    let may_lack = state.queues.apps.get(gang.app).is_some_and(|it| it.holds > 0)
        || matches!(state.gangs.need(id), Some(Err(_)));
    let [present, missing] =
        if is_under_quota && may_lack { present_and_missing(state, id) } else { Default::default() };
    if missing.pods == 0 {
        state.quotas.incomplete.remove(&id);
        state.quotas.forfeited.remove(&id);
        return state.quotas.precedence.retain(|_, it| it.gang != id);
    }
    let over = state.quotas_over(&gang.key.0).filter(|(_, quota)| has_room(quota, &present, &missing));
    let over: Vec<_> =
        over.map(|(key, quota)| (key.clone(), has_room(quota, &quota.used, &missing))).collect();
    state.quotas.incomplete.insert(id);
    state.quotas.precedence.retain(|key, it| it.gang != id || over.iter().any(|(other, _)| other == key));
    for (key, has_room) in over {
        let age = |it: GangId| (state.gangs[it].all.placed == 0, state.gangs[it].created, it);
        let holder = state.quotas.precedence.get(&key);
        let is_ours = holder.is_some_and(|it| it.gang == id);
        let may_take = !has_room
            && !state.quotas.forfeited.contains(&id)
            && holder.is_none_or(|it| age(id) < age(it.gang));
        if !is_ours && !may_take {
            continue;
        }
        let since = holder.filter(|it| is_ours && it.has_room == has_room).map_or(state.now, |it| it.since);
        let due = since + if has_room { UNUSED } else { DEADLOCK };
        state
            .quotas
            .precedence
            .insert(key.clone(), Precedence { gang: id, missing: missing.clone(), has_room, since });
        if state.now < due {
            state.timers.set(due, Timer::Gang(id));
        } else if has_room {
            state.quotas.precedence.remove(&key);
            state.quotas.forfeited.insert(id);
        } else {
            end_deadlock(state, id, &key, &missing);
        }
    }
}

/// Deletes the waiting pods of later gangs, newest first, if they cannot start and that leaves room for `missing`.
fn end_deadlock(state: &mut State, id: GangId, key: &QuotaKey, missing: &Amounts) {
    let Some(quota) = state.quotas.all.get(key) else { return };
    let is_stuck = |other: &GangId| {
        let gang = &state.gangs[*other];
        let cannot_start = state.quotas.incomplete.contains(other) || state.gangs[id].all.placed > 0;
        *other != id
            && gang.all.placed == 0
            && cannot_start
            && gang.last_arrival + SETTLE <= state.now
            && state.quotas_over(&gang.key.0).any(|(it, _)| it == key)
    };
    let mut rivals: Vec<_> = state.gangs.ids().into_iter().filter(is_stuck).collect();
    rivals.sort_by_key(|it| std::cmp::Reverse(state.gangs[*it].created));
    let (mut used, mut evictions) = (quota.used.clone(), Vec::new());
    let message =
        Text::from(format!("deleted so that an earlier gang can be completed within quota {}", key.key));
    for &pod in rivals.iter().flat_map(|it| &state.gangs[*it].pods).filter(|it| !state.pods[**it].is_hold()) {
        if has_room(quota, &used, missing) {
            break;
        }
        used -= &state.footprint(pod).request;
        evictions.push(Eviction { pod, cause: EvictionCause::Preempted(message.clone()) });
    }
    if has_room(quota, &used, missing) && !evictions.is_empty() {
        // The quota's status follows only after the deletions.
        state.quotas.precedence.entry(key.clone()).and_modify(|it| it.since = state.now);
        state.timers.set(state.now + DEADLOCK, Timer::Gang(id));
        commit(state, Plan { evictions, ..Plan::default() });
    }
}

/// The quota in which another gang has precedence over a new member of this one.
pub fn refusing<'s>(
    state: &'s State,
    gang: &'s GangKey,
    request: &Amounts,
    priority: i32,
) -> Option<&'s QuotaKey> {
    let own = state.gangs.find(gang, None);
    if own.is_some_and(|it| state.gangs[it].all.placed > 0) {
        return None;
    }
    let refuses = |(key, quota): &(&QuotaKey, &QuotaFacts)| {
        state.quotas.precedence.get(key).is_some_and(|Precedence { gang: other, missing, .. }| {
            let is_rival = |(resource, _)| missing.get(resource) > 0 && request.get(resource) > 0;
            let other = &state.gangs[*other];
            let outranks =
                |(bucket, _): (&_, _)| other.key.0 == gang.0 && priority > state.backlog[*bucket].priority;
            other.key != *gang && quota.hard.iter().any(is_rival) && !other.buckets.iter().any(outranks)
        })
    };
    state.quotas_over(&gang.0).find(refuses).map(|(key, _)| key)
}
