//! Resource claims: whether a node reaches the devices of those that are allocated, and has devices for the others.

mod allocation;
mod claims;
mod classes;
mod extended;
mod inventory;
mod readiness;
mod search;
mod selectors;

use std::{
    cell::{Cell, OnceCell},
    collections::BTreeMap,
    sync::Arc,
};

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use trimtab::Key;

pub use self::claims::Claim;
use self::{
    allocation::Occasion,
    classes::Class,
    extended::ResourceRequests,
    inventory::{Inventory, View},
    search::{Choice, Form, Terms},
    selectors::{Selector, Selectors},
};
use super::{
    Constraint, Placing, Reserved, Scope, Subject, Target,
    volumes::{check_owner, check_size},
};
use crate::{
    action::{ClaimStep, PreBindStep},
    amounts::Resource,
    device_selector::SelectorError,
    facts::{
        Allocation, Alternative, ClaimUse, DeviceNeed, DeviceRequest, DeviceRequests, NodeSelector, PodClaim,
        Text,
    },
    limits::{POD_DEVICE_SELECTORS, POD_DEVICES},
    model::ids::DeviceId,
    wait_reason::{ClaimProblem, WaitReason},
    work::{self, Meter},
};

/// The API server's limit on the users of one resource claim.
const MAX_RESERVATIONS: usize = 256;
/// The work of the search on one node, and the same once a pod has had a step's work on other nodes.
const BUDGET: u64 = work::STEP / 2;
const LATE_BUDGET: u64 = work::STEP / 20;
/// Once the search has given up on this many nodes, it tries no more.
const MAX_GIVEN_UP: usize = 32;

#[derive(Clone, Default)]
pub struct Devices {
    pub inventory: Inventory,
    pub claims: HashMap<Key, Claim>,
    classes: BTreeMap<Text, Class>,
    /// The class that each resource name stands for.
    served: HashMap<Resource, Text>,
    selectors: Selectors,
}

sizes!(Devices: claims, classes, served; inventory);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Misfit {
    #[error("out of reach of the devices of resource claim {0}")]
    Unreachable(Text),
    #[error("without free devices for its resource claims")]
    NoDevices,
    #[error("with a pool of devices that is incomplete or invalid, while it asks for all devices")]
    UnusablePool,
    #[error("whose devices break a constraint, while it asks for all of them")]
    AllBreaksConstraint,
    #[error("given up, since a device selector failed: {0}")]
    SelectorFailed(Text),
    #[error("given up, since the search for devices took too long")]
    TooComplex,
}

impl From<&SelectorError> for Misfit {
    fn from(error: &SelectorError) -> Self {
        Self::SelectorFailed(error.to_string().into())
    }
}

/// One pod's claims. Each number is an index among those.
#[derive(Default)]
pub struct Claims<'a> {
    allocated: Vec<(&'a Key, &'a Allocation)>,
    unallocated: Vec<(usize, &'a Arc<DeviceRequests>)>,
    extended: Option<(usize, Vec<ResourceRequests>)>,
    /// A selector's error, which ends the attempt on all nodes.
    error: OnceCell<Misfit>,
    spent: Cell<u64>,
    given_up: Cell<usize>,
    /// The alternatives after this one are left out, while a node is sought that has an earlier one.
    pub last_alternative: Cell<Option<usize>>,
}

impl Claims<'_> {
    /// The most alternatives that a request has.
    pub fn alternatives(&self) -> usize {
        self.unallocated
            .iter()
            .flat_map(|(_, it)| &it.requests)
            .map(|it| it.alternatives.len())
            .fold(1, usize::max)
    }

    /// Those that the node has no device plug-in for.
    fn extended_on(&self, node: &Target<'_>) -> impl Iterator<Item = &ResourceRequests> {
        self.extended.iter().flat_map(|(_, all)| all).filter(|it| !node.node.has_plugin_for(&it.resource))
    }
}

impl Devices {
    /// The claim, if the pod may use it.
    pub fn usable(&self, used: &ClaimUse) -> Result<(&Claim, &Arc<DeviceRequests>), ClaimProblem> {
        let found = self.claims.get(&used.key).and_then(|it| Some((it, it.facts.as_ref()?)));
        let (claim, facts) = found.ok_or(ClaimProblem::NotFound)?;
        check_owner(facts.deleting, facts.controller.as_ref(), used)?;
        if claim.is_releasing {
            return Err(ClaimProblem::Releasing);
        } else if facts.reserved_for.len() >= MAX_RESERVATIONS {
            return Err(ClaimProblem::FullyReserved);
        }
        let selector = claim.stored().and_then(|it| it.node_selector.as_ref());
        check_size(selector.map(NodeSelector::requirements), ClaimProblem::AllocationTooLarge)?;
        Ok((claim, &facts.spec))
    }

    fn check_requests(&self, claims: &Claims<'_>) -> Result<(), WaitReason> {
        let extended = claims.extended.iter().flat_map(|(_, all)| all).flat_map(|it| &it.requests);
        let requests = claims.unallocated.iter().flat_map(|(_, it)| &it.requests).chain(extended);
        let mut asked = requests.clone().flat_map(|it| &it.alternatives);
        let least = requests.filter_map(|it| it.alternatives.iter().map(|it| it.count().unwrap_or(1)).min());
        POD_DEVICES
            .check(least.fold(0, usize::saturating_add))
            .and_then(|()| {
                POD_DEVICE_SELECTORS.check(asked.clone().flat_map(|it| &it.selectors).unique().count())
            })
            .map_err(|limit| WaitReason::TooLarge { limit: limit.to_string().into() })?;
        let missing = asked.find(|it| !self.classes.contains_key(&it.device_class_name));
        missing
            .map_or(Ok(()), |it| Err(WaitReason::DeviceClassMissing { class: it.device_class_name.clone() }))
    }

    /// Its class's, and then its own.
    fn selectors_of(&self, asked: &Alternative) -> Vec<Arc<Selector>> {
        work::spend(10);
        let of_class = self.classes.get(&asked.device_class_name).into_iter().flat_map(|it| &it.selectors);
        of_class.cloned().chain(asked.selectors.iter().map(|it| self.selectors.compile(it))).collect()
    }

    /// The devices that a pod ahead in line could use, and those that share a counter with one.
    fn reserved(&self, view: &View, node: &Target<'_>) -> HashSet<DeviceId> {
        let Some((all, who)) = node.avoided.filter(|_| !node.ignores_room) else { return HashSet::default() };
        let requests = all.against(who, node.id).flat_map(|(it, _)| &it.claims).flat_map(|it| &it.requests);
        let wishes = requests.flat_map(|it| &it.alternatives).map(|it| self.selectors_of(it)).collect_vec();
        let is_wanted =
            |id: &DeviceId| wishes.iter().any(|it| self.inventory.devices[*id].passes(it) != Ok(false));
        let counters = |id| self.inventory.devices[id].counters.iter().map(|(counter, _)| *counter);
        let wanted: HashSet<_> = view.devices().filter(is_wanted).flat_map(counters).collect();
        view.devices().filter(|id| is_wanted(id) || counters(*id).any(|it| wanted.contains(&it))).collect()
    }

    /// The forms of each request that needs devices on this node.
    fn forms<'a>(&'a self, claims: &'a Claims<'_>, node: &Target<'_>) -> Vec<Vec<Form<'a>>> {
        let most = claims.last_alternative.get().map_or(usize::MAX, |it| it + 1);
        let forms = |claim: usize, request: &'a DeviceRequest, spec: Option<&'a DeviceRequests>| {
            let each = request.alternatives.iter().take(most).map(|asked| {
                let rules = spec
                    .into_iter()
                    .flat_map(|it| &it.constraints)
                    .filter(|it| request.is_among(asked, &it.requests));
                Form { claim, asked, selectors: self.selectors_of(asked), rules: rules.collect() }
            });
            each.collect_vec()
        };
        let mut all = Vec::new();
        for &(at, spec) in &claims.unallocated {
            all.extend(spec.requests.iter().map(|it| forms(at, it, Some(spec))));
        }
        if let Some((at, _)) = claims.extended {
            all.extend(claims.extended_on(node).flat_map(|it| &it.requests).map(|it| forms(at, it, None)));
        }
        all
    }

    fn solve<'a>(
        &'a self,
        forms: &'a [Vec<Form<'a>>],
        node: &Target<'_>,
        terms: Terms,
    ) -> Result<Vec<Choice<'a>>, Misfit> {
        if forms.is_empty() {
            return Ok(Vec::new());
        }
        let view = self.inventory.view(&node.node.name).ok_or(Misfit::NoDevices)?;
        search::solve(
            &self.inventory,
            view,
            &self.reserved(view, node),
            forms.iter().map(Vec::as_slice),
            terms,
        )
    }

    /// The step that gives the pod a claim of its spec.
    fn step(
        &self,
        key: &Key,
        allocate: impl FnOnce(&DeviceRequests) -> Allocation,
    ) -> Option<Arc<ClaimStep>> {
        let claim = self.claims.get(key)?;
        let facts = claim.facts.as_ref()?;
        if let (None, Some(planned)) = (claim.stored(), claim.planned()) {
            return Some(planned.clone());
        }
        let allocation = claim.stored().is_none().then(|| Arc::new(allocate(&facts.spec)));
        let charged = allocation.as_ref().or(claim.stored());
        Some(Arc::new(ClaimStep {
            claim: key.clone(),
            uid: Some(facts.uid.clone()),
            spec: facts.spec.clone(),
            is_protected: facts.is_protected,
            charge: charged.map(|it| self.charge(&facts.spec, it)).unwrap_or_default(),
            allocation,
        }))
    }
}

impl Constraint for Devices {
    const SCOPE: Scope = Scope::Node;
    type Prepared<'a> = Claims<'a>;
    type Misfit = Misfit;

    fn prepare<'a>(&'a self, pod: &Subject<'a>) -> Result<Claims<'a>, WaitReason> {
        let mut claims = Claims::default();
        for (at, need) in pod.demands.devices.iter().enumerate() {
            let unusable =
                |key: &Key, problem| WaitReason::ResourceClaim { claim: key.name().into(), problem };
            match need {
                DeviceNeed::Unmade(entry) => {
                    return Err(WaitReason::ResourceClaimMissing { entry: entry.clone() });
                }
                DeviceNeed::Leftover(key) => return Err(unusable(key, ClaimProblem::Releasing)),
                DeviceNeed::Own(spec) => claims.unallocated.push((at, spec)),
                DeviceNeed::Extended(asked) => {
                    claims.extended = Some((at, extended::requests(asked, |it| self.serving(it))));
                }
                DeviceNeed::Named(used) => {
                    let (claim, spec) = self.usable(used).map_err(|problem| unusable(&used.key, problem))?;
                    match claim.stored().or_else(|| claim.planned()?.allocation.as_ref()) {
                        Some(allocation) => claims.allocated.push((&used.key, allocation)),
                        None => claims.unallocated.push((at, spec)),
                    }
                }
            }
        }
        if !pod.demands.devices.is_empty() {
            self.check_requests(&claims)?;
        }
        Ok(claims)
    }

    fn check(&self, pod: &Subject<'_>, claims: &Claims<'_>, node: &Target<'_>) -> Result<(), Misfit> {
        if pod.demands.devices.is_empty() {
            return Ok(());
        }
        let is_far = |it: &NodeSelector| !it.matches(&node.node.name, &node.facts.labels);
        if let Some((key, _)) =
            claims.allocated.iter().find(|(_, it)| it.node_selector.as_ref().is_some_and(is_far))
        {
            return Err(Misfit::Unreachable(key.name().into()));
        } else if let Some(error) = claims.error.get() {
            return Err(error.clone());
        } else if claims.spent.get() > work::TRIAL || claims.given_up.get() == MAX_GIVEN_UP {
            return Err(Misfit::TooComplex);
        }
        let (meter, forms) = (Meter::start(), self.forms(claims, node));
        let budget = if claims.spent.get() > work::STEP { LATE_BUDGET } else { BUDGET };
        let result =
            self.solve(&forms, node, Terms { ignores_use: node.ignores_room, level: None, budget }).map(drop);
        claims.spent.update(|it| it + meter.spent());
        claims.given_up.update(|it| it + usize::from(result == Err(Misfit::TooComplex)));
        // With alternatives left out, the search may come to a device that it would otherwise never try.
        let is_final = !node.ignores_room
            && claims.last_alternative.get().is_none_or(|it| it + 1 == claims.alternatives());
        if let (Err(error @ Misfit::SelectorFailed(_)), true) = (&result, is_final) {
            claims.error.get_or_init(|| error.clone());
        }
        result
    }

    fn pre_bind(
        &self,
        claims: &Claims<'_>,
        node: &Target<'_>,
        pod: &Placing<'_>,
    ) -> Option<Vec<PreBindStep>> {
        let forms = self.forms(claims, node);
        let chosen = self
            .solve(&forms, node, Terms { ignores_use: false, level: pod.level, budget: 2 * BUDGET })
            .ok()?;
        let mut steps = Vec::new();
        for (at, claim) in pod.claims.iter().enumerate() {
            let allocate = |spec: &DeviceRequests| {
                let occasion = Occasion {
                    node: &node.node.name,
                    now: pod.now,
                    seed: format!("{at}/{}/{}", pod.uid, pod.now.0),
                };
                self.allocation(
                    spec,
                    &chosen.iter().filter(|it| it.form.claim == at).collect_vec(),
                    &occasion,
                )
            };
            match claim {
                PodClaim::Unmade(_) => return None,
                PodClaim::Listed(_, used) => {
                    steps.push(PreBindStep::UseClaim(self.step(&used.key, allocate)?));
                }
                PodClaim::Extended(..) if claims.extended_on(node).next().is_none() => {}
                PodClaim::Extended(key, _) => {
                    let requests = claims.extended_on(node).flat_map(|it| it.requests.clone()).collect();
                    let spec = Arc::new(DeviceRequests { requests, ..DeviceRequests::default() });
                    let allocation = allocate(&spec);
                    let charge = self.charge(&spec, &allocation).beyond(&pod.footprint.stated());
                    let allocation = Some(Arc::new(allocation));
                    let step = ClaimStep {
                        claim: key.clone(),
                        uid: None,
                        spec,
                        is_protected: true,
                        charge,
                        allocation,
                    };
                    let mappings = claims.extended_on(node).flat_map(|it| it.mappings.clone()).collect();
                    steps.extend([
                        PreBindStep::UseClaim(step.into()),
                        PreBindStep::RecordClaim { claim: key.clone(), mappings },
                    ]);
                }
            }
        }
        Some(steps)
    }

    fn reserve(&mut self, what: Reserved<'_>) {
        if let Reserved::Steps(steps) = what {
            steps.iter().filter_map(PreBindStep::claim).for_each(|it| self.count_step(it, 1));
        }
    }

    fn release(&mut self, what: Reserved<'_>) {
        if let Reserved::Steps(steps) = what {
            steps.iter().filter_map(PreBindStep::claim).for_each(|it| self.count_step(it, -1));
        }
    }
}
