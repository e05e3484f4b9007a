//! The changes that one subscriber has not taken yet, merged for each key.
//!
//! It holds at most one record for each object that the subscriber knows or that now exists, plus
//! [`MAX_UNSEEN_DELETIONS`]. So a stalled subscriber holds up nobody, and its memory is bounded.

use std::{collections::VecDeque, sync::Arc};

use foldhash::HashMap;

use super::{Entry, store::Change};
use crate::Key;

/// How many objects that came and went unseen are still reported. Past that, the two events cancel.
const MAX_UNSEEN_DELETIONS: usize = 10_000;
/// A mailbox that a burst grew beyond this gives the memory back once it is empty.
const KEPT_CAPACITY: usize = 256;

/// The merged changes of one key that the subscriber has not received.
#[derive(Default)]
pub(super) struct Pending {
    /// The version that the subscriber last saw.
    pub(super) known: Option<Arc<Entry>>,
    /// The last version of an object that was removed.
    pub(super) gone: Option<Arc<Entry>>,
    pub(super) current: Option<Arc<Entry>>,
    pub(super) left_scope: bool,
    /// Whether it comes only from the initial list.
    pub(super) initial: bool,
}

impl Pending {
    fn is_unseen_deletion(&self) -> bool {
        self.known.is_none() && self.gone.is_some()
    }
}

#[derive(Default)]
pub(super) struct Mailbox {
    /// Keys whose events cancelled stay here until they are reached or swept.
    order: VecDeque<Key>,
    pending: HashMap<Key, Pending>,
    unseen_deletions: usize,
}

impl Mailbox {
    pub(super) fn post(&mut self, change: Change) {
        let (key, old, first) = match &change {
            Change::Put { old, new, initial } => (new.key.clone(), old.as_ref(), *initial),
            Change::Gone { old, .. } => (old.key.clone(), Some(old), false),
        };
        let pending = self.pending.entry(key.clone()).or_insert_with(|| {
            self.order.push_back(key.clone());
            Pending { known: old.cloned(), initial: true, ..Pending::default() }
        });
        pending.initial &= first;
        match change {
            Change::Put { new, .. } => pending.current = Some(new),
            // A second object of this name was created and deleted unseen, so one deletion is reported.
            Change::Gone { .. } if pending.gone.is_some() => pending.current = None,
            Change::Gone { .. }
                if pending.known.is_none() && self.unseen_deletions >= MAX_UNSEEN_DELETIONS =>
            {
                self.pending.remove(&key);
                self.sweep();
            }
            Change::Gone { last, left_scope, .. } => {
                (pending.gone, pending.current, pending.left_scope) = (Some(last), None, left_scope);
                self.unseen_deletions += usize::from(pending.is_unseen_deletion());
            }
        }
    }

    pub(super) fn take(&mut self) -> Option<Pending> {
        while let Some(key) = self.order.pop_front() {
            if let Some(pending) = self.pending.remove(&key) {
                self.unseen_deletions -= usize::from(pending.is_unseen_deletion());
                self.shrink();
                return Some(pending);
            }
        }
        if self.order.capacity() > KEPT_CAPACITY {
            *self = Self::default();
        }
        None
    }

    /// Gives memory back as a list drains, since its subscriber's own state grows meanwhile.
    fn shrink(&mut self) {
        if self.order.capacity() > KEPT_CAPACITY && self.order.len() < self.order.capacity() / 3 {
            self.order.shrink_to_fit();
            self.pending.shrink_to_fit();
        }
    }

    fn sweep(&mut self) {
        if self.order.len() > 2 * self.pending.len() {
            let mut kept = foldhash::HashSet::default();
            self.order.retain(|key| self.pending.contains_key(key) && kept.insert(key.clone()));
        }
    }
}

#[cfg(test)]
#[path = "mailbox_tests.rs"]
mod tests;
