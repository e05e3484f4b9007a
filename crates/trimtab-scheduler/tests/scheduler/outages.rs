//! What holds while no replica answers, a replica starts with a bad configuration, or the loop is stuck.

use serde_json::{Value, json};
use trimtab::Pretend;
use trimtab_testkit::eventually;

use crate::{
    faults::brisk,
    harness::{Launch, PAUSE_LOG, Replica, Site, config_map, last_good, open_to_all},
    user::{object, with},
    webhooks::{FORGED, not_ours, stating, user_of},
};

const KINDS: [&str; 7] =
    ["Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job", "CronJob", "ReplicationController"];

async fn break_configuration(site: &Site) {
    site.unplug();
    site.patch(&config_map(json!({})), config_map(json!({"queues.yaml": "partitions: 3"}))).await.unwrap();
}

async fn answers(replica: &Replica, path: &str, words: &str) {
    eventually(&format!("{path} to say {words:?}"), || async {
        let answer = replica.probe(path).await;
        if answer.contains(words) { Ok(()) } else { Err(answer) }
    })
    .await;
}

fn is_outage(outcome: Result<Value, String>) -> bool {
    outcome.is_err_and(|it| it.contains("failed calling webhook"))
}

#[tokio::test]
async fn a_replica_that_starts_with_a_bad_configuration_uses_the_last_good_one() {
    let site = Site::new().await;
    let _nodes = site.nodes("node", 1, "4").await;
    site.configure(open_to_all(json!([{"name": "old"}]))).await;
    let first = site.start().await;
    site.configure(open_to_all(json!([{"name": "capped", "resources": {"max": {"vcore": 1}}}]))).await;
    eventually("the edit to be stored", || async {
        let maps = site.list("ConfigMap", crate::harness::HOME).await;
        maps.iter().any(|it| {
            it["metadata"]["name"] == last_good()["metadata"]["name"] && it.to_string().contains("capped")
        })
    })
    .await;
    break_configuration(&site).await;
    drop(first);

    let _second = site.launch(site.account()).start().await;
    site.bound(&site.create(site.pod_in("capped", "first", "1")).await).await;
    site.waits(
        &site.create(site.pod_in("capped", "second", "1")).await,
        "SchedulingSkipped",
        &["root.capped"],
    )
    .await;
}

/// The leader stands for a replica of a release that stored no configuration.
#[tokio::test]
async fn a_standby_without_a_configuration_is_not_ready_so_a_rollout_keeps_the_leader() {
    let site = Site::new().await;
    site.create(config_map(json!({"queues.yaml": "partitions: 3"}))).await;
    let launch = || Launch { election: Some(brisk()), ..site.launch(site.account()) }.start();
    site.delete(&object("Lease", &format!("{}/trimtab-scheduler", crate::harness::HOME)), 0).await;
    let _leader = launch().await.ready().await;
    let standby = launch().await;
    answers(&standby, "/readyz", "no valid configuration").await;
    site.configure(open_to_all(json!([{"name": "a"}]))).await;
    standby.ready().await;
}

#[tokio::test]
async fn while_no_replica_answers_no_workload_is_made_without_its_identity_and_those_that_exist_scale() {
    let site = Site::new().await;
    let _replica = site.start().await;
    let sue = site.person("sue", "dev");
    let deployment = sue.create(site.workload("Deployment", "web")).await;
    let first = site.new_pod(&[]).await;
    for kind in KINDS {
        let made = sue.rehearse(site.workload(kind, "other")).await.unwrap();
        let spec = if kind == "CronJob" { &made["spec"]["jobTemplate"]["spec"] } else { &made["spec"] };
        assert_eq!(user_of(&spec["template"]).as_deref(), Some("sue"), "{kind}");
    }

    site.unplug();
    for kind in KINDS {
        assert!(is_outage(sue.rehearse(site.workload(kind, "other")).await), "{kind}");
    }
    for change in [stating(FORGED), json!({"metadata": {"annotations": null}})] {
        assert!(is_outage(sue.patch(&deployment, json!({"spec": {"template": change}})).await));
    }
    sue.patch(&deployment, json!({"spec": {"replicas": 2}})).await.unwrap();
    assert_eq!(user_of(&site.new_pod(&[&first]).await).as_deref(), Some("sue"));
    let theirs = json!({"spec": {"template": {"spec": {"schedulerName": null}}}});
    sue.rehearse(with(site.workload("Deployment", "other"), theirs)).await.unwrap();
}

#[tokio::test]
async fn while_no_replica_answers_a_pod_is_refused_only_if_the_queues_depend_on_who_sent_it() {
    let site = Site::new().await;
    let _replica = site.start().await;
    let sue = site.person("sue", "dev");
    let running = sue.create(site.pod("running", "1")).await;
    site.unplug();
    sue.rehearse(site.pod("one", "1")).await.unwrap();

    site.configure(json!({"queues": [{"name": "default", "submitacl": "boss"}]})).await;
    eventually("pods to be refused", || async { is_outage(sue.rehearse(site.pod("one", "1")).await) }).await;
    assert!(is_outage(sue.rehearse(with(site.pod("one", "1"), stating(FORGED))).await));
    assert!(is_outage(sue.patch(&running, stating(FORGED)).await));
    sue.patch(&running, json!({"metadata": {"labels": {"other": "fine"}}})).await.unwrap();
    sue.rehearse(not_ours(site.pod("one", "1"))).await.unwrap();
}

#[tokio::test]
async fn a_workload_from_before_the_webhooks_runs_as_nobody_until_its_template_is_changed() {
    let site = Site::new().await;
    let sue = site.person("sue", "dev");
    let idle = with(site.workload("Deployment", "web"), json!({"spec": {"replicas": 0}}));
    let deployment = sue.create(idle).await;
    let _replica = site.start().await;
    sue.patch(&deployment, json!({"spec": {"replicas": 1}})).await.unwrap();
    let first = site.new_pod(&[]).await;
    assert_eq!(user_of(&first), None);

    let restart = json!({"metadata": {"annotations": {"kubectl.kubernetes.io/restartedAt": "now"}}});
    sue.patch(&deployment, json!({"spec": {"template": restart}})).await.unwrap();
    assert_eq!(user_of(&site.new_pod(&[&first]).await).as_deref(), Some("sue"));
}

#[tokio::test]
async fn a_stuck_loop_fails_liveness_until_it_moves_again() {
    let site = Site::new().await;
    let replica = site.start().await;
    site.waits(&site.create(site.pod("first", "1")).await, "Unschedulable", &[]).await;
    answers(&replica, "/healthz", "200 OK").await;
    let blocked = PAUSE_LOG.lock().await;
    replica.cluster.pretend("nodes", Some(Pretend::Stale));
    site.create(not_ours(site.pod("wakes-the-loop", "1"))).await;
    answers(&replica, "/healthz", "the scheduling loop has been stuck").await;
    drop(blocked);
    answers(&replica, "/healthz", "200 OK").await;
}
