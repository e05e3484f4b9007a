//! Why a key was queued.

use std::{fmt, sync::Arc};

use crate::{Key, ResourceType};

/// What put a key in the queue.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// An object changed.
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
    Source(Arc<str>),
    /// A call on the [`Queue`](crate::Queue).
    Added,
    /// The periodic resync.
    Resync,
    /// The last run failed.
    Retry,
    /// The last run asked for it.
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

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Event { resource, key, change } => {
                write!(f, "{resource} {key} was {}", format!("{change:?}").to_lowercase())
            }
            Self::Source(name) => write!(f, "the source {name} queued it"),
            Self::Added => f.write_str("the program queued it"),
            Self::Resync => f.write_str("a resync was due"),
            Self::Retry => f.write_str("the last run failed"),
            Self::Requeue => f.write_str("the last run asked for another"),
        }
    }
}
