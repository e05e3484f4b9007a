//! What happens besides upgrades: deletion, rollbacks, snapshots, and the end of a job.

use std::time::Duration;

use serde_json::json;

use super::{Case, ID, NOW, assert_outcomes};
use crate::{
    api::{Desired, JobStatus, Kind, Reason, Recorded, Snapshot, UpgradeMode},
    autoscaler::Overrides,
    plan::{Command, LiveObjects, Next, Plan, Pods, snapshot},
    rest::Operation,
};

impl Case {
    /// The same, with its spec deployed and stable.
    pub(super) fn settled(mut self) -> Self {
        self.object.spec.restart_nonce = None;
        let recorded = Recorded { spec: self.object.spec.clone(), is_first: false }.write();
        let specs = &mut self.object.status.reconciliation_status;
        (specs.last_stable_spec, specs.last_reconciled_spec) = (Some(recorded.clone()), Some(recorded));
        self
    }

    pub(super) fn session_cluster() -> Self {
        let mut case = Self::new("stateless").without_ha();
        (case.object.spec.job, case.object.status.job_status) = (None, JobStatus::default());
        case.settled()
    }

    pub(super) fn session_job(cluster: Self) -> Self {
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

    pub(super) fn silent(mut self) -> Self {
        self.seen.responses = None;
        self
    }
}

#[test]
fn a_deletion_does_not_take_a_silent_job_manager_for_one_without_jobs() {
    let saving = || Case::new("savepoint").key("job.savepoint-on-deletion", "true");
    let on_doubtful_cluster = |is_up: bool| {
        let cluster = Case::session_cluster().status(&json!({"jobManagerDeploymentStatus": "DEPLOYING"}));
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
    assert_outcomes(cases.into_iter().map(|(case, expected)| (case.deleted(), expected)).collect());
}

#[test]
fn a_cluster_that_does_not_wait_for_its_session_jobs_still_waits_for_others() {
    let mut case = Case::session_cluster().key("session.deletion.block-on-session-jobs", "false").deleted();
    case.seen.session_jobs = vec!["job".into()];
    assert!(case.plan().status.error.unwrap().contains(ID));
    case.seen.session_job_ids = vec![ID.into()];
    assert_eq!(case.outcome(), "nothing");
}

#[test]
fn a_quiet_change_does_not_hold_up_a_rollback() {
    let case = Case::new("savepoint").down(None).without_ha_data();
    let spec = case.object.spec.with(Desired::Suspended, UpgradeMode::Savepoint);
    let failed = Recorded { spec, is_first: false }.write();
    let status = json!({
        "jobStatus": {"state": "FINISHED", "upgradeSavepointPath": "sp-1"},
        "reconciliationStatus": {"state": "ROLLING_BACK", "lastReconciledSpec": failed},
    });
    let next = case.status(&status).key("deployment.readiness.timeout", "1 min").stepped().plan().next;
    assert!(
        matches!(&next, Next::Act(Command::Launch { stable: true, start }) if start.path.as_deref() == Some("sp-1")),
        "{next:?}"
    );
}

#[test]
fn the_task_managers_of_a_job_that_ended_long_ago_follow_its_job_manager() {
    let ended = json!({"spec": {"mode": "standalone"}, "status": {"jobStatus": {"state": "FINISHED", "updateTime": "1"}}});
    let mut case = Case::new("savepoint").change(&ended).settled().down(None);
    case.seen.live = None;
    assert!(matches!(case.plan().next, Next::Wait(_)));
    case.seen.has_task_managers = true;
    assert_eq!(case.plan().next, Next::ReadLive);
    case.seen.live = Some(LiveObjects { task_managers: Some(Pods::default()), ..LiveObjects::default() });
    let next = case.plan().next;
    assert_eq!(next, Next::Act(Command::Delete(vec![Pods::default().child])));
}

#[test]
fn a_job_on_a_cluster_that_is_too_old_is_not_touched() {
    let old = || Case::session_cluster().spec(&json!({"flinkVersion": "v1_14"}));
    let refusal = |cluster: Case| Case::session_job(cluster).basis(None).err().map(|it| it.reason);
    assert_eq!([refusal(old().settled()), refusal(old())], [Some(Reason::UnsupportedFlinkVersion), None]);
}

#[test]
fn a_session_cluster_takes_no_overrides() {
    let overrides = Overrides::read(&[("parallelismOverrides".into(), "a:4".into())].into()).unwrap();
    let is_changed = |case: Case| {
        let case = case.spec(&json!({"flinkConfiguration": {"job.autoscaler.enabled": true}}));
        case.basis(Some(&overrides)).unwrap().target.spec != case.object.spec
    };
    assert_eq!([is_changed(Case::new("savepoint")), is_changed(Case::session_cluster())], [true, false]);
}

fn history(plan: &Plan) -> Vec<&str> {
    let all = plan.status.job_status.savepoint_info.savepoint_history.iter().flatten();
    all.filter_map(|it| it.location.as_deref()).collect()
}

#[test]
fn the_history_keeps_manual_savepoints_and_loses_files_only_if_told_to() {
    let taken = [("manual", "MANUAL"), ("old", "PERIODIC"), ("new", "UPGRADE")]
        .map(|(path, occasion)| json!({"timeStamp": 1, "location": path, "triggerType": occasion}));
    let status = json!({"status": {"jobStatus": {"savepointInfo": {"savepointHistory": taken}}}});
    let case = Case::new("savepoint").change(&status).settled();
    let plan = case.plan();
    assert_eq!((history(&plan), matches!(plan.next, Next::Wait(_))), (vec!["manual", "new"], true));
    let plan = case.key("savepoint.dispose-on-delete", "true").settled().plan();
    assert_eq!(plan.next, Next::Act(Command::Dispose("old".into())));
}

#[test]
fn a_history_that_is_not_pruned_is_still_bounded() {
    let taken: Vec<_> = (0..1000).map(|at| json!({"location": format!("sp-{at}")})).collect();
    let info = json!({"savepointHistory": taken, "triggerId": ID, "triggerType": "PERIODIC"});
    let mut case = Case::new("savepoint")
        .status(&json!({"jobStatus": {"savepointInfo": info}}))
        .key("savepoint.cleanup.enabled", "false")
        .settled();
    case.flink().savepoint = Some(Operation::Done("sp-1000".into()));
    let plan = case.plan();
    let left = history(&plan);
    assert_eq!((left.len(), left[0], left[999]), (1000, "sp-1", "sp-1000"));
}

#[test]
fn a_flink_that_takes_no_checkpoint_on_request_is_not_asked_for_one() {
    for snapshots in [None, Some(Vec::new())] {
        let mut case = Case::new("savepoint")
            .spec(&json!({"flinkVersion": "v1_16"}))
            .settled()
            .spec(&json!({"job": {"checkpointTriggerNonce": 1}}));
        case.seen.snapshots = snapshots;
        let plan = case.plan();
        assert_eq!((plan.snapshots.len(), plan.status.job_status.checkpoint_info.trigger.id()), (0, None));
        assert!(plan.notes.iter().any(|it| it.reason == Reason::CheckpointError));
    }
}

#[test]
fn a_status_that_was_not_saved_makes_no_second_snapshot() {
    let mut by_nonce = Case::new("savepoint").settled().spec(&json!({"job": {"savepointTriggerNonce": 1}}));
    let mut by_period = Case::new("savepoint").key("periodic.savepoint.interval", "1 h").settled();
    for case in [&mut by_nonce, &mut by_period] {
        case.seen.snapshots = Some(Vec::new());
        let first = case.plan();
        assert_eq!(first.snapshots.len(), 1);
        (case.seen.snapshots, case.seen.now) = (Some(first.snapshots), NOW + 5000);
        let second = case.plan();
        assert_eq!((second.snapshots.len(), second.status.recorded()), (0, first.status.recorded()));
    }

    // A nonce that comes back later, and the next period, are new requests.
    (by_nonce.object.status.observed_generation, by_period.seen.now) = (Some(3), NOW + 3_600_000);
    assert_eq!([by_nonce, by_period].map(|it| it.plan().snapshots.len()), [1, 1]);
}

#[test]
fn a_disposal_is_requeued_soon_while_its_job_is_starting() {
    let deleted: Snapshot = serde_json::from_value(json!({
        "metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"},
        "spec": {"savepoint": {}},
        "status": {"state": "COMPLETED", "path": "sp-1"},
    }))
    .unwrap();
    for (state, wait) in [("RECONCILING", None), ("FINISHED", Some(Duration::from_mins(1)))] {
        let case = Case::new("savepoint").status(&json!({"jobStatus": {"state": state}}));
        let conf = case.basis(None).unwrap().deployed.conf;
        let seen =
            snapshot::Observed { now: NOW, random: 0, job: Some((&case.object, &conf)), operation: None };
        assert_eq!(snapshot::plan(&deleted, &seen).next, snapshot::Next::Wait(wait));
    }
}

#[test]
fn a_snapshot_gets_the_labels_that_select_its_job_and_no_others() {
    let case = Case::new("savepoint").change(&json!({"metadata": {"labels": {"shard": "a", "team": "b"}}}));
    let mut snapshot = Snapshot::default();
    snapshot.inherit_labels(&case.object, &"shard=a,!retired".parse::<trimtab::Selector>().unwrap());
    assert_eq!(json!(snapshot.metadata.labels), json!({"shard": "a"}));
}

#[test]
fn a_savepoint_that_is_followed_in_the_status_is_repeated_only_within_its_grace_period() {
    let after_failure = |age: i64| {
        let trigger = json!({"triggerId": "first", "triggerType": "MANUAL", "triggerTimestamp": NOW - age});
        let mut case =
            Case::new("savepoint").settled().status(&json!({"jobStatus": {"savepointInfo": trigger}}));
        case.flink().savepoint = Some(Operation::Failed("no room".into()));
        let plan = case.plan();
        assert!(plan.notes.iter().any(|it| it.reason == Reason::SavepointError), "{:?}", plan.notes);
        plan.status.job_status.savepoint_info.trigger.trigger_id
    };
    assert_eq!([59_000, 60_000].map(after_failure), [Some("0".repeat(32)), None]);
}
