//! A ResourceQuota or a hierarchical quota, as far as it counts what pods request.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use trimtab::Quantity;

use super::{Object, QuotaSpec, tenant::requested};
use crate::{
    amounts::{Amounts, Bounds},
    limits::RESOURCES,
};

/// Unlike a queue, it counts pods that wait. One with a scope bounds nothing here.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "Object<QuotaSpec, QuotaStatus>")]
pub struct QuotaFacts {
    pub hard: Bounds,
    pub used: Amounts,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct QuotaStatus {
    used: BTreeMap<String, Value>,
}

/// Those of a quota's amounts that count what pods request.
pub(super) fn of_pods(listed: &BTreeMap<String, Value>) -> Bounds {
    let mut bounds = Bounds::default();
    for (name, amount) in listed {
        crate::work::spend(10);
        if let Some((resource, amount)) = requested(name).zip(Quantity::deserialize(amount).ok()) {
            let amount = resource.amount_of(amount);
            bounds.lower(resource, amount);
        }
    }
    bounds
}

impl From<Object<QuotaSpec, QuotaStatus>> for QuotaFacts {
    fn from(Object { spec, status, .. }: Object<QuotaSpec, QuotaStatus>) -> Self {
        let hard = Bounds(spec.bounds().0.into_iter().take(RESOURCES.most).collect());
        let mut used = Amounts::from(&of_pods(&status.used));
        used.retain_others(|it| hard.get(it).is_some());
        Self { hard, used }
    }
}
