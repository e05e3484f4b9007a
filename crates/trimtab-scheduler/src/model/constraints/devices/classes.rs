//! Device classes, and devices as amounts of the resources that their classes are known by.
//!
//! Queues, reservations and forecasts know only amounts. So each class's devices count as allocatable on the nodes that
//! reach them, and each claim as a request. Until a claim is allocated, that is the least that it can take.

use std::{cmp::Reverse, sync::Arc};

use foldhash::HashSet;
use itertools::Itertools;

use super::{
    Devices,
    inventory::{Device, View},
    selectors::Selector,
};
use crate::{
    amounts::{Amount, Amounts, Resource, THOUSANDTHS},
    facts::{Allocation, Alternative, Capacities, DeviceClass, DeviceRequests, Text},
    limits::CLAIM_DEVICES,
    names, work,
};

#[derive(Clone)]
pub struct Class {
    pub facts: DeviceClass,
    pub selectors: Vec<Arc<Selector>>,
    /// The name that every class has, and its extended resource unless a newer class has that.
    resources: Vec<Resource>,
    /// The capacities of the shared devices that it has been seen to select.
    shared_models: HashSet<Capacities>,
}

impl Class {
    /// A selector that fails is reported when a pod is tried.
    fn may_select(&self, device: &Device) -> bool {
        device.passes(&self.selectors) != Ok(false)
    }

    fn add_to(&self, amounts: &mut Amounts, amount: Amount) {
        self.resources.iter().for_each(|resource| amounts.add(resource, amount));
    }

    fn least_taken_by(&self, asked: &Alternative) -> Amount {
        work::spend(8 * self.shared_models.len());
        let shares = self
            .shared_models
            .iter()
            .filter_map(|it| Some(it.share(&it.consumption(&asked.capacity.requests)?)));
        let count = asked.count().unwrap_or(1).min(CLAIM_DEVICES.most);
        shares.min().unwrap_or(THOUSANDTHS)
            * Amount::from(!asked.admin_access)
            * Amount::try_from(count).unwrap_or(0)
    }
}

/// What a node reaches, in thousandths of a device.
#[derive(Default)]
pub struct Offer {
    pub all: Amounts,
    pub free: Amounts,
    /// Whether claims may now be estimated at less.
    pub has_new_model: bool,
}

impl Devices {
    pub fn set_class(&mut self, name: &str, facts: Option<DeviceClass>) -> bool {
        if self.classes.get(name).map(|it| &it.facts) == facts.as_ref() {
            return false;
        }
        self.classes.remove(name);
        if let Some(facts) = facts {
            let selectors = facts.spec.selectors.iter().map(|it| self.selectors.compile(it)).collect();
            self.classes.insert(
                name.into(),
                Class { facts, selectors, resources: Vec::new(), shared_models: HashSet::default() },
            );
        }
        self.served.clear();
        work::spend(20 * self.classes.len());
        for (name, class) in self.classes.iter_mut().sorted_by_key(|(_, it)| Reverse(it.facts.created)) {
            let own = Resource::named(&format!("{}{name}", names::CLASS_RESOURCE));
            let extended = class.facts.spec.extended_resource_name.as_deref().map(Resource::named);
            class.resources =
                [own].into_iter().chain(extended).filter(|it| !self.served.contains_key(it)).collect();
            self.served.extend(class.resources.iter().map(|it| (it.clone(), name.clone())));
        }
        true
    }

    /// The name of the class that serves an extended resource.
    pub fn serving(&self, resource: &Resource) -> Option<&Text> {
        self.served.get(resource)
    }

    fn on<'a>(&'a self, node: &str) -> impl Iterator<Item = &'a Device> + use<'a> {
        self.inventory.view(node).into_iter().flat_map(View::devices).map(|id| &self.inventory.devices[id])
    }

    pub fn offer(&mut self, node: &str) -> Offer {
        let mut offer = Offer::default();
        let Some(view) = self.inventory.view(node) else { return offer };
        for class in self.classes.values_mut() {
            let (mut all, mut free) = (0, 0);
            for device in view.devices().map(|id| &self.inventory.devices[id]) {
                let Some(facts) = device.facts.as_ref().filter(|_| class.may_select(device)) else {
                    continue;
                };
                (all, free) = (all + THOUSANDTHS, free + device.free().1);
                if facts.allow_multiple_allocations && !class.shared_models.contains(&facts.capacity) {
                    offer.has_new_model |= class.shared_models.insert(facts.capacity.clone());
                }
            }
            class.add_to(&mut offer.all, all);
            class.add_to(&mut offer.free, free);
        }
        offer
    }

    /// All devices, each counted once however many nodes reach it.
    pub fn total(&self) -> Amounts {
        let mut total = Amounts::default();
        for class in self.classes.values() {
            let selected = self.inventory.devices.values().filter(|it| it.is_listed && class.may_select(it));
            class.add_to(&mut total, selected.map(|_| THOUSANDTHS).sum());
        }
        total
    }

    /// The free thousandths of each of a node's devices that count as this resource.
    pub fn levels(&self, node: &str, resource: &Resource) -> Vec<Amount> {
        let class = self.serving(resource).and_then(|it| self.classes.get(it));
        self.on(node)
            .filter(|it| class.is_some_and(|class| class.may_select(it)))
            .map(|it| it.free().0)
            .collect()
    }

    /// The least that a claim can take, whichever alternatives and devices it gets.
    pub fn estimate(&self, claim: &DeviceRequests) -> Amounts {
        let mut total = Amounts::default();
        for request in &claim.requests {
            let Ok(name) = request.alternatives.iter().map(|it| &it.device_class_name).all_equal_value()
            else {
                continue;
            };
            let Some(class) = self.classes.get(name) else { continue };
            class.add_to(
                &mut total,
                request.alternatives.iter().map(|it| class.least_taken_by(it)).min().unwrap_or(0),
            );
        }
        total
    }

    /// What an allocated claim takes. A share counts as its part of the device.
    pub fn charge(&self, claim: &DeviceRequests, allocation: &Allocation) -> Amounts {
        let mut total = Amounts::default();
        for grant in allocation.occupied() {
            let asked =
                claim.requests.iter().flat_map(|it| &it.alternatives).find(|it| it.name == grant.request);
            let Some(class) = asked.and_then(|it| self.classes.get(&it.device_class_name)) else { continue };
            let shared = grant.share_id.as_ref().and_then(|_| self.inventory.find(grant)?.facts.as_ref());
            class.add_to(
                &mut total,
                shared.map_or(THOUSANDTHS, |it| it.capacity.share(&grant.consumed_capacity)),
            );
        }
        total
    }
}
