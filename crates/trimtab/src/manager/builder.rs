//! A manager's settings and their defaults.

use std::{
    net::SocketAddr,
    sync::{Arc, OnceLock, atomic::AtomicUsize},
    time::Duration,
};

use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use tokio_util::sync::CancellationToken;

use super::{BindWebhooks, Core, Manager, Stage, probes::LeaseMetrics, scrapers::Scrapers, waiting};
use crate::{
    Cluster, ConfigError, Diagnostics, Election, Recorder,
    names::is_dns_label,
    observe::{Checks, Exporter},
    server,
};

/// What a manager does when an informer does not sync at startup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Startup {
    /// Lets it retry for the sync timeout, and then stops with its error.
    Wait,
    /// Stops at its first error, other than a 429.
    StopOnError,
    /// Starts without it. Only the keys that it covers wait, until it has synced.
    CarryOn,
}

pub(super) struct Settings {
    pub(super) name: String,
    pub(super) namespace: String,
    pub(super) identity: String,
    pub(super) election: Option<Election>,
    pub(super) startup: Startup,
    pub(super) sync_timeout: Duration,
    pub(super) report_waits_after: Duration,
    pub(super) shutdown_grace: Duration,
    pub(super) shutdown_delay: Duration,
    pub(super) trusts_loopback: bool,
}

/// Builds a [`Manager`].
#[must_use]
pub struct ManagerBuilder {
    cluster: Cluster,
    settings: Settings,
    probe_address: Option<SocketAddr>,
    pub(crate) webhooks: Option<BindWebhooks>,
}

impl Manager {
    /// A builder for a manager. `name` prefixes the names of its Leases, Secrets and Services.
    pub fn builder(name: &str, cluster: &Cluster) -> ManagerBuilder {
        let settings = Settings {
            name: name.to_owned(),
            namespace: cluster.default_namespace(),
            identity: std::env::var("HOSTNAME").unwrap_or_else(|_| name.to_owned()),
            election: Some(Election::default()),
            startup: Startup::Wait,
            sync_timeout: Duration::from_mins(2),
            report_waits_after: Duration::from_secs(30),
            shutdown_grace: Duration::from_secs(25),
            shutdown_delay: Duration::ZERO,
            trusts_loopback: true,
        };
        ManagerBuilder { cluster: cluster.clone(), settings, probe_address: None, webhooks: None }
    }
}

impl ManagerBuilder {
    /// The cluster that it was given.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// The namespace of its Leases and certificates. Default: the cluster's default namespace.
    pub fn namespace(mut self, namespace: &str) -> Self {
        namespace.clone_into(&mut self.settings.namespace);
        self
    }

    /// The timing of leader election, or `None` for no election. Default: [`Election::default`].
    /// Without one, two replicas both write, as they do during a rolling update.
    pub fn election(mut self, election: impl Into<Option<Election>>) -> Self {
        self.settings.election = election.into();
        self
    }

    /// The Lease's `holderIdentity`. Default: `HOSTNAME`. A random suffix makes it unique to this process.
    pub fn identity(mut self, name: &str) -> Self {
        name.clone_into(&mut self.settings.identity);
        self
    }

    /// What to do about a watch that does not sync at the start. Default: [`Startup::Wait`].
    /// Controllers that are added later always use [`Startup::CarryOn`].
    pub fn startup(mut self, startup: Startup) -> Self {
        self.settings.startup = startup;
        self
    }

    /// How long the first lists may take. Default: 2 minutes. Too short, a large cluster never starts.
    pub fn sync_timeout(mut self, timeout: Duration) -> Self {
        self.settings.sync_timeout = timeout;
        self
    }

    /// How long readiness, an informer, a Lease, a controller's first run or a [component](crate::Component::waiting_for)
    /// may be held up before the cause is logged. Default: 30 s. It is logged again at doubling intervals, up to an hour.
    pub fn report_waits_after(mut self, delay: Duration) -> Self {
        self.settings.report_waits_after = delay;
        self
    }

    /// How long reconciles may continue after SIGTERM. Default: 25 s, within a pod's default grace period.
    pub fn shutdown_grace(mut self, grace: Duration) -> Self {
        self.settings.shutdown_grace = grace;
        self
    }

    /// How long the manager goes on after SIGTERM, while it is not ready and writes no webhook configuration. Default: not
    /// at all. An idle manager stops sooner than a Service forgets its pod, so give one with webhooks a few seconds.
    pub fn shutdown_delay(mut self, delay: Duration) -> Self {
        self.settings.shutdown_delay = delay;
        self
    }

    /// Serves `/healthz`, `/readyz` and `/metrics` here, over plain HTTP. Default: nowhere.
    pub fn probe_address(mut self, address: SocketAddr) -> Self {
        self.probe_address = Some(address);
        self
    }

    /// Whether a scraper at 127.0.0.1 or `::1` gets the [protected](Manager::register_protected_collector) series without
    /// a token. Default: yes. Turn it off where others share the loopback interface, as under `hostNetwork`.
    pub fn trust_loopback(mut self, trust: bool) -> Self {
        self.settings.trusts_loopback = trust;
        self
    }

    /// Checks the settings and opens the listening ports.
    pub fn build(self) -> Result<Manager, ConfigError> {
        let Self { cluster, mut settings, probe_address, webhooks } = self;
        check_name("manager name", &settings.name)?;
        check_name("namespace", &settings.namespace)?;
        settings.identity = format!("{}_{:016x}", settings.identity, fastrand::u64(..));
        let runtime = cluster.api().runtime().clone();
        let _entered = runtime.enter();
        let is_online = cluster.declare(|it| it.probe_port = probe_address.map(|it| it.port())).is_none();
        let (probe_address, webhooks) = if is_online { (probe_address, webhooks) } else { (None, None) };
        let probes = probe_address.map(|address| server::bind("probe address", address)).transpose()?;
        let webhooks = webhooks.map(|bind| bind()).transpose()?;

        cluster.program().get_or_init(|| settings.name.clone());
        let aborted = CancellationToken::new();
        let events = Stage::new(&aborted);
        let (recorder, write_events) =
            Recorder::new(cluster.writer_without_lease(), &settings.name, events.stop.clone());
        let (diagnostics, leaderships) = (Diagnostics::new(cluster.clone()), Arc::default());
        let mut registry = Registry::default();
        registry.register_collector(Box::new(Exporter(diagnostics.clone())));
        registry.register_collector(Box::new(LeaseMetrics(Arc::clone(&leaderships))));
        registry.register("trimtab_events_dropped", "Events that were not written", recorder.dropped.clone());
        let (liveness, watched) = (Checks::default(), diagnostics.clone());
        liveness.add("controllers", move || match watched.stuck() {
            Some(stuck) => Err(format!("a run of {} has been stuck for {:?}", stuck.name, stuck.longest_run)),
            None => Ok(()),
        });

        let work = Stage::new(&aborted);
        let core = Arc::new(Core {
            cluster,
            settings,
            diagnostics,
            recorder,
            registry: Mutex::new(registry),
            protected_registry: Mutex::default(),
            scrapers: Scrapers::new(),
            liveness,
            readiness: Checks::default(),
            leaderships,
            admissions: Mutex::default(),
            unsynced: AtomicUsize::new(0),
            waits: Mutex::default(),
            failure: Mutex::default(),
            started: CancellationToken::new(),
            stopping: work.stop.child_token(),
            last_tasks: Stage::new(&aborted),
            work,
            events,
            leases: Stage::new(&aborted),
            webhooks: Stage::new(&aborted),
            tasks: Stage::new(&aborted),
            probes: Stage::new(&aborted),
        });
        core.spawn(&core.events, write_events);
        // It starts at once, since a program can also hang while it adds its components.
        let report = waiting::report(Arc::downgrade(&core), core.settings.report_waits_after);
        let report = core.stopping.clone().run_until_cancelled_owned(report);
        core.tasks.tasks.spawn(aborted.clone().run_until_cancelled_owned(report));
        Ok(Manager { _abort: aborted.drop_guard(), core, main: OnceLock::new(), probes, webhooks })
    }
}

pub(super) fn check_name(setting: &'static str, name: &str) -> Result<(), ConfigError> {
    if is_dns_label(name) {
        return Ok(());
    }
    Err(ConfigError::new(
        setting,
        format!("{name:?} is not a DNS label: use up to 63 lower-case letters, digits and inner dashes"),
    ))
}
