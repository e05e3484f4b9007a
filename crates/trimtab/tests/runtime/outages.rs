//! Resuming when the API server is back, and catching up when a watch says nothing.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use trimtab::{Action, Controller, Election, Key};
use trimtab_testkit::{After, Fault, Match, Verb, eventually};

use crate::support::{DEADLINE, Rig, Running, Tally, contents, lists, shows, synced, watches};

/// Longer than any test waits, so only the server's return can end the pause.
const HOUR: Duration = Duration::from_hours(1);

fn readiness_checks() -> Match {
    Match::any().when(|request| request.path == "/readyz")
}

#[tokio::test]
async fn watches_and_keys_in_backoff_resume_when_the_server_is_back() {
    let (rig, runs) = (Rig::with(|cluster| cluster.watch_backoff(HOUR, HOUR)).await, Tally::default());
    let maps = synced(rig.maps()).await;
    rig.open_watches().await;
    rig.proxy.inject(&Match::any(), Fault::status(503));
    rig.proxy.cut_connections();
    let (counted, map) = (runs.clone(), rig.map("written", "1"));
    let controller = Controller::from_fn("writer", move |key: Key, context| {
        let (runs, map) = (counted.clone(), map.clone());
        async move {
            runs.add(key.name());
            if key.name() == "broken" {
                return Err("this is no outage".into());
            }
            context.writer().apply(&map).await?;
            Ok(Action::Done)
        }
    });
    controller.queue().add(rig.key("writer"));
    controller.queue().add(rig.key("broken"));
    let running = rig.run(controller.backoff(HOUR, HOUR));
    eventually("the outage", || async {
        rig.proxy.count(&readiness_checks()) > 1 && running.diagnostics.controllers()[0].failures == 2
    })
    .await;
    rig.put("missed", "1").await;
    rig.proxy.heal();
    shows(&maps, "missed=1 written=1").await;
    assert_eq!(runs.of("broken"), 1);
}

#[tokio::test]
async fn one_request_at_a_time_asks_whether_the_server_is_back_for_all_watches() {
    let rig = Rig::with(|cluster| cluster.watch_backoff(HOUR, HOUR)).await;
    let mut informers = Vec::new();
    for name in 0..20 {
        informers.push(synced(rig.maps().field_not("metadata.name", &name.to_string())).await);
    }
    eventually("the watches", || async { rig.proxy.watches(&watches()).count() == 20 }).await;
    rig.proxy.clear_log();
    rig.proxy.inject(&Match::any(), Fault::status(503));
    rig.proxy.cut_connections();
    eventually("three checks", || async { rig.proxy.count(&readiness_checks()) >= 3 }).await;
    let checks = rig.proxy.requests(&readiness_checks());
    assert!(checks.windows(2).all(|pair| pair[1].time - pair[0].time >= Duration::from_millis(500)));
    assert_eq!(rig.proxy.count(&Match::any().resource("configmaps")), 0);

    rig.put("a", "1").await;
    rig.proxy.heal();
    for maps in &informers {
        shows(maps, "a=1").await;
    }
    assert_eq!(rig.proxy.count(&lists()), 0);
}

/// From now on the server accepts every watch and sends nothing, as one whose own cache has stopped does.
async fn freeze_watches(rig: &Rig) {
    rig.open_watches().await.freeze();
    rig.proxy.inject(&watches(), Fault::hang_after(After::Bytes(0)));
}

#[tokio::test]
async fn catching_up_does_not_take_silence_for_the_absence_of_changes() {
    let rig = Rig::new().await;
    rig.put("a", "1").await;
    let maps = synced(rig.maps()).await;
    freeze_watches(&rig).await;
    rig.put("a", "2").await;
    maps.catch_up(DEADLINE).await.unwrap();
    assert_eq!(contents(&maps), "a=2");
    rig.delete("a").await;
    maps.catch_up(DEADLINE).await.unwrap();
    assert_eq!(contents(&maps), "");
}

#[tokio::test]
async fn catching_up_with_a_quiet_resource_fetches_no_object_again() {
    let rig = Rig::new().await;
    rig.put("a", "1").await;
    let maps = synced(rig.maps()).await;
    rig.put_widget("moves-the-servers-version", serde_json::json!({})).await;
    rig.proxy.clear_log();
    maps.catch_up(DEADLINE).await.unwrap();
    let is_metadata =
        |list: &trimtab_testkit::Request| list.header("accept").unwrap().contains("PartialObjectMetadata");
    assert!(rig.proxy.requests(&lists()).iter().all(is_metadata));
    assert_eq!(maps.status().relists, 0);
}

#[tokio::test]
async fn a_new_leader_does_not_act_on_a_silent_watch() {
    let (rig, runs) = (Rig::new().await, Tally::default());
    rig.put("a", "before").await;
    let maps = synced(rig.maps()).await;
    freeze_watches(&rig).await;
    rig.put("a", "after").await;
    let (cache, seen) = (maps.clone(), runs.clone());
    let controller = Controller::from_fn("leader", move |_: Key, _| {
        seen.add(&contents(&cache));
        seen.add("run");
        std::future::ready(Ok(Action::Done))
    });
    let manager = rig.manager().election(Election::default()).build().unwrap();
    manager.add(controller.reconciles(&maps)).unwrap();
    let _running = Running::start(manager);
    runs.reaches("run", 1).await;
    assert_eq!(runs.of("a=before"), 0);
}

#[tokio::test]
async fn a_silent_watch_never_lets_a_read_miss_our_own_write() {
    let second = Duration::from_secs(1);
    let rig = Rig::with(|cluster| cluster.stale_after(3 * second).read_wait(second / 10)).await;
    let maps = synced(rig.maps()).await;
    freeze_watches(&rig).await;
    rig.cluster.writer_without_lease().of::<ConfigMap>().create(&rig.map("a", "1")).await.unwrap();
    let read = eventually("a read", || async { maps.list().await }).await;
    assert_eq!((read.len(), rig.proxy.count(&Match::verb(Verb::Create))), (1, 1));
}
