//! What to check, and when.

use std::collections::BTreeSet;

use derive_more::Deref;
use trimtab::Key;

use super::{AppId, BucketId, GangId, PodId};
use crate::{facts::Text, time::Time};

/// Each handler checks whether anything is due, so a timer whose subject has gone, or whose id is reused, is harmless.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    Bucket(BucketId),
    Placement(PodId),
    Excluded(Key),
    Resize(Key),
    Claim(Key),
    App(AppId),
    Gang(GangId),
    /// The same, for a dialect that cancels its timer.
    Timeout(GangId),
    Window(Text),
    Retry,
    Review,
    Line,
    Quotas,
}

#[derive(Clone, Default, Deref)]
pub struct Timers(BTreeSet<(Time, Timer)>);

impl Timers {
    pub fn set(&mut self, at: Time, timer: Timer) {
        self.0.insert((at, timer));
    }

    /// For a time that may be years away, and a handler that sets its timer again. The timer fires within two hours,
    /// on the hour, so that a subject that has gone leaves none for long and one that stays has only one.
    pub fn set_distant(&mut self, at: Time, timer: Timer, now: Time) {
        const HOUR: i64 = 3_600_000;
        self.set(at.min(Time((now.0 / HOUR + 2).saturating_mul(HOUR))), timer);
    }

    pub fn cancel(&mut self, at: Time, timer: Timer) {
        self.0.remove(&(at, timer));
    }

    pub fn cancel_all(&mut self, timer: &Timer) {
        self.0.retain(|(_, other)| other != timer);
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.0.first().map(|(at, _)| *at)
    }

    pub fn pop_due(&mut self, now: Time) -> Option<Timer> {
        self.next_deadline().filter(|at| *at <= now)?;
        self.0.pop_first().map(|(_, timer)| timer)
    }
}
