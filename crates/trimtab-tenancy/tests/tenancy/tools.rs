//! Backups, GitOps and `kubectl`: what they write comes out whole, and takes nothing away.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};
use trimtab_tenancy::api::names::{self, annotation, finalizer, label, reason};
use trimtab_testkit::eventually;

use crate::harness::Site;
use crate::user::{
    ANCHORS, CONFIG, ENFORCE, HIERARCHIES, HRQS, User, annotated, hierarchy, labelled, namespace, refused,
    role,
};

/// The objects of the namespaces whose names have `prefix`, by address, as a backup holds them.
async fn back_up(user: &User, prefix: &str) -> BTreeMap<String, Value> {
    let mut backup = BTreeMap::new();
    for resource in ["namespaces", HIERARCHIES, ANCHORS, HRQS, "resourcequotas", "roles"] {
        for mut object in user.list(&format!("{resource}//")).await {
            let metadata = object["metadata"].as_object_mut().unwrap();
            metadata.retain(|key, _| {
                ["name", "namespace", "labels", "annotations", "finalizers"].contains(&&**key)
            });
            let [home, name] = ["namespace", "name"].map(|key| metadata.get(key).and_then(Value::as_str));
            let address = format!("{resource}/{}/{}", home.unwrap_or_default(), name.unwrap());
            if home.or(name).unwrap().starts_with(prefix) {
                backup.insert(address, object);
            }
        }
    }
    backup
}

/// What must be the same after a restore.
fn essence(mut objects: BTreeMap<String, Value>) -> Vec<String> {
    let line = |(address, object): (&String, &mut Value)| {
        object["metadata"]["labels"][label::QUOTA_ENFORCED].take();
        let parts = ["/metadata/labels", "/metadata/finalizers", "/spec", "/rules", "/status"];
        format!("{address} {}", json!(parts.map(|part| object.pointer(part).filter(|it| **it != json!({})))))
    };
    objects.iter_mut().map(line).collect()
}

/// As Velero does it: what exists is skipped.
async fn restore(user: &User, address: &str, object: &Value) {
    if user.get(address).await.is_err()
        && let Err(status) = user.create(address, object.clone()).await
    {
        assert!(status.is_already_exists(), "{address}: {status:?}");
    }
}

#[tokio::test]
async fn a_backup_comes_back_whole_in_any_order_and_pod_security_never_lapses() {
    let mut site = Site::bare().await;
    site.install().await;
    let _replica = site.start_with(|tenancy| tenancy.managed_namespace_label("pod-security.*")).await;
    let user = site.admin();
    user.grow("old-org old-org>old-mid old-mid/old-sub old-sub/old-leaf old-mid>old-full").await;
    user.set_hierarchy("old-org", json!({"labels": [{"key": ENFORCE, "value": "baseline"}]})).await.unwrap();
    user.set_hierarchy("old-sub", json!({"allowCascadingDeletion": true})).await.unwrap();
    let tier = json!({"spec": {"labels": [{"key": "tier", "value": "gold"}]}});
    user.patch(&format!("{ANCHORS}/old-mid/old-sub"), tier).await.unwrap();
    user.patch(&namespace("old-leaf"), labelled("own", "kept")).await.unwrap();
    user.create("roles/old-org/reader", role("get")).await.unwrap();
    user.limit("old-mid", json!({"pods": "5"})).await;

    for name in ["old-org", "old-mid", "old-sub", "old-leaf", "old-full"] {
        user.sees_label(&namespace(name), ENFORCE, "baseline").await;
    }

    // A client's own `config` takes the place of the empty one.
    user.create(CONFIG, json!({})).await.unwrap();
    site.as_ourselves().delete(CONFIG).await.unwrap();
    eventually("an empty `config`", || user.get(CONFIG)).await;
    let config = json!({"spec": {"resources": [{"resource": "secrets"}]}});

    for (seed, prefix) in [(0, "one-"), (1, "two-"), (2, "three-")] {
        let backup = async || -> BTreeMap<String, Value> {
            serde_json::from_str(&json!(back_up(&user, "old-").await).to_string().replace("old-", prefix))
                .unwrap()
        };
        eventually("the tree to be complete", || async { backup().await.len() == 22 }).await;
        let mut objects: Vec<_> = backup().await.into_iter().collect();
        objects.push((CONFIG.into(), config.clone()));
        Rng::with_seed(seed).shuffle(&mut objects);
        if seed == 0 {
            objects.sort_by_key(|(address, _)| !address.starts_with("namespaces/"));
        }
        while let Some(next) = position_of_restorable(&objects) {
            let (address, mut object) = objects.remove(next);
            if object["metadata"]["labels"][label::INHERITED_FROM].is_string() {
                object["rules"] = role("stale")["rules"].take();
            }
            restore(&user, &address, &object).await;
            for it in user.list("namespaces//").await {
                if it["metadata"]["name"].as_str().unwrap().starts_with(prefix) {
                    assert_eq!(it["metadata"]["labels"][ENFORCE], "baseline", "after {address}: {it}");
                }
            }
        }
        eventually(&format!("{prefix} to equal the backup"), || async {
            let (found, expected) = (essence(back_up(&user, prefix).await), essence(backup().await));
            let odd = found.iter().filter(|it| !expected.contains(it));
            let odd: Vec<_> = odd.chain(expected.iter().filter(|it| !found.contains(it))).collect();
            if odd.is_empty() { Ok(()) } else { Err(format!("{odd:#?}")) }
        })
        .await;
        user.sees(CONFIG, "/spec", config["spec"].clone()).await;
    }

    // Once the wait is over, an anchor whose namespace was not in the backup makes it.
    let (lone, held) = (format!("{ANCHORS}/one-org/one-lone"), json!({"finalizers": [finalizer::ANCHOR]}));
    user.create(&lone, json!({"metadata": held, "status": {"status": "Ok"}})).await.unwrap();
    user.sees(&lone, "/status/reason", reason::AWAITING_RESTORE).await;
    let long_ago = annotated(annotation::RESTORING, "2001-01-01T00:00:00Z");
    site.as_ourselves().patch(&namespace("one-org"), long_ago).await.unwrap();
    user.sees(&lone, "/status", json!({"status": "Ok"})).await;
}

/// The first object whose namespace is not among them.
fn position_of_restorable(objects: &[(String, Value)]) -> Option<usize> {
    objects.iter().position(|(_, object)| {
        let home = namespace(object["metadata"]["namespace"].as_str().unwrap_or_default());
        objects.iter().all(|(address, _)| *address != home)
    })
}

fn manifest(kind: &str, namespace: &str, name: &str, mut rest: Value) -> Value {
    let api_version = match kind {
        "Namespace" | "ConfigMap" => "v1",
        "Role" => "rbac.authorization.k8s.io/v1",
        _ => names::API_VERSION,
    };
    (rest["apiVersion"], rest["kind"]) = (api_version.into(), kind.into());
    rest["metadata"]["name"] = name.into();
    if !namespace.is_empty() {
        rest["metadata"]["namespace"] = namespace.into();
    }
    rest
}

fn placed(namespace: &str, spec: &Value) -> Value {
    manifest("HierarchyConfiguration", namespace, "hierarchy", json!({"spec": spec}))
}

/// Anchors two deep below `parent`, with an object in each subnamespace.
fn nested(parent: &str, child: &str) -> Vec<Value> {
    let leaf = format!("{child}-leaf");
    vec![
        manifest("SubnamespaceAnchor", parent, child, json!({})),
        manifest("ConfigMap", child, "settings", json!({})),
        manifest("SubnamespaceAnchor", child, &leaf, json!({})),
        manifest("ConfigMap", &leaf, "settings", json!({})),
    ]
}

#[tokio::test]
async fn one_file_makes_a_whole_tree_at_the_first_go() {
    let (site, _replica) = Site::running().await;
    let user = site.admin();
    for (verb, top) in [("apply", "file-a"), ("apply --server-side", "file-b"), ("create", "file-c")] {
        let [mid, low, sub] = ["mid", "low", "sub"].map(|part| format!("{top}-{part}"));
        let mut file = vec![
            manifest("Namespace", "", &low, json!({})),
            placed(&low, &json!({"parent": mid})),
            manifest("Namespace", "", &mid, json!({})),
            manifest("Namespace", "", top, labelled(ENFORCE, "baseline")),
            manifest("Role", top, "reader", role("get")),
        ];
        file.extend(nested(top, &sub));
        file.extend([
            placed(&mid, &json!({"parent": top})),
            placed(&sub, &json!({"allowCascadingDeletion": true})),
        ]);
        let (_, warnings) = site.kubectl(verb, &file).await;
        assert!(!warnings.contains("finalizer"), "{warnings}");
        user.sees_label(&format!("roles/{low}/reader"), label::INHERITED_FROM, top).await;
        user.sees(&hierarchy(&sub), "/spec", json!({"parent": top, "allowCascadingDeletion": true})).await;
        user.sees(&format!("{ANCHORS}/{sub}/{sub}-leaf"), "/status/status", "Ok").await;
        user.sees_label(&namespace(&format!("{sub}-leaf")), ENFORCE, "baseline").await;
    }

    // A tenant's permissions in a subnamespace are copies, which must be there in time too.
    let tenant = site.tenant("file-a", "file-tenant", "admin").await;
    site.kubectl("apply --as file-tenant", &nested("file-a", "file-own")).await;
    refused(tenant.set_parent("file-own", "file-none").await, 409, "is a subnamespace");

    // An anchor that a quota refuses leaves no namespace behind.
    let (count, none) =
        ("resourcequotas/file-c/count", json!({"count/subnamespaceanchors.hnc.x-k8s.io": "0"}));
    user.create(count, json!({"spec": {"hard": none}})).await.unwrap();
    user.sees(count, "/status/hard", none).await;
    let applied = annotated("kubectl.kubernetes.io/last-applied-configuration", "{}");
    eventually("the quota to refuse", || async {
        user.create(&format!("{ANCHORS}/file-c/file-over?dryRun=All"), json!({})).await.is_err()
    })
    .await;
    refused(user.create(&format!("{ANCHORS}/file-c/file-over"), applied).await, 403, "quota");
    refused(user.get(&namespace("file-over")).await, 404, "not found");
    user.delete(count).await.unwrap();
}

#[tokio::test]
async fn a_manifest_that_lacks_what_is_ours_takes_none_of_it_away() {
    let (site, _replica) = Site::running().await;
    let user = site.admin();
    user.grow("put").await;
    user.patch(&namespace("put"), labelled(ENFORCE, "baseline")).await.unwrap();
    user.set_hierarchy("put", json!({"labels": [{"key": "tier", "value": "gold"}]})).await.unwrap();
    user.grow("put/put-a put-a/put-b").await;
    user.sees(&hierarchy("put-a"), "/status/children", json!(["put-b"])).await;
    user.sees(&hierarchy("put-a"), "/metadata/finalizers", json!([finalizer::HAS_SUBNAMESPACE])).await;
    user.sees_label(&namespace("put-a"), "tier", "gold").await;
    let file = [
        (namespace("put-a"), manifest("Namespace", "", "put-a", json!({}))),
        (hierarchy("put-a"), placed("put-a", &json!({}))),
        (format!("{ANCHORS}/put/put-a"), manifest("SubnamespaceAnchor", "put", "put-a", json!({}))),
    ];
    let ours = |object: &Value| {
        let parent = "/metadata/annotations/hnc.x-k8s.io~1subnamespace-of";
        json!(
            ["/metadata/labels", parent, "/metadata/finalizers", "/spec/parent", "/status"]
                .map(|it| object.pointer(it))
        )
    };
    for verb in ["replace", "apply --server-side", "apply"] {
        for (address, object) in &file {
            let before = user.get(address).await.unwrap();
            // The reply, so that no repair can hide a loss.
            let (reply, _) = site.kubectl(&format!("{verb} -o json"), std::slice::from_ref(object)).await;
            assert_eq!(ours(&serde_json::from_str(&reply).unwrap()), ours(&before), "{verb} {address}");
        }
    }

    let (_, warnings) = site.kubectl("label namespace put-a tier=tin --overwrite", &[]).await;
    assert!(warnings.contains("spec.labels of the SubnamespaceAnchor \"put-a\""), "{warnings}");
    site.kubectl("annotate namespace put-b hnc.x-k8s.io/subnamespace-of-", &[]).await;
    user.sees(&format!("{ANCHORS}/put-a/put-b"), "/status/status", "Conflict").await;
}

#[tokio::test]
async fn a_copy_has_no_tracking_key_and_a_tenant_cannot_forge_one() {
    let (site, _replica) = Site::running().await;
    let user = site.admin();
    user.grow("argo argo/argo-a").await;
    let mut source = role("get");
    source["metadata"] = json!({
        "labels": {"app.kubernetes.io/instance": "app", "team": "x"},
        "annotations": {"argocd.argoproj.io/tracking-id": "app:rbac.authorization.k8s.io/Role:argo/reader"},
    });
    site.kubectl("apply", &[manifest("Role", "argo", "reader", source.clone())]).await;
    let labels = json!({"team": "x", label::INHERITED_FROM: "argo", label::APP_MANAGED_BY: names::GROUP});
    let copy = "roles/argo-a/reader";
    user.sees(copy, "/metadata/labels", labels.clone()).await;
    user.sees(copy, "/metadata/annotations", Value::Null).await;

    // Applying a backup that holds the copy is no error, and leaves no key on it for long.
    source["metadata"]["labels"] = labels;
    site.kubectl("apply", &[manifest("Role", "argo-a", "reader", source.clone())]).await;
    user.sees(copy, "/metadata/annotations", Value::Null).await;

    let tenant = site.tenant("argo-a", "argo-tenant", "admin").await;
    refused(tenant.create("roles/argo-a/forged", source.clone()).await, 403, "marks copies");
    assert!(tenant.create(copy, source.clone()).await.unwrap_err().is_already_exists());
    user.create("roles/argo-a/orphan", source).await.unwrap();
    user.sees_gone("roles/argo-a/orphan").await;
}
