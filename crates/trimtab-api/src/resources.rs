//! What a pod's containers add up to. The rules are generic, so that quotas sum exact quantities and the scheduler its
//! compact amounts.

use std::{collections::BTreeMap, ops::Add};

use serde::Deserialize;
use trimtab::Quantity;

type Amounts = BTreeMap<String, Quantity>;

/// An amount of each resource.
pub trait ResourceList: Default {
    /// Names a resource.
    type Name;
    /// An amount of one.
    type Amount: Copy + Ord + Add<Output = Self::Amount>;

    /// The resources that it lists.
    fn entries(&self) -> impl Iterator<Item = (&Self::Name, Self::Amount)>;

    /// Replaces an amount, which is zero if it is not listed, and returns the new one.
    fn update(&mut self, name: &Self::Name, new: impl FnOnce(Self::Amount) -> Self::Amount) -> Self::Amount;

    /// Raises each amount to at least that of `other`.
    fn raise_to(&mut self, other: &Self) {
        other.entries().for_each(|(name, amount)| _ = self.update(name, |own| own.max(amount)));
    }
}

impl ResourceList for Amounts {
    type Name = String;
    type Amount = Quantity;

    fn entries(&self) -> impl Iterator<Item = (&String, Quantity)> {
        self.iter().map(|(name, amount)| (name, *amount))
    }

    fn update(&mut self, name: &String, new: impl FnOnce(Quantity) -> Quantity) -> Quantity {
        let amount = self.entry(name.clone()).or_default();
        *amount = new(*amount);
        *amount
    }
}

/// The sum over the containers that keep running, and the peak while the other init containers run. `containers` are
/// in the order in which they start, each with whether it keeps running.
pub fn running_and_starting<L: ResourceList>(containers: impl Iterator<Item = (L, bool)>) -> [L; 2] {
    let (mut running, mut starting) = (L::default(), L::default());
    for (list, keeps_running) in containers {
        for (name, amount) in list.entries() {
            let before = running.update(name, |sum| if keeps_running { sum + amount } else { sum });
            if !keeps_running {
                starting.update(name, |peak| peak.max(before + amount));
            }
        }
    }
    [running, starting]
}

/// The larger of [`running_and_starting`], unless the pod states its own amount; and then the overhead.
pub fn total<'a, L: ResourceList<Name: 'a>>(
    containers: impl Iterator<Item = (L, bool)>,
    pod_level: impl Iterator<Item = (&'a L::Name, L::Amount)>,
    overhead: &L,
) -> L {
    let [mut total, starting] = running_and_starting(containers);
    total.raise_to(&starting);
    pod_level.for_each(|(name, amount)| _ = total.update(name, |_| amount));
    overhead.entries().for_each(|(name, amount)| _ = total.update(name, |sum| sum + amount));
    total
}

/// Whether a `PodResizePending` condition says that the node refuses this `generation` of the spec. One that names no
/// generation, with 0, does.
pub fn is_infeasible(reason: &str, observed_generation: i64, generation: i64) -> bool {
    reason == "Infeasible" && !(1..generation).contains(&observed_generation)
}

/// What a container, or a pod with resources of its own, may hold during a resize: the most of what its status reports
/// and, unless that is infeasible, of what its spec asks. If nothing is reported, the spec counts.
pub fn held<'a, L: ResourceList + 'a>(
    asked: L,
    is_infeasible: bool,
    reported: impl IntoIterator<Item = &'a L>,
) -> L {
    let mut reported = reported.into_iter().peekable();
    let mut held = if is_infeasible && reported.peek().is_some() { L::default() } else { asked };
    reported.for_each(|it| held.raise_to(it));
    held
}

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

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    reason: String,
    observed_generation: i64,
}

impl PodResources {
    /// Counts each container as the larger of its spec and its status, as during a resize. If the node has found the
    /// spec of this `generation` of the pod infeasible, only the status counts.
    ///
    /// The pod's own resources count by its spec alone, as they do in a ResourceQuota.
    #[must_use]
    pub fn with_status(mut self, status: &PodStatusResources, generation: i64) -> Self {
        let mut pending = status.conditions.iter().flatten().filter(|it| it.r#type == "PodResizePending");
        let refused = pending.any(|it| is_infeasible(&it.reason, it.observed_generation, generation));
        let statuses = status.container_statuses.iter().chain(&status.init_container_statuses).flatten();
        let statuses: BTreeMap<_, _> = statuses.map(|it| (&it.name, it)).collect();
        for container in self.init_containers.iter_mut().chain(&mut self.containers).flatten() {
            let Some(status) = statuses.get(&container.name) else { continue };
            let (asked, none) = (container.resources.get_or_insert_default(), Amounts::new());
            let in_force = status.resources.as_ref();
            let requests = in_force.map(|it| it.requests.as_ref().unwrap_or(&none));
            let requests = requests.into_iter().chain(&status.allocated_resources);
            let limits = in_force.map(|it| it.limits.as_ref().unwrap_or(&none));
            asked.requests = Some(held(asked.requests.take().unwrap_or_default(), refused, requests));
            asked.limits = Some(held(asked.limits.take().unwrap_or_default(), refused, limits));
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
        let stated = |it: &Resources| it.limits.iter().chain(&it.requests).flat_map(Clone::clone).collect();
        self.total(stated, |it| &it.requests, &self.overhead.clone().unwrap_or_default())
    }

    /// The sum of the limits that are stated. The overhead adds to a limit, and makes none.
    pub fn limits(&self) -> BTreeMap<String, Quantity> {
        let stated = |it: &Resources| it.limits.clone().unwrap_or_default();
        let mut total = self.total(stated, |it| &it.limits, &Amounts::new());
        for (name, amount) in self.overhead.iter().flatten() {
            if let Some(limit) = total.get_mut(name).filter(|limit| !limit.is_zero()) {
                *limit += *amount;
            }
        }
        total
    }

    fn total(
        &self,
        of_container: impl Fn(&Resources) -> Amounts,
        of_pod: fn(&Resources) -> &Option<Amounts>,
        overhead: &Amounts,
    ) -> Amounts {
        let init = self.init_containers.iter().flatten().map(|it| (it, it.is_sidecar()));
        let all = init.chain(self.containers.iter().flatten().map(|it| (it, true)));
        let lists =
            all.filter_map(|(it, keeps_running)| Some((of_container(it.resources.as_ref()?), keeps_running)));
        total(lists, self.resources.iter().flat_map(of_pod).flat_map(Amounts::entries), overhead)
    }
}

impl Container {
    /// For an init container: whether it keeps running.
    fn is_sidecar(&self) -> bool {
        self.restart_policy.as_deref() == Some("Always")
    }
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
    fn an_init_container_holds_what_is_allocated_to_it_unless_nothing_is_reported() {
        let held = |asked: &str, allocated: Value, reason: &str| {
            let spec =
                json!({"initContainers": [{"name": "init", "resources": {"requests": {"cpu": asked}}}]});
            let status = json!({
                "initContainerStatuses": [{"name": "init", "allocatedResources": allocated}],
                "conditions": [{"type": "PodResizePending", "reason": reason}],
            });
            let status = PodStatusResources::deserialize(status).unwrap();
            PodResources::deserialize(spec).unwrap().with_status(&status, 1).requests()["cpu"].units()
        };
        let two = || json!({"cpu": "2"});
        assert_eq!([held("1", two(), "Deferred"), held("9", two(), "Deferred")], [2, 9]);
        assert_eq!([held("9", two(), "Infeasible"), held("9", Value::Null, "Infeasible")], [2, 9]);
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
