//! The admission rules, as pure functions of the model and a request.

pub(crate) mod anchor;
pub(crate) mod hierarchy;
pub(crate) mod moves;
pub(crate) mod namespace;
pub(crate) mod object;
use trimtab::util::some_of;

use super::refusal::{Refusal, Subject};
use crate::api::{KeyValue, Mode};
use crate::model::objects::{GroupResource, Object, Objects, Place};
use crate::model::{Forest, MetaKind, Model, Name, Settings};

/// The object before and after a request.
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
    let pairs = MetaKind::BOTH
        .into_iter()
        .zip(lists)
        .flat_map(|(kind, list)| list.iter().map(move |pair| (kind, pair)));
    let cause = |(kind, pair): (MetaKind, &KeyValue)| {
        let why = settings.objection(kind, pair)?;
        Some((format!("spec.{}", kind.field()), format!("Invalid value: {:?}: {why}", pair.key)))
    };
    pairs.filter_map(cause).collect()
}

/// The sources in a namespace that one from above would replace, with that one's namespace.
fn replaced<'a>(objects: &'a Objects, mode: Mode, place: &Place<'a>) -> Vec<(&'a Name, &'a Name)> {
    let own = place.ancestry.first().into_iter().flat_map(|node| objects.within(&node.name));
    let own = own.filter(|(_, object)| is_replaceable(object));
    own.filter_map(|(name, _)| Some((name, objects.winner(mode, place, name)?.0))).collect()
}

fn is_replaceable(object: &Object) -> bool {
    object.is_source() && !object.terminating
}

fn describe(resource: &GroupResource, namespace: &str, (name, from): (&Name, &Name)) -> String {
    format!("{resource} {name:?} in {namespace:?} (by the one in {from:?})")
}

fn refuse_replacing(subject: Subject, mut lost: Vec<String>) -> Result<(), Refusal> {
    lost.sort();
    if lost.is_empty() {
        return Ok(());
    }
    Err(subject.conflict(format_args!(
        "this would overwrite {}; rename or delete them first",
        some_of(&lost, 20, ", ")
    )))
}

/// Refuses a change after which a source in the subtree of `namespace` would be replaced by one from above.
fn keep_sources(model: &Model, after: &Forest, namespace: &str, subject: Subject) -> Result<(), Refusal> {
    let mut lost = Vec::new();
    for node in after.subtree(namespace) {
        let place = Place::new(after, &node.name);
        for (resource, objects) in &model.resources {
            lost.extend(
                replaced(objects, objects.mode, &place)
                    .into_iter()
                    .map(|it| describe(resource, &node.name, it)),
            );
        }
    }
    refuse_replacing(subject, lost)
}

/// Refuses a switch to `mode` after which a source anywhere would be replaced by one from above.
pub(crate) fn keep_sources_in_mode(
    forest: &Forest,
    resource: &GroupResource,
    objects: &Objects,
    mode: Mode,
    subject: Subject,
) -> Result<(), Refusal> {
    let lost = forest.nodes().flat_map(|node| {
        let replaced = replaced(objects, mode, &Place::new(forest, &node.name));
        replaced.into_iter().map(|it| describe(resource, &node.name, it))
    });
    refuse_replacing(subject, lost.collect())
}
