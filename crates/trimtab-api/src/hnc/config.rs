//! The cluster-wide choice of which resources are copied down trees.

use derive_more::Display;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::api::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::kind::{CREATED, definition, kind};
use super::names;

kind! {
    /// Which resources are copied down trees. A cluster has one, named `config`.
    HncConfiguration, "HNCConfiguration", "hncconfigurations", ClusterResourceScope,
    HncConfigurationSpec, HncConfigurationStatus
}

impl HncConfiguration {
    /// The cluster's one object.
    pub fn new(resources: Vec<ResourceSpec>) -> Self {
        let metadata = ObjectMeta { name: Some(names::CONFIG.into()), ..Default::default() };
        Self { metadata, spec: HncConfigurationSpec { resources }, ..Self::default() }
    }

    /// The definition of this kind.
    pub fn crd() -> CustomResourceDefinition {
        let description = "Which resources are copied down namespace trees.";
        definition::<Self, HncConfigurationSpec, HncConfigurationStatus>(description, Some(names::CONFIG))
            .column("Age", "date", CREATED)
            .build()
    }
}

/// The resources to copy.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HncConfigurationSpec {
    /// Namespaced resources other than roles and role bindings, which are always propagated.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<ResourceSpec>,
}

/// What to do with one resource.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ResourceSpec {
    /// The API group; empty for the core group.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub group: String,
    /// The plural name, such as `secrets`.
    pub resource: String,
    /// Propagate (the default), AllowPropagate, Remove or Ignore.
    #[allow(clippy::doc_markdown, reason = "shown by kubectl explain")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Mode")]
    pub mode: Option<Mode>,
}

impl ResourceSpec {
    /// An entry for a resource, by its API group and plural name.
    pub fn new(group: &str, resource: &str, mode: Mode) -> Self {
        Self { group: group.into(), resource: resource.into(), mode: Some(mode) }
    }
}

/// How the objects of a resource are treated.
#[derive(Clone, Copy, Debug, Default, Display, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Mode {
    /// Each source is copied to every descendant that its selector allows.
    #[default]
    Propagate,
    /// Only sources that carry a selector are copied.
    AllowPropagate,
    /// Copies are deleted; sources stay.
    Remove,
    /// Nothing is read or written.
    Ignore,
}

impl Mode {
    /// Whether any source is copied in this mode.
    pub fn copies(self) -> bool {
        matches!(self, Self::Propagate | Self::AllowPropagate)
    }
}

/// What is being copied, and what is wrong.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HncConfigurationStatus {
    /// The resources in force, sorted by group and then resource.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<ResourceStatus>,
    /// What is wrong. A condition is present only while it is true.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

/// The state of one resource.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceStatus {
    /// The API group; empty for the core group.
    pub group: String,
    /// The version in which objects are read and written.
    pub version: String,
    /// The plural name.
    pub resource: String,
    /// The mode in force.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Mode")]
    pub mode: Option<Mode>,
    /// How many objects are not copies. Absent in the modes Ignore and Remove.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "i64")]
    pub num_source_objects: Option<i64>,
    /// How many copies exist. Absent in the mode Ignore.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "i64")]
    pub num_propagated_objects: Option<i64>,
}
