//! The kinds of `core.gardener.cloud`, and the names that the hub and its agents agree on.

mod condition;
mod deployment;
mod extension;
pub mod names;
mod rollout;
pub(crate) mod rules;
mod seed;

pub(crate) use self::{condition::bounded, extension::Fault};
pub use self::{
    condition::{Condition, Conditions, Status},
    deployment::{
        ChartRepository, ControllerDeployment, Helm, OciRepository, Override, SourceKind, ValuesSource,
        import,
    },
    extension::{
        ControllerInstallation, ControllerInstallationSpec, ControllerInstallationStatus,
        ControllerRegistration, ControllerRegistrationSpec, Deletions, Placement, Policy, Reference, Served,
    },
    rollout::{
        Assignment, FailedMember, FailureReason, Phase, RollBack, RolloutStatus, Skip, Strategy, Wave,
        WaveStatus,
    },
    seed::*,
};

/// Content that is stored and handed to charts, with no effect of its own.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(transparent)]
pub struct Opaque(pub serde_json::Map<String, serde_json::Value>);

impl schemars::JsonSchema for Opaque {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Opaque".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true })
    }
}
