//! Writing to a cluster: under a Lease, within a deadline, and telling the caches what to wait for.

mod access;
mod apply;
mod child_writes;
mod children;
pub mod conditions;
mod diff;
mod drift;
mod expect;
mod finalizer;
pub(crate) mod owner;
pub(crate) mod record;
mod target;
mod untouched;
mod update;
mod verbs;

use std::sync::{Arc, OnceLock};

use kube::core::DynamicObject;

pub(crate) use self::{
    apply::check_fresh,
    child_writes::{ChildKind, Written},
    diff::{merge_patch, three_way},
    expect::recording_versions,
};
pub use self::{children::Children, target::Target, verbs::Writes};
use crate::{Cluster, Kind, Leadership, ResourceType};

/// Writes to one cluster for as long as a Lease is held. Cheap to clone.
///
/// After a write returns, the `async` reads of this cluster's informers wait until it is visible. A write with an
/// unknown outcome is never resent: the reconcile fails, and is retried from the cache.
#[derive(Clone, Debug)]
pub struct Writer {
    cluster: Cluster,
    lease: Option<Leadership>,
    /// The name of the manager on the cluster that it was made for.
    program: Arc<OnceLock<String>>,
}

impl Cluster {
    /// A writer for what every replica must write, and for programs with no leader. Controllers get
    /// theirs from their [`Context`](crate::Context), which stops writing when the Lease is lost.
    pub fn writer_without_lease(&self) -> Writer {
        Writer::new(self.clone(), None)
    }
}

impl Writer {
    pub(crate) fn new(cluster: Cluster, lease: Option<Leadership>) -> Self {
        Self { program: cluster.program().clone(), cluster, lease }
    }

    /// The cluster that it writes to.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// A writer to another cluster, under the same Lease.
    #[must_use]
    pub fn on(&self, cluster: &Cluster) -> Self {
        Self { cluster: cluster.clone(), lease: self.lease.clone(), program: self.program.clone() }
    }

    /// Writes objects of `K`.
    pub fn of<K: Kind>(&self) -> Writes<K> {
        self.of_type(ResourceType::of::<K>())
    }

    /// Short for `of::<K>().apply(intent)`.
    pub async fn apply<K: Kind>(&self, intent: &K) -> crate::Result<K> {
        self.of::<K>().apply(intent).await
    }

    /// Writes objects of a resource known only at run time.
    pub fn of_dynamic(&self, resource: ResourceType) -> Writes<DynamicObject> {
        self.of_type(resource)
    }

    /// The name to write under instead of the executable's, unless the cluster was given one.
    fn program(&self) -> Option<&str> {
        let program = self.program.get().or_else(|| self.cluster.program().get())?;
        Some(program.as_str()).filter(|_| !self.cluster.api().settings().is_field_manager_chosen)
    }

    pub(crate) fn of_type<T>(&self, resource: ResourceType) -> Writes<T> {
        Writes::new(self.clone(), resource)
    }
}
