//! How long each member has been silent, on the hub's clock alone.
//!
//! `renewTime` is only compared with its last value, so clock skew does not matter. Hub outages do not count.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use tokio::time::Instant;

/// A Lease's `renewTime`, or `None` if there is no Lease.
pub(crate) type Renewal = Option<Timestamp>;

#[derive(Default)]
pub(crate) struct LastSeen {
    /// Each member's last renewal, and when it was first seen.
    members: HashMap<String, (Renewal, Instant)>,
    outage_until: Option<Instant>,
}

impl LastSeen {
    /// Records an observed Lease. Its deletion does not count as a heartbeat.
    pub(crate) fn saw(&mut self, seed: &str, renewal: Renewal, now: Instant) {
        match self.members.get_mut(seed) {
            Some((last, _)) if renewal.is_none() || renewal == *last => {}
            Some(known) => *known = (renewal, now),
            None => drop(self.members.insert(seed.into(), (renewal, now))),
        }
    }

    /// Records that the hub was not leading, or its API server not answering, up to `now`.
    pub(crate) fn note_outage(&mut self, now: Instant) {
        self.outage_until = Some(now);
    }

    pub(crate) fn silence(&mut self, seed: &str, now: Instant) -> Duration {
        self.saw(seed, None, now);
        let heard = self.members.get(seed).map(|(_, seen)| *seen);
        now.saturating_duration_since(heard.max(self.outage_until).unwrap_or(now))
    }

    pub(crate) fn forget(&mut self, seed: &str) {
        self.members.remove(seed);
    }
}
