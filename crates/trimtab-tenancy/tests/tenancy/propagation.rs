//! Copies: modes, selectors, repair, and resources that come later.

use serde_json::{Value, json};
use trimtab_tenancy::api::names::{self, annotation, event, label};
use trimtab_testkit::eventually;

use crate::harness::Site;
use crate::user::{CONFIG, User, annotated, labelled, namespace, refused, role};

/// Waits until exactly these namespaces hold a copy of this name.
async fn copied_to(user: &User, resource: &str, name: &str, expected: &[&str]) {
    let address =
        format!("{resource}//?fieldSelector=metadata.name={name}&labelSelector={}", label::INHERITED_FROM);
    eventually(&format!("copies of {name} in {expected:?}"), || async {
        let mut found: Vec<_> = user
            .list(&address)
            .await
            .iter()
            .map(|it| it["metadata"]["namespace"].as_str().unwrap().to_owned())
            .collect();
        found.sort();
        if found == expected { Ok(()) } else { Err(format!("they are in {found:?}")) }
    })
    .await;
}

#[tokio::test]
async fn a_copy_follows_its_source_and_is_protected_and_repaired() {
    let (site, _replica) = Site::running().await;
    let (user, unchecked) = (site.admin(), site.as_ourselves());
    user.grow("cp cp/cp-a").await;
    let binding = |role: &str| {
        let metadata = json!({
            "labels": {"team": "x", "local": "x"},
            "annotations": {annotation::ALL: "true", "note": "n"},
        });
        json!({
            "metadata": metadata,
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
        })
    };
    user.create("rolebindings/cp/bound", binding("view")).await.unwrap();
    user.create("roles/cp/reader", role("get")).await.unwrap();
    user.grow("cp-a/cp-b").await;
    // The anchor has said Ok, so there is nothing to wait for.
    let copy = user.get("rolebindings/cp-b/bound").await.unwrap();
    assert_eq!(
        copy["metadata"]["labels"],
        json!({"team": "x", label::INHERITED_FROM: "cp", label::APP_MANAGED_BY: names::GROUP})
    );
    assert_eq!(copy["metadata"]["annotations"], json!({"note": "n"}));

    let (copy, verb) = ("roles/cp-b/reader", "/rules/0/verbs/0");
    refused(user.patch(copy, role("list")).await, 403, r#"change its source in namespace "cp""#);
    refused(user.patch(copy, labelled("extra", "x")).await, 403, "change its source");
    refused(user.patch(copy, labelled(label::INHERITED_FROM, Value::Null)).await, 403, "marks copies");
    refused(user.delete(copy).await, 403, "delete its source");
    user.patch(copy, json!({"metadata": {"finalizers": ["example.com/hold"], "labels": {"local": "mine"}}}))
        .await
        .unwrap();
    user.patch("roles/cp/reader", role("watch")).await.unwrap();
    user.sees(copy, verb, "watch").await;
    user.sees_label(copy, "local", "mine").await;
    user.patch(copy, json!({"metadata": {"finalizers": null}})).await.unwrap();

    let mut drifted = user.get(copy).await.unwrap();
    drifted["rules"] = role("list")["rules"].take();
    unchecked.delete(copy).await.unwrap();
    user.sees(copy, verb, "watch").await;
    unchecked.replace(copy, drifted).await;
    user.sees(copy, verb, "watch").await;

    // A binding's role cannot be changed, so a copy of the old one has to be made again.
    user.delete("rolebindings/cp/bound").await.unwrap();
    copied_to(&user, "rolebindings", "bound", &[]).await;
    user.create("rolebindings/cp-a/bound", binding("view")).await.unwrap();
    copied_to(&user, "rolebindings", "bound", &["cp-b"]).await;
    unchecked.create("rolebindings/cp/bound", binding("edit")).await.unwrap();
    user.sees("rolebindings/cp-b/bound", "/roleRef/name", "edit").await;
    user.sees("rolebindings/cp-a/bound", "/roleRef/name", "view").await;
    user.delete("rolebindings/cp-a/bound").await.unwrap();
}

#[tokio::test]
async fn modes_and_selectors_decide_what_is_copied_where() {
    let (site, _replica) = Site::running().await;
    let user = site.admin();
    user.grow("sel sel/sel-a sel/sel-b sel-b/sel-c").await;
    let all = ["sel-a", "sel-b", "sel-c"];
    let sources = [
        ("plain", json!({}), &all[..]),
        ("everywhere", annotated(annotation::ALL, "T"), &all),
        ("nowhere", annotated(annotation::NONE, "1"), &[]),
        ("inside", annotated(annotation::TREE_SELECT, "sel-b, !sel-c"), &["sel-b"]),
        ("by-label", annotated(annotation::SELECT, "env in (prod)"), &[]),
        ("release", json!({"type": "helm.sh/release.v1"}), &[]),
        ("rancher", labelled("cattle.io/creator", "norman"), &[]),
        ("finalized", json!({"metadata": {"finalizers": ["example.com/hold"]}}), &[]),
        ("frozen", json!({"immutable": true, "data": {"key": "b25l"}}), &all),
    ];
    for (name, body, _) in &sources {
        user.create(&format!("secrets/sel/{name}"), body.clone()).await.unwrap();
    }
    user.propagate(&[("secrets", "Propagate")]).await;
    for (name, _, expected) in sources {
        copied_to(&user, "secrets", name, expected).await;
    }
    let status = json!({
        "group": "",
        "version": "v1",
        "resource": "secrets",
        "mode": "Propagate",
        "numSourceObjects": 9,
        "numPropagatedObjects": 10,
    });
    user.sees(CONFIG, "/status/resources/0", status).await;
    user.patch(&namespace("sel-c"), labelled("env", "prod")).await.unwrap();
    copied_to(&user, "secrets", "by-label", &["sel-c"]).await;

    // An ignored copy stays, and is anybody's.
    user.propagate(&[("secrets", "Ignore")]).await;
    eventually("a copy to be unprotected", || user.delete("secrets/sel-a/everywhere")).await;
    user.delete("secrets/sel/frozen").await.unwrap();
    user.create(
        "secrets/sel/frozen",
        json!({"data": {"key": "dHdv"}, "metadata": {"annotations": {annotation::ALL: "1"}}}),
    )
    .await
    .unwrap();
    user.propagate(&[("secrets", "AllowPropagate")]).await;
    copied_to(&user, "secrets", "plain", &[]).await;
    copied_to(&user, "secrets", "everywhere", &all).await;
    assert!(user.sees_event("sel", "frozen", event::CANNOT_PROPAGATE).await.contains("immutable"));
    user.sees_event("sel-a", "frozen", event::CANNOT_UPDATE).await;

    user.propagate(&[("secrets", "Remove")]).await;
    let status = json!({
        "group": "",
        "version": "v1",
        "resource": "secrets",
        "mode": "Remove",
        "numPropagatedObjects": 0,
    });
    user.sees(CONFIG, "/status/resources/0", status).await;
    assert_eq!(user.list("secrets/sel/").await.len(), 9);
    user.propagate(&[]).await;
}

#[tokio::test]
async fn a_resource_that_cannot_be_followed_is_a_condition_and_a_later_crd_is_picked_up() {
    let (site, _replica) = Site::running().await;
    let (user, unchecked) = (site.admin(), site.as_ourselves());
    user.grow("late late/late-a").await;
    user.sees(CONFIG, "/status/conditions", Value::Null).await;
    let widgets = json!({"group": "example.com", "resource": "widgets"});
    let cases = [
        (json!([{"resource": "nodes"}]), "BadConfiguration", "ResourceNotNamespaced"),
        (
            json!([{"resource": "secrets", "mode": "Ignore"}, {"resource": "secrets"}]),
            "BadConfiguration",
            "MultipleConfigurationsForType",
        ),
        (json!([{"resource": "serviceaccounts"}]), "OutOfSync", "Unknown"),
        (json!([widgets]), "BadConfiguration", "ResourceNotFound"),
    ];
    for (resources, type_, reason) in cases {
        unchecked.patch(CONFIG, json!({"spec": {"resources": resources}})).await.unwrap();
        user.sees(CONFIG, "/status/conditions/0/reason", reason).await;
        user.sees(CONFIG, "/status/conditions/0/type", type_).await;
    }

    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": schema});
    let spec = json!({
        "group": "example.com",
        "scope": "Namespaced",
        "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [version],
    });
    user.create("customresourcedefinitions//widgets.example.com", json!({"spec": spec})).await.unwrap();
    eventually("a widget", || user.create("widgets/late/one", json!({"size": 3, "status": {"made": true}})))
        .await;
    user.sees("widgets/late-a/one", "/size", 3).await;
    user.sees("widgets/late-a/one", "/status", Value::Null).await;
    user.propagate(&[]).await;
}
