//! Keeps the [`Children`](crate::Children) of one resource in one process from pruning each other's objects.
//!
//! A set without a name has no identity that outlasts the process: the order in which a program makes its sets changes
//! with its code. So sets tell each other what they want, and a child that no set has wanted since the start is
//! pruned only when every set that might want it has been applied for its owner.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Weak},
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use parking_lot::Mutex;
use serde::Deserialize;

use crate::{ErrorKind, Index, Informer, Key, cache::MetadataView};

/// How many owners a set remembers before it first looks for those that have no children left.
const FIRST_SWEEP: usize = 1024;

pub(super) type Sets = Mutex<Vec<Weak<Set>>>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Owners {
    owner_references: Option<Vec<OwnerReference>>,
}

impl Owners {
    pub(crate) fn controller(self) -> Option<OwnerReference> {
        self.owner_references?.into_iter().find(|owner| owner.controller == Some(true))
    }
}

pub(crate) struct Set {
    pub(crate) informer: Informer<()>,
    /// By the uid of the controlling owner.
    pub(crate) by_owner: Index<MetadataView<Owners>>,
    claims: Mutex<Claims>,
}

#[derive(Default)]
struct Claims {
    owner_kinds: HashSet<String>,
    /// By the owner's uid, the children that it wants or has yet to prune. Kept only while there are other sets.
    children: HashMap<String, HashSet<Key>>,
    after_last_sweep: usize,
}

impl Set {
    pub(crate) fn register(informer: Informer<()>) -> Arc<Self> {
        let owner_uid = |child: MetadataView<Owners>| child.metadata.controller().map(|owner| owner.uid);
        let by_owner = informer.view().index(owner_uid);
        let set = Arc::new(Self { informer, by_owner, claims: Mutex::default() });
        let mut sets = set.informer.cluster().0.child_sets.lock();
        sets.retain(|other| other.strong_count() > 0);
        sets.push(Arc::downgrade(&set));
        drop(sets);
        set
    }

    fn siblings(&self) -> Vec<Arc<Self>> {
        let mut all: Vec<_> =
            self.informer.cluster().0.child_sets.lock().iter().filter_map(Weak::upgrade).collect();
        let resource = self.informer.resource().name();
        all.retain(|other| {
            !std::ptr::eq(self, &raw const **other) && other.informer.resource().name() == resource
        });
        all
    }

    /// Claims `wanted`, before any of them is written.
    pub(crate) fn claim(&self, owner: &OwnerReference, wanted: &HashSet<Key>) {
        let is_alone = self.siblings().is_empty();
        let mut claims = self.claims.lock();
        if !claims.owner_kinds.contains(&owner.kind) {
            claims.owner_kinds.insert(owner.kind.clone());
        }
        if is_alone {
            return claims.children.clear();
        }
        if claims.children.len() >= FIRST_SWEEP.max(2 * claims.after_last_sweep) {
            claims.children.retain(|uid, _| !self.by_owner.peek(uid).is_empty());
            claims.after_last_sweep = claims.children.len();
        }
        claims.children.entry(owner.uid.clone()).or_default().extend(wanted.iter().cloned());
    }

    /// Gives up the claims on what has been pruned.
    pub(crate) fn keep_only(&self, owner: &OwnerReference, wanted: HashSet<Key>) {
        if let Some(children) = self.claims.lock().children.get_mut(&owner.uid) {
            *children = wanted;
        }
    }

    /// Whether this set may prune a child that it does not want, and that names no set.
    pub(crate) fn may_prune(&self, owner: &OwnerReference, child: &Key) -> bool {
        let was_ours = self.claims(owner, child) == Some(true);
        self.siblings().iter().all(|other| match other.claims(owner, child) {
            Some(claimed) => !claimed,
            None => was_ours || !other.might_want(owner, child),
        })
    }

    /// `None` until it has been applied for this owner.
    fn claims(&self, owner: &OwnerReference, child: &Key) -> Option<bool> {
        Some(self.claims.lock().children.get(&owner.uid)?.contains(child))
    }

    fn might_want(&self, owner: &OwnerReference, child: &Key) -> bool {
        let is_covered = match self.informer.peek(child) {
            Ok(found) => found.is_some(),
            Err(error) => !matches!(error.kind(), ErrorKind::OutOfScope),
        };
        let kinds = &self.claims.lock().owner_kinds;
        is_covered && (kinds.is_empty() || kinds.contains(&owner.kind))
    }
}
