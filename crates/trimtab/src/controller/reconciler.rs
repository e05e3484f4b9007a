//! What a reconciler is given, and what it may answer.

use std::{error::Error as StdError, fmt, time::Duration};

use crate::{Cluster, Component, Key, Kind, Recorder, Writer, Writes, error::chain};

/// Makes the world match what is wanted for one key. The key's object may be absent.
pub trait Reconciler<K = Key>: Send + Sync + 'static {
    /// Runs once for any number of changes, and never twice at the same time for one key.
    /// It is cancelled, at any `await`, when it times out or the Lease is lost.
    fn reconcile(&self, key: K, context: &Context) -> impl Future<Output = Result<Action, Failure>> + Send;
}

/// What follows a run that succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// Nothing, until something changes.
    Done,
    /// Another run after this delay, of at most a year, or sooner if something changes.
    RequeueAfter(Duration),
}

/// Why a run failed. Any error converts to it with `?`, and the key is then retried with backoff.
pub struct Failure {
    error: Box<dyn StdError + Send + Sync>,
    pub(crate) terminal: bool,
    pub(crate) at_least: Duration,
}

impl Failure {
    /// A failure that trying again cannot mend. The key runs again only when something changes.
    pub fn terminal(error: impl Into<Box<dyn StdError + Send + Sync>>) -> Self {
        Self { error: error.into(), terminal: true, at_least: Duration::ZERO }
    }

    /// Waits this long before the retry, if that is longer than the controller's backoff.
    #[must_use]
    pub fn retry_after(mut self, delay: Duration) -> Self {
        self.at_least = delay;
        self
    }

    /// Whether the retry should come as soon as the API server is back.
    pub(crate) fn suggests_outage(&self) -> bool {
        self.at_least.is_zero() && self.api_error().is_some_and(|error| error.kind().suggests_outage())
    }

    /// The runtime's error behind this failure, if there is one.
    pub(crate) fn api_error(&self) -> Option<&crate::Error> {
        let first: &(dyn StdError + 'static) = self.error.as_ref();
        std::iter::successors(Some(first), |&error| error.source())
            .take(16)
            .find_map(|error| error.downcast_ref())
    }
}

impl<E: Into<Box<dyn StdError + Send + Sync>>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self { error: error.into(), terminal: false, at_least: Duration::ZERO }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&chain(self.error.as_ref()))
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// What one run acts through. Cheap to clone.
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
