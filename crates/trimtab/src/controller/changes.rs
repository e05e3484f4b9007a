//! An informer's events as a source of keys: filtered, mapped and queued with their cause.

use std::{
    collections::BTreeMap,
    marker::PhantomData,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::gate::Feed;
use crate::{
    Cached, Cause, ClusterKey, Event, Events, Informer, Informers, Key, Priority, Queue, QueueKey,
    ResourceType, Source,
    cache::{Handle, MetadataView, version_number},
    cluster::child_sets::Owners,
    queue::{Add, Change},
};

/// A key that names an object: [`Key`] within one cluster, [`ClusterKey`] across a cluster map.
pub trait ObjectKey: QueueKey {
    /// The key of the object `key` of this cluster.
    fn at(cluster: &str, key: Key) -> Self;
}

impl ObjectKey for Key {
    fn at(_: &str, key: Key) -> Self {
        key
    }
}

impl ObjectKey for ClusterKey {
    fn at(cluster: &str, key: Key) -> Self {
        Self::new(cluster, key)
    }
}

type Predicate<T> = Box<dyn Fn(&Event<T>) -> bool + Send + Sync>;
type Map<T, K> = Box<dyn Fn(&Cached<T>, &mut Vec<K>) + Send + Sync>;

/// The events of an informer that should wake a controller. `K` names the informer's objects.
///
/// A plain `&informer` converts to one that passes everything.
#[must_use]
pub struct Changes<T, K = Key> {
    pub(super) feed: Feed,
    predicates: Vec<Predicate<T>>,
    key: PhantomData<fn() -> K>,
}

impl<T, O> Changes<T, O> {
    fn new(feed: Feed) -> Self {
        Self { feed, predicates: Vec::new(), key: PhantomData }
    }

    /// Passes only the events that this, and every earlier filter, passes. See [`predicate`](crate::predicate).
    pub fn filter(mut self, predicate: impl Fn(&Event<T>) -> bool + Send + Sync + 'static) -> Self {
        self.predicates.push(Box::new(predicate));
        self
    }

    pub(super) fn into_source<K: QueueKey>(
        self,
        primary: bool,
        map: impl Fn(&Cached<T>, &mut Vec<K>) + Send + Sync + 'static,
    ) -> Source<K>
    where
        T: 'static,
    {
        let Self { feed, predicates, .. } = self;
        let router = Arc::new(Router { primary, predicates, map: Box::new(map) });
        Source::new(move |queue| {
            let (feed, router) = (feed.clone(), router.clone());
            async move {
                match feed {
                    Feed::One(informer) => router.follow(informer.handle().clone(), queue).await,
                    Feed::Many(informers) => router.follow_members(informers, queue).await,
                }
            }
        })
    }
}

impl<T> Informer<T> {
    /// Its events, to [filter](Changes::filter) before they wake a controller.
    pub fn changes(&self) -> Changes<T> {
        Changes::new(Feed::One(self.view()))
    }
}

impl<T> Informers<T> {
    /// The events of every member, to [filter](Changes::filter) before they wake a controller.
    pub fn changes(&self) -> Changes<T, ClusterKey> {
        Changes::new(Feed::Many(self.view()))
    }
}

impl<T> From<&Informer<T>> for Changes<T> {
    fn from(informer: &Informer<T>) -> Self {
        informer.changes()
    }
}

impl<T> From<&Informers<T>> for Changes<T, ClusterKey> {
    fn from(informers: &Informers<T>) -> Self {
        informers.changes()
    }
}

struct Router<T, K> {
    /// Whether the keys are the objects' own.
    primary: bool,
    predicates: Vec<Predicate<T>>,
    map: Map<T, K>,
}

impl<T: 'static, K: QueueKey> Router<T, K> {
    async fn follow(self: Arc<Self>, handle: Handle, queue: Queue<K>) {
        let (mut events, mut keys) = (Events::new(handle), Vec::new());
        while let Some(event) = events.recv().await {
            let priority = if events.was_initial() { Priority::Low } else { Priority::Normal };
            if catch_unwind(AssertUnwindSafe(|| self.route(&event, priority, &mut keys, &queue))).is_err() {
                tracing::error!(?event, "a predicate or a mapping panicked, and the event is lost");
            }
            keys.clear();
        }
    }

    async fn follow_members(self: Arc<Self>, informers: Informers<()>, queue: Queue<K>) {
        let mut members = informers.members().subscribe();
        let mut followed = BTreeMap::<String, (Handle, AbortOnDropHandle<()>)>::new();
        loop {
            let now = members.borrow_and_update().clone();
            followed.retain(
                |name, (handle, _)| matches!(now.get(name), Some(Ok(same)) if same.handle().is_same(handle)),
            );
            for (name, handle) in
                now.into_iter().filter_map(|(name, opened)| Some((name, opened.ok()?.handle().clone())))
            {
                followed.entry(name).or_insert_with(|| {
                    let task = tokio::spawn(self.clone().follow(handle.clone(), queue.clone()));
                    (handle, AbortOnDropHandle::new(task))
                });
            }
            if members.changed().await.is_err() {
                return;
            }
        }
    }

    fn route(&self, event: &Event<T>, priority: Priority, keys: &mut Vec<K>, queue: &Queue<K>) {
        let object = event.object();
        let change = match event {
            Event::Added(_) => Change::Added,
            Event::Updated { .. } => Change::Updated,
            Event::Deleted(_) => Change::Deleted,
            // Nothing was deleted, so there is nothing to reconcile.
            Event::LeftScope(_) => {
                if self.primary {
                    (self.map)(object, keys);
                    keys.drain(..).for_each(|key| queue.state().cancel(key, Instant::now()));
                }
                return;
            }
        };
        // Regardless of predicates, a re-created object must not inherit the backoff.
        if self.primary && change == Change::Deleted {
            (self.map)(object, keys);
            keys.drain(..).for_each(|key| queue.state().forget(&key));
        }
        if !self.predicates.iter().all(|passes| passes(event)) {
            return;
        }
        (self.map)(object, keys);
        if let (Event::Updated { old, .. }, false) = (event, self.primary) {
            (self.map)(old, keys);
            keys.dedup();
        }
        for key in keys.drain(..) {
            let cause = Cause::Event {
                resource: object.entry.origin.resource.clone(),
                key: object.key().clone(),
                change,
            };
            queue.push(
                key,
                Add { delay: None, priority, version: version_number(object.resource_version()), cause },
            );
        }
    }
}

/// The key of the object that controls `child`, if it is of this resource, at any version.
pub(super) fn controller_of<T>(child: &Cached<T>, resource: &ResourceType) -> Option<Key> {
    let owner = child.part::<MetadataView<Owners>>().ok()?.metadata.controller()?;
    let group = owner.api_version.split_once('/').map_or("", |(group, _)| group);
    let namespace = if resource.is_namespaced() { child.key().namespace()? } else { "" };
    (group == resource.api().group && owner.kind == resource.api().kind)
        .then(|| Key::new(namespace, &owner.name))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{
        cache::Entry,
        queue::{Ending, Verdict},
    };

    #[test]
    fn a_deletion_that_is_filtered_out_still_clears_the_failures() {
        let router = Router::<(), Key> {
            primary: true,
            predicates: vec![Box::new(|event: &Event<()>| !matches!(event, Event::Deleted(_)))],
            map: Box::new(|object: &Cached<()>, keys: &mut Vec<Key>| keys.push(object.key().clone())),
        };
        let (queue, key) = (Queue::<Key>::new(), Key::new("a", "b"));
        let object = |uid: &str, version: u64| Cached::<()>::new(Entry::sample(&key, uid, version));
        let route = |event: &Event<()>| router.route(event, Priority::Normal, &mut Vec::new(), &queue);
        let start = || queue.state().pop(Instant::now(), |_| Verdict::Run).unwrap().failures;
        let fail = || {
            let ending = Ending::Failed { wrote: Vec::new(), at_least: Duration::ZERO, terminal: false };
            queue.state().finish(key.clone(), ending, Instant::now());
        };

        route(&Event::Added(object("old", 1)));
        assert_eq!(start(), 0);
        fail();
        route(&Event::Updated { old: object("old", 1), new: object("old", 2) });
        assert_eq!(start(), 1);
        fail();
        route(&Event::Deleted(object("old", 3)));
        route(&Event::Added(object("new", 4)));
        assert_eq!(start(), 0);
    }
}
