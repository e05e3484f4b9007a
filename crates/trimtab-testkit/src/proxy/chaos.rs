//! Seeded chaos, as two pure schedules: what happens to the Nth request, and what to do to open watches when.

use std::time::Duration;

use fastrand::Rng;

use super::{After, Fault, Match, Verb, fault::Flow};

/// Random faults that replay from a seed, for [`FaultProxy::chaos`](crate::FaultProxy::chaos).
///
/// The seed fixes the fault for the Nth request, given its verb, and the order and timing of what is done to
/// open watches. It cannot fix the order in which a concurrent client sends its requests.
#[derive(Clone)]
#[must_use]
pub struct Chaos {
    pub(super) seed: u64,
    pub(super) rate: f64,
    pub(super) requests: Match,
    pace: Duration,
}

impl Chaos {
    /// Dropped requests, 429s, 500s, delays, cut bodies, lost replies and expired versions; and open watches
    /// that are cut, ended, expired, frozen and thawed.
    pub fn new(seed: u64) -> Self {
        Self { seed, rate: 0.25, requests: Match::any(), pace: Duration::from_millis(250) }
    }

    /// Spares all other requests and watches.
    pub fn only(mut self, requests: Match) -> Self {
        self.requests = requests;
        self
    }

    /// The share of requests that get a fault; 0.25 by default.
    pub fn rate(mut self, share: f64) -> Self {
        self.rate = share;
        self
    }

    /// The mean time between two faults on open watches; 250 ms by default, from 1 ms to an hour.
    pub fn pace(mut self, mean: Duration) -> Self {
        self.pace = mean.clamp(Duration::from_millis(1), Duration::from_hours(1));
        self
    }

    pub(super) fn watch_faults(&self) -> impl Iterator<Item = WatchFault> + use<> {
        let (mut rng, pace) = (Rng::with_seed(self.seed), self.pace);
        let flows = [Flow::Cut, Flow::Ended, Flow::Expired, Flow::Frozen, Flow::Open];
        std::iter::repeat_with(move || WatchFault {
            after: pace.mul_f64(2.0 * rng.f64()),
            flow: flows[usize::from(rng.u8(..5))],
            index: rng.u16(..).into(),
        })
    }
}

/// One fault on one open watch.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct WatchFault {
    pub(super) after: Duration,
    pub(super) flow: Flow,
    /// Taken modulo the number of open watches.
    pub(super) index: usize,
}

/// The fault for request number `turn`, which no other request's outcome affects.
pub(super) fn fault(seed: u64, rate: f64, turn: usize, verb: Verb) -> Option<Fault> {
    let mut rng = Rng::with_seed(Rng::with_seed(seed).u64(..).wrapping_add(turn as u64)).fork();
    (rng.f64() < rate).then(|| match (rng.u8(..7), verb) {
        (0, _) => Fault::drop_request(),
        (1, _) => Fault::status(429),
        (2, _) => Fault::status(500),
        (3, _) => Fault::delay(Duration::from_millis(rng.u64(..200))),
        (4, _) => Fault::cut_after(After::Bytes(rng.u16(..2000).into())),
        (5, Verb::Watch) => Fault::status(410),
        (_, Verb::Watch) => Fault::error_event(410),
        _ => Fault::lose_reply(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_fixes_what_happens_to_open_watches() {
        let watch_faults = |seed| Chaos::new(seed).watch_faults().take(50).collect::<Vec<_>>();
        assert_eq!(watch_faults(1), watch_faults(1));
        assert_ne!(watch_faults(1), watch_faults(2));
    }

    #[test]
    fn the_rate_is_the_share_of_requests_hit() {
        let hit = (0..4000).filter_map(|turn| fault(7, 0.25, turn, Verb::Get)).count();
        assert!((900..1100).contains(&hit), "{hit}");
    }
}
