//! Which pods belong to an object, and whether a workload lacks pods. No I/O.
//!
//! Objects are JSON here, since a kind or a field may be newer than our types.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;
use serde_json::Value;
use trimtab::Health;
use trimtab_api::pod::{
    COSCHEDULING_GROUP, JOBSET_NAME, KAI_GROUP, LWS_NAME, RAY_CLUSTER, SPARK_APPLICATION, VOLCANO_GROUP,
};

use super::Target;

/// How an object's pods are told from the others of its namespace.
pub enum Members {
    Selected(String),
    /// By the pod and the object's name.
    Naming(fn(&Value, &str) -> bool),
    /// By their chain of controllers.
    Owned,
}

impl Members {
    pub fn of(target: &Target, object: &Value) -> Self {
        let labelled = |key| Self::Selected(format!("{key}={}", target.key.name()));
        match (&*target.resource.api().group, target.kind()) {
            ("jobset.x-k8s.io", "JobSet") => labelled(JOBSET_NAME),
            ("leaderworkerset.x-k8s.io", "LeaderWorkerSet") => labelled(LWS_NAME),
            ("ray.io", "RayCluster") => labelled(RAY_CLUSTER),
            ("sparkoperator.k8s.io", "SparkApplication") => labelled(SPARK_APPLICATION),
            ("scheduling.x-k8s.io", "PodGroup") => labelled(COSCHEDULING_GROUP),
            ("scheduling.k8s.io", "PodGroup") => {
                Self::Naming(|pod, name| pod["spec"]["schedulingGroup"]["podGroupName"] == name)
            }
            ("scheduling.volcano.sh", "PodGroup") => {
                Self::Naming(|pod, name| pod["metadata"]["annotations"][VOLCANO_GROUP] == name)
            }
            ("scheduling.run.ai", "PodGroup") => {
                Self::Naming(|pod, name| pod["metadata"]["annotations"][KAI_GROUP] == name)
            }
            ("resource.k8s.io", "ResourceClaim") => Self::Naming(uses_devices),
            ("", "PersistentVolumeClaim") => Self::Naming(uses_volume),
            _ => selector(object)
                .filter(|_| Health::has_rule(&target.resource))
                .map_or(Self::Owned, Self::Selected),
        }
    }
}

fn selector(object: &Value) -> Option<String> {
    let selector = LabelSelector::deserialize(&object["spec"]["selector"]).ok()?;
    kube::core::Selector::try_from(selector).ok().filter(|it| !it.selects_all()).map(|it| it.to_string())
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn uses_devices(pod: &Value, claim: &str) -> bool {
    let (spec, status) = (&pod["spec"], &pod["status"]);
    let entries = items(&spec["resourceClaims"]).chain(items(&status["resourceClaimStatuses"]));
    entries.chain([&status["extendedResourceClaimStatus"]]).any(|it| it["resourceClaimName"] == claim)
}

fn uses_volume(pod: &Value, claim: &str) -> bool {
    let ephemeral = pod["metadata"]["name"].as_str().and_then(|it| claim.strip_prefix(it)?.strip_prefix('-'));
    items(&pod["spec"]["volumes"]).any(|it| {
        it["persistentVolumeClaim"]["claimName"] == claim
            || (it["ephemeral"].is_object() && ephemeral.is_some_and(|name| it["name"] == name))
    })
}

/// Whether a built-in workload has fewer pods than its controller is trying to create.
pub fn lacks_pods(kind: &str, object: &Value) -> bool {
    let (spec, status) = (&object["spec"], &object["status"]);
    let count = |field: &str| status[field].as_i64().unwrap_or(0);
    match kind {
        "Job" => {
            let is_over =
                |it: &Value| it["status"] == "True" && (it["type"] == "Complete" || it["type"] == "Failed");
            // Without a number of completions, the first success ends the making of pods.
            let unbounded = if count("succeeded") > 0 { 0 } else { i64::MAX };
            let left =
                spec["completions"].as_i64().map_or(unbounded, |all| all.saturating_sub(count("succeeded")));
            spec["suspend"] != true
                && !items(&status["conditions"]).any(is_over)
                && count("active") < spec["parallelism"].as_i64().unwrap_or(1).min(left)
        }
        "StatefulSet" | "ReplicaSet" | "ReplicationController" => {
            count("replicas") < spec["replicas"].as_i64().unwrap_or(1)
        }
        "DaemonSet" => count("currentNumberScheduled") < count("desiredNumberScheduled"),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_job_lacks_pods_only_while_it_would_create_more() {
        let lacks =
            |spec: Value, status: Value| lacks_pods("Job", &json!({ "spec": spec, "status": status }));
        let four = || json!({ "parallelism": 4, "completions": 6 });
        assert!(lacks(four(), json!({ "active": 3 })));
        assert!(!lacks(four(), json!({ "active": 3, "succeeded": 3 })));
        assert!(!lacks(four(), json!({ "conditions": [{ "type": "Failed", "status": "True" }] })));
        assert!(!lacks(json!({ "suspend": true }), json!({})));
        assert!(!lacks(json!({ "parallelism": 4 }), json!({ "active": 3, "succeeded": 1 })));
    }

    #[test]
    fn a_claim_is_used_by_name_or_as_made_for_the_pod() {
        let volumes = json!([{ "name": "tmp", "ephemeral": {} }, { "name": "d", "persistentVolumeClaim": { "claimName": "data" } }]);
        let pod = json!({
            "metadata": { "name": "p" },
            "spec": { "volumes": volumes, "resourceClaims": [{ "resourceClaimName": "shared" }] },
            "status": { "resourceClaimStatuses": [{ "resourceClaimName": "made" }] },
        });
        assert_eq!(
            ["data", "p-tmp", "p-d", "tmp"].map(|it| uses_volume(&pod, it)),
            [true, true, false, false]
        );
        assert_eq!(["shared", "made", "data"].map(|it| uses_devices(&pod, it)), [true, true, false]);
    }
}
