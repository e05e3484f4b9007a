//! Which ResourceQuotas a namespace needs for the limits above it, and whether they count yet.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::api::core::v1::ScopeSelector;

use super::facts::{Amounts, Bounds, Limit, Quota};
use super::objects::GroupResource;
use super::{Forest, Node, Pairs};
use crate::api::names::{annotation, label};
use trimtab::Quantity;

/// The most names in a quota's `hard`, and the most expressions and values in its scope selector. Each is looked
/// at for every request and every namespace below.
pub(crate) const MAX_TERMS: usize = 512;

impl Bounds {
    /// The field that is larger than a hierarchical quota's may be.
    pub fn oversized(&self) -> Option<&'static str> {
        let terms = self.scope_selector.iter().flat_map(|it| it.match_expressions.iter().flatten());
        let scopes: usize = terms.map(|term| 1 + term.values.as_ref().map_or(0, Vec::len)).sum();
        let sizes = [(".spec.hard", self.hard.len()), (".spec.scopeSelector", scopes + self.scopes.len())];
        sizes.into_iter().find(|(_, size)| *size > MAX_TERMS).map(|(field, _)| field)
    }
}

/// A ResourceQuota as it should be, in the form that the API server stores. Any other would never be met.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Wanted {
    pub labels: Pairs,
    pub hard: Amounts,
    pub scope: Option<ScopeSelector>,
}

impl Wanted {
    fn empty(limit: &Limit) -> Self {
        let mut scope = limit.spec.scope().cloned();
        for term in scope.iter_mut().flat_map(|it| it.match_expressions.iter_mut().flatten()) {
            term.values = term.values.take().filter(|values| !values.is_empty());
        }
        let mut labels = Pairs::from([(label::HRQ.into(), "true".into())]);
        if scope.is_some() {
            labels.insert(label::HRQ_NAME.into(), limit.short_name().into());
            labels.insert(label::HRQ_NAMESPACE.into(), limit.metadata.namespace.to_string());
        }
        Self { labels, hard: Amounts::new(), scope }
    }

    pub fn is_met_by(&self, quota: &Quota) -> bool {
        quota.spec.hard == self.hard
            && quota.spec.scope() == self.scope.as_ref()
            && quota.spec.scopes.is_empty()
            && quota.metadata.annotation(annotation::NONE) == Some("true")
            && self.labels.iter().all(|(key, value)| quota.metadata.label(key) == Some(value))
    }

    /// Every limit that applies to the first of `ancestry`, nearest first.
    pub fn limits<'a>(ancestry: &[&'a Node]) -> impl Iterator<Item = &'a Arc<Limit>> {
        ancestry.iter().flat_map(|node| node.limits.values())
    }

    /// Whether anything is limited in the first of `ancestry`.
    pub fn are_any(ancestry: &[&Node]) -> bool {
        Self::limits(ancestry).any(|limit| !limit.spec.hard.is_empty())
    }

    /// The ResourceQuotas of the first of `ancestry`, by name.
    pub fn under(ancestry: &[&Node]) -> BTreeMap<String, Self> {
        let mut all = BTreeMap::new();
        for limit in Self::limits(ancestry).filter(|limit| !limit.spec.hard.is_empty()) {
            let wanted = all.entry(limit.quota_name()).or_insert_with(|| Self::empty(limit));
            for (resource, &hard) in &limit.spec.hard {
                let hard = as_stored(hard);
                let least = wanted.hard.entry(resource.clone()).or_insert(hard);
                *least = hard.min(*least);
            }
        }
        all
    }

    /// Whether Kubernetes counts all that the limits above the first of `ancestry` need.
    pub fn are_counting(ancestry: &[&Node]) -> bool {
        Self::under(ancestry).iter().all(|(name, wanted)| {
            let quota = ancestry.first().and_then(|node| node.quotas.get(name.as_str()));
            quota.is_some_and(|quota| wanted.is_met_by(quota) && quota.status.hard == wanted.hard)
        })
    }
}

/// The API server rounds a ResourceQuota's limits up to thousandths.
fn as_stored(hard: Quantity) -> Quantity {
    if hard.nanos() % 1_000_000 == 0 { hard } else { Quantity::from_millis(hard.millis()) }
}

impl Forest {
    /// The resources whose objects count against some limit.
    pub fn counted_resources(&self) -> BTreeSet<GroupResource> {
        self.limited.keys().flat_map(|name| self.measures(name)).map(|it| it.resource).collect()
    }
}
