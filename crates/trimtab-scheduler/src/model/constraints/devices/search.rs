//! The search for the devices of one pod on one node: depth first through its requests, their alternatives and the
//! devices, where the first solution wins.

use std::{cell::OnceCell, sync::Arc};

use foldhash::{HashMap, HashSet};
use itertools::Itertools;

use super::{
    Misfit,
    inventory::{Device, Inventory, View},
    selectors::Selector,
};
use crate::{
    amounts::Amount,
    device_selector::{Attribute, SelectorError},
    facts::{Alternative, AttributeRule, Consumption, DeviceFacts},
    limits::{CLAIM_DEVICES, POD_DEVICES},
    model::ids::DeviceId,
    work::{self, Meter},
};

/// An alternative of a request, with all that it is held to.
pub struct Form<'a> {
    /// The index of its claim among the pod's.
    pub claim: usize,
    pub asked: &'a Alternative,
    pub selectors: Vec<Arc<Selector>>,
    pub rules: Vec<&'a AttributeRule>,
}

#[derive(Clone, Copy)]
pub struct Terms {
    /// Whether to take every device as free.
    pub ignores_use: bool,
    /// The free thousandths of the device that a share should go on.
    pub level: Option<Amount>,
    /// The units of work after which it gives up.
    pub budget: u64,
}

/// A device that a form may take, if the other choices allow.
#[derive(Clone)]
pub struct Choice<'a> {
    pub form: &'a Form<'a>,
    id: DeviceId,
    pub device: &'a Device,
    pub facts: &'a DeviceFacts,
    /// Empty unless the device is shared.
    pub consumed: Consumption,
    /// Whether it is busy or tainted. Only a request for all devices has such choices.
    is_barred: bool,
    /// It counts only once the search comes to this device.
    error: Option<SelectorError>,
}

/// A form's choices on the node, and how many it takes.
struct Menu<'a> {
    form: &'a Form<'a>,
    choices: Vec<Choice<'a>>,
    count: usize,
    has_error: bool,
}

struct Search<'s, 'a> {
    inventory: &'a Inventory,
    terms: Terms,
    /// For each request, those of its alternatives.
    menus: &'s [Vec<Menu<'a>>],
    chosen: Vec<&'s Choice<'a>>,
    kinds: OnceCell<HashMap<DeviceId, usize>>,
    meter: Meter,
}

/// The devices for all requests, each of which is given as its forms. Those that are `reserved` count as taken.
pub fn solve<'a>(
    inventory: &'a Inventory,
    view: &'a View,
    reserved: &HashSet<DeviceId>,
    requests: impl Iterator<Item = &'a [Form<'a>]>,
    terms: Terms,
) -> Result<Vec<Choice<'a>>, Misfit> {
    let menus_of = |forms: &'a [Form<'a>]| {
        forms.iter().map(|it| Menu::new(inventory, view, reserved, it, terms)).try_collect()
    };
    let mut menus: Vec<Vec<_>> = requests.map(menus_of).try_collect()?;
    if is_hopeless(&menus) {
        // A search is sure to try only the devices of the first request.
        let error =
            menus.iter().take(1).flatten().flat_map(|it| &it.choices).find_map(|it| it.error.as_ref());
        return Err(error.map_or(Misfit::NoDevices, Misfit::from));
    }
    // Where the search can end in an error, another order could change its verdict.
    if menus.iter().flatten().all(|it| !it.has_error && it.form.asked.count().is_some()) {
        menus.iter_mut().flatten().for_each(|it| it.pack(terms.level));
    }
    let mut search = Search {
        inventory,
        terms,
        menus: &menus,
        chosen: Vec::new(),
        kinds: OnceCell::new(),
        meter: Meter::start(),
    };
    if search.satisfy(0)? { Ok(search.chosen.into_iter().cloned().collect()) } else { Err(Misfit::NoDevices) }
}

/// Whether counting shows that there are too few devices, for one request or for all together.
fn is_hopeless(menus: &[Vec<Menu<'_>>]) -> bool {
    let (mut needed, mut devices) = (0, Vec::new());
    for alternatives in menus {
        let Some(least) = alternatives.iter().filter(|it| it.has_enough()).map(|it| it.count).min() else {
            return true;
        };
        let choices = alternatives.iter().flat_map(|it| &it.choices);
        if menus.len() > 1 && choices.clone().all(|it| it.is_exclusive() && !it.form.asked.admin_access) {
            needed += least;
            devices.extend(choices.map(|it| it.id));
        }
    }
    devices.into_iter().sorted().dedup().count() < needed
}

impl<'a> Choice<'a> {
    fn is_exclusive(&self) -> bool {
        !self.facts.allow_multiple_allocations
    }

    fn attribute(&self, rule: &AttributeRule) -> Option<&'a Attribute> {
        work::spend(2);
        self.facts.attribute(&self.device.name.driver, rule.attribute()).filter(|it| **it != Attribute::Other)
    }

    /// Whether its counters suffice beside those of the `chosen`. A shared device consumes its counters once.
    fn has_counters(&self, inventory: &Inventory, chosen: &[&Self]) -> bool {
        let consumes = |it: &Self, earlier: &[&Self]| {
            it.is_exclusive() || !(it.device.sharers > 0 || earlier.iter().any(|other| other.id == it.id))
        };
        if self.device.counters.is_empty() || !consumes(self, chosen) {
            return true;
        }
        let earlier = chosen.iter().enumerate().filter(|(at, it)| consumes(it, &chosen[..*at]));
        let taken = earlier.map(|(_, it)| *it).chain([self]).flat_map(|it| &it.device.counters).collect_vec();
        work::spend(taken.len() * (1 + self.device.counters.len() / 8));
        self.device.counters.iter().all(|(counter, _)| {
            let amounts = taken.iter().filter(|(it, _)| it == counter);
            amounts.fold(inventory.counters[*counter], |left, (_, it)| left.saturating_sub(*it)) >= 0
        })
    }

    fn fits_beside<'c>(&self, others: &(impl Iterator<Item = &'c Consumption> + Clone)) -> bool {
        self.facts.capacity.0.iter().all(|(name, capacity)| {
            let Some(own) = self.consumed.get(name) else { return true };
            others.clone().filter_map(|it| it.get(name)).fold(*own, |sum, it| sum + *it) <= capacity.value
        })
    }
}

impl<'a> Menu<'a> {
    fn new(
        inventory: &'a Inventory,
        view: &'a View,
        reserved: &HashSet<DeviceId>,
        form: &'a Form<'a>,
        terms: Terms,
    ) -> Result<Self, Misfit> {
        let (asked, mut choices) = (form.asked, Vec::new());
        let takes_all = asked.count().is_none();
        if takes_all && view.lacks_a_pool {
            return Err(Misfit::UnusablePool);
        }
        for (id, device) in view.devices().map(|id| (id, &inventory.devices[id])) {
            let Some(facts) = device.facts.as_deref() else { continue };
            let is_taken = device.owners > 0
                || reserved.contains(&id)
                || (device.sharers > 0 && !facts.allow_multiple_allocations);
            let is_busy = is_taken && !asked.admin_access && !terms.ignores_use;
            let verdict = if is_busy && !takes_all { Ok(false) } else { device.passes(&form.selectors) };
            let mut choice = Choice {
                form,
                id,
                device,
                facts,
                consumed: Consumption::new(),
                is_barred: false,
                error: None,
            };
            match verdict {
                Ok(false) => continue,
                Err(error) if takes_all => return Err((&error).into()),
                Err(error) => choice.error = Some(error),
                Ok(true) if choice.is_exclusive() && asked.capacity.requests.is_empty() => {}
                Ok(true) => {
                    work::spend(8 * facts.capacity.0.len());
                    let Some(consumed) = facts.capacity.consumption(&asked.capacity.requests) else {
                        continue;
                    };
                    choice.consumed = if choice.is_exclusive() { Consumption::new() } else { consumed };
                }
            }
            choice.is_barred = is_busy || device.is_barred_for(&asked.tolerations);
            let has_room = terms.ignores_use
                || (choice.fits_beside(&std::iter::once(&device.consumed))
                    && choice.has_counters(inventory, &[]));
            if takes_all || choice.error.is_some() || (has_room && !choice.is_barred) {
                choices.push(choice);
            }
        }
        let count = asked.count().unwrap_or(choices.len().max(1));
        Ok(Self { form, count, has_error: choices.iter().any(|it| it.error.is_some()), choices })
    }

    fn has_enough(&self) -> bool {
        let suffices = |rule: &&AttributeRule| {
            let values = self.choices.iter().filter_map(|it| it.attribute(rule)).counts();
            let most =
                if rule.is_distinct() { values.len() } else { values.into_values().max().unwrap_or(0) };
            most >= self.count
        };
        CLAIM_DEVICES.allows(self.count)
            && self.choices.len() >= self.count
            && self.form.rules.iter().all(suffices)
    }

    /// Shares go on a device of this level if there is one, and else on the fullest.
    fn pack(&mut self, level: Option<Amount>) {
        if self.choices.iter().all(|it| !it.is_exclusive()) {
            self.choices.sort_by_cached_key(|it| (Some(it.device.free().0) != level, it.device.free().0));
        }
    }
}

impl<'s, 'a> Search<'s, 'a> {
    /// Chooses for this request and all after it.
    fn satisfy(&mut self, request: usize) -> Result<bool, Misfit> {
        let Some(menus) = self.menus.get(request) else { return Ok(true) };
        for menu in menus {
            let in_claim = self.chosen.iter().filter(|it| it.form.claim == menu.form.claim).count();
            if CLAIM_DEVICES.allows(in_claim.saturating_add(menu.count))
                && POD_DEVICES.allows(self.chosen.len() + menu.count)
                && self.choose(request, menu, &menu.choices, menu.count)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Takes `count` of `choices`, in their order, and goes on to the next request.
    fn choose(
        &mut self,
        request: usize,
        menu: &Menu<'a>,
        choices: &'s [Choice<'a>],
        count: usize,
    ) -> Result<bool, Misfit> {
        if count == 0 {
            return self.satisfy(request + 1);
        }
        let starts = if menu.has_error { choices.len() } else { (choices.len() + 1).saturating_sub(count) };
        let mut failed = Vec::new();
        for (at, choice) in choices.iter().enumerate().take(starts) {
            work::spend(4 + 2 * self.chosen.len() + failed.len() / 8);
            if self.meter.spent() > self.terms.budget {
                return Err(Misfit::TooComplex);
            } else if !self.admits(choice)?
                || (!failed.is_empty() && self.kind(choice).is_some_and(|it| failed.contains(&it)))
            {
                continue;
            }
            self.chosen.push(choice);
            if self.choose(request, menu, &choices[at + 1..], count - 1)? {
                return Ok(true);
            }
            self.chosen.pop();
            failed.extend(self.kind(choice));
        }
        Ok(false)
    }

    fn admits(&self, choice: &Choice<'a>) -> Result<bool, Misfit> {
        let (form, same_device) = (choice.form, self.chosen.iter().filter(|it| it.id == choice.id));
        // Admin access shares a device with other claims only.
        let excludes = |it: &&Choice<'_>| !form.asked.admin_access || it.form.claim == form.claim;
        if choice.is_exclusive() && same_device.clone().any(excludes) {
            return Ok(false);
        } else if let Some(error) = &choice.error {
            return Err(error.into());
        } else if choice.is_barred
            || !(self.terms.ignores_use || choice.has_counters(self.inventory, &self.chosen))
        {
            return Ok(false);
        } else if !form.rules.iter().all(|rule| self.rule_allows(rule, choice)) {
            return form.asked.count().map(|_| false).ok_or(Misfit::AllBreaksConstraint);
        }
        let stored = Some(&choice.device.consumed).filter(|_| !self.terms.ignores_use);
        Ok(choice.fits_beside(&same_device.map(|it| &it.consumed).chain(stored)))
    }

    fn rule_allows(&self, rule: &AttributeRule, choice: &Choice<'a>) -> bool {
        let is_bound = |it: &&&Choice<'_>| {
            it.form.claim == choice.form.claim && it.form.rules.iter().any(|other| std::ptr::eq(*other, rule))
        };
        let mut others = self.chosen.iter().filter(is_bound).map(|it| it.attribute(rule));
        choice
            .attribute(rule)
            .is_some_and(|own| others.all(|other| (other == Some(own)) != rule.is_distinct()))
    }

    /// Devices of one kind can stand in for each other in any solution, so where one has failed, all would. `None` for
    /// one that has been chosen.
    fn kind(&self, choice: &Choice<'a>) -> Option<usize> {
        let kinds = self.kinds.get_or_init(|| {
            let mut roles = HashMap::<_, (&Device, Vec<_>)>::default();
            for (at, menu) in self.menus.iter().flatten().enumerate() {
                for it in &menu.choices {
                    work::spend(20);
                    let values = menu.form.rules.iter().map(|rule| it.attribute(rule)).collect_vec();
                    let shared = (!it.is_exclusive()).then_some((&it.facts.capacity, it.device.is_in_use()));
                    roles.entry(it.id).or_insert((it.device, Vec::new())).1.push((
                        at,
                        it.is_barred,
                        it.error.is_some(),
                        values,
                        shared,
                    ));
                }
            }
            let mut first = HashMap::default();
            let mut kind = |traits| {
                let next = first.len();
                *first.entry(traits).or_insert(next)
            };
            roles
                .into_iter()
                .map(|(id, (it, roles))| (id, kind((&it.counters, &it.consumed, roles))))
                .collect()
        });
        kinds.get(&choice.id).copied().filter(|_| self.chosen.iter().all(|it| it.id != choice.id))
    }
}
