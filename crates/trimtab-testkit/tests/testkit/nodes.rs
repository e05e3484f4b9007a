//! Simulated nodes, as the real server and controller manager see them.

use std::{collections::BTreeSet, time::Duration};

use k8s_openapi::api::{
    batch::v1::Job,
    coordination::v1::Lease,
    core::v1::{Node, Pod},
};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams, PostParams},
};
use serde_json::{Value, from_value, json};
use trimtab_testkit::{ControlPlane, FaultProxy, Match, Nodes, Verb, eventually};

async fn create(pods: &Api<Pod>, name: &str, mut spec: Value, command: &str) {
    spec["containers"] = json!([{ "name": "main", "image": "none", "command": ["sh", "-c", command] }]);
    let pod = from_value(json!({ "metadata": { "name": name }, "spec": spec })).unwrap();
    pods.create(&PostParams::default(), &pod).await.unwrap();
}

async fn in_phase(pods: &Api<Pod>, name: &str, phase: &str) -> Value {
    eventually(&format!("{name} to be {phase}"), || async {
        let pod = json!(pods.get(name).await.unwrap());
        if pod["status"]["phase"] == phase { Ok(pod) } else { Err(pod["status"].clone()) }
    })
    .await
}

fn is_ready(object: &Value) -> bool {
    let conditions = object["status"]["conditions"].as_array().unwrap();
    conditions.iter().any(|it| it["type"] == "Ready" && it["status"] == "True")
}

#[tokio::test]
async fn nodes_stay_ready_for_one_lease_write_a_heartbeat() {
    let plane = ControlPlane::shared().await;
    let proxy = FaultProxy::start(plane.config()).await.unwrap();
    let pool = Nodes::builder(3).pool("alive").capacity("example.com/gpu", "8").label("team", "a");
    let running = pool.heartbeat(Duration::from_secs(1)).start(proxy.config()).await.unwrap();
    let nodes = Api::<Node>::all(plane.client());
    for name in running.names() {
        let node = eventually("the not-ready taint to go", || async {
            Some(json!(nodes.get(name).await.unwrap())).filter(|node| node["spec"]["taints"].is_null())
        })
        .await;
        assert!(is_ready(&node));
        assert_eq!(node["status"]["allocatable"]["example.com/gpu"], "8");
        assert_eq!(node["metadata"]["labels"]["team"], "a");
    }

    let leases = Api::<Lease>::namespaced(plane.client(), "kube-node-lease");
    let first = eventually("a Lease", || leases.get("alive-2")).await.spec.unwrap().renew_time;
    proxy.clear_log();
    eventually("renewals", || async { proxy.count(&Match::verb(Verb::Patch).resource("leases")) >= 6 }).await;
    assert!(leases.get("alive-2").await.unwrap().spec.unwrap().renew_time > first);
    assert_eq!(proxy.count(&Match::writes().except("leases")) + proxy.count(&Match::verb(Verb::Get)), 0);

    let doubt = json!({ "status": { "conditions": [{ "type": "Ready", "status": "Unknown" }] } });
    nodes.patch_status("alive-0", &PatchParams::default(), &Patch::Strategic(doubt)).await.unwrap();
    eventually("Ready again", || async { is_ready(&json!(nodes.get("alive-0").await.unwrap())) }).await;

    running.stop().await.unwrap();
    let _smaller = Nodes::builder(1).pool("alive").capacity("cpu", "2").start(plane.config()).await.unwrap();
    assert_eq!(json!(nodes.get("alive-0").await.unwrap())["status"]["allocatable"]["cpu"], "2");
    let of_pool = ListParams::default().labels(&format!("{}=alive", Nodes::POOL));
    eventually("the others to go", || async { nodes.list(&of_pool).await.unwrap().items.len() == 1 }).await;
}

#[tokio::test]
async fn bound_pods_run_finish_and_are_deleted() {
    let plane = ControlPlane::shared().await;
    let _nodes = Nodes::builder(1).pool("life").start(plane.config()).await.unwrap();
    let pods = Api::<Pod>::namespaced(plane.client(), &plane.namespace("life").await);
    let spec = json!({
        "nodeName": "life-0",
        "restartPolicy": "Never",
        "initContainers": [{ "name": "prepare", "image": "none" }],
    });
    create(&pods, "elsewhere", json!({ "nodeName": "life-1" }), "serve").await;
    for (name, command) in [("server", "serve"), ("good", "sleep 2"), ("bad", "sleep 1; exit 3")] {
        create(&pods, name, spec.clone(), command).await;
    }

    let server = in_phase(&pods, "server", "Running").await;
    assert!(is_ready(&server));
    assert!(server["status"]["containerStatuses"][0]["state"]["running"].is_object());
    assert_eq!(server["status"]["initContainerStatuses"][0]["state"]["terminated"]["exitCode"], 0);
    let (good, bad) = (in_phase(&pods, "good", "Succeeded").await, in_phase(&pods, "bad", "Failed").await);
    assert!(!is_ready(&good));
    assert_eq!(bad["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"], 3);
    let addresses = [&server, &good, &bad].map(|pod| pod["status"]["podIP"].as_str().unwrap());
    assert_eq!(BTreeSet::from(addresses).len(), 3);

    pods.delete("server", &DeleteParams::default().grace_period(3600)).await.unwrap();
    eventually("the deletion", || async { pods.get_opt("server").await.unwrap().is_none() }).await;
    in_phase(&pods, "elsewhere", "Pending").await;
}

/// On a plane of its own, since it would place the pods of every other test.
#[tokio::test]
async fn pods_of_the_default_scheduler_are_placed_in_turn_and_a_job_completes() {
    let plane = ControlPlane::builder().start().await.unwrap();
    let _nodes = Nodes::builder(3).place_pods(true).start(plane.config()).await.unwrap();
    let pods = Api::<Pod>::namespaced(plane.client(), "default");
    create(&pods, "foreign", json!({ "schedulerName": "other" }), "serve").await;
    create(&pods, "gated", json!({ "schedulingGates": [{ "name": "example.com/wait" }] }), "serve").await;

    let container = json!({ "name": "main", "image": "none", "command": ["sleep", "1"] });
    let job = json!({ "metadata": { "name": "work" }, "spec": {
        "completions": 6,
        "parallelism": 6,
        "template": { "spec": { "restartPolicy": "Never", "containers": [container] } },
    } });
    let jobs = Api::<Job>::namespaced(plane.client(), "default");
    jobs.create(&PostParams::default(), &from_value(job).unwrap()).await.unwrap();
    eventually("the job", || async { json!(jobs.get("work").await.unwrap())["status"]["succeeded"] == 6 })
        .await;

    let all = pods.list(&ListParams::default()).await.unwrap().into_iter();
    let mut places: Vec<_> =
        all.map(|pod| pod.spec.clone().unwrap().node_name.unwrap_or(pod.name_any())).collect();
    places.sort();
    assert_eq!(places, ["foreign", "gated", "node-0", "node-0", "node-1", "node-1", "node-2", "node-2"]);
}

#[tokio::test]
async fn a_bad_capacity_is_an_error_that_names_the_node() {
    let plane = ControlPlane::shared().await;
    let refused = Nodes::builder(1).pool("bad").capacity("cpu", "lots").start(plane.config()).await;
    let message = refused.unwrap_err().to_string();
    assert!(message.contains("bad-0") && message.contains("quantities"), "{message}");
}
