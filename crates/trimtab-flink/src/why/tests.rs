//! The holds of each kind, from objects as the server gives them.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use trimtab_api::{hnc::HierarchicalResourceQuota, wait_reason::CONDITION};
use trimtab_console::why::{Finding, Target};

use super::*;

fn object<T: DeserializeOwned>(name: &str, mut rest: Value) -> T {
    (rest["metadata"]["name"], rest["metadata"]["namespace"]) = (json!(name), json!("shop"));
    serde_json::from_value(rest).unwrap()
}

fn told(finding: &Finding) -> Vec<String> {
    finding.holds.iter().map(ToString::to_string).collect()
}

fn waiting_for_its_queue() -> Value {
    let cause = json!({ "noRoom": { "resource": "cpu", "needed": "3", "maximum": "4" } });
    let reason = json!({ "reason": "QueueLimit", "queue": "root.a", "forGang": true, "cause": cause });
    let conditions = json!([
        { "type": "PodScheduled", "status": "False", "reason": "SchedulingSkipped", "message": "the queue is full" },
        { "type": CONDITION, "status": "True", "message": reason.to_string() },
    ]);
    json!({ "status": { "conditions": conditions } })
}

fn cluster(manager: &str, job: &str, error: &str) -> (Target, holds::Object) {
    let status = json!({
        "lifecycleState": "DEPLOYED", "jobManagerDeploymentStatus": manager, "jobStatus": { "state": job }, "error": error,
    });
    (Target::new(DEPLOYMENT, "shop", "c"), object("c", json!({ "spec": { "job": {} }, "status": status })))
}

#[test]
fn a_session_job_is_followed_through_its_cluster_to_the_queue_of_its_pods() {
    let own = Target::new(SESSION_JOB, "shop", "j");
    let job: holds::Object = object("j", json!({ "spec": { "deploymentName": "c", "job": {} } }));
    assert_eq!(job.waits_for(&own).unwrap().short(), "flinkdeployment/c");
    let pods = ["a", "b", "c"].map(|name| object(name, waiting_for_its_queue())).into();
    let facts = holds::Facts { pods, ..Default::default() };
    let finding = holds::explain(&[(own, job), cluster("DEPLOYING", "RECONCILING", "")], &facts);
    let cause = "its gang needs 3 cpu, and queue root.a has no room within its maximum of 4";
    assert_eq!(
        (told(&finding), finding.holds[0].alike),
        (vec![format!("pod/a waits to be scheduled: {cause}")], 2)
    );
}

#[test]
fn a_running_job_is_held_by_its_error_and_not_by_old_pods() {
    let pods = vec![object("old", json!({ "status": { "phase": "Failed" } }))];
    let facts = holds::Facts { pods, ..Default::default() };
    assert!(holds::explain(&[cluster("READY", "RUNNING", "")], &facts).holds.is_empty());
    let finding =
        holds::explain(&[cluster("READY", "RUNNING", r#"{"type":"Error","message":"bad spec"}"#)], &facts);
    assert_eq!(told(&finding), ["flinkdeployment/c has an error: bad spec"]);
}

#[test]
fn a_job_without_task_managers_is_shown_the_quota_that_is_full() {
    let mut quota = HierarchicalResourceQuota::new("acme", "cap", &[("pods", "4"), ("secrets", "1")]);
    quota.status.used = serde_json::from_value(json!({ "pods": "4", "secrets": "1" })).unwrap();
    let facts = holds::Facts { hierarchical: vec![quota], ..Default::default() };
    let finding = holds::explain(&[cluster("READY", "CREATED", "")], &facts);
    let limits: Vec<_> = finding.holds[0].limits.iter().map(|it| it.summary("it")).collect();
    assert_eq!(limits, ["hrq/cap in acme is full, with 4 of 4 pods in use"]);
}

#[test]
fn a_blue_green_deployment_is_followed_to_the_color_that_it_waits_for() {
    let own = Target::new(BLUE_GREEN, "shop", "p");
    let pair = |state: &str, job: &str| -> holds::Object {
        let status = json!({ "blueGreenState": state, "jobStatus": { "state": job } });
        object("p", json!({ "spec": { "template": { "spec": { "job": {} } } }, "status": status }))
    };
    let awaited = |state, job| pair(state, job).waits_for(&own).map(|it| it.short());
    assert_eq!(awaited("ACTIVE_GREEN", "RUNNING"), None);
    assert_eq!(awaited("ACTIVE_GREEN", "RESTARTING").unwrap(), "flinkdeployment/p-green");
    assert_eq!(awaited("TRANSITIONING_TO_BLUE", "RECONCILING").unwrap(), "flinkdeployment/p-blue");
    let chain = [(own.clone(), pair("SAVEPOINTING_BLUE", "RECONCILING")), cluster("READY", "RUNNING", "")];
    let finding = holds::explain(&chain, &holds::Facts::default());
    assert_eq!(told(&finding), ["flinkbluegreendeployment/p waits for a savepoint of p-blue"]);
}
