//! What the operator reports to users: `status.error`, and Events.

use derive_more::Display;
use serde::{Deserialize, Serialize};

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
    /// A blue/green deployment has given up its new spec.
    TransitionAborted,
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
    Transition,
    #[display("Configuration recommendation")]
    ConfigurationRecommendation,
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
    /// The Java stack trace of a job's failure.
    pub trace: Option<String>,
}

impl Problem {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), trace: None }
    }

    /// Reads `status.error`. What the Java operator wrote there has no reason of ours.
    pub fn parse(text: &str) -> (Option<Reason>, String) {
        let error = serde_json::from_str::<serde_json::Value>(text).unwrap_or_default();
        (Reason::deserialize(&error["type"]).ok(), error["message"].as_str().unwrap_or(text).into())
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
