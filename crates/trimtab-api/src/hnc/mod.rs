//! The four kinds of `hnc.x-k8s.io/v1alpha2`, and the names that tenancy puts on other objects.
//!
//! No kind has a status subresource: status is written with the object.

mod config;
mod hierarchy;
mod kind;
pub mod names;
mod quota;

use itertools::Itertools;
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
pub use quota::{HierarchicalResourceQuota, QuotaSpec, QuotaStatus};

/// A namespace and its ancestors, nearest first, as its labels tell.
pub fn lineage(name: &str, namespace: Option<&Namespace>) -> Vec<String> {
    let ancestor = |(key, depth): (&String, &String)| {
        let name = key.strip_suffix(names::label::TREE_DEPTH_SUFFIX).filter(|it| is_dns_label(it))?;
        Some((depth.parse::<u32>().ok().filter(|it| *it > 0)?, name.to_owned()))
    };
    let ancestors = namespace.into_iter().flat_map(ResourceExt::labels).filter_map(ancestor).sorted();
    [name.to_owned()].into_iter().chain(ancestors.map(|it| it.1)).collect()
}
