//! What the operator reports to users: `status.error`, and Events.

use serde::{Deserialize, Serialize};
use serde_json::json;

/// The `type` in `status.error`, and the reason of its Event. The names are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    /// Anything without a reason of its own.
    Error,
    /// The spec is invalid.
    ValidationError,
    UnsupportedFlinkVersion,
    /// The job, or a session job's cluster, does not exist.
    Missing,
    JobException,
    SavepointError,
    /// The job cannot yet be stopped without losing state.
    UpgradePending,
    /// The job's latest state is unknown, so it cannot be upgraded.
    UpgradeFailed,
    /// The job's latest state is unknown or unusable, so it cannot be started.
    RestoreFailed,
    CleanupFailed,
    AutoscalerError,
}

impl Reason {
    /// Whether only the user can say which state the job should start from.
    pub fn needs_manual_restore(self) -> bool {
        matches!(self, Self::UpgradeFailed | Self::RestoreFailed)
    }
}

/// An error for the status and an Event.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    pub reason: Reason,
    pub message: String,
}

impl Problem {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }

    /// The value of `status.error`.
    pub fn to_json(&self, max_length: u32) -> String {
        let message: String = self.message.chars().take(max_length as usize).collect();
        json!({"type": self.reason, "message": message, "stackTrace": null, "additionalMetadata": {}, "throwableList": []}).to_string()
    }

    pub fn to_note(&self) -> Note {
        Note::warning(&super::json_name(self.reason), &self.message)
    }
}

/// An Event to record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    pub is_warning: bool,
    pub reason: String,
    pub text: String,
}

impl Note {
    pub fn normal(reason: &str, text: impl Into<String>) -> Self {
        Self { is_warning: false, reason: reason.into(), text: text.into() }
    }

    pub fn warning(reason: &str, text: impl Into<String>) -> Self {
        Self { is_warning: true, reason: reason.into(), text: text.into() }
    }
}
