//! Losing members, finding them again, and raising no false alarm.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tokio::{task::JoinHandle, time::sleep};
use trimtab_testkit::{ControlPlane, eventually};

use crate::{
    api::{Api, LEASES, condition, object, seed},
    process,
    rig::{Fleet, of_template},
};

const MONITOR_SECONDS: usize = 6;
const LOST: &str = "Unknown/StatusUnknown";

/// An API server that is stopped until this is dropped.
struct Outage(Pid);

impl Outage {
    fn of(plane: &ControlPlane) -> Self {
        let server = Pid::from_raw(plane.process_id("kube-apiserver").unwrap().cast_signed()).unwrap();
        kill_process(server, Signal::STOP).unwrap();
        Self(server)
    }
}

impl Drop for Outage {
    fn drop(&mut self) {
        kill_process(self.0, Signal::CONT).unwrap();
    }
}

/// A member whose clock is `hours` off. Nothing ever sets it back to ready, so any alarm about it stays.
async fn simulate(hub: &Api, name: &'static str, hours: i64) -> JoinHandle<()> {
    hub.must(
        "APPLY",
        &seed(name),
        object("Seed", name, &json!({ "provider": { "type": "a", "region": "b" } })),
    )
    .await;
    let ready = json!({ "status": { "conditions": [{ "type": "GardenletReady", "status": "True", "reason": "Simulated" }] } });
    hub.must("PATCH", &(seed(name) + "/status"), ready).await;
    let hub = hub.clone();
    tokio::spawn(async move {
        loop {
            let spec = json!({ "renewTime": format!("{:.6}", Timestamp::now() + SignedDuration::from_hours(hours)) });
            let lease = json!({ "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": { "name": name }, "spec": spec });
            hub.send("APPLY", &format!("{LEASES}/{name}"), lease).await;
            sleep(Duration::from_millis(500)).await;
        }
    })
}

async fn probe(address: &str, path: &str, status: u16) {
    eventually(&format!("{path} to give {status}"), || async { process::probe(address, path) == status })
        .await;
}

#[tokio::test]
async fn a_lost_member_is_noticed_and_recovers_and_neither_clocks_nor_the_hub_s_downtime_raise_an_alarm() {
    let fleet = Fleet::take().await;
    let monitor = format!("{MONITOR_SECONDS}s");
    let periods =
        json!({ "seed": { "syncPeriod": "1s", "monitorPeriod": monitor, "shootMonitorPeriod": "7s" } });
    let (hub, hub_process) = (&fleet.hub, fleet.start_hub(periods.clone()).await);
    let (mut larch, maple) = (fleet.admit(0, "larch").await, fleet.admit(1, "maple").await);
    let _skewed = [simulate(hub, "ahead", 5).await, simulate(hub, "behind", -5).await];
    let witness = simulate(hub, "stops-ahead", 5).await;
    let template = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}";
    fleet.register("watched", "larch", of_template(template, &json!({}))).await;
    let installation = fleet.installation("larch", "watched").await;
    hub.condition(&installation, "Healthy", "True/ControllerHealthy").await;

    let maple_probes = maple.probes().await;
    larch.kill().await;
    let outage = Outage::of(&fleet.planes[2]);
    probe(&maple_probes, "/healthz", 503).await;
    for name in ["larch", "maple"] {
        hub.condition(&seed(name), "GardenletReady", LOST).await;
    }
    hub.condition(&installation, "Healthy", LOST).await;
    drop(outage);
    let _larch = fleet.agent(0);
    let ready = [fleet.until_ready("larch").await, fleet.until_ready("maple").await];
    hub.condition(&installation, "Healthy", "True/ControllerHealthy").await;

    // The hub is away for longer than its patience, and then its API server is.
    hub_process.stop().await;
    fleet.heartbeats("maple", MONITOR_SECONDS + 1).await;
    let _hub = fleet.start_hub(periods).await;
    let outage = Outage::of(&fleet.planes[0]);
    probe(&maple_probes, "/readyz", 503).await;
    let failures = || maple.log().matches("did not renew the Lease").count();
    let before = failures();
    eventually("the outage to outlast the hub's patience", || async {
        failures() >= before + MONITOR_SECONDS
    })
    .await;
    assert_eq!(process::probe(&maple_probes, "/healthz"), 200);
    drop(outage);

    // By the time that this one is missed, the hub has judged all the others anew.
    witness.abort();
    hub.condition(&seed("stops-ahead"), "GardenletReady", LOST).await;
    for (name, ready) in ["larch", "maple"].into_iter().zip(ready) {
        assert_eq!(*condition(&hub.get(&seed(name)).await, "GardenletReady"), ready);
    }
    for name in ["ahead", "behind"] {
        assert_eq!(condition(&hub.get(&seed(name)).await, "GardenletReady")["reason"], "Simulated");
    }
}
