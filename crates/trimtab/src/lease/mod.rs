//! Leader election through a Lease: [`state`] decides, the manager's elector acts, and [`Leadership`] reports.

pub(crate) mod state;

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use tokio::{sync::watch, time::Instant};

use crate::{ConfigError, Error, time};

/// The timing of leader election.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Election {
    lease: Duration,
    pub(crate) renew_deadline: Duration,
    pub(crate) retry: Duration,
}

impl Default for Election {
    /// 15 s, 10 s and 2 s, as in Kubernetes itself.
    fn default() -> Self {
        Self {
            lease: Duration::from_secs(15),
            renew_deadline: Duration::from_secs(10),
            retry: Duration::from_secs(2),
        }
    }
}

impl Election {
    /// client-go's `LeaseDuration`, `RenewDeadline` and `RetryPeriod`. The leader stops writing `renew_deadline` after
    /// its last renewal.
    ///
    /// Shorter times fail over faster, but lose leadership in shorter outages. Writes in flight have `lease -
    /// renew_deadline` to complete.
    pub fn new(lease: Duration, renew_deadline: Duration, retry: Duration) -> Result<Self, ConfigError> {
        let invalid = |problem: &str| Err(ConfigError::new("election", problem));
        if lease > Duration::from_hours(24) || retry.is_zero() {
            return invalid("the lease must be within a day, and the retry period above zero");
        }
        if lease <= renew_deadline || renew_deadline <= retry.saturating_add(retry / 5) {
            let rule = "lease > renew deadline > 1.2 x retry period";
            return invalid(&format!("{lease:?}, {renew_deadline:?} and {retry:?} break the rule {rule}"));
        }
        Ok(Self { lease, renew_deadline, retry })
    }
}

/// One uninterrupted period as leader.
///
/// Its number rises with each term of the Lease, and can serve an external system as a fencing token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Term {
    number: u32,
    /// Distinguishes terms with the same number, as after the Lease was deleted.
    began: Instant,
}

impl Term {
    /// The Lease's count of transitions, or 0 without an election.
    pub fn number(self) -> u32 {
        self.number
    }
}

/// Whether this replica leads one component. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Leadership(Arc<Shared>);

#[derive(Clone, Debug)]
pub(crate) enum WaitReason {
    NoResponse,
    /// By another replica.
    Held,
    Failed(Error),
}

/// The end of a term by both clocks. The monotonic one stands still while the machine is suspended.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Deadline {
    monotonic: Instant,
    wall: SystemTime,
}

impl Deadline {
    pub(crate) fn after(delay: Duration) -> Self {
        Self { monotonic: Instant::now() + delay, wall: SystemTime::now() + delay }
    }

    fn is_ahead(self) -> bool {
        Instant::now() < self.monotonic && SystemTime::now() < self.wall
    }
}

#[derive(Debug)]
struct Shared {
    /// The term and when it runs out, unless it is renewed.
    held: watch::Sender<Option<(Term, Option<Deadline>)>>,
    wait_reason: Mutex<WaitReason>,
    elected: bool,
    counters: Counters,
}

#[derive(Debug, Default)]
pub(crate) struct Counters {
    pub(crate) refused_writes: Counter,
    pub(crate) slow_renewals: Counter,
}

impl Leadership {
    /// Without an election it is held from the start.
    pub(crate) fn new(elected: bool) -> Self {
        let held = watch::Sender::new((!elected).then(|| (Term { number: 0, began: Instant::now() }, None)));
        let wait_reason = Mutex::new(WaitReason::NoResponse);
        Self(Arc::new(Shared { held, wait_reason, elected, counters: Counters::default() }))
    }

    /// The current term, if this replica leads. It checks the clocks, so it is correct after a suspend.
    pub fn term(&self) -> Option<Term> {
        let (term, until) = (*self.0.held.borrow())?;
        until.is_none_or(Deadline::is_ahead).then_some(term)
    }

    /// Waits until this replica leads.
    pub async fn acquired(&self) -> Term {
        let mut changes = self.0.held.subscribe();
        loop {
            if let Some(term) = self.term() {
                return term;
            }
            let _ = changes.changed().await;
        }
    }

    /// Waits until `term` is over.
    pub async fn lost(&self, term: Term) {
        let mut changes = self.0.held.subscribe();
        while self.term() == Some(term) {
            let until = changes.borrow().and_then(|(_, until)| Some(until?.monotonic));
            tokio::select! {
                _ = changes.changed() => {}
                () = time::sleep_until(until) => {}
            }
        }
    }

    pub(crate) fn is_elected(&self) -> bool {
        self.0.elected
    }

    pub(crate) fn wait_reason(&self) -> Option<WaitReason> {
        (self.is_elected() && self.term().is_none()).then(|| self.0.wait_reason.lock().clone())
    }

    /// Whether a write may be sent now. One that may not is counted.
    pub(crate) fn admit_write(&self) -> bool {
        let leads = self.term().is_some();
        self.counters().refused_writes.inc_by(u64::from(!leads));
        leads
    }

    pub(crate) fn set_wait_reason(&self, wait_reason: WaitReason) {
        *self.0.wait_reason.lock() = wait_reason;
    }

    pub(crate) fn counters(&self) -> &Counters {
        &self.0.counters
    }

    /// Extends the current term, or starts a new one if it has expired.
    pub(crate) fn hold(&self, number: u32, until: Deadline) {
        self.0.held.send_modify(|held| {
            let now = Instant::now();
            let running =
                held.filter(|(term, end)| term.number == number && end.is_some_and(Deadline::is_ahead));
            *held = Some((running.map_or(Term { number, began: now }, |(term, _)| term), Some(until)));
        });
    }

    pub(crate) fn end(&self) {
        self.0.held.send_replace(None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_term_that_ran_out_while_the_machine_was_suspended_is_over() {
        let (leadership, deadline) = (Leadership::new(true), Deadline::after(Duration::from_hours(1)));
        leadership.hold(1, deadline);
        assert!(leadership.admit_write());
        leadership.hold(1, Deadline { wall: SystemTime::now(), ..deadline });
        assert!(!leadership.admit_write());
    }
}
