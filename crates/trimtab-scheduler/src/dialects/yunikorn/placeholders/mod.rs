//! Gangs by placeholders: these take the room for all members first, and each member then replaces one.
//!
//! This file connects gangs to the core. [`lifecycle`] creates and deletes placeholders, and [`placing`] finds nodes.

mod gang;
mod in_memory;
mod lifecycle;
mod placing;
pub mod pod;

use std::collections::BTreeSet;

use foldhash::HashMap;

pub use self::gang::{Gang, Phase};
use crate::{
    action::{GangWrite, Outcome},
    amounts::Amounts,
    config::ApplicationOrder,
    facts::{GangSpec, GangStage, Role},
    model::{AppId, Arrival, Candidate, Dialect, Pod, PodId, State},
    wait_reason::{LimitCause, QueueLimit, Rejection},
    work::Meter,
};

/// The most members of the forming gangs of one namespace under a hierarchical quota. No quota counts their
/// placeholders, and each takes about 450 bytes here.
const MAX_IN_MEMORY: usize = 20_000;

#[derive(Default)]
pub struct Gangs {
    all: HashMap<AppId, Gang>,
    /// The gangs that hold room and still lack some.
    gathering: BTreeSet<AppId>,
}

impl Gangs {
    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.all.is_empty() && self.gathering.is_empty()
    }

    pub fn get(&self, app: AppId) -> Option<&Gang> {
        self.all.get(&app)
    }

    fn of(&mut self, pod: &Pod) -> Option<&mut Gang> {
        self.all.get_mut(&pod.app()?)
    }
}

impl Dialect for Gangs {
    fn check(&self, state: &State, app: AppId, spec: &GangSpec) -> Result<(), Rejection> {
        let (queues, total, nothing) = (&state.queues, spec.total(), Amounts::default());
        let (leaf, namespace) = (queues.queue_of(app), &queues.apps[app].submitter.namespace);
        if leaf.policy.order != ApplicationOrder::Fifo {
            let cause =
                format!("a gang needs a queue whose application.sort.policy is fifo, unlike {}", leaf.path);
            return Err(Rejection::Gang(cause.into()));
        }
        // A tenant's gang waits for a larger maximum. Failed pods would only be replaced, and fail again.
        for (_, queue) in queues.path(queues.apps[app].queue).filter(|_| leaf.tenant.is_none()) {
            if let Some((resource, max)) = queue.terms.max.passed_by(&nothing, &total).next() {
                let cause = LimitCause::GangRejected(resource.shortage(total.get(resource), max));
                let limit = QueueLimit { queue: queue.path.clone(), account: None, for_gang: true, cause };
                return Err(Rejection::QueueLimit(limit.into()));
            }
        }
        if queues.tenants.is_under_quota(namespace) {
            let neighbors =
                self.all.iter().filter(|(app, _)| queues.apps[**app].submitter.namespace == *namespace);
            let forming: usize = neighbors.map(|(_, gang)| gang.slots.len()).sum();
            if forming.saturating_add(usize::try_from(total.pods).unwrap_or(usize::MAX)) > MAX_IN_MEMORY {
                let cause = format!(
                    "the gangs that wait in namespace {namespace} would have more than {MAX_IN_MEMORY} members"
                );
                return Err(Rejection::Gang(cause.into()));
            }
        }
        Ok(())
    }

    fn open(&mut self, state: &State, id: AppId, spec: GangSpec) {
        self.all.insert(id, Gang::new(state, id, spec));
    }

    fn close(&mut self, state: &mut State, app: AppId) {
        self.gathering.remove(&app);
        if let Some(mut gang) = self.all.remove(&app) {
            gang.set_timer(state, None);
        }
    }

    fn note_added(&mut self, state: &mut State, pod: PodId, arrival: Arrival) {
        if let Some(gang) = self.of(&state.pods[pod]) {
            gang.add(state, pod, arrival);
        }
    }

    fn note_removed(&mut self, id: PodId, pod: &Pod) {
        if let Some(gang) = self.of(pod) {
            gang.forget(id, pod);
        }
    }

    fn reconcile(&mut self, state: &mut State, meter: &Meter) {
        while !meter.is_exhausted()
            && let Some(action) = state.outbox.in_memory.pop_front()
        {
            self.carry_out(state, &action);
        }
        for app in std::mem::take(&mut state.changed_gangs) {
            self.advance(state, app);
        }
    }

    fn attempt(&mut self, state: &mut State, pod: Candidate) -> bool {
        self.place(state, pod)
    }

    fn note_parked(&mut self, state: &mut State, pod: Candidate) {
        if let Some(gang) = self.all.get_mut(&pod.app) {
            gang.pass_on_reason(state, pod);
        }
    }

    fn keeps_room(&self, state: &State, pod: PodId) -> bool {
        let member = state.pods[pod].member.as_ref().filter(|it| matches!(it.role, Role::Member(_)));
        member.and_then(|it| self.get(it.app)).is_some_and(|gang| gang.phase == Phase::Running)
    }

    fn is_pending(&self, state: &State, leader: PodId, write: &GangWrite) -> bool {
        let gang = state.pods[leader].app().and_then(|app| self.get(app));
        gang.filter(|gang| gang.leader == Some(leader)).is_some_and(|gang| match write {
            GangWrite::CreatePlaceholder(it) => {
                gang.phase == Phase::Forming && gang.placeholder_in(state, &it.key).is_none()
            }
            GangWrite::Record(recorded) => gang.phase == Phase::Recording(*recorded),
        })
    }

    fn done(&mut self, state: &mut State, leader: PodId, write: &GangWrite, outcome: &Outcome) -> bool {
        let Some(gang) = self.of(&state.pods[leader]) else { return true };
        match (write, outcome) {
            // Once it is stored that all placeholders are bound, the members may replace them.
            (GangWrite::Record(GangStage::Gathered), Outcome::Done) => gang.enter(state, Phase::Running),
            (GangWrite::Record(GangStage::TimedOut), Outcome::Done) => gang.time_out(state),
            (GangWrite::CreatePlaceholder(_), Outcome::Refused(error)) => {
                gang.note_refusal(state, error);
                return false;
            }
            _ => return false,
        }
        true
    }
}
