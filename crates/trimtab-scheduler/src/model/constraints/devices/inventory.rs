//! The devices that slices list, which nodes reach them, and how much of each is in use.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use foldhash::HashMap;
use itertools::Itertools;
use trimtab::Key;

use super::selectors::{Selector, Verdicts};
use crate::{
    amounts::{Amount, THOUSANDTHS},
    device_selector::SelectorError,
    facts::{
        Allocation, Consumption, CounterSet, DeviceFacts, DeviceName, DeviceReach, Grant, Labels, Slice,
        Taint, TaintRule, Text, Toleration,
    },
    model::ids::{CounterId, DeviceId, Table},
    work,
};

/// A driver, and one of its pools.
type PoolKey = (Text, Text);

#[derive(Clone, Default)]
pub struct Inventory {
    slices: HashMap<Text, PoolKey>,
    pools: HashMap<PoolKey, Pool>,
    rules: BTreeMap<Key, TaintRule>,
    /// Those that are listed or in use.
    pub devices: Table<DeviceId, Device>,
    by_name: HashMap<DeviceName, DeviceId>,
    /// What is left of each shared counter, in billionths.
    pub counters: Table<CounterId, Amount>,
    /// The pools that name a node, and those that select nodes.
    local: BTreeSet<(Text, PoolKey)>,
    remote: BTreeSet<PoolKey>,
    /// A node has none from a change of its pools until it is [surveyed](Self::survey).
    views: HashMap<Text, View>,
}

sizes!(Inventory: slices, pools, rules, devices, by_name, counters, local, remote, views);

#[derive(Clone, Default)]
struct Pool {
    slices: BTreeMap<Text, Slice>,
    /// Its devices in order, in runs that the same nodes reach. They are empty unless the pool is usable.
    runs: Vec<(DeviceReach, Arc<[DeviceId]>)>,
    counters: Vec<CounterId>,
    /// Where it is incomplete or invalid.
    unusable: Vec<DeviceReach>,
    /// Where it has slices with binding conditions, and so is tried last.
    slow: Vec<DeviceReach>,
}

/// The devices that one node reaches, in the order in which drivers want them used.
#[derive(Clone, Default)]
pub struct View {
    runs: Vec<Arc<[DeviceId]>>,
    pub lacks_a_pool: bool,
}

#[derive(Clone, Default)]
pub struct Device {
    pub name: DeviceName,
    /// As it was last listed. `None` if it is known only from a claim.
    pub facts: Option<Arc<DeviceFacts>>,
    pub is_listed: bool,
    pub reach: DeviceReach,
    /// Its own, and those of rules.
    taints: Vec<Taint>,
    /// What it takes of shared counters while it is in use.
    pub counters: Vec<(CounterId, Amount)>,
    /// How many claims have all of it, and how many a share. There are too many only while pods are being preempted.
    pub owners: i32,
    pub sharers: i32,
    pub consumed: Consumption,
    verdicts: Verdicts,
}

impl Device {
    pub fn is_in_use(&self) -> bool {
        self.owners + self.sharers > 0
    }

    pub fn passes(&self, selectors: &[Arc<Selector>]) -> Result<bool, SelectorError> {
        self.facts.as_ref().map_or(Ok(false), |it| self.verdicts.passes(selectors, &self.name.driver, it))
    }

    pub fn is_barred_for(&self, tolerations: &[Toleration]) -> bool {
        self.taints.iter().any(|taint| taint.bars() && !taint.is_tolerated_by(tolerations))
    }

    /// The thousandths that are free of its scarcest capacity, and of its amplest.
    pub fn free(&self) -> (Amount, Amount) {
        let parts = self.facts.iter().flat_map(|it| it.capacity.parts(&self.consumed));
        let (least, most) = if self.owners > 0 {
            (THOUSANDTHS, THOUSANDTHS)
        } else {
            parts.minmax().into_option().unwrap_or_default()
        };
        (THOUSANDTHS - most, THOUSANDTHS - least)
    }
}

impl View {
    pub fn devices(&self) -> impl Iterator<Item = DeviceId> {
        self.runs.iter().flat_map(|run| run.iter().copied()).inspect(|_| work::spend(2))
    }
}

/// Whether no counter set's name is repeated, and every counter that a device consumes exists.
fn is_consistent(slices: &[&Slice]) -> bool {
    let (devices, sets) =
        (slices.iter().flat_map(|it| &it.devices), slices.iter().flat_map(|it| &it.shared_counters));
    let known: BTreeSet<_> = counters(sets.clone()).map(|(name, _)| name).collect();
    sets.map(|it| &it.name).all_unique()
        && counters(devices.flat_map(|it| &it.consumes_counters)).all(|(name, _)| known.contains(&name))
}

fn counters<'a>(
    sets: impl Iterator<Item = &'a CounterSet>,
) -> impl Iterator<Item = ((&'a Text, &'a Text), Amount)> {
    sets.flat_map(|set| set.counters.iter().map(move |(name, it)| ((&set.name, name), it.value.nanos())))
}

impl Inventory {
    pub fn view(&self, node: &str) -> Option<&View> {
        self.views.get(node)
    }

    pub fn has_remote(&self) -> bool {
        !self.remote.is_empty()
    }

    pub fn find(&self, grant: &Grant) -> Option<&Device> {
        work::spend(6);
        Some(&self.devices[*self.by_name.get(&grant.device_name())?])
    }

    /// Returns where devices have changed.
    pub fn set_slice(&mut self, name: &str, slice: Option<Slice>) -> Vec<DeviceReach> {
        let old = self.slices.remove(name);
        let before = old.as_ref().and_then(|key| self.pools.get_mut(key)?.slices.remove(name));
        let (is_same, new) =
            (before == slice, slice.as_ref().map(|it| (it.driver.clone(), it.pool.name.clone())));
        if let Some((key, slice)) = new.clone().zip(slice) {
            self.slices.insert(name.into(), key.clone());
            self.pools.entry(key).or_default().slices.insert(name.into(), slice);
        }
        let changed = old.into_iter().chain(new).dedup().filter(|_| !is_same);
        changed.flat_map(|key| self.rebuild(&key)).collect()
    }

    pub fn set_rule(&mut self, key: Key, rule: Option<TaintRule>) {
        self.rules.remove(&key);
        self.rules.extend(rule.map(|it| (key, it)));
        self.devices.ids().into_iter().for_each(|id| self.taint(id));
    }

    fn taint(&mut self, id: DeviceId) {
        let device = &mut self.devices[id];
        work::spend(2 + self.rules.len());
        let by_rule = self.rules.values().filter(|it| it.selects(&device.name)).map(|it| &it.taint);
        device.taints = device.facts.iter().flat_map(|it| &it.taints).chain(by_rule).cloned().collect();
    }

    fn rebuild(&mut self, key: &PoolKey) -> Vec<DeviceReach> {
        let Some(Pool { slices, runs: old, counters, .. }) = self.pools.remove(key) else {
            return Vec::new();
        };
        self.remote.remove(key);
        for id in counters {
            self.counters.remove(id);
        }
        for (reach, devices) in &old {
            if let DeviceReach::Node(node) = reach {
                self.local.remove(&(node.clone(), key.clone()));
            }
            for id in devices.iter() {
                (self.devices[*id].is_listed, self.devices[*id].counters) = (false, Vec::new());
            }
        }
        let pool = self.list(&slices);
        old.iter().flat_map(|(_, devices)| devices.iter()).for_each(|id| self.prune(*id));
        for (reach, _) in &pool.runs {
            match reach {
                DeviceReach::Node(node) => self.local.insert((node.clone(), key.clone())),
                _ => self.remote.insert(key.clone()),
            };
        }
        let changed = old.iter().chain(&pool.runs).map(|(reach, _)| reach.clone()).dedup().collect_vec();
        for reach in &changed {
            match reach {
                DeviceReach::Node(node) => drop(self.views.remove(node)),
                _ => self.views.clear(),
            }
        }
        self.pools.extend((!slices.is_empty()).then(|| (key.clone(), Pool { slices, ..pool })));
        changed
    }

    /// Lists the devices of the newest generation.
    fn list(&mut self, slices: &BTreeMap<Text, Slice>) -> Pool {
        work::spend(4 * slices.len());
        let current = slices.values().max_set_by_key(|it| it.pool.generation);
        let is_usable =
            current.iter().all(|it| it.pool.resource_slice_count == current.len()) && is_consistent(&current);
        let sets = current.iter().flat_map(|it| &it.shared_counters).filter(|_| is_usable);
        let shared: BTreeMap<_, _> =
            counters(sets).map(|(name, all)| (name, self.counters.insert(all))).collect();
        let mut pool = Pool { counters: shared.values().copied().collect(), ..Pool::default() };
        let repeated: BTreeSet<_> =
            current.iter().flat_map(|it| &it.devices).map(|it| &it.name).duplicates().collect();
        for slice in current {
            let is_usable = is_usable && slice.devices.iter().all(|it| !repeated.contains(&it.name));
            let mut listed = Vec::from_iter(slice.reach().map(|it| (it, None)));
            for facts in &slice.devices {
                let taken = counters(facts.consumes_counters.iter());
                let taken = taken.filter_map(|(name, amount)| Some((*shared.get(&name)?, amount))).collect();
                listed
                    .push((slice.reach_of(facts), is_usable.then(|| self.list_device(slice, facts, taken))));
            }
            let runs = listed.chunk_by(|a, b| a.0 == b.0);
            let reaches = |is_so: bool| runs.clone().filter(move |_| is_so).map(|run| run[0].0.clone());
            pool.unusable.extend(reaches(!is_usable));
            pool.slow.extend(reaches(slice.devices.iter().any(|it| !it.binding_conditions.is_empty())));
            pool.runs
                .extend(runs.map(|run| (run[0].0.clone(), run.iter().filter_map(|(_, id)| *id).collect())));
        }
        pool
    }

    fn list_device(
        &mut self,
        slice: &Slice,
        facts: &Arc<DeviceFacts>,
        counters: Vec<(CounterId, Amount)>,
    ) -> DeviceId {
        work::spend(40);
        let id = self.named(DeviceName {
            driver: slice.driver.clone(),
            pool: slice.pool.name.clone(),
            device: facts.name.clone(),
        });
        let device = &mut self.devices[id];
        if device.facts.replace(facts.clone()).as_ref() != Some(facts) {
            device.verdicts = Verdicts::default();
        }
        (device.is_listed, device.reach, device.counters) = (true, slice.reach_of(facts), counters);
        if device.is_in_use() {
            self.shift_counters(id, -1);
        }
        self.taint(id);
        id
    }

    fn named(&mut self, name: DeviceName) -> DeviceId {
        let new = |name: &DeviceName| self.devices.insert(Device { name: name.clone(), ..Device::default() });
        *self.by_name.entry(name).or_insert_with_key(new)
    }

    fn prune(&mut self, id: DeviceId) {
        if !self.devices[id].is_listed && !self.devices[id].is_in_use() {
            self.by_name.remove(&self.devices.remove(id).name);
        }
    }

    fn shift_counters(&mut self, id: DeviceId, sign: Amount) {
        for (counter, amount) in &self.devices[id].counters {
            self.counters[*counter] = self.counters[*counter].saturating_add(sign * amount);
        }
    }

    /// Finds the devices that a node reaches. `labels` is `None` for a node that is gone.
    pub fn survey(&mut self, node: &Text, labels: Option<&Labels>) {
        self.views.remove(node);
        let Some(labels) = labels else { return };
        let local = self.local.range((node.clone(), PoolKey::default())..).take_while(|(it, _)| it == node);
        let keys = local.map(|(_, key)| key).chain(&self.remote);
        let is_here = |reaches: &[DeviceReach]| reaches.iter().any(|it| it.includes(node, labels));
        let order = keys.map(|key| (is_here(&self.pools[key].slow), key)).sorted().dedup();
        let mut view = View::default();
        for pool in order.map(|(_, key)| &self.pools[key]) {
            work::spend(4 + pool.runs.len());
            let is_usable = !is_here(&pool.unusable);
            let runs = pool.runs.iter().filter(|(reach, _)| is_usable && reach.includes(node, labels));
            view.runs.extend(runs.map(|(_, devices)| devices.clone()));
            view.lacks_a_pool |= !is_usable;
        }
        self.views.extend((view.lacks_a_pool || !view.runs.is_empty()).then(|| (node.clone(), view)));
    }

    /// Counts an allocation's devices as in use, or with a `sign` of -1 no longer.
    pub fn count(&mut self, allocation: &Allocation, sign: i32) {
        for grant in allocation.occupied() {
            work::spend(20);
            let id = self.named(grant.device_name());
            let device = &mut self.devices[id];
            let was_in_use = device.is_in_use();
            *if grant.share_id.is_some() { &mut device.sharers } else { &mut device.owners } += sign;
            for (name, amount) in &grant.consumed_capacity {
                *device.consumed.entry(name.clone()).or_default() +=
                    if sign > 0 { *amount } else { -*amount };
            }
            device.consumed.retain(|_, amount| !amount.is_zero());
            if device.is_in_use() != was_in_use {
                self.shift_counters(id, (-sign).into());
            }
            self.prune(id);
        }
    }

    /// Whether more of a device, or of a counter that it consumes, is counted than there is.
    pub fn is_overdrawn(&self, device: &Device) -> bool {
        let mut capacities = device.facts.iter().flat_map(|it| &it.capacity.0);
        (device.owners > 0 && device.owners + device.sharers > 1)
            || capacities.any(|(name, it)| device.consumed.get(name).is_some_and(|used| *used > it.value))
            || device.counters.iter().any(|(counter, _)| self.counters[*counter] < 0)
    }
}
