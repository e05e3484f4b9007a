//! Getting a complete list: streamed where the server can, and by pages where it cannot.

use std::time::Duration;

use serde_json::{Value, json};
use trimtab_testkit::{After, ErrorReply, Fault, Match, Verb, eventually, missing_part};

use crate::support::{Rig, contents, lists, next, shows, synced, waiting, watches};

fn streams() -> Match {
    watches().param("sendInitialEvents")
}

fn later_pages() -> Match {
    lists().param("continue")
}

/// A rig that streams, with the objects a, b and c, if the server can.
async fn streaming() -> Option<Rig> {
    let rig =
        Rig::with(|cluster| cluster.streaming_lists(true).request_timeout(Duration::from_secs(3))).await;
    if !rig.plane.supports_streaming_lists() {
        missing_part("an etcd that serves streaming lists");
        return None;
    }
    fill(&rig, "abc").await;
    Some(rig)
}

async fn paging(names: &str) -> Rig {
    let rig = Rig::with(|cluster| cluster.page_size(2)).await;
    fill(&rig, names).await;
    rig
}

async fn fill(rig: &Rig, names: &str) {
    for name in names.chars() {
        rig.put(&name.to_string(), "1").await;
    }
}

#[tokio::test]
async fn a_streaming_list_goes_on_as_a_watch_and_resumes_without_initial_events() {
    let Some(rig) = streaming().await else { return };
    let maps = synced(rig.maps()).await;
    assert_eq!(contents(&maps), "a=1 b=1 c=1");
    rig.put("a", "2").await;
    shows(&maps, "a=2 b=1 c=1").await;
    rig.open_watches().await.end();
    eventually("a second watch", || async { rig.proxy.count(&watches()) == 2 }).await;

    let sent = rig.proxy.requests(&watches());
    let asked = |n: usize| {
        ["sendInitialEvents", "resourceVersionMatch", "allowWatchBookmarks"].map(|name| sent[n].param(name))
    };
    assert_eq!(
        [asked(0), asked(1)],
        [[Some("true"), Some("NotOlderThan"), Some("true")], [None, None, Some("true")]]
    );
    assert_eq!((sent[0].param("resourceVersion"), rig.proxy.count(&lists())), (None, 0));
}

#[tokio::test]
async fn a_stream_that_breaks_early_is_discarded_and_never_resumed_from_an_item() {
    let Some(rig) = streaming().await else { return };
    rig.proxy.inject(&streams(), Fault::hang_after(After::Events(3)).times(1));
    let maps = rig.maps().informer().unwrap();
    let mut events = maps.subscribe();
    let open = rig.open_watches().await;
    rig.delete("a").await;
    open.cut();
    shows(&maps, "b=1 c=1").await;
    assert_eq!(waiting(&mut events), ["+b=1", "+c=1"]);
    assert!(rig.proxy.requests(&watches()).iter().all(|watch| watch.param("resourceVersion").is_none()));
}

#[tokio::test]
async fn a_bookmark_without_the_end_marker_publishes_nothing_and_silence_brings_the_fallback() {
    let Some(rig) = streaming().await else { return };
    let unmark = |event: &mut Value| match event["type"].as_str() {
        Some("BOOKMARK") => {
            event["object"]["metadata"]["annotations"] = json!({"k8s.io/initial-events-end": "false"});
        }
        _ => event["object"]["data"]["value"] = "from the stream".into(),
    };
    rig.proxy.inject(&streams(), Fault::rewrite_json(unmark));
    assert_eq!(contents(&synced(rig.maps()).await), "a=1 b=1 c=1");
    assert_eq!((rig.proxy.count(&streams()), rig.proxy.count(&lists())), (1, 1));
}

#[tokio::test]
async fn a_refused_stream_falls_back_to_pages_but_a_throttled_one_is_tried_again() {
    for (fault, paged) in [
        (Fault::status(422), 1),
        (Fault::error_event(500), 1),
        (Fault::status(429), 0),
        (Fault::drop_request(), 0),
    ] {
        let Some(rig) = streaming().await else { return };
        rig.proxy.inject(&streams(), fault.times(3));
        assert_eq!(contents(&synced(rig.maps()).await), "a=1 b=1 c=1");
        assert_eq!(rig.proxy.count(&lists()), paged);
    }
}

#[tokio::test]
async fn an_empty_page_with_a_token_does_not_end_the_list() {
    let rig = paging("abcde").await;
    rig.proxy.inject(&lists(), Fault::rewrite_json(|page| page["items"] = json!([])).times(1));
    assert_eq!(contents(&synced(rig.maps()).await), "c=1 d=1 e=1");
}

#[tokio::test]
async fn a_server_that_ignores_the_limit_is_believed() {
    let rig = paging("abc").await;
    rig.proxy.inject(&lists(), Fault::rewrite_request(|request| drop(request.query.remove("limit"))));
    assert_eq!(
        (contents(&synced(rig.maps()).await), rig.proxy.count(&lists())),
        ("a=1 b=1 c=1".to_owned(), 1)
    );
}

#[tokio::test]
async fn an_expired_token_restarts_the_list_and_the_replacement_token_is_not_used() {
    let rig = paging("abc").await;
    let expired =
        json!({"kind": "Status", "status": "Failure", "code": 410, "metadata": {"continue": "inconsistent"}});
    rig.proxy.inject(&later_pages(), Fault::raw(410, "application/json", expired.to_string()).times(1));
    assert_eq!(contents(&synced(rig.maps()).await), "a=1 b=1 c=1");
    let continued: Vec<_> =
        rig.proxy.requests(&lists()).iter().map(|list| list.param("continue").is_some()).collect();
    assert_eq!(continued, [false, true, false, true]);
}

#[tokio::test]
async fn tokens_that_keep_expiring_bring_one_unpaged_list() {
    let rig = paging("abc").await;
    rig.proxy.inject(&later_pages(), Fault::status(410));
    assert_eq!(contents(&synced(rig.maps()).await), "a=1 b=1 c=1");
    assert_eq!(rig.proxy.requests(&lists()).last().unwrap().param("limit"), None);
    assert_eq!(rig.maps().list().await.unwrap().len(), 3);
}

#[tokio::test]
async fn a_relist_that_fails_midway_changes_nothing() {
    for fault in [Fault::status(ErrorReply::new(500)), Fault::end_after(After::Bytes(100))] {
        let rig = paging("abcde").await;
        let maps = synced(rig.maps()).await;
        let mut events = maps.subscribe();
        waiting(&mut events);
        let open = rig.open_watches().await;
        let failing = rig.proxy.inject(&later_pages(), fault);
        open.freeze();
        rig.delete("a").await;
        open.expire();
        eventually("two failed relists", || async { failing.hits() >= 2 }).await;
        assert_eq!((contents(&maps), waiting(&mut events)), ("a=1 b=1 c=1 d=1 e=1".to_owned(), vec![]));
        failing.remove();
        assert_eq!(next(&mut events).await, "-a=1");
    }
}

#[tokio::test]
async fn a_field_that_the_schema_table_lacks_brings_json() {
    let rig = paging("a").await;
    // A ConfigMapList whose one item has the field number 99.
    let list = b"k8s\0\x0a\x13\x0a\x02v1\x12\x0dConfigMapList\x12\x0f\x0a\x03\x12\x011\x12\x08\x0a\x03\x0a\x01x\x98\x06\x01";
    let wants_protobuf = lists().when(|list| list.header("accept").unwrap().contains("protobuf"));
    let upgraded =
        rig.proxy.inject(&wants_protobuf, Fault::raw(200, "application/vnd.kubernetes.protobuf", &list[..]));
    assert_eq!((contents(&synced(rig.maps()).await), upgraded.hits()), ("a=1".to_owned(), 1));
    assert_eq!(rig.maps().list().await.unwrap().keys().collect::<Vec<_>>(), [&rig.key("a")]);
}

#[tokio::test]
async fn protobuf_is_asked_for_only_from_a_server_that_the_table_covers() {
    for newer in [false, true] {
        let rig = paging("a").await;
        let report = move |version: &mut Value| version["minor"] = if newer { "99" } else { "34+" }.into();
        rig.proxy
            .inject(&Match::any().when(|request| request.path == "/version"), Fault::rewrite_json(report));
        let _informers = (synced(rig.maps()).await, rig.widgets().await);
        let protobuf = |resource| {
            let sent = rig.proxy.requests(&Match::verb(Verb::List).resource(resource));
            sent[0].header("accept").unwrap().contains("protobuf")
        };
        assert_eq!((protobuf("configmaps"), protobuf("widgets")), (!newer, false));
    }
}
