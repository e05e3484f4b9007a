//! The real KubeRay operator: with no batch scheduler, where the gang is inferred, and with each that declares one.

use std::process::Command;

use serde_json::{Value, json};

use crate::{
    members::{INFER, Members, pod_spec},
    site::{Site, program},
};

const WORKERS: usize = 3;
/// With the head.
const SIZE: usize = WORKERS + 1;

/// How the operator is set up for one way of declaring gangs.
#[derive(Clone, Copy)]
struct Integration {
    flag: Option<&'static str>,
    /// The CRD of the PodGroups that it creates.
    crd: Option<&'static str>,
    /// What it overwrites `schedulerName` with, unless Trimtab always answers to that.
    scheduler_name: Option<&'static str>,
}

const NONE: Integration = Integration { flag: None, crd: None, scheduler_name: None };
const YUNIKORN: Integration = Integration { flag: Some("--batch-scheduler=yunikorn"), ..NONE };
const VOLCANO: Integration = Integration {
    flag: Some("--batch-scheduler=volcano"),
    crd: Some("volcano/config/crd/volcano/bases/scheduling.volcano.sh_podgroups.yaml"),
    scheduler_name: Some("volcano"),
};
const SCHEDULER_PLUGINS: Integration = Integration {
    flag: Some("--batch-scheduler=scheduler-plugins"),
    crd: Some("scheduler-plugins/config/crd/bases/scheduling.x-k8s.io_podgroups.yaml"),
    scheduler_name: Some("scheduler-plugins-scheduler"),
};
const NATIVE: Integration = Integration {
    flag: Some("--feature-gates=KubernetesWAS=true"),
    crd: None,
    scheduler_name: Some("default-scheduler"),
};

/// A cluster with room for all members but one.
async fn site_with(integration: Integration) -> Site {
    let mut site = Site::new().await;
    for plural in ["rayclusters", "rayjobs", "rayservices"] {
        site.install_crd(&format!("kuberay/config/crd/bases/ray.io_{plural}.yaml")).await;
    }
    if let Some(crd) = integration.crd {
        site.install_crd(crd).await;
    }
    let mut operator = Command::new(program("kuberay"));
    operator.args(["--enable-leader-election=false", "--metrics-addr=0", "--health-probe-bind-address=0"]);
    site.start_operator(operator.args(integration.flag));
    site.add_nodes("first", SIZE - 1, 1).await;
    site.start_scheduler(integration.scheduler_name).await;
    site
}

fn worker_group(name: &str, replicas: usize, min_replicas: usize) -> Value {
    json!({
        "groupName": name, "replicas": replicas, "minReplicas": min_replicas, "maxReplicas": WORKERS,
        "template": {"spec": pod_spec()},
    })
}

fn ray_cluster(site: &Site, worker_groups: &[Value]) -> Value {
    let spec =
        json!({"headGroupSpec": {"template": {"spec": pod_spec()}}, "workerGroupSpecs": worker_groups});
    site.object("ray.io/v1", "RayCluster", "ray", spec)
}

fn workers() -> Value {
    worker_group("workers", WORKERS, WORKERS)
}

/// With the labels that make the operator declare a gang.
fn declared(mut cluster: Value) -> Value {
    cluster["metadata"]["labels"] =
        json!({"ray.io/gang-scheduling-enabled": "true", "yunikorn.apache.org/app-id": "ray"});
    cluster
}

fn annotated(mut cluster: Value) -> Value {
    cluster["metadata"]["annotations"] = json!({INFER: "true"});
    cluster
}

fn members(count: usize) -> Members {
    Members::new("ray.io/cluster=ray", count)
}

/// A worker group with `minReplicas: 0` and no pod does not hold the gang back, and its first pod joins later.
async fn starts_whole_and_grows(integration: Integration, ask_for_gang: fn(Value) -> Value) {
    let mut site = site_with(integration).await;
    let groups = |spare| [workers(), worker_group("spare", spare, 0)];
    let cluster = site.create(&ask_for_gang(ray_cluster(&site, &groups(0)))).await;
    members(SIZE).assert_start_together(&mut site).await;

    site.add_nodes("spare", 1, 1).await;
    site.merge(&cluster, json!({"spec": {"workerGroupSpecs": groups(1)}})).await;
    members(SIZE + 1).all_bound(&site).await;
}

#[tokio::test]
#[ignore = "run by `cargo xtask latest`"]
async fn a_cluster_in_an_annotated_namespace_starts_whole() {
    let mut site = site_with(NONE).await;
    site.mark_namespace("annotations", INFER, "true").await;
    site.create(&ray_cluster(&site, &[workers()])).await;
    members(SIZE).assert_start_together(&mut site).await;
}

#[tokio::test]
#[ignore = "run by `cargo xtask latest`"]
async fn an_annotated_cluster_starts_whole_and_grows() {
    starts_whole_and_grows(NONE, annotated).await;
}

#[tokio::test]
#[ignore = "run by `cargo xtask latest`"]
async fn a_cluster_with_yunikorn_task_groups_starts_whole() {
    let mut site = site_with(YUNIKORN).await;
    site.create(&declared(ray_cluster(&site, &[workers()]))).await;
    members(SIZE).assert_start_together(&mut site).await;
}

#[tokio::test]
#[ignore = "run by `cargo xtask latest`"]
async fn a_cluster_with_yunikorn_task_groups_starts_whole_and_grows() {
    starts_whole_and_grows(YUNIKORN, declared).await;
}

#[tokio::test]
#[ignore = "run by `cargo xtask latest`"]
async fn a_cluster_with_a_volcano_group_starts_whole_and_grows() {
    starts_whole_and_grows(VOLCANO, declared).await;
}

#[tokio::test]
#[ignore = "run by `cargo xtask latest`"]
async fn a_cluster_with_a_scheduler_plugins_group_starts_whole_and_grows() {
    starts_whole_and_grows(SCHEDULER_PLUGINS, declared).await;
}

#[tokio::test]
#[ignore = "run by `cargo xtask latest`"]
async fn a_cluster_with_a_native_group_starts_whole_and_grows() {
    starts_whole_and_grows(NATIVE, declared).await;
}
