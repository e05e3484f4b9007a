//! Two Flink jobs that are upgraded again and again, and must carry their state through every upgrade.

use fastrand::Rng;
use futures::future::join_all;
use serde_json::{Value, json};

use super::{api::Kind, books::Tenant, site::Site};

pub const NAMESPACE: &str = "streams";
pub const TENANT: Tenant = Tenant { name: NAMESPACE, hard: 4000, queue: Some(("root.streams", 1000)) };
/// Each is named after its upgrade mode.
pub const JOBS: [&str; 2] = ["savepoint", "last-state"];

pub fn upgrades(job: &str) -> String {
    format!("Flink upgrades by {job}")
}

fn deployment(mode: &str, version: usize) -> Value {
    let size = json!({"resource": {"cpu": 0.25, "memory": "1g"}});
    let mut conf = json!({
        "state.checkpoints.dir": "file:///checkpoints",
        "state.savepoints.dir": "file:///savepoints",
        "web.refresh-interval": "0",
        "test.version": version.to_string(),
    });
    if mode == "last-state" {
        conf["high-availability.type"] = "kubernetes".into();
        conf["high-availability.storageDir"] = "file:///ha".into();
    }
    json!({"spec": {
        "image": "flink:test",
        "flinkVersion": "v1_20",
        // In native mode it is Flink that makes the TaskManagers, and the stand-in makes none.
        "mode": "standalone",
        "serviceAccount": "default",
        "jobManager": size,
        "taskManager": size,
        "flinkConfiguration": conf,
        "job": {"jarURI": "local:///job.jar", "parallelism": 1, "upgradeMode": mode},
    }})
}

/// Until the site winds down. It leaves both jobs running.
pub async fn upgrade(site: &Site, mut seeds: Rng) {
    join_all(JOBS.map(|job| keep_upgrading(site, seeds.fork(), job))).await;
}

async fn keep_upgrading(site: &Site, mut rng: Rng, job: &str) {
    let place = Kind::FlinkDeployment.at(NAMESPACE, job);
    for version in 0.. {
        site.put(&place, deployment(job, version)).await;
        site.until(&format!("version {version} of the job {job}"), async || {
            let Value::Object(mut found) = site.api.get(&place).await? else { unreachable!() };
            let (status, last) = (found.remove("status").unwrap_or_default(), site.flink.runs(job).pop());
            let is_stable = status["lifecycleState"] == "STABLE"
                && status["observedGeneration"] == found["metadata"]["generation"];
            let runs =
                last.as_ref().is_some_and(|it| it.version == version.to_string() && it.state == "RUNNING");
            if is_stable && runs { Ok(()) } else { Err(format!("{status}\n{last:?}")) }
        })
        .await;
        let runs = site.flink.runs(job);
        if runs.last().is_some_and(|it| it.overlapped || it.generations != runs.len()) {
            site.tally.breach(format!(
                "the job {job} lost state or ran twice: {:#?}",
                &runs[version.saturating_sub(1)..]
            ));
        }
        site.tally.add(upgrades(job), usize::from(version > 0));
        if !site.goes_on_after(rng.u64(5_000..20_000)).await {
            return;
        }
    }
}
