//! Starting each component many times, to find a start that never becomes ready or never does its first job.
//!
//! docs/testing.md has the command. A start that takes a minute for either fails, and prints the process's log.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::time::Instant;
use trimtab_testkit::{ControlPlane, Nodes, eventually};

use crate::{
    fleet,
    rig::{ADDRESSES, Process, finish, trimtab},
};

/// Repeats `start`, which returns how long its processes took to do their first job.
async fn repeat(what: &str, mut start: impl AsyncFnMut(usize) -> Duration) {
    let count = std::env::var("TRIMTAB_STARTS").map_or(100, |count| count.parse().unwrap());
    let mut times = Vec::new();
    for number in 0..count {
        times.push(start(number).await);
    }
    times.sort();
    println!("{what}: {count} starts, median {:.1?}, slowest {:.1?}", times[count / 2], times[count - 1]);
}

async fn stop(process: Process) {
    let ended = process.signal(Signal::TERM).await;
    if ended.err.contains("still waiting") {
        println!("a slow start:\n{}", ended.err);
    }
    ended.ok();
}

/// A control plane on which one component is installed.
struct Site {
    plane: ControlPlane,
    component: &'static str,
}

impl Site {
    async fn new(component: &'static str) -> Self {
        let plane = ControlPlane::builder().start().await.unwrap();
        finish(&mut trimtab(&format!("install --components {component}"), plane.kubeconfig())).await.ok();
        Self { plane, component }
    }

    /// The reply, or the code of a refusal.
    async fn send(&self, verb: &str, path: &str, body: &Value) -> Result<Value, u16> {
        let request =
            http::Request::builder().method(verb).uri(path).header("content-type", "application/json");
        let reply = self.plane.client().request(request.body(body.to_string().into_bytes()).unwrap()).await;
        reply.map_err(|error| if let kube::Error::Api(status) = error { status.code } else { 0 })
    }

    /// Starts the component, creates `object` in `collection` once it is ready, and waits until `is_done`.
    async fn start(
        &self,
        number: usize,
        collection: &str,
        mut object: Value,
        is_done: fn(&Value) -> bool,
    ) -> Duration {
        if number.is_multiple_of(2) {
            self.forget_earlier_starts().await;
        }
        let (began, name) = (Instant::now(), format!("job-{number}"));
        let line = format!("run --components {} --log-format json {ADDRESSES}", self.component);
        let process = Process::start(&mut trimtab(&line, self.plane.kubeconfig()));
        process.ready().await;
        object["metadata"]["name"] = json!(name);
        // The API server learns of the webhooks' new port a moment after they are registered.
        eventually("the create", || async {
            matches!(self.send("POST", collection, &object).await, Ok(_) | Err(409))
        })
        .await;
        let (path, none) = (format!("{collection}/{name}"), json!({}));
        eventually(&path, || async { self.send("GET", &path, &none).await.is_ok_and(|it| is_done(&it)) })
            .await;
        let took = began.elapsed();
        if self.component != "tenancy" {
            eventually("it to go", || async { self.send("DELETE", &path, &none).await == Err(404) }).await;
        }
        stop(process).await;
        took
    }

    /// Makes the next start a first one, which issues a certificate, registers webhooks and creates a Lease.
    async fn forget_earlier_starts(&self) {
        for collection in [
            "/api/v1/namespaces/trimtab-system/secrets",
            "/apis/coordination.k8s.io/v1/namespaces/trimtab-system/leases",
            "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations",
            "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations",
        ] {
            self.send("DELETE", collection, &json!({})).await.unwrap();
        }
    }
}

#[tokio::test]
#[ignore = "takes minutes"]
async fn tenancy() {
    let site = Site::new("tenancy").await;
    let anchors = "/apis/hnc.x-k8s.io/v1alpha2/namespaces/default/subnamespaceanchors";
    let anchor = json!({"apiVersion": "hnc.x-k8s.io/v1alpha2", "kind": "SubnamespaceAnchor"});
    let is_made = |anchor: &Value| anchor["status"]["status"] == "Ok";
    repeat("tenancy", async |number| site.start(number, anchors, anchor.clone(), is_made).await).await;
}

#[tokio::test]
#[ignore = "takes minutes"]
async fn scheduler() {
    let site = Site::new("scheduler").await;
    let _nodes = Nodes::builder(1).start(site.plane.config()).await.unwrap();
    let pods = "/api/v1/namespaces/default/pods";
    let pod =
        json!({"spec": {"schedulerName": "trimtab", "containers": [{"name": "work", "image": "work"}]}});
    let is_bound = |pod: &Value| pod["spec"]["nodeName"].is_string();
    repeat("scheduler", async |number| site.start(number, pods, pod.clone(), is_bound).await).await;
}

#[tokio::test]
#[ignore = "takes minutes"]
async fn flink() {
    let site = Site::new("flink").await;
    let snapshots = "/apis/flink.apache.org/v1beta1/namespaces/default/flinkstatesnapshots";
    // Recording a savepoint that exists needs no JobManager.
    let spec =
        json!({"savepoint": {"alreadyExists": true, "path": "file:///savepoint", "disposeOnDelete": false}});
    let snapshot =
        json!({"apiVersion": "flink.apache.org/v1beta1", "kind": "FlinkStateSnapshot", "spec": spec});
    let is_recorded = |snapshot: &Value| snapshot["status"]["state"] == "COMPLETED";
    repeat("flink", async |number| site.start(number, snapshots, snapshot.clone(), is_recorded).await).await;
}

/// The hub and a new member's agent start together, and their first job is its Seed.
#[tokio::test]
#[ignore = "takes minutes"]
async fn fleet() {
    let site = fleet::Site::new().await;
    // A renewal has one period to finish, which the usual two seconds are too short for under load.
    let version = "gardenlet.config.gardener.cloud/v1alpha1";
    let patient = json!({"apiVersion": version, "kind": "GardenletConfiguration", "controllers": {"seed": {"leaseResyncSeconds": 10}}});
    let patient = format!("--agent-config {}", site.file("agent.json", &patient.to_string()));
    repeat("fleet-hub and fleet-agent", async |number| {
        let (began, name) = (Instant::now(), format!("member-{number}"));
        let hub = site.start("fleet-hub", "trimtab-system", &[]);
        site.join(&name, &patient).await.ok();
        let (agent, row) = (site.start("fleet-agent", "agent", &[]), format!("{name} Ready"));
        let words = [&*row, "v1."];
        tokio::join!(hub.ready(), agent.ready(), site.shows("fleet list", &words));
        let took = began.elapsed();
        site.kubectl(&format!("delete seed {name}")).await.ok();
        site.kubectl("wait secret/gardenlet-kubeconfig -n garden --for=delete").await.ok();
        tokio::join!(stop(hub), stop(agent));
        took
    })
    .await;
}
