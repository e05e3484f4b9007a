//! A connection to one cluster, and the informers that it shares.

mod access;
mod builder;
mod cork;
mod discovery;
mod map;
mod recovery;
pub(crate) mod request;
mod route;
mod select;
mod socket;
mod transport;

use std::{
    collections::HashSet,
    fmt,
    sync::{Arc, OnceLock, atomic::AtomicU32},
};

use kube::core::DynamicObject;
use parking_lot::{Mutex, RwLock};
use tokio::time::Instant;

pub(crate) use self::builder::Settings;
pub use self::{
    builder::ClusterBuilder,
    map::{Clusters, Informers},
    select::Selection,
};
use self::{
    recovery::Recovery,
    transport::{Lane, Transport},
};
use crate::{
    ConfigError, Informer, InformerStatus, Kind, Pretend, ResourceType, Result, Writer,
    cache::{Ask, Registry},
    error::chain,
    observe::ClientMetrics,
    util,
    write::Sets,
};

/// How many different warnings are remembered as logged. Past that, the memory starts again.
const MAX_WARNINGS: usize = 256;

/// One Kubernetes cluster. Clones share connections and informers.
#[derive(Clone)]
pub struct Cluster(Arc<Inner>);

struct Inner {
    settings: Settings,
    user_agent: http::HeaderValue,
    runtime: tokio::runtime::Handle,
    transport: RwLock<Arc<Transport>>,
    informers: Registry,
    child_sets: Sets,
    recovery: Recovery,
    /// The name of the first manager that was built on it.
    program: Arc<OnceLock<String>>,
    /// The server's minor version, or `u32::MAX` if it has not told us.
    minor: AtomicU32,
    minor_asked: tokio::sync::Mutex<Option<Instant>>,
    warnings: Mutex<HashSet<http::HeaderValue>>,
    metrics: ClientMetrics,
}

impl Cluster {
    /// Starts to describe a connection made with `config`.
    pub fn builder(config: kube::Config) -> ClusterBuilder {
        ClusterBuilder::new(config)
    }

    /// The cluster of `KUBECONFIG`, `~/.kube/config` or the pod's service account, with default settings.
    /// As with kubectl, `HTTPS_PROXY` applies to a kubeconfig's server unless `NO_PROXY` names it or it is on loopback.
    pub async fn infer() -> Result<Self, ConfigError> {
        let mut config =
            kube::Config::infer().await.map_err(|error| ConfigError::new("kubeconfig", chain(&error)))?;
        if config.cluster_url.host().is_some_and(util::is_loopback) {
            let from = |variable| std::env::var(variable).ok()?.parse::<http::Uri>().ok();
            config
                .proxy_url
                .take_if(|proxy| ["HTTPS_PROXY", "https_proxy"].map(from).contains(&Some(proxy.clone())));
        }
        Self::builder(config).build()
    }

    /// The name that errors, metrics and cluster maps know it by.
    pub fn name(&self) -> &str {
        &self.0.settings.name
    }

    /// The namespace of the kubeconfig's context, or of the pod.
    pub fn default_namespace(&self) -> String {
        self.transport().config.default_namespace.clone()
    }

    /// The address and credentials in use, for another program that must act as we do. Keep them out of logs.
    pub fn config(&self) -> kube::Config {
        self.transport().config.clone()
    }

    /// The shared informer over every `K` in the cluster. [`select`](Self::select) has the options.
    pub fn informer<K: Kind>(&self) -> Result<Informer<K>> {
        self.select::<K>().informer()
    }

    /// Describes a set of `K`, to cache or to read straight from the server.
    pub fn select<K: Kind>(&self) -> Selection<K> {
        let all = Selection::new(self.clone(), ResourceType::of::<K>());
        if K::metadata_api() { all.metadata_only() } else { all }
    }

    /// Describes a set of objects of a resource known only at run time.
    pub fn select_dynamic(&self, resource: ResourceType) -> Selection<DynamicObject> {
        Selection::new(self.clone(), resource)
    }

    /// A writer for what every replica must write, and for programs with no leader. Controllers get
    /// theirs from their [`Context`](crate::Context), which stops writing when the Lease is lost.
    pub fn writer_without_lease(&self) -> Writer {
        Writer::new(self.clone(), None)
    }

    /// A kube client on this cluster's connections, for what the runtime does not cover, such as logs.
    /// Its calls have no deadline, retry or lease check, and reads do not wait for its writes.
    pub fn client(&self) -> kube::Client {
        let cluster = self.clone();
        let service = tower::service_fn(move |request| {
            let connection = cluster.transport().connection(Lane::Shared);
            async move { connection.send(request).await }
        });
        let _entered = self.0.runtime.enter();
        kube::Client::new(service, self.default_namespace())
    }

    /// Uses new credentials or a new address from now on. Informers keep their objects and reconnect;
    /// at a new address they also list again.
    pub fn reconfigure(&self, config: kube::Config) -> Result<(), ConfigError> {
        let moved = config.cluster_url != self.transport().config.cluster_url;
        let transport = {
            let _entered = self.0.runtime.enter();
            Arc::new(Transport::new(config, self.0.settings.keepalive)?)
        };
        *self.0.transport.write() = transport;
        for cache in self.informers().all() {
            cache.ask(if moved { Ask::Relist } else { Ask::CatchUp });
        }
        Ok(())
    }

    /// How every running informer is doing.
    pub fn informer_statuses(&self) -> Vec<InformerStatus> {
        self.informers().all().iter().map(|cache| cache.status()).collect()
    }

    /// Makes the informers of a resource, named as in `pods` or `deployments.apps`, report a fault that
    /// they do not have, to rehearse what follows from it. `None` ends that.
    pub fn pretend(&self, resource: &str, fault: Option<Pretend>) {
        self.informers().pretend(resource, fault);
    }

    /// Stops every informer for good. A manager does this when its controllers have stopped.
    pub fn stop_informers(&self) {
        self.informers().stop();
        self.0.recovery.stop();
    }

    /// How an error names what it was doing.
    pub(crate) fn describe(&self, verb: &str, resource: &ResourceType, what: impl fmt::Display) -> String {
        let what = what.to_string();
        let space = if what.is_empty() { "" } else { " " };
        format!("{verb} {resource}{space}{what} in cluster {}", self.name())
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.0.settings
    }

    pub(crate) fn informers(&self) -> &Registry {
        &self.0.informers
    }

    pub(crate) fn child_sets(&self) -> &Sets {
        &self.0.child_sets
    }

    pub(crate) fn program(&self) -> &Arc<OnceLock<String>> {
        &self.0.program
    }

    pub(crate) fn metrics(&self) -> &ClientMetrics {
        &self.0.metrics
    }

    pub(crate) fn runtime(&self) -> &tokio::runtime::Handle {
        &self.0.runtime
    }

    pub(crate) fn host(&self) -> String {
        let transport = self.transport();
        transport.config.cluster_url.authority().map(ToString::to_string).unwrap_or_default()
    }

    fn user_agent(&self) -> &http::HeaderValue {
        &self.0.user_agent
    }

    fn transport(&self) -> Arc<Transport> {
        self.0.transport.read().clone()
    }

    /// Reads client certificates and plug-ins again. kube itself follows token files and CA bundles.
    fn reload_credentials(&self) {
        let old = self.transport();
        if !old.claim_reload() {
            return;
        }
        let (inner, keepalive) = (Arc::downgrade(&self.0), self.0.settings.keepalive);
        self.0.runtime.spawn_blocking(move || {
            match (Transport::new(old.config.clone(), keepalive), inner.upgrade()) {
                (Ok(new), Some(inner)) => {
                    let mut current = inner.transport.write();
                    if Arc::ptr_eq(&current, &old) {
                        *current = Arc::new(new);
                    }
                }
                (Err(error), _) => tracing::warn!(%error, "the credentials could not be read again"),
                (_, None) => {}
            }
        });
    }

    fn log_warnings(&self, headers: &http::HeaderMap) {
        for warning in headers.get_all(http::header::WARNING) {
            let mut seen = self.0.warnings.lock();
            if seen.len() >= MAX_WARNINGS {
                seen.clear();
            }
            if seen.insert(warning.clone()) {
                let text = String::from_utf8_lossy(warning.as_bytes());
                tracing::warn!(
                    cluster = self.name(),
                    "the server warns: {}",
                    text.trim_start_matches("299 - ")
                );
            }
        }
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cluster").field(&self.name()).finish()
    }
}
