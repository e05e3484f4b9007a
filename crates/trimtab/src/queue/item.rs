//! The queue's record of one key: where it stands, why it is wanted, and when it is due.

use std::time::Duration;

use tokio::time::Instant;

use super::{Policy, Priority};
use crate::{Cause, time};

/// How many different causes of one run are kept.
const MAX_CAUSES: usize = 4;
/// How long after its backoff a key that is no longer retried remembers that it failed.
const OWN_EVENTS_WAIT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    Nowhere,
    Timed(Instant, u64),
    Due { since: Instant, priority: Priority, ticket: u64 },
    Running { counts_as_attempt: bool },
}

#[derive(Debug)]
pub(super) struct Item {
    pub(super) place: Place,
    pub(super) priority: Priority,
    /// The first and the last add that wants a run now.
    pub(super) burst: Option<(Instant, Instant)>,
    /// The first cause of its next run.
    pub(super) cause: Option<Cause>,
    /// Boxed, since the initial list queues every key and none has a history yet.
    pub(super) history: Option<Box<History>>,
}

/// The state of a key that has run, been delayed, or been added for a second cause.
#[derive(Debug, Default)]
pub(super) struct History {
    /// The earliest delayed requeue.
    pub(super) timer: Option<Instant>,
    pub(super) failures: u32,
    /// Whether an outage of the API server is among those failures.
    pub(super) met_outage: bool,
    /// When the wait after the last failure ends.
    pub(super) backoff: Option<Instant>,
    /// While running, the versions whose events came, or `None` once anything else did.
    /// After a failure, the versions that the failed runs wrote.
    pub(super) versions: Option<Vec<u128>>,
    /// While running, the versions that the failed runs before it wrote. Their events may still come.
    pub(super) earlier: Vec<u128>,
    /// When its rate limit's bucket is full again.
    pub(super) full_at: Option<Instant>,
    pub(super) later_causes: Vec<Cause>,
}

impl History {
    pub(super) fn set_timer(&mut self, time: Instant) {
        self.timer = Some(self.timer.map_or(time, |earlier| earlier.min(time)));
    }

    /// The end of the backoff, if `version` is one that the failed run wrote.
    pub(super) fn backoff_for(&self, version: u128) -> Option<Instant> {
        self.backoff.filter(|_| self.versions.as_ref().is_some_and(|wrote| wrote.contains(&version)))
    }
}

impl Item {
    pub(super) fn note(&mut self, cause: Cause) {
        if self.cause.as_ref().is_none_or(|first| *first == cause) {
            self.cause = Some(cause);
            return;
        }
        let later = &mut self.history().later_causes;
        if later.len() + 1 < MAX_CAUSES && !later.contains(&cause) {
            later.push(cause);
        }
    }

    pub(super) fn history(&mut self) -> &mut History {
        self.history.get_or_insert_default()
    }

    /// Until when its rate limit or its failure still matters.
    pub(super) fn remembers_until(&self, now: Instant) -> Option<Instant> {
        let history = self.history.as_ref()?;
        history.full_at.max(history.backoff.map(|end| end + OWN_EVENTS_WAIT)).filter(|time| *time > now)
    }

    /// When it should next run, if at all.
    pub(super) fn due(&self, policy: &Policy, now: Instant) -> Option<Instant> {
        let (quiet, longest) = policy.debounce;
        let burst = self.burst.map(|(first, last)| time::after(last, quiet).min(time::after(first, longest)));
        let (timer, full_at) = self.history.as_ref().map_or((None, None), |it| (it.timer, it.full_at));
        let wanted = [burst, timer].into_iter().flatten().min()?;
        Some(policy.rate.map_or(wanted, |rate| wanted.max(rate.next(full_at.unwrap_or(now), now))))
    }
}
