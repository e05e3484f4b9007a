//! A guarantee is a part of the nearest one above it, and the parts may not add up to more than the whole.

use std::collections::BTreeMap;

use trimtab::Quantity;
use trimtab_api::hnc::queue_terms::{self, GUARANTEED};

use crate::admission::refusal::{Refusal, Subject};
use crate::model::delegation::QUOTAS;
use crate::model::facts::Meta;
use crate::model::{Forest, Name, Node};

pub(crate) type Guarantees<'a> = BTreeMap<&'a str, Quantity>;

/// A guarantee that is no part of another, and so a claim on the whole cluster.
#[derive(Debug, PartialEq)]
pub(crate) struct Uncovered {
    pub resource: String,
    pub root: Name,
}

/// The scheduler ignores a list that cannot be read, so that guarantees nothing.
fn declared(quota: &Meta) -> Guarantees<'_> {
    quota.annotation(GUARANTEED).and_then(|it| queue_terms::amounts(it).ok()).unwrap_or_default()
}

/// The amounts that a write adds or raises. Lowering is always allowed, so that an excess can be corrected.
pub(crate) fn raised<'a>(old: Option<&Meta>, new: &'a Meta) -> Guarantees<'a> {
    let (old, mut new) = (old.map(declared).unwrap_or_default(), declared(new));
    new.retain(|resource, amount| *amount > old.get(resource).copied().unwrap_or_default());
    new
}

/// What each quota of a namespace guarantees, by resource.
fn stated(node: &Node) -> BTreeMap<&str, Vec<Quantity>> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for (resource, amount) in node.limits.values().flat_map(|it| declared(&it.metadata)) {
        all.entry(resource).or_default().push(amount);
    }
    all
}

/// What is given out of `whole`'s guarantees of these resources, apart from the subtree of `except`.
///
/// Of several quotas in a namespace the greatest counts, since deleting the others is not judged.
fn given<'a>(forest: &Forest, whole: &Node, except: &str, resources: Vec<&'a str>) -> Guarantees<'a> {
    let (mut sums, mut pending) = (Guarantees::new(), vec![(whole, resources)]);
    while let Some((node, resources)) = pending.pop() {
        let children = node.children.iter().filter(|it| ***it != *except && **it != whole.name);
        for child in children.filter_map(|it| forest.member(it)) {
            let (own, mut deeper) = (stated(child), Vec::new());
            for &resource in &resources {
                match own.get(resource).and_then(|it| it.iter().max()) {
                    Some(amount) => *sums.entry(resource).or_default() += *amount,
                    None => deeper.push(resource),
                }
            }
            pending.extend((!deeper.is_empty()).then_some((child, deeper)));
        }
    }
    sums
}

/// Judges the amounts that a quota raises. Returns the first that no ancestor's guarantee covers, unless it is a root's.
pub(crate) fn judge(
    forest: &Forest,
    quota: &Meta,
    raised: &Guarantees,
) -> Result<Option<Uncovered>, Refusal> {
    let (ancestry, mut open) = (forest.ancestry(&quota.namespace), raised.clone());
    let above = ancestry.get(1..).unwrap_or_default();
    for ancestor in above {
        let own = stated(ancestor);
        let covered: Vec<_> = open
            .iter()
            .filter_map(|(&it, &wanted)| Some((it, wanted, *own.get(it)?.iter().min()?)))
            .collect();
        if covered.is_empty() {
            continue;
        }
        let given = given(forest, ancestor, &quota.namespace, covered.iter().map(|it| it.0).collect());
        for (resource, wanted, whole) in covered {
            let given = given.get(resource).copied().unwrap_or_default();
            if given + wanted > whole {
                return Err(Subject(QUOTAS, &quota.name).forbidden(format_args!(
                    "{GUARANTEED} asks for {resource}={wanted}, but namespace {:?} is guaranteed {whole}, \
                     of which other namespaces below it have {given}",
                    ancestor.name
                )));
            }
            open.remove(resource);
        }
    }
    let uncovered = open.keys().next().zip(above.last());
    Ok(uncovered.map(|(resource, root)| Uncovered { resource: (*resource).into(), root: root.name.clone() }))
}
