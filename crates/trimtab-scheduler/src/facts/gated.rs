//! A pod of ours that waits for its scheduling gates. It is only shown: no decision counts it.

use super::{PodView, Submission, Text, request};
use crate::{amounts::Amounts, names::SchedulerNames};

#[derive(Clone, Debug)]
pub struct GatedPod {
    pub uid: Text,
    pub submission: Submission,
    pub request: Amounts,
}

impl GatedPod {
    /// `None` for any other pod.
    pub fn read(pod: &PodView, schedulers: &SchedulerNames) -> Option<Self> {
        let is_gated = !pod.spec.scheduling_gates.is_empty()
            && pod.spec.is_for(schedulers)
            && pod.spec.node_name.is_empty()
            && pod.metadata.deletion_timestamp.is_none()
            && !matches!(&*pod.status.phase, "Succeeded" | "Failed");
        is_gated.then(|| Self {
            uid: pod.metadata.uid.clone(),
            submission: Submission::read(pod),
            request: request::of(pod),
        })
    }
}
