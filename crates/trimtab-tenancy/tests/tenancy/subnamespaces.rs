//! Subnamespaces: their Pod Security, why one is not ready, and their end.

use k8s_openapi::api::coordination::v1::Lease;
use kube::api::{DeleteParams, Patch, PatchParams};
use serde_json::{Value, json};
use trimtab_tenancy::api::names::{annotation, reason};
use trimtab_testkit::eventually;

use crate::harness::{OUR_NAMESPACE, Site};
use crate::user::{ANCHORS, ENFORCE, annotated, namespace, refused, role};

#[tokio::test]
async fn a_subnamespace_is_never_laxer_than_its_parent() {
    const VERSION: &str = "pod-security.kubernetes.io/enforce-version";
    const AUDIT: &str = "pod-security.kubernetes.io/audit";
    const WARN: &str = "pod-security.kubernetes.io/warn";
    let site = Site::shared().await;
    let replica = site.start_with(|tenancy| tenancy.managed_namespace_label(WARN)).await;
    let user = site.admin();
    user.grow("pss").await;
    let set = async |name: &str, labels: Value| {
        user.patch(&namespace(name), json!({"metadata": {"labels": labels}})).await
    };
    set("pss", json!({ENFORCE: "baseline", VERSION: "v1.30"})).await.unwrap();
    let tenant = site.tenant("pss", "pss-tenant", "edit").await;
    let lax = json!({"spec": {"labels": [{"key": WARN, "value": "privileged"}]}});
    tenant.create(&format!("{ANCHORS}/pss/pss-a"), lax).await.unwrap();
    let born = eventually("the subnamespace", || user.get("namespaces//pss-a")).await;
    let labels = &born["metadata"]["labels"];
    assert_eq!(json!([labels[ENFORCE], labels[VERSION], labels[WARN]]), json!(["baseline", "v1.30", null]));
    user.grow("pss-a/pss-b").await;
    let pod = json!({"spec": {"hostNetwork": true, "containers": [{"name": "main", "image": "none"}]}});
    refused(user.create("pods/pss-b/host", pod).await, 403, "violates PodSecurity");

    refused(set("pss-b", json!({ENFORCE: "privileged"})).await, 403, "cannot be laxer");
    refused(set("pss-b", json!({VERSION: "v1.0"})).await, 403, "cannot be laxer");
    assert_eq!(
        set("pss-b", json!({ENFORCE: null})).await.unwrap()["metadata"]["labels"][ENFORCE],
        "baseline"
    );
    set("pss-b", json!({AUDIT: "baseline"})).await.unwrap();

    set("pss", json!({ENFORCE: "restricted", VERSION: null, AUDIT: "restricted"})).await.unwrap();
    for (key, value) in [(ENFORCE, json!("restricted")), (VERSION, Value::Null), (AUDIT, json!("restricted"))]
    {
        user.sees_label(&namespace("pss-b"), key, value).await;
    }
    set("pss", json!({ENFORCE: "baseline", AUDIT: null})).await.unwrap();
    user.sees_label(&namespace("pss-b"), ENFORCE, "baseline").await;
    user.sees_label(&namespace("pss-b"), AUDIT, "baseline").await;
    user.sees_label(&namespace("pss-a"), AUDIT, Value::Null).await;

    // As an earlier release left it.
    drop(replica);
    let bare =
        json!({"labels": {ENFORCE: null}, "annotations": {"hnc.x-k8s.io/inherited-pod-security": null}});
    site.as_ourselves().patch(&namespace("pss-b"), json!({"metadata": bare})).await.unwrap();
    let _replica = site.start().await;
    user.sees_label(&namespace("pss-b"), ENFORCE, "baseline").await;
    user.patch(&format!("{ANCHORS}/pss/pss-a"), json!({"spec": {"labels": null}})).await.unwrap();
}

#[tokio::test]
async fn a_deleted_namespace_is_not_made_again_by_an_anchor_that_was_left() {
    let (site, _replica) = Site::running().await;
    let user = site.admin();
    user.grow("gone gone-rival gone/gone-freed gone/gone-wanted").await;
    let [freed, rival] = ["gone/gone-freed", "gone-rival/gone-wanted"].map(|it| format!("{ANCHORS}/{it}"));
    // The loser of a race between two anchors, which a backup may hold.
    user.create(&rival, json!({"metadata": {"finalizers": ["hnc.x-k8s.io"]}})).await.unwrap();
    user.sees(&rival, "/status/status", "Conflict").await;
    user.delete(&format!("{ANCHORS}/gone/gone-wanted")).await.unwrap();
    user.patch(&namespace("gone-freed"), annotated(annotation::SUBNAMESPACE_OF, Value::Null)).await.unwrap();
    user.delete(&namespace("gone-freed")).await.unwrap();

    for (anchor, name) in [(&freed, "gone-freed"), (&rival, "gone-wanted")] {
        user.sees(anchor, "/status/reason", reason::NAMESPACE_DELETED).await;
        refused(user.get(&namespace(name)).await, 404, "not found");
        user.delete(anchor).await.unwrap();
        user.sees_gone(anchor).await;
    }
    user.grow("gone/gone-freed").await;
}

#[tokio::test]
async fn a_tenant_keeps_its_permissions_until_the_rest_of_a_subnamespace_is_gone() {
    let (site, _replica) = Site::running().await;
    let user = site.admin();
    user.grow("last").await;
    let tenant = site.tenant("last", "last-tenant", "edit").await;
    user.create("roles/last/revoked", role("get")).await.unwrap();
    user.grow("last/last-a").await;
    let (anchor, held) = (format!("{ANCHORS}/last/last-a"), "configmaps/last-a/held");
    eventually("the copied binding to take effect", || {
        tenant.create(held, json!({"metadata": {"finalizers": ["example.com/hold"]}}))
    })
    .await;
    tenant.delete(&anchor).await.unwrap();
    eventually("the namespace controller to have been through everything", || async {
        let conditions = user.get(&namespace("last-a")).await.unwrap()["status"]["conditions"].take();
        conditions.to_string().contains("SomeFinalizersRemain")
    })
    .await;
    user.get("roles/last-a/revoked").await.unwrap();
    user.delete("roles/last/revoked").await.unwrap();
    user.sees_gone("roles/last-a/revoked").await;
    tenant.patch(held, json!({"metadata": {"finalizers": null}})).await.unwrap();
    user.sees_gone(&anchor).await;
}

#[tokio::test]
async fn an_anchor_tells_what_refuses_its_namespace_or_the_copies_in_it() {
    let (site, _replica) = Site::running().await;
    let user = site.admin();
    user.grow("why").await;
    user.create("roles/why/why-no", role("get")).await.unwrap();
    let rule = json!({
        "apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["namespaces", "roles"],
    });
    let policy = json!({
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": "object.metadata.name != 'why-no'", "message": "that name is reserved"}],
    });
    let binding = "validatingadmissionpolicybindings//why";
    user.create("validatingadmissionpolicies//why", json!({"spec": policy})).await.unwrap();
    user.create(binding, json!({"spec": {"policyName": "why", "validationActions": ["Deny"]}}))
        .await
        .unwrap();
    eventually("the policy to take effect", || async {
        user.create("namespaces//why-no?dryRun=All", json!({})).await.is_err()
    })
    .await;

    let cases = [("why-no", reason::CREATION_REFUSED), ("why-yes", reason::SETUP_REFUSED)];
    for (name, reason) in cases {
        let anchor = format!("{ANCHORS}/why/{name}");
        user.create(&anchor, json!({})).await.unwrap();
        user.sees(&anchor, "/status/reason", reason).await;
        let status = user.get(&anchor).await.unwrap()["status"].take();
        assert!(status["message"].as_str().unwrap().contains("that name is reserved"), "{status}");
    }
    user.delete(binding).await.unwrap();
    for (name, _) in cases {
        user.sees(&format!("{ANCHORS}/why/{name}"), "/status", json!({"status": "Ok"})).await;
    }
}

#[tokio::test]
async fn an_anchor_that_is_deleted_before_a_leader_has_seen_it_takes_its_namespace_along() {
    let (site, replica) = Site::running().await;
    let user = site.admin();
    user.grow("hasty").await;
    drop(replica);
    // Somebody else's Lease keeps the next replica a standby.
    let leases = kube::Api::<Lease>::namespaced(user.0.clone(), OUR_NAMESPACE);
    let spec = json!({"holderIdentity": "other", "leaseDurationSeconds": 3600});
    let held = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "trimtab-tenancy"}, "spec": spec});
    leases.patch("trimtab-tenancy", &PatchParams::apply("test").force(), &Patch::Apply(held)).await.unwrap();
    let standby = site.start_elected().await;

    // As admission leaves it: the namespace is there before the anchor.
    let (ourselves, anchor) = (site.as_ourselves(), format!("{ANCHORS}/hasty/hasty-a"));
    let child = json!({"metadata": {"annotations": {"hnc.x-k8s.io/subnamespace-of": "hasty"}}});
    ourselves.create(&namespace("hasty-a"), child).await.unwrap();
    user.create(&anchor, json!({})).await.unwrap();
    user.delete(&anchor).await.unwrap();

    drop(standby);
    leases.delete("trimtab-tenancy", &DeleteParams::default()).await.unwrap();
    let _leader = site.start().await;
    user.sees_gone(&namespace("hasty-a")).await;
    user.sees_gone(&anchor).await;
}
