//! The work that waits, as one row for each gang and for each set of alike pods, with its place in line.

use std::sync::Arc;

use foldhash::HashMap;
use serde::Serialize;

use super::{
    Board, Resources, Why,
    census::{self, Unbound},
};
use crate::model::{AppId, BucketId, GangId, PodId, Stage};

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LineRow {
    /// The id of its application.
    pub id: Arc<str>,
    pub namespace: Arc<str>,
    /// The name of one of its pods, which no other row has.
    pub pod: String,
    /// Empty if it has none yet.
    pub queue: Arc<str>,
    pub gang: Option<Arc<str>>,
    /// `Waiting`, `Gated` or `Rejected`.
    pub state: &'static str,
    /// From 1. Only gangs that lack room have one, and other pods that have lacked a node for a while.
    pub place: Option<usize>,
    pub expected_start: Option<i64>,
    pub waiting_since: Option<i64>,
    pub request: Resources,
    pub why: Option<Why>,
}

#[derive(PartialEq, Eq, Hash)]
enum Group {
    Gang(GangId),
    Alike(BucketId),
    /// They have their nodes, and are not bound yet.
    Placed(AppId),
}

impl Board<'_> {
    /// In no order.
    pub fn line(self) -> Vec<LineRow> {
        let state = self.state;
        let mut groups = HashMap::<Group, (AppId, Vec<PodId>)>::default();
        for (id, pod) in state.pods.iter().filter(|(_, pod)| census::waits(pod)) {
            let Some(app) = pod.app() else { continue };
            let group = match (state.seat(id), &pod.stage) {
                (Some(seat), _) => Group::Gang(seat.gang),
                (None, Stage::Waiting(bucket)) => Group::Alike(*bucket),
                (None, _) => Group::Placed(app),
            };
            groups.entry(group).or_insert_with(|| (app, Vec::new())).1.push(id);
        }
        let mut rows: Vec<_> =
            groups.iter().filter_map(|(it, (app, pods))| self.group(it, *app, pods)).collect();

        let mut outside = HashMap::default();
        for pod in census::outsiders(state) {
            let name = (pod.namespace.clone(), pod.application.clone(), pod.state);
            let mut unbound = outside.remove(&name).map_or_else(Unbound::default, |(_, it)| it);
            unbound.add_outsider(&pod);
            outside.insert(name, (pod, unbound));
        }
        rows.extend(outside.into_values().map(|(pod, unbound)| LineRow {
            pod: pod.key.name().into(),
            queue: pod.app.map(|it| state.queues.queue_of(it).path.clone()).unwrap_or_default(),
            gang: None,
            state: pod.state,
            place: None,
            expected_start: None,
            waiting_since: unbound.since.map(|it| it.0),
            request: Resources::of(&unbound.waiting),
            why: self.why(pod.key),
            id: pod.application,
            namespace: pod.namespace,
        }));
        rows
    }

    fn group(self, group: &Group, app: AppId, pods: &[PodId]) -> Option<LineRow> {
        let (state, unbound) = (self.state, Unbound::of(self.state, pods.iter().copied()));
        let place = pods.iter().filter_map(|it| state.place_in_line(*it)).min_by_key(|it| it.place);
        let reason = pods.iter().find_map(|it| state.wait_reason(&state.pods[*it].key));
        Some(LineRow {
            id: state.queues.apps[app].id.clone(),
            namespace: state.queues.apps[app].submitter.namespace.clone(),
            pod: state.pods[*pods.first()?].key.name().into(),
            queue: state.queues.queue_of(app).path.clone(),
            gang: if let Group::Gang(id) = group { Some(state.gangs[*id].key.1.clone()) } else { None },
            state: "Waiting",
            place: place.map(|it| it.place),
            expected_start: place.and_then(|it| Some(it.expected_start?.as_millisecond())),
            waiting_since: unbound.since.map(|it| it.0),
            request: Resources::of(&unbound.waiting),
            why: reason.map(|it| Why::Waits(it, None)),
        })
    }
}
