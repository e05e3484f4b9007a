//! What a pod's containers add up to.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::Quantity;

type Amounts = BTreeMap<String, Quantity>;

/// A view of a pod's `spec` that sums its resources as Kubernetes does: containers and sidecars together, or more
/// while an init container runs, unless the pod states its own; and then the overhead.
///
/// A resize counts as done, unless the pod's status is [added](Self::with_status).
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodResources {
    init_containers: Option<Vec<Container>>,
    containers: Option<Vec<Container>>,
    resources: Option<Resources>,
    overhead: Option<Amounts>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Container {
    name: Option<String>,
    resources: Option<Resources>,
    restart_policy: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Resources {
    requests: Option<Amounts>,
    limits: Option<Amounts>,
}

/// A view of a pod's `status` with the resources that its containers hold on their node.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatusResources {
    init_container_statuses: Option<Vec<ContainerStatus>>,
    container_statuses: Option<Vec<ContainerStatus>>,
    conditions: Option<Vec<Condition>>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ContainerStatus {
    name: Option<String>,
    resources: Option<Resources>,
    allocated_resources: Option<Amounts>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Condition {
    r#type: Option<String>,
    reason: Option<String>,
    observed_generation: Option<i64>,
}

impl PodResources {
    /// Counts each container as the larger of its spec and its status, as during a resize. If the node has found the
    /// spec of this `generation` of the pod infeasible, only the status counts.
    #[must_use]
    pub fn with_status(mut self, status: &PodStatusResources, generation: i64) -> Self {
        let is_infeasible = status.conditions.iter().flatten().any(|it| {
            (it.r#type.as_deref(), it.reason.as_deref()) == (Some("PodResizePending"), Some("Infeasible"))
                && it.observed_generation.is_none_or(|observed| observed == 0 || observed >= generation)
        });
        let statuses = status.container_statuses.iter().chain(&status.init_container_statuses).flatten();
        let statuses: BTreeMap<_, _> = statuses.map(|it| (&it.name, it)).collect();
        let sidecars = self.init_containers.iter_mut().flatten().filter(|it| it.is_sidecar());
        for container in sidecars.chain(self.containers.iter_mut().flatten()) {
            let Some(ContainerStatus { resources: Some(held), allocated_resources, .. }) =
                statuses.get(&container.name)
            else {
                continue;
            };
            let asked = container.resources.take().filter(|_| !is_infeasible).unwrap_or_default();
            container.resources = Some(Resources {
                requests: Some(largest([&asked.requests, &held.requests, allocated_resources])),
                limits: Some(largest([&asked.limits, &held.limits])),
            });
        }
        self
    }

    /// The names of the containers that state no request for `resource`.
    pub fn without_request(&self, resource: &str) -> Vec<&str> {
        self.without(|it| it.requests.as_ref()?.get(resource))
    }

    /// The names of the containers that state no limit on `resource`.
    pub fn without_limit(&self, resource: &str) -> Vec<&str> {
        self.without(|it| it.limits.as_ref()?.get(resource))
    }

    /// Whether the pod states requests or limits of its own, besides those of its containers.
    pub fn has_pod_level(&self) -> bool {
        self.resources.iter().flat_map(|it| [&it.requests, &it.limits]).flatten().any(|it| !it.is_empty())
    }

    fn without(&self, stated: impl Fn(&Resources) -> Option<&Quantity>) -> Vec<&str> {
        let all = self.init_containers.iter().chain(&self.containers).flatten();
        all.filter(|it| it.resources.as_ref().and_then(&stated).is_none())
            .map(|it| it.name.as_deref().unwrap_or_default())
            .collect()
    }

    /// What it asks of its node. In a template, a container's limit stands in for a request that it lacks.
    pub fn requests(&self) -> BTreeMap<String, Quantity> {
        let of_container =
            |it: &Resources| it.limits.iter().chain(&it.requests).flatten().map(owned).collect();
        let mut total = self.total(of_container, self.resources.as_ref().and_then(|it| it.requests.as_ref()));
        for (name, amount) in self.overhead.iter().flatten().map(owned) {
            *total.entry(name).or_default() += amount;
        }
        total
    }

    /// The sum of the limits that are stated. The overhead adds to a limit, and makes none.
    pub fn limits(&self) -> BTreeMap<String, Quantity> {
        let of_container = |it: &Resources| it.limits.clone().unwrap_or_default();
        let mut total = self.total(of_container, self.resources.as_ref().and_then(|it| it.limits.as_ref()));
        for (name, amount) in self.overhead.iter().flatten() {
            if let Some(limit) = total.get_mut(name).filter(|limit| !limit.is_zero()) {
                *limit += *amount;
            }
        }
        total
    }

    fn total(&self, of_container: impl Fn(&Resources) -> Amounts, of_pod: Option<&Amounts>) -> Amounts {
        let (mut running, mut peak) = (Amounts::new(), Amounts::new());
        let starting = self.init_containers.iter().flatten();
        let starting = starting.map(|it| (it, it.is_sidecar()));
        for (container, stays) in starting.chain(self.containers.iter().flatten().map(|it| (it, true))) {
            for (name, amount) in container.resources.iter().flat_map(&of_container) {
                let with = running.get(&name).copied().unwrap_or_default() + amount;
                peak.entry(name.clone()).and_modify(|it| *it = with.max(*it)).or_insert(with);
                if stays {
                    running.insert(name, with);
                }
            }
        }
        peak.extend(of_pod.into_iter().flatten().map(owned));
        peak
    }
}

impl Container {
    /// For an init container: whether it keeps running.
    fn is_sidecar(&self) -> bool {
        self.restart_policy.as_deref() == Some("Always")
    }
}

fn largest<const N: usize>(lists: [&Option<Amounts>; N]) -> Amounts {
    let mut largest = Amounts::new();
    for (name, amount) in lists.into_iter().flatten().flatten().map(owned) {
        largest.entry(name).and_modify(|it| *it = amount.max(*it)).or_insert(amount);
    }
    largest
}

fn owned((name, amount): (&String, &Quantity)) -> (String, Quantity) {
    (name.clone(), *amount)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn requests(spec: &Value) -> Value {
        json!(PodResources::deserialize(spec).unwrap().requests())
    }

    #[test]
    fn a_pod_asks_for_the_larger_of_its_start_and_its_run() {
        let asking = |cpu: &str| json!({"resources": {"requests": {"cpu": cpu}, "limits": {"cpu": "9"}}});
        let mut sidecar = asking("1");
        sidecar["restartPolicy"] = json!("Always");
        let spec =
            |start| json!({"initContainers": [sidecar, asking(start)], "containers": [asking("2"), {}]});
        assert_eq!(
            [requests(&spec("500m")), requests(&spec("4"))],
            [json!({"cpu": "3"}), json!({"cpu": "5"})]
        );
        assert_eq!(json!(PodResources::deserialize(spec("4")).unwrap().limits()), json!({"cpu": "18"}));
    }

    #[test]
    fn the_pods_own_figure_replaces_the_sum_and_the_overhead_comes_on_top() {
        let spec = json!({
            "containers": [{"resources": {"limits": {"cpu": "1", "pods.example/gpu": "2"}}}],
            "resources": {"requests": {"cpu": "4"}},
            "overhead": {"cpu": "250m"},
        });
        assert_eq!(requests(&spec), json!({"cpu": "4250m", "pods.example/gpu": "2"}));
    }

    #[test]
    fn a_resize_holds_the_larger_size_unless_this_generation_is_infeasible() {
        let cpu = |amount: &str| json!({"requests": {"cpu": amount}});
        let held = |asked: &str, infeasible_at: Option<i64>| {
            let spec = json!({"containers": [{"name": "main", "resources": cpu(asked)}]});
            let condition = infeasible_at.map(
                |at| json!([{"type": "PodResizePending", "reason": "Infeasible", "observedGeneration": at}]),
            );
            let status = json!({"containerStatuses": [{"name": "main", "resources": cpu("2")}], "conditions": condition});
            let status = PodStatusResources::deserialize(status).unwrap();
            PodResources::deserialize(spec).unwrap().with_status(&status, 3).requests()["cpu"].units()
        };
        assert_eq!([held("1", None), held("9", None), held("9", Some(3)), held("9", Some(2))], [2, 9, 2, 9]);
    }

    #[test]
    fn the_overhead_is_no_limit_by_itself() {
        let spec = json!({
            "containers": [{"resources": {"limits": {"cpu": "1"}}}],
            "overhead": {"cpu": "250m", "memory": "1Gi"},
        });
        assert_eq!(json!(PodResources::deserialize(spec).unwrap().limits()), json!({"cpu": "1250m"}));
    }
}
