//! Starting each component many times, to find a start that never becomes ready or never does its first job.
//!
//! docs/testing.md has the command. A start that takes a minute for either fails, and prints the process's log.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::time::Instant;
use trimtab_testkit::{ControlPlane, Nodes, eventually};

use crate::{
    fleet::rig::{Api, Fleet, STORED, probes, seed},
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
    api: Api,
    component: &'static str,
}

impl Site {
    async fn new(component: &'static str) -> Self {
        let plane = ControlPlane::builder().start().await.unwrap();
        finish(&mut trimtab(&format!("install --components {component}"), plane.kubeconfig())).await.ok();
        Self { api: Api::new(plane.config()), plane, component }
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
        probes(&process).await;
        object["metadata"]["name"] = json!(name);
        // The API server learns of the webhooks' new port a moment after they are registered.
        eventually("the create", || async {
            let (code, reply) = self.api.send("POST", collection, object.clone()).await;
            if matches!(code, 201 | 409) { Ok(()) } else { Err(reply) }
        })
        .await;
        let path = format!("{collection}/{name}");
        self.api.until(&path, is_done).await;
        let took = began.elapsed();
        if self.component != "tenancy" {
            self.api.delete(&path).await;
            self.api.until_gone(&path).await;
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
            self.api.delete(collection).await;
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
    let Some(fleet) = Fleet::take().await else { return };
    let hub = format!("run --components fleet-hub --log-format json {ADDRESSES}");
    repeat("fleet-hub and fleet-agent", async |number| {
        let (began, name) = (Instant::now(), format!("member-{number}"));
        let hub = Process::start(&mut trimtab(&hub, fleet.planes[0].kubeconfig()));
        // A renewal has one period to finish, which the rig's usual second is too short for under load.
        let patient = json!({"controllers": {"seed": {"leaseResyncSeconds": 10}}});
        fleet.try_join(0, &name, "", patient).await.ok();
        let agent = Process::start(&mut fleet.agent(0, "--leader-elect"));
        tokio::join!(probes(&hub), probes(&agent), fleet.until_ready(&name));
        let took = began.elapsed();
        fleet.hub.delete(&seed(&name)).await;
        fleet.hub.until_gone(&seed(&name)).await;
        fleet.members[0].until_gone(STORED).await;
        tokio::join!(stop(hub), stop(agent));
        took
    })
    .await;
}
