//! Kubernetes objects for the tests, as JSON, and the input that each gives the core.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use trimtab::{Key, Quantity};

use crate::{
    dialects::{pod_groups, workloads},
    facts::{GangSource, Window},
    model::{DeviceInput, Input, StorageInput},
    names::{self, SchedulerNames},
};

pub const NAMESPACE: &str = "work";
pub const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

#[derive(Clone)]
pub struct Thing(pub Value);

/// An object with only a name. The namespace is empty for a cluster-scoped kind.
pub fn object(kind: &str, namespace: &str, name: &str) -> Thing {
    Thing(json!({ "kind": kind, "metadata": { "namespace": namespace, "name": name } }))
}

/// A node's offer of idle CPUs. Times are in seconds.
pub fn window(name: &str, node: &str, cpus: i64, start: i64, end: i64) -> Thing {
    let window = object("OpportunisticResource", "default", name).label("node_name", node);
    window
        .spec("capacity", json!({ "cpu": cpus }))
        .spec("window", json!({ "start": start * 1000, "end": end * 1000 }))
}

pub fn node(name: &str, cpus: i64) -> Thing {
    Thing(json!({
        "kind": "Node",
        "metadata": { "name": name, "uid": name, "labels": { "host": name } },
        "status": { "allocatable": { "cpu": cpus.to_string(), "memory": "64Gi", "pods": "110" } },
    }))
}

/// A pod that is an application of its own, in `root.default`.
pub fn pod(name: &str, millis: i64) -> Thing {
    Thing(json!({
        "kind": "Pod",
        "metadata": { "namespace": NAMESPACE, "name": name, "labels": { "applicationId": name, "queue": "root.default" } },
        "spec": {
            "schedulerName": "trimtab",
            "containers": [{ "name": "main", "resources": { "requests": { "cpu": format!("{millis}m"), "memory": "1Gi" } } }],
        },
    }))
}

impl Thing {
    pub fn with(mut self, path: &[&str], value: impl serde::Serialize) -> Self {
        *path.iter().fold(&mut self.0, |at, step| if at.is_array() { &mut at[0] } else { &mut at[*step] }) =
            json!(value);
        self
    }

    pub fn label(self, key: &str, value: &str) -> Self {
        self.with(&["metadata", "labels", key], value)
    }

    pub fn annotation(self, key: &str, value: &str) -> Self {
        self.with(&["metadata", "annotations", key], value)
    }

    pub fn spec(self, field: &str, value: impl serde::Serialize) -> Self {
        self.with(&["spec", field], value)
    }

    pub fn named(self, name: impl serde::Serialize) -> Self {
        self.with(&["metadata", "name"], name)
    }

    /// As another scheduler's pod that is bound to this node.
    pub fn foreign_on(self, node: impl serde::Serialize) -> Self {
        self.spec("schedulerName", "other").spec("nodeName", node)
    }

    /// With required rules of one kind of affinity.
    pub fn requires(self, kind: &str, rules: impl serde::Serialize) -> Self {
        self.with(&["spec", "affinity", kind, REQUIRED], rules)
    }

    pub fn allocatable(self, resource: &str, amount: &str) -> Self {
        self.with(&["status", "allocatable", resource], amount)
    }

    pub fn queue(self, path: &str) -> Self {
        self.label("queue", path)
    }

    pub fn app(self, id: &str) -> Self {
        self.label("applicationId", id)
    }

    pub fn user(self, name: &str, groups: &[&str]) -> Self {
        self.annotation(names::USER_INFO, &json!({ "user": name, "groups": groups }).to_string())
    }

    /// With a controller whose uid is its name.
    pub fn owned_by(self, kind: &str, name: &str) -> Self {
        self.with(
            &["metadata", "ownerReferences"],
            json!([{ "kind": kind, "name": name, "uid": name, "controller": true }]),
        )
    }

    /// Without the application id that [`pod`] gives it.
    pub fn nameless(self) -> Self {
        self.app("")
    }

    pub fn request(self, resource: &str, amount: &str) -> Self {
        self.with(&["spec", "containers", "0", "resources", "requests", resource], amount)
    }

    pub fn text(&self, pointer: &str) -> &str {
        self.0.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    pub fn node(&self) -> &str {
        self.0["spec"]["nodeName"].as_str().unwrap_or_default()
    }

    pub fn labelled(&self, key: &str) -> &str {
        self.0["metadata"]["labels"][key].as_str().unwrap_or_default()
    }

    pub fn annotated(&self, key: &str) -> &str {
        self.0["metadata"]["annotations"][key].as_str().unwrap_or_default()
    }

    /// What a pod asks for or a node has, in thousandths.
    pub fn amount(&self, resource: &str) -> i64 {
        let listed = &self.0["spec"]["containers"][0]["resources"]["requests"];
        let listed = if listed.is_null() { &self.0["status"]["allocatable"] } else { listed };
        match listed[resource].as_str() {
            Some(text) => text.parse::<Quantity>().unwrap().millis(),
            None => 1000 * i64::from(resource == "pods"),
        }
    }

    pub fn is_placeholder(&self) -> bool {
        !self.annotated(names::PLACEHOLDER).is_empty()
    }

    pub fn is_failed(&self) -> bool {
        self.0["status"]["phase"] == "Failed"
    }

    pub fn is_terminating(&self) -> bool {
        !self.0["metadata"]["deletionTimestamp"].is_null()
    }

    pub fn is_waiting(&self) -> bool {
        self.node().is_empty() && !self.is_failed()
    }

    pub fn condition(self, kind: &str, reason: &str, message: &str, at: &str) -> Self {
        let mut conditions = self.0["status"]["conditions"].as_array().cloned().unwrap_or_default();
        conditions.retain(|it| it["type"] != kind);
        if !reason.is_empty() {
            conditions.push(json!({ "type": kind, "status": "True", "reason": reason, "message": message, "lastTransitionTime": at }));
        }
        self.with(&["status", "conditions"], conditions)
    }

    pub fn key(&self) -> Key {
        Key::new(self.text("/metadata/namespace"), self.name())
    }

    pub fn input(&self, is_there: bool) -> (Key, Input) {
        fn read<T: DeserializeOwned>(object: Option<&Value>) -> Option<T> {
            object.map(|it| T::deserialize(it).unwrap())
        }
        let object = Some(&self.0).filter(|_| is_there);
        let stored = |input| Input::Storage(Box::new(input));
        let device = |input| Input::Device(Box::new(input));
        let gang = |source, object: Option<_>| Input::Gang(source, object.map(Box::new));
        let input = match self.text("/kind") {
            "Pod" => Input::of_pod(read(object), &SchedulerNames::default()),
            "Node" => Input::Node(read(object)),
            "Namespace" => Input::Namespace(read(object)),
            "Ancestors" => Input::Ancestors(read(object.map(|it| &it["spec"])).unwrap_or_default()),
            "Application" => Input::Declaration(read(object)),
            "Quota" => Input::Quota(read(object)),
            "PodDisruptionBudget" => Input::Budget(read(object)),
            "PersistentVolume" => stored(StorageInput::Volume(read(object))),
            "PersistentVolumeClaim" => stored(StorageInput::Claim(read(object))),
            "ResourceClaim" => device(DeviceInput::Claim(read(object))),
            "DeviceClass" => device(DeviceInput::Class(read(object))),
            "ResourceSlice" => device(DeviceInput::Slice(read(object.map(|it| &it["spec"])))),
            "DeviceTaintRule" => device(DeviceInput::Rule("v1", read(object.map(|it| &it["spec"])))),
            "ResourceQuota" => Input::QuotaUse(false, read(object)),
            "Topology" => Input::Topology("kueue.x-k8s.io", read(object).map(pod_groups::levels)),
            "NativeGroup" => gang(GangSource::Native, read(object).map(pod_groups::native)),
            "PluginsGroup" => gang(GangSource::Coscheduling, read(object).map(pod_groups::coscheduling)),
            "VolcanoGroup" => gang(GangSource::Volcano, read(object).map(pod_groups::volcano)),
            "KaiGroup" => gang(GangSource::Kai, read(object).map(pod_groups::kai)),
            "Job" => gang(GangSource::Job, read(object).map(workloads::job)),
            "JobSet" => gang(GangSource::JobSet, read(object).map(workloads::job_set)),
            "LeaderWorkerSet" => {
                gang(GangSource::LeaderWorkerSet, read(object).map(workloads::leader_worker_set))
            }
            "RayCluster" => gang(GangSource::RayCluster, read(object).map(workloads::ray_cluster)),
            "SparkApplication" => {
                gang(GangSource::SparkApplication, read(object).map(workloads::spark_application))
            }
            "CSIDriver" => stored(StorageInput::Driver(read(object.map(|it| &it["spec"])))),
            "CSINode" => stored(StorageInput::Limits(read(object))),
            "StorageClass" => stored(StorageInput::Class(read(object))),
            _ => Input::Window(read(object).and_then(Window::read)),
        };
        (self.key(), input)
    }
}
