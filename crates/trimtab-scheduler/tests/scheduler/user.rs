//! Somebody who uses a cluster, with objects as JSON.

use kube::{
    Api, Client,
    api::{
        ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams,
        PostParams,
    },
};
use serde_json::{Value, json};
use trimtab_testkit::eventually;

#[derive(Clone)]
pub struct User(pub Client);

/// `object` with `more` merged into it.
pub fn with(mut object: Value, more: Value) -> Value {
    json_patch::merge(&mut object, &{ more });
    object
}

/// An object that has only its names. `path` is `NAME` or `NAMESPACE/NAME`.
pub fn object(kind: &str, path: &str) -> Value {
    let version = match kind {
        "StorageClass" | "CSINode" | "CSIDriver" | "CSIStorageCapacity" | "VolumeAttachment" => {
            "storage.k8s.io/v1"
        }
        "Role" | "RoleBinding" | "ClusterRole" | "ClusterRoleBinding" => "rbac.authorization.k8s.io/v1",
        "Deployment" | "ReplicaSet" | "StatefulSet" | "DaemonSet" => "apps/v1",
        "ValidatingWebhookConfiguration" | "MutatingWebhookConfiguration" => {
            "admissionregistration.k8s.io/v1"
        }
        "Job" | "CronJob" => "batch/v1",
        "CustomResourceDefinition" => "apiextensions.k8s.io/v1",
        "Lease" => "coordination.k8s.io/v1",
        "PriorityClass" => "scheduling.k8s.io/v1",
        "ResourceClaim" => "resource.k8s.io/v1",
        _ => "v1",
    };
    let metadata = match path.split_once('/') {
        Some((namespace, name)) => json!({"namespace": namespace, "name": name}),
        None => json!({"name": path}),
    };
    json!({"apiVersion": version, "kind": kind, "metadata": metadata})
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn node_of(pod: &Value) -> Option<&str> {
    pod["spec"]["nodeName"].as_str()
}

/// The reason and message of a pod's `PodScheduled=False`.
pub fn why_waiting(pod: &Value) -> Option<(&str, &str)> {
    let mut conditions = pod["status"]["conditions"].as_array()?.iter();
    let found = conditions.find(|it| it["type"] == "PodScheduled" && it["status"] == "False")?;
    Some((text(&found["reason"]), text(&found["message"])))
}

impl User {
    fn api(&self, object: &Value) -> Api<DynamicObject> {
        let version = text(&object["apiVersion"]);
        let (group, version) = version.split_once('/').unwrap_or(("", version));
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, text(&object["kind"])));
        match object["metadata"]["namespace"].as_str() {
            Some(namespace) => Api::namespaced_with(self.0.clone(), namespace, &resource),
            None => Api::all_with(self.0.clone(), &resource),
        }
    }

    async fn post(&self, object: &Value, dry_run: bool) -> Result<Value, String> {
        let (params, body) =
            (PostParams { dry_run, field_manager: None }, serde_json::from_value(object.clone()));
        self.api(object)
            .create(&params, &body.unwrap())
            .await
            .map(|it| json!(it))
            .map_err(|it| it.to_string())
    }

    pub async fn create(&self, object: Value) -> Value {
        self.post(&object, false).await.unwrap_or_else(|error| panic!("{error}\nfor {object}"))
    }

    /// What a create would store, or why it would be refused.
    pub async fn rehearse(&self, object: Value) -> Result<Value, String> {
        self.post(&object, true).await
    }

    pub async fn get(&self, object: &Value) -> Value {
        json!(self.api(object).get(name(object)).await.unwrap())
    }

    /// The objects of a kind in one namespace, or with `""` everywhere.
    pub async fn list(&self, kind: &str, namespace: &str) -> Vec<Value> {
        let place = object(kind, &if namespace.is_empty() { String::new() } else { format!("{namespace}/") });
        let listed = self.api(&place).list(&ListParams::default()).await.unwrap();
        listed
            .iter()
            .map(|it| with(json!(it), json!({"apiVersion": place["apiVersion"], "kind": kind})))
            .collect()
    }

    pub async fn patch(&self, object: &Value, patch: Value) -> Result<Value, String> {
        let patched =
            self.api(object).patch(name(object), &PatchParams::default(), &Patch::Merge(patch)).await;
        patched.map(|it| json!(it)).map_err(|it| it.to_string())
    }

    /// Changes the CPU request of a pod's container `main`.
    pub async fn resize(&self, pod: &Value, cpu: &str, dry_run: bool) -> Result<(), String> {
        let container = json!({"name": "main", "resources": {"requests": {"cpu": cpu}}});
        let patch = Patch::Strategic(json!({"spec": {"containers": [container]}}));
        let params = PatchParams { dry_run, ..PatchParams::default() };
        let resized = self.api(pod).patch_subresource("resize", name(pod), &params, &patch).await;
        resized.map(drop).map_err(|it| it.to_string())
    }

    pub async fn set_status(&self, object: &Value, status: &Value) {
        let patch = Patch::Merge(json!({"status": status}));
        let patched = self.api(object).patch_status(name(object), &PatchParams::default(), &patch).await;
        patched.unwrap_or_else(|error| panic!("{error}\nfor {status}"));
    }

    /// Does not mind if it is gone already.
    pub async fn delete(&self, object: &Value, grace_seconds: u32) {
        match self
            .api(object)
            .delete(name(object), &DeleteParams::default().grace_period(grace_seconds))
            .await
        {
            Err(kube::Error::Api(status)) if status.code == 404 => {}
            other => drop(other.unwrap()),
        }
    }

    pub async fn until<T>(&self, object: &Value, what: &str, read: impl Fn(&Value) -> Option<T>) -> T {
        eventually(&format!("{} {what}", name(object)), || async {
            let now = self.get(object).await;
            read(&now).ok_or_else(|| format!("it is on {:?} with {}", node_of(&now), now["status"]))
        })
        .await
    }

    /// Waits until the pod is bound, and names its node.
    pub async fn bound(&self, pod: &Value) -> String {
        self.until(pod, "to be bound", |pod| node_of(pod).map(Into::into)).await
    }

    /// Waits until the pod says that it waits for this reason, in a message with these words.
    pub async fn waits(&self, pod: &Value, reason: &str, words: &[&str]) {
        let fits = |(stated, message): &(&str, &str)| {
            *stated == reason && words.iter().all(|it| message.contains(it))
        };
        self.until(pod, &format!("to wait as {reason} {words:?}"), |pod| {
            why_waiting(pod).filter(fits).map(drop)
        })
        .await;
    }

    /// Waits until the pod has failed as rejected, and gives the cause.
    pub async fn rejected(&self, pod: &Value) -> String {
        self.until(pod, "to be rejected", |pod| {
            let status = &pod["status"];
            (status["phase"] == "Failed"
                && status["reason"] == "ApplicationRejected"
                && node_of(pod).is_none())
            .then(|| text(&status["message"]).into())
        })
        .await
    }
}
