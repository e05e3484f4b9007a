//! What a child's metadata says of its owner and its step.

use serde::Deserialize;

use crate::{
    Key, ResourceType,
    write::{owner::Owner, record::Record},
};

#[derive(Deserialize)]
pub(super) struct Marks {
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    annotations: Option<Annotations>,
    owner_references: Option<Vec<Reference>>,
}

#[derive(Deserialize)]
struct Annotations {
    #[serde(rename = "trimtab.dev/applied")]
    record: Option<String>,
}

#[derive(Deserialize)]
struct Reference {
    uid: String,
    controller: Option<bool>,
}

/// How an object that names an owner belongs to it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tie {
    Child,
    /// It should have an owner reference and has none, as after an orphaning deletion or a restore.
    Orphan,
}

impl Marks {
    fn record(&self) -> Option<Record> {
        serde_json::from_str(self.metadata.annotations.as_ref()?.record.as_ref()?).ok()
    }

    /// The key of the owner that its record names, if that is of this resource.
    pub(super) fn owner(&self, owners: &ResourceType) -> Option<Key> {
        let record = self.record()?;
        let name = record.owner.strip_prefix(&owners.api().kind)?.strip_prefix('/')?;
        let home = if owners.is_namespaced() { &self.metadata.namespace } else { "" };
        let (namespace, name) = name.split_once('/').unwrap_or((home, name));
        Some(Key::new(namespace, name))
    }

    /// `None` if it is another's, as the child of an earlier owner of the same name is.
    pub(super) fn tie(&self, key: &Key, owner: &Owner) -> Option<(Tie, Record)> {
        let record = self.record().filter(|it| it.owner == owner.name_for(key))?;
        match self.metadata.owner_references.iter().flatten().find(|it| it.controller == Some(true)) {
            Some(controller) => (controller.uid == owner.reference.uid).then_some((Tie::Child, record)),
            None => Some((if owner.can_own(key) { Tie::Orphan } else { Tie::Child }, record)),
        }
    }
}
