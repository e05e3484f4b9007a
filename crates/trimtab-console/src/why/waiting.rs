//! The hold on a pod to which our scheduler has given a wait reason. No I/O.

use itertools::Itertools;
use serde::Serialize;
use trimtab::Key;
use trimtab_api::{
    outlook::{Preemption, Room, Wait},
    usage::NamespaceUsage,
    wait_reason::WaitReason,
};

use super::Hold;

/// What is known of a pod's wait.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Waiting {
    #[serde(skip)]
    pub pod: Key,
    #[serde(flatten)]
    pub wait: Wait,
    /// From the scheduler's console.
    pub room: Option<Room>,
    /// Without that console: what the pods of its own namespace hold of the resource that it lacks.
    pub own_usage: Option<Vec<NamespaceUsage>>,
}

impl Hold {
    /// Sets `what` and the remedy from the wait, if there is one.
    pub fn describe_wait(&mut self) {
        let Some(Waiting { wait, .. }) = &self.waiting else { return };
        let next = match wait.preemption() {
            Some(Preemption::Will { .. }) => ", and will preempt",
            Some(Preemption::May { .. }) => ", and may preempt",
            _ => "",
        };
        let cause = wait.lack().map_or_else(|| cause(&wait.reason), ToString::to_string);
        self.what = format!("{cause}{next}");
        self.remedy = Some(wait.remedies().iter().join(", or "));
    }
}

/// The rest of a sentence that starts with the pod.
fn cause(reason: &WaitReason) -> String {
    match reason {
        WaitReason::NoNodeFits { .. } => "does not fit on any node".into(),
        WaitReason::GangExceedsCluster { .. } | WaitReason::GangDoesNotFit { .. } => {
            "waits for room for its whole gang".into()
        }
        WaitReason::VolumeClaim { claim, .. } | WaitReason::VolumeBinding { claim, .. } => {
            format!("waits for pvc/{claim}")
        }
        WaitReason::ResourceClaim { claim, .. } => format!("waits for resourceclaim/{claim}"),
        WaitReason::ResourceClaimMissing { .. } => "waits for a resource claim to be made".into(),
        WaitReason::DeviceClassMissing { class } => format!("waits for deviceclass/{class}"),
        WaitReason::DeviceBinding { claim, .. } => format!("waits for the devices of resourceclaim/{claim}"),
        WaitReason::QueueLimit(_) => "waits to be scheduled".into(),
        WaitReason::QueueReserved { queue } => {
            format!("waits for room in queue {queue} that is reserved for work that is ahead in line")
        }
        WaitReason::NoQueue => "has no queue".into(),
        WaitReason::Rejected { .. } => "is rejected by the scheduler".into(),
        WaitReason::TooLarge { .. } | WaitReason::GangTooLarge => {
            "passes a size limit of the scheduler".into()
        }
        WaitReason::GangIncomplete { .. } => "waits for the rest of its gang to be created".into(),
        WaitReason::GangExceedsQuota { quota } => format!("waits for room for its gang in quota {quota}"),
        WaitReason::GangRestarting => "waits for its gang to start again".into(),
        WaitReason::GangNotFound { object } => format!("waits for {object}"),
        WaitReason::GangUnsupported { .. } => "is in a gang that cannot be scheduled as declared".into(),
        WaitReason::Placeholders { .. } | WaitReason::PlaceholderRefused { .. } => {
            "waits for the placeholders of its gang".into()
        }
        WaitReason::PlaceholderUnneeded => "is a placeholder that is about to be deleted".into(),
        WaitReason::NodeClearing { node } => format!("waits for preempted pods to leave node {node}"),
        WaitReason::Backoff { .. } => "is in backoff after a failed attempt to bind it".into(),
        WaitReason::RestoreRefused { .. } => "waits for its CPU requests to be restored".into(),
    }
}
