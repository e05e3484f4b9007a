//! The decisions. Each planner reads the state, or tries moves within a [`Txn`](super::state::Txn), and gives a [`Plan`].

pub mod lend;
pub mod place;
pub mod preempt;
pub mod reserve;
pub mod trim;
mod victims;

use super::{
    history::Change,
    ids::{AppId, ClassId, NodeId, PodId, QueueId},
    queues::{Exceeded, Queue},
    state::{Candidate, Departure, State, Txn},
};
use crate::{
    action::PreBindStep,
    facts::{Footprint, Loan, Text},
};

/// What is to change. [`commit`](super::commit::commit) applies it.
#[derive(Default)]
#[must_use]
pub struct Plan {
    pub evictions: Vec<Eviction>,
    pub assignments: Vec<Assignment>,
    /// Moves a class's reservation to a node, or ends it.
    pub reservation: Option<(ClassId, Option<NodeId>)>,
}

pub struct Eviction {
    pub pod: PodId,
    pub cause: EvictionCause,
}

pub enum EvictionCause {
    /// With the message that the pod gets.
    Preempted(Text),
    /// The pod only holds room, which is no longer needed. The change is for the journal.
    Unneeded(Change),
}

pub struct Assignment {
    pub pod: PodId,
    pub class: ClassId,
    pub node: NodeId,
    pub start: Start,
}

pub enum Start {
    /// The pod fits the node now. A loan comes with the pod's lowered footprint.
    Now { steps: Vec<PreBindStep>, loan: Option<Box<(Loan, Footprint)>> },
    /// The pod fits once these have left. With `nominate`, its status names the node meanwhile.
    After { leavers: Vec<PodId>, nominate: bool },
}

impl Assignment {
    pub fn new(Candidate { pod, class, .. }: Candidate, node: NodeId, start: Start) -> Self {
        Self { pod, class, node, start }
    }
}

impl From<Assignment> for Plan {
    fn from(assignment: Assignment) -> Self {
        Self { assignments: vec![assignment], ..Self::default() }
    }
}
