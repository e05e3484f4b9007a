//! Starts and stops a watch for each resource that `config` names. Every replica does, for admission.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kube::api::DynamicObject;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::sleep;
use trimtab::{Cluster, Events, Informer, ResourceType, Selection};

use super::World;
use crate::api::Mode;
use crate::model::objects::{GroupResource, Objects, Watch};
use crate::model::{Key, Model};
use crate::plan::config::{Found, modes};

/// How often a watch that is starting is looked at.
pub(super) const POLL: Duration = Duration::from_millis(20);
/// The longest pause between looks for a resource that is not served or cannot be watched.
pub(super) const MAX_RETRY: Duration = Duration::from_secs(30);
/// How often the watches that have loaded are looked at. One that goes stale sends no event.
const CHECK: Duration = Duration::from_secs(1);

/// How far an informer has come with its first list.
pub(super) fn progress<T>(informer: &Informer<T>) -> Watch {
    if informer.is_fresh() {
        return Watch::Loaded;
    }
    // A 429 is no failure: the API server sends it while its cache of a resource is starting.
    let failure = informer.status().error.filter(|it| it.code() != Some(429));
    failure.map_or(Watch::Loading, |error| Watch::Failing(error.to_string()))
}

pub(super) struct Watched {
    pub informer: Informer<DynamicObject>,
    pub events: Events<DynamicObject>,
    pump: AbortHandle,
}

impl Watched {
    /// Why the watch is not fresh, if it is not. One whose version is no longer served never counts as stale.
    fn outage(&self) -> Option<String> {
        // The quick check comes first, since the status visits every object.
        let status = (!self.informer.is_fresh()).then(|| self.informer.status())?;
        Some(status.error.map_or_else(|| "the server does not answer".to_owned(), |error| error.to_string()))
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.pump.abort();
    }
}

pub(crate) async fn find(cluster: &Cluster, resource: &GroupResource) -> Found {
    match cluster.discover(&resource.group, &resource.resource).await {
        Ok(Some(found)) if found.is_namespaced() && !resource.resource.contains('/') => {
            Found::Namespaced(found.api().clone())
        }
        Ok(Some(found)) if !found.is_namespaced() => Found::ClusterScoped,
        Ok(_) => Found::Nothing,
        Err(error) => Found::Unknown(error.to_string()),
    }
}

impl World {
    /// The cache of a resource that is being watched.
    pub fn objects(&self, resource: &GroupResource) -> Option<Informer<DynamicObject>> {
        Some(self.state.lock().objects.get(resource)?.informer.clone())
    }

    pub(super) async fn follow_config(self: &Arc<Self>) {
        let mut pumps = JoinSet::new();
        let mut pause = POLL;
        loop {
            let (definitions, entries) = self.read(|model| {
                let entries = model.config.as_ref().map(|it| it.spec.resources.clone());
                (model.definitions, entries.unwrap_or_default())
            });
            let (modes, repeated) = modes(&entries);
            let mut found = BTreeMap::new();
            for (resource, mode) in modes {
                let kind = find(&self.cluster, &resource).await;
                found.insert(resource, (mode, kind));
            }
            let repeated = repeated.iter().filter_map(|&position| entries.get(position));
            let repeated = repeated.map(|it| GroupResource::new(&it.group, &it.resource)).collect();
            self.put_in_force(found, repeated, &mut pumps);
            while pumps.try_join_next().is_some() {}

            let is_outdated = |model: &Model| model.definitions != definitions;
            while self.note_progress() && !(self.loaded.initialized() && self.read(is_outdated)) {
                sleep(POLL).await;
            }
            // One resource that cannot be watched must not stop the rest, unless it is roles or role bindings.
            let is_active = |it| self.read(|model| model.resources.get(it).is_some_and(Objects::is_active));
            if GroupResource::always_propagated().iter().all(is_active) {
                let _ = self.loaded.set(());
            }

            // Discovery shows a new CRD a moment after its watch does, so the pauses start short.
            let troubled = self.read(|model| {
                !model.rejected.is_empty() || model.resources.values().any(|it| !it.is_current())
            });
            let longest = if troubled { pause } else { Duration::from_hours(24) };
            pause = if self.wait(longest, is_outdated).await { POLL } else { MAX_RETRY.min(pause * 2) };
        }
    }

    pub(super) async fn follow_outages(&self) {
        loop {
            sleep(CHECK).await;
            let state = &mut *self.state.lock();
            let mut changed = false;
            for (resource, watched) in &state.objects {
                if let Some(objects) = state.model.resources.get_mut(resource) {
                    let was_current = objects.is_current();
                    changed |= objects.note_outage(|| watched.outage());
                    // Discovery may have been behind when the resource's CRD last changed.
                    state.model.definitions += u64::from(was_current && !objects.is_current());
                }
            }
            if changed {
                state.enqueue(vec![Key::Config]);
                self.changed.notify_waiters();
            }
        }
    }

    fn put_in_force(
        self: &Arc<Self>,
        found: BTreeMap<GroupResource, (Mode, Found)>,
        repeated: Vec<GroupResource>,
        pumps: &mut JoinSet<()>,
    ) {
        let state = &mut *self.state.lock();
        let mut before = std::mem::take(&mut state.model.resources);
        let mut changed = false;
        let repeated = repeated.into_iter().map(|it| {
            ("MultipleConfigurationsForType", format!("{it} is listed again; the first mode holds"))
        });
        let mut rejected: Vec<_> = repeated.collect();
        for (resource, (mode, found)) in found {
            let (resource, old) = (Arc::new(resource.clone()), before.remove(&resource));
            let kind = match (found, &old) {
                (Found::Unknown(_), Some(old)) => Ok(old.kind.clone()),
                (found, _) => found.usable(),
            };
            let kind = match kind {
                Ok(kind) => kind,
                Err((reason, why)) => {
                    rejected.push((reason, format!("{resource} {why}")));
                    changed |= old.is_some();
                    continue;
                }
            };
            changed |= old.as_ref().is_none_or(|old| old.mode != mode || old.kind != kind);
            let same_watch =
                old.filter(|old| old.kind == kind && (old.mode == Mode::Ignore) == (mode == Mode::Ignore));
            let mut objects = same_watch.unwrap_or_else(|| {
                let mut objects = Objects::new(kind.clone(), mode);
                state.objects.remove(&resource);
                match (mode != Mode::Ignore)
                    .then(|| self.watch(self.cluster.select_dynamic(ResourceType::new(kind, true)), pumps))
                {
                    Some(Ok(watched)) => drop(state.objects.insert(resource.clone(), watched)),
                    Some(Err(error)) => objects.watch = Watch::Failing(error.to_string()),
                    None => objects.watch = Watch::Loaded,
                }
                objects
            });
            objects.mode = mode;
            state.model.resources.insert(resource, objects);
        }
        state.objects.retain(|resource, _| state.model.resources.contains_key(resource));
        changed |= !before.is_empty() || state.model.rejected != rejected;
        state.model.rejected = rejected;
        if changed {
            state.model.resources_changes += 1;
            state.touch_all();
            self.changed.notify_waiters();
        }
    }

    pub(super) fn watch(
        self: &Arc<Self>,
        selection: Selection<DynamicObject>,
        pumps: &mut JoinSet<()>,
    ) -> trimtab::Result<Watched> {
        let informer = selection.informer()?;
        let (world, events, alarm) = (self.clone(), informer.subscribe(), informer.view().subscribe());
        Ok(Watched { informer, events, pump: pumps.spawn(async move { world.pump(alarm).await }) })
    }

    /// Records which watches have listed or failed, and tells whether any is still at work on its first list.
    fn note_progress(&self) -> bool {
        let state = &mut *self.state.lock();
        let unloaded = state.objects.iter().filter(|(resource, _)| {
            state.model.resources.get(*resource).is_some_and(|it| it.watch != Watch::Loaded)
        });
        let news = unloaded.map(|(resource, watched)| (resource.clone(), progress(&watched.informer)));
        let news: Vec<_> = news.filter(|(_, watch)| *watch != Watch::Loading).collect();
        self.apply_events(state);
        for (resource, watch) in news {
            if let Some(objects) =
                state.model.resources.get_mut(&resource).filter(|objects| objects.watch != watch)
            {
                objects.watch = watch;
                state.touch_all();
                self.changed.notify_waiters();
            }
        }
        state.model.resources.values().any(|objects| objects.watch == Watch::Loading)
    }
}
