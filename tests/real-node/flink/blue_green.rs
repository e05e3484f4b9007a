//! A blue/green deployment of the job that checks its own state. Both colors append their counts to one file, so any
//! record that both process would show there twice.

use flink_rig::{Crashing, with};
use serde_json::{Value, json};

use super::{
    job::{Job, Resumed},
    site::Site,
};

const PAIR: &str = "FlinkBlueGreenDeployment/app";

async fn create<'a>(site: &'a Site, version: &str, more: Value) -> Job<'a> {
    let spec = with(with(site.counter(version), more), json!({"job": {"args": ["--name", "app"]}}));
    site.create(PAIR, json!({"spec": template(spec)})).await;
    Job { site, name: "app".into(), path: PAIR.into() }
}

fn template(spec: impl Into<Value>) -> Value {
    json!({"template": {"spec": spec.into()}})
}

/// Waits until this color is active, and checks that nothing is left of the other.
async fn until_only(site: &Site, color: &str) {
    site.until_colors(PAIR, &format!("ACTIVE_{}", color.to_uppercase()), "RUNNING").await;
    let pods = site.list("Pod", "type").await;
    let clusters: Vec<_> = pods.iter().map(|it| it["metadata"]["labels"]["app"].as_str().unwrap()).collect();
    let name = format!("app-{color}");
    assert_eq!((clusters, site.flink_says(&name).await), (vec![&*name; 2], vec!["RUNNING".to_owned()]));
}

/// Makes a change, and checks that the count goes on in this color with the very next number.
async fn moves_to(job: &Job<'_>, color: &str, change: Value) {
    job.goes_on(Resumed::Savepoint, job.change(change)).await;
    until_only(job.site, color).await;
}

#[tokio::test]
#[ignore = "takes minutes"]
async fn the_count_goes_to_green_and_back_and_a_green_that_is_given_up_leaves_no_state() {
    let site = Site::new().await;
    let _operator = site.setup.start().await;
    let job = create(&site, "2.2", json!({})).await;
    until_only(&site, "blue").await;
    job.until_run(1).await;
    moves_to(&job, "green", template(json!({"restartNonce": 1}))).await;
    moves_to(&job, "blue", template(json!({"restartNonce": 2}))).await;

    let grace =
        |time: Value| json!({"configuration": {"kubernetes.operator.bluegreen.abort.grace-period": time}});
    let nowhere = json!({"taskManager": {"podTemplate": {"spec": {"nodeSelector": {"disk": "none"}}}}});
    job.is_held(
        "taskmanager-1-1: it is not scheduled",
        job.change(with(template(nowhere), grace("40 s".into()))),
    )
    .await;
    let wrong = template(
        json!({"taskManager": {"podTemplate": null}, "job": {"entryClass": "Lagging", "args": ["1", "1"]}}),
    );
    job.is_held("its job failed", job.change(with(wrong, grace("10 min".into())))).await;
    site.until_colors(PAIR, "ACTIVE_BLUE", "FAILING").await;
    moves_to(
        &job,
        "green",
        template(json!({"restartNonce": 3, "job": {"entryClass": "Counter", "args": ["--name", "app"]}})),
    )
    .await;
}

#[tokio::test]
#[ignore = "takes minutes"]
async fn in_standalone_mode_on_flink_1_20_the_count_goes_to_green() {
    let site = Site::new().await;
    let _operator = site.setup.start().await;
    let without_ha = json!({"mode": "standalone", "flinkConfiguration": {"high-availability.type": null}});
    let job = create(&site, "1.20", without_ha).await;
    until_only(&site, "blue").await;
    job.until_run(1).await;
    moves_to(&job, "green", template(json!({"restartNonce": 1}))).await;
}

#[tokio::test]
#[ignore = "takes minutes"]
async fn with_the_operator_killed_after_each_write_of_a_transition_one_job_counts_on() {
    let site = Site::new().await;
    let crashing = Crashing::new(&site.setup, None).await;
    let job = create(&site, "2.2", json!({})).await;
    crashing.until(false, until_only(&site, "blue")).await;
    job.until_run(1).await;
    assert!(crashing.until(false, moves_to(&job, "green", template(json!({"restartNonce": 1})))).await >= 20);
}
