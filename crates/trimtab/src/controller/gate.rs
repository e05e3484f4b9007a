//! Whether a key may run: the informers that cover it must be synced, fresh and caught up.

use std::time::Duration;

use tokio::time::Instant;

use crate::{
    Informer, Informers, ObjectKey, QueueKey, ResourceType, Result,
    cache::{Command, Handle, Readiness},
    queue::Verdict,
};

/// The informer behind a source: one, or one for each member of a cluster map.
#[derive(Clone)]
pub(crate) enum Feed {
    One(Informer<()>),
    Many(Informers<()>),
}

impl Feed {
    pub(super) fn resource(&self, cluster: &str) -> Option<ResourceType> {
        match self {
            Self::One(informer) => Some(informer.resource().clone()),
            Self::Many(informers) => Some(informers.of(cluster).ok()?.resource().clone()),
        }
    }

    pub(super) fn keys<K: ObjectKey>(&self) -> Vec<K> {
        let keys = |handle: &Handle| {
            let cluster = handle.cache().api.name();
            handle.keys().into_iter().map(|key| K::at(cluster, key)).collect::<Vec<_>>()
        };
        self.handles().iter().flat_map(keys).collect()
    }

    fn handles(&self) -> Vec<Handle> {
        match self {
            Self::One(informer) => vec![informer.handle().clone()],
            Self::Many(informers) => {
                informers.members().borrow().values().flatten().map(|it| it.handle().clone()).collect()
            }
        }
    }

    fn readiness(
        &self,
        cluster: Option<&str>,
        namespace: Option<&str>,
        since: Option<Instant>,
        now: Instant,
    ) -> Readiness {
        match (self, cluster) {
            (Self::One(informer), _) => informer.handle().readiness(namespace, since, now),
            // An unreachable cluster must not block keys that belong to no cluster.
            (Self::Many(_), None) => Readiness::Ready,
            (Self::Many(informers), Some(cluster)) => match informers.members().borrow().get(cluster) {
                Some(Ok(informer)) => informer.handle().readiness(namespace, since, now),
                Some(Err(_)) => Readiness::Waiting,
                None => Readiness::OutOfScope,
            },
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Gate {
    pub(super) primary: Option<Feed>,
    pub(super) secondary: Vec<Feed>,
}

impl Gate {
    fn feeds(&self) -> impl Iterator<Item = &Feed> {
        self.primary.iter().chain(&self.secondary)
    }

    /// Waits for the first lists. The members of a cluster map come and go, and are not waited for.
    pub(crate) async fn wait_synced(&self, limit: Duration, stop_on_error: bool) -> Result<()> {
        let single =
            self.feeds().filter_map(|feed| if let Feed::One(it) = feed { Some(it.handle()) } else { None });
        futures::future::try_join_all(single.map(|handle| handle.wait_synced(limit, stop_on_error)))
            .await
            .map(drop)
    }

    /// Makes every watch check that it has seen all that was written before now.
    pub(super) fn catch_up(&self) {
        self.feeds().flat_map(Feed::handles).for_each(|handle| handle.cache().command(Command::CatchUp));
    }

    pub(super) fn judge<K: QueueKey>(&self, key: &K, since: Option<Instant>, now: Instant) -> Verdict {
        let readiness = |feed: &Feed, namespace| feed.readiness(key.cluster(), namespace, since, now);
        match self.primary.as_ref().map(|feed| readiness(feed, key.namespace())) {
            Some(Readiness::OutOfScope) => return Verdict::Drop,
            Some(Readiness::Waiting) => return Verdict::Hold,
            Some(Readiness::Ready) | None => {}
        }
        // An informer that does not cover the key's namespace must be ready in all that it does cover.
        let waits = |feed| match readiness(feed, key.namespace()) {
            Readiness::OutOfScope => readiness(feed, None) == Readiness::Waiting,
            readiness => readiness == Readiness::Waiting,
        };
        if self.secondary.iter().any(waits) { Verdict::Hold } else { Verdict::Run }
    }
}
