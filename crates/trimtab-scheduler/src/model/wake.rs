//! Parking a bucket with its wait reason, and finding the parked buckets that a change can help.

use std::{sync::Arc, time::Duration};

use trimtab_api::outlook::Outlook;

use super::{BucketId, ClassId, GangId, ROOT, State, Timer, claims, cluster::Changes};
use crate::{amounts::Amounts, facts::Footprint, wait_reason::WaitReason};

/// While the cluster changes, every bucket is reviewed this often: its reason, its reservation and whether it can preempt.
const REVIEW: Duration = Duration::from_secs(5);
/// A review checks every node for each class. Each such check adds this to the interval, which keeps reviews to about
/// a hundredth of the time.
const PAUSE_PER_CHECK: Duration = Duration::from_micros(5);
/// The same for each unit of [work](crate::work) that is repeated at a review or in planning the line.
pub(super) const PAUSE_PER_WORK: Duration = Duration::from_micros(1);
const LONGEST_REVIEW: Duration = Duration::from_mins(1);
/// A reason whose numbers change is rewritten at most once in this time for each waiting pod.
pub(super) const PAUSE_PER_REASON: Duration = Duration::from_millis(20);
/// With more changed nodes than this, a search is quicker than checking each.
const FEW_NODES: usize = 16;

/// Takes a bucket out of the order. The caller lists it with whatever will wake it.
pub fn park<R: Into<Arc<WaitReason>>>(state: &mut State, id: BucketId, reason: impl FnOnce(&mut State) -> R) {
    park_with(state, id, |state| (reason(state).into(), None));
}

/// A wait reason, with an outlook if the pods lack room.
pub type Explained = (Arc<WaitReason>, Option<Outlook>);

/// The same, for a reason that may have an outlook.
pub fn park_with(state: &mut State, id: BucketId, explain: impl FnOnce(&mut State) -> Explained) {
    state.backlog.withdraw(id, &mut state.queues);
    // Between reviews a bucket keeps its reason, which would otherwise flicker with every pod that comes and goes.
    if state.backlog[id].needs_reason(state.now) {
        let explained = explain(state);
        set_reason(state, id, explained);
    }
    claims::release_unused(state, id);
}

fn set_reason(state: &mut State, id: BucketId, (reason, outlook): Explained) {
    let waiting = state.queues.all[ROOT].pending.pods;
    let bucket = &mut state.backlog[id];
    let due = bucket.reason_changed + PAUSE_PER_REASON.saturating_mul(waiting.try_into().unwrap_or(u32::MAX));
    match &bucket.reason {
        Some(old) if *old == reason && bucket.outlook == outlook => bucket.is_reason_stale = false,
        Some(old) if old.lacks_nodes() == reason.lacks_nodes() && state.now < due => {
            state.timers.set(due, Timer::Bucket(id));
        }
        _ => {
            (bucket.reason, bucket.reason_changed, bucket.is_reason_stale) = (Some(reason), state.now, false);
            bucket.outlook = outlook;
            bucket.pods.keys().for_each(|(_, key)| state.outbox.note_waiting(key.clone()));
        }
    }
}

/// Why a class fits no node. It is computed once between reviews.
pub fn no_node_reason(state: &mut State, class: ClassId) -> Arc<WaitReason> {
    if let Some(known) = &state.backlog.class(class).reason {
        return known.clone();
    }
    let reason = Arc::new(state.filter(class).map_or_else(|reason| reason, |filter| filter.explain()));
    state.backlog.class(class).reason.insert(reason).clone()
}

/// Wakes the buckets that the latest changes to the cluster may have helped. Returns whether a claim may be affected.
pub fn wake_helped(state: &mut State) -> bool {
    if state.cluster.changes == Changes::default() {
        return false;
    }
    let Changes { nodes, terms, claims, everything } = std::mem::take(&mut state.cluster.changes);
    let mut nodes = nodes;
    nodes.retain(|it| state.cluster.nodes.get(*it).is_some());
    let may_fit = |&class: &ClassId| {
        let has_claims = || {
            let Footprint { claims, disks, .. } = &**state.cluster.footprint_of(class);
            !claims.is_empty() || !disks.is_empty() || !state.cluster.demands(class).devices.is_empty()
        };
        everything
            || nodes.len() > FEW_NODES
            || (claims && has_claims())
            || state.filter(class).is_ok_and(|filter| nodes.iter().any(|it| filter.fits(*it)))
    };
    let mut helped: Vec<_> = terms.iter().flat_map(|term| state.backlog.unschedulable_by(*term)).collect();
    if everything || claims || !nodes.is_empty() {
        helped.extend(state.backlog.unschedulable.iter().copied().filter(may_fit));
    }
    for class in helped {
        state.backlog.retry_class(class, &mut state.queues, &state.cluster);
    }
    let may_start = |&(gang, total): &(&GangId, &Amounts)| {
        let is_helped = |class| {
            let request = &state.cluster.footprint_of(class).request;
            (!terms.is_empty() && state.cluster.depends_on_neighbors(class))
                || nodes.iter().any(|it| state.cluster.nodes[*it].room_for(request) > 0)
        };
        let mut classes = state.gangs[*gang].buckets.iter().map(|(it, _)| state.backlog[*it].class);
        total.is_within(&state.cluster.free) && (everything || claims || classes.any(is_helped))
    };
    for gang in state.gangs.lacking_nodes.iter().filter(may_start).map(|(it, _)| *it).collect::<Vec<_>>() {
        state.wake_gang(gang);
    }
    state.backlog.wake_eager(&mut state.queues);
    state.queues.set_capacity(&state.cluster.capacity);
    plan_review(state);
    claims || everything
}

pub fn plan_review(state: &mut State) {
    if !state.backlog.classes.is_empty() && !std::mem::replace(&mut state.backlog.is_review_planned, true) {
        let checks = state.backlog.classes.len().saturating_mul(state.cluster.nodes.len());
        let pause = PAUSE_PER_CHECK.saturating_mul(checks.try_into().unwrap_or(u32::MAX))
            + PAUSE_PER_WORK.saturating_mul(
                std::mem::take(&mut state.backlog.fruitless_work).try_into().unwrap_or(u32::MAX),
            );
        state.timers.set(state.now + pause.clamp(REVIEW, LONGEST_REVIEW), Timer::Review);
    }
}
