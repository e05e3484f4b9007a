//! Refusals, with their codes, and the rights that a move needs.

use serde_json::{Value, json};
use trimtab_tenancy::api::names::{annotation, label};
use trimtab_testkit::eventually;

use crate::harness::Site;
use crate::user::{ANCHORS, CONFIG, HRQS, User, annotated, hierarchy, labelled, namespace, refused, role};

#[tokio::test]
async fn malformed_and_impossible_requests_are_refused_with_their_codes() {
    let (site, _replica) = Site::running().await;
    let user = site.admin();
    user.grow("no no/no-sub no>no-full no-external").await;
    let labels = |key: &str, value: &str| json!({"labels": [{"key": key, "value": value}]});

    refused(user.set_parent("kube-public", "no").await, 403, "is not managed");
    refused(user.set_parent("no", "hnc-system").await, 403, "is not managed");
    refused(user.set_hierarchy("no", labels("free", "x")).await, 422, "matches no --managed-namespace-label");
    refused(user.set_hierarchy("no", labels("tier", "not valid")).await, 422, "not a label value");
    refused(user.set_parent("no-sub", "no-full").await, 409, "is a subnamespace");
    refused(user.set_parent("no", "no-such").await, 403, "the parent namespace \"no-such\" does not exist");
    refused(user.set_parent("no", "no-sub").await, 409, "its own ancestor");
    refused(user.set_parent("no", "no").await, 409, "its own ancestor");

    let anchor = async |address: &str, spec: Value| {
        user.create(&format!("{ANCHORS}/{address}"), json!({"spec": spec})).await
    };
    refused(anchor("no/a.b", json!({})).await, 422, "metadata.name");
    refused(anchor("no/no-new", labels("bad key", "x")).await, 422, "not a qualified name");
    refused(anchor("no/kube-public", json!({})).await, 403, "is not managed");
    refused(anchor("no/unmanaged-by-pattern", json!({})).await, 403, "is not managed");
    refused(anchor("kube-public/no-new", json!({})).await, 403, "is not managed");
    refused(anchor("no/no-full", json!({})).await, 409, "is not a subnamespace of");

    let edit = async |name: &str, patch: Value| user.patch(&namespace(name), patch).await;
    for value in [json!("5"), Value::Null] {
        refused(edit("no-full", labelled(&label::tree_depth("no"), value)).await, 403, "tree label");
    }
    refused(edit("no", labelled(label::INCLUDED, "false")).await, 403, "stays \"true\"");
    refused(edit("kube-public", labelled(label::INCLUDED, "true")).await, 403, "is not managed");
    refused(edit("no-full", annotated(annotation::MANAGED_BY, "other")).await, 403, "is a child of");
    refused(edit("no", annotated(annotation::SUBNAMESPACE_OF, "no-full")).await, 409, "its own ancestor");
    edit("no-external", annotated(annotation::MANAGED_BY, "other")).await.unwrap();
    site.as_ourselves()
        .patch(&namespace("no-external"), labelled(&label::tree_depth("no-org"), "1"))
        .await
        .unwrap();
    refused(user.set_parent("no-external", "no").await, 403, "is managed by \"other\"");
    refused(user.create(&namespace("no-org"), json!({})).await, 409, "an ancestor in a tree of");

    let source = async |annotations: Value| {
        user.create("roles/no/source", json!({"metadata": {"annotations": annotations}})).await
    };
    refused(source(json!({"propagate.hnc.x-k8s.io/treeselect": "no"})).await, 400, "is not one of");
    refused(source(json!({annotation::SELECT: "a!=b"})).await, 400, "notin");
    refused(source(json!({annotation::TREE_SELECT: "no,"})).await, 400, "is invalid");
    refused(
        source(json!({annotation::ALL: "true", annotation::NONE: "true"})).await,
        400,
        "at most one selector",
    );

    refused(user.delete(CONFIG).await, 403, "is forbidden");
    let bad_lists = [
        (json!([{"resource": "nonesuch"}]), "is not served"),
        (json!([{"resource": "nodes"}]), "is not namespaced"),
        (json!([{"resource": "secrets"}, {"resource": "secrets"}]), "more than once"),
        (json!([{"group": "rbac.authorization.k8s.io", "resource": "roles"}]), "always propagated"),
    ];
    for (resources, words) in bad_lists {
        refused(user.patch(CONFIG, json!({"spec": {"resources": resources}})).await, 422, words);
    }
    for hard in [json!({"gpus": "1"}), json!({"pods": "-1"}), json!({"pods": "1.5"})] {
        refused(
            user.create(&format!("{HRQS}/no/cap"), json!({"spec": {"hard": hard}})).await,
            422,
            ".spec.hard",
        );
    }
}

async fn admin_of(site: &Site, name: &str, namespaces: &[&str]) -> User {
    let user = site.user(name);
    for namespace in namespaces {
        let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "admin"});
        // Not copied, so that each test says exactly where a user is admin.
        let mut binding = annotated(annotation::NONE, "true");
        (binding["roleRef"], binding["subjects"]) = (role, json!([{"kind": "User", "name": name}]));
        site.admin().create(&format!("rolebindings/{namespace}/{name}"), binding).await.unwrap();
        let anchors = format!("{ANCHORS}/{namespace}/");
        eventually("the right to take effect", || user.get(&anchors)).await;
    }
    user
}

#[tokio::test]
async fn nobody_leaves_or_joins_a_tree_without_the_rights_to() {
    let (site, _replica) = Site::running().await;
    let admin = site.admin();
    admin.grow("au au>au-mid au-mid>au-a au-mid>au-b au-a>au-x au-other au-other>au-target au-lone").await;
    let lacks = |namespace: &str| format!("is not admin of namespace {namespace:?}");

    let child = admin_of(&site, "child", &["au-x", "au-a", "au-b", "au-lone"]).await;
    refused(child.set_parent("au-x", "").await, 401, &format!("user \"child\" {}", lacks("au")));
    refused(child.delete(&hierarchy("au-x")).await, 401, &lacks("au"));
    refused(child.set_parent("au-x", "au-b").await, 401, &lacks("au-mid"));
    refused(child.set_parent("au-x", "au-lone").await, 401, &lacks("au"));
    refused(child.set_parent("au-lone", "au-target").await, 401, &lacks("au-target"));
    refused(child.create(&format!("{HRQS}/au-x/cap"), json!({})).await, 403, "cannot create");
    child.set_hierarchy("au-x", json!({"allowCascadingDeletion": true})).await.unwrap();
    child.create(&format!("{ANCHORS}/au-x/au-own"), json!({})).await.unwrap();

    // The annotation is no way round, even for someone who may write namespaces.
    let rules =
        json!([{"apiGroups": [""], "resources": ["namespaces"], "verbs": ["create", "patch", "get"]}]);
    admin.create("clusterroles//namespace-writer", json!({"rules": rules})).await.unwrap();
    let role =
        json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "namespace-writer"});
    let binding = json!({"roleRef": role, "subjects": [{"kind": "User", "name": "child"}]});
    admin.create("clusterrolebindings//namespace-writer", binding).await.unwrap();
    eventually("the right to take effect", || child.get("namespaces//au")).await;
    let under = |parent| annotated(annotation::SUBNAMESPACE_OF, parent);
    refused(child.patch(&namespace("au-x"), under("au-lone")).await, 401, &lacks("au"));
    refused(child.create(&namespace("au-new"), under("au-target")).await, 401, &lacks("au-target"));

    let middle = admin_of(&site, "middle", &["au-x", "au-mid"]).await;
    middle.set_parent("au-x", "au-b").await.unwrap();
    let root = admin_of(&site, "root", &["au-x", "au"]).await;
    refused(root.set_parent("au-x", "au-target").await, 401, &lacks("au-target"));
    let both = admin_of(&site, "both", &["au-x", "au", "au-target"]).await;
    both.set_parent("au-x", "au-target").await.unwrap();

    // From a parent that is gone, only the new one matters.
    site.as_ourselves().set_parent("au-x", "au-gone").await.unwrap();
    refused(child.set_parent("au-x", "au-target").await, 401, &lacks("au-target"));
    child.set_parent("au-x", "au-lone").await.unwrap();
}

#[tokio::test]
async fn whatever_would_conflict_with_a_tenants_object_is_refused() {
    let (site, _replica) = Site::running().await;
    let admin = site.admin();
    admin.grow("own own/own-a own>own-b own-other").await;
    let tenant = admin_of(&site, "tenant", &["own-a", "own-b"]).await;
    for address in ["roles/own-a/mine", "roles/own-b/mine", "secrets/own-a/mine"] {
        tenant.create(address, labelled("by", "tenant")).await.unwrap();
    }
    let selecting = |selector| annotated(annotation::SELECT, selector);

    admin.meets_conflict("POST", "roles/own/mine", role("get"), "namespaces below: own-a, own-b").await;
    admin.create("roles/own/mine", selecting("tier=gold")).await.unwrap();
    refused(admin.patch("roles/own/mine", selecting("!tier")).await, 409, "own-a, own-b");
    let lost = r#"roles.rbac.authorization.k8s.io "mine" in "own-a" (with the one in "own")"#;
    let gold = json!({"labels": [{"key": "tier", "value": "gold"}]});
    refused(admin.set_hierarchy("own", gold.clone()).await, 409, lost);
    refused(admin.patch(&format!("{ANCHORS}/own/own-a"), json!({"spec": gold})).await, 409, lost);
    admin.patch("roles/own/mine", selecting("env=prod")).await.unwrap();
    admin.meets_conflict("PATCH", &namespace("own-a"), labelled("env", "prod"), lost).await;

    admin.set_hierarchy("own", gold).await.unwrap();
    admin.sees_label(&namespace("own-a"), "tier", "gold").await;
    admin.patch("roles/own/mine", selecting("!tier")).await.unwrap();
    admin.meets_conflict("DELETE", &hierarchy("own"), Value::Null, lost).await;

    // A selector is judged against each destination as it will be after the move.
    admin
        .create("roles/own-other/mine", annotated(annotation::TREE_SELECT, "own-other, !own-a"))
        .await
        .unwrap();
    let lost = r#""mine" in "own-b" (with the one in "own-other")"#;
    admin.meets_conflict("PATCH", &hierarchy("own-b"), json!({"spec": {"parent": "own-other"}}), lost).await;

    admin.create("secrets/own/mine", json!({})).await.unwrap();
    let propagate = json!({"spec": {"resources": [{"resource": "secrets"}]}});
    refused(admin.patch(CONFIG, propagate.clone()).await, 409, r#"secrets "mine" in "own-a""#);
    admin.propagate(&[("secrets", "AllowPropagate")]).await;
    refused(admin.patch(CONFIG, propagate).await, 409, r#"secrets "mine" in "own-a""#);
    admin.propagate(&[]).await;

    for address in ["roles/own-a/mine", "roles/own-b/mine", "secrets/own-a/mine"] {
        assert_eq!(tenant.get(address).await.unwrap()["metadata"]["labels"], json!({"by": "tenant"}));
    }
    for address in ["secrets/own/mine", "secrets/own-a/mine"] {
        admin.delete(address).await.unwrap();
    }
}
