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
fn a_restored_namespace_is_still_waited_for_and_remembers_its_own_pod_security() {
    let namespace: Namespace = serde_json::from_value(json!({"metadata": {
        "labels": {"pod-security.kubernetes.io/enforce": "restricted", "pod-security.kubernetes.io/warn": "baseline"},
        "annotations": {
            "hnc.x-k8s.io/restoring": "2027-01-15T08:00:00Z",
            "hnc.x-k8s.io/inherited-pod-security": r#"{
                "pod-security.kubernetes.io/enforce": {"own": "baseline", "set": "restricted"},
                "pod-security.kubernetes.io/warn": {"set": "baseline"}
            }"#,
        },
    }}))
    .unwrap();
    let left = |seconds| namespace.restore_time_left(Timestamp::constant(seconds, 0)).map(|it| it.as_secs());
    assert_eq!([left(1_800_000_600), left(1_800_003_600)], [Some(3000), None]);
    let own = super::pod_security::own(&namespace.metadata);
    assert_eq!(json!(own), json!({"pod-security.kubernetes.io/enforce": "baseline"}));
}

#[test]
fn the_finalizers_keep_their_names() {
    assert_eq!(
        [finalizer::ANCHOR, finalizer::NEW_ANCHOR, finalizer::HAS_SUBNAMESPACE],
        ["hnc.x-k8s.io", "hnc.x-k8s.io/newAnchor", "hnc.x-k8s.io/hasSubnamespace"]
    );
}
