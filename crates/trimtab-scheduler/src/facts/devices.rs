//! What drivers and administrators say of devices: slices, classes and taint rules.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Deserializer};
use serde_json::Value;
use trimtab::Quantity;

use super::{Labels, NodeSelector, Object, Taint, Text, non_empty};
use crate::{
    amounts::{Amount, THOUSANDTHS},
    device_selector::Attribute,
    limits::REQUIREMENTS,
    text_set::decode_entries,
    time::Time,
};

/// The spec of a `ResourceSlice`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Slice {
    pub driver: Text,
    pub pool: SlicePool,
    node_name: Text,
    node_selector: Option<Arc<NodeSelector>>,
    per_device_node_selection: bool,
    pub devices: Vec<Arc<DeviceFacts>>,
    pub shared_counters: Vec<CounterSet>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SlicePool {
    pub name: Text,
    pub generation: i64,
    pub resource_slice_count: usize,
}

/// Some counters, or what a device consumes of them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct CounterSet {
    #[serde(alias = "counterSet")]
    pub name: Text,
    #[serde(deserialize_with = "entries")]
    pub counters: Vec<(Text, Counter)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Counter {
    pub value: Quantity,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceFacts {
    pub name: Text,
    #[serde(deserialize_with = "entries")]
    pub attributes: Vec<(Text, Attribute)>,
    pub capacity: Capacities,
    pub allow_multiple_allocations: bool,
    pub consumes_counters: Vec<CounterSet>,
    pub taints: Vec<Taint>,
    pub binds_to_node: bool,
    pub binding_conditions: Vec<Text>,
    pub binding_failure_conditions: Vec<Text>,
    node_name: Text,
    node_selector: Option<Arc<NodeSelector>>,
}

/// A map as a list, which takes less memory.
fn entries<'de, D: Deserializer<'de>, V: Deserialize<'de>>(map: D) -> Result<Vec<(Text, V)>, D::Error> {
    decode_entries(map, "a map", |key, value| (key, value))
}

/// The nodes from which a device can be used.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum DeviceReach {
    Node(Text),
    Selected(Arc<NodeSelector>),
    #[default]
    AllNodes,
}

impl DeviceReach {
    fn new(node: &Text, selector: Option<&Arc<NodeSelector>>) -> Self {
        let selected = selector.cloned().map_or(Self::AllNodes, Self::Selected);
        non_empty(node.clone()).map_or(selected, Self::Node)
    }

    pub fn includes(&self, name: &Text, labels: &Labels) -> bool {
        match self {
            Self::Node(node) => node == name,
            Self::Selected(it) => REQUIREMENTS.allows(it.requirements()) && it.matches(name, labels),
            Self::AllNodes => true,
        }
    }
}

impl Slice {
    /// `None` if each device has its own.
    pub fn reach(&self) -> Option<DeviceReach> {
        (!self.per_device_node_selection)
            .then(|| DeviceReach::new(&self.node_name, self.node_selector.as_ref()))
    }

    pub fn reach_of(&self, device: &DeviceFacts) -> DeviceReach {
        self.reach().unwrap_or_else(|| DeviceReach::new(&device.node_name, device.node_selector.as_ref()))
    }
}

impl DeviceFacts {
    /// By its full name. Those in the driver's own domain may be listed without it.
    pub fn attribute(&self, driver: &str, name: &str) -> Option<&Attribute> {
        let named = |name: &str| self.attributes.iter().find(|(it, _)| **it == *name).map(|(_, value)| value);
        named(name).or_else(|| named(name.strip_prefix(driver)?.strip_prefix('/')?))
    }
}

/// An amount of some of a device's capacities.
pub type Consumption = BTreeMap<Text, Quantity>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
pub struct Capacities(#[serde(deserialize_with = "entries")] pub Vec<(Text, Capacity)>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Capacity {
    pub value: Quantity,
    request_policy: Option<Box<RequestPolicy>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RequestPolicy {
    default: Option<Quantity>,
    /// In ascending order.
    valid_values: Vec<Quantity>,
    valid_range: Option<ValidRange>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
struct ValidRange {
    min: Quantity,
    max: Option<Quantity>,
    step: Quantity,
}

impl ValidRange {
    fn round_up(&self, asked: Quantity) -> Option<Quantity> {
        let asked = asked.max(self.min);
        let gap = (self.min - asked).nanos().checked_rem_euclid(self.step.nanos()).unwrap_or(0);
        let rounded = if gap == 0 { asked } else { asked + format!("{gap}n").parse().ok()? };
        Some(rounded).filter(|it| self.max.is_none_or(|max| *it <= max))
    }
}

impl Capacity {
    fn consumption(&self, asked: Option<Quantity>) -> Option<Quantity> {
        let amount = match (asked, self.request_policy.as_deref()) {
            (None, policy) => policy.and_then(|it| it.default).unwrap_or(self.value),
            (Some(asked), Some(RequestPolicy { valid_range: Some(range), .. })) => range.round_up(asked)?,
            (Some(asked), Some(RequestPolicy { valid_values, .. })) if !valid_values.is_empty() => {
                *valid_values.iter().find(|it| **it >= asked)?
            }
            (Some(asked), _) => asked,
        };
        (Quantity::ZERO..=self.value).contains(&amount).then_some(amount)
    }
}

impl Capacities {
    /// What a request takes of each capacity. `None` if it does not fit even while nothing else uses the device.
    pub fn consumption(&self, asked: &Consumption) -> Option<Consumption> {
        asked.keys().all(|name| self.0.iter().any(|(it, _)| it == name)).then_some(())?;
        self.0
            .iter()
            .map(|(name, it)| Some((name.clone(), it.consumption(asked.get(name).copied())?)))
            .collect()
    }

    /// How many thousandths of each capacity that is, rounded down so that three thirds are within one device.
    pub fn parts<'a>(&'a self, consumed: &'a Consumption) -> impl Iterator<Item = Amount> {
        self.0.iter().filter_map(|(name, Capacity { value, .. })| {
            let taken = consumed.get(name).map_or(0, |it| it.nanos());
            Some(taken.saturating_mul(THOUSANDTHS).checked_div(value.nanos())?.clamp(0, THOUSANDTHS))
        })
    }

    /// The thousandths of the device that such a share counts as.
    pub fn share(&self, consumed: &Consumption) -> Amount {
        self.parts(consumed).max().unwrap_or(0)
    }
}

/// A selector as the API has it, which is an expression in CEL.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct DeviceSelector {
    pub cel: Cel,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct Cel {
    pub expression: Text,
}

/// Parameters for a driver, which a class or a claim gives and an allocation passes on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, serde::Serialize)]
#[serde(default)]
pub struct DeviceConfig {
    pub source: Text,
    /// Empty for all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub requests: Vec<Text>,
    opaque: Arc<Value>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "Object<DeviceClassSpec>")]
pub struct DeviceClass {
    pub created: Time,
    pub spec: DeviceClassSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceClassSpec {
    pub selectors: Vec<DeviceSelector>,
    pub config: Vec<DeviceConfig>,
    pub extended_resource_name: Option<Text>,
}

impl From<Object<DeviceClassSpec>> for DeviceClass {
    fn from(Object { metadata, spec, .. }: Object<DeviceClassSpec>) -> Self {
        Self { created: metadata.creation_timestamp, spec }
    }
}

/// The spec of a `DeviceTaintRule`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TaintRule {
    /// `None` selects no device.
    device_selector: Option<TaintedDevices>,
    pub taint: Taint,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct TaintedDevices {
    driver: Option<Text>,
    pool: Option<Text>,
    device: Option<Text>,
}

/// What identifies a device.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DeviceName {
    pub driver: Text,
    pub pool: Text,
    pub device: Text,
}

impl TaintRule {
    pub fn selects(&self, name: &DeviceName) -> bool {
        self.device_selector.as_ref().is_some_and(|TaintedDevices { driver, pool, device }| {
            let given = [(driver, &name.driver), (pool, &name.pool), (device, &name.device)];
            given.into_iter().all(|(wanted, its)| wanted.as_ref().is_none_or(|it| it == its))
        })
    }
}
