//! The parts of a pod, and of its metrics, that say whether it could lend and what it uses.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;
use trimtab::Quantity;

use super::plan::{Lender, Sample};
use crate::names;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct PodView {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    uid: String,
    annotations: BTreeMap<String, String>,
    deletion_timestamp: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    restart_policy: String,
    active_deadline_seconds: Option<i64>,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    resources: Resources,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: String,
    restart_policy: String,
    resources: Resources,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resources {
    requests: Cpu,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Cpu {
    cpu: Option<Quantity>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    conditions: Vec<Condition>,
    start_time: Option<Timestamp>,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    name: String,
    allocated_resources: Option<Cpu>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

/// A `PodMetrics` of `metrics.k8s.io/v1beta1`.
#[derive(Deserialize)]
pub struct Usage {
    timestamp: Timestamp,
    containers: Vec<ContainerUsage>,
}

#[derive(Deserialize)]
struct ContainerUsage {
    name: String,
    usage: Cpu,
}

impl Cpu {
    fn millicores(&self) -> Option<i64> {
        self.cpu.map(Quantity::millis).filter(|millicores| *millicores >= 0)
    }
}

impl PodView {
    /// The pod as a lender, unless it is not running, is expected to end, borrows, or requests no CPU.
    pub fn lender(self, usage: Option<&Usage>) -> Option<Lender> {
        // Jobs, and the placeholders of gangs, are not restarted always.
        let stays = self.spec.restart_policy == "Always"
            && self.spec.active_deadline_seconds.is_none()
            && self.metadata.deletion_timestamp.is_none()
            && !self.metadata.annotations.contains_key(names::RUNTIME);
        let mut conditions = self.status.conditions.iter();
        let borrows = conditions.any(|it| it.r#type == names::LOAN_CONDITION && it.status == "True");
        let request = self.spec.resources.requests.millicores().unwrap_or_else(|| {
            self.containers().map(|container| self.held_by(container)).fold(0, i64::saturating_add)
        });
        (stays && !borrows && self.status.phase == "Running" && request > 0).then(|| {
            let sample = usage.and_then(|usage| self.sample(usage));
            Lender { uid: self.metadata.uid, node: self.spec.node_name, request, sample }
        })
    }

    /// Those that run for as long as the pod does.
    fn containers(&self) -> impl Iterator<Item = &Container> {
        let sidecars = self.spec.init_containers.iter().filter(|init| init.restart_policy == "Always");
        self.spec.containers.iter().chain(sidecars)
    }

    /// During a resize, the lesser of what the container has and what it will have.
    fn held_by(&self, container: &Container) -> i64 {
        let mut statuses = self.status.container_statuses.iter().chain(&self.status.init_container_statuses);
        let status = statuses.find(|status| status.name == container.name);
        let allocated = status.and_then(|status| status.allocated_resources.as_ref());
        let asked = container.resources.requests.millicores().unwrap_or(0);
        allocated.map_or(asked, |allocated| asked.min(allocated.millicores().unwrap_or(0)))
    }

    /// Metrics go by name, so they may be a forerunner's. And a container that is left out may be the busy one.
    fn sample(&self, usage: &Usage) -> Option<Sample> {
        let is_measured = |ours: &Container| usage.containers.iter().any(|it| it.name == ours.name);
        if usage.timestamp < self.status.start_time? || !self.containers().all(is_measured) {
            return None;
        }
        let mut parts = usage.containers.iter().map(|container| container.usage.millicores());
        let used = parts.try_fold(0, |sum, part| Some(part?.saturating_add(sum)))?;
        Some(Sample { at: usage.timestamp.as_millisecond(), used })
    }
}
