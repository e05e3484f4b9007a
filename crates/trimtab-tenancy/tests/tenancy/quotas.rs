//! Limits over subtrees: that they hold, and can be filled exactly.

use std::sync::atomic::{AtomicBool, Ordering};

use futures::future::join_all;
use serde_json::{Value, json};
use trimtab_tenancy::api::names::{event, label};
use trimtab_testkit::eventually;

use crate::harness::Site;
use crate::user::{ANCHORS, HRQS, Reply, User, namespace, quota, refused};

pub const OVER: &str = "exceeded hierarchical quota";

pub async fn pods_in(user: &User, namespaces: &[&str]) -> usize {
    let lists = namespaces.iter().map(|name| async move { user.list(&format!("pods/{name}/")).await.len() });
    join_all(lists).await.into_iter().sum()
}

/// Creates 100 pods at once, spread over `namespaces`, and tells how many were admitted.
pub async fn burst(user: &User, namespaces: &[&str]) -> usize {
    let creates = namespaces.iter().cycle().take(100).map(|name| user.pod(name, json!({})));
    join_all(creates).await.into_iter().flatten().count()
}

/// Asserts that the namespaces hold at most 20 pods, and that adding pods one at a time stops at exactly 20.
pub async fn fills_to_twenty(user: &User, namespaces: &[&str]) {
    let before = pods_in(user, namespaces).await;
    assert!(before <= 20, "{before} pods were admitted");
    for name in namespaces.iter().cycle().take(20 - before) {
        eventually("a pod within the limit", || user.pod(name, json!({}))).await;
    }
    assert_eq!(burst(user, namespaces).await, 0);
    assert_eq!(pods_in(user, namespaces).await, 20);
}

/// Repeats a create until a limit refuses it, through refusals that ask for another try.
async fn until_over<F: Future<Output = Reply>>(create: impl Fn() -> F) -> String {
    eventually("a refusal by a limit", || async {
        let status = create().await.expect_err("it was admitted");
        if status.code == 403 && status.message.contains(OVER) { Ok(status.message) } else { Err(status) }
    })
    .await
}

#[tokio::test]
async fn usage_adds_up_the_tree_and_a_grandparents_quota_refuses_a_pod() {
    let (site, _replica) = Site::running().await;
    let user = site.admin();
    user.grow("sum sum/sum-team sum-team/sum-a sum>sum-b").await;
    user.limit("sum", json!({"pods": "3", "limits.cpu": "4", "requests.memory": "1Gi"})).await;
    user.limit("sum-team", json!({"pods": "9", "limits.cpu": "3"})).await;
    user.sees(
        &quota("sum-a"),
        "/spec/hard",
        json!({"pods": "3", "limits.cpu": "3", "requests.memory": "1Gi"}),
    )
    .await;

    let pod = |name| user.pod(name, json!({"limits": {"cpu": "0.5", "memory": "128Mi"}}));
    for name in ["sum-a", "sum-b", "sum-b"] {
        pod(name).await.unwrap();
    }
    let message =
        format!(r#"{OVER} in namespace "sum": "cap", requested: pods=1, used: pods=3, limited: pods=3"#);
    refused(pod("sum-a").await, 403, &message);
    let cap = format!("{HRQS}/sum/cap");
    user.sees(&cap, "/status/requestsSummary", "pods: 3/3, requests.memory: 384Mi/1Gi").await;
    user.sees(&cap, "/status/limitsSummary", "limits.cpu: 1500m/4").await;
    user.sees(&format!("{HRQS}/sum-team/cap"), "/status/used/pods", "1").await;

    user.patch(&quota("sum-a"), json!({"spec": {"hard": {"pods": "99", "services": "1"}}})).await.unwrap();
    user.sees(&quota("sum-a"), "/spec/hard/services", Value::Null).await;
    user.patch(&quota("sum-a"), json!({"metadata": {"labels": null}})).await.unwrap();
    user.sees_label(&quota("sum-a"), label::HRQ, "true").await;
    user.delete(&quota("sum-a")).await.unwrap();
    user.sees(&quota("sum-a"), "/status/hard/pods", "3").await;

    // Usage leaves with a namespace, and a limit may be lowered below what is used.
    user.set_parent("sum-b", "").await.unwrap();
    user.sees_gone(&quota("sum-b")).await;
    user.sees(&cap, "/status/used/pods", "1").await;
    pod("sum-a").await.unwrap();
    user.patch(&cap, json!({"spec": {"hard": {"pods": "1"}}})).await.unwrap();
    user.sees(&cap, "/status/requestsSummary", "pods: 2/1, requests.memory: 256Mi/1Gi").await;
    user.delete(&cap).await.unwrap();
    user.sees_gone(&quota("sum")).await;
}

#[tokio::test]
async fn the_limit_holds_under_a_burst_that_two_replicas_answer() {
    let site = Site::shared().await;
    let replicas = [site.start_elected().await, site.start_elected().await];
    let (user, names) = (site.admin(), ["two-a", "two-b", "two-c", "two-d", "two-e"]);
    user.grow("two two/two-a two/two-b two/two-c two-a/two-d two>two-e").await;
    user.limit("two", json!({"pods": "20"})).await;
    // The API server chooses the connections, and a few reviews can take all the room. So a burst may by
    // chance reach only one replica, and then shows nothing.
    for round in 1.. {
        let start = site.plane.audit().len();
        burst(&user, &names).await;
        fills_to_twenty(&user, &names).await;
        let writes = site.writes_since(start);
        if replicas
            .iter()
            .all(|replica| writes.iter().any(|it| it.resource == "configmaps" && replica.made(it)))
        {
            break;
        }
        assert!(round < 10, "a replica reserves nothing");
        for name in names {
            user.delete(&format!("pods/{name}/")).await.unwrap();
            user.sees(&quota(name), "/status/used/pods", "0").await;
        }
    }
    for replica in replicas {
        replica.stop().await;
    }
}

#[tokio::test]
async fn the_limit_holds_while_we_are_down_and_through_a_restart() {
    let (site, replica) = Site::running().await;
    let (user, names) = (site.admin(), ["down-a", "down-b", "down-c"]);
    user.grow("down down/down-a down/down-b down/down-c").await;
    user.limit("down", json!({"pods": "20"})).await;
    for name in names.iter().cycle().take(12) {
        user.pod(name, json!({})).await.unwrap();
    }
    drop(replica);
    assert_eq!(burst(&user, &names).await, 0);

    // Usage may fall meanwhile.
    user.delete("pods/down-a/").await.unwrap();
    user.sees(&quota("down-a"), "/status/used/pods", "0").await;

    let _replica = under_pressure(&user, &names, site.start()).await;
    fills_to_twenty(&user, &names).await;
}

/// Keeps creating pods in each namespace from before `action` starts until after it ends.
pub async fn under_pressure<T>(user: &User, namespaces: &[&str], action: impl Future<Output = T>) -> T {
    let done = AtomicBool::new(false);
    let press = namespaces.iter().chain(namespaces).map(|name| async {
        while !done.load(Ordering::Relaxed) {
            let _ = user.pod(name, json!({})).await;
        }
    });
    let act = async {
        let result = action.await;
        done.store(true, Ordering::Relaxed);
        result
    };
    tokio::join!(act, join_all(press)).0
}

#[tokio::test]
async fn the_limit_holds_in_a_subnamespace_from_its_first_moment() {
    let (site, _replica) = Site::running().await;
    let (user, names) = (site.admin(), ["new", "new-a", "new-b", "new-c"]);
    user.grow("new").await;
    user.limit("new", json!({"pods": "20"})).await;
    for _ in 0..15 {
        user.pod("new", json!({})).await.unwrap();
    }

    // With the controller manager paused, the new namespace has no ResourceQuota that counts.
    let paused = site.pause_controller_manager();
    user.create(&format!("{ANCHORS}/new/new-a"), json!({})).await.unwrap();
    eventually("the namespace", || user.create("serviceaccounts/new-a/default", json!({}))).await;
    // On a busy machine, some that are admitted time out, and hold their room for a while.
    assert!(burst(&user, &["new-a"]).await <= 5);
    fills_to_twenty(&user, &["new-a", "new"]).await;
    user.sees(&format!("{ANCHORS}/new/new-a"), "/status/status", "Missing").await;
    drop(paused);

    under_pressure(&user, &names[1..], user.grow("new/new-b new-b/new-c")).await;
    fills_to_twenty(&user, &names).await;

    user.delete(&format!("{ANCHORS}/new/new-a")).await.unwrap();
    user.sees_gone(&namespace("new-a")).await;
    fills_to_twenty(&user, &["new", "new-b", "new-c"]).await;
}

#[tokio::test]
async fn limits_hold_while_a_subtree_moves() {
    let site = Site::shared().await;
    let replicas = [site.start_elected().await, site.start_elected().await];
    let (user, moving) = (site.admin(), ["mv-team", "mv-a", "mv-b"]);
    user.grow(
        "mv-left mv-right mv-left>mv-team mv-team/mv-a mv-team/mv-b mv-home mv-guest mv-guest/mv-guest-a",
    )
    .await;
    user.limit("mv-right", json!({"pods": "500", "services": "1"})).await;
    user.limit("mv-team", json!({"pods": "20"})).await;

    // A limit inside the subtree, whose tree and so whose ledger changes.
    let there_and_back = async {
        for parent in ["mv-right", "", "mv-left"] {
            user.set_parent("mv-team", parent).await.unwrap();
        }
    };
    under_pressure(&user, &moving, there_and_back).await;
    fills_to_twenty(&user, &moving).await;

    // A limit above namespaces that arrive with pods which nothing has counted.
    let joined = ["mv-home", "mv-guest", "mv-guest-a"];
    user.limit("mv-home", json!({"pods": "20"})).await;
    for name in joined.iter().cycle().take(15) {
        user.pod(name, json!({})).await.unwrap();
    }
    user.set_parent("mv-guest", "mv-home").await.unwrap();
    burst(&user, &joined).await;
    fills_to_twenty(&user, &joined).await;
    for replica in replicas {
        replica.stop().await;
    }
}

#[tokio::test]
async fn every_kind_of_resource_fills_exactly_in_any_spelling() {
    let (site, _replica) = Site::running().await;
    let user = site.admin();
    let cases = [
        ("requests.cpu", json!("1.5"), ["0.25", "750000u", "5e-1"], "1m"),
        ("requests.memory", json!("1Gi"), ["0.5Gi", "262144Ki", "268435456"], "1"),
        ("requests.storage", json!("3e9"), ["1G", "1500M", "5E8"], "1"),
        ("requests.example.com/gpu", json!(1024), ["1k", "2e1", "4000m"], "1"),
    ];
    for (case, (resource, hard, shares, least)) in cases.into_iter().enumerate() {
        let names = [format!("kind{case}"), format!("kind{case}-a")];
        user.grow(&format!("{0} {0}/{1}", names[0], names[1])).await;
        let cap = format!("{HRQS}/{}/cap", names[0]);
        user.create(&cap, json!({"spec": {"hard": {resource: hard}}})).await.unwrap();
        eventually("the limit", || async { user.get(&cap).await.unwrap()["status"].is_object() }).await;
        let take = async |name: &str, amount: &str| match resource.trim_start_matches("requests.") {
            "storage" => {
                let spec =
                    json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": amount}}});
                user.create(&format!("persistentvolumeclaims/{name}/claim-"), json!({"spec": spec})).await
            }
            resource => user.pod(name, json!({"limits": {resource: amount}})).await,
        };
        for (name, share) in names.iter().cycle().zip(shares) {
            take(name, share).await.unwrap();
        }
        let message = until_over(|| take(&names[1], least)).await;
        assert!(message.contains(&format!("requested: {resource}={least},")), "{message}");
    }
}

#[tokio::test]
async fn scoped_quotas_of_one_name_at_two_levels_count_only_what_they_select() {
    let (site, _replica) = Site::running().await;
    let user = site.admin();
    user.grow("scope scope/scope-a").await;
    for (name, scope, pods) in [("scope", "BestEffort", "2"), ("scope-a", "NotBestEffort", "1")] {
        let selector = json!({"matchExpressions": [{"scopeName": scope, "operator": "Exists"}]});
        let cap = format!("{HRQS}/{name}/cap");
        user.create(&cap, json!({"spec": {"hard": {"pods": pods}, "scopeSelector": selector}}))
            .await
            .unwrap();
        user.sees(&cap, "/status/hard/pods", pods).await;
    }
    let from_root = format!(
        "resourcequotas/scope-a/?labelSelector={}=cap,{}=scope",
        label::HRQ_NAME,
        label::HRQ_NAMESPACE
    );
    assert_eq!((user.list(&from_root).await.len(), user.list("resourcequotas/scope-a/").await.len()), (1, 2));

    let dry = json!({"spec": {"containers": [{"name": "main", "image": "none"}]}});
    user.create("pods/scope-a/dry?dryRun=All", dry).await.unwrap();
    for name in ["scope", "scope-a"] {
        user.pod(name, json!({})).await.unwrap();
        user.pod(name, json!({"limits": {"cpu": "1"}})).await.unwrap();
    }
    refused(user.pod("scope-a", json!({})).await, 403, r#"in namespace "scope": "cap""#);
    user.sees(&format!("{HRQS}/scope-a/cap"), "/status/used/pods", "1").await;
}

#[tokio::test]
async fn a_quota_that_cannot_be_written_is_an_event_above_and_the_limit_holds_without_it() {
    let (site, _replica) = Site::running().await;
    let user = site.admin();
    user.grow("fail fail/fail-a fail-b").await;
    for name in ["fail", "fail-a"] {
        user.limit(name, json!({"pods": "1"})).await;
    }
    user.create("resourcequotas/fail-b/only", json!({"spec": {"hard": {"resourcequotas": "1"}}}))
        .await
        .unwrap();
    user.sees("resourcequotas/fail-b/only", "/status/used/resourcequotas", "1").await;
    user.set_parent("fail-b", "fail-a").await.unwrap();
    for name in ["fail", "fail-a"] {
        let message = user.sees_event(name, "cap", event::CANNOT_WRITE_QUOTA).await;
        assert!(message.contains("fail-b") && message.contains("exceeded quota: only"), "{message}");
    }
    let unlabel = json!({"metadata": {"labels": {label::QUOTA_ENFORCED: null}}});
    let stored = user.patch(&namespace("fail-b"), unlabel).await.unwrap();
    assert!(stored["metadata"]["labels"][label::QUOTA_ENFORCED].is_string());
    user.pod("fail-b", json!({})).await.unwrap();
    refused(user.pod("fail-b", json!({})).await, 403, OVER);
}

#[tokio::test]
async fn somebodys_own_resource_quota_with_our_name_is_left_alone() {
    let (site, _replica) = Site::running().await;
    let user = site.admin();
    user.grow("name name>name-a").await;
    let own = user.create(&quota("name-a"), json!({"spec": {"hard": {"services": "3"}}})).await.unwrap();
    user.create(&format!("{HRQS}/name/cap"), json!({"spec": {"hard": {"pods": "1"}}})).await.unwrap();
    let message = user.sees_event("name", "cap", event::CANNOT_WRITE_QUOTA).await;
    assert!(message.contains("name-a") && message.contains("already exists"), "{message}");
    assert_eq!(user.get(&quota("name-a")).await.unwrap()["spec"], own["spec"]);

    user.delete(&quota("name-a")).await.unwrap();
    user.sees(&quota("name-a"), "/spec/hard", json!({"pods": "1"})).await;
}
