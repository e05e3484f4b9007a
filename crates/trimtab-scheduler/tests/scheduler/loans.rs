//! Borrowing on a real API server: the resize, and its undoing when no binding follows.

use std::time::Duration;

use jiff::Timestamp;
use kube::{
    Api, CustomResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};
use trimtab_scheduler::api::OpportunisticResource;
use trimtab_testkit::{ErrorReply, Fault, FaultProxy, Match, Nodes, eventually};

use crate::{
    harness::Site,
    user::{node_of, object, text, with},
};

const BORROWED: &str = "opportunistic.scheduler.titus.netflix.com/cpu";

/// One node whose CPUs are all requested, and which lends two.
async fn lender() -> (Site, Nodes) {
    let site = Site::new().await;
    site.plane.install_crd(OpportunisticResource::crd()).await;
    let nodes = site.nodes("lender", 1, "4").await;
    site.create(with(site.pod("service", "4"), json!({"spec": {"nodeName": "lender-0"}}))).await;
    offer(&site, 2).await;
    (site, nodes)
}

async fn offer(site: &Site, cpus: i64) {
    let now = Timestamp::now().as_millisecond();
    let window = json!({
        "apiVersion": "titus.netflix.com/v1", "kind": "OpportunisticResource",
        "metadata": {"name": "window", "labels": {"node_name": "lender-0"}},
        "spec": {"capacity": {"cpu": cpus}, "window": {"start": now - 1000, "end": now + 3_600_000}},
    });
    let windows = Api::<OpportunisticResource>::namespaced(site.plane.client(), "default");
    windows.patch("window", &PatchParams::apply("test"), &Patch::Apply(window)).await.unwrap();
}

fn short(site: &Site, name: &str) -> Value {
    let mut pod = with(
        site.pod(name, "2"),
        json!({"metadata": {"annotations": {"predictions.scheduler.titus.netflix.com/runtime": "1m"}}}),
    );
    pod["spec"]["containers"][0]["resources"]["requests"]["memory"] = "1Mi".into();
    pod
}

fn cpu(pod: &Value) -> &str {
    text(&pod["spec"]["containers"][0]["resources"]["requests"]["cpu"])
}

async fn is_whole_again(site: &Site, pod: &Value) {
    let is_whole = |pod: &Value| {
        cpu(pod) == "2" && !pod["status"].to_string().contains("Borrowing") && node_of(pod).is_none()
    };
    site.until(pod, "to have its requests back", |it| is_whole(it).then_some(())).await;
}

/// Kills a replica after that many of the writes for a loan: the record, the resize, the binding.
async fn kill_after(site: &Site, writes: usize) {
    let proxy = FaultProxy::start(site.account()).await.unwrap();
    let of_the_loan = Match::writes()
        .resource("pods")
        .when(|it| !String::from_utf8_lossy(&it.body).contains("PodScheduled"));
    let stopped = proxy.stop_after_writes(writes, &of_the_loan);
    let _doomed = site.launch(proxy.config()).start().await;
    tokio::time::timeout(Duration::from_mins(1), stopped).await.expect("it made fewer writes");
}

#[tokio::test]
async fn a_loan_is_counted_across_a_restart_and_no_pod_can_grant_itself_one() {
    let (site, _nodes) = lender().await;
    let borrower = site.create(short(&site, "borrower")).await;
    kill_after(&site, 3).await;
    let bound = site.get(&borrower).await;
    assert_eq!(
        (node_of(&bound), cpu(&bound), text(&bound["metadata"]["annotations"][BORROWED])),
        (Some("lender-0"), "0", "2")
    );

    let _replica = site.start().await;
    let second = site.create(short(&site, "second")).await;
    site.waits(&second, "Unschedulable", &["short of cpu"]).await;
    let record = json!({"type": "trimtab.dev/Borrowing", "status": "True", "message": r#"{"cpus":2,"window":"w","containers":{}}"#});
    let claims = json!({"metadata": {"annotations": {BORROWED: "2"}}, "status": {"conditions": [record]}});
    let forger = site.person("sue", "dev").create(with(site.pod("forger", "2"), claims)).await;
    site.waits(&forger, "Unschedulable", &["short of cpu"]).await;
    site.delete(&borrower, 0).await;
    site.bound(&second).await;
    assert_eq!(node_of(&site.get(&forger).await), None);
}

#[tokio::test]
async fn requests_are_put_back_when_the_binding_is_refused_or_the_scheduler_is_killed() {
    let (site, _nodes) = lender().await;
    let pod = site.create(short(&site, "borrower")).await;
    for (writes, left) in [(1, "2"), (2, "0")] {
        offer(&site, 2).await;
        kill_after(&site, writes).await;
        assert_eq!(cpu(&site.get(&pod).await), left);
        offer(&site, 0).await;
        let _replica = site.start().await;
        is_whole_again(&site, &pod).await;
    }
    offer(&site, 2).await;
    let proxy = FaultProxy::start(site.account()).await.unwrap();
    proxy.inject(&Match::writes().subresource("binding"), Fault::status(ErrorReply::new(403)));
    let _replica = site.launch(proxy.config()).start().await;
    site.waits(&pod, "SchedulingSkipped", &["will be tried again", "403"]).await;
    is_whole_again(&site, &pod).await;
    proxy.heal();
    site.bound(&pod).await;
}

#[tokio::test]
async fn a_pod_whose_requests_a_quota_keeps_from_being_put_back_says_so() {
    let (site, _nodes) = lender().await;
    let pod = site.create(short(&site, "borrower")).await;
    kill_after(&site, 2).await;
    offer(&site, 0).await;
    let quota = object("ResourceQuota", &format!("{}/tight", site.namespace));
    let quota = site.create(with(quota, json!({"spec": {"hard": {"requests.cpu": "4"}}}))).await;
    site.until(&quota, "to be counted", |it| (it["status"]["used"]["requests.cpu"] == "4").then_some(()))
        .await;
    eventually("the quota to hold", || async {
        site.rehearse(site.pod("probe", "1")).await.is_err_and(|it| it.contains("exceeded quota: tight"))
    })
    .await;
    let _replica = site.start().await;
    site.waits(&pod, "SchedulingSkipped", &["cannot be put back", "exceeded quota: tight"]).await;
    site.delete(&quota, 0).await;
    is_whole_again(&site, &pod).await;
}

#[tokio::test]
async fn a_pod_that_a_limit_range_keeps_from_being_lowered_is_left_whole() {
    let (site, _nodes) = lender().await;
    let floor = json!({"spec": {"limits": [{"type": "Container", "min": {"cpu": "100m"}}]}});
    site.create(with(object("LimitRange", &format!("{}/floor", site.namespace)), floor)).await;
    eventually("the range to hold", || async { site.rehearse(site.pod("probe", "1m")).await.is_err() }).await;
    let pod = site.create(short(&site, "borrower")).await;
    let _replica = site.launch(site.account()).start().await;
    site.delete(&object("Pod", &format!("{}/service", site.namespace)), 0).await;
    site.bound(&pod).await;
    let bound = site.get(&pod).await;
    assert_eq!((cpu(&bound), bound["status"].to_string().contains("Borrowing")), ("2", false));
}
