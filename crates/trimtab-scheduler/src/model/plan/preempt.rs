//! The search for the node that costs least to clear, for a pod within its queue's guarantee or pinned to its node.

use std::collections::BTreeSet;

use super::{
    Assignment, Candidate, Eviction, EvictionCause, NodeId, Plan, PodId, QueueId, Start, State, Txn,
    victims::{self, Importance, Victims},
};
use crate::{
    amounts::{Amount, Resource},
    facts::Text,
    time::Time,
};

/// The search settles for the best of this many nodes that can be cleared within every disruption budget.
const ENOUGH: usize = 16;

/// What clearing a node costs. The fields are in order of weight.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    broken_budgets: usize,
    most_important: Option<Importance>,
    victims: usize,
}

/// From when the pod may preempt. `None` if it never may.
pub fn allowed_from(state: &State, pod: Candidate) -> Option<Time> {
    let is_guaranteed = || {
        state.queues.path(state.queues.apps[pod.app].queue).any(|(_, it)| !it.terms.guaranteed.0.is_empty())
    };
    let may_preempt = state.config.partition.preemption
        && state.cluster.demands(pod.class).may_preempt
        && (state.cluster.footprint_of(pod.class).fixed || is_guaranteed());
    may_preempt.then(|| pod.since + state.queues.queue_of(pod.app).policy.preemption_delay)
}

pub fn plan(mut txn: Txn<'_>, pod: Candidate) -> Option<Plan> {
    let victims = Victims::of(&txn, pod)?;
    // Evictions make room under a queue's maximum, and never under a user's or a group's limit.
    txn.queues.check_with(pod.app, &txn.cluster.footprint_of(pod.class).request, |_, _| true).ok()?;
    let (mut best, mut harmless) = (None::<(Cost, NodeId, Vec<PodId>)>, 0);
    for node in nodes_to_try(&txn, pod)? {
        let leavers = clear(&mut txn, pod, node, &victims);
        txn.roll_back();
        let Some(leavers) = leavers else { continue };
        let cost = cost(&txn, &leavers);
        harmless += usize::from(cost.broken_budgets == 0);
        if best.as_ref().is_none_or(|(least, ..)| cost < *least) {
            best = Some((cost, node, leavers));
        }
        if harmless == ENOUGH || cost.victims == 0 {
            break;
        }
    }
    let (_, node, leavers) = best?;
    // The victims' owners may not be allowed to see this tenant's pods, so the message names none.
    let message = Text::from(format!("preempted for a pod of queue {}", txn.queues.queue_of(pod.app).path));
    let evict = |pod: &PodId| Eviction { pod: *pod, cause: EvictionCause::Preempted(message.clone()) };
    let evictions = leavers.iter().filter(|it| !txn.is_leaving(**it)).map(evict).collect();
    let start = if leavers.is_empty() {
        Start::Now { steps: txn.filter(pod.class).ok()?.pre_bind(node, &txn.pods[pod.pod].uid), loan: None }
    } else {
        Start::After { leavers, nominate: true }
    };
    Some(Plan { evictions, ..Assignment::new(pod, node, start).into() })
}

/// First come the nodes that pods are leaving anyway, perhaps for this very pod before a restart.
fn nodes_to_try(state: &State, pod: Candidate) -> Option<Vec<NodeId>> {
    let mut nodes: Vec<_> = state.filter(pod.class).ok()?.selected().collect();
    let pods = state.queues.apps.values().filter(|app| app.leaving.pods > 0).flat_map(|app| &app.pods);
    let promising: BTreeSet<_> =
        pods.filter(|it| state.is_leaving(**it)).filter_map(|it| state.pods[*it].node()).collect();
    nodes.sort_by_key(|node| !promising.contains(node));
    Some(nodes)
}

/// Evicts the fewest and least important pods that let the pod onto the node. Returns them, least important
/// first, or `None` if no set does.
fn clear(txn: &mut Txn<'_>, pod: Candidate, node: NodeId, victims: &Victims) -> Option<Vec<PodId>> {
    let residents = txn.cluster.nodes[node].residents.iter().map(|it| it.pod);
    let mut candidates: Vec<_> = residents.filter_map(|id| Some((id, victims.admit(txn, id)?))).collect();
    candidates.sort_by_cached_key(|&(id, _)| victims::order(txn, id).filter(|_| !txn.is_leaving(id)));
    let is_enough = [false, true].into_iter().any(|may_break_budgets| {
        candidates.iter().any(|&(id, guarded)| {
            let is_allowed = txn.is_leaving(id)
                || (victims::keeps_guarantees(txn, id, guarded)
                    && (may_break_budgets || !victims::breaks_budget(txn, id, txn.evicted())));
            if !is_allowed || txn.evicted().contains(&id) {
                return false;
            }
            txn.evict(id);
            fits(txn, pod, node)
        })
    });
    // The most important get the first chance to stay.
    for id in is_enough.then(|| txn.evicted().to_vec())?.into_iter().rev() {
        txn.restore(id);
        if !fits(txn, pod, node) {
            txn.evict(id);
        }
    }
    Some(txn.evicted().iter().rev().copied().collect())
}

/// Whether the pod fits the node and its queues, after the transaction's evictions.
fn fits(txn: &Txn<'_>, pod: Candidate, node: NodeId) -> bool {
    let request = &txn.cluster.footprint_of(pod.class).request;
    // Earlier preemptors still count beside their victims. An even swap is safe whichever of them binds first.
    let is_even_swap = |id: QueueId, resource: &Resource| {
        let (queue, asked) = (&txn.queues.all[id], request.get(resource));
        let is_within = |pod: PodId| {
            txn.pods[pod].app().is_some_and(|app| txn.queues.is_within(txn.queues.apps[app].queue, id))
        };
        let victims = txn.evicted().iter().filter(|it| !txn.is_leaving(**it) && is_within(**it));
        victims.map(|it| txn.footprint(*it).request.get(resource)).sum::<Amount>() >= asked
            && queue.terms.max.get(resource).is_none_or(|max| queue.staying(resource) + asked <= max)
    };
    txn.queues.check_with(pod.app, request, is_even_swap).is_ok()
        && txn.filter(pod.class).is_ok_and(|filter| filter.ignoring_reservations().fits(node))
}

fn cost(state: &State, leavers: &[PodId]) -> Cost {
    let victims: Vec<_> = leavers.iter().copied().filter(|it| !state.is_leaving(*it)).collect();
    let breaks_budget = |&at: &usize| victims::breaks_budget(state, victims[at], &victims[..at]);
    Cost {
        broken_budgets: (0..victims.len()).filter(breaks_budget).count(),
        most_important: victims.iter().filter_map(|it| victims::importance(state, *it)).max(),
        victims: victims.len(),
    }
}
