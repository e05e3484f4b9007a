//! The optional kind that gives an application its queue and task groups, and shows its state.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{Affinity, Toleration, TopologySpreadConstraint},
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use trimtab::Quantity;

/// The terms of the application whose id is `NAMESPACE-NAME`. They are read when its first pod arrives.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "yunikorn.apache.org",
    version = "v1alpha1",
    kind = "Application",
    shortname = "app",
    namespaced,
    status = "ApplicationStatus",
    derive = "PartialEq",
    doc = "The queue and task groups of the pods whose application id is NAMESPACE-NAME, and their state.",
    printcolumn = r#"{"name": "Queue", "type": "string", "jsonPath": ".spec.queue"}"#,
    printcolumn = r#"{"name": "State", "type": "string", "jsonPath": ".status.appstatus"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ApplicationSpec {
    /// The queue to ask for, in place of the pods' own. Placement rules and ACLs still apply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<String>,
    /// How the task groups are scheduled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scheduling_policy: Option<SchedulingPolicy>,
    /// If there are any, they make a gang, in place of the one in the pods' annotations.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub task_groups: Vec<TaskGroup>,
}

/// How a gang is scheduled.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SchedulingPolicy {
    /// It is accepted, and has no effect.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// `placeholderTimeoutInSeconds` and `gangSchedulingStyle`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub parameters: BTreeMap<String, String>,
}

/// Members of a gang that are alike.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TaskGroup {
    /// What its pods give as their task group's name.
    pub name: String,
    /// How many must have room before any starts.
    #[schemars(range(min = 1))]
    pub min_member: i32,
    /// What each asks for.
    #[schemars(with = "BTreeMap<String, IntOrString>")]
    pub min_resource: BTreeMap<String, Quantity>,
    /// For its placeholders.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub labels: Option<BTreeMap<String, String>>,
    /// For its placeholders.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub annotations: Option<BTreeMap<String, String>>,
    /// As in a pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<BTreeMap<String, String>>,
    /// As in a pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tolerations: Option<Vec<Toleration>>,
    /// As in a pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub affinity: Option<Affinity>,
    /// As in a pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topology_spread_constraints: Option<Vec<TopologySpreadConstraint>>,
}

/// How the application is doing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct ApplicationStatus {
    /// The application id for its pods to carry.
    #[serde(rename = "appID")]
    pub app_id: String,
    /// New until its first pod, then the application's state.
    #[serde(rename = "appstatus")]
    pub state: String,
    /// Its queue, or what went wrong.
    pub message: String,
    /// When one of the others last changed.
    #[serde(rename = "lastupdate")]
    pub last_update: String,
}
