//! Which owners have read which objects, so that a change to one runs them again.

use std::collections::BTreeSet;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::{Cached, Failure, Informer, Key, ResourceType};

/// The index of a kind among the informers, and an object's key.
pub(super) type Read = (usize, Key);

pub(super) struct References {
    informers: Vec<Informer<()>>,
    links: Mutex<Links>,
}

#[derive(Default)]
struct Links {
    readers: HashMap<Read, BTreeSet<Key>>,
    /// Each with whether the present run has read it.
    reads: HashMap<Key, HashMap<Read, bool>>,
}

impl References {
    pub(super) fn new(informers: Vec<Informer<()>>) -> Self {
        Self { informers, links: Mutex::default() }
    }

    /// The owners that have read an object, or found it missing.
    pub(super) fn of(&self, kind: usize, key: &Key) -> Vec<Key> {
        self.links.lock().readers.get(&(kind, key.clone())).into_iter().flatten().cloned().collect()
    }

    /// The link is made first, so that no change after the read is missed.
    pub(super) fn read(
        &self,
        owner: &Key,
        resource: &ResourceType,
        key: &Key,
    ) -> Result<Option<Cached<()>>, Failure> {
        let undeclared = || {
            Failure::terminal(format!(
                "the plan reads {resource}; add `references::<{}>()` to the operator",
                resource.api().kind
            ))
        };
        let kind = self.informers.iter().position(|it| it.resource() == resource).ok_or_else(undeclared)?;
        let mut links = self.links.lock();
        links.readers.entry((kind, key.clone())).or_default().insert(owner.clone());
        links.reads.entry(owner.clone()).or_default().insert((kind, key.clone()), true);
        drop(links);
        Ok(self.informers[kind].peek(key)?)
    }

    /// Ends a run of `owner`, and forgets what that run did not read.
    pub(super) fn end_run(&self, owner: &Key) {
        let Links { readers, reads } = &mut *self.links.lock();
        let Some(own) = reads.get_mut(owner) else { return };
        own.retain(|read, is_fresh| {
            if !*is_fresh && readers.get_mut(read).is_some_and(|all| all.remove(owner) && all.is_empty()) {
                readers.remove(read);
            }
            std::mem::take(is_fresh)
        });
        if own.is_empty() {
            reads.remove(owner);
        }
    }
}
