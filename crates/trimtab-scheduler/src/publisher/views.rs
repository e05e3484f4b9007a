//! Whether a pod could lend CPUs, and what its metrics say that it uses.

use jiff::Timestamp;
use serde::Deserialize;
use trimtab::Quantity;

use super::plan::{Lender, Sample};
use crate::{
    amounts::{Amount, Resource, saturate},
    facts::{Container, PodStatus, PodView},
    names,
    time::Time,
};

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

#[derive(Deserialize)]
struct Cpu {
    cpu: Option<Quantity>,
}

/// The pod as a lender, unless it is not running, is expected to end, borrows, or requests no CPU.
pub fn lender(pod: &PodView, usage: Option<&Usage>) -> Option<Lender> {
    let PodView { metadata, spec, status } = pod;
    // Jobs, and the placeholders of gangs, have another restart policy.
    let stays = &*spec.restart_policy == "Always"
        && spec.active_deadline_seconds.is_none()
        && metadata.deletion_timestamp.is_none()
        && metadata.annotations.get(names::RUNTIME).is_none();
    let borrows = status.condition(names::LOAN_CONDITION).is_some_and(|it| it.status == "True");
    let pod_level = spec.resources.as_ref().and_then(|it| it.requests.get(&Resource::Cpu));
    let request = pod_level.unwrap_or_else(|| spec.running_containers().map(|it| held_by(it, status)).sum());
    (stays && !borrows && &*status.phase == "Running" && request > 0).then(|| Lender {
        uid: metadata.uid.to_string(),
        node: spec.node_name.to_string(),
        request: saturate(request),
        sample: usage.and_then(|usage| sample(pod, usage)),
    })
}

/// During a resize, the lesser of what the container has and what it will have.
fn held_by(container: &Container, status: &PodStatus) -> Amount {
    let mut statuses = status.container_statuses.iter().chain(&status.init_container_statuses);
    let allocated =
        statuses.find(|it| it.name == container.name).and_then(|it| it.allocated_resources.as_ref());
    let requested = container.resources.requests.get(&Resource::Cpu).unwrap_or(0);
    allocated.map_or(requested, |allocated| requested.min(allocated.cpu))
}

/// Metrics are matched by name, so they may be those of an earlier pod. A container that they omit may be busy.
fn sample(pod: &PodView, usage: &Usage) -> Option<Sample> {
    let at = Time::from(usage.timestamp);
    let is_measured = |ours: &Container| usage.containers.iter().any(|it| it.name == *ours.name);
    if at < pod.status.start_time? || !pod.spec.running_containers().all(is_measured) {
        return None;
    }
    let mut parts =
        usage.containers.iter().map(|it| it.usage.cpu.map(Quantity::millis).filter(|it| *it >= 0));
    let used = parts.try_fold(0, |sum, part| Some(part?.saturating_add(sum)))?;
    Some(Sample { at: at.0, used })
}
