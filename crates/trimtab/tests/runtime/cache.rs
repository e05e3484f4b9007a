//! What readers and subscribers of an informer see.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::core::PartialObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};
use trimtab::{ErrorKind, Informer, Key, Manager};
use trimtab_testkit::eventually;

use crate::support::{Rig, contents, lists, next, shows, synced, value_of, waiting, watches};

#[derive(Debug, Deserialize)]
struct Valued {
    data: Data,
}

#[derive(Debug, Deserialize)]
struct Data {
    value: String,
}

/// Makes `changes` where the watch cannot see them, so that only a relist does.
async fn in_a_gap(rig: &Rig, maps: &Informer<ConfigMap>, changes: impl Future<Output = ()>) {
    let (open, relists) = (rig.open_watches().await, maps.status().relists);
    open.freeze();
    changes.await;
    open.expire();
    eventually("a relist", || async { maps.status().relists > relists }).await;
}

#[tokio::test]
async fn a_relist_tells_every_subscriber_exactly_what_changed_in_the_gap() {
    let rig = Rig::new().await;
    for name in ["changed", "deleted", "reborn", "same"] {
        rig.put(name, "1").await;
    }
    let maps = synced(rig.maps()).await;
    let (mut first, mut second, mut slow) = (maps.subscribe(), maps.subscribe(), maps.subscribe());
    assert_eq!(waiting(&mut first), waiting(&mut second));

    in_a_gap(&rig, &maps, async {
        rig.delete("deleted").await;
        rig.delete("reborn").await;
        for name in ["changed", "new", "reborn"] {
            rig.put(name, "2").await;
        }
    })
    .await;
    let gap = ["changed=1>2", "-deleted=1", "+new=2", "-reborn=1", "+reborn=2"];
    assert_eq!([waiting(&mut first), waiting(&mut second)], [gap, gap]);
    let merged = [
        "+changed=2",
        "+deleted=1",
        "-deleted=1",
        "+new=2",
        "+reborn=1",
        "-reborn=1",
        "+reborn=2",
        "+same=1",
    ];
    assert_eq!(waiting(&mut slow), merged);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn readers_see_a_relist_whole_in_lists_and_indexes() {
    let rig = Rig::with(|cluster| cluster.page_size(3)).await;
    let put_all = async |value: &str| {
        for n in 0..20 {
            rig.put(&n.to_string(), value).await;
        }
    };
    put_all("old").await;
    let maps = synced(rig.maps()).await;
    let (read, by_value) = (maps.clone(), maps.view().index(|map: Valued| [map.data.value]));
    let reader = tokio::task::spawn_blocking(move || {
        loop {
            let old = by_value.peek("old").len();
            let new = read
                .peek_all()
                .unwrap()
                .decode()
                .unwrap()
                .iter()
                .filter(|map| value_of(map) == "new")
                .count();
            assert!([0, 20].contains(&old) && [0, 20].contains(&new), "{old} old, {new} new");
            if old == 0 {
                return by_value.peek("new").len();
            }
        }
    });
    in_a_gap(&rig, &maps, put_all("new")).await;
    assert_eq!(reader.await.unwrap(), 20);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_late_subscriber_misses_nothing_and_the_cache_is_never_behind_its_event() {
    let rig = Rig::new().await;
    let maps = synced(rig.maps()).await;
    let writes = async {
        for n in 0..30 {
            rig.put(&format!("{n:02}"), "1").await;
        }
    };
    let subscriber = async {
        eventually("some objects", || async { maps.status().objects >= 5 }).await;
        let (mut events, mut heard) = (maps.subscribe(), Vec::new());
        while heard.len() < 30 {
            let event = next(&mut events).await;
            assert!(contents(&maps).contains(&event[1..]));
            heard.push(event);
        }
        heard.sort();
        assert_eq!(heard, (0..30).map(|n| format!("+{n:02}=1")).collect::<Vec<_>>());
    };
    tokio::join!(writes, subscriber);
}

#[tokio::test]
async fn a_stalled_subscriber_holds_up_neither_pages_nor_others_and_gets_its_events_merged() {
    let rig = Rig::with(|cluster| cluster.page_size(2)).await;
    for name in ["a", "b", "c"] {
        rig.put(name, "0").await;
    }
    let maps = rig.maps().informer().unwrap();
    let (mut stalled, mut lively) = (maps.subscribe(), maps.subscribe());
    shows(&maps, "a=0 b=0 c=0").await;
    waiting(&mut lively);
    for n in 1..=3 {
        rig.put("a", &n.to_string()).await;
        assert_eq!(next(&mut lively).await, format!("a={}>{n}", n - 1));
    }
    assert_eq!(waiting(&mut stalled), ["+a=3", "+b=0", "+c=0"]);
}

#[tokio::test]
async fn an_object_that_enters_or_leaves_a_filter_is_added_or_deleted() {
    let rig = Rig::new().await;
    let mut events =
        synced(rig.maps()).await.subscribe().only(|map| value_of(&map.decode().unwrap()).starts_with("in"));
    rig.put("a", "out").await;
    for (value, event) in [("in", "+a=in"), ("inside", "a=in>inside"), ("out", "-a=out")] {
        rig.put("a", value).await;
        assert_eq!(next(&mut events).await, event);
    }
    rig.delete("a").await;
    rig.put("b", "in").await;
    assert_eq!(next(&mut events).await, "+b=in");
}

#[tokio::test]
async fn every_view_shares_one_watch_which_stops_with_its_last_handle() {
    let rig = Rig::new().await;
    rig.put("a", "1").await;
    let (whole, view) = tokio::join!(
        synced(rig.maps().labels("test,!x")),
        synced(rig.maps().labels("!x, test").view::<Valued>())
    );
    assert_eq!(view.get(&rig.key("a")).await.unwrap().unwrap().data.value, "1");
    assert_eq!((rig.open_watches().await.count(), rig.proxy.count(&lists())), (1, 1));

    drop((whole, view));
    eventually("the watch to close", || async { rig.proxy.watches(&watches()).count() == 0 }).await;
    let again = synced(rig.maps()).await;
    let mut events = again.subscribe();
    waiting(&mut events);
    let manager = Manager::builder("stops", &rig.cluster).election(None).build().unwrap();
    manager.run_until(async {}).await.unwrap();
    assert!(events.recv().await.is_none());
    for error in [rig.maps().informer().unwrap_err(), again.list().await.unwrap_err()] {
        assert!(matches!(error.kind(), ErrorKind::Stopped));
    }
}

#[tokio::test]
async fn indexes_follow_changes_whenever_they_were_added() {
    let rig = Rig::new().await;
    rig.put("a", "x y").await;
    let maps = rig.maps().view::<Valued>().informer().unwrap();
    let words = |map: Valued| map.data.value.split(' ').map(str::to_owned).collect::<Vec<_>>();
    let early = maps.index(words);
    early.get("x").await.unwrap();
    let late = maps.index(words);

    let writer = rig.cluster.writer_without_lease();
    writer.apply(&rig.map("b", "y")).await.unwrap();
    writer.apply(&rig.map("c", "y z")).await.unwrap();
    writer.apply(&rig.map("a", "y z")).await.unwrap();
    writer.of::<ConfigMap>().delete(&rig.key("c")).await.unwrap();
    for index in [early, late] {
        let names = async |word| index.get(word).await.unwrap().keys().map(Key::name).collect::<String>();
        assert_eq!([names("x").await, names("y").await, names("z").await], ["", "ab", "a"]);
    }
}

#[tokio::test]
async fn selectors_apply_on_the_server_and_on_cached_bytes() {
    let rig = Rig::new().await;
    for name in ["a", "b", "c"] {
        rig.put(name, "1").await;
    }
    rig.merge::<ConfigMap>("b", json!({"metadata": {"labels": {"tier": "web"}}})).await;
    let maps = synced(rig.maps().field_not("metadata.name", "c")).await;
    assert_eq!(contents(&maps), "a=1 b=1");
    let web = maps.list().await.unwrap().matching(&"tier in (web)".parse().unwrap());
    assert_eq!(
        (web.keys().collect::<Vec<_>>(), web[0].label("tier")),
        (vec![&rig.key("b")], Some("web".to_owned()))
    );
    assert!(rig.maps().labels("tier").get(&rig.key("a")).await.unwrap().is_none());
}

#[tokio::test]
async fn a_metadata_only_watch_holds_nothing_else() {
    let rig = Rig::new().await;
    rig.put("a", "1").await;
    let maps = synced(rig.cluster.select::<PartialObjectMeta<ConfigMap>>().namespace(&rig.namespace)).await;
    rig.cluster.writer_without_lease().apply(&rig.map("b", "1")).await.unwrap();
    for name in ["a", "b"] {
        assert_eq!(maps.get(&rig.key(name)).await.unwrap().unwrap().metadata.labels.unwrap()["test"], "yes");
        assert_eq!(maps.view::<Value>().get(&rig.key(name)).await.unwrap().unwrap().get("data"), None);
    }
}

#[tokio::test]
async fn managed_fields_are_dropped_until_a_reader_asks_for_them() {
    let rig = Rig::new().await;
    let (stored, key) = (rig.put("a", "1").await, rig.key("a"));
    let plain = synced(rig.maps()).await;
    assert_eq!(plain.get(&key).await.unwrap().unwrap().metadata.managed_fields, None);
    let asking = rig.maps().with_managed_fields().informer().unwrap();
    assert_eq!(asking.get(&key).await.unwrap(), Some(stored));
    assert_eq!((rig.proxy.count(&lists()), rig.cluster.informer_statuses().len()), (2, 1));
}

#[tokio::test]
async fn the_reply_to_a_write_has_managed_fields_only_if_asked() {
    let rig = Rig::new().await;
    let maps = rig.cluster.writer_without_lease().of::<ConfigMap>();
    assert_eq!(maps.create(&rig.map("a", "1")).await.unwrap().metadata.managed_fields, None);
    let asked = maps.with_managed_fields().create(&rig.map("b", "1")).await.unwrap();
    assert!(asked.metadata.managed_fields.is_some());
}

#[tokio::test]
async fn a_shared_copy_is_decoded_once_for_each_version_and_type() {
    let rig = Rig::new().await;
    rig.put("a", "1").await;
    let maps = synced(rig.maps()).await;
    let cached = || maps.peek(&rig.key("a")).unwrap().unwrap();
    let (whole, view) = (cached().shared().unwrap(), cached().view::<Valued>().shared().unwrap());
    assert!(
        Arc::ptr_eq(&whole, &cached().shared().unwrap())
            && Arc::ptr_eq(&view, &cached().view().shared().unwrap())
    );
    rig.put("a", "2").await;
    shows(&maps, "a=2").await;
    assert_eq!((value_of(&cached().shared().unwrap()), Arc::strong_count(&whole)), ("2".to_owned(), 1));
}
