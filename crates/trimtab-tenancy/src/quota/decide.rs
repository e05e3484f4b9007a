//! Whether a write fits every limit above it. Writes are decided one after another, and share one swap of the ledger.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use trimtab::Quantity;
use trimtab_api::exceeded::{Exceeded, Shortfall};

use super::allowance::Allowance;
use super::ledger::{Effect, Ledger, Room, Write};
use super::tally::Tally;
use crate::model::device_classes::extended_resource;
use crate::model::facts::{Amounts, Bounds, Limit, Quota};
use crate::model::measure::Measure;
use crate::model::objects::{GroupResource, Watch};
use crate::model::usage::Usage;
use crate::model::{Forest, Model, Name, Node, Wanted};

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
    /// All that counts under it, of any resource.
    measures: Vec<Measure>,
    requested: Quantity,
    hard: Quantity,
}

/// What a ResourceQuota counts under a name in every release of Kubernetes.
fn plain_measures(name: &str) -> Vec<Measure> {
    Measure::of(name).into_iter().collect()
}

impl Increase {
    fn is_measured_by(&self, measure: &Measure) -> bool {
        measure.resource == self.write.resource
    }

    fn concerns(&self, forest: &Forest, bounds: &Bounds) -> bool {
        self.new.scopes.are_selected_by(bounds)
            && bounds.hard.keys().flat_map(|name| forest.measures(name)).any(|it| self.is_measured_by(&it))
    }

    fn raised<'a>(
        &self,
        bounds: &Bounds,
        hard: &'a Amounts,
        measures_of: impl Fn(&str) -> Vec<Measure>,
    ) -> Vec<Raised<'a>> {
        let hard = hard.iter().filter(|_| self.new.scopes.are_selected_by(bounds));
        let all = hard.map(|(name, &hard)| {
            let measures = measures_of(name);
            let own = measures.iter().filter(|it| self.is_measured_by(it));
            let requested =
                own.map(|it| self.new.under(bounds, &it.key) - self.old.under(bounds, &it.key)).sum();
            Raised { name, measures, requested, hard }
        });
        all.filter(|it| it.requested > Quantity::ZERO).collect()
    }

    /// Kubernetes' refusal of a pod that leaves out what a quota limits.
    fn lacks(&self, quota: &str, bounds: &Bounds, hard: &Amounts) -> Option<Decision> {
        let names = hard.keys().filter(|_| self.new.scopes.are_selected_by(bounds));
        let lacking = names.filter_map(|name| {
            let measure = Measure::of(name).filter(|it| self.is_measured_by(it))?;
            Some(format!("{name} for: {}", self.unstated.get(&measure.key)?))
        });
        let lacking: Vec<_> = lacking.collect();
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
        if *resource == GroupResource::device_claims()
            && model.forest.limits_extended_resources()
            && let Some(cause) = unknown_classes(model, &self.ledger)
        {
            return Decision::Wait(cause);
        }
        let limits: Vec<_> = Wanted::limits(&ancestry)
            .filter(|limit| !model.forest.deleting_crd && increase.concerns(&model.forest, &limit.spec))
            .collect();
        match model.counts.get(resource).map(|counts| &counts.watch) {
            Some(Watch::Loaded) => {}
            // A limit on them admits nothing either, so no reservation is missed.
            Some(Watch::Failing(_)) if limits.is_empty() => return Decision::Admit,
            // No limit names them. A count that starts later waits for this request to end.
            None if !model.forest.counted_resources().contains(resource) => return Decision::Admit,
            Some(Watch::Loading) if limits.is_empty() => return self.reserve(increase),
            _ => return Decision::Wait(uncounted(model, resource)),
        }
        let objection = limits.iter().find_map(|limit| self.check_limit(limit, increase)).or_else(|| {
            // The API server enforces the others all the same.
            let plain = node.plain_quotas.values().filter(|quota| quota.spec.oversized().is_none());
            let mut quotas = node.quotas.values().chain(plain);
            quotas.find_map(|quota| self.foresee(quota, increase, patient))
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
        is_loaded(model, &increase.write.resource)
            && self.ledger.knows_trees(model)
            && Wanted::limits(&ancestry).all(|limit| self.check_limit(limit, &increase).is_none())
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

    fn check_limit(&mut self, limit: &'a Limit, increase: &Increase) -> Option<Decision> {
        let (model, bounds) = (self.model, &limit.spec);
        let (namespace, name) = (&limit.metadata.namespace, &limit.metadata.name);
        if let Some(refusal) = increase.lacks(&limit.quota_name(), bounds, &bounds.hard) {
            return Some(refusal);
        }
        let raised = increase.raised(bounds, &bounds.hard, |name| model.forest.measures(name).collect());
        let raised = Some(raised).filter(|it| !it.is_empty())?;
        let subtree = self.subtrees.entry(namespace).or_insert_with(|| {
            let nodes = model.forest.subtree(namespace);
            Subtree { names: nodes.iter().map(|node| &*node.name).collect(), nodes }
        });
        if raised.iter().any(|it| extended_resource(it.name).is_some())
            && let Some(cause) = unknown_classes(model, &self.ledger)
        {
            return Some(Decision::Wait(cause));
        }
        let resources: BTreeSet<_> =
            raised.iter().flat_map(|it| &it.measures).map(|it| &it.resource).collect();
        for resource in resources {
            if !is_loaded(model, resource) {
                return Some(Decision::Wait(uncounted(model, resource)));
            }
            if let Some(gap) = model.gap_in(resource, &subtree.nodes) {
                return Some(Decision::Wait(gap));
            }
            if !self.ledger.knows_objects(model, resource) {
                return Some(Decision::Wait(format!("the watch of {resource} is behind")));
            }
        }
        let allowances = self.ledger.allowances.iter();
        let allowances =
            allowances.filter(|it| it.namespaces.iter().any(|name| subtree.names.contains(&**name)));
        let lent = |Measure { resource, key }: &Measure| -> Quantity {
            allowances
                .clone()
                .filter(|it| it.resource == *resource)
                .map(|it| it.usage.under(bounds, key))
                .sum()
        };
        let reserved: Vec<_> = self.ledger.reserved().chain([(&increase.write, &increase.new)]).collect();
        let tally = Tally { model, namespaces: &subtree.names, bounds, reserved: &reserved };
        let (mut over, mut is_lent) = (BTreeMap::new(), false);
        for Raised { name, measures, requested, hard } in raised {
            let after = tally.of_name(name);
            is_lent |= after + measures.iter().map(lent).sum() > hard;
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
    fn foresee(&self, quota: &Quota, increase: &Increase, patient: bool) -> Option<Decision> {
        let (bounds, status, quota) = (&quota.spec, &quota.status, &quota.metadata.name);
        if let Some(refusal) = increase.lacks(quota, bounds, &status.hard) {
            return Some(refusal);
        }
        let here = HashSet::from([&*increase.write.namespace]);
        let reserved: Vec<_> = self.ledger.reserved().chain([(&increase.write, &increase.new)]).collect();
        let tally = Tally { model: self.model, namespaces: &here, bounds, reserved: &reserved };
        let (mut over, mut is_full_to_us) = (BTreeMap::new(), false);
        for Raised { name, measures, requested, hard } in
            increase.raised(bounds, &status.hard, plain_measures)
        {
            is_full_to_us |= measures.iter().any(|it| tally.of(it) > hard);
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

fn is_loaded(model: &Model, resource: &GroupResource) -> bool {
    model.counts.get(resource).is_some_and(|it| it.watch == Watch::Loaded)
}

/// Why a resource is not loaded.
fn uncounted(model: &Model, resource: &GroupResource) -> String {
    match model.counts.get(resource).map(|it| &it.watch) {
        Some(Watch::Failing(cause)) => {
            format!("a hierarchical quota limits {resource}, which cannot be counted: {cause}")
        }
        _ => format!("the {resource} under the hierarchical quota are not counted yet"),
    }
}

/// Why it is not known which claims count as extended resources, if it is not.
fn unknown_classes(model: &Model, ledger: &Ledger) -> Option<String> {
    match &model.forest.classes.watch {
        Watch::Loaded if ledger.knows_classes(model) => None,
        Watch::Failing(cause) => Some(format!(
            "a hierarchical quota limits an extended resource, and device classes cannot be listed: {cause}"
        )),
        _ => Some("the watch of device classes is behind".into()),
    }
}
