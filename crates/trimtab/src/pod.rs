//! What a pod's containers add up to.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::Quantity;

type Amounts = BTreeMap<String, Quantity>;

/// A view of a pod's `spec` that sums its resources as Kubernetes does: containers and sidecars together, or more
/// while an init container runs, unless the pod states its own; and then the overhead.
///
/// It reads no status, so a resize counts as done.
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
    resources: Option<Resources>,
    restart_policy: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
struct Resources {
    requests: Option<Amounts>,
    limits: Option<Amounts>,
}

impl PodResources {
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
        let starting = starting.map(|it| (it, it.restart_policy.as_deref() == Some("Always")));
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
    fn the_overhead_is_no_limit_by_itself() {
        let spec = json!({
            "containers": [{"resources": {"limits": {"cpu": "1"}}}],
            "overhead": {"cpu": "250m", "memory": "1Gi"},
        });
        assert_eq!(json!(PodResources::deserialize(spec).unwrap().limits()), json!({"cpu": "1250m"}));
    }
}
