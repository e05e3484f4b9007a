//! A pod of ours that has run and ended, and is still stored.

use serde::Deserialize;

use super::{BindState, Object, PodFacts, PodView, Text, Unread};
use crate::{names::SchedulerNames, time::Time};

/// A view of a pod that tells when it ended.
pub type EndView = Object<Unread, EndStatus>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EndStatus {
    phase: Text,
    container_statuses: Vec<ContainerEnd>,
    init_container_statuses: Vec<ContainerEnd>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerEnd {
    state: ContainerState,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    terminated: Option<Terminated>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Terminated {
    finished_at: Time,
}

impl EndStatus {
    /// When its last container stopped, if the pod has succeeded or failed.
    pub fn ended(&self) -> Option<Time> {
        let all = self.container_statuses.iter().chain(&self.init_container_statuses);
        let last = all.filter_map(|it| Some(it.state.terminated.as_ref()?.finished_at)).max();
        last.filter(|_| matches!(&*self.phase, "Succeeded" | "Failed"))
    }
}

impl PodFacts {
    /// A pod that has ended, as it was while it ran. `None` unless it is ours and had a node.
    pub fn as_it_ran(mut pod: PodView, schedulers: &SchedulerNames) -> Option<Self> {
        pod.status.phase = "Running".into();
        Self::read(pod, schedulers)
            .filter(|it| it.submission.is_some() && matches!(it.bind_state, BindState::Bound { .. }))
    }
}
