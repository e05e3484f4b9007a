//! Where a job's state is not where it seems to be.

use serde_json::{Value, json};

use super::{Case, NOW};
use crate::{api::LAST_STATE, config::options::RETENTION, plan::Memory};

fn checkpointed() -> Value {
    json!({"latest": {"completed": {"id": 7, "external_path": "chk-7", "state_size": 100}}})
}

#[test]
fn a_job_whose_checkpoints_flink_has_forgotten_does_not_start_from_before_them() {
    let outcomes = ["0", "100"].map(|size| {
        let status =
            json!({"clusterInfo": {"state-size": size}, "jobStatus": {"upgradeSavepointPath": "sp-1"}});
        let case = Case::new("savepoint").change(&json!({"status": status}));
        case.job("FAILED", &json!({})).without_ha_data().outcome()
    });
    assert_eq!(outcomes, ["from sp-1", "UpgradeFailed"]);

    let mut memory = Memory::default();
    let running = Case::session_job(Case::session_cluster()).job("RUNNING", &checkpointed());
    assert_eq!(running.plan_with(&mut memory).status.restore_path(), None);
    let failed = running.job("FAILED", &json!({}));
    assert_eq!(failed.plan_with(&mut memory).status.restore_path(), Some(LAST_STATE));
}

#[test]
fn state_is_not_left_in_ha_data_for_a_spec_that_would_not_read_it() {
    let running = || Case::new("last-state").job("RUNNING", &checkpointed());
    assert_eq!([running().outcome(), running().without_ha().outcome()], ["LastState", "cancel, Savepoint"]);

    let mut stopped = Case::new("last-state").down(None);
    stopped.object.status = stopped.plan_with(&mut Memory::default()).status;
    assert_eq!(stopped.outcome(), "LastState");
    assert_eq!(stopped.without_ha().outcome(), "RestoreFailed");
}

#[test]
fn a_start_from_ha_data_that_failed_is_mended_from_the_same_data() {
    let ended = |state: &str| {
        let status = json!({"status": {"jobStatus": {"upgradeSavepointPath": LAST_STATE}}});
        Case::new("last-state").change(&status).job(state, &json!({}))
    };
    let outcomes =
        [ended("FAILED").outcome(), ended("FAILED").without_ha_data().outcome(), ended("CANCELED").outcome()];
    assert_eq!(outcomes, ["LastState", "UpgradeFailed", "UpgradeFailed"]);
}

#[test]
fn a_job_that_takes_no_checkpoints_is_stopped_with_a_savepoint_even_under_last_state() {
    let with_history = |history: &Value| Case::new("last-state").job("RUNNING", &json!({"history": history}));
    let mut young = with_history(&json!([]));
    young.seen.answers.as_mut().unwrap().jobs[0].started = NOW - 1000;
    let outcomes = [
        with_history(&json!([])).outcome(),
        with_history(&json!([{"status": "COMPLETED", "is_savepoint": true}])).outcome(),
        // Where checkpoints fail, so would a savepoint.
        with_history(&json!([{"status": "FAILED"}])).outcome(),
        young.outcome(),
    ];
    assert_eq!(outcomes, ["savepoint", "savepoint", "LastState", "LastState"]);
}

#[test]
fn a_session_job_is_cancelled_for_its_checkpoint_only_where_flink_was_told_to_retain_it() {
    let clusters = [
        json!({"flinkVersion": "v1_17"}),
        json!({"flinkVersion": "v1_16"}),
        json!({"flinkVersion": "v1_16", "flinkConfiguration": {RETENTION: "RETAIN_ON_CANCELLATION"}}),
    ];
    let outcomes = clusters.map(|spec| {
        let cluster = Case::session_cluster().change(&json!({"spec": spec})).settled();
        let change = json!({"spec": {"restartNonce": 1, "job": {"upgradeMode": "last-state"}}});
        Case::session_job(cluster).change(&change).job("RUNNING", &checkpointed()).outcome()
    });
    assert_eq!(outcomes, ["cancel, Savepoint", "savepoint", "cancel, Savepoint"]);
}

#[test]
fn checkpoints_that_cannot_be_read_hold_up_only_a_change_that_needs_them() {
    let ended = |mode: &str| Case::new(mode).job("FAILED", &Value::Null);
    let redeploy = json!({"spec": {"job": {"savepointRedeployNonce": 1, "initialSavepointPath": "sp-1"}}});
    let is_stopped = |case: Case| {
        case.plan_with(&mut Memory::default()).status.recorded().unwrap().unwrap().spec.is_suspended()
    };
    assert!(!is_stopped(ended("savepoint")));
    assert!(is_stopped(ended("savepoint").change(&redeploy)));
    assert!(is_stopped(ended("stateless")));
}
