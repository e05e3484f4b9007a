//! Why a key was queued.

use std::sync::Arc;

use crate::{Key, ResourceType};

/// What put a key in the queue.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[non_exhaustive]
pub enum Cause {
    /// An object changed.
    #[display("{resource} {key} was {}", format!("{change:?}").to_lowercase())]
    #[non_exhaustive]
    Event {
        /// The object's resource.
        resource: ResourceType,
        /// The object's key.
        key: Key,
        /// What happened to it.
        change: Change,
    },
    /// The [`Source`](crate::Source) of this name.
    #[display("the source {_0} queued it")]
    Source(Arc<str>),
    /// A call on the [`Queue`](crate::Queue).
    #[display("the program queued it")]
    Added,
    /// The periodic resync.
    #[display("a resync was due")]
    Resync,
    /// The last run failed.
    #[display("the last run failed")]
    Retry,
    /// The last run asked for it.
    #[display("the last run asked for another")]
    Requeue,
}

/// What happened to an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change {
    /// It was created, or first listed.
    Added,
    /// It changed.
    Updated,
    /// It was deleted, or left the selectors.
    Deleted,
}
