//! A namespace's place in the tenant tree, and what a hierarchical quota declares for its queue.

use std::{collections::BTreeMap, num::NonZeroU16};

use serde::Deserialize;
use serde_json::Value;
use trimtab_api::hnc::queue_terms;

use super::{Labels, Object, Text};
use crate::{
    amounts::{Bounds, Resource},
    config::{ApplicationOrder, MAX_DEPTH},
    limits::RESOURCES,
    names::{QUEUE_GUARANTEED, QUEUE_MAX, QUEUE_ORDER, QUEUE_TERMS, QUEUE_WEIGHT},
};

/// The ancestors that a namespace's labels name, from the root down, as far as queues can be nested.
pub fn ancestors(labels: &Labels) -> Vec<Text> {
    let above = trimtab_api::hnc::ancestors(labels.iter().map(|(key, value)| (&**key, &**value)));
    // Three levels are taken: `root`, the namespace itself, and the leaf for its own pods.
    above.into_iter().rev().take(MAX_DEPTH - 3).map(Text::from).collect()
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "Object<QuotaSpec>")]
pub struct TenantTerms {
    pub max: Bounds,
    pub guaranteed: Bounds,
    pub weight: Option<NonZeroU16>,
    pub order: Option<ApplicationOrder>,
    /// The first thing that could not be read. The other terms still hold.
    pub problem: Option<TermProblem>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TermProblem {
    #[error("annotation {key}: {cause}")]
    Annotation { key: String, cause: String },
    #[error("it limits {RESOURCES}, and the rest do not bound its queue")]
    TooManyResources,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct QuotaSpec {
    hard: BTreeMap<String, Value>,
    scopes: Vec<super::Unread>,
    scope_selector: Option<Scopes>,
}

impl QuotaSpec {
    /// Its limits on what pods request, or none if it counts only some pods.
    pub(super) fn bounds(&self) -> Bounds {
        let is_scoped = !self.scopes.is_empty()
            || self.scope_selector.as_ref().is_some_and(|it| !it.match_expressions.is_empty());
        if is_scoped { Bounds::default() } else { super::quota::of_pods(&self.hard) }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Scopes {
    match_expressions: Vec<super::Unread>,
}

impl From<Object<QuotaSpec>> for TenantTerms {
    fn from(Object { metadata, spec, .. }: Object<QuotaSpec>) -> Self {
        let mut terms = Self::annotated(metadata.annotations.iter().map(|(key, value)| (&**key, &**value)));
        // The room of a gang is held before its pods exist, and so before the quota could refuse them.
        lower(&mut terms.max, &spec.bounds());
        // CPU, memory and pods sort first, and the quota itself still refuses pods by the rest.
        if let Some(first_past) = terms.max.0.keys().nth(RESOURCES.most).cloned() {
            terms.max.0.split_off(&first_past);
            terms.problem.get_or_insert(TermProblem::TooManyResources);
        }
        terms
    }
}

impl TenantTerms {
    pub fn annotated<'a>(annotations: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let mut terms = Self::default();
        for (key, text) in annotations.into_iter().filter(|it| it.0.starts_with(QUEUE_TERMS)) {
            let read = match key {
                QUEUE_MAX => bounds(text).map(|it| terms.max = it),
                QUEUE_GUARANTEED => bounds(text).map(|it| terms.guaranteed = it),
                QUEUE_WEIGHT => (text.trim().parse().map(|it| terms.weight = Some(it)))
                    .map_err(|_| format!("it must be a whole number from 1 to {}", u16::MAX)),
                QUEUE_ORDER => (ApplicationOrder::named(text.trim()).map(|it| terms.order = Some(it)))
                    .ok_or_else(|| "it must be fifo, fair or usage".into()),
                _ => {
                    Err(format!("it is not {QUEUE_MAX}, {QUEUE_GUARANTEED}, {QUEUE_WEIGHT} or {QUEUE_ORDER}"))
                }
            };
            terms.problem =
                terms.problem.or(read.err().map(|cause| TermProblem::Annotation { key: key.into(), cause }));
        }
        let above = terms.guaranteed.first_above(&terms.max).map(|it| TermProblem::Annotation {
            key: QUEUE_GUARANTEED.into(),
            cause: format!("{} is above {QUEUE_MAX}", it.0.name()),
        });
        Self { problem: terms.problem.or(above), ..terms }
    }

    /// Of several quotas in one namespace, the least of each term holds.
    pub fn and(mut self, other: &Self) -> Self {
        lower(&mut self.max, &other.max);
        lower(&mut self.guaranteed, &other.guaranteed);
        self.weight = self.weight.into_iter().chain(other.weight).min();
        self.order = self.order.or(other.order);
        self
    }
}

pub fn lower(bounds: &mut Bounds, to: &Bounds) {
    for (resource, amount) in &to.0 {
        bounds.lower(resource.clone(), *amount);
    }
}

/// The resource that pods request, if a quota's name for it stands for one.
pub(super) fn requested(name: &str) -> Option<Resource> {
    queue_terms::requested(name).map(Resource::named)
}

/// Reads a list such as `cpu=4,memory=8Gi`.
fn bounds(text: &str) -> Result<Bounds, String> {
    let all = queue_terms::amounts(text)?;
    if !RESOURCES.allows(all.len()) {
        return Err(format!("it has {RESOURCES}"));
    }
    Ok(Bounds(all.into_iter().map(|(name, quantity)| Resource::read(name, quantity)).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_read_however_it_is_spaced_and_a_mistake_names_its_item() {
        let plain = bounds("cpu=500m,memory=1Gi,example.com/gpu=2").unwrap();
        assert_eq!(plain.get(&Resource::Cpu), Some(500));
        assert_eq!(bounds(" requests.cpu = 0.5,\r\nmemory=1024Mi\nrequests.example.com/gpu=2,"), Ok(plain));
        for (text, cause) in [
            ("cpu: 4", "not of the form"),
            ("limits.cpu=4", "names nothing"),
            ("cpus=4", "names nothing"),
            ("cpu=-1", "no valid quantity"),
            ("cpu=4 memory=1Gi", "no valid quantity"),
            ("cpu=1,requests.cpu=2", "repeats"),
        ] {
            assert!(bounds(text).unwrap_err().contains(cause), "{text}");
        }
    }
}
