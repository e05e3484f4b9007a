//! The variable `device`, and the kind of map that it needs.

use std::collections::{BTreeMap, HashMap};

use cel::ExecutionError;
use cel::common::traits::{self, Container, Indexer, Iterable, Sizer};
use cel::common::types::{CelBool, CelInt, CelMap, CelMapKey, CelString, Type};
use cel::common::value::{CowVal, Val};

use super::scalars::{Amount, Version};
use super::values::Outcome;
use super::{Attribute, Subject, budget};

pub const VARIABLE: &str = "device";
const BASE_COST: usize = 50;
const ENTRY_COST: usize = 6;

type Entries<'v> = HashMap<CelMapKey<'v>, Box<dyn Val + 'v>>;

pub fn value<'v>(device: &Subject<'v>) -> Result<Box<dyn Val + 'v>, ExecutionError> {
    budget::charge(BASE_COST + ENTRY_COST * (device.attributes.len() + device.capacity.len()))?;
    let mut attributes = Vec::with_capacity(device.attributes.len());
    for (name, attribute) in device.attributes {
        let value: Box<dyn Val + 'v> = match attribute {
            Attribute::Int(number) => Box::new(CelInt::from(*number)),
            Attribute::Bool(flag) => Box::new(CelBool::from(*flag)),
            Attribute::String(text) => Box::new(CelString::from(&**text)),
            Attribute::Version(text) => Box::new(Version::parse(text)?),
            Attribute::Other => continue,
        };
        attributes.push((&**name, value));
    }
    let capacity = device.capacity.iter().map(|&(name, amount)| (name, Box::new(Amount(amount)) as _));
    Ok(Box::new(CelMap::from(Entries::from([
        ("driver".into(), Box::new(CelString::from(device.driver)) as Box<dyn Val + 'v>),
        ("allowMultipleAllocations".into(), Box::new(CelBool::from(device.allows_multiple))),
        ("attributes".into(), by_domain(device.driver, attributes.into_iter())),
        ("capacity".into(), by_domain(device.driver, capacity)),
    ]))))
}

fn by_domain<'v>(
    driver: &'v str,
    values: impl ExactSizeIterator<Item = (&'v str, Box<dyn Val + 'v>)>,
) -> Box<dyn Val + 'v> {
    let count = values.len();
    let mut domains = BTreeMap::new();
    for (name, value) in values {
        let (domain, name) = name.split_once('/').unwrap_or((driver, name));
        domains.entry(domain).or_insert_with(|| Entries::with_capacity(count)).insert(name.into(), value);
    }
    let domains =
        domains.into_iter().map(|(name, values)| (name.into(), Box::new(CelMap::from(values)) as _));
    Box::new(SortedMap { map: domains.collect::<Entries<'v>>().into(), defaults_to_empty: true })
}

/// A map that iterates in the order of its keys. The crate's order is random, which would make work and verdicts differ
/// between runs.
#[derive(Clone, Debug)]
pub struct SortedMap<'v> {
    map: CelMap<'v>,
    /// Whether a missing key reads as an empty map, as an unknown domain does.
    defaults_to_empty: bool,
}

impl<'v> From<CelMap<'v>> for SortedMap<'v> {
    fn from(map: CelMap<'v>) -> Self {
        Self { map, defaults_to_empty: false }
    }
}

impl Val for SortedMap<'_> {
    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        CelMap::cel_type()
    }

    fn as_container(&self) -> Option<&dyn Container> {
        self.map.as_container()
    }

    fn as_indexer<'b, 'w>(&'b self) -> Option<&'b (dyn Indexer + 'w)>
    where
        Self: 'w,
    {
        Some(self)
    }

    fn as_iterable<'b, 'w>(&'b self) -> Option<&'b (dyn Iterable + 'w)>
    where
        Self: 'w,
    {
        Some(self)
    }

    fn as_sizer(&self) -> Option<&dyn Sizer> {
        self.map.as_sizer()
    }

    fn equals(&self, other: &dyn Val) -> bool {
        // The other side may be of this type too, which cannot be downcast.
        other.equals(&self.map)
    }

    fn clone_as_boxed<'w>(&self) -> Box<dyn Val + 'w>
    where
        Self: 'w,
    {
        Box::new(self.clone())
    }
}

impl Indexer for SortedMap<'_> {
    fn get<'b, 'w>(&'b self, key: &dyn Val) -> Outcome<'b, 'w>
    where
        Self: 'w,
    {
        match Indexer::get(&self.map, key) {
            Err(ExecutionError::NoSuchKey(_)) if self.defaults_to_empty => {
                Ok(CowVal::owned(CelMap::from(Entries::new())))
            }
            found => found,
        }
    }

    fn steal<'w>(self: Box<Self>, key: &dyn Val) -> Result<Box<dyn Val + 'w>, ExecutionError>
    where
        Self: 'w,
    {
        self.get(key).map(CowVal::into_owned)
    }
}

impl Iterable for SortedMap<'_> {
    fn iter<'b, 'w>(&'b self) -> Box<dyn traits::Iterator<'b, 'w> + 'b>
    where
        Self: 'w,
    {
        let mut keys: Vec<_> = self.map.keys().collect();
        keys.sort_unstable();
        Box::new(Keys(keys.into_iter()))
    }
}

struct Keys<'b, 'v>(std::vec::IntoIter<&'b CelMapKey<'v>>);

impl<'b, 'v: 'w, 'w> traits::Iterator<'b, 'w> for Keys<'b, 'v> {
    fn next(&mut self) -> Option<&'b (dyn Val + 'w)> {
        Some(self.0.next()?.inner())
    }
}
