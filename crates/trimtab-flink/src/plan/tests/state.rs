//! Where a job's state is not where it seems to be.

use serde_json::{Value, json};

use super::{Case, ID, assert_outcomes};
use crate::{
    api::{Desired, LAST_STATE, Recorded, Status, UpgradeMode},
    plan::{Command, Next},
};

pub(super) fn checkpointed() -> Value {
    json!({"latest": {"completed": {"id": 7, "external_path": "chk-7", "state_size": 100}}})
}

#[test]
fn a_job_whose_checkpoints_flink_has_forgotten_does_not_start_from_before_them() {
    let outcomes = ["0", "100"].map(|size| {
        let status =
            json!({"clusterInfo": {"state-size": size}, "jobStatus": {"upgradeSavepointPath": "sp-1"}});
        let case = Case::new("savepoint").status(&status);
        case.job_in("FAILED").without_ha_data().outcome()
    });
    assert_eq!(outcomes, ["from sp-1", "UpgradeFailed"]);
}

#[test]
fn state_is_not_left_in_ha_data_for_a_spec_that_would_not_read_it() {
    let running = || Case::new("last-state").job("RUNNING", &checkpointed());
    assert_eq!([running().outcome(), running().without_ha().outcome()], ["LastState", "cancel, Savepoint"]);

    let stopped = Case::new("last-state").down(None).stepped();
    assert_eq!(stopped.outcome(), "LastState");
    assert_eq!(stopped.without_ha().outcome(), "RestoreFailed");
}

#[test]
fn a_start_from_ha_data_that_failed_is_retried_from_the_same_data() {
    let status = json!({"jobStatus": {"upgradeSavepointPath": LAST_STATE}});
    let ended = |state: &str| Case::new("last-state").status(&status).job_in(state);
    let outcomes =
        [ended("FAILED").outcome(), ended("FAILED").without_ha_data().outcome(), ended("CANCELED").outcome()];
    assert_eq!(outcomes, ["LastState", "UpgradeFailed", "UpgradeFailed"]);
}

impl Case {
    fn without_savepoint_folder(self) -> Self {
        let mut case = self.settled();
        case.object.spec.flink_configuration["state"].as_object_mut().unwrap().remove("savepoints.dir");
        case.settled().spec(&json!({"restartNonce": 1}))
    }

    fn without_ha_checkpoint(mut self) -> Self {
        self.live().ha[0].keys.clear();
        self
    }

    fn never_stable(self) -> Self {
        self.status(&json!({"reconciliationStatus": {"lastStableSpec": "{}"}}))
    }

    /// What it comes to once its cluster has gone: the path that it starts from, or the reason why it is held.
    fn start(self) -> String {
        let mut case = self.down(None);
        for _ in 0..8 {
            let plan = case.plan();
            match plan.next {
                Next::Act(Command::Launch { start, .. }) => return start.path.unwrap_or("empty".into()),
                Next::Act(Command::Delete(_)) => case = case.without_ha_data(),
                Next::Wait(_) => return case.outcome(),
                _ => {}
            }
            case.object.status = plan.status;
        }
        panic!("it does not come to rest");
    }
}

#[test]
fn state_that_no_checkpoint_holds_is_saved_or_waited_for_even_under_last_state() {
    let young = || Case::new("last-state").without_ha_checkpoint();
    let restored = json!({"latest": {"restored": {"id": 1, "external_path": "sp-1"}}});
    let without_checkpoints = || Case::new("last-state").job("RUNNING", &restored).policy(i64::MAX, false);
    let mut batch = young().without_savepoint_folder();
    batch.flink().checkpoints.as_mut().unwrap().is_unsupported = true;
    assert_outcomes(vec![
        (without_checkpoints(), "savepoint"),
        (without_checkpoints().without_savepoint_folder(), "UpgradePending"),
        (young(), "savepoint"),
        (young().without_savepoint_folder(), "UpgradePending"),
        (young().job_in("RESTARTING"), "UpgradePending"),
        (young().down(None), "UpgradeFailed"),
        (Case::new("last-state").silent(), "UpgradePending"),
        (young().job("RUNNING", &restored), "LastState"),
        (young().never_stable().job_in("CREATED"), "LastState"),
        (batch, "LastState"),
    ]);
}

#[test]
fn a_restore_that_failed_is_tried_again_and_a_finished_job_has_no_checkpoint_left() {
    let missing = || {
        let from = json!({"status": {"jobStatus": {"upgradeSavepointPath": "sp-1"}}});
        let mut case = Case::new("savepoint").without_ha_data().change(&from);
        case.flink().jobs.clear();
        case
    };
    assert_eq!([missing().never_stable().outcome(), missing().outcome()], ["from sp-1", "UpgradeFailed"]);
    assert_eq!(Case::new("savepoint").job("FINISHED", &checkpointed()).outcome(), "UpgradeFailed");
}

#[test]
fn a_job_that_has_never_run_starts_empty_again() {
    let unborn = |state| Case::new("last-state").without_ha_checkpoint().never_stable().job_in(state);
    assert_eq!(["CREATED", "FAILED"].map(|state| unborn(state).stepped().start()), ["empty", "empty"]);
}

#[test]
fn a_job_is_cancelled_for_its_checkpoint_only_if_flink_says_that_it_stays() {
    let running = |checkpoints: &Value| Case::new("last-state").without_ha_data().job("RUNNING", checkpoints);
    let in_memory =
        json!({"latest": {"completed": {"external_path": "<checkpoint-not-externally-addressable>"}}});
    let mut unknown = running(&checkpointed());
    unknown.flink().policy = None;
    let outcomes = [
        running(&checkpointed()).outcome(),
        running(&checkpointed()).policy(1000, true).outcome(),
        running(&checkpointed()).policy(1000, true).without_savepoint_folder().outcome(),
        running(&in_memory).outcome(),
        unknown.outcome(),
    ];
    assert_eq!(outcomes, ["cancel, Savepoint", "savepoint", "UpgradePending", "savepoint", "savepoint"]);
}

#[test]
fn what_the_java_operator_suspended_in_its_first_deployment_is_no_first_deployment() {
    let suspended = |mode, job: Value| {
        let case = Case::new("savepoint").spec(&json!({"job": {"initialSavepointPath": "initial"}}));
        let first =
            Recorded { spec: case.object.spec.with(Desired::Suspended, mode), is_first: true }.write();
        let specs = json!({"lastReconciledSpec": first, "lastStableSpec": first});
        case.status(&json!({"jobStatus": {"state": "FINISHED"}, "reconciliationStatus": specs}))
            .status(&json!({"jobStatus": job}))
    };
    let older = json!({"savepointInfo": {"lastSavepoint": {"location": "sp-1"}}});
    let mut unseen = suspended(UpgradeMode::Savepoint, json!({}));
    unseen.object.status.job_status.start_time = None;
    let starts = [
        suspended(UpgradeMode::Savepoint, json!({"upgradeSavepointPath": "sp-2"})).start(),
        suspended(UpgradeMode::Savepoint, older).start(),
        suspended(UpgradeMode::Savepoint, json!({})).start(),
        suspended(UpgradeMode::LastState, json!({})).start(),
        suspended(UpgradeMode::LastState, json!({})).without_ha_checkpoint().start(),
        unseen.start(),
    ];
    assert_eq!(starts, ["sp-2", "sp-1", "RestoreFailed", LAST_STATE, "RestoreFailed", "initial"]);
}

#[test]
fn an_end_that_the_java_operator_saved_is_checked_against_the_statistics() {
    let ended = json!({"status": {"jobStatus": {"state": "FAILED", "upgradeSavepointPath": "sp-1"}}});
    let failed = |checkpoints: &Value| {
        Case::new("savepoint").without_ha_data().change(&ended).job("FAILED", checkpoints)
    };
    let outcomes = [
        failed(&checkpointed()).outcome(),
        failed(&json!({})).outcome(),
        failed(&json!({})).never_stable().outcome(),
    ];
    assert_eq!(outcomes, ["from chk-7", "UpgradeFailed", "from sp-1"]);
}

#[test]
fn a_resource_without_a_status_starts_only_if_nothing_tells_of_an_earlier_job() {
    let is_held = |mut case: Case, change: Value| {
        case.object.status = Status::default();
        case.change(&change).plan().status.error.is_some()
    };
    let marked = |name: &str| json!({"metadata": {"annotations": {"trimtab.dev/started": name}}});
    let alone = |mode| Case::new(mode).down(None).without_ha_data();
    let initial = json!({"spec": {"job": {"initialSavepointPath": "sp-1"}}});
    assert!(is_held(Case::new("savepoint").down(None), initial.clone()));
    assert!(is_held(alone("savepoint"), marked("a")));
    assert!(!is_held(alone("savepoint"), initial));
    assert!(!is_held(alone("savepoint"), marked("the-original")));
    assert!(!is_held(alone("stateless"), marked("a")));

    // The first half of the id is from the SHA-256 of `n/a`.
    let ours = "a683c5c5349f6f7f0000000000000000";
    let with_job = |id: &str, name: &str, state: &str| {
        let mut case = Case::session_job(Case::session_cluster()).job_in(state);
        let job = &mut case.flink().jobs[0];
        (job.id, job.name) = (id.into(), name.into());
        case
    };
    let mut claimed = with_job(ID, "a", "RUNNING");
    claimed.seen.session_job_ids.push(ID.into());
    assert!(is_held(with_job(ID, "a", "RUNNING"), json!({})));
    assert!(is_held(with_job(ours, "named in code", "RESTARTING"), json!({})));
    assert!(!is_held(with_job(ID, "another", "RUNNING"), json!({})));
    assert!(!is_held(with_job(ours, "a", "CANCELED"), json!({})));
    assert!(!is_held(claimed, json!({})));
}

#[test]
fn checkpoints_that_cannot_be_read_hold_up_only_a_change_that_needs_them() {
    let ended = |mode: &str| Case::new(mode).job("FAILED", &Value::Null);
    let redeploy = json!({"spec": {"job": {"savepointRedeployNonce": 1, "initialSavepointPath": "sp-1"}}});
    let is_stopped = |case: Case| case.plan().status.recorded().unwrap().unwrap().spec.is_suspended();
    assert!(!is_stopped(ended("savepoint")));
    assert!(is_stopped(ended("savepoint").change(&redeploy)));
    assert!(is_stopped(ended("stateless")));
}
