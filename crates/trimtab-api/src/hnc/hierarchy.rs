//! The kinds that shape a tree: a namespace's place in it, and the request for a subnamespace.

use derive_more::Display;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::api::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::kind::{CREATED, definition, kind};
use super::names;

kind! {
    /// A namespace's place in its tree. Each namespace has at most one, named `hierarchy`.
    HierarchyConfiguration, "HierarchyConfiguration", "hierarchyconfigurations", NamespaceResourceScope,
    HierarchySpec, HierarchyStatus
}

impl HierarchyConfiguration {
    /// The object of `namespace`.
    pub fn new(namespace: &str, spec: HierarchySpec) -> Self {
        Self { metadata: namespaced(namespace, names::HIERARCHY), spec, status: HierarchyStatus::default() }
    }

    /// The definition of this kind.
    pub fn crd() -> CustomResourceDefinition {
        let description = "A namespace's place in its tree.";
        definition::<Self, HierarchySpec, HierarchyStatus>(description, Some(names::HIERARCHY))
            .column("Parent", "string", ".spec.parent")
            .column("Age", "date", CREATED)
            .build()
    }
}

/// Where a namespace belongs, and what it hands down.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct HierarchySpec {
    /// The parent namespace; empty for a root.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub parent: String,
    /// Lets one deletion remove subnamespaces at any depth below here.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub allow_cascading_deletion: bool,
    /// Managed labels for this namespace and all below it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<KeyValue>,
    /// Managed annotations for this namespace and all below it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub annotations: Vec<KeyValue>,
}

/// A namespace's children and troubles.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HierarchyStatus {
    /// The namespaces whose parent this is, sorted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<String>,
    /// What is wrong. A condition is present only while it is true.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

/// One label or annotation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct KeyValue {
    /// The key, which must be one of those that the installation manages.
    pub key: String,
    /// The value.
    pub value: String,
}

kind! {
    /// A request for a subnamespace. It lives in the parent and is named as the child.
    SubnamespaceAnchor, "SubnamespaceAnchor", "subnamespaceanchors", NamespaceResourceScope,
    AnchorSpec, AnchorStatus
}

impl SubnamespaceAnchor {
    /// The anchor that makes `child` under `parent`.
    pub fn new(parent: &str, child: &str) -> Self {
        Self { metadata: namespaced(parent, child), ..Self::default() }
    }

    /// The definition of this kind.
    pub fn crd() -> CustomResourceDefinition {
        let description = "A request for a subnamespace of the same name.";
        definition::<Self, AnchorSpec, AnchorStatus>(description, None)
            .short_name("subns")
            .column("Status", "string", ".status.status")
            .column("Age", "date", CREATED)
            .build()
    }
}

/// What a subnamespace hands down. The two lists replace those of its `hierarchy` object.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AnchorSpec {
    /// Managed labels for the subnamespace and all below it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<KeyValue>,
    /// Managed annotations for the subnamespace and all below it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub annotations: Vec<KeyValue>,
}

/// How the request stands.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AnchorStatus {
    /// Ok: ready for use. Missing: not there, or not ready, yet. Conflict: the name is, or was, taken by
    /// another namespace. Forbidden: the name is not managed.
    #[serde(rename = "status", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "AnchorState")]
    pub state: Option<AnchorState>,
    /// Why the subnamespace is not ready, in one word, where the state alone does not tell.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// The details of the reason.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
}

impl From<AnchorState> for AnchorStatus {
    fn from(state: AnchorState) -> Self {
        Self { state: Some(state), ..Self::default() }
    }
}

impl AnchorStatus {
    /// The same state, with a reason and a message.
    #[must_use]
    pub fn because(self, reason: &str, message: &str) -> Self {
        Self { reason: reason.into(), message: message.into(), ..self }
    }
}

/// The state of an anchor.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum AnchorState {
    /// The namespace does not exist, or does not hold what it inherits, yet.
    Missing,
    /// The subnamespace is ready.
    Ok,
    /// The namespace is not this parent's subnamespace, or has been deleted.
    Conflict,
    /// The name is not managed.
    Forbidden,
}

pub(super) fn namespaced(namespace: &str, name: &str) -> ObjectMeta {
    ObjectMeta { namespace: Some(namespace.into()), name: Some(name.into()), ..Default::default() }
}
