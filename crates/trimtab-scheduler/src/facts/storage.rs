//! Volumes, their claims and classes, and what CSI drivers say of nodes.

use std::collections::BTreeMap;

use serde::Deserialize;
use trimtab::{Key, Quantity};

use super::{Labels, NodeSelector, Object, Resources, Selector, Text, disks::VolumeSource, non_empty};
use crate::{
    amounts::{Bounds, Resource, saturate},
    limits::REQUIREMENTS,
    names,
    text_set::TextSet,
};

/// What a claim and its volume must agree on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Qualities {
    pub storage_class_name: Text,
    pub access_modes: Vec<Text>,
    volume_mode: Option<Text>,
    volume_attributes_class_name: Text,
}

impl Qualities {
    /// Access modes aside, which do not count for a volume that already names its claim.
    pub fn are_like(&self, other: &Self) -> bool {
        let is_block = |it: &Self| it.volume_mode.as_deref() == Some("Block");
        is_block(self) == is_block(other)
            && self.volume_attributes_class_name == other.volume_attributes_class_name
    }

    /// With each access mode once, and the class that the older annotation gives.
    fn normalised(mut self, annotations: &Labels) -> Self {
        self.access_modes.sort_unstable();
        self.access_modes.dedup();
        if let Some(class) = annotations.get("volume.beta.kubernetes.io/storage-class") {
            self.storage_class_name = class.clone();
        }
        self
    }
}

fn storage_bytes(resources: &Bounds) -> i64 {
    resources.get(&Resource::named("storage")).map_or(0, saturate)
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Phase {
    phase: Text,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "Object<ClaimSpec, Phase>")]
pub struct Claim {
    pub uid: Text,
    pub version: Text,
    pub controller: Option<Text>,
    pub deleting: bool,
    pub lost: bool,
    pub qualities: Qualities,
    pub size: i64,
    pub selector: Option<Selector>,
    pub volume: Option<Text>,
    /// Whether the volume controller has finished binding it to `volume`.
    pub bound: bool,
    pub selected_node: Option<Text>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimSpec {
    #[serde(flatten)]
    qualities: Qualities,
    resources: Resources,
    selector: Option<Selector>,
    volume_name: Text,
}

impl From<Object<ClaimSpec, Phase>> for Claim {
    fn from(Object { metadata, spec, status }: Object<ClaimSpec, Phase>) -> Self {
        let annotations = &metadata.annotations;
        Self {
            controller: metadata.controller().map(|it| it.uid.clone()),
            deleting: metadata.deletion_timestamp.is_some(),
            lost: &*status.phase == "Lost",
            qualities: spec.qualities.normalised(annotations),
            size: storage_bytes(&spec.resources.requests),
            selector: spec.selector,
            bound: !spec.volume_name.is_empty()
                && annotations.get("pv.kubernetes.io/bind-completed").is_some(),
            volume: non_empty(spec.volume_name),
            selected_node: annotations.get(names::SELECTED_NODE).cloned(),
            uid: metadata.uid,
            version: metadata.resource_version,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "Object<VolumeSpec, Phase>")]
pub struct Volume {
    pub version: Text,
    pub labels: Labels,
    pub deleting: bool,
    pub available: bool,
    pub qualities: Qualities,
    pub size: i64,
    /// The claim that it is set aside for, and that claim's uid or nothing.
    pub claim: Option<(Key, Text)>,
    pub nodes: Option<NodeSelector>,
    /// What attaches it, also if it is an in-tree volume that is migrated.
    pub csi: Option<CsiVolume>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CsiVolume {
    pub driver: Text,
    pub volume_handle: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeSpec {
    #[serde(flatten)]
    qualities: Qualities,
    capacity: Bounds,
    claim_ref: Option<Reference>,
    node_affinity: VolumeAffinity,
    csi: Option<CsiVolume>,
    #[serde(flatten)]
    in_tree: VolumeSource,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Reference {
    namespace: Text,
    name: Text,
    pub uid: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct VolumeAffinity {
    required: Option<NodeSelector>,
}

impl From<Object<VolumeSpec, Phase>> for Volume {
    fn from(Object { metadata, spec, status }: Object<VolumeSpec, Phase>) -> Self {
        Self {
            deleting: metadata.deletion_timestamp.is_some(),
            available: &*status.phase == "Available",
            qualities: spec.qualities.normalised(&metadata.annotations),
            size: storage_bytes(&spec.capacity),
            claim: spec.claim_ref.map(|it| (Key::new(&it.namespace, &it.name), it.uid)),
            nodes: spec.node_affinity.required.and_then(NodeSelector::by_labels_alone),
            csi: spec.csi.or_else(|| {
                let disk = spec.in_tree.disk()?;
                Some(CsiVolume { driver: disk.driver()?.into(), volume_handle: disk.id })
            }),
            version: metadata.resource_version,
            labels: metadata.labels,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StorageClass {
    pub provisioner: Text,
    volume_binding_mode: Text,
    allowed_topologies: Vec<Topology>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Topology {
    match_label_expressions: Vec<OneOf>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct OneOf {
    key: Text,
    values: TextSet,
}

impl StorageClass {
    /// As many as it takes to tell whether they are within [`REQUIREMENTS`].
    pub fn requirements(&self) -> usize {
        let topologies = self.allowed_topologies.iter().take(REQUIREMENTS.most + 1);
        topologies.map(|it| it.match_label_expressions.len().max(1)).sum()
    }

    pub fn waits_for_a_pod(&self) -> bool {
        &*self.volume_binding_mode == "WaitForFirstConsumer"
    }

    pub fn provisions_at(&self, labels: &Labels) -> bool {
        let holds = |it: &OneOf| labels.get(&it.key).is_some_and(|value| it.values.contains(value));
        let allows = |it: &Topology| {
            !it.match_label_expressions.is_empty() && it.match_label_expressions.iter().all(holds)
        };
        !matches!(&*self.provisioner, "" | "kubernetes.io/no-provisioner")
            && (self.allowed_topologies.is_empty() || self.allowed_topologies.iter().any(allows))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Driver {
    /// Whether it publishes `CSIStorageCapacity` objects.
    pub storage_capacity: bool,
    pub prevent_pod_scheduling_if_missing: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StorageRoom {
    pub storage_class_name: Text,
    node_topology: Option<Selector>,
    capacity: Option<Quantity>,
    maximum_volume_size: Option<Quantity>,
}

impl StorageRoom {
    pub fn takes(&self, size: i64, node: &Labels) -> bool {
        let selects = |it: &Selector| REQUIREMENTS.allows(it.requirements()) && it.matches(node);
        self.maximum_volume_size.or(self.capacity).is_some_and(|most| most.units() >= size)
            && self.node_topology.as_ref().is_some_and(selects)
    }
}

/// The drivers of one node, each with how many volumes it can attach, if that is limited.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "Object<CsiNodeSpec>")]
pub struct AttachLimits(pub BTreeMap<Text, Option<usize>>);

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct CsiNodeSpec {
    /// A kubelet without a driver writes null.
    drivers: Option<Vec<NodeDriver>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeDriver {
    name: Text,
    allocatable: Count,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Count {
    count: Option<usize>,
}

impl From<Object<CsiNodeSpec>> for AttachLimits {
    fn from(node: Object<CsiNodeSpec>) -> Self {
        let drivers = node.spec.drivers.into_iter().flatten();
        Self(drivers.map(|it| (it.name, it.allocatable.count)).collect())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Attachment {
    pub node_name: Text,
    pub source: AttachmentSource,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AttachmentSource {
    pub persistent_volume_name: Text,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_without_drivers_has_no_limits() {
        let limits: AttachLimits = serde_json::from_str(r#"{"spec": {"drivers": null}}"#).unwrap();
        assert!(limits.0.is_empty());
    }
}
