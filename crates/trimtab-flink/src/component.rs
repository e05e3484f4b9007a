//! The component's options, and its wiring into a manager.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::Path,
    sync::Arc,
};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::Value;
use tokio::sync::watch;
use trimtab::{Cluster, Component, Election, Key, Manager, ManagerBuilder, Probe, Startup};

use crate::{
    Error, Listener, Mutator, Validator, admission,
    api::Kind,
    config::{options, settings::Settings},
    controller::{Operator, canary},
    files::Files,
    metrics::{Metrics, RequestCount},
    plugins::Plugins,
    rest::Clients,
};

/// The Flink operator. Every replica must be given the same options.
#[derive(Clone, Default)]
#[must_use]
pub struct Flink {
    files: Files,
    rest_proxy: Option<String>,
    without_webhooks: bool,
    watches_all_pods: bool,
    plugins: Plugins,
}

impl Flink {
    /// The default options, and no configuration file.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads `flink-conf.yaml` or `config.yaml` from each folder, and follows their edits. Clusters get its
    /// `log4j-console.properties` and `logback-console.xml`. Later folders win. Of a
    /// folder with both, the one that has all the lines of the other is read; if neither has, that is an error.
    pub async fn folders(mut self, folders: &[impl AsRef<Path>]) -> Result<Self, Error> {
        let base = std::mem::take(&mut self.files.base);
        self.files = Files::open(folders).await?;
        self.files.base = base;
        self.files.settings().map(|_| self)
    }

    /// Reaches JobManagers through this HTTP proxy, from outside the cluster. Default: directly, by their Services.
    pub fn rest_proxy(mut self, url: impl Into<String>) -> Self {
        self.rest_proxy = Some(url.into());
        self
    }

    /// Whether Trimtab's scheduler places each cluster as a gang, unless a file or the resource sets
    /// `kubernetes.operator.gang-scheduling.enabled`. Default: no.
    pub fn gangs(mut self, gangs: bool) -> Self {
        self.files.base.set(options::GANG.key, gangs);
        self
    }

    /// Whether to serve webhooks. Default: yes. Without them a bad spec is stored, and refused only in its status.
    pub fn webhooks(mut self, serve: bool) -> Self {
        self.without_webhooks = !serve;
        self
    }

    /// Whether to watch every pod of the cluster. Where another component of the manager does, as the scheduler does,
    /// the two then share one watch. Elsewhere it costs the memory of all pods, and needs the right to watch them.
    /// Default: no, only the JobManagers in the watched namespaces.
    pub fn watch_all_pods(mut self, all: bool) -> Self {
        self.watches_all_pods = all;
        self
    }

    /// Adds a rule, after those added before.
    pub fn validator(mut self, validator: impl Validator) -> Self {
        self.plugins.validators.push(Arc::new(validator));
        self
    }

    /// Adds an edit, after those added before.
    pub fn mutator(mut self, mutator: impl Mutator) -> Self {
        self.plugins.mutators.push(Arc::new(mutator));
        self
    }

    /// Adds a listener.
    pub fn listener(mut self, listener: impl Listener) -> Self {
        self.plugins.listeners.push(Arc::new(listener));
        self
    }

    /// Gives a manager the keys that concern the whole process. Those that the files do not set leave it as it is,
    /// unless this is the manager's `only` component.
    pub fn configure(&self, mut builder: ManagerBuilder, only: bool) -> Result<ManagerBuilder, Error> {
        let settings = self.files.settings()?;
        if only || settings.text(options::TERMINATION_TIMEOUT.key).is_some() {
            builder = builder.shutdown_grace(settings.get(options::TERMINATION_TIMEOUT));
        }
        if only || settings.text(options::STOP_ON_INFORMER_ERROR.key).is_some() {
            builder = builder.startup(if settings.get(options::STOP_ON_INFORMER_ERROR) {
                Startup::StopOnError
            } else {
                Startup::CarryOn
            });
        }
        Ok(builder)
    }

    /// Adds the component `flink` to a manager that is not running yet.
    pub async fn add_to(self, manager: &Manager) -> Result<(), Error> {
        self.start(manager).await.map(drop)
    }

    pub(crate) async fn start(mut self, manager: &Manager) -> Result<Arc<Operator>, Error> {
        let settings = Arc::new(self.files.settings()?);
        check_definitions(manager.cluster()).await?;
        self.plugins.add_endpoints(&settings).map_err(Error::Configuration)?;
        let clients = Clients::new(self.rest_proxy.as_deref())
            .map_err(|cause| Error::Configuration(format!("the REST proxy: {cause}")))?;
        let (component, (current, followed)) =
            (component(manager, &settings)?, watch::channel(settings.clone()));
        let operator = Arc::new(Operator::new(
            manager,
            followed,
            self.plugins,
            clients,
            self.files.folders.clone(),
            self.watches_all_pods,
        )?);
        operator.add_controllers(&component)?;
        if self.without_webhooks {
            component.spawn("flink-unregister", admission::unregister);
        } else {
            admission::add(&component, &operator, &manager.cluster().username().await?)?;
        }
        let raising = operator.clone();
        component.spawn("flink-canaries", move |context| {
            raising.forget_absent();
            canary::raise(raising.clone(), context)
        });

        let health_port = settings.get(options::HEALTH_PORT).filter(|_| settings.get(options::HEALTH_PROBE));
        for (probe, port) in
            [(Probe::Health, health_port), (Probe::Metrics, settings.get(options::METRICS_PORT))]
        {
            let host = manager.probe_address().map_or(Ipv4Addr::UNSPECIFIED.into(), |it| it.ip());
            port.map(|port| manager.serve_probe(probe, SocketAddr::new(host, port))).transpose()?;
        }
        let leadership = component.leadership().clone();
        if settings.get(options::CLIENT_METRICS) {
            manager.register_collector(RequestCount(manager.diagnostics()));
        }
        if settings.get(options::RESOURCE_METRICS) {
            manager.register_protected_collector(Metrics {
                statistics: operator.statistics.clone(),
                leadership,
            });
        }
        manager.register_metric(
            "trimtab_flink_news_dropped",
            "Notifications dropped for a slow listener",
            operator.listeners.dropped.clone(),
        );

        warn_of_unsupported_keys(&settings);
        if settings.get(options::DYNAMIC_CONFIG) {
            manager.spawn("flink-configuration", follow(self.files, current, operator.clone()));
        }
        Ok(operator)
    }
}

/// With the Java operator's Lease, the two can run side by side while one takes over from the other.
fn component(manager: &Manager, settings: &Settings) -> Result<Component, Error> {
    if !settings.get(options::ELECTION) {
        return Ok(manager.component("flink")?);
    }
    let missing =
        || Error::Configuration(format!("{} needs {}", options::ELECTION.key, options::LEASE_NAME.key));
    let [lease, deadline, retry] =
        [options::LEASE_DURATION, options::RENEW_DEADLINE, options::RETRY_PERIOD].map(|it| settings.get(it));
    Ok(manager.component_with_lease(
        "flink",
        settings.text(options::LEASE_NAME.key).ok_or_else(missing)?,
        Election::new(lease, deadline, retry)?,
    )?)
}

async fn check_definitions(cluster: &Cluster) -> Result<(), Error> {
    const FIELD: &str =
        "/schema/openAPIV3Schema/properties/status/properties/jobStatus/properties/upgradeSavepointPath";
    for kind in [Kind::Deployment, Kind::SessionJob] {
        let name = kind.resource().to_string();
        let crd = cluster
            .select::<CustomResourceDefinition>()
            .view::<Value>()
            .get(&Key::cluster_scoped(&name))
            .await?;
        let versions = crd.as_ref().and_then(|it| it["spec"]["versions"].as_array());
        if versions
            .is_some_and(|all| all.iter().any(|it| it["name"] == "v1beta1" && it.pointer(FIELD).is_none()))
        {
            return Err(Error::OldDefinition(name));
        }
    }
    Ok(())
}

fn warn_of_unsupported_keys(settings: &Settings) {
    for key in settings.unsupported_keys() {
        tracing::warn!(key, "this key of the Flink operator's configuration has no effect");
    }
}

async fn follow(
    mut files: Files,
    current: watch::Sender<Arc<Settings>>,
    operator: Arc<Operator>,
) -> Result<(), trimtab::Failure> {
    loop {
        files.changed().await;
        let settings = files.settings()?;
        warn_of_unsupported_keys(&settings);
        if settings.get(options::DYNAMIC_NAMESPACES) {
            settings
                .namespaces()
                .map_or_else(|| operator.scope.set_all(), |names| operator.scope.set_namespaces(names));
            operator.forget_absent();
        }
        current.send_replace(Arc::new(settings));
    }
}
