//! What releases have stored in a member, and the hashes that they have left there and on the hub.
//! Add samples, and never edit one.

use serde_json::{Value, json};
use trimtab::Key;

use super::{
    credentials::SPENT,
    extension::store::{NOTE_KEY, Note},
};
use crate::{
    ImageOverrides, Invitation,
    api::names,
    config::AgentConfig,
    kubeconfig::Credentials,
    plan::{
        self,
        adoption::{self, DEPLOYMENT_HASH, INVENTORY_KEY, Inventory},
        revision::{self, Delivery, Revision},
        values::{Inputs, Member},
    },
};

#[test]
fn an_inventory_is_found_and_read_whole() {
    let text = r#"[
        {"group":"","name":"extension-dns-x7k2p","namespace":"","resource":"namespaces"},
        {"group":"apps","name":"dns","namespace":"extension-dns-x7k2p","resource":"deployments"}
    ]"#;
    assert_eq!(names::extension_namespace("dns-x7k2p"), "extension-dns-x7k2p");
    assert_eq!([names::GARDEN, INVENTORY_KEY], ["garden", "objects.json"]);
    let inventory: Inventory = serde_json::from_str(text).unwrap();
    assert_eq!(json!(inventory), serde_json::from_str::<Value>(text).unwrap());
}

#[test]
fn what_the_first_release_applied_is_told_from_what_others_added() {
    let container = json!({ ".": {}, "f:name": {}, "f:args": {}, "f:ports": { r#"k:{"containerPort":80,"protocol":"TCP"}"#: { ".": {}, "f:containerPort": {} } } });
    let fields = json!({ "f:metadata": { "f:finalizers": { r#"v:"ours""#: {} } }, "f:spec": { "f:containers": { r#"k:{"name":"a"}"#: container } } });
    let entry = json!({ "manager": "trimtab-fleet-agent", "operation": "Apply", "fieldsV1": fields });
    let stored = json!({
        "apiVersion": "v1", "kind": "Pod", "status": {},
        "metadata": { "name": "p", "uid": "1", "finalizers": ["theirs", "ours"], "managedFields": [entry] },
        "spec": { "nodeName": "n", "containers": [{ "name": "sidecar" }, { "name": "a", "args": ["x"], "ports": [{ "containerPort": 80, "protocol": "TCP" }] }] },
    });
    assert_eq!(
        adoption::applied(&stored),
        json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "p", "finalizers": ["ours"] },
            "spec": { "containers": [{ "name": "a", "args": ["x"], "ports": [{ "containerPort": 80 }] }] },
        })
    );
}

#[test]
fn a_release_s_note_is_read_whole() {
    let stored = json!({
        "namespace": "extension-dns", "name": "dns", "attempt": 2, "appliedDeployment": "d1e51090d751d5d7",
        "accepted": { "revision": "0a", "objects": { "configmaps extension-dns/own": "9787264a30de122e" } },
    });
    assert_eq!(
        (NOTE_KEY, json!(serde_json::from_value::<Note>(stored.clone()).unwrap())),
        ("release.json", stored)
    );
}

/// With another name, a revision would be rolled out again. With another description, helm would upgrade every release.
#[test]
fn a_revision_keeps_its_name_and_a_delivery_its_description() {
    let source = json!({ "chartHash": "0123456789abcdef", "ociRepository": null, "repository": null, "namespace": "dns", "releaseName": null });
    let values = json!({ "values": { "password": "hunter2" }, "hidden": ["hunter2"] });
    let overrides = json!([{ "seeds": ["north"], "seedSelector": null, "values": values }]);
    let stored =
        json!({ "source": source, "values": values, "overrides": overrides, "deploymentHash": null });
    let revision: Revision = serde_json::from_value(stored.clone()).unwrap();
    assert_eq!(
        (revision::KEY, json!(revision), &*revision.name("uid")),
        ("content.json.gz", stored, "1c90e56145")
    );

    let stored = json!({ "revision": "r", "hubIdentity": "h", "source": source, "values": values, "deploymentHash": null });
    let delivery: Delivery = serde_json::from_value(stored).unwrap();
    let (seed, version) = (json!({ "metadata": { "name": "north" } }), semver::Version::new(1, 34, 3));
    let member = Member { seed: &seed, identity: "i", version: &version, images: &ImageOverrides::default() };
    let inputs = Inputs::new(&delivery, "dns", &member).unwrap();
    assert_eq!(
        [false, true].map(|takes_facts| inputs.description(takes_facts)),
        ["Trimtab 843ca65496813ad9", "Trimtab 10ba0e333914a7f1"]
    );
}

#[test]
fn the_configuration_that_joining_stored_leads_to_the_same_secrets() {
    let text = r#"{
  "apiVersion": "gardenlet.config.gardener.cloud/v1alpha1",
  "kind": "GardenletConfiguration",
  "seedConfig": {
    "metadata": { "labels": {}, "name": "north" },
    "spec": { "provider": { "region": "unknown", "type": "unknown" } }
  }
}"#;
    assert_eq!([names::CONFIG_MAP, names::CONFIG_KEY], ["gardenlet-config", "config.yaml"]);
    let config = AgentConfig::parse(text).unwrap();
    assert_eq!(config.seed_name(), Some("north"));
    assert_eq!(
        [config.stored_secret(), config.bootstrap_secret()],
        ["gardenlet-kubeconfig", "gardenlet-kubeconfig-bootstrap"].map(|name| Key::new("garden", name))
    );
}

#[test]
fn stored_credentials_keep_the_digest_that_marks_them_as_spent() {
    let text = r#"{
  "apiVersion": "v1",
  "clusters": [{
    "cluster": { "certificate-authority-data": "UEVN", "server": "https://hub.example", "tls-server-name": null },
    "name": "hub"
  }],
  "contexts": [{ "context": { "cluster": "hub", "user": "agent" }, "name": "hub" }],
  "current-context": "hub",
  "kind": "Config",
  "users": [{ "name": "agent", "user": { "token": "abcdef.0123456789abcdef" } }]
}"#;
    assert_eq!([names::KUBECONFIG_KEY, SPENT], ["kubeconfig", "trimtab.dev/spent-invitation"]);
    assert_eq!(Credentials::from_secret(text.as_bytes()).unwrap().digest(), "9787264a30de122e");
}

#[test]
fn an_invitation_is_read_whole() {
    let word = "trimtab1.eyJhdXRob3JpdGllcyI6IlBFTSIsIm5hbWUiOiJub3J0aCIsInNlcnZlciI6Imh0dHBzOi8vaHViLmV\
                4YW1wbGUiLCJzZXJ2ZXJOYW1lIjoiaHViIiwidG9rZW4iOiJhYmNkZWYuMDEyMzQ1Njc4OWFiY2RlZiJ9";
    assert_eq!(
        json!(Invitation::decode(word).unwrap()),
        json!({
            "name": "north", "server": "https://hub.example", "serverName": "hub", "authorities": "PEM",
            "token": "abcdef.0123456789abcdef",
        })
    );
}

#[test]
fn the_hashes_on_an_installation_never_change() {
    assert_eq!(DEPLOYMENT_HASH, "deployment-hash");
    assert_eq!(plan::hash(json!({ "spec": { "b": [1, 0.5, null], "a": "é\n" } })), "d1e51090d751d5d7");
}

#[test]
fn the_hubs_marks_and_finalizers_keep_their_names() {
    for (ours, stored) in [
        (names::MEMBER, "trimtab.dev/seed"),
        (names::MEMBER_UID, "trimtab.dev/seed-uid"),
        (names::EXTENSION, "trimtab.dev/extension"),
        (names::NO_LABELS, "trimtab.dev/no-labels"),
        (names::EXPIRES, "trimtab.dev/expires"),
        (names::HUB_IDENTITY, "trimtab.dev/hub-identity"),
        (names::SEED_FINALIZER, "gardener"),
        (names::REGISTRATION_FINALIZER, "core.gardener.cloud/controllerregistration"),
        (names::DEPLOYMENT_FINALIZER, "core.gardener.cloud/controllerdeployment"),
        (names::INSTALLATION_FINALIZER, "core.gardener.cloud/controllerinstallation"),
    ] {
        assert_eq!(ours, stored);
    }
}
