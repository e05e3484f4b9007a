//! Each fault of the proxy, as a client sees it.

use std::{pin::pin, time::Duration};

use futures::future::join_all;
use kube::{
    Client,
    api::{DeleteParams, ListParams, Patch, PatchParams},
};
use serde_json::{Value, json};
use trimtab_testkit::{After, Chaos, ControlPlane, ErrorReply, Fault, FaultProxy, Match, Verb, eventually};

use crate::{
    code, create,
    plane::who_is,
    rig::{JSON, PROTOBUF, Raw, Rig, soon, stays_pending},
};

#[tokio::test]
async fn the_log_has_each_request_and_its_outcome() {
    let Rig { proxy, proxied, namespace, raw, .. } = Rig::new().await;
    let made = create(&proxied, "c").await.unwrap();
    proxied.replace("c", &kube::api::PostParams::default(), &made).await.unwrap();
    proxied.patch("c", &PatchParams::default(), &Patch::Merge(json!({"data": {"k": "v"}}))).await.unwrap();
    proxied.list(&ListParams::default().labels("x=y")).await.unwrap();
    proxied.delete("c", &DeleteParams::default()).await.unwrap();
    assert_eq!(code(proxied.get("c").await), 404);
    raw.watch().await;

    let log = proxy.requests(&Match::any().resource("configmaps").namespace(&namespace));
    let seen: Vec<_> =
        log.iter().map(|it| format!("{:?} {} {}", it.verb, it.name, it.status.unwrap())).collect();
    assert_eq!(
        seen,
        [
            "Create  201",
            "Update c 200",
            "Patch c 200",
            "List  200",
            "Delete c 200",
            "Get c 404",
            "Watch  200"
        ]
    );
    assert_eq!(log[2].body, r#"{"data":{"k":"v"}}"#);
    assert_eq!(log[3].param("labelSelector"), Some("x=y"));
    assert_eq!(log[6].header("accept"), Some(JSON));
    assert_eq!((log[0].version, log[6].version), (http::Version::HTTP_11, http::Version::HTTP_2));
    assert_ne!(log[0].connection, log[6].connection);
    assert_eq!(proxy.count(&Match::writes()), 4);
    assert_eq!(proxy.count(&Match::any().param("labelSelector")), 1);
    proxy.clear_log();
    assert_eq!(proxy.count(&Match::any()), 0);
}

#[tokio::test]
async fn the_proxy_lends_its_identity_only_to_its_own_client() {
    let plane = ControlPlane::shared().await;
    let proxy = FaultProxy::start(plane.config_for("ada", &[])).await.unwrap();
    assert_eq!(who_is(proxy.config()).await.0, "ada");

    let mut config = proxy.config();
    config.auth_info.token = Some("wrong".into());
    assert_eq!(code(Client::try_from(config.clone()).unwrap().list_api_groups().await), 401);
    let logged = proxy.requests(&Match::any()).pop().unwrap();
    assert_eq!(logged.header("authorization"), Some("Bearer wrong"));
    assert_eq!(format!("{logged:?}"), "Get /apis -> 401");

    config.auth_info = kube::config::AuthInfo::default();
    let refusal = Client::try_from(config).unwrap().list_api_groups().await.unwrap_err();
    assert!(refusal.to_string().contains("system:anonymous"), "{refusal}");
}

#[tokio::test]
async fn rules_skip_count_queue_up_and_can_be_removed() {
    let Rig { proxy, proxied, .. } = Rig::new().await;
    let gets = Match::verb(Verb::Get).name("a");
    let throttle = proxy.inject(&gets, Fault::status(429).skip(1).times(2));
    let mut codes = vec![code(proxied.get("a").await)];
    let fail = proxy.inject(&gets, Fault::status(500));
    for name in ["a", "b", "a", "a"] {
        codes.push(code(proxied.get(name).await));
    }
    fail.remove();
    codes.push(code(proxied.get("a").await));
    assert_eq!(codes, [200, 429, 200, 429, 500, 200]);
    assert_eq!((throttle.hits(), fail.hits()), (2, 1));
}

/// What the server says to a list and to a streaming list from the future is the model.
#[tokio::test]
async fn injected_failures_equal_the_servers_own() {
    // A plane that nothing writes to, since the server's messages hold the current version.
    let plane = ControlPlane::builder().controller_manager(false).start().await.unwrap();
    if !plane.supports_streaming_lists() {
        return trimtab_testkit::missing_part("an etcd that can serve streaming lists");
    }
    let proxy = FaultProxy::start(plane.config()).await.unwrap();
    let raw = Raw::new(&proxy.config(), "default", true);
    let stream =
        "?watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&resourceVersion=999999999";
    for (query, is_event) in [("?resourceVersion=999999999", false), (stream, true)] {
        let (json, protobuf, status) = eventually("the same failure in both encodings", || async {
            let (json, protobuf) = tokio::join!(raw.try_get(query, JSON), raw.try_get(query, PROTOBUF));
            let (json, mut protobuf) = (json.unwrap().json().await, protobuf.unwrap());
            let status = if is_event { json["object"].clone() } else { json.clone() };
            let text = String::from_utf8_lossy(protobuf.finish().await.unwrap()).into_owned();
            text.contains(status["message"].as_str().unwrap()).then_some((json, protobuf, status))
        })
        .await;
        let mut failure = ErrorReply::new(status["code"].as_u64().unwrap().try_into().unwrap())
            .message(status["message"].as_str().unwrap());
        if status["code"] == 504 {
            failure = failure.cause("ResourceVersionTooLarge", "Too large resource version").retry_after(1);
        }
        let fault = if is_event { Fault::error_event(failure) } else { Fault::status(failure) };
        let rule = proxy.inject(&Match::any(), fault);
        assert_eq!(raw.get(query).await.json().await, json);
        let mut injected = raw.try_get(query, PROTOBUF).await.unwrap();
        assert_eq!(injected.finish().await.unwrap(), protobuf.bytes);
        assert_eq!(injected.code, protobuf.code);
        for name in ["content-type", "retry-after"] {
            assert_eq!(injected.headers.get(name), protobuf.headers.get(name));
        }
        assert_eq!(rule.hits(), 2);
        rule.remove();
    }
}

#[tokio::test]
async fn an_answer_can_be_html_or_json_whatever_was_asked_for() {
    let Rig { proxy, raw, .. } = Rig::new().await;
    proxy.inject(&Match::any(), Fault::header("warning", "299 - \"old\""));
    proxy.inject(&Match::verb(Verb::List), Fault::raw(502, "text/html", "<h1>Bad gateway</h1>"));
    proxy.inject(&Match::verb(Verb::Watch), Fault::json_error_event(ErrorReply::new(500).reason("Odd")));
    let mut page = raw.get("").await;
    assert_eq!((page.code, &page.headers["content-type"]), (502, &"text/html".parse().unwrap()));
    assert_eq!(page.finish().await.unwrap(), b"<h1>Bad gateway</h1>");
    let mut watch = raw.try_get("?watch=1", PROTOBUF).await.unwrap();
    assert_eq!(watch.headers["content-type"], JSON);
    assert_eq!(watch.json().await["object"]["reason"], "Odd");
    assert_eq!(raw.get("/a").await.headers["warning"], "299 - \"old\"");
}

#[tokio::test]
async fn a_hung_or_dropped_write_never_lands_and_a_lost_reply_does() {
    let Rig { proxy, direct, proxied, .. } = Rig::new().await;
    for fault in [Fault::drop_request(), Fault::hang()] {
        proxy.inject(&Match::writes(), fault.times(1));
    }
    assert!(matches!(create(&proxied, "dropped").await, Err(kube::Error::Service(_))));
    let mut hung = pin!(create(&proxied, "hung"));
    while proxy.count(&Match::writes()) < 2 {
        assert!(stays_pending(&mut hung).await);
    }
    proxy.heal();
    assert!(soon(hung).await.is_err());
    proxy.inject(&Match::writes(), Fault::lose_reply());
    assert!(matches!(create(&proxied, "lost").await, Err(kube::Error::Service(_))));
    let codes =
        join_all(["dropped", "hung", "lost"].map(|name| async { code(direct.get(name).await) })).await;
    assert_eq!(codes, [404, 404, 200]);
}

#[tokio::test]
async fn a_delayed_reply_comes_after_its_write_has_landed() {
    let Rig { proxy, direct, proxied, .. } = Rig::new().await;
    proxy.inject(&Match::writes(), Fault::delay(Duration::MAX));
    let mut write = tokio::spawn(async move { create(&proxied, "slow").await });
    eventually("the write", || direct.get("slow")).await;
    assert!(stays_pending(&mut write).await);
    proxy.heal();
    soon(write).await.unwrap().unwrap();
}

#[tokio::test]
async fn a_body_stops_at_the_given_byte() {
    let rig = Rig::new().await;
    for raw in rig.both() {
        let whole = raw.get("/a").await.finish().await.unwrap().to_vec();
        for (fault, clean) in
            [(Fault::cut_after(After::Bytes(50)), false), (Fault::end_after(After::Bytes(50)), true)]
        {
            rig.proxy.inject(&Match::any(), fault.times(1));
            let mut reply = raw.get("/a").await;
            assert_eq!(reply.finish().await.is_ok(), clean);
            assert_eq!(reply.bytes, whole[..50]);
        }
        rig.proxy.inject(&Match::any(), Fault::hang_after(After::Bytes(50)));
        let mut reply = raw.get("/a").await;
        assert!(reply.more().await.unwrap() && stays_pending(reply.finish()).await);
        assert_eq!(reply.bytes, whole[..50]);
        rig.proxy.heal();
        assert_eq!(reply.finish().await.unwrap(), whole);
    }
}

#[tokio::test]
async fn a_watch_stops_after_the_given_event_in_either_encoding() {
    let Rig { proxy, raw, .. } = Rig::new().await;
    proxy.inject(&Match::any(), Fault::rechunk(7));
    for (fault, clean) in
        [(Fault::cut_after(After::Events(2)), false), (Fault::end_after(After::Events(2)), true)]
    {
        proxy.inject(&Match::any(), fault.times(2));
        for accept in [JSON, PROTOBUF] {
            let mut watch = raw.try_get("?watch=1", accept).await.unwrap();
            assert_eq!(watch.finish().await.is_ok(), clean);
            assert_eq!(String::from_utf8_lossy(&watch.bytes).matches("ADDED").count(), 2);
            assert_eq!(watch.largest_piece, 7);
        }
    }
}

#[tokio::test]
async fn healing_spares_a_watch_that_was_yet_to_hang() {
    let Rig { proxy, direct, raw, .. } = Rig::new().await;
    proxy.inject(&Match::any(), Fault::hang_after(After::Events(4)));
    let mut watch = raw.watch().await;
    proxy.heal();
    for name in ["c", "d"] {
        create(&direct, name).await.unwrap();
        assert_eq!(watch.event().await["object"]["metadata"]["name"], name);
    }
}

#[tokio::test]
async fn bookmarks_can_be_dropped_in_either_encoding() {
    // The end of a streaming list is the only bookmark that a server is sure to send.
    if !ControlPlane::shared().await.supports_streaming_lists() {
        return trimtab_testkit::missing_part("an etcd that can serve streaming lists");
    }
    let Rig { proxy, direct, raw, .. } = Rig::new().await;
    let query = "?watch=1&sendInitialEvents=true&allowWatchBookmarks=true&resourceVersionMatch=NotOlderThan";
    proxy.inject(&Match::any(), Fault::drop_bookmarks().skip(2));
    let mut watches = Vec::new();
    for accept in [JSON, PROTOBUF, JSON, PROTOBUF] {
        let mut watch = raw.try_get(query, accept).await.unwrap();
        assert!(watch.more().await.unwrap());
        watches.push(watch);
    }
    create(&direct, "after-the-list").await.unwrap();
    let mut had_bookmark = Vec::new();
    for mut watch in watches {
        while !String::from_utf8_lossy(&watch.bytes).contains("after-the-list") {
            assert!(watch.more().await.unwrap());
        }
        had_bookmark.push(String::from_utf8_lossy(&watch.bytes).contains("BOOKMARK"));
    }
    assert_eq!(had_bookmark, [true, true, false, false]);
}

#[tokio::test]
async fn a_request_can_be_rewritten() {
    let Rig { proxy, raw, .. } = Rig::new().await;
    let edit = Fault::rewrite_request(|request| {
        request.query.remove("limit");
        request.headers.insert("accept", JSON.parse().unwrap());
    });
    proxy.inject(&Match::any().param("limit"), edit);
    let list = raw.try_get("?limit=1", PROTOBUF).await.unwrap().json().await;
    assert_eq!(list["items"].as_array().unwrap().len(), 3);
    assert_eq!(proxy.requests(&Match::any())[0].param("limit"), Some("1"));
}

#[tokio::test]
async fn replies_and_events_can_be_rewritten() {
    let Rig { proxy, raw, .. } = Rig::new().await;
    proxy.inject(
        &Match::verb(Verb::List),
        Fault::rewrite_json(|list| list["metadata"]["resourceVersion"] = "x".into()),
    );
    let only_b = |event: &mut Value| match event["object"]["metadata"]["name"].as_str() {
        Some("b") => event["type"] = "DELETED".into(),
        _ => *event = Value::Null,
    };
    proxy.inject(&Match::verb(Verb::Watch), Fault::rewrite_json(only_b));
    assert_eq!(raw.try_get("", PROTOBUF).await.unwrap().json().await["metadata"]["resourceVersion"], "x");
    let event = raw.try_get("?watch=1", PROTOBUF).await.unwrap().event().await;
    assert_eq!((&event["type"], &event["object"]["metadata"]["name"]), (&json!("DELETED"), &json!("b")));
}

#[tokio::test]
async fn open_watches_can_be_cut_ended_and_expired() {
    let rig = Rig::new().await;
    let open = || rig.proxy.watches(&Match::any().resource("configmaps"));
    for raw in rig.both() {
        let mut watch = raw.watch().await;
        assert_eq!((open().count(), rig.proxy.watches(&Match::any().resource("pods")).count()), (1, 0));
        open().cut();
        assert!(watch.finish().await.is_err());

        let mut watch = raw.watch().await;
        open().end();
        assert_eq!(watch.finish().await.unwrap(), b"");

        let mut watch = raw.watch().await;
        open().expire();
        assert_eq!(watch.json().await["object"]["code"], 410);

        drop(raw.watch().await);
        eventually("the abandoned watch to close", || async { open().count() == 0 }).await;
    }
}

#[tokio::test]
#[should_panic(expected = "no such watch is open")]
async fn acting_on_no_watch_fails_the_test() {
    Rig::new().await.proxy.watches(&Match::any()).cut();
}

#[tokio::test]
async fn a_frozen_watch_loses_nothing_and_holds_up_no_other_request() {
    let Rig { proxy, direct, raw, .. } = Rig::new().await;
    let mut watch = raw.watch().await;
    proxy.watches(&Match::any()).freeze();
    create(&direct, "c").await.unwrap();
    assert_eq!(raw.get("/c").await.code, 200);
    assert!(stays_pending(watch.event()).await);
    proxy.watches(&Match::any()).thaw();
    assert_eq!(watch.event().await["object"]["metadata"]["name"], "c");
}

#[tokio::test]
async fn exactly_n_of_many_concurrent_writes_land() {
    let Rig { proxy, direct, proxied, raw, .. } = Rig::new().await;
    let stopped = proxy.stop_after_writes(3, &Match::any());
    assert_eq!(code(create(&proxied, "a").await), 409, "a refused write does not count");
    let writes = (0..8).map(|n| {
        let maps = proxied.clone();
        tokio::spawn(async move { create(&maps, &format!("w{n}")).await.is_ok() })
    });
    let writes: Vec<_> = writes.collect();
    soon(stopped).await;
    assert!(stays_pending(raw.try_get("/a", JSON)).await);
    eventually("all to be sent", || async { proxy.count(&Match::writes()) == 9 }).await;
    proxy.heal();
    let answered = join_all(writes).await.into_iter().filter(|ok| *ok.as_ref().unwrap()).count();
    assert_eq!((answered, direct.list(&ListParams::default()).await.unwrap().items.len()), (2, 3 + 3));
    create(&proxied, "after").await.unwrap();
}

#[tokio::test]
async fn a_pass_may_read_and_write_what_is_excepted() {
    let Rig { proxy, proxied, .. } = Rig::new().await;
    create(&proxied, "before").await.unwrap();
    proxy.assert_no_writes(&Match::any(), proxied.get("before")).await.unwrap();
    proxy.assert_no_writes(&Match::any().except("configmaps"), create(&proxied, "excepted")).await.unwrap();
}

#[tokio::test]
#[should_panic(expected = "/configmaps/a -> 200")]
async fn a_pass_that_writes_fails_and_names_the_write() {
    let Rig { proxy, proxied, .. } = Rig::new().await;
    let _ = proxy
        .assert_no_writes(&Match::any().except("leases"), proxied.delete("a", &DeleteParams::default()))
        .await;
}

#[tokio::test]
async fn chaos_replays_from_its_seed_until_healed() {
    let Rig { proxy, raw, .. } = Rig::new().await;
    let run = async |raw: &Raw| {
        proxy.clear_log();
        for _ in 0..20 {
            let _ = raw.try_get("/a", JSON).await;
        }
        proxy.heal();
        proxy.requests(&Match::any()).into_iter().map(|it| (it.faults, it.status)).collect::<Vec<_>>()
    };
    let mut runs = Vec::new();
    for seed in [1, 1, 2] {
        proxy.chaos(Chaos::new(seed).rate(0.5));
        runs.push(run(&raw).await);
    }
    assert_eq!(runs[0], runs[1]);
    assert_ne!(runs[0], runs[2]);
    assert_eq!(run(&raw).await, vec![(vec![], Some(200)); 20]);
}

#[tokio::test]
async fn chaos_ends_open_watches() {
    let Rig { proxy, raw, .. } = Rig::new().await;
    let mut watch = raw.watch().await;
    proxy.chaos(Chaos::new(1).only(Match::verb(Verb::Watch)).pace(Duration::from_millis(5)));
    let _ = watch.finish().await;
    assert_eq!(proxy.watches(&Match::any()).count(), 0);
}
