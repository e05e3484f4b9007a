//! Amounts of resources, and bounds on them. CPU is counted in thousandths, and all else in whole units.

use std::{
    collections::BTreeMap,
    fmt,
    ops::{AddAssign, SubAssign},
    sync::Arc,
};

use serde::{Deserialize, Deserializer};
use trimtab::Quantity;

/// One amount is at most 2^63, so no sum over a cluster can overflow this.
pub type Amount = i128;

/// A share of 1, in the fixed point that shares are compared in.
pub const WHOLE: i64 = 1 << 30;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Resource {
    Cpu,
    Memory,
    Pods,
    Other(Arc<str>),
}

impl Resource {
    /// By its name in Kubernetes.
    pub fn named(name: &str) -> Self {
        match name {
            "cpu" => Self::Cpu,
            "memory" => Self::Memory,
            "pods" => Self::Pods,
            other => Self::Other(other.into()),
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

    pub fn amount_of(&self, quantity: Quantity) -> Amount {
        if *self == Self::Cpu { quantity.millis() } else { quantity.units() }.max(0).into()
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
        match self {
            Self::Cpu if amount % 1000 == 0 => (amount / 1000).to_string(),
            Self::Cpu => format!("{amount}m"),
            _ => match BYTES.iter().find(|(_, unit)| amount >= 1 << 20 && amount % unit == 0) {
                Some((suffix, unit)) => format!("{}{suffix}", amount / unit),
                None => amount.to_string(),
            },
        }
    }
}

/// How much there is of each resource. What is not listed is zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Amounts {
    pub cpu: Amount,
    pub memory: Amount,
    pub pods: Amount,
    /// Sorted, and without zeros, so that equal amounts compare equal.
    others: Vec<(Resource, Amount)>,
}

impl Amounts {
    pub fn get(&self, resource: &Resource) -> Amount {
        match resource {
            Resource::Cpu => self.cpu,
            Resource::Memory => self.memory,
            Resource::Pods => self.pods,
            Resource::Other(_) => self.others.iter().find(|it| it.0 == *resource).map_or(0, |it| it.1),
        }
    }

    pub fn set(&mut self, resource: &Resource, amount: Amount) {
        match resource {
            Resource::Cpu => self.cpu = amount,
            Resource::Memory => self.memory = amount,
            Resource::Pods => self.pods = amount,
            Resource::Other(_) => match (self.others.binary_search_by(|it| it.0.cmp(resource)), amount) {
                (Ok(at), 0) => drop(self.others.remove(at)),
                (Ok(at), _) => self.others[at].1 = amount,
                (Err(_), 0) => {}
                (Err(at), _) => self.others.insert(at, (resource.clone(), amount)),
            },
        }
    }

    /// The amounts that are not zero.
    pub fn iter(&self) -> impl Iterator<Item = (&Resource, Amount)> {
        let common =
            [(&Resource::Cpu, self.cpu), (&Resource::Memory, self.memory), (&Resource::Pods, self.pods)];
        common.into_iter().filter(|it| it.1 != 0).chain(self.others.iter().map(|it| (&it.0, it.1)))
    }

    /// Raises each amount to at least that of `other`.
    pub fn raise_to(&mut self, other: &Self) {
        for (resource, amount) in other.iter() {
            self.set(resource, self.get(resource).max(amount));
        }
    }

    /// The largest share, over the resources for which `whole` gives an amount, where 1 is [`WHOLE`].
    pub fn dominant_share(&self, whole: impl Fn(&Resource) -> Option<Amount>) -> i64 {
        let share = |(resource, amount): (&Resource, Amount)| {
            let share = amount.saturating_mul(WHOLE.into()) / whole(resource)?.max(1);
            Some(i64::try_from(share).unwrap_or(i64::MAX))
        };
        self.iter().filter_map(share).max().unwrap_or(0)
    }
}

impl AddAssign<&Self> for Amounts {
    fn add_assign(&mut self, other: &Self) {
        for (resource, amount) in other.iter() {
            self.set(resource, self.get(resource) + amount);
        }
    }
}

impl SubAssign<&Self> for Amounts {
    fn sub_assign(&mut self, other: &Self) {
        for (resource, amount) in other.iter() {
            self.set(resource, self.get(resource) - amount);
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

/// Reads a Kubernetes resource list.
impl<'de> Deserialize<'de> for Amounts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Bounds::deserialize(deserializer)?.0.into_iter().collect())
    }
}

/// An amount for some resources. What is not listed is unbounded, and a zero is kept.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bounds(pub BTreeMap<Resource, Amount>);

impl Bounds {
    pub fn get(&self, resource: &Resource) -> Option<Amount> {
        self.0.get(resource).copied()
    }

    /// Each resource of `request` that would pass its bound on top of `used`, with that bound.
    pub fn passed_by(&self, used: &Amounts, request: &Amounts) -> impl Iterator<Item = (&Resource, Amount)> {
        let passes = move |(resource, bound): &(&Resource, Amount)| {
            let more = request.get(resource);
            more > 0 && used.get(resource) + more > *bound
        };
        self.0.iter().map(|(resource, bound)| (resource, *bound)).filter(passes)
    }
}

/// Reads a Kubernetes resource list.
impl<'de> Deserialize<'de> for Bounds {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let listed = BTreeMap::<String, Quantity>::deserialize(deserializer)?;
        let read = |(name, quantity): (String, Quantity)| {
            let resource = Resource::named(&name);
            let amount = resource.amount_of(quantity);
            (resource, amount)
        };
        Ok(Self(listed.into_iter().map(read).collect()))
    }
}

/// As in a queue file: `vcore 2, memory 1Gi`.
impl fmt::Display for Amounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.iter().map(|(it, amount)| format!("{} {}", it.configured_name(), it.show(amount)));
        f.write_str(&parts.collect::<Vec<_>>().join(", "))
    }
}
