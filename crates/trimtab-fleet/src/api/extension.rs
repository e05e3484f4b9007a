//! The kinds that say where an extension should run, and how it is doing there.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Conditions;

pub(super) fn yes() -> bool {
    true
}

/// What an extension serves, and where it runs.
#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "core.gardener.cloud",
    version = "v1beta1",
    kind = "ControllerRegistration",
    shortname = "ctrlreg",
    doc = "An extension, and the members that it runs on.",
    printcolumn = r#"{"name": "Policy", "type": "string", "jsonPath": ".spec.deployment.policy"}"#,
    printcolumn = r#"{"name": "Deployment", "type": "string", "jsonPath": ".spec.deployment.deploymentRefs[0].name"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[non_exhaustive]
pub struct ControllerRegistrationSpec {
    /// The needs that it meets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<Served>,
    /// Where it runs. Without this, somebody else deploys it.
    pub deployment: Option<Placement>,
}

/// A need that an extension meets.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
#[non_exhaustive]
pub struct Served {
    /// Such as `Extension` or `DNSRecord`.
    pub kind: String,
    /// The type within that kind.
    #[serde(rename = "type")]
    pub type_: String,
    /// Whether it meets the need by itself, or only assists.
    #[serde(default = "yes")]
    pub primary: bool,
    /// With `seed` in it, every Seed needs this `Extension` unless it declines.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub auto_enable: Vec<String>,
}

impl Default for Served {
    fn default() -> Self {
        Self { kind: String::new(), type_: String::new(), primary: true, auto_enable: Vec::new() }
    }
}

/// Where an extension runs.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Placement {
    /// `OnDemand` runs it where it is needed, `Always` on every selected Seed, and `AlwaysExceptNoShoots` nowhere.
    #[serde(default)]
    pub policy: Policy,
    /// Only Seeds with these labels.
    pub seed_selector: Option<LabelSelector>,
    /// The first names the `ControllerDeployment` to install.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deployment_refs: Vec<Reference>,
}

/// When an extension runs on a selected Seed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "documented variants would become alternatives in the schema")]
#[non_exhaustive]
pub enum Policy {
    #[default]
    OnDemand,
    Always,
    AlwaysExceptNoShoots,
}

/// Another object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
#[non_exhaustive]
pub struct Reference {
    /// Its name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
}

impl From<&str> for Reference {
    fn from(name: &str) -> Self {
        Self { name: name.into() }
    }
}

/// Which extension is to run on which member.
#[derive(CustomResource, Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "core.gardener.cloud",
    version = "v1beta1",
    kind = "ControllerInstallation",
    shortname = "ctrlinst",
    status = "ControllerInstallationStatus",
    selectable = ".spec.seedRef.name",
    doc = "One extension on one member. The hub makes it, and the member's agent reports on it.",
    printcolumn = r#"{"name": "Registration", "type": "string", "jsonPath": ".spec.registrationRef.name"}"#,
    printcolumn = r#"{"name": "Seed", "type": "string", "jsonPath": ".spec.seedRef.name"}"#,
    printcolumn = r#"{"name": "Valid", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Valid\")].status"}"#,
    printcolumn = r#"{"name": "Installed", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Installed\")].status"}"#,
    printcolumn = r#"{"name": "Healthy", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Healthy\")].status"}"#,
    printcolumn = r#"{"name": "Progressing", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Progressing\")].status"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ControllerInstallationSpec {
    /// The extension. It cannot change.
    pub registration_ref: Reference,
    /// The member. It cannot change.
    pub seed_ref: Reference,
    /// The chart.
    pub deployment_ref: Option<Reference>,
}

/// How an extension is doing on one member.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ControllerInstallationStatus {
    /// `Valid`, `Installed`, `Healthy`, `Progressing` and `Required`.
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}

impl ControllerInstallation {
    /// Whether it is valid, installed, healthy and rolled out.
    pub fn is_ready(&self) -> bool {
        crate::plan::rollup::fault_of(self).is_none()
    }
}
