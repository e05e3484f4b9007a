//! The four kinds of `hnc.x-k8s.io/v1alpha2`, and the names that tenancy puts on other objects.
//!
//! No kind has a status subresource: status is written with the object.

mod config;
mod hierarchy;
mod kind;
pub mod names;
pub mod queue_terms;
mod quota;

use std::{collections::BTreeMap, num::NonZeroU16};

use k8s_openapi::api::core::v1::Namespace;
use kube::ResourceExt;
use trimtab::names::is_dns_label;

pub use config::{
    HncConfiguration, HncConfigurationSpec, HncConfigurationStatus, Mode, ResourceSpec, ResourceStatus,
};
pub use hierarchy::{
    AnchorSpec, AnchorState, AnchorStatus, HierarchyConfiguration, HierarchySpec, HierarchyStatus, KeyValue,
    SubnamespaceAnchor,
};
pub use quota::{HierarchicalResourceQuota, QuotaSpec, QuotaStatus, summary};

/// The ancestors that a namespace's labels name, nearest first.
pub fn ancestors<'a>(labels: impl Iterator<Item = (&'a str, &'a str)>) -> Vec<&'a str> {
    let ancestor = |(key, depth): (&'a str, &str)| {
        let name = key.strip_suffix(names::label::TREE_DEPTH_SUFFIX).filter(|it| is_dns_label(it))?;
        Some((depth.parse::<NonZeroU16>().ok()?, name))
    };
    labels.filter_map(ancestor).collect::<BTreeMap<_, _>>().into_values().collect()
}

/// A namespace and its ancestors, nearest first, as its labels tell.
pub fn lineage(name: &str, namespace: Option<&Namespace>) -> Vec<String> {
    let labels = namespace.into_iter().flat_map(ResourceExt::labels).map(|(key, value)| (&**key, &**value));
    [name].into_iter().chain(ancestors(labels)).map(String::from).collect()
}
