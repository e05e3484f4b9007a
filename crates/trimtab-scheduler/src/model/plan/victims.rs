//! Who may be evicted for whom, who goes with whom, and who goes first. The search for a set of victims is in
//! [`preempt`](super::preempt).
//!
//! Preemption settles. Between queues, each eviction brings one nearer its guarantee and takes from one that is above
//! its own. Within a queue, a pod only ever replaces pods of lower priority.

use std::cmp::Reverse;

use itertools::Itertools;
use trimtab::Key;
use trimtab_api::outlook::Ground;

use super::{Departure, GangId, Group, PodId, Queue, QueueId, Right, State, Txn};
use crate::{
    amounts::{Amount, Amounts, Resource},
    config::PreemptionPolicy,
    time::Time,
    work,
};

/// The greatest is evicted last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[expect(clippy::struct_excessive_bools, reason = "it is a key to sort by")]
pub struct Importance {
    has_kept_its_time: bool,
    asks_to_be_spared: bool,
    /// Whether it is its application's first pod, or takes its gang with it.
    is_essential: bool,
    priority: i32,
    takes_its_gang: bool,
}

/// A leaf queue whose pods may be evicted.
struct Donor {
    leaf: QueueId,
    /// The queues from the leaf up to, but without, the nearest that it shares with the preemptor.
    side: Vec<QueueId>,
    /// The preemptor's priority as seen from that shared queue.
    priority: i64,
    /// Whether the preemptor's guarantee gives it a claim here.
    has_claim: bool,
    /// Whether that claim ends at pods of higher priority, as it does between the queues of a YuniKorn file.
    heeds_priority: bool,
}

/// The grounds on which a group may preempt.
#[derive(Clone, Copy)]
pub struct Grounds {
    /// The queue whose guarantee is owed to it.
    claimant: Option<QueueId>,
    is_pinned: bool,
    /// Whether it may replace pods of lower priority in its own queue, and there are some.
    outranks_neighbors: bool,
    /// Whether it has a reservation, and some pod has overstayed on reserved room.
    pub meets_overstayers: bool,
}

/// The pods that one preemptor may evict.
pub struct Victims {
    grounds: Grounds,
    preemptor: super::Candidate,
    /// By leaf.
    donors: Vec<Donor>,
}

fn is_guaranteed(state: &State, group: Group<'_>) -> Option<QueueId> {
    let mut path = state.queues.path(state.queues.apps[group.app()].queue);
    path.clone().any(|(_, queue)| !queue.terms.guaranteed.0.is_empty()).then_some(())?;
    let total = group.request(state);
    let dues = |queue: &Queue| {
        let dues = total
            .iter()
            .filter_map(|(it, more)| Some((queue.staying(it), more, queue.terms.guaranteed.get(it)?)));
        dues.collect_vec()
    };
    let (nearest, dues) =
        path.find_map(|(id, queue)| Some((id, dues(queue))).filter(|it| !it.1.is_empty()))?;
    // A gang that took its queue far past the guarantee would itself be the next victim.
    let is_owed = match group.whole {
        Some(_) if group.pods.len() > 1 => dues.iter().all(|(used, more, due)| used + more <= *due),
        _ => dues.iter().any(|(used, _, due)| used < due),
    };
    is_owed.then_some(nearest)
}

impl Grounds {
    /// `None` if it has none.
    pub fn of(state: &State, group: Group<'_>) -> Option<Self> {
        let leaf = state.queues.queue_of(group.app());
        let may_preempt = state.config.partition.preemption && group.may_preempt(state);
        let is_lower = |least: &i32| *least < group.priority(state);
        let is_holder =
            || state.constraints.reservations.get(state.contender(group.first, Right::None).holder).is_some();
        let grounds = Self {
            claimant: may_preempt.then(|| is_guaranteed(state, group)).flatten(),
            is_pinned: may_preempt && state.cluster.footprint_of(group.first.class).fixed,
            outranks_neighbors: may_preempt
                && leaf.priority_preempts()
                && leaf.running_priorities.least().is_some_and(is_lower),
            meets_overstayers: state.has_overstayers() && is_holder(),
        };
        (grounds.claimant.is_some()
            || grounds.is_pinned
            || grounds.outranks_neighbors
            || grounds.meets_overstayers)
            .then_some(grounds)
    }

    /// Without those for which a pod must have waited.
    pub fn only_overstayers(self) -> Option<Self> {
        self.meets_overstayers.then_some(Self {
            claimant: None,
            is_pinned: false,
            outranks_neighbors: false,
            ..self
        })
    }

    /// `None` if it may evict only pods that have overstayed.
    pub fn describe(self, state: &State) -> Option<Ground> {
        let guarantee = self.claimant.map(|it| Ground::Guarantee(state.queues.all[it].path.clone()));
        guarantee.or((self.is_pinned || self.outranks_neighbors).then_some(Ground::Priority))
    }

    pub fn right(self, state: &State, group: Group<'_>) -> Right {
        match self.claimant {
            _ if group.is_mending(state) => Right::Mending,
            Some(_) => Right::Guarantee,
            None => Right::None,
        }
    }
}

impl Victims {
    pub fn of(state: &State, group: Group<'_>, grounds: Grounds) -> Self {
        let (queues, priority) = (&state.queues, i64::from(group.priority(state)));
        let own_leaf = queues.apps[group.app()].queue;
        let donor = |(leaf, queue): (QueueId, &Queue)| {
            work::spend(1);
            if queue.usage.used.pods == 0 || queue.apps.is_empty() || queue.policy.shielded {
                return None;
            }
            let ours = queues.path(own_leaf).take_while(|(id, _)| !queues.is_within(leaf, *id));
            let is_fenced =
                ours.clone().any(|(_, it)| it.terms.properties.preemption == PreemptionPolicy::Fence);
            let has_claim = grounds.claimant.is_some_and(|claimant| !queues.is_within(leaf, claimant));
            let side = queues.path(leaf).map(|(id, _)| id).take_while(|id| !queues.is_within(own_leaf, *id));
            let priority = ours.fold(priority, |priority, (_, queue)| queue.adjust(priority));
            let heeds_priority = queue.is_from_file() && queues.all[own_leaf].is_from_file();
            let may_evict =
                grounds.is_pinned || has_claim || (grounds.outranks_neighbors && leaf == own_leaf);
            (may_evict && !is_fenced).then(|| Donor {
                leaf,
                side: side.collect(),
                priority,
                has_claim,
                heeds_priority,
            })
        };
        Self { grounds, preemptor: group.first, donors: queues.all.iter().filter_map(donor).collect() }
    }

    /// Whether the nodes could have this much free in all, if every pod left that may be evicted. It visits no node.
    pub fn could_free(&self, state: &State, total: &Amounts) -> bool {
        let leaving = &state.queues.all[super::ROOT].leaving;
        let is_enough = |(resource, needed): (&Resource, Amount)| {
            let is_at_guarantee = |id: &QueueId| {
                let queue = &state.queues.all[*id];
                queue.terms.guaranteed.get(resource).is_some_and(|due| queue.staying(resource) <= due)
            };
            let donors = self
                .donors
                .iter()
                .filter(|it| self.grounds.is_pinned || !it.side.iter().any(is_at_guarantee));
            let evictable: Amount = donors.map(|it| state.queues.all[it.leaf].staying(resource)).sum();
            state.cluster.free.get(resource) + leaving.get(resource) + evictable >= needed
        };
        self.grounds.meets_overstayers || total.iter().all(is_enough)
    }

    /// Whether only pods that are leaving anyway can make room.
    pub fn are_none(&self) -> bool {
        self.donors.is_empty() && !self.grounds.meets_overstayers
    }

    /// `None` unless a plan may count on the pod's eviction. Otherwise, the queues whose guarantees it must keep.
    pub fn admit(&self, state: &State, id: PodId) -> Option<&[QueueId]> {
        work::spend(4);
        let member = state.pods[id].member.as_ref().filter(|_| state.pods[id].is_bound())?;
        if state.is_leaving(id) {
            return Some(&[]);
        }
        let is_mate = member.seat.as_ref().is_some_and(|it| Some(it.gang) == self.preemptor.gang);
        if is_mate || !is_evictable(state, id) {
            return None;
        } else if self.grounds.meets_overstayers && state.has_overstayed(id) {
            return Some(&[]);
        }
        let leaf = state.queues.apps[member.app].queue;
        let donor = &self.donors[self.donors.binary_search_by_key(&leaf, |it| it.leaf).ok()?];
        let adjust = |priority, queue: &QueueId| state.queues.all[*queue].adjust(priority);
        let priority = donor.side.iter().fold(member.priority.into(), adjust);
        // Any tenant can make a DaemonSet, so being pinned gives no right against equals.
        let outranks = self.grounds.is_pinned || (self.grounds.outranks_neighbors && donor.side.is_empty());
        if outranks && priority < donor.priority {
            Some(&[])
        } else {
            (donor.has_claim && (!donor.heeds_priority || priority <= donor.priority)).then_some(&donor.side)
        }
    }

    /// The pods that go if this one does: itself, or all of its gang. `None` if that is not allowed now.
    pub fn unit(&self, txn: &Txn<'_>, id: PodId) -> Option<Vec<PodId>> {
        let guarded = self.admit(txn, id).filter(|_| !txn.is_evicted(id))?;
        // A gang that is larger than its queue's guarantee could otherwise never be reclaimed from.
        if !txn.is_leaving(id) && !keeps_guarantees(txn, id, guarded) {
            return None;
        }
        let unit = unit(txn, id)?;
        let is_admitted = |it: &PodId| txn.pods[*it].is_hold() || self.admit(txn, *it).is_some();
        (txn.has_overstayed(id) || unit.iter().all(is_admitted)).then_some(unit)
    }
}

/// The gang that the pod would take with it.
fn gang_taken(state: &State, id: PodId) -> Option<GangId> {
    let seat = state.seat(id).filter(|_| state.is_seated(id))?;
    let gang = &state.gangs[seat.gang];
    (gang.goes_whole() && !gang.can_spare(&seat.role)).then_some(seat.gang)
}

/// The pod, and the rest of its gang unless that keeps its minimum. `None` while some of those are not bound yet.
pub fn unit(txn: &Txn<'_>, id: PodId) -> Option<Vec<PodId>> {
    let Some(gang) = gang_taken(txn, id).map(|it| &txn.gangs[it]) else { return Some(vec![id]) };
    work::spend(2 * gang.pods.len());
    let members = gang.pods.iter().copied().filter(|it| txn.is_seated(*it) && !txn.is_evicted(*it));
    (gang.all.bound == gang.all.placed).then(|| members.collect())
}

/// Evicted pods as the units in which they can be spared, the most important first.
pub fn units(txn: &Txn<'_>, evicted: &[PodId]) -> Vec<Vec<PodId>> {
    let whole = |id: &PodId| gang_taken(txn, *id).filter(|it| txn.gangs[*it].all.placed == 0);
    let sorted = evicted.iter().copied().sorted_by_cached_key(|it| (whole(it), *it)).collect_vec();
    let mut units =
        sorted.chunk_by(|a, b| whole(a).is_some() && whole(a) == whole(b)).map(Vec::from).collect_vec();
    units.sort_by_cached_key(|unit| Reverse(order(txn, unit[0])));
    units
}

/// Evicting only a pod that holds room would break its gang, which would then create it again.
pub fn is_evictable(state: &State, id: PodId) -> bool {
    let pod = &state.pods[id];
    pod.is_bound()
        && !pod.is_hold()
        && !state.footprint(id).fixed
        && pod.member.as_ref().is_some_and(|it| it.departure == Departure::None)
}

/// `None` for a pod that is leaving anyway.
pub fn importance(state: &State, id: PodId) -> Option<Importance> {
    let pod = &state.pods[id];
    let member = pod.member.as_ref().filter(|_| !state.is_leaving(id))?;
    let by_class = || Some(state.policies.priority_classes.get(member.priority_class.as_ref()?)?.spared);
    let takes_its_gang = gang_taken(state, id).is_some();
    let is_first = state.queues.apps[member.app].first_pod == pod.uid;
    Some(Importance {
        has_kept_its_time: !state.has_overstayed(id),
        asks_to_be_spared: member.spared.or_else(by_class).unwrap_or(false),
        is_essential: takes_its_gang || is_first,
        priority: member.priority,
        takes_its_gang,
    })
}

/// The least goes first: those that are leaving, then the least important, and then the youngest.
pub fn order(state: &State, id: PodId) -> Option<(Importance, Reverse<Time>, Reverse<Key>)> {
    let pod = &state.pods[id];
    Some((importance(state, id)?, Reverse(pod.member.as_ref()?.created), Reverse(pod.key.clone())))
}

/// Whether each of these queues keeps its guarantee without the pod.
pub fn keeps_guarantees(state: &State, id: PodId, guarded: &[QueueId]) -> bool {
    guarded.iter().map(|it| &state.queues.all[*it]).all(|queue| {
        state.footprint(id).request.iter().all(|(resource, amount)| {
            queue.terms.guaranteed.get(resource).is_none_or(|due| queue.staying(resource) - amount >= due)
        })
    })
}

/// How many of these evictions pass a disruption budget, if they follow the `earlier` ones.
pub fn broken_budgets(state: &State, earlier: &[PodId], pods: &[PodId]) -> usize {
    if state.policies.budgets.is_empty() {
        return 0;
    }
    let mut taken = foldhash::HashMap::<&Key, i32>::default();
    let mut breaks = |id: &&PodId| {
        let budgets = state.budgets_of(**id).filter(|_| !state.is_leaving(**id));
        budgets.fold(false, |is_broken, (key, budget)| {
            let taken = taken.entry(key).or_default();
            *taken += 1;
            is_broken || *taken > budget.disruptions_allowed
        })
    };
    for it in earlier {
        breaks(&it);
    }
    pods.iter().filter(breaks).count()
}
