//! What a change would do: two copies of the core run ahead, one with the change, and their pods' fates are compared.

use std::{collections::BTreeMap, panic::resume_unwind, thread};

use serde::{Deserialize, Serialize};
use trimtab::Key;

use super::{Change, QueuesReport, queues::quantities};
use crate::{
    amounts::Amounts,
    dialects::Core,
    facts::Text,
    model::{
        Exclusion, State,
        queues::Submitter,
        trial::{Ending, Endings},
    },
};

/// The most effects in a report, and pods that one names.
const MAX_EFFECTS: usize = 2000;
const MAX_NAMED: usize = 20;

/// What a change does to a pod, beyond what would happen without it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    /// It is evicted.
    Preempt,
    /// It is failed, or kept out of every queue.
    Reject,
    /// It stays as it is, but no queue would take its application again.
    RejectIfResubmitted,
    /// It gets a node.
    Start,
    /// It waits, and without the change it would start or be rejected.
    Wait,
    /// Without the change it would be evicted.
    Spare,
    /// It only changes its queue.
    Move,
    /// It stays as it is, but its application would get another queue next time.
    MoveIfResubmitted,
}

/// The pods of one application that fare alike.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Effect {
    /// What happens to them.
    pub outcome: Outcome,
    /// Their namespace.
    pub namespace: String,
    /// Absent for pods that are in no application yet.
    pub application: Option<String>,
    /// Their queue with the change, if they have one.
    pub queue: Option<String>,
    /// Their queue without it, if that is another.
    pub from: Option<String>,
    /// The scheduler's reason for the first of them, if it gives one.
    pub cause: Option<String>,
    /// How many they are.
    pub count: usize,
    /// The names of the first 20.
    pub pods: Vec<String>,
    /// What they request in all.
    pub requests: BTreeMap<String, String>,
}

/// What a [`Proposal`](super::Proposal) would do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WhatIfReport {
    /// How far ahead it looked.
    pub horizon_seconds: u64,
    /// How many pods have each outcome.
    pub totals: BTreeMap<Outcome, usize>,
    /// The first 2,000, in the order of [`Outcome`].
    pub effects: Vec<Effect>,
    /// How many more there are.
    pub omitted: usize,
    /// About the proposal itself.
    pub warnings: Vec<String>,
    /// The queues at the end.
    pub after: QueuesReport,
}

/// A pod that exists now, and is neither a placeholder nor being deleted.
struct Subject {
    key: Key,
    request: Amounts,
    /// An index into the applications.
    app: Option<usize>,
}

struct Application {
    id: Text,
    queue: Text,
    submitter: Submitter,
}

enum Status {
    Running,
    Waiting,
    Rejected(String),
    Preempted(Option<Text>),
}

/// One copy of the core after its run.
struct Future {
    core: Core,
    endings: Endings,
}

fn subjects(state: &State) -> (Vec<Subject>, Vec<Application>) {
    let (mut pods, mut apps) = (Vec::new(), Vec::new());
    for app in state.queues.apps.values() {
        for &id in app.pods.iter().filter(|it| !state.pods[**it].is_hold() && !state.is_leaving(**it)) {
            let request = state.footprint(id).request.clone();
            pods.push(Subject { key: state.pods[id].key.clone(), request, app: Some(apps.len()) });
        }
        let queue = state.queues.all[app.queue].path.clone();
        apps.push(Application { id: app.id.clone(), queue, submitter: app.submitter.clone() });
    }
    let excluded = state.excluded.values().filter_map(|it| it.cause.retried());
    pods.extend(excluded.map(|it| Subject {
        key: it.key.clone(),
        request: it.footprint.request.clone(),
        app: None,
    }));
    (pods, apps)
}

impl Future {
    /// With the pod's queue, if it is still in one.
    fn fate(&self, pod: &Key) -> (Status, Option<Text>) {
        let state = self.core.state();
        if let Some(pod) = state.pods.find(pod).map(|id| &state.pods[id]) {
            let status = if pod.node().is_some() { Status::Running } else { Status::Waiting };
            return (status, pod.app().map(|app| state.queues.queue_of(app).path.clone()));
        }
        let status = match (self.endings.get(pod), state.excluded.get(pod).map(|it| &it.cause)) {
            (Some(Ending::Preempted(cause)), _) => Status::Preempted(cause.clone()),
            (Some(Ending::Failed(cause)), _) => Status::Rejected(cause.to_string()),
            (None, Some(Exclusion::Rejected { rejection, .. })) => Status::Rejected(rejection.to_string()),
            (None, _) => Status::Waiting,
        };
        (status, None)
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    outcome: Outcome,
    queue: Option<Text>,
    from: Option<Text>,
}

type Difference = (Kind, Option<String>);

fn difference(pod: &Key, app: Option<&Application>, [without, with]: [&Future; 2]) -> Option<Difference> {
    let [(before, from), (after, queue)] = [without, with].map(|it| it.fate(pod));
    let [from, queue] = [from, queue].map(|it| it.or_else(|| app.map(|it| it.queue.clone())));
    let from = from.filter(|it| Some(it) != queue.as_ref());
    let (outcome, cause) = match (before, after) {
        (Status::Preempted(_), Status::Preempted(_)) | (Status::Rejected(_), Status::Rejected(_)) => {
            return None;
        }
        (_, Status::Preempted(cause)) => (Outcome::Preempt, cause.map(|it| it.to_string())),
        (_, Status::Rejected(cause)) => (Outcome::Reject, Some(cause)),
        (Status::Preempted(_), _) => (Outcome::Spare, None),
        (Status::Waiting | Status::Rejected(_), Status::Running) => (Outcome::Start, None),
        (Status::Running | Status::Rejected(_), Status::Waiting) => {
            (Outcome::Wait, with.core.state().wait_reason(pod).map(|it| it.sentence(None)))
        }
        _ if from.is_some() => (Outcome::Move, None),
        _ => return None,
    };
    Some((Kind { outcome, queue, from }, cause))
}

/// An application keeps its queue while it has pods, so new rules reach it only when it is submitted again.
fn on_resubmission(app: &Application, [without, with]: [&mut Future; 2]) -> Option<Difference> {
    let from = without.core.queue_for(&app.submitter).ok();
    match with.core.queue_for(&app.submitter) {
        Ok(queue) if Some(&queue) == from.as_ref() || (from.is_none() && queue == app.queue) => None,
        Ok(queue) => Some((Kind { outcome: Outcome::MoveIfResubmitted, queue: Some(queue), from }, None)),
        Err(_) if from.is_none() => None,
        Err(cause) => Some((Kind { outcome: Outcome::RejectIfResubmitted, queue: None, from }, Some(cause))),
    }
}

/// Admission refuses most such changes, so the effects could be those of a change that cannot be made.
fn overcommitment([without, with]: [&Core; 2]) -> Option<String> {
    let [before, after] = [without, with].map(|it| it.state().queues.tenants.overcommitted());
    let parts: Vec<_> = after
        .difference(&before)
        .take(MAX_NAMED)
        .map(|(namespace, it)| format!("{} of {namespace}", it.name()))
        .collect();
    (!parts.is_empty()).then(|| {
        format!(
            "these guarantees add up to more than the guarantee above them: {}. Admission refuses to raise a guarantee that far. \
             This report reduces them in proportion, as happens when the one above is lowered.",
            parts.join(", ")
        )
    })
}

/// `None` once `is_cancelled`.
pub(crate) fn try_out(
    without: Core,
    mut change: Change,
    is_cancelled: &(dyn Fn() -> bool + Sync),
) -> Option<WhatIfReport> {
    let ((pods, apps), mut with) = (subjects(without.state()), without.clone());
    change.apply_to(&mut with);
    change.warnings.extend(overcommitment([&without, &with]));
    let horizon = with.horizon().max(without.horizon());
    let run = |mut core: Core| Some(Future { endings: core.run_ahead(horizon, is_cancelled)?, core });
    let (without, with) = thread::scope(|scope| {
        let (without, with) = (scope.spawn(|| run(without)), run(with));
        (without.join().unwrap_or_else(|panic| resume_unwind(panic)), with)
    });
    let (mut without, mut with) = (without?, with?);
    let after = QueuesReport::of(with.core.state());
    let next_time: Vec<_> = apps.iter().map(|it| on_resubmission(it, [&mut without, &mut with])).collect();

    let (mut totals, mut groups) = (BTreeMap::new(), BTreeMap::<_, (Option<String>, Vec<&Subject>)>::new());
    for pod in &pods {
        let app = pod.app.map(|at| &apps[at]);
        let found = difference(&pod.key, app, [&without, &with]).or_else(|| next_time[pod.app?].clone());
        let Some((kind, cause)) = found else { continue };
        *totals.entry(kind.outcome).or_default() += 1;
        let key = (kind.outcome, pod.key.namespace().unwrap_or_default(), app.map(|it| &it.id), kind);
        groups.entry(key).or_insert((cause, Vec::new())).1.push(pod);
    }
    let (omitted, mut effects) = (groups.len().saturating_sub(MAX_EFFECTS), Vec::new());
    for ((outcome, namespace, application, kind), (cause, mut pods)) in groups.into_iter().take(MAX_EFFECTS) {
        let mut requests = Amounts::default();
        for pod in &pods {
            requests += &pod.request;
        }
        pods.sort_by_key(|it| &it.key);
        effects.push(Effect {
            outcome,
            namespace: namespace.into(),
            application: application.map(ToString::to_string),
            queue: kind.queue.map(|it| it.to_string()),
            from: kind.from.map(|it| it.to_string()),
            cause,
            count: pods.len(),
            pods: pods.iter().take(MAX_NAMED).map(|it| it.key.name().into()).collect(),
            requests: quantities(&requests),
        });
    }
    Some(WhatIfReport {
        horizon_seconds: horizon.as_secs(),
        totals,
        effects,
        omitted,
        warnings: change.warnings,
        after,
    })
}
