//! The few fields of our kinds that the console and `trimtab why` show.
//!
//! States are plain strings, so that an object that the operator cannot decode can still be shown.

use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub flink_version: Option<String>,
    pub mode: Option<String>,
    pub deployment_name: Option<String>,
    pub job: Option<Job>,
    pub job_reference: Option<JobReference>,
    /// A blue/green deployment's.
    pub template: Option<Template>,
}

impl Spec {
    /// A blue/green deployment's template, or else itself.
    pub fn inner(&self) -> &Self {
        self.template.as_ref().map_or(self, |it| &it.spec)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Template {
    pub spec: Box<Spec>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Job {
    pub state: Option<String>,
    pub parallelism: Option<i64>,
    pub upgrade_mode: Option<String>,
}

#[derive(Deserialize)]
pub struct JobReference {
    pub kind: Option<String>,
    pub name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub lifecycle_state: Option<String>,
    #[serde(rename = "jobManagerDeploymentStatus")]
    pub manager: Option<String>,
    #[serde(rename = "jobStatus")]
    pub job: Option<JobStatus>,
    pub task_manager: Option<super::TaskManagers>,
    #[serde(rename = "reconciliationStatus")]
    pub reconciliation: Option<Reconciliation>,
    /// A snapshot's.
    pub state: Option<String>,
    pub blue_green_state: Option<String>,
    pub abort_timestamp: Option<String>,
    /// JSON for a job, and plain text for a snapshot.
    pub error: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JobStatus {
    pub state: Option<String>,
    pub start_time: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reconciliation {
    pub reconciliation_timestamp: Option<i64>,
}
