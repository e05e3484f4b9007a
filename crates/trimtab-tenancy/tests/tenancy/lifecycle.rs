//! Restarts, being down, taking over from HNC, malformed objects, and leaving.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};
use trimtab_tenancy::api::names::{self, annotation, event, finalizer, label};
use trimtab_tenancy::api::{
    HierarchicalResourceQuota, HierarchyConfiguration, HncConfiguration, SubnamespaceAnchor,
};
use trimtab_tenancy::install;
use trimtab_testkit::{Fault, Match, Verb, eventually};

use crate::harness::{OUR_NAMESPACE, Site};
use crate::user::{
    ANCHORS, CONFIG, HRQS, User, annotated, hierarchy, labelled, namespace, quota, refused, role, validating,
};

/// Makes a change whose handling is put off for longer than any other's, and waits for it to be handled.
/// Whatever was queued before it has then been done. Its own writes are to `config` alone.
async fn flush(user: &User) {
    let mut status = user.get(CONFIG).await.unwrap()["status"].take();
    status["resources"][0]["version"] = "flush".into();
    user.patch(CONFIG, json!({"status": status})).await.unwrap();
    user.sees(CONFIG, "/status/resources/0/version", "v1").await;
}

/// What we have written since `start`, other than the Lease and reviews, which store nothing.
fn stored_since(site: &Site, start: usize) -> Vec<String> {
    let writes = site
        .writes_since(start)
        .into_iter()
        .filter(|it| it.resource != "leases" && !it.resource.ends_with("reviews"));
    writes.map(|it| format!("{} {}", it.verb, it.resource)).collect()
}

#[tokio::test]
async fn a_restart_and_rest_write_nothing() {
    let (site, replica) = Site::running().await;
    let user = site.admin();
    user.grow("rest rest/rest-a rest>rest-b rest-b/rest-c").await;
    user.set_hierarchy("rest", json!({"labels": [{"key": "tier", "value": "gold"}]})).await.unwrap();
    user.create("roles/rest/reader", role("get")).await.unwrap();
    user.limit("rest", json!({"pods": "5", "requests.memory": "1536Mi"})).await;
    user.pod("rest-c", json!({"limits": {"memory": "0.5Gi"}})).await.unwrap();
    user.sees(&format!("{HRQS}/rest/cap"), "/status/used/pods", "1").await;
    user.sees_empty_ledger(Duration::from_mins(2)).await;
    // Other tests leave namespaces terminating, and work unfinished.
    eventually("the cluster to converge", || async {
        let start = site.plane.audit().len();
        let terminating = user.list("namespaces//?fieldSelector=status.phase=Terminating").await.len();
        flush(&user).await;
        terminating == 0 && stored_since(&site, start) == ["patch hncconfigurations"]
    })
    .await;

    drop(replica);
    let start = site.plane.audit().len();
    let replica = site.start_elected().await;
    flush(&user).await;
    flush(&user).await;
    eventually("both flushes to be logged", || async { stored_since(&site, start).len() >= 2 }).await;
    assert_eq!(stored_since(&site, start), ["patch hncconfigurations"; 2]);
    replica.stop().await;
}

#[tokio::test]
async fn an_anchor_is_not_ok_without_its_copies_while_their_list_is_throttled() {
    let mut site = Site::bare().await;
    site.install().await;
    let ((_replica, proxy), user) = (site.start_behind_proxy().await, site.admin());
    user.grow("slow").await;
    user.create("secrets/slow/shared", json!({})).await.unwrap();
    let lists = Match::any()
        .resource("secrets")
        .when(|it| matches!(it.verb, Verb::List | Verb::Watch) && it.namespace.is_empty());
    // The first list is that of the webhook, which looks for conflicts before it admits the new mode.
    let throttle = proxy.inject(&lists, Fault::status(429).skip(1));
    user.put(CONFIG, json!({"spec": {"resources": [{"resource": "secrets", "mode": "Propagate"}]}}))
        .await
        .unwrap();
    eventually("a throttled list", || async { throttle.hits() > 0 }).await;

    let (anchor, before) = (format!("{ANCHORS}/slow/slow-a"), throttle.hits());
    eventually("the anchor", || user.create(&anchor, json!({}))).await;
    user.sees_label(&namespace("slow-a"), &label::tree_depth("slow"), "1").await;
    eventually("two more throttled lists", || async { throttle.hits() >= before + 2 }).await;
    assert_ne!(user.get(&anchor).await.unwrap()["status"]["status"], "Ok");

    throttle.remove();
    user.sees(&anchor, "/status/status", "Ok").await;
    user.get("secrets/slow-a/shared").await.unwrap();
}

#[tokio::test]
async fn while_we_are_down_what_we_do_not_manage_is_unaffected() {
    let (site, replica) = Site::running().await;
    let user = site.admin();
    user.grow("off off/off-a off-plain").await;
    user.limit("off", json!({"pods": "5"})).await;
    user.create("resourcequotas/off-plain/own", json!({"spec": {"hard": {"pods": "5"}}})).await.unwrap();
    user.sees("resourcequotas/off-plain/own", "/status/used/pods", "0").await;
    drop(replica);

    let failed = "failed calling webhook";
    refused(user.pod("off-a", json!({})).await, 500, failed);
    refused(user.create("roles/off-a/new", role("get")).await, 500, failed);
    refused(user.create(&namespace("off-new"), json!({})).await, 500, failed);

    user.pod("off-plain", json!({})).await.unwrap();
    user.create("configmaps/off-a/new", json!({})).await.unwrap();
    user.create(&namespace("unmanaged-new"), json!({})).await.unwrap();
    for name in ["kube-system", OUR_NAMESPACE, "unmanaged-new"] {
        user.pod(name, json!({})).await.unwrap();
        user.create(&format!("roles/{name}/off"), role("get")).await.unwrap();
        user.patch(&namespace(name), labelled("touched", "yes")).await.unwrap();
    }
}

#[tokio::test]
async fn failing_open_admits_within_each_namespaces_own_quota_while_we_are_down() {
    let site = Site::shared().await;
    let replica = site.start_with(|tenancy| tenancy.fail_open(true)).await;
    let user = site.admin();
    user.grow("open open/open-a").await;
    user.limit("open", json!({"pods": "1"})).await;
    user.pod("open", json!({})).await.unwrap();
    refused(user.pod("open-a", json!({})).await, 403, "exceeded hierarchical quota");
    drop(replica);
    user.pod("open-a", json!({})).await.unwrap();
    refused(user.pod("open-a", json!({})).await, 403, "exceeded quota");
}

#[tokio::test]
async fn with_quotas_off_nothing_is_counted_or_refused() {
    let site = Site::shared().await;
    let _replica = site.start_with(|tenancy| tenancy.quotas(false)).await;
    let user = site.admin();
    user.grow("free").await;
    user.create(&format!("{HRQS}/free/cap"), json!({"spec": {"hard": {"pods": "0"}}})).await.unwrap();
    user.grow("free/free-a").await;
    user.pod("free-a", json!({})).await.unwrap();
    assert_eq!(user.list("resourcequotas/free-a/").await, [Value::Null; 0]);
}

/// Definitions of the four kinds that accept anything.
async fn install_loose_crds(site: &Site) {
    for mut crd in [
        HierarchyConfiguration::crd(),
        SubnamespaceAnchor::crd(),
        HncConfiguration::crd(),
        HierarchicalResourceQuota::crd(),
    ] {
        let anything =
            json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        crd.spec.versions[0].schema = serde_json::from_value(anything).unwrap();
        site.plane.install_crd(crd).await;
    }
}

/// A root with a quota and a Role, and its subnamespace, as HNC leaves them.
async fn leave_as_hnc_does(user: &User) {
    let [org, team] = ["org", "team"].map(label::tree_depth);
    let mut copy = role("get");
    copy["metadata"]["labels"] = json!({label::INHERITED_FROM: "org", label::APP_MANAGED_BY: names::GROUP});
    let counted = json!({
        "metadata": {"labels": {label::HRQ: "true"}, "annotations": {annotation::NONE: "true"}},
        "spec": {"hard": {"pods": "1", "requests.storage": "1536Mi"}},
    });
    let hrq = json!({
        "spec": {"hard": {"pods": 1, "requests.storage": "1.5Gi"}},
        "status": {
            "hard": counted["spec"]["hard"],
            "used": {"pods": "0", "requests.storage": "0"},
            "requestsSummary": "pods: 0/1, requests.storage: 0/1536Mi",
        },
    });
    let subnamespace = json!({
        "labels": {label::INCLUDED: "true", &org: "1", team: "0"},
        "annotations": {annotation::SUBNAMESPACE_OF: "org"},
    });
    let hook = |name: &str, resource: &str| {
        let rule = json!({
            "apiGroups": [""],
            "apiVersions": ["v1"],
            "operations": ["CREATE", "UPDATE", "DELETE"],
            "resources": [resource],
        });
        let service =
            json!({"service": {"namespace": "hnc-system", "name": "hnc-webhook-service", "path": "/old"}});
        json!({
            "name": format!("{name}.hnc.x-k8s.io"),
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": service,
            "rules": [rule],
        })
    };
    let validators = json!({
        "metadata": {"annotations": {"example.com/kept": "yes"}},
        "webhooks": [hook("namespaces", "namespaces"), hook("objects", "secrets")],
    });
    let api = json!({
        "group": "resources.hnc.x-k8s.io", "version": "v1alpha2",
        "groupPriorityMinimum": 10, "versionPriority": 10,
        "service": {"namespace": "hnc-system", "name": "hnc-resourcelist"},
    });
    let objects = [
        (
            namespace("default"),
            json!({"metadata": {"labels": {label::INCLUDED: "true", label::tree_depth("default"): "0"}}}),
        ),
        (namespace("org"), json!({"metadata": {"labels": {label::INCLUDED: "true", org: "0"}}})),
        (namespace("team"), json!({"metadata": subnamespace})),
        (
            hierarchy("org"),
            json!({
                "metadata": {"finalizers": [finalizer::HAS_SUBNAMESPACE]},
                "spec": {},
                "status": {"children": ["team"]},
            }),
        ),
        (hierarchy("team"), json!({"spec": {"parent": "org"}, "status": {}})),
        (
            format!("{ANCHORS}/org/team"),
            json!({"metadata": {"finalizers": [finalizer::ANCHOR]}, "spec": {}, "status": {"status": "Ok"}}),
        ),
        (format!("{HRQS}/org/cap"), hrq),
        (CONFIG.into(), json!({"spec": {}, "status": {}})),
        ("roles/org/reader".into(), role("get")),
        ("roles/team/reader".into(), copy),
        (quota("org"), counted.clone()),
        (quota("team"), counted),
        ("apiservices//v1alpha2.resources.hnc.x-k8s.io".into(), json!({"spec": api})),
        (
            format!("mutatingwebhookconfigurations//{}", names::MUTATING_WEBHOOKS),
            json!({"webhooks": [hook("namespacelabel", "namespaces")]}),
        ),
        (validating(), validators),
    ];
    for (address, body) in objects {
        user.put(&address, body).await.unwrap();
    }
    user.sees(&quota("team"), "/status/used/pods", "0").await;
    let certificate = format!("secrets/{OUR_NAMESPACE}/any?dryRun=All");
    eventually("the dead webhooks to refuse", || async {
        user.create(&certificate, json!({})).await.is_err()
    })
    .await;
}

#[tokio::test]
async fn hncs_cluster_is_taken_over_without_a_rewrite_and_left_with_nothing_lost_or_stuck() {
    let mut site = Site::bare().await;
    let user = site.admin();
    // Installing comes first: with HNC stopped, its webhook refuses every new namespace.
    install_loose_crds(&site).await;
    site.install().await;
    leave_as_hnc_does(&user).await;

    let start = site.plane.audit().len();
    let replica = site.start().await;
    user.sees(CONFIG, "/status/resources/1/numPropagatedObjects", 1).await;
    user.sees_gone("apiservices//v1alpha2.resources.hnc.x-k8s.io").await;
    flush(&user).await;
    let written: BTreeSet<_> = stored_since(&site, start)
        .iter()
        .map(|write| write.split(' ').next_back().unwrap().to_owned())
        .collect();
    let own = [
        "apiservices",
        "configmaps",
        "hncconfigurations",
        "mutatingwebhookconfigurations",
        "namespaces",
        "secrets",
        "validatingwebhookconfigurations",
    ];
    assert_eq!(written, own.map(String::from).into());
    user.sees(&validating(), "/metadata/annotations/example.com~1kept", "yes").await;
    eventually("HNC's quota webhook to go", || user.pod("team", json!({}))).await;
    refused(user.pod("org", json!({})).await, 403, "exceeded hierarchical quota");

    user.grow("team/squad").await;

    drop(replica);
    let cluster = trimtab::Cluster::builder(site.plane.config()).build().unwrap();
    for _ in 0..2 {
        install::uninstall(&cluster, OUR_NAMESPACE).await.unwrap();
    }
    assert_eq!(user.list("validatingwebhookconfigurations//").await, [Value::Null; 0]);
    user.sees_label(&namespace("squad"), label::QUOTA_ENFORCED, Value::Null).await;
    for kind in [hierarchy("team"), format!("{ANCHORS}/team/squad")] {
        eventually("the webhooks to be forgotten", || user.delete(&kind)).await;
        user.sees_gone(&kind).await;
    }
    user.delete(&namespace("org")).await.unwrap();
    user.sees_gone(&namespace("org")).await;
    for name in ["team", "squad"] {
        user.sees(&namespace(name), "/status/phase", "Active").await;
        user.get(&format!("roles/{name}/reader")).await.unwrap();
    }
}

#[tokio::test]
async fn malformed_objects_stop_nothing_and_deleting_the_crds_deletes_no_namespace_or_copy() {
    let mut site = Site::bare().await;
    let user = site.admin();
    site.install().await;
    install_loose_crds(&site).await;
    user.grow("bad good").await;
    let garbage = [
        (hierarchy("bad"), json!({"spec": {"parent": ["x"], "labels": 7}, "status": {"conditions": [{}]}})),
        (hierarchy("good"), json!({"spec": {"labels": [{"key": "//", "value": "é"}]}, "status": "none"})),
        ("hierarchyconfigurations/bad/other".into(), json!({"spec": {"parent": "good"}})),
        (format!("{ANCHORS}/bad/not.a.label"), json!({"spec": true, "status": {"status": "Odd"}})),
        (
            format!("{HRQS}/bad/odd"),
            json!({"spec": {"hard": {"pods": "many", "cpu": "1e99999999999", "*": "-1"}}}),
        ),
        (format!("{HRQS}/bad/worse"), json!({"spec": {"hard": [1]}})),
        (
            CONFIG.into(),
            json!({"spec": {"resources": [{"resource": "../x", "group": "%"}, {"resource": "pods/log"}]}}),
        ),
        (format!("{ANCHORS}/kube-public/left"), json!({"metadata": {"finalizers": [finalizer::ANCHOR]}})),
        ("roles/good/odd".into(), annotated(annotation::TREE_SELECT, ",")),
        ("roles/bad/orphan".into(), labelled(label::INHERITED_FROM, "")),
    ];
    for (address, body) in garbage {
        eventually(&address, || user.create(&address, body.clone())).await;
    }
    let _replica = site.start().await;
    user.sees_event("good", "odd", event::CANNOT_PARSE_SELECTOR).await;
    user.sees_event("bad", "odd", event::CANNOT_WRITE_QUOTA).await;
    user.sees(&hierarchy("good"), "/status/conditions/0/reason", "IllegalManagedLabel").await;
    user.sees_gone("roles/bad/orphan").await;
    for anchor in ["bad/not.a.label", "kube-public/left"] {
        user.sees(&format!("{ANCHORS}/{anchor}"), "/status/status", "Forbidden").await;
        user.sees(&format!("{ANCHORS}/{anchor}"), "/metadata/finalizers/0", Value::Null).await;
    }

    user.create("roles/good/reader", role("get")).await.unwrap();
    user.grow("good/good-sub good>good-full good-full/good-leaf").await;
    for plural in ["hierarchyconfigurations", ANCHORS] {
        let crd = format!("customresourcedefinitions//{plural}.{}", names::GROUP);
        user.delete(&crd).await.unwrap();
        user.sees_gone(&crd).await;
    }
    // Long enough for the deletions to be acted on, were they going to be.
    tokio::time::timeout(Duration::from_secs(3), user.sees_gone("roles/good-leaf/reader")).await.unwrap_err();
    for name in ["good-sub", "good-full", "good-leaf"] {
        user.sees(&namespace(name), "/status/phase", "Active").await;
        user.get(&format!("roles/{name}/reader")).await.unwrap();
    }
}
