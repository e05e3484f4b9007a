//! What only the leader can tell `why`: who holds the room, and a waiting pod's outlook as things are now.
//!
//! Each answer has two halves: rows are taken from the core, and then summed while the scheduler goes on.

use serde::{Deserialize, Serialize};
use trimtab::{Key, Quantity};
use trimtab_api::{
    outlook::{Outlook, Room},
    pod::flink_cluster,
    usage::{APPLICATIONS, NamespaceUsage, PodUsage, by_namespace},
};
use trimtab_console::why::Application;

use crate::{
    amounts::{Amount, Resource},
    dialects::Core,
    facts::Text,
    model::{Candidate, PodId, State, plan::survey},
    wait_reason::PlaceInLine,
};

/// The answer about a waiting pod.
#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    pub line: Option<PlaceInLine>,
    pub outlook: Option<Outlook>,
    pub room: Option<Room>,
}

/// A [`Report`] whose holders are yet to be summed.
#[derive(Default)]
pub struct Draft {
    report: Report,
    running: Holdings,
    kept: Holdings,
}

/// What pods hold of one resource.
#[derive(Default)]
pub struct Holdings {
    resource: String,
    rows: Vec<Holding>,
}

struct Holding {
    pod: Key,
    application: Option<Text>,
    flink_cluster: Option<String>,
    amount: Amount,
}

fn quantity(resource: &Resource, amount: Amount) -> Quantity {
    resource.show(amount).parse().unwrap_or_default()
}

impl Holdings {
    fn new(resource: &str) -> Self {
        Self { resource: resource.into(), rows: Vec::new() }
    }

    fn add(&mut self, state: &State, id: PodId, amount: Amount) {
        let Some(pod) = state.pods.get(id).filter(|_| amount > 0) else { return };
        self.rows.push(Holding {
            pod: pod.key.clone(),
            application: pod.app().map(|it| state.queues.apps[it].id.clone()),
            flink_cluster: flink_cluster(|key| state.footprint(id).labels.get(key)),
            amount,
        });
    }

    /// Those of the placed pods in a queue and below it. `None` if there is no such queue.
    pub fn in_queue(state: &State, path: &str, name: &str) -> Option<Self> {
        let (queue, resource, mut all) = (state.queues.find(path)?, Resource::named(name), Self::new(name));
        let apps = state.queues.apps.values().filter(|it| state.queues.is_within(it.queue, queue));
        for &pod in apps.flat_map(|it| &it.pods).filter(|it| state.pods[**it].node().is_some()) {
            all.add(
                state,
                pod,
                if name == APPLICATIONS { 1 } else { state.footprint(pod).request.get(&resource) },
            );
        }
        Some(all)
    }

    pub fn sum(self) -> Vec<NamespaceUsage> {
        let resource = Resource::named(&self.resource);
        let usage = |it: Holding| PodUsage {
            namespace: it.pod.namespace().unwrap_or_default().into(),
            owner: format!("pod/{}", it.pod.name()),
            application: it.application.map(|id| id.to_string()),
            flink_cluster: it.flink_cluster,
            amount: quantity(&resource, it.amount),
        };
        by_namespace(&self.rows.into_iter().map(usage).collect::<Vec<_>>(), &self.resource)
    }
}

fn find(state: &State, key: &Key, uid: &str) -> Option<PodId> {
    state.pods.find(key).filter(|it| *state.pods[*it].uid == *uid)
}

pub fn application(state: &State, key: &Key, uid: &str) -> Option<Application> {
    let id = state.pods[find(state, key, uid)?].app()?;
    let (app, queue) = (&state.queues.apps[id], state.queues.queue_of(id).path.to_string());
    Some(Application { id: app.id.to_string(), queue, state: app.state().name().into() })
}

impl Draft {
    /// It is empty unless the pod waits for its turn.
    pub fn take(core: &mut Core, key: &Key, uid: &str) -> Self {
        let mut draft = Self::default();
        let Some(pod) = find(core.state(), key, uid).and_then(|it| core.state().candidate(it)) else {
            return draft;
        };
        let (fresh, state) = (core.outlook(pod), core.state());
        // Alike pods share the place of the first, and start after it.
        let shared = || state.place_in_line(state.backlog[pod.bucket].head()?);
        draft.report.line =
            state.place_in_line(pod.pod).or_else(|| Some(PlaceInLine { expected_start: None, ..shared()? }));
        if let Some(fresh) = fresh {
            if let Some(name) = fresh.outlook.lack.as_ref().and_then(|it| it.resource()) {
                let resource = Resource::named(name);
                draft.add_room(state, fresh.stuck, &resource, fresh.request.get(&resource));
            }
            draft.report.outlook = Some(fresh.outlook);
        }
        draft
    }

    fn add_room(&mut self, state: &State, pod: Candidate, resource: &Resource, needed: Amount) {
        (self.running, self.kept) = (Holdings::new(resource.name()), Holdings::new(resource.name()));
        let (mut nodes, mut capacity, mut free, mut most) = (0, 0, 0, 0);
        for id in survey::nodes_for(state, pod) {
            let node = &state.cluster.nodes[id];
            let has = node.facts.as_ref().map_or(0, |it| it.allocatable.get(resource));
            let mut left = (has - node.used.get(resource)).max(0);
            (nodes, capacity, free, most) =
                (nodes + usize::from(has > 0), capacity + has, free + left, left.max(most));
            for resident in node.residents.iter().map(|it| it.pod) {
                let list = if state.pods[resident].is_hold() { &mut self.kept } else { &mut self.running };
                list.add(state, resident, state.footprint(resident).request.get(resource));
            }
            for (holder, amounts) in survey::reserved_against(state, pod, id) {
                let amount = amounts.get(resource).min(left);
                left -= amount;
                holder.inspect(|it| self.kept.add(state, *it, amount));
            }
        }
        let [needed, capacity, free, most_free_on_a_node] =
            [needed, capacity, free, most].map(|it| quantity(resource, it));
        let (resource, users, kept_for) = (resource.name().into(), Vec::new(), Vec::new());
        self.report.room =
            Some(Room { resource, needed, nodes, capacity, free, most_free_on_a_node, users, kept_for });
    }

    pub fn finish(self) -> Report {
        let room =
            self.report.room.map(|it| Room { users: self.running.sum(), kept_for: self.kept.sum(), ..it });
        Report { room, ..self.report }
    }
}
