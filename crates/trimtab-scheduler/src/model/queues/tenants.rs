//! The queues that follow the namespace tree: whose pods go there, to which leaf, and on what terms.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
};

use foldhash::HashMap;

use super::{MAX_QUEUES, Origin, Queue, QueueId, Queues, ROOT, Table};
use crate::{
    amounts::{Amount, Bounds, Resource},
    facts::{TenantTerms, Text, lower},
};

/// The leaf for the pods of a namespace that has children. No namespace can have this name.
const OWN: &str = "_self";

/// It stays empty unless the scheduler follows the tree.
#[derive(Clone, Default)]
pub struct Tenants {
    /// From the root down, for each namespace that has any.
    ancestors: HashMap<Text, Vec<Text>>,
    /// How many children each parent has.
    children: HashMap<Text, usize>,
    /// By namespace and name.
    quotas: HashMap<Text, BTreeMap<Text, TenantTerms>>,
    /// What is left of the guarantees that do not fit in the one above them. It is computed when a queue needs it.
    reduced: OnceCell<HashMap<Text, Bounds>>,
}

sizes!(Tenants: ancestors, children, quotas);

impl Tenants {
    /// Returns the namespaces whose leaf may have changed.
    pub fn set_ancestors(&mut self, namespace: &Text, new: Vec<Text>) -> Vec<Text> {
        if self.above(namespace) == new {
            return Vec::new();
        }
        let mut affected = vec![namespace.clone()];
        if let Some(parent) = self.ancestors.remove(namespace).and_then(|mut old| old.pop()) {
            if let Some(count) = self.children.remove(&parent).filter(|it| *it > 1) {
                self.children.insert(parent.clone(), count - 1);
            }
            affected.push(parent);
        }
        if let Some(parent) = new.last() {
            *self.children.entry(parent.clone()).or_default() += 1;
            affected.push(parent.clone());
            self.ancestors.insert(namespace.clone(), new);
        }
        affected
    }

    /// Returns whether anything changed.
    pub fn set_quota(&mut self, namespace: &Text, name: &str, terms: Option<TenantTerms>) -> bool {
        let quotas = self.quotas.entry(namespace.clone()).or_default();
        let has_changed = quotas.remove(name) != terms;
        quotas.extend(terms.map(|it| (name.into(), it)));
        if quotas.is_empty() {
            self.quotas.remove(namespace);
        }
        has_changed
    }

    fn above(&self, namespace: &str) -> &[Text] {
        self.ancestors.get(namespace).map_or(&[], Vec::as_slice)
    }

    pub fn lineage<'a>(&'a self, namespace: &'a Text) -> impl Iterator<Item = &'a Text> {
        self.above(namespace).iter().chain([namespace])
    }

    pub fn is_under_quota(&self, namespace: &Text) -> bool {
        self.lineage(namespace).any(|it| self.quotas.contains_key(it))
    }

    /// The first annotation above a namespace that could not be read.
    pub fn problem(&self, namespace: &Text) -> Option<String> {
        self.lineage(namespace).find_map(|above| {
            let describe = |(name, it): (_, &TenantTerms)| {
                Some(format!("quota {above}/{name}: {}", it.problem.as_ref()?))
            };
            self.quotas.get(above)?.iter().find_map(describe)
        })
    }

    pub(super) fn terms(&self, namespace: &str) -> TenantTerms {
        let mut terms = self.declared(namespace);
        if let Some(reduced) = self.reduced().get(namespace) {
            lower(&mut terms.guaranteed, reduced);
        }
        terms
    }

    /// Admission refuses parts that exceed their whole. A move, a lowered whole or simultaneous writes can still store
    /// them, and then they shrink in proportion, so that no team gets more than its own guarantee through its children.
    fn reduced(&self) -> &HashMap<Text, Bounds> {
        self.reduced.get_or_init(|| {
            let declared = self.quotas.keys().map(|it| (it, self.declared(it).guaranteed));
            let declared: HashMap<_, _> = declared.filter(|(_, it)| !it.0.is_empty()).collect();
            // By depth, so that a whole is reduced before its parts.
            let mut wholes = BTreeMap::<(usize, &Text, &Resource), Vec<(&Text, Amount)>>::new();
            for (namespace, guaranteed) in &declared {
                for (resource, amount) in guaranteed.iter() {
                    let covers = |it: &Text| declared.get(it).is_some_and(|it| it.get(resource).is_some());
                    let mut above = self.above(namespace).iter().enumerate();
                    if let Some((depth, whole)) = above.rfind(|(_, it)| covers(it)) {
                        wholes.entry((depth, whole, resource)).or_default().push((namespace, amount));
                    }
                }
            }
            let mut reduced = HashMap::<Text, Bounds>::default();
            for ((_, whole, resource), parts) in wholes {
                let left = reduced.get(whole).and_then(|it| it.get(resource));
                let has = left.or_else(|| declared.get(whole)?.get(resource)).unwrap_or(0);
                let sum: Amount = parts.iter().map(|(_, amount)| amount).sum();
                for (namespace, amount) in parts.into_iter().filter(|_| sum > has) {
                    let part = amount.saturating_mul(has) / sum;
                    reduced.entry(namespace.clone()).or_default().lower(resource.clone(), part);
                }
            }
            reduced
        })
    }

    /// The namespaces that get less than the guarantee they declare, in order, each with the resource.
    pub fn overcommitted(&self) -> BTreeSet<(&Text, &Resource)> {
        self.reduced()
            .iter()
            .flat_map(|(namespace, left)| left.iter().map(move |it| (namespace, it.0)))
            .collect()
    }

    fn declared(&self, namespace: &str) -> TenantTerms {
        let quotas = self.quotas.get(namespace).into_iter().flat_map(BTreeMap::values);
        quotas.fold(TenantTerms::default(), TenantTerms::and)
    }
}

impl Queues {
    /// Whether `root.NAME` is the top of a tenant's queues. It stays so while they are in use, since the rules
    /// would find a parent there and reject the namespace's next application.
    pub(super) fn is_tenant_root(&self, name: &str) -> bool {
        let Tenants { ancestors, children, quotas, .. } = &self.tenants;
        let is_in_use = self.all[ROOT].children.get(name).is_some_and(|it| self.all[*it].tenant.is_some());
        !ancestors.contains_key(name)
            && (children.contains_key(name) || quotas.contains_key(name) || is_in_use)
    }

    /// A namespace with no parent, child or quota is no tenant, and is left to the placement rules.
    pub fn is_tenant(&self, namespace: &str) -> bool {
        self.tenants.ancestors.contains_key(namespace) || self.is_tenant_root(namespace)
    }

    /// The leaf of a tenant's namespace, which is made if need be. A pod in the namespace needs no other permission.
    pub(super) fn place_tenant(&mut self, namespace: &Text) -> Result<QueueId, String> {
        let lineage: Vec<_> = self.tenants.lineage(namespace).cloned().collect();
        let is_there = lineage.iter().try_fold(ROOT, |id, name| self.all[id].children.get(name).copied());
        if is_there.is_none() && self.all.len() + lineage.len() >= MAX_QUEUES {
            return Err(format!("namespace {namespace} gets no queue, since there are {MAX_QUEUES} already"));
        }
        let mut id = ROOT;
        for name in &lineage {
            id = self.tenant_child(id, name);
        }
        if self.tenants.children.contains_key(namespace) || self.all[id].is_parent {
            id = self.tenant_child(id, &OWN.into());
        }
        Ok(id)
    }

    /// A copy of the tree that also has the queues which the tenants with a quota get once they run something.
    pub fn tree_with_idle_tenants(&self) -> Table<QueueId, Queue> {
        let mut copy = Self { all: self.all.clone(), tenants: self.tenants.clone(), ..Self::default() };
        for namespace in self.tenants.quotas.keys() {
            let Ok(leaf) = copy.place_tenant(namespace) else { continue };
            if let Some(parent) = copy.all[leaf].parent.filter(|_| self.all.get(leaf).is_none()) {
                copy.all[parent].children.retain(|name, id| *id != leaf || **name != *OWN);
            }
        }
        copy.all
    }

    fn tenant_child(&mut self, parent: QueueId, name: &Text) -> QueueId {
        let id = self.child(parent, name, Origin::Dynamic);
        // A leaf of the file stays one, for the applications that the rules send there.
        let is_leaf = !self.all[parent].is_parent && self.all[parent].origin != Origin::Configured;
        let queue = &mut self.all[id];
        let is_new = queue.tenant.replace(name.clone()).is_none() || queue.origin == Origin::Draining;
        if queue.origin == Origin::Draining {
            queue.origin = Origin::Dynamic;
        }
        if is_leaf {
            self.all[parent].is_parent = true;
            self.inherit(parent);
        } else if is_new {
            self.inherit(id);
        }
        id
    }

    /// Divides the guarantees again after a change of the tree or of a quota. Returns whether any part changed.
    pub fn divide_guarantees(&mut self) -> bool {
        let has_changed = self.tenants.reduced.take().is_some_and(|old| old != *self.tenants.reduced());
        if has_changed {
            self.inherit(ROOT);
        }
        has_changed
    }

    /// Gives a namespace's queues the terms of its quotas. There are two of them while it moves.
    pub fn apply_quotas(&mut self, namespace: &Text) {
        self.divide_guarantees();
        let queues = self.all.iter().filter(|it| it.1.tenant.as_ref() == Some(namespace));
        for id in queues.map(|it| it.0).collect::<Vec<_>>() {
            self.inherit(id);
        }
    }
}
