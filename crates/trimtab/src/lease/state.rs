//! The rules of election as pure code: the Lease as last read goes in with the time, and what to write
//! comes out. Times in the record are only for people; expiry runs on our own monotonic clock.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::{api::coordination::v1::LeaseSpec, apimachinery::pkg::apis::meta::v1::MicroTime};
use tokio::time::Instant;

use crate::{Election, time};

pub(crate) struct Candidate {
    identity: String,
    election: Election,
    /// The last record that existed, and when we first saw it so.
    seen: Option<(LeaseSpec, Instant)>,
}

fn holder(record: &LeaseSpec) -> Option<&str> {
    record.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

impl Candidate {
    pub(crate) fn new(identity: String, election: Election) -> Self {
        Self { identity, election, seen: None }
    }

    /// Observes a record. If the Lease is deleted the last record is kept, since its holder may not know yet.
    pub(crate) fn observe(&mut self, record: &LeaseSpec, now: Instant) {
        if self.seen.as_ref().is_none_or(|(seen, _)| seen != record) {
            self.seen = Some((record.clone(), now));
        }
    }

    pub(crate) fn is_holder(&self) -> bool {
        self.holder() == Some(&self.identity)
    }

    pub(crate) fn holder(&self) -> Option<&str> {
        self.seen.as_ref().and_then(|(record, _)| holder(record))
    }

    /// The record to write, or `None` while another's lease stands. `leading` is whether our term is
    /// still running; if it is not, even our own record starts a new one.
    pub(crate) fn claim(&self, leading: bool, now: Instant, clock: Timestamp) -> Option<LeaseSpec> {
        let mut record = LeaseSpec { lease_transitions: Some(0), ..LeaseSpec::default() };
        if let Some((seen, since)) = &self.seen {
            let promised = seen.lease_duration_seconds.and_then(|seconds| u64::try_from(seconds).ok());
            let expiry = time::after(*since, promised.map_or(self.election.lease, Duration::from_secs));
            if holder(seen).is_some() && !self.is_holder() && now < expiry {
                return None;
            }
            record.clone_from(seen);
            if !(leading && self.is_holder()) {
                record.lease_transitions = Some(seen.lease_transitions.unwrap_or(0).saturating_add(1));
                record.acquire_time = None;
            }
        }
        let seconds = self.election.lease.as_millis().div_ceil(1000);
        Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(seconds.try_into().unwrap_or(i32::MAX)),
            acquire_time: record.acquire_time.take().or(Some(MicroTime(clock))),
            renew_time: Some(MicroTime(clock)),
            ..record
        })
    }

    /// The record that frees the Lease, or `None` if it is not ours to free.
    pub(crate) fn release(&self) -> Option<LeaseSpec> {
        let (record, _) = self.seen.as_ref().filter(|_| self.is_holder())?;
        Some(LeaseSpec { holder_identity: None, ..record.clone() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn candidate(name: &str) -> Candidate {
        Candidate::new(name.to_owned(), Election::default())
    }

    fn held_by(name: &str, clock: Timestamp) -> LeaseSpec {
        candidate(name).claim(false, Instant::now(), clock).unwrap()
    }

    #[test]
    fn timings_that_leave_no_margin_are_refused() {
        let election = |lease, renew, retry| Election::new(SECOND * lease, SECOND * renew, SECOND * retry);
        assert_eq!(election(15, 10, 2).unwrap(), Election::default());
        for (lease, renew, retry) in [(10, 10, 2), (15, 12, 10), (15, 10, 0), (100_000, 10, 2)] {
            assert!(election(lease, renew, retry).is_err(), "{lease} {renew} {retry}");
        }
    }

    #[test]
    fn a_held_lease_is_waited_out_from_when_we_saw_it_whatever_its_clock_says() {
        let (start, clock) = (Instant::now(), Timestamp::now());
        for theirs in [clock - SECOND * 36_000, clock + SECOND * 36_000] {
            let mut us = candidate("us");
            us.observe(&held_by("them", theirs), start);
            us.observe(&held_by("them", theirs), start + SECOND * 14);
            assert_eq!(us.claim(false, start + SECOND * 14, clock), None);
            let taken = us.claim(false, start + SECOND * 15, clock).unwrap();
            assert_eq!((holder(&taken), taken.lease_transitions), (Some("us"), Some(1)));
        }
    }

    #[test]
    fn each_renewal_by_the_holder_starts_the_wait_again() {
        let (start, clock, mut us) = (Instant::now(), Timestamp::now(), candidate("us"));
        us.observe(&held_by("them", clock), start);
        us.observe(&held_by("them", clock + SECOND), start + SECOND * 10);
        assert_eq!(us.claim(false, start + SECOND * 24, clock), None);
    }

    #[test]
    fn a_renewal_keeps_the_term_and_a_late_one_starts_the_next() {
        let (now, clock, mut us) = (Instant::now(), Timestamp::now(), candidate("us"));
        us.observe(&held_by("us", clock), now);
        assert_eq!(us.claim(true, now, clock).unwrap().lease_transitions, Some(0));
        assert_eq!(us.claim(false, now, clock).unwrap().lease_transitions, Some(1));
    }

    #[test]
    fn only_the_holder_releases_and_a_released_lease_is_free_at_once() {
        let (now, clock) = (Instant::now(), Timestamp::now());
        let (mut us, mut them) = (candidate("us"), candidate("them"));
        us.observe(&held_by("them", clock), now);
        them.observe(&held_by("them", clock), now);
        assert_eq!(us.release(), None);
        us.observe(&them.release().unwrap(), now);
        assert!(us.claim(false, now, clock).is_some());
    }
}
