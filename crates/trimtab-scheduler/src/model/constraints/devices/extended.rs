//! The claim by which a class serves a pod's extended resources.

use itertools::Itertools;

use crate::{
    action::RequestMapping,
    amounts::Resource,
    facts::{ContainerDevices, DeviceRequest, Text},
};

/// The requests for one resource, and which containers get each.
pub struct ResourceRequests {
    pub resource: Resource,
    pub requests: Vec<DeviceRequest>,
    pub mappings: Vec<RequestMapping>,
}

/// `asked` is in the order in which the containers start.
pub fn requests<'a>(
    asked: &[ContainerDevices],
    class_of: impl Fn(&Resource) -> Option<&'a Text>,
) -> Vec<ResourceRequests> {
    let by_resource =
        asked.iter().into_group_map_by(|it| &it.resource).into_iter().sorted_by_key(|(it, _)| *it);
    by_resource
        .filter_map(|(resource, asked)| Some(for_resource(resource, class_of(resource)?, &asked)))
        .collect()
}

/// An init container runs alone, so it borrows the devices of the containers after it. Those that this leaves short share
/// one more request.
fn for_resource(resource: &Resource, class: &Text, asked: &[&ContainerDevices]) -> ResourceRequests {
    let (mut uses, mut short) = (Vec::new(), Vec::new());
    for (at, &container) in asked.iter().enumerate() {
        let mut lacking = container.count;
        for lender in asked[at..].iter().filter(|it| it.keeps_running) {
            uses.extend((lacking > 0).then_some((container, &lender.request)));
            lacking = lacking.saturating_sub(lender.count);
        }
        short.extend((lacking > 0).then_some((lacking, container)));
    }
    let extra = short.iter().min_by_key(|(lacking, _)| -lacking).map(|(lacking, it)| (&it.request, *lacking));
    uses.extend(short.iter().filter_map(|(_, container)| Some((*container, extra?.0))));
    let own = asked.iter().filter(|it| it.keeps_running).map(|it| (&it.request, it.count));
    let mapping = |(container, request): (&ContainerDevices, &Text)| RequestMapping {
        container_name: container.container.clone(),
        resource_name: resource.name().into(),
        request_name: request.clone(),
    };
    ResourceRequests {
        resource: resource.clone(),
        requests: own
            .chain(extra)
            .map(|(name, count)| DeviceRequest::exactly(name.clone(), class.clone(), count))
            .collect(),
        mappings: uses.into_iter().map(mapping).collect_vec(),
    }
}
