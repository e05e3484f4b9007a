//! Whether a write fits every limit above it. Writes are decided one after another, and share one swap of the ledger.

use std::collections::{BTreeMap, HashMap, HashSet};

use trimtab::Quantity;
use trimtab_api::exceeded::{Exceeded, Shortfall};

use super::allowance::Allowance;
use super::ledger::{Effect, Ledger, Room, Write};
use crate::model::counts::Counts;
use crate::model::facts::{Amounts, Bounds, Limit, Quota};
use crate::model::measure::Measure;
use crate::model::objects::{GroupResource, Watch};
use crate::model::usage::Usage;
use crate::model::{Model, Name, Node, Wanted};

/// A request that may raise an object's usage.
#[derive(Clone, Debug)]
pub(crate) struct Increase {
    pub write: Write,
    /// Empty for a create.
    pub old: Usage,
    pub new: Usage,
    /// The containers that state no amount for a key.
    pub unstated: BTreeMap<String, String>,
    pub dry_run: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Decision {
    Admit,
    Exceeded(Exceeded),
    /// It is refused whatever the usage, with this message.
    Refuse(String),
    /// It cannot be decided yet, for this reason.
    Wait(String),
    /// A ResourceQuota's count differs from ours, as it does for a moment after each change.
    Disputed,
}

/// The namespaces under a limit.
struct Subtree<'a> {
    nodes: Vec<&'a Node>,
    names: HashSet<&'a str>,
}

pub(crate) struct Batch<'a> {
    model: &'a Model,
    pub ledger: Ledger,
    room: Room,
    subtrees: HashMap<&'a Name, Subtree<'a>>,
}

/// One resource name of a quota that a write would raise.
struct Raised<'a> {
    name: &'a str,
    key: String,
    requested: Quantity,
    hard: Quantity,
}

impl Increase {
    /// The names in `hard` that concern this write, with their keys and limits.
    fn concerning<'a>(&self, bounds: &Bounds, hard: &'a Amounts) -> Vec<(&'a str, String, Quantity)> {
        let hard = hard.iter().filter(|_| self.new.scopes.are_selected_by(bounds));
        let measured = hard.filter_map(|(name, &hard)| Some((name.as_str(), Measure::of(name)?, hard)));
        measured.filter(|it| it.1.resource == self.write.resource).map(|it| (it.0, it.1.key, it.2)).collect()
    }

    fn raised<'a>(&self, bounds: &Bounds, hard: &'a Amounts) -> Vec<Raised<'a>> {
        let all = self.concerning(bounds, hard).into_iter().map(|(name, key, hard)| Raised {
            name,
            requested: self.new.under(bounds, &key) - self.old.under(bounds, &key),
            key,
            hard,
        });
        all.filter(|it| it.requested > Quantity::ZERO).collect()
    }

    /// Kubernetes' refusal of a pod that leaves out what a quota limits.
    fn lacks(&self, quota: &str, bounds: &Bounds, hard: &Amounts) -> Option<Decision> {
        let concerning = self.concerning(bounds, hard).into_iter();
        let lacking: Vec<_> = concerning
            .filter_map(|(name, key, _)| Some(format!("{name} for: {}", self.unstated.get(&key)?)))
            .collect();
        (!lacking.is_empty())
            .then(|| Decision::Refuse(format!("failed quota: {quota}: must specify {}", lacking.join("; "))))
    }
}

impl<'a> Batch<'a> {
    pub fn new(model: &'a Model, mut ledger: Ledger) -> Self {
        ledger.retire(model);
        Self { model, room: ledger.room(), ledger, subtrees: HashMap::new() }
    }

    /// Adds a change of the limits over the first of `namespaces`. It needs no knowledge of the trees.
    pub fn announce(&mut self, write: &Write, namespaces: &[Name]) -> Decision {
        // What has been taken from an allowance above may be in that namespace, and must count wherever it does.
        let changed = namespaces.first();
        let above = changed.map(|it| self.model.forest.ancestry(it)).unwrap_or_default();
        let is_sure = !above.is_empty() && self.ledger.knows_trees(self.model);
        for Allowance { namespaces: all, .. } in &mut self.ledger.allowances {
            if !is_sure || above.iter().any(|node| all.contains(&node.name)) {
                all.extend(changed.filter(|it| !all.contains(it)).cloned());
            }
        }
        self.enter(write, Effect::Changes(namespaces.into()))
    }

    /// Decides a write, and reserves it if it is admitted. Unless it is `patient`, it is never disputed.
    pub fn decide(&mut self, increase: &Increase, patient: bool) -> Decision {
        let (model, Write { resource, namespace, .. }) = (self.model, &increase.write);
        let ancestry = model.forest.ancestry(namespace);
        let Some(node) = ancestry.first().filter(|_| self.ledger.knows_trees(model)) else {
            return Decision::Wait(format!("the present state of namespace {namespace:?} is not known yet"));
        };
        let limits: Vec<_> = Wanted::limits(&ancestry)
            .filter(|limit| {
                !model.forest.deleting_crd && !increase.concerning(&limit.spec, &limit.spec.hard).is_empty()
            })
            .collect();
        let counts = match model.counts.get(resource).map(|counts| (counts, &counts.watch)) {
            Some((counts, Watch::Loaded)) => counts,
            // A limit on them admits nothing either, so no reservation is missed.
            Some((_, Watch::Failing(_))) if limits.is_empty() => return Decision::Admit,
            // No limit names them. A count that starts later waits for this request to end.
            None if !model.forest.counted_resources().contains(resource) => return Decision::Admit,
            Some((_, Watch::Loading)) if limits.is_empty() => return self.reserve(increase),
            Some((_, Watch::Failing(cause))) => {
                return Decision::Wait(format!(
                    "a hierarchical quota limits {resource}, which cannot be counted: {cause}"
                ));
            }
            _ => {
                return Decision::Wait(format!(
                    "the {resource} under the hierarchical quota are not counted yet"
                ));
            }
        };
        let objection =
            limits.iter().find_map(|limit| self.check_limit(limit, counts, increase)).or_else(|| {
                // The API server enforces the others all the same.
                let plain = node.plain_quotas.values().filter(|quota| quota.spec.oversized().is_none());
                let mut quotas = node.quotas.values().chain(plain);
                quotas.find_map(|quota| self.foresee(quota, counts, increase, patient))
            });
        objection.unwrap_or_else(|| self.reserve(increase))
    }

    /// Whether the limits at and above `namespace` have room for `usage`.
    pub fn has_room(&mut self, resource: &GroupResource, namespace: &Name, usage: Usage) -> bool {
        let (resource, namespace) = (resource.clone(), namespace.clone());
        let write = Write { resource, namespace, name: "".into(), uid: "".into(), base: None };
        let increase =
            Increase { write, old: Usage::default(), new: usage, unstated: BTreeMap::new(), dry_run: true };
        let model = self.model;
        let ancestry = model.forest.ancestry(&increase.write.namespace);
        let counts = model.counts.get(&increase.write.resource).filter(|it| it.watch == Watch::Loaded);
        counts.is_some_and(|counts| {
            self.ledger.knows_trees(model)
                && Wanted::limits(&ancestry).all(|limit| self.check_limit(limit, counts, &increase).is_none())
        })
    }

    /// Also where no limit applies, since one may before the write is stored.
    fn reserve(&mut self, increase: &Increase) -> Decision {
        if increase.dry_run {
            return Decision::Admit;
        }
        self.enter(&increase.write, Effect::Uses(increase.new.clone()))
    }

    fn enter(&mut self, write: &Write, effect: Effect) -> Decision {
        if self.ledger.add(write.clone(), effect, &mut self.room) {
            return Decision::Admit;
        }
        Decision::Wait(format!(
            "too many admitted writes in namespace {:?} have not been stored",
            write.namespace
        ))
    }

    fn check_limit(&mut self, limit: &'a Limit, counts: &Counts, increase: &Increase) -> Option<Decision> {
        let (model, bounds, resource) = (self.model, &limit.spec, &increase.write.resource);
        let (namespace, name) = (&limit.metadata.namespace, &limit.metadata.name);
        if let Some(refusal) = increase.lacks(&limit.quota_name(), bounds, &bounds.hard) {
            return Some(refusal);
        }
        let raised = Some(increase.raised(bounds, &bounds.hard)).filter(|it| !it.is_empty())?;
        let subtree = self.subtrees.entry(namespace).or_insert_with(|| {
            let nodes = model.forest.subtree(namespace);
            Subtree { names: nodes.iter().map(|node| &*node.name).collect(), nodes }
        });
        if let Some(gap) = model.gap_in(resource, &subtree.nodes) {
            return Some(Decision::Wait(gap));
        }
        if !self.ledger.knows_objects(model, resource) {
            return Some(Decision::Wait(format!("the watch of {resource} is behind")));
        }
        let allowances = self.ledger.allowances.iter().filter(|it| {
            it.resource == *resource && it.namespaces.iter().any(|name| subtree.names.contains(&**name))
        });
        let (mut over, mut is_lent) = (BTreeMap::new(), false);
        for Raised { name, key, requested, hard } in raised {
            let after = used_after(&self.ledger, counts, &subtree.names, bounds, &key, increase);
            is_lent |= after + allowances.clone().map(|it| it.usage.under(bounds, &key)).sum() > hard;
            if after > hard {
                over.insert(
                    name.to_string(),
                    Shortfall { requested, used: after - requested, limited: hard },
                );
            }
        }
        if over.is_empty() && is_lent {
            return Some(Decision::Wait(format!(
                "another replica holds the room that is left in the hierarchical quota of namespace {namespace:?}"
            )));
        }
        (!over.is_empty()).then(|| {
            Decision::Exceeded(Exceeded {
                namespace: Some(namespace.to_string()),
                quota: name.to_string(),
                resources: over,
            })
        })
    }

    /// The API server checks ResourceQuotas after all webhooks, and tells us nothing of the result. So what one would
    /// refuse is refused here, in its words, or the reservation would keep others out until it expired.
    fn foresee(
        &self,
        quota: &Quota,
        counts: &Counts,
        increase: &Increase,
        patient: bool,
    ) -> Option<Decision> {
        let (bounds, status, quota) = (&quota.spec, &quota.status, &quota.metadata.name);
        if let Some(refusal) = increase.lacks(quota, bounds, &status.hard) {
            return Some(refusal);
        }
        let here = HashSet::from([&*increase.write.namespace]);
        let (mut over, mut is_full_to_us) = (BTreeMap::new(), false);
        for Raised { name, key, requested, hard } in increase.raised(bounds, &status.hard) {
            is_full_to_us |= used_after(&self.ledger, counts, &here, bounds, &key, increase) > hard;
            let used = status.used.get(name).copied().unwrap_or_default();
            if used + requested > hard {
                over.insert(name.to_string(), Shortfall { requested, used, limited: hard });
            }
        }
        if patient && is_full_to_us == over.is_empty() {
            return Some(Decision::Disputed);
        }
        (!over.is_empty()).then(|| {
            Decision::Exceeded(Exceeded { namespace: None, quota: quota.to_string(), resources: over })
        })
    }
}

/// The most that these namespaces can come to use, if `increase` is admitted. A name has one object at a time, so it
/// counts as the largest of its forms.
fn used_after(
    ledger: &Ledger,
    counts: &Counts,
    namespaces: &HashSet<&str>,
    bounds: &Bounds,
    key: &str,
    increase: &Increase,
) -> Quantity {
    let reserved = ledger.entries.iter().filter_map(|entry| match &entry.effect {
        Effect::Uses(usage) => Some((&entry.write, usage)),
        Effect::Changes(_) => None,
    });
    let mut largest = HashMap::<_, Quantity>::new();
    for (write, usage) in reserved.chain([(&increase.write, &increase.new)]) {
        if write.resource == increase.write.resource && namespaces.contains(&*write.namespace) {
            let most = largest.entry((&write.namespace, &write.name)).or_default();
            *most = usage.under(bounds, key).max(*most);
        }
    }
    let unseen = largest.into_iter().map(|((namespace, name), most)| {
        let shown = counts.get(namespace, name).map(|it| it.usage.under(bounds, key)).unwrap_or_default();
        most.max(shown) - shown
    });
    namespaces.iter().map(|namespace| counts.used(namespace, bounds, key)).chain(unseen).sum()
}
