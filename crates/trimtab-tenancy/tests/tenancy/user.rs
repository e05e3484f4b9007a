//! What somebody with a kubeconfig does, in JSON, as they would with kubectl.

use std::fmt::Debug;

use kube::core::Status;
use serde_json::{Value, json};
use trimtab_tenancy::api::names::{self, label};
use trimtab_testkit::eventually;

pub type Reply = Result<Value, Box<Status>>;

pub const HIERARCHIES: &str = "hierarchyconfigurations";
pub const ANCHORS: &str = "subnamespaceanchors";
pub const HRQS: &str = "hierarchicalresourcequotas";
pub const ENFORCE: &str = "pod-security.kubernetes.io/enforce";
pub const CONFIG: &str = "hncconfigurations//config";

/// The API version and kind of each resource that the tests use.
fn kind_of(resource: &str) -> (&'static str, &'static str) {
    const RBAC: &str = "rbac.authorization.k8s.io/v1";
    const ADMISSION: &str = "admissionregistration.k8s.io/v1";
    match resource {
        HIERARCHIES => (names::API_VERSION, "HierarchyConfiguration"),
        ANCHORS => (names::API_VERSION, "SubnamespaceAnchor"),
        HRQS => (names::API_VERSION, "HierarchicalResourceQuota"),
        "hncconfigurations" => (names::API_VERSION, "HNCConfiguration"),
        "apiservices" => ("apiregistration.k8s.io/v1", "APIService"),
        "clusterrolebindings" => (RBAC, "ClusterRoleBinding"),
        "clusterroles" => (RBAC, "ClusterRole"),
        "configmaps" => ("v1", "ConfigMap"),
        "customresourcedefinitions" => ("apiextensions.k8s.io/v1", "CustomResourceDefinition"),
        "deployments" => ("apps/v1", "Deployment"),
        "deviceclasses" => ("resource.k8s.io/v1", "DeviceClass"),
        "events" => ("v1", "Event"),
        "mutatingwebhookconfigurations" => (ADMISSION, "MutatingWebhookConfiguration"),
        "namespaces" => ("v1", "Namespace"),
        "persistentvolumeclaims" => ("v1", "PersistentVolumeClaim"),
        "pods" => ("v1", "Pod"),
        "priorityclasses" => ("scheduling.k8s.io/v1", "PriorityClass"),
        "resourceclaims" => ("resource.k8s.io/v1", "ResourceClaim"),
        "resourcequotas" => ("v1", "ResourceQuota"),
        "rolebindings" => (RBAC, "RoleBinding"),
        "roles" => (RBAC, "Role"),
        "secrets" => ("v1", "Secret"),
        "serviceaccounts" => ("v1", "ServiceAccount"),
        "services" => ("v1", "Service"),
        "storageclasses" => ("storage.k8s.io/v1", "StorageClass"),
        "validatingadmissionpolicies" => (ADMISSION, "ValidatingAdmissionPolicy"),
        "validatingadmissionpolicybindings" => (ADMISSION, "ValidatingAdmissionPolicyBinding"),
        "validatingwebhookconfigurations" => (ADMISSION, "ValidatingWebhookConfiguration"),
        "widgets" => ("example.com/v1", "Widget"),
        other => panic!("no kind is known for {other}"),
    }
}

/// Objects are addressed as `resource/namespace/name`, in which the last two may be empty.
#[derive(Clone)]
pub struct User(pub kube::Client);

impl User {
    async fn send(&self, method: &str, address: &str, mut body: Value) -> Reply {
        let (address, query) = address.split_once('?').unwrap_or((address, ""));
        let [resource, namespace, name] = address.splitn(3, '/').collect::<Vec<_>>()[..] else {
            panic!("{address}")
        };
        let (api_version, kind) = kind_of(resource);
        let mut path = vec![if api_version == "v1" { "/api" } else { "/apis" }, api_version];
        path.extend(["namespaces", namespace].into_iter().filter(|_| !namespace.is_empty()));
        path.push(resource);
        if method == "POST" {
            (body["apiVersion"], body["kind"]) = (api_version.into(), kind.into());
            body["metadata"][if name.ends_with('-') { "generateName" } else { "name" }] = name.into();
        } else if !name.is_empty() {
            path.push(name);
        }
        let request = http::Request::builder()
            .method(method)
            .uri(format!("{}?{query}", path.join("/")))
            .header(
                "content-type",
                if method == "PATCH" { "application/merge-patch+json" } else { "application/json" },
            )
            .body(if body.is_null() { Vec::new() } else { body.to_string().into_bytes() });
        match self.0.request(request.unwrap()).await {
            Err(kube::Error::Api(status)) => Err(status),
            reply => Ok(reply.unwrap()),
        }
    }

    pub async fn get(&self, address: &str) -> Reply {
        self.send("GET", address, Value::Null).await
    }

    pub async fn list(&self, address: &str) -> Vec<Value> {
        serde_json::from_value(self.get(address).await.unwrap()["items"].take()).unwrap()
    }

    /// A name that ends in a hyphen is a prefix for a generated one.
    pub async fn create(&self, address: &str, body: Value) -> Reply {
        self.send("POST", address, body).await
    }

    pub async fn patch(&self, address: &str, body: Value) -> Reply {
        self.send("PATCH", address, body).await
    }

    pub async fn delete(&self, address: &str) -> Reply {
        self.send("DELETE", address, Value::Null).await
    }

    /// Stores `body` over whatever version is there.
    pub async fn replace(&self, address: &str, body: Value) {
        eventually(&format!("{address} to be replaced"), || async {
            let (mut body, mut stored) = (body.clone(), self.get(address).await?);
            for field in ["resourceVersion", "uid"] {
                body["metadata"][field] = stored["metadata"][field].take();
            }
            self.send("PUT", address, body).await
        })
        .await;
    }

    /// Creates the object, or patches the one that is there.
    pub async fn put(&self, address: &str, body: Value) -> Reply {
        for _ in 0..3 {
            match self.patch(address, body.clone()).await {
                Err(status) if status.code == 404 => {}
                reply => return reply,
            }
            match self.create(address, body.clone()).await {
                Err(status) if status.is_already_exists() => {}
                reply => return reply,
            }
        }
        panic!("{address} keeps coming and going");
    }

    /// Asserts a conflict with an object that was written a moment ago. Admission learns of that from a watch, so
    /// the request is rehearsed until it has.
    pub async fn meets_conflict(&self, method: &str, address: &str, body: Value, words: &str) {
        let rehearsal = format!("{address}?dryRun=All");
        eventually(&format!("a conflict over {words}"), || async {
            match self.send(method, &rehearsal, body.clone()).await {
                Err(status) if status.message.contains(words) => Ok(()),
                reply => Err(format!("{reply:?}")),
            }
        })
        .await;
        refused(self.send(method, address, body).await, 409, words);
    }

    /// Waits until the object has `expected` at `pointer`. Null stands for no such field.
    pub async fn sees(&self, address: &str, pointer: &str, expected: impl Into<Value>) {
        let expected = expected.into();
        eventually(&format!("{address} to have {expected} at {pointer}"), || async {
            let object = self.get(address).await.map_err(|status| status.message)?;
            let found = object.pointer(pointer).unwrap_or(&Value::Null);
            if *found == expected { Ok(()) } else { Err(format!("it has {found}")) }
        })
        .await;
    }

    pub async fn sees_label(&self, address: &str, key: &str, expected: impl Into<Value>) {
        self.sees(address, &format!("/metadata/labels/{}", key.replace('/', "~1")), expected).await;
    }

    pub async fn sees_gone(&self, address: &str) {
        eventually(&format!("{address} to go"), || async {
            self.get(address).await.is_err_and(|it| it.code == 404)
        })
        .await;
    }

    /// Waits for an event about an object, and gives its message.
    pub async fn sees_event(&self, namespace: &str, name: &str, reason: &str) -> String {
        let address = format!("events/{namespace}/?fieldSelector=reason={reason},involvedObject.name={name}");
        let event = eventually(&address, || async { self.list(&address).await.pop() }).await;
        let source = event["source"]["component"].as_str().or(event["reportingComponent"].as_str());
        assert_eq!((event["type"].as_str(), source), (Some("Warning"), Some(names::GROUP)));
        event["message"].as_str().unwrap().into()
    }

    pub async fn set_hierarchy(&self, namespace: &str, spec: Value) -> Reply {
        self.put(&hierarchy(namespace), json!({"spec": spec})).await
    }

    pub async fn set_parent(&self, namespace: &str, parent: &str) -> Reply {
        self.set_hierarchy(namespace, json!({"parent": parent})).await
    }

    /// Builds trees from words: `a` is a root, `a/b` is a subnamespace of it, and `a>b` a full child.
    pub async fn grow(&self, words: &str) {
        for word in words.split_whitespace() {
            if let Some((parent, child)) = word.split_once('/') {
                let anchor = format!("{ANCHORS}/{parent}/{child}");
                self.create(&anchor, json!({})).await.unwrap();
                self.sees(&anchor, "/status/status", "Ok").await;
                continue;
            }
            let (parent, child) = word.split_once('>').unwrap_or(("", word));
            self.create(&namespace(child), json!({})).await.unwrap();
            if !parent.is_empty() {
                self.set_parent(child, parent).await.unwrap();
                self.sees_label(&namespace(child), &label::tree_depth(parent), "1").await;
            }
        }
    }

    /// Sets the quota `cap`, and waits until it is in force.
    pub async fn limit(&self, namespace: &str, hard: Value) {
        let address = format!("{HRQS}/{namespace}/cap");
        self.put(&address, json!({"spec": {"hard": hard}})).await.unwrap();
        self.sees(&address, "/status/hard", hard).await;
    }

    pub async fn pod(&self, namespace: &str, resources: Value) -> Reply {
        let spec = json!({"containers": [{"name": "main", "image": "none", "resources": resources}]});
        self.create(&format!("pods/{namespace}/pod-"), json!({"spec": spec})).await
    }

    /// Sets `config` to these core resources and modes, and waits until they are in force.
    pub async fn propagate(&self, modes: &[(&str, &str)]) {
        let resources: Vec<_> =
            modes.iter().map(|(resource, mode)| json!({"resource": resource, "mode": mode})).collect();
        self.put(CONFIG, json!({"spec": {"resources": resources}})).await.unwrap();
        let copied = modes.iter().filter(|(_, mode)| mode.ends_with("Propagate")).count();
        eventually("the webhook to follow the configuration", || async {
            let hooks = self.get(&validating()).await.unwrap();
            let hook =
                hooks["webhooks"].as_array()?.iter().find(|hook| hook["name"] == "objects.hnc.x-k8s.io")?;
            (hook["rules"].as_array()?.len() == copied + 2).then_some(())
        })
        .await;
    }
}

pub fn namespace(name: &str) -> String {
    format!("namespaces//{name}")
}

pub fn hierarchy(namespace: &str) -> String {
    format!("{HIERARCHIES}/{namespace}/hierarchy")
}

pub fn quota(namespace: &str) -> String {
    format!("resourcequotas/{namespace}/{}", names::RESOURCE_QUOTA)
}

pub fn validating() -> String {
    format!("validatingwebhookconfigurations//{}", names::VALIDATING_WEBHOOKS)
}

pub fn annotated(key: &str, value: impl Into<Value>) -> Value {
    json!({"metadata": {"annotations": {key: value.into()}}})
}

pub fn labelled(key: &str, value: impl Into<Value>) -> Value {
    json!({"metadata": {"labels": {key: value.into()}}})
}

/// A Role that is told from others by `verb`.
pub fn role(verb: &str) -> Value {
    json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": [verb]}]})
}

#[track_caller]
pub fn refused<T: Debug>(reply: Result<T, Box<Status>>, code: u16, words: &str) {
    let status = reply.expect_err(words);
    assert!(status.code == code && status.message.contains(words), "wanted {code} {words:?}, got {status:?}");
}
