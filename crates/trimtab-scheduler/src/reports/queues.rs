//! The tree of queues, with the bounds, use and waiting work of each.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{
    amounts::{Amounts, Resource},
    board::Census,
    model::{ROOT, State, queues::Origin},
};

/// Pods may ask for any number of made-up resources. So many of those that no node has are listed for one queue.
const MAX_UNKNOWN: usize = 8;

/// Every queue at one moment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QueuesReport {
    /// Each is followed by those below it.
    pub queues: Vec<QueueReport>,
    /// What the waiting pods that are in no queue request, such as those that are gated or were rejected.
    pub unqueued: BTreeMap<String, String>,
}

/// One queue, with all below it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QueueReport {
    /// Such as `root.batch.training`.
    pub path: String,
    /// Whether it has been dropped from the queue file, and is not yet empty.
    pub draining: bool,
    /// By their names in Kubernetes.
    pub resources: BTreeMap<String, Figures>,
}

/// Quantities of one resource, as Kubernetes writes them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Figures {
    /// Absent if there is no guarantee.
    pub guaranteed: Option<String>,
    /// The queue's own maximum, if it has one. That of `root` is what the ready nodes have.
    pub max: Option<String>,
    /// What the pods that are bound to a node request.
    pub used: String,
    /// Room that counts against the maximum and has no bound pod yet.
    pub held: String,
    /// What the pods that are not bound request.
    pub waiting: String,
}

pub(super) fn quantities(amounts: &Amounts) -> BTreeMap<String, String> {
    amounts.iter().take(3 + MAX_UNKNOWN).map(|(it, amount)| (it.name().into(), it.show(amount))).collect()
}

impl QueuesReport {
    pub(crate) fn of(state: &State) -> Self {
        let (tree, census) = (state.queues.tree_with_idle_tenants(), Census::of(state));
        let (mut queues, mut pending, capacity) = (Vec::new(), vec![ROOT], census.max_of(state, ROOT));
        while let Some(id) = pending.pop() {
            let (queue, unbound) = (&tree[id], census.in_queue(id));
            let used = queue.usage.used.beyond(&unbound.held);
            let waiting =
                if id == ROOT { unbound.waiting.beyond(&census.unqueued) } else { unbound.waiting.clone() };
            pending.extend(queue.children.values().rev());
            let (guaranteed, max) =
                (&queue.terms.guaranteed, if id == ROOT { &capacity } else { &queue.terms.max });
            let asked = || queue.usage.used.iter().chain(waiting.iter()).map(|it| it.0);
            let is_known = |it: &&Resource| capacity.get(it).is_some();
            let listed: BTreeSet<_> = (guaranteed.0.keys().chain(max.0.keys()))
                .chain(asked().filter(is_known))
                .chain(asked().filter(|it| !is_known(it)).take(MAX_UNKNOWN))
                .collect();
            let figures = |it: &Resource| Figures {
                guaranteed: guaranteed.get(it).map(|amount| it.show(amount)),
                max: max.get(it).map(|amount| it.show(amount)),
                used: it.show(used.get(it)),
                held: it.show(queue.usage.used.get(it) - used.get(it)),
                waiting: it.show(waiting.get(it)),
            };
            queues.push(QueueReport {
                path: queue.path.to_string(),
                draining: queue.origin == Origin::Draining,
                // In a queue file `cpu` is a resource that nothing asks for. It sorts last, and must not hide CPU.
                resources: listed.into_iter().rev().map(|it| (it.name().into(), figures(it))).collect(),
            });
        }
        Self { queues, unqueued: quantities(&census.unqueued) }
    }
}
