//! Gives a new pod its application and its queue, or else excludes it.

use std::{sync::Arc, time::Duration};

use super::{
    AppId, Arrival, Dialect, Excluded, Exclusion, State, Timer,
    queues::{App, AppState, Submitter},
};
use crate::{
    action::{PodRef, Write},
    facts::{BindState, GangError, GangText, PodFacts, Submission},
    time::Time,
    wait_reason::{Rejection, WaitReason},
    work,
};

/// A rejection cannot be undone, and the pod's queue may have been configured just before it, on another watch. So we
/// wait this long first.
const REJECTION_DELAY: Duration = Duration::from_secs(1);
/// How often a rejected pod that waits is tried again. A new configuration has it tried at once, but nothing tells it
/// that a queue has drained or that another pod has opened its application.
const RETRY_REJECTED: Duration = Duration::from_secs(30);

/// Takes a pod that the state does not have. `before` is the exclusion of a pod of its name.
pub fn admit(state: &mut State, dialect: &mut impl Dialect, facts: Box<PodFacts>, before: Option<&Excluded>) {
    let Some(submission) = &facts.submission else {
        state.insert(*facts, None);
        return;
    };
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
        _ => match (application_for(state, dialect, &facts, submission), before) {
            (Ok(app), _) => {
                let bound_since =
                    if let BindState::Bound { since, .. } = facts.bind_state { Some(since) } else { None };
                let arrival = Arrival { bound_since, recorded: submission.gang_stage };
                let id = state.insert(*facts, Some(app));
                return dialect.note_added(state, id, arrival);
            }
            (Err(rejection), Some(Exclusion::Unqueued(_, Some(at)))) if *at <= state.now => {
                record_rejection(state, &facts, submission, &rejection);
                if !submission.is_replaced {
                    let message = rejection.to_string().into();
                    let cause = Arc::new(WaitReason::Rejected { rejection });
                    return state.fail(pod, "ApplicationRejected", message, Some(cause));
                }
                keep_rejected(state, facts, rejection, state.now)
            }
            (Err(rejection), Some(Exclusion::Rejected { retry, .. })) => {
                keep_rejected(state, facts, rejection, *retry)
            }
            (Err(_), Some(Exclusion::Unqueued(_, Some(at)))) => Exclusion::Unqueued(facts, Some(*at)),
            (Err(_), _) => {
                state.timers.set(state.now + REJECTION_DELAY, Timer::Excluded(pod.key.clone()));
                Exclusion::Unqueued(facts, Some(state.now + REJECTION_DELAY))
            }
        },
    };
    state.exclude(pod, cause);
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

/// The pod's application, which is opened if this is its first pod. A bound pod always gets one.
fn application_for(
    state: &mut State,
    dialect: &mut impl Dialect,
    facts: &PodFacts,
    submission: &Submission,
) -> Result<AppId, Rejection> {
    let name = &facts.footprint.namespace;
    let key = (name.clone(), submission.application(name, &facts.uid, state.config.settings.unique_app_ids));
    if let Some(app) = state.queues.open_apps.get(&key) {
        return Ok(*app);
    }
    let namespace = state.policies.namespaces.get(name).cloned().unwrap_or_default();
    let (queue, gang) =
        state.declarations.apply_to(name, &key.1).map(|it| (it.queue, it.gang)).unwrap_or_default();
    let submitter = Submitter {
        identity: submission.identity(),
        namespace: name.clone(),
        requested: queue.or_else(|| submission.queue.clone()),
        parent_queue: namespace.parent_queue,
    };
    let is_bound = matches!(facts.bind_state, BindState::Bound { .. });
    let queue = match state.queues.place(&submitter) {
        Err(_) if is_bound => state.queues.recovery(),
        placed => placed.map_err(|cause| Rejection::NoQueue(cause.into()))?,
    };
    let app = state.queues.open(App::new(key.1.clone(), submitter, facts, queue, state.now));
    if state.queues.take_terms(queue, &namespace.terms) {
        state.backlog.wake_limited(app, &mut state.queues);
    }
    let mut warnings =
        Vec::from_iter(namespace.problem.map(|it| ("InvalidNamespace", format!("namespace {name}: {it}"))));
    warnings.extend(state.queues.tenants.problem(name).map(|it| ("InvalidQuota", it)));
    let gang = gang.as_ref().or(submission.gang.as_ref()).filter(|_| state.config.settings.gangs);
    match gang.map(GangText::parse) {
        Some(Ok(Some(spec))) => {
            if !is_bound {
                dialect.check(state, app, &spec).inspect_err(|_| drop(state.queues.close(app)))?;
            }
            state.queues.apps[app].is_gang = true;
            dialect.open(state, app, spec);
        }
        Some(Err(GangError::TooLarge(cause))) if !is_bound => {
            state.queues.close(app);
            return Err(Rejection::Gang(cause.into()));
        }
        Some(Err(error)) => warnings.push(("TaskGroupsError", error.to_string())),
        Some(Ok(None)) | None => {}
    }
    for (reason, note) in warnings.into_iter().filter(|_| !is_bound) {
        state.outbox.warn(PodRef::of(facts), reason, note);
    }
    state.history.take_queue_changes(&mut state.queues);
    state.history.app_opened(&key.1, &state.queues.all[queue].path);
    state.queues.open_apps.insert(key, app);
    Ok(app)
}
