//! What a pod requests, in the scheduler's amounts.

use std::collections::BTreeMap;

use trimtab_api::resources;

use super::pod::{Container, PodSpec, PodView};
use crate::amounts::Amounts;

/// What the pod counts against a node and a queue, with any resize that is under way.
pub(super) fn of(PodView { metadata, spec, status }: &PodView) -> Amounts {
    let reports = status.container_statuses.iter().chain(&status.init_container_statuses);
    let reports: BTreeMap<_, _> =
        reports.filter_map(|it| Some((&it.name, (it.resources.as_ref()?, it)))).collect();
    let is_infeasible = (status.condition("PodResizePending"))
        .is_some_and(|it| resources::is_infeasible(&it.reason, it.observed_generation, metadata.generation));
    total(spec, |container| {
        let Some((in_force, report)) = reports.get(&container.name) else { return container.requested() };
        let in_force = Amounts::from(&in_force.requests);
        resources::held(
            container.requested(),
            is_infeasible,
            report.allocated_resources.iter().chain([&in_force]),
        )
    })
}

/// The same, with each container and sidecar counted as `held` says.
pub(super) fn total(spec: &PodSpec, held: impl Fn(&Container) -> Amounts) -> Amounts {
    let pod_level = spec.resources.iter().flat_map(|it| it.requests.iter());
    let mut request = resources::total(containers(spec, held), pod_level, &spec.overhead);
    request.pods = 1;
    request
}

/// In the order in which they start, each with whether it keeps running.
pub(super) fn containers(
    spec: &PodSpec,
    held: impl Fn(&Container) -> Amounts,
) -> impl Iterator<Item = (Amounts, bool)> {
    let init = spec.init_containers.iter().map(|it| (it, it.is_sidecar()));
    let all = init.chain(spec.containers.iter().map(|it| (it, true)));
    all.map(move |(it, keeps_running)| (if keeps_running { held(it) } else { it.requested() }, keeps_running))
}
