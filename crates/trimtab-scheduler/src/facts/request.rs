//! What a pod's containers add up to.

use std::collections::BTreeMap;

use super::pod::{Container, PodSpec, PodView};
use crate::amounts::{Amounts, Resource};

/// What the pod counts against a node and a queue. During a resize a container may hold its old amounts or its new
/// ones, unless the node has refused this generation of the spec.
pub(super) fn of(PodView { metadata, spec, status }: &PodView) -> Amounts {
    let reports = status.container_statuses.iter().chain(&status.init_container_statuses);
    let reports: BTreeMap<_, _> =
        reports.filter_map(|it| Some((&it.name, (it.resources.as_ref()?, it)))).collect();
    let is_infeasible = status.condition("PodResizePending").is_some_and(|it| {
        it.reason == "Infeasible" && !(1..metadata.generation).contains(&it.observed_generation)
    });
    total(spec, |container| {
        let Some((in_force, report)) = reports.get(&container.name) else { return container.requested() };
        let mut held = if is_infeasible { Amounts::default() } else { container.requested() };
        held.raise_to(&Amounts::from(&in_force.requests));
        report.allocated_resources.iter().for_each(|it| held.raise_to(it));
        held
    })
}

/// The same, with each container and sidecar counted as `held` says.
pub(super) fn total(spec: &PodSpec, held: impl Fn(&Container) -> Amounts) -> Amounts {
    let [mut request, starting] = running_and_starting(spec, held);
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
pub(super) fn running_and_starting(spec: &PodSpec, held: impl Fn(&Container) -> Amounts) -> [Amounts; 2] {
    let (mut running, mut starting) = (Amounts::default(), Amounts::default());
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
    [running, starting]
}
