//! The holds of pods, and the declarations of queues, from objects as the server gives them.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use trimtab_api::hnc::HierarchicalResourceQuota;

use super::*;

fn object<T: DeserializeOwned>(name: &str, mut rest: Value) -> T {
    (rest["metadata"]["name"], rest["metadata"]["namespace"]) = (json!(name), json!("shop"));
    serde_json::from_value(rest).unwrap()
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
    let because = |reason: &str| {
        let scheduled = json!({ "type": "PodScheduled", "reason": "Unschedulable" });
        json!({ "status": { "conditions": [scheduled, { "type": "trimtab.dev/Waited", "message": reason }] } })
    };
    let cases = [
        (because(r#"{"reason":"VolumeClaim","claim":"a","problem":"NotFound"}"#), "waits for pvc/a"),
        (because(r#"{"reason":"ResourceClaim","claim":"a","problem":"Lost"}"#), "waits for resourceclaim/a"),
        (
            because(r#"{"reason":"ResourceClaimMissing","entry":"a"}"#),
            "waits for a resource claim to be made",
        ),
        (json!({ "spec": { "schedulingGates": [{ "name": "g" }] } }), "is blocked by its scheduling gates"),
        (json!({ "spec": { "schedulerName": "typo" } }), r#"has not been processed by the scheduler "typo""#),
        (waiting("Unschedulable", "0/3 nodes are available"), "does not fit on any node"),
        (placed(json!({})), "is scheduled but has not started"),
        (container(json!({})), "has not started its container c"),
        (
            container(json!({ "terminated": { "exitCode": 137, "reason": "OOMKilled" } })),
            "keeps restarting its container c (OOMKilled: exit code 137)",
        ),
        (placed(json!({ "phase": "Running" })), "is running but not ready"),
        (placed(json!({ "phase": "Failed" })), "has failed, and will not be tried again"),
    ];
    for (pod, what) in cases {
        assert_eq!(
            explain(&object("p", pod)).0.holds.iter().map(ToString::to_string).collect::<Vec<_>>(),
            [format!("pod/p {what}")]
        );
    }
    let ready = placed(json!({ "phase": "Running", "conditions": [{ "type": "Ready", "status": "True" }] }));
    assert!(explain(&object("p", ready)).0.holds.is_empty());
}

#[test]
fn a_queue_leads_to_the_strictest_annotation_of_its_namespace() {
    let labels = json!({ "shop.tree.hnc.x-k8s.io/depth": "0", "acme.tree.hnc.x-k8s.io/depth": "1" });
    let lineage = lineage("shop", Some(&object("shop", json!({ "metadata": { "labels": labels } }))));
    let tenants =
        ["root.acme", "root.acme.shop", "root.shop"].map(|queue| declared::tenant_of(queue, &lineage));
    assert_eq!(tenants, [Some("acme".into()), Some("shop".into()), None]);

    let quotas = [("loose", "cpu=8,memory=1Gi"), ("strict", "cpu=2")].map(|(name, most)| {
        object(name, json!({ "metadata": { "annotations": { "trimtab.dev/queue-max": most } } }))
    });
    let declared = |resource| declared::declaration("shop", Some(&quotas), resource);
    assert_eq!(
        declared("cpu").unwrap(),
        r#"the annotation trimtab.dev/queue-max: "cpu=2" of hrq/strict in shop"#
    );
    assert_eq!(declared("pods"), None);
    let capped = [quotas[0].clone(), HierarchicalResourceQuota::new("shop", "cap", &[("requests.cpu", "6")])];
    assert_eq!(declared::declaration("shop", Some(&capped), "cpu").unwrap(), "spec.hard of hrq/cap in shop");
}

#[test]
fn a_queue_that_is_made_for_a_namespace_leads_to_its_annotation() {
    let annotations = json!({ "yunikorn.apache.org/namespace.quota": "{}" });
    let shop = object("shop", json!({ "metadata": { "annotations": annotations } }));
    assert!(
        declared::outside_the_tree("root.shop", Some(&shop)).contains("namespace.quota of namespace shop")
    );
    assert_eq!(declared::outside_the_tree("root.workshop", Some(&shop)), declared::QUEUE_FILE);
}
