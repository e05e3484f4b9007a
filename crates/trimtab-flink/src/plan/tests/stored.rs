//! Snapshots and errors as releases have stored them. Add samples, and never edit one.

use serde_json::json;

use super::Case;
use crate::{
    api::{Lifecycle, ManagerState, Snapshot},
    plan::summarize,
};

#[test]
fn a_stored_snapshot_still_answers_its_request() {
    let stored: Snapshot = serde_json::from_value(json!({
        "kind": "FlinkStateSnapshot",
        "metadata": {
            "name": "a-savepoint-manual-1800000000000",
            "annotations": {"trimtab.dev/snapshot-request": "uid-1/3/7"},
        },
        "spec": {"savepoint": {}},
    }))
    .unwrap();
    let mut case = Case::new("savepoint").settled().spec(&json!({"job": {"savepointTriggerNonce": 7}}));
    case.object.metadata.uid = Some("uid-1".into());
    case.object.status.observed_generation = Some(3);

    case.seen.snapshots = Some(Vec::new());
    let made = case.plan().snapshots;
    assert_eq!(
        (made[0].name(), &made[0].metadata.annotations),
        (stored.name(), &stored.metadata.annotations)
    );

    case.seen.snapshots = Some(vec![stored]);
    assert_eq!(case.plan().snapshots.len(), 0);
}

#[test]
fn a_stored_error_fails_a_job_that_is_down_by_its_type_and_not_its_wording() {
    let manual = "the JobManager is down, and there is no HA data to restore from; \
        a manual restore is needed: set initialSavepointPath and a new savepointRedeployNonce";
    for (type_, message, expected) in [
        ("RestoreFailed", manual, Lifecycle::Failed),
        ("UpgradeFailed", manual, Lifecycle::Failed),
        ("RestoreFailed", "cut off by exception.field.max.len", Lifecycle::Failed),
        ("Error", "the JobManager cannot run: x", Lifecycle::Stable),
        ("org.apache.flink.kubernetes.operator.exception.DeploymentFailedException", "x", Lifecycle::Stable),
    ] {
        let object = Case::new("savepoint").object;
        let mut status = object.status.clone();
        let error = json!({"additionalMetadata": {}, "message": message, "stackTrace": null, "throwableList": [], "type": type_});
        (status.error, status.job_manager_deployment_status) =
            (Some(error.to_string()), Some(ManagerState::Missing));
        summarize(&object, &mut status);
        assert_eq!(status.lifecycle_state, Some(expected), "{type_}: {message}");
    }
}
