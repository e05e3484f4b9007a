//! The kind that offers a node's idle CPUs for a stated time.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// CPUs that are allocated but idle on one node, and when they may be borrowed.
#[derive(CustomResource, Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "titus.netflix.com",
    version = "v1",
    kind = "OpportunisticResource",
    plural = "opportunistic-resources",
    singular = "opportunistic-resource",
    namespaced,
    derive = "PartialEq",
    doc = "An offer of a node's idle CPUs, to pods that are expected to finish within a window of time.",
    printcolumn = r#"{"name": "Node", "type": "string", "jsonPath": ".metadata.labels.node_name"}"#,
    printcolumn = r#"{"name": "CPUs", "type": "integer", "jsonPath": ".spec.capacity.cpu"}"#,
    printcolumn = r#"{"name": "End", "type": "integer", "jsonPath": ".spec.window.end"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[non_exhaustive]
pub struct OpportunisticResourceSpec {
    /// What is on offer.
    pub capacity: Capacity,
    /// When it is on offer.
    pub window: Window,
}

/// What a window offers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Capacity {
    /// Whole CPUs.
    #[schemars(range(min = 0))]
    pub cpu: i64,
}

/// A span of time, in milliseconds since the epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Window {
    /// When borrowing may begin.
    pub start: i64,
    /// When borrowers are expected to have finished.
    pub end: i64,
}

impl OpportunisticResource {
    /// The only namespace whose windows count, so that tenants cannot offer capacity.
    pub const NAMESPACE: &str = "default";
    /// The label that ties a window to a node.
    pub const NODE_NAME: &str = "node_name";
    /// The label that ties it to one life of that node.
    pub const NODE_UID: &str = "node_uid";
}
