//! Which pods use a queue: as the leader reports them, or else as far as the pods themselves tell.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde::Deserialize;
use trimtab_api::{
    pod::{flink_cluster, requested_queue},
    usage::{APPLICATIONS, PodUsage},
    wait_reason::WaitReason,
};
use trimtab_console::why::{self, ConsoleClient};

use crate::{amounts::Resource, model::queues::Queues, names::SCHEDULERS};

pub fn is_ours_to_schedule(pod: &Pod) -> bool {
    let name = pod.spec.as_ref().and_then(|it| it.scheduler_name.as_deref());
    // The other names that the scheduler answers to are not known here.
    name.is_some_and(|name| SCHEDULERS.contains(&name)) || WaitReason::of(pod).is_some()
}

/// Whether the queue `path` is `queue` or one below it.
pub fn is_within(path: &str, queue: &str) -> bool {
    path.strip_prefix(queue).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// Whether the pod asks for `queue` or one below it. A placement rule may still put it elsewhere.
pub fn asks_for(pod: &Pod, queue: &str) -> bool {
    let requested = requested_queue(|key| pod.labels().get(key), |key| pod.annotations().get(key));
    requested.and_then(|it| Queues::provided(it)).is_some_and(|it| is_within(&it, queue))
}

pub async fn application_of(
    leader: &(dyn ConsoleClient + 'static),
    namespace: &str,
    uid: &str,
) -> Result<Option<why::Application>> {
    let has_pod = |it: &Application| it.requests.iter().chain(&it.allocations).any(|pod| pod.key == uid);
    let found = Application::active(leader, Some(namespace)).await?.into_iter().find(has_pod);
    Ok(found.map(|it| why::Application { id: it.id, queue: it.queue_name, state: it.state }))
}

/// As the scheduler's routes show it.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Application {
    #[serde(rename = "applicationID")]
    pub id: String,
    pub queue_name: String,
    #[serde(rename = "applicationState")]
    pub state: String,
    namespace: String,
    requests: Vec<Allocation>,
    allocations: Vec<Allocation>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Allocation {
    /// The pod's uid.
    #[serde(rename = "allocationKey")]
    key: String,
    #[serde(rename = "allocationTags")]
    tags: BTreeMap<String, String>,
    resource: BTreeMap<String, i64>,
}

impl Application {
    /// `namespace` must be a namespace's name.
    pub async fn active(
        scheduler: &(dyn ConsoleClient + 'static),
        namespace: Option<&str>,
    ) -> Result<Vec<Self>> {
        let query = namespace.map(|it| format!("?namespace={it}")).unwrap_or_default();
        scheduler.get(&format!("/ws/v1/partition/default/applications/active{query}")).await
    }

    pub fn usage(&self, resource: &str) -> Vec<PodUsage> {
        let usage = |pod: &Allocation| {
            let named = Resource::named(resource);
            // The routes give plain numbers, and `2Gi` reads better than 2147483648.
            let amount = match resource {
                APPLICATIONS => 1.into(),
                _ if named.is_extended() => (*pod.resource.get(resource)?).into(),
                _ => named.show((*pod.resource.get(named.configured_name())?).into()).parse().ok()?,
            };
            Some(PodUsage {
                namespace: self.namespace.clone(),
                owner: format!("pod/{}", pod.tags.get("kubernetes.io/meta/podName")?),
                application: Some(self.id.clone()),
                flink_cluster: flink_cluster(|key| pod.tags.get(&format!("kubernetes.io/label/{key}"))),
                amount,
            })
        };
        self.allocations.iter().filter_map(usage).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_queue_holds_those_below_it_and_not_its_namesakes() {
        let pod = |queue: &str| {
            serde_json::from_value(json!({ "metadata": { "labels": { "queue": queue } } })).unwrap()
        };
        let asks = |queue| asks_for(&pod(queue), "root.a");
        assert_eq!(
            ["root.a", "A", "root.A.b", "a.b", "root.ab", "root"].map(asks),
            [true, true, true, false, false, false]
        );
    }
}
