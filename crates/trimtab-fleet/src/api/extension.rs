//! The kinds that say where an extension should run, and how it is doing there.

use derive_more::From;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Assignment, Condition, Conditions, RolloutStatus, Status, Strategy,
    names::{HEALTHY, INSTALLED, PROGRESSING, VALID},
};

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
    status = "RolloutStatus",
    doc = "An extension, and the members that it runs on.",
    printcolumn = r#"{"name": "Policy", "type": "string", "jsonPath": ".spec.deployment.policy"}"#,
    printcolumn = r#"{"name": "Deployment", "type": "string", "jsonPath": ".spec.deployment.deploymentRefs[0].name"}"#,
    printcolumn = r#"{"name": "Rollout", "type": "string", "jsonPath": ".status.phase"}"#,
    printcolumn = r#"{"name": "Members", "type": "integer", "jsonPath": ".status.members"}"#,
    printcolumn = r#"{"name": "Updated", "type": "integer", "jsonPath": ".status.updated"}"#,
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
    /// How a change of the chart or its values spreads.
    pub rollout: Option<Strategy>,
    /// Registrations that must be ready on a member before this one is installed or upgraded there.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub depends_on: Vec<Reference>,
    /// What to delete, with its data, when the extension leaves a member.
    pub delete_on_uninstall: Option<Deletions>,
}

/// Objects that hold data, by name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Deletions {
    /// CRDs, and so every object of their kinds.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub custom_resource_definitions: Vec<String>,
    /// Claims in the release's namespace.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub persistent_volume_claims: Vec<String>,
    /// Namespaces, and so everything in them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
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
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, From)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
#[from(&str)]
#[non_exhaustive]
pub struct Reference {
    /// Its name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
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
    printcolumn = r#"{"name": "Revision", "type": "string", "jsonPath": ".spec.assignment.revision", "priority": 1}"#,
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
    /// The revision that this member should run. Absent until its turn in the first rollout.
    pub assignment: Option<Assignment>,
    /// As in the registration.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub depends_on: Vec<Reference>,
    /// As in the registration.
    pub delete_on_uninstall: Option<Deletions>,
}

/// How an extension is doing on one member.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ControllerInstallationStatus {
    /// The revision that the conditions are about.
    pub observed_revision: Option<String>,
    /// `Valid`, `Installed`, `Healthy`, `Progressing` and `Required`.
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}

/// The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fault {
    Invalid,
    NotInstalled,
    Unhealthy,
    Progressing,
}

/// The status that each condition has when an installation is ready, and the fault if it has another.
const READY: [(&str, Status, Fault); 4] = [
    (VALID, Status::True, Fault::Invalid),
    (INSTALLED, Status::True, Fault::NotInstalled),
    (HEALTHY, Status::True, Fault::Unhealthy),
    (PROGRESSING, Status::False, Fault::Progressing),
];

impl ControllerInstallation {
    /// Whether it is valid, installed, healthy and rolled out.
    pub fn is_ready(&self) -> bool {
        self.fault().is_none()
    }

    pub(crate) fn fault(&self) -> Option<(Fault, &str)> {
        let Some(status) = self.status.as_ref().filter(|it| !it.conditions.is_empty()) else {
            return Some((Fault::NotInstalled, "its agent has not reported on it"));
        };
        let observed = status.observed_revision.as_deref();
        if observed.is_some() && observed != self.revision() {
            return Some((Fault::Progressing, "its agent has not reported on the new revision"));
        }
        let found = self.failed_condition().map(|(fault, it)| (fault, &*it.message));
        let is_incomplete = READY.iter().any(|(type_, ..)| status.conditions.get(type_).is_none());
        let missing = is_incomplete.then_some((Fault::Unhealthy, "some of its conditions are missing"));
        found.into_iter().chain(missing).min_by_key(|(fault, _)| *fault)
    }

    /// The worst of the conditions that the agent has reported.
    pub(crate) fn failed_condition(&self) -> Option<(Fault, &Condition)> {
        let conditions = &self.status.as_ref()?.conditions;
        READY.into_iter().find_map(|(type_, good, fault)| {
            Some((fault, conditions.get(type_).filter(|it| it.status != good)?))
        })
    }

    /// The revision that the member should run.
    pub fn revision(&self) -> Option<&str> {
        Some(&self.spec.assignment.as_ref()?.revision)
    }
}
