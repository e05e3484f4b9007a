//! What one controller is doing and has done, kept for metrics, probes and diagnostics.

use std::{collections::HashMap, sync::Arc, time::Duration};

use itertools::Itertools;
use parking_lot::Mutex;
use prometheus_client::metrics::histogram::Histogram;
use tokio::time::Instant;

use super::runs::{HOT_RUNS, HOT_WINDOW, RunLog};
use crate::{
    ControllerStatus, Informer, KeyStatus, Outcome, Queue, QueueKey, Run,
    client::latency_histogram,
    queue::{Ending, Started},
};

/// Runs by how they ended. Every failure is also in `errors`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Counts {
    pub(super) successes: u64,
    pub(super) requeues: u64,
    pub(super) delayed_requeues: u64,
    pub(super) errors: u64,
    pub(super) terminal_errors: u64,
    pub(super) panics: u64,
    pub(super) timeouts: u64,
    pub(super) hot_loops: u64,
}

pub(crate) struct Snapshot {
    pub(super) status: ControllerStatus,
    pub(super) counts: Counts,
    pub(super) depths: [usize; 3],
    pub(super) adds: u64,
    pub(super) retries: u64,
    pub(super) unfinished: Duration,
    pub(super) stuck: bool,
    pub(super) run_seconds: Histogram,
    pub(super) wait_seconds: Histogram,
}

/// An [`Activity`] without its key type.
pub(crate) trait Inspect: Send + Sync {
    fn name(&self) -> &str;
    fn objects(&self) -> Option<&Informer<()>>;
    fn snapshot(&self) -> Snapshot;
    fn key_status(&self, key: &str) -> Option<KeyStatus>;
}

pub(crate) struct Activity<K> {
    pub(crate) name: Arc<str>,
    objects: Option<Informer<()>>,
    pub(crate) workers: usize,
    pub(crate) timeout: Duration,
    queue: Queue<K>,
    run_seconds: Histogram,
    wait_seconds: Histogram,
    state: Mutex<State<K>>,
}

struct State<K> {
    running: HashMap<K, Instant, foldhash::fast::RandomState>,
    counts: Counts,
    log: RunLog<K>,
}

impl<K: QueueKey> Activity<K> {
    pub(crate) fn new(
        name: Arc<str>,
        objects: Option<Informer<()>>,
        queue: Queue<K>,
        workers: usize,
        timeout: Duration,
    ) -> Self {
        let state = State {
            running: HashMap::default(),
            counts: Counts::default(),
            log: RunLog::new(Instant::now()),
        };
        let (run_seconds, wait_seconds) = (latency_histogram(), latency_histogram());
        Self { name, objects, workers, timeout, queue, run_seconds, wait_seconds, state: Mutex::new(state) }
    }

    pub(crate) fn begin(&self, started: &Started<K>, now: Instant) {
        self.wait_seconds.observe(started.waited.as_secs_f64());
        self.state.lock().running.insert(started.key.clone(), now);
    }

    /// Records a run, and only then lets its key run again.
    pub(crate) fn end(
        &self,
        Started { key, causes, .. }: Started<K>,
        began: Instant,
        outcome: Outcome,
        ending: Ending,
    ) {
        let now = Instant::now();
        let duration = now.duration_since(began);
        self.run_seconds.observe(duration.as_secs_f64());
        let retriable = matches!(outcome, Outcome::Failed(_) | Outcome::Panicked | Outcome::TimedOut);
        let mut state = self.state.lock();
        state.running.remove(&key);
        state.counts.add(&outcome);
        let hot = state.log.count(&key, now).then(|| causes.iter().join("; "));
        state.counts.hot_loops += u64::from(hot.is_some());
        state.log.push(key.clone(), Run { causes, ended: jiff::Timestamp::now(), duration, outcome });
        drop(state);
        if let Some(causes) = hot {
            tracing::warn!(causes, "a hot loop: this key ran {HOT_RUNS} times within {HOT_WINDOW:?}");
        }
        if self.queue.state().finish(key, ending, now) && retriable {
            tracing::warn!("max_attempts is reached; the key is retried at its next event");
        }
    }

    pub(crate) fn abandon_runs(&self) {
        self.state.lock().running.clear();
        self.queue.state().abandon_runs(Instant::now());
    }
}

impl Counts {
    fn add(&mut self, outcome: &Outcome) {
        *match outcome {
            Outcome::Done => &mut self.successes,
            Outcome::Requeued(Duration::ZERO) => &mut self.requeues,
            Outcome::Requeued(_) => &mut self.delayed_requeues,
            _ => &mut self.errors,
        } += 1;
        self.terminal_errors += u64::from(matches!(outcome, Outcome::FailedForGood(_)));
        self.panics += u64::from(*outcome == Outcome::Panicked);
        self.timeouts += u64::from(*outcome == Outcome::TimedOut);
    }
}

impl<K: QueueKey> Inspect for Activity<K> {
    fn name(&self) -> &str {
        &self.name
    }

    fn objects(&self) -> Option<&Informer<()>> {
        self.objects.as_ref()
    }

    fn snapshot(&self) -> Snapshot {
        let queue = self.queue.state();
        let (depths, adds, retries) = (queue.depths(), queue.adds, queue.retries);
        drop(queue);
        let state = self.state.lock();
        let (counts, ages) = (state.counts, state.running.values().map(Instant::elapsed));
        let longest_run = ages.clone().max().unwrap_or_default();
        Snapshot {
            status: ControllerStatus {
                name: self.name.to_string(),
                workers: self.workers,
                running: state.running.len(),
                depth: depths.iter().sum(),
                runs: counts.successes + counts.requeues + counts.delayed_requeues + counts.errors,
                failures: counts.errors,
                longest_run,
            },
            counts,
            depths,
            adds,
            retries,
            unfinished: ages.sum(),
            stuck: longest_run > self.timeout.saturating_mul(2),
            run_seconds: self.run_seconds.clone(),
            wait_seconds: self.wait_seconds.clone(),
        }
    }

    fn key_status(&self, key: &str) -> Option<KeyStatus> {
        let (now, is_it) = (Instant::now(), |other: &K| other.to_string() == key);
        let next_run = self.queue.state().waiting(now).find(|(key, _)| is_it(key)).map(|(_, due)| due - now);
        let state = self.state.lock();
        let running = state.running.iter().find(|(key, _)| is_it(key)).map(|(_, began)| now - *began);
        let runs: Vec<_> =
            state.log.runs.iter().filter(|(key, _)| is_it(key)).map(|(_, run)| run.clone()).collect();
        let known = next_run.is_some() || running.is_some() || !runs.is_empty();
        known.then(|| KeyStatus {
            controller: self.name.to_string(),
            resource: self.objects.as_ref().map(|it| it.resource().clone()),
            runs,
            running,
            next_run,
        })
    }
}
