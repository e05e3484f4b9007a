//! What a reconcile or a task acts through.

use crate::{Cluster, Component, Kind, Recorder, Writer, Writes};

/// The cluster, writer and recorder of one reconcile. Cheap to clone.
#[derive(Clone)]
pub struct Context {
    pub(crate) component: Component,
    pub(crate) failures: u32,
}

impl Context {
    /// The manager's cluster.
    pub fn cluster(&self) -> &Cluster {
        self.writer().cluster()
    }

    /// A writer to the manager's cluster that refuses once the component's Lease is lost.
    pub fn writer(&self) -> &Writer {
        self.component.writer()
    }

    /// Short for `writer().of::<K>()`.
    pub fn write<K: Kind>(&self) -> Writes<K> {
        self.writer().of()
    }

    /// Records Events about objects.
    pub fn recorder(&self) -> &Recorder {
        self.component.recorder()
    }

    /// How many times in a row this key has failed before this run.
    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// The component that the run belongs to.
    pub fn component(&self) -> &Component {
        &self.component
    }
}
