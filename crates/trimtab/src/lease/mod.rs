//! Leader election through a Lease: [`state`] decides, [`elector`] acts, and [`Leadership`] tells the rest.

mod elector;
mod state;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use tokio::{sync::watch, time::Instant};

pub(crate) use self::elector::Elector;
use crate::{ConfigError, time};

/// The timing of leader election.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Election {
    lease: Duration,
    renew_deadline: Duration,
    retry: Duration,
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
    /// Others wait `lease` for a silent leader, which stops writing `renew_deadline` after its last
    /// renewal and renews every `retry`.
    ///
    /// Shorter times hand over sooner after a crash, and depose a leader over a shorter hiccup. The gap
    /// between the first two is what a write already under way has in which to land.
    pub fn new(lease: Duration, renew_deadline: Duration, retry: Duration) -> Result<Self, ConfigError> {
        if lease > Duration::from_hours(24) || retry.is_zero() {
            return Err(ConfigError::new(
                "election",
                "the lease must be within a day, and the retry period above zero",
            ));
        }
        if lease <= renew_deadline || renew_deadline <= retry.saturating_add(retry / 5) {
            let rule = "lease > renew deadline > 1.2 x retry period";
            return Err(ConfigError::new(
                "election",
                format!("{lease:?}, {renew_deadline:?} and {retry:?} break the rule {rule}"),
            ));
        }
        Ok(Self { lease, renew_deadline, retry })
    }
}

/// One unbroken time as leader.
///
/// Its number is higher than that of any earlier term of the same Lease. Kubernetes cannot refuse a
/// deposed leader's write that is already on its way, but an outside system that is given the number can.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Term {
    number: u32,
    /// Tells apart terms with one number, which a Lease that was deleted can give.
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

#[derive(Debug)]
struct Shared {
    /// The term and when it runs out, unless it is renewed.
    held: watch::Sender<Option<(Term, Option<Instant>)>>,
    elected: bool,
    refused_writes: AtomicU64,
    slow_renewals: AtomicU64,
}

impl Leadership {
    /// Without an election it is held from the start.
    pub(crate) fn new(elected: bool) -> Self {
        let held = watch::Sender::new((!elected).then(|| (Term { number: 0, began: Instant::now() }, None)));
        Self(Arc::new(Shared {
            held,
            elected,
            refused_writes: AtomicU64::new(0),
            slow_renewals: AtomicU64::new(0),
        }))
    }

    /// The present term, if this replica leads. It reads the clock, so it is right even in a process
    /// that has just woken from a pause.
    pub fn term(&self) -> Option<Term> {
        let (term, until) = (*self.0.held.borrow())?;
        until.is_none_or(|until| Instant::now() < until).then_some(term)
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
            let until = changes.borrow().and_then(|(_, until)| until);
            tokio::select! {
                _ = changes.changed() => {}
                () = time::sleep_until(until) => {}
            }
        }
    }

    pub(crate) fn is_elected(&self) -> bool {
        self.0.elected
    }

    /// Whether a write may be sent now. One that may not is counted.
    pub(crate) fn admit_write(&self) -> bool {
        let leads = self.term().is_some();
        self.0.refused_writes.fetch_add(u64::from(!leads), Ordering::Relaxed);
        leads
    }

    pub(crate) fn refused_writes(&self) -> u64 {
        self.0.refused_writes.load(Ordering::Relaxed)
    }

    pub(crate) fn slow_renewals(&self) -> u64 {
        self.0.slow_renewals.load(Ordering::Relaxed)
    }

    /// Extends the present term. One that has run out is never revived: a new one begins.
    fn hold(&self, number: u32, until: Instant) {
        self.0.held.send_modify(|held| {
            let now = Instant::now();
            let running =
                held.filter(|(term, end)| term.number == number && end.is_some_and(|end| now < end));
            *held = Some((running.map_or(Term { number, began: now }, |(term, _)| term), Some(until)));
        });
    }

    pub(crate) fn end(&self) {
        self.0.held.send_replace(None);
    }
}
