//! A part of a program that one Lease governs: its controllers, tasks and webhooks.

use std::{
    panic::AssertUnwindSafe,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures::FutureExt;
use tokio_util::sync::CancellationToken;

use super::{Core, elector::Elector};
use crate::{
    ConfigError, Context, Election, Failure, Key, Leadership, Recorder, Startup, Waiting, Writer,
    observe::Inspect, util,
};

/// The initial and maximum backoff of a failed task.
const TASK_BACKOFF: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(30));

/// Controllers and tasks that run only on the Lease's holder. Cheap to clone. More can be added at run time.
///
/// A standby keeps its informers warm and serves its webhooks. Losing the Lease cancels the work at
/// once, but not the process, which stands for election again.
#[derive(Clone)]
pub struct Component(Arc<Inner>);

struct Inner {
    core: Arc<Core>,
    name: String,
    leadership: Leadership,
    writer: Writer,
    recorder: Recorder,
}

/// A controller, as a component runs it.
pub(crate) trait Runnable: Send + Sync + 'static {
    fn activity(&self) -> Arc<dyn Inspect>;
    fn wait_synced(
        &self,
        limit: Duration,
        stop_on_error: bool,
    ) -> impl Future<Output = crate::Result<()>> + Send;
    /// Runs during each term as leader, until `stop` is cancelled and the reconciles in progress have ended.
    fn run(self, component: Component, stop: CancellationToken) -> impl Future<Output = ()> + Send;
}

/// Stops one controller before its manager does. Dropping it leaves the controller running.
#[derive(Clone, Debug)]
pub struct ControllerHandle {
    stop: CancellationToken,
    stopped: CancellationToken,
}

impl ControllerHandle {
    /// Waits for running reconciles, and releases the controller's informers and name. Awaiting it in one of that
    /// controller's own reconciles deadlocks.
    pub async fn stop(&self) {
        self.stop.cancel();
        self.stopped.cancelled().await;
    }
}

impl Component {
    pub(super) fn new(core: &Arc<Core>, name: String, election: Option<Election>, lease: &str) -> Self {
        let leadership = Leadership::new(election.is_some());
        if let Some(election) = election {
            let (namespace, lease) = lease.split_once('/').unwrap_or((&core.settings.namespace, lease));
            let (key, identity) = (Key::new(namespace, lease), core.settings.identity.clone());
            core.cluster.declare(|it| it.note_lease(&name, &key));
            let elector = Elector::new(core.cluster.clone(), key, identity, election, leadership.clone());
            core.spawn(&core.leases, elector.run(core.leases.stop.clone()));
        }
        core.leaderships.lock().push((name.clone(), leadership.clone()));
        let writer = Writer::new(core.cluster.clone(), Some(leadership.clone()));
        let recorder = core.recorder.with_writer(&writer).with_source(&name);
        Self(Arc::new(Inner { core: core.clone(), name, leadership, writer, recorder }))
    }

    /// Its full name, which by default is also its Lease's.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Whether this replica leads it.
    pub fn leadership(&self) -> &Leadership {
        &self.0.leadership
    }

    /// A writer to the manager's cluster that refuses whenever this replica does not lead.
    pub fn writer(&self) -> &Writer {
        &self.0.writer
    }

    /// Records Events through that writer, with the component's name as their source.
    pub fn recorder(&self) -> &Recorder {
        &self.0.recorder
    }

    /// Says what the component is waiting for, such as `the hub to sign our certificate`, until the result is dropped.
    /// The manager logs that if it [lasts 30 s](crate::ManagerBuilder::report_waits_after). No probe fails.
    pub fn waiting_for(&self, what: &str) -> Waiting {
        Waiting::begin(&self.0.core, &self.0.name, what)
    }

    pub(crate) fn start(&self, controller: impl Runnable) -> Result<ControllerHandle, ConfigError> {
        let (core, activity) = (&self.0.core, controller.activity());
        if !core.diagnostics.add_controller(&activity) {
            return Err(ConfigError::new("controller", format!("the name {} is taken", activity.name())));
        }
        let handle =
            ControllerHandle { stop: core.work.stop.child_token(), stopped: CancellationToken::new() };
        let (component, stop, stopped) =
            (self.clone(), handle.stop.clone(), handle.stopped.clone().drop_guard());
        let awaited = !core.started.is_cancelled() && core.settings.startup != Startup::CarryOn;
        core.unsynced.fetch_add(awaited.into(), Ordering::SeqCst);
        core.spawn(&core.work, async move {
            let _stopped = stopped;
            if awaited {
                component.sync(&controller, &stop).await;
            }
            controller.run(component, stop).await;
        });
        Ok(handle)
    }

    async fn sync(&self, controller: &impl Runnable, stop: &CancellationToken) {
        let core = &self.0.core;
        let synced =
            controller.wait_synced(core.settings.sync_timeout, core.settings.startup == Startup::StopOnError);
        match stop.run_until_cancelled(synced).await {
            Some(Err(error)) => core.fail(error),
            _ => drop(core.unsynced.fetch_sub(1, Ordering::SeqCst)),
        }
    }

    /// Runs a task at the start of each term as leader, and again, with backoff, if it fails or panics.
    /// It is cancelled when the term ends or the manager stops. Unlike a controller, it does not wait
    /// for any informer to catch up.
    pub fn spawn<F>(&self, name: &str, task: impl Fn(Context) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let (component, name, core) = (self.clone(), name.to_owned(), &self.0.core);
        // Boxed, or the nested futures overflow the stack in a debug build.
        let task = move |context| Box::pin(task(context));
        let terms = async move {
            loop {
                let term = component.leadership().acquired().await;
                let attempts = async {
                    let (mut failures, mut recoveries) = (0, component.writer().cluster().api().recoveries());
                    while let Err(error) =
                        catch_panic(async { task(Context { component: component.clone(), failures }).await })
                            .await
                    {
                        tracing::error!(task = name, %error, "a task failed and will be started again");
                        failures = failures.saturating_add(1);
                        let pause = util::backoff(TASK_BACKOFF.0, failures, TASK_BACKOFF.1);
                        let _ = tokio::time::timeout(pause, recoveries.changed()).await;
                    }
                    std::future::pending::<()>().await;
                };
                tokio::select! {
                    biased;
                    () = component.leadership().lost(term) => {}
                    () = attempts => {}
                }
            }
        };
        core.spawn(
            &core.work,
            core.work.stop.clone().run_until_cancelled_owned(terms).map(|_: Option<()>| ()),
        );
    }

    /// Runs a task once as the manager stops, if this replica leads, so that it can store what is only in memory.
    /// Controllers and other tasks run on until it ends. It counts against the grace period, and a failure is logged.
    pub fn before_stop<F>(&self, name: &str, task: impl FnOnce(Context) -> F + Send + 'static)
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let (component, name, core) = (self.clone(), name.to_owned(), &self.0.core);
        let stopping = core.last_tasks.stop.clone();
        core.spawn(&core.last_tasks, async move {
            stopping.cancelled().await;
            if component.leadership().term().is_some()
                && let Err(error) =
                    catch_panic(async { task(Context { component, failures: 0 }).await }).await
            {
                tracing::error!(task = name, %error, "a task failed while the manager was stopping");
            }
        });
    }

    /// Serves and registers these webhooks on every replica. Call it, once or more, before the manager runs.
    #[cfg(feature = "webhooks")]
    pub fn serve(&self, mut admission: crate::webhook::Admission) -> Result<(), ConfigError> {
        if self.0.core.started.is_cancelled() {
            return Err(ConfigError::new("webhooks", "the manager is already running"));
        }
        let mut admissions = self.0.core.admissions.lock();
        for (name, earlier) in admissions.iter_mut().filter(|(name, _)| *name == self.0.name) {
            earlier.absorb(&mut admission, name);
        }
        admissions.push((self.0.name.clone(), admission));
        Ok(())
    }
}

pub(super) async fn catch_panic(task: impl Future<Output = Result<(), Failure>>) -> Result<(), Failure> {
    AssertUnwindSafe(task).catch_unwind().await.unwrap_or_else(|_| Err("it panicked".into()))
}
