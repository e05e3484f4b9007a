//! Each kind of job, in each state that the Java operator can leave it in, goes on from its state or is held.

use flink_rig::with;
use futures::future::join_all;
use serde_json::{Value, json};

use super::{
    job::{Job, Resumed},
    site::{SESSION, Site},
    takeover::{for_java, java, until_java_runs, use_java_crds},
};
use crate::rig::Process;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Left {
    NeverUpgraded,
    Upgraded,
    Suspended,
    Failed,
    Finished,
    RolledBack,
}

/// A job that the Java operator has brought into a state.
struct Case<'a> {
    job: Job<'a>,
    mode: &'static str,
    left: Left,
}

impl<'a> Case<'a> {
    async fn new(site: &'a Site, spec: Value, mode: &'static str, left: Left) -> Self {
        let args = (left == Left::Finished).then_some(["--records", "30"]);
        let spec = with(spec, json!({"restartNonce": 1, "job": {"upgradeMode": mode, "args": args}}));
        let job = Job::create(site, &format!("{mode}-{left:?}").to_lowercase(), spec).await;
        if left == Left::Finished {
            job.until_job_is("FINISHED").await;
            return Self { job, mode, left };
        }
        until_java_runs(site, &job.path, 1).await;
        job.until_checkpoint(1).await;
        match left {
            Left::NeverUpgraded | Left::Finished => {}
            Left::Upgraded => {
                job.change(json!({"restartNonce": 2})).await;
                until_java_runs(site, &job.path, 2).await;
                job.until_checkpoint(2).await;
            }
            Left::Suspended => {
                job.change(json!({"job": {"state": "suspended"}})).await;
                site.until(&job.path, "to be suspended", |it| it["status"]["lifecycleState"] == "SUSPENDED")
                    .await;
            }
            Left::Failed => job.fail().await,
            Left::RolledBack => {
                let keys = json!({
                    "kubernetes.operator.deployment.rollback.enabled": "true",
                    "kubernetes.operator.deployment.readiness.timeout": "5 s",
                    "kubernetes.taskmanager.node-selector": "absent:label",
                });
                job.change(json!({"flinkConfiguration": keys})).await;
                site.until(&job.path, "to be rolled back", |it| {
                    it["status"]["lifecycleState"] == "ROLLED_BACK"
                })
                .await;
                job.until_checkpoint(2).await;
            }
        }
        Self { job, mode, left }
    }

    /// Resumes or upgrades it.
    async fn go_on(&self) {
        let keys = json!({
            "kubernetes.operator.deployment.rollback.enabled": null, "kubernetes.taskmanager.node-selector": null,
        });
        let change = self
            .job
            .change(json!({"restartNonce": 9, "job": {"state": "running"}, "flinkConfiguration": keys}));
        let from = match (self.mode, self.left) {
            ("stateless", _) => Resumed::Empty,
            // Flink deletes the checkpoints of a job that finishes.
            (_, Left::Finished) => return self.job.is_held("no checkpoint of it is known", change).await,
            ("last-state", _) | (_, Left::Failed) => Resumed::Checkpoint,
            _ => Resumed::Savepoint,
        };
        self.job.goes_on(from, change).await;
    }
}

async fn with_java() -> (Site, Process) {
    let site = Site::new().await;
    use_java_crds();
    let theirs = java(&site);
    (site, theirs)
}

/// With HA only if the Java operator needs it.
fn application(site: &Site, needs_ha: bool) -> Value {
    // Six JVMs start at once, and none must lose its lease for that.
    let keys = json!({
        "high-availability.type": needs_ha.then_some("kubernetes"),
        "high-availability.kubernetes.leader-election.lease-duration": "20 s",
        "high-availability.kubernetes.leader-election.renew-deadline": "19 s",
    });
    for_java(with(site.counter("1.20"), json!({"flinkConfiguration": keys})))
}

async fn applications(left: Left) {
    let (site, theirs) = with_java().await;
    let spec = |mode| application(&site, mode == "last-state" || left == Left::RolledBack);
    let cases = join_all(
        ["stateless", "savepoint", "last-state"].map(|mode| Case::new(&site, spec(mode), mode, left)),
    )
    .await;
    drop(theirs);
    flink_rig::install(&site).await;
    let _ours = site.setup.start().await;
    join_all(cases.iter().map(Case::go_on)).await;
}

#[tokio::test]
#[ignore = "takes minutes"]
async fn never_upgraded() {
    applications(Left::NeverUpgraded).await;
}

#[tokio::test]
#[ignore = "takes minutes"]
async fn upgraded() {
    applications(Left::Upgraded).await;
}

#[tokio::test]
#[ignore = "takes minutes"]
async fn suspended() {
    applications(Left::Suspended).await;
}

#[tokio::test]
#[ignore = "takes minutes"]
async fn failed() {
    applications(Left::Failed).await;
}

#[tokio::test]
#[ignore = "takes minutes"]
async fn finished() {
    applications(Left::Finished).await;
}

#[tokio::test]
#[ignore = "takes minutes"]
async fn rolled_back() {
    applications(Left::RolledBack).await;
}

#[tokio::test]
#[ignore = "takes minutes"]
async fn running_without_ha_until_its_job_manager_restarts() {
    let (site, theirs) = with_java().await;
    let Case { job, .. } =
        Case::new(&site, application(&site, false), "savepoint", Left::NeverUpgraded).await;
    drop(theirs);
    flink_rig::install(&site).await;
    let _ours = site.setup.start().await;
    site.until_sealed(&job.name).await;
    job.is_held("restarted without high availability", site.evict_manager(&job.name)).await;
    job.restore_by_hand().await;
}

/// That release has neither `last-state` nor rollbacks for session jobs.
#[tokio::test]
#[ignore = "takes minutes"]
async fn session_jobs() {
    let (site, theirs) = with_java().await;
    let jars = site.serve_jar("1.20").await;
    let keys = json!({
        "taskmanager.numberOfTaskSlots": "6",
        "execution.checkpointing.externalized-checkpoint-retention": "RETAIN_ON_CANCELLATION",
    });
    site.create(
        SESSION,
        json!({"spec": for_java(with(site.session("1.20"), json!({"flinkConfiguration": keys})))}),
    )
    .await;
    let mut pairs = Vec::new();
    for left in [Left::Suspended, Left::Failed, Left::Finished, Left::NeverUpgraded, Left::Upgraded] {
        let case = |mode| Case::new(&site, jars.session_job(mode), mode, left);
        pairs.push(join_all(["stateless", "savepoint"].map(case)).await);
    }
    drop(theirs);
    flink_rig::install(&site).await;
    let _ours = site.setup.start().await;
    for case in pairs.iter().flatten().rev() {
        case.go_on().await;
        site.delete(&case.job.path).await;
    }
}
