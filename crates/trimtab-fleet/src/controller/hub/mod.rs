//! The hub: its watches, and the controllers that share them.

mod approval;
mod extensions;
mod liveness;
mod members;
mod references;

use std::{sync::Arc, time::Duration};

use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use serde::Deserialize;
use trimtab::{Cached, Cluster, Index, Informer, Key, Manager};

use crate::{
    Error,
    api::{
        ControllerDeployment, ControllerInstallation, ControllerRegistration, Reference, Seed, names::GROUP,
    },
    config::HubConfig,
};

/// Short enough that a member never waits long for a fault that has been mended.
const BACKOFF: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(30));

/// Approves joins, keeps each member's rights, places extensions and notices who is lost.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Hub {
    config: HubConfig,
}

impl Hub {
    /// With the default periods.
    pub fn new() -> Self {
        Self::default()
    }

    /// Other periods. A short monitor period finds a loss sooner, and takes a slow network for one.
    pub fn config(mut self, config: HubConfig) -> Self {
        self.config = config;
        self
    }

    /// Adds the component `fleet-hub`. The cluster must have what [`install`](crate::install) lists.
    pub async fn add_to(self, manager: &Manager) -> Result<(), Error> {
        let cluster = manager.cluster();
        refuse_beside_gardener(cluster).await?;
        let identity = super::cluster_identity(cluster).await?;
        let (component, fleet) =
            (manager.component("fleet-hub")?, Arc::new(Fleet::watch(cluster, self.config)?));
        approval::add(&component, &fleet)?;
        members::add(&component, &fleet, identity)?;
        liveness::add(&component, &fleet)?;
        extensions::add(&component, &fleet)?;
        references::add(&component, &fleet)
    }
}

async fn refuse_beside_gardener(cluster: &Cluster) -> Result<(), Error> {
    for api in cluster.select::<APIService>().list().await? {
        if api
            .decode()?
            .spec
            .is_some_and(|spec| spec.group.as_deref() == Some(GROUP) && spec.service.is_some())
        {
            let name = api.key();
            return Err(format!("the APIService {name} serves {GROUP} here, as Gardener does; choose another cluster as the hub").into());
        }
    }
    Ok(())
}

/// The fleet's records.
struct Fleet {
    config: HubConfig,
    seeds: Informer<Seed>,
    registrations: Informer<ControllerRegistration>,
    deployments: Informer<ControllerDeployment>,
    installations: Informer<ControllerInstallation>,
    by_seed: Index<ControllerInstallation>,
    by_registration: Index<ControllerInstallation>,
    by_deployment: Index<ControllerInstallation>,
}

/// An installation without its status.
#[derive(Deserialize)]
struct References {
    spec: crate::api::ControllerInstallationSpec,
}

impl Fleet {
    fn watch(cluster: &Cluster, config: HubConfig) -> trimtab::Result<Self> {
        let installations = cluster.informer::<ControllerInstallation>()?;
        let by = |pick: fn(References) -> Option<Reference>| {
            installations.view::<References>().index(move |it| pick(it).map(|it| it.name)).view()
        };
        Ok(Self {
            config,
            seeds: cluster.informer()?,
            registrations: cluster.informer()?,
            deployments: cluster.informer()?,
            by_seed: by(|it| Some(it.spec.seed_ref)),
            by_registration: by(|it| Some(it.spec.registration_ref)),
            by_deployment: by(|it| it.spec.deployment_ref),
            installations,
        })
    }

    async fn installations_of(&self, seed: &Key) -> trimtab::Result<Vec<ControllerInstallation>> {
        self.by_seed.get(seed.name()).await?.decode()
    }

    /// A mapping to every Seed.
    fn all_seeds<T>(&self) -> impl Fn(&Cached<T>) -> Vec<Key> + use<T> {
        let seeds = self.seeds.clone();
        move |_| seeds.peek_all().map(|all| all.keys().cloned().collect()).unwrap_or_default()
    }

    /// A mapping to the Seeds on which a deployment is installed.
    fn its_seeds(&self) -> impl Fn(&Cached<ControllerDeployment>) -> Vec<Key> + use<> {
        let index = self.by_deployment.clone();
        move |deployment| index.peek(deployment.key().name()).iter().filter_map(seed_of).collect()
    }
}

fn seed_of(installation: &Cached<ControllerInstallation>) -> Option<Key> {
    Some(Key::cluster_scoped(&installation.view::<References>().decode().ok()?.spec.seed_ref.name))
}
