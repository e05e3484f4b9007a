//! The cache that watch tasks write and informers read: the locks around its parts, and every change to it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use parking_lot::{Mutex, RwLock};
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};
use trimtab_wire::Packer;

use super::{
    Entry, ManagedFields, Origin, Partition, Pretend, Query, Slot, Wait, WatchScope,
    barrier::Barriers,
    events::Subscriber,
    health::{Health, is_throttled},
    index::Indexer,
    store::{Change, IndexId, Store},
    version_number,
};
use crate::{Error, ErrorKind, Key, client::ApiClient};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Command {
    Relist,
    /// Reconnect, and make sure that nothing is missing.
    CatchUp,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Commands {
    pub(crate) relists: u64,
    last_catch_up: Option<Instant>,
}

pub(crate) struct Cache {
    pub(crate) api: ApiClient,
    pub(crate) query: Query,
    pub(crate) scope: WatchScope,
    /// Orders the writers, so that index functions run without blocking any reader. Taken before `state`.
    ingest: Mutex<Ingest>,
    pub(super) state: RwLock<State>,
    /// Wakes readers that wait for a sync, an error or a barrier.
    pub(super) changed: Notify,
    commands: watch::Sender<Commands>,
    managed_fields: Mutex<ManagedFields>,
}

struct Ingest {
    packer: Packer,
    scratch: Vec<u8>,
    indexers: Vec<(IndexId, Indexer)>,
    next_index: IndexId,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) store: Store,
    /// `None` until the scope is known.
    pub(super) parts: Option<BTreeMap<Partition, Health>>,
    pub(super) barriers: Barriers,
    pub(super) pretend: Option<Pretend>,
    pub(super) stopped: bool,
    pub(super) relists: u64,
    subscribers: Vec<Arc<Subscriber>>,
}

pub(crate) struct Prepared {
    slot: Slot,
    /// Indexes from this one on were added after it was prepared.
    next_index: IndexId,
}

impl Prepared {
    pub(crate) fn version(&self) -> &str {
        self.slot.entry.version()
    }
}

impl Ingest {
    fn finish(&self, Prepared { mut slot, next_index }: Prepared) -> Slot {
        if next_index < self.next_index {
            let mut indexed = slot.indexed.into_vec();
            for (id, indexer) in self.indexers.iter().filter(|(id, _)| *id >= next_index) {
                indexer.index_packed(*id, &slot.entry, &mut indexed);
            }
            slot.indexed = indexed.into();
        }
        slot
    }
}

impl State {
    pub(super) fn covering(&self, namespace: Option<&str>) -> Option<&Health> {
        let parts = self.parts.as_ref()?;
        parts.get(Partition::ALL).or_else(|| parts.get(namespace?))
    }

    /// `None` if the part has left the scope while its task was still running.
    pub(super) fn health(&mut self, part: &Partition) -> Option<&mut Health> {
        self.parts.as_mut()?.get_mut(part)
    }

    fn change(&mut self, change: impl FnOnce(&mut Store, &mut dyn FnMut(Change))) {
        let subscribers = &self.subscribers;
        change(&mut self.store, &mut |change| {
            for subscriber in subscribers {
                subscriber.mailbox.lock().post(change.clone());
            }
        });
        for subscriber in subscribers {
            subscriber.posted.wake();
        }
    }

    fn release(&mut self, key: &Key) -> bool {
        let progress = self.covering(key.namespace()).and_then(|health| health.progress);
        self.barriers.release(key, self.store.get(key).map(|slot| &*slot.entry), progress)
    }

    pub(super) fn release_all(&mut self) {
        for key in self.barriers.keys() {
            self.release(&key);
        }
    }

    /// On overflow, collapses the barriers of the partition that is furthest behind. Returns whether it did.
    fn make_room(&mut self, now: Instant) -> bool {
        let Some(oldest) = self.barriers.overflowing() else { return false };
        let mut parts = self.parts.iter().flat_map(BTreeMap::keys);
        let Some(part) = parts.find(|part| part.covers(oldest.namespace())) else { return false };
        self.barriers.collapse(part, now);
        true
    }

    /// Records an event or a bookmark, and tells whether the part is still watched.
    fn record_progress(&mut self, part: &Partition, version: &str, is_current: bool) -> bool {
        let Some(health) = self.health(part) else { return false };
        health.progress = version_number(version).or(health.progress);
        health.error = None;
        if is_current {
            health.current_at = Some(Instant::now());
        }
        true
    }
}

impl Cache {
    pub(crate) fn new(
        api: ApiClient,
        query: Query,
        scope: WatchScope,
        managed_fields: ManagedFields,
    ) -> Self {
        let ingest =
            Ingest { packer: query.packer(), scratch: Vec::new(), indexers: Vec::new(), next_index: 0 };
        Self {
            api,
            query,
            scope,
            ingest: Mutex::new(ingest),
            state: RwLock::default(),
            changed: Notify::new(),
            commands: watch::Sender::default(),
            managed_fields: Mutex::new(managed_fields),
        }
    }

    pub(super) fn update(&self, update: impl FnOnce(&mut State)) {
        update(&mut self.state.write());
        self.changed.notify_waiters();
    }

    pub(crate) fn command(&self, command: Command) {
        self.commands.send_modify(|commands| match command {
            Command::Relist => commands.relists += 1,
            Command::CatchUp => commands.last_catch_up = Some(Instant::now()),
        });
    }

    pub(super) fn last_catch_up(&self) -> Option<Instant> {
        self.commands.borrow().last_catch_up
    }

    pub(crate) fn commands(&self) -> watch::Receiver<Commands> {
        self.commands.subscribe()
    }

    pub(crate) fn managed_fields(&self) -> ManagedFields {
        *self.managed_fields.lock()
    }

    pub(crate) fn keep_managed_fields(&self, needed: ManagedFields) {
        let mut kept = self.managed_fields.lock();
        if needed > *kept {
            *kept = needed;
            self.command(Command::Relist);
        }
    }

    /// Packs and indexes an object. A relist reuses unchanged entries, so it costs no memory and emits no event.
    pub(crate) fn prepare(
        &self,
        origin: &Arc<Origin>,
        wire: &[u8],
        in_list: bool,
    ) -> Result<Prepared, ErrorKind> {
        let Ingest { packer, scratch, indexers, next_index } = &mut *self.ingest.lock();
        let stored = origin.normalize(wire, scratch)?;
        let header = &stored.header;
        let mut key = Key::new(&header.namespace, &header.name);
        if let Some(slot) = self.state.read().store.get(&key) {
            if in_list
                && !header.resource_version.is_empty()
                && (slot.entry.uid(), slot.entry.version()) == (&header.uid, &header.resource_version)
                && Arc::ptr_eq(&slot.entry.origin, origin)
            {
                return Ok(Prepared { slot: slot.clone(), next_index: *next_index });
            }
            // The store, the indexes and the queues share one allocation of the key.
            key = slot.entry.key.clone();
        }
        let entry = Entry::new(origin, key, &stored, packer);
        let mut indexed = Vec::with_capacity(indexers.len());
        for (id, indexer) in indexers {
            indexer.index(*id, &entry, stored.object, &mut indexed);
        }
        Ok(Prepared { slot: Slot { entry, indexed: indexed.into() }, next_index: *next_index })
    }

    /// Publishes, in one step, a complete list that was asked for at `sent`.
    pub(crate) fn replace(
        &self,
        part: &Partition,
        listed: Vec<Prepared>,
        version: &str,
        sent: Instant,
        managed_fields: ManagedFields,
    ) {
        let ingest = self.ingest.lock();
        let listed = listed.into_iter().map(|object| ingest.finish(object)).collect();
        self.update(|state| {
            let Some(health) = state.health(part) else { return };
            let (initial, progress) = (!health.listed, version_number(version));
            *health = Health { listed: true, managed_fields, progress, ..Health::default() };
            health.confirm(sent);
            state.relists += u64::from(!initial);
            state.change(|store, mut emit| store.replace(part, listed, initial, &mut emit));
            // The list is consistent, so it holds every earlier write that a restore has not undone.
            state.barriers.forget(|namespace, _| progress.is_none() || part.covers(namespace), sent);
            state.release_all();
        });
    }

    pub(crate) fn apply(&self, part: &Partition, object: Prepared, deleted: bool, is_current: bool) {
        let ingest = self.ingest.lock();
        let slot = ingest.finish(object);
        let entry = slot.entry.clone();
        let mut state = self.state.write();
        if !state.record_progress(part, entry.version(), is_current) {
            return;
        }
        state.change(|store, mut emit| {
            if deleted {
                store.remove(&entry.key, Some(slot.entry), false, &mut emit);
            } else {
                store.put(slot, false, &mut emit);
            }
        });
        if !state.barriers.is_empty() && state.release(&entry.key) {
            drop(state);
            self.changed.notify_waiters();
        }
    }

    /// Applies a bookmark.
    pub(crate) fn advance(&self, part: &Partition, version: &str, is_current: bool) {
        self.update(|state| {
            state.record_progress(part, version, is_current);
            state.release_all();
        });
    }

    /// Whether `error`, as this watch's next, is to be expected of a healthy server.
    fn is_routine(&self, part: &Partition, error: &Error) -> bool {
        let is_first = |health: &Health| !health.error.as_ref().is_some_and(is_throttled);
        is_throttled(error) && self.state.read().covering(part.namespace()).is_some_and(is_first)
    }

    pub(crate) fn failed(&self, part: &Partition, error: Error) {
        if self.is_routine(part, &error) {
            tracing::debug!(%error, "a watch was throttled");
        } else {
            tracing::warn!(%error, "a watch failed and will be retried");
        }
        self.update(|state| {
            if let Some(health) = state.health(part) {
                health.error = Some(error);
                // Reads fail until the first list, which includes these writes. An optional informer of an absent
                // resource does serve reads, so it keeps its barriers.
                if !health.listed && !health.absent {
                    state.barriers.forget(|namespace, _| part.covers(namespace), Instant::now());
                }
            }
        });
    }

    /// Whether the server has said, since the part's last list, that it does not serve the resource.
    pub(crate) fn is_absent(&self, part: &Partition) -> bool {
        self.state.read().covering(part.namespace()).is_some_and(|health| health.absent)
    }

    /// Records that the server, asked at `sent`, does not serve the resource, which then has no objects.
    pub(crate) fn absent(&self, part: &Partition, error: Error, sent: Instant) {
        let now = Instant::now();
        self.update(|state| {
            let Some(health) = state.health(part) else { return };
            if !health.absent {
                tracing::info!(cluster = self.api.name(), resource = %self.query.resource, "the resource is not served");
            }
            *health = Health { absent: true, error: Some(error), ..Health::default() };
            health.confirm(now);
            state.change(|store, mut emit| store.replace(part, Vec::new(), false, &mut emit));
            // The resource may have arrived since, and been written to.
            state.barriers.forget(|namespace, _| part.covers(namespace), sent);
            state.release_all();
        });
    }

    pub(crate) fn set_parts(&self, wanted: &BTreeSet<Partition>) {
        self.update(|state| {
            let mut before = state.parts.take().unwrap_or_default();
            state.parts = Some(
                wanted.iter().map(|part| (part.clone(), before.remove(part).unwrap_or_default())).collect(),
            );
            for part in before.keys() {
                state.change(|store, mut emit| store.evict(part, &mut emit));
                state.barriers.forget(|namespace, _| part.covers(namespace), Instant::now());
            }
        });
    }

    /// Makes reads wait until the watch has delivered this write.
    pub(crate) fn expect(&self, key: &Key, wait: Wait) {
        let mut state = self.state.write();
        if state.covering(key.namespace()).is_some_and(|health| !health.listed || health.progress.is_some()) {
            let now = Instant::now();
            let unconfirmed = state.make_room(now) || wait == Wait::Confirmed;
            state.barriers.add(key, wait, now);
            state.release(key);
            if unconfirmed {
                self.command(Command::CatchUp);
            }
        }
    }

    pub(super) fn add_index(&self, indexer: Indexer) -> IndexId {
        let mut ingest = self.ingest.lock();
        let id = ingest.next_index;
        let entries: Vec<_> = self.state.read().store.entries(None).cloned().collect();
        let index = |entry: Arc<Entry>| {
            let mut values = Vec::new();
            indexer.index_packed(id, &entry, &mut values);
            (entry.key.clone(), values)
        };
        let added = entries.into_iter().map(index).collect();
        self.state.write().store.add_index(id, added);
        ingest.indexers.push((id, indexer));
        ingest.next_index += 1;
        id
    }

    pub(super) fn remove_index(&self, id: IndexId) {
        // The function may own other indexes, so it is dropped outside the lock.
        let _removed: Vec<_> =
            self.ingest.lock().indexers.extract_if(.., |(other, _)| *other == id).collect();
        self.state.write().store.remove_index(id);
    }

    pub(super) fn subscribe(&self) -> Arc<Subscriber> {
        let subscriber = Arc::new(Subscriber::default());
        let mut state = self.state.write();
        for entry in state.store.entries(None) {
            subscriber.mailbox.lock().post(Change::Put { old: None, new: entry.clone(), initial: true });
        }
        state.subscribers.push(subscriber.clone());
        subscriber
    }

    pub(super) fn unsubscribe(&self, subscriber: &Arc<Subscriber>) {
        self.state.write().subscribers.retain(|other| !Arc::ptr_eq(other, subscriber));
    }

    pub(crate) fn pretend(&self, fault: Option<Pretend>) {
        self.update(|state| state.pretend = fault);
    }

    pub(crate) fn stop(&self) {
        self.update(|state| {
            state.stopped = true;
            state.change(|_, _| {});
        });
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.state.read().stopped
    }
}

#[cfg(test)]
#[path = "shared_tests.rs"]
mod tests;
