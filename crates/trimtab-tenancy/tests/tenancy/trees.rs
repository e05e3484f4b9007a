//! Trees: labels, conditions, and the life of subnamespaces.

use serde_json::{Value, json};
use trimtab_tenancy::api::names::{annotation, finalizer, label};

use crate::harness::Site;
use crate::user::{ANCHORS, CONFIG, annotated, hierarchy, labelled, namespace, refused, role};

fn pair(key: &str, value: &str) -> Value {
    json!([{"key": key, "value": value}])
}

#[tokio::test]
async fn tree_labels_and_managed_keys_follow_the_hierarchy() {
    let (site, _replica) = Site::running().await;
    let user = site.admin();
    user.grow("top other top>mid mid/low").await;
    user.set_hierarchy("top", json!({"labels": pair("tier", "gold"), "annotations": pair("owner", "top")}))
        .await
        .unwrap();
    user.patch(&format!("{ANCHORS}/mid/low"), json!({"spec": {"labels": pair("tier", "tin")}}))
        .await
        .unwrap();
    let labels = |root: &str, tier: &str| {
        let [root, mid, low] = [root, "mid", "low"].map(label::tree_depth);
        json!({
            "kubernetes.io/metadata.name": "low",
            label::INCLUDED: "true",
            "tier": tier,
            root: "2",
            mid: "1",
            low: "0",
        })
    };
    user.sees(&namespace("low"), "/metadata/labels", labels("top", "gold")).await;
    user.sees(&namespace("low"), "/metadata/annotations/owner", "top").await;
    user.sees(&hierarchy("low"), "/spec", json!({"parent": "mid", "labels": pair("tier", "tin")})).await;
    user.sees(&hierarchy("top"), "/status/children", json!(["mid"])).await;
    refused(user.get(&hierarchy("other")).await, 404, "not found");

    user.set_parent("mid", "other").await.unwrap();
    user.sees(&namespace("low"), "/metadata/labels", labels("other", "tin")).await;
    user.sees(&hierarchy("top"), "/status/children", Value::Null).await;
    user.patch(&namespace("other"), labelled("tier", "self-made")).await.unwrap();
    user.sees_label(&namespace("other"), "tier", Value::Null).await;

    let restored =
        user.create(&namespace("restored"), labelled(&label::tree_depth("top"), "1")).await.unwrap();
    assert_eq!(restored["metadata"]["labels"][label::tree_depth("top")], Value::Null);
    site.as_ourselves().patch(&namespace("kube-public"), labelled(label::INCLUDED, "true")).await.unwrap();
    user.sees_label(&namespace("kube-public"), label::INCLUDED, Value::Null).await;
}

#[tokio::test]
async fn a_broken_link_halts_a_subtree_until_it_is_mended() {
    let (site, _replica) = Site::running().await;
    let (user, unchecked) = (site.admin(), site.as_ourselves());
    user.grow("halt halt>halt-a halt-a/halt-b").await;
    user.create("roles/halt/kept", role("get")).await.unwrap();
    user.sees_label("roles/halt-b/kept", label::INHERITED_FROM, "halt").await;
    let reason = "/status/conditions/0/reason";

    for (parent, why) in [("halt-none", "ParentMissing"), ("kube-system", "IllegalParent")] {
        unchecked.set_parent("halt-a", parent).await.unwrap();
        user.sees(&hierarchy("halt-a"), reason, why).await;
        user.sees(&hierarchy("halt-b"), reason, "AncestorHaltActivities").await;
    }
    user.sees_label(&namespace("halt-b"), &label::tree_depth("halt"), Value::Null).await;
    user.sees(CONFIG, reason, "ActivitiesHalted").await;
    refused(
        user.set_hierarchy("halt-b", json!({"allowCascadingDeletion": true})).await,
        403,
        "has the condition ActivitiesHalted",
    );
    unchecked.set_parent("halt-a", "halt-b").await.unwrap();
    user.sees(&hierarchy("halt-b"), reason, "InCycle").await;
    user.get("roles/halt-b/kept").await.unwrap();

    user.set_parent("halt-a", "").await.unwrap();
    user.sees(&hierarchy("halt-b"), "/status/conditions", Value::Null).await;
    user.sees_gone("roles/halt-b/kept").await;
}

#[tokio::test]
async fn anchors_report_on_their_namespace_and_delete_it_only_when_that_is_allowed() {
    let (site, _replica) = Site::running().await;
    let user = site.admin();
    user.grow("sub sub/sub-a sub-a/sub-b sub-b/sub-c sub-a>sub-full sub/sub-freed").await;
    user.sees(&hierarchy("sub"), "/metadata/finalizers", json!([finalizer::HAS_SUBNAMESPACE])).await;

    // Without the annotation it is a full namespace, which its old anchor does not delete.
    let freed = format!("{ANCHORS}/sub/sub-freed");
    user.patch(&namespace("sub-freed"), annotated(annotation::SUBNAMESPACE_OF, Value::Null)).await.unwrap();
    user.sees(&freed, "/status/status", "Conflict").await;
    user.delete(&freed).await.unwrap();
    user.sees_gone(&freed).await;
    user.patch(&namespace("sub-freed"), annotated(annotation::SUBNAMESPACE_OF, "sub")).await.unwrap();
    user.sees(&hierarchy("sub-freed"), "/status/conditions/0/reason", "SubnamespaceAnchorMissing").await;
    user.grow("sub/sub-freed").await;

    let anchor = format!("{ANCHORS}/sub/sub-a");
    refused(user.delete(&anchor).await, 403, "has children");
    refused(user.delete(&namespace("sub-c")).await, 403, "delete its anchor");
    refused(user.delete(&namespace("sub")).await, 403, "has subnamespaces");
    user.set_hierarchy("sub-a", json!({"allowCascadingDeletion": true})).await.unwrap();
    user.delete(&anchor).await.unwrap();
    user.sees_gone(&anchor).await;
    refused(user.get(&namespace("sub-a")).await, 404, "not found");
    user.sees_gone(&namespace("sub-c")).await;
    user.sees(&hierarchy("sub-full"), "/status/conditions/0/reason", "ParentMissing").await;
    user.set_parent("sub-full", "sub").await.unwrap();
    user.sees(&hierarchy("sub"), "/status/children", json!(["sub-freed", "sub-full"])).await;
}
