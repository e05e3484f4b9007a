//! What the core asks of the dialects in which users declare gangs.

use std::sync::Arc;

use trimtab::Key;

use super::{AppId, Candidate, Finisher, GangId, Pod, PodId, State};
use crate::{
    action::{GangWrite, Outcome},
    facts::{GangObject, GangSource, GangStage, PodFacts, Submission, Text, TopologyRequest},
    time::Time,
    wait_reason::{Rejection, WaitReason},
    work::Meter,
};

/// What a new pod shows of its gang's progress, which matters after a restart.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub bound_since: Option<Time>,
    pub recorded: Option<GangStage>,
}

/// Whether a pod is in a gang.
pub enum Reading {
    /// With a warning, if it asks for something that cannot be followed.
    Alone(Option<String>),
    Member(Joining),
    /// Its owner may make it a member, and has not been seen.
    OwnerUnseen,
    /// Its gang's declaration is missing, or cannot be followed.
    Waits(WaitReason),
}

pub struct Joining {
    /// Within the pod's namespace.
    pub gang: Text,
    pub role: Text,
    /// The name and uid of the pod's controller.
    pub controller: Option<(Text, Text)>,
    pub topology: Option<Arc<TopologyRequest>>,
}

pub trait Dialect: Default {
    /// Takes in an object that declares a gang, or from which one is inferred. Returns whether it has changed.
    fn declare(
        &mut self,
        state: &mut State,
        source: GangSource,
        key: &Key,
        object: Option<GangObject>,
    ) -> bool;

    /// Adds what the pod's owner says about how long it runs.
    fn complete(&self, facts: &mut PodFacts);

    /// Reads a new pod, and gives it its gang's application and queue unless it names its own.
    fn read(&self, state: &State, facts: &mut PodFacts) -> Reading;

    /// What a pod that has succeeded was a member of.
    fn finisher(&self, pod: &Key, submission: &Submission) -> Option<Finisher>;

    /// Gives a new gang its terms, from its first pod. A gang that has a bound pod is never rejected.
    fn open(&mut self, state: &mut State, gang: GangId, first: &PodFacts) -> Result<(), Rejection>;

    fn close(&mut self, state: &mut State, gang: GangId);

    fn close_application(&mut self, app: AppId);

    fn note_added(&mut self, state: &mut State, pod: PodId, arrival: Arrival);

    fn note_removed(&mut self, id: PodId, pod: &Pod);

    /// Carries out the actions for pods that exist only in memory.
    fn act_in_memory(&mut self, state: &mut State, meter: &Meter);

    /// Acts on a change among a gang's members, or on its timer.
    fn advance(&mut self, state: &mut State, gang: GangId);

    /// Places or parks a member in a way of the dialect's own. Returns false if the core is to.
    fn attempt(&mut self, state: &mut State, pod: Candidate) -> bool;

    /// The gang was tried, and the nodes or a quota do not hold it.
    fn note_lacking_room(&mut self, state: &mut State, gang: GangId);

    /// Whether the pod has taken over room that its gang held, which must not go to another pod.
    fn keeps_room(&self, state: &State, pod: PodId) -> bool;

    /// Whether a write about a gang's leader has yet to have its effect.
    fn is_pending(&self, state: &State, leader: PodId, write: &GangWrite) -> bool;

    /// Takes the outcome of such a write, and returns whether the write is finished.
    fn done(&mut self, state: &mut State, leader: PodId, write: &GangWrite, outcome: &Outcome) -> bool;
}
