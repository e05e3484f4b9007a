//! The work queue: a cloneable handle around the pure [`state`], which takes its turns from [`turns`].

mod cause;
mod item;
mod state;
mod turns;

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

pub use self::cause::{Cause, Change};
pub(crate) use self::state::{Add, Ending, Policy, QueueState, Started, Verdict};
use crate::QueueKey;

/// Which waiting keys go first. A lower level still gets about one turn in eight, so it always advances.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Priority {
    /// The first listing and resyncs.
    Low,
    /// Changes, retries and requeues.
    #[default]
    Normal,
    /// Keys added by [`Queue::add_with_priority`].
    High,
}

/// A controller's queue of keys. It exists before the controller starts, and adding never blocks.
///
/// Keys are deduplicated, and one key is never reconciled twice at the same time.
#[derive_where::derive_where(Clone)]
#[derive(derive_more::Debug)]
#[debug("Queue {{ .. }}")]
pub struct Queue<K>(Arc<Shared<K>>);

struct Shared<K> {
    state: Mutex<QueueState<K>>,
    added: Notify,
}

impl<K: QueueKey> Queue<K> {
    /// An empty queue, for [`Controller::with_queue`](crate::Controller::with_queue). Make one ahead
    /// when a reconciler must hold its own queue, or two controllers each other's.
    pub fn new() -> Self {
        Self(Arc::new(Shared { state: Mutex::new(QueueState::new(Policy::default())), added: Notify::new() }))
    }

    /// Runs `key` as soon as a worker is free.
    pub fn add(&self, key: K) {
        self.add_with_priority(key, Priority::Normal);
    }

    /// Queues `key` at this priority.
    pub fn add_with_priority(&self, key: K, priority: Priority) {
        self.push(key, Add { priority, ..Add::because(Cause::Added) });
    }

    /// Runs `key` after `delay`, of at most a year, unless it runs sooner anyway.
    pub fn add_after(&self, key: K, delay: Duration) {
        self.push(key, Add { delay: Some(delay), ..Add::because(Cause::Added) });
    }

    pub(crate) fn push(&self, key: K, add: Add) {
        self.state().add(key, add, Instant::now());
        self.0.added.notify_one();
    }

    pub(crate) fn state(&self) -> parking_lot::MutexGuard<'_, QueueState<K>> {
        self.0.state.lock()
    }

    pub(crate) async fn added(&self) {
        self.0.added.notified().await;
    }
}

impl<K: QueueKey> Default for Queue<K> {
    fn default() -> Self {
        Self::new()
    }
}
