//! Amounts of resources, and bounds on them. CPU and extended resources are counted in thousandths, and all else in whole
//! units.

use std::{
    cell::RefCell,
    collections::{BTreeMap, VecDeque},
    fmt,
    ops::{AddAssign, SubAssign},
    sync::Arc,
};

use itertools::Itertools;
use serde::{Deserialize, Deserializer};
use trimtab::Quantity;
use trimtab_api::resources::ResourceList;

use crate::{text_set::decode_entries, wait_reason::Shortage, work};

/// One amount is at most 2^73, so no sum over a cluster can overflow this.
pub type Amount = i128;

pub const THOUSANDTHS: Amount = 1000;

/// A share of 1, in the fixed point that shares are compared in.
pub const WHOLE: i64 = 1 << 30;

/// The nearest amount that fits in 64 bits.
pub fn saturate(amount: Amount) -> i64 {
    i64::try_from(amount).unwrap_or(if amount < 0 { i64::MIN } else { i64::MAX })
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Resource {
    Cpu,
    Memory,
    Pods,
    Other(Arc<str>),
}

/// Nearly all nodes and pods use the same few names. Shared, those stay in the CPU's cache during a pass over the nodes.
fn shared(name: &str) -> Arc<str> {
    const KEPT: usize = 16;
    thread_local! {
        static RECENT: RefCell<VecDeque<Arc<str>>> = const { RefCell::new(VecDeque::new()) };
    }
    RECENT.with_borrow_mut(|recent| {
        recent.iter().find(|it| ***it == *name).cloned().unwrap_or_else(|| {
            let name = Arc::<str>::from(name);
            recent.truncate(KEPT - 1);
            recent.push_front(name.clone());
            name
        })
    })
}

impl Resource {
    /// An entry of a map of quantities.
    pub fn read(name: &str, quantity: Quantity) -> (Self, Amount) {
        let resource = Self::named(name);
        let amount = resource.amount_of(quantity);
        (resource, amount)
    }

    /// By its name in Kubernetes.
    pub fn named(name: &str) -> Self {
        match name {
            "cpu" => Self::Cpu,
            "memory" => Self::Memory,
            "pods" => Self::Pods,
            other => Self::Other(shared(other)),
        }
    }

    /// By its name in a queue file, where CPU is `vcore` and `cpu` is a resource that nothing asks for.
    pub fn configured(name: &str) -> Self {
        match name {
            "vcore" => Self::Cpu,
            "cpu" => Self::Other(name.into()),
            other => Self::named(other),
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
            Self::Pods => "pods",
            Self::Other(name) => name,
        }
    }

    pub fn configured_name(&self) -> &str {
        if *self == Self::Cpu { "vcore" } else { self.name() }
    }

    /// Whether it is one that a device plug-in or a device class can serve. A claim may take a fraction of such a device.
    pub fn is_extended(&self) -> bool {
        matches!(self, Self::Other(name) if name.contains('/'))
    }

    /// The amount that a quantity of 1 is.
    pub fn unit(&self) -> Amount {
        if *self == Self::Cpu || self.is_extended() { THOUSANDTHS } else { 1 }
    }

    pub fn amount_of(&self, quantity: Quantity) -> Amount {
        match self {
            Self::Cpu => quantity.millis().max(0).into(),
            _ if self.is_extended() && quantity.millis() < i64::MAX => quantity.millis().max(0).into(),
            _ => self.unit() * Amount::from(quantity.units().max(0)),
        }
    }

    /// As routes and metrics give it: CPU in thousandths, and all else in whole units, rounded up.
    pub fn reported(&self, amount: Amount) -> i64 {
        saturate(if self.is_extended() { (amount + THOUSANDTHS - 1).div_euclid(THOUSANDTHS) } else { amount })
    }

    pub fn shortage(&self, needed: Amount, maximum: Amount) -> Shortage {
        Shortage {
            resource: self.name().into(),
            needed: self.show(needed).into(),
            maximum: self.show(maximum).into(),
        }
    }

    /// An amount as a person would write it: `500m`, `2`, `10Gi`.
    pub fn show(&self, amount: Amount) -> String {
        const BYTES: [(&str, Amount); 8] = [
            ("Ti", 1 << 40),
            ("T", 1_000_000_000_000),
            ("Gi", 1 << 30),
            ("G", 1_000_000_000),
            ("Mi", 1 << 20),
            ("M", 1_000_000),
            ("Ki", 1 << 10),
            ("k", 1000),
        ];
        let whole = amount / self.unit();
        match BYTES.iter().find(|(_, unit)| whole >= 1 << 20 && whole % unit == 0) {
            _ if amount % self.unit() != 0 => format!("{amount}m"),
            Some((suffix, unit)) if *self != Self::Cpu => format!("{}{suffix}", whole / unit),
            _ => whole.to_string(),
        }
    }
}

/// How much there is of each resource. What is not listed is zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Amounts {
    pub cpu: Amount,
    pub memory: Amount,
    pub pods: Amount,
    /// Without zeros, so that equal amounts compare equal. A queue's sum may have every name that its pods make up.
    others: BTreeMap<Resource, Amount>,
}

impl Amounts {
    pub fn get(&self, resource: &Resource) -> Amount {
        match resource {
            Resource::Cpu => self.cpu,
            Resource::Memory => self.memory,
            Resource::Pods => self.pods,
            Resource::Other(_) => {
                work::search(self.others.len());
                self.others.get(resource).copied().unwrap_or(0)
            }
        }
    }

    pub fn set(&mut self, resource: &Resource, amount: Amount) {
        self.update(resource, |_| amount);
    }

    pub fn add(&mut self, resource: &Resource, more: Amount) {
        self.update(resource, |amount| amount + more);
    }

    pub fn add_times(&mut self, each: &Self, times: Amount) {
        for (resource, amount) in each.iter() {
            self.update(resource, |sum| sum.saturating_add(amount.saturating_mul(times)));
        }
    }

    pub fn is_within(&self, other: &Self) -> bool {
        self.iter().all(|(resource, amount)| amount <= other.get(resource))
    }

    /// How much more it has of each resource than `other`.
    pub fn beyond(&self, other: &Self) -> Self {
        self.iter().map(|(it, amount)| (it.clone(), (amount - other.get(it)).max(0))).collect()
    }

    /// How many resources it has an amount of.
    pub fn count(&self) -> usize {
        [self.cpu, self.memory, self.pods].iter().filter(|it| **it != 0).count() + self.others.len()
    }

    /// Keeps CPU, memory and pods, and the other resources that pass.
    pub fn retain_others(&mut self, passes: impl Fn(&Resource) -> bool) {
        self.others.retain(|resource, _| passes(resource));
    }

    /// The amounts that are not zero.
    pub fn iter(&self) -> impl Iterator<Item = (&Resource, Amount)> {
        let common =
            [(&Resource::Cpu, self.cpu), (&Resource::Memory, self.memory), (&Resource::Pods, self.pods)];
        common.into_iter().filter(|it| it.1 != 0).chain(self.others.iter().map(|it| (it.0, *it.1)))
    }

    /// The largest share, over the resources for which `whole` gives an amount, where 1 is [`WHOLE`].
    pub fn dominant_share(&self, whole: impl Fn(&Resource) -> Option<Amount>) -> i64 {
        work::spend(self.others.len());
        self.iter().filter_map(|(resource, amount)| Some(share(amount, whole(resource)?))).max().unwrap_or(0)
    }

    /// The largest share of the resources that `whole` has. It does not visit the others, however many they are.
    pub fn dominant_share_of(&self, whole: &Self) -> i64 {
        whole.iter().map(|(resource, all)| share(self.get(resource), all)).max().unwrap_or(0)
    }
}

impl ResourceList for Amounts {
    type Name = Resource;
    type Amount = Amount;

    fn entries(&self) -> impl Iterator<Item = (&Resource, Amount)> {
        self.iter()
    }

    fn update(&mut self, resource: &Resource, new: impl FnOnce(Amount) -> Amount) -> Amount {
        let amount = new(self.get(resource));
        match resource {
            Resource::Cpu => self.cpu = amount,
            Resource::Memory => self.memory = amount,
            Resource::Pods => self.pods = amount,
            Resource::Other(_) if amount == 0 => drop(self.others.remove(resource)),
            Resource::Other(_) => drop(self.others.insert(resource.clone(), amount)),
        }
        amount
    }
}

fn share(amount: Amount, whole: Amount) -> i64 {
    if amount == 0 {
        return 0;
    }
    i64::try_from(amount.saturating_mul(WHOLE.into()) / whole.max(1)).unwrap_or(i64::MAX)
}

impl AddAssign<&Self> for Amounts {
    fn add_assign(&mut self, other: &Self) {
        self.cpu += other.cpu;
        self.memory += other.memory;
        self.pods += other.pods;
        if self.others.is_empty() {
            work::spend(other.others.len());
            self.others = other.others.clone();
        } else {
            other.others.iter().for_each(|(resource, amount)| self.add(resource, *amount));
        }
    }
}

impl SubAssign<&Self> for Amounts {
    fn sub_assign(&mut self, other: &Self) {
        for (resource, amount) in other.iter() {
            self.add(resource, -amount);
        }
    }
}

impl FromIterator<(Resource, Amount)> for Amounts {
    fn from_iter<I: IntoIterator<Item = (Resource, Amount)>>(items: I) -> Self {
        let mut amounts = Self::default();
        for (resource, amount) in items {
            amounts.set(&resource, amount);
        }
        amounts
    }
}

impl From<&Bounds> for Amounts {
    fn from(listed: &Bounds) -> Self {
        let [cpu, memory, pods] =
            [Resource::Cpu, Resource::Memory, Resource::Pods].map(|it| listed.get(&it).unwrap_or(0));
        let others = listed.iter().filter(|(it, amount)| matches!(it, Resource::Other(_)) && *amount != 0);
        work::spend(4 * listed.0.len());
        Self { cpu, memory, pods, others: others.map(|(it, amount)| (it.clone(), amount)).collect() }
    }
}

/// Reads a Kubernetes resource list.
impl<'de> Deserialize<'de> for Amounts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self::from(&Bounds::deserialize(deserializer)?))
    }
}

/// An amount for some resources. What is not listed is unbounded, and a zero is kept.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bounds(pub BTreeMap<Resource, Amount>);

impl Bounds {
    pub fn iter(&self) -> impl Iterator<Item = (&Resource, Amount)> {
        self.0.iter().map(|(resource, amount)| (resource, *amount))
    }

    pub fn get(&self, resource: &Resource) -> Option<Amount> {
        self.0.get(resource).copied()
    }

    /// The first amount that is above its bound in `ceiling`, with that bound.
    pub fn first_above(&self, ceiling: &Self) -> Option<(&Resource, Amount, Amount)> {
        let mut both = self.iter().filter_map(|(it, amount)| Some((it, amount, ceiling.get(it)?)));
        both.find(|(_, amount, bound)| amount > bound)
    }

    /// Lowers the bound on one resource to at most `to`.
    pub fn lower(&mut self, resource: Resource, to: Amount) {
        self.0.entry(resource).and_modify(|it| *it = to.min(*it)).or_insert(to);
    }

    /// Each resource of `request` that would exceed its bound on top of `used`, with that bound.
    pub fn passed_by(&self, used: &Amounts, request: &Amounts) -> impl Iterator<Item = (&Resource, Amount)> {
        let passes = move |(resource, bound): &(&Resource, Amount)| {
            let more = request.get(resource);
            more > 0 && used.get(resource) + more > *bound
        };
        work::spend(self.0.len());
        self.iter().filter(passes)
    }
}

/// Reads a Kubernetes resource list.
impl<'de> Deserialize<'de> for Bounds {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let listed = decode_entries(deserializer, "a map of quantities", |name: String, it| {
            Resource::read(&name, it)
        })?;
        work::spend(8 * listed.len());
        // A map that is built at once needs no search for each entry.
        Ok(Self(listed.into_iter().collect()))
    }
}

/// As in a queue file: `vcore 2, memory 1Gi`.
impl fmt::Display for Amounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.iter().map(|(it, amount)| format!("{} {}", it.configured_name(), it.show(amount)));
        write!(f, "{}", parts.format(", "))
    }
}
