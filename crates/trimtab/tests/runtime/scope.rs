//! Namespaces that come and go, each under its own rights.

use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::api::Patch;
use serde_json::json;
use trimtab::{ErrorKind, Key, Manager, Scope, Startup};
use trimtab_testkit::{Match, eventually};

use crate::support::{
    Rig, Running, Tally, contents, grant, lists, next, put, quick, shows, synced, waiting, watches,
};

/// A rig whose namespace holds `here`, and the key of `there` in another.
async fn two_namespaces() -> (Rig, Key) {
    let rig = Rig::new().await;
    let there = Key::new(&rig.plane.namespace("second").await, "there");
    rig.put("here", "1").await;
    put(rig.plane, &there, "1").await;
    (rig, there)
}

#[tokio::test]
async fn a_read_outside_the_scope_is_an_error_and_not_an_absence() {
    let (rig, there) = two_namespaces().await;
    let maps = synced(rig.maps()).await;
    let reads = [
        maps.get(&there).await.err(),
        maps.list_in("default").await.err(),
        rig.maps().get(&there).await.err(),
    ];
    for error in reads.map(Option::unwrap) {
        assert!(matches!(error.kind(), ErrorKind::OutOfScope) && !error.is_not_found(), "{error}");
    }
}

#[tokio::test]
async fn one_namespace_relists_alone() {
    let (rig, there) = two_namespaces().await;
    let scope = Scope::namespaces([&rig.namespace, there.namespace().unwrap()]);
    let maps = synced(rig.maps().scope(&scope)).await;
    let mut events = maps.subscribe();
    eventually("both watches", || async { rig.proxy.watches(&watches()).count() == 2 }).await;
    waiting(&mut events);
    rig.proxy.watches(&watches().namespace(&rig.namespace)).expire();
    eventually("a relist", || async { maps.status().relists == 1 }).await;
    assert_eq!((contents(&maps), waiting(&mut events)), ("here=1 there=1".to_owned(), vec![]));
    assert_eq!(rig.proxy.count(&lists().namespace(there.namespace().unwrap())), 1);
}

#[tokio::test]
async fn a_forbidden_namespace_holds_up_only_its_own_keys() {
    let ((rig, there), runs) = (two_namespaces().await, Tally::default());
    grant(rig.plane, "tenant", &rig.namespace).await;
    let cluster = quick(rig.plane.config_for("tenant", &[])).build().unwrap();
    let scope = Scope::namespaces([&rig.namespace, there.namespace().unwrap()]);
    let maps = cluster.select::<ConfigMap>().scope(&scope).labels("test").informer().unwrap();
    let manager =
        Manager::builder("test", &cluster).election(None).startup(Startup::CarryOn).build().unwrap();
    let controller = runs.controller().reconciles(&maps);
    controller.queue().add(there.clone());
    manager.add(controller).unwrap();
    let running = Running::start(manager);

    runs.reaches("here", 1).await;
    running.holds(1).await;
    assert_eq!((runs.of("there"), maps.list_in(&rig.namespace).await.unwrap().len()), (0, 1));
    assert!(
        matches!(maps.list().await.unwrap_err().kind(), ErrorKind::NotSynced(Some(cause)) if cause.code() == Some(403))
    );
    grant(rig.plane, "tenant", there.namespace().unwrap()).await;
    runs.reaches("there", 1).await;
}

#[tokio::test]
async fn a_namespace_that_leaves_takes_its_watch_and_keys_along_and_nothing_is_deleted() {
    let ((rig, there), runs) = (two_namespaces().await, Tally::default());
    let scope = Scope::namespaces([&rig.namespace]);
    let maps = synced(rig.maps().scope(&scope)).await;
    let (controller, mut events) = (runs.controller().reconciles(&maps), maps.subscribe());
    let (queue, running) = (controller.queue(), rig.run(controller));
    runs.reaches("here", 1).await;
    queue.add_after(rig.key("here"), std::time::Duration::from_hours(1));
    waiting(&mut events);

    scope.set_namespaces(there.namespace());
    assert_eq!([next(&mut events).await, next(&mut events).await], ["left here", "+there=1"]);
    runs.reaches("there", 1).await;
    queue.add(rig.key("late"));
    running.holds(0).await;
    assert_eq!(
        (runs.of("here"), runs.of("late"), running.diagnostics.key(&rig.key("here").to_string())[0].next_run),
        (1, 0, None)
    );
    eventually("its watch to close", || async {
        rig.proxy.watches(&Match::any().namespace(&rig.namespace)).count() == 0
    })
    .await;

    scope.set_all();
    runs.reaches("here", 2).await;
}

#[tokio::test]
async fn a_labelled_scope_follows_the_labels() {
    let (rig, there) = two_namespaces().await;
    let label = async |namespace: &str, value: Option<&str>| {
        let patch = Patch::Merge(json!({"metadata": {"labels": {&rig.namespace: value}}}));
        rig.cluster
            .writer_without_lease()
            .of::<Namespace>()
            .patch(&Key::cluster_scoped(namespace), &patch)
            .await
            .unwrap();
    };
    label(&rig.namespace, Some("in")).await;
    let scope = Scope::labelled(&rig.cluster, &rig.namespace).unwrap();
    let maps = synced(rig.maps().scope(&scope)).await;
    assert_eq!(contents(&maps), "here=1");

    label(there.namespace().unwrap(), Some("in")).await;
    label(&rig.namespace, None).await;
    eventually("the scope to change", || async { maps.peek(&rig.key("here")).is_err() }).await;
    shows(&maps, "there=1").await;
    assert!(!scope.contains(&rig.namespace));
}
