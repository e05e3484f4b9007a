//! Namespaces that come from a backup, and the objects of ours that must not stand in a backup's way.
//!
//! Restore tools create namespaces first, and skip whatever exists. So for a while after a namespace is restored
//! we make no `hierarchy` in it, and take the absence of one to mean "not yet".

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::facts::{Config, Hierarchy, Namespace, time_left};
use super::{Forest, Node};
use crate::api::names::annotation;
use crate::api::{HierarchySpec, HncConfigurationSpec};

/// How long the rest of a backup is waited for. Tools restore custom resources after pods and volumes.
const WINDOW: SignedDuration = SignedDuration::from_hours(1);

impl Namespace {
    pub fn is_restoring(&self) -> bool {
        self.metadata.annotations.contains_key(annotation::RESTORING)
    }

    /// How much longer it keeps that annotation.
    pub fn restore_time_left(&self, now: Timestamp) -> Option<Duration> {
        time_left(self.metadata.annotation(annotation::RESTORING)?.parse().ok()?, WINDOW, now)
    }
}

impl Node {
    pub fn is_restoring(&self) -> bool {
        self.namespace.as_ref().is_some_and(|namespace| namespace.is_restoring())
    }
}

impl Forest {
    /// Whether the object that declares a restored namespace's managed keys, or its parent, is yet to come.
    pub fn awaits_declaration(&self, node: &Node) -> bool {
        let is_declared = match node.subnamespace_of() {
            Some(_) => self.anchor_of(node).is_some(),
            None => node.hierarchy.is_some() || node.is_external(),
        };
        node.is_restoring() && !is_declared
    }

    /// The upper part of an ancestry that a restore can no longer change.
    pub fn restored_part<'a>(&self, ancestry: &'a [&'a Node]) -> &'a [&'a Node] {
        if self.halt(ancestry).is_some() {
            return &[];
        }
        &ancestry[ancestry.iter().rposition(|node| self.awaits_declaration(node)).map_or(0, |at| at + 1)..]
    }
}

impl Hierarchy {
    /// Whether we made it, and it holds nothing that cannot be worked out again.
    pub fn is_placeholder(&self, of_subnamespace: bool) -> bool {
        let is_derived = of_subnamespace && !self.spec.allow_cascading_deletion;
        self.metadata.annotations.contains_key(annotation::PLACEHOLDER)
            && (is_derived || self.spec == HierarchySpec::default())
    }
}

impl Config {
    /// Whether we made it, and nobody has written to it.
    pub fn is_placeholder(&self) -> bool {
        self.metadata.annotations.contains_key(annotation::PLACEHOLDER)
            && self.spec == HncConfigurationSpec::default()
    }
}
