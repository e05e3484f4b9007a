//! A cluster's running caches: equal selections share one, and the last handle stops it.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Weak},
};

use futures::{FutureExt, future::OptionFuture};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    ErrorKind,
    cache::{Cache, Handle, ManagedFields, Partition, Pretend, Query, ReadOptions, Running, WatchScope},
    client::ApiClient,
};

pub(crate) struct Registry(Mutex<Inner>);

#[derive(Default)]
struct Inner {
    /// By the resource's name, since a write to one version shows in all.
    running: BTreeMap<String, Vec<Weak<Running>>>,
    pretended: HashMap<String, Pretend>,
    stopped: bool,
    /// Whether its caches stay empty, with no watch.
    is_offline: bool,
}

impl Inner {
    /// Also forgets the caches that have ended, since resources come and go with their CRDs.
    fn add(&mut self, resource: &str, running: Weak<Running>) {
        self.running.retain(|_, siblings| {
            siblings.retain(|sibling| sibling.strong_count() > 0);
            !siblings.is_empty()
        });
        self.running.entry(resource.to_owned()).or_default().push(running);
    }
}

impl Registry {
    pub(crate) fn new(is_offline: bool) -> Self {
        Self(Mutex::new(Inner { is_offline, ..Inner::default() }))
    }

    pub(crate) fn open(
        &self,
        api: &ApiClient,
        query: &Query,
        scope: WatchScope,
        managed_fields: ManagedFields,
    ) -> Result<Arc<Running>, ErrorKind> {
        let mut inner = self.0.lock();
        if inner.stopped {
            return Err(ErrorKind::Stopped);
        }
        let pretended = inner.pretended.get(query.resource.name()).copied();
        let mut alive =
            inner.running.get(query.resource.name()).into_iter().flatten().filter_map(Weak::upgrade);
        if let Some(running) = alive.find(|it| it.cache.query == *query && it.cache.scope == scope) {
            running.cache.keep_managed_fields(managed_fields);
            return Ok(running);
        }
        let cache = Arc::new(Cache::new(api.clone(), query.clone(), scope, managed_fields));
        cache.pretend(pretended);
        if let Some(parts) = cache.scope.parts() {
            cache.set_parts(&parts);
        }
        let watches = OptionFuture::from((!inner.is_offline).then(|| follow_scope(cache.clone())));
        let task = AbortOnDropHandle::new(api.runtime().spawn(watches.map(drop)));
        let running = Arc::new(Running { cache, task });
        inner.add(query.resource.name(), Arc::downgrade(&running));
        Ok(running)
    }

    /// The caches of every version of a resource.
    pub(crate) fn of(&self, resource: &str) -> Vec<Arc<Cache>> {
        caches(self.0.lock().running.get(resource).into_iter().flatten())
    }

    /// The same, as optional informers that keep their watches running.
    pub(crate) fn handles(&self, resource: &str) -> Vec<Handle> {
        let (inner, options) = (self.0.lock(), ReadOptions { optional: true, ..ReadOptions::default() });
        let running = inner.running.get(resource).into_iter().flatten().filter_map(Weak::upgrade);
        running.map(|running| Handle::new(running, options)).collect()
    }

    pub(crate) fn all(&self) -> Vec<Arc<Cache>> {
        caches(self.0.lock().running.values().flatten())
    }

    pub(crate) fn pretend(&self, resource: &str, fault: Option<Pretend>) {
        match fault {
            Some(fault) => self.0.lock().pretended.insert(resource.to_owned(), fault),
            None => self.0.lock().pretended.remove(resource),
        };
        self.of(resource).iter().for_each(|cache| cache.pretend(fault));
    }

    pub(crate) fn stop(&self) {
        let mut inner = self.0.lock();
        inner.stopped = true;
        for running in std::mem::take(&mut inner.running).values().flatten().filter_map(Weak::upgrade) {
            running.task.abort();
            running.cache.stop();
        }
    }
}

fn caches<'a>(running: impl Iterator<Item = &'a Weak<Running>>) -> Vec<Arc<Cache>> {
    running.filter_map(|running| Some(running.upgrade()?.cache.clone())).collect()
}

/// Keeps one watch task running for each part of the cache's scope.
async fn follow_scope(cache: Arc<Cache>) {
    let mut changes = cache.scope.changes();
    let mut watches = BTreeMap::<Partition, AbortOnDropHandle<()>>::new();
    loop {
        if let Some(parts) = cache.scope.parts() {
            watches.retain(|part, _| parts.contains(part));
            cache.set_parts(&parts);
            for part in parts {
                let start =
                    || AbortOnDropHandle::new(tokio::spawn(crate::watch::run(cache.clone(), part.clone())));
                watches.entry(part.clone()).or_insert_with(start);
            }
        }
        match &mut changes {
            // The cache holds the scope, so its sender outlives this task.
            Some(changes) => drop(changes.changed().await),
            None => std::future::pending().await,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resource_whose_caches_have_ended_is_forgotten() {
        let mut inner = Inner::default();
        inner.add("ended", Weak::new());
        inner.add("new", Weak::new());
        assert_eq!(inner.running.keys().collect::<Vec<_>>(), ["new"]);
    }
}
