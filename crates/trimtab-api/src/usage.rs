//! Who uses a limit: pods, summed by workload and by namespace.
#![expect(missing_docs, reason = "the names say enough")]

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
};

use itertools::Itertools;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::json;
use trimtab::Quantity;

use crate::{
    pod::{application, flink_cluster},
    resources::PodResources,
};

/// The resource that a queue's limit on running applications counts.
pub const APPLICATIONS: &str = "applications";

/// One namespace's part of a limit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NamespaceUsage {
    pub namespace: String,
    pub amount: Quantity,
    /// Largest first. Empty where pods do not account for the resource.
    pub workloads: Vec<Workload>,
}

/// One workload's part of a limit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Workload {
    pub name: String,
    pub amount: Quantity,
}

/// A pod, and how much of one resource it holds.
pub struct PodUsage {
    pub namespace: String,
    /// Its controller, or else itself.
    pub owner: String,
    pub application: Option<String>,
    pub flink_cluster: Option<String>,
    pub amount: Quantity,
}

impl PodUsage {
    /// `resource` is named as in a quota or a queue. Resources that pods do not hold give `None`.
    pub fn of(pod: &Pod, resource: &str) -> Option<Self> {
        let controller = pod.owner_references().iter().find(|it| it.controller == Some(true));
        let (kind, name) = controller.map_or(("pod", pod.name_any()), |it| (&it.kind, it.name.clone()));
        Some(Self {
            namespace: pod.namespace()?,
            owner: format!("{}/{name}", kind.to_lowercase()),
            application: application(|key| pod.labels().get(key), |key| pod.annotations().get(key)).cloned(),
            flink_cluster: flink_cluster(|key| pod.labels().get(key)),
            amount: held_by(pod, resource).filter(|amount| !amount.is_zero())?,
        })
    }
}

fn held_by(pod: &Pod, resource: &str) -> Option<Quantity> {
    if ["pods", "count/pods", APPLICATIONS].contains(&resource) {
        return Some(1.into());
    }
    let resources = PodResources::deserialize(json!(pod.spec)).ok()?;
    match resource.strip_prefix("limits.") {
        Some(name) => resources.limits().remove(name),
        None => resources.requests().remove(resource.strip_prefix("requests.").unwrap_or(resource)),
    }
}

/// Sums pods by namespace and workload.
pub fn by_namespace(usages: &[PodUsage], resource: &str) -> Vec<NamespaceUsage> {
    // A placeholder has the application of its gang, and none of Flink's labels.
    let clusters: HashMap<_, _> = usages
        .iter()
        .filter_map(|it| Some(((&it.namespace, it.application.as_ref()?), it.flink_cluster.as_ref()?)))
        .collect();
    let (mut sums, counts_applications) =
        (BTreeMap::<_, BTreeMap<_, Quantity>>::new(), resource == APPLICATIONS);
    for it in usages {
        // A generated id is shared by all of a namespace's pods, so it identifies no workload.
        let application =
            it.application.as_ref().filter(|id| counts_applications || !id.ends_with("autogen"));
        let cluster =
            it.flink_cluster.as_ref().or_else(|| clusters.get(&(&it.namespace, application?)).copied());
        let name = match (cluster, application) {
            (Some(cluster), _) => format!("flinkdeployment/{cluster}"),
            (None, Some(application)) => format!("application {application}"),
            (None, None) => it.owner.clone(),
        };
        let sum = sums.entry(&it.namespace).or_default().entry(name).or_default();
        *sum = if counts_applications { 1.into() } else { *sum + it.amount };
    }
    let user = |(namespace, sums): (&String, BTreeMap<_, _>)| {
        let workloads = sums.into_iter().map(|(name, amount)| Workload { name, amount });
        let workloads = workloads.sorted_by_key(|it| Reverse(it.amount)).collect_vec();
        let amount = workloads.iter().map(|it| it.amount).sum();
        NamespaceUsage { namespace: namespace.clone(), amount, workloads }
    };
    sums.into_iter().map(user).sorted_by_key(|it| Reverse(it.amount)).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn pod(namespace: &str, name: &str, labels: &Value, spec: &Value) -> Pod {
        let metadata = json!({ "namespace": namespace, "name": name, "labels": labels });
        serde_json::from_value(json!({ "metadata": metadata, "spec": spec })).unwrap()
    }

    fn container(cpu: &str) -> Value {
        json!({ "name": "c", "resources": { "requests": { "cpu": cpu }, "limits": { "cpu": "9" } } })
    }

    #[test]
    fn a_pod_holds_the_larger_of_its_start_and_its_run() {
        let mut sidecar = container("1");
        sidecar["restartPolicy"] = json!("Always");
        let held = |start, resource| {
            let spec =
                json!({ "initContainers": [sidecar, container(start)], "containers": [container("2")] });
            PodUsage::of(&pod("a", "p", &json!({}), &spec), resource).map(|it| it.amount.to_string())
        };
        assert_eq!(held("500m", "cpu").unwrap(), "3");
        assert_eq!(held("4", "requests.cpu").unwrap(), "5");
        assert_eq!(held("4", "limits.cpu").unwrap(), "18");
        assert_eq!(held("4", "services"), None);
    }

    #[test]
    fn pods_are_summed_by_workload_and_a_placeholder_goes_with_its_cluster() {
        let pods = [
            ("a", "lone", json!({ "applicationId": "yunikorn-a-autogen" }), "1"),
            (
                "b",
                "jm",
                json!({ "applicationId": "x", "type": "flink-native-kubernetes", "app": "orders" }),
                "500m",
            ),
            ("b", "tg-x", json!({ "applicationId": "x" }), "2"),
            ("b", "w", json!({ "yunikorn.apache.org/app-id": "train" }), "3"),
        ];
        let usages = pods.map(|(namespace, name, labels, cpu)| {
            PodUsage::of(&pod(namespace, name, &labels, &json!({ "containers": [container(cpu)] })), "cpu")
                .unwrap()
        });
        let expected = json!([
            { "namespace": "b", "amount": "5500m", "workloads": [
                { "name": "application train", "amount": "3" },
                { "name": "flinkdeployment/orders", "amount": "2500m" },
            ] },
            { "namespace": "a", "amount": "1", "workloads": [{ "name": "pod/lone", "amount": "1" }] },
        ]);
        assert_eq!(json!(by_namespace(&usages, "cpu")), expected);
    }
}
