//! Running a controller: taking keys from its queue, a task for each run, and the outcome back in.

use std::{any::Any, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use tokio::{task::JoinSet, time::Instant};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{Controller, Feed, Gate, Reconcile};
use crate::{
    Action, Cause, Component, ConfigError, Context, ControllerHandle, Failure, Manager, Outcome, Priority,
    Queue, QueueKey, Source,
    manager::Runnable,
    observe::{Activity, Inspect},
    queue::{Add, Ending, Started},
    time, write,
};

/// How often keys that the gate holds are looked at again.
const GATE_POLL: Duration = Duration::from_millis(100);

struct Dispatcher<K> {
    reconcile: Reconcile<K>,
    queue: Queue<K>,
    sources: Vec<Source<K>>,
    gate: Gate,
    all_keys: Box<dyn Fn() -> Vec<K> + Send + Sync>,
    resync: Duration,
    drain: bool,
    activity: Arc<Activity<K>>,
}

impl Manager {
    /// Adds a controller to the [main component](Self::main_component).
    pub fn add<K: QueueKey>(&self, controller: Controller<K>) -> Result<ControllerHandle, ConfigError> {
        self.main_component().add(controller)
    }
}

impl Component {
    /// Adds a controller. Its name must be unique among the manager's running controllers.
    pub fn add<K: QueueKey>(&self, controller: Controller<K>) -> Result<ControllerHandle, ConfigError> {
        if let Some(Feed::One(objects)) = controller.primary.get() {
            self.writer().cluster().declare(|it| it.note_controller(objects.handle(), self.name()));
        }
        self.start(Dispatcher::new(controller)?)
    }
}

impl<K: QueueKey> Runnable for Dispatcher<K> {
    fn activity(&self) -> Arc<dyn Inspect> {
        self.activity.clone()
    }

    async fn wait_synced(&self, limit: Duration, stop_on_error: bool) -> crate::Result<()> {
        self.gate.wait_synced(limit, stop_on_error).await
    }

    async fn run(self, component: Component, stop: CancellationToken) {
        let leadership = component.leadership();
        while let Some(term) = stop.run_until_cancelled(leadership.acquired()).await {
            let mut runs = JoinSet::new();
            tokio::select! {
                biased;
                () = leadership.lost(term) => {}
                () = self.lead(&component, &stop, &mut runs) => return,
            }
            runs.shutdown().await;
            self.activity.abandon_runs();
        }
    }
}

impl<K: QueueKey> Dispatcher<K> {
    fn new(controller: Controller<K>) -> Result<Self, ConfigError> {
        controller.check()?;
        let Controller { name, reconcile, queue, sources, all_keys, resync, drain, .. } = controller;
        queue.state().open(controller.policy);
        let gate = Gate { primary: controller.primary.get().cloned(), secondary: controller.secondary };
        let objects = if let Some(Feed::One(it)) = &gate.primary { Some(it.clone()) } else { None };
        let activity =
            Arc::new(Activity::new(name, objects, queue.clone(), controller.workers, controller.timeout));
        Ok(Self { reconcile, queue, sources, gate, all_keys, resync, drain, activity })
    }

    async fn lead(&self, component: &Component, stop: &CancellationToken, runs: &mut JoinSet<()>) {
        // The last leader's final writes may not have reached our caches yet.
        let since = component.leadership().is_elected().then(Instant::now);
        if since.is_some() {
            self.gate.catch_up();
        }
        let mut sources: JoinSet<()> =
            self.sources.iter().map(|source| (source.start)(self.queue.clone())).collect();
        let mut random = fastrand::Rng::new();
        let mut resync_at = time::after(Instant::now(), time::jittered(self.resync, &mut random));
        let mut stopped = std::pin::pin!(stop.cancelled());
        let (mut stopping, mut recoveries) = (false, component.writer().cluster().api().recoveries());
        loop {
            let now = Instant::now();
            if now >= resync_at {
                for key in (self.all_keys)() {
                    self.queue.push(key, Add { priority: Priority::Low, ..Add::because(Cause::Resync) });
                }
                resync_at = time::after(now, time::jittered(self.resync, &mut random));
            }
            let mut wake = None;
            while runs.len() < self.activity.workers && (!stopping || self.drain) {
                let mut queue = self.queue.state();
                let Some(started) = queue.pop(now, |key| self.gate.judge(key, since, now)) else {
                    let held = (queue.depths() != [0; 3]).then(|| now + GATE_POLL);
                    wake = held.into_iter().chain(queue.next_wake()).min();
                    break;
                };
                drop(queue);
                runs.spawn(self.start(started, component, now));
            }
            if stopping && runs.is_empty() {
                return;
            }
            tokio::select! {
                biased;
                () = &mut stopped, if !stopping => {
                    stopping = true;
                    sources.abort_all();
                    self.queue.state().drain(Instant::now());
                }
                Some(_) = runs.join_next() => {}
                () = self.queue.added() => {}
                Ok(()) = recoveries.changed() => self.queue.state().end_outage(Instant::now()),
                Some(Err(error)) = sources.join_next(), if !stopping => {
                    tracing::error!(controller = &*self.activity.name, %error, "a source has stopped");
                }
                () = tokio::time::sleep_until(wake.map_or(resync_at, |wake| wake.min(resync_at))) => {}
            }
        }
    }

    fn start(
        &self,
        started: Started<K>,
        component: &Component,
        now: Instant,
    ) -> impl Future<Output = ()> + use<K> {
        let (reconcile, activity) = (self.reconcile.clone(), self.activity.clone());
        let queue = self.queue.clone();
        let context = Context { component: component.clone(), failures: started.failures };
        // At error level, so that warnings keep the controller and key under any log filter.
        let span = tracing::error_span!("reconcile", controller = &*activity.name, key = %started.key);
        activity.begin(&started, now);
        let run = async move {
            let key = started.key.clone();
            let work = AssertUnwindSafe(async move { reconcile(key, context).await }).catch_unwind();
            let work = tokio::time::timeout_at(time::after(now, activity.timeout), work);
            let (result, wrote) = write::recording_versions(work).await;
            let (outcome, ending) = match result {
                Ok(Ok(Ok(Action::Done))) => (Outcome::Done, Ending::Done),
                Ok(Ok(Ok(Action::RequeueAfter(delay)))) => (Outcome::Requeued(delay), Ending::Again(delay)),
                Ok(Ok(Err(failure))) => {
                    if failure.suggests_outage() {
                        queue.state().blame_outage(&started.key);
                    }
                    failed(&failure, wrote)
                }
                Ok(Err(panic)) => {
                    tracing::error!(panic = panic_message(&*panic), "the reconcile panicked");
                    (Outcome::Panicked, Ending::Failed { wrote, at_least: Duration::ZERO, terminal: false })
                }
                Err(_) => {
                    tracing::error!(timeout = ?activity.timeout, "the reconcile timed out");
                    (Outcome::TimedOut, Ending::Failed { wrote, at_least: Duration::ZERO, terminal: false })
                }
            };
            activity.end(started, now, outcome, ending);
        };
        run.instrument(span)
    }
}

fn failed(failure: &Failure, wrote: Vec<u128>) -> (Outcome, Ending) {
    let (error, terminal) = (failure.to_string(), failure.terminal);
    if failure.api_error().is_some_and(crate::Error::is_conflict) {
        tracing::debug!(error, "the reconcile hit a conflict");
    } else {
        tracing::error!(error, terminal, "the reconcile failed");
    }
    let asked = failure.api_error().and_then(|error| error.kind().retry_after()).unwrap_or_default();
    let at_least = asked.max(failure.at_least);
    (Outcome::failed(error, terminal), Ending::Failed { wrote, at_least, terminal })
}

fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or_default()
}
