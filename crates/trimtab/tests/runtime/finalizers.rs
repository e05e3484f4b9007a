//! The life cycle of a finalizer, and its races.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::{ResourceExt, api::DeleteParams};
use serde_json::json;
use trimtab::{
    Action, Cleanup, Context, Controller, ErrorKind, Failure, Key, ObjectReconciler, Outcome, predicate,
};
use trimtab_testkit::{Fault, Match, eventually};

use crate::support::{Rig, Running, Tally, Widget, config_map, synced};

const OURS: &str = "example.com/ours";

/// Counts its calls. Its cleanup says "not yet" once for each unit of the Widget's size.
struct Outside(Tally);

impl ObjectReconciler for Outside {
    type Object = Widget;
    const FINALIZER: Option<&str> = Some(OURS);

    async fn reconcile(&self, widget: Widget, _: &Context) -> Result<Action, Failure> {
        self.0.add(if widget.finalizers().contains(&OURS.to_owned()) { "made" } else { "made unprotected" });
        Ok(Action::Done)
    }

    async fn cleanup(&self, widget: Widget, context: &Context) -> Result<Cleanup, Failure> {
        context.recorder().normal(&widget, "Cleaning", "the outside resource is being removed");
        let done = self.0.add("cleaned") > usize::try_from(widget.spec.size)?;
        Ok(if done { Cleanup::Done } else { Cleanup::NotYet(Duration::from_millis(10)) })
    }
}

async fn start(rig: &Rig, calls: &Tally) -> Running {
    let widgets = synced(rig.cluster.select::<Widget>().namespace(&rig.namespace).labels("!ignored")).await;
    let changes = widgets.changes().filter(predicate::generation_changed);
    rig.run(Controller::for_objects("outside", changes, Outside(calls.clone())))
}

/// A controller, and a Widget that it has reconciled.
async fn made(size: u32) -> (Rig, Tally, Running) {
    let (rig, calls) = (Rig::new().await, Tally::default());
    rig.put_widget("a", json!({"size": size})).await;
    let running = start(&rig, &calls).await;
    calls.reaches("made", 1).await;
    (rig, calls, running)
}

async fn delete(rig: &Rig) {
    rig.api::<Widget>().delete("a", &DeleteParams::default()).await.unwrap();
}

async fn gone(rig: &Rig) {
    eventually("the Widget to go", || async { rig.api::<Widget>().get_opt("a").await.unwrap().is_none() })
        .await;
}

#[tokio::test]
async fn the_finalizer_is_stored_before_the_first_run_even_if_its_event_is_filtered() {
    let (rig, calls, _running) = made(0).await;
    assert_eq!(rig.api::<Widget>().get("a").await.unwrap().finalizers(), [OURS]);
    assert_eq!(calls.of("made unprotected"), 0);
}

#[tokio::test]
async fn a_cleanup_that_is_not_done_keeps_the_finalizer_and_is_no_error() {
    let (rig, calls, running) = made(3).await;
    delete(&rig).await;
    gone(&rig).await;
    assert_eq!((calls.of("cleaned"), running.diagnostics.controllers()[0].failures), (4, 0));
}

#[tokio::test]
async fn an_object_deleted_while_its_finalizer_is_being_added_gets_nothing_made() {
    let (rig, calls) = (Rig::new().await, Tally::default());
    rig.put_widget("a", json!({"size": 0})).await;
    rig.merge::<Widget>("a", json!({"metadata": {"finalizers": ["example.com/theirs"]}})).await;
    let widgets = rig.widgets().await;
    let open = rig.open_watches().await;
    open.freeze();
    delete(&rig).await;
    let running = rig.run(Controller::for_objects("outside", &widgets, Outside(calls.clone())));
    let outcomes = || running.outcomes(&rig.key("a"));
    eventually("a conflict", || async {
        matches!(outcomes().first(), Some(Outcome::Failed(error)) if error.contains("409"))
    })
    .await;
    open.thaw();
    eventually("a run that sees the deletion", || async { outcomes().last() == Some(&Outcome::Done) }).await;
    assert_eq!(
        [
            calls.of("made"),
            calls.of("made unprotected"),
            calls.of("cleaned"),
            rig.proxy.count(&Match::writes())
        ],
        [0, 0, 0, 1]
    );

    let terminating = widgets.get(&rig.key("a")).await.unwrap().unwrap();
    let writes = rig.cluster.writer_without_lease().of::<Widget>();
    assert!(matches!(
        writes.add_finalizer(&terminating, OURS).await.unwrap_err().kind(),
        ErrorKind::Invalid(_)
    ));
    let forced = writes.update(&terminating, |widget| widget.finalizers_mut().push(OURS.into())).await;
    assert_eq!(forced.unwrap_err().code(), Some(422), "the server refuses it too");
}

#[tokio::test]
async fn removal_takes_only_ours_from_only_that_object_whoever_added_it() {
    let rig = Rig::new().await;
    let writes = rig.cluster.writer_without_lease().of::<ConfigMap>();
    let set =
        async |names: &[&str]| rig.merge::<ConfigMap>("a", json!({"metadata": {"finalizers": names}})).await;
    let stored = async || rig.api::<ConfigMap>().get("a").await.unwrap().finalizers().to_vec();
    rig.put("a", "1").await;

    let read = set(&["x.io/first", OURS]).await;
    set(&[OURS, "x.io/last"]).await;
    writes.remove_finalizer(&read, OURS).await.unwrap_err();
    assert_eq!(stored().await, [OURS, "x.io/last"]);
    set(&["x.io/first", OURS, "x.io/last"]).await;
    writes.remove_finalizer(&read, OURS).await.unwrap();
    assert_eq!(stored().await, ["x.io/first", "x.io/last"]);

    set(&[]).await;
    rig.delete("a").await;
    writes.remove_finalizer(&read, OURS).await.unwrap();
    rig.put("a", "successor").await;
    set(&["x.io/first", OURS]).await;
    writes.remove_finalizer(&read, OURS).await.unwrap_err();
    assert_eq!(stored().await, ["x.io/first", OURS]);
}

#[tokio::test]
async fn a_crash_between_cleanup_and_removal_runs_cleanup_again() {
    let (rig, calls, running) = made(0).await;
    let removal = rig.proxy.inject(&Match::writes().resource("widgets"), Fault::status(500));
    delete(&rig).await;
    eventually("a failed removal", || async { removal.hits() > 0 }).await;
    running.stop().await.unwrap();

    let (restarted, before) =
        (Rig { namespace: rig.namespace.clone(), ..Rig::new().await }, calls.of("cleaned"));
    let _running = start(&restarted, &calls).await;
    gone(&rig).await;
    assert_eq!(calls.of("cleaned"), before + 1);
}

#[tokio::test]
async fn an_object_that_leaves_the_selector_is_evicted_but_not_cleaned_up() {
    let (rig, calls, running) = made(0).await;
    rig.merge::<Widget>("a", json!({"metadata": {"labels": {"ignored": "yes"}}})).await;
    eventually("a second run", || async { running.outcomes(&rig.key("a")).len() == 2 }).await;
    assert_eq!((running.diagnostics.informers()[0].objects, calls.of("cleaned")), (0, 0));
    assert_eq!(rig.api::<Widget>().get("a").await.unwrap().finalizers(), [OURS]);
}

#[tokio::test]
async fn cleanup_finishes_in_a_terminating_namespace_that_refuses_creates() {
    let (rig, calls, _running) = made(2).await;
    let writer = rig.cluster.writer_without_lease();
    writer.of::<Namespace>().delete(&Key::cluster_scoped(&rig.namespace)).await.unwrap();
    let create = async || writer.of::<ConfigMap>().dry_run().create(&config_map(&rig.key("late"), "1")).await;
    assert_eq!(
        eventually("creates to be refused", || async { create().await.err() }).await.code(),
        Some(403)
    );
    delete(&rig).await;
    gone(&rig).await;
    assert!(calls.of("cleaned") >= 3);
}
