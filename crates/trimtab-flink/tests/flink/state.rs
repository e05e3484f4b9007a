//! A stateful job goes on from its newest state or is held, whatever has become of its status or its JobManager.

use flink_rig::{Origin, with};
use serde_json::{Value, json};
use trimtab_testkit::eventually_within;

use crate::site::{APP, SESSION, Site, application, conf, session, version, with_ha, without_ha};

const JOB: &str = "FlinkSessionJob/job";

fn session_job(mode: &str) -> Value {
    json!({"deploymentName": "session", "job": {"entryClass": "Job", "parallelism": 1, "upgradeMode": mode}})
}

impl Site {
    async fn submit(&self, spec: Value) {
        self.create(SESSION, json!({"spec": session()})).await;
        self.create(JOB, json!({"spec": with(spec, version("1"))})).await;
        self.until_state(JOB, "STABLE").await;
    }

    async fn suspend(&self, path: &str) -> Value {
        self.change(path, json!({"job": {"state": "suspended"}})).await;
        self.until_state(path, "SUSPENDED").await
    }

    async fn resume(&self, path: &str) {
        self.change(path, json!({"job": {"state": "running"}})).await;
        self.until_state(path, "STABLE").await;
    }

    /// Waits for the error, and fails at once if the job is started again instead.
    async fn until_held(&self, path: &str, text: &str) {
        let name = path.split_once('/').unwrap().1;
        let starts = || self.flink.runs(name).iter().filter(|it| it.origin != Origin::Nowhere).count();
        self.until(path, text, |it| starts() > 1 || it["status"]["error"].to_string().contains(text)).await;
        assert_eq!(starts(), 1, "{:#?}", self.flink.runs(name));
    }

    /// Waits until a JobManager has replaced the present one, and has dealt with its job.
    async fn evict_manager(&self) {
        let (before, pods) = (self.flink.runs("app").len(), self.list("Pod", "component=jobmanager").await);
        self.delete(&format!("Pod/{}", pods[0]["metadata"]["name"].as_str().unwrap())).await;
        eventually_within(self.patience, "a new JobManager", || async {
            self.flink.runs("app").len() > before
        })
        .await;
    }
}

#[tokio::test]
async fn a_job_that_the_java_operator_suspended_in_its_first_deployment_resumes_with_its_state() {
    for (mode, origin) in [("savepoint", Origin::Savepoint), ("last-state", Origin::HaData)] {
        let site = Site::new().await;
        let operator = site.setup.start().await;
        site.deploy(with_ha(application(mode))).await;
        let specs = site.suspend(APP).await["status"]["reconciliationStatus"].take();
        drop(operator);
        let first = specs["lastReconciledSpec"]
            .as_str()
            .unwrap()
            .replace(r#"Deployment":false"#, r#"Deployment":true"#);
        assert!(first.contains(r#""firstDeployment":true"#));
        let specs = json!({"lastReconciledSpec": first, "lastStableSpec": first});
        site.try_patch(APP, json!({"status": {"reconciliationStatus": specs}})).await.unwrap();

        let _operator = site.setup.start().await;
        site.change(APP, version("2")).await;
        site.until_state(APP, "SUSPENDED").await;
        site.resume(APP).await;
        site.assert_continued("app", "2", origin);
    }
}

#[tokio::test]
async fn a_session_job_that_has_lost_its_status_is_not_run_twice() {
    let site = Site::new().await;
    let operator = site.setup.start().await;
    site.submit(session_job("savepoint")).await;
    drop(operator);
    site.recreate(JOB, false).await;
    let _operator = site.setup.start().await;
    site.until_held(JOB, "is already running").await;
}

#[tokio::test]
async fn a_job_from_a_backup_is_held_until_its_annotation_is_removed() {
    let site = Site::new().await;
    let operator = site.setup.start().await;
    site.submit(session_job("savepoint")).await;
    site.suspend(JOB).await;
    drop(operator);
    site.recreate(JOB, true).await;
    site.change(JOB, json!({"job": {"state": "running"}})).await;
    let _operator = site.setup.start().await;
    site.until_held(JOB, "has been started before").await;

    let from = json!({"job": {"initialSavepointPath": site.flink.savepoints()[0]}});
    site.try_patch(JOB, json!({"metadata": {"annotations": null}, "spec": from})).await.unwrap();
    site.until_state(JOB, "STABLE").await;
    site.assert_continued("job", "1", Origin::Savepoint);
}

#[tokio::test]
async fn a_job_from_a_backup_of_the_java_operator_s_time_is_held_by_its_finalizer() {
    let site = Site::new().await;
    let _operator = site.setup.start().await;
    site.create(SESSION, json!({"spec": session()})).await;
    site.until_state(SESSION, "STABLE").await;
    for (path, plural, spec) in [
        (JOB, "flinksessionjobs", session_job("savepoint")),
        (APP, "flinkdeployments", application("savepoint")),
    ] {
        let metadata = json!({"finalizers": [format!("{plural}.flink.apache.org/finalizer")]});
        site.create(path, json!({"metadata": metadata, "spec": spec})).await;
        site.until_error(path, "has been started before").await;
    }
    assert_eq!([site.flink.runs("job").len(), site.flink.runs("app").len()], [0, 0]);
    site.try_patch(JOB, json!({"metadata": {"annotations": null}})).await.unwrap();
    site.until_state(JOB, "STABLE").await;
}

#[tokio::test]
async fn a_standalone_job_without_ha_is_sealed_and_then_gets_its_task_managers() {
    let site = Site::new().await;
    let _operator = site.setup.start().await;
    site.deploy(with(application("savepoint"), json!({"mode": "standalone"}))).await;
    let workers =
        site.until("Deployment/app-taskmanager", "to be resumed", |it| it["status"]["replicas"] == 1).await;
    let sealed = site.get("ConfigMap/flink-config-app").await;
    assert!(sealed.to_string().contains("no-restart-without-high-availability"));
    // It was created paused.
    assert_eq!(workers["metadata"]["generation"], 2);
}

#[tokio::test]
async fn an_old_initial_path_does_not_replace_ha_data_when_the_status_is_lost() {
    let site = Site::new().await;
    let operator = site.setup.start().await;
    site.deploy(with_ha(application("last-state"))).await;
    site.suspend(APP).await;
    drop(operator);
    site.recreate(APP, false).await;
    site.change(APP, json!({"job": {"state": "running", "initialSavepointPath": "file:/checkpoints/chk-1"}}))
        .await;
    let before = site.footprint("app").await;
    let _operator = site.setup.start().await;
    site.until_held(APP, "HA data of this name exists").await;
    assert_eq!(site.footprint("app").await, before);
}

#[tokio::test]
async fn a_job_whose_code_deletes_its_checkpoint_on_cancellation_is_stopped_with_a_savepoint() {
    let site = Site::new().await;
    let _operator = site.setup.start().await;
    site.submit(with(session_job("last-state"), conf(json!({"test.deletes-on-cancellation": "yes"})))).await;
    site.change(JOB, version("2")).await;
    eventually_within(site.patience, "its next start", || async { site.flink.runs("job").len() == 2 }).await;
    site.assert_continued("job", "2", Origin::Savepoint);
}

#[tokio::test]
async fn a_stateful_job_outlives_its_job_manager_by_default() {
    let site = Site::new().await;
    let _operator = site.setup.start().await;
    site.deploy(application("savepoint")).await;
    site.evict_manager().await;
    site.assert_continued("app", "1", Origin::HaData);
    site.change(APP, version("2")).await;
    site.until_state(APP, "STABLE").await;
    site.assert_continued("app", "2", Origin::Savepoint);
}

#[tokio::test]
async fn without_ha_a_new_job_manager_runs_neither_a_suspended_job_nor_one_from_old_state() {
    let site = Site::new().await;
    let _operator = site.setup.start().await;
    site.deploy(without_ha(application("savepoint"))).await;
    site.suspend(APP).await;
    site.evict_manager().await;
    assert_eq!(site.flink.runs("app")[1].origin, Origin::Nowhere);
    site.resume(APP).await;
    site.assert_continued("app", "1", Origin::Savepoint);

    site.until("ConfigMap/flink-config-app", "to be sealed", |it| it.to_string().contains("max-parallelism"))
        .await;
    site.evict_manager().await;
    site.until_error(APP, "restarted without high availability").await;
    site.change(APP, version("2")).await;
    site.until_error(APP, "no checkpoint of it is known").await;
    let origins: Vec<_> = site.flink.runs("app").iter().map(|it| it.origin).collect();
    assert_eq!(origins, [Origin::Empty, Origin::Nowhere, Origin::Savepoint, Origin::Nowhere]);
}

#[tokio::test]
async fn a_job_with_its_state_in_memory_alone_runs_on_until_it_can_be_saved() {
    let site = Site::new().await;
    let _operator = site.setup.start().await;
    let keys = json!({"test.takes-no-checkpoints": "yes", "state.savepoints.dir": null});
    site.deploy(with(with_ha(application("stateless")), conf(keys))).await;
    site.change(APP, with(version("2"), json!({"job": {"upgradeMode": "last-state"}}))).await;
    site.until_held(APP, "execution.checkpointing.savepoint-dir").await;
    site.change(APP, conf(json!({"state.savepoints.dir": "file:///savepoints"}))).await;
    site.until_state(APP, "STABLE").await;
    site.assert_continued("app", "2", Origin::Savepoint);
}

#[tokio::test]
async fn a_session_job_whose_statistics_were_lost_is_held_by_the_next_operator_too() {
    let site = Site::new().await;
    let operator = site.setup.start().await;
    site.submit(session_job("savepoint")).await;
    drop(operator);
    site.flink.cancel_during_failover("job").await;
    site.change(JOB, version("2")).await;
    let _operator = site.setup.start().await;
    site.until_held(JOB, "no checkpoint of it is known").await;
}
