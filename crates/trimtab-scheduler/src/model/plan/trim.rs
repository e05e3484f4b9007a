//! Evicting pods until a queue is within a maximum that was lowered.

use super::{Eviction, EvictionCause, Plan, Queue, QueueId, Txn, victims};
use crate::{amounts::Resource, facts::Text};

/// The resources of which a queue will still use more than its maximum.
pub fn excess(queue: &Queue) -> impl Iterator<Item = &Resource> {
    queue.terms.max.iter().filter(|&(it, max)| queue.staying(it) > max).map(|(resource, _)| resource)
}

pub fn plan(mut txn: Txn<'_>, id: QueueId) -> Plan {
    let queues = &txn.queues;
    let is_exposed = |leaf| queues.is_within(leaf, id) && !queues.all[leaf].policy.shielded;
    let apps = queues.apps.values().filter(|app| is_exposed(app.queue));
    let mut candidates: Vec<_> = apps.flat_map(|app| app.pods.iter().map(|pod| (*pod, app.queue))).collect();
    candidates.retain(|&(pod, _)| victims::is_evictable(&txn, pod) && !txn.is_leaving(pod));
    candidates.sort_by_cached_key(|&(pod, _)| {
        (victims::broken_budgets(&txn, &[], &[pod]), victims::order(&txn, pod))
    });
    let message = Text::from(format!("preempted because queue {} is above its maximum", queues.all[id].path));
    for (pod, leaf) in candidates {
        let helps = excess(&txn.queues.all[id]).any(|resource| txn.footprint(pod).request.get(resource) > 0);
        let path: Vec<_> = txn.queues.path(leaf).map(|(id, _)| id).collect();
        if helps && !txn.is_evicted(pod) && victims::keeps_guarantees(&txn, pod, &path) {
            victims::unit(&txn, pod).into_iter().flatten().for_each(|it| txn.evict(it));
        }
    }
    let evict = |&pod| Eviction { pod, cause: EvictionCause::Preempted(message.clone()) };
    Plan { evictions: txn.evicted().iter().map(evict).collect(), ..Plan::default() }
}
