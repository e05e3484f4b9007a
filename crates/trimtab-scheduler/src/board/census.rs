//! The figures that a reader compares with `kubectl`, where they differ from the accounts that decisions use.
//!
//! Those accounts count placeholders that exist only in memory, and a pod as soon as it is given a node. They leave out
//! the pods that are in no application, and their capacity includes the nodes that are not ready.

use foldhash::HashMap;
use trimtab::Key;

use crate::{
    amounts::{Amounts, Bounds},
    facts::{Submission, Text},
    model::{AppId, Excluded, Exclusion, Pod, PodId, QueueId, ROOT, Stage, State},
    time::Time,
};

/// Of some pods, all but what the bound ones request.
#[derive(Clone, Default)]
pub struct Unbound {
    /// What the pods that exist and have no node request.
    pub waiting: Amounts,
    /// When the oldest of those was created.
    pub since: Option<Time>,
    /// The room that counts as used in decisions, and that no bound pod has yet.
    pub held: Amounts,
}

/// An unbound pod of ours that the core has not taken into an application.
pub struct Outsider<'c> {
    pub key: &'c Key,
    pub namespace: Text,
    /// The id of the application that it would join.
    pub application: Text,
    /// That application, if it is active.
    pub app: Option<AppId>,
    /// `Gated`, `Rejected` or `Waiting`.
    pub state: &'static str,
    /// Both are `None` for a pod of which the core keeps nothing, such as one that is too large.
    pub submission: Option<&'c Submission>,
    pub request: Option<&'c Amounts>,
}

/// Every queue's unbound pods. Those in no active application count in `root` alone.
pub struct Census {
    queues: HashMap<QueueId, Unbound>,
    none: Unbound,
    /// What the pods in no active application request.
    pub unqueued: Amounts,
    /// What the ready nodes have.
    pub room: Amounts,
}

/// Whether `kubectl` lists it.
pub fn exists(pod: &Pod) -> bool {
    pod.member.as_ref().is_none_or(|it| !it.is_in_memory)
}

pub fn waits(pod: &Pod) -> bool {
    exists(pod) && matches!(pod.stage, Stage::Waiting(_) | Stage::Placed(_))
}

pub fn runs(pod: &Pod) -> bool {
    exists(pod) && pod.is_bound()
}

impl Unbound {
    pub fn of(state: &State, pods: impl Iterator<Item = PodId>) -> Self {
        let mut sum = Self::default();
        pods.for_each(|id| sum.add_pod(state, id));
        sum
    }

    pub fn add_pod(&mut self, state: &State, id: PodId) {
        let pod = &state.pods[id];
        if waits(pod) {
            self.waiting += &state.footprint(id).request;
            self.note_since(pod.member.as_ref().map(|it| it.created));
        }
        if pod.node().is_some() && !runs(pod) {
            self.held += &state.footprint(id).request;
        }
    }

    pub fn add_outsider(&mut self, pod: &Outsider<'_>) {
        match pod.request {
            Some(request) => self.waiting += request,
            None => self.waiting.pods += 1,
        }
        self.note_since(pod.submission.map(|it| it.created));
    }

    fn add(&mut self, other: &Self) {
        self.waiting += &other.waiting;
        self.held += &other.held;
        self.note_since(other.since);
    }

    fn note_since(&mut self, since: Option<Time>) {
        self.since = self.since.into_iter().chain(since).min();
    }
}

pub fn outsiders(state: &State) -> impl Iterator<Item = Outsider<'_>> {
    let gated =
        state.gated.iter().map(|(key, it)| (key, &it.uid, "Gated", Some(&it.submission), Some(&it.request)));
    let excluded = state.excluded.iter().filter_map(|(key, Excluded { uid, cause })| {
        let word = match cause {
            Exclusion::Failing => return None,
            Exclusion::Rejected { .. } => "Rejected",
            _ => "Waiting",
        };
        let facts = cause.retried();
        Some((
            key,
            uid,
            word,
            facts.and_then(|it| it.submission.as_ref()),
            facts.map(|it| &it.footprint.request),
        ))
    });
    gated.chain(excluded).map(|(key, uid, word, submission, request)| {
        let (namespace, is_unique) =
            (key.namespace().unwrap_or_default(), state.config.settings.unique_app_ids);
        let id = submission.map_or_else(|| key.name().into(), |it| it.application(namespace, uid, is_unique));
        let name = (Text::from(namespace), id);
        let app = state.queues.open_apps.get(&name).copied();
        Outsider { key, namespace: name.0, application: name.1, app, state: word, submission, request }
    })
}

impl Census {
    pub fn of(state: &State) -> Self {
        let mut own = HashMap::<QueueId, Unbound>::default();
        let queue_of = |app: Option<AppId>| app.map_or(ROOT, |it| state.queues.apps[it].queue);
        for (id, pod) in state.pods.iter().filter(|(_, pod)| !runs(pod)) {
            own.entry(queue_of(pod.app())).or_default().add_pod(state, id);
        }
        for pod in outsiders(state) {
            own.entry(queue_of(pod.app)).or_default().add_outsider(&pod);
        }
        let unqueued = own.get(&ROOT).map(|it| it.waiting.clone()).unwrap_or_default();
        let mut queues = HashMap::<QueueId, Unbound>::default();
        for (queue, unbound) in &own {
            state.queues.path(*queue).for_each(|(id, _)| queues.entry(id).or_default().add(unbound));
        }
        let mut lost = Amounts::default();
        let nodes = state.cluster.nodes.values().filter_map(|it| it.facts.as_ref());
        nodes.filter(|it| it.is_down).for_each(|it| lost += &it.allocatable);
        Self { queues, unqueued, none: Unbound::default(), room: state.cluster.capacity.beyond(&lost) }
    }

    /// A queue's own maximum. That of `root` is what the ready nodes have.
    pub fn max_of(&self, state: &State, id: QueueId) -> Bounds {
        let mut max = state.max_of(id);
        if id == ROOT {
            max.0.iter_mut().for_each(|(resource, amount)| *amount = self.room.get(resource));
        }
        max
    }

    pub fn in_queue(&self, id: QueueId) -> &Unbound {
        self.queues.get(&id).unwrap_or(&self.none)
    }
}
