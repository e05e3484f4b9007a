//! Whether an object of a built-in kind works, and whether it has finished rolling out. No I/O.

use serde::Deserialize;
use trimtab_wire::Object;

use crate::ResourceType;

/// The state of a Deployment, StatefulSet, DaemonSet, ReplicaSet, Job, Pod or CRD. Any other object is healthy.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Health {
    /// What is wrong, as the rest of a sentence about the object: `has 1 of 3 pods available`.
    pub problem: Option<String>,
    /// Whether its controller has yet to see its spec, or to update all its pods.
    pub is_rolling_out: bool,
    /// What a Job or a Pod has yet to do, which is no problem: `has not finished`.
    pub unfinished: Option<&'static str>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Workload {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    generation: i64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    replicas: Option<i64>,
    update_strategy: Strategy,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Strategy {
    r#type: String,
    rolling_update: RollingUpdate,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RollingUpdate {
    partition: i64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    observed_generation: i64,
    replicas: i64,
    updated_replicas: i64,
    ready_replicas: i64,
    available_replicas: i64,
    number_available: i64,
    desired_number_scheduled: i64,
    updated_number_scheduled: i64,
    phase: String,
    conditions: Option<Vec<Condition>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

type Rule = fn(&Workload) -> Health;

fn rule(group: &str, plural: &str) -> Option<Rule> {
    Some(match (group, plural) {
        ("apps", "deployments") => Workload::as_deployment,
        ("apps", "statefulsets") => Workload::as_stateful_set,
        ("apps", "daemonsets") => Workload::as_daemon_set,
        ("apps", "replicasets") => |it| it.with_pods(it.status.available_replicas, it.replicas(), false),
        ("batch", "jobs") => {
            |it| task(it.is("Failed", "True"), it.is("Complete", "True"), "has not finished")
        }
        ("", "pods") => |it| {
            let is_ready = it.status.phase == "Succeeded" || it.is("Ready", "True");
            task(it.status.phase == "Failed", is_ready, "is not ready")
        },
        ("apiextensions.k8s.io", "customresourcedefinitions") => |it| Health {
            problem: (!it.is("Established", "True")).then(|| "is not established".into()),
            ..Health::default()
        },
        _ => return None,
    })
}

impl Health {
    /// The health of an object of a resource, such as `deployments` in the group `apps`.
    pub fn of(group: &str, plural: &str, object: &serde_json::Value) -> Self {
        let unreadable =
            |error| Self { problem: Some(format!("cannot be read: {error}")), ..Self::default() };
        rule(group, plural).map_or_else(Self::default, |rule| {
            Workload::deserialize(object).map_or_else(unreadable, |it| rule(&it))
        })
    }

    pub(crate) fn of_stored(
        resource: &ResourceType,
        object: Object<'_>,
    ) -> Result<Self, trimtab_wire::Error> {
        let rule = rule(&resource.api().group, &resource.api().plural);
        rule.map_or(Ok(Self::default()), |rule| Ok(rule(&object.decode()?)))
    }

    /// Whether there is a rule for the objects of this resource.
    pub fn has_rule(resource: &ResourceType) -> bool {
        rule(&resource.api().group, &resource.api().plural).is_some()
    }

    /// Why the object is not ready, if it is not.
    pub fn obstacle(&self) -> Option<&str> {
        self.problem.as_deref().or(self.unfinished).or(self.is_rolling_out.then_some("is rolling out"))
    }
}

impl Workload {
    fn is(&self, condition: &str, status: &str) -> bool {
        self.status.conditions.iter().flatten().any(|it| it.r#type == condition && it.status == status)
    }

    fn replicas(&self) -> i64 {
        self.spec.replicas.unwrap_or(1)
    }

    fn with_pods(&self, up: i64, wanted: i64, is_behind: bool) -> Health {
        let is_manual = self.spec.update_strategy.r#type == "OnDelete";
        Health {
            problem: (up < wanted).then(|| format!("has {up} of {wanted} pods available")),
            is_rolling_out: self.status.observed_generation < self.metadata.generation
                || (is_behind && !is_manual),
            unfinished: None,
        }
    }

    /// It is available with fewer pods than it wants, as its strategy allows.
    fn as_deployment(&self) -> Health {
        let (status, wanted) = (&self.status, self.replicas());
        let counts = [status.replicas, status.updated_replicas, status.available_replicas];
        let problem = if self.is("Progressing", "False") {
            Some("has stopped making progress".into())
        } else {
            let short = || format!("has {} of {wanted} pods available", status.available_replicas);
            (!self.is("Available", "True")).then(short)
        };
        Health { problem, ..self.with_pods(0, 0, counts != [wanted; 3]) }
    }

    fn as_stateful_set(&self) -> Health {
        let to_update = self.replicas().saturating_sub(self.spec.update_strategy.rolling_update.partition);
        self.with_pods(self.status.ready_replicas, self.replicas(), self.status.updated_replicas < to_update)
    }

    fn as_daemon_set(&self) -> Health {
        let Status { number_available, desired_number_scheduled: wanted, updated_number_scheduled, .. } =
            self.status;
        self.with_pods(number_available, wanted, updated_number_scheduled < wanted)
    }
}

fn task(has_failed: bool, is_done: bool, unfinished: &'static str) -> Health {
    let problem = has_failed.then(|| "has failed".into());
    Health { problem, is_rolling_out: false, unfinished: (!is_done).then_some(unfinished) }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_workload_is_ready_once_its_controller_has_seen_it_and_its_pods_are_new_and_up() {
        let is = |kind: &str| json!([{"type": kind, "status": "True"}]);
        let pods = |up, new| {
            json!({
                "observedGeneration": 2, "replicas": 2, "readyReplicas": up, "availableReplicas": up, "updatedReplicas": new,
                "desiredNumberScheduled": 2, "numberAvailable": up, "updatedNumberScheduled": new,
                "conditions": if up == 2 { is("Available") } else { Value::Null },
            })
        };
        let obstacle = |group, plural, generation: i64, status: Value| {
            let object =
                json!({"metadata": {"generation": generation}, "spec": {"replicas": 2}, "status": status});
            Health::of(group, plural, &object).obstacle().unwrap_or("ready").to_owned()
        };
        for plural in ["deployments", "statefulsets", "daemonsets"] {
            let states = [(2, pods(1, 2)), (2, pods(2, 1)), (3, pods(2, 2)), (2, pods(2, 2))];
            assert_eq!(
                states.map(|(generation, status)| obstacle("apps", plural, generation, status)),
                ["has 1 of 2 pods available", "is rolling out", "is rolling out", "ready"]
            );
        }
        let job = |kind| obstacle("batch", "jobs", 1, json!({"conditions": is(kind)}));
        assert_eq!(["Suspended", "Failed", "Complete"].map(job), ["has not finished", "has failed", "ready"]);
        let pod = |phase| obstacle("", "pods", 1, json!({"phase": phase}));
        assert_eq!(["Running", "Failed", "Succeeded"].map(pod), ["is not ready", "has failed", "ready"]);
    }
}
