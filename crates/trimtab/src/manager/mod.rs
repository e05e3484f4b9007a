//! The manager: it starts controllers, elections and servers, and stops them in order.

mod builder;
mod component;
mod context;
mod elector;
mod probes;
mod scrapers;
mod waiting;

use std::{
    net::SocketAddr,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use prometheus_client::{
    collector::Collector,
    registry::{Metric, Registry},
};
use tokio::net::TcpListener;
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

pub(crate) use self::component::Runnable;
use self::{builder::Settings, scrapers::Scrapers};
pub use self::{
    builder::{ManagerBuilder, Startup},
    component::{Component, ControllerHandle},
    context::Context,
    probes::Probe,
    waiting::Waiting,
};
use crate::{
    Canary, Cluster, Clusters, ConfigError, Diagnostics, Election, Error, ErrorKind, Failure, Leadership,
    Recorder, Result, admission::Admission, install::Declared, observe::Checks,
};

/// Runs controllers on one cluster, with their elections, webhooks, probes and metrics.
///
/// Nothing added to it starts before [`run`](Self::run), and nothing outlives that call.
pub struct Manager {
    core: Arc<Core>,
    main: OnceLock<Component>,
    probes: Option<(TcpListener, SocketAddr)>,
    webhooks: Option<(SocketAddr, StartWebhooks)>,
    _abort: DropGuard,
}

/// Opens the webhook port. The server is behind these closures, so a program without webhooks leaves its code out.
type BindWebhooks = Box<dyn FnOnce() -> Result<(SocketAddr, StartWebhooks), ConfigError> + Send + Sync>;
/// Takes each component's webhooks, and returns the task that serves them until the token is cancelled.
pub(crate) type StartWebhooks = Box<
    dyn FnOnce(&Manager, Admissions, CancellationToken) -> Result<BoxFuture<'static, ()>, ConfigError>
        + Send
        + Sync,
>;
type Admissions = Vec<(String, Admission)>;

/// A group of tasks that are shut down together.
struct Stage {
    /// Graceful.
    stop: CancellationToken,
    /// Immediate.
    abort: CancellationToken,
    tasks: TaskTracker,
}

impl Stage {
    fn new(aborted: &CancellationToken) -> Self {
        Self { stop: CancellationToken::new(), abort: aborted.child_token(), tasks: TaskTracker::new() }
    }

    async fn finish(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

/// What the manager shares with its components and tasks.
struct Core {
    cluster: Cluster,
    settings: Settings,
    diagnostics: Diagnostics,
    recorder: Recorder,
    registry: Mutex<Registry>,
    /// The series that only some scrapers get, if there are any.
    protected_registry: Mutex<Option<Registry>>,
    scrapers: Scrapers,
    liveness: Checks,
    readiness: Checks,
    leaderships: Arc<Mutex<Vec<(String, Leadership)>>>,
    admissions: Mutex<Admissions>,
    /// How many of the controllers that were added before the start have yet to sync.
    unsynced: AtomicUsize,
    waits: Mutex<Vec<Weak<waiting::Declared>>>,
    failure: Mutex<Option<Error>>,
    started: CancellationToken,
    /// Cancelled the shutdown delay before the work stops.
    stopping: CancellationToken,
    /// These stop in this order.
    last_tasks: Stage,
    work: Stage,
    events: Stage,
    leases: Stage,
    webhooks: Stage,
    tasks: Stage,
    probes: Stage,
}

impl Core {
    /// Runs `task` from the manager's start until it ends or the manager is gone.
    fn spawn(&self, stage: &Stage, task: impl Future<Output = ()> + Send + 'static) {
        let started = self.started.clone();
        let task = stage.abort.clone().run_until_cancelled_owned(async move {
            started.cancelled().await;
            task.await;
        });
        stage.tasks.spawn_on(task, self.cluster.api().runtime());
    }

    /// Stops the manager, which returns the first such error.
    fn fail(&self, error: Error) {
        self.failure.lock().get_or_insert(error);
        self.work.stop.cancel();
    }

    fn is_synced(&self) -> bool {
        self.started.is_cancelled() && self.unsynced.load(Ordering::SeqCst) == 0
    }

    fn check_ready(&self) -> Result<(), String> {
        if self.stopping.is_cancelled() { Err("stopping\n".to_owned()) } else { self.readiness.run() }
    }
}

impl Manager {
    /// The cluster that holds its Leases, and that its controllers write to by default.
    pub fn cluster(&self) -> &Cluster {
        &self.core.cluster
    }

    /// The name that it was built with.
    pub fn name(&self) -> &str {
        &self.core.settings.name
    }

    /// What all its parts need. `None` unless its cluster is offline.
    pub(crate) fn declared(&self) -> Option<Result<Declared, ConfigError>> {
        let (mut declared, admissions) =
            (self.cluster().declare(|it| it.clone())?, self.core.admissions.lock());
        if !admissions.is_empty() && declared.webhooks.is_none() {
            return Some(Err(no_webhook_address()));
        }
        declared.note_admissions(self.namespace(), &admissions);
        Some(Ok(declared))
    }

    /// The namespace of its Leases and certificates.
    pub fn namespace(&self) -> &str {
        &self.core.settings.namespace
    }

    /// Where the probes are served, which tells the port if 0 was asked for.
    pub fn probe_address(&self) -> Option<SocketAddr> {
        self.probes.as_ref().map(|(_, address)| *address)
    }

    /// Where the webhooks are served.
    pub fn webhook_address(&self) -> Option<SocketAddr> {
        self.webhooks.as_ref().map(|(address, _)| *address)
    }

    /// The component of a program that has only one. Its Lease has the manager's name.
    pub fn main_component(&self) -> &Component {
        let settings = &self.core.settings;
        self.main.get_or_init(|| {
            Component::new(&self.core, settings.name.clone(), settings.election, &settings.name)
        })
    }

    /// A component with its own Lease, `MANAGER-NAME`, so that components can run in one process or in several.
    pub fn component(&self, name: &str) -> Result<Component, ConfigError> {
        self.named_component(name, self.core.settings.election, None)
    }

    /// A part of the program that elects its leader by a Lease of any name, whatever the manager's election.
    /// Use it to take turns with another program that holds that Lease. One outside the manager's namespace is
    /// written `NAMESPACE/NAME`.
    pub fn component_with_lease(
        &self,
        name: &str,
        lease: &str,
        election: Election,
    ) -> Result<Component, ConfigError> {
        if !lease.splitn(2, '/').all(crate::names::is_dns_subdomain) {
            return Err(ConfigError::new("lease name", format!("{lease:?} is not the name of an object")));
        }
        self.named_component(name, Some(election), Some(lease))
    }

    /// A part of the program that runs, and writes, on every replica at once.
    pub fn component_without_lease(&self, name: &str) -> Result<Component, ConfigError> {
        self.named_component(name, None, None)
    }

    fn named_component(
        &self,
        name: &str,
        election: Option<Election>,
        lease: Option<&str>,
    ) -> Result<Component, ConfigError> {
        let name = format!("{}-{name}", self.core.settings.name);
        builder::check_name("component name", &name)?;
        if self.core.leaderships.lock().iter().any(|(other, _)| *other == name) {
            return Err(ConfigError::new("component name", format!("{name} is taken")));
        }
        Ok(Component::new(&self.core, name.clone(), election, lease.unwrap_or(&name)))
    }

    /// Runs a task on every replica, until the webhooks have stopped. If it fails or panics, the manager stops.
    pub fn spawn(&self, name: &str, task: impl Future<Output = Result<(), Failure>> + Send + 'static) {
        let (core, operation) = (self.core.clone(), format!("run the task {name}"));
        self.core.spawn(&self.core.tasks, async move {
            if let Some(Err(failure)) =
                core.tasks.stop.run_until_cancelled(component::catch_panic(task)).await
            {
                core.fail(Error::new(operation, ErrorKind::Task(failure.error)));
            }
        });
    }

    /// Includes the members of a cluster map in metrics and diagnostics, and stops their informers with ours.
    pub fn track(&self, clusters: &Clusters) {
        self.core.diagnostics.add_clusters(clusters);
    }

    /// Adds a check to `/healthz`. Failing it gets the process restarted, so an outage elsewhere must not.
    pub fn liveness_check(&self, name: &str, check: impl Fn() -> Result<(), String> + Send + Sync + 'static) {
        self.core.liveness.add(name, check);
    }

    /// Adds a check to `/readyz`. Failing it takes the replica's webhooks out of their Service.
    pub fn readiness_check(
        &self,
        name: &str,
        check: impl Fn() -> Result<(), String> + Send + Sync + 'static,
    ) {
        self.core.readiness.add(name, check);
    }

    /// Also serves one probe at an address of its own, under every path, for whatever still looks for it there.
    /// Returns the address, which tells the port if 0 was asked for.
    pub fn serve_probe(&self, probe: Probe, address: SocketAddr) -> Result<SocketAddr, ConfigError> {
        if self.cluster().is_offline() {
            return Ok(address);
        }
        let (listener, address) = crate::server::bind("probe address", address)?;
        self.core.spawn(&self.core.probes, probes::serve(listener, self.core.clone(), probe));
        Ok(address)
    }

    /// A canary that fails liveness when a run that it expects has not come `within` this time.
    /// That time starts again while a watch is failing or stale, or this replica holds none of its Leases.
    pub fn canary(&self, name: &str, within: Duration) -> Canary {
        let (canary, diagnostics) = (Canary::new(within), self.diagnostics());
        let (checked, leaderships) = (canary.clone(), self.core.leaderships.clone());
        self.liveness_check(name, move || {
            let elected = leaderships
                .lock()
                .iter()
                .filter(|(_, it)| it.is_elected())
                .map(|(_, it)| it.term().is_some())
                .max();
            let is_outage =
                || diagnostics.informers().iter().any(|it| it.stale || it.error.is_some() && !it.absent);
            // A late reconcile is expected on a standby, or while a watch is failing.
            checked.check(|| elected == Some(false) || is_outage())
        });
        canary
    }

    /// Adds a [`prometheus_client`] metric to `/metrics`.
    pub fn register_metric(&self, name: &str, help: &str, metric: impl Metric) {
        self.core.registry.lock().register(name, help, metric);
    }

    /// Adds metrics to `/metrics` whose series are worked out at each scrape.
    pub fn register_collector(&self, collector: impl Collector) {
        self.core.registry.lock().register_collector(Box::new(collector));
    }

    /// Adds metrics whose series name tenants or their objects. Only a scraper on loopback gets them, or one whose
    /// bearer token may `get` `/metrics`. Checking a token needs [`rbac::for_metrics`](crate::rbac::for_metrics).
    pub fn register_protected_collector(&self, collector: impl Collector) {
        for rule in crate::rbac::for_metrics() {
            self.grant(None, rule);
        }
        self.core.protected_registry.lock().get_or_insert_default().register_collector(Box::new(collector));
    }

    #[cfg(feature = "webhooks")]
    pub(crate) fn trusts_loopback(&self) -> bool {
        self.core.settings.trusts_loopback
    }

    /// Cancelled at the first step of a stop.
    #[cfg(feature = "webhooks")]
    pub(crate) fn stopping(&self) -> CancellationToken {
        self.core.stopping.clone()
    }

    /// A handle that reads the state of informers and controllers, also while the manager runs.
    pub fn diagnostics(&self) -> Diagnostics {
        self.core.diagnostics.clone()
    }

    /// The full name of each component so far, and whether this replica leads it.
    pub fn leaderships(&self) -> Vec<(String, Leadership)> {
        self.core.leaderships.lock().clone()
    }

    /// Resolves once `/readyz` first passes, or never if the manager stops before that.
    pub fn ready(&self) -> impl Future<Output = ()> + Send + use<> {
        let core = self.core.clone();
        async move {
            core.started.cancelled().await;
            while core.check_ready().is_err() {
                tokio::time::sleep(Duration::from_millis(25)).await;
            }
        }
    }

    /// Runs until SIGTERM or Ctrl-C, then stops as [`run_until`](Self::run_until) does.
    pub async fn run(self) -> Result<()> {
        let signal = shutdown_signal()
            .map_err(|error| Error::new("listen for signals", ErrorKind::Task(error.into())))?;
        self.run_until(signal).await
    }

    /// Runs until `stop`, or until start-up or a task fails.
    ///
    /// After the shutdown delay, runs under way get the grace period to finish, the Leases are released, and the webhooks,
    /// tasks, informers and probes stop, in that order. If runs outlast the grace period they are
    /// cancelled, the Leases are left to run out, and this returns an error.
    pub async fn run_until(mut self, stop: impl Future<Output = ()>) -> Result<()> {
        let core = self.core.clone();
        if core.cluster.is_offline() {
            return Err(Error::new("run the manager", ErrorKind::Invalid("its cluster is offline".into())));
        }
        self.start_servers()
            .map_err(|error| Error::new("start the webhooks", ErrorKind::Task(error.into())))?;
        core.started.cancel();
        core.work.stop.run_until_cancelled(stop).await;
        core.stopping.cancel();
        if !core.settings.shutdown_delay.is_zero() {
            core.work.stop.run_until_cancelled(tokio::time::sleep(core.settings.shutdown_delay)).await;
        }

        let grace = core.settings.shutdown_grace;
        let finishing = async {
            core.last_tasks.finish().await;
            core.work.finish().await;
        };
        if tokio::time::timeout(grace, finishing).await.is_err() {
            core.fail(Error::new("wait for running reconciles", ErrorKind::Timeout(grace)));
            for stage in [&core.last_tasks, &core.work, &core.events, &core.leases] {
                stage.abort.cancel();
            }
        }
        core.events.finish().await;
        core.leases.finish().await;
        core.leaderships.lock().iter().for_each(|(_, leadership)| leadership.end());
        // These read the informers, and a read from one that has stopped is an error.
        core.webhooks.finish().await;
        core.tasks.finish().await;
        core.diagnostics.clusters().iter().for_each(Cluster::stop_informers);
        core.probes.finish().await;
        let failure = core.failure.lock().take();
        failure.map_or(Ok(()), Err)
    }

    fn start_servers(&mut self) -> Result<(), ConfigError> {
        let core = self.core.clone();
        let admissions = std::mem::take(&mut *core.admissions.lock());
        // A conversion webhook that waited for the caches would never be reached, and they need it.
        if admissions.iter().all(|(_, admission)| admission.conversions.is_empty()) {
            let weak = Arc::downgrade(&core);
            self.readiness_check("informers", move || {
                let is_synced = weak.upgrade().is_some_and(|core| core.is_synced());
                if is_synced { Ok(()) } else { Err("not synced yet".to_owned()) }
            });
        }
        if !admissions.is_empty() {
            let (_, start) = self.webhooks.take().ok_or_else(no_webhook_address)?;
            core.spawn(&core.webhooks, start(self, admissions, core.webhooks.stop.clone())?);
        }
        if let Some((listener, _)) = self.probes.take() {
            core.spawn(&core.probes, probes::serve(listener, core.clone(), Probe::All));
        }
        Ok(())
    }
}

fn no_webhook_address() -> ConfigError {
    ConfigError::new("webhook address", "there are webhooks, but no address")
}

/// Resolves at the first SIGTERM or Ctrl-C after this call.
pub fn shutdown_signal() -> std::io::Result<impl Future<Output = ()> + Send> {
    #[cfg(unix)]
    let (mut terminate, mut interrupt) = {
        use tokio::signal::unix::{SignalKind, signal};
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?)
    };
    #[cfg(windows)]
    let (mut terminate, mut interrupt) =
        (tokio::signal::windows::ctrl_shutdown()?, tokio::signal::windows::ctrl_c()?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
