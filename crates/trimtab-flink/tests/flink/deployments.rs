//! An application's life: upgrades, faults and deletion.

use flink_rig::{Origin, with};
use serde_json::{Value, json};
use trimtab_testkit::{FaultProxy, Match, eventually, eventually_within};

use crate::site::{APP, SESSION, Site, application, conf, session, version, with_ha};

#[tokio::test]
async fn an_application_gets_its_objects_rests_without_a_write_and_leaves_nothing() {
    let mut site = Site::new().await;
    let proxy = FaultProxy::start(site.setup.config.clone()).await.unwrap();
    site.setup.config = proxy.config();
    let operator = site.setup.start().await;
    let ingress = json!({"ingress": {"template": "flink.example.com/{{namespace}}/{{name}}(/|$)(.*)"}, "podTemplate": {"metadata": {"labels": {"team": "a"}}}});
    let stable = site.deploy(with(with_ha(application("savepoint")), ingress)).await;

    let kinds_and_names: Vec<_> = site
        .footprint("app")
        .await
        .iter()
        .map(|it| it.split(' ').take(2).collect::<Vec<_>>().join(" "))
        .collect();
    let job_map =
        format!("ConfigMap app-{}-config-map", stable["status"]["jobStatus"]["jobId"].as_str().unwrap());
    for expected in [
        "Deployment app",
        "Service app-rest",
        "ConfigMap flink-config-app",
        "ConfigMap pod-template-app",
        &job_map,
    ] {
        assert!(kinds_and_names.iter().any(|it| it == expected), "{expected} in {kinds_and_names:?}");
    }
    let path = &site.get("Ingress/app").await["spec"]["rules"][0]["http"]["paths"][0]["path"];
    assert_eq!(*path, format!("/{}/app(/|$)(.*)", site.namespace));
    let status = &stable["status"];
    let seen = json!([
        status["clusterInfo"]["flink-version"],
        status["clusterInfo"]["total-cpu"],
        status["taskManager"]["replicas"],
        status["conditions"][0]["reason"]
    ]);
    assert_eq!(seen, json!(["1.20.0", "0.2", 1, "Running"]));
    assert_eq!(site.until_event("app", "Submit").await, "starting the deployment");
    let line = format!(
        r#"flink_k8soperator_namespace_Lifecycle_State_STABLE_Count{{resourcens="{}",resourcetype="FlinkDeployment"}} 1"#,
        site.namespace
    );
    operator.until_metric(&line).await;
    operator.until_metric("Lifecycle_Transition_Stabilization_TimeSeconds{").await;

    // This Event is the first operator's last write, which must not be taken for one of the second.
    site.until_told("app", "to RUNNING").await;
    drop(operator);
    let passes = async {
        let operator = site.setup.start().await;
        operator.until_passes(3).await;
        operator
    };
    let _operator = proxy.assert_no_writes(&Match::any(), passes).await;

    site.delete(APP).await;
    site.until_gone(APP).await;
    assert_eq!((site.footprint("app").await, site.flink.runs("app")[0].state), (vec![], "CANCELED"));
}

#[tokio::test]
async fn each_mode_carries_state_in_its_own_way() {
    let site = Site::new().await;
    let _operator = site.setup.start().await;
    site.deploy(with_ha(application("savepoint"))).await;
    let last_state = json!({"job": {"upgradeMode": "last-state"}});
    let cancels = conf(json!({"kubernetes.operator.job.upgrade.last-state.job-cancel.enabled": true}));
    let steps = [
        (json!({}), Origin::Savepoint),
        (last_state, Origin::HaData),
        (json!({"flinkVersion": "v2_2"}), Origin::Savepoint),
        (cancels, Origin::Checkpoint),
    ];
    for (number, (change, origin)) in (2..).zip(steps) {
        site.change(APP, with(version(&number.to_string()), change)).await;
        site.until_state(APP, "STABLE").await;
        site.assert_continued("app", &number.to_string(), origin);
    }
    site.change(APP, json!({"restartNonce": 1, "job": {"upgradeMode": "stateless"}})).await;
    site.until_state(APP, "STABLE").await;
    assert_eq!(site.flink.runs("app").pop().unwrap().origin, Origin::Empty);

    let first_savepoint = site.flink.savepoints().remove(0);
    site.change(APP, json!({"job": {"savepointRedeployNonce": 1, "initialSavepointPath": first_savepoint}}))
        .await;
    let redeployed = site.until_state(APP, "STABLE").await;
    assert_eq!(redeployed["status"]["jobStatus"]["upgradeSavepointPath"], first_savepoint);
    assert_eq!(site.flink.runs("app").pop().unwrap().origin, Origin::Savepoint);
}

#[tokio::test]
async fn quiet_and_invalid_changes_leave_the_job_alone() {
    let site = Site::new().await;
    let _operator = site.setup.start().await;
    site.deploy(with(with_ha(application("savepoint")), json!({"restartNonce": 1}))).await;
    let before = site.footprint("app").await;
    let quiet = json!({"restartNonce": null, "job": {"upgradeMode": "last-state", "allowNonRestoredState": true, "initialSavepointPath": "file:///x"}});
    site.change(APP, with(quiet, conf(json!({"kubernetes.operator.savepoint.format.type": "NATIVE", "kubernetes.operator.colour": "red"})))).await;
    site.until_state(APP, "STABLE").await;
    assert_eq!(
        site.until_event("app", "UnsupportedKey").await,
        "these keys have no effect: kubernetes.operator.colour"
    );

    site.change(APP, with(version("2"), json!({"taskManager": {"resource": {"memory": "much"}}}))).await;
    let refused = site.until_error(APP, "spec.taskManager.resource.memory must be a size").await;
    assert_eq!(
        (&refused["status"]["lifecycleState"], site.footprint("app").await),
        (&json!("STABLE"), before)
    );

    // It is still managed, and as the stateful job that it is, though its record says that it began stateless.
    site.delete("Deployment/app").await;
    eventually_within(site.patience, "its recovery", || async { site.flink.runs("app").len() == 2 }).await;
    // Only then has it written its HA data.
    site.until(APP, "to run", |it| it["status"]["jobStatus"]["state"] == "RUNNING").await;
    site.assert_continued("app", "1", Origin::HaData);
    site.change(APP, json!({"taskManager": {"resource": {"memory": "1g"}}})).await;
    assert_eq!(site.until_state(APP, "STABLE").await["status"]["error"], Value::Null);
    site.assert_continued("app", "2", Origin::HaData);
}

#[tokio::test]
async fn a_spec_that_does_not_become_stable_is_rolled_back_with_its_state() {
    let site = Site::new().await;
    site.setup.configure(json!({"deployment.rollback.enabled": true, "deployment.readiness.timeout": "5 s"}));
    let _operator = site.setup.start().await;
    site.deploy(with_ha(application("savepoint"))).await;
    site.change(APP, with(version("2"), json!({"podTemplate": {"spec": {"schedulerName": "none"}}}))).await;
    site.until_state(APP, "ROLLED_BACK").await;
    site.assert_continued("app", "1", Origin::Savepoint);

    // What is recovered is the spec that was rolled back to.
    site.delete("Deployment/app").await;
    eventually_within(site.patience, "its recovery", || async { site.flink.runs("app").len() == 3 }).await;
    site.until_state(APP, "ROLLED_BACK").await;
    site.assert_continued("app", "1", Origin::HaData);

    site.change(
        APP,
        with(
            json!({"podTemplate": null, "job": {"upgradeMode": "last-state"}}),
            conf(json!({"test.version": "hangs", "test.hangs": true})),
        ),
    )
    .await;
    site.until_state(APP, "ROLLED_BACK").await;
    site.assert_continued("app", "1", Origin::HaData);
}

#[tokio::test]
async fn a_job_whose_state_cannot_be_proven_is_not_started() {
    let site = Site::new().await;
    let _operator = site.setup.start().await;
    site.deploy(with_ha(application("last-state"))).await;
    site.change(APP, json!({"job": {"state": "suspended"}})).await;
    site.until_state(APP, "SUSPENDED").await;
    for map in site.list("ConfigMap", "app=app").await {
        site.delete(&format!("ConfigMap/{}", map["metadata"]["name"].as_str().unwrap())).await;
    }
    site.change(APP, json!({"job": {"state": "running"}})).await;
    site.until_error(APP, "the HA data that held the job's state is gone; a manual restore is needed").await;
    assert_eq!((site.get("Deployment/app").await, site.flink.runs("app").len()), (Value::Null, 1));

    let without_ha = conf(json!({"high-availability.type": "none"}));
    site.change(
        APP,
        with(
            without_ha,
            json!({"job": {"savepointRedeployNonce": 1, "initialSavepointPath": "file:/checkpoints/chk-1"}}),
        ),
    )
    .await;
    site.until_state(APP, "STABLE").await;
    site.assert_continued("app", "1", Origin::Checkpoint);
    site.delete("Deployment/app").await;
    let failed = site.until_error(APP, "there is no HA data to restore from").await;
    assert_eq!((&failed["status"]["lifecycleState"], site.flink.runs("app").len()), (&json!("FAILED"), 2));
}

#[tokio::test]
async fn a_failed_savepoint_leaves_the_job_running_and_a_failed_job_restarts_from_its_checkpoint() {
    let site = Site::new().await;
    let _operator = site.setup.start().await;
    site.deploy(with(application("savepoint"), conf(json!({"state.savepoints.dir": "file:///proc/none"}))))
        .await;
    site.change(APP, version("2")).await;
    site.until_error(APP, "could not be stopped with a savepoint: java.io.IOException").await;
    site.change(APP, version("1")).await;
    site.until(APP, "to recover", |it| {
        it["status"]["error"].is_null() && it["status"]["observedGeneration"] == 3
    })
    .await;
    site.assert_continued("app", "1", Origin::Empty);

    site.flink.fail("app", "told to").await;
    assert_eq!(
        site.until_error(APP, "IllegalStateException: told to").await["status"]["lifecycleState"],
        "FAILED"
    );
    site.change(APP, conf(json!({"kubernetes.operator.job.restart.failed": true}))).await;
    site.until_state(APP, "STABLE").await;
    site.assert_continued("app", "1", Origin::Checkpoint);
}

#[tokio::test]
async fn the_exception_of_a_job_that_is_restarted_at_once_is_told() {
    let site = Site::new().await;
    let _operator = site.setup.start().await;
    site.deploy(with(
        application("savepoint"),
        conf(json!({"kubernetes.operator.job.restart.failed": true})),
    ))
    .await;
    site.flink.fail("app", "a task gave up").await;
    site.until_told("app", "a task gave up").await;
}

#[tokio::test]
async fn a_job_that_completes_no_checkpoint_is_restarted_and_one_that_is_deleted_leaves_a_savepoint() {
    let site = Site::new().await;
    let _operator = site.setup.start().await;
    site.deploy(with_ha(application("last-state"))).await;
    let checks = json!({"cluster.health-check": {"enabled": true, "checkpoint-progress.window": "1 s"}, "job.savepoint-on-deletion": true});
    site.change(APP, conf(json!({"kubernetes.operator": checks}))).await;
    assert_eq!(
        site.until_event("app", "RestartUnhealthyJob").await,
        "the job is restarted, since it completed no checkpoint for 1 s"
    );
    site.change(APP, conf(json!({"kubernetes.operator": {"cluster.health-check": null}}))).await;
    site.until_state(APP, "STABLE").await;
    site.assert_continued("app", "1", Origin::HaData);

    site.delete(APP).await;
    site.until_gone(APP).await;
    let kept = site.list("FlinkStateSnapshot", "").await;
    assert_eq!(json!([kept[0]["spec"]["savepoint"]["path"]]), json!(site.flink.savepoints()));
}

#[tokio::test]
async fn standalone_clusters_are_resized_without_a_restart() {
    let site = Site::new().await;
    let _operator = site.setup.start().await;
    let standalone = json!({"mode": "standalone"});
    site.create(SESSION, json!({"spec": with(session(), standalone.clone())})).await;
    site.deploy(with(
        with(application("savepoint"), standalone),
        conf(json!({"scheduler-mode": "reactive", "taskmanager.numberOfTaskSlots": 2})),
    ))
    .await;
    site.until_state(SESSION, "STABLE").await;
    let managers = async || {
        [site.get("Deployment/app").await, site.get("Deployment/session").await]
            .map(|it| it["metadata"]["uid"].clone())
    };
    let before = managers().await;

    site.change(APP, json!({"job": {"parallelism": 5}})).await;
    let mut scale = site.plane.kubectl();
    assert!(
        scale
            .args(["scale", "-n", &site.namespace, "flinkdep/session", "--replicas=2"])
            .output()
            .unwrap()
            .status
            .success()
    );
    site.until("Deployment/app-taskmanager", "to grow", |it| it["spec"]["replicas"] == 3).await;
    site.until("Deployment/session-taskmanager", "to grow", |it| it["spec"]["replicas"] == 2).await;
    site.until_state(APP, "STABLE").await;
    assert_eq!((managers().await, site.flink.runs("app").len()), (before, 1));
}

#[tokio::test]
async fn a_job_manager_that_never_answers_delays_no_other_deployment() {
    let site = Site::new().await;
    // Longer than the test's patience, so it passes only if nothing waits for that call.
    site.setup.configure(json!({"flink.client.timeout": "10 min"}));
    let operator = site.setup.start().await;
    site.flink.freeze("stuck", true);
    site.create("FlinkDeployment/stuck", json!({"spec": application("savepoint")})).await;
    site.until("Deployment/stuck", "to run", |it| it["status"]["availableReplicas"] == 1).await;
    site.deploy(application("savepoint")).await;
    site.change(APP, version("2")).await;
    site.until_state(APP, "STABLE").await;
    site.assert_continued("app", "2", Origin::Savepoint);
    let is_held = r#"controller_runtime_active_workers{controller="flinkdeployments"} 1"#;
    eventually("one pass to hang", || async { operator.probe("/metrics").await.1.contains(is_held) }).await;
}
