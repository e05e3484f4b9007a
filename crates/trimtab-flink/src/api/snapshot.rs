//! The kind FlinkStateSnapshot.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Kind, Snapshot, Strings, json_name};

pub const TRIGGER_TYPE: &str = "snapshot.trigger-type";

/// A savepoint or checkpoint to take, or one that exists.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SnapshotSpec {
    /// The job, in the same namespace.
    pub job_reference: Option<JobReference>,
    /// Set it to take a savepoint.
    pub savepoint: Option<SavepointSpec>,
    /// Set it, to an empty object, to take a checkpoint.
    pub checkpoint: Option<Empty>,
    /// How often a failure is tried again. Default: -1, without end.
    pub backoff_limit: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Empty {}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct JobReference {
    #[schemars(with = "String", extend("enum" = ["FlinkDeployment", "FlinkSessionJob"]))]
    pub kind: Kind,
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SavepointSpec {
    /// The directory to write to, or with `alreadyExists` the savepoint itself. Default: the job's directory.
    pub path: Option<String>,
    /// Default: CANONICAL.
    #[schemars(extend("enum" = ["CANONICAL", "NATIVE", "UNKNOWN"]))]
    pub format_type: Option<String>,
    /// Whether the files go with this object. Default: true.
    pub dispose_on_delete: Option<bool>,
    /// Whether path is a savepoint that is only to be recorded.
    pub already_exists: Option<bool>,
}

/// How far the snapshot has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SnapshotStatus {
    pub state: Option<SnapshotState>,
    pub trigger_id: Option<String>,
    pub trigger_timestamp: Option<String>,
    pub result_timestamp: Option<String>,
    /// Where the finished snapshot is.
    pub path: Option<String>,
    pub error: Option<String>,
    pub failures: Option<i64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum SnapshotState {
    #[default]
    TriggerPending,
    InProgress,
    Completed,
    Failed,
    Abandoned,
}

impl Snapshot {
    pub fn state(&self) -> SnapshotState {
        self.status.state.unwrap_or_default()
    }

    pub fn is_savepoint(&self) -> bool {
        self.spec.savepoint.is_some()
    }

    /// The FlinkDeployment or FlinkSessionJob that it names.
    pub fn job_reference(&self) -> Option<&JobReference> {
        self.spec.job_reference.as_ref().filter(|it| matches!(it.kind, Kind::Deployment | Kind::SessionJob))
    }

    /// The path of a savepoint that this object only records.
    pub fn existing_path(&self) -> Option<&str> {
        self.spec.savepoint.as_ref().filter(|it| it.already_exists == Some(true))?.path.as_deref()
    }

    pub fn path(&self) -> Option<&str> {
        self.status.path.as_deref().or(self.existing_path())
    }

    /// The labels that it should have, by which users select snapshots.
    pub fn desired_labels(&self) -> Strings {
        let job = self.spec.job_reference.as_ref();
        let labels = [
            ("snapshot.type", Some(if self.is_savepoint() { "SAVEPOINT" } else { "CHECKPOINT" }.to_owned())),
            (TRIGGER_TYPE, Some(self.label(TRIGGER_TYPE).unwrap_or("MANUAL").to_owned())),
            ("snapshot.state", Some(json_name(self.state()))),
            ("job-reference.kind", job.map(|job| job.kind.name().to_owned())),
            ("job-reference.name", job.map(|job| job.name.clone())),
        ];
        let valid = |value: &String| trimtab::names::is_label_value(value);
        labels.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value.filter(valid)?))).collect()
    }
}
