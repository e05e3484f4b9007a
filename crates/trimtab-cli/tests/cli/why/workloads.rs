//! `why` for owners of pods, PodGroups and claims, and that following its remedies starts them.

use serde_json::{Value, json};

use super::Scene;

const GPU: &str = "example.com/gpu";

fn template(gpus: u32) -> Value {
    let container = json!({ "name": "c", "image": "i", "resources": { "limits": { GPU: gpus } } });
    json!({ "spec": { "schedulerName": "trimtab", "containers": [container] } })
}

fn object(api_version: &str, kind: &str, namespace: &str, name: &str, spec: &Value) -> Value {
    let metadata = json!({ "namespace": namespace, "name": name });
    json!({ "apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec })
}

fn pod(namespace: &str, name: &str, gpus: u32) -> Value {
    object("v1", "Pod", namespace, name, &template(gpus)["spec"])
}

fn job(name: &str, pods: u32, gpus: u32) -> Value {
    let mut spec = json!({ "parallelism": pods, "completions": pods, "template": template(gpus) });
    spec["template"]["spec"]["restartPolicy"] = json!("Never");
    let mut job = object("batch/v1", "Job", "ml", name, &spec);
    job["metadata"]["annotations"] = json!({ "trimtab.dev/gang": "true" });
    job
}

fn replicated(kind: &str, name: &str, gpus: u32) -> Value {
    let mut spec = json!({ "selector": { "matchLabels": { "app": name } }, "template": template(gpus) });
    spec["template"]["metadata"] = json!({ "labels": { "app": name } });
    object("apps/v1", kind, "ml", name, &spec)
}

fn definition(group: &str, kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema =
        json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
    let spec = json!({
        "group": group, "scope": "Namespaced", "names": { "kind": kind, "plural": plural },
        "versions": [{ "name": "v1beta1", "served": true, "storage": true, "schema": schema }],
    });
    object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", &format!("{plural}.{group}"), &spec)
}

/// Two nodes get 8 GPUs each. The tenants `ml`, whose administrator is ann, and `rival-c` share them.
pub async fn all(scene: &Scene) {
    let nodes = scene.kubectl("get nodes -o json").await.json();
    let nodes = [0, 1].map(|at| nodes["items"][at]["metadata"]["name"].as_str().unwrap());
    for node in nodes {
        let status = json!({ "status": { "capacity": { GPU: "8" }, "allocatable": { GPU: "8" } } });
        scene.kubectl(&format!("patch node {node} --subresource=status --type=merge -p {status}")).await.ok();
    }
    for namespace in ["ml", "rival-c"] {
        scene.kubectl(&format!("create namespace {namespace}")).await.ok();
        let quota =
            object("hnc.x-k8s.io/v1alpha2", "HierarchicalResourceQuota", namespace, "team", &json!({}));
        scene.apply(quota).await;
    }
    scene.kubectl("create rolebinding ann -n ml --clusterrole=admin --user=ann").await.ok();
    for (at, node) in nodes.into_iter().enumerate() {
        let mut rival = pod("rival-c", &format!("rival-{at}"), 1);
        rival["spec"]["nodeName"] = json!(node);
        scene.apply(rival).await;
    }
    scene.shows("why pod/rival-1 -n rival-c", &["Nothing blocks", "Application: yunikorn-rival-c"]).await;
    scattered_gpus(scene).await;
    a_deployment_behind_that_job(scene).await;
    a_job_of_another_kind_under_a_quota(scene).await;
    a_job_between_pods(scene).await;
    a_pod_group_and_a_claim(scene).await;
}

async fn scattered_gpus(scene: &Scene) {
    scene.apply(job("train", 2, 8)).await;
    scene.apply(replicated("StatefulSet", "huge", 9)).await;
    let words = [
        "job/train in ml is blocked: pod/train-",
        "14 of 16 free on 2 nodes, and at most 7 on one",
        "Used by: 2 in rival-c: pod/rival-0 (1), pod/rival-1 (1)",
        "Place in line: 1",
        "1 more like it",
        "Remedy: wait for the pods that hold the room to end",
    ];
    scene.shows("why job/train -n ml", &words).await;
    let words =
        ["gpu that other pods hold", "Place in line: 1", "Preemption: no: its queue has no guarantee"];
    let answer = scene.tenant("job/train -n ml", &words).await;
    assert_eq!(answer["holds"][0]["waiting"]["room"], Value::Null);
    scene.tenant("sts/huge -n ml", &["even if they were empty", "Expected start: never"]).await;
    scene.apply(pod("ml", "whole", 8)).await;
    scene.tenant("pod/whole -n ml", &["scattered over the nodes", "split the work into smaller pods"]).await;
    scene.kubectl("delete -n ml pod/whole sts/huge").await.ok();
    scene.kubectl("delete pods --all -n rival-c --force").await.ok();
    scene.shows("why job/train -n ml", &["Nothing blocks job/train in ml.", "2 pods"]).await;
}

async fn a_deployment_behind_that_job(scene: &Scene) {
    let mut serving = replicated("Deployment", "serve", 8);
    serving["metadata"]["namespace"] = json!("rival-c");
    scene.apply(serving).await;
    let words = ["deployment/serve in rival-c is blocked: pod/serve-", "0 of 16 free", "Used by: 16 in ml: "];
    scene.shows("why deploy/serve -n rival-c", &words).await;
    scene.kubectl("delete job/train -n ml").await.ok();
    scene.shows("why deploy/serve -n rival-c", &["Nothing blocks deployment/serve in rival-c."]).await;
}

async fn a_job_of_another_kind_under_a_quota(scene: &Scene) {
    scene.apply(definition("example.com", "Experiment")).await;
    scene.apply(object("example.com/v1beta1", "Experiment", "ml", "sweep", &json!({}))).await;
    let owner = scene.kubectl("get experiment/sweep -n ml -o json").await.json();
    scene.apply(object("v1", "ResourceQuota", "ml", "none", &json!({ "hard": { "pods": "0" } }))).await;
    scene.shows("why quota/none -n ml", &["/0"]).await;
    let mut trial = job("trial", 1, 1);
    trial["spec"]["suspend"] = json!(true);
    trial["metadata"]["ownerReferences"] = json!([{
        "apiVersion": owner["apiVersion"], "kind": "Experiment", "name": "sweep", "uid": owner["metadata"]["uid"], "controller": true,
    }]);
    scene.apply(&trial).await;
    scene.shows("why job/trial -n ml", &["job/trial in ml is suspended.", "set spec.suspend to false"]).await;
    trial["spec"]["suspend"] = json!(false);
    scene.apply(&trial).await;
    for object in ["job/trial", "experiment/sweep"] {
        let words = [
            "job/trial cannot create its pods",
            "Declared in: spec.hard of quota/none",
            "have the limit raised",
        ];
        scene.shows(&format!("why {object} -n ml"), &words).await;
    }
    scene.apply(object("v1", "ResourceQuota", "ml", "none", &json!({ "hard": { "pods": "20" } }))).await;
    scene.shows("why experiment/sweep -n ml", &["Nothing blocks experiment/sweep in ml.", "1 pod"]).await;
}

async fn a_job_between_pods(scene: &Scene) {
    let mut retry = job("retry", 1, 1);
    retry["spec"]["managedBy"] = json!("example.com/this-test");
    scene.apply(retry).await;
    scene.shows("why job/retry -n ml", &["job/retry in ml has no running or waiting pod"]).await;
    let status = json!({ "status": { "failed": 2, "startTime": "2026-01-01T00:00:00Z" } });
    scene.kubectl(&format!("patch job retry -n ml --subresource=status --type=merge -p {status}")).await.ok();
    scene.shows("why job/retry -n ml", &["waits to retry, since 2 of its pods failed"]).await;
}

async fn a_pod_group_and_a_claim(scene: &Scene) {
    scene.apply(definition("scheduling.volcano.sh", "PodGroup")).await;
    let member = |name| {
        let mut member = pod("ml", name, 1);
        member["metadata"]["labels"] = json!({ "kueue.x-k8s.io/pod-group-name": "pair" });
        member["metadata"]["annotations"] = json!({ "kueue.x-k8s.io/pod-group-total-count": "2" });
        member
    };
    scene.apply(member("pair-0")).await;
    scene
        .tenant("pod/pair-0 -n ml", &["waits for the rest of its gang", "create the gang's other pods"])
        .await;
    scene.apply(member("pair-1")).await;
    scene.shows("why pod/pair-0 -n ml", &["Nothing blocks"]).await;

    scene
        .apply(object("scheduling.volcano.sh/v1beta1", "PodGroup", "ml", "group", &json!({ "minMember": 2 })))
        .await;
    let mut grouped = pod("ml", "grouped", 1);
    grouped["metadata"]["annotations"] = json!({ "scheduling.k8s.io/group-name": "group" });
    scene.apply(grouped).await;
    scene
        .shows(
            "why podgroup/group -n ml",
            &["podgroup/group in ml is blocked: pod/grouped waits for the rest"],
        )
        .await;

    let requests =
        json!({ "devices": { "requests": [{ "name": "a", "exactly": { "deviceClassName": "tpu" } }] } });
    scene.apply(object("resource.k8s.io/v1", "ResourceClaim", "ml", "chip", &requests)).await;
    let mut user = pod("ml", "user", 0);
    user["spec"]["resourceClaims"] = json!([{ "name": "a", "resourceClaimName": "chip" }]);
    scene.apply(user).await;
    let words =
        ["resourceclaim/chip in ml is blocked: pod/user waits for deviceclass/tpu.", "State: not allocated"];
    scene.shows("why resourceclaim/chip -n ml", &words).await;
}
