//! Resource claims: what they ask for, what they were given, and which a pod has.

use std::{ops::Not, sync::Arc};

use itertools::Itertools;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use trimtab::{Key, util::cut};

use super::{
    ClaimUse, Condition, Consumption, Container, DeviceConfig, DeviceName, DeviceSelector, NodeSelector,
    Object, PodView, Text, Toleration, pod::DeviceUse, storage::Reference,
};
use crate::{
    amounts::{Amount, Resource},
    limits::POD_CLAIMS,
    names, work,
};

/// A `ResourceClaim`.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Object<ResourceClaimSpec, ResourceClaimStatus>")]
pub struct DeviceClaim {
    pub uid: Text,
    pub version: Text,
    pub controller: Option<Text>,
    pub deleting: bool,
    /// Whether it has the finalizer without which the controller manager never frees its devices.
    pub is_protected: bool,
    pub spec: Arc<DeviceRequests>,
    pub allocation: Option<Arc<Allocation>>,
    /// The uids of the pods that may use it.
    pub reserved_for: Vec<Text>,
    reports: Vec<DeviceReport>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ResourceClaimSpec {
    devices: DeviceRequests,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourceClaimStatus {
    allocation: Option<Arc<Allocation>>,
    reserved_for: Vec<Reference>,
    devices: Vec<DeviceReport>,
}

/// What a driver says of an allocated device.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct DeviceReport {
    driver: Text,
    pool: Text,
    device: Text,
    conditions: Option<Vec<Condition>>,
}

impl From<Object<ResourceClaimSpec, ResourceClaimStatus>> for DeviceClaim {
    fn from(Object { metadata, spec, status }: Object<ResourceClaimSpec, ResourceClaimStatus>) -> Self {
        Self {
            controller: metadata.controller().map(|it| it.uid.clone()),
            deleting: metadata.deletion_timestamp.is_some(),
            is_protected: metadata.finalizers.iter().any(|it| **it == *names::CLAIM_FINALIZER),
            spec: Arc::new(spec.devices),
            allocation: status.allocation,
            reserved_for: status.reserved_for.into_iter().map(|it| it.uid).collect(),
            reports: status.devices,
            uid: metadata.uid,
            version: metadata.resource_version,
        }
    }
}

impl DeviceClaim {
    /// Whether the driver has set this condition of the device to true.
    pub fn reports(&self, grant: &Grant, condition: &str) -> bool {
        let is_its = |it: &&DeviceReport| (&it.driver, &it.pool, &it.device) == grant.names();
        let mut conditions = self.reports.iter().filter(is_its).flat_map(|it| it.conditions.iter().flatten());
        conditions.any(|it| it.kind == condition && it.status == "True")
    }
}

/// A claim's `spec.devices`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct DeviceRequests {
    pub requests: Vec<DeviceRequest>,
    pub constraints: Vec<AttributeRule>,
    pub config: Vec<DeviceConfig>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "WrittenRequest")]
pub struct DeviceRequest {
    pub name: Text,
    /// In order of preference. An exact request has one.
    pub alternatives: Vec<Alternative>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WrittenRequest {
    name: Text,
    exactly: Option<Alternative>,
    first_available: Vec<Alternative>,
}

impl From<WrittenRequest> for DeviceRequest {
    fn from(WrittenRequest { name, exactly, first_available }: WrittenRequest) -> Self {
        let exact = exactly.map(|it| Alternative { name: name.clone(), ..it });
        let listed = first_available
            .into_iter()
            .map(|it| Alternative { name: format!("{name}/{}", it.name).into(), ..it });
        Self { alternatives: exact.into_iter().chain(listed).collect(), name }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Alternative {
    /// As an allocation names it: `REQUEST` or `REQUEST/ALTERNATIVE`.
    pub name: Text,
    pub device_class_name: Text,
    pub selectors: Vec<DeviceSelector>,
    allocation_mode: Text,
    count: i64,
    pub admin_access: bool,
    pub tolerations: Vec<Toleration>,
    pub capacity: CapacityRequests,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct CapacityRequests {
    pub requests: Consumption,
}

impl Alternative {
    /// `None` is all devices that match.
    pub fn count(&self) -> Option<usize> {
        (&*self.allocation_mode != "All").then(|| self.count.max(1).try_into().unwrap_or(usize::MAX))
    }
}

impl DeviceRequest {
    pub fn exactly(name: Text, class: Text, count: i64) -> Self {
        let only =
            Alternative { name: name.clone(), device_class_name: class, count, ..Alternative::default() };
        Self { name, alternatives: vec![only] }
    }

    /// Whether a list of requests, in which none means all, covers this alternative of it.
    pub fn is_among(&self, alternative: &Alternative, listed: &[Text]) -> bool {
        listed.is_empty() || listed.contains(&self.name) || listed.contains(&alternative.name)
    }
}

/// A constraint among a claim's devices.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AttributeRule {
    pub requests: Vec<Text>,
    match_attribute: Text,
    distinct_attribute: Text,
}

impl AttributeRule {
    pub fn is_distinct(&self) -> bool {
        self.match_attribute.is_empty()
    }

    pub fn attribute(&self) -> &Text {
        if self.is_distinct() { &self.distinct_attribute } else { &self.match_attribute }
    }
}

/// A claim's `status.allocation`, as it is read and written.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Allocation {
    pub devices: Grants,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<NodeSelector>,
    #[serde(rename = "allocationTimestamp", skip_serializing_if = "Option::is_none")]
    pub timestamp: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct Grants {
    pub results: Vec<Grant>,
    #[serde(skip_deserializing, skip_serializing_if = "Vec::is_empty")]
    pub config: Vec<DeviceConfig>,
}

/// One device, or a share of one, that a request was given.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Grant {
    pub request: Text,
    pub driver: Text,
    pub pool: Text,
    pub device: Text,
    #[serde(skip_serializing_if = "Not::not")]
    pub admin_access: bool,
    #[serde(rename = "shareID", skip_serializing_if = "Option::is_none")]
    pub share_id: Option<Text>,
    #[serde(skip_serializing_if = "Consumption::is_empty")]
    pub consumed_capacity: Consumption,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<Toleration>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub binding_conditions: Vec<Text>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub binding_failure_conditions: Vec<Text>,
}

impl Grant {
    fn names(&self) -> (&Text, &Text, &Text) {
        (&self.driver, &self.pool, &self.device)
    }

    pub fn device_name(&self) -> DeviceName {
        DeviceName { driver: self.driver.clone(), pool: self.pool.clone(), device: self.device.clone() }
    }
}

impl Allocation {
    /// Admin access occupies nothing.
    pub fn occupied(&self) -> impl Iterator<Item = &Grant> {
        self.devices.results.iter().filter(|it| !it.admin_access)
    }

    pub fn has_same_devices(&self, other: &Self) -> bool {
        self.occupied().map(Grant::names).eq(other.occupied().map(Grant::names))
    }
}

/// A claim of one pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PodClaim {
    /// An entry of `spec.resourceClaims` for which no claim has been made yet.
    Unmade(Text),
    /// An entry, and its claim.
    Listed(Text, ClaimUse),
    /// The claim that the scheduler makes if a class is to serve these extended resources. It comes last.
    Extended(Key, Vec<ContainerDevices>),
}

/// What a container requests of one extended resource.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ContainerDevices {
    pub container: Text,
    pub keeps_running: bool,
    pub resource: Resource,
    pub count: i64,
    /// The name that a claim's request for it gets.
    pub request: Text,
}

fn container_devices(at: usize, container: &Container, keeps_running: bool) -> Vec<ContainerDevices> {
    let requests = &container.resources.requests;
    let read = |(resource, amount): (&Resource, Amount)| {
        let index = requests.iter().filter(|(other, _)| other.name() < resource.name()).count();
        ContainerDevices {
            container: container.name.clone(),
            keeps_running,
            resource: resource.clone(),
            count: resource.reported(amount),
            request: format!("container-{at}-request-{index}").into(),
        }
    };
    requests.iter().filter(|(it, amount)| it.is_extended() && *amount > 0).map(read).collect()
}

impl PodClaim {
    pub fn key(&self) -> Option<&Key> {
        match self {
            Self::Unmade(_) => None,
            Self::Listed(_, ClaimUse { key, .. }) | Self::Extended(key, _) => Some(key),
        }
    }

    /// Each claim once.
    pub(super) fn read_all(Object { metadata, spec, status }: &PodView) -> Box<[Self]> {
        let key = |name: &str| Key::new(&metadata.namespace, name);
        let listed = |DeviceUse { name: entry, resource_claim_name }: &DeviceUse| {
            if let Some(name) = resource_claim_name {
                return Some(Self::Listed(entry.clone(), ClaimUse { key: key(name), owner: None }));
            }
            let mut statuses =
                status.resource_claim_statuses.iter().take(POD_CLAIMS.most).inspect(|_| work::spend(1));
            let Some(made) = statuses.find(|it| it.name == *entry) else {
                return Some(Self::Unmade(entry.clone()));
            };
            // A status without a name says that the pod needs no claim after all.
            let key = key(made.resource_claim_name.as_ref()?);
            Some(Self::Listed(entry.clone(), ClaimUse { key, owner: Some(metadata.uid.clone()) }))
        };
        let extended = if spec.node_name.is_empty() {
            let containers = spec.all_containers().enumerate();
            let asked =
                containers.flat_map(|(at, (it, stays))| container_devices(at, it, stays)).collect_vec();
            (!asked.is_empty()).then(|| {
                // It follows from the pod, so that a new leader finds what an earlier one left.
                let (stem, hash) =
                    (cut(&metadata.name, 200).trim_end_matches('.'), names::short_hash(&metadata.uid));
                Self::Extended(key(&format!("{stem}-extended-resources-{hash}")), asked)
            })
        } else {
            let name = status.extended_resource_claim_status.resource_claim_name.as_ref();
            name.map(|it| Self::Extended(key(it), Vec::new()))
        };
        let all = spec
            .resource_claims
            .iter()
            .take(POD_CLAIMS.most)
            .filter_map(listed)
            .unique_by(|it| it.key().cloned());
        all.chain(extended).collect()
    }
}

/// What one of a waiting pod's claims needs. Pods whose claims are from one template have equal needs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum DeviceNeed {
    /// The claim for this entry has yet to be made, or to show on its watch.
    Unmade(Text),
    /// An unallocated claim that no other pod names.
    Own(Arc<DeviceRequests>),
    /// Any other, which is looked up when the pod is tried.
    Named(ClaimUse),
    Extended(Vec<ContainerDevices>),
    /// The claim for its extended resources is left from an earlier attempt.
    Leftover(Key),
}

impl DeviceNeed {
    pub fn is_looked_up(&self) -> bool {
        matches!(self, Self::Named(_) | Self::Leftover(_))
    }

    /// Those that it adds to its classes' own.
    pub fn selectors(&self) -> impl Iterator<Item = &DeviceSelector> {
        let requests = if let Self::Own(spec) = self { &spec.requests[..] } else { &[] };
        requests.iter().flat_map(|it| &it.alternatives).flat_map(|it| &it.selectors)
    }
}
