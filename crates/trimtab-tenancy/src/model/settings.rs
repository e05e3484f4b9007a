//! The installation's choices, checked and compiled.

use std::collections::BTreeSet;
use std::hash::RandomState;

use regex::Regex;

use super::MetaKind;
use crate::api::names::is_ours;

#[derive(Debug, Default)]
pub(crate) struct Settings {
    pub excluded: BTreeSet<String>,
    /// Anchored at both ends. `None` includes every name.
    pub included: Option<Regex>,
    pub managed_labels: Vec<Regex>,
    pub managed_annotations: Vec<Regex>,
    pub unpropagated_labels: BTreeSet<String>,
    pub unpropagated_annotations: BTreeSet<String>,
    pub no_propagation_labels: Vec<(String, String)>,
    pub quotas: bool,
    pub fail_open: bool,
    /// The key of the digests, so that nobody can forge a copy whose digest matches its source's.
    pub hasher: RandomState,
}

impl Settings {
    pub fn manages(&self, namespace: &str) -> bool {
        !self.excluded.contains(namespace)
            && self.included.as_ref().is_none_or(|only| only.is_match(namespace))
    }

    /// Whether namespaces hold this key only by declaring or inheriting it.
    pub fn manages_key(&self, kind: MetaKind, key: &str) -> bool {
        let patterns = kind.pick(&self.managed_labels, &self.managed_annotations);
        // The API server would put its own label back as often as we removed it.
        patterns.iter().any(|pattern| pattern.is_match(key))
            && !is_ours(key)
            && key != "kubernetes.io/metadata.name"
    }
}
