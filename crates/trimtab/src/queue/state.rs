//! The queue as plain data: adds and endings go in with the time, and the next key to run comes out.

use std::{collections::BTreeMap, time::Duration};

use foldhash::HashMap;
use tokio::time::Instant;

use super::{
    Priority,
    item::{Item, Place},
    turns::Turns,
};
use crate::{
    Cause, QueueKey,
    time::{self, Rate},
};

/// How many events during a reconcile are compared with its writes. Further ones count as external changes.
const MAX_VERSIONS: usize = 64;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Policy {
    /// The initial and maximum backoff.
    pub(crate) backoff: (Duration, Duration),
    pub(crate) max_attempts: u32,
    pub(crate) rate: Option<Rate>,
    /// The quiet time that a burst of adds waits for, and the longest that it waits.
    pub(crate) debounce: (Duration, Duration),
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            backoff: (Duration::from_millis(5), Duration::from_secs(1000)),
            max_attempts: u32::MAX,
            rate: None,
            debounce: (Duration::ZERO, Duration::ZERO),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Add {
    pub(crate) delay: Option<Duration>,
    pub(crate) priority: Priority,
    /// The resourceVersion whose event this is.
    pub(crate) version: Option<u128>,
    pub(crate) cause: Cause,
}

impl Add {
    pub(crate) fn because(cause: Cause) -> Self {
        Self { delay: None, priority: Priority::Normal, version: None, cause }
    }
}

/// Whether a due key may run. It must be the same for all keys of one cluster and namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Run,
    Hold,
    Drop,
}

#[derive(Debug)]
pub(crate) enum Ending {
    Done,
    Again(Duration),
    Failed {
        /// The versions that the run wrote. Their events wait for the backoff like the retry itself.
        wrote: Vec<u128>,
        at_least: Duration,
        /// Whether trying again cannot help.
        terminal: bool,
    },
}

#[derive(Debug)]
pub(crate) struct Started<K> {
    pub(crate) key: K,
    pub(crate) causes: Vec<Cause>,
    pub(crate) waited: Duration,
    pub(crate) failures: u32,
}

#[derive_where::derive_where(Default)]
pub(crate) struct QueueState<K> {
    policy: Policy,
    /// Boxed, since a first list queues every key, and up to half of a map's slots are empty.
    items: HashMap<K, Box<Item>>,
    timed: BTreeMap<(Instant, u64), K>,
    turns: Turns<K>,
    tickets: u64,
    draining: bool,
    /// How many times a key has become due.
    pub(crate) adds: u64,
    pub(crate) retries: u64,
}

impl<K: QueueKey> QueueState<K> {
    pub(crate) fn new(policy: Policy) -> Self {
        Self { policy, ..Self::default() }
    }

    pub(crate) fn add(&mut self, key: K, add: Add, now: Instant) {
        if self.draining {
            return;
        }
        let item = self.items.entry(key.clone()).or_insert_with(|| {
            Box::new(Item {
                place: Place::Nowhere,
                priority: Priority::Low,
                burst: None,
                cause: None,
                history: None,
            })
        });
        item.note(add.cause);
        item.priority = item.priority.max(add.priority);
        let running = matches!(item.place, Place::Running { .. });
        let backoff = add.version.filter(|_| !running).and_then(|it| item.history.as_ref()?.backoff_for(it));
        if let Some(delay) = add.delay {
            item.history().set_timer(time::after(now, delay));
        } else if let Some(backoff) = backoff {
            item.history().set_timer(backoff);
        } else {
            if running {
                let versions = &mut item.history().versions;
                versions.take_if(|seen| add.version.is_none() || seen.len() >= MAX_VERSIONS);
                if let Some(seen) = versions {
                    seen.extend(add.version);
                }
            }
            item.burst = Some((item.burst.map_or(now, |(first, _)| first), now));
        }
        self.place(key, now);
    }

    /// Forgets a key's failures, because it now names another object.
    pub(crate) fn forget(&mut self, key: &K) {
        if let Some(history) = self.items.get_mut(key).and_then(|item| item.history.as_mut()) {
            (history.failures, history.backoff) = (0, None);
        }
    }

    /// Notes that the running `key` has failed as it would in an outage of the API server.
    pub(crate) fn blame_outage(&mut self, key: &K) {
        if let Some(item) = self.items.get_mut(key) {
            item.history().met_outage = true;
        }
    }

    /// Ends the backoff of those keys, now that the server is back.
    pub(crate) fn end_outage(&mut self, now: Instant) {
        let waiting: Vec<_> = self.timed.values().cloned().collect();
        for key in waiting {
            let history = self.items.get_mut(&key).and_then(|item| item.history.as_mut());
            if let Some(history) =
                history.filter(|it| it.met_outage && it.backoff.is_some() && it.timer.is_some())
            {
                history.set_timer(now);
                self.place(key, now);
            }
        }
    }

    /// Forgets every run that `key` is waiting for.
    pub(crate) fn cancel(&mut self, key: K, now: Instant) {
        if let Some(item) = self.items.get_mut(&key) {
            item.burst = None;
            if let Some(history) = &mut item.history {
                (history.timer, history.backoff, history.failures) = (None, None, 0);
            }
            self.place(key, now);
        }
    }

    /// Moves a key to where its record says that it belongs.
    fn place(&mut self, key: K, now: Instant) {
        let Some(item) = self.items.get_mut(&key) else { return };
        let due = item.due(&self.policy, now);
        let mut due_since = None;
        match item.place {
            Place::Running { .. } => return,
            Place::Due { priority, .. } if due.is_some() && priority == item.priority => return,
            Place::Due { since, priority, ticket } => {
                self.turns.remove(&key, priority, ticket);
                due_since = due.and(Some(since));
            }
            Place::Timed(time, ticket) => drop(self.timed.remove(&(time, ticket))),
            Place::Nowhere => {}
        }
        self.tickets += 1;
        if due_since.is_some() || due.is_some_and(|due| due <= now) {
            self.adds += u64::from(due_since.is_none());
            item.place =
                Place::Due { since: due_since.unwrap_or(now), priority: item.priority, ticket: self.tickets };
            self.turns.insert(key, item.priority, self.tickets);
        } else if let Some(time) = due.or(item.remembers_until(now)) {
            item.place = Place::Timed(time, self.tickets);
            self.timed.insert((time, self.tickets), key);
        } else {
            self.items.remove(&key);
            if self.items.len() < self.items.capacity() / 8 && self.items.capacity() > 256 {
                self.items.shrink_to(self.items.len() * 2);
            }
        }
    }

    fn wake(&mut self, now: Instant) {
        while let Some(first) =
            self.timed.first_entry().filter(|first| first.key().0 <= now && !self.draining)
        {
            let key = first.remove();
            self.place(key, now);
        }
    }

    /// Starts the next key that is due and that `judge` lets run.
    pub(crate) fn pop(&mut self, now: Instant, mut judge: impl FnMut(&K) -> Verdict) -> Option<Started<K>> {
        self.wake(now);
        loop {
            let (key, verdict) = self.turns.pop(&mut judge)?;
            if verdict == Verdict::Drop {
                self.items.remove(&key);
                continue;
            }
            let Some(item) = self.items.get_mut(&key) else { continue };
            let waited = if let Place::Due { since, .. } = item.place {
                now.duration_since(since)
            } else {
                Duration::ZERO
            };
            let history = item.history.get_or_insert_default();
            history.met_outage &= history.failures > 0;
            history.earlier = history.versions.take().unwrap_or_default();
            // A run that an event brings forward does not use up an attempt.
            item.place =
                Place::Running { counts_as_attempt: history.backoff.take().is_none_or(|end| end <= now) };
            (item.burst, history.timer, item.priority, history.versions) =
                (None, None, Priority::Low, Some(Vec::new()));
            if let Some(rate) = self.policy.rate {
                history.full_at = Some(rate.take(history.full_at.unwrap_or(now), now));
            }
            return Some(Started {
                key,
                causes: item.cause.take().into_iter().chain(history.later_causes.drain(..)).collect(),
                waited,
                failures: history.failures,
            });
        }
    }

    /// Ends a run. Returns whether it failed for the last time, and so will not be retried.
    pub(crate) fn finish(&mut self, key: K, ending: Ending, now: Instant) -> bool {
        let Some(item) = self.items.get_mut(&key) else { return false };
        let counts = item.place == Place::Running { counts_as_attempt: true };
        let history = item.history.get_or_insert_default();
        let (seen, mut gave_up) = (history.versions.take(), false);
        let earlier = std::mem::take(&mut history.earlier);
        item.place = Place::Nowhere;
        match ending {
            Ending::Failed { mut wrote, at_least, terminal } if !self.draining => {
                wrote.extend(earlier.into_iter().take(MAX_VERSIONS));
                history.failures = history.failures.saturating_add(counts.into()).max(1);
                gave_up = terminal || history.failures >= self.policy.max_attempts;
                let (first, longest) = self.policy.backoff;
                let backoff =
                    time::after(now, crate::util::backoff(first, history.failures, longest).max(at_least));
                let only_own_events =
                    seen.is_some_and(|seen| seen.iter().all(|version| wrote.contains(version)));
                if item.burst.take_if(|_| only_own_events).is_some() || !gave_up {
                    history.set_timer(backoff);
                }
                (history.backoff, history.versions) = (Some(backoff), Some(wrote));
                if !gave_up {
                    item.priority = item.priority.max(Priority::Normal);
                    item.note(Cause::Retry);
                    self.retries += 1;
                }
            }
            Ending::Again(delay) if !self.draining => {
                history.failures = 0;
                history.set_timer(time::after(now, delay));
                item.priority = item.priority.max(Priority::Normal);
                item.note(Cause::Requeue);
            }
            _ => history.failures = 0,
        }
        self.place(key, now);
        gave_up
    }

    /// Hands the queue to a controller, perhaps after another has drained it.
    pub(crate) fn open(&mut self, policy: Policy) {
        (self.policy, self.draining) = (policy, false);
    }

    /// From now on only keys that are due, or waiting out a debounce, will run.
    pub(crate) fn drain(&mut self, now: Instant) {
        self.policy.debounce = (Duration::ZERO, Duration::ZERO);
        for key in self.timed.values().cloned().collect::<Vec<_>>() {
            self.place(key, now);
        }
        self.draining = true;
    }

    pub(crate) fn abandon_runs(&mut self, now: Instant) {
        let running = self.items.iter().filter(|(_, item)| matches!(item.place, Place::Running { .. }));
        for key in running.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.finish(key, Ending::Again(Duration::ZERO), now);
        }
    }

    /// When [`pop`](Self::pop) may next have something new.
    pub(crate) fn next_wake(&self) -> Option<Instant> {
        self.timed.first_key_value().map(|((time, _), _)| *time).filter(|_| !self.draining)
    }

    /// How many keys are due at each priority, lowest first.
    pub(crate) fn depths(&self) -> [usize; 3] {
        self.turns.lengths()
    }

    /// The keys that are waiting to run, with when each is due.
    pub(crate) fn waiting(&self, now: Instant) -> impl Iterator<Item = (&K, Instant)> {
        self.items.iter().filter_map(move |(key, item)| Some((key, item.due(&self.policy, now)?)))
    }
}

#[cfg(test)]
#[path = "state_tests.rs"]
mod tests;
