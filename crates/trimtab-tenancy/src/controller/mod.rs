//! The leader's controllers, one for each type of key. Each reads the model, plans and writes.
//!
//! Each reconcile first waits until our last write to its object is in the cache, so no write is sent twice.

mod copies;
mod quota_label;
mod quotas;
mod trees;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use kube::api::{DeleteParams, Patch, Preconditions};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::Instant;
use trimtab::util::ignore_if;
use trimtab::{
    Action, Component, ConfigError, Context, Controller, Failure, Kind, Manager, Queue, QueueKey, Reconciler,
    Recorder,
};

use crate::api::names::GROUP;
use crate::model::facts::{Meta, Version};
use crate::model::objects::Place;
use crate::model::{Key, Model, Name};
use crate::reservations::Reservations;
use crate::world::World;

type Outcome = Result<Action, Failure>;

/// Each controller's name, workers, and debounce (quiet time and maximum, in ms). Aggregating ones are debounced.
const CONTROLLERS: [(&str, usize, u64, u64); 7] = [
    ("tenancy-namespaces", 4, 0, 0),
    ("tenancy-hierarchies", 4, 25, 500),
    ("tenancy-anchors", 4, 0, 0),
    ("tenancy-resource-quotas", 4, 0, 0),
    ("tenancy-hierarchical-quotas", 2, 100, 5000),
    ("tenancy-copies", 8, 0, 0),
    ("tenancy-config", 1, 500, 30_000),
];

impl QueueKey for Key {}

/// In the order of [`CONTROLLERS`].
#[derive(Clone, Default)]
pub(crate) struct Queues([Queue<Key>; 7]);

impl Queues {
    pub fn add(&self, model: &Model, keys: impl IntoIterator<Item = Key>) {
        let [namespaces, hierarchies, anchors, quotas, limits, objects, config] = &self.0;
        // The objects of a namespace come together, and share the work of finding its labels.
        let mut last: Option<(Name, Place)> = None;
        for key in keys {
            let queue = match &key {
                Key::Namespace(_) => namespaces,
                Key::Hierarchy(_) => hierarchies,
                Key::Anchor(..) => anchors,
                Key::QuotaLabel(_) => continue,
                Key::Quotas(_) => quotas,
                Key::Limit(..) => limits,
                // Most keys are objects, and few need a write, so they are filtered before queueing.
                Key::Object(resource, namespace, name) => {
                    last.take_if(|(last, _)| last != namespace);
                    let (_, place) =
                        last.get_or_insert_with(|| (namespace.clone(), Place::new(&model.forest, namespace)));
                    if copies::work(model, resource, place, name).is_none() {
                        continue;
                    }
                    objects
                }
                // A restore tool would skip the real one if ours were there.
                Key::Config if model.config.is_none() && model.forest.is_restoring() => continue,
                // Creation is not debounced, since users cannot edit `config` until it exists.
                Key::Config if model.config.is_none() => {
                    config.add_after(key, Duration::ZERO);
                    continue;
                }
                Key::Config => config,
            };
            queue.add(key);
        }
    }
}

#[derive(Clone)]
struct Controllers {
    world: Arc<World>,
    /// Changed limits that are waiting to come into force.
    awaited_limits: Waits,
    /// Lists of children that are waiting for more.
    awaited_children: Waits,
    /// Anchors whose message is waiting to be replaced by a newer one.
    awaited_messages: Waits,
}

/// When each object's write was first delayed.
#[derive(Clone, Default)]
struct Waits(Arc<Mutex<HashMap<trimtab::Key, Instant>>>);

impl Waits {
    /// What is left of `patience`, which starts at the first call.
    fn left(&self, key: &trimtab::Key, patience: Duration) -> Option<Duration> {
        patience.checked_sub(self.0.lock().entry(key.clone()).or_insert_with(Instant::now).elapsed())
    }

    fn end(&self, key: &trimtab::Key) {
        self.0.lock().remove(key);
    }
}

impl Reconciler<Key> for Controllers {
    async fn reconcile(&self, key: Key, context: &Context) -> Outcome {
        self.world.loaded.wait().await;
        // Boxed, so that the common small runs do not each carry the state of the largest.
        match &key {
            Key::Namespace(name) => Box::pin(self.namespace(name, context)).await,
            Key::Hierarchy(name) => Box::pin(self.hierarchy(name, context)).await,
            Key::Anchor(parent, child) => Box::pin(self.anchor(parent, child, context)).await,
            Key::QuotaLabel(_) => Ok(Action::Done),
            Key::Quotas(namespace) => Box::pin(self.quotas(namespace, context)).await,
            Key::Limit(namespace, name) => Box::pin(self.limit(namespace, name, context)).await,
            Key::Object(resource, namespace, name) => {
                Box::pin(self.object(resource, namespace, name, context)).await
            }
            Key::Config => Box::pin(self.config(context)).await,
        }
    }
}

pub(crate) fn add(
    manager: &Manager,
    component: &Component,
    world: &Arc<World>,
    reservations: &Arc<Reservations>,
) -> Result<(), ConfigError> {
    quota_label::add(manager, world, reservations)?;
    let controllers = Controllers {
        world: world.clone(),
        awaited_limits: Waits::default(),
        awaited_children: Waits::default(),
        awaited_messages: Waits::default(),
    };
    let queues = Queues::default();
    for ((name, workers, quiet, longest), queue) in CONTROLLERS.into_iter().zip(&queues.0) {
        let controller = Controller::new(name, controllers.clone())
            .with_queue(queue)
            .workers(workers)
            .debounce(Duration::from_millis(quiet), Duration::from_millis(longest))
            // A write is often blocked by something that we do not watch, such as another quota or webhook.
            .backoff(Duration::from_millis(20), Duration::from_mins(1));
        component.add(world.informers().iter().fold(controller, Controller::reads))?;
    }

    let world = world.clone();
    component.spawn("tenancy-queues", move |_| {
        let (term, queues) = (QueueGuard(world.clone()), queues.clone());
        async move {
            term.0.loaded.wait().await;
            term.0.set_queues(Some(Box::new(move |model, keys| queues.add(model, keys))));
            std::future::pending().await
        }
    });
    Ok(())
}

/// Stops queueing when leadership ends, so that a standby's queues do not grow.
struct QueueGuard(Arc<World>);

impl Drop for QueueGuard {
    fn drop(&mut self) {
        self.0.set_queues(None);
    }
}

fn recorder(context: &Context) -> Recorder {
    context.recorder().with_source(GROUP)
}

/// A merge patch of an object that must still be as the model has it.
async fn patch<K: Kind>(context: &Context, stored: &Meta, mut body: Value) -> trimtab::Result<()> {
    body["metadata"]["resourceVersion"] = stored.version.to_string().into();
    let key = trimtab::Key::new(&stored.namespace, &stored.name);
    let patched = context.write::<K>().view::<IgnoredAny>().patch(&key, &Patch::Merge(body)).await;
    ignore_if(patched, trimtab::Error::is_not_found)
}

/// `new` as a merge patch that also removes the keys that only `old` has.
fn replacing(old: &impl Serialize, new: &impl Serialize) -> Value {
    let mut new = json!(new);
    if let (Value::Object(old), Value::Object(new)) = (json!(old), &mut new) {
        for (key, _) in old {
            new.entry(key).or_insert(Value::Null);
        }
    }
    new
}

pub(crate) fn only_at(version: Version) -> DeleteParams {
    DeleteParams::default()
        .preconditions(Preconditions { resource_version: Some(version.to_string()), uid: None })
}

/// Asks the server, since the deletion of a CRD's objects can reach us before that of the CRD.
async fn is_deleting_crd<K: Kind>(context: &Context) -> trimtab::Result<bool> {
    let definition = context.cluster().definition_of(&trimtab::ResourceType::of::<K>()).await?;
    Ok(definition.is_none_or(|it| it.deletion_timestamp.is_some()))
}

/// Whether a failed write should be an Event. Conflicts and terminating namespaces are not reported.
fn deserves_event(error: &trimtab::Error) -> bool {
    let mut causes =
        error.status().and_then(|status| status.details.as_ref()).into_iter().flat_map(|it| &it.causes);
    !matches!(error.code(), Some(404 | 409)) && !causes.any(|cause| cause.reason == "NamespaceTerminating")
}
