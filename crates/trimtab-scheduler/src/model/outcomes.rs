//! Which writes are still needed, and what follows from their outcomes.

use std::time::Duration;

use trimtab::Key;

use super::{Dialect, Exclusion, PodId, Progress, Stage, State, Timer, binding, gangs::upkeep, intake};
use crate::{
    action::{Action, Outcome, PreBindStep, Write},
    time::backoff,
    wait_reason::Failure,
};

/// How long after a successful write we check that it has had its effect.
const CONFIRMATION: Duration = Duration::from_secs(10);
/// How long after it was sent an allocation may still show on the watch. The API server ends each request within a minute.
const LANDING: Duration = Duration::from_mins(3);
const RETRIES: u8 = 3;

/// Whether an action has yet to have its effect.
pub fn is_pending(state: &State, dialect: &impl Dialect, Action { pod, write, .. }: &Action) -> bool {
    let id = || state.pods.find_exact(pod);
    match write {
        Write::PreBind { ticket, .. } | Write::Bind { ticket, .. } => {
            id().is_some_and(|id| matches!(&state.pods[id].stage, Stage::Placed(it) if it.ticket == *ticket))
        }
        Write::ReleaseClaim { claim, version, .. } => {
            let claim = state.constraints.devices.claims.get(claim).filter(|it| it.is_releasing);
            claim.and_then(|it| it.facts.as_ref()).is_some_and(|it| it.version == *version)
        }
        Write::Restore => matches!(state.exclusion(pod), Some(Exclusion::Restoring(_))),
        Write::Fail { .. } => matches!(state.exclusion(pod), Some(Exclusion::Failing)),
        Write::Nominate { evictions, .. } => evictions.iter().any(|it| is_pending(state, dialect, it)),
        Write::Preempt { .. } | Write::Delete => {
            id().is_some_and(|id| state.is_leaving(id) && !state.footprint(id).terminating)
        }
        Write::Gang(write) => id().is_some_and(|id| dialect.is_pending(state, id, write)),
    }
}

/// Holds the devices that an action allocates, whatever becomes of its pod, until the watch shows the outcome.
pub fn note_sent(state: &mut State, action: &Action) {
    let Write::PreBind { steps, .. } = &action.write else { return };
    for step in steps.iter().filter_map(PreBindStep::claim).filter(|it| it.allocation.is_some()) {
        state.constraints.devices.note_sent(step, state.now + LANDING);
        state.timers.set(state.now + LANDING, Timer::Claim(step.claim.clone()));
    }
}

pub fn expire_claim(state: &mut State, key: Key) {
    let freed = state.constraints.devices.expire(&key, state.now);
    state.note_freed(freed);
    state.outdated.claims.insert(key);
}

/// An action that is not finished is sent again later, if it is still pending then.
pub fn done(state: &mut State, dialect: &mut impl Dialect, mut action: Action, outcome: &Outcome) {
    if let (Write::PreBind { steps, .. }, Outcome::StepRefused(first, _)) = (&action.write, outcome) {
        for step in steps.iter().skip(*first).filter_map(PreBindStep::claim) {
            let freed = state.constraints.devices.note_refused(step);
            state.note_freed(freed);
            state.outdated.claims.insert(step.claim.clone());
        }
    }
    if !is_pending(state, dialect, &action) {
        return;
    }
    match (&action.write, state.pods.find_exact(&action.pod), outcome) {
        (Write::PreBind { .. }, Some(id), Outcome::Done) => return binding::bind_when_ready(state, id),
        (Write::Bind { .. }, id, Outcome::Done) => {
            // An earlier refusal no longer stands.
            if let Some((id, placement)) = id.and_then(|id| Some((id, state.pods.placement(id)?))) {
                placement.progress = Progress::Sent(None);
                state.recount(id);
            }
            return;
        }
        (Write::Bind { .. }, Some(id), Outcome::Refused(error))
            if upkeep::keeps_room(state, id) || dialect.keeps_room(state, id) =>
        {
            if let Some(placement) = state.pods.placement(id) {
                placement.progress = Progress::Sent(Some(error.as_str().into()));
            }
            state.recount(id);
            state.outbox.note_waiting(action.pod.key.clone());
        }
        // Giving up would leave its devices held until the write can no longer land.
        (Write::PreBind { steps, .. }, _, Outcome::Unclear(_))
            if action.attempts < RETRIES && steps.iter().any(PreBindStep::is_for_devices) => {}
        // A volume's step succeeds only at the version that we saw, so one that is stored late takes nothing from another pod.
        (Write::PreBind { .. }, Some(id), Outcome::StepRefused(_, error) | Outcome::Unclear(error))
        | (Write::Bind { .. }, Some(id), Outcome::Refused(error)) => {
            return give_up(state, dialect, id, error, false);
        }
        (Write::Bind { .. }, Some(id), Outcome::NoLoan(error)) => {
            return give_up(state, dialect, id, error, true);
        }
        // A pod whose status cannot be written still gets its room from this leader.
        (Write::Nominate { evictions, .. }, ..)
            if matches!(outcome, Outcome::Done) || action.attempts == RETRIES =>
        {
            state.outbox.actions.extend(evictions.iter().cloned());
            return state.outbox.note_waiting(action.pod.key);
        }
        (Write::Gang(write), Some(id), _) if dialect.done(state, id, write, outcome) => return,
        (Write::Restore, _, Outcome::Refused(error)) => {
            state.exclude(action.pod.clone(), Exclusion::Restoring(Some(error.as_str().into())));
        }
        _ => {}
    }
    action.attempts = action.attempts.saturating_add(1);
    let pause = backoff(action.attempts);
    let at = state.now + if matches!(outcome, Outcome::Done) { pause.max(CONFIRMATION) } else { pause };
    state.outbox.retry_at(at, action);
    state.timers.set(at, Timer::Retry);
}

/// Takes the pod's node away, and applies any change to the pod that was put off while its binding was under way.
fn give_up(state: &mut State, dialect: &mut impl Dialect, id: PodId, error: &str, forbids_loan: bool) {
    let newer = state.pods.placement(id).and_then(|it| it.newer.take());
    binding::back_off(state, id, Failure::WriteFailed { error: error.into() }, forbids_loan);
    if let Some(facts) = newer {
        intake::set_pod(state, dialect, &facts.key.clone(), Some(facts));
    }
}
