//! The ledger: the writes that have been admitted, and that some replica's watch may not show yet.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::allowance::Allowance;
use crate::api::names::{self, GROUP};
use crate::model::device_classes::DeviceClasses;
use crate::model::facts::{Meta, Version};
use crate::model::objects::GroupResource;
use crate::model::usage::Usage;
use crate::model::{Model, Name};

/// The API server abandons a request after 34 s. The rest is for a write that it had already sent to etcd, and
/// for the term of an allowance.
pub(crate) const LIFE: Duration = Duration::from_secs(40);
/// Half of what a ConfigMap can hold.
const MAX_BYTES: usize = 512 << 10;

const HIERARCHIES: &str = "hierarchyconfigurations";
const LIMITS: &str = "hierarchicalresourcequotas";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Ledger {
    /// The uid and version of the stored object in which it began.
    pub epoch: String,
    /// How many entries and allowances have been made.
    pub serial: u64,
    /// The version of each resource that a watch must have reached before anything is decided by it.
    pub seen: BTreeMap<GroupResource, Version>,
    pub entries: Vec<Entry>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allowances: Vec<Allowance>,
}

/// A create or an update.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Write {
    pub resource: GroupResource,
    pub namespace: Name,
    pub name: Name,
    pub uid: Name,
    /// The version that an update replaces. Once the object has a later one, the update is stored or never will be.
    pub base: Option<Version>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub serial: u64,
    pub write: Write,
    pub effect: Effect,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Effect {
    /// All that the object uses afterwards.
    Uses(Usage),
    /// It changes which limits apply in the trees of these namespaces.
    Changes(Vec<Name>),
}

impl Write {
    fn is_past(&self, uid: &str, version: Version) -> bool {
        *self.uid == *uid && self.base.is_none_or(|base| version > base)
    }
}

impl Entry {
    /// At least its length when stored.
    fn bytes(&self) -> usize {
        let Write { resource, namespace, name, .. } = &self.write;
        let effect = match &self.effect {
            Effect::Uses(usage) => serde_json::to_vec(usage).map_or(MAX_BYTES, |stored| stored.len()),
            Effect::Changes(namespaces) => namespaces.iter().map(|it| it.len() + 3).sum(),
        };
        192 + resource.group.len() + resource.resource.len() + namespace.len() + name.len() + effect
    }
}

/// How the ledger's bytes are shared, so that no namespace whose requests keep failing can fill it for the others.
#[derive(Default)]
pub(crate) struct Room {
    total: usize,
    by_namespace: BTreeMap<Name, usize>,
}

impl Room {
    fn take(&mut self, entry: &Entry) {
        let bytes = entry.bytes();
        self.total += bytes;
        *self.by_namespace.entry(entry.write.namespace.clone()).or_default() += bytes;
    }

    /// A namespace may hold a quarter of what is free.
    fn fits(&self, entry: &Entry) -> bool {
        let held = self.by_namespace.get(&entry.write.namespace).copied().unwrap_or(0);
        held + entry.bytes() <= MAX_BYTES.saturating_sub(self.total) / 4
    }
}

impl Ledger {
    /// Reads the text that is stored in the object with this metadata. One that is malformed, or that a restore has
    /// brought from another object, starts again.
    pub fn open(stored: &Meta, text: Option<&str>) -> Self {
        let read = text.and_then(|text| serde_json::from_str::<Self>(text).ok());
        read.filter(|it| it.epoch.split('/').next() == Some(&stored.uid)).unwrap_or_else(|| Self {
            epoch: format!("{}/{}", stored.uid, stored.version),
            ..Self::default()
        })
    }

    pub fn room(&self) -> Room {
        let mut room = Room::default();
        self.entries.iter().for_each(|entry| room.take(entry));
        room
    }

    /// Adds an entry, in place of an equal one. False if there is no room for it.
    pub fn add(&mut self, write: Write, effect: Effect, room: &mut Room) -> bool {
        let new = Entry { serial: self.serial + 1, write, effect };
        if !room.fits(&new) {
            return false;
        }
        room.take(&new);
        self.push(new.write, new.effect);
        true
    }

    /// The same, for an entry that has been given its room.
    pub fn push(&mut self, write: Write, effect: Effect) {
        self.entries.retain(|old| old.write != write || old.effect != effect);
        self.serial += 1;
        self.entries.push(Entry { serial: self.serial, write, effect });
    }

    /// Removes an expired allowance. `newest` is the newest version among its resource's objects, from the server.
    pub fn expire_allowance(&mut self, allowance: &Allowance, newest: Version) {
        Self::require(&mut self.seen, &allowance.resource, newest);
        self.allowances.retain(|it| it.serial != allowance.serial);
    }

    fn require(seen: &mut BTreeMap<GroupResource, Version>, resource: &GroupResource, version: Version) {
        let least = seen.entry(resource.clone()).or_default();
        *least = version.max(*least);
    }

    /// Removes the entries whose outcome the model shows.
    pub fn retire(&mut self, model: &Model) {
        self.entries.retain(|Entry { write, .. }| {
            let past = shown(model, write).filter(|&(uid, version)| write.is_past(uid, version));
            if let Some((_, version)) = past {
                Self::require(&mut self.seen, &write.resource, version);
            }
            past.is_none() && !model.counts.get(&write.resource).is_some_and(|it| it.is_gone(&write.uid))
        });
    }

    /// Takes in what the server has just said of an entry's object. It is removed if it is stored or `expired`.
    pub fn note_live(&mut self, entry: &Entry, live: Option<&Meta>, expired: bool) {
        let past = live.filter(|it| entry.write.is_past(&it.uid, it.version));
        if let Some(live) = past {
            Self::require(&mut self.seen, &entry.write.resource, live.version);
        }
        self.entries.retain(|it| it.serial != entry.serial || !(expired || past.is_some()));
    }

    /// Removes what has `expired`, as was done to `swept`, an earlier version. Tells whether it still had any.
    pub fn adopt_expiry(&mut self, swept: &Self, expired: u64) -> bool {
        if self.epoch != swept.epoch {
            return false;
        }
        let before = self.entries.len() + self.allowances.len();
        self.entries.retain(|it| it.serial > expired);
        self.allowances.retain(|it| it.serial > expired);
        self.require_seen_by(swept);
        self.entries.len() + self.allowances.len() < before
    }

    pub fn require_seen_by(&mut self, other: &Self) {
        for (resource, &version) in &other.seen {
            Self::require(&mut self.seen, resource, version);
        }
    }

    /// Makes the next to decide know the trees, limits and device classes at least as well as this model does.
    pub fn require_trees(&mut self, model: &Model) {
        for (resource, progress) in tree_watches(model) {
            Self::require(&mut self.seen, &resource, progress.latest);
        }
        let classes = model.forest.classes.progress;
        if classes.latest > 0 {
            Self::require(&mut self.seen, &DeviceClasses::resource(), classes.latest);
        }
    }

    pub fn knows_trees(&self, model: &Model) -> bool {
        tree_watches(model)
            .iter()
            .all(|(resource, progress)| self.seen.get(resource) <= Some(&progress.reached))
    }

    pub fn knows_classes(&self, model: &Model) -> bool {
        self.seen.get(&DeviceClasses::resource()) <= Some(&model.forest.classes.progress.reached)
    }

    /// The writes that are reserved, with what each object uses afterwards.
    pub fn reserved(&self) -> impl Iterator<Item = (&Write, &Usage)> {
        self.entries.iter().filter_map(|entry| match &entry.effect {
            Effect::Uses(usage) => Some((&entry.write, usage)),
            Effect::Changes(_) => None,
        })
    }

    pub fn knows_objects(&self, model: &Model, resource: &GroupResource) -> bool {
        model.counts.get(resource).is_some_and(|it| self.seen.get(resource) <= Some(&it.progress.reached))
    }

    /// The announced changes that bear on a namespace for which `bears` holds.
    pub fn changes(&self, bears: impl Fn(&str) -> bool) -> Vec<Entry> {
        let bears =
            |entry: &&Entry| matches!(&entry.effect, Effect::Changes(all) if all.iter().any(|it| bears(it)));
        self.entries.iter().filter(bears).cloned().collect()
    }
}

fn tree_watches(model: &Model) -> [(GroupResource, crate::model::Progress); 3] {
    let position = model.forest.position;
    [
        (GroupResource::new("", "namespaces"), position.namespaces),
        (GroupResource::new(GROUP, HIERARCHIES), position.hierarchies),
        (GroupResource::new(GROUP, LIMITS), position.limits),
    ]
}

/// The uid and version with which the model shows the object of a write's name.
fn shown<'a>(model: &'a Model, write: &Write) -> Option<(&'a str, Version)> {
    let Write { resource, namespace, name, .. } = write;
    let forest = &model.forest;
    let of_tree = match (resource.group.as_str(), resource.resource.as_str()) {
        ("", "namespaces") => forest.namespace(name).map(|it| &it.metadata),
        (GROUP, HIERARCHIES) if **name == *names::HIERARCHY => {
            forest.hierarchy(namespace).map(|it| &it.metadata)
        }
        (GROUP, LIMITS) => forest.get(namespace).and_then(|it| it.limits.get(name)).map(|it| &it.metadata),
        _ => None,
    };
    let counted = || model.counts.get(resource)?.get(namespace, name).map(|it| (&*it.uid, it.version));
    of_tree.map(|it| (&*it.uid, it.version)).or_else(counted)
}

/// Tells the age of entries by this process's own clock, from when it first saw them. So clocks need not agree.
#[derive(Default)]
pub(crate) struct Ages {
    epoch: String,
    /// When each serial was first seen, oldest first.
    sightings: VecDeque<(u64, Instant)>,
    expired: u64,
}

impl Ages {
    /// The serial up to which the entries of `ledger` have outlived their requests.
    pub fn expired(&mut self, ledger: &Ledger, now: Instant) -> u64 {
        let last = self.sightings.back().map_or(self.expired, |it| it.0);
        if self.epoch != ledger.epoch || ledger.serial < last {
            *self = Self { epoch: ledger.epoch.clone(), ..Self::default() };
        }
        if self.sightings.back().map_or(self.expired, |it| it.0) < ledger.serial {
            self.sightings.push_back((ledger.serial, now));
        }
        while let Some((serial, _)) = self.sightings.pop_front_if(|it| it.1 + LIFE <= now) {
            self.expired = serial;
        }
        self.expired
    }
}
