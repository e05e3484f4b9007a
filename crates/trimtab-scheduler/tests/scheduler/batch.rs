//! Gangs and preemption on a real control plane, also across a kill after each write.

use std::time::Duration;

use futures::future::join_all;
use serde_json::{Value, json};
use trimtab_testkit::{FaultProxy, Match, Verb, eventually};

use crate::{
    harness::{Site, USER_INFO, open_to_all},
    user::{name, node_of, object, text, with},
};

fn member(site: &Site, gang: &str, index: usize, count: usize, parameters: &str) -> Value {
    let groups = json!([{"name": "workers", "minMember": count, "minResource": {"cpu": "2"}}]);
    let annotations = json!({
        "yunikorn.apache.org/task-groups": groups.to_string(),
        "yunikorn.apache.org/task-group-name": "workers",
        "yunikorn.apache.org/schedulingPolicyParameters": parameters,
    });
    with(
        site.pod(&format!("{gang}-{index}"), "2"),
        json!({"metadata": {"labels": {"applicationId": gang}, "annotations": annotations}}),
    )
}

async fn placeholders(site: &Site) -> Vec<Value> {
    site.list("Pod", &site.namespace).await.into_iter().filter(|it| name(it).starts_with("tg-")).collect()
}

#[tokio::test]
async fn a_gang_holds_its_room_under_its_user_until_its_members_come() {
    let site = Site::new().await;
    let _nodes = site.nodes("node", 3, "2").await;
    let _replica = site.start().await;
    let sue = site.person("sue", "dev");
    let driver = sue.create(member(&site, "g", 0, 3, "")).await;
    site.bound(&driver).await;
    let spare = placeholders(&site).await;
    assert_eq!(spare.len(), 2);
    for placeholder in &spare {
        assert_eq!(
            placeholder["metadata"]["annotations"][USER_INFO],
            driver["metadata"]["annotations"][USER_INFO]
        );
        assert_eq!(placeholder["metadata"]["ownerReferences"][0]["uid"], driver["metadata"]["uid"]);
    }
    site.waits(&site.create(site.pod("other", "1")).await, "Unschedulable", &["3 short of cpu"]).await;
    for index in 1..3 {
        site.bound(&sue.create(member(&site, "g", index, 3, "")).await).await;
    }
    assert!(placeholders(&site).await.is_empty());
}

#[tokio::test]
async fn a_hard_gang_that_does_not_fit_fails_at_its_timeout() {
    let site = Site::new().await;
    let _nodes = site.nodes("node", 2, "3").await;
    let _replica = site.start().await;
    let pod =
        site.create(member(&site, "g", 0, 3, "placeholderTimeoutInSeconds=2 gangSchedulingStyle=Hard")).await;
    site.until(&pod, "to fail", |it| (it["status"]["reason"] == "ResourceReservationTimeout").then_some(()))
        .await;
    eventually("the placeholders to go", || async { placeholders(&site).await.is_empty() }).await;
}

#[tokio::test]
async fn killed_after_each_write_in_turn_a_gang_runs_whole() {
    let site = Site::new().await;
    let _nodes = site.nodes("node", 2, "2").await;
    let proxy = FaultProxy::start(site.account()).await.unwrap();
    // With both members there, each is bound. With one, a placeholder is made, both are bound, and the gang is recorded.
    for (present, writes) in [(2, 1), (1, 1), (1, 2), (1, 3)] {
        site.delete_all("Pod").await;
        let gang = format!("g{present}{writes}");
        let mut members =
            join_all((0..present).map(|index| site.create(member(&site, &gang, index, 2, "")))).await;
        let counted = Match::writes()
            .resource("pods")
            .when(|it| it.verb != Verb::Patch || String::from_utf8_lossy(&it.body).contains("Gathered"));
        let stopped = proxy.stop_after_writes(writes, &counted);
        let first = site.launch(proxy.config()).start().await;
        tokio::time::timeout(Duration::from_mins(1), stopped).await.expect("it made fewer writes");
        drop(first);
        proxy.heal();
        let _replica = site.launch(proxy.config()).start().await;
        site.bound(&members[0]).await;
        members.extend(
            join_all((present..2).map(|index| site.create(member(&site, &gang, index, 2, "")))).await,
        );
        let nodes = join_all(members.iter().map(|it| site.bound(it))).await;
        assert!(nodes[0] != nodes[1], "after write {writes}");
        eventually("the placeholders to go", || async { placeholders(&site).await.is_empty() }).await;
    }
}

/// A Job whose pods ask for 2 CPUs each, and are one gang.
fn gang_job(site: &Site, name: &str, count: usize) -> Value {
    let pod = with(site.pod("", "2"), json!({"spec": {"restartPolicy": "Never"}}));
    let spec = json!({"parallelism": count, "completions": count, "template": {"spec": pod["spec"]}});
    let job = json!({"metadata": {"annotations": {"trimtab.dev/gang": "true"}}, "spec": spec});
    with(object("Job", &format!("{}/{name}", site.namespace)), job)
}

/// How many of a Job's pods there are, and how many have a node.
async fn census(site: &Site, job: &str) -> (usize, usize) {
    let mut pods = site.list("Pod", &site.namespace).await;
    pods.retain(|it| it["metadata"]["labels"]["job-name"] == job);
    (pods.len(), pods.iter().filter_map(node_of).count())
}

#[tokio::test]
async fn under_a_resource_quota_an_earlier_job_gets_all_its_pods_before_a_later_one() {
    let site = Site::new().await;
    let _nodes = site.nodes("node", 1, "16").await;
    let _replica = site.start().await;
    let quota = with(
        object("ResourceQuota", &format!("{}/cap", site.namespace)),
        json!({"spec": {"hard": {"requests.cpu": "6"}}}),
    );
    let quota = site.create(quota).await;
    site.until(&quota, "to be counted", |it| it["status"]["used"].is_object().then_some(())).await;
    let first = site.create(site.pod("first", "4")).await;
    site.bound(&first).await;
    site.create(gang_job(&site, "early", 2)).await;
    site.waits(
        &site.new_pod(&[&first]).await,
        "SchedulingSkipped",
        &["its gang needs 2 pods, and fewer exist"],
    )
    .await;

    let group = json!({"metadata": {
        "labels": {"kueue.x-k8s.io/pod-group-name": "late"},
        "annotations": {"kueue.x-k8s.io/pod-group-total-count": "2"},
    }});
    let late = with(site.pod("late", "1"), group);
    let refusal = site.rehearse(late.clone()).await.unwrap_err();
    assert!(refusal.contains("is kept for an earlier gang"), "{refusal}");
    site.delete(&first, 0).await;
    eventually("the earlier Job to run", || async { census(&site, "early").await == (2, 2) }).await;
    eventually("the later gang to be let in", || site.rehearse(late.clone())).await;
    site.delete_all("Job").await;
}

#[tokio::test]
async fn a_victim_is_marked_and_deleted_and_its_room_is_held_until_it_has_gone() {
    let site = Site::new().await;
    let nodes = site.nodes("node", 1, "2").await;
    let due = json!({"name": "due", "resources": {"guaranteed": {"vcore": 1}}, "properties": {"preemption.delay": "1s"}});
    site.configure(open_to_all(json!([{"name": "hog"}, due]))).await;
    let replica = site.start().await;
    let spared = json!({"metadata": {"annotations": {"yunikorn.apache.org/allow-preemption": "false"}}});

    let victim = site.create(site.pod_in("hog", "victim", "1")).await;
    let spared = site.create(with(site.pod_in("hog", "spared", "1"), spared)).await;
    join_all([&victim, &spared].map(|it| site.bound(it))).await;
    // With no kubelet to end it, a victim stays for as long as the test wants.
    nodes.stop().await.unwrap();

    let claimant = site.create(site.pod_in("due", "claimant", "1")).await;
    site.until(&claimant, "to be nominated", |it| {
        (it["status"]["nominatedNodeName"] == "node-0").then_some(())
    })
    .await;
    let marked = site
        .until(&victim, "to be deleted", |it| {
            it["metadata"]["deletionTimestamp"].is_string().then(|| it.clone())
        })
        .await;
    let mark =
        marked["status"]["conditions"].as_array().unwrap().iter().find(|it| it["type"] == "DisruptionTarget");
    assert_eq!(text(&mark.unwrap()["reason"]), "PreemptionByScheduler");

    drop(replica);
    let _replica = site.start().await;
    site.waits(&site.create(site.pod_in("hog", "again", "1")).await, "Unschedulable", &[]).await;
    assert_eq!(node_of(&site.get(&claimant).await), None);
    site.delete(&victim, 0).await;
    site.bound(&claimant).await;
    assert!(site.get(&spared).await["metadata"]["deletionTimestamp"].is_null());
}
