//! Resizing a running pod within its queue's limits, whichever replica the API server asks.

use futures::future::join_all;
use serde_json::json;
use trimtab_testkit::eventually;

use crate::{
    faults::brisk,
    harness::{Launch, Site, open_to_all},
};

/// Six pods of one CPU run in a queue of eight.
async fn resizes_stay_within_the_maximum(site: &Site) {
    let pods = join_all((0..6).map(|at| site.create(site.pod_in("a", &format!("pod-{at}"), "1")))).await;
    for pod in &pods {
        site.until(pod, "to run", |it| (it["status"]["phase"] == "Running").then_some(())).await;
        // Simulated nodes report no container's resources, which to the API server means that they cannot resize.
        site.set_status(pod, &json!({"containerStatuses": null})).await;
    }
    let refusal = site.resize(&pods[0], "4", false).await.unwrap_err();
    assert!(
        refusal.contains("queue root.a has no room for 3 more vcore within its maximum of 8"),
        "{refusal}"
    );
    // A dry run is judged, and holds nothing.
    site.resize(&pods[0], "4", true).await.unwrap_err();
    site.resize(&pods[0], "3", true).await.unwrap();

    let outcomes = join_all(pods.iter().map(|it| site.resize(it, "2", false))).await;
    let grown: Vec<_> = pods.iter().zip(&outcomes).filter(|it| it.1.is_ok()).map(|it| it.0).collect();
    assert_eq!(grown.len(), 2, "{outcomes:?}");
    let next = site.create(site.pod_in("a", "next", "1")).await;
    site.waits(&next, "SchedulingSkipped", &["root.a"]).await;
    site.resize(grown[0], "1", false).await.unwrap();
    site.bound(&next).await;

    site.unplug();
    assert!(site.resize(grown[0], "2", false).await.unwrap_err().contains("failed calling webhook"));
}

async fn capped_site() -> Site {
    let site = Site::new().await;
    site.configure(open_to_all(json!([{"name": "a", "resources": {"max": {"vcore": 8}}}]))).await;
    site
}

#[tokio::test]
async fn the_leader_refuses_a_resize_that_passes_a_maximum() {
    let site = capped_site().await;
    let _nodes = site.nodes("node", 1, "64").await;
    let _replica = site.start().await;
    resizes_stay_within_the_maximum(&site).await;
}

#[tokio::test]
async fn a_standby_gives_the_leader_s_answer() {
    let site = capped_site().await;
    let _nodes = site.nodes("node", 1, "64").await;
    let launch = || Launch { election: Some(brisk()), ..site.launch(site.account()) };
    let _leader = launch().start().await;
    let first = site.create(site.pod_in("a", "first", "0")).await;
    site.bound(&first).await;
    let _standby = site.serve(launch()).await;
    resizes_stay_within_the_maximum(&site).await;
    eventually("the questions to be removed", || async {
        let maps = site.list("ConfigMap", crate::harness::HOME).await;
        maps.iter().any(|it| it["metadata"]["name"] == "trimtab-scheduler-resizes" && it["data"].is_null())
    })
    .await;
}
