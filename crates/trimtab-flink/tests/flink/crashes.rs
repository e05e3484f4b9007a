//! Each kind of upgrade, with the operator killed after each of its writes and calls.

use flink_rig::{Crashing, Origin, with};
use serde_json::{Value, json};

use crate::site::{APP, SESSION, Site, application, conf, session, version, with_ha, without_ha};

/// A change, the state that it leads to, and the version and origin of the job that then runs.
type Step = (Value, &'static str, Option<(&'static str, Origin)>);

/// Makes each change in turn, and checks where it leads. No operator lives past its first write.
async fn walk(site: &Site, path: &str, steps: Vec<Step>) {
    let crashing = Crashing::new(&site.setup, Some(&site.flink.server.url())).await;
    let name = path.split('/').nth(1).unwrap();
    for (at, (change, state, expected)) in steps.into_iter().enumerate() {
        if at == 0 {
            site.create(path, json!({"spec": change})).await
        } else {
            site.change(path, change).await
        };
        let killed = crashing.until(at % 2 == 1, site.until_state(path, state)).await;
        assert!(killed >= 2, "step {at} took only {killed} writes");
        match expected {
            Some((version, origin)) => drop(site.assert_continued(name, version, origin)),
            None => assert!(site.flink.runs(name).iter().all(flink_rig::Run::has_ended)),
        }
    }
    site.delete(path).await;
    crashing.until(false, site.until_gone(path)).await;
    assert!(site.flink.runs(name).iter().all(flink_rig::Run::has_ended));
}

fn state(state: &str) -> Value {
    json!({"job": {"state": state}})
}

/// Two upgrades, so that one has the kills at reads too, and then a suspension.
fn usual(first: Value, origin: Origin) -> Vec<Step> {
    vec![
        (first, "STABLE", Some(("1", Origin::Empty))),
        (version("2"), "STABLE", Some(("2", origin))),
        (version("3"), "STABLE", Some(("3", origin))),
        (state("suspended"), "SUSPENDED", None),
        (state("running"), "STABLE", Some(("3", origin))),
    ]
}

#[tokio::test]
async fn by_savepoint() {
    let site = Site::new().await;
    walk(&site, APP, usual(with_ha(application("savepoint")), Origin::Savepoint)).await;
    assert_eq!(site.flink.savepoints().len(), 3, "each stop was done once");
}

#[tokio::test]
async fn by_savepoint_in_standalone_mode() {
    let spec = with(application("savepoint"), json!({"mode": "standalone", "flinkVersion": "v2_2"}));
    walk(&Site::new().await, APP, usual(spec, Origin::Savepoint)).await;
}

#[tokio::test]
async fn by_ha_data() {
    walk(&Site::new().await, APP, usual(with_ha(application("last-state")), Origin::HaData)).await;
}

#[tokio::test]
async fn by_cancelling() {
    walk(&Site::new().await, APP, usual(without_ha(application("last-state")), Origin::Checkpoint)).await;
}

#[tokio::test]
async fn by_rollback_and_redeployment() {
    let rolls_back = conf(
        json!({"kubernetes.operator.deployment": {"rollback.enabled": true, "readiness.timeout": "3 s"}}),
    );
    let redeploy = json!({"job": {"savepointRedeployNonce": 1, "initialSavepointPath": "file:/checkpoints/chk-3"}, "podTemplate": null});
    let steps = vec![
        (with(with_ha(application("savepoint")), rolls_back), "STABLE", Some(("1", Origin::Empty))),
        (
            json!({"podTemplate": {"spec": {"schedulerName": "none"}}}),
            "ROLLED_BACK",
            Some(("1", Origin::Savepoint)),
        ),
        (with(redeploy, version("2")), "STABLE", Some(("2", Origin::Checkpoint))),
    ];
    walk(&Site::new().await, APP, steps).await;
}

#[tokio::test]
async fn without_state() {
    let site = Site::new().await;
    let crashing = Crashing::new(&site.setup, Some(&site.flink.server.url())).await;
    site.create(APP, json!({"spec": with_ha(application("stateless"))})).await;
    crashing.until(false, site.until_state(APP, "STABLE")).await;
    site.change(APP, version("2")).await;
    crashing.until(true, site.until_state(APP, "STABLE")).await;
    let runs: Vec<_> = site
        .flink
        .runs("app")
        .into_iter()
        .map(|it| (it.version, it.state, it.origin, it.overlapped))
        .collect();
    assert_eq!(
        runs,
        [("1".into(), "CANCELED", Origin::Empty, false), ("2".into(), "RUNNING", Origin::Empty, false)]
    );
}

#[tokio::test]
async fn of_a_session_job_and_its_cluster() {
    let site = Site::new().await;
    site.create(SESSION, json!({"spec": session()})).await;
    let job = json!({"deploymentName": "session", "job": {"entryClass": "Job", "parallelism": 1, "upgradeMode": "savepoint"}});
    let mut steps = usual(with(job, version("1")), Origin::Savepoint);
    steps.push((
        with(version("4"), json!({"job": {"upgradeMode": "last-state"}})),
        "STABLE",
        Some(("4", Origin::Checkpoint)),
    ));
    walk(&site, "FlinkSessionJob/job", steps).await;

    let before = site.get("Deployment/session").await["metadata"]["uid"].take();
    site.change(SESSION, version("2")).await;
    Crashing::new(&site.setup, Some(&site.flink.server.url()))
        .await
        .until(false, site.until_state(SESSION, "STABLE"))
        .await;
    assert_ne!(site.get("Deployment/session").await["metadata"]["uid"], before);
    assert!(site.get("ConfigMap/flink-config-session").await.to_string().contains("test.version: 2"));
}
