//! The holds of quotas and anchors, from objects as the server gives them.

use serde_json::{Value, json};

use super::*;
use crate::plan::tests::stored;

const NOW: Timestamp = Timestamp::constant(10_000, 0);

fn told(finding: &Finding) -> Vec<String> {
    finding.holds.iter().map(ToString::to_string).collect()
}

fn hrq(namespace: &str, hard: &[(&str, &str)], used: Value) -> HierarchicalResourceQuota {
    let mut quota = HierarchicalResourceQuota::new(namespace, "cap", hard);
    quota.status.used = serde_json::from_value(used).unwrap();
    quota
}

#[test]
fn a_quota_with_room_is_held_by_a_full_one_above_and_not_by_a_ban() {
    let own = hrq("shop", &[("pods", "9"), ("services", "0")], json!({ "pods": "1", "services": "0" }));
    let over = [own.clone(), hrq("acme", &[("pods", "4")], json!({ "pods": "4" }))];
    let under = |over: &[_]| {
        quota::explain(&(&own).into(), &quota::Surroundings { over: over.into(), ..Default::default() })
    };
    assert!(under(&over[..1]).holds.is_empty());
    let finding = under(&over);
    assert_eq!(finding.state, "pods 1/9, services 0/0");
    assert!(
        told(&finding)[0].ends_with("is full: hrq/cap in acme is full, with 4 of 4 pods in use"),
        "{finding:?}"
    );
}

#[test]
fn a_refusal_holds_only_while_it_is_recent_and_would_be_repeated() {
    let holds = |used: &str, seen| {
        let event = json!({
            "involvedObject": { "kind": "ReplicaSet", "name": "web" },
            "message": "exceeded quota: hrq.hnc.x-k8s.io, requested: cpu=2, used: cpu=3, limited: cpu=4",
            "lastTimestamp": Timestamp::from_second(seen).unwrap(),
        });
        let refusal = Warning::of(&stored("shop", "e", event));
        let around = quota::Surroundings { refusals: vec![refusal], now: NOW, ..Default::default() };
        told(&quota::explain(&(&hrq("shop", &[("cpu", "4")], json!({ "cpu": used }))).into(), &around))
    };
    let cause = "it needs 2 cpu, and hrq/cap in shop has 4 of its maximum of 4 in use";
    assert_eq!(holds("4", 9_990), [format!("replicaset/web cannot create its pods: {cause}")]);
    assert!(holds("2", 9_990).is_empty());
    assert!(holds("3", 1).is_empty());
}

#[test]
fn an_anchor_names_the_owner_of_its_name_only_to_those_who_may_read_it() {
    let anchor = |state: &str| stored("shop", "child", json!({ "status": { "status": state } }));
    let with = |field: &str, key: &str| {
        Seen::Found(stored("shop", "child", json!({ "metadata": { field: { key: "rival" } } })))
    };
    let cases = [
        ("Conflict", with("annotations", "hnc.x-k8s.io/subnamespace-of"), "taken by a subnamespace of rival"),
        ("Conflict", Seen::Unknown, "taken by another namespace"),
        ("Missing", Seen::Absent, "waits for its namespace to be created"),
    ];
    for (state, child, ending) in cases {
        let told = told(&anchor::explain(&anchor(state), &child, None));
        assert!(told[0].ends_with(ending), "{told:?}");
    }
    let status =
        json!({ "status": "Missing", "reason": "CreationRefused", "message": "that name is reserved" });
    let refused = anchor::explain(&stored("shop", "child", json!({ "status": status })), &Seen::Absent, None);
    assert!(told(&refused)[0].contains("refuses to create it"));
    assert!(anchor::explain(&anchor("Ok"), &Seen::Unknown, None).holds.is_empty());
}

#[test]
fn a_quota_is_held_by_what_it_or_one_above_has_not_counted() {
    let own = hrq("shop", &[("pods", "9"), ("count/secrets", "5")], json!({ "pods": "1" }));
    let over = vec![own.clone(), hrq("acme", &[("count/subnamespaceanchors.hnc.x-k8s.io", "4")], json!({}))];
    let told = told(&quota::explain(&(&own).into(), &quota::Surroundings { over, ..Default::default() }));
    let starts = [
        "hierarchicalresourcequota/cap has not counted count/secrets yet",
        "hrq/cap in acme has not counted count/subnamespaceanchors.hnc.x-k8s.io yet",
    ];
    assert!(told.len() == 2 && told.iter().zip(starts).all(|(it, start)| it.starts_with(start)), "{told:?}");
}

#[test]
fn an_empty_scope_selector_is_no_scope() {
    let spec = json!({ "spec": { "hard": { "pods": "4" }, "scopeSelector": {} } });
    let (derived, above) = (stored("shop", "hrq.hnc.x-k8s.io", spec.clone()), [stored("acme", "cap", spec)]);
    assert!(!quota::is_scoped(&derived));
    assert!(quota::source_of(&derived, &above, "pods").is_some());
}
