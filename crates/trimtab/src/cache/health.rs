//! The health of each watch of a cache, and the status derived from it.

use std::time::Duration;

use tokio::time::Instant;

use super::ManagedFields;
use crate::{Error, Key, ResourceType};

#[derive(Default)]
pub(super) struct Health {
    /// Whether the store holds a complete list.
    pub(super) listed: bool,
    /// Whether the server last said that it does not serve the resource.
    pub(super) absent: bool,
    pub(super) managed_fields: ManagedFields,
    /// The version up to which every event has been applied.
    pub(super) progress: Option<u128>,
    /// When the watch was last known or assumed to be current.
    pub(super) current_at: Option<Instant>,
    /// The last time for which a list or a version proves that nothing is missing.
    pub(super) confirmed_at: Option<Instant>,
    /// The last error, cleared by any success.
    pub(super) error: Option<Error>,
}

impl Health {
    pub(super) fn confirm(&mut self, time: Instant) {
        self.confirmed_at = self.confirmed_at.max(Some(time));
        self.current_at = self.current_at.max(Some(time));
    }
}

/// A healthy server answers 429 to the first list of a custom resource, while it fills its watch cache.
pub(super) fn is_throttled(error: &Error) -> bool {
    error.code() == Some(429)
}

/// A simulated informer fault, for tests. See [`Cluster::pretend`](crate::Cluster::pretend).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pretend {
    /// It has no complete list.
    Unsynced,
    /// It is older than the stale age.
    Stale,
}

/// An informer's status. With several namespaces, it is that of the least healthy.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct InformerStatus {
    /// The name of its cluster.
    pub cluster: String,
    /// What it watches.
    pub resource: ResourceType,
    /// Its namespaces and selectors in words, or empty if it has none.
    pub selection: String,
    /// How many objects it holds.
    pub objects: usize,
    /// Whether it holds a complete list, or has learned that the resource is not served.
    pub synced: bool,
    /// Whether the server does not serve the resource.
    pub absent: bool,
    /// The time since it was last known to be current, or `None` before it has synced.
    pub age: Option<Duration>,
    /// Whether that age is past the cluster's stale age.
    pub stale: bool,
    /// Its last error, unless it has worked since.
    pub error: Option<Error>,
    /// How many complete lists it has made after each watch's first.
    pub relists: u64,
    /// The objects whose present version some reader could not decode.
    pub undecodable: Vec<Key>,
}
