//! Requests to a cluster as JSON, and waiting for their answers to change.

use base64::{Engine, prelude::BASE64_STANDARD};
use http_body_util::BodyExt;
use kube::{Client, Config, config::Kubeconfig};
use serde_json::{Value, json};
use trimtab_testkit::eventually;

pub const SEEDS: &str = "/apis/core.gardener.cloud/v1beta1/seeds";
pub const REGISTRATIONS: &str = "/apis/core.gardener.cloud/v1beta1/controllerregistrations";
pub const INSTALLATIONS: &str = "/apis/core.gardener.cloud/v1beta1/controllerinstallations";
pub const DEPLOYMENTS: &str = "/apis/core.gardener.cloud/v1/controllerdeployments";
pub const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/gardener-system-seed-lease/leases";
pub const SECRETS: &str = "/api/v1/namespaces/garden/secrets";
pub const STORED: &str = "/api/v1/namespaces/garden/secrets/gardenlet-kubeconfig";
pub const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

/// Requests as JSON, to one cluster as one user.
#[derive(Clone)]
pub struct Api(Client);

impl Api {
    pub fn new(config: Config) -> Self {
        Self(config.try_into().unwrap())
    }

    /// With the credentials that an agent has stored in `member`.
    pub async fn as_agent_of(member: &Self) -> Self {
        let text = decoded(&member.get(STORED).await["data"]["kubeconfig"]);
        let mut config = Config::try_from(Kubeconfig::from_yaml(&text).unwrap()).unwrap();
        config.proxy_url = None;
        Self::new(config)
    }

    /// `APPLY` is a server-side apply, and `PATCH` a merge patch.
    pub async fn send(&self, verb: &str, path: &str, body: Value) -> (u16, Value) {
        // The server answers 429 while it fills its cache of a new or changed kind.
        eventually(path, || async { Some(self.send_once(verb, path, &body).await).filter(|it| it.0 != 429) })
            .await
    }

    async fn send_once(&self, verb: &str, path: &str, body: &Value) -> (u16, Value) {
        let (method, query, content) = match verb {
            "APPLY" => ("PATCH", "?fieldManager=test&force=true", "application/apply-patch+yaml"),
            "PATCH" => ("PATCH", "", "application/merge-patch+json"),
            verb => (verb, "", "application/json"),
        };
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request = http::Request::builder()
            .method(method)
            .uri(format!("{path}{query}"))
            .header("content-type", content);
        let (head, reply) = self.0.send(request.body(body.into()).unwrap()).await.unwrap().into_parts();
        (head.status.as_u16(), serde_json::from_slice(&reply.collect().await.unwrap().to_bytes()).unwrap())
    }

    pub async fn must(&self, verb: &str, path: &str, body: Value) -> Value {
        let (code, reply) = self.send(verb, path, body).await;
        assert!(code < 300, "{verb} {path}: {reply}");
        reply
    }

    /// Null if there is no such object.
    pub async fn get(&self, path: &str) -> Value {
        match self.send("GET", path, Value::Null).await {
            (200, object) => object,
            (404, _) => Value::Null,
            (_, refusal) => panic!("GET {path}: {refusal}"),
        }
    }

    pub async fn list(&self, path: &str) -> Vec<Value> {
        self.get(path).await["items"].as_array().cloned().unwrap()
    }

    pub async fn delete(&self, path: &str) {
        let (code, reply) = self.send("DELETE", path, Value::Null).await;
        assert!(code < 300 || code == 404, "DELETE {path}: {reply}");
    }

    pub async fn until(&self, path: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(path, || async {
            let object = self.get(path).await;
            if holds(&object) { Ok(object) } else { Err(object) }
        })
        .await
    }

    pub async fn until_gone(&self, path: &str) {
        self.until(path, Value::is_null).await;
    }

    /// Waits for a condition with this `STATUS/REASON`, and returns it.
    pub async fn condition(&self, path: &str, type_: &str, wanted: &str) -> Value {
        let (status, reason) = wanted.split_once('/').unwrap();
        let holds =
            |it: &Value| condition(it, type_)["status"] == status && condition(it, type_)["reason"] == reason;
        condition(&self.until(path, holds).await, type_).clone()
    }

    /// Waits for an Event about `name`, and returns its message.
    pub async fn event(&self, name: &str, reason: &str) -> String {
        let path = format!("/api/v1/events?fieldSelector=involvedObject.name={name},reason={reason}");
        text(&self.until(&path, |list| list["items"][0].is_object()).await["items"][0]["message"]).into()
    }

    pub async fn put_secret(&self, name: &str, role: &str, key: &str, content: &str) {
        let metadata = json!({ "name": name, "labels": { "gardener.cloud/role": role } });
        let data = json!({ key: BASE64_STANDARD.encode(content) });
        let secret = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data });
        self.must("APPLY", &format!("{SECRETS}/{name}"), secret).await;
    }
}

pub fn condition<'a>(object: &'a Value, type_: &str) -> &'a Value {
    let mut all = object["status"]["conditions"].as_array().into_iter().flatten();
    all.find(|condition| condition["type"] == type_).unwrap_or(&Value::Null)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn decoded(value: &Value) -> String {
    String::from_utf8(BASE64_STANDARD.decode(text(value)).unwrap()).unwrap()
}

pub fn seed(name: &str) -> String {
    format!("{SEEDS}/{name}")
}

/// An object of one of the fleet's kinds of `v1beta1`.
pub fn object(kind: &str, name: &str, spec: &Value) -> Value {
    json!({ "apiVersion": "core.gardener.cloud/v1beta1", "kind": kind, "metadata": { "name": name }, "spec": spec })
}

/// The path of a core object, such as `configmaps/a`, in a namespace.
pub fn within(namespace: &str, object: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/{object}")
}
