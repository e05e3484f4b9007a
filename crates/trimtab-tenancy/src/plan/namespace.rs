//! The labels and annotations of a namespace, including when its quota is pending.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use crate::api::names::{annotation, label};
use crate::model::facts::Namespace;
use crate::model::{Forest, MetaKind, Wanted};

/// How long a namespace stays pending for a move that is not stored: someone else has refused it.
const HOLD: SignedDuration = SignedDuration::from_secs(15);

/// A merge patch of metadata, in which `None` removes a key.
#[derive(Debug, Default, PartialEq, Serialize)]
pub(crate) struct Edits {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, Option<String>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, Option<String>>,
}

impl Edits {
    pub fn is_empty(&self) -> bool {
        self.labels.is_empty() && self.annotations.is_empty()
    }

    fn release(&mut self, namespace: &Namespace) {
        if namespace.is_pending() {
            self.labels.insert(label::QUOTA_PENDING.into(), None);
        }
        if namespace.metadata.annotations.contains_key(annotation::PENDING_MOVE) {
            self.annotations.insert(annotation::PENDING_MOVE.into(), None);
        }
    }
}

/// How much longer the namespace is held for a move that the model does not show.
pub(crate) fn awaited_move(forest: &Forest, name: &str, now: Timestamp) -> Option<Duration> {
    forest.namespace(name)?.held_for().filter(|change| !forest.has_landed(change))?.remaining(HOLD, now)
}

pub(crate) fn plan(forest: &Forest, name: &str, now: Timestamp) -> Edits {
    let mut edits = Edits::default();
    let Some(namespace) = forest.namespace(name).filter(|it| !it.metadata.terminating) else { return edits };
    let ancestry = forest.ancestry(name);
    if ancestry.is_empty() {
        if namespace.metadata.labels.contains_key(label::INCLUDED) {
            edits.labels.insert(label::INCLUDED.into(), None);
        }
        edits.release(namespace);
        return edits;
    }
    if forest.deleting_crd {
        edits.release(namespace);
        return edits;
    }

    let inherited = forest.inherited(&ancestry);
    for kind in MetaKind::BOTH {
        let (stored, wanted) =
            (kind.of(&namespace.metadata), kind.pick(&inherited.labels, &inherited.annotations));
        let surplus =
            stored.keys().filter(|key| forest.settings.owns_key(kind, key) && !wanted.contains_key(*key));
        let differing = wanted.iter().filter(|&(key, value)| stored.get(key) != Some(value));
        let changes = kind.pick(&mut edits.labels, &mut edits.annotations);
        changes.extend(surplus.map(|key| (key.clone(), None)));
        changes.extend(differing.map(|(key, value)| (key.clone(), Some(value.clone()))));
    }

    // Admission marks what it sees move. This also catches a move that it did not see.
    let moved = ancestry.len() > 1 && edits.labels.keys().any(|key| key.ends_with(label::TREE_DEPTH_SUFFIX));
    if !namespace.is_pending() && moved && !Wanted::are_counting(&ancestry) {
        edits.labels.insert(label::QUOTA_PENDING.into(), Some("true".into()));
    } else if !namespace.is_pending()
        || (awaited_move(forest, name, now).is_none() && Wanted::are_counting(&ancestry))
    {
        edits.release(namespace);
    }
    edits
}
