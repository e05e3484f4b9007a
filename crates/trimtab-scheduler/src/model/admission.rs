//! Gives a new pod its application, its queue and its gang, or else excludes it.

use std::{sync::Arc, time::Duration};

use super::{
    AppId, Arrival, Dialect, Excluded, Exclusion, GangId, Joining, Reading, Seat, State, Timer,
    queues::{App, AppState, Submitter},
};
use crate::{
    action::{PodRef, Write},
    facts::{BindState, PodFacts, Submission, Text},
    time::Time,
    wait_reason::{Rejection, WaitReason},
    work,
};

/// How long a pod waits for its owner to show up on that kind's watch, before it is taken to be in no gang.
const OWNER_DELAY: Duration = Duration::from_secs(5);
/// A rejection cannot be undone, and the pod's queue may have been configured just before it, on another watch. So we
/// wait this long first.
const REJECTION_DELAY: Duration = Duration::from_secs(1);
/// How often a rejected pod that waits is tried again. A new configuration has it tried at once, but nothing tells it
/// that a queue has drained or that another pod has opened its application.
const RETRY_REJECTED: Duration = Duration::from_secs(30);

/// Takes a pod that the state does not have. `before` is the exclusion of a pod of its name.
pub fn admit(state: &mut State, dialect: &mut impl Dialect, facts: Box<PodFacts>, before: Option<&Excluded>) {
    if facts.submission.is_none() {
        state.insert(*facts, None, None);
        return;
    }
    work::spend(work::POD);
    let pod = PodRef::of(&facts);
    let before = before.filter(|it| it.uid == pod.uid).map(|it| &it.cause);
    let cause = match (&facts.bind_state, before) {
        (BindState::Lowered, Some(Exclusion::Restoring(error))) => Exclusion::Restoring(error.clone()),
        (BindState::Lowered, _) => {
            state.outbox.send(pod.clone(), Write::Restore);
            Exclusion::Restoring(None)
        }
        (BindState::Unbound { .. } | BindState::Oversized(_), Some(Exclusion::Failing)) => Exclusion::Failing,
        (BindState::Oversized(limit), _) => Exclusion::TooLarge(*limit),
        (BindState::Unbound { .. }, _)
            if !state.policies.namespaces.contains_key(&facts.footprint.namespace) =>
        {
            Exclusion::Unqueued(facts, None)
        }
        _ => match enter(state, dialect, facts, before) {
            Some(cause) => cause,
            None => return,
        },
    };
    state.exclude(pod, cause);
}

/// Returns why the pod stays out, unless it is in or has been failed.
fn enter(
    state: &mut State,
    dialect: &mut impl Dialect,
    mut facts: Box<PodFacts>,
    before: Option<&Exclusion>,
) -> Option<Exclusion> {
    let bound_since = if let BindState::Bound { since, .. } = facts.bind_state { Some(since) } else { None };
    let is_bound = bound_since.is_some();
    // What a dialect adds must not be taken for the pod's own when it is tried again.
    let unread = facts
        .submission
        .clone()
        .filter(|it| !is_bound && (it.membership.is_some() || !state.declarations.is_empty()));
    let (joining, warning) = match (dialect.read(state, &mut facts), before) {
        (Reading::Member(joining), _) => (Some(joining), None),
        (Reading::Alone(warning), _) => (None, warning),
        _ if is_bound => (None, None),
        (Reading::Waits(reason), _) => return Some(Exclusion::Undeclared(facts, Arc::new(reason))),
        (Reading::OwnerUnseen, Some(Exclusion::Unowned(_, at))) if state.now < *at => {
            return Some(Exclusion::Unowned(facts, *at));
        }
        (Reading::OwnerUnseen, None | Some(Exclusion::Unqueued(_, None))) => {
            state.timers.set(state.now + OWNER_DELAY, Timer::Excluded(facts.key.clone()));
            return Some(Exclusion::Unowned(facts, state.now + OWNER_DELAY));
        }
        (Reading::OwnerUnseen, _) => (None, None),
    };
    let submission = facts.submission.as_ref()?;
    let rejection = match join(state, dialect, &facts, submission, joining) {
        Ok((app, seat)) => {
            if let Some(warning) = warning.filter(|_| !is_bound) {
                state.outbox.warn(PodRef::of(&facts), "NotAGang", warning);
            }
            let arrival = Arrival { bound_since, recorded: submission.gang_stage };
            let id = state.insert(*facts, Some(app), seat);
            dialect.note_added(state, id, arrival);
            return None;
        }
        Err(rejection) => rejection,
    };
    let is_due = matches!(before, Some(Exclusion::Unqueued(_, Some(at))) if *at <= state.now);
    if is_due {
        record_rejection(state, &facts, submission, &rejection);
        if !submission.is_replaced {
            let message = rejection.to_string().into();
            let cause = Arc::new(WaitReason::Rejected { rejection });
            state.fail(PodRef::of(&facts), "ApplicationRejected", message, Some(cause));
            return None;
        }
    }
    facts.submission = unread.or(facts.submission);
    Some(match before {
        _ if is_due => keep_rejected(state, facts, rejection, state.now),
        Some(Exclusion::Rejected { retry, .. }) => keep_rejected(state, facts, rejection, *retry),
        Some(Exclusion::Unqueued(_, Some(at))) => Exclusion::Unqueued(facts, Some(*at)),
        _ => {
            state.timers.set(state.now + REJECTION_DELAY, Timer::Excluded(facts.key.clone()));
            Exclusion::Unqueued(facts, Some(state.now + REJECTION_DELAY))
        }
    })
}

fn record_rejection(state: &mut State, facts: &PodFacts, submission: &Submission, rejection: &Rejection) {
    let namespace = &facts.footprint.namespace;
    let id = submission.application(namespace, &facts.uid, state.config.settings.unique_app_ids);
    state.history.take_queue_changes(&mut state.queues);
    let cause = state.history.app_rejected(&id, namespace, submission, &rejection.to_string());
    state.declarations.note(namespace, &id, Some((AppState::Rejected, Some(cause))));
}

fn keep_rejected(state: &mut State, facts: Box<PodFacts>, cause: Rejection, mut retry: Time) -> Exclusion {
    state.history.take_queue_changes(&mut state.queues);
    if retry <= state.now {
        retry = state.now + RETRY_REJECTED;
        state.timers.set(retry, Timer::Excluded(facts.key.clone()));
    }
    Exclusion::Rejected { facts, rejection: cause, retry }
}

/// The pod's application and its seat in a gang, which are opened if this is their first pod. All members of a gang are
/// in the application of the first. A bound pod always gets one.
fn join(
    state: &mut State,
    dialect: &mut impl Dialect,
    facts: &PodFacts,
    submission: &Submission,
    joining: Option<Joining>,
) -> Result<(AppId, Option<Seat>), Rejection> {
    let namespace = &facts.footprint.namespace;
    let key = joining.as_ref().map(|it| (namespace.clone(), it.gang.clone()));
    let mut gang = key
        .as_ref()
        .zip(joining.as_ref())
        .and_then(|(key, it)| state.gangs.find(key, it.controller.as_ref()));
    let app = if let Some(gang) = gang {
        state.gangs[gang].app
    } else {
        let id = submission.application(namespace, &facts.uid, state.config.settings.unique_app_ids);
        let known = state.queues.open_apps.get(&(namespace.clone(), id.clone())).copied();
        let app = known.map_or_else(|| open_application(state, facts, submission, id), Ok)?;
        if let Some(key) = key.filter(|_| !facts.footprint.terminating) {
            let id: GangId = *gang.insert(state.gangs.open(key, app, submission.created));
            if let Err(rejection) = dialect.open(state, id, facts) {
                state.gangs.remove(id);
                known.is_none().then(|| state.queues.close(app));
                return Err(rejection);
            }
        }
        known.is_none().then(|| announce(state, facts, app));
        app
    };
    let seat = gang.zip(joining).map(|(gang, Joining { role, controller, topology, .. })| {
        state.gangs[gang].controllers.extend(controller);
        Seat::new(gang, role, topology)
    });
    Ok((app, seat))
}

/// Counts the use of a pod that ended before this leader saw it, as far as the stored accounts lack that.
pub fn count_finished(state: &mut State, facts: &PodFacts, ended: Time) {
    let (Some(submission), BindState::Bound { since, .. }) = (&facts.submission, &facts.bind_state) else {
        return;
    };
    let namespace = &facts.footprint.namespace;
    let id = submission.application(namespace, &facts.uid, state.config.settings.unique_app_ids);
    let known = state.queues.open_apps.get(&(namespace.clone(), id.clone())).copied();
    let Ok(app) = known.map_or_else(|| open_application(state, facts, submission, id), Ok) else { return };
    state.queues.accrue_since(app, &facts.footprint.request, *since, ended.min(state.now));
    known.is_none().then(|| state.queues.close(app));
    state.history.take_queue_changes(&mut state.queues);
}

fn open_application(
    state: &mut State,
    facts: &PodFacts,
    submission: &Submission,
    id: Text,
) -> Result<AppId, Rejection> {
    let name = &facts.footprint.namespace;
    let namespace = state.policies.namespaces.get(name).cloned().unwrap_or_default();
    let queue = state.declarations.apply_to(name, &id).and_then(|it| it.queue);
    let submitter = Submitter {
        identity: submission.identity(),
        namespace: name.clone(),
        requested: queue.or_else(|| submission.queue.clone()),
        parent_queue: namespace.parent_queue,
    };
    let queue = match state.queues.place(&submitter) {
        Err(_) if matches!(facts.bind_state, BindState::Bound { .. }) => state.queues.recovery(),
        placed => placed.map_err(|cause| Rejection::NoQueue(cause.into()))?,
    };
    let app = state.queues.open(App::new(id, submitter, facts, queue, state.now));
    if state.queues.take_terms(queue, &namespace.terms) {
        state.backlog.wake_limited(app, &mut state.queues);
    }
    Ok(app)
}

/// Lets a new application take more pods, and warns its first of mistakes in what its queue is made from.
fn announce(state: &mut State, facts: &PodFacts, app: AppId) {
    let name = &facts.footprint.namespace;
    if !matches!(facts.bind_state, BindState::Bound { .. }) {
        if let Some(problem) = state.policies.namespaces.get(name).and_then(|it| it.problem.as_ref()) {
            state.outbox.warn(PodRef::of(facts), "InvalidNamespace", format!("namespace {name}: {problem}"));
        }
        if let Some(problem) = state.queues.tenants.problem(name) {
            state.outbox.warn(PodRef::of(facts), "InvalidQuota", problem);
        }
    }
    let id = state.queues.apps[app].id.clone();
    state.history.take_queue_changes(&mut state.queues);
    state.history.app_opened(&id, &state.queues.queue_of(app).path);
    state.queues.open_apps.insert((name.clone(), id), app);
}
