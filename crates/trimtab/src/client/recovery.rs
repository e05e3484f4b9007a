//! Detects the end of an API server outage, so that watches and reconciles in backoff retry at once.
//!
//! One task polls `/readyz` on behalf of all failing watches.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};
use tokio_util::task::AbortOnDropHandle;

use super::{ApiClient, Inner, request::Call};
use crate::time::{self, Rate};

const CHECK_PERIOD: Duration = Duration::from_millis(750);
const CHECK_TIMEOUT: Duration = Duration::from_secs(2);
/// Limits how often a flapping server can reset the watches' backoff.
const RECOVERIES: Rate = Rate { burst: 4, interval: Duration::from_secs(30) };

pub(super) struct Recovery {
    recovered: watch::Sender<()>,
    state: Mutex<State>,
}

struct State {
    checker: Option<AbortOnDropHandle<()>>,
    last_failure: Instant,
    /// When the bucket of [`RECOVERIES`] is full again.
    full_at: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Answer {
    Down,
    /// A server that has not loaded its RBAC roles answers 403, and some proxies always do.
    Refused,
    Ready,
}

impl Recovery {
    pub(super) fn new() -> Self {
        let now = Instant::now();
        Self {
            recovered: watch::Sender::default(),
            state: Mutex::new(State { checker: None, last_failure: now, full_at: now }),
        }
    }

    fn announce(&self) -> bool {
        let (mut state, now) = (self.state.lock(), Instant::now());
        let is_allowed = RECOVERIES.next(state.full_at, now) <= now;
        if is_allowed {
            state.full_at = RECOVERIES.take(state.full_at, now);
            self.recovered.send_replace(());
        }
        is_allowed
    }
}

impl ApiClient {
    pub(crate) fn stop_recovery_checks(&self) {
        self.0.recovery.state.lock().checker = None;
    }

    /// Changes each time that the server is back from an outage.
    pub(crate) fn recoveries(&self) -> watch::Receiver<()> {
        self.0.recovery.recovered.subscribe()
    }

    /// Starts polling for recovery, after a watch error that suggests an outage.
    pub(crate) fn suspect_outage(&self) {
        let mut state = self.0.recovery.state.lock();
        state.last_failure = Instant::now();
        if state.checker.as_ref().is_none_or(AbortOnDropHandle::is_finished) {
            let checker = self.runtime().spawn(check_until_ready(Arc::downgrade(&self.0)));
            state.checker = Some(AbortOnDropHandle::new(checker));
        }
    }

    async fn check(&self) -> Answer {
        let mut call = Call::get("/readyz".to_owned(), "*/*");
        call.timeout = Some(CHECK_TIMEOUT);
        match self.open(&call).await {
            Ok(_) => Answer::Ready,
            Err(error) if error.suggests_outage() => Answer::Down,
            Err(_) => Answer::Refused,
        }
    }

    /// Whether a watch may still be waiting for its next attempt.
    fn has_failing_watch(&self) -> bool {
        let longest = self.settings().watch_backoff.1 + self.settings().request_timeout;
        self.0.recovery.state.lock().last_failure.elapsed() <= longest
    }
}

async fn check_until_ready(api: Weak<Inner>) {
    let (mut random, mut last) = (fastrand::Rng::new(), None);
    while let Some(api) = api.upgrade().map(ApiClient).filter(ApiClient::has_failing_watch) {
        let answer = api.check().await;
        match last {
            // The server is up, so the error was specific to the watch.
            None if answer != Answer::Down => return,
            Some(last) if answer > last && api.0.recovery.announce() => {
                tracing::info!(cluster = api.name(), "the API server is reachable again");
            }
            _ => {}
        }
        if answer == Answer::Ready {
            return;
        }
        last = Some(answer);
        drop(api);
        tokio::time::sleep(time::jittered(CHECK_PERIOD, &mut random)).await;
    }
}
