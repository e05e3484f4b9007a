//! Kubernetes' own PodGroup, in `scheduling.k8s.io/v1beta1`.

use serde_json::{Value, json};
use trimtab_testkit::{Nodes, eventually};

use crate::{
    members::{Members, pod_spec},
    site::{Site, condition},
};

async fn site_with_nodes(count: usize, cpus: usize) -> Site {
    let mut site = Site::new().await;
    site.add_nodes("first", count, cpus).await;
    site.start_scheduler(None).await;
    site
}

fn gang(min_count: usize) -> Value {
    json!({"schedulingPolicy": {"gang": {"minCount": min_count}}})
}

async fn create_group(site: &Site, name: &str, spec: Value) -> Value {
    site.create(&site.object("scheduling.k8s.io/v1beta1", "PodGroup", name, spec)).await
}

async fn create_member(site: &Site, group: &str, index: usize) {
    let mut pod = site.object("v1", "Pod", &format!("{group}-{index}"), pod_spec());
    pod["metadata"]["labels"] = json!({"test-group": group});
    pod["spec"]["schedulingGroup"] = json!({"podGroupName": group});
    site.create(&pod).await;
}

fn members(group: &str, count: usize) -> Members {
    Members::new(&format!("test-group={group}"), count)
}

async fn create_members(site: &Site, group: &str, count: usize) -> Members {
    for index in 0..count {
        create_member(site, group, index).await;
    }
    members(group, count)
}

/// Waits until the group's `PodGroupInitiallyScheduled` has this status, and returns the condition.
async fn initially_scheduled(site: &Site, group: &Value, status: &str) -> Value {
    eventually(&format!("PodGroupInitiallyScheduled to be {status}"), || async {
        let group = site.get(group).await;
        let found = condition(&group, "PodGroupInitiallyScheduled").filter(|it| it["status"] == status);
        found.cloned().ok_or_else(|| format!("the status is {}", group["status"]))
    })
    .await
}

#[tokio::test]
#[ignore = "run by `cargo xtask latest`"]
async fn a_gang_that_fits_is_bound_whole_with_no_placeholder() {
    let site = site_with_nodes(2, 2).await;
    create_group(&site, "train", gang(4)).await;
    create_members(&site, "train", 4).await.all_bound(&site).await;
    let mut creates = site.plane.audit();
    creates.retain(|it| it.verb == "create" && it.resource == "pods" && it.subresource.is_empty());
    assert!(creates.iter().all(|it| it.user == "admin"), "somebody else made a pod: {creates:#?}");
}

#[tokio::test]
#[ignore = "run by `cargo xtask latest`"]
async fn a_gang_that_does_not_fit_starts_when_a_node_is_added() {
    let mut site = site_with_nodes(3, 1).await;
    create_group(&site, "train", gang(4)).await;
    create_members(&site, "train", 4).await.assert_start_together(&mut site).await;
}

#[tokio::test]
#[ignore = "run by `cargo xtask latest`"]
async fn a_gang_that_does_not_fit_starts_when_a_pod_leaves() {
    let site = site_with_nodes(2, 2).await;
    let mut other = site.object("v1", "Pod", "other", pod_spec());
    other["metadata"]["labels"] = json!({"test-group": "none"});
    site.create(&other).await;
    members("none", 1).all_bound(&site).await;

    create_group(&site, "train", gang(4)).await;
    let members = create_members(&site, "train", 4).await;
    members.assert_refused(&site).await;
    site.delete(&other).await;
    members.all_bound(&site).await;
}

#[tokio::test]
#[ignore = "run by `cargo xtask latest`"]
async fn a_gang_waits_for_its_last_member() {
    let site = site_with_nodes(2, 2).await;
    create_group(&site, "train", gang(4)).await;
    create_members(&site, "train", 3).await.assert_unbound(&site).await;
    create_member(&site, "train", 3).await;
    members("train", 4).all_bound(&site).await;
}

#[tokio::test]
#[ignore = "run by `cargo xtask latest`"]
async fn a_pod_waits_until_its_group_exists() {
    let site = site_with_nodes(1, 2).await;
    let members = create_members(&site, "late", 1).await;
    members.assert_unbound(&site).await;
    create_group(&site, "late", gang(1)).await;
    members.all_bound(&site).await;
}

#[tokio::test]
#[ignore = "run by `cargo xtask latest`"]
async fn a_gang_keeps_to_one_domain_of_its_topology() {
    // Each pool is a domain. Together these two have room for the gang, and neither has alone.
    let mut site = site_with_nodes(3, 1).await;
    site.add_nodes("second", 1, 3).await;
    let mut spec = gang(4);
    spec["schedulingConstraints"] = json!({"topology": [{"key": Nodes::POOL}]});
    create_group(&site, "train", spec).await;
    let members = create_members(&site, "train", 4).await;
    members.assert_refused(&site).await;

    site.add_nodes("third", 2, 2).await;
    let nodes = members.all_bound(&site).await;
    assert!(nodes.iter().all(|node| node.starts_with("third-")), "the gang is on {nodes:?}");
}

#[tokio::test]
#[ignore = "run by `cargo xtask latest`"]
async fn the_pods_of_a_basic_group_are_bound_singly() {
    let mut site = site_with_nodes(3, 1).await;
    create_group(&site, "serve", json!({"schedulingPolicy": {"basic": {}}})).await;
    let members = create_members(&site, "serve", 4).await;
    members.bound(&site, 3).await;
    site.add_nodes("added", 1, 1).await;
    members.all_bound(&site).await;
}

#[tokio::test]
#[ignore = "run by `cargo xtask latest`"]
async fn a_group_says_whether_it_has_been_scheduled() {
    let mut site = site_with_nodes(1, 1).await;
    let group = create_group(&site, "train", gang(2)).await;
    create_members(&site, "train", 2).await;
    assert_eq!(initially_scheduled(&site, &group, "False").await["reason"], "Unschedulable");
    site.add_nodes("added", 1, 1).await;
    initially_scheduled(&site, &group, "True").await;
}
