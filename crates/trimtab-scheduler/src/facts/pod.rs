//! A pod as the scheduler sees it: what it does to its neighbours, what it needs, and whose it is.

use serde::Deserialize;
use trimtab::Key;

use super::{
    Affinity, Demands, Disk, Labels, Loan, Object, PodClaim, Ports, SpreadConstraint, Submission, Term, Text,
    Toleration, Unread,
    disks::VolumeSource,
    features::{Mount, RestartRule},
    non_empty,
    ports::ContainerPort,
    request, size,
};
use crate::{
    amounts::{Amounts, Bounds},
    limits::SizeLimit,
    names::SchedulerNames,
    time::Time,
};

/// A pod that takes room on a node, or that is ours to place.
#[derive(Clone, Debug)]
pub struct PodFacts {
    pub key: Key,
    pub uid: Text,
    pub version: Text,
    pub footprint: Footprint,
    pub bind_state: BindState,
    pub claims: Box<[PodClaim]>,
    /// `None` for another scheduler's pod.
    pub submission: Option<Submission>,
}

#[derive(Clone, Debug)]
pub enum BindState {
    Bound {
        node: Text,
        since: Time,
    },
    Unbound {
        demands: Box<Demands>,
        /// The node that its status names.
        nominated: Option<Text>,
    },
    /// Its requests were lowered for a loan, and the binding has not followed.
    Lowered,
    /// It is ours to place, and exceeds this limit.
    Oversized(SizeLimit),
    /// Another scheduler means to bind it there.
    Nominated {
        node: Text,
        priority: i32,
    },
}

/// Everything about a placed pod that affects other pods. The pods of one workload mostly share one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Footprint {
    pub namespace: Text,
    pub labels: Labels,
    pub request: Amounts,
    /// The part of `request` that the core has added for its resource claims.
    pub claimed: Amounts,
    /// Whole CPUs that it uses beyond its request.
    pub borrowed: i64,
    pub ports: Ports,
    pub anti_affinity: Vec<Term>,
    pub claims: Vec<ClaimUse>,
    /// Inline volumes, which have no claim. Sorted.
    pub disks: Vec<Disk>,
    pub terminating: bool,
    /// Whether it is another scheduler's, or pinned to its node by a daemon set, so that we can never preempt it.
    pub fixed: bool,
}

/// A volume claim or a resource claim that a pod names.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ClaimUse {
    pub key: Key,
    /// The pod's uid, if the claim is made for it and must be owned by it.
    pub owner: Option<Text>,
}

pub type PodView = Object<PodSpec, PodStatus>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub node_name: Text,
    scheduler_name: Text,
    pub(super) scheduling_gates: Vec<Unread>,
    pub(super) host_network: bool,
    pub(super) host_users: Option<bool>,
    pub(super) priority: i32,
    pub(super) priority_class_name: Text,
    pub(super) preemption_policy: Text,
    pub restart_policy: Text,
    pub active_deadline_seconds: Option<u64>,
    pub(super) termination_grace_period_seconds: i64,
    pub(super) scheduling_group: SchedulingGroup,
    pub(super) workload_ref: Option<Unread>,
    pub(super) containers: Vec<Container>,
    pub(super) init_containers: Vec<Container>,
    pub resources: Option<Resources>,
    pub(super) overhead: Amounts,
    pub(super) node_selector: Labels,
    pub(super) tolerations: Vec<Toleration>,
    pub(super) affinity: Affinity,
    pub(super) topology_spread_constraints: Vec<SpreadConstraint>,
    volumes: Vec<VolumeSource>,
    pub(super) resource_claims: Vec<DeviceUse>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct SchedulingGroup {
    pub pod_group_name: Text,
}

impl Footprint {
    /// A copy with other labels.
    pub fn with_labels(&self, labels: Labels) -> Self {
        Self {
            namespace: self.namespace.clone(),
            labels,
            request: self.request.clone(),
            claimed: self.claimed.clone(),
            ports: self.ports.clone(),
            anti_affinity: self.anti_affinity.clone(),
            claims: self.claims.clone(),
            disks: self.disks.clone(),
            ..*self
        }
    }

    pub fn has_claimed(&self) -> bool {
        self.claimed.count() > 0
    }

    /// What its spec requests.
    pub fn stated(&self) -> Amounts {
        let mut stated = self.request.clone();
        stated -= &self.claimed;
        stated
    }

    pub fn set_claimed(&mut self, claimed: Amounts) {
        self.request -= &self.claimed;
        self.request += &claimed;
        self.claimed = claimed;
    }
}

impl PodSpec {
    pub fn is_for(&self, schedulers: &SchedulerNames) -> bool {
        schedulers.contains(&self.scheduler_name)
    }

    /// The containers and sidecars, which run for as long as the pod does.
    pub fn running_containers(&self) -> impl Iterator<Item = &Container> {
        self.containers.iter().chain(self.init_containers.iter().filter(|it| it.is_sidecar()))
    }

    /// In the order in which they start, each with whether it keeps running.
    pub(super) fn all_containers(&self) -> impl Iterator<Item = (&Container, bool)> {
        let init = self.init_containers.iter().map(|it| (it, it.is_sidecar()));
        init.chain(self.containers.iter().map(|it| (it, true)))
    }

    pub(super) fn host_ports(&self) -> impl Iterator<Item = &ContainerPort> {
        self.running_containers().flat_map(|it| &it.ports).filter(|port| port.host_port > 0)
    }

    pub(super) fn claim_count(&self) -> usize {
        let volumes = self.volumes.iter().filter(|it| {
            it.persistent_volume_claim.is_some() || it.ephemeral.is_some() || it.disk().is_some()
        });
        volumes.count() + self.resource_claims.len()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: Text,
    pub resources: Resources,
    ports: Vec<ContainerPort>,
    restart_policy: Text,
    pub(super) restart_policy_rules: Vec<RestartRule>,
    pub(super) volume_mounts: Vec<Mount>,
}

impl Container {
    pub(super) fn requested(&self) -> Amounts {
        Amounts::from(&self.resources.requests)
    }

    /// Of an init container: whether it keeps running beside the others.
    pub fn is_sidecar(&self) -> bool {
        &*self.restart_policy == "Always"
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Resources {
    pub requests: Bounds,
}

/// An entry of `spec.resourceClaims`, or of the status that says which claim was made for it.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct DeviceUse {
    pub name: Text,
    pub resource_claim_name: Option<Text>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub phase: Text,
    pub start_time: Option<Time>,
    pub nominated_node_name: Text,
    pub(super) qos_class: Text,
    conditions: Vec<Condition>,
    pub container_statuses: Vec<ContainerStatus>,
    pub init_container_statuses: Vec<ContainerStatus>,
    pub(super) resources: Option<Resources>,
    pub(super) allocated_resources: Option<Amounts>,
    pub(super) resource_claim_statuses: Vec<DeviceUse>,
    pub(super) extended_resource_claim_status: DeviceUse,
}

impl PodStatus {
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| *condition.kind == *kind)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub(super) observed_generation: i64,
    last_transition_time: Time,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus {
    pub name: Text,
    pub allocated_resources: Option<Amounts>,
    pub resources: Option<Resources>,
}

impl PodFacts {
    /// `None` for a pod that takes no room and is not to be placed: finished, gated, or another's that has no node
    /// and no nomination.
    pub fn read(pod: PodView, schedulers: &SchedulerNames) -> Option<Self> {
        let Object { metadata, spec, status } = &pod;
        let (is_ours, node) = (spec.is_for(schedulers), non_empty(spec.node_name.clone()));
        let terminating = metadata.deletion_timestamp.is_some();
        let is_eligible = (is_ours || !status.nominated_node_name.is_empty())
            && !terminating
            && spec.scheduling_gates.is_empty();
        if matches!(&*status.phase, "Succeeded" | "Failed") || (node.is_none() && !is_eligible) {
            return None;
        }
        let (request, loan) = (request::of(&pod), Loan::recorded(status));
        let borrowed = loan.as_ref().map_or(0, |loan| loan.cpus);
        let bind_state = match (node, loan) {
            (Some(node), _) => {
                let scheduled = status.condition("PodScheduled").map(|it| it.last_transition_time);
                BindState::Bound { node, since: scheduled.unwrap_or(metadata.creation_timestamp) }
            }
            (None, _) if !is_ours => {
                BindState::Nominated { node: status.nominated_node_name.clone(), priority: spec.priority }
            }
            (None, Some(_)) => BindState::Lowered,
            (None, None) => match size::check(spec, &request, &metadata.annotations) {
                Ok(()) => BindState::Unbound {
                    demands: Box::new(Demands::read(&pod)),
                    nominated: Some(status.nominated_node_name.clone()).filter(|it| !it.is_empty()),
                },
                Err(limit) => BindState::Oversized(limit),
            },
        };
        let claim = |volume: &VolumeSource| match (&volume.persistent_volume_claim, volume.ephemeral) {
            (Some(it), _) => {
                Some(ClaimUse { key: Key::new(&metadata.namespace, &it.claim_name), owner: None })
            }
            (None, Some(_)) => Some(ClaimUse {
                key: Key::new(&metadata.namespace, &format!("{}-{}", metadata.name, volume.name)),
                owner: Some(metadata.uid.clone()),
            }),
            (None, None) => None,
        };
        let mut claims: Vec<_> = spec.volumes.iter().filter_map(claim).collect();
        claims.sort_by(|a, b| a.key.cmp(&b.key));
        claims.dedup();
        let mut disks: Vec<_> = spec.volumes.iter().filter_map(VolumeSource::disk).collect();
        disks.sort_unstable();
        let is_daemon = metadata.controller().is_some_and(|it| &*it.kind == "DaemonSet");
        Some(Self {
            key: Key::new(&metadata.namespace, &metadata.name),
            claims: if matches!(bind_state, BindState::Oversized(_)) {
                Box::default()
            } else {
                PodClaim::read_all(&pod)
            },
            bind_state,
            submission: is_ours.then(|| Submission::read(&pod)),
            footprint: Footprint {
                request,
                claimed: Amounts::default(),
                borrowed,
                ports: spec.host_ports().collect(),
                anti_affinity: spec.affinity.anti_affinity(&metadata.namespace),
                claims,
                disks,
                terminating,
                fixed: !is_ours || (is_daemon && spec.affinity.only_node().is_some()),
                namespace: pod.metadata.namespace,
                labels: pod.metadata.labels,
            },
            uid: pod.metadata.uid,
            version: pod.metadata.resource_version,
        })
    }
}
