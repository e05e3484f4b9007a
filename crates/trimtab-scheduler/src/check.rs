//! Checks a configuration without a cluster. Each function gives the warnings, or the first mistake.
//!
//! It is for the `trimtab` binary. It is not part of the crate's interface, and may change in any release.

use k8s_openapi::api::core::v1::ConfigMap;

pub use crate::config::{MAPS, Problem};
use crate::{config::Config, facts::TenantTerms};

/// Checks the text of a queue file.
pub fn queue_file(text: &str) -> Result<Vec<Problem>, Problem> {
    Config::read_queue_text(text).map(|(_, warnings)| warnings)
}

/// Checks one of the scheduler's ConfigMaps, as if the other did not exist.
pub fn config_map(map: &ConfigMap) -> Result<Vec<Problem>, Problem> {
    let is_defaults = map.metadata.name.as_deref() == Some(MAPS[0]);
    Config::read_maps(if is_defaults { [Some(map), None] } else { [None, Some(map)] })
        .map(|(_, warnings)| warnings)
}

/// Checks the annotations by which a hierarchical quota gives the terms of its namespace's queue.
pub fn quota_annotations<'a>(
    annotations: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> Result<(), String> {
    TenantTerms::annotated(annotations).problem.map_or(Ok(()), Err)
}
