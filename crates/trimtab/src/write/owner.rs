//! The owner of children, and how a child is marked as its own. No I/O.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::Deserialize;
use serde_json::{Value, json};

use super::record::{self, Mark, Record};
use crate::{Key, Kind, cluster::child_sets::Owners};

pub(crate) struct Owner {
    pub(crate) reference: OwnerReference,
    pub(crate) key: Key,
    pub(crate) is_deleting: bool,
}

impl Owner {
    /// `None` if it has no uid.
    pub(crate) fn of<O: Kind>(owner: &O) -> Option<Self> {
        let (key, is_deleting) = (Key::of(owner), owner.meta().deletion_timestamp.is_some());
        Some(Self::new(owner.controller_owner_ref(&())?, key, is_deleting))
    }

    pub(crate) fn new(reference: OwnerReference, key: Key, is_deleting: bool) -> Self {
        Self { reference, key, is_deleting }
    }

    /// Whether the child may have an owner reference. The garbage collector deletes one in another namespace.
    pub(crate) fn can_own(&self, child: &Key) -> bool {
        self.key.namespace().is_none_or(|home| child.namespace() == Some(home))
    }

    /// As the child's record names it.
    pub(crate) fn name_for(&self, child: &Key) -> String {
        let kind = &self.reference.kind;
        if self.can_own(child) {
            format!("{kind}/{}", self.key.name())
        } else {
            format!("{kind}/{}", self.key)
        }
    }

    /// Adds the owner reference and the record, whose owner and digest are filled in. Returns that digest, which is
    /// empty unless the child `follows_intent` after it is created.
    pub(crate) fn mark(
        &self,
        key: &Key,
        intent: &mut Value,
        is_secret: bool,
        record: Record,
        follows_intent: bool,
    ) -> String {
        let mut owners = intent["metadata"]["ownerReferences"].as_array().cloned().unwrap_or_default();
        owners.retain(|other| other["uid"] != *self.reference.uid);
        owners.extend(self.can_own(key).then(|| json!(self.reference)));
        set_metadata(intent, "ownerReferences", (!owners.is_empty()).then_some(Value::Array(owners)));
        set_metadata(intent, "namespace", key.namespace().map(Into::into));
        // The server stores `stringData` as `data`, where neither drift nor a dropped key would be seen.
        if is_secret {
            crate::util::encode_string_data(intent);
        }
        let digest = if follows_intent { record::digest(intent, is_secret) } else { String::new() };
        let record = Record { owner: self.name_for(key), digest, ..record };
        set_entry(
            intent,
            "annotations",
            record::ANNOTATION,
            serde_json::to_string(&record).unwrap_or_default(),
        );
        record.digest
    }

    /// Why a stored object may not be written as a child, if it may not.
    pub(super) fn objection(&self, key: &Key, metadata: &Value, mark: &Mark, adopts: bool) -> Option<String> {
        let OwnerReference { kind, name, uid, .. } = &self.reference;
        let was_ours = match mark {
            Mark::Child(record) => record.owner == self.name_for(key),
            Mark::Anonymous => self.can_own(key),
            Mark::None => false,
        };
        Some(match controller(metadata) {
            Some(other) if other.uid == *uid => return None,
            Some(other) => {
                format!(
                    "it is controlled by another owner, {} {} with uid {}",
                    other.kind, other.name, other.uid
                )
            }
            // The garbage collector is orphaning it, and a new reference would have it deleted.
            None if self.is_deleting => format!("it has no owner, and {kind} {name} is being deleted"),
            None if was_ours || adopts => return None,
            None => {
                format!("it exists and is not a child of {kind} {name}; delete it, or choose another name")
            }
        })
    }
}

pub(super) fn controller(metadata: &Value) -> Option<OwnerReference> {
    Owners::deserialize(metadata).ok()?.controller()
}

/// The field of an object, which becomes an object itself if it is anything else.
fn object_at<'a>(parent: &'a mut Value, field: &str) -> &'a mut Value {
    if !parent.is_object() {
        *parent = json!({});
    }
    if !parent[field].is_object() {
        parent[field] = json!({});
    }
    &mut parent[field]
}

/// Sets or removes a field of the metadata.
pub(crate) fn set_metadata(object: &mut Value, field: &str, value: Option<Value>) {
    let metadata = object_at(object, "metadata");
    match value {
        Some(value) => metadata[field] = value,
        None => drop(metadata.as_object_mut().map(|fields| fields.remove(field))),
    }
}

/// Sets one of the `labels` or `annotations`.
pub(crate) fn set_entry(object: &mut Value, map: &str, key: &str, value: String) {
    object_at(object_at(object, "metadata"), map)[key] = value.into();
}
