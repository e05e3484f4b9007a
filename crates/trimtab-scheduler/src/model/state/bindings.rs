//! The pods that have a node and are not bound yet, and the backoffs of those that lost theirs.

use std::{collections::BTreeSet, sync::Arc};

use foldhash::HashMap;
use trimtab::Key;

use super::{ClassId, Id, NodeId, PodId};
use crate::{
    action::{PodRef, PreBindStep},
    facts::{Loan, PodFacts, Text},
    time::{Time, backoff},
    wait_reason::{Failure, WaitReason},
};

#[derive(Clone)]
pub struct Placement {
    pub node: NodeId,
    pub class: ClassId,
    pub ticket: u64,
    pub progress: Progress,
    pub steps: Vec<PreBindStep>,
    pub loan: Option<Loan>,
    /// Whether it is bound only together with the members of its gang that were placed with it.
    pub is_joint: bool,
    /// The pod as last seen, if it changed after its binding was sent.
    pub newer: Option<Box<PodFacts>>,
}

#[derive(Clone)]
pub enum Progress {
    Clearing {
        leavers: Vec<PodId>,
        until: Time,
    },
    /// Another member of its gang waits for pods to leave.
    Following,
    /// The pods have left, and their claims still have its devices.
    Freeing {
        until: Time,
    },
    PreBinding,
    /// Nothing is left but the binding, for which it waits for the others that were placed with it.
    Ready,
    OnVolume {
        claim: Key,
        until: Time,
    },
    OnDevice {
        claim: Key,
        until: Time,
    },
    /// Holds the API server's error, if the binding was refused and the pod keeps its room all the same.
    Sent(Option<Text>),
}

impl Placement {
    pub fn is_sent(&self) -> bool {
        matches!(self.progress, Progress::Sent(_))
    }

    pub fn is_clearing(&self) -> bool {
        matches!(self.progress, Progress::Clearing { .. } | Progress::Following)
    }
}

impl Progress {
    /// When a pod stops waiting for a claim.
    pub fn deadline(&mut self) -> Option<&mut Time> {
        match self {
            Self::Freeing { until } | Self::OnVolume { until, .. } | Self::OnDevice { until, .. } => {
                Some(until)
            }
            _ => None,
        }
    }

    pub(super) fn reason(&self, node: &Text) -> Option<Arc<WaitReason>> {
        Some(Arc::new(match self {
            Self::Clearing { .. } | Self::Following | Self::Freeing { .. } => {
                WaitReason::NodeClearing { node: node.clone() }
            }
            Self::OnDevice { claim, .. } => {
                WaitReason::DeviceBinding { claim: claim.name().into(), node: node.clone() }
            }
            Self::OnVolume { claim, .. } => {
                WaitReason::VolumeBinding { claim: claim.name().into(), node: node.clone() }
            }
            Self::Sent(error) => {
                WaitReason::Backoff { cause: Failure::WriteFailed { error: error.clone()? } }
            }
            Self::PreBinding | Self::Ready => return None,
        }))
    }
}

#[derive(Clone)]
pub struct Backoff {
    pub until: Time,
    pub reason: Arc<WaitReason>,
}

/// A pod's failed placements, which are remembered until it is bound.
#[derive(Clone)]
pub struct Failures {
    uid: Text,
    count: u8,
    pub backoff: Backoff,
    pub forbids_loan: bool,
}

#[derive(Clone, Default)]
pub struct Bindings {
    tickets: u64,
    /// Each pod that is to leave, with each pod that waits for it.
    awaited: BTreeSet<(PodId, PodId)>,
    /// The pods whose nodes have been cleared.
    pub cleared: BTreeSet<PodId>,
    /// The pods that wait for a change to a volume claim or a resource claim.
    pub on_claims: BTreeSet<PodId>,
    failures: HashMap<Key, Failures>,
}

sizes!(Bindings: failures, awaited);

impl Bindings {
    /// Returns the ticket of a new placement.
    pub(super) fn begin(&mut self, pod: PodId, progress: &Progress) -> u64 {
        if let Progress::Clearing { leavers, .. } = progress {
            self.awaited.extend(leavers.iter().map(|leaver| (*leaver, pod)));
        }
        self.tickets += 1;
        self.tickets
    }

    pub(super) fn end(&mut self, pod: PodId, placement: &Placement) {
        if let Progress::Clearing { leavers, .. } = &placement.progress {
            for leaver in leavers {
                self.awaited.remove(&(*leaver, pod));
            }
        }
        self.cleared.remove(&pod);
        self.on_claims.remove(&pod);
    }

    /// Removes and returns one of the pods that wait for `gone`.
    pub(super) fn pop_waiter(&mut self, gone: PodId) -> Option<PodId> {
        let &(_, waiter) = self.awaited.range((gone, PodId::first())..=(gone, PodId::last())).next()?;
        self.awaited.remove(&(gone, waiter));
        Some(waiter)
    }

    pub fn failures(&self, key: &Key, uid: &Text) -> Option<&Failures> {
        self.failures.get(key).filter(|it| it.uid == *uid)
    }

    pub fn add_failure(&mut self, pod: PodRef, cause: Failure, forbids_loan: bool, now: Time) {
        let before = self.failures(&pod.key, &pod.uid);
        let count = before.map_or(1, |it| it.count.saturating_add(1));
        let backoff =
            Backoff { until: now + backoff(count), reason: Arc::new(WaitReason::Backoff { cause }) };
        let forbids_loan = forbids_loan || before.is_some_and(|it| it.forbids_loan);
        self.failures.insert(pod.key, Failures { uid: pod.uid, count, backoff, forbids_loan });
    }

    pub fn forget_failures(&mut self, key: &Key) {
        self.failures.remove(key);
    }
}
