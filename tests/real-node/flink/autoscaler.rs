//! The autoscaler with a job whose source falls behind. Each task of its worker can process ten records a second.

use std::time::Duration;

use flink_rig::with;
use serde_json::{Value, json};
use trimtab_testkit::eventually_within;

use super::site::{APP, PATIENCE, Site};

async fn deploy(site: &Site, version: &str, rate: &str, more: Value) {
    let scaling = json!({"stabilization.interval": "8 s", "metrics.window": "10 s", "catch-up.duration": "30 s", "restart.time": "10 s"});
    let job = json!({"entryClass": "Lagging", "args": [rate, "100"]});
    let spec =
        with(site.counter(version), json!({"flinkConfiguration": {"job.autoscaler": scaling}, "job": job}));
    site.create(APP, json!({"spec": with(spec, more)})).await;
    site.until_state(APP, "STABLE").await;
}

fn autoscaler(keys: impl Into<Value>) -> Value {
    json!({"flinkConfiguration": {"job.autoscaler": keys.into()}})
}

/// What Flink answers at this path of the present job, or null.
async fn of_job(site: &Site, path: &str) -> Value {
    let id = site.get(APP).await["status"]["jobStatus"]["jobId"].take();
    let url = site.url("app", &format!("jobs/{}{path}", id.as_str().unwrap()));
    let request = flink_rig::client(None).get(url).timeout(Duration::from_secs(10));
    async { request.send().await?.json().await }.await.unwrap_or_default()
}

/// Waits until the worker runs with a parallelism that `holds`, and returns the source's id.
async fn until_worker(site: &Site, holds: impl Fn(i64) -> bool) -> String {
    eventually_within(PATIENCE, "the worker's parallelism", || async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let vertices = of_job(site, "").await["vertices"].take();
        // For a few seconds Flink may still give an outline of the job from before it ran.
        let runs =
            vertices[1]["status"] == "RUNNING" && vertices[1]["parallelism"].as_i64().is_some_and(&holds);
        vertices[0]["id"].as_str().filter(|_| runs).map(String::from).ok_or(vertices)
    })
    .await
}

async fn until_backlog(site: &Site, source: &str, holds: fn(f64) -> bool) {
    let path = format!("/vertices/{source}/subtasks/metrics?get=Source__backlog.pendingRecords");
    eventually_within(PATIENCE, "the backlog", || async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let reply = of_job(site, &path).await;
        if reply[0]["sum"].as_f64().is_some_and(holds) { Ok(()) } else { Err(reply) }
    })
    .await;
}

#[tokio::test]
#[ignore = "takes minutes"]
async fn a_job_that_falls_behind_is_scaled_up_in_place_and_catches_up() {
    let site = Site::new().await;
    let _operator = site.setup.start().await;
    let keys = json!({"jobmanager.scheduler": "adaptive", "taskmanager.numberOfTaskSlots": 12, "taskmanager.memory.network.min": "32m"});
    deploy(&site, "2.2", "20", json!({"flinkConfiguration": keys})).await;
    let manager = site.get("Deployment/app").await["metadata"]["uid"].take();
    let source = until_worker(&site, |tasks| tasks == 1).await;
    until_backlog(&site, &source, |records| records > 80.0).await;

    site.change(APP, autoscaler(json!({"enabled": true}))).await;
    site.until_event("app", "Scaling").await;
    until_backlog(&site, &source, |records| records < 10.0).await;
    until_worker(&site, |tasks| tasks >= 3).await;
    assert_eq!(site.get("Deployment/app").await["metadata"]["uid"], manager);
}

/// Returns the MiB of network memory with 2 tasks and with 12.
async fn is_tuned_and_scaled_up(version: &str, scheduler: &str) -> [u64; 2] {
    let site = Site::new().await;
    let _operator = site.setup.start().await;
    let larger = json!({
        "taskManager": {"resources": {"requests": {"memory": "1Gi"}}},
        "flinkConfiguration": {"taskmanager.numberOfTaskSlots": 6, "jobmanager.scheduler": scheduler},
    });
    let tuning = json!({"enabled": true, "memory.tuning.enabled": true, "vertex.max-parallelism": 2});
    deploy(&site, version, "40", with(larger, autoscaler(tuning))).await;
    // The MiB that a TaskManager's pod requests, and those that Flink says it has for the network.
    let sizes = async || {
        let pods = site.list("Pod", "app=app,component=taskmanager").await;
        let memory = &pods[0]["spec"]["containers"][0]["resources"]["requests"]["memory"];
        let reply = flink_rig::client(None).get(site.url("app", "taskmanagers")).send().await.unwrap();
        let network =
            reply.json::<Value>().await.unwrap()["taskmanagers"][0]["memoryConfiguration"]["networkMemory"]
                .take();
        (
            memory.as_str().unwrap().trim_end_matches("Mi").parse::<u64>().unwrap(),
            network.as_u64().unwrap() >> 20,
        )
    };
    until_worker(&site, |tasks| tasks == 2).await;
    let narrow = sizes().await;

    site.change(APP, autoscaler(json!({"vertex.max-parallelism": 12}))).await;
    let source = until_worker(&site, |tasks| tasks == 12).await;
    let wide = sizes().await;
    println!("MiB of memory and of network buffers: {narrow:?} at 2 tasks, and {wide:?} at 12");
    assert!(narrow.0 < 640 && wide.0 < 640, "{narrow:?} {wide:?}");
    until_backlog(&site, &source, |records| records < 40.0).await;
    assert_eq!(of_job(&site, "/exceptions").await["exceptionHistory"]["entries"], json!([]));
    [narrow.1, wide.1]
}

#[tokio::test]
#[ignore = "takes minutes"]
async fn a_tuned_job_gets_smaller_task_managers_and_more_network_buffers_when_it_is_scaled_up() {
    let [narrow, wide] = is_tuned_and_scaled_up("1.20", "default").await;
    assert!(narrow < wide && wide < 32, "{narrow} and {wide} MiB");
}

#[tokio::test]
#[ignore = "takes minutes"]
async fn on_flink_2_a_tuned_job_is_given_its_parallelism_after_its_start() {
    // A tenth of what its spec leaves to Flink.
    assert_eq!(is_tuned_and_scaled_up("2.2", "adaptive").await, [80, 80]);
}
