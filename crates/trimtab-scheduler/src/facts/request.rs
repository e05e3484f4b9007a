//! What a pod's containers add up to.

use super::pod::{Container, PodSpec, PodStatus, Resources};
use crate::amounts::{Amounts, Resource};

/// What the pod counts against a node and a queue.
pub(super) fn of(spec: &PodSpec, status: &PodStatus) -> Amounts {
    let (mut request, starting) = running_and_starting(spec, status);
    request.raise_to(&starting);
    for (resource, amount) in spec.resources.iter().flat_map(|it| &it.requests.0) {
        if matches!(resource, Resource::Cpu | Resource::Memory) || resource.name().starts_with("hugepages-") {
            request.set(resource, *amount);
        }
    }
    request += &spec.overhead;
    request.pods = 1;
    request
}

/// The sum over containers and sidecars, and the peak while init containers run.
pub(super) fn running_and_starting(spec: &PodSpec, status: &PodStatus) -> (Amounts, Amounts) {
    let (mut running, mut starting) = (Amounts::default(), Amounts::default());
    for container in &spec.init_containers {
        if container.is_sidecar() {
            running += &held_by(container, status);
        } else {
            let mut beside_sidecars = requested(&container.resources);
            beside_sidecars += &running;
            starting.raise_to(&beside_sidecars);
        }
    }
    for container in &spec.containers {
        running += &held_by(container, status);
    }
    (running, starting)
}

fn requested(resources: &Resources) -> Amounts {
    resources.requests.0.iter().map(|(resource, amount)| (resource.clone(), *amount)).collect()
}

/// During a resize a container may hold its old amounts or its new ones, unless the node has refused those.
fn held_by(container: &Container, status: &PodStatus) -> Amounts {
    let mut reports = status.container_statuses.iter().chain(&status.init_container_statuses);
    let report = reports.find(|report| report.name == container.name);
    let Some((report, in_force)) = report.and_then(|it| Some((it, it.resources.as_ref()?))) else {
        return requested(&container.resources);
    };
    let mut held = requested(in_force);
    held.raise_to(&report.allocated_resources);
    if status.condition("PodResizePending").is_none_or(|it| it.reason != "Infeasible") {
        held.raise_to(&requested(&container.resources));
    }
    held
}
