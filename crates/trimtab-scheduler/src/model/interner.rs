//! Equal values kept once, under a small id, for as long as something uses them.

use std::{hash::Hash, sync::Arc};

use derive_more::{Deref, Index, IndexMut};
use foldhash::HashMap;

use super::ids::{Id, Table};

#[derive_where::derive_where(Default)]
#[derive(Clone, Deref, Index, IndexMut)]
pub struct Interner<I, K, V> {
    ids: HashMap<Arc<K>, I>,
    #[deref]
    #[index]
    #[index_mut]
    slots: Table<I, Slot<K, V>>,
}

#[derive(Clone)]
pub struct Slot<K, V> {
    pub key: Arc<K>,
    pub value: V,
    uses: usize,
}

impl<I: Id, K: Eq + Hash, V> Interner<I, K, V> {
    /// The id of `key` if it is there, which counts as one more use.
    pub fn reuse(&mut self, key: &K) -> Option<I> {
        let id = *self.ids.get(key)?;
        Some(self.retain(id))
    }

    pub fn retain(&mut self, id: I) -> I {
        self.slots[id].uses += 1;
        id
    }

    /// Adds a key that is not there, with one use.
    pub fn insert(&mut self, key: K, value: V) -> I {
        let key = Arc::new(key);
        let id = self.slots.insert(Slot { key: key.clone(), value, uses: 1 });
        self.ids.insert(key, id);
        id
    }

    /// Ends one use. After the last, it gives the entry back.
    pub fn release(&mut self, id: I) -> Option<Slot<K, V>> {
        self.slots[id].uses -= 1;
        (self.slots[id].uses == 0).then(|| {
            let slot = self.slots.remove(id);
            self.ids.remove(&slot.key);
            slot
        })
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (I, &mut Slot<K, V>)> {
        self.slots.iter_mut()
    }
}
