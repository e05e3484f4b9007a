//! Each kind's holds, from objects as the server gives them.

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use trimtab_tenancy::api::HierarchicalResourceQuota;

use super::*;
use crate::{
    reader::Seen,
    why::target::{Kind, Target},
};

const NOW: Timestamp = Timestamp::constant(10_000, 0);
const FULL_QUEUE: &str =
    "for the whole gang, queue root.a has no room for 3 more vcore within its maximum of 4";

fn object<T: DeserializeOwned>(name: &str, mut rest: Value) -> T {
    (rest["metadata"]["name"], rest["metadata"]["namespace"]) = (json!(name), json!("shop"));
    serde_json::from_value(rest).unwrap()
}

/// Each hold as its sentence, and its first limit's if it has one.
fn told(finding: &Finding) -> Vec<String> {
    let sentence = |hold: &Hold| {
        let limit = hold.limits.first().map(|it| format!(": {}", it.summary("it"))).unwrap_or_default();
        format!("{} {}{limit}", hold.object, hold.what)
    };
    finding.holds.iter().map(sentence).collect()
}

fn waiting(reason: &str, message: &str) -> Value {
    let condition =
        json!({ "type": "PodScheduled", "status": "False", "reason": reason, "message": message });
    json!({ "status": { "conditions": [condition] } })
}

#[test]
fn a_pod_is_held_at_each_step_of_its_way() {
    let placed = |status: Value| json!({ "spec": { "nodeName": "n", "containers": [] }, "status": status });
    let container = |last: Value| {
        let state = json!({ "waiting": { "reason": "CrashLoopBackOff" } });
        placed(json!({ "containerStatuses": [{ "name": "c", "state": state, "lastState": last }] }))
    };
    let cases = [
        (
            json!({ "spec": { "schedulingGates": [{ "name": "g" }] } }),
            "is kept from the scheduler by its scheduling gates",
        ),
        (json!({ "spec": { "schedulerName": "typo" } }), r#"has had no word from the scheduler "typo""#),
        (waiting("Unschedulable", "0/3 nodes are available"), "fits no node"),
        (placed(json!({})), "has a node, and has not started"),
        (container(json!({})), "has not started its container c"),
        (
            container(json!({ "terminated": { "exitCode": 137, "reason": "OOMKilled" } })),
            "keeps losing its container c (OOMKilled: exit code 137)",
        ),
        (placed(json!({ "phase": "Running" })), "runs, and is not ready"),
        (placed(json!({ "phase": "Failed" })), "has failed, and will not be tried again"),
    ];
    for (pod, what) in cases {
        assert_eq!(told(&pod::explain(&object("p", pod))), [format!("pod/p {what}")]);
    }
    let ready = placed(json!({ "phase": "Running", "conditions": [{ "type": "Ready", "status": "True" }] }));
    assert!(pod::explain(&object("p", ready)).holds.is_empty());
}

fn hrq(namespace: &str, hard: &[(&str, &str)], used: Value) -> HierarchicalResourceQuota {
    let mut quota = HierarchicalResourceQuota::new(namespace, "cap", hard);
    quota.status.used = serde_json::from_value(used).unwrap();
    quota
}

#[test]
fn a_quota_with_room_is_held_by_a_full_one_above_and_not_by_a_ban() {
    let own = hrq("shop", &[("pods", "9"), ("services", "0")], json!({ "pods": "1", "services": "0" }));
    let over = [own.clone(), hrq("acme", &[("pods", "4")], json!({ "pods": "4" }))];
    let under = |over: &[_]| {
        quota::explain_hierarchical(&own, &quota::Surroundings { over: over.into(), ..Default::default() })
    };
    assert!(under(&over[..1]).holds.is_empty());
    let finding = under(&over);
    assert_eq!(finding.state, "pods 1/9, services 0/0");
    assert!(
        told(&finding)[0].ends_with("is full: hrq/cap in acme is full, with 4 of 4 pods in use"),
        "{finding:?}"
    );
}

#[test]
fn a_refusal_holds_only_while_it_is_recent_and_would_be_repeated() {
    let holds = |used: &str, seen| {
        let refusal = Warning {
            object: "replicaset/web".into(),
            reason: "FailedCreate".into(),
            message: "exceeded quota: hrq.hnc.x-k8s.io, requested: cpu=2, used: cpu=3, limited: cpu=4".into(),
            last_seen: Timestamp::from_second(seen).ok(),
        };
        let around = quota::Surroundings { refusals: vec![refusal], now: NOW, ..Default::default() };
        told(&quota::explain_hierarchical(&hrq("shop", &[("cpu", "4")], json!({ "cpu": used })), &around))
    };
    let cause = "it needs 2 cpu, and hrq/cap in shop has 4 of its maximum of 4 in use";
    assert_eq!(holds("4", 9_990), [format!("replicaset/web cannot create its pods: {cause}")]);
    assert!(holds("2", 9_990).is_empty());
    assert!(holds("3", 1).is_empty());
}

#[test]
fn a_queue_leads_to_the_strictest_annotation_of_its_namespace() {
    let labels = json!({ "shop.tree.hnc.x-k8s.io/depth": "0", "acme.tree.hnc.x-k8s.io/depth": "1" });
    let lineage = quota::lineage("shop", Some(&object("shop", json!({ "metadata": { "labels": labels } }))));
    let tenants = ["root.acme", "root.acme.shop", "root.shop"].map(|queue| quota::tenant_of(queue, &lineage));
    assert_eq!(tenants, [Some("acme".into()), Some("shop".into()), None]);

    let quotas = [("loose", "cpu=8,memory=1Gi"), ("strict", "cpu=2")].map(|(name, most)| {
        object(name, json!({ "metadata": { "annotations": { "trimtab.dev/queue-max": most } } }))
    });
    let declared = |resource| quota::declaration("shop", Some(&quotas), resource);
    assert_eq!(
        declared("cpu").unwrap(),
        r#"the annotation trimtab.dev/queue-max: "cpu=2" of hrq/strict in shop"#
    );
    assert_eq!(declared("pods"), None);
    let capped = [quotas[0].clone(), hrq("shop", &[("requests.cpu", "6")], json!({}))];
    assert_eq!(quota::declaration("shop", Some(&capped), "cpu").unwrap(), "spec.hard of hrq/cap in shop");
}

#[test]
fn a_queue_that_is_made_for_a_namespace_leads_to_its_annotation() {
    let annotations = json!({ "yunikorn.apache.org/namespace.quota": "{}" });
    let shop = object("shop", json!({ "metadata": { "annotations": annotations } }));
    assert!(quota::outside_the_tree("root.shop", Some(&shop)).contains("namespace.quota of namespace shop"));
    assert_eq!(quota::outside_the_tree("root.workshop", Some(&shop)), quota::QUEUE_FILE);
}

#[test]
fn an_anchor_names_the_owner_of_its_name_only_to_those_who_may_read_it() {
    let anchor = |state: &str| object("child", json!({ "status": { "status": state } }));
    let with = |field: &str, key: &str| {
        Seen::Found(object("child", json!({ "metadata": { field: { key: "rival" } } })))
    };
    let cases = [
        ("Conflict", with("annotations", "hnc.x-k8s.io/subnamespace-of"), "taken by a subnamespace of rival"),
        ("Conflict", Seen::Unknown, "taken by another namespace"),
        ("Missing", Seen::Absent, "waits for its namespace to be created"),
    ];
    for (state, child, ending) in cases {
        let told = told(&anchor::explain(&anchor(state), &child, None));
        assert!(told[0].ends_with(ending), "{told:?}");
    }
    let status =
        json!({ "status": "Missing", "reason": "CreationRefused", "message": "that name is reserved" });
    let refused = anchor::explain(&object("child", json!({ "status": status })), &Seen::Absent, None);
    assert!(told(&refused)[0].contains("refuses to create it"));
    assert!(anchor::explain(&anchor("Ok"), &Seen::Unknown, None).holds.is_empty());
}

#[test]
fn a_seed_is_held_by_its_agent_first_and_then_by_each_extension() {
    let condition =
        |type_: &str, status: &str| json!({ "type": type_, "status": status, "message": "because" });
    let seed = |agent| {
        let conditions = [condition("GardenletReady", agent)];
        object(
            "east",
            json!({ "spec": { "provider": { "type": "t", "region": "r" } }, "status": { "conditions": conditions } }),
        )
    };
    let spec = json!({ "registrationRef": { "name": "dns" }, "seedRef": { "name": "east" } });
    let status = json!({ "conditions": [condition("Valid", "True"), condition("Installed", "False")] });
    let broken = [object("dns-east", json!({ "spec": spec, "status": status }))];
    let finding = seed::explain(&seed("Unknown"), &broken, Timestamp::from_second(9_900).ok(), NOW);
    assert_eq!(
        told(&finding),
        ["seed/east has lost its agent's heartbeat", "controllerinstallation/dns-east is not installed"]
    );
    assert_eq!(finding.state, "last heartbeat 100s ago; 0 of 1 extensions ready");
    assert!(seed::explain(&seed("True"), &[], Some(NOW), NOW).holds.is_empty());
}

fn cluster(manager: &str, job: &str, error: &str) -> (Target, flink::Object) {
    let status = json!({
        "lifecycleState": "DEPLOYED", "jobManagerDeploymentStatus": manager, "jobStatus": { "state": job }, "error": error,
    });
    (
        Target::new(Kind::FlinkDeployment, "shop", "c"),
        object("c", json!({ "spec": { "job": {} }, "status": status })),
    )
}

#[test]
fn a_session_job_is_followed_through_its_cluster_to_the_queue_of_its_pods() {
    let own = Target::new(Kind::FlinkSessionJob, "shop", "j");
    let job: flink::Object = object("j", json!({ "spec": { "deploymentName": "c", "job": {} } }));
    assert_eq!(job.waits_for(&own).unwrap().short(), "flinkdeployment/c");
    let pods = ["a", "b", "c"].map(|name| object(name, waiting("SchedulingSkipped", FULL_QUEUE))).into();
    let facts = flink::Facts { pods, ..Default::default() };
    let finding = flink::explain(&[(own, job), cluster("DEPLOYING", "RECONCILING", "")], &facts);
    let cause = "its gang needs 3 cpu, and queue root.a has no room within its maximum of 4";
    assert_eq!(
        (told(&finding), finding.holds[0].alike),
        (vec![format!("pod/a waits to be scheduled: {cause}")], 2)
    );
}

#[test]
fn a_running_job_is_held_by_its_error_and_not_by_old_pods() {
    let pods = vec![object("old", json!({ "status": { "phase": "Failed" } }))];
    let facts = flink::Facts { pods, ..Default::default() };
    assert!(flink::explain(&[cluster("READY", "RUNNING", "")], &facts).holds.is_empty());
    let finding =
        flink::explain(&[cluster("READY", "RUNNING", r#"{"type":"Error","message":"bad spec"}"#)], &facts);
    assert_eq!(told(&finding), ["flinkdeployment/c has an error: bad spec"]);
}

#[test]
fn a_job_without_task_managers_is_shown_the_quota_that_is_full() {
    let hierarchical =
        vec![hrq("acme", &[("pods", "4"), ("secrets", "1")], json!({ "pods": "4", "secrets": "1" }))];
    let finding = flink::explain(
        &[cluster("READY", "CREATED", "")],
        &flink::Facts { hierarchical, ..Default::default() },
    );
    let limits: Vec<_> = finding.holds[0].limits.iter().map(|it| it.summary("it")).collect();
    assert_eq!(limits, ["hrq/cap in acme is full, with 4 of 4 pods in use"]);
}
