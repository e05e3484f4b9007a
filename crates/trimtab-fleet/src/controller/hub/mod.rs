//! The hub: its watches, and the controllers that share them.

mod approval;
mod deliveries;
mod extensions;
mod liveness;
mod members;
mod references;
mod revisions;
mod rollouts;

use std::{sync::Arc, time::Duration};

use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use serde::Deserialize;
use trimtab::{Cached, Cluster, Controller, Index, Informer, Key, Manager};

use self::revisions::Revisions;
use crate::{
    Error,
    api::{
        ControllerDeployment, ControllerInstallation, ControllerRegistration, Reference, Seed,
        names::{EXTENSION, GROUP},
    },
    config::HubConfig,
};

/// The first and the maximum backoff, short so that members recover soon after a fault is fixed.
const BACKOFF: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(30));

/// Approves joins, manages members' RBAC, places and rolls out extensions, and detects lost members.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Hub {
    config: HubConfig,
}

impl Hub {
    /// With these periods. A short monitor period detects a loss sooner, but may mistake a slow network for one.
    pub fn new(config: HubConfig) -> Self {
        Self { config }
    }

    /// Adds the component `fleet-hub`. The cluster must have what [`install`](crate::install) lists.
    pub async fn add_to(self, manager: &Manager) -> Result<(), Error> {
        let cluster = manager.cluster();
        refuse_beside_gardener(cluster).await?;
        let identity = super::cluster_identity(cluster).await?;
        let (component, fleet) =
            (manager.component("fleet-hub")?, Arc::new(Fleet::watch(cluster, self.config)?));
        let add = |controller: Controller| component.add(controller.backoff(BACKOFF.0, BACKOFF.1));
        add(approval::controller(cluster, &fleet)?)?;
        add(members::controller(cluster, &fleet, identity)?)?;
        liveness::add(&component, &fleet)?;
        add(extensions::controller(&fleet))?;
        add(rollouts::controller(&fleet))?;
        add(references::registrations(&fleet))?;
        add(references::deployments(&fleet))?;
        Ok(())
    }
}

async fn refuse_beside_gardener(cluster: &Cluster) -> Result<(), Error> {
    for api in cluster.select::<APIService>().list().await? {
        let spec = api.decode()?.spec.unwrap_or_default();
        if spec.group.as_deref() == Some(GROUP) && spec.service.is_some() {
            let name = api.key();
            return Err(format!("the APIService {name} serves {GROUP} here, as Gardener does; choose another cluster as the hub").into());
        }
    }
    Ok(())
}

struct Fleet {
    config: HubConfig,
    seeds: Informer<Seed>,
    registrations: Informer<ControllerRegistration>,
    deployments: Informer<ControllerDeployment>,
    installations: Informer<ControllerInstallation>,
    by_seed: Index<ControllerInstallation>,
    by_registration: Index<ControllerInstallation>,
    revisions: Revisions,
}

/// An installation without its status.
#[derive(Deserialize)]
struct References {
    spec: crate::api::ControllerInstallationSpec,
}

impl Fleet {
    fn watch(cluster: &Cluster, config: HubConfig) -> trimtab::Result<Self> {
        let installations = cluster.informer::<ControllerInstallation>()?;
        let by = |pick: fn(References) -> Reference| {
            installations.view::<References>().index(move |it| [pick(it).name]).view()
        };
        Ok(Self {
            config,
            seeds: cluster.informer()?,
            registrations: cluster.informer()?,
            deployments: cluster.informer()?,
            by_seed: by(|it| it.spec.seed_ref),
            by_registration: by(|it| it.spec.registration_ref),
            revisions: Revisions::watch(cluster)?,
            installations,
        })
    }

    async fn installations_of(&self, seed: &Key) -> trimtab::Result<Vec<ControllerInstallation>> {
        self.by_seed.get(seed.name()).await?.decode()
    }
}

/// A mapping to every object of an informer.
fn all_of<T, K>(objects: &Informer<K>) -> impl Fn(&Cached<T>) -> Vec<Key> + use<T, K> {
    let objects = objects.view::<()>();
    move |_| objects.peek_all().map(|all| all.keys().cloned().collect()).unwrap_or_default()
}

fn extension_of<T>(revision: &Cached<T>) -> Option<Key> {
    revision.label(EXTENSION).map(|name| Key::cluster_scoped(&name))
}

fn registration_of(installation: &Cached<ControllerInstallation>) -> Option<Key> {
    Some(Key::cluster_scoped(&installation.view::<References>().decode().ok()?.spec.registration_ref.name))
}

fn seed_of(installation: &Cached<ControllerInstallation>) -> Option<Key> {
    Some(Key::cluster_scoped(&installation.view::<References>().decode().ok()?.spec.seed_ref.name))
}
