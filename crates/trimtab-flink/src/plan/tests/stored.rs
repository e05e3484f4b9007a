//! A snapshot as releases have named and marked it. Add samples, and never edit one.

use serde_json::json;

use super::Case;
use crate::{api::Snapshot, plan::Memory};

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
    let mut case =
        Case::new("savepoint").settled().change(&json!({"spec": {"job": {"savepointTriggerNonce": 7}}}));
    case.object.metadata.uid = Some("uid-1".into());
    case.object.status.observed_generation = Some(3);

    case.seen.snapshots = Some(Vec::new());
    let made = case.plan_with(&mut Memory::default()).snapshots;
    assert_eq!(
        (made[0].name(), &made[0].metadata.annotations),
        (stored.name(), &stored.metadata.annotations)
    );

    case.seen.snapshots = Some(vec![stored]);
    assert_eq!(case.plan_with(&mut Memory::default()).snapshots.len(), 0);
}
