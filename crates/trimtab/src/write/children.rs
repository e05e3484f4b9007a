//! Keeping the objects that one owner controls equal to a wanted set, with no write that is not needed.

use std::{collections::HashSet, marker::PhantomData, sync::Arc};

use serde::Serialize;
use serde_json::Value;

use super::{
    child_writes::{ChildKind, ChildWrites},
    owner::{Owner, controller},
    record::{Mark, Record},
};
use crate::{Informer, Key, Kind, Result, Writer, cluster::child_sets::Set};

/// Applies and prunes one set of an owner's children, all of one kind. Make it once, and keep it.
///
/// It repairs whatever a forced server-side apply would. It judges that from the cache, so a pass that changes
/// nothing sends nothing, even after a restart. Only a value that admission changes, such as an image that a webhook
/// points at a mirror, costs one apply that stores nothing in each process.
#[derive_where::derive_where(Clone)]
pub struct Children<T> {
    set: Arc<Set>,
    kind: ChildKind,
    name: String,
    adopts: bool,
    replaces: bool,
    view: PhantomData<fn(T)>,
}

impl<T: Serialize> Children<T> {
    /// `informer` must cover every child, and be one that the controller [`owns`](crate::Controller::owns).
    /// Its cache then also keeps `managedFields`, unseen by other readers, so one that has synced lists again.
    pub fn new(informer: &Informer<T>) -> Self {
        let kind = ChildKind::new(informer);
        let set = Set::register(kind.informer.clone());
        Self { set, kind, name: String::new(), adopts: false, replaces: false, view: PhantomData }
    }

    /// Records this name on its children, so that it knows them after a restart. Default: no name.
    ///
    /// Several sets of one kind never prune each other's children. But without names, a child that was dropped while
    /// the program was down goes only once each of them has been applied for its owner.
    #[must_use]
    pub fn named(mut self, name: &str) -> Self {
        name.clone_into(&mut self.name);
        self
    }

    /// Also takes over an object that has a wanted name and no controlling owner, and prunes the owner's objects that
    /// were made some other way. Default: the first is refused, and the others stay.
    /// Whoever can create an owner can then have such an object overwritten and deleted.
    #[must_use]
    pub fn adopting(mut self) -> Self {
        self.adopts = true;
        self
    }

    /// Deletes a child and makes it again, if the server refuses a change that it would accept in a new object.
    /// Default: that is an error, and the child stays as it is.
    #[must_use]
    pub fn replacing_when_immutable(mut self) -> Self {
        self.replaces = true;
        self
    }

    /// Makes `wanted` exactly the children of `owner` in this set: it applies those that differ, then deletes those
    /// that are no longer wanted. A child with no namespace gets the owner's.
    ///
    /// It refuses an object that exists and is not this owner's child, and a child outside the owner's namespace,
    /// where the garbage collector would delete it.
    pub async fn apply<O: Kind>(
        &self,
        through: &Writer,
        owner: &O,
        wanted: impl IntoIterator<Item = T>,
    ) -> Result<()> {
        let Some(owner) = Owner::of(owner) else {
            let writes =
                through.on(self.set.informer.cluster()).of_type::<()>(self.set.informer.resource().clone());
            return Err(writes.invalid(
                "apply",
                &Key::of(owner),
                "the owner has no uid, so it was not read from the server",
            ));
        };
        let mut writes = self.kind.writes(through, &owner);
        (writes.adopts, writes.replaces) = (self.adopts, self.replaces);
        let intents = wanted
            .into_iter()
            .map(|child| self.intent(&writes, &owner, &child))
            .collect::<Result<Vec<_>>>()?;
        let keys = intents.iter().map(|(key, _)| key.clone()).collect();
        self.set.claim(&owner.reference, &keys);
        for (key, intent) in &intents {
            writes.apply(key, intent).await?;
        }
        self.prune(&writes, &owner, &keys).await?;
        self.set.keep_only(&owner.reference, keys);
        Ok(())
    }

    /// A child as it is applied: in its namespace, with its owner and its record.
    fn intent(
        &self,
        ChildWrites { writes, .. }: &ChildWrites<'_>,
        owner: &Owner,
        child: &T,
    ) -> Result<(Key, Value)> {
        let (given, mut intent) = writes.intent(child)?;
        let namespace =
            given.namespace().or(owner.key.namespace()).filter(|_| writes.resource.is_namespaced());
        let key = Key::new(namespace.unwrap_or_default(), given.name());
        if !owner.can_own(&key) {
            let (kind, name) = (&owner.reference.kind, owner.key.name());
            return Err(writes.invalid(
                "apply",
                &given,
                format!("it is outside the namespace of its owner, {kind} {name}"),
            ));
        }
        let record =
            Record { manager: writes.manager().to_owned(), set: self.name.clone(), ..Record::default() };
        owner.mark(&key, &mut intent, writes.resource.is_secret(), record, true);
        Ok((key, intent))
    }

    async fn prune(
        &self,
        pass: &ChildWrites<'_>,
        Owner { reference: owner, key, .. }: &Owner,
        wanted: &HashSet<Key>,
    ) -> Result<()> {
        let controlled = match key.namespace() {
            Some(namespace) => self.set.by_owner.get_in(namespace, &owner.uid).await?,
            None => self.set.by_owner.get(&owner.uid).await?,
        };
        for child in controlled.iter().filter(|child| !child.is_deleting() && !wanted.contains(child.key())) {
            let metadata: Value = child.metadata_as()?;
            let is_ours = match Mark::of(&metadata) {
                Mark::Child(Record { manager, .. })
                    if manager != pass.writes.manager() && !pass.earlier_managers.contains(&manager) =>
                {
                    false
                }
                Mark::Child(record) if !record.set.is_empty() => record.set == self.name,
                Mark::None if !self.adopts => false,
                _ => self.set.may_prune(owner, child.key()),
            };
            if is_ours && controller(&metadata).is_some_and(|it| it.uid == owner.uid) {
                pass.writes.delete(child).await?;
            }
        }
        Ok(())
    }
}
