//! Leases as releases have left them. Add samples, and never edit one.

use k8s_openapi::api::coordination::v1::Lease;
use serde_json::json;

use super::Location;

#[test]
fn a_stored_lease_tells_where_the_leader_is() {
    let console = "127.0.0.1:9080".parse().unwrap();
    let place = Location { host: "a".into(), console, pod_namespace: Some("ours".into()) };
    assert_eq!(Location::of_holder("a_127.0.0.1:9080_ours_0f").as_ref(), Some(&place));
    assert_eq!(place.operator_identity(), "a_127.0.0.1:9080_ours_operator");
    let holders = ["a_127.0.0.1:9080_ours_0f", "a_127.0.0.1:9080_ours_operator_0f"];
    assert_eq!(holders.map(Location::is_operator), [false, true]);

    let record = r#"{"after":"2027-01-15T08:00:00Z","at":{"console":"127.0.0.1:9080","host":"a","podNamespace":"ours"}}"#;
    let lease: Lease = serde_json::from_value(json!({
        "metadata": { "annotations": { "trimtab.dev/unelected-leader": record } },
        "spec": { "renewTime": "2027-01-15T08:00:00.000000Z" },
    }))
    .unwrap();
    assert_eq!(Location::of_unelected(&lease), Some(place));
}
