//! The error of a reconcile or a task.

use std::{error::Error as StdError, time::Duration};

use crate::{error::find_cause, util::causes};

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
