//! Queues from end to end: where an application goes, who may submit, what holds a pod back, and edits.

use serde_json::{Value, json};
use trimtab_testkit::eventually;

use crate::{
    harness::{Site, config_map, open_to_all},
    user::{object, with},
};

const HELD: &str = "SchedulingSkipped";

fn capped(name: &str, vcore: u32) -> Value {
    json!({"name": name, "resources": {"max": {"vcore": vcore}}})
}

fn of_application(pod: Value, id: &str) -> Value {
    with(pod, json!({"metadata": {"labels": {"applicationId": id}}}))
}

#[tokio::test]
async fn quota_and_room_are_different_reasons_and_each_pod_runs_when_its_own_goes() {
    let site = Site::new().await;
    let _nodes = site.nodes("small", 2, "4").await;
    let team = with(capped("team", 3), json!({"queues": [capped("a", 2), {"name": "b"}]}));
    site.configure(open_to_all(json!([team, {"name": "free"}]))).await;
    let _replica = site.start().await;

    let first = site.create(site.pod_in("root.team.a", "first", "2")).await;
    site.bound(&first).await;
    let over_leaf = site.create(site.pod_in("root.team.a", "over-leaf", "1")).await;
    site.waits(&over_leaf, HELD, &["root.team.a"]).await;
    let over_parent = site.create(site.pod_in("root.team.b", "over-parent", "2")).await;
    site.waits(&over_parent, HELD, &["root.team"]).await;
    let large = site.create(site.pod_in("root.free", "large", "5")).await;
    site.waits(&large, "Unschedulable", &["2"]).await;
    site.bound(&site.create(site.pod_in("root.free", "behind", "1")).await).await;

    site.delete(&first, 30).await;
    site.bound(&over_leaf).await;
    site.bound(&over_parent).await;
    let _more = site.nodes("large", 1, "8").await;
    assert_eq!(site.bound(&large).await, "large-0");
}

#[tokio::test]
async fn a_pod_that_no_set_of_nodes_could_hold_is_unschedulable_so_that_autoscalers_act() {
    let site = Site::new().await;
    let _replica = site.start().await;
    let pod = site.create(site.pod("early", "2")).await;
    site.waits(&pod, "Unschedulable", &[]).await;
    let _nodes = site.nodes("late", 1, "2").await;
    site.bound(&pod).await;
    site.waits(&site.create(site.pod("next", "1")).await, "Unschedulable", &["cpu"]).await;
}

/// Every queue here has a max of nothing, so each pod says where it was put.
#[tokio::test]
async fn placement_rules_are_tried_in_order() {
    let site = Site::new().await;
    let _nodes = site.nodes("node", 1, "4").await;
    let parent =
        |name| json!({"name": name, "parent": true, "childtemplate": {"resources": {"max": {"vcore": 0}}}});
    let rules = json!({"placementrules": [
        {"name": "provided", "filter": {"type": "deny", "groups": ["guests"]}},
        {"name": "user", "create": true, "filter": {"groups": ["^d.v$"]}, "parent": {"name": "fixed", "value": "people"}},
        {"name": "tag", "value": "namespace", "create": true, "parent": {"name": "tag", "value": "namespace.parentqueue"}},
        {"name": "fixed", "value": "root.last", "filter": {"users": ["kim"]}},
        {"name": "user", "parent": {"name": "fixed", "value": "root"}},
    ]});
    let queues = json!([
        capped("asked", 0),
        capped("last", 0),
        capped("al", 0),
        capped("default", 0),
        parent("people"),
        parent("teams")
    ]);
    site.configure(with(open_to_all(queues), rules)).await;
    let tagged = site.plane.namespace("tagged").await;
    let annotations = json!({"metadata": {"annotations": {"yunikorn.apache.org/parentqueue": "root.teams"}}});
    site.patch(&object("Namespace", &tagged), annotations).await.unwrap();
    let _replica = site.start().await;

    let cases = [
        ("sue", "dev", &site.namespace, "root.Asked", "root.asked"),
        ("sue", "dev", &site.namespace, "asked", "root.asked"),
        ("sue.b", "dev", &site.namespace, "root.absent", "root.people.sue_dot_b"),
        ("bob", "ops", &tagged, "root.people", &format!("root.teams.{tagged}")),
        ("kim", "guests", &site.namespace, "root.asked", "root.last"),
        ("al", "ops", &site.namespace, "", "root.al"),
        ("bob", "ops", &site.namespace, "", "root.default"),
    ];
    for (index, (user, group, namespace, asked, placed)) in cases.into_iter().enumerate() {
        let pod = with(
            site.pod_in(asked, &format!("pod-{index}"), "1"),
            json!({"metadata": {"namespace": namespace}}),
        );
        site.waits(&site.person(user, group).create(pod).await, HELD, &[placed]).await;
    }
}

#[tokio::test]
async fn an_application_that_no_acl_admits_is_rejected_and_the_same_id_elsewhere_is_not() {
    let site = Site::new().await;
    let _nodes = site.nodes("node", 1, "4").await;
    let queues = json!([{"name": "team", "adminacl": " ops", "queues": [{"name": "a", "submitacl": "sue"}]}]);
    site.configure(json!({"queues": queues})).await;
    let _replica = site.start().await;

    let (sue, bob) = (site.person("sue", "dev"), site.person("bob", "dev"));
    site.bound(&sue.create(site.pod_in("root.team.a", "job", "1")).await).await;
    site.bound(&site.person("kim", "ops").create(site.pod_in("root.team.a", "admin", "1")).await).await;
    let elsewhere = json!({"metadata": {"namespace": site.plane.namespace("other").await}});
    let stranger = bob.create(with(site.pod_in("root.team.a", "job", "1"), elsewhere)).await;
    let lost = sue.create(site.pod_in("root.absent", "lost", "1")).await;
    let cause = site.rejected(&stranger).await;
    assert!(cause.contains("bob") && cause.contains("root.team.a"), "{cause}");
    assert!(site.rejected(&lost).await.contains("root.absent"));
    site.bound(&sue.create(of_application(site.pod("second", "1"), "job")).await).await;
}

#[tokio::test]
async fn limits_hold_each_user_and_pool_each_group() {
    let site = Site::new().await;
    let _nodes = site.nodes("node", 1, "16").await;
    let limits = json!([
        {"users": ["sue"], "maxresources": {"vcore": 2}},
        {"users": ["*"], "maxapplications": 1},
    ]);
    let pooled = json!([{"groups": ["ops"], "maxresources": {"vcore": 1}}]);
    let queues = json!([
        {"name": "shared", "limits": limits, "queues": [{"name": "a"}, {"name": "b"}]},
        {"name": "pooled", "limits": pooled},
        {"name": "single", "maxapplications": 1},
    ]);
    site.configure(open_to_all(queues)).await;
    let _replica = site.start().await;
    let submit = async |user, group, queue: &str, name| {
        site.person(user, group).create(site.pod_in(&format!("root.{queue}"), name, "1")).await
    };

    let first = submit("sue", "dev", "shared.a", "sue-1").await;
    site.bound(&first).await;
    site.bound(&submit("sue", "dev", "shared.b", "sue-2").await).await;
    let third = submit("sue", "dev", "shared.b", "sue-3").await;
    site.waits(&third, HELD, &["sue", "root.shared"]).await;

    site.bound(&submit("bob", "dev", "shared.a", "bob-1").await).await;
    site.bound(&submit("kim", "dev", "shared.a", "kim-1").await).await;
    site.waits(&submit("bob", "dev", "shared.b", "bob-2").await, HELD, &["bob", "application"]).await;
    site.bound(&site.person("bob", "dev").create(of_application(site.pod("more", "1"), "bob-1")).await).await;

    site.bound(&submit("al", "ops", "pooled", "ops-1").await).await;
    site.waits(&submit("jo", "ops", "pooled", "ops-2").await, HELD, &["ops", "root.pooled"]).await;
    site.bound(&submit("ed", "dev", "pooled", "dev-1").await).await;

    site.bound(&submit("al", "ops", "single", "only").await).await;
    site.waits(&submit("ed", "dev", "single", "next").await, HELD, &["root.single", "application"]).await;
    site.delete(&first, 0).await;
    site.bound(&third).await;
}

#[tokio::test]
async fn a_namespace_s_annotation_bounds_its_dynamic_queue() {
    let site = Site::new().await;
    let _nodes = site.nodes("node", 1, "4").await;
    let quota =
        json!({"metadata": {"annotations": {"yunikorn.apache.org/namespace.quota": r#"{"cpu":"1500m"}"#}}});
    site.patch(&object("Namespace", &site.namespace), quota).await.unwrap();
    let _replica = site.start().await;
    site.bound(&site.create(site.pod("first", "1")).await).await;
    site.waits(&site.create(site.pod("second", "1")).await, HELD, &[&format!("root.{}", site.namespace)])
        .await;
}

#[tokio::test]
async fn edits_apply_at_once_and_a_bad_one_leaves_the_last_good_one() {
    let site = Site::new().await;
    let _nodes = site.nodes("node", 1, "8").await;
    site.configure(open_to_all(json!([capped("a", 1), {"name": "old"}]))).await;
    let _replica = site.start().await;
    site.bound(&site.create(site.pod_in("root.old", "old", "1")).await).await;
    let pod = site.create(site.pod_in("root.a", "first", "2")).await;
    site.waits(&pod, HELD, &["root.a"]).await;
    site.configure(open_to_all(json!([capped("a", 3)]))).await;
    site.bound(&pod).await;

    // The queue that was dropped serves the application that it has, and takes no other.
    site.bound(&site.create(of_application(site.pod("old-2", "1"), "old")).await).await;
    site.rejected(&site.create(site.pod_in("root.old", "new", "1")).await).await;

    site.unplug();
    site.configure(open_to_all(json!([capped("a", 8), {"name": "not.valid"}]))).await;
    // A rejection takes a while, and shows that the default configuration did not take over.
    site.rejected(&site.create(site.pod("unplaced", "1")).await).await;
    site.bound(&site.create(site.pod_in("root.a", "second", "1")).await).await;
    let third = site.create(site.pod_in("root.a", "third", "1")).await;
    site.waits(&third, HELD, &["root.a"]).await;
    site.configure(open_to_all(json!([capped("a", 4)]))).await;
    site.bound(&third).await;
}

#[tokio::test]
async fn a_start_with_a_bad_configuration_places_and_rejects_nothing_until_it_is_mended() {
    let site = Site::new().await;
    let _nodes = site.nodes("node", 1, "4").await;
    site.create(config_map(json!({"queues.yaml": "partitions: 3"}))).await;
    let pod = site.create(site.pod_in("root.a", "early", "1")).await;
    let replica = site.launch(site.account()).start().await;
    crate::faults::rest(&replica).await;
    assert_eq!(site.get(&pod).await["status"]["phase"], "Pending");
    site.configure(open_to_all(json!([capped("a", 1)]))).await;
    site.bound(&pod).await;
}

#[tokio::test]
async fn priority_and_then_age_decide_who_gets_the_last_room() {
    let site = Site::new().await;
    let _nodes = site.nodes("node", 1, "2").await;
    site.create(with(object("PriorityClass", "urgent"), json!({"value": 100}))).await;
    let urgent = with(site.pod("c-urgent", "1"), json!({"spec": {"priorityClassName": "urgent"}}));
    eventually("the priority class", || site.rehearse(urgent.clone())).await;
    let [old, young, urgent] = [
        site.create(site.pod("a-old", "1")).await,
        site.create(site.pod("b-young", "1")).await,
        site.create(urgent).await,
    ];
    let _replica = site.start().await;
    site.bound(&urgent).await;
    site.bound(&old).await;
    site.waits(&young, "Unschedulable", &[]).await;
}

#[tokio::test]
async fn a_deployment_that_no_queue_takes_keeps_its_one_pod_until_one_does() {
    let site = Site::new().await;
    let _nodes = site.nodes("node", 1, "4").await;
    site.configure(open_to_all(json!([]))).await;
    let _replica = site.start().await;
    site.create(site.workload("Deployment", "web")).await;
    let pod = site.new_pod(&[]).await;
    site.waits(&pod, HELD, &["its application is rejected", "no placement rule applies"]).await;
    site.configure(open_to_all(json!([{"name": "default"}]))).await;
    site.bound(&pod).await;
    assert_eq!(site.list("Pod", &site.namespace).await.len(), 1);
}
