//! The scheduler at one moment as flat rows, for a status page to filter, sort and page outside its loop.
//!
//! Times are milliseconds since the epoch.

use std::sync::Arc;

use serde::{Serialize, Serializer};

use crate::{
    amounts::{Amount, Amounts, Resource},
    dialects::Core,
    facts::OnLoss,
    model::{
        PodId, QueueId, ROOT, State,
        history::Finished,
        queues::{App, Origin},
    },
};

/// A row names at most this many resources of one kind of amount, and this many taints.
const MAX_LISTED: usize = 16;

/// Read-only access to the core. Each method takes time in proportion to what it covers.
#[derive(Clone, Copy)]
pub struct Board<'c> {
    state: &'c State,
}

/// Amounts under their names in Kubernetes: `cpu` in thousandths, and all else in whole units.
#[derive(Clone, Debug, Default)]
pub struct Resources(Vec<(Resource, i64)>);

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueRow {
    pub path: Arc<str>,
    /// How far below `root` it is.
    pub depth: usize,
    /// Whether it has been dropped from the configuration, and is not yet empty.
    pub draining: bool,
    /// The applications that run in it and below it.
    pub applications: u64,
    pub used: Resources,
    pub pending: Resources,
    pub guaranteed: Resources,
    /// Its own maximum. That of `root` is what the nodes have.
    pub max: Resources,
    /// The least of the maximums on its path.
    pub ceiling: Resources,
}

/// One application, active or remembered.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AppRow {
    pub id: Arc<str>,
    pub namespace: Arc<str>,
    pub queue: Arc<str>,
    pub user: String,
    /// Its state, as YuniKorn names it.
    pub state: &'static str,
    /// For a gang: `Forming`, `Formed`, or `Dissolved` once its pods are scheduled one by one.
    pub gang: Option<&'static str>,
    /// When its first pod was made.
    pub submitted: i64,
    pub ended: Option<i64>,
    /// How many of its pods are bound, without placeholders.
    pub bound: usize,
    /// How many are not.
    pub waiting: usize,
    /// What its pods and placeholders take.
    pub used: Resources,
    /// Why one of its pods waits, or why it failed or was rejected.
    pub why: Option<Arc<str>>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeRow {
    pub name: Arc<str>,
    pub cordoned: bool,
    /// The keys of its taints.
    pub taints: Vec<Arc<str>>,
    /// Its allocatable resources.
    pub capacity: Resources,
    /// What the pods of every scheduler request on it.
    pub used: Resources,
    /// The whole CPUs that its window offers, lent or not.
    pub offered: i64,
    /// The whole CPUs that pods have borrowed on it.
    pub lent: i64,
    pub window_ends: Option<i64>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodRow {
    pub namespace: Arc<str>,
    pub name: String,
    /// The id of its application, unless it is another scheduler's.
    pub application: Option<Arc<str>>,
    pub node: Option<Arc<str>>,
    pub placeholder: bool,
    pub request: Resources,
    /// The whole CPUs that it has borrowed.
    pub borrowed: i64,
    pub why: Option<Arc<str>>,
}

impl Resources {
    fn new<'r>(all: impl Iterator<Item = (&'r Resource, Amount)>) -> Self {
        Self(
            all.take(MAX_LISTED)
                .map(|(resource, amount)| (resource.clone(), resource.reported(amount)))
                .collect(),
        )
    }

    fn of(amounts: &Amounts) -> Self {
        Self::new(amounts.iter())
    }

    /// The amount of one resource. A use that is not listed is zero, and a bound that is not listed is none.
    pub fn get(&self, name: &str) -> Option<i64> {
        self.0.iter().find(|it| it.0.name() == name).map(|it| it.1)
    }
}

impl Serialize for Resources {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(resource, amount)| (resource.name(), amount)))
    }
}

impl<'c> Board<'c> {
    pub fn of(core: &'c Core) -> Self {
        Self { state: core.state() }
    }

    /// Every queue, each followed by those below it.
    pub fn queues(self) -> Vec<QueueRow> {
        let (mut rows, mut pending) = (Vec::with_capacity(self.state.queues.all.len()), vec![(ROOT, 0)]);
        while let Some((id, depth)) = pending.pop() {
            pending
                .extend(self.state.queues.all[id].children.values().rev().map(|child| (*child, depth + 1)));
            rows.push(self.queue(id, depth));
        }
        rows
    }

    fn queue(self, id: QueueId, depth: usize) -> QueueRow {
        let (queues, mut ceiling) = (&self.state.queues, Resources::of(&self.state.cluster.capacity));
        for (_, above) in queues.path(id) {
            for (resource, least) in &mut ceiling.0 {
                *least =
                    above.terms.max.get(resource).map_or(*least, |max| resource.reported(max).min(*least));
            }
        }
        let queue = &queues.all[id];
        QueueRow {
            path: queue.path.clone(),
            depth,
            draining: queue.origin == Origin::Draining,
            applications: queue.usage.apps,
            used: Resources::of(&queue.usage.used),
            pending: Resources::of(&queue.pending),
            guaranteed: Resources::new(queue.terms.guaranteed.iter()),
            max: Resources::new(self.state.max_of(id).iter()),
            ceiling,
        }
    }

    /// The active applications, and then those whose end or rejection is remembered.
    pub fn applications(self) -> Vec<AppRow> {
        let finished = self.state.history.ended.iter().chain(self.state.history.rejected.iter());
        let active = self.state.queues.apps.values().map(|app| self.active(app));
        active.chain(finished.map(ended)).collect()
    }

    fn active(self, app: &App) -> AppRow {
        let pods = || app.pods.iter().map(|id| &self.state.pods[*id]);
        let unbound = || pods().filter(|pod| !pod.is_bound());
        let waiting = unbound().filter(|pod| !pod.is_hold()).count();
        let gang = app.pods.iter().find_map(|it| self.state.seat(*it)).map(|it| &self.state.gangs[it.gang]);
        AppRow {
            id: app.id.clone(),
            namespace: app.submitter.namespace.clone(),
            queue: self.state.queues.all[app.queue].path.clone(),
            user: app.submitter.identity.user.clone(),
            state: app.state().name(),
            gang: gang.map(|gang| match gang.all.placed {
                _ if gang.is_dissolved && gang.terms.on_loss != OnLoss::Tolerate => "Dissolved",
                placed if placed == 0 || gang.is_mending() => "Forming",
                _ => "Formed",
            }),
            submitted: app.submitted.0,
            ended: None,
            bound: pods().filter(|pod| !pod.is_hold()).count() - waiting,
            waiting,
            used: Resources::of(&app.used),
            why: app.pods.iter().find_map(|it| self.why(*it)),
        }
    }

    /// Every node, by name.
    pub fn nodes(self) -> Vec<NodeRow> {
        let nodes = self.state.cluster.by_name.values().map(|id| &self.state.cluster.nodes[*id]);
        let rows = nodes.filter_map(|node| {
            let facts = node.facts.as_ref()?;
            Some(NodeRow {
                name: node.name.clone(),
                cordoned: facts.cordoned,
                taints: facts.taints.iter().take(MAX_LISTED).map(|it| it.key.clone()).collect(),
                capacity: Resources::of(&facts.allocatable),
                used: Resources::of(&node.used),
                offered: node.window.as_ref().map_or(0, |it| it.cpus),
                lent: node.borrowed,
                window_ends: node.window.as_ref().map(|it| it.end.0),
            })
        });
        rows.collect()
    }

    /// The pods of an active application, and none for any other.
    pub fn pods_of(self, namespace: &str, id: &str) -> Vec<PodRow> {
        let apps = self.state.queues.apps.values();
        let named = apps.filter(|app| *app.id == *id && *app.submitter.namespace == *namespace);
        named.flat_map(|app| &app.pods).map(|pod| self.pod(*pod)).collect()
    }

    /// The pods that count on a node.
    pub fn pods_on(self, node: &str) -> Vec<PodRow> {
        let node = self.state.cluster.by_name.get(node).map(|id| &self.state.cluster.nodes[*id]);
        node.iter().flat_map(|it| &it.residents).map(|it| self.pod(it.pod)).collect()
    }

    fn why(self, id: PodId) -> Option<Arc<str>> {
        let key = &self.state.pods[id].key;
        Some(self.state.wait_reason(key)?.sentence(self.state.shown_place(key)).into())
    }

    fn pod(self, id: PodId) -> PodRow {
        let (pod, footprint) = (&self.state.pods[id], self.state.footprint(id));
        let bound_to = pod.node().filter(|_| pod.is_bound());
        PodRow {
            namespace: footprint.namespace.clone(),
            name: pod.key.name().to_owned(),
            application: pod.member.as_ref().map(|it| self.state.queues.apps[it.app].id.clone()),
            node: bound_to.map(|node| self.state.cluster.nodes[node].name.clone()),
            placeholder: pod.is_hold(),
            request: Resources::of(&footprint.request),
            borrowed: footprint.borrowed,
            why: self.why(id),
        }
    }
}

fn ended(app: &Finished) -> AppRow {
    AppRow {
        id: app.id.clone(),
        namespace: app.submitter.namespace.clone(),
        queue: app.queue.clone(),
        user: app.submitter.identity.user.clone(),
        state: app.state().name(),
        gang: None,
        submitted: app.submitted.0,
        ended: Some(app.ended.0),
        bound: 0,
        waiting: 0,
        used: Resources::default(),
        why: app.cause.clone(),
    }
}
