//! Somebody with `kubectl` in one namespace.

use std::time::Duration;

use kube::{
    Api, Client,
    api::{
        ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams,
        PostParams,
    },
};
use serde_json::{Value, json};
use trimtab_testkit::eventually_within;

/// `base` after a merge patch.
pub fn with(mut base: Value, patch: impl Into<Value>) -> Value {
    json_patch::merge(&mut base, &patch.into());
    base
}

/// An object is named by its kind and name, as in `FlinkDeployment/counter`.
#[derive(Clone)]
pub struct User {
    /// Its client.
    pub client: Client,
    /// Its namespace.
    pub namespace: String,
    /// How long it waits for anything.
    pub patience: Duration,
}

impl User {
    fn resource(kind: &str) -> ApiResource {
        let (group, version) = match kind {
            "Deployment" => ("apps", "v1"),
            "Ingress" => ("networking.k8s.io", "v1"),
            "Lease" => ("coordination.k8s.io", "v1"),
            "CustomResourceDefinition" => ("apiextensions.k8s.io", "v1"),
            _ if kind.contains("Role") => ("rbac.authorization.k8s.io", "v1"),
            _ if kind.starts_with("Flink") => ("flink.apache.org", "v1beta1"),
            _ => ("", "v1"),
        };
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind))
    }

    fn api(&self, kind: &str) -> Api<DynamicObject> {
        let resource = Self::resource(kind);
        if kind.starts_with("Cluster") || kind.starts_with("Custom") || kind == "Namespace" {
            Api::all_with(self.client.clone(), &resource)
        } else {
            Api::namespaced_with(self.client.clone(), &self.namespace, &resource)
        }
    }

    fn find<'a>(&self, path: &'a str) -> (Api<DynamicObject>, &'a str) {
        let (kind, name) = path.split_once('/').unwrap();
        (self.api(kind), name)
    }

    /// Creates an object with these fields, or returns the refusal.
    pub async fn try_create(&self, path: &str, fields: Value) -> Result<Value, String> {
        let (api, name) = self.find(path);
        let empty = DynamicObject::new(name, &Self::resource(path.split('/').next().unwrap()));
        let object = serde_json::from_value(with(json!(empty), fields)).unwrap();
        api.create(&PostParams::default(), &object)
            .await
            .map(|it| json!(it))
            .map_err(|error| error.to_string())
    }

    /// Creates an object with these fields.
    pub async fn create(&self, path: &str, fields: Value) -> Value {
        self.try_create(path, fields).await.unwrap()
    }

    /// Sends a merge patch, or returns the refusal.
    pub async fn try_patch(&self, path: &str, change: Value) -> Result<Value, String> {
        let (api, name) = self.find(path);
        let (params, is_status, change) =
            (PatchParams::default(), change.get("status").is_some(), Patch::Merge(change));
        let reply = if is_status {
            api.patch_status(name, &params, &change).await
        } else {
            api.patch(name, &params, &change).await
        };
        reply.map(|it| json!(it)).map_err(|error| error.to_string())
    }

    /// Patches the spec.
    pub async fn change(&self, path: &str, spec: Value) -> Value {
        self.try_patch(path, json!({"spec": spec})).await.unwrap()
    }

    /// The object, or null.
    pub async fn get(&self, path: &str) -> Value {
        let (api, name) = self.find(path);
        json!(api.get_opt(name).await.unwrap())
    }

    /// The objects of a kind that have these labels.
    pub async fn list(&self, kind: &str, labels: &str) -> Vec<Value> {
        self.api(kind)
            .list(&ListParams::default().labels(labels))
            .await
            .unwrap()
            .iter()
            .map(|it| json!(it))
            .collect()
    }

    /// Does not wait until it is gone.
    pub async fn delete(&self, path: &str) {
        let (api, name) = self.find(path);
        api.delete(name, &DeleteParams::default()).await.unwrap();
    }

    /// Replaces a resource that no operator is watching by one with its spec and no status, as a restore does. A backup
    /// has its annotations, and a manifest does not.
    pub async fn recreate(&self, path: &str, with_annotations: bool) {
        let mut old = self.try_patch(path, json!({"metadata": {"finalizers": null}})).await.unwrap();
        self.delete(path).await;
        let annotations = Some(old["metadata"]["annotations"].take()).filter(|_| with_annotations);
        self.create(path, json!({"metadata": {"annotations": annotations}, "spec": old["spec"]})).await;
    }

    /// Waits until the object, or null, passes `check`.
    pub async fn until(&self, path: &str, what: &str, check: impl Fn(&Value) -> bool) -> Value {
        eventually_within(self.patience, &format!("{path} {what}"), || async {
            let object = self.get(path).await;
            if check(&object) { Ok(object) } else { Err(summary(object)) }
        })
        .await
    }

    /// Waits until the present spec has been taken in, and has led to this lifecycle state.
    pub async fn until_state(&self, path: &str, state: &str) -> Value {
        let has_job = |it: &Value| it["spec"]["job"].is_object() && matches!(state, "STABLE" | "ROLLED_BACK");
        self.until(path, &format!("to be {state}"), |it| {
            let status = &it["status"];
            status["lifecycleState"] == state
                && status["observedGeneration"] == it["metadata"]["generation"]
                && (!has_job(it) || status["jobStatus"]["state"] == "RUNNING")
        })
        .await
    }

    /// Waits until a blue/green deployment is in this state, with its job in that one.
    pub async fn until_colors(&self, path: &str, state: &str, job: &str) -> Value {
        self.until(path, &format!("to be {state} and {job}"), |it| {
            it["status"]["blueGreenState"] == state && it["status"]["jobStatus"]["state"] == job
        })
        .await
    }

    /// Waits for an error in the status that has this text.
    pub async fn until_error(&self, path: &str, text: &str) -> Value {
        self.until(path, &format!("to say {text:?}"), |it| {
            it["status"]["error"].as_str().is_some_and(|it| it.contains(text))
        })
        .await
    }

    /// Waits until the object does not exist.
    pub async fn until_gone(&self, path: &str) {
        self.until(path, "to go", Value::is_null).await;
    }

    /// Waits for an Event with this reason, and returns its text.
    pub async fn until_event(&self, name: &str, reason: &str) -> String {
        eventually_within(self.patience, &format!("the Event {reason} about {name}"), || async {
            let mut events = self.list("Event", "").await.into_iter();
            events
                .find(|it| it["involvedObject"]["name"] == name && it["reason"] == reason)
                .map(|it| it["message"].as_str().unwrap().to_owned())
        })
        .await
    }

    /// Waits for an Event that has this text.
    pub async fn until_told(&self, name: &str, text: &str) {
        eventually_within(self.patience, &format!("an Event about {name} to say {text:?}"), || async {
            self.list("Event", "").await.iter().any(|it| {
                it["involvedObject"]["name"] == name
                    && it["message"].as_str().is_some_and(|it| it.contains(text))
            })
        })
        .await;
    }

    /// The uid and resourceVersion of each pod, Deployment, Service and ConfigMap of a cluster. Flink itself keeps
    /// rewriting its HA data, so of that there is only the uid.
    pub async fn footprint(&self, cluster: &str) -> Vec<String> {
        let mut all = Vec::new();
        for kind in ["Pod", "Deployment", "Service", "ConfigMap"] {
            for object in self.list(kind, &format!("app={cluster},type")).await {
                let [name, uid, version] =
                    ["name", "uid", "resourceVersion"].map(|it| object["metadata"][it].as_str().unwrap());
                all.push(format!(
                    "{kind} {name} {uid} {}",
                    if name.ends_with("-config-map") { "" } else { version }
                ));
            }
        }
        all
    }
}

fn summary(mut object: Value) -> String {
    if let Some(specs) = object.pointer_mut("/status/reconciliationStatus").and_then(Value::as_object_mut) {
        specs.retain(|field, _| !field.ends_with("Spec"));
    }
    format!("generation {}: {}", object["metadata"]["generation"], object["status"])
}
