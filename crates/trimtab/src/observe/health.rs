//! The named checks behind a probe, and the canary that feeds one.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

type Check = Arc<dyn Fn() -> Result<(), String> + Send + Sync>;

#[derive(Default)]
pub(crate) struct Checks(Mutex<Vec<(String, Check)>>);

impl Checks {
    pub(crate) fn add(&self, name: &str, check: impl Fn() -> Result<(), String> + Send + Sync + 'static) {
        self.0.lock().push((name.to_owned(), Arc::new(check)));
    }

    pub(crate) fn failures(&self) -> Vec<String> {
        let checks = self.0.lock().clone();
        checks.iter().filter_map(|(name, check)| Some(format!("{name}: {}", check().err()?))).collect()
    }

    /// Runs every check. The error has a line for each that failed.
    pub(crate) fn run(&self) -> Result<(), String> {
        let failures = self.failures();
        if failures.is_empty() { Ok(()) } else { Err(failures.join("\n") + "\n") }
    }
}

/// Proves that changes still reach a reconciler. Made by [`Manager::canary`](crate::Manager::canary).
///
/// Call [`expect`](Self::expect) after a write that should cause a run has succeeded, and
/// [`seen`](Self::seen) in that run. Liveness fails while an expected run is overdue. An outage of the
/// API server fails the write instead, and so does not fail liveness.
#[derive(Clone, Debug)]
pub struct Canary {
    within: Duration,
    state: Arc<Mutex<CanaryState>>,
}

#[derive(Debug, Default)]
struct CanaryState {
    /// The version that is awaited, and since when.
    expected: Option<(String, Instant)>,
    /// The run may come before the write's reply does.
    last_seen: Option<String>,
}

impl Canary {
    pub(crate) fn new(within: Duration) -> Self {
        Self { within, state: Arc::default() }
    }

    /// A run should now see `token`, such as the resourceVersion just written.
    pub fn expect(&self, token: &str) {
        let mut state = self.state.lock();
        if state.last_seen.as_deref() != Some(token) {
            let since = state.expected.take().map_or_else(Instant::now, |(_, since)| since);
            state.expected = Some((token.to_owned(), since));
        }
    }

    /// A run has seen `token`. Any run shows that the reconciler is alive.
    pub fn seen(&self, token: &str) {
        *self.state.lock() = CanaryState { expected: None, last_seen: Some(token.to_owned()) };
    }

    /// If `excused`, an overdue reconcile's deadline restarts.
    pub(crate) fn check(&self, excused: impl FnOnce() -> bool) -> Result<(), String> {
        match &mut self.state.lock().expected {
            Some((token, since)) if since.elapsed() > self.within => {
                if excused() {
                    *since = Instant::now();
                    return Ok(());
                }
                Err(format!("no run has seen {token} within {:?}", self.within))
            }
            _ => Ok(()),
        }
    }
}
