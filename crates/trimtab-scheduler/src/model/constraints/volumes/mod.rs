//! Volume claims: whether a node reaches their volumes, can get new ones, and may attach that many.

mod storage;

use std::collections::{BTreeMap, BTreeSet};

use trimtab::Key;

use self::storage::Listing;
pub use self::storage::{Readiness, StorageInput, Volumes};
use super::{Constraint, Placing, Reserved, Scope, Subject, Target};
use crate::{
    action::PreBindStep,
    facts::{
        Claim, ClaimUse, Footprint, Labels, NodeFacts, NodeSelector, Selector, StorageClass, Text, Volume,
        driver_of,
    },
    limits::REQUIREMENTS,
    model::counts::Counts,
    wait_reason::{ClaimProblem, WaitReason},
    work,
};

/// The labels by which a volume names its zones or regions, each with its present name.
const ZONE_LABELS: [(&str, &str); 4] = [
    (ZONE, ZONE),
    (REGION, REGION),
    ("failure-domain.beta.kubernetes.io/zone", ZONE),
    ("failure-domain.beta.kubernetes.io/region", REGION),
];
const ZONE: &str = "topology.kubernetes.io/zone";
const REGION: &str = "topology.kubernetes.io/region";

/// One pod's claims.
#[derive(Default)]
pub struct Claims<'a> {
    bound: Vec<(&'a Key, &'a Volume)>,
    /// Smallest first, so that a small claim does not take the one volume that a large one fits.
    unbound: Vec<Unbound<'a>>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Misfit {
    #[error("out of reach of the volume of claim {0}")]
    Unreachable(Text),
    #[error("with no volume to bind or provision for claim {0}")]
    NoVolume(Text),
    #[error("at the volume limit of {0}")]
    TooManyVolumes(Text),
    #[error("without the CSI driver {0}")]
    NoDriver(Text),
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

impl Constraint for Volumes {
    const SCOPE: Scope = Scope::Node;
    type Prepared<'a> = Claims<'a>;
    type Misfit = Misfit;

    fn prepare<'a>(&'a self, pod: &Subject<'a>) -> Result<Claims<'a>, WaitReason> {
        let mut claims = Claims::default();
        for used in &pod.footprint.claims {
            let unusable = |problem| WaitReason::VolumeClaim { claim: used.key.name().into(), problem };
            self.add_claim(&mut claims, used).map_err(unusable)?;
        }
        claims.unbound.sort_by_key(|it| it.claim.size);
        Ok(claims)
    }

    fn check(&self, pod: &Subject<'_>, claims: &Claims<'_>, node: &Target<'_>) -> Result<(), Misfit> {
        if pod.footprint.claims.is_empty() && pod.footprint.disks.is_empty() {
            return Ok(());
        }
        let (name, facts) = (&node.node.name, node.facts);
        for (key, volume) in &claims.bound {
            if !reaches(volume, name, facts) || !is_in_zone(&volume.labels, &facts.labels) {
                return Err(Misfit::Unreachable(key.name().into()));
            }
        }
        self.check_limits(pod, node)?;
        self.steps(claims, name, facts).map(drop)
    }

    fn pre_bind(&self, claims: &Claims<'_>, node: &Target<'_>, _: &Placing<'_>) -> Option<Vec<PreBindStep>> {
        self.steps(claims, &node.node.name, node.facts).ok()
    }

    fn reserve(&mut self, what: Reserved<'_>) {
        match what {
            Reserved::Pod(pod) => self.count_claims(pod, 1),
            Reserved::Steps(steps) => self.promise(steps),
        }
    }

    fn release(&mut self, what: Reserved<'_>) {
        match what {
            Reserved::Pod(pod) => self.count_claims(pod, -1),
            Reserved::Steps(steps) => self.retract(steps),
        }
    }
}

impl Volumes {
    fn count_claims(&mut self, pod: &Footprint, sign: i32) {
        work::spend(4 * pod.claims.len());
        pod.claims.iter().for_each(|claim| self.in_use.add(claim.key.clone(), sign));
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
        match claim.volume.as_ref().filter(|it| self.by_name.contains_key(*it)) {
            Some(volume) => self.attached_as(volume),
            None => Some((
                driver_of(&self.classes.get(&claim.qualities.storage_class_name)?.provisioner),
                Handle::Coming(&used.key),
            )),
        }
    }

    fn attached_as(&self, volume: &Text) -> Option<(&str, Handle<'_>)> {
        let csi = self.by_name.get(volume)?.csi.as_ref()?;
        Some((&*csi.driver, Handle::Made(&csi.volume_handle)))
    }
}

pub(super) fn check_owner(deleting: bool, owner: Option<&Text>, used: &ClaimUse) -> Result<(), ClaimProblem> {
    if deleting {
        Err(ClaimProblem::Deleting)
    } else if used.owner.is_some() && used.owner.as_ref() != owner {
        Err(ClaimProblem::NotOwned)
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

fn reaches(volume: &Volume, name: &Text, node: &NodeFacts) -> bool {
    let selects =
        |it: &NodeSelector| REQUIREMENTS.allows(it.requirements()) && it.matches(name, &node.labels);
    volume.nodes.as_ref().is_none_or(selects)
}

pub(super) fn check_size(size: Option<usize>, problem: fn(Text) -> ClaimProblem) -> Result<(), ClaimProblem> {
    REQUIREMENTS.check(size.unwrap_or(0)).map_err(|limit| problem(limit.to_string().into()))
}

impl Volumes {
    fn add_claim<'a>(&'a self, claims: &mut Claims<'a>, used: &'a ClaimUse) -> Result<(), ClaimProblem> {
        let key = &used.key;
        let claim = self.claims.get(key).ok_or(ClaimProblem::NotFound)?;
        check_owner(claim.deleting, claim.controller.as_ref(), used)?;
        if claim.lost {
            return Err(ClaimProblem::Lost);
        }
        if self.in_use.contains(key)
            && claim.qualities.access_modes.iter().any(|it| &**it == "ReadWriteOncePod")
        {
            return Err(ClaimProblem::InUse);
        }
        match (&claim.volume, self.classes.get(&claim.qualities.storage_class_name)) {
            (Some(volume), _) if claim.bound => {
                let volume = self.by_name.get(volume).ok_or(ClaimProblem::VolumeNotFound)?;
                let requirements = volume.nodes.as_ref().map(NodeSelector::requirements);
                check_size(requirements, ClaimProblem::VolumeTooLarge)?;
                claims.bound.push((key, volume));
            }
            (None, Some(class)) if class.waits_for_a_pod() => {
                check_size(claim.selector.as_ref().map(Selector::requirements), ClaimProblem::TooLarge)?;
                check_size(Some(class.requirements()), ClaimProblem::ClassTooLarge)?;
                claims.unbound.push(Unbound { key, claim, class });
            }
            _ => return Err(ClaimProblem::Unbound),
        }
        Ok(())
    }

    fn check_limits(&self, pod: &Subject<'_>, target: &Target<'_>) -> Result<(), Misfit> {
        let node = &target.node.name;
        let limits = self.limits.get(node);
        let is_missing = |(driver, _): &(&str, _)| {
            self.drivers.get(*driver).is_some_and(|it| it.prevent_pod_scheduling_if_missing)
                && limits.is_none_or(|it| !it.0.contains_key(*driver))
        };
        if let Some((driver, _)) = self.attachments_of(pod.footprint).find(is_missing) {
            return Err(Misfit::NoDriver(driver.into()));
        }
        let Some(limits) = limits.filter(|it| it.0.values().any(Option::is_some)) else { return Ok(()) };
        let mut there: BTreeSet<_> = pod.neighbors(target).flat_map(|it| self.attachments_of(it)).collect();
        let new: BTreeSet<_> = self.attachments_of(pod.footprint).filter(|it| !there.contains(it)).collect();
        // As in kube-scheduler, an attachment that no pod uses counts even if the volume is this pod's: it may be
        // on its way off the node.
        let lingering = self.attached.get(node).into_iter().flat_map(Counts::iter);
        there.extend(lingering.filter_map(|(volume, _)| self.attached_as(volume)));
        let mut counts = BTreeMap::<_, usize>::new();
        for (driver, _) in there.iter().chain(&new) {
            *counts.entry(*driver).or_default() += 1;
        }
        let over = new.iter().find(|(driver, _)| {
            limits.0.get(*driver).is_some_and(|most| most.is_some() && counts.get(driver) > most.as_ref())
        });
        over.map_or(Ok(()), |(driver, _)| Err(Misfit::TooManyVolumes((*driver).into())))
    }

    fn steps(&self, claims: &Claims<'_>, name: &Text, node: &NodeFacts) -> Result<Vec<PreBindStep>, Misfit> {
        let mut steps = Vec::new();
        for unbound @ Unbound { key, claim, .. } in &claims.unbound {
            let misfit = || Misfit::NoVolume(key.name().into());
            if let Some(selected) = self.selected_node(key, claim) {
                if selected != name || !self.provisions(unbound, node) {
                    return Err(misfit());
                }
                continue;
            }
            let found = match self.set_aside_for(key, claim) {
                Some((_, volume)) if reaches(volume, name, node) => continue,
                Some(_) => None,
                None => self.smallest_free(claim, name, node, &steps),
            };
            let (key, version) = ((*key).clone(), claim.version.clone());
            steps.push(match found {
                Some((volume, Volume { version, .. })) => PreBindStep::ReserveVolume {
                    volume: volume.clone(),
                    version: version.clone(),
                    claim: key,
                    claim_uid: claim.uid.clone(),
                },
                None if self.provisions(unbound, node) => {
                    PreBindStep::Provision { claim: key, version, node: name.clone() }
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
        taken: &[PreBindStep],
    ) -> Option<(&Text, &Volume)> {
        let wanted = &claim.qualities;
        let suits = |&(its_name, volume): &(&Text, &Volume)| {
            work::spend(2 + wanted.access_modes.len() + taken.len());
            reaches(volume, name, node)
                && volume.qualities.are_like(wanted)
                && wanted.access_modes.iter().all(|mode| volume.qualities.access_modes.contains(mode))
                && claim.selector.as_ref().is_none_or(|it| it.matches(&volume.labels))
                && !self.promised_to.contains_key(its_name)
                && !taken.iter().any(
                    |step| matches!(step, PreBindStep::ReserveVolume { volume, .. } if volume == its_name),
                )
        };
        let smallest_with = |label| {
            work::search(self.free.len());
            let class = wanted.storage_class_name.clone();
            let from = Listing { label, class, size: claim.size, name: Text::default() };
            let alike =
                self.free.range(&from..).take_while(|it| it.label == from.label && it.class == from.class);
            alike.filter_map(|it| self.by_name.get_key_value(&it.name)).find(suits)
        };
        let labels = self
            .pinning_keys
            .iter()
            .filter_map(|(key, _)| Some((key.clone(), node.labels.get(key)?.clone())));
        labels
            .map(Some)
            .chain([None])
            .filter_map(smallest_with)
            .min_by_key(|&(name, volume)| (volume.size, name))
    }

    fn provisions(&self, Unbound { claim, class, .. }: &Unbound<'_>, node: &NodeFacts) -> bool {
        let mut rooms =
            self.rooms.values().filter(|it| it.storage_class_name == claim.qualities.storage_class_name);
        class.provisions_at(&node.labels)
            && (self.drivers.get(&class.provisioner).is_none_or(|it| !it.storage_capacity)
                || rooms.any(|room| room.takes(claim.size, &node.labels)))
    }
}
