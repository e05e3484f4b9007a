//! What the core asks to have written, and what it is told of the result.

use std::sync::Arc;

use trimtab::Key;

use super::Step;
use crate::facts::{GangSpec, GangStage, Loan, Text};

/// One pod, and not a later one of its name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodRef {
    pub key: Key,
    pub uid: Text,
}

/// A write about one pod. Each is safe to repeat, and the core hands it out again until it has had its effect.
#[derive(Clone, Debug)]
pub struct Action {
    pub pod: PodRef,
    pub deed: Deed,
    /// How many times it has been tried before.
    pub attempts: u8,
}

#[derive(Clone, Debug)]
pub enum Deed {
    /// The ticket tells one placement of the pod from another.
    Prepare {
        ticket: u64,
        steps: Vec<Step>,
    },
    Bind {
        ticket: u64,
        node: Text,
        loan: Option<Loan>,
    },
    /// Put back the requests that were lowered for a loan.
    Restore,
    Fail {
        reason: &'static str,
        message: Text,
    },
    Evict {
        message: Text,
    },
    /// Delete a placeholder.
    Retire,
    /// Make a placeholder that the pod owns.
    Make(Box<Placeholder>),
    Record(GangStage),
}

#[derive(Clone, Debug)]
pub struct Placeholder {
    pub key: Key,
    pub application: Text,
    pub gang: Arc<GangSpec>,
    /// Which of the gang's task groups it is in.
    pub group: usize,
}

#[derive(Clone, Debug)]
pub enum Outcome {
    /// It has landed, or its object has moved on and the watch will tell.
    Done,
    /// It is certain not to have landed.
    Refused(String),
    /// The pod's requests could not be lowered, so it is not to borrow.
    NoLoan(String),
    Unclear(String),
}

/// Something for people to read, which no decision waits for.
#[derive(Clone, Debug)]
pub enum Notice {
    /// Why the pod waits may have changed.
    Waiting(Key),
    Warning {
        pod: PodRef,
        reason: &'static str,
        note: String,
    },
}

/// Why a pod waits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reason {
    /// Whether more nodes could help, which is what an autoscaler wants to know.
    pub lacks_nodes: bool,
    pub message: Text,
}

impl Reason {
    pub fn no_node(message: impl Into<Text>) -> Self {
        Self { lacks_nodes: true, message: message.into() }
    }

    pub fn held(message: impl Into<Text>) -> Self {
        Self { lacks_nodes: false, message: message.into() }
    }

    /// The reason of the `PodScheduled` condition.
    pub fn word(&self) -> &'static str {
        if self.lacks_nodes { "Unschedulable" } else { "SchedulingSkipped" }
    }
}
