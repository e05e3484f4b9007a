//! Snapshots that are asked for, scheduled and pruned.

use flink_rig::{Origin, with};
use serde_json::{Value, json};
use trimtab_testkit::{eventually, eventually_within};

use crate::site::{APP, Site, application, conf, version};

fn snapshot(fields: Value) -> Value {
    json!({"spec": with(json!({"jobReference": {"kind": "FlinkDeployment", "name": "app"}}), fields)})
}

async fn reaches(site: &Site, name: &str, state: &str) -> Value {
    site.until(&format!("FlinkStateSnapshot/{name}"), state, |it| {
        it["status"]["state"] == state && it["metadata"]["labels"]["snapshot.state"] == state
    })
    .await
}

#[tokio::test]
async fn a_snapshot_is_taken_fails_or_is_abandoned_and_takes_its_files_along() {
    let site = Site::new().await;
    let _operator = site.setup.start().await;
    site.deploy(application("savepoint")).await;
    site.create("FlinkStateSnapshot/save", snapshot(json!({"savepoint": {"path": "file:///elsewhere"}})))
        .await;
    let saved = reaches(&site, "save", "COMPLETED").await;
    assert_eq!(json!([saved["status"]["path"]]), json!(site.flink.savepoints()));
    site.create("FlinkStateSnapshot/check", snapshot(json!({"checkpoint": {}}))).await;
    assert_eq!(reaches(&site, "check", "COMPLETED").await["status"]["path"], "file:/checkpoints/chk-3");
    site.create(
        "FlinkStateSnapshot/bad",
        snapshot(json!({"savepoint": {"path": "file:///proc/none"}, "backoffLimit": 0})),
    )
    .await;
    assert_eq!(reaches(&site, "bad", "FAILED").await["status"]["failures"], 1);

    site.delete("FlinkStateSnapshot/save").await;
    site.until_gone("FlinkStateSnapshot/save").await;
    assert_eq!(site.flink.savepoints(), [""; 0]);

    site.change(APP, json!({"job": {"savepointTriggerNonce": 1}})).await;
    let manual = "snapshot.type=SAVEPOINT,snapshot.trigger-type=MANUAL,snapshot.state=COMPLETED,job-reference.name=app";
    eventually("the nonce's savepoint", || async {
        site.list("FlinkStateSnapshot", manual).await.len() == 1
    })
    .await;
    site.change(APP, json!({"job": {"state": "suspended"}})).await;
    site.until_state(APP, "SUSPENDED").await;
    site.create("FlinkStateSnapshot/late", snapshot(json!({"savepoint": {}}))).await;
    reaches(&site, "late", "ABANDONED").await;
    assert_eq!((site.flink.runs("app").len(), site.flink.savepoints().len()), (1, 2));
}

/// With room for one savepoint, the newest and the one that the job began from are left.
async fn prunes(site: &Site, keys: Value) -> String {
    let keys = with(
        keys,
        json!({"savepoint": {"history.max.count": 1, "history.max.age": "1 ms", "dispose-on-delete": true}}),
    );
    site.deploy(with(application("savepoint"), conf(json!({"kubernetes.operator": keys})))).await;
    site.change(APP, version("2")).await;
    let restored = site.until_state(APP, "STABLE").await["status"]["jobStatus"]["upgradeSavepointPath"]
        .as_str()
        .unwrap()
        .to_owned();
    site.change(APP, conf(json!({"kubernetes.operator.periodic.savepoint.interval": "* * * * * ?"}))).await;
    let number = |path: &String| path.rsplit('-').next().unwrap().parse::<u32>().unwrap();
    eventually_within(site.patience, "several savepoints", || async {
        site.flink.savepoints().iter().map(number).max() >= Some(number(&restored) + 4)
    })
    .await;
    site.change(APP, conf(json!({"kubernetes.operator.periodic.savepoint.interval": null}))).await;
    site.until_state(APP, "STABLE").await;
    eventually_within(site.patience, "the pruning", || async {
        let left = site.flink.savepoints();
        assert!(left.contains(&restored), "{left:?}");
        if left.len() == 2 { Ok(()) } else { Err(format!("{left:?}")) }
    })
    .await;
    site.assert_continued("app", "2", Origin::Savepoint);
    restored
}

#[tokio::test]
async fn neither_pruning_nor_a_user_disposes_of_the_savepoint_that_the_job_restores_from() {
    let site = Site::new().await;
    let _operator = site.setup.start().await;
    let restored = prunes(&site, json!({})).await;
    let upgrade = site.list("FlinkStateSnapshot", "snapshot.trigger-type=UPGRADE").await.remove(0);
    assert_eq!(upgrade["metadata"]["deletionTimestamp"], Value::Null);
    let path = format!("FlinkStateSnapshot/{}", upgrade["metadata"]["name"].as_str().unwrap());
    site.delete(&path).await;
    site.until_error(&path, "its job would restore from it").await;
    site.change(&path, json!({"savepoint": {"disposeOnDelete": false}})).await;
    site.until_gone(&path).await;
    assert!(site.flink.savepoints().contains(&restored));
}

#[tokio::test]
async fn without_the_kind_savepoints_are_followed_and_pruned_in_the_status() {
    let site = Site::new().await;
    let _operator = site.setup.start().await;
    prunes(&site, json!({"snapshot.resource.enabled": false})).await;
    site.until(APP, "to list two", |it| {
        it["status"]["jobStatus"]["savepointInfo"]["savepointHistory"].as_array().unwrap().len() == 2
    })
    .await;
    assert_eq!(site.list("FlinkStateSnapshot", "").await.len(), 0);
}
