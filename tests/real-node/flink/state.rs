//! What could cost a job its state: lost JobManagers, statistics and statuses, and changes that have no safe way.

use flink_rig::with;
use serde_json::{Value, json};

use super::{
    job::{Job, Resumed},
    site::{SESSION, Site},
};

fn keys(keys: impl Into<Value>) -> Value {
    json!({"flinkConfiguration": keys.into()})
}

fn restart(nonce: i64) -> Value {
    json!({"restartNonce": nonce})
}

fn mode(mode: &str) -> Value {
    json!({"job": {"upgradeMode": mode}})
}

#[tokio::test]
#[ignore = "takes minutes"]
async fn by_default_a_job_outlives_its_job_manager_and_a_failed_restore_and_its_ha_data_outlives_its_status()
{
    let site = Site::new().await;
    let operator = site.setup.start().await;
    let unset = keys(json!({"high-availability.type": null, "high-availability.storageDir": null}));
    let job = Job::create(&site, "app", with(site.counter("2.2"), unset)).await;
    job.until_checkpoint(1).await;
    job.change(json!({"job": {"savepointTriggerNonce": 1}})).await;
    let old = site.until_savepoint().await;
    job.until_checkpoint(job.goes_on(Resumed::Checkpoint, site.evict_manager("app")).await).await;

    // The directory of the savepoint is missing, and then put back.
    job.change(json!({"job": {"state": "suspended"}})).await;
    let mut suspended = site.until_state(&job.path, "SUSPENDED").await;
    let path = suspended["status"]["jobStatus"]["upgradeSavepointPath"].take();
    let folder = site.folder().join(path.as_str().unwrap().split_once("/data/").unwrap().1);
    std::fs::rename(&folder, folder.with_extension("away")).unwrap();
    job.change(json!({"job": {"state": "running"}})).await;
    site.until_state(&job.path, "DEPLOYED").await;
    let has_failed = |it: &Value| {
        ["Job Not Found", "FileNotFound"].iter().any(|text| it["status"]["error"].to_string().contains(text))
    };
    site.until(&job.path, "to fail", has_failed).await;
    std::fs::rename(folder.with_extension("away"), &folder).unwrap();
    job.until_checkpoint(job.goes_on(Resumed::Savepoint, job.change(restart(1))).await).await;

    drop(operator);
    site.recreate(&job.path, false).await;
    job.change(json!({"job": {"initialSavepointPath": old}})).await;
    let _operator = site.setup.start().await;
    job.is_held("HA data of this name exists", async {}).await;
    assert!(json!(site.list("ConfigMap", "app=app").await).to_string().contains("checkpointID-"));
}

#[tokio::test]
#[ignore = "takes minutes"]
async fn without_ha_a_job_is_held_when_its_job_manager_restarts() {
    let site = Site::new().await;
    let _operator = site.setup.start().await;
    let standalone = with(keys(json!({"high-availability.type": null})), json!({"mode": "standalone"}));
    let job = Job::create(&site, "app", with(site.counter("2.2"), standalone)).await;
    job.until_checkpoint(1).await;
    // It now has a restore path in its arguments.
    job.until_checkpoint(job.goes_on(Resumed::Savepoint, job.change(restart(1))).await).await;
    site.until_sealed("app").await;
    job.is_held("restarted without high availability", site.evict_manager("app")).await;
    job.restore_by_hand().await;
}

#[tokio::test]
#[ignore = "takes minutes"]
async fn without_ha_a_job_that_no_operator_saw_running_is_not_run_again() {
    let site = Site::new().await;
    let operator = site.setup.start().await;
    let standalone = with(keys(json!({"high-availability.type": null})), json!({"mode": "standalone"}));
    let job = Job::create(&site, "app", with(site.counter("2.2"), standalone)).await;
    site.until("Deployment/app-taskmanager", "to be resumed", |it| it["metadata"]["generation"] == 2).await;
    drop(operator);
    job.until_run(1).await;
    job.until_more_checkpoints().await;
    let unseen = async {
        site.evict_manager("app").await;
        site.setup.start().await
    };
    let mut operator = None;
    job.is_held("restarted without high availability", async { operator = Some(unseen.await) }).await;
    job.restore_by_hand().await;
}

#[tokio::test]
#[ignore = "takes minutes"]
async fn with_ha_and_no_checkpoints_a_job_is_held_when_its_job_manager_restarts() {
    let site = Site::new().await;
    let _operator = site.setup.start().await;
    let unset = keys(json!({"execution.checkpointing.interval": null}));
    let job = Job::create(&site, "app", with(with(site.counter("2.2"), unset), mode("stateless"))).await;
    job.until_run(1).await;
    job.change(mode("savepoint")).await;
    site.until("ConfigMap/app-cluster-config-map", "to lose the job", |it| {
        !it["data"].to_string().contains("executionPlan-")
    })
    .await;
    job.is_held("restarted without high availability or checkpoints", site.evict_manager("app")).await;
    job.until_job_is("FAILED").await;

    job.goes_on(Resumed::Empty, job.change(mode("stateless"))).await;
}

#[tokio::test]
#[ignore = "takes minutes"]
async fn with_ha_a_session_cluster_recovers_only_the_stateful_jobs_that_take_checkpoints() {
    let site = Site::new().await;
    let jars = site.serve_jar("2.2").await;
    let _operator = site.setup.start().await;
    let unset = keys(json!({"execution.checkpointing.interval": null, "taskmanager.numberOfTaskSlots": 2}));
    site.create(SESSION, json!({"spec": with(with(site.counter("2.2"), unset), json!({"job": null}))})).await;
    let often = keys(json!({"execution.checkpointing.interval": "1s"}));
    let with_them = Job::create(&site, "with", with(jars.session_job("savepoint"), often)).await;
    let without = Job::create(&site, "without", jars.session_job("stateless")).await;
    with_them.until_checkpoint(1).await;
    without.until_run(1).await;
    without.change(mode("savepoint")).await;
    let has_one_graph = |map: &Value| map["data"].to_string().matches("executionPlan-").count() == 1;
    site.until("ConfigMap/session-cluster-config-map", "to lose a job", has_one_graph).await;

    let failover = async {
        with_them.goes_on(Resumed::Checkpoint, site.evict_manager("session")).await;
    };
    without.is_held("Job Not Found", failover).await;
    with_them.until_checkpoint(2).await;
    with_them.goes_on(Resumed::Savepoint, with_them.change(restart(1))).await;
}

#[tokio::test]
#[ignore = "takes minutes"]
async fn a_job_keeps_its_state_through_a_change_to_last_state_failed_upgrades_and_the_end_of_ha() {
    let site = Site::new().await;
    let _operator = site.setup.start().await;
    let unset = keys(json!({"execution.checkpointing.interval": null, "state.savepoints.dir": null}));
    let job = Job::create(&site, "app", with(with(site.counter("2.2"), unset), mode("stateless"))).await;
    job.until_run(1).await;
    job.is_held("since it takes no checkpoints", job.change(with(restart(1), mode("last-state")))).await;
    let set =
        json!({"execution.checkpointing.interval": "1s", "state.savepoints.dir": "file:///data/savepoints"});
    job.until_checkpoint(job.goes_on(Resumed::Savepoint, job.change(keys(set))).await).await;

    // A wrong class stops the JobManager, and a main method that throws fails the job.
    let main = |class: &str, records: &str| json!({"job": {"entryClass": class, "args": ["--name", "app", "--records", records]}});
    job.is_held("CrashLoopBackOff", job.change(main("Missing", "many"))).await;
    job.is_held("NumberFormatException", job.change(main("Counter", "many"))).await;
    job.until_job_is("FAILED").await;
    job.until_checkpoint(job.goes_on(Resumed::Checkpoint, job.change(main("Counter", "99999"))).await).await;

    let none = keys(json!({"high-availability.type": "none"}));
    job.until_checkpoint(job.goes_on(Resumed::Checkpoint, job.change(none)).await).await;

    job.change(json!({"job": {"state": "suspended", "upgradeMode": "savepoint"}})).await;
    site.until_state(&job.path, "SUSPENDED").await;
    let resume = async {
        site.evict_manager("app").await;
        site.until_flink_says("app", "FAILED").await;
        job.change(json!({"job": {"state": "running"}})).await;
    };
    job.goes_on(Resumed::Savepoint, resume).await;
}

#[tokio::test]
#[ignore = "takes minutes"]
async fn a_session_job_is_neither_cancelled_without_a_checkpoint_nor_run_twice() {
    let site = Site::new().await;
    let jars = site.serve_jar("2.2").await;
    let operator = site.setup.start().await;
    site.create(SESSION, json!({"spec": site.session("2.2")})).await;
    let deletes = json!({"job": {"args": ["--delete-on-cancellation"]}});
    let job = Job::create(&site, "job", with(jars.session_job("last-state"), deletes)).await;
    job.until_checkpoint(1).await;
    job.until_checkpoint(job.goes_on(Resumed::Savepoint, job.change(restart(1))).await).await;

    drop(operator);
    site.recreate(&job.path, true).await;
    let _operator = site.setup.start().await;
    job.is_held("is already running", async {}).await;
    assert_eq!(site.flink_says("session").await, ["FINISHED", "RUNNING"]);
}

/// The adaptive scheduler restores a job only once it has slots, so a job that ends before that has no statistics.
async fn cancel_during_failover(site: &Site, cluster: &str, job: &Job<'_>) {
    site.change(&format!("Deployment/{cluster}-taskmanager"), json!({"replicas": 0})).await;
    site.evict_manager(cluster).await;
    site.until_flink_says(cluster, "CREATED").await;
    let id = job.status().await["jobStatus"]["jobId"].take();
    let url = site.url(cluster, &format!("jobs/{}?mode=cancel", id.as_str().unwrap()));
    flink_rig::client(None).patch(url).send().await.unwrap().error_for_status().unwrap();
    site.until_flink_says(cluster, "CANCELED").await;
    site.change(&format!("Deployment/{cluster}-taskmanager"), json!({"replicas": 1})).await;
}

#[tokio::test]
#[ignore = "takes minutes"]
async fn a_job_whose_statistics_were_lost_while_the_operator_was_down_is_held() {
    for cluster in ["app", "session"] {
        let site = Site::new().await;
        let jars = site.serve_jar("2.2").await;
        let operator = site.setup.start().await;
        let adaptive = with(keys(json!({"jobmanager.scheduler": "adaptive"})), json!({"mode": "standalone"}));
        let mut spec = with(site.counter("2.2"), adaptive);
        if cluster == "session" {
            site.create(SESSION, json!({"spec": with(spec, json!({"job": null}))})).await;
            spec = jars.session_job("savepoint");
        }
        let job = Job::create(&site, "app", spec).await;
        job.until_checkpoint(1).await;

        drop(operator);
        cancel_during_failover(&site, cluster, &job).await;
        let _operator = site.setup.start().await;
        job.is_held("no checkpoint of it is known", job.change(restart(1))).await;
        job.restore_by_hand().await;
    }
}
