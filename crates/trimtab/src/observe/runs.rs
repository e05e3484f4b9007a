//! A bounded history of reconciles, for diagnostics only.

use std::{collections::VecDeque, hash::BuildHasher, time::Duration};

use foldhash::HashMap;
use jiff::Timestamp;
use tokio::time::Instant;

use crate::{Cause, QueueKey};

/// How many runs each controller remembers.
const MAX_RUNS: usize = 1024;
/// How much of an error a record keeps, in bytes.
const MAX_ERROR: usize = 1024;
/// A key that runs this often within [`HOT_WINDOW`] draws a warning.
pub(super) const HOT_RUNS: u32 = 100;
pub(super) const HOT_WINDOW: Duration = Duration::from_secs(10);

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
    pub(super) runs: VecDeque<(K, Run)>,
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
}
