//! The state of a running manager, for status pages and commands.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;

use super::Inspect;
use crate::{Cluster, Clusters, Informer, InformerStatus, ResourceType, Run};

/// A controller's status.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ControllerStatus {
    /// Its name.
    pub name: String,
    /// How many keys it may run at once.
    pub workers: usize,
    /// How many it is running.
    pub running: usize,
    /// How many are due and waiting for a worker or an informer.
    pub depth: usize,
    /// How many runs it has finished.
    pub runs: u64,
    /// How many of those failed.
    pub failures: u64,
    /// How long its oldest unfinished run has taken.
    pub longest_run: Duration,
}

/// What one controller knows of one key.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KeyStatus {
    /// The controller's name.
    pub controller: String,
    /// The resource that the controller reconciles, if it has one.
    pub resource: Option<ResourceType>,
    /// The key's runs among the controller's last 1,024, oldest first.
    pub runs: Vec<Run>,
    /// How long it has been running, if it is.
    pub running: Option<Duration>,
    /// The time until it is due, which is zero if it is only waiting for its turn.
    pub next_run: Option<Duration>,
}

/// Reads the state of a manager's informers and controllers. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Diagnostics(Arc<Sources>);

#[derive(Debug)]
struct Sources {
    cluster: Cluster,
    maps: Mutex<Vec<Clusters>>,
    controllers: Mutex<Vec<Weak<dyn Inspect>>>,
}

impl Diagnostics {
    pub(crate) fn new(cluster: Cluster) -> Self {
        Self(Arc::new(Sources { cluster, maps: Mutex::default(), controllers: Mutex::default() }))
    }

    pub(crate) fn add_clusters(&self, clusters: &Clusters) {
        self.0.maps.lock().push(clusters.clone());
    }

    /// Adds a controller, unless a running one has its name.
    pub(crate) fn add_controller(&self, controller: &Arc<dyn Inspect>) -> bool {
        let mut controllers = self.0.controllers.lock();
        controllers.retain(|other| other.strong_count() > 0);
        let free =
            controllers.iter().filter_map(Weak::upgrade).all(|other| other.name() != controller.name());
        if free {
            controllers.push(Arc::downgrade(controller));
        }
        free
    }

    /// Every cluster, once for each name.
    pub(crate) fn clusters(&self) -> Vec<Cluster> {
        let mut clusters = vec![self.0.cluster.clone()];
        clusters.extend(self.0.maps.lock().iter().flat_map(Clusters::members));
        clusters.sort_by(|a, b| a.name().cmp(b.name()));
        clusters.dedup_by(|a, b| a.name() == b.name());
        clusters
    }

    pub(super) fn inspect(&self) -> Vec<Arc<dyn Inspect>> {
        self.0.controllers.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// Every informer of the manager's cluster, and of the cluster maps that it was told of.
    pub fn informers(&self) -> Vec<InformerStatus> {
        self.clusters().iter().flat_map(Cluster::informer_statuses).collect()
    }

    /// How many requests have been sent to those clusters.
    pub fn requests(&self) -> u64 {
        self.clusters().iter().map(|cluster| cluster.api().metrics().total()).sum()
    }

    /// Every controller.
    pub fn controllers(&self) -> Vec<ControllerStatus> {
        self.inspect().iter().map(|controller| controller.snapshot().status).collect()
    }

    /// The informer of the objects that each controller reconciles, if it has one in a single cluster.
    pub fn reconciled(&self) -> Vec<Informer<()>> {
        self.inspect().iter().filter_map(|controller| controller.objects().cloned()).collect()
    }

    /// What each controller knows of the key that displays as `key`, such as `namespace/name`.
    pub fn key(&self, key: &str) -> Vec<KeyStatus> {
        self.inspect().iter().filter_map(|controller| controller.key_status(key)).collect()
    }

    /// The controller whose run has outlasted twice its timeout, if one has.
    pub(crate) fn stuck(&self) -> Option<ControllerStatus> {
        self.inspect().iter().map(|controller| controller.snapshot()).find(|it| it.stuck).map(|it| it.status)
    }
}
