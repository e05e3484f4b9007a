//! What a claim on storage or on devices uses.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde::de::IgnoredAny;
use trimtab::Quantity;

use super::{PodRef, Scopes, Source, Timed, Usage, View};
use crate::model::Name;
use crate::model::measure::{CLAIMS, DEVICE_CLASS, STORAGE_CLASS};

/// What a request for all devices of a class counts as: the most that one allocation can hold.
const ALL_DEVICES: i64 = 32;
/// The annotation on the claim that a scheduler generates for a pod's extended resources.
pub(crate) const GENERATED: &str = "resource.kubernetes.io/extended-resource-claim";
/// That on a claim made from a template. Its other annotations are the tenant's, whatever its creator may do.
pub(crate) const FROM_TEMPLATE: &str = "resource.kubernetes.io/pod-claim-name";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    annotations: Annotations,
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "volume.beta.kubernetes.io/storage-class")]
    storage_class: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolumeSpec {
    storage_class_name: Option<String>,
    volume_attributes_class_name: Option<String>,
    resources: Requests,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Requests {
    requests: Storage,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Storage {
    storage: Quantity,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolumeStatus {
    allocated_resources: Storage,
    current_volume_attributes_class_name: Option<String>,
    #[serde(rename = "modifyVolumeStatus")]
    modification: Modification,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Modification {
    target_volume_attributes_class_name: Option<String>,
}

pub(super) fn of_storage<S: Source>(object: &S) -> Result<Timed, String> {
    let View::<VolumeSpec, VolumeStatus, Metadata> { metadata, spec, status } = object.read()?;
    let mut size = spec.resources.requests.storage.max(status.allocated_resources.storage);
    if size.nanos() % Quantity::from(1).nanos() != 0 {
        size = size.units().into();
    }
    let classes = [
        spec.volume_attributes_class_name,
        status.current_volume_attributes_class_name,
        status.modification.target_volume_attributes_class_name,
    ];
    let classes: BTreeSet<_> = classes.into_iter().flatten().filter(|name| !name.is_empty()).collect();
    let mut usage = Usage {
        amounts: [("requests.storage".into(), size)].into(),
        scopes: Scopes::Claim { attributes_classes: classes.into_iter().collect() },
        pod: None,
    };
    if let Some(class) =
        metadata.annotations.storage_class.or(spec.storage_class_name).filter(|it| !it.is_empty())
    {
        usage.amounts.insert(format!("{class}{STORAGE_CLASS}requests.storage"), size);
        usage.amounts.insert(format!("{class}{STORAGE_CLASS}{CLAIMS}"), 1.into());
    }
    Ok((usage, None))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DeviceSpec {
    devices: Devices,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Devices {
    requests: Vec<DeviceRequest>,
}

/// A request, or one of its forms. In `v1beta1` an exact request has its class and count itself.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DeviceRequest {
    exactly: Option<Box<Self>>,
    first_available: Vec<Self>,
    device_class_name: String,
    allocation_mode: String,
    count: i64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DeviceStatus {
    reserved_for: Vec<Reference>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Marks {
    annotations: BTreeMap<String, String>,
    owner_references: Vec<Reference>,
}

/// To an owner, or to a consumer.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Reference {
    api_version: String,
    kind: String,
    name: Name,
    uid: Name,
    controller: bool,
}

impl Marks {
    fn pod(self) -> Option<PodRef> {
        self.annotations
            .get(GENERATED)
            .filter(|it| *it == "true" && !self.annotations.contains_key(FROM_TEMPLATE))?;
        let owner = self.owner_references.into_iter().find(|it| it.controller)?;
        (owner.api_version == "v1" && owner.kind == "Pod")
            .then_some(PodRef { name: owner.name, uid: owner.uid })
    }
}

/// The pod for which a claim on devices says that it was generated.
pub(crate) fn generated_for(object: &impl Source) -> Result<Option<PodRef>, String> {
    Ok(object.read::<View<IgnoredAny, IgnoredAny, Marks>>()?.metadata.pod())
}

pub(super) fn of_devices<S: Source>(object: &S) -> Result<Timed, String> {
    let View::<DeviceSpec, DeviceStatus, Marks> { metadata, spec, status } = object.read()?;
    // Devices that another pod uses may be additional to those of this one, as when it runs on a device plug-in.
    let pod = metadata.pod().filter(|pod| status.reserved_for.iter().all(|it| it.uid == pod.uid));
    let mut usage = Usage { pod, ..Usage::default() };
    for request in &spec.devices.requests {
        // Only one alternative is allocated, so each class counts its largest.
        let mut largest = BTreeMap::new();
        for form in request.first_available.iter().chain([request.exactly.as_deref().unwrap_or(request)]) {
            let count = if form.allocation_mode == "All" { ALL_DEVICES } else { form.count };
            let most = largest.entry(&form.device_class_name).or_default();
            *most = count.max(*most);
        }
        for (class, count) in largest {
            *usage.amounts.entry(format!("{class}{DEVICE_CLASS}")).or_default() += count.into();
        }
    }
    Ok((usage, None))
}
