//! The objects of one cache and their indexes, as plain data: versions go in, changes come out.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::{
    Entry, Partition,
    key_set::{KeySet, is_sparse},
};
use crate::Key;

/// Names an index. Ids count up and are never reused.
pub(crate) type IndexId = u32;

/// An object's value in one index. `None` if the index could not decode it.
pub(crate) type IndexEntry = (IndexId, Option<Arc<str>>);

#[derive(Clone)]
pub(crate) struct Slot {
    pub(crate) entry: Arc<Entry>,
    pub(super) indexed: Box<[IndexEntry]>,
}

/// One change, as subscribers are told of it.
#[derive(Clone)]
pub(super) enum Change {
    Put { old: Option<Arc<Entry>>, new: Arc<Entry>, initial: bool },
    Gone { old: Arc<Entry>, last: Arc<Entry>, left_scope: bool },
}

#[derive(Default)]
struct Table {
    by_value: HashMap<Arc<str>, KeySet>,
    /// These may belong under any value, so every lookup returns them.
    unreadable: KeySet,
}

#[derive(Default)]
struct Tables(HashMap<IndexId, Table>);

impl Tables {
    fn insert(&mut self, key: &Key, indexed: &mut [IndexEntry]) {
        for (id, value) in indexed {
            let Some(table) = self.0.get_mut(id) else { continue };
            let keys = match value {
                None => &mut table.unreadable,
                Some(value) => {
                    let found = table.by_value.entry(value.clone());
                    // All objects under a value share one copy of it.
                    *value = found.key().clone();
                    found.or_default()
                }
            };
            keys.insert(key);
        }
    }

    fn remove(&mut self, key: &Key, indexed: &[IndexEntry]) {
        for (id, value) in indexed {
            let Some(table) = self.0.get_mut(id) else { continue };
            match value {
                None => table.unreadable.remove(key),
                Some(value) => {
                    let Some(keys) = table.by_value.get_mut(value) else { continue };
                    keys.remove(key);
                    if matches!(keys, KeySet::Empty) {
                        table.by_value.remove(value);
                        if is_sparse(table.by_value.len(), table.by_value.capacity()) {
                            table.by_value.shrink_to(table.by_value.len() * 2);
                        }
                    }
                }
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct Store {
    /// By namespace, which is empty for cluster-scoped objects.
    objects: HashMap<Box<str>, HashMap<Key, Slot>>,
    tables: Tables,
}

impl Store {
    pub(crate) fn get(&self, key: &Key) -> Option<&Slot> {
        self.objects.get(key.namespace().unwrap_or_default())?.get(key)
    }

    pub(super) fn len(&self) -> usize {
        self.objects.values().map(HashMap::len).sum()
    }

    pub(crate) fn entries(&self, namespace: Option<&str>) -> impl Iterator<Item = &Arc<Entry>> {
        let one = namespace.and_then(|namespace| self.objects.get(namespace));
        let all = namespace.is_none().then(|| self.objects.values()).into_iter().flatten();
        one.into_iter().chain(all).flat_map(HashMap::values).map(|slot| &slot.entry)
    }

    pub(super) fn lookup(&self, index: IndexId, value: &str) -> Vec<Arc<Entry>> {
        let Some(table) = self.tables.0.get(&index) else { return Vec::new() };
        let keys = table.by_value.get(value).into_iter().chain([&table.unreadable]).flat_map(KeySet::iter);
        keys.filter_map(|key| Some(self.get(key)?.entry.clone())).collect()
    }

    pub(super) fn put(&mut self, mut slot: Slot, initial: bool, emit: &mut impl FnMut(Change)) {
        let new = slot.entry.clone();
        let namespace = new.key.namespace().unwrap_or_default();
        let objects = match self.objects.get_mut(namespace) {
            Some(objects) => objects,
            None => self.objects.entry(namespace.into()).or_default(),
        };
        let old = if let Some(stored) = objects.get_mut(&new.key) {
            // Most changes leave the index values alone.
            if stored.indexed != slot.indexed {
                self.tables.remove(&new.key, &stored.indexed);
                self.tables.insert(&new.key, &mut slot.indexed);
                stored.indexed = slot.indexed;
            }
            Some(std::mem::replace(&mut stored.entry, slot.entry))
        } else {
            self.tables.insert(&new.key, &mut slot.indexed);
            objects.insert(new.key.clone(), slot);
            None
        };
        match old {
            Some(old) if Arc::ptr_eq(&old, &new) => {}
            Some(old) if old.uid() != new.uid() => {
                emit(Change::Gone { last: old.clone(), old, left_scope: false });
                emit(Change::Put { old: None, new, initial });
            }
            old => emit(Change::Put { old, new, initial }),
        }
    }

    /// Removes an object, whose final state is `last` if the server sent it.
    pub(super) fn remove(
        &mut self,
        key: &Key,
        last: Option<Arc<Entry>>,
        left_scope: bool,
        emit: &mut impl FnMut(Change),
    ) {
        let namespace = key.namespace().unwrap_or_default();
        let Some(objects) = self.objects.get_mut(namespace) else { return };
        let Some(Slot { entry: old, indexed }) = objects.remove(key) else { return };
        if objects.is_empty() {
            self.objects.remove(namespace);
        } else if is_sparse(objects.len(), objects.capacity()) {
            objects.shrink_to(objects.len() * 2);
        }
        self.tables.remove(key, &indexed);
        emit(Change::Gone { last: last.unwrap_or_else(|| old.clone()), old, left_scope });
    }

    /// Makes `part` hold exactly `listed`.
    pub(super) fn replace(
        &mut self,
        part: &Partition,
        listed: Vec<Slot>,
        initial: bool,
        emit: &mut impl FnMut(Change),
    ) {
        let mut missing: HashSet<Key> =
            self.entries(part.namespace()).map(|entry| entry.key.clone()).collect();
        for slot in &listed {
            missing.remove(&slot.entry.key);
        }
        for key in missing {
            self.remove(&key, None, false, emit);
        }
        for slot in listed {
            self.put(slot, initial, emit);
        }
    }

    /// Forgets the objects of a part that is no longer watched.
    pub(super) fn evict(&mut self, part: &Partition, emit: &mut impl FnMut(Change)) {
        let keys: Vec<Key> = self.entries(part.namespace()).map(|entry| entry.key.clone()).collect();
        for key in keys {
            self.remove(&key, None, true, emit);
        }
    }

    /// Adds an index, given the entries of each stored object.
    pub(super) fn add_index(&mut self, id: IndexId, added: Vec<(Key, Vec<IndexEntry>)>) {
        self.tables.0.insert(id, Table::default());
        for (key, mut indexed) in added {
            if let Some(slot) =
                self.objects.get_mut(key.namespace().unwrap_or_default()).and_then(|it| it.get_mut(&key))
            {
                self.tables.insert(&key, &mut indexed);
                indexed.extend(slot.indexed.iter().filter(|(id, _)| self.tables.0.contains_key(id)).cloned());
                slot.indexed = indexed.into();
            }
        }
    }

    pub(super) fn remove_index(&mut self, id: IndexId) {
        self.tables.0.remove(&id);
    }
}
