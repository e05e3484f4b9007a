//! Objects that each concern one node, found by their own key or by the node's name.

use std::collections::BTreeMap;

use foldhash::HashMap;
use trimtab::Key;

use crate::facts::Text;

#[derive(Clone)]
#[derive_where::derive_where(Default)]
pub struct ByNode<T> {
    pub(super) objects: HashMap<Text, BTreeMap<Key, T>>,
    pub(super) nodes: HashMap<Key, Text>,
}

impl<T> ByNode<T> {
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    pub fn on(&self, node: &str) -> Option<impl Iterator<Item = &T> + Clone> {
        self.objects.get(node).map(BTreeMap::values)
    }

    /// Adds an object whose key is not there, and returns its node.
    pub fn insert(&mut self, key: Key, node: Text, object: T) -> Text {
        self.nodes.insert(key.clone(), node.clone());
        self.objects.entry(node.clone()).or_default().insert(key, object);
        node
    }

    pub fn remove(&mut self, key: &Key) -> Option<(Text, T)> {
        // Every pod's event comes here, and an empty table spares it the hash.
        let node = if self.is_empty() { None } else { self.nodes.remove(key) }?;
        let others = self.objects.get_mut(&node)?;
        let object = others.remove(key)?;
        if others.is_empty() {
            self.objects.remove(&node);
        }
        Some((node, object))
    }
}
