//! Three control planes that the tests take turns with, each under names of its own.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use http_body_util::BodyExt;
use kube::{Client, Config, config::Kubeconfig};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::{Mutex, MutexGuard, OnceCell};
use trimtab_testkit::{ControlPlane, eventually};

use crate::rig::{Ended, Process, find_helm, finish, trimtab};

pub const SEEDS: &str = "/apis/core.gardener.cloud/v1beta1/seeds";
pub const REGISTRATIONS: &str = "/apis/core.gardener.cloud/v1beta1/controllerregistrations";
pub const INSTALLATIONS: &str = "/apis/core.gardener.cloud/v1beta1/controllerinstallations";
pub const DEPLOYMENTS: &str = "/apis/core.gardener.cloud/v1/controllerdeployments";
pub const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/gardener-system-seed-lease/leases";
pub const SECRETS: &str = "/api/v1/namespaces/garden/secrets";
pub const STORED: &str = "/api/v1/namespaces/garden/secrets/gardenlet-kubeconfig";
/// Each component runs with no more rights than `install` grants.
const RUN: &str = "run --as system:serviceaccount:trimtab-system:trimtab --probe-address 127.0.0.1:0 \
                   --console-address 127.0.0.1:0 --log-format json";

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

/// The example chart, as an archive.
pub fn hello() -> Vec<u8> {
    archive(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/fleet"), "hello", &[])
}

/// A chart with these files, as an archive.
pub fn chart(files: &[(&str, &str)], tar_flags: &[&str]) -> Vec<u8> {
    let dir = TempDir::new().unwrap();
    for (name, content) in
        [("Chart.yaml", "apiVersion: v2\nname: test\nversion: 1.0.0\n")].iter().chain(files)
    {
        let path = dir.path().join("test").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    archive(dir.path(), "test", tar_flags)
}

fn archive(parent: &Path, name: &str, flags: &[&str]) -> Vec<u8> {
    let output = Command::new("tar").current_dir(parent).args(flags).args(["-cz", name]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    output.stdout
}

pub fn raw(archive: &[u8], values: &Value) -> Value {
    json!({ "rawChart": BASE64_STANDARD.encode(archive), "values": values })
}

/// Where a process that has logged `ready` serves its probes.
pub async fn probes(process: &Process) -> String {
    eventually("the line `ready`", || async {
        let log = process.err();
        let mut lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        lines.find_map(|line| line["probes"].as_str().map(String::from)).ok_or(log.clone())
    })
    .await
}

pub struct Fleet {
    pub planes: &'static [ControlPlane; 3],
    pub hub: Api,
    pub members: [Api; 2],
    pub dir: TempDir,
    helm: PathBuf,
    _turn: MutexGuard<'static, ()>,
}

impl Fleet {
    /// Waits for this test's turn. No component runs, and neither member has joined. `None` without helm.
    pub async fn take() -> Option<Self> {
        static PLANES: OnceCell<[ControlPlane; 3]> = OnceCell::const_new();
        static TURN: Mutex<()> = Mutex::const_new(());

        let helm = find_helm()?;
        let turn = TURN.lock().await;
        let start = async || {
            let launch = |audit| ControlPlane::builder().audit_log(audit).start();
            let clusters: [_; 3] =
                tokio::try_join!(launch(true), launch(false), launch(false)).unwrap().into();
            finish(&mut trimtab("install --components fleet-hub", clusters[0].kubeconfig())).await.ok();
            clusters
        };
        let clusters = PLANES.get_or_init(start).await;
        let [hub, members @ ..] = clusters.each_ref().map(|plane| Api::new(plane.config()));
        for member in &members {
            for path in [
                STORED,
                &format!("{STORED}-bootstrap"),
                "/api/v1/namespaces/garden/configmaps/gardenlet-config",
            ] {
                member.delete(path).await;
            }
        }
        Some(Self { planes: clusters, hub, members, dir: TempDir::new().unwrap(), helm, _turn: turn })
    }

    pub fn file(&self, name: &str, content: impl std::fmt::Display) -> PathBuf {
        let path = self.dir.path().join(name);
        fs::write(&path, content.to_string()).unwrap();
        path
    }

    pub async fn on_hub(&self, line: &str) -> Ended {
        finish(&mut trimtab(line, self.planes[0].kubeconfig())).await
    }

    /// Starts `fleet-hub` with these `controllers` in its configuration.
    pub async fn start_hub(&self, controllers: Value) -> Process {
        let version = "controllermanager.config.gardener.cloud/v1alpha1";
        let config = json!({ "apiVersion": version, "kind": "ControllerManagerConfiguration", "controllers": controllers });
        let mut run = trimtab(&format!("{RUN} --components fleet-hub"), self.planes[0].kubeconfig());
        let process = Process::start(
            run.arg("--leader-elect=false").arg("--hub-config").arg(self.file("hub.json", config)),
        );
        probes(&process).await;
        process
    }

    /// An agent's configuration with short periods, and `more`.
    pub fn config(&self, more: Value) -> PathBuf {
        let mut config = json!({
            "apiVersion": "gardenlet.config.gardener.cloud/v1alpha1",
            "kind": "GardenletConfiguration",
            "controllers": { "seed": { "leaseResyncSeconds": 1 }, "controllerInstallationCare": { "syncPeriod": "1s" } },
        });
        config
            .as_object_mut()
            .unwrap()
            .extend(serde_json::from_value::<serde_json::Map<_, _>>(more).unwrap());
        self.file("agent.json", config)
    }

    /// The two commands: `invite` with the words of `invite`, and `join` with those of `join`.
    pub async fn try_join(&self, member: usize, invite: &str, join: &str, more: Value) -> Ended {
        let invitation = self.file("invitation", self.on_hub(&format!("fleet invite {invite}")).await.ok());
        let mut command = trimtab(&format!("fleet join {join}"), self.planes[member + 1].kubeconfig());
        finish(
            command.arg("--agent-config").arg(self.config(more)).stdin(fs::File::open(invitation).unwrap()),
        )
        .await
    }

    /// `fleet-agent`, with no election unless `flags` asks for one, so that a successor to a killed one need not wait.
    pub fn agent(&self, member: usize, flags: &str) -> Command {
        let mut run =
            trimtab(&format!("{RUN} --components fleet-agent {flags}"), self.planes[member + 1].kubeconfig());
        run.env("TRIMTAB_HELM", &self.helm)
            .env("TRIMTAB_LEADER_ELECT", "false")
            .env("TMPDIR", self.dir.path());
        run
    }

    pub async fn until_ready(&self, name: &str) -> Value {
        self.hub.condition(&seed(name), "Bootstrapped", "True/BootstrappingSucceeded").await;
        self.hub.condition(&seed(name), "GardenletReady", "True/GardenletReady").await
    }

    /// Joins with the label `NAME=yes`, and starts the agent.
    pub async fn admit(&self, member: usize, name: &str) -> Process {
        self.try_join(member, name, &format!("--label {name}=yes"), json!({})).await.ok();
        let agent = Process::start(&mut self.agent(member, ""));
        self.until_ready(name).await;
        agent
    }

    pub async fn deploy(&self, name: &str, helm: Value) {
        let metadata = json!({ "name": name });
        let deployment = json!({ "apiVersion": "core.gardener.cloud/v1", "kind": "ControllerDeployment", "metadata": metadata, "helm": helm });
        self.hub.must("APPLY", &format!("{DEPLOYMENTS}/{name}"), deployment).await;
    }

    /// An extension for every Seed with the label `LABEL=yes`.
    pub async fn register(&self, name: &str, label: &str, helm: Value) {
        self.deploy(name, helm).await;
        let placement = json!({ "policy": "Always", "seedSelector": { "matchLabels": { label: "yes" } }, "deploymentRefs": [{ "name": name }] });
        let registration = object("ControllerRegistration", name, &json!({ "deployment": placement }));
        self.hub.must("APPLY", &format!("{REGISTRATIONS}/{name}"), registration).await;
    }

    pub async fn installations(&self, seed: &str) -> Vec<Value> {
        self.hub.list(&format!("{INSTALLATIONS}?fieldSelector=spec.seedRef.name={seed}")).await
    }

    /// Waits for an installation, and returns its path on the hub and the name of its namespace in the member.
    pub async fn installation(&self, seed: &str, registration: &str) -> (String, String) {
        let what = format!("{registration} to be placed on {seed}");
        let found = eventually(&what, || async {
            self.installations(seed)
                .await
                .into_iter()
                .find(|it| it["spec"]["registrationRef"]["name"] == registration)
        });
        let name = text(&found.await["metadata"]["name"]).to_owned();
        (format!("{INSTALLATIONS}/{name}"), format!("extension-{name}"))
    }

    /// Waits for `count` more renewals of a Lease.
    pub async fn heartbeats(&self, name: &str, count: usize) {
        let path = format!("{LEASES}/{name}");
        let mut last = self.hub.get(&path).await;
        for _ in 0..count {
            last = self.hub.until(&path, |lease| lease["spec"] != last["spec"]).await;
        }
    }
}
