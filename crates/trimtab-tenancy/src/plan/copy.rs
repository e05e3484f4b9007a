//! Whether one namespace should hold a copy of one name, and what the copy looks like.

use kube::api::{DynamicObject, ObjectMeta};

use crate::api::Mode;
use crate::api::names::{self, label};
use crate::model::objects::{Objects, Place, RBAC, Role, Watch, content, follows_source, propagated_pairs};
use crate::model::{MetaKind, Model, Name, Settings};

#[derive(Debug, PartialEq)]
pub(crate) enum Step {
    /// Create the copy, or replace the copy that is there, from the source in this namespace.
    Write(Name),
    Delete,
}

pub(crate) fn plan(objects: &Objects, place: &Place, name: &str) -> Option<Step> {
    let node = place.open().filter(|_| objects.is_active())?;
    let stored = objects.get(&node.name, name);
    // RBAC copies that remain in a terminating namespace can still be revoked at their source.
    let is_lasting = node.keeps_rbac() && objects.kind.group == RBAC && stored.is_some();
    if node.is_terminating() && !is_lasting {
        return None;
    }
    match (objects.winner(objects.mode, place, name), stored) {
        // Every write and delete is made conditional on the version seen here, so none reaches a user's object.
        (_, Some(stored)) if stored.terminating || stored.is_source() => None,
        (Some((from, source)), Some(stored))
            if stored.digest == source.digest
                && stored.role == (Role::Copy { from: from.clone(), marked: true }) =>
        {
            None
        }
        (Some((from, _)), _) => Some(Step::Write(from.clone())),
        (None, stored) => stored.map(|_| Step::Delete),
    }
}

/// Whether the namespace holds all that it inherits.
pub(crate) fn are_in_place(model: &Model, namespace: &str) -> bool {
    let place = Place::new(&model.forest, namespace);
    model.resources.values().filter(|objects| objects.mode != Mode::Ignore).all(|objects| {
        objects.watch != Watch::Loading
            && objects.names_at(&place).iter().all(|name| plan(objects, &place, name).is_none())
    })
}

/// The copy of `source` for `namespace`. Of a copy that is there, it keeps what others may have added.
pub(crate) fn render(
    settings: &Settings,
    source: &DynamicObject,
    namespace: &str,
    stored: Option<DynamicObject>,
) -> DynamicObject {
    let mut fields: serde_json::Map<_, _> =
        content(source).map(|(key, value)| (key.clone(), value.clone())).collect();
    let mut metadata = ObjectMeta {
        name: source.metadata.name.clone(),
        namespace: Some(namespace.into()),
        ..Default::default()
    };
    if let Some(stored) = stored {
        fields.extend(stored.data.get("status").map(|status| ("status".into(), status.clone())));
        metadata = stored.metadata;
    }
    for kind in MetaKind::BOTH {
        let pairs = kind.pick(&mut metadata.labels, &mut metadata.annotations).get_or_insert_default();
        pairs.retain(|key, _| !follows_source(settings, kind, key));
        pairs.extend(
            propagated_pairs(settings, kind, source).map(|(key, value)| (key.clone(), value.clone())),
        );
    }
    metadata.labels.get_or_insert_default().extend([
        (label::INHERITED_FROM.into(), source.metadata.namespace.clone().unwrap_or_default()),
        (label::APP_MANAGED_BY.into(), names::GROUP.into()),
    ]);
    DynamicObject { types: source.types.clone(), metadata, data: fields.into() }
}
