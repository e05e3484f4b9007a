//! A ledger as releases have stored it. Add samples, and never edit one.

use serde_json::{Value, json};

use super::{FIELD, Ledger, label, ledger_name};

const LEDGER: &str = r#"{
    "moves": {
        "root": {"at": "2027-01-15T07:59:58Z", "from": null, "namespace": "root"},
        "team": {"at": "2027-01-15T07:59:59.5Z", "from": "left", "namespace": "team"}
    },
    "reservations": {
        "uid-1": {
            "at": "2027-01-15T08:00:00.123456789Z", "base": 41, "name": "hrq.hnc.x-k8s.io", "namespace": "team",
            "used": {"cpu": "500m", "memory": "1Ki", "pods": "2"}
        }
    },
    "seen": {"hierarchies": 7, "namespaces": 5, "quotas": 41},
    "written": "2027-01-15T08:00:00.123456789Z"
}"#;

/// Replicas of two releases share a ledger during an upgrade, so what is written counts as much as what is read.
#[test]
fn a_stored_ledger_is_read_whole_and_written_alike() {
    assert_eq!([FIELD, label::LEDGER], ["ledger", "hnc.x-k8s.io/quota-ledger"]);
    assert_eq!(ledger_name("org", "uid-0"), "quota-ledger-org-uid-0");
    let ledger: Ledger = serde_json::from_str(LEDGER).unwrap();
    assert_eq!(json!(ledger), serde_json::from_str::<Value>(LEDGER).unwrap());
}
