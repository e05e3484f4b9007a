//! The status of a FlinkDeployment or FlinkSessionJob. It has only the Java operator's fields, so that it is
//! stored whole under that operator's CRDs too.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Problem, Reason, Recorded, Spec, Strings};

/// Stands in for the restore path while the state is in HA data. No job can start from it, so none starts empty.
pub const LAST_STATE: &str = "KUBERNETES_OPERATOR_LAST_STATE";

/// What was observed, and how far the operator has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[expect(clippy::struct_field_names, reason = "the stored names")]
pub struct Status {
    /// The job.
    pub job_status: JobStatus,
    /// What is wrong, as JSON.
    pub error: Option<String>,
    /// The generation of the recorded spec.
    pub observed_generation: Option<i64>,
    /// All of the status in one word.
    pub lifecycle_state: Option<Lifecycle>,
    /// The spec that is deployed, and the last that was stable.
    pub reconciliation_status: Reconciliation,
    /// The cluster's version and size.
    pub cluster_info: Option<Strings>,
    /// The TaskManagers, for the scale subresource.
    pub task_manager: Option<TaskManagers>,
    /// The JobManager.
    pub job_manager_deployment_status: Option<ManagerState>,
    /// One condition, Running.
    #[schemars(schema_with = "trimtab::conditions::schema")]
    pub conditions: Option<Vec<Condition>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct JobStatus {
    pub job_name: Option<String>,
    pub job_id: Option<String>,
    pub state: Option<JobState>,
    /// Milliseconds since the epoch.
    pub start_time: Option<String>,
    /// When the state last changed, in milliseconds since the epoch.
    pub update_time: Option<String>,
    /// The snapshot that the job was, or will be, restored from.
    pub upgrade_savepoint_path: Option<String>,
    /// The savepoint under way, and earlier ones where there are no FlinkStateSnapshots.
    pub savepoint_info: SavepointInfo,
    /// The checkpoint under way, where there are no FlinkStateSnapshots.
    pub checkpoint_info: CheckpointInfo,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum JobState {
    Initializing,
    Created,
    Running,
    Failing,
    Failed,
    Cancelling,
    Canceled,
    Finished,
    Restarting,
    Suspended,
    Reconciling,
}

impl JobState {
    pub const ALL: [Self; 11] = [
        Self::Initializing,
        Self::Created,
        Self::Running,
        Self::Failing,
        Self::Failed,
        Self::Cancelling,
        Self::Canceled,
        Self::Finished,
        Self::Restarting,
        Self::Suspended,
        Self::Reconciling,
    ];

    pub fn is_terminal(self) -> bool {
        matches!(self, Self::Failed | Self::Canceled | Self::Finished)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Lifecycle {
    Created,
    Suspended,
    Upgrading,
    Deployed,
    Stable,
    RollingBack,
    RolledBack,
    Failed,
    Deleting,
    Deleted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum ManagerState {
    Missing,
    Deploying,
    DeployedNotReady,
    Ready,
    Error,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[expect(clippy::struct_field_names, reason = "the stored names")]
pub struct Reconciliation {
    pub state: Option<Phase>,
    /// When the state last changed, in milliseconds since the epoch.
    pub reconciliation_timestamp: Option<i64>,
    pub last_reconciled_spec: Option<String>,
    pub last_stable_spec: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Phase {
    Upgrading,
    Deployed,
    RollingBack,
    RolledBack,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TaskManagers {
    pub label_selector: Option<String>,
    pub replicas: Option<i64>,
}

/// A request to Flink that is saved before it is sent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[expect(clippy::struct_field_names, reason = "the stored names")]
pub struct Trigger {
    pub trigger_id: Option<String>,
    pub trigger_timestamp: Option<i64>,
    pub trigger_type: Option<TriggerType>,
    pub format_type: Option<String>,
}

impl Trigger {
    /// The Java operator clears it with an empty string.
    pub fn id(&self) -> Option<&str> {
        self.trigger_id.as_deref().filter(|id| !id.is_empty())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum TriggerType {
    Manual,
    Periodic,
    Upgrade,
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SavepointInfo {
    #[serde(flatten)]
    pub trigger: Trigger,
    pub last_savepoint: Option<SnapshotRecord>,
    pub savepoint_history: Option<Vec<SnapshotRecord>>,
    pub last_periodic_savepoint_timestamp: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CheckpointInfo {
    #[serde(flatten)]
    pub trigger: Trigger,
    pub last_checkpoint: Option<SnapshotRecord>,
    pub last_periodic_checkpoint_timestamp: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SnapshotRecord {
    pub time_stamp: Option<i64>,
    pub location: Option<String>,
    pub trigger_type: Option<TriggerType>,
    pub format_type: Option<String>,
    pub trigger_nonce: Option<i64>,
}

impl Status {
    pub fn phase(&self) -> Phase {
        self.reconciliation_status.state.unwrap_or(Phase::Upgrading)
    }

    /// Whether only the user can say which state the job should start from. An error of the Java operator's
    /// does not count, since its type is a Java class.
    pub fn needs_manual_restore(&self) -> bool {
        let reason = self.error.as_deref().and_then(|it| Problem::parse(it).0);
        matches!(reason, Some(Reason::UpgradeFailed | Reason::RestoreFailed))
    }

    pub fn is_stable(&self) -> bool {
        let specs = &self.reconciliation_status;
        specs.last_stable_spec.is_some() && specs.last_stable_spec == specs.last_reconciled_spec
    }

    /// Whether the deployed spec has been seen with all its tasks running.
    pub fn has_run(&self) -> bool {
        self.is_stable() || self.phase() == Phase::RolledBack
    }

    pub fn job_is(&self, state: JobState) -> bool {
        self.job_status.state == Some(state)
    }

    pub fn job_is_terminal(&self) -> bool {
        self.job_status.state.is_some_and(JobState::is_terminal)
    }

    pub fn manager_is(&self, state: ManagerState) -> bool {
        self.job_manager_deployment_status.unwrap_or(ManagerState::Missing) == state
    }

    pub fn manager_is_down(&self) -> bool {
        self.manager_is(ManagerState::Missing) || self.manager_is(ManagerState::Error)
    }

    pub fn trigger(&mut self, is_savepoint: bool) -> &mut Trigger {
        let job = &mut self.job_status;
        if is_savepoint { &mut job.savepoint_info.trigger } else { &mut job.checkpoint_info.trigger }
    }

    /// The path that the job was or will be started from. The Java operator kept it in `savepointInfo` up to 1.9.
    pub fn restore_path(&self) -> Option<&str> {
        let older = || self.job_status.savepoint_info.last_savepoint.as_ref()?.location.as_deref();
        self.job_status.upgrade_savepoint_path.as_deref().or_else(older).filter(|path| !path.is_empty())
    }

    /// The recorded spec, or `None` if there is none or it cannot be read.
    pub fn recorded_spec(&self) -> Option<Spec> {
        Some(self.recorded().ok()??.spec)
    }

    pub fn recorded(&self) -> Result<Option<Recorded>, String> {
        parse("lastReconciledSpec", self.reconciliation_status.last_reconciled_spec.as_deref())
    }

    pub fn stable(&self) -> Result<Option<Recorded>, String> {
        parse("lastStableSpec", self.reconciliation_status.last_stable_spec.as_deref())
    }

    /// The spec that the cluster or job was made from. After a rollback the recorded one is that which failed.
    pub fn deployed(&self) -> Result<Option<Recorded>, String> {
        if self.phase() == Phase::RolledBack { self.stable() } else { self.recorded() }
    }
}

fn parse(field: &str, text: Option<&str>) -> Result<Option<Recorded>, String> {
    let parsed = text.filter(|text| !text.is_empty()).map(Recorded::parse).transpose();
    parsed.map_err(|cause| format!("status.reconciliationStatus.{field} cannot be read: {cause}"))
}
