//! The parts of stored objects that decisions need. They decode straight from the cache's bytes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::ScopeSelector;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity as Text;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use trimtab::Quantity;

use crate::api::names::{self, annotation, label};
use crate::api::{
    AnchorSpec, AnchorStatus, HierarchySpec, HierarchyStatus, HncConfigurationSpec, HncConfigurationStatus,
};

pub(crate) const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The name of a namespace or object. Names are copied into many keys and indexes, so they are shared.
pub(crate) type Name = Arc<str>;

/// Labels or annotations.
pub(crate) type Pairs = BTreeMap<String, String>;

/// A resourceVersion. Those of one resource are ordered.
pub(crate) type Version = u64;
/// An amount for each resource name.
pub(crate) type Amounts = BTreeMap<String, Quantity>;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Meta {
    pub name: Name,
    pub namespace: Name,
    pub uid: Name,
    #[serde(rename = "resourceVersion", deserialize_with = "version")]
    pub version: Version,
    #[serde(rename = "deletionTimestamp", deserialize_with = "is_set")]
    pub terminating: bool,
    pub labels: Pairs,
    #[serde(deserialize_with = "annotations")]
    pub annotations: Pairs,
    pub finalizers: Vec<String>,
}

fn version<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Version, D::Error> {
    Ok(String::deserialize(deserializer)?.parse().unwrap_or_default())
}

fn is_set<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    Ok(Option::<String>::deserialize(deserializer)?.is_some())
}

/// Leaves out kubectl's copy of the whole manifest.
fn annotations<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Pairs, D::Error> {
    let all = Pairs::deserialize(deserializer)?;
    Ok(all.into_iter().filter(|(key, _)| key != LAST_APPLIED).collect())
}

/// Leaves out what is not a quantity, so that one bad entry does not void the other limits.
fn amounts<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Amounts, D::Error> {
    let all = BTreeMap::<String, Text>::deserialize(deserializer)?;
    Ok(all.into_iter().filter_map(|(resource, text)| Some((resource, text.0.parse().ok()?))).collect())
}

impl Meta {
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    pub fn has_finalizer(&self, finalizer: &str) -> bool {
        self.finalizers.iter().any(|present| present == finalizer)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Stored<Spec: Default, Status: Default> {
    pub metadata: Meta,
    pub spec: Spec,
    pub status: Status,
}

/// A spec or a status.
pub(crate) trait Part: Default + DeserializeOwned + Send + 'static {}

impl<T: Default + DeserializeOwned + Send + 'static> Part for T {}

impl<Spec: Part, Status: Part> Stored<Spec, Status> {
    /// The parts that can be read, with the others empty.
    pub fn salvage(object: &serde_json::Value) -> Self {
        Self {
            metadata: Meta::deserialize(&object["metadata"]).unwrap_or_default(),
            spec: Spec::deserialize(&object["spec"]).unwrap_or_default(),
            status: Status::deserialize(&object["status"]).unwrap_or_default(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub(crate) struct Unread {}

pub(crate) type Namespace = Stored<Unread, Unread>;
pub(crate) type Hierarchy = Stored<HierarchySpec, HierarchyStatus>;
pub(crate) type Anchor = Stored<AnchorSpec, AnchorStatus>;
pub(crate) type Config = Stored<HncConfigurationSpec, HncConfigurationStatus>;
/// A HierarchicalResourceQuota.
pub(crate) type Limit = Stored<Bounds, Usage>;
/// A ResourceQuota.
pub(crate) type Quota = Stored<Bounds, Usage>;

impl Namespace {
    /// The parent that the annotation names.
    pub fn subnamespace_of(&self) -> Option<&str> {
        self.metadata.annotation(annotation::SUBNAMESPACE_OF).filter(|parent| !parent.is_empty())
    }

    /// The other system that places this namespace in a tree.
    pub fn external_manager(&self) -> Option<&str> {
        self.metadata
            .annotation(annotation::MANAGED_BY)
            .filter(|&manager| !["", names::GROUP].contains(&manager))
    }

    /// The value of the label that puts it under the quota webhooks.
    pub fn quota_label(&self) -> Option<&str> {
        self.metadata.label(label::QUOTA_ENFORCED)
    }

    /// The move ahead of which it was given that label.
    pub fn held_for(&self) -> Option<Move> {
        serde_json::from_str(self.metadata.annotation(annotation::PENDING_MOVE)?).ok()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Bounds {
    #[serde(deserialize_with = "amounts")]
    pub hard: Amounts,
    pub scope_selector: Option<ScopeSelector>,
    pub scopes: Vec<String>,
}

impl Bounds {
    /// The selector, unless it selects everything.
    pub fn scope(&self) -> Option<&ScopeSelector> {
        self.scope_selector.as_ref().filter(|scope| scope.match_expressions.iter().flatten().next().is_some())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Usage {
    #[serde(deserialize_with = "amounts")]
    pub hard: Amounts,
    #[serde(deserialize_with = "amounts")]
    pub used: Amounts,
    pub requests_summary: String,
    pub limits_summary: String,
}

impl Limit {
    /// Of a ResourceQuota: whether it is one of ours. One that has lost one of our two marks still is.
    pub fn stands_for_limits(&self) -> bool {
        let meta = &self.metadata;
        meta.name.starts_with(names::RESOURCE_QUOTA)
            && [meta.label(label::HRQ), meta.annotation(annotation::NONE)].contains(&Some("true"))
    }

    /// The name of the ResourceQuota that stands for this limit in each namespace below it.
    ///
    /// The selector is part of a scoped name, because Kubernetes does not recount when only that changes.
    pub fn quota_name(&self) -> String {
        let Some(scope) = self.spec.scope() else { return names::RESOURCE_QUOTA.into() };
        let identity = serde_json::json!([self.metadata.namespace, self.metadata.name, scope]).to_string();
        let digest = ring::digest::digest(&ring::digest::SHA256, identity.as_bytes());
        let digits = digest.as_ref().iter().take(10).format("");
        format!("{}-{}-{digits:02x}", names::RESOURCE_QUOTA, self.short_name())
    }

    pub fn short_name(&self) -> &str {
        let name = &self.metadata.name;
        name.get(..63).unwrap_or(name).trim_end_matches(['-', '.'])
    }
}

/// A change of parent that admission has let through, and that may or may not be stored yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Move {
    pub namespace: Name,
    /// The parent that it leaves.
    pub from: Option<Name>,
    pub at: Timestamp,
}

/// What is left of `span`, counted from `start`.
pub(crate) fn time_left(start: Timestamp, span: SignedDuration, now: Timestamp) -> Option<Duration> {
    let age = now.duration_since(start);
    // A time far ahead comes from a wrong clock, and must not hold anything for that long.
    (age.abs() < span).then(|| (span - age).unsigned_abs())
}
