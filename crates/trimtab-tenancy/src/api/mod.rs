//! The four kinds of `hnc.x-k8s.io/v1alpha2`, and the names that tenancy puts on other objects.
//!
//! No kind has a status subresource: status is written with the object.

mod config;
mod hierarchy;
mod kind;
pub mod names;
mod quota;

pub use config::{
    HncConfiguration, HncConfigurationSpec, HncConfigurationStatus, Mode, ResourceSpec, ResourceStatus,
};
pub use hierarchy::{
    AnchorSpec, AnchorState, AnchorStatus, HierarchyConfiguration, HierarchySpec, HierarchyStatus, KeyValue,
    SubnamespaceAnchor,
};
pub use quota::{HierarchicalResourceQuota, QuotaSpec, QuotaStatus};
