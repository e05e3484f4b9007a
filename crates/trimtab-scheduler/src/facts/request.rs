//! What a pod requests, in the scheduler's amounts.

use std::collections::BTreeMap;

use trimtab_api::resources;

use super::pod::{Container, PodSpec, PodView, Resources};
use crate::amounts::Amounts;

/// What the pod counts against a node and a queue, with any resize that is under way.
pub(super) fn of(PodView { metadata, spec, status }: &PodView) -> Amounts {
    let reports = status.container_statuses.iter().chain(&status.init_container_statuses);
    let reports: BTreeMap<_, _> = reports.map(|it| (&it.name, it)).collect();
    let is_infeasible = (status.condition("PodResizePending"))
        .is_some_and(|it| resources::is_infeasible(&it.reason, it.observed_generation, metadata.generation));
    let held = |asked: Amounts, in_force: Option<&Resources>, allocated: Option<&Amounts>| {
        let in_force = in_force.map(|it| Amounts::from(&it.requests));
        resources::held(asked, is_infeasible, in_force.iter().chain(allocated))
    };
    let of_container = |container: &Container| {
        let Some(report) = reports.get(&container.name) else { return container.requested() };
        held(container.requested(), report.resources.as_ref(), report.allocated_resources.as_ref())
    };
    sum(spec, of_container, |asked| {
        held(asked, status.resources.as_ref(), status.allocated_resources.as_ref())
    })
}

/// The same, with each container counted as `held` says, and the pod's own requests as its spec states them.
pub(super) fn total(spec: &PodSpec, held: impl Fn(&Container) -> Amounts) -> Amounts {
    sum(spec, held, |asked| asked)
}

fn sum(
    spec: &PodSpec,
    of_container: impl Fn(&Container) -> Amounts,
    of_pod: impl FnOnce(Amounts) -> Amounts,
) -> Amounts {
    let stated = spec.resources.as_ref().map(|it| &it.requests);
    let own = stated.map(|it| of_pod(Amounts::from(it))).unwrap_or_default();
    // The status also lists what only the containers state, and that must follow their resizes.
    let pod_level =
        stated.into_iter().flat_map(|it| it.0.keys()).map(|resource| (resource, own.get(resource)));
    let mut request = resources::total(containers(spec, of_container), pod_level, &spec.overhead);
    request.pods = 1;
    request
}

/// In the order in which they start, each with whether it keeps running.
pub(super) fn containers(
    spec: &PodSpec,
    held: impl Fn(&Container) -> Amounts,
) -> impl Iterator<Item = (Amounts, bool)> {
    spec.all_containers().map(move |(it, keeps_running)| (held(it), keeps_running))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::amounts::Amount;

    fn cpus(spec: &Value, mut status: Value, reason: &str) -> Amount {
        status["conditions"] = json!([{"type": "PodResizePending", "reason": reason}]);
        let pod = json!({"spec": spec, "status": status}).to_string();
        of(&serde_json::from_str(&pod).unwrap()).cpu / 1000
    }

    #[test]
    fn a_pod_or_an_init_container_holds_the_larger_size_unless_the_resize_is_infeasible() {
        let cpu = |amount: &str| json!({"requests": {"cpu": amount}});
        let cases = [
            ("1", "2", "3", "Deferred", 3),
            ("1", "3", "2", "Deferred", 3),
            ("9", "2", "3", "Deferred", 9),
            ("9", "2", "3", "Infeasible", 3),
        ];
        for (asked, in_force, allocated, reason, expected) in cases {
            let report =
                json!({"name": "init", "resources": cpu(in_force), "allocatedResources": {"cpu": allocated}});
            let init = json!({"initContainers": [{"name": "init", "resources": cpu(asked)}]});
            assert_eq!(cpus(&init, json!({"initContainerStatuses": [report]}), reason), expected);
            assert_eq!(cpus(&json!({"resources": cpu(asked)}), report, reason), expected);
        }
        assert_eq!(cpus(&json!({"resources": cpu("9")}), json!({}), "Infeasible"), 9);
    }
}
