//! Reads that wait for this process's own writes.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::Patch;
use serde_json::json;
use trimtab::{Action, Controller, ErrorKind, Informer, Key};
use trimtab_testkit::{Fault, Match, Verb, eventually};

use crate::support::{Rig, Tally, Widget, WidgetStatus, contents, shows, synced, value_of};

/// Makes a write while the watch is frozen, shows that a read waits, and lets the watch go on.
async fn waited_for<T>(rig: &Rig, informer: &Informer<T>, write: impl Future<Output = ()>) {
    let open = rig.open_watches().await;
    open.freeze();
    write.await;
    let mut read = Box::pin(informer.settle());
    assert!(futures::poll!(&mut read).is_pending());
    open.thaw();
    read.await.unwrap();
}

fn is_settled<T>(informer: &Informer<T>) -> bool {
    futures::FutureExt::now_or_never(informer.settle()).is_some_and(|settled| settled.is_ok())
}

#[tokio::test]
async fn a_run_that_comes_before_the_event_of_its_child_makes_no_second_one() {
    let (rig, runs) =
        (Rig::with(|cluster| cluster.read_wait(Duration::from_millis(100))).await, Tally::default());
    let maps = synced(rig.maps()).await;
    let open = rig.open_watches().await;
    open.freeze();
    let (children, counted) = (maps.clone(), runs.clone());
    let controller = Controller::from_fn("parent", move |key: Key, context| {
        let (children, runs) = (children.clone(), counted.clone());
        async move {
            runs.add("started");
            if children.list().await?.is_empty() {
                let metadata = json!({"namespace": key.namespace(), "generateName": "child-", "labels": {"test": "yes"}});
                context.write::<ConfigMap>().create(&json!({"metadata": metadata})).await?;
                return Ok(Action::RequeueAfter(Duration::ZERO));
            }
            runs.add("saw the child");
            Ok(Action::Done)
        }
    });
    controller.queue().add(rig.key("parent"));
    let running = rig.run(controller);
    runs.reaches("started", 3).await;
    open.thaw();
    runs.reaches("saw the child", 1).await;
    assert_eq!(rig.proxy.count(&Match::verb(Verb::Create)), 1);
    assert!(
        format!("{:?}", running.outcomes(&rig.key("parent")))
            .contains("still not visible in the cache after 100ms")
    );
}

#[tokio::test]
async fn a_list_after_an_unnamed_create_whose_reply_was_lost_shows_whether_it_landed() {
    for (fault, landed) in [(Fault::lose_reply(), 1), (Fault::status(504), 0)] {
        let rig = Rig::new().await;
        let maps = synced(rig.maps()).await;
        rig.open_watches().await.freeze();
        rig.proxy.inject(&Match::writes(), fault);
        let metadata =
            json!({"namespace": rig.namespace, "generateName": "child-", "labels": {"test": "yes"}});
        let writes = rig.cluster.writer_without_lease().of::<ConfigMap>();
        writes.create(&json!({"metadata": metadata})).await.unwrap_err();
        assert_eq!(maps.list().await.unwrap().len(), landed);
    }
}

#[tokio::test]
async fn a_read_after_a_status_write_shows_it() {
    let rig = Rig::new().await;
    rig.put_widget("a", json!({"size": 1})).await;
    let (widgets, key) = (rig.widgets().await, rig.key("a"));
    let widget = widgets.get(&key).await.unwrap().unwrap();
    waited_for(&rig, &widgets, async {
        let status = Some(WidgetStatus { note: "done".into(), ..WidgetStatus::default() });
        rig.cluster
            .writer_without_lease()
            .of::<Widget>()
            .status()
            .update(&widget, |it| it.status = status)
            .await
            .unwrap();
        assert!(widgets.get(&rig.key("another")).await.unwrap().is_none(), "other keys do not wait");
    })
    .await;
    assert_eq!(widgets.peek(&key).unwrap().unwrap().decode().unwrap().status.unwrap().note, "done");
}

#[tokio::test]
async fn a_read_after_a_delete_shows_the_object_terminating_and_then_gone() {
    let rig = Rig::new().await;
    rig.put("a", "1").await;
    rig.merge::<ConfigMap>("a", json!({"metadata": {"finalizers": ["example.com/hold"]}})).await;
    let plain = rig.put("plain", "1").await;
    let (maps, writes) = (synced(rig.maps()).await, rig.cluster.writer_without_lease().of::<ConfigMap>());
    let held = || maps.peek(&rig.key("a")).unwrap().unwrap();

    waited_for(&rig, &maps, async { writes.delete(&plain).await.unwrap() }).await;
    waited_for(&rig, &maps, async { writes.delete(&held()).await.unwrap() }).await;
    assert_eq!((contents(&maps), held().is_deleting()), ("a=1".to_owned(), true));
    waited_for(&rig, &maps, async { writes.remove_finalizer(&held(), "example.com/hold").await.unwrap() })
        .await;
    assert_eq!(contents(&maps), "");
}

#[tokio::test]
async fn a_write_that_no_event_will_follow_is_not_waited_for() {
    let rig = Rig::new().await;
    rig.put("a", "1").await;
    let (maps, writes) = (synced(rig.maps()).await, rig.cluster.writer_without_lease().of::<ConfigMap>());
    let patch = async |patch| drop(writes.patch(&rig.key("a"), &Patch::Merge(patch)).await.unwrap());

    patch(json!({"data": {"value": "1"}})).await;
    writes.create(&json!({"metadata": {"namespace": rig.namespace, "name": "unlabelled"}})).await.unwrap();
    writes.clone().dry_run().create(&rig.map("dry", "1")).await.unwrap();
    writes.clone().dry_run().delete(&rig.key("a")).await.unwrap();
    assert!(is_settled(&maps));

    waited_for(&rig, &maps, patch(json!({"metadata": {"labels": null}}))).await;
    assert_eq!(contents(&maps), "");
}

#[tokio::test]
async fn events_that_beat_the_reply_leave_no_barrier_and_no_ghost() {
    let rig = Rig::new().await;
    let maps = synced(rig.maps()).await;
    rig.proxy.inject(&Match::writes(), Fault::delay(Duration::from_mins(1)));
    let (writer, map) = (rig.cluster.writer_without_lease(), rig.map("a", "1"));
    let meanwhile = async {
        shows(&maps, "a=1").await;
        rig.delete("a").await;
        shows(&maps, "").await;
        rig.proxy.heal();
    };
    tokio::join!(writer.apply(&map), meanwhile).0.unwrap();
    assert!(is_settled(&maps) && contents(&maps).is_empty());
}

#[tokio::test]
async fn our_own_write_wakes_the_controller_since_it_may_carry_someone_elses_change() {
    let (rig, runs) = (Rig::new().await, Tally::default());
    rig.put("a", "1").await;
    let _running = rig.run(runs.controller().reconciles(&synced(rig.maps()).await));
    runs.reaches("a", 1).await;
    rig.cluster.writer_without_lease().apply(&rig.map("a", "2")).await.unwrap();
    runs.reaches("a", 2).await;
}

#[tokio::test]
async fn a_conflict_is_not_resent_and_the_next_read_is_newer() {
    let rig = Rig::new().await;
    let stale = rig.put("a", "1").await;
    let maps = synced(rig.maps()).await;
    waited_for(&rig, &maps, async {
        rig.put("a", "theirs").await;
        let writes = rig.cluster.writer_without_lease().of::<ConfigMap>();
        assert!(writes.update(&stale, |map| map.data = None).await.unwrap_err().is_conflict());
        let unread = writes.update(&rig.map("a", "1"), |map| map.data = None).await.unwrap_err();
        assert!(matches!(unread.kind(), ErrorKind::Invalid(_)));
        writes.update(&stale, |_| ()).await.unwrap();
    })
    .await;
    assert_eq!((contents(&maps), rig.proxy.count(&Match::writes())), ("a=theirs".to_owned(), 1));
}

#[tokio::test]
async fn a_delete_spares_a_successor_and_counts_an_absent_object_as_done() {
    let rig = Rig::new().await;
    let (first, writes) = (rig.put("a", "first").await, rig.cluster.writer_without_lease().of::<ConfigMap>());
    rig.delete("a").await;
    writes.delete(&first).await.unwrap();
    rig.put("a", "second").await;
    writes.delete(&first).await.unwrap();
    assert_eq!(value_of(&rig.api().get("a").await.unwrap()), "second");
    let codes =
        || rig.proxy.requests(&Match::writes()).iter().map(|request| request.status).collect::<Vec<_>>();
    eventually("both answers", || async { codes() == [Some(404), Some(409)] }).await;
}

#[tokio::test]
async fn catching_up_shows_what_others_wrote_while_the_watch_was_frozen() {
    let rig = Rig::new().await;
    let maps = synced(rig.maps()).await;
    rig.open_watches().await.freeze();
    rig.put("a", "1").await;
    assert_eq!(contents(&maps), "");
    maps.catch_up(Duration::from_mins(1)).await.unwrap();
    assert_eq!(contents(&maps), "a=1");
}
