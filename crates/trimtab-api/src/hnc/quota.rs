//! The kind that bounds a whole subtree.

use std::{collections::BTreeMap, fmt::Display};

use itertools::Itertools;
use k8s_openapi::api::core::v1::ScopeSelector;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::hierarchy::namespaced;
use super::kind::{CREATED, definition, kind};

kind! {
    /// A bound on the summed usage of a namespace and all its descendants.
    HierarchicalResourceQuota, "HierarchicalResourceQuota", "hierarchicalresourcequotas",
    NamespaceResourceScope, QuotaSpec, QuotaStatus
}

impl HierarchicalResourceQuota {
    /// An unscoped quota, from pairs such as `("requests.cpu", "8")`.
    pub fn new(namespace: &str, name: &str, hard: &[(&str, &str)]) -> Self {
        let hard = hard.iter().map(|&(resource, limit)| (resource.into(), Quantity(limit.into()))).collect();
        let spec = QuotaSpec { hard, scope_selector: None };
        Self { metadata: namespaced(namespace, name), spec, status: QuotaStatus::default() }
    }

    /// The definition of this kind.
    pub fn crd() -> CustomResourceDefinition {
        let description = "A bound on the summed usage of a namespace and all its descendants.";
        definition::<Self, QuotaSpec, QuotaStatus>(description, None)
            .short_name("hrq")
            .column("Request", "string", ".status.requestsSummary")
            .column("Limit", "string", ".status.limitsSummary")
            .column("Age", "date", CREATED)
            .build()
    }
}

/// The limits of a subtree.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct QuotaSpec {
    /// The limit for each resource name that a ResourceQuota accepts.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "quantities")]
    pub hard: BTreeMap<String, Quantity>,
    /// Counts only the objects that match, as in a ResourceQuota.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "ScopeSelector")]
    pub scope_selector: Option<ScopeSelector>,
}

/// The usage of a subtree.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct QuotaStatus {
    /// The limits in force.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "quantities")]
    pub hard: BTreeMap<String, Quantity>,
    /// The subtree's summed usage of each limited resource.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "quantities")]
    pub used: BTreeMap<String, Quantity>,
    /// `name: used/hard` for each resource that is not in the summary of limits.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub requests_summary: String,
    /// `name: used/hard` for each `limits.*` resource.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub limits_summary: String,
}

fn quantities(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "additionalProperties": {
            "x-kubernetes-int-or-string": true,
            "pattern": r"^[-+]?(\d+\.?\d*|\.\d+)([numkMGTPE]|[KMGTPE]i|[eE][-+]?\d+)?$",
        },
    })
}

/// The summary of the `limits.` resources, or with `false` of the others. A row is a resource, its use and its limit.
pub fn summary<'a>(
    rows: impl Iterator<Item = (&'a String, impl Display, impl Display)>,
    of_limits: bool,
) -> String {
    let rows = rows.filter(|(resource, ..)| resource.starts_with("limits.") == of_limits);
    rows.map(|(resource, used, hard)| format!("{resource}: {used}/{hard}")).join(", ")
}
