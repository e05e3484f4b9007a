//! What the core asks of a dialect: one way in which users declare a gang.

use super::{AppId, Candidate, Pod, PodId, State};
use crate::{
    action::{GangWrite, Outcome},
    facts::{GangSpec, GangStage},
    time::Time,
    wait_reason::Rejection,
    work::Meter,
};

/// What a new pod shows of its gang's progress, which matters after a restart.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub bound_since: Option<Time>,
    pub recorded: Option<GangStage>,
}

pub trait Dialect: Default {
    /// Whether a new application can run this gang.
    fn check(&self, state: &State, app: AppId, gang: &GangSpec) -> Result<(), Rejection>;

    /// Makes a new application a gang.
    fn open(&mut self, state: &State, app: AppId, gang: GangSpec);

    fn close(&mut self, state: &mut State, app: AppId);

    fn note_added(&mut self, state: &mut State, pod: PodId, arrival: Arrival);

    fn note_removed(&mut self, id: PodId, pod: &Pod);

    /// Acts on [`State::changed_gangs`], and on the actions for pods that exist only in memory.
    fn reconcile(&mut self, state: &mut State, meter: &Meter);

    /// Places or parks a pod as its gang requires. Returns false if it is to be scheduled as any other.
    fn attempt(&mut self, state: &mut State, pod: Candidate) -> bool;

    /// A pod for which [`attempt`](Self::attempt) returned false has been parked.
    fn note_parked(&mut self, state: &mut State, pod: Candidate);

    /// Whether the rest of the pod's gang depends on it, so that its room must never go to another pod.
    fn keeps_room(&self, state: &State, pod: PodId) -> bool;

    /// Whether a write about a gang's leader has yet to have its effect.
    fn is_pending(&self, state: &State, leader: PodId, write: &GangWrite) -> bool;

    /// Takes the outcome of such a write, and returns whether the write is finished.
    fn done(&mut self, state: &mut State, leader: PodId, write: &GangWrite, outcome: &Outcome) -> bool;
}
