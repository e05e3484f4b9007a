//! The claims, volumes and CSI objects as last seen, and what we have promised of them but not yet seen written.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use trimtab::Key;

use super::reaches;
use crate::{
    action::PreBindStep,
    facts::{
        AttachLimits, Attachment, Claim, Driver, Footprint, NodeSelector, StorageClass, StorageRoom, Text,
        Volume,
    },
    model::{cluster::Node, counts::Counts},
};

/// An object as it now is, or `None` once it is gone.
#[derive(Clone, Debug)]
pub enum StorageInput {
    Claim(Option<Claim>),
    Volume(Option<Volume>),
    Class(Option<StorageClass>),
    Driver(Option<Driver>),
    Room(Option<StorageRoom>),
    Limits(Option<AttachLimits>),
    Attachment(Option<Attachment>),
}

pub enum Readiness {
    Ready,
    /// This claim is not bound yet.
    Pending(Key),
    /// This claim is no longer on its way to the node.
    Abandoned(Key),
}

/// A free volume, in the order in which a node's are searched.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Listing {
    /// The node label to which the volume is confined, if there is one.
    pub label: Option<(Text, Text)>,
    pub class: Text,
    pub size: i64,
    pub name: Text,
}

#[derive(Clone, Default)]
pub struct Volumes {
    pub(super) claims: HashMap<Key, Claim>,
    pub(super) by_name: HashMap<Text, Volume>,
    pub(super) classes: HashMap<Text, StorageClass>,
    pub(super) drivers: HashMap<Text, Driver>,
    pub(super) rooms: BTreeMap<Key, StorageRoom>,
    pub(super) limits: HashMap<Text, AttachLimits>,
    attachments: HashMap<Text, Attachment>,
    /// The volumes attached to each node.
    pub(super) attached: HashMap<Text, Counts<Text>>,
    /// Each available volume that names no claim.
    pub(super) free: BTreeSet<Listing>,
    /// The keys of the labels in `free`.
    pub(super) pinning_keys: Counts<Text>,
    /// Each claim with the volumes that name it.
    set_aside: BTreeSet<(Key, Text)>,
    /// The claims of placed pods.
    pub(super) in_use: Counts<Key>,
    /// By volume and by claim. A promise ends when its object changes: either that is our write, or our write fails.
    pub(super) promised_to: HashMap<Text, Key>,
    promised_nodes: HashMap<Key, Text>,
}

fn put<K: Eq + std::hash::Hash, V>(map: &mut HashMap<K, V>, key: K, value: Option<V>) -> Option<V> {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    }
}

impl Volumes {
    pub fn apply(&mut self, key: Key, input: StorageInput) {
        let name = Text::from(key.name());
        match input {
            StorageInput::Claim(claim) => {
                self.promised_nodes.remove(&key);
                put(&mut self.claims, key, claim);
            }
            StorageInput::Volume(volume) => self.set_volume(name, volume),
            StorageInput::Class(class) => drop(put(&mut self.classes, name, class)),
            StorageInput::Driver(driver) => drop(put(&mut self.drivers, name, driver)),
            StorageInput::Limits(limits) => drop(put(&mut self.limits, name, limits)),
            StorageInput::Room(Some(room)) => drop(self.rooms.insert(key, room)),
            StorageInput::Room(None) => drop(self.rooms.remove(&key)),
            StorageInput::Attachment(new) => {
                let old = put(&mut self.attachments, name, new.clone());
                for (attachment, sign) in old.map(|it| (it, -1)).into_iter().chain(new.map(|it| (it, 1))) {
                    let volumes = self.attached.entry(attachment.node_name.clone()).or_default();
                    volumes.add(attachment.source.persistent_volume_name, sign);
                    if volumes.least().is_none() {
                        self.attached.remove(&attachment.node_name);
                    }
                }
            }
        }
    }

    pub fn has_claim(&self, key: &Key) -> bool {
        self.claims.contains_key(key)
    }

    fn set_volume(&mut self, name: Text, volume: Option<Volume>) {
        self.break_promise_of(&name);
        if let Some(old) = self.by_name.remove(&name) {
            self.list(&name, &old, false);
            old.claim.map(|(claim, _)| self.set_aside.remove(&(claim, name.clone())));
        }
        let Some(volume) = volume else { return };
        match &volume.claim {
            Some((claim, _)) => drop(self.set_aside.insert((claim.clone(), name.clone()))),
            None if volume.available && !volume.deleting => self.list(&name, &volume, true),
            None => {}
        }
        self.by_name.insert(name, volume);
    }

    fn list(&mut self, name: &Text, volume: &Volume, is_free: bool) {
        let label = volume.nodes.as_ref().and_then(NodeSelector::only_label);
        let listing = Listing {
            label: label.map(|(key, value)| (key.clone(), value.clone())),
            class: volume.qualities.storage_class_name.clone(),
            size: volume.size,
            name: name.clone(),
        };
        let has_changed = if is_free { self.free.insert(listing) } else { self.free.remove(&listing) };
        if let Some((key, _)) = label.filter(|_| has_changed) {
            self.pinning_keys.add(key.clone(), if is_free { 1 } else { -1 });
        }
    }

    fn break_promise_of(&mut self, volume: &Text) {
        if let Some(claim) = self.promised_to.remove(volume) {
            self.set_aside.remove(&(claim, volume.clone()));
        }
    }

    /// The volume that names an unbound claim, or has been promised to it.
    pub(super) fn set_aside_for(&self, key: &Key, claim: &Claim) -> Option<(&Text, &Volume)> {
        let named = self.set_aside.range((key.clone(), Text::default())..).take_while(|it| it.0 == *key);
        named.filter_map(|it| self.by_name.get_key_value(&it.1)).find(|(_, volume)| {
            volume.claim.as_ref().is_none_or(|(_, uid)| uid.is_empty() || *uid == claim.uid)
                && volume.qualities.storage_class_name == claim.qualities.storage_class_name
                && volume.qualities.are_like(&claim.qualities)
                && volume.size >= claim.size
                && !volume.deleting
        })
    }

    pub(super) fn selected_node<'a>(&'a self, key: &Key, claim: &'a Claim) -> Option<&'a Text> {
        claim.selected_node.as_ref().or_else(|| self.promised_nodes.get(key))
    }

    pub(super) fn promise(&mut self, steps: &[PreBindStep]) {
        for step in steps {
            match step {
                PreBindStep::ReserveVolume { volume, claim, .. } => {
                    self.promised_to.insert(volume.clone(), claim.clone());
                    self.set_aside.insert((claim.clone(), volume.clone()));
                }
                PreBindStep::Provision { claim, node, .. } => {
                    drop(self.promised_nodes.insert(claim.clone(), node.clone()));
                }
                PreBindStep::UseClaim(_) | PreBindStep::RecordClaim { .. } => {}
            }
        }
    }

    /// Takes back those of the promises that still stand.
    pub(super) fn retract(&mut self, steps: &[PreBindStep]) {
        for step in steps {
            match step {
                PreBindStep::ReserveVolume { volume, claim, .. }
                    if self.promised_to.get(volume) == Some(claim) =>
                {
                    self.break_promise_of(volume);
                }
                PreBindStep::Provision { claim, node, .. }
                    if self.promised_nodes.get(claim) == Some(node) =>
                {
                    self.promised_nodes.remove(claim);
                }
                _ => {}
            }
        }
    }

    /// How far the claims of a pod that is placed on `node` have come.
    pub fn readiness(&self, footprint: &Footprint, node: &Node) -> Readiness {
        let mut readiness = Readiness::Ready;
        for key in footprint.claims.iter().map(|it| &it.key) {
            let Some(claim) = self.claims.get(key).filter(|it| !it.deleting) else {
                return Readiness::Abandoned(key.clone());
            };
            let is_coming = || {
                claim.volume.is_some()
                    || self.selected_node(key, claim) == Some(&node.name)
                    || self.set_aside_for(key, claim).is_some()
            };
            // A new volume's own event may come after its claim's.
            match claim.volume.as_ref().filter(|_| claim.bound).and_then(|it| self.by_name.get(it)) {
                Some(volume)
                    if node.facts.as_ref().is_some_and(|facts| reaches(volume, &node.name, facts)) => {}
                None if is_coming() => readiness = Readiness::Pending(key.clone()),
                _ => return Readiness::Abandoned(key.clone()),
            }
        }
        readiness
    }
}
