//! What gets a waiting pod started. The scheduler's tests follow each remedy of each reason.
#![expect(missing_docs, reason = "each variant's text says what it is")]

use std::sync::Arc;

use derive_more::Display;

use crate::{
    outlook::{Lack, Preemption, Wait},
    wait_reason::{ClaimProblem, Failure, LimitCause, QueueLimit, Rejection, WaitReason},
};

type Text = Arc<str>;

/// One thing to do. It displays as an instruction.
#[derive(Clone, Debug, Display, PartialEq, Eq)]
pub enum Remedy {
    #[display("wait; the scheduler goes on by itself")]
    Wait,
    #[display("wait for it to preempt")]
    AwaitPreemption,
    #[display("wait for the work that is ahead in line to run")]
    AwaitTurn,
    #[display("wait for the pods that hold the room to end")]
    FreeRoom,
    #[display("add nodes that it may run on")]
    AddNodes,
    #[display("ask for less")]
    AskForLess,
    #[display("split the work into smaller pods")]
    SmallerPods,
    #[display("drop the requirement of one {level}")]
    RelaxTopology { level: Text },
    #[display("relax the constraint that the message names")]
    RelaxConstraint,
    #[display("free some of what is in use")]
    FreeLimit,
    #[display("have the limit raised")]
    RaiseLimit,
    #[display("have quota {quota} raised")]
    RaiseQuota { quota: Text },
    /// `object` is as kubectl names it.
    #[display("create {object}")]
    Create { object: String },
    #[display("have {object} bound; its Events say why it is not")]
    Bind { object: String },
    #[display("wait for another pod to release {object}")]
    AwaitRelease { object: String },
    #[display("create the pod again with another claim than {object}")]
    ReplaceClaim { object: String },
    #[display("create the ResourceClaimTemplate that {entry} names; if it exists, see the pod's Events")]
    ProvideTemplate { entry: Text },
    #[display("install the driver that defines deviceclass/{class}")]
    InstallDriver { class: Text },
    #[display("wait for the driver of {object}, and check it if this lasts")]
    AwaitDriver { object: String },
    #[display("have the queue file give it a queue")]
    ProvideQueue,
    #[display("submit it again to a queue that takes it")]
    ChooseQueue,
    #[display("submit it again without what the message names")]
    Redeclare,
    #[display("submit it again with fewer members or constraints")]
    Simplify,
    #[display("create the gang's other pods; `trimtab why` on their owner says what keeps it from that")]
    CreateMembers,
    #[display("change the policy, quota or role that refuses the scheduler's write")]
    AllowWrite,
}

impl Wait {
    /// The alternatives, of which one is enough. The one that takes least effort is first.
    pub fn remedies(&self) -> Vec<Remedy> {
        let others = of_reason(&self.reason, self.lack());
        match self.preemption() {
            Some(Preemption::Will { .. }) => vec![Remedy::AwaitPreemption],
            Some(Preemption::May { .. }) => [vec![Remedy::AwaitPreemption], others].concat(),
            _ => others,
        }
    }
}

fn of_reason(reason: &WaitReason, lack: Option<&Lack>) -> Vec<Remedy> {
    let (volume, devices) = (|claim| format!("pvc/{claim}"), |claim| format!("resourceclaim/{claim}"));
    vec![match reason {
        WaitReason::NoNodeFits { .. }
        | WaitReason::GangExceedsCluster { .. }
        | WaitReason::GangDoesNotFit { .. } => return of_lack(lack),
        WaitReason::QueueLimit(limit) | WaitReason::Rejected { rejection: Rejection::QueueLimit(limit) } => {
            return of_limit(limit);
        }
        WaitReason::QueueReserved { .. } => return vec![Remedy::AwaitTurn, Remedy::RaiseLimit],
        WaitReason::Rejected { rejection: Rejection::NoQueue(_) } => {
            return vec![Remedy::ChooseQueue, Remedy::ProvideQueue];
        }
        WaitReason::Placeholders { cause: Some(cause) } => return of_reason(cause, lack),
        WaitReason::VolumeClaim { claim, problem } => of_claim(volume(claim), problem),
        WaitReason::ResourceClaim { claim, problem } => of_claim(devices(claim), problem),
        WaitReason::ResourceClaimMissing { entry } => Remedy::ProvideTemplate { entry: entry.clone() },
        WaitReason::DeviceClassMissing { class } => Remedy::InstallDriver { class: class.clone() },
        WaitReason::NoQueue => Remedy::ProvideQueue,
        WaitReason::TooLarge { .. }
        | WaitReason::GangUnsupported { .. }
        | WaitReason::Rejected { rejection: Rejection::Gang(_) } => Remedy::Redeclare,
        WaitReason::GangTooLarge => Remedy::Simplify,
        WaitReason::GangIncomplete { .. } => Remedy::CreateMembers,
        WaitReason::GangExceedsQuota { quota } => Remedy::RaiseQuota { quota: quota.clone() },
        WaitReason::GangNotFound { object } => Remedy::Create { object: object.to_string() },
        WaitReason::PlaceholderRefused { .. }
        | WaitReason::RestoreRefused { .. }
        | WaitReason::Backoff { cause: Failure::WriteFailed { .. } } => Remedy::AllowWrite,
        WaitReason::VolumeBinding { claim, .. }
        | WaitReason::Backoff { cause: Failure::VolumeTimeout { claim } } => {
            Remedy::AwaitDriver { object: volume(claim) }
        }
        WaitReason::DeviceBinding { claim, .. }
        | WaitReason::Backoff {
            cause: Failure::DeviceTimeout { claim } | Failure::DeviceFailed { claim, .. },
        } => Remedy::AwaitDriver { object: devices(claim) },
        WaitReason::GangRestarting
        | WaitReason::Placeholders { cause: None }
        | WaitReason::PlaceholderUnneeded
        | WaitReason::NodeClearing { .. }
        | WaitReason::Backoff {
            cause:
                Failure::VolumeElsewhere { .. }
                | Failure::ClaimLost { .. }
                | Failure::NodeChanged
                | Failure::NodeNotCleared,
        } => Remedy::Wait,
    }]
}

fn of_lack(lack: Option<&Lack>) -> Vec<Remedy> {
    let relax = |level: &Text| Remedy::RelaxTopology { level: level.clone() };
    match lack {
        None | Some(Lack::InUse { .. }) => vec![Remedy::FreeRoom, Remedy::AddNodes],
        Some(Lack::NoNode | Lack::Constraint) => vec![Remedy::RelaxConstraint, Remedy::AddNodes],
        Some(Lack::TooSmall { .. }) => vec![Remedy::AskForLess, Remedy::AddNodes],
        Some(Lack::Scattered { .. }) => vec![Remedy::FreeRoom, Remedy::SmallerPods],
        Some(Lack::Reserved { .. }) => vec![Remedy::AwaitTurn],
        Some(Lack::DomainTooSmall { level, .. }) => vec![relax(level), Remedy::AskForLess],
        Some(Lack::AcrossDomains { level, .. }) => vec![Remedy::FreeRoom, relax(level)],
    }
}

fn of_limit(limit: &QueueLimit) -> Vec<Remedy> {
    match limit.cause {
        LimitCause::Applications(0) => vec![Remedy::RaiseLimit],
        LimitCause::Applications(_) | LimitCause::NoRoom(_) => vec![Remedy::FreeLimit, Remedy::RaiseLimit],
        LimitCause::TooLarge(_) | LimitCause::GangRejected(_) => vec![Remedy::AskForLess, Remedy::RaiseLimit],
    }
}

fn of_claim(object: String, problem: &ClaimProblem) -> Remedy {
    match problem {
        ClaimProblem::NotFound => Remedy::Create { object },
        ClaimProblem::Unbound => Remedy::Bind { object },
        ClaimProblem::InUse | ClaimProblem::FullyReserved => Remedy::AwaitRelease { object },
        ClaimProblem::Releasing => Remedy::Wait,
        ClaimProblem::Deleting
        | ClaimProblem::NotOwned
        | ClaimProblem::Lost
        | ClaimProblem::VolumeNotFound
        | ClaimProblem::TooLarge(_)
        | ClaimProblem::VolumeTooLarge(_)
        | ClaimProblem::ClassTooLarge(_)
        | ClaimProblem::AllocationTooLarge(_) => Remedy::ReplaceClaim { object },
    }
}
