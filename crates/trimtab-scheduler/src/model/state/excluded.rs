//! Unbound pods that are in no application, and why.

use std::sync::Arc;

use super::State;
use crate::{
    action::{PodRef, Write},
    facts::{PodFacts, Text},
    limits::SizeLimit,
    time::Time,
    wait_reason::{Rejection, WaitReason},
};

#[derive(Clone)]
pub struct Excluded {
    pub uid: Text,
    pub cause: Exclusion,
}

#[derive(Clone)]
pub enum Exclusion {
    /// Its namespace has not been seen; or no queue takes it, and it is rejected at that time.
    Unqueued(Box<PodFacts>, Option<Time>),
    /// It waits instead of failing, since its controller would answer each failed pod with another.
    Rejected {
        facts: Box<PodFacts>,
        rejection: Rejection,
        retry: Time,
    },
    /// What declares its gang is missing, or cannot be followed.
    Undeclared(Box<PodFacts>, Arc<WaitReason>),
    /// Its owner, which may make it a gang's member, has not been seen. It is scheduled without at that time.
    Unowned(Box<PodFacts>, Time),
    TooLarge(SizeLimit),
    Failing,
    /// Its requests are being restored. Holds the API server's error, if that was refused.
    Restoring(Option<Text>),
}

impl Exclusion {
    /// The pod, if it is to be tried again.
    pub fn retried(&self) -> Option<&PodFacts> {
        match self {
            Self::Unqueued(facts, _)
            | Self::Rejected { facts, .. }
            | Self::Undeclared(facts, _)
            | Self::Unowned(facts, _) => Some(facts),
            Self::TooLarge(_) | Self::Failing | Self::Restoring(_) => None,
        }
    }

    pub(super) fn reason(&self) -> Option<Arc<WaitReason>> {
        Some(Arc::new(match self {
            Self::Rejected { rejection, .. } => WaitReason::Rejected { rejection: rejection.clone() },
            Self::TooLarge(limit) => WaitReason::TooLarge { limit: limit.to_string().into() },
            Self::Restoring(error) => WaitReason::RestoreRefused { error: error.clone()? },
            Self::Undeclared(_, reason) => return Some(reason.clone()),
            Self::Unqueued(..) | Self::Unowned(..) | Self::Failing => return None,
        }))
    }
}

impl State {
    pub fn exclusion(&self, pod: &PodRef) -> Option<&Exclusion> {
        self.excluded.get(&pod.key).filter(|it| it.uid == pod.uid).map(|it| &it.cause)
    }

    pub fn exclude(&mut self, pod: PodRef, cause: Exclusion) {
        if cause.reason().is_some() {
            self.outbox.note_waiting(pod.key.clone());
        }
        self.excluded.insert(pod.key, Excluded { uid: pod.uid, cause });
    }

    /// Ends an unbound pod that is in no application.
    pub fn fail(&mut self, pod: PodRef, reason: &'static str, message: Text, cause: Option<Arc<WaitReason>>) {
        self.exclude(pod.clone(), Exclusion::Failing);
        self.outbox.send(pod, Write::Fail { reason, message, cause });
    }
}
