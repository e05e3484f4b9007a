//! The error of a reconcile or a task.

use std::{error::Error as StdError, time::Duration};

use crate::{Key, ResourceType, conditions::ObjectName, error::find_cause, util::causes};

/// A reconcile's error. Any error converts to it with `?`, and the key is then retried with backoff.
#[derive(derive_more::Debug, derive_more::Display)]
#[debug("{self}")]
#[display("{}", causes(error.as_ref()))]
pub struct Failure {
    pub(crate) error: Box<dyn StdError + Send + Sync>,
    pub(crate) terminal: bool,
    pub(crate) at_least: Duration,
}

impl Failure {
    /// An error that is not retried. The key is reconciled again at its next event.
    pub fn terminal(error: impl Into<Box<dyn StdError + Send + Sync>>) -> Self {
        Self { error: error.into(), terminal: true, at_least: Duration::ZERO }
    }

    /// Waits this long before the retry, if that is longer than the controller's backoff.
    #[must_use]
    pub fn retry_after(mut self, delay: Duration) -> Self {
        self.at_least = delay;
        self
    }

    /// Whether it is not retried.
    pub fn is_terminal(&self) -> bool {
        self.terminal
    }

    /// The error that it holds. A failure is no [`Error`](StdError) itself, since every error converts to it.
    pub fn into_error(self) -> Box<dyn StdError + Send + Sync> {
        self.error
    }

    /// What it waits for, if it is no more than that.
    pub(crate) fn pending(&self) -> Option<&Pending> {
        find_cause(self.error.as_ref())
    }

    /// Whether the retry should come as soon as the API server is back.
    pub(crate) fn suggests_outage(&self) -> bool {
        self.at_least.is_zero() && self.api_error().is_some_and(|error| error.kind().suggests_outage())
    }

    /// The runtime's error behind this failure, if there is one.
    pub(crate) fn api_error(&self) -> Option<&crate::Error> {
        find_cause(self.error.as_ref())
    }
}

impl<E: Into<Box<dyn StdError + Send + Sync>>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self { error: error.into(), terminal: false, at_least: Duration::ZERO }
    }
}

impl From<Failure> for anyhow::Error {
    fn from(failure: Failure) -> Self {
        Self::from_boxed(failure.error)
    }
}

/// What an object waits for. Returned from a [plan](crate::Operator), or from a reconciler that
/// [reports `Ready`](crate::ObjectReconciler::REPORTS_READY), it is shown in the status and is no failure.
/// The object runs again at its next event.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("waiting for {what}")]
pub struct Pending {
    what: String,
    pub(crate) object: Option<Box<ObjectName>>,
}

impl Pending {
    /// `what` follows the words "waiting for".
    pub fn new(what: impl Into<String>) -> Self {
        Self { what: what.into(), object: None }
    }

    /// `state` follows the word "which", as `has failed` does. `trimtab why` goes on to that object.
    pub fn on(resource: &ResourceType, key: &Key, state: &str) -> Self {
        let api = resource.api();
        let object = ObjectName {
            api_version: api.api_version.clone(),
            kind: api.kind.clone(),
            namespace: key.namespace().map(Into::into),
            name: key.name().into(),
        };
        Self { what: format!("{} {}, which {state}", api.kind, key.name()), object: Some(Box::new(object)) }
    }

    pub(crate) fn is_on(&self, resource: &ResourceType, key: &Key) -> bool {
        self.object.as_ref().is_some_and(|it| {
            it.kind == resource.api().kind
                && it.name == key.name()
                && it.namespace.as_deref() == key.namespace()
        })
    }
}
