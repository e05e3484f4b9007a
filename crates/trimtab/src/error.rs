//! What can go wrong: [`Error`] while running, [`ConfigError`] in the settings.

use std::{error::Error as StdError, sync::Arc, time::Duration};

use kube::core::Status;

use crate::{MissingPermission, util::causes};

/// A result whose error is the runtime's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed read or write. It names the operation, resource and cluster, and never holds an object.
///
/// Its text is one line that already includes the underlying causes.
#[derive(Clone, Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(Arc<Inner>);

#[derive(Debug, thiserror::Error)]
#[error("{operation}: {kind}")]
struct Inner {
    operation: String,
    kind: ErrorKind,
    #[source]
    permission: Option<MissingPermission>,
}

/// Why an operation failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The server, or a proxy in front of it, returned an error status.
    #[error("{} ({} {})", .0.message, .0.code, .0.reason)]
    Api(Box<Status>),
    /// The connection failed. A write may or may not have been stored.
    #[error("{}", causes(.0.as_ref()))]
    Transport(Box<dyn StdError + Send + Sync>),
    /// The request timed out. A write may or may not have been stored.
    #[error("timed out after {0:?}")]
    Timeout(Duration),
    /// The object does not fit the reader's type, or the reply is malformed.
    #[error("{0}")]
    Decode(Box<dyn StdError + Send + Sync>),
    /// The request was not sent, or the reply not used, for this reason.
    #[error("{0}")]
    Invalid(String),
    /// The informer does not cover that namespace or cluster, so cannot tell whether the object exists.
    #[error("outside the watched scope")]
    OutOfScope,
    /// The informer has no complete list yet. Holds its last error, if it had one.
    #[error("not synced{}", .0.as_ref().map(|error| format!(": {error}")).unwrap_or_default())]
    NotSynced(Option<Error>),
    /// This process's own writes did not become visible in the cache within this time.
    #[error("an earlier write is still not visible in the cache after {0:?}")]
    Behind(Duration),
    /// The write was not sent, because its component does not hold its Lease.
    #[error("this replica does not hold the lease")]
    NotLeader,
    /// The cluster's informers were stopped.
    #[error("the informers have been stopped")]
    Stopped,
    /// A server or task of the manager failed.
    #[error("{}", causes(.0.as_ref()))]
    Task(Box<dyn StdError + Send + Sync>),
}

impl Error {
    pub(crate) fn new(operation: impl Into<String>, kind: ErrorKind) -> Self {
        let permission = match &kind {
            ErrorKind::Api(status) => MissingPermission::from_status(status),
            ErrorKind::NotSynced(Some(error)) => error.missing_permission().cloned(),
            ErrorKind::Task(error) => find_cause(error.as_ref()).cloned(),
            _ => None,
        };
        Self(Arc::new(Inner { operation: operation.into(), kind, permission }))
    }

    /// Why it failed.
    pub fn kind(&self) -> &ErrorKind {
        &self.0.kind
    }

    /// The server's answer, if it refused.
    pub fn status(&self) -> Option<&Status> {
        self.kind().status()
    }

    /// The HTTP code, if the server refused.
    pub fn code(&self) -> Option<u16> {
        self.kind().code()
    }

    /// The permission to grant, if RBAC or another authorizer denied the request, or the watch behind an informer.
    /// It is also this error's [`source`](StdError::source), so it can be found through any wrapper.
    pub fn missing_permission(&self) -> Option<&MissingPermission> {
        self.0.permission.as_ref()
    }

    /// Whether the server answered that there is no such object or resource.
    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// Whether it is a conflict: a precondition failed, or another manager owns a field.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409) && !self.is_already_exists()
    }

    /// Whether a create found the name taken.
    pub fn is_already_exists(&self) -> bool {
        self.status().is_some_and(|status| status.reason == "AlreadyExists")
    }
}

impl ErrorKind {
    pub(crate) fn status(&self) -> Option<&Status> {
        match self {
            Self::Api(status) => Some(status),
            _ => None,
        }
    }

    pub(crate) fn code(&self) -> Option<u16> {
        self.status().map(|status| status.code)
    }

    pub(crate) fn leaves_outcome_unknown(&self) -> bool {
        matches!(self, Self::Transport(_) | Self::Timeout(_)) || self.code() >= Some(500)
    }

    /// Whether the error is typical of a server that is down, starting or overloaded.
    pub(crate) fn suggests_outage(&self) -> bool {
        self.leaves_outcome_unknown() || self.code() == Some(429)
    }

    /// The server's `Retry-After`, up to five minutes.
    pub(crate) fn retry_after(&self) -> Option<Duration> {
        let seconds = self.status()?.details.as_ref()?.retry_after_seconds;
        (seconds > 0).then(|| Duration::from_secs(seconds.min(300).into()))
    }

    pub(crate) fn decode(error: trimtab_wire::Error) -> Self {
        Self::Decode(Box::new(error))
    }
}

pub(crate) fn find_cause<'a, E: StdError + 'static>(error: &'a (dyn StdError + 'static)) -> Option<&'a E> {
    std::iter::successors(Some(error), |&error| error.source())
        .take(16)
        .find_map(|error| error.downcast_ref())
}

/// An invalid setting, reported at construction.
#[derive(Clone, Debug, thiserror::Error)]
#[error("invalid {setting}: {problem}")]
pub struct ConfigError {
    setting: &'static str,
    problem: String,
}

impl ConfigError {
    pub(crate) fn new(setting: &'static str, problem: impl Into<String>) -> Self {
        Self { setting, problem: problem.into() }
    }
}
