//! The labels and annotations that a namespace inherits.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::api::names::{annotation, label};
use crate::model::{Forest, MetaKind, pod_security};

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
}

pub(crate) fn plan(forest: &Forest, name: &str) -> Edits {
    let mut edits = Edits::default();
    let Some(namespace) = forest.namespace(name).filter(|it| !it.metadata.terminating) else { return edits };
    let ancestry = forest.ancestry(name);
    if ancestry.is_empty() {
        if namespace.metadata.labels.contains_key(label::INCLUDED) {
            edits.labels.insert(label::INCLUDED.into(), None);
        }
        return edits;
    }
    if forest.deleting_crd {
        return edits;
    }

    let mut inherited = forest.inherited(&ancestry);
    forest.pod_security(&ancestry).apply_to(&mut inherited.labels, &mut inherited.annotations);
    let is_planned = |kind: MetaKind, key: &str| {
        forest.settings.owns_key(kind, key)
            || kind.pick(pod_security::keys().any(|it| it == key), key == annotation::POD_SECURITY)
    };
    for kind in MetaKind::BOTH {
        let (stored, wanted) =
            (kind.of(&namespace.metadata), kind.pick(&inherited.labels, &inherited.annotations));
        let surplus = stored.keys().filter(|key| is_planned(kind, key) && !wanted.contains_key(*key));
        let differing = wanted.iter().filter(|&(key, value)| stored.get(key) != Some(value));
        let changes = kind.pick(&mut edits.labels, &mut edits.annotations);
        changes.extend(surplus.map(|key| (key.clone(), None)));
        changes.extend(differing.map(|(key, value)| (key.clone(), Some(value.clone()))));
    }
    edits
}
