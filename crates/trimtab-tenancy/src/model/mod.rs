//! What is known of the cluster, kept up to date one change at a time. No I/O and no clock.
//!
//! Every replica holds one [`Model`]. Admission judges requests against it, and the leader plans from it.

pub(crate) mod counts;
pub(crate) mod coverage;
pub(crate) mod delegation;
pub(crate) mod device_classes;
mod dirty;
pub(crate) mod facts;
mod forest;
pub(crate) mod gaps;
mod inherit;
mod limits;
pub(crate) mod measure;
pub(crate) mod objects;
pub(crate) mod pod_security;
mod restore;
pub(crate) mod selector;
mod settings;
#[cfg(test)]
mod stored_tests;
pub(crate) mod usage;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use dirty::Key;
pub(crate) use facts::{Name, Pairs};
pub(crate) use forest::{Change, Forest, Halt, Node, Progress};
pub(crate) use inherit::{Inherited, MetaKind};
pub(crate) use limits::{MAX_TERMS, Wanted};
pub(crate) use settings::Settings;

use counts::Counts;
use coverage::Coverage;
use facts::Config;
use objects::{GroupResource, Objects};

/// The trees, and the objects that flow down them.
#[derive(Default)]
pub(crate) struct Model {
    pub forest: Forest,
    /// The resources in force, whatever their mode.
    pub resources: BTreeMap<Arc<GroupResource>, Objects>,
    /// Counts the changes to that set and its modes.
    pub resources_changes: u64,
    pub config: Option<Config>,
    /// Counts the changes after which the name of a resource may resolve differently.
    pub definitions: u64,
    /// The entries of `config` that cannot be followed: a condition's reason, and its message.
    pub rejected: Vec<(&'static str, String)>,
    /// The usage of each resource that some limit names.
    pub counts: BTreeMap<GroupResource, Counts>,
    pub coverage: Coverage,
}

impl Model {
    pub fn new(settings: Arc<Settings>) -> Self {
        Self { forest: Forest::new(settings), ..Self::default() }
    }
}
