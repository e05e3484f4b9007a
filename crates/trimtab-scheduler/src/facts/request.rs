//! What a pod's containers add up to.

use std::collections::BTreeMap;

use super::pod::{Container, ContainerStatus, PodSpec, PodStatus};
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
    let reports = status.container_statuses.iter().chain(&status.init_container_statuses);
    let reports: BTreeMap<_, _> =
        reports.filter(|it| it.resources.is_some()).map(|it| (&it.name, it)).collect();
    let is_infeasible = status.condition("PodResizePending").is_some_and(|it| it.reason == "Infeasible");
    let held =
        |container: &Container| held_by(container, reports.get(&container.name).copied(), is_infeasible);
    for container in &spec.init_containers {
        if container.is_sidecar() {
            running += &held(container);
        } else {
            // Of the sidecars' other resources, the running pod needs at least as much.
            starting.cpu = starting.cpu.max(running.cpu);
            for (resource, amount) in &container.resources.requests.0 {
                starting.set(resource, starting.get(resource).max(amount + running.get(resource)));
            }
        }
    }
    for container in &spec.containers {
        running += &held(container);
    }
    (running, starting)
}

/// During a resize a container may hold its old amounts or its new ones, unless the node has refused those.
fn held_by(container: &Container, report: Option<&ContainerStatus>, is_infeasible: bool) -> Amounts {
    let Some((report, in_force)) = report.and_then(|it| Some((it, it.resources.as_ref()?))) else {
        return Amounts::from(&container.resources.requests);
    };
    let mut held = Amounts::from(&in_force.requests);
    report.allocated_resources.iter().for_each(|it| held.raise_to(it));
    if !is_infeasible {
        held.raise_to(&Amounts::from(&container.resources.requests));
    }
    held
}
