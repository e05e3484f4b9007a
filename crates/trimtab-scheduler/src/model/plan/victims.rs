//! Who may be evicted for whom, and who goes first. The search for a set of victims is in [`preempt`](super::preempt).
//!
//! Preemption settles, because each eviction brings one queue nearer its guarantee and takes no other below its own.

use std::cmp::Reverse;

use trimtab::Key;

use super::{Candidate, Departure, PodId, Queue, QueueId, State};
use crate::{config::PreemptionPolicy, time::Time};

/// The greatest is evicted last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Importance {
    asks_to_be_spared: bool,
    is_first_of_its_application: bool,
    priority: i32,
}

/// A leaf queue whose pods may be evicted.
struct Donor {
    leaf: QueueId,
    /// The queues from the leaf up to, but without, the nearest that it shares with the preemptor.
    side: Vec<QueueId>,
    /// The preemptor's priority as seen from that shared queue.
    priority: i64,
    /// Whether the preemptor's guarantee gives it a claim here. If not, the preemptor is pinned to its node.
    has_claim: bool,
}

/// The pods that one preemptor may evict.
pub struct Victims {
    preemptor: Candidate,
    /// By leaf.
    donors: Vec<Donor>,
}

impl Victims {
    /// `None` if the pod has no claim on any queue.
    pub fn of(state: &State, preemptor: Candidate) -> Option<Self> {
        let (queues, footprint) = (&state.queues, state.cluster.footprint_of(preemptor.class));
        let own_leaf = queues.apps[preemptor.app].queue;
        let priority = i64::from(state.cluster.demands(preemptor.class).priority);
        let resources = || footprint.request.iter().map(|(resource, _)| resource);
        let is_owed = |queue: &Queue| {
            resources().any(|it| queue.terms.guaranteed.get(it).is_some_and(|due| queue.staying(it) < due))
        };
        let is_guaranteed = |queue: &Queue| resources().any(|it| queue.terms.guaranteed.get(it).is_some());
        let nearest = queues.path(own_leaf).find(|(_, queue)| is_guaranteed(queue));
        let claimant = nearest.filter(|(_, queue)| is_owed(queue)).map(|(id, _)| id);
        if claimant.is_none() && !footprint.fixed {
            return None;
        }
        let donor = |(leaf, queue): (QueueId, &Queue)| {
            if queue.usage.used.pods == 0 || queue.apps.is_empty() || queue.policy.shielded {
                return None;
            }
            let ours = queues.path(own_leaf).take_while(|(id, _)| !queues.is_within(leaf, *id));
            let is_fenced =
                ours.clone().any(|(_, it)| it.terms.properties.preemption == PreemptionPolicy::Fence);
            let has_claim = claimant.is_some_and(|claimant| !queues.is_within(leaf, claimant));
            let side = queues.path(leaf).map(|(id, _)| id).take_while(|id| !queues.is_within(own_leaf, *id));
            let priority = ours.fold(priority, |priority, (_, queue)| queue.adjust(priority));
            let may_evict = (footprint.fixed || has_claim) && !is_fenced;
            may_evict.then(|| Donor { leaf, side: side.collect(), priority, has_claim })
        };
        Some(Self { preemptor, donors: queues.all.iter().filter_map(donor).collect() })
    }

    /// `None` unless a plan may count on the pod's eviction. Otherwise, the queues whose guarantees it must keep.
    pub fn admit(&self, state: &State, id: PodId) -> Option<&[QueueId]> {
        let member = state.pods[id].member.as_ref().filter(|_| state.pods[id].is_bound())?;
        if state.is_leaving(id) {
            return Some(&[]);
        }
        let leaf = state.queues.apps[member.app].queue;
        let donor = &self.donors[self.donors.binary_search_by_key(&leaf, |it| it.leaf).ok()?];
        let adjust = |priority, queue: &QueueId| state.queues.all[*queue].adjust(priority);
        let priority = donor.side.iter().fold(member.priority.into(), adjust);
        if !is_evictable(state, id) || member.app == self.preemptor.app {
            None
        } else if state.cluster.footprint_of(self.preemptor.class).fixed && priority < donor.priority {
            // Any tenant can make a DaemonSet, so being pinned gives no right against equals.
            Some(&[])
        } else {
            (donor.has_claim && priority <= donor.priority).then_some(&donor.side)
        }
    }
}

/// Evicting a pod that only holds room would break its gang, which would then create it again.
pub fn is_evictable(state: &State, id: PodId) -> bool {
    let pod = &state.pods[id];
    pod.is_bound()
        && !pod.is_hold()
        && !state.footprint(id).fixed
        && pod.member.as_ref().is_some_and(|it| it.departure == Departure::None)
}

pub fn importance(state: &State, id: PodId) -> Option<Importance> {
    let pod = &state.pods[id];
    let member = pod.member.as_ref()?;
    let by_class = || Some(state.policies.priority_classes.get(member.priority_class.as_ref()?)?.spared);
    Some(Importance {
        asks_to_be_spared: member.spared.or_else(by_class).unwrap_or(false),
        is_first_of_its_application: state.queues.apps[member.app].first_pod == pod.uid,
        priority: member.priority,
    })
}

/// The least goes first: the least important, and then the youngest.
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

/// Whether evicting the pod, after `earlier`, passes a disruption budget.
pub fn breaks_budget(state: &State, id: PodId, earlier: &[PodId]) -> bool {
    state.budgets_of(id).any(|(key, budget)| {
        let is_covered =
            |pod: &&PodId| !state.is_leaving(**pod) && state.budgets_of(**pod).any(|(other, _)| other == key);
        usize::try_from(budget.disruptions_allowed).unwrap_or(0) <= earlier.iter().filter(is_covered).count()
    })
}
