//! Quotas under churn and faults, and with requests that are slow or that fail after we have admitted them.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::TryStreamExt;
use futures::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{ListParams, WatchEvent, WatchParams};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use trimtab_tenancy::api::names::label;
use trimtab_testkit::{eventually, eventually_within};

use crate::counting::clear;
use crate::harness::{OUR_NAMESPACE, Site};
use crate::quotas::{OVER, burst, fills_to_twenty, pods_in};
use crate::user::{HRQS, Reply, User, labelled, namespace, quota, refused, validating};

/// For room that a failed request holds until its reservation expires.
const EXPIRY: Duration = Duration::from_mins(2);

impl User {
    pub async fn sees_empty_ledger(&self, limit: Duration) {
        let ledger = format!("configmaps/{OUR_NAMESPACE}/quota-ledger");
        eventually_within(limit, "every reservation to be retired or to expire", || async {
            let stored = self.get(&ledger).await.unwrap()["data"]["ledger"].take();
            stored.as_str().is_some_and(|it| it.contains(r#""entries":[]"#) && !it.contains("allowances"))
        })
        .await;
    }
}

fn plain_pod() -> Value {
    json!({"spec": {"containers": [{"name": "main", "image": "none"}]}})
}

/// Runs `work`, and returns the most pods that were live at once, in the order in which etcd stored the changes.
async fn most_at_once(user: &User, namespaces: &[&str], work: impl Future<Output = ()>) -> usize {
    let pods = kube::Api::<Pod>::all(user.0.clone());
    let start = pods.list_metadata(&ListParams::default().limit(1)).await.unwrap().metadata.resource_version;
    let mut events = pin!(pods.watch(&WatchParams::default().timeout(290), &start.unwrap()).await.unwrap());
    let work = async {
        work.await;
        user.create(&format!("pods/{OUR_NAMESPACE}/end-of-{}", namespaces[0]), plain_pod()).await.unwrap();
    };
    let follow = async {
        let (mut live, mut most) = (HashMap::new(), 0);
        loop {
            let (pod, exists) = match events.try_next().await.unwrap().expect("the watch has ended") {
                WatchEvent::Added(pod) | WatchEvent::Modified(pod) => (pod, true),
                WatchEvent::Deleted(pod) => (pod, false),
                _ => continue,
            };
            if pod.name_any().starts_with("end-of-") {
                return most;
            }
            let is_done = pod.status.as_ref().and_then(|it| it.phase.as_deref()) == Some("Succeeded");
            live.insert(pod.uid(), exists && !is_done && namespaces.contains(&&*pod.namespace().unwrap()));
            most = most.max(live.values().filter(|it| **it).count());
        }
    };
    tokio::join!(follow, work).0
}

/// Keeps creating pods, and ending those made before, until `goal` more have been admitted.
async fn churn(user: &User, namespaces: &[&str], goal: usize) {
    let admitted = AtomicUsize::new(0);
    let end = async |pod: Value, turn: usize| {
        let [namespace, name] = ["namespace", "name"].map(|field| pod["metadata"][field].as_str().unwrap());
        let address = format!("pods/{namespace}/{name}");
        if turn.is_multiple_of(3) {
            user.patch(&format!("{address}/status"), json!({"status": {"phase": "Succeeded"}}))
                .await
                .unwrap();
        } else {
            user.delete(&address).await.unwrap();
        }
    };
    let client = async |namespace: &&str| {
        let mut made = std::collections::VecDeque::new();
        while admitted.load(Ordering::Relaxed) < goal {
            match user.pod(namespace, json!({})).await {
                Ok(pod) => {
                    admitted.fetch_add(1, Ordering::Relaxed);
                    made.push_back(pod);
                }
                Err(_) if made.is_empty() => {}
                Err(_) => end(made.pop_front().unwrap(), admitted.load(Ordering::Relaxed)).await,
            }
        }
        join_all(made.into_iter().map(|pod| end(pod, 1))).await;
    };
    join_all(namespaces.iter().chain(namespaces).map(client)).await;
}

/// Deletes all pods, and waits until exactly 20 fit.
async fn refills(user: &User, namespaces: &[&str]) {
    for name in namespaces {
        user.delete(&format!("pods/{name}/")).await.unwrap();
    }
    for name in namespaces.iter().cycle().take(20) {
        eventually_within(EXPIRY, "a pod within the limit", || user.pod(name, json!({}))).await;
    }
    fills_to_twenty(user, namespaces).await;
}

#[tokio::test]
async fn the_limit_holds_under_quick_churn_while_replicas_are_killed_and_the_ledger_is_deleted() {
    let site = Site::shared().await;
    let (_survivor, mortal) = (site.start_elected().await, site.start_elected().await);
    let (user, names) = (site.admin(), ["churn", "churn-a", "churn-b", "churn-c"]);
    user.grow("churn churn/churn-a churn/churn-b churn-a>churn-c").await;
    user.limit("churn", json!({"pods": "20"})).await;
    let faults = async {
        churn(&user, &names[2..], 60).await;
        drop(mortal);
        let _again = site.start_elected().await;
        user.delete(&format!("configmaps/{OUR_NAMESPACE}/quota-ledger")).await.unwrap();
        churn(&user, &names[2..], 60).await;
    };
    let work = async {
        tokio::join!(churn(&user, &names[..2], 200), faults);
        refills(&user, &names).await;
    };
    assert_eq!(most_at_once(&user, &names, Box::pin(work)).await, 20);
}

#[tokio::test]
async fn streams_of_creates_that_take_from_allowances_fill_exactly_and_obey_a_lowered_limit() {
    let site = Site::shared().await;
    let _replicas = [site.start_elected().await, site.start_elected().await];
    let (user, names) = (site.admin(), ["stream", "stream-a", "stream-b"]);
    user.grow("stream stream/stream-a stream/stream-b").await;
    user.limit("stream", json!({"secrets": "99999"})).await;
    let (ledger, cap) = (format!("configmaps/{OUR_NAMESPACE}/quota-ledger"), format!("{HRQS}/stream/cap"));
    let create = async |name: &str| user.create(&format!("secrets/{name}/x-"), json!({})).await;
    let stored = async || {
        let lists = join_all(names.map(async |name| user.list(&format!("secrets/{name}/")).await.len()));
        lists.await.into_iter().sum::<usize>()
    };
    let lower = async {
        eventually("an allowance", || async {
            user.get(&ledger).await.unwrap()["data"]["ledger"].as_str().unwrap().contains("allowances")
        })
        .await;
        user.patch(&cap, json!({"spec": {"hard": {"secrets": "1"}}})).await.unwrap();
        for name in names {
            refused(create(name).await, 403, OVER);
        }
    };
    let stream = async |name| {
        while !create(name).await.is_err_and(|it| it.message.contains(OVER)) {}
    };
    tokio::join!(lower, join_all(names.map(stream)));

    let hard = stored().await + 150;
    user.limit("stream", json!({"secrets": hard.to_string()})).await;
    join_all(names.iter().chain(&names).map(|name| stream(name))).await;
    eventually_within(EXPIRY, "the limit to be filled", || async {
        let _ = create("stream").await;
        stored().await >= hard
    })
    .await;
    assert_eq!(stored().await, hard);
    clear(&user, &names).await;
}

#[tokio::test]
async fn a_request_that_is_refused_holds_no_room_in_the_subtree_or_in_a_namespaces_own_quota() {
    let (site, _replica) = Site::running().await;
    let user = site.admin();
    user.grow("held held/held-a held/held-b").await;
    user.limit("held", json!({"pods": "6"})).await;
    let own = "resourcequotas/held-a/own";
    user.create(own, json!({"spec": {"hard": {"pods": "3", "limits.cpu": "9"}}})).await.unwrap();
    user.sees(own, "/status/used/pods", "0").await;
    let small = || user.pod("held-a", json!({"limits": {"cpu": "1"}}));

    for at in 0..6 {
        user.create(&format!("pods/held-b/x{at}"), plain_pod()).await.unwrap();
    }
    for _ in 0..5 {
        refused(small().await, 403, OVER);
    }
    user.sees(own, "/status/used/pods", "0").await;

    let duplicate = user.create("pods/held-b/x0", plain_pod()).await.unwrap_err();
    assert!(duplicate.is_already_exists(), "{duplicate:?}");
    user.delete("pods/held-b/").await.unwrap();
    user.sees(&format!("{HRQS}/held/cap"), "/status/used/pods", "0").await;
    user.sees(&quota("held-b"), "/status/used/pods", "0").await;
    refused(user.pod("held-a", json!({})).await, 403, "failed quota: own: must specify limits.cpu for: main");
    let replies = join_all((0..8).map(|_| small())).await;
    assert_eq!(replies.iter().flatten().count(), 3, "{replies:?}");
    refused(small().await, 403, "exceeded quota: own, requested: pods=1, used: pods=3, limited: pods=3");
    for _ in 0..3 {
        user.pod("held-b", json!({})).await.unwrap();
    }
}

/// Somebody else's webhook on pods with the label `NAME=true`, which never answers.
async fn silent_webhook(user: &User, name: &str, policy: &str, seconds: u8) -> TcpListener {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let hook = json!({
        "name": "silent.example.com",
        "clientConfig": {"url": format!("https://{}", listener.local_addr().unwrap())},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
        "objectSelector": {"matchLabels": {name: "true"}},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": policy,
        "timeoutSeconds": seconds,
    });
    user.create(&format!("validatingwebhookconfigurations//{name}"), json!({"webhooks": [hook]}))
        .await
        .unwrap();
    let rehearsal = format!("{OUR_NAMESPACE}/x?dryRun=All");
    tokio::select! {
        call = listener.accept() => drop(call),
        () = async { loop { drop(labelled_pod(user, &rehearsal, name).await) } } => {}
    }
    listener
}

async fn labelled_pod(user: &User, place: &str, key: &str) -> Reply {
    let mut pod = plain_pod();
    pod["metadata"] = json!({"labels": {key: "true"}});
    user.create(&format!("pods/{place}"), pod).await
}

#[tokio::test]
async fn a_new_limit_counts_requests_that_were_waiting_for_another_webhook_when_it_came() {
    let (site, _replica) = Site::running().await;
    let (user, names) = (site.admin(), ["slow", "slow-a"]);
    user.grow("slow slow/slow-a").await;
    let listener = silent_webhook(&user, "slow", "Ignore", 6).await;
    let limit = async {
        let _held = listener.accept().await.unwrap();
        user.limit("slow", json!({"pods": "1"})).await;
        refused(user.pod("slow", json!({})).await, 403, OVER);
    };
    tokio::join!(labelled_pod(&user, "slow-a/late", "slow"), limit).0.unwrap();
    assert_eq!(pods_in(&user, &names).await, 1);
    user.delete("validatingwebhookconfigurations//slow").await.unwrap();
}

#[tokio::test]
async fn room_that_a_failed_request_holds_comes_back_even_after_a_restart() {
    let (site, replica) = Site::running().await;
    let user = site.admin();
    user.grow("lost").await;
    user.limit("lost", json!({"pods": "1"})).await;
    let _listener = silent_webhook(&user, "lost", "Fail", 1).await;
    refused(labelled_pod(&user, "lost/x", "lost").await, 500, "silent.example.com");
    user.delete("validatingwebhookconfigurations//lost").await.unwrap();
    drop(replica);
    let _replica = site.start().await;
    refused(user.pod("lost", json!({})).await, 403, OVER);
    user.sees_empty_ledger(EXPIRY).await;
    user.pod("lost", json!({})).await.unwrap();
}

#[tokio::test]
async fn what_the_first_release_left_for_its_quotas_is_cleared_away() {
    let (site, replica) = Site::running().await;
    let (user, names) = (site.admin(), ["first", "first-a"]);
    user.grow("first first>first-a").await;
    user.limit("first", json!({"pods": "20"})).await;
    drop(replica);

    let mut hooks = user.get(&validating()).await.unwrap()["webhooks"].as_array().unwrap().clone();
    for (new, old) in [("quota", "resourcesquotasstatus"), ("quotaupdates", "quotapending")] {
        let hook = hooks.iter_mut().find(|it| it["name"] == format!("{new}.hnc.x-k8s.io")).unwrap();
        hook["name"] = json!(format!("{old}.hnc.x-k8s.io"));
        hook["clientConfig"]["url"] =
            json!(format!("https://127.0.0.1:1/trimtab-tenancy/validate/{old}.hnc.x-k8s.io"));
    }
    user.patch(&validating(), json!({"webhooks": hooks})).await.unwrap();
    let marks = json!({"metadata": {
        "labels": {label::QUOTA_ENFORCED: null, label::QUOTA_PENDING: "true"},
        "annotations": {"hnc.x-k8s.io/quota-pending-move": r#"{"at":"2026-01-15T08:00:00Z","from":null,"namespace":"first-a"}"#},
    }});
    site.as_ourselves().patch(&namespace("first-a"), marks).await.unwrap();
    let ledger = format!("configmaps/{OUR_NAMESPACE}/quota-ledger-first-uid");
    user.create(&ledger, json!({"metadata": {"labels": {"hnc.x-k8s.io/quota-ledger": "first"}}}))
        .await
        .unwrap();

    let _replica = site.start().await;
    user.sees_gone(&ledger).await;
    user.sees_label(&namespace("first-a"), label::QUOTA_PENDING, Value::Null).await;
    user.sees(&namespace("first-a"), "/metadata/annotations/hnc.x-k8s.io~1quota-pending-move", Value::Null)
        .await;
    let stored = user.get(&validating()).await.unwrap()["webhooks"].to_string();
    assert!(!stored.contains("resourcesquotasstatus") && !stored.contains("quotapending"), "{stored}");
    burst(&user, &names).await;
    fills_to_twenty(&user, &names).await;
}

/// After a restart of etcd, the API server picks webhooks by labels and rules that are seconds old. An exemption that
/// is added to our webhooks has the same effect, for as long as the test needs.
#[tokio::test]
async fn a_limit_or_a_move_waits_until_the_api_server_calls_the_quota_webhooks_and_holds_up_no_other() {
    let (site, replica) = Site::running().await;
    let user = site.admin();
    user.grow("seen seen>seen-a hidden hidden>hidden-a hidden-guest").await;
    user.limit("seen", json!({"pods": "1"})).await;
    user.pod("seen", json!({})).await.unwrap();
    let hide = async |names: &[&str], value: Value| {
        for name in names {
            user.patch(&namespace(name), labelled("hidden", value.clone())).await.unwrap();
        }
    };
    let mut hooks = user.get(&validating()).await.unwrap()["webhooks"].as_array().unwrap().clone();
    for hook in hooks.iter_mut().filter(|it| it["name"].as_str().unwrap().starts_with("quota")) {
        let expressions = hook["namespaceSelector"]["matchExpressions"].as_array_mut().unwrap();
        expressions.push(json!({"key": "hidden", "operator": "DoesNotExist"}));
    }
    user.patch(&validating(), json!({"webhooks": hooks})).await.unwrap();
    hide(&["hidden", "hidden-guest", "seen-a"], json!("true")).await;
    eventually("the exemption", || user.create("pods/seen-a/x?dryRun=All", plain_pod())).await;
    hide(&["seen-a"], Value::Null).await;

    user.put(&format!("{HRQS}/hidden/cap"), json!({"spec": {"hard": {"pods": "5"}}})).await.unwrap();
    user.sees(&quota("hidden-a"), "/status/hard/pods", "5").await;
    drop(replica);
    let _replica = site.start().await;
    let create = eventually("the create to be held", || async {
        let reply = user.create("pods/hidden-a/x?dryRun=All", plain_pod()).await;
        reply.is_err_and(|it| it.code == 503 && it.message.contains(r#""hidden" is under"#))
    });
    refused(tokio::join!(user.set_parent("hidden-guest", "seen"), create).0, 503, "has not noticed");
    refused(user.pod("seen-a", json!({})).await, 403, OVER);

    hide(&["hidden", "hidden-guest"], Value::Null).await;
    user.set_parent("hidden-guest", "seen").await.unwrap();
    refused(user.pod("hidden-guest", json!({})).await, 403, OVER);
    user.pod("hidden-a", json!({})).await.unwrap();
}
