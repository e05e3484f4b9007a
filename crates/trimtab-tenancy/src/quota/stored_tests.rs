//! The ledger as releases have stored it. Add samples, and never edit one.

use serde_json::{Value, json};

use super::ledger::Ledger;
use crate::api::names::{self, label};
use crate::model::facts::Meta;

const LEDGER: &str = r#"{
    "epoch": "uid-0/12",
    "serial": 10,
    "allowances": [{
        "serial": 10, "holder": 77, "resource": "secrets", "namespaces": ["org"],
        "usage": {"amounts": {"count": "32"}, "scopes": "none"}
    }],
    "seen": {"hierarchyconfigurations.hnc.x-k8s.io": 7, "namespaces": 5, "pods": 41},
    "entries": [
        {
            "serial": 7,
            "write": {"resource": "pods", "namespace": "team", "name": "web", "uid": "uid-1", "base": null},
            "effect": {"uses": {
                "amounts": {"count": "1", "pods": "1", "requests.cpu": "500m"},
                "scopes": {"pod": {
                    "terminating": false, "bestEffort": false, "crossNamespaceAffinity": true, "priorityClass": "high"
                }}
            }}
        },
        {
            "serial": 8,
            "write": {"resource": "persistentvolumeclaims", "namespace": "team", "name": "data", "uid": "uid-2", "base": 40},
            "effect": {"uses": {
                "amounts": {"count": "1", "requests.storage": "1Gi"},
                "scopes": {"claim": {"attributesClasses": ["fast"]}}
            }}
        },
        {
            "serial": 9,
            "write": {
                "resource": "hierarchyconfigurations.hnc.x-k8s.io", "namespace": "team", "name": "hierarchy",
                "uid": "uid-3", "base": 6
            },
            "effect": {"changes": ["team", "org"]}
        }
    ]
}"#;

const WITH_GENERATED_CLAIM: &str = r#"{
    "epoch": "uid-0/12",
    "serial": 1,
    "seen": {"deviceclasses.resource.k8s.io": 9},
    "entries": [{
        "serial": 1,
        "write": {"resource": "resourceclaims.resource.k8s.io", "namespace": "team", "name": "gpus", "uid": "uid-4", "base": null},
        "effect": {"uses": {
            "amounts": {"count": "1", "gpu.deviceclass.resource.k8s.io/devices": "2"},
            "scopes": "none",
            "pod": {"name": "web", "uid": "uid-1"}
        }}
    }]
}"#;

fn stored_in(uid: &str) -> Meta {
    Meta { uid: uid.into(), version: 50, ..Meta::default() }
}

/// Replicas of two releases share the ledger during an upgrade, so what is written counts as much as what is read.
#[test]
fn a_stored_ledger_is_read_whole_and_written_alike() {
    assert_eq!([names::LEDGER, label::LEDGER], ["quota-ledger", "hnc.x-k8s.io/quota-ledger"]);
    for sample in [LEDGER, WITH_GENERATED_CLAIM] {
        let ledger = Ledger::open(&stored_in("uid-0"), Some(sample));
        assert_eq!(json!(ledger), serde_json::from_str::<Value>(sample).unwrap());
    }
}

#[test]
fn a_ledger_that_is_restored_into_another_object_or_is_malformed_starts_again() {
    for (uid, text) in [("uid-9", LEDGER), ("uid-0", "{")] {
        let fresh = Ledger { epoch: format!("{uid}/50"), ..Ledger::default() };
        assert_eq!(Ledger::open(&stored_in(uid), Some(text)), fresh);
    }
}
