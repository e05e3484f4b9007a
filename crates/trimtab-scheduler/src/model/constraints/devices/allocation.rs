//! The devices that a search chose, as a claim's `status.allocation`.

use itertools::Itertools;
use jiff::Timestamp;

use super::{Devices, search::Choice};
use crate::{
    facts::{Allocation, DeviceConfig, DeviceReach, DeviceRequests, Grant, Grants, NodeSelector, Text},
    names,
    time::Time,
};

/// Where and when an allocation is made. `seed` tells it from those of other claims and pods.
pub struct Occasion<'a> {
    pub node: &'a Text,
    pub now: Time,
    pub seed: String,
}

impl Devices {
    pub(super) fn allocation(
        &self,
        claim: &DeviceRequests,
        chosen: &[&Choice<'_>],
        occasion: &Occasion<'_>,
    ) -> Allocation {
        let grant = |(at, it): (usize, &&Choice<'_>)| Grant {
            request: it.form.asked.name.clone(),
            driver: it.device.name.driver.clone(),
            pool: it.device.name.pool.clone(),
            device: it.device.name.device.clone(),
            admin_access: it.form.asked.admin_access,
            share_id: it.facts.allow_multiple_allocations.then(|| uuid(&format!("{at}/{}", occasion.seed))),
            consumed_capacity: it.consumed.clone(),
            tolerations: it.form.asked.tolerations.clone(),
            binding_conditions: it.facts.binding_conditions.clone(),
            binding_failure_conditions: it.facts.binding_failure_conditions.clone(),
        };
        let must_wait = chosen.iter().any(|it| !it.facts.binding_conditions.is_empty());
        Allocation {
            devices: Grants {
                results: chosen.iter().enumerate().map(grant).collect(),
                config: self.config(claim, chosen),
            },
            node_selector: node_selector(chosen, occasion.node),
            timestamp: Timestamp::from_second(occasion.now.0 / 1000).ok().filter(|_| must_wait),
        }
    }

    /// That of each class that is used, and then the claim's own, without what is only for other alternatives.
    fn config(&self, claim: &DeviceRequests, chosen: &[&Choice<'_>]) -> Vec<DeviceConfig> {
        let taken = || {
            claim.requests.iter().zip(chosen.iter().map(|it| it.form.asked).dedup_by(|a, b| a.name == b.name))
        };
        let entry = |source: &str, config: &DeviceConfig, requests: &[Text]| {
            let covered = taken().filter(|(request, asked)| request.is_among(asked, requests)).count();
            let mut entry = config.clone();
            (entry.source, entry.requests) = (source.into(), requests.to_vec());
            entry.requests.retain(|_| covered < claim.requests.len());
            (covered > 0 || requests.is_empty()).then_some(entry)
        };
        let mut all = Vec::new();
        for name in taken().map(|(_, it)| &it.device_class_name).unique() {
            let users =
                || taken().filter(|(_, it)| it.device_class_name == *name).map(|(_, it)| it.name.clone());
            let config = self.classes.get(name).into_iter().flat_map(|it| &it.facts.spec.config);
            all.extend(config.filter_map(|it| entry("FromClass", it, &users().collect_vec())));
        }
        all.extend(claim.config.iter().filter_map(|it| entry("FromClaim", it, &it.requests)));
        all
    }
}

/// The nodes that reach all the devices. `None` is every node.
fn node_selector(chosen: &[&Choice<'_>], node: &Text) -> Option<NodeSelector> {
    let mut selectors = Vec::new();
    for choice in chosen {
        match (&choice.device.reach, choice.facts.binds_to_node) {
            (DeviceReach::Node(_), _) | (_, true) => return Some(NodeSelector::of_node(node)),
            (DeviceReach::Selected(selector), _) => selectors.push(&**selector),
            (DeviceReach::AllNodes, _) => {}
        }
    }
    NodeSelector::all_of(&selectors)
}

/// In the form of a UUID of version 8, which may be made in any way.
fn uuid(seed: &str) -> Text {
    let (high, low) = (names::hash(seed), names::hash(&format!("{seed}/low")));
    let [first, second, third] = [high >> 32, high >> 16 & 0xffff, high & 0xfff];
    format!("{first:08x}-{second:04x}-8{third:03x}-8{:03x}-{:012x}", low >> 52, low & 0xffff_ffff_ffff).into()
}
