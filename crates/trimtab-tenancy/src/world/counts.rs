//! Keeps a watch on each resource that some limit names, and closes the gaps in what the quota webhooks have judged.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use kube::api::DynamicObject;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use trimtab::{Events, Informer, ResourceType};

use super::resources::{MAX_RETRY, POLL, Watched, progress};
use super::{World, drain, find, reached};
use crate::model::counts::{Counted, Counts};
use crate::model::coverage::Configuration;
use crate::model::facts::Version;
use crate::model::objects::{GroupResource, Watch};
use crate::model::usage::Usage;
use crate::model::{Key, Model, Name};
use crate::plan::config::Found;

/// How often gaps are looked at while there are any.
const TICK: Duration = Duration::from_millis(200);
/// The longest wait for a watch to show what a list has shown, before listing again.
const CATCH_UP: Duration = Duration::from_secs(5);
/// The longest that one resource which cannot be counted keeps a replica from being ready.
const FIRST_COUNT: Duration = Duration::from_secs(45);

/// Applies the waiting events of a counted resource, and tells whether anybody may be waiting for them.
pub(super) fn count(
    model: &mut Model,
    resource: &GroupResource,
    watched: &mut Watched,
    dirty: &mut Vec<Key>,
) -> bool {
    let Some(counts) = model.counts.get_mut(resource) else { return false };
    let mut namespaces = BTreeSet::new();
    let is_awaited = !counts.gaps.are_closed();
    let changed = counts.progress.reach(reached(&watched.informer))
        | drain(&mut watched.events, |namespace, name, object| {
            let counted = object.map(|object| {
                let (usage, ends) = Usage::of(resource, object).unwrap_or_else(|error| {
                    tracing::warn!(error, "an object cannot be read, and counts only as one object");
                    (Usage::default().ended(), None)
                });
                let version = object.resource_version().parse().unwrap_or(0);
                Counted { uid: object.uid().into(), version, usage: Arc::new(usage), ends }
            });
            counts.progress.note(counted.as_ref().map(|it| it.version));
            if counts.put(&namespace, &name, counted) {
                namespaces.insert(namespace);
            }
        });
    namespaces.extend(counts.end_due(Timestamp::now()));
    for namespace in namespaces {
        model.touch_limits_above(&namespace, dirty);
    }
    changed && is_awaited
}

impl World {
    /// The cache of a resource that is being counted.
    pub fn counted(&self, resource: &GroupResource) -> Option<Informer<DynamicObject>> {
        Some(self.state.lock().counted.get(resource)?.informer.clone())
    }

    pub(super) fn feed_webhooks(&self, informer: &Informer<Configuration>) -> Events<()> {
        let mut events = informer.subscribe();
        self.state.lock().feeds.push(Box::new(move |model, dirty| {
            let had_superseded = model.coverage.has_superseded();
            let changed = drain(&mut events, |_, name, new| {
                model.put_configuration(name, new.and_then(|it| it.decode().ok()), Instant::now());
            });
            if had_superseded && !model.coverage.has_superseded() {
                dirty.extend(model.forest.nodes().map(|node| Key::QuotaLabel(node.name.clone())));
            }
            changed
        }));
        informer.view().subscribe()
    }

    pub(super) async fn follow_limits(self: &Arc<Self>) {
        self.start_counts();
        tokio::join!(self.follow_counted(), self.confirm_gaps(), self.close_gaps(), self.await_first_count());
    }

    /// Makes the counts that the limits need, with no watch yet, and drops the others.
    fn start_counts(&self) {
        let state = &mut *self.state.lock();
        self.apply_events(state);
        let needed = state.model.forest.counted_resources();
        state.counted.retain(|resource, _| needed.contains(resource));
        state.model.counts.retain(|resource, _| needed.contains(resource));
        for resource in needed {
            state.model.counts.entry(resource).or_insert_with(|| Counts::since(Instant::now()));
        }
    }

    async fn follow_counted(self: &Arc<Self>) {
        let mut pumps = JoinSet::new();
        let (mut pause, mut next_search, mut searched) = (POLL, Instant::now(), None);
        loop {
            let changes = self.read(|model| model.forest.limited_changes);
            let now = self.read(|model| Some((model.forest.counted_resources(), model.definitions)));
            if searched != now {
                (pause, next_search, searched) = (POLL, Instant::now(), now);
            }
            self.start_counts();
            if Instant::now() >= next_search {
                self.open_watches(&mut pumps).await;
                while pumps.try_join_next().is_some() {}
                // Discovery shows a new CRD a moment after its watch does, so the pauses start short.
                (next_search, pause) = (Instant::now() + pause, MAX_RETRY.min(pause * 2));
            }
            let longest = if self.note_counts() { POLL } else { Duration::from_secs(1) };
            self.wait(longest, |model| model.forest.limited_changes != changes).await;
        }
    }

    /// Looks up each resource that has no working watch. One that is not served has no objects to count.
    async fn open_watches(self: &Arc<Self>, pumps: &mut JoinSet<()>) {
        let resources: Vec<_> = self.read(|model| model.counts.keys().cloned().collect());
        for resource in resources {
            let present = self.counted(&resource);
            if present.as_ref().is_some_and(Informer::is_fresh) {
                continue;
            }
            let watched = match find(&self.cluster, &resource).await {
                Found::Namespaced(kind)
                    if present.as_ref().is_some_and(|it| *it.resource().api() == kind) =>
                {
                    continue;
                }
                Found::Namespaced(kind) => {
                    let all = self.cluster.select_dynamic(ResourceType::new(kind, true));
                    let selection = if Usage::needs_spec(&resource) { all } else { all.metadata_only() };
                    self.watch(selection, pumps).map_err(|error| error.to_string())
                }
                Found::Unknown(_) if present.is_some() => continue,
                Found::Unknown(cause) => Err(cause),
                Found::ClusterScoped | Found::Nothing => {
                    Err("the cluster serves no such namespaced resource".into())
                }
            };
            let state = &mut *self.state.lock();
            let mut counts = Counts::since(Instant::now());
            match watched {
                Ok(watched) => drop(state.counted.insert(resource.clone(), watched)),
                Err(cause) => {
                    counts.watch = Watch::Failing(cause);
                    state.counted.remove(&resource);
                    if state.model.counts.get(&resource).is_some_and(|it| it.watch == counts.watch) {
                        continue;
                    }
                }
            }
            state.model.counts.insert(resource, counts);
        }
    }

    /// Records which watches have listed or failed, and tells whether any is still at work on its first list.
    fn note_counts(&self) -> bool {
        let unloaded: Vec<_> = self.read(|model| {
            let all = model.counts.iter().filter(|(_, counts)| counts.watch != Watch::Loaded);
            all.map(|(resource, counts)| (resource.clone(), counts.watch.clone())).collect()
        });
        let mut is_loading = false;
        for (resource, before) in unloaded {
            let Some(informer) = self.counted(&resource) else { continue };
            let watch = progress(&informer);
            is_loading |= watch == Watch::Loading;
            if watch != before {
                self.update(|model, dirty| {
                    if let Some(counts) = model.counts.get_mut(&resource) {
                        // While it failed, writes under no limit were admitted and not reserved.
                        if before != Watch::Loading {
                            counts.gaps.open_everywhere(Instant::now());
                        }
                        counts.watch = watch;
                    }
                    model.touch_limits(dirty);
                });
            }
        }
        is_loading
    }

    async fn close_gaps(&self) {
        let has_gaps = |model: &Model| model.counts.values().any(|it| !it.gaps.are_closed());
        loop {
            self.wait(Duration::from_hours(24), has_gaps).await;
            sleep(TICK).await;
            let resources: Vec<_> = self.read(|model| model.counts.keys().cloned().collect());
            join_all(resources.iter().map(|resource| self.close_gaps_of(resource))).await;
        }
    }

    /// Closes the gaps whose requests have ended, once the watch shows all that those stored.
    async fn close_gaps_of(&self, resource: &GroupResource) {
        let now = Instant::now();
        let Some((ended, drain, watch)) = self.read(|model| {
            let (counts, drain) = (model.counts.get(resource)?, model.coverage.drain(resource));
            Some((counts.drained(now, drain)?, drain, counts.watch.clone()))
        }) else {
            return;
        };
        match watch {
            Watch::Loading => return,
            // Nothing is admitted meanwhile, and a new gap opens when it loads.
            Watch::Failing(_) => {}
            Watch::Loaded => {
                let newest = stream::iter(ended.clone())
                    .map(|namespace| async move { self.newest(resource, namespace).await });
                let newest = newest
                    .buffer_unordered(8)
                    .try_fold(0, |most, it| async move { Ok(it.unwrap_or(Version::MAX).max(most)) });
                let newest = match newest.await {
                    Ok(newest) => newest,
                    Err(error) => {
                        tracing::warn!(%error, "the objects under a hierarchical quota cannot be listed");
                        return sleep(CATCH_UP).await;
                    }
                };
                let shows = |model: &Model| {
                    model.counts.get(resource).is_some_and(|it| it.progress.reached >= newest)
                };
                if !self.wait(CATCH_UP, shows).await {
                    return;
                }
            }
        }
        self.update(|model, dirty| {
            if let Some(counts) = model.counts.get_mut(resource) {
                counts.close_gaps(&ended, now, drain);
            }
            model.touch_limits(dirty);
        });
    }

    /// The newest version among a counted resource's objects, from the server. Unlike an informer's catch-up, this
    /// cannot take a frozen watch for a quiet one. `None` if the resource is not watched.
    pub async fn newest(
        &self,
        resource: &GroupResource,
        namespace: Option<Name>,
    ) -> trimtab::Result<Option<Version>> {
        let Some(informer) = self.counted(resource) else { return Ok(None) };
        let all = self.cluster.select_dynamic(informer.resource().clone()).metadata_only();
        let listed = namespace.iter().fold(all, |all, name| all.namespace(name)).list().await?;
        Ok(listed.into_iter().filter_map(|it| it.resource_version().parse().ok()).max().or(Some(0)))
    }

    async fn await_first_count(&self) {
        let is_counting = |model: &Model| {
            let (forest, is_listed) = (&model.forest, |it: &Counts| it.watch != Watch::Loading);
            !(forest.awaits_classes() && forest.classes.watch == Watch::Loading)
                && forest.counted_resources().iter().all(|resource| {
                    model.counts.get(resource).is_some_and(is_listed) && model.gap_in(resource, &[]).is_none()
                })
        };
        self.wait(FIRST_COUNT, is_counting).await;
        let _ = self.counting.set(());
    }
}
