//! The holds of a member, from objects as the server gives them.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;

const NOW: Timestamp = Timestamp::constant(10_000, 0);

fn object<T: DeserializeOwned>(name: &str, mut rest: Value) -> T {
    (rest["metadata"]["name"], rest["metadata"]["namespace"]) = (json!(name), json!("shop"));
    serde_json::from_value(rest).unwrap()
}

fn told(finding: &Finding) -> Vec<String> {
    finding.holds.iter().map(ToString::to_string).collect()
}

#[test]
fn a_seed_is_held_by_its_agent_first_and_then_by_each_extension() {
    let condition =
        |type_: &str, status: &str| json!({ "type": type_, "status": status, "message": "because" });
    let seed = |agent| {
        let conditions = [condition("GardenletReady", agent)];
        object(
            "east",
            json!({ "spec": { "provider": { "type": "t", "region": "r" } }, "status": { "conditions": conditions } }),
        )
    };
    let spec = json!({ "registrationRef": { "name": "dns" }, "seedRef": { "name": "east" } });
    let status = json!({ "conditions": [condition("Valid", "True"), condition("Installed", "False")] });
    let broken = [object("dns-east", json!({ "spec": spec, "status": status }))];
    let finding = seed::explain(&seed("Unknown"), &broken, Timestamp::from_second(9_900).ok(), NOW);
    assert_eq!(
        told(&finding),
        ["seed/east has lost its agent's heartbeat", "controllerinstallation/dns-east is not installed"]
    );
    assert_eq!(finding.state, "last heartbeat 100s ago; 0 of 1 extensions ready");
    assert!(seed::explain(&seed("True"), &[], Some(NOW), NOW).holds.is_empty());
}
