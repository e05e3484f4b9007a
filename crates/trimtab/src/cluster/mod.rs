//! A connection to one cluster, and the informers that it shares.

mod builder;
pub(crate) mod child_sets;
mod discovery;
mod informer;
mod map;
mod registry;
mod select;

use std::sync::{Arc, OnceLock};

use kube::core::DynamicObject;
use parking_lot::Mutex;

pub use self::{
    builder::ClusterBuilder,
    informer::Informer,
    map::{Clusters, Informers},
    select::Selection,
};
use self::{child_sets::Sets, registry::Registry};
use crate::{
    ConfigError, InformerStatus, Kind, Pretend, ResourceType, Result, cache::Command, client::ApiClient,
    install::Declared, util,
};

/// One Kubernetes cluster. Clones share connections and informers.
#[derive(Clone, derive_more::Debug)]
#[debug("Cluster({:?})", self.name())]
pub struct Cluster(Arc<Inner>);

struct Inner {
    api: ApiClient,
    informers: Registry,
    child_sets: Sets,
    /// The name of the first manager that was built on it.
    program: Arc<OnceLock<String>>,
    /// Set if the cluster is offline.
    declared: Option<Mutex<Declared>>,
}

impl Cluster {
    /// The cluster of `KUBECONFIG`, `~/.kube/config` or the pod's service account, with default settings.
    /// As with kubectl, `HTTPS_PROXY` applies to a kubeconfig's server unless `NO_PROXY` names it or it is on loopback.
    pub async fn infer() -> Result<Self, ConfigError> {
        let mut config = kube::Config::infer()
            .await
            .map_err(|error| ConfigError::new("kubeconfig", util::causes(&error)))?;
        if config.cluster_url.host().is_some_and(util::is_loopback) {
            let from = |variable| std::env::var(variable).ok()?.parse::<http::Uri>().ok();
            config
                .proxy_url
                .take_if(|proxy| ["HTTPS_PROXY", "https_proxy"].map(from).contains(&Some(proxy.clone())));
        }
        Self::builder(config).build()
    }

    /// A cluster that is never reached. A manager that is built on it opens no port and cannot run, and gives its
    /// [manifests](crate::Manager::manifests).
    pub fn offline() -> Result<Self, ConfigError> {
        let mut config = kube::Config::new(http::Uri::from_static("http://127.0.0.1:0"));
        config.root_cert = Some(Vec::new());
        Self::builder(config).name("offline").finish(Some(Mutex::default()))
    }

    /// Whether it was made by [`offline`](Self::offline).
    pub fn is_offline(&self) -> bool {
        self.0.declared.is_some()
    }

    /// Notes what the program needs, if the cluster is offline.
    pub(crate) fn declare<T>(&self, note: impl FnOnce(&mut Declared) -> T) -> Option<T> {
        self.0.declared.as_ref().map(|it| note(&mut it.lock()))
    }

    /// The name that errors, metrics and cluster maps know it by.
    pub fn name(&self) -> &str {
        self.api().name()
    }

    /// The namespace of the kubeconfig's context, or of the pod.
    pub fn default_namespace(&self) -> String {
        self.config().default_namespace
    }

    /// The address and credentials in use, for another program that must act as we do. Keep them out of logs.
    pub fn config(&self) -> kube::Config {
        self.api().config()
    }

    /// The shared informer over every `K` in the cluster. [`select`](Self::select) has the options.
    pub fn informer<K: Kind>(&self) -> Result<Informer<K>> {
        self.select::<K>().informer()
    }

    /// Selects objects of `K`, to cache or to read directly from the server.
    pub fn select<K: Kind>(&self) -> Selection<K> {
        let all = Selection::new(self.clone(), ResourceType::of::<K>());
        if K::metadata_api() { all.metadata_only() } else { all }
    }

    /// Selects objects of a resource known only at run time.
    pub fn select_dynamic(&self, resource: ResourceType) -> Selection<DynamicObject> {
        Selection::new(self.clone(), resource)
    }

    /// A kube client on this cluster's connections, for what the runtime does not cover, such as logs.
    /// Its calls have no deadline, retry or lease check, and reads do not wait for its writes.
    pub fn client(&self) -> kube::Client {
        self.api().kube_client()
    }

    /// Switches to new credentials or a new address. Informers reconnect, and relist if the address changed.
    pub fn reconfigure(&self, config: kube::Config) -> Result<(), ConfigError> {
        let moved = self.api().reconfigure(config)?;
        for cache in self.informers().all() {
            cache.command(if moved { Command::Relist } else { Command::CatchUp });
        }
        Ok(())
    }

    /// The status of every running informer.
    pub fn informer_statuses(&self) -> Vec<InformerStatus> {
        self.informers().all().iter().map(|cache| cache.status()).collect()
    }

    /// Simulates a fault in the informers of a resource such as `pods` or `deployments.apps`. `None` clears it.
    pub fn pretend(&self, resource: &str, fault: Option<Pretend>) {
        self.informers().pretend(resource, fault);
    }

    pub(crate) fn stop_informers(&self) {
        self.informers().stop();
        self.api().stop_recovery_checks();
    }

    pub(crate) fn api(&self) -> &ApiClient {
        &self.0.api
    }

    pub(crate) fn informers(&self) -> &Registry {
        &self.0.informers
    }

    pub(crate) fn program(&self) -> &Arc<OnceLock<String>> {
        &self.0.program
    }
}
