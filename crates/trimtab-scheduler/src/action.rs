//! The writes that the core asks for, and their outcomes.

use std::sync::Arc;

use serde::Serialize;
use trimtab::Key;

use crate::{
    amounts::Amounts,
    facts::{Allocation, BindMarks, DeviceRequests, GangSpec, GangStage, Loan, PodFacts, Text},
    wait_reason::WaitReason,
};

/// One pod, and not a later one of the same name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodRef {
    pub key: Key,
    pub uid: Text,
}

impl PodRef {
    pub fn of(facts: &PodFacts) -> Self {
        Self { key: facts.key.clone(), uid: facts.uid.clone() }
    }
}

/// A write about one pod. Each is safe to repeat, and the core retries it until it has had its effect.
#[derive(Clone, Debug)]
pub struct Action {
    pub pod: PodRef,
    pub write: Write,
    /// How many times it has been tried before.
    pub attempts: u8,
}

#[derive(Clone, Debug)]
pub enum Write {
    /// The ticket tells one placement of the pod from another.
    PreBind {
        ticket: u64,
        steps: Vec<PreBindStep>,
    },
    Bind {
        ticket: u64,
        node: Text,
        loan: Option<Loan>,
        marks: BindMarks,
    },
    /// It succeeds only while the claim is at this version.
    ReleaseClaim {
        claim: Key,
        version: Text,
        how: Release,
    },
    /// Restore the requests that were lowered for a loan.
    Restore,
    /// Set the phase to `Failed`. `cause` is the message as data, if `trimtab why` can tell more from it.
    Fail {
        reason: &'static str,
        message: Text,
        cause: Option<Arc<WaitReason>>,
    },
    /// Record the node that is to be cleared for the pod. The evictions follow, so that a new leader knows whom they were for.
    Nominate {
        node: Text,
        evictions: Vec<Action>,
    },
    Preempt {
        message: Text,
    },
    Delete,
    /// A write of a gang's dialect. The pod is the gang's leader.
    Gang(GangWrite),
}

#[derive(Clone, Copy, Debug)]
pub enum Release {
    /// Take the pod out of those that the claim is reserved for.
    Unreserve,
    Deallocate,
    /// For a claim that was made for the pod's extended resources.
    Delete,
}

#[derive(Clone, Debug)]
pub enum GangWrite {
    CreatePlaceholder(Box<Placeholder>),
    Record(GangStage),
}

#[derive(Clone, Debug)]
pub struct Placeholder {
    pub key: Key,
    pub application: Text,
    /// Its gang's name, unless the application gives it.
    pub gang_name: Option<Text>,
    pub gang: Arc<GangSpec>,
    /// The index of its task group.
    pub group: usize,
}

/// A write that must come before a binding. One with a version succeeds only if the object is still at that version.
#[derive(Clone, Debug)]
pub enum PreBindStep {
    ReserveVolume {
        volume: Text,
        version: Text,
        claim: Key,
        claim_uid: Text,
    },
    Provision {
        claim: Key,
        version: Text,
        node: Text,
    },
    /// Pods that share a claim which is not allocated yet share one step.
    UseClaim(Arc<ClaimStep>),
    /// Name the claim for the pod's extended resources in its status.
    RecordClaim {
        claim: Key,
        mappings: Vec<RequestMapping>,
    },
}

impl PreBindStep {
    pub fn claim(&self) -> Option<&Arc<ClaimStep>> {
        if let Self::UseClaim(step) = self { Some(step) } else { None }
    }

    pub fn is_for_devices(&self) -> bool {
        matches!(self, Self::UseClaim(_) | Self::RecordClaim { .. })
    }
}

/// Reserves a resource claim for a pod, and allocates it too unless it is allocated.
#[derive(Debug)]
pub struct ClaimStep {
    pub claim: Key,
    /// `None` if the claim is to be created.
    pub uid: Option<Text>,
    pub spec: Arc<DeviceRequests>,
    /// Whether it has its finalizer.
    pub is_protected: bool,
    pub allocation: Option<Arc<Allocation>>,
    /// What the claim adds to the request of the pod that pays for it.
    pub charge: Amounts,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::struct_field_names, reason = "they are the API's")]
pub struct RequestMapping {
    pub container_name: Text,
    pub resource_name: Text,
    pub request_name: Text,
}

/// Each failure has the API server's error.
#[derive(Clone, Debug)]
pub enum Outcome {
    /// The write was stored, or its object has changed and the watch will show how.
    Done,
    /// The write was certainly not stored.
    Refused(String),
    /// The pre-bind step at this index, and those after it, were certainly not stored.
    StepRefused(usize, String),
    /// The pod's requests could not be lowered, so it must not borrow.
    NoLoan(String),
    Unclear(String),
}

/// Something for people to read. No decision waits for it.
#[derive(Clone, Debug)]
pub enum Notice {
    /// The pod's wait reason may have changed.
    Waiting(Key),
    Warning {
        pod: PodRef,
        reason: &'static str,
        note: String,
    },
}
