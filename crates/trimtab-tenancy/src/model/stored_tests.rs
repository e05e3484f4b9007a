//! Marks and names as releases have stored them. Add samples, and never edit one.

use jiff::Timestamp;
use serde_json::json;

use super::facts::{Limit, Move, Namespace};
use crate::api::names::finalizer;

#[test]
fn a_namespace_that_waits_for_a_move_still_does() {
    let namespace: Namespace = serde_json::from_value(json!({"metadata": {
        "labels": {"hnc.x-k8s.io/quota-pending": "true"},
        "annotations": {
            "hnc.x-k8s.io/quota-pending-move": r#"{"at":"2027-01-15T08:00:00Z","from":"left","namespace":"team"}"#,
        },
    }}))
    .unwrap();
    let at = Timestamp::constant(1_800_000_000, 0);
    assert_eq!(namespace.held_for(), Some(Move { namespace: "team".into(), from: Some("left".into()), at }));
}

#[test]
fn a_limit_keeps_the_name_of_its_resource_quotas() {
    let scope =
        json!({"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}]});
    let names = [json!({}), json!({"scopeSelector": scope})].map(|spec| {
        let limit = json!({"metadata": {"namespace": "team", "name": "cap"}, "spec": spec});
        serde_json::from_value::<Limit>(limit).unwrap().quota_name()
    });
    assert_eq!(names, ["hrq.hnc.x-k8s.io", "hrq.hnc.x-k8s.io-cap-bb969493052690802d33"]);
}

#[test]
fn the_finalizers_keep_their_names() {
    assert_eq!(
        [finalizer::ANCHOR, finalizer::HAS_SUBNAMESPACE],
        ["hnc.x-k8s.io", "hnc.x-k8s.io/hasSubnamespace"]
    );
}
