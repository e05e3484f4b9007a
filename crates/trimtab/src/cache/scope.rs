//! Which namespaces are watched, as a value that may change while running.

use std::{collections::BTreeSet, sync::Arc};

use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::Handle;
use crate::Error;

/// What one watch covers: a namespace, or the whole cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Partition(Arc<str>);

impl Partition {
    /// The name of the cluster-wide partition.
    pub(super) const ALL: &str = "";

    pub(crate) fn namespace(&self) -> Option<&str> {
        Some(&*self.0).filter(|name| *name != Self::ALL)
    }

    pub(crate) fn covers(&self, namespace: Option<&str>) -> bool {
        self.namespace().is_none() || self.namespace() == namespace
    }

    pub(super) fn all() -> Self {
        Self(Self::ALL.into())
    }
}

impl std::borrow::Borrow<str> for Partition {
    fn borrow(&self) -> &str {
        &self.0
    }
}

/// The parts to watch, or `None` while a selector's namespaces are still being listed.
pub(crate) type Parts = Option<BTreeSet<Partition>>;

pub(crate) fn parts_of(namespaces: impl IntoIterator<Item = impl AsRef<str>>) -> BTreeSet<Partition> {
    let parts = namespaces.into_iter().map(|name| Partition(name.as_ref().into()));
    parts.filter(|part| part.namespace().is_some()).collect()
}

/// A set of namespaces that informers follow. Clones share the set.
///
/// Each namespace has its own watch, so permissions are needed only there, and failures are isolated.
#[derive(Clone, derive_more::Debug)]
#[debug("Scope({:?})", *parts.borrow())]
pub struct Scope {
    pub(crate) parts: watch::Sender<Parts>,
    pub(crate) follower: Option<Arc<(Handle, AbortOnDropHandle<()>)>>,
}

impl Scope {
    /// Every namespace, with one watch for the whole cluster.
    pub fn all() -> Self {
        Self { parts: watch::Sender::new(Some([Partition::all()].into())), follower: None }
    }

    /// These namespaces, which need not exist yet. With none, nothing is watched.
    pub fn namespaces(names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self { parts: watch::Sender::new(Some(parts_of(names))), follower: None }
    }

    /// Watches these namespaces from now on. A labelled scope overrides it at its next change.
    pub fn set_namespaces(&self, names: impl IntoIterator<Item = impl AsRef<str>>) {
        self.parts.send_replace(Some(parts_of(names)));
    }

    /// Watches every namespace from now on.
    pub fn set_all(&self) {
        self.parts.send_replace(Some([Partition::all()].into()));
    }

    /// Whether this namespace is in the scope now.
    pub fn contains(&self, namespace: &str) -> bool {
        self.parts
            .borrow()
            .as_ref()
            .is_some_and(|parts| parts.contains(Partition::ALL) || parts.contains(namespace))
    }
}

/// The namespaces of a selection.
#[derive(Clone, Debug)]
pub(crate) enum WatchScope {
    All,
    One(Arc<str>),
    Scope(Scope),
}

impl WatchScope {
    pub(crate) fn parts(&self) -> Parts {
        match self {
            Self::All => Some([Partition::all()].into()),
            Self::One(namespace) => Some(parts_of([namespace])),
            Self::Scope(scope) => scope.parts.borrow().clone(),
        }
    }

    pub(crate) fn changes(&self) -> Option<watch::Receiver<Parts>> {
        if let Self::Scope(scope) = self { Some(scope.parts.subscribe()) } else { None }
    }

    /// Why the namespaces are not known, if a selector's own watch is failing.
    pub(super) fn error(&self) -> Option<Error> {
        let Self::Scope(Scope { follower: Some(follower), .. }) = self else { return None };
        follower.0.error()
    }
}

impl PartialEq for WatchScope {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::All, Self::All) => true,
            (Self::One(ours), Self::One(theirs)) => ours == theirs,
            (Self::Scope(ours), Self::Scope(theirs)) => ours.parts.same_channel(&theirs.parts),
            _ => false,
        }
    }
}
