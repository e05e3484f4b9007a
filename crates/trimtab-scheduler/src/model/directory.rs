//! Finding a pod by its key, in a table that stays small and quick to grow however many pods run.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use slab::Slab;
use trimtab::Key;

use super::{PodId, pods::Pod};

/// It holds each pod's hash and id. The key itself is in the pod, so growing the table reads no pod.
#[derive(Default)]
pub(super) struct Directory {
    table: HashTable<(u64, PodId)>,
    hasher: RandomState,
}

impl Directory {
    #[cfg(test)]
    pub fn sizes(&self) -> [(&'static str, usize); 1] {
        [("pod keys", self.table.len())]
    }

    pub fn find(&self, key: &Key, pods: &Slab<Pod>) -> Option<PodId> {
        let hash = self.hasher.hash_one(key);
        self.table.find(hash, |it| it.0 == hash && pods[it.1].key == *key).map(|it| it.1)
    }

    /// Adds a key that is not there.
    pub fn insert(&mut self, key: &Key, id: PodId) {
        let hash = self.hasher.hash_one(key);
        self.table.insert_unique(hash, (hash, id), |it| it.0);
    }

    pub fn remove(&mut self, key: &Key, id: PodId) {
        if let Ok(entry) = self.table.find_entry(self.hasher.hash_one(key), |it| it.1 == id) {
            entry.remove();
        }
    }
}
