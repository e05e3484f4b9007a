//! The rows of applications and of pods, and why each waits.

use std::{fmt, sync::Arc};

use foldhash::HashMap;
use serde::{Serialize, Serializer};
use serde_json::json;
use trimtab::Key;

use super::{
    Board, Resources,
    census::{self, Outsider, Unbound},
};
use crate::{
    facts::{OnLoss, Text},
    model::{
        PodId,
        history::Finished,
        queues::{App, AppState},
    },
    wait_reason::{PlaceInLine, WaitReason},
};

/// One application: active, remembered, or only named by pods that are gated or rejected.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AppRow {
    pub id: Arc<str>,
    pub namespace: Arc<str>,
    pub queue: Arc<str>,
    pub user: String,
    /// `Waiting` or `Gated` while none of its pods is bound, and otherwise as YuniKorn names it.
    pub state: &'static str,
    /// For a gang: `Forming`, `Formed`, or `Dissolved` once its pods are scheduled one by one.
    pub gang: Option<&'static str>,
    /// When its first pod was made.
    pub submitted: i64,
    pub ended: Option<i64>,
    /// How many of its pods are bound.
    pub bound: usize,
    /// How many are not, and when the oldest of those was made.
    pub waiting: usize,
    pub waiting_since: Option<i64>,
    /// What its bound pods request.
    pub used: Resources,
    /// The room that is kept for its other pods.
    pub held: Resources,
    /// Why one of its pods waits, or why it failed or was rejected.
    pub why: Option<Why>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodRow {
    pub namespace: Arc<str>,
    pub name: String,
    /// The id of its application, unless it is another scheduler's.
    pub application: Option<Arc<str>>,
    /// `Bound`, `Waiting`, `Gated` or `Rejected`.
    pub state: &'static str,
    pub node: Option<Arc<str>>,
    pub waiting_since: Option<i64>,
    pub placeholder: bool,
    pub request: Resources,
    /// The whole CPUs that it has borrowed.
    pub borrowed: i64,
    pub why: Option<Why>,
}

/// Its sentence is made only for a row that is shown or searched, and so outside the scheduler's loop.
#[derive(Clone, Debug)]
pub enum Why {
    Waits(Arc<WaitReason>, Option<PlaceInLine>),
    Gated,
    Ended(Arc<str>),
}

impl fmt::Display for Why {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Waits(reason, place) => f.write_str(&reason.sentence(*place)),
            Self::Gated => f.write_str("it is not scheduled until its scheduling gates are removed"),
            Self::Ended(cause) => f.write_str(cause),
        }
    }
}

/// As its sentence, and the queue whose limit holds it.
impl Serialize for Why {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let queue = match self {
            Self::Waits(reason, _) => match &**reason {
                WaitReason::QueueReserved { queue } => Some(queue),
                reason => reason.queue_limit().map(|it| &it.queue),
            },
            Self::Gated | Self::Ended(_) => None,
        };
        json!({ "text": self.to_string(), "queue": queue }).serialize(serializer)
    }
}

impl Board<'_> {
    /// The active applications, and then those whose end or rejection is remembered.
    pub fn applications(self) -> Vec<AppRow> {
        let state = self.state;
        let (mut joining, mut outside) = (HashMap::<_, Vec<_>>::default(), HashMap::<_, Vec<_>>::default());
        for pod in census::outsiders(state) {
            match pod.app {
                Some(app) => joining.entry(app).or_default().push(pod),
                None => {
                    outside.entry((pod.namespace.clone(), pod.application.clone())).or_default().push(pod);
                }
            }
        }
        let active =
            state.queues.apps.iter().map(|(id, app)| self.active(app, joining.get(&id).map_or(&[], |it| it)));
        let is_over =
            |it: &&Finished| !outside.contains_key(&(it.submitter.namespace.clone(), it.id.clone()));
        let finished = state.history.ended.iter().chain(state.history.rejected.iter().filter(is_over));
        let unqueued = outside.values().filter_map(|pods| self.unqueued(pods));
        active.chain(unqueued).chain(finished.map(ended)).collect()
    }

    fn active(self, app: &App, outsiders: &[Outsider<'_>]) -> AppRow {
        let (state, mut unbound) = (self.state, Unbound::of(self.state, app.pods.iter().copied()));
        for pod in outsiders {
            unbound.add_outsider(pod);
        }
        let pods = || app.pods.iter().map(|id| &state.pods[*id]);
        let bound = pods().filter(|it| census::runs(it)).count();
        let waiting = pods().filter(|it| census::waits(it)).count() + outsiders.len();
        let gang = app.pods.iter().find_map(|it| state.seat(*it)).map(|it| &state.gangs[it.gang]);
        let unbound_keys = pods().filter(|it| !it.is_bound()).map(|it| &it.key);
        let is_waiting = waiting > 0 && bound == 0 && app.state() != AppState::Failing;
        AppRow {
            id: app.id.clone(),
            namespace: app.submitter.namespace.clone(),
            queue: state.queues.all[app.queue].path.clone(),
            user: app.submitter.identity.user.clone(),
            state: if is_waiting { "Waiting" } else { app.state().name() },
            gang: gang.map(|gang| match gang.all.placed {
                _ if gang.is_dissolved && gang.terms.on_loss != OnLoss::Tolerate => "Dissolved",
                placed if placed == 0 || gang.is_mending() => "Forming",
                _ => "Formed",
            }),
            submitted: app.submitted.0,
            ended: None,
            bound,
            waiting,
            waiting_since: unbound.since.map(|it| it.0),
            used: Resources::of(&app.used.beyond(&unbound.held)),
            held: Resources::of(&unbound.held),
            why: unbound_keys.chain(outsiders.iter().map(|it| it.key)).find_map(|it| self.why(it)),
        }
    }

    fn unqueued(self, pods: &[Outsider<'_>]) -> Option<AppRow> {
        let (first, since) =
            (pods.first()?, pods.iter().filter_map(|it| Some(it.submission?.created.0)).min());
        Some(AppRow {
            id: first.application.clone(),
            namespace: first.namespace.clone(),
            user: first.submission.map(|it| it.identity().user).unwrap_or_default(),
            state: first.state,
            submitted: since.unwrap_or(self.state.now.0),
            waiting: pods.len(),
            waiting_since: since,
            why: self.why(first.key),
            ..AppRow::default()
        })
    }

    /// The pods of an application that has not ended.
    pub fn pods_of(self, namespace: &str, id: &str) -> Vec<PodRow> {
        let apps = self.state.queues.apps.values();
        let named = apps.filter(|app| *app.id == *id && *app.submitter.namespace == *namespace);
        let outside =
            census::outsiders(self.state).filter(|it| *it.application == *id && *it.namespace == *namespace);
        let outside = outside.map(|pod| PodRow {
            name: pod.key.name().to_owned(),
            state: pod.state,
            node: None,
            waiting_since: pod.submission.map(|it| it.created.0),
            placeholder: false,
            request: pod.request.map(Resources::of).unwrap_or_default(),
            borrowed: 0,
            why: self.why(pod.key),
            namespace: pod.namespace,
            application: Some(pod.application),
        });
        named.flat_map(|app| &app.pods).filter_map(|pod| self.pod(*pod)).chain(outside).collect()
    }

    /// The pods that are bound to a node, or about to be.
    pub fn pods_on(self, node: &str) -> Vec<PodRow> {
        let node = self.state.cluster.by_name.get(node).map(|id| &self.state.cluster.nodes[*id]);
        node.iter().flat_map(|it| &it.residents).filter_map(|it| self.pod(it.pod)).collect()
    }

    pub(super) fn why(self, pod: &Key) -> Option<Why> {
        let reason = self.state.wait_reason(pod).map(|it| Why::Waits(it, self.state.shown_place(pod)));
        reason.or_else(|| self.state.gated.contains_key(pod).then_some(Why::Gated))
    }

    fn pod(self, id: PodId) -> Option<PodRow> {
        let (pod, footprint) = (&self.state.pods[id], self.state.footprint(id));
        let bound_to = pod.node().filter(|_| pod.is_bound());
        census::exists(pod).then(|| PodRow {
            namespace: footprint.namespace.clone(),
            name: pod.key.name().to_owned(),
            application: pod.member.as_ref().map(|it| self.state.queues.apps[it.app].id.clone()),
            state: if pod.is_bound() { "Bound" } else { "Waiting" },
            node: bound_to.map(|node| self.state.cluster.nodes[node].name.clone()),
            waiting_since: pod.member.as_ref().filter(|_| !pod.is_bound()).map(|it| it.created.0),
            placeholder: pod.is_hold(),
            request: Resources::of(&footprint.request),
            borrowed: footprint.borrowed,
            why: self.why(&pod.key),
        })
    }

    /// A namespace, and those whose labels put them below it.
    pub fn subtree(self, top: &str) -> foldhash::HashSet<Text> {
        let label = trimtab_api::hnc::names::label::tree_depth(top);
        let below = self.state.policies.namespaces.iter().filter(|(_, it)| it.labels.get(&label).is_some());
        below.map(|(name, _)| name.clone()).chain([top.into()]).collect()
    }
}

fn ended(app: &Finished) -> AppRow {
    AppRow {
        id: app.id.clone(),
        namespace: app.submitter.namespace.clone(),
        queue: app.queue.clone(),
        user: app.submitter.identity.user.clone(),
        state: app.state().name(),
        submitted: app.submitted.0,
        ended: Some(app.ended.0),
        why: app.cause.clone().map(Why::Ended),
        ..AppRow::default()
    }
}
