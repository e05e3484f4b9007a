//! A set of clusters that changes while running, and one informer for each of them.

use std::{
    collections::BTreeMap,
    marker::PhantomData,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::Cluster;
use crate::{Error, ErrorKind, Informer, Result};

/// Clusters by name. Clones share the map.
///
/// To change a member's credentials and keep its caches, use [`Cluster::reconfigure`].
#[derive(Clone, Debug, Default)]
pub struct Clusters(Arc<Map>);

#[derive(Debug, Default)]
struct Map {
    members: Mutex<BTreeMap<String, Cluster>>,
    /// Held through each change, so that every follower sees the changes in one order.
    followers: Mutex<Vec<Weak<Follower>>>,
}

/// Each member's informer, or why it could not be opened.
pub(crate) type Members = BTreeMap<String, Result<Informer<()>>>;

type Open = dyn Fn(&Cluster) -> Result<Informer<()>> + Send + Sync;

struct Follower {
    open: Box<Open>,
    members: watch::Sender<Members>,
}

impl Follower {
    fn add(&self, cluster: &Cluster) {
        let opened = (self.open)(cluster);
        if let Err(error) = &opened {
            tracing::error!(%error, "a cluster's informer could not be opened");
        }
        self.members.send_modify(|members| drop(members.insert(cluster.name().to_owned(), opened)));
    }
}

impl Clusters {
    /// An empty map.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a cluster under its [name](Cluster::name), and returns the one that it replaces.
    pub fn insert(&self, cluster: Cluster) -> Option<Cluster> {
        let mut followers = self.0.followers.lock();
        followers.retain(|follower| follower.strong_count() > 0);
        let replaced = self.0.members.lock().insert(cluster.name().to_owned(), cluster.clone());
        followers.iter().filter_map(Weak::upgrade).for_each(move |follower| follower.add(&cluster));
        replaced
    }

    /// Removes a cluster. Its watches and queued keys go; its objects are not reported as deleted.
    pub fn remove(&self, name: &str) -> Option<Cluster> {
        let followers = self.0.followers.lock();
        for follower in followers.iter().filter_map(Weak::upgrade) {
            follower.members.send_if_modified(|members| members.remove(name).is_some());
        }
        self.0.members.lock().remove(name)
    }

    /// The cluster with this name.
    pub fn get(&self, name: &str) -> Option<Cluster> {
        self.0.members.lock().get(name).cloned()
    }

    /// The present members, by name.
    pub fn members(&self) -> Vec<Cluster> {
        self.0.members.lock().values().cloned().collect()
    }

    /// An informer in every member, present or future. `open` must not change this map.
    ///
    /// ```no_run
    /// # use k8s_openapi::api::core::v1::Node;
    /// # fn demo(clusters: trimtab::Clusters) {
    /// let nodes = clusters.informers(|cluster| cluster.informer::<Node>());
    /// # }
    /// ```
    pub fn informers<T>(
        &self,
        open: impl Fn(&Cluster) -> Result<Informer<T>> + Send + Sync + 'static,
    ) -> Informers<T> {
        let follower = Arc::new(Follower {
            open: Box::new(move |cluster| Ok(open(cluster)?.view())),
            members: watch::Sender::default(),
        });
        let mut followers = self.0.followers.lock();
        self.members().iter().for_each(|cluster| follower.add(cluster));
        followers.push(Arc::downgrade(&follower));
        Informers { follower, view: PhantomData }
    }
}

/// One informer for each member of a [`Clusters`] map.
#[derive_where::derive_where(Clone)]
pub struct Informers<T> {
    follower: Arc<Follower>,
    view: PhantomData<fn() -> T>,
}

impl<T> Informers<T> {
    /// The informer of this cluster, or [`ErrorKind::OutOfScope`] if it is not a member.
    pub fn of(&self, cluster: &str) -> Result<Informer<T>> {
        match self.follower.members.borrow().get(cluster) {
            Some(opened) => opened.clone().map(|it| it.view()),
            None => Err(Error::new(format!("read cluster {cluster}"), ErrorKind::OutOfScope)),
        }
    }

    pub(crate) fn members(&self) -> &watch::Sender<Members> {
        &self.follower.members
    }

    pub(crate) fn view<V>(&self) -> Informers<V> {
        Informers { follower: self.follower.clone(), view: PhantomData }
    }
}
