//! What happens besides upgrades: deletion, rollbacks, snapshots, and the end of a job.

use serde_json::json;

use super::{Case, ID, NOW};
use crate::{
    api::{JobStatus, Kind, Recorded, UpgradeMode, Wanted},
    autoscaler::Overrides,
    plan::{Deed, Memory, Next, Pods, Remains},
};

impl Case {
    /// The same, with its spec deployed and stable.
    fn settled(mut self) -> Self {
        self.object.spec.restart_nonce = None;
        let recorded = Recorded { spec: self.object.spec.clone(), is_first: false }.write();
        let specs = &mut self.object.status.reconciliation_status;
        (specs.last_stable_spec, specs.last_reconciled_spec) = (Some(recorded.clone()), Some(recorded));
        self
    }

    fn session_cluster() -> Self {
        let mut case = Self::new("stateless");
        (case.object.spec.job, case.object.status.job_status) = (None, JobStatus::default());
        case.settled()
    }

    fn session_job(cluster: Self) -> Self {
        let mut case = Self::new("stateless");
        let spec = json!({"deploymentName": "a", "job": {"parallelism": 1, "upgradeMode": "stateless"}});
        (case.object.kind, case.object.spec) = (Kind::SessionJob, serde_json::from_value(spec).unwrap());
        (case.seen.manager, case.cluster) = (None, Some(cluster.object));
        case.settled()
    }

    fn deleted(self) -> Self {
        let now = jiff::Timestamp::from_millisecond(NOW).unwrap().to_string();
        self.change(&json!({"metadata": {"deletionTimestamp": now}}))
    }

    fn silent(mut self) -> Self {
        self.seen.answers = None;
        self
    }
}

#[test]
fn a_deletion_does_not_take_a_silent_job_manager_for_one_without_jobs() {
    let saving = || Case::new("savepoint").key("job.savepoint-on-deletion", "true");
    let on_doubtful_cluster = |is_up: bool| {
        let cluster =
            Case::session_cluster().change(&json!({"status": {"jobManagerDeploymentStatus": "DEPLOYING"}}));
        let host = cluster.seen.manager.clone().filter(|_| is_up);
        let mut case = Case::session_job(cluster).silent();
        case.seen.host = host;
        case
    };
    let cases = vec![
        (saving(), "savepoint"),
        (saving().silent(), "CleanupFailed"),
        (saving().down(None), "nothing"),
        (Case::new("savepoint").silent(), "nothing"),
        (Case::session_job(Case::session_cluster()).silent(), "CleanupFailed"),
        (on_doubtful_cluster(true), "CleanupFailed"),
        (on_doubtful_cluster(false), "nothing"),
        (Case::session_cluster().silent(), "CleanupFailed"),
        (
            Case::session_cluster().silent().key("session.deletion.block-on-unmanaged-jobs", "false"),
            "nothing",
        ),
    ];
    for (at, (case, expected)) in cases.into_iter().enumerate() {
        assert_eq!(case.deleted().outcome(), expected, "case {at}");
    }
}

#[test]
fn a_cluster_that_does_not_wait_for_its_session_jobs_still_waits_for_others() {
    let mut case = Case::session_cluster().key("session.deletion.block-on-session-jobs", "false").deleted();
    case.seen.session_jobs = vec!["job".into()];
    assert!(case.plan_with(&mut Memory::default()).status.error.unwrap().contains(ID));
    case.seen.session_job_ids = vec![ID.into()];
    assert_eq!(case.outcome(), "nothing");
}

#[test]
fn a_quiet_change_does_not_hold_up_a_rollback() {
    let case = Case::new("savepoint").down(None).without_ha_data();
    let spec = case.object.spec.with(Wanted::Suspended, UpgradeMode::Savepoint);
    let failed = Recorded { spec, is_first: false }.write();
    let status = json!({
        "jobStatus": {"state": "FINISHED", "upgradeSavepointPath": "sp-1"},
        "reconciliationStatus": {"state": "ROLLING_BACK", "lastReconciledSpec": failed},
    });
    let mut case = case.change(&json!({"status": status})).key("deployment.readiness.timeout", "1 min");
    case.object.status = case.plan_with(&mut Memory::default()).status;
    let next = case.plan_with(&mut Memory::default()).next;
    assert!(
        matches!(&next, Next::Act(Deed::Launch { stable: true, start }) if start.path.as_deref() == Some("sp-1")),
        "{next:?}"
    );
}

#[test]
fn the_task_managers_of_a_job_that_ended_long_ago_follow_its_job_manager() {
    let ended = json!({"spec": {"mode": "standalone"}, "status": {"jobStatus": {"state": "FINISHED", "updateTime": "1"}}});
    let mut case = Case::new("savepoint").change(&ended).settled().down(None);
    case.seen.live = None;
    assert!(matches!(case.plan_with(&mut Memory::default()).next, Next::Wait(_)));
    case.seen.has_task_managers = true;
    assert_eq!(case.plan_with(&mut Memory::default()).next, Next::Look);
    case.seen.live = Some(Remains { task_managers: Some(Pods::default()), ..Remains::default() });
    let next = case.plan_with(&mut Memory::default()).next;
    assert_eq!(next, Next::Act(Deed::Delete(vec![Pods::default().as_child()])));
}

#[test]
fn a_job_on_a_cluster_that_is_too_old_is_not_touched() {
    let old = || Case::session_cluster().change(&json!({"spec": {"flinkVersion": "v1_14"}}));
    let refusal = |cluster: Case| Case::session_job(cluster).basis(None).err().map(|it| it.reason);
    assert_eq!([refusal(old().settled()), refusal(old())], [Some("UnsupportedFlinkVersion"), None]);
}

#[test]
fn a_session_cluster_takes_no_overrides() {
    let overrides = Overrides::read(&[("parallelismOverrides".into(), "a:4".into())].into()).unwrap();
    let is_changed = |case: Case| {
        let case = case.change(&json!({"spec": {"flinkConfiguration": {"job.autoscaler.enabled": true}}}));
        case.basis(Some(&overrides)).unwrap().target.spec != case.object.spec
    };
    assert_eq!([is_changed(Case::new("savepoint")), is_changed(Case::session_cluster())], [true, false]);
}
