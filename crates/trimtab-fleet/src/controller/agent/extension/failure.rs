//! Why an extension did not reach its revision, split into a public condition and a private error.

use std::time::Duration;

use crate::{
    Error,
    api::{
        Condition, Status,
        names::{INSTALLATION_FAILED, INSTALLATION_PENDING, INSTALLED, VALID},
    },
};

/// Every member can read an installation, so a message there only points to an error that may quote values.
const SEE_THE_SEED: &str = "The Seed's status.extensionErrors has the error.";
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// Each attempt runs hooks, and pushes a revision out of helm's history.
const LONGEST_RETRY_OF_A_RELEASE: Duration = Duration::from_mins(5);

#[derive(Clone)]
pub(super) struct InstallFailure {
    pub(super) condition: Box<Condition>,
    /// For the Seed's status, which no other member can read. It is never logged.
    pub(super) error: Option<String>,
    pub(super) longest_retry: Duration,
}

/// The condition `Installed` while the rollout or helm has yet to finish.
pub(super) fn pending(message: impl AsRef<str>) -> Condition {
    Condition::new(INSTALLED, false, INSTALLATION_PENDING, message)
}

impl InstallFailure {
    fn new(condition: Condition) -> Self {
        Self { condition: condition.into(), error: None, longest_retry: LONGEST_RETRY }
    }

    pub(super) fn private(mut self, error: String) -> Self {
        self.condition.message = format!("{} {SEE_THE_SEED}", self.condition.message);
        Self { error: Some(error), ..self }
    }

    pub(super) fn invalid(reason: &str, cause: impl AsRef<str>) -> Self {
        Self::new(Condition::new(VALID, false, reason, cause))
    }

    pub(super) fn unread(reason: &str, error: &trimtab::Error) -> Self {
        Self::new(Condition::new(VALID, Status::Unknown, reason, error.to_string()))
    }

    pub(super) fn not_installed(reason: &str, cause: impl AsRef<str>) -> Self {
        Self::new(Condition::new(INSTALLED, false, reason, cause))
    }

    /// A wait that is polled without backoff.
    pub(super) fn waiting(reason: &str, cause: impl AsRef<str>) -> Self {
        Self { longest_retry: Duration::ZERO, ..Self::not_installed(reason, cause) }
    }

    /// helm failed before it recorded a revision.
    pub(super) fn unrendered(error: String) -> Self {
        if error.contains("exists and cannot be imported") {
            return Self::not_installed(
                INSTALLATION_FAILED,
                "An object of the chart already exists, and does not belong to this release.",
            )
            .private(error);
        }
        Self::invalid("ChartCannotBeRendered", "helm cannot render the chart.").private(error)
    }

    pub(super) fn of_release(reason: &str, what: &str, error: String) -> Self {
        Self { longest_retry: LONGEST_RETRY_OF_A_RELEASE, ..Self::not_installed(reason, what).private(error) }
    }

    pub(super) fn unrepaired(error: &trimtab::Error) -> Self {
        Self::not_installed(INSTALLATION_FAILED, "An object that has drifted cannot be repaired.")
            .private(error.to_string())
    }
}

/// A failure of the agent's own requests to the member.
impl From<Error> for InstallFailure {
    fn from(error: Error) -> Self {
        Self::not_installed(INSTALLATION_FAILED, "The agent cannot manage the release.")
            .private(error.to_string())
    }
}

impl From<trimtab::Error> for InstallFailure {
    fn from(error: trimtab::Error) -> Self {
        Error::from(error).into()
    }
}
