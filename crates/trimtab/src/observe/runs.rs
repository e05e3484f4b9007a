//! The bounded record of runs: why each happened and how it ended. Nothing decides anything by it.

use std::{collections::VecDeque, fmt, hash::BuildHasher, sync::Arc, time::Duration};

use foldhash::HashMap;
use jiff::Timestamp;
use tokio::time::Instant;

use crate::{Key, QueueKey, ResourceType};

/// How many runs each controller remembers.
const MAX_RUNS: usize = 1024;
/// How much of an error a record keeps, in bytes.
const MAX_ERROR: usize = 1024;
/// A key that runs this often within [`HOT_WINDOW`] draws a warning.
pub(super) const HOT_RUNS: u32 = 100;
pub(super) const HOT_WINDOW: Duration = Duration::from_secs(10);

/// What put a key in the queue.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// An object changed.
    #[non_exhaustive]
    Event {
        /// The object's resource.
        resource: ResourceType,
        /// The object's key.
        key: Key,
        /// What happened to it.
        change: Change,
    },
    /// The [`Source`](crate::Source) of this name.
    Source(Arc<str>),
    /// A call on the [`Queue`](crate::Queue).
    Added,
    /// The periodic resync.
    Resync,
    /// The last run failed.
    Retry,
    /// The last run asked for it.
    Requeue,
}

/// What happened to an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change {
    /// It was created, or first listed.
    Added,
    /// It changed.
    Updated,
    /// It was deleted, or left the selectors.
    Deleted,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Event { resource, key, change: Change::Added } => write!(f, "{resource} {key} was added"),
            Self::Event { resource, key, change: Change::Updated } => {
                write!(f, "{resource} {key} was updated")
            }
            Self::Event { resource, key, change: Change::Deleted } => {
                write!(f, "{resource} {key} was deleted")
            }
            Self::Source(name) => write!(f, "the source {name} queued it"),
            Self::Added => f.write_str("the program queued it"),
            Self::Resync => f.write_str("a resync was due"),
            Self::Retry => f.write_str("the last run failed"),
            Self::Requeue => f.write_str("the last run asked for another"),
        }
    }
}

/// How a run ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// It succeeded.
    Done,
    /// It succeeded, and asked to run again after this delay.
    Requeued(Duration),
    /// It failed with this error, cut to 1 KiB.
    Failed(String),
    /// It failed with this error, and said that a retry cannot help.
    FailedForGood(String),
    /// It panicked.
    Panicked,
    /// It was cancelled at the controller's timeout.
    TimedOut,
}

impl Outcome {
    pub(crate) fn failed(mut error: String, terminal: bool) -> Self {
        error.truncate(error.floor_char_boundary(MAX_ERROR));
        if terminal { Self::FailedForGood(error) } else { Self::Failed(error) }
    }
}

/// One finished run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Run {
    /// The first four different things that queued it.
    pub causes: Vec<Cause>,
    /// When it ended.
    pub ended: Timestamp,
    /// How long it took.
    pub duration: Duration,
    /// How it ended.
    pub outcome: Outcome,
}

pub(super) struct RunLog<K> {
    runs: VecDeque<(K, Run)>,
    /// Runs in the present window, by the key's hash.
    counts: HashMap<u64, u32>,
    window_began: Instant,
}

impl<K: QueueKey> RunLog<K> {
    pub(super) fn new(now: Instant) -> Self {
        Self { runs: VecDeque::new(), counts: HashMap::default(), window_began: now }
    }

    /// Counts a run of `key`, and tells whether that makes it hot.
    pub(super) fn count(&mut self, key: &K, now: Instant) -> bool {
        if now.duration_since(self.window_began) >= HOT_WINDOW {
            (self.counts, self.window_began) = (HashMap::default(), now);
        }
        let hash = self.counts.hasher().hash_one(key);
        let count = self.counts.entry(hash).or_default();
        *count = count.saturating_add(1);
        *count == HOT_RUNS
    }

    pub(super) fn push(&mut self, key: K, run: Run) {
        if self.runs.len() == MAX_RUNS {
            self.runs.pop_front();
        }
        self.runs.push_back((key, run));
    }

    pub(super) fn runs(&self) -> impl Iterator<Item = &(K, Run)> {
        self.runs.iter()
    }
}
