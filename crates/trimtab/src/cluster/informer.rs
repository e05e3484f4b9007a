//! The typed handle by which programs read a cache.

use std::{marker::PhantomData, sync::Arc, time::Duration};

use serde::de::DeserializeOwned;
use tokio::time::Instant;

use crate::{
    Cached, Cluster, Events, Index, InformerStatus, Key, Listing, ResourceType, Result,
    cache::{Entry, Handle, Readiness, Span, Store},
};

/// A live copy of a set of objects, read as `T`. Cheap to clone. Made by [`Cluster::select`].
///
/// The `async` reads wait, for at most [`read_wait`](crate::ClusterBuilder::read_wait), until the cache
/// has its first list and shows every write that this process finished before the call. The `peek`
/// reads never wait. Neither takes an object outside the watched namespaces for absent.
#[derive_where::derive_where(Clone)]
#[derive(derive_more::Debug)]
#[debug("Informer({} in {})", self.resource(), cluster.name())]
pub struct Informer<T> {
    cluster: Cluster,
    handle: Handle,
    view: PhantomData<fn() -> T>,
}

fn one<T>(key: &Key) -> impl Fn(&Store) -> Option<Cached<T>> {
    |store| store.get(key).map(|slot| Cached::new(slot.entry.clone()))
}

fn all(namespace: Option<&str>) -> impl Fn(&Store) -> Vec<Arc<Entry>> {
    move |store| store.entries(namespace).cloned().collect()
}

impl<T> Informer<T> {
    pub(crate) fn new(cluster: Cluster, handle: Handle) -> Self {
        Self { cluster, handle, view: PhantomData }
    }

    pub(crate) fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Declares that a controller keeps a finalizer on its objects, or their status.
    pub(crate) fn declare_writes(&self, finalizer: bool, status: bool) {
        for (_, subresource) in [(finalizer, ""), (status, "/status")].into_iter().filter(|it| it.0) {
            self.cluster.declare(|it| it.allow_on(&self.handle, subresource, &["patch"]));
        }
    }

    /// The same cache, read as `V`.
    pub fn view<V>(&self) -> Informer<V> {
        Informer::new(self.cluster.clone(), self.handle.clone())
    }

    /// The cluster that it watches.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// The resource that it watches.
    pub fn resource(&self) -> &ResourceType {
        &self.handle.cache().query.resource
    }

    /// One object, decoded.
    pub async fn get(&self, key: &Key) -> Result<Option<T>>
    where
        T: DeserializeOwned,
    {
        self.cached(key).await?.map(|object| object.decode()).transpose()
    }

    /// One object, not yet decoded.
    pub async fn cached(&self, key: &Key) -> Result<Option<Cached<T>>> {
        self.handle.read(Span::Key(key), one(key)).await
    }

    /// Every object.
    pub async fn list(&self) -> Result<Listing<T>> {
        self.handle.read(Span::All, all(None)).await.map(Listing::new)
    }

    /// Every object of one namespace.
    pub async fn list_in(&self, namespace: &str) -> Result<Listing<T>> {
        self.handle.read(Span::Namespace(namespace), all(Some(namespace))).await.map(Listing::new)
    }

    /// Waits as the other reads do, but reads nothing. Subscribers have then been sent our writes.
    pub async fn settle(&self) -> Result<()> {
        self.handle.read(Span::All, |_| ()).await
    }

    /// One object as the cache shows it now.
    pub fn peek(&self, key: &Key) -> Result<Option<Cached<T>>> {
        self.handle.peek(Span::Key(key), one(key))
    }

    /// Every object as the cache shows it now.
    pub fn peek_all(&self) -> Result<Listing<T>> {
        self.handle.peek(Span::All, all(None)).map(Listing::new)
    }

    /// Indexes every current and future object by the values that `values` returns for it.
    ///
    /// It runs for each change before the cache shows it. So keep it quick, give it a small
    /// [view](Self::view), and do not make an index from within it.
    pub fn index<I>(&self, values: impl Fn(T) -> I + Send + Sync + 'static) -> Index<T>
    where
        T: DeserializeOwned,
        I: IntoIterator<Item: AsRef<str>>,
    {
        Index::new(self.handle.clone(), values)
    }

    /// Subscribes to the objects and their changes.
    pub fn subscribe(&self) -> Events<T> {
        Events::new(self.handle.clone())
    }

    /// Waits for the first complete list. The error names the watch and what it last failed with.
    pub async fn wait_synced(&self, timeout: Duration) -> Result<()> {
        self.handle.wait_synced(timeout, false).await
    }

    /// Waits until it shows every change that anybody made before this call. It costs a request or two, and a list
    /// of the objects' metadata if the watch has nothing to say.
    ///
    /// A controller does this by itself at the start of a term. A [task](crate::Component::spawn) that builds on
    /// what the last leader wrote calls it first.
    pub async fn catch_up(&self, timeout: Duration) -> Result<()> {
        self.handle.catch_up(timeout).await
    }

    /// Whether it is ready to act on: synced, and known to be current within the stale age.
    pub fn is_fresh(&self) -> bool {
        self.handle.readiness(None, None, Instant::now()) == Readiness::Ready
    }

    /// The resourceVersion up to which every change is in the cache and has been sent to subscribers.
    /// `None` before the first list, or if the server's versions are not numbers.
    pub fn resource_version(&self) -> Option<u128> {
        self.handle.progress()
    }

    /// Its status. This visits every object; [`is_fresh`](Self::is_fresh) is the quick check.
    pub fn status(&self) -> InformerStatus {
        self.handle.cache().status()
    }
}
