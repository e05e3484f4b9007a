//! Keeping a watch going: where it resumes, when it lists again, and how fresh it says it is.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::ResourceExt;
use serde_json::json;
use trimtab::ErrorKind;
use trimtab_testkit::{After, ControlPlane, ErrorReply, Fault, Match, Verb, eventually};

use crate::support::{DEADLINE, Rig, contents, lists, next, put, quick, shows, synced, waiting, watches};

fn versions_watched_from(rig: &Rig) -> Vec<u64> {
    let sent = rig.proxy.requests(&watches());
    sent.iter().map(|request| request.param("resourceVersion").unwrap().parse().unwrap()).collect()
}

fn version(map: &ConfigMap) -> u64 {
    map.resource_version().unwrap().parse().unwrap()
}

#[tokio::test]
async fn a_watch_starts_at_the_version_of_the_list_and_not_of_an_item() {
    let rig = Rig::new().await;
    rig.put("a", "1").await;
    let elsewhere = put(rig.plane, &trimtab::Key::new(&rig.plane.namespace("other").await, "b"), "1").await;
    let _maps = synced(rig.maps()).await;
    rig.open_watches().await;
    assert!(versions_watched_from(&rig)[0] >= version(&elsewhere));
}

#[tokio::test]
async fn an_empty_list_syncs_and_no_list_asks_for_a_version() {
    let rig = Rig::with(|cluster| cluster.page_size(2)).await;
    let maps = synced(rig.maps()).await;
    assert_eq!((maps.status().objects, maps.is_fresh()), (0, true));

    for name in ["a", "b", "c"] {
        rig.put(name, "1").await;
    }
    rig.open_watches().await.expire();
    eventually("a relist", || async { maps.status().relists == 1 }).await;
    let sent = rig.proxy.requests(&lists());
    assert!(sent.iter().any(|list| list.param("continue").is_some()));
    assert!(
        sent.iter()
            .all(|list| list.param("resourceVersion").or(list.param("resourceVersionMatch")).is_none())
    );
}

#[tokio::test]
async fn a_closed_watch_resumes_from_its_last_event_with_no_list_and_no_event() {
    let rig = Rig::new().await;
    rig.proxy.inject(&watches(), Fault::drop_bookmarks());
    let mut events = synced(rig.maps()).await.subscribe();
    let last = rig.put("a", "1").await;
    assert_eq!(next(&mut events).await, "+a=1");

    rig.open_watches().await.end();
    eventually("a second watch", || async { rig.proxy.count(&watches()) == 2 }).await;
    rig.put("b", "1").await;
    assert_eq!(next(&mut events).await, "+b=1");
    assert_eq!(
        (versions_watched_from(&rig)[1], rig.proxy.count(&Match::verb(Verb::List))),
        (version(&last), 1)
    );
}

#[tokio::test]
async fn a_bookmark_moves_the_version_and_touches_no_object() {
    let rig = Rig::new().await;
    let to_bookmark = |event: &mut serde_json::Value| {
        if event["object"]["metadata"]["name"] == "mark" {
            let metadata = json!({"resourceVersion": event["object"]["metadata"]["resourceVersion"]});
            *event = json!({"type": "BOOKMARK", "object": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}});
        }
    };
    rig.proxy.inject(&watches(), Fault::drop_bookmarks());
    rig.proxy.inject(&watches(), Fault::rewrite_json(to_bookmark));
    let maps = synced(rig.maps()).await;
    let mut events = maps.subscribe();

    // The read waits for our write's version, which only the bookmark brings.
    let mark = rig.cluster.writer_without_lease().apply(&rig.map("mark", "1")).await.unwrap();
    assert!(maps.list().await.unwrap().is_empty() && waiting(&mut events).is_empty());
    rig.open_watches().await.end();
    eventually("a second watch", || async { rig.proxy.count(&watches()) == 2 }).await;
    assert_eq!(versions_watched_from(&rig)[1], version(&mark));
}

#[tokio::test]
async fn an_error_event_counts_as_the_http_error_of_its_code() {
    let rig = Rig::new().await;
    rig.proxy.inject(&watches(), Fault::error_event(ErrorReply::new(500).message("etcd is on fire")));
    let maps = synced(rig.maps()).await;
    let error = eventually("an error", || async { maps.status().error }).await;
    assert_eq!((error.code(), &*error.status().unwrap().message), (Some(500), "etcd is on fire"));

    rig.proxy.heal();
    eventually("the error to clear", || async { maps.status().error.is_none() }).await;
    assert_eq!(maps.status().relists, 0);
}

#[tokio::test]
async fn a_404_from_a_proxy_that_has_lost_its_route_deletes_nothing() {
    let rig = Rig::new().await;
    rig.put("a", "1").await;
    let maps = synced(rig.maps().optional()).await;
    let open = rig.open_watches().await;
    rig.proxy.inject(&Match::any(), Fault::raw(404, "text/plain", "default backend - 404"));
    open.end();
    eventually("an error", || async { maps.status().error }).await;
    assert_eq!((contents(&maps), maps.status().absent), ("a=1".to_owned(), false));
    rig.proxy.heal();
    rig.put("a", "2").await;
    shows(&maps, "a=2").await;
}

#[tokio::test]
async fn asks_to_catch_up_let_a_slow_list_finish() {
    let rig = Rig::new().await;
    let slow = rig.proxy.inject(&lists(), Fault::delay(Duration::from_secs(1)));
    let maps = rig.maps().informer().unwrap();
    eventually("the list to begin", || async { slow.hits() > 0 }).await;
    let hurry = async || {
        let asked = maps.catch_up(Duration::from_millis(10)).await;
        asked.is_ok() || maps.status().synced
    };
    eventually("the list to end", hurry).await;
    maps.catch_up(DEADLINE).await.unwrap();
}

#[tokio::test]
async fn a_throttled_list_from_the_server_is_asked_for_again() {
    let rig = Rig::new().await;
    rig.put("a", "1").await;
    let throttled = rig.proxy.inject(&lists(), Fault::status(ErrorReply::new(429).retry_after(1)).times(1));
    assert_eq!((rig.maps().list().await.unwrap().keys().count(), throttled.hits()), (1, 1));
}

#[tokio::test]
async fn split_events_are_reassembled_and_a_cut_one_is_fetched_again() {
    for protobuf in [true, false] {
        let rig = Rig::with(|cluster| cluster.protobuf(protobuf)).await;
        rig.proxy.inject(&Match::any(), Fault::rechunk(7));
        // The first event fits, and the second does not.
        rig.proxy.inject(&watches(), Fault::end_after(After::Bytes(1500)).times(1));
        let mut events = synced(rig.maps()).await.subscribe();
        let (whole, long) = (rig.put("a", "1").await, "x".repeat(2000));
        rig.put("b", &long).await;
        assert_eq!(
            [next(&mut events).await, next(&mut events).await],
            ["+a=1".to_owned(), format!("+b={long}")]
        );
        assert_eq!((versions_watched_from(&rig)[1], rig.proxy.count(&lists())), (version(&whole), 1));
    }
}

#[tokio::test]
async fn an_error_page_is_one_error_with_its_code_and_never_an_event() {
    let event = "{\"type\": \"ADDED\",\n \"object\": {\"metadata\": {\"name\": \"ghost\"}}}\n";
    for (content_type, body) in
        [("text/html", "<html>\n<h1>Bad Gateway</h1>\n</html>"), ("application/json", event)]
    {
        let rig = Rig::new().await;
        rig.proxy.inject(&watches(), Fault::raw(502, content_type, body));
        let maps = synced(rig.maps()).await;
        let error = eventually("an error", || async { maps.status().error }).await;
        assert_eq!(
            (error.code(), error.to_string().lines().count(), maps.status().objects),
            (Some(502), 1, 0)
        );
    }
}

#[tokio::test]
async fn a_failing_watch_does_not_delay_another() {
    let rig = Rig::new().await;
    rig.proxy.inject(&Match::any().resource("secrets"), Fault::hang());
    let secrets = rig.cluster.select::<Secret>().namespace(&rig.namespace).informer().unwrap();
    let maps = synced(rig.maps()).await;
    rig.put("a", "1").await;
    shows(&maps, "a=1").await;
    assert!(matches!(secrets.peek_all().unwrap_err().kind(), ErrorKind::NotSynced(None)));
}

#[tokio::test]
async fn a_version_that_the_server_cannot_serve_brings_a_relist_and_the_old_cache_serves_meanwhile() {
    let too_large = ErrorReply::new(504).reason("Timeout");
    let refusals = [
        Fault::error_event(410),
        Fault::status(410),
        Fault::error_event(too_large.clone().cause("ResourceVersionTooLarge", "")),
        Fault::status(too_large.message("Timeout: Too large resource version: 9, current: 1")),
    ];
    for refusal in refusals {
        let rig = Rig::new().await;
        rig.put("a", "1").await;
        let maps = synced(rig.maps()).await;
        let open = rig.open_watches().await;
        let held = rig.proxy.inject(&lists(), Fault::status(503));
        rig.proxy.inject(&watches(), refusal.times(1));
        open.end();
        eventually("a relist", || async { held.hits() > 0 }).await;
        rig.put("a", "2").await;
        assert_eq!(contents(&maps), "a=1");
        held.remove();
        shows(&maps, "a=2").await;
    }
}

#[tokio::test]
async fn a_throttled_watch_waits_and_resumes_where_it_was() {
    let rig = Rig::new().await;
    rig.proxy.inject(&watches(), Fault::status(ErrorReply::new(429).retry_after(1)).times(1));
    let maps = synced(rig.maps()).await;
    rig.put("a", "1").await;
    shows(&maps, "a=1").await;
    let (sent, from) = (rig.proxy.requests(&watches()), versions_watched_from(&rig));
    assert!(sent[1].time - sent[0].time >= Duration::from_secs(1));
    assert_eq!((from[1], rig.proxy.count(&Match::verb(Verb::List))), (from[0], 1));
}

#[tokio::test]
async fn versions_that_are_not_numbers_are_only_passed_back() {
    let rig = Rig::new().await;
    let disguise = |reply: &mut serde_json::Value| {
        for path in ["/metadata/resourceVersion", "/object/metadata/resourceVersion"] {
            if let Some(version) = reply.pointer_mut(path) {
                *version = format!("v{}", version.as_str().unwrap()).into();
            }
        }
    };
    let reveal = |request: &mut trimtab_testkit::Request| {
        if let Some(version) = request.query.get_mut("resourceVersion") {
            *version = version.strip_prefix('v').unwrap().to_owned();
        }
    };
    rig.proxy.inject(&Match::any(), Fault::rewrite_json(disguise));
    rig.proxy.inject(&watches(), Fault::rewrite_request(reveal));
    let maps = synced(rig.maps()).await;
    rig.cluster.writer_without_lease().apply(&rig.map("a", "1")).await.unwrap();
    maps.settle().await.unwrap();
    rig.open_watches().await.cut();
    rig.put("b", "1").await;
    shows(&maps, "a=1 b=1").await;
    assert_eq!(maps.status().relists, 0);
}

#[tokio::test]
async fn a_restored_server_is_listed_again_and_writes_that_it_lost_are_not_waited_for() {
    // To the client, a server whose versions drop from the billions is one that was restored.
    const BILLION: u64 = 1_000_000_000;
    let rig = Rig::new().await;
    let inflate = |reply: &mut serde_json::Value| {
        if let Some(version) = reply.pointer_mut("/metadata/resourceVersion") {
            *version = (version.as_str().unwrap().parse::<u64>().unwrap() + BILLION).to_string().into();
        }
    };
    rig.proxy.inject(&Match::any(), Fault::rewrite_json(inflate));
    rig.proxy.inject(&watches(), Fault::hang());
    let maps = synced(rig.maps()).await;
    rig.cluster.writer_without_lease().apply(&rig.map("lost", "1")).await.unwrap();
    rig.delete("lost").await;
    rig.put("kept", "1").await;

    eventually("a watch", || async { rig.proxy.count(&watches()) > 0 }).await;
    rig.proxy.refuse_connections();
    eventually("the outage to be seen", || async { maps.status().error }).await;
    rig.proxy.heal();
    shows(&maps, "kept=1").await;
    assert_eq!((maps.list().await.unwrap().len(), maps.status().relists), (1, 1));
}

#[tokio::test]
async fn a_quiet_watch_stays_fresh_without_bookmarks_or_lists() {
    let rig = Rig::with(|cluster| cluster.stale_after(Duration::from_secs(6))).await;
    rig.proxy.inject(&watches(), Fault::drop_bookmarks());
    let maps = synced(rig.maps()).await;
    eventually("more than the stale age of silence", || async {
        assert!(maps.is_fresh(), "{:?}", maps.status());
        rig.proxy.requests(&watches())[..]
            .first()
            .is_some_and(|first| first.time.elapsed() > Duration::from_secs(7))
    })
    .await;
    assert_eq!(rig.proxy.count(&Match::verb(Verb::List)), 1);
}

#[tokio::test]
async fn age_covers_the_whole_outage_and_ends_only_once_the_backlog_is_in() {
    let rig = Rig::with(|cluster| cluster.stale_after(Duration::from_secs(3))).await;
    let maps = synced(rig.maps()).await;
    rig.proxy.refuse_connections();
    let down = tokio::time::Instant::now();
    rig.put("a", "1").await;
    eventually("staleness", || async { !maps.is_fresh() }).await;
    let (outage, status) = (down.elapsed(), maps.status());
    assert!(status.stale && status.synced && status.age.unwrap() >= outage, "{status:?}");
    assert!(status.error.unwrap().to_string().starts_with("watch configmaps in namespace"));

    rig.proxy.heal();
    eventually("freshness", || async { maps.is_fresh() }).await;
    assert_eq!(contents(&maps), "a=1");
}

#[tokio::test]
async fn informers_and_writers_outlive_a_restart_of_the_api_server() {
    let plane =
        ControlPlane::builder().controller_manager(false).streaming_lists(false).start().await.unwrap();
    // This server refuses streaming lists, so it also shows the fallback on a real refusal.
    let cluster = quick(plane.config()).streaming_lists(true).build().unwrap();
    let maps = cluster.select::<ConfigMap>().labels("test").informer().unwrap();
    maps.wait_synced(DEADLINE).await.unwrap();
    plane.restart_apiserver().await;
    let map = crate::support::config_map(&trimtab::Key::new("default", "a"), "1");
    eventually("a write", || async { cluster.writer_without_lease().apply(&map).await }).await;
    shows(&maps, "a=1").await;
}
