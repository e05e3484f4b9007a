//! How well the queues have been served: how long their pods waited, and how many were preempted.

use std::{collections::BTreeMap, time::Duration};

use crate::{facts::Text, time::Time};

/// The upper bounds of the histogram of waits, in seconds. A pod's creation is known only to the second.
pub const WAIT_BOUNDS: [u32; 9] = [2, 10, 30, 120, 600, 1800, 3600, 4 * 3600, 24 * 3600];
/// Any further queue counts only in the total.
const MAX_QUEUES: usize = 2000;
/// A queue that a rule made goes with its last pod, perhaps before any scrape. Its counts stay for this long.
const RETENTION: Duration = Duration::from_hours(1);

#[derive(Clone, Default)]
pub struct Served {
    /// The pods in each bucket alone. The last bucket has no bound.
    pub waits: [u64; WAIT_BOUNDS.len() + 1],
    pub waited: Duration,
    pub preempted: u64,
    /// When its queue was removed, unless that exists.
    removed: Option<Time>,
}

#[derive(Clone, Default)]
pub struct Service {
    pub total: Served,
    /// By the path of a leaf.
    pub by_queue: BTreeMap<Text, Served>,
}

impl Service {
    pub fn note_bound(&mut self, queue: &Text, wait: Duration) {
        let bucket = WAIT_BOUNDS.partition_point(|it| Duration::from_secs((*it).into()) < wait);
        self.update(queue, |it| {
            it.waits[bucket] += 1;
            it.waited = it.waited.saturating_add(wait);
        });
    }

    pub fn note_preempted(&mut self, queue: &Text) {
        self.update(queue, |it| it.preempted += 1);
    }

    fn update(&mut self, queue: &Text, change: impl Fn(&mut Served)) {
        change(&mut self.total);
        if self.by_queue.len() < MAX_QUEUES || self.by_queue.contains_key(queue) {
            change(self.by_queue.entry(queue.clone()).or_default());
        }
    }

    /// `removed` is `None` for a queue that has been added.
    pub(super) fn note_queue(&mut self, queue: &Text, removed: Option<Time>) {
        if let Some(served) = self.by_queue.get_mut(queue) {
            served.removed = removed;
        }
    }

    pub(super) fn expire(&mut self, now: Time) {
        self.by_queue.retain(|_, it| it.removed.is_none_or(|at| now < at + RETENTION));
    }
}
