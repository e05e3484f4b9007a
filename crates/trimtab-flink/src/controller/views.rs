//! The few fields that are read of Kubernetes' objects.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, de::IgnoredAny};

use crate::{
    api::{GENERATION, JobReference, ManagerState, Strings},
    objects::{NATIVE, STANDALONE},
    plan::{Child, ChildKind, Pods},
};

/// A container that waits for one of these will not start by itself.
const STUCK: [&str; 7] = [
    "CrashLoopBackOff",
    "ImagePullBackOff",
    "ErrImagePull",
    "InvalidImageName",
    "RunContainerError",
    "CreateContainerConfigError",
    "OOMKilled",
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    name: String,
    pub uid: String,
    labels: Strings,
    annotations: Strings,
    creation_timestamp: Option<Time>,
    deletion_timestamp: Option<Time>,
}

impl Meta {
    pub fn child(&self, kind: ChildKind) -> Child {
        let is_deleting = self.deletion_timestamp.is_some();
        Child { kind, name: self.name.clone(), uid: self.uid.clone(), is_deleting }
    }

    pub fn is_manager(&self) -> bool {
        self.labels.get("component").is_some_and(|it| it == "jobmanager")
    }
}

/// The minimal view that identifies a JobManager pod. With a shared watch, every pod is decoded as this.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Labelled {
    metadata: Labels,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Labels {
    labels: Marks,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Marks {
    #[serde(rename = "type")]
    kind: String,
    component: String,
    app: Option<String>,
}

impl Labelled {
    pub fn managed_cluster(self) -> Option<String> {
        let Marks { kind, component, app } = self.metadata.labels;
        app.filter(|_| component == "jobmanager" && [NATIVE, STANDALONE].contains(&kind.as_str()))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
    reason: String,
    message: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Rollout {
    pub metadata: Meta,
    spec: Replicas,
    status: Replicas,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[expect(clippy::struct_field_names, reason = "the stored names")]
struct Replicas {
    paused: bool,
    replicas: i64,
    available_replicas: i64,
    conditions: Vec<Condition>,
}

impl Rollout {
    pub fn if_paused(&self) -> Option<Child> {
        self.spec.paused.then(|| self.metadata.child(ChildKind::Deployment))
    }

    pub fn with(self, pods: &[PodView]) -> Pods {
        let conditions = &self.status.conditions;
        let refused = conditions.iter().find(|it| it.kind == "ReplicaFailure" && it.status == "True");
        let is_available = self.status.available_replicas > 0;
        let containers = pods.iter().flat_map(|pod| &pod.status.container_statuses);
        Pods {
            child: self.metadata.child(ChildKind::Deployment),
            generation: self.metadata.annotations.get(GENERATION).and_then(|it| it.parse().ok()),
            created: self.metadata.creation_timestamp.map_or(0, |it| it.0.as_millisecond()),
            replicas: self.spec.replicas,
            is_available,
            // That reason stays when the pods fail later.
            was_available: is_available || conditions.iter().any(|it| it.reason == "NewReplicaSetAvailable"),
            restarts: containers.map(|it| it.restart_count).max().unwrap_or(0),
            problem: refused
                .map(|it| format!("{}: {}", it.reason, it.message))
                .or_else(|| pods.iter().find_map(PodView::problem)),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct PodView {
    pub metadata: Meta,
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    conditions: Vec<Condition>,
    init_container_statuses: Vec<Container>,
    container_statuses: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: String,
    restart_count: u32,
    state: ContainerState,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    waiting: Option<Condition>,
    running: Option<IgnoredAny>,
    terminated: Option<Condition>,
}

impl PodView {
    fn problem(&self) -> Option<String> {
        self.stuck()
            .map(|(container, state)| format!("{} is in {}: {}", container.name, state.reason, state.message))
    }

    /// Why one of its containers will not start by itself, in one word.
    pub fn stuck_reason(&self) -> Option<&str> {
        self.stuck().map(|(_, state)| &*state.reason)
    }

    /// The reason of its condition `PodScheduled`, while that is false.
    pub fn unscheduled_reason(&self) -> Option<&str> {
        self.unscheduled().map(|it| &*it.reason)
    }

    fn unscheduled(&self) -> Option<&Condition> {
        self.status.conditions.iter().find(|it| it.kind == "PodScheduled" && it.status == "False")
    }

    fn stuck(&self) -> Option<(&Container, &Condition)> {
        let mut containers =
            self.status.init_container_statuses.iter().chain(&self.status.container_statuses);
        containers.find_map(|container| {
            let state = container.state.waiting.as_ref().or(container.state.terminated.as_ref())?;
            STUCK.contains(&state.reason.as_str()).then_some((container, state))
        })
    }

    /// Why it is not scheduled, or does not start.
    pub fn obstacle(&self) -> Option<String> {
        let cause = self
            .unscheduled()
            .map(|it| format!("it is not scheduled: {}", it.message))
            .or_else(|| self.problem())?;
        Some(format!("pod {}: {cause}", self.metadata.name))
    }

    /// Whether this init container has started, and so all before it have succeeded.
    pub fn has_reached(&self, container: &str) -> bool {
        let mut all = self.status.init_container_statuses.iter().filter(|it| it.name == container);
        all.any(|it| {
            it.state.running.is_some()
                || it.state.terminated.as_ref().is_some_and(|it| it.reason == "Completed")
        })
    }

    /// Whether it is on a node and has no sandbox yet. If a volume is the cause, only an Event tells.
    pub fn lacks_sandbox(&self) -> bool {
        self.status.conditions.iter().any(|it| it.kind == "PodReadyToStartContainers" && it.status == "False")
    }

    pub fn age(&self, now: i64) -> i64 {
        self.metadata.creation_timestamp.as_ref().map_or(0, |it| now - it.0.as_millisecond())
    }
}

/// A ConfigMap, or a Service.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Data {
    pub metadata: Meta,
    pub data: Strings,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct JobOfSnapshot {
    pub spec: Referring,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Referring {
    pub job_reference: Option<JobReference>,
}

/// What a session job needs to know of its cluster.
#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ClusterState {
    status: Readiness,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Readiness {
    job_manager_deployment_status: Option<ManagerState>,
}
