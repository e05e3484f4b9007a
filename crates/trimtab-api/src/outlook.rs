//! What a waiting pod lacks, and whether it will preempt.
//!
//! The scheduler stores an [`Outlook`] beside the pod's [`WaitReason`], where the pod's owner reads it. So it names no
//! other tenant, and has no figure that changes with every pod. Those are in [`Room`], which only the console serves.
#![expect(missing_docs, reason = "the names say enough")]

use std::sync::Arc;

use derive_more::Display;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use serde::{Deserialize, Serialize};
use trimtab::Quantity;

use crate::{
    usage::NamespaceUsage,
    wait_reason::{PlaceInLine, WaitReason, stored},
};

type Text = Arc<str>;

/// All that the scheduler stores about a waiting pod.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wait {
    #[serde(flatten)]
    pub reason: WaitReason,
    pub line: Option<PlaceInLine>,
    /// Only for a pod that lacks room, on the nodes or in a queue.
    pub outlook: Option<Outlook>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outlook {
    /// `None` if a queue holds the pod, or if a gang's unlike members fit only apart.
    pub lack: Option<Lack>,
    pub preemption: Preemption,
}

/// Why the nodes that a pod's selectors and tolerations allow have no room for it, or for its gang. It displays as the
/// rest of a sentence that starts with the pod.
#[derive(Clone, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind")]
pub enum Lack {
    #[display("has no node that it may run on")]
    NoNode,
    #[display("needs more {resource} than its nodes could give it even if they were empty")]
    TooSmall { resource: Text },
    #[display("waits for {resource} that other pods hold")]
    InUse { resource: Text },
    #[display("waits although enough {resource} is free, because that is scattered over the nodes")]
    Scattered { resource: Text },
    #[display("waits for {resource} that is free, but reserved for work that is ahead in line")]
    Reserved { resource: Text },
    #[display("needs more {resource} than the nodes of any one {level} have")]
    DomainTooSmall { resource: Text, level: Text },
    #[display("waits although enough {resource} is free, because that is not within one {level}")]
    AcrossDomains { resource: Text, level: Text },
    /// Such as affinity, host ports or volumes.
    #[display("is kept off the nodes that have room by a constraint")]
    Constraint,
}

/// Whether a pod or its gang evicts others. It displays as an answer to that question.
#[derive(Clone, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all_fields = "camelCase")]
pub enum Preemption {
    #[display("no: it would not fit even if every other pod left")]
    Useless,
    #[display("no: the queue file turns preemption off")]
    Off,
    #[display("no: its preemptionPolicy is Never")]
    Never,
    #[display(
        "no: its queue {}, and {}",
        if *has_guarantee { "would be above its guarantee" } else { "has no guarantee of what it asks for" },
        if *by_priority { "runs no pod of lower priority" } else { "does not preempt by priority" }
    )]
    NoGrounds { has_guarantee: bool, by_priority: bool },
    #[display("no: {ground}, but the pods that it may evict would not free enough room")]
    NoVictims { ground: Ground },
    /// Its delay ends then. No victims have been looked for.
    #[display("from {at:.0}, if the pods that it may evict free enough room: {ground}")]
    May { at: Timestamp, ground: Ground },
    /// The same, once a trial has found this many victims. It is never stored.
    #[display("yes, at {at:.0}: {ground}, and as things are it would evict {victims} pod{}", if *victims == 1 { "" } else { "s" })]
    Will { at: Timestamp, ground: Ground, victims: usize },
}

/// What entitles a pod to preempt.
#[derive(Clone, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Ground {
    #[display("queue {_0} is below its guarantee")]
    Guarantee(Text),
    #[display("it may replace pods of lower priority")]
    Priority,
}

/// The resource that a pod lacks most, over the nodes that it may run on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Room {
    pub resource: String,
    /// By the pod, or by its whole gang.
    pub needed: Quantity,
    pub nodes: usize,
    pub capacity: Quantity,
    pub free: Quantity,
    pub most_free_on_a_node: Quantity,
    /// The running pods, largest first.
    pub users: Vec<NamespaceUsage>,
    /// Who has room without running on it: in a reservation of what is free, or in placeholders.
    pub kept_for: Vec<NamespaceUsage>,
}

impl Wait {
    /// The latest that the scheduler has stored in the pod.
    pub fn of(pod: &Pod) -> Option<Self> {
        // The reason is still worth having beside an outlook that only a later release knows.
        stored(pod).or_else(|| Some(Self { reason: WaitReason::of(pod)?, line: None, outlook: None }))
    }

    pub fn lack(&self) -> Option<&Lack> {
        self.outlook.as_ref()?.lack.as_ref()
    }

    pub fn preemption(&self) -> Option<&Preemption> {
        self.outlook.as_ref().map(|it| &it.preemption)
    }
}

impl Lack {
    pub fn resource(&self) -> Option<&Text> {
        match self {
            Self::NoNode | Self::Constraint => None,
            Self::TooSmall { resource }
            | Self::InUse { resource }
            | Self::Scattered { resource }
            | Self::Reserved { resource }
            | Self::DomainTooSmall { resource, .. }
            | Self::AcrossDomains { resource, .. } => Some(resource),
        }
    }

    /// Whether it stays however many pods end.
    pub fn is_lasting(&self) -> bool {
        matches!(self, Self::NoNode | Self::TooSmall { .. } | Self::DomainTooSmall { .. })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::wait_reason::CONDITION;

    fn read(stored: &str) -> Wait {
        let pod = json!({ "status": { "conditions": [{ "type": CONDITION, "message": stored }] } });
        Wait::of(&serde_json::from_value(pod).unwrap()).unwrap()
    }

    /// Add samples, and never edit one.
    #[test]
    fn a_stored_outlook_is_read_whole_and_written_alike() {
        let stored = r#"{"reason":"NoNodeFits","nodes":1,"misfits":[],"others":1,"line":{"place":2,"expectedStart":null},"outlook":{"lack":{"kind":"InUse","resource":"cpu"},"preemption":{"kind":"May","at":"2027-01-04T15:20:00.5Z","ground":{"guarantee":"root.a"}}}}"#;
        assert_eq!(serde_json::to_string(&read(stored)).unwrap(), stored);
    }

    #[test]
    fn a_reason_is_read_without_an_outlook_and_beside_an_unknown_one() {
        for stored in [r#"{"reason":"NoQueue"}"#, r#"{"reason":"NoQueue","outlook":{"lack":{"kind":"New"}}}"#]
        {
            assert_eq!(read(stored), Wait { reason: WaitReason::NoQueue, line: None, outlook: None });
        }
    }
}
