//! What a reconciler is given, and what it may answer.

use std::time::Duration;

use crate::{Context, Failure, Key};

/// Reconciles one key. The key's object may not exist.
pub trait Reconciler<K = Key>: Send + Sync + 'static {
    /// Runs once for any number of changes, and never twice at the same time for one key.
    /// It is cancelled, at any `await`, when it times out or the Lease is lost.
    fn reconcile(&self, key: K, context: &Context) -> impl Future<Output = Result<Action, Failure>> + Send;
}

/// The result of a successful reconcile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// Nothing, until something changes.
    Done,
    /// Another run after this delay, of at most a year, or sooner if something changes.
    RequeueAfter(Duration),
}
