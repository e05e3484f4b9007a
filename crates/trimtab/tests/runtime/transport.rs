//! Requests and connections: deadlines, safe retries, dead peers and changing credentials.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret, ServiceAccount};
use kube::api::ListParams;
use serde_json::json;
use trimtab::{Cluster, ErrorKind, Key, Scope};
use trimtab_testkit::{After, ErrorReply, Fault, FaultProxy, Match, Verb, eventually};

use crate::support::{DEADLINE, Logs, Rig, grant, lists, object, quick, shows, synced, watches};

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test]
async fn retry_after_is_honoured_for_reads_and_throttled_writes() {
    let rig = Rig::new().await;
    let (get, create) = (Match::verb(Verb::Get).resource("configmaps"), Match::verb(Verb::Create));
    rig.proxy.inject(&get, Fault::status(ErrorReply::new(503).retry_after(1)).times(1));
    rig.proxy.inject(&create, Fault::status(ErrorReply::new(429).retry_after(1)).times(1));
    rig.cluster.writer_without_lease().of::<ConfigMap>().create(&rig.map("a", "1")).await.unwrap();
    assert!(rig.maps().get(&rig.key("a")).await.unwrap().is_some());
    for sent in [rig.proxy.requests(&get), rig.proxy.requests(&create)] {
        assert!(sent.len() == 2 && sent[1].time - sent[0].time >= SECOND);
    }
}

#[tokio::test]
async fn retries_end_after_five_attempts_or_at_the_deadline() {
    for (failure, attempts) in [(ErrorReply::new(429), 5), (ErrorReply::new(429).retry_after(120), 1)] {
        let rig = Rig::new().await;
        rig.proxy.inject(&Match::any(), Fault::status(failure));
        assert_eq!(rig.maps().get(&rig.key("a")).await.unwrap_err().code(), Some(429));
        assert_eq!(rig.proxy.count(&Match::any()), attempts);
    }
}

#[tokio::test]
async fn a_create_whose_outcome_is_unknown_is_not_sent_again() {
    let rig = Rig::new().await;
    let unnamed =
        json!({"metadata": {"namespace": rig.namespace, "generateName": "once-", "labels": {"test": "yes"}}});
    for fault in [Fault::lose_reply(), Fault::status(ErrorReply::new(504).retry_after(1))] {
        rig.proxy.clear_log();
        rig.proxy.inject(&Match::writes(), fault.times(1));
        rig.cluster.writer_without_lease().of::<ConfigMap>().create(&unnamed).await.unwrap_err();
        assert_eq!(rig.proxy.count(&Match::writes()), 1);
    }
    assert_eq!(
        rig.api::<ConfigMap>().list(&ListParams::default().labels("test")).await.unwrap().items.len(),
        1
    );
}

#[tokio::test]
async fn a_list_or_a_write_that_hangs_in_headers_or_body_ends_at_its_deadline() {
    for fault in [Fault::hang(), Fault::hang_after(After::Bytes(10))] {
        let rig = Rig::with(|cluster| cluster.request_timeout(SECOND).protobuf(false)).await;
        rig.proxy.inject(&Match::any(), fault);
        let (maps, writer, map) = (rig.maps(), rig.cluster.writer_without_lease(), rig.map("a", "1"));
        let (list, write) = tokio::join!(maps.list(), writer.apply(&map));
        assert_eq!(list.unwrap_err().to_string(), "list configmaps in cluster local: timed out after 1s");
        assert!(matches!(write.unwrap_err().kind(), ErrorKind::Timeout(SECOND)));
    }
}

#[tokio::test]
async fn a_silent_connection_is_found_by_pings_and_the_watch_moves_to_another() {
    // Nothing but the ping can notice: the watch is not reopened for an hour.
    let rig =
        Rig::with(|cluster| cluster.keepalive(SECOND, SECOND * 2).stale_after(Duration::from_hours(3))).await;
    let maps = synced(rig.maps()).await;
    rig.put("a", "1").await;
    shows(&maps, "a=1").await;
    rig.proxy.freeze_connections();
    rig.put("a", "2").await;
    shows(&maps, "a=2").await;
    let sent = rig.proxy.requests(&watches());
    assert_eq!(sent[0].version, http::Version::HTTP_2);
    assert_ne!(sent[0].connection, sent.last().unwrap().connection);
}

#[tokio::test]
async fn a_connection_that_timed_out_is_not_used_again() {
    let rig = Rig::with(|cluster| cluster.request_timeout(SECOND * 3)).await;
    let (maps, key) = (rig.maps(), rig.key("a"));
    maps.get(&key).await.unwrap();
    rig.proxy.freeze_connections();
    maps.get(&key).await.unwrap_err();
    maps.get(&key).await.unwrap();
}

#[tokio::test]
async fn more_watches_than_one_connection_allows_all_run() {
    let rig = Rig::new().await;
    let cluster = quick(rig.plane.config()).build().unwrap();
    let scope = Scope::namespaces((0..300).map(|n| format!("absent-{n}")).chain([rig.namespace.clone()]));
    let maps = synced(cluster.select::<ConfigMap>().scope(&scope).labels("test")).await;
    cluster.writer_without_lease().apply(&rig.map("a", "1")).await.unwrap();
    assert_eq!(
        (maps.list().await.unwrap().len(), maps.status().error.map(|error| error.to_string())),
        (1, None)
    );
}

#[tokio::test]
async fn a_rotated_token_file_and_ca_bundle_are_used_within_about_a_minute() {
    let rig = Rig::new().await;
    let folder = tempfile::tempdir().unwrap();
    let (token_file, ca_file) = (folder.path().join("token"), folder.path().join("ca.crt"));
    let write = async |account: &str, trusted: &FaultProxy| {
        let metadata = json!({"metadata": {"name": account, "namespace": rig.namespace}});
        rig.cluster.writer_without_lease().apply::<ServiceAccount>(&object(metadata)).await.unwrap();
        std::fs::write(
            &token_file,
            rig.plane.token(&rig.namespace, account, Duration::from_hours(1)).await.unwrap(),
        )
        .unwrap();
        let der = &trusted.config().root_cert.unwrap()[0];
        let base64 = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, der);
        std::fs::write(
            &ca_file,
            format!("-----BEGIN CERTIFICATE-----\n{base64}\n-----END CERTIFICATE-----\n"),
        )
        .unwrap();
    };
    write("old", &FaultProxy::start(rig.plane.config()).await.unwrap()).await;
    let mut config = rig.proxy.config();
    config.auth_info = kube::config::AuthInfo::default();
    (config.auth_info.token_file, config.root_cert_file) =
        (Some(token_file.display().to_string()), Some(ca_file.clone()));
    let cluster = quick(config).build().unwrap();
    assert!(cluster.username().await.unwrap_err().to_string().contains("certificate"));

    write("new", &rig.proxy).await;
    let is_new = || async { cluster.username().await.is_ok_and(|user| user.ends_with(":new")) };
    trimtab_testkit::eventually_within(Duration::from_secs(90), "the new token and CA", is_new).await;
}

#[tokio::test]
async fn a_forbidden_watch_says_so_and_recovers_once_it_is_allowed() {
    let rig = Rig::new().await;
    let cluster = quick(rig.plane.config_for("latecomer", &[])).build().unwrap();
    let maps = cluster.select::<ConfigMap>().namespace(&rig.namespace).informer().unwrap();
    eventually("an error", || async { maps.status().error }).await;
    let error = maps.wait_synced(Duration::ZERO).await.unwrap_err();
    let missing = error.missing_permission().unwrap();
    assert_eq!([&missing.verb, &missing.group, &missing.resource], ["list", "", "configmaps"]);
    assert_eq!(missing.namespace.as_ref(), Some(&rig.namespace));
    let error = error.to_string();
    assert!(error.starts_with("sync configmaps in cluster local: not synced: list configmaps"), "{error}");
    assert!(
        error.contains(r#"User "latecomer" cannot list"#) && error.ends_with("(403 Forbidden)"),
        "{error}"
    );

    grant(rig.plane, "latecomer", &rig.namespace).await;
    maps.wait_synced(DEADLINE).await.unwrap();
}

#[tokio::test]
async fn a_warning_is_logged_once_and_nothing_is_asked_for_compressed() {
    let (rig, logs) = (Rig::new().await, Logs::capture());
    rig.proxy.inject(&Match::any(), Fault::header("warning", r#"299 - "this version is going away""#));
    let _maps = synced(rig.maps()).await;
    rig.open_watches().await;
    assert_eq!(logs.text().matches("this version is going away").count(), 1);
    for request in [rig.proxy.requests(&lists()).remove(0), rig.proxy.requests(&watches()).remove(0)] {
        assert_eq!(request.header("accept-encoding"), Some("identity"));
    }
}

#[tokio::test]
async fn a_refusal_that_quotes_a_secret_is_withheld() {
    let rig = Rig::new().await;
    let writer = rig.cluster.writer_without_lease();
    let mut secret =
        json!({"metadata": {"namespace": rig.namespace, "name": "a"}, "stringData": {"key": "hunter2"}});
    writer.of::<Secret>().create(&secret).await.unwrap();
    secret["immutable"] = "not a boolean".into();
    let patch = kube::api::Patch::Merge(&secret);
    let quoted =
        rig.api::<Secret>().patch("a", &kube::api::PatchParams::default(), &patch).await.unwrap_err();
    assert!(quoted.to_string().contains("hunter2"), "the server no longer quotes: {quoted}");
    let ours = writer.of::<Secret>().patch(&rig.key("a"), &patch).await.unwrap_err();
    assert!(ours.code() == Some(422) && !format!("{ours} {ours:?}").contains("hunter2"), "{ours:?}");
}

#[tokio::test]
async fn discovery_finds_a_resource_while_another_group_is_broken() {
    let rig = Rig::new().await;
    let broken =
        Match::any().when(|request| request.path == "/apis" || request.path.starts_with("/apis/apps"));
    rig.proxy.inject(&broken, Fault::status(503));
    assert_eq!(rig.cluster.discover("apps", "deployments").await.unwrap_err().code(), Some(503));
    let widgets = rig.cluster.discover("test.trimtab.dev", "widgets").await.unwrap();
    assert_eq!(widgets, Some(trimtab::ResourceType::of::<crate::support::Widget>()));
    assert!(!rig.cluster.discover("", "nodes").await.unwrap().unwrap().is_namespaced());
    assert_eq!(rig.cluster.discover("no.such.group", "things").await.unwrap(), None);
}

#[tokio::test]
async fn settings_and_names_that_cannot_work_are_refused_before_anything_is_sent() {
    let rig = Rig::new().await;
    let refusal = Cluster::builder(rig.proxy.config()).request_timeout(Duration::ZERO).build().unwrap_err();
    assert_eq!(refusal.to_string(), "invalid request timeout: 0ns must be above zero and at most 24 hours");
    let refusal = rig.maps().labels("a b").informer().unwrap_err();
    assert_eq!(
        refusal.to_string(),
        r#"watch configmaps in cluster local: invalid label selector: "a b" is not a label key"#
    );
    let writes = rig.cluster.writer_without_lease().of::<ConfigMap>();
    // An empty name would delete the whole collection.
    for key in [rig.key(""), rig.key("../secrets/a"), Key::cluster_scoped("a")] {
        assert!(matches!(writes.delete(&key).await.unwrap_err().kind(), ErrorKind::Invalid(_)), "{key}");
    }
    assert_eq!(rig.proxy.count(&Match::any()), 0);
}
