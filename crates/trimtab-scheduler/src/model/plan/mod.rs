//! The decisions. Each planner reads the state, or tries moves within a [`Txn`](super::state::Txn), and gives a [`Plan`].

mod clear;
mod forecast;
pub mod group;
pub mod lend;
pub mod line;
pub mod place;
pub mod preempt;
pub mod survey;
mod topology;
pub mod trim;
mod victims;

use self::group::Group;
use super::{
    cluster::Node,
    constraints::{Contender, Filter, Holder, Reservation, Right},
    history::Change,
    ids::{AppId, GangId, NodeId, PodId, QueueId, ROOT},
    queues::{Exceeded, Queue},
    state::{Blocked, Candidate, Departure, Mark, Need, State, Txn, Waiter},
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
    /// The gang whose members the assignments are, if none of them may be bound without the others.
    pub jointly: Option<GangId>,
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
    pub pod: Candidate,
    pub node: NodeId,
    pub start: Start,
    pub steps: Vec<PreBindStep>,
    /// Whether it takes reserved room, because it ends in time.
    pub is_backfill: bool,
}

pub enum Start {
    /// The pod fits the node now. A loan comes with the pod's lowered footprint.
    Now { loan: Option<Box<(Loan, Footprint)>> },
    /// The pod fits once these have left. With `nominate`, its status names the node meanwhile.
    After { leavers: Vec<PodId>, nominate: bool },
    /// The pod fits once those have left that another member of its gang waits for.
    Following,
}

impl Assignment {
    /// On a node that the pod fits now.
    pub fn now(state: &State, filter: &Filter<'_>, pod: Candidate, node: NodeId) -> Option<Self> {
        let (start, steps) = (Start::Now { loan: None }, state.pre_bind(filter, pod.pod, node)?);
        Some(Self { pod, node, start, steps, is_backfill: filter.is_backfill(node) })
    }

    fn try_in(&self, txn: &mut Txn<'_>) {
        txn.place(self.pod.pod, self.node, self.steps.clone());
    }
}

impl From<Assignment> for Plan {
    fn from(assignment: Assignment) -> Self {
        Self { assignments: vec![assignment], ..Self::default() }
    }
}
