//! The admission rules, as pure functions of the model and a request.

pub(crate) mod anchor;
pub(crate) mod guarantee;
pub(crate) mod hierarchy;
pub(crate) mod labels;
pub(crate) mod moves;
pub(crate) mod namespace;
pub(crate) mod object;
pub(crate) mod preserve;

use trimtab::util::some_of;

use super::refusal::{Refusal, Subject};
use crate::api::{KeyValue, Mode};
use crate::model::objects::{GroupResource, Objects, Place};
use crate::model::{Forest, MetaKind, Model, Name, Settings};

/// The most labels, and the most annotations, that one namespace may propagate to its subtree.
pub(crate) const MAX_PAIRS: usize = 256;
/// All that Kubernetes lets the annotations of a namespace hold.
pub(crate) const MAX_PAIR_BYTES: usize = 256 << 10;

pub(crate) enum Write<T> {
    Create(T),
    Update { old: T, new: T },
    Delete(T),
}

impl<T> Write<T> {
    pub fn before(&self) -> Option<&T> {
        match self {
            Self::Create(_) => None,
            Self::Update { old, .. } | Self::Delete(old) => Some(old),
        }
    }

    pub fn after(&self) -> Option<&T> {
        match self {
            Self::Create(new) | Self::Update { new, .. } => Some(new),
            Self::Delete(_) => None,
        }
    }

    /// The new object, or the one being deleted.
    pub fn latest(&self) -> &T {
        match self {
            Self::Create(it) | Self::Update { new: it, .. } | Self::Delete(it) => it,
        }
    }
}

/// The field and the objection for each declared pair that is not allowed.
fn illegal_pairs(settings: &Settings, lists: [&[KeyValue]; 2]) -> Vec<(String, String)> {
    let mut causes = Vec::new();
    for (kind, list) in MetaKind::BOTH.into_iter().zip(lists) {
        let field = format!("spec.{}", kind.field());
        let bytes: usize = list.iter().map(|pair| pair.key.len() + pair.value.len()).sum();
        if list.len() > MAX_PAIRS || bytes > MAX_PAIR_BYTES {
            let why = format!("Too long: at most {MAX_PAIRS} entries, of {MAX_PAIR_BYTES} bytes in all");
            return vec![(field, why)];
        }
        for pair in list {
            let objection = settings.objection(kind, pair);
            causes.extend(
                objection.map(|why| (field.clone(), format!("Invalid value: {:?}: {why}", pair.key))),
            );
        }
    }
    causes
}

fn describe(resource: &GroupResource, namespace: &str, (name, from): (&Name, &Name)) -> String {
    format!("{resource} {name:?} in {namespace:?} (with the one in {from:?})")
}

fn refuse_conflicts(subject: Subject, mut conflicts: Vec<String>) -> Result<(), Refusal> {
    conflicts.sort();
    if conflicts.is_empty() {
        return Ok(());
    }
    Err(subject.conflict(format_args!(
        "these objects would conflict with inherited ones: {}; rename or delete them first",
        some_of(&conflicts, 20, ", ")
    )))
}

/// Denies a change that would add a propagation conflict in the subtree of `namespace`.
///
/// A namespace that is being restored is exempt, since the order of a backup's objects is arbitrary.
fn check_conflicts(model: &Model, after: &Forest, namespace: &str, subject: Subject) -> Result<(), Refusal> {
    let mut all = Vec::new();
    for node in after.subtree(namespace).into_iter().filter(|node| !node.is_restoring()) {
        let (before, place) = (Place::new(&model.forest, &node.name), Place::new(after, &node.name));
        for (resource, objects) in &model.resources {
            let conflicts = objects.conflicts(objects.mode, &place).into_iter();
            let new =
                conflicts.filter(|&(name, from)| objects.conflict(objects.mode, &before, name) != Some(from));
            all.extend(new.map(|it| describe(resource, &node.name, it)));
        }
    }
    refuse_conflicts(subject, all)
}

/// Denies a switch to `mode` that would cause a propagation conflict anywhere.
pub(crate) fn check_conflicts_in_mode(
    forest: &Forest,
    resource: &GroupResource,
    objects: &Objects,
    mode: Mode,
    subject: Subject,
) -> Result<(), Refusal> {
    let all = forest.nodes().filter(|node| !node.is_restoring()).flat_map(|node| {
        let conflicts = objects.conflicts(mode, &Place::new(forest, &node.name));
        conflicts.into_iter().map(|it| describe(resource, &node.name, it))
    });
    refuse_conflicts(subject, all.collect())
}
