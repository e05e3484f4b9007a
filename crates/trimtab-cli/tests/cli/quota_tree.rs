//! A cluster with tenancy installed, a tree with a limit on pods, and a tenant's requests to it.

use std::{
    cell::Cell,
    fmt::{Debug, Display},
    path::Path,
};

use serde_json::{Value, json};
use trimtab_testkit::{ControlPlane, eventually};

use crate::{
    rig::{command, finish},
    soak::api::{Api, Kind, Place},
};

pub const ROOT: &str = "org";
pub const TENANCY: &str = "--components tenancy";

pub struct QuotaTree {
    pub api: Api,
    pods_named: Cell<usize>,
    pub plane: ControlPlane,
}

impl QuotaTree {
    /// The tree is [planted](Self::plant) once a replica runs.
    pub async fn start(program: &Path) -> Self {
        let plane = ControlPlane::builder().start().await.unwrap();
        let tree = Self { api: Api(plane.client()), pods_named: Cell::new(0), plane };
        tree.install(program).await;
        tree
    }

    pub async fn install(&self, program: &Path) {
        let mut install = command(program, &format!("install {TENANCY} --kubeconfig"));
        finish(install.arg(self.plane.kubeconfig())).await.ok();
    }

    /// Makes [`ROOT`] with these subnamespaces, and waits until its limit is in force.
    pub async fn plant(&self, children: &[impl AsRef<str>], pods: usize) {
        self.put(&Kind::Namespace.at("", ROOT), json!({})).await;
        self.put(&Self::quota(), json!({"spec": {"hard": {"pods": pods.to_string()}}})).await;
        let anchors: Vec<_> =
            children.iter().map(|it| Kind::SubnamespaceAnchor.at(ROOT, it.as_ref())).collect();
        for anchor in &anchors {
            self.put(anchor, json!({})).await;
        }
        for anchor in &anchors {
            self.shows(anchor, "/status/status", "Ok").await;
        }
        self.shows(&Self::quota(), "/status/hard/pods", pods).await;
    }

    pub fn quota() -> Place {
        Kind::HierarchicalResourceQuota.at(ROOT, "cap")
    }

    /// Repeats the request until it succeeds.
    pub async fn put(&self, place: &Place, fields: Value) {
        eventually(&format!("{place:?}"), || self.api.apply(place, &fields)).await;
    }

    /// Waits until the object has this string at a JSON pointer.
    pub async fn shows(&self, place: &Place, pointer: &str, value: impl Display + Debug) {
        eventually(&format!("{pointer} of {place:?} to be {value:?}"), || async {
            let object = self.api.get(place).await?;
            if object.pointer(pointer) == Some(&json!(value.to_string())) {
                Ok(())
            } else {
                Err(object.to_string())
            }
        })
        .await;
    }

    fn new_pod(&self, namespace: &str) -> Place {
        Kind::Pod.at(namespace, &format!("pod-{}", self.pods_named.replace(self.pods_named.get() + 1)))
    }

    /// Tries once to create a pod.
    pub async fn try_pod(&self, namespace: &str) -> Result<Place, String> {
        let place = self.new_pod(namespace);
        self.api.apply(&place, &pod()).await.map(|_| place)
    }

    /// Creates exactly one pod, however many attempts that takes.
    pub async fn add_pod(&self, namespace: &str) -> Place {
        let place = self.new_pod(namespace);
        self.put(&place, pod()).await;
        place
    }
}

/// It meets the restricted Pod Security Standard, so that any namespace takes it.
fn pod() -> Value {
    let security = json!({
        "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]},
        "runAsNonRoot": true,
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    json!({"spec": {"containers": [{"name": "main", "image": "none", "securityContext": security}]}})
}
