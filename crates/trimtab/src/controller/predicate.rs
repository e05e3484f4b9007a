//! Ready-made filters for [`Changes::filter`](crate::Changes::filter).
//!
//! Each passes additions, deletions and the start of a deletion, so none can leave an object stuck on
//! a finalizer. To pass what either of two passes, write `|event| one(event) || other(event)`.

use std::collections::BTreeMap;

use serde::{Deserialize, de::DeserializeOwned};

use crate::{Cached, Event, cache::MetadataView};

fn passes<T>(event: &Event<T>, differ: impl FnOnce(&Cached<T>, &Cached<T>) -> bool) -> bool {
    match event {
        Event::Updated { old, new } => old.is_deleting() != new.is_deleting() || differ(old, new),
        _ => true,
    }
}

/// Passes an update that changes the view `V`, which names the fields that matter.
pub fn changed<V: DeserializeOwned + PartialEq, T>(event: &Event<T>) -> bool {
    passes(event, |old, new| match (old.view::<V>().decode(), new.view::<V>().decode()) {
        (Ok(old), Ok(new)) => old != new,
        _ => true,
    })
}

/// Passes an update that changes `metadata.generation`, and every update of a kind that has no generation.
pub fn generation_changed<T>(event: &Event<T>) -> bool {
    passes(event, |old, new| new.generation().is_none() || old.generation() != new.generation())
}

/// Passes an update that changes the labels.
pub fn labels_changed<T>(event: &Event<T>) -> bool {
    #[derive(Deserialize, PartialEq)]
    struct Labels {
        labels: Option<BTreeMap<String, String>>,
    }
    changed::<MetadataView<Labels>, T>(event)
}

/// Passes an update that changes the annotations.
pub fn annotations_changed<T>(event: &Event<T>) -> bool {
    #[derive(Deserialize, PartialEq)]
    struct Annotations {
        annotations: Option<BTreeMap<String, String>>,
    }
    changed::<MetadataView<Annotations>, T>(event)
}
