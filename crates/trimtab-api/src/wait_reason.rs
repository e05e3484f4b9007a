//! Why the scheduler has not bound a pod.
//!
//! The scheduler stores a [`WaitReason`] as JSON in the pod's condition [`CONDITION`], and writes its sentence to
//! `PodScheduled`. Programs read the JSON, and never the sentence.
#![expect(missing_docs, reason = "the names say enough")]

use std::{fmt, sync::Arc};

use derive_more::Display;
use itertools::Itertools;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

type Text = Arc<str>;

/// The type of the condition whose message is the pod's latest [`WaitReason`]. It stays after the pod is bound.
pub const CONDITION: &str = "trimtab.dev/Waited";

/// Why a pod waits. It displays as a sentence about the pod.
#[derive(Clone, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "reason", rename_all_fields = "camelCase")]
pub enum WaitReason {
    /// None of the cluster's `nodes` takes the pod. `others` counts those whose cause is not among `misfits`.
    #[display("{}", no_node_fits(*nodes, misfits, *others))]
    NoNodeFits { nodes: usize, misfits: Vec<Misfits>, others: usize },
    /// A volume claim keeps the pod off every node.
    #[display("its volume claim {claim} {problem}")]
    VolumeClaim { claim: Text, problem: ClaimProblem },
    /// A resource claim keeps the pod off every node.
    #[display("its resource claim {claim} {problem}")]
    ResourceClaim { claim: Text, problem: ClaimProblem },
    /// No claim has been made yet for this entry of `spec.resourceClaims`.
    #[display("no resource claim has been made for {entry} yet")]
    ResourceClaimMissing { entry: Text },
    /// One of its resource claims names a device class that does not exist.
    #[display("it asks for devices of class {class}, which does not exist")]
    DeviceClassMissing { class: Text },
    /// A limit of a queue has no room.
    QueueLimit(Box<QueueLimit>),
    /// The application has running pods, and no placement rule gives it a queue.
    #[display("no placement rule takes its application, whose running pods are in root.@recovery@")]
    NoQueue,
    #[display("its application is rejected: {rejection}")]
    Rejected { rejection: Rejection },
    /// The pod passes one of the scheduler's size limits, such as `more than 64 taints`.
    #[display("it has {limit}")]
    TooLarge { limit: Text },
    /// All nodes together have less of a resource free than the gang needs.
    #[display("the gang needs {needed} {resource} in all, which the nodes do not have free")]
    GangExceedsCluster { resource: Text, needed: Text },
    /// The nodes, or the best domain of the required `level`, hold only `room` of the pods that must start together.
    /// `cause` says why one of them fits no node at all.
    #[display(
        "its gang needs room for {needed} pods{}, and there is room for {room}{}",
        level.as_ref().map_or(String::new(), |it| format!(" with the same node label {it}")),
        cause.as_ref().map_or(String::new(), |it| format!(": {it}"))
    )]
    GangDoesNotFit { needed: usize, room: usize, level: Option<Text>, cause: Option<Arc<Self>> },
    /// The search for the gang's nodes passed the scheduler's limit on work.
    #[display("its gang has too many members and constraints to be placed; make it smaller or simpler")]
    GangTooLarge,
    /// Fewer than `min` of the gang's pods exist, or too few in this `role`.
    #[display(
        "its gang needs {min} pods{}, and fewer exist",
        role.as_ref().map_or(String::new(), |it| format!(" in the role {it}"))
    )]
    GangIncomplete { min: usize, role: Option<Text> },
    /// A quota, as `NAMESPACE/NAME`, would refuse the members that are yet to be created.
    #[display("quota {quota} has no room for the members of its gang that are yet to be created")]
    GangExceedsQuota { quota: Text },
    /// The gang could not be completed, and its other pods are leaving their nodes.
    #[display("its gang could not be completed, and will start again as a whole")]
    GangRestarting,
    /// The pod names a PodGroup that does not exist. `object` is as `kubectl get` takes it.
    #[display("its gang is declared by {object}, which does not exist")]
    GangNotFound { object: Text },
    /// The gang's declaration asks for something that the scheduler does not do.
    #[display("its gang cannot be scheduled as declared: {cause}")]
    GangUnsupported { cause: Text },
    /// What is left of a queue's maximum is reserved.
    #[display("the rest of queue {queue}'s maximum is reserved for a gang that is ahead in line")]
    QueueReserved { queue: Text },
    /// The pod waits for its gang's placeholders, which wait because of `cause`.
    #[display(
        "it waits for the placeholders of its gang{}",
        cause.as_ref().map_or(String::new(), |it| format!(": {it}"))
    )]
    Placeholders { cause: Option<Arc<Self>> },
    /// The API server refused to create a placeholder.
    #[display("one cannot be made: {error}")]
    PlaceholderRefused { error: Text },
    /// The pod is a placeholder that is about to be deleted.
    #[display("its gang no longer needs it")]
    PlaceholderUnneeded,
    /// The pod has a node, and waits for other pods to leave it.
    #[display("it waits for other pods to leave node {node}")]
    NodeClearing { node: Text },
    /// The pod has a node, and waits for a volume claim to be bound.
    #[display("it waits for its volume claim {claim} to be bound for node {node}")]
    VolumeBinding { claim: Text, node: Text },
    /// The pod has a node, and waits for the binding conditions of a device.
    #[display("it waits for the devices of its resource claim {claim} to be ready on node {node}")]
    DeviceBinding { claim: Text, node: Text },
    /// An attempt failed, and the pod is in backoff.
    #[display("it will be tried again: {cause}")]
    Backoff { cause: Failure },
    /// The API server refused to restore the CPU requests that were lowered for a loan.
    #[display("its CPU requests were lowered for a loan, and cannot be put back: {error}")]
    RestoreRefused { error: Text },
}

/// A waiting group's place in line. It is stored in the reason's JSON as the field `line`, and displays as a clause
/// that follows the reason's sentence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PlaceInLine {
    /// The first is 1.
    pub place: usize,
    /// `None` if that depends on pods that state no run time.
    pub expected_start: Option<Timestamp>,
}

impl fmt::Display for PlaceInLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "it is number {} in line", self.place)?;
        self.expected_start.map_or(Ok(()), |start| {
            write!(f, ", and should start by {start:.0} if pods keep to their stated run times and none goes ahead of it")
        })
    }
}

/// The nodes that fail for one cause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Misfits {
    pub nodes: usize,
    /// The name of the constraint, such as `resources`.
    pub constraint: Text,
    /// What is wrong with them, such as `short of cpu`.
    pub cause: Text,
}

/// What is wrong with a claim. It displays as the rest of a sentence that begins with the claim's name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum ClaimProblem {
    #[error("does not exist")]
    NotFound,
    #[error("is being deleted")]
    Deleting,
    #[error("was not made for this pod")]
    NotOwned,
    #[error("has lost its volume")]
    Lost,
    #[error("is ReadWriteOncePod, and another pod has it")]
    InUse,
    #[error("is bound to a volume that does not exist")]
    VolumeNotFound,
    #[error("is not bound yet")]
    Unbound,
    #[error("is being released after an earlier attempt")]
    Releasing,
    #[error("has as many users as it can")]
    FullyReserved,
    #[error("has {0}")]
    TooLarge(Text),
    #[error("is bound to a volume with {0}")]
    VolumeTooLarge(Text),
    #[error("has a storage class with {0}")]
    ClassTooLarge(Text),
    #[error("has an allocation with {0}")]
    AllocationTooLarge(Text),
}

/// Why a pod lost the node that was chosen for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Failure {
    #[error("{error}")]
    WriteFailed { error: Text },
    #[error("its volume claim {claim} was not bound for node {node}")]
    VolumeElsewhere { claim: Text, node: Text },
    #[error("its volume claim {claim} was not bound in time")]
    VolumeTimeout { claim: Text },
    #[error("its resource claim {claim} has lost its devices")]
    ClaimLost { claim: Text },
    #[error("a device of its resource claim {claim} has the condition {condition}")]
    DeviceFailed { claim: Text, condition: Text },
    #[error("the devices of its resource claim {claim} were not ready in time")]
    DeviceTimeout { claim: Text },
    #[error("the node that was cleared for it has changed")]
    NodeChanged,
    #[error("the pods that were to make room for it have not gone")]
    NodeNotCleared,
}

/// Why an application is rejected.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Rejection {
    /// No queue accepts it.
    #[error("{0}")]
    NoQueue(Text),
    /// Its gang is too large for the scheduler, or its queue cannot run gangs.
    #[error("{0}")]
    Gang(Text),
    /// Its gang is above a queue's maximum.
    #[error("{0}")]
    QueueLimit(Box<QueueLimit>),
}

/// A limit of a queue that refuses a pod or a gang. It leaves out the usage, which changes with every pod.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueLimit {
    /// The queue's path.
    pub queue: Text,
    /// Whose limit within the queue it is, if not the queue's own.
    pub account: Option<Account>,
    /// Whether the request is that of a whole gang.
    pub for_gang: bool,
    pub cause: LimitCause,
}

/// Who has a limit of their own within a queue.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "camelCase")]
pub enum Account {
    #[error("user {0}")]
    User(Text),
    /// `*` is the pool of the groups that have no limit of their own.
    #[error("group {0}")]
    Group(Text),
}

/// How a request passes a limit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum LimitCause {
    /// This many applications may run, and do.
    Applications(u64),
    /// The request would fit if less were in use.
    NoRoom(Shortage),
    /// The request alone is above the maximum.
    TooLarge(Shortage),
    /// The gang is above the maximum, and is rejected instead of kept waiting.
    GangRejected(Shortage),
}

/// A request for one resource, and the maximum.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shortage {
    /// The resource's name in Kubernetes.
    pub resource: Text,
    /// A Kubernetes quantity.
    pub needed: Text,
    /// A Kubernetes quantity.
    pub maximum: Text,
}

impl WaitReason {
    /// The latest reason that the scheduler has stored in the pod.
    pub fn of(pod: &Pod) -> Option<Self> {
        stored(pod)
    }

    /// The sentence, with the pod's place in line if it has one.
    pub fn sentence(&self, place: Option<PlaceInLine>) -> String {
        place.map_or_else(|| self.to_string(), |place| format!("{self}; {place}"))
    }

    /// Whether more nodes could help, which is what a cluster autoscaler wants to know.
    pub fn lacks_nodes(&self) -> bool {
        matches!(
            self,
            Self::NoNodeFits { .. }
                | Self::VolumeClaim { .. }
                | Self::ResourceClaim { .. }
                | Self::ResourceClaimMissing { .. }
                | Self::GangExceedsCluster { .. }
                | Self::GangDoesNotFit { .. }
        )
    }

    /// The node on which the pod has its room, and waits.
    pub fn node(&self) -> Option<&Text> {
        match self {
            Self::NodeClearing { node }
            | Self::VolumeBinding { node, .. }
            | Self::DeviceBinding { node, .. } => Some(node),
            _ => None,
        }
    }

    /// The reason of the `PodScheduled` condition.
    pub fn condition_reason(&self) -> &'static str {
        if self.lacks_nodes() { "Unschedulable" } else { "SchedulingSkipped" }
    }

    /// The limit that holds the pod, its gang or its application.
    pub fn queue_limit(&self) -> Option<&QueueLimit> {
        match self {
            Self::QueueLimit(limit) | Self::Rejected { rejection: Rejection::QueueLimit(limit) } => {
                Some(limit)
            }
            Self::Placeholders { cause } => cause.as_ref()?.queue_limit(),
            _ => None,
        }
    }
}

/// The JSON in the pod's condition.
pub(crate) fn stored<T: DeserializeOwned>(pod: &Pod) -> Option<T> {
    let condition = pod.status.as_ref()?.conditions.iter().flatten().find(|it| it.type_ == CONDITION)?;
    serde_json::from_str(condition.message.as_ref()?).ok()
}

fn no_node_fits(nodes: usize, misfits: &[Misfits], others: usize) -> String {
    if nodes == 0 {
        return "the cluster has no nodes".into();
    }
    let causes = misfits.iter().map(|it| format!("{} {}", it.nodes, it.cause));
    let others = (others > 0).then(|| format!("{others} for other reasons"));
    format!("0/{nodes} nodes are available: {}", causes.chain(others).format(", "))
}

impl Shortage {
    fn name_in_queue_file(&self) -> &str {
        if &*self.resource == "cpu" { "vcore" } else { &self.resource }
    }
}

impl fmt::Display for QueueLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { queue, account, for_gang, cause } = self;
        let gang = if *for_gang { "for the whole gang, " } else { "" };
        let whose =
            account.as_ref().map_or_else(|| format!("queue {queue}"), |it| format!("{it} in queue {queue}"));
        match cause {
            LimitCause::Applications(most) => {
                write!(f, "{gang}{whose} is at its limit of {most} running applications")
            }
            LimitCause::NoRoom(it @ Shortage { needed, maximum, .. }) => {
                let name = it.name_in_queue_file();
                write!(
                    f,
                    "{gang}{whose} has no room for {needed} more {name} within its maximum of {maximum}"
                )
            }
            LimitCause::TooLarge(it @ Shortage { needed, maximum, .. }) => {
                let name = it.name_in_queue_file();
                write!(
                    f,
                    "{gang}{whose} has a maximum of {maximum} {name}, which is less than the {needed} requested"
                )
            }
            LimitCause::GangRejected(it @ Shortage { needed, maximum, .. }) => {
                let name = it.name_in_queue_file();
                write!(f, "the gang needs {needed} {name}, and {whose} has a maximum of {maximum}")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Add samples, and never edit one.
    #[test]
    fn a_stored_reason_is_read_whole_and_written_alike() {
        let samples = [
            (
                r#"{"reason":"Placeholders","cause":{"reason":"QueueLimit","queue":"root.a","account":{"user":"Zoë Ann"},"forGang":true,"cause":{"noRoom":{"resource":"cpu","needed":"1500m","maximum":"2"}}}}"#,
                "it waits for the placeholders of its gang: for the whole gang, user Zoë Ann in queue root.a has no room \
                 for 1500m more vcore within its maximum of 2",
                true,
            ),
            (
                r#"{"reason":"Rejected","rejection":{"QueueLimit":{"queue":"root.b","account":null,"forGang":true,"cause":{"gangRejected":{"resource":"memory","needed":"6Gi","maximum":"4Gi"}}}}}"#,
                "its application is rejected: the gang needs 6Gi memory, and queue root.b has a maximum of 4Gi",
                true,
            ),
            (
                r#"{"reason":"NoNodeFits","nodes":5,"misfits":[{"nodes":3,"constraint":"resources","cause":"short of cpu"}],"others":2}"#,
                "0/5 nodes are available: 3 short of cpu, 2 for other reasons",
                false,
            ),
        ];
        for (stored, sentence, is_limit) in samples {
            let reason: WaitReason = serde_json::from_str(stored).unwrap();
            assert_eq!(serde_json::to_string(&reason).unwrap(), stored);
            assert_eq!((&*reason.to_string(), reason.queue_limit().is_some()), (sentence, is_limit));
        }
    }
}
