//! What the operator reports to users: `status.error`, and Events.

use derive_more::Display;
use serde::{Deserialize, Serialize};
use serde_json::json;

/// The reason of an Event, and the `type` in `status.error`. The names are stored.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    /// Anything without a reason of its own.
    Error,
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
    // The rest are only in Events.
    CheckpointError,
    SnapshotAbandoned,
    JobStatusChanged,
    RestartUnhealthyJob,
    Scaling,
    Submit,
    SpecChanged,
    Suspended,
    Rollback,
    RecoverDeployment,
    Cleanup,
    UnsupportedKey,
    ScalingReport,
    IneffectiveScaling,
    MemoryPressure,
    ResourceQuotaReached,
}

impl Reason {
    /// The source of its Events.
    pub fn source(self) -> &'static str {
        match self {
            Self::SavepointError | Self::CheckpointError | Self::SnapshotAbandoned => "Snapshot",
            Self::JobStatusChanged
            | Self::JobException
            | Self::Missing
            | Self::RestartUnhealthyJob
            | Self::Scaling => "Job",
            Self::Submit | Self::SpecChanged | Self::Suspended | Self::Rollback | Self::RecoverDeployment => {
                "JobManagerDeployment"
            }
            _ => "Operator",
        }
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
}

/// An Event to record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    pub is_warning: bool,
    pub reason: Reason,
    pub text: String,
}

impl Note {
    pub fn normal(reason: Reason, text: impl Into<String>) -> Self {
        Self { is_warning: false, reason, text: text.into() }
    }

    pub fn warning(reason: Reason, text: impl Into<String>) -> Self {
        Self { is_warning: true, reason, text: text.into() }
    }
}
