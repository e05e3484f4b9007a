//! The watches, and the model that they feed.
//!
//! Every read first applies the informers' pending events. So the model is never behind a cache, and waiting
//! for a cache to show one of our writes is enough for the model to show it too.

mod arrivals;
mod counts;
mod device_classes;
pub(crate) mod probe;
mod resources;

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::DynamicObject;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, SetOnce};
use tokio::time::{Instant, sleep, timeout_at};
use trimtab::{Cached, Cluster, Event, Events, Informer, Kind, Queue, Result, Selection};

use crate::api::names;
use crate::api::{HierarchicalResourceQuota, HierarchyConfiguration, HncConfiguration, SubnamespaceAnchor};

use crate::model::coverage::Configuration;
use crate::model::facts::{
    Anchor, Config, Hierarchy, Limit, Namespace, Part, Quota, Stored, Unread, Version,
};
use crate::model::objects::{GroupResource, Object};
use crate::model::{Change, Key, Model, Name, Settings};

use arrivals::Arrivals;
pub(crate) use resources::find;

const HIERARCHY_CRD: &str = "hierarchyconfigurations.hnc.x-k8s.io";

/// Hands changed keys to the leader's controllers.
type Enqueue = Box<dyn Fn(&Model, Vec<Key>) + Send + Sync>;

pub(crate) struct World {
    pub cluster: Cluster,
    pub settings: Arc<Settings>,
    pub namespaces: Informer<Namespace>,
    pub hierarchies: Informer<Hierarchy>,
    pub anchors: Informer<Anchor>,
    pub config: Informer<Config>,
    /// These three are absent when quotas are off.
    pub limits: Option<Informer<Limit>>,
    pub quotas: Option<Informer<Quota>>,
    webhooks: Option<Informer<Configuration>>,
    crds: Informer<Stored<Unread, Unread>>,
    pub arrivals: Arrivals,
    state: Mutex<State>,
    changed: Notify,
    /// Set once everything has been listed. Until then nothing is written or answered.
    pub loaded: SetOnce<()>,
    /// Set once the limits that were there at the start can be judged.
    pub counting: SetOnce<()>,
}

#[derive(Default)]
struct State {
    model: Model,
    feeds: Vec<Feed>,
    objects: BTreeMap<Arc<GroupResource>, resources::Watched>,
    counted: BTreeMap<GroupResource, resources::Watched>,
    /// Every replica keeps the quota label, so that a limit does not wait for a leader.
    quota_labels: Queue<Key>,
    /// Where other work goes, while this replica leads.
    queues: Option<Enqueue>,
}

/// Applies one subscription's waiting events, and tells whether there were any.
type Feed = Box<dyn FnMut(&mut Model, &mut Vec<Key>) -> bool + Send>;

impl World {
    pub fn new(cluster: &Cluster, settings: Arc<Settings>) -> Result<Self> {
        fn named<K: Kind, V: DeserializeOwned>(cluster: &Cluster, name: &str) -> Result<Informer<V>> {
            cluster.select::<K>().field("metadata.name", name).optional().view().informer()
        }
        fn for_quotas<V>(settings: &Settings, all: Selection<V>) -> Result<Option<Informer<V>>> {
            settings.quotas.then(|| all.informer()).transpose()
        }
        let mut model = Model::new(settings.clone());
        // Until the CRD is seen. Our kinds are optional so that finalizers are released while they go.
        model.forest.deleting_crd = true;
        Ok(Self {
            namespaces: cluster.select::<core::Namespace>().view().informer()?,
            hierarchies: named::<HierarchyConfiguration, _>(cluster, names::HIERARCHY)?,
            anchors: cluster.select::<SubnamespaceAnchor>().optional().view().informer()?,
            config: named::<HncConfiguration, _>(cluster, names::CONFIG)?,
            limits: for_quotas(&settings, cluster.select::<HierarchicalResourceQuota>().optional().view())?,
            quotas: for_quotas(&settings, cluster.select::<core::ResourceQuota>().view())?,
            webhooks: for_quotas(&settings, cluster.select::<ValidatingWebhookConfiguration>().view())?,
            crds: cluster.select::<CustomResourceDefinition>().metadata_only().view().informer()?,
            cluster: cluster.clone(),
            settings,
            arrivals: Arrivals::default(),
            state: Mutex::new(State { model, ..State::default() }),
            changed: Notify::new(),
            loaded: SetOnce::new(),
            counting: SetOnce::new(),
        })
    }

    /// Keeps the model up to date. It ends when the informers are stopped.
    pub async fn run(self: Arc<Self>) {
        // A placeholder may have been deleted by another replica, for a create that it has admitted.
        let [hierarchy_arrivals, config_arrivals] = [(); 2].map(|()| self.arrivals.clone());
        let mut pumps = vec![
            self.feed(&self.crds, |model, dirty, _, name, crd| {
                model.definitions += 1;
                let deleting = crd.is_none_or(|crd| crd.metadata.terminating);
                if *name == *HIERARCHY_CRD
                    && std::mem::replace(&mut model.forest.deleting_crd, deleting) != deleting
                {
                    model.touch_all(dirty);
                }
            }),
            self.feed(&self.namespaces, |model, dirty, _, name, new| {
                model.note_label(&name, new.as_ref().and_then(|it| it.quota_label()), Instant::now());
                model.apply(Change::Namespace(name, new), dirty);
            }),
            self.feed(&self.hierarchies, move |model, dirty, namespace, _, new| {
                let old = model.forest.hierarchy(&namespace);
                if new.is_none() && old.is_some_and(|old| old.is_placeholder(true)) {
                    hierarchy_arrivals.expect(&namespace);
                }
                model.apply(Change::Hierarchy(namespace, new), dirty);
            }),
            self.feed(&self.anchors, |model, dirty, parent, child, new| {
                model.apply(Change::Anchor(parent, child, new), dirty);
            }),
            self.feed(&self.config, move |model, dirty, _, _, new| {
                if new.is_none() && model.config.as_ref().is_some_and(Config::is_placeholder) {
                    config_arrivals.expect("");
                }
                let old = std::mem::replace(&mut model.config, new.as_deref().cloned());
                model.definitions +=
                    u64::from(old.map(|old| old.spec).as_ref() != new.as_ref().map(|new| &new.spec));
                dirty.push(Key::Config);
            }),
        ];
        if let (Some(limits), Some(quotas)) = (&self.limits, &self.quotas) {
            pumps.push(self.feed(limits, |model, dirty, namespace, name, new| {
                model.apply(Change::Limit(namespace, name, new), dirty);
            }));
            pumps.push(self.feed(quotas, |model, dirty, namespace, name, new| {
                model.apply(Change::Quota(namespace, name, new), dirty);
            }));
        }
        pumps.extend(self.webhooks.as_ref().map(|webhooks| self.feed_webhooks(webhooks)));
        let follow = async {
            while !self.is_fresh() {
                sleep(resources::POLL).await;
            }
            tokio::join!(
                self.follow_config(),
                self.follow_outages(),
                self.follow_limits(),
                self.follow_classes()
            );
        };
        tokio::select! {
            _ = futures::future::join_all(pumps.into_iter().map(|alarm| self.pump(alarm))) => {}
            () = follow => {}
        }
    }

    /// Adds a feed, and returns a second subscription whose events say when to read the first.
    fn feed<Spec: Part, Status: Part>(
        &self,
        informer: &Informer<Stored<Spec, Status>>,
        apply: impl Fn(&mut Model, &mut Vec<Key>, Name, Name, Option<Arc<Stored<Spec, Status>>>) + Send + 'static,
    ) -> Events<()> {
        let mut events = informer.subscribe();
        self.state.lock().feeds.push(Box::new(move |model, dirty| {
            drain(&mut events, |namespace, name, object| {
                apply(model, dirty, namespace, name, object.map(|it| Arc::new(salvage(it))));
            })
        }));
        informer.view().subscribe()
    }

    async fn pump(&self, mut alarm: Events<()>) {
        while alarm.recv().await.is_some() {
            while alarm.try_recv().is_some() {}
            self.read(|_| ());
        }
    }

    /// The watches of the trees and quotas.
    pub fn informers(&self) -> Vec<Informer<()>> {
        let always = [
            self.namespaces.view(),
            self.hierarchies.view(),
            self.anchors.view(),
            self.config.view(),
            self.crds.view(),
        ];
        always
            .into_iter()
            .chain([&self.limits, &self.quotas].into_iter().flatten().map(Informer::view))
            .chain(self.webhooks.as_ref().map(Informer::view))
            .collect()
    }

    /// Whether every watch of the trees and quotas is synced and current.
    pub fn is_fresh(&self) -> bool {
        self.informers().iter().all(Informer::is_fresh)
    }

    pub fn read<R>(&self, read: impl FnOnce(&Model) -> R) -> R {
        let mut state = self.state.lock();
        self.apply_events(&mut state);
        read(&state.model)
    }

    /// Applies a change that comes from no watch. `change` adds the keys to reconcile.
    pub fn update(&self, change: impl FnOnce(&mut Model, &mut Vec<Key>)) {
        let (mut state, mut dirty) = (self.state.lock(), Vec::new());
        self.apply_events(&mut state);
        change(&mut state.model, &mut dirty);
        state.enqueue(dirty);
        self.changed.notify_waiters();
    }

    /// The namespaces whose quota label is to be looked at.
    pub fn quota_labels(&self) -> Queue<Key> {
        self.state.lock().quota_labels.clone()
    }

    /// Reads after each change, until the answer is `enough` or `limit` has passed. Gives the last answer.
    pub async fn read_until<R>(
        &self,
        limit: Duration,
        mut read: impl FnMut(&Model) -> R,
        enough: impl Fn(&R) -> bool,
    ) -> R {
        let deadline = Instant::now() + limit;
        loop {
            let changed = pin!(self.changed.notified());
            let answer = self.read(&mut read);
            if enough(&answer) || Instant::now() >= deadline {
                return answer;
            }
            let _ = timeout_at(deadline, changed).await;
        }
    }

    /// Waits until `holds` does, for at most `limit`.
    pub async fn wait(&self, limit: Duration, holds: impl FnMut(&Model) -> bool) -> bool {
        self.read_until(limit, holds, |&held| held).await
    }

    /// Waits, briefly, until the model has all that the server now has of a namespace and its `hierarchy`.
    /// A client that has just written those must not be judged by what was there before.
    /// False if the model is still behind.
    pub async fn catch_up_with(&self, namespace: &str) -> Result<bool> {
        let version = |object: Option<Stored<Unread, Unread>>| object.map_or(0, |it| it.metadata.version);
        let (namespaces, hierarchies) = (
            self.cluster.select::<core::Namespace>().view(),
            self.cluster.select::<HierarchyConfiguration>().metadata_only().view(),
        );
        let keys = [trimtab::Key::cluster_scoped(namespace), trimtab::Key::new(namespace, names::HIERARCHY)];
        let (namespace, hierarchy) = tokio::try_join!(namespaces.get(&keys[0]), hierarchies.get(&keys[1]))?;
        let (namespace, hierarchy) = (version(namespace), version(hierarchy));
        let covers = |Model { forest, .. }: &Model| {
            forest.position.namespaces.reached >= namespace
                && forest.position.hierarchies.reached >= hierarchy
        };
        Ok(self.wait(Duration::from_secs(2), covers).await)
    }

    /// Queues every key, and from then on the keys that each change affects. `None` stops queueing.
    pub fn set_queues(&self, queues: Option<Enqueue>) {
        let mut state = self.state.lock();
        self.apply_events(&mut state);
        state.queues = queues;
        state.touch_all();
    }

    fn apply_events(&self, state: &mut State) {
        // Taken first: every event up to here is then waiting in a feed.
        let position = &mut state.model.forest.position;
        let mut changed = position.namespaces.reach(reached(&self.namespaces))
            | position.hierarchies.reach(reached(&self.hierarchies))
            | position.limits.reach(self.limits.as_ref().map_or(0, reached));
        let (model, mut dirty) = (&mut state.model, Vec::new());
        for feed in &mut state.feeds {
            changed |= feed(model, &mut dirty);
        }
        for (resource, watched) in &mut state.objects {
            changed |= drain(&mut watched.events, |namespace, name, object| {
                let object = object.map(|it| facts(&self.settings, resource, it));
                model.apply_object(resource, [&namespace, &name], object, &mut dirty);
            });
        }
        for (resource, watched) in &mut state.counted {
            changed |= counts::count(model, resource, watched, &mut dirty);
        }
        state.enqueue(dirty);
        if changed {
            self.changed.notify_waiters();
        }
    }
}

impl State {
    fn enqueue(&self, dirty: Vec<Key>) {
        for key in dirty.iter().filter(|key| matches!(key, Key::QuotaLabel(_))) {
            self.quota_labels.add(key.clone());
        }
        if let Some(queues) = &self.queues {
            queues(&self.model, dirty);
        }
    }

    fn touch_all(&self) {
        if self.queues.is_some() {
            let mut dirty = Vec::new();
            self.model.touch_all(&mut dirty);
            self.enqueue(dirty);
        }
    }
}

/// The version up to which an informer has sent every change. Nothing can be missing of a resource that is not served.
fn reached<T>(informer: &Informer<T>) -> Version {
    let version = informer.resource_version().and_then(|it| it.try_into().ok());
    version.unwrap_or_else(|| if informer.is_fresh() { Version::MAX } else { 0 })
}

/// Gives each waiting event's namespace, name and object, which is `None` for a deletion.
fn drain<T>(events: &mut Events<T>, mut apply: impl FnMut(Name, Name, Option<&Cached<T>>)) -> bool {
    let mut any = false;
    while let Some(event) = events.try_recv() {
        let (key, exists) = (event.object().key(), matches!(event, Event::Added(_) | Event::Updated { .. }));
        apply(key.namespace().unwrap_or_default().into(), key.name().into(), exists.then(|| event.object()));
        any = true;
    }
    any
}

/// The object, with whichever of its spec and status can be read. A malformed one must not pass for absent.
fn salvage<Spec: Part, Status: Part>(object: &Cached<Stored<Spec, Status>>) -> Stored<Spec, Status> {
    object.decode().unwrap_or_else(|error| {
        tracing::warn!(%error, "part of an object is malformed, and is taken as empty");
        Stored::salvage(&object.view().decode().unwrap_or_default())
    })
}

/// What the model keeps of a source or copy. One that cannot be read is neither copied nor touched.
pub(crate) fn facts(settings: &Settings, resource: &GroupResource, object: &Cached<DynamicObject>) -> Object {
    match object.decode() {
        Ok(object) => Object::of(settings, resource, &object),
        Err(error) => {
            tracing::warn!(%error, "an object cannot be read, and is left alone");
            Object::UNREADABLE
        }
    }
}
