//! A pod's claims on volumes and devices, held against one node.

use std::collections::{BTreeMap, BTreeSet};

use trimtab::Key;

use super::{Misfit, Step, Storage};
use crate::facts::{
    Claim, ClaimUse, Demands, DeviceClaim, Footprint, Labels, NodeFacts, NodeSelector, Selector,
    StorageClass, Text, Volume, driver_of,
};
use crate::{limits::REQUIREMENTS, model::counts::Counts, work};

/// The labels by which a volume names its zones or regions, each with its present name.
const ZONE_LABELS: [(&str, &str); 4] = [
    (ZONE, ZONE),
    (REGION, REGION),
    ("failure-domain.beta.kubernetes.io/zone", ZONE),
    ("failure-domain.beta.kubernetes.io/region", REGION),
];
const ZONE: &str = "topology.kubernetes.io/zone";
const REGION: &str = "topology.kubernetes.io/region";
/// The API server's limit on the users of one resource claim.
const MAX_RESERVATIONS: usize = 256;

pub(super) struct Needs<'a> {
    storage: &'a Storage,
    footprint: &'a Footprint,
    bound: Vec<(&'a Key, &'a Volume)>,
    /// Smallest first, so that a small claim does not take the one volume that a large one fits.
    unbound: Vec<Unbound<'a>>,
    devices: Vec<(&'a Key, &'a DeviceClaim)>,
}

struct Unbound<'a> {
    key: &'a Key,
    claim: &'a Claim,
    class: &'a StorageClass,
}

/// What tells a driver's volumes apart: its handle, or the claim of one that is yet to be made.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Handle<'a> {
    Made(&'a Text),
    Coming(&'a Key),
}

impl Storage {
    pub(super) fn needs<'a>(
        &'a self,
        footprint: &'a Footprint,
        demands: &'a Demands,
    ) -> Result<Needs<'a>, String> {
        let mut needs =
            Needs { storage: self, footprint, bound: Vec::new(), unbound: Vec::new(), devices: Vec::new() };
        for used in &footprint.claims {
            needs
                .add_claim(used)
                .map_err(|problem| format!("its volume claim {} {problem}", used.key.name()))?;
        }
        needs.unbound.sort_by_key(|it| it.claim.size);
        for used in &demands.devices {
            let used =
                used.as_ref().map_err(|entry| format!("no resource claim has been made for {entry} yet"))?;
            needs
                .add_devices(used)
                .map_err(|problem| format!("its resource claim {} {problem}", used.key.name()))?;
        }
        Ok(needs)
    }

    /// What a pod needs attached, each with its driver.
    fn attachments_of<'a>(&'a self, pod: &'a Footprint) -> impl Iterator<Item = (&'a str, Handle<'a>)> {
        work::spend(4 * pod.disks.len());
        let inline = pod.disks.iter().filter_map(|disk| Some((disk.driver()?, Handle::Made(&disk.id))));
        pod.claims.iter().filter_map(|it| self.attached_for(it)).chain(inline)
    }

    fn attached_for<'a>(&'a self, used: &'a ClaimUse) -> Option<(&'a str, Handle<'a>)> {
        work::spend(4);
        let claim = self.claims.get(&used.key)?;
        match claim.volume.as_ref().filter(|it| self.volumes.contains_key(*it)) {
            Some(volume) => self.attached_as(volume),
            None => Some((
                driver_of(&self.classes.get(&claim.qualities.storage_class_name)?.provisioner),
                Handle::Coming(&used.key),
            )),
        }
    }

    fn attached_as(&self, volume: &Text) -> Option<(&str, Handle<'_>)> {
        let csi = self.volumes.get(volume)?.csi.as_ref()?;
        Some((&*csi.driver, Handle::Made(&csi.volume_handle)))
    }
}

fn usable(deleting: bool, controller: Option<&Text>, used: &ClaimUse) -> Result<(), &'static str> {
    if deleting {
        Err("is being deleted")
    } else if used.owner.is_some() && used.owner.as_ref() != controller {
        Err("was not made for this pod")
    } else {
        Ok(())
    }
}

fn is_in_zone(volume: &Labels, node: &Labels) -> bool {
    // A node without any of these labels is in a cluster that has no zones.
    ZONE_LABELS.iter().all(|(key, _)| node.get(key).is_none())
        || ZONE_LABELS.iter().all(|(key, present)| {
            let ours = node.get(key).or_else(|| node.get(present));
            volume
                .get(key)
                .is_none_or(|zones| ours.is_some_and(|ours| zones.split("__").any(|it| it.trim() == &**ours)))
        })
}

pub(super) fn reaches(volume: &Volume, name: &Text, node: &NodeFacts) -> bool {
    volume
        .nodes
        .as_ref()
        .is_none_or(|it| REQUIREMENTS.allows(it.requirements()) && it.matches(name, &node.labels))
}

/// `what` reads on from the claim's name.
fn check_size(what: &str, requirements: Option<usize>) -> Result<(), String> {
    REQUIREMENTS.check(requirements.unwrap_or(0)).map_err(|limit| format!("{what} {limit}"))
}

impl<'a> Needs<'a> {
    fn add_claim(&mut self, used: &'a ClaimUse) -> Result<(), String> {
        let (storage, key) = (self.storage, &used.key);
        let claim = storage.claims.get(key).ok_or("does not exist")?;
        usable(claim.deleting, claim.controller.as_ref(), used)?;
        if claim.lost {
            return Err("has lost its volume".into());
        }
        if storage.in_use.contains(key)
            && claim.qualities.access_modes.iter().any(|it| &**it == "ReadWriteOncePod")
        {
            return Err("is ReadWriteOncePod, and another pod has it".into());
        }
        match (&claim.volume, storage.classes.get(&claim.qualities.storage_class_name)) {
            (Some(volume), _) if claim.bound => {
                let volume = storage.volumes.get(volume).ok_or("is bound to a volume that does not exist")?;
                check_size(
                    "is bound to a volume with",
                    volume.nodes.as_ref().map(NodeSelector::requirements),
                )?;
                self.bound.push((key, volume));
            }
            (None, Some(class)) if class.waits_for_a_pod() => {
                check_size("has", claim.selector.as_ref().map(Selector::requirements))?;
                check_size("has a storage class with", Some(class.requirements()))?;
                self.unbound.push(Unbound { key, claim, class });
            }
            _ => return Err("is not bound yet".into()),
        }
        Ok(())
    }

    fn add_devices(&mut self, used: &'a ClaimUse) -> Result<(), String> {
        let claim = self.storage.devices.get(&used.key).ok_or("does not exist")?;
        usable(claim.deleting, claim.controller.as_ref(), used)?;
        if claim.allocation.is_none() {
            return Err("is not allocated, and this scheduler does not allocate devices".into());
        }
        if claim.reserved_for.len() >= MAX_RESERVATIONS {
            return Err("has as many users as it can".into());
        }
        let nodes = claim.allocation.as_ref().and_then(|it| it.node_selector.as_ref());
        check_size("has an allocation with", nodes.map(NodeSelector::requirements))?;
        self.devices.push((&used.key, claim));
        Ok(())
    }

    pub fn check(
        &self,
        name: &Text,
        node: &NodeFacts,
        neighbours: impl Iterator<Item = &'a Footprint>,
    ) -> Result<(), Misfit> {
        for (key, volume) in &self.bound {
            if !reaches(volume, name, node) || !is_in_zone(&volume.labels, &node.labels) {
                return Err(Misfit::VolumeElsewhere(key.name().into()));
            }
        }
        for (key, claim) in &self.devices {
            let nodes = claim.allocation.as_ref().and_then(|it| it.node_selector.as_ref());
            if nodes.is_some_and(|it| !it.matches(name, &node.labels)) {
                return Err(Misfit::DeviceElsewhere(key.name().into()));
            }
        }
        if self.footprint.claims.is_empty() && self.footprint.disks.is_empty() {
            return Ok(());
        }
        self.check_limits(name, neighbours)?;
        self.volume_steps(name, node).map(drop)
    }

    fn check_limits(
        &self,
        node: &Text,
        neighbours: impl Iterator<Item = &'a Footprint>,
    ) -> Result<(), Misfit> {
        let storage = self.storage;
        let Some(limits) = storage.limits.get(node).filter(|it| !it.0.is_empty()) else { return Ok(()) };
        let mut there: BTreeSet<_> = neighbours.flat_map(|it| storage.attachments_of(it)).collect();
        let new: BTreeSet<_> =
            storage.attachments_of(self.footprint).filter(|it| !there.contains(it)).collect();
        // As in kube-scheduler, an attachment that no pod uses counts even if the volume is this pod's: it may be
        // on its way off the node.
        let lingering = storage.attached.get(node).into_iter().flat_map(Counts::iter);
        there.extend(lingering.filter_map(|(volume, _)| storage.attached_as(volume)));
        let mut counts = BTreeMap::<_, usize>::new();
        for (driver, _) in there.iter().chain(&new) {
            *counts.entry(*driver).or_default() += 1;
        }
        let over = new
            .iter()
            .find(|(driver, _)| limits.0.get(*driver).is_some_and(|most| counts.get(driver) > Some(most)));
        over.map_or(Ok(()), |(driver, _)| Err(Misfit::TooManyVolumes((*driver).into())))
    }

    fn volume_steps(&self, name: &Text, node: &NodeFacts) -> Result<Vec<Step>, Misfit> {
        let (storage, mut steps) = (self.storage, Vec::new());
        for unbound @ Unbound { key, claim, .. } in &self.unbound {
            let misfit = || Misfit::NoVolume(key.name().into());
            if let Some(selected) = storage.selected_node(key, claim) {
                if selected != name || !self.provisions(unbound, node) {
                    return Err(misfit());
                }
                continue;
            }
            let found = match storage.set_aside_for(key, claim) {
                Some((_, volume)) if reaches(volume, name, node) => continue,
                Some(_) => None,
                None => self.smallest_free(claim, name, node, &steps),
            };
            let (key, version) = ((*key).clone(), claim.version.clone());
            steps.push(match found {
                Some((volume, Volume { version, .. })) => Step::SetAside {
                    volume: volume.clone(),
                    version: version.clone(),
                    claim: key,
                    claim_uid: claim.uid.clone(),
                },
                None if self.provisions(unbound, node) => {
                    Step::Provision { claim: key, version, node: name.clone() }
                }
                None => return Err(misfit()),
            });
        }
        Ok(steps)
    }

    fn smallest_free(
        &self,
        claim: &Claim,
        name: &Text,
        node: &NodeFacts,
        taken: &[Step],
    ) -> Option<(&'a Text, &'a Volume)> {
        let (storage, wanted) = (self.storage, &claim.qualities);
        let large_enough =
            storage.free.range((wanted.storage_class_name.clone(), claim.size, Text::default())..);
        let of_class = large_enough.take_while(|it| it.0 == wanted.storage_class_name);
        of_class.filter_map(|it| storage.volumes.get_key_value(&it.2)).find(|(its_name, volume)| {
            work::spend(2 + wanted.access_modes.len() + taken.len());
            reaches(volume, name, node)
                && volume.qualities.are_like(wanted)
                && wanted.access_modes.iter().all(|mode| volume.qualities.access_modes.contains(mode))
                && claim.selector.as_ref().is_none_or(|it| it.matches(&volume.labels))
                && !storage.promised_volumes.contains_key(*its_name)
                && !taken
                    .iter()
                    .any(|step| matches!(step, Step::SetAside { volume, .. } if volume == *its_name))
        })
    }

    fn provisions(&self, Unbound { claim, class, .. }: &Unbound<'_>, node: &NodeFacts) -> bool {
        let mut rooms = self
            .storage
            .rooms
            .values()
            .filter(|it| it.storage_class_name == claim.qualities.storage_class_name);
        class.provisions_at(&node.labels)
            && (self.storage.drivers.get(&class.provisioner).is_none_or(|it| !it.storage_capacity)
                || rooms.any(|room| room.takes(claim.size, &node.labels)))
    }

    pub fn steps(&self, name: &Text, node: &NodeFacts, uid: &Text) -> Vec<Step> {
        let unreserved = self.devices.iter().filter(|(_, claim)| !claim.reserved_for.contains(uid));
        let reserve = unreserved
            .map(|(key, claim)| Step::ReserveDevices { claim: (*key).clone(), claim_uid: claim.uid.clone() });
        self.volume_steps(name, node).unwrap_or_default().into_iter().chain(reserve).collect()
    }
}
