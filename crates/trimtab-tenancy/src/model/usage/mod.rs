//! What one object uses, and which scopes it is in, as Kubernetes' ResourceQuotas see it.

mod claims;
mod pod;
mod service;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ScopedResourceSelectorRequirement as Requirement;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use trimtab::{Cached, Quantity};

use super::measure::{CLAIMS, COUNT, DEVICE_CLAIMS, DEVICE_GROUP, PODS, SERVICES};
use crate::model::Name;
use crate::model::facts::{Amounts, Bounds};
use crate::model::objects::GroupResource;
pub(crate) use claims::{FROM_TEMPLATE, GENERATED, generated_for};
pub(crate) use pod::unstated;

/// An object, in a review or in a cache, from which views can be read.
pub(crate) trait Source {
    fn read<V: DeserializeOwned>(&self) -> Result<V, String>;
}

/// The parts of an object that one reader needs.
#[derive(Default, Deserialize)]
#[serde(default)]
struct View<Spec, Status = IgnoredAny, Metadata = IgnoredAny> {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

impl Source for serde_json::Value {
    fn read<V: DeserializeOwned>(&self) -> Result<V, String> {
        V::deserialize(self).map_err(|error| error.to_string())
    }
}

impl<T> Source for Cached<T> {
    fn read<V: DeserializeOwned>(&self) -> Result<V, String> {
        self.view().decode().map_err(|error| error.to_string())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Usage {
    /// By the key of a [`Measure`](super::measure::Measure).
    pub amounts: Amounts,
    pub scopes: Scopes,
    /// Of a claim on devices: the pod whose requests for extended resources it serves.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<PodRef>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct PodRef {
    pub name: Name,
    pub uid: Name,
}

/// A usage, and when all of it but the object's count stops counting.
pub(crate) type Timed = (Usage, Option<Timestamp>);
type Reader<S> = fn(&S) -> Result<Timed, String>;

impl Usage {
    pub fn of<S: Source>(resource: &GroupResource, object: &S) -> Result<Timed, String> {
        let (mut usage, ends) = reader(resource).map(|read| read(object)).transpose()?.unwrap_or_default();
        usage.amounts.retain(|_, amount| *amount > Quantity::ZERO);
        usage.amounts.insert(COUNT.into(), 1.into());
        Ok((usage, ends))
    }

    /// Whether an object's usage depends on more than its metadata.
    pub fn needs_spec(resource: &GroupResource) -> bool {
        reader::<serde_json::Value>(resource).is_some()
    }

    /// What is left once it has ended.
    pub fn ended(&self) -> Self {
        Self { amounts: [(COUNT.into(), 1.into())].into(), scopes: self.scopes.clone(), pod: None }
    }

    /// What it counts as, in a quota with these bounds.
    pub fn under(&self, bounds: &Bounds, key: &str) -> Quantity {
        self.amounts.get(key).copied().filter(|_| self.scopes.are_selected_by(bounds)).unwrap_or_default()
    }

    /// Whether any quota could count it as more than `old`.
    pub fn may_exceed(&self, old: &Self) -> bool {
        self.scopes != old.scopes
            || self.amounts.iter().any(|(key, amount)| Some(amount) > old.amounts.get(key))
    }
}

fn reader<S: Source>(resource: &GroupResource) -> Option<Reader<S>> {
    match (resource.group.as_str(), resource.resource.as_str()) {
        ("", PODS) => Some(pod::usage),
        ("", SERVICES) => Some(service::usage),
        ("", CLAIMS) => Some(claims::of_storage),
        (DEVICE_GROUP, DEVICE_CLAIMS) => Some(claims::of_devices),
        _ => None,
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(crate) enum Scopes {
    /// No scoped quota counts it.
    #[default]
    None,
    Pod {
        terminating: bool,
        best_effort: bool,
        cross_namespace_affinity: bool,
        priority_class: Option<String>,
    },
    Claim {
        attributes_classes: Vec<String>,
    },
}

impl Scopes {
    pub fn are_selected_by(&self, bounds: &Bounds) -> bool {
        let mut terms = bounds.scope_selector.iter().flat_map(|it| it.match_expressions.iter().flatten());
        terms.all(|term| self.meet(&term.scope_name, Some(term)))
            && bounds.scopes.iter().all(|name| self.meet(name, None))
    }

    /// A scope that is named with no term must exist.
    fn meet(&self, scope: &str, term: Option<&Requirement>) -> bool {
        let accepts = |value: Option<&String>| {
            let is_listed =
                || term.iter().flat_map(|it| it.values.iter().flatten()).any(|it| Some(it) == value);
            match term.map(|it| it.operator.as_str()) {
                Some("In") => is_listed(),
                Some("NotIn") => !is_listed(),
                Some("DoesNotExist") => value.is_none(),
                _ => value.is_some(),
            }
        };
        match (self, scope) {
            (Self::Pod { terminating, .. }, "Terminating") => *terminating,
            (Self::Pod { terminating, .. }, "NotTerminating") => !terminating,
            (Self::Pod { best_effort, .. }, "BestEffort") => *best_effort,
            (Self::Pod { best_effort, .. }, "NotBestEffort") => !best_effort,
            (Self::Pod { cross_namespace_affinity, .. }, "CrossNamespacePodAffinity") => {
                *cross_namespace_affinity
            }
            (Self::Pod { priority_class, .. }, "PriorityClass") => accepts(priority_class.as_ref()),
            (Self::Claim { attributes_classes: all }, "VolumeAttributesClass") => {
                all.iter().map(Some).chain(all.is_empty().then_some(None)).any(accepts)
            }
            _ => false,
        }
    }
}
