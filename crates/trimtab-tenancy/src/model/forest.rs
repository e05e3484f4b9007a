//! The namespaces and their links: who is whose parent, and where a walk upwards must stop.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::device_classes::DeviceClasses;
use super::facts::{Anchor, Hierarchy, Limit, Namespace, Quota, Version};
use super::{Name, Settings};

/// An object's new state, or with `None` its deletion. The names are its namespace and its own.
#[derive(Clone, Debug)]
pub(crate) enum Change {
    Namespace(Name, Option<Arc<Namespace>>),
    Hierarchy(Name, Option<Arc<Hierarchy>>),
    Anchor(Name, Name, Option<Arc<Anchor>>),
    Limit(Name, Name, Option<Arc<Limit>>),
    Quota(Name, Name, Option<Arc<Quota>>),
}

/// How far one watch has come.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Progress {
    /// Every change up to this version has been applied.
    pub reached: Version,
    /// The newest version of an object. Unlike that of a bookmark, every replica's watch is sent it at once.
    pub latest: Version,
}

impl Progress {
    /// Returns whether the version changed. It decreases when etcd is restored.
    pub fn reach(&mut self, version: Version) -> bool {
        self.latest = self.latest.min(version);
        std::mem::replace(&mut self.reached, version) != version
    }

    pub fn note(&mut self, version: Option<Version>) {
        self.latest = self.latest.max(version.unwrap_or(0));
    }
}

/// The watches that tell which limits apply to a namespace.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Position {
    pub namespaces: Progress,
    pub hierarchies: Progress,
    pub limits: Progress,
}

/// Everything known under one namespace name. The namespace itself need not exist.
#[derive(Debug, Default)]
pub(crate) struct Node {
    pub name: Name,
    pub managed: bool,
    pub namespace: Option<Arc<Namespace>>,
    pub hierarchy: Option<Arc<Hierarchy>>,
    pub anchors: BTreeMap<Name, Arc<Anchor>>,
    pub limits: BTreeMap<Name, Arc<Limit>>,
    /// The ResourceQuotas that stand for those limits, and all others.
    pub quotas: BTreeMap<Name, Arc<Quota>>,
    pub plain_quotas: BTreeMap<Name, Arc<Quota>>,
    /// The parent in force, which may be missing, unmanaged or part of a cycle.
    pub parent: Option<Name>,
    pub children: BTreeSet<Name>,
    /// The namespaces that hold an anchor of this name.
    pub claimants: BTreeSet<Name>,
}

impl Node {
    /// Whether the namespace exists and is managed.
    pub fn is_member(&self) -> bool {
        self.managed && self.namespace.is_some()
    }

    pub fn is_terminating(&self) -> bool {
        self.namespace.as_ref().is_some_and(|namespace| namespace.metadata.terminating)
    }

    /// Whether it is a terminating subnamespace, or parent of some. Its tenants keep their permissions until the
    /// rest of its content is gone, since they may have finalizers to clear.
    pub fn keeps_rbac(&self) -> bool {
        self.is_terminating() && (self.subnamespace_of().is_some() || !self.anchors.is_empty())
    }

    pub fn is_external(&self) -> bool {
        self.namespace.as_ref().is_some_and(|namespace| namespace.external_manager().is_some())
    }

    /// Whether the quota webhooks select it.
    pub fn is_under_webhook(&self) -> bool {
        self.namespace.as_ref().is_some_and(|namespace| namespace.quota_label().is_some())
    }

    pub fn subnamespace_of(&self) -> Option<&str> {
        self.namespace.as_ref()?.subnamespace_of().filter(|_| self.managed && !self.is_external())
    }

    fn declared_parent(&self) -> Option<&str> {
        let in_spec = self.hierarchy.as_ref().map(|hierarchy| hierarchy.spec.parent.as_str());
        let parent = self.subnamespace_of().or(in_spec)?;
        (self.is_member() && !self.is_external() && !parent.is_empty()).then_some(parent)
    }

    fn is_vacant(&self) -> bool {
        self.namespace.is_none()
            && self.hierarchy.is_none()
            && self.anchors.is_empty()
            && self.limits.is_empty()
            && self.quotas.is_empty()
            && self.plain_quotas.is_empty()
            && self.children.is_empty()
            && self.claimants.is_empty()
    }
}

/// Why a walk upwards stops at a namespace that names a parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Halt {
    ParentMissing,
    IllegalParent,
    InCycle,
}

#[derive(Default)]
pub(crate) struct Forest {
    pub settings: Arc<Settings>,
    pub position: Position,
    /// The CRD of `hierarchy` objects is going or gone, so their absence says nothing about the trees.
    pub deleting_crd: bool,
    /// For each resource name, how many limits name it.
    pub limited: BTreeMap<String, usize>,
    pub classes: DeviceClasses,
    /// Counts the changes to the limits, and to the classes that count against them.
    pub limited_changes: u64,
    nodes: HashMap<Name, Node>,
    externals: BTreeSet<Name>,
    restoring: BTreeSet<Name>,
}

impl Forest {
    pub fn new(settings: Arc<Settings>) -> Self {
        Self { settings, ..Self::default() }
    }

    pub fn get(&self, name: &str) -> Option<&Node> {
        self.nodes.get(name)
    }

    /// The namespace, if it exists and is managed.
    pub fn member(&self, name: &str) -> Option<&Node> {
        self.get(name).filter(|node| node.is_member())
    }

    pub fn namespace(&self, name: &str) -> Option<&Arc<Namespace>> {
        self.get(name)?.namespace.as_ref()
    }

    pub fn hierarchy(&self, name: &str) -> Option<&Arc<Hierarchy>> {
        self.get(name)?.hierarchy.as_ref()
    }

    pub fn anchor(&self, parent: &str, child: &str) -> Option<&Arc<Anchor>> {
        self.get(parent)?.anchors.get(child)
    }

    pub fn quota(&self, namespace: &str, name: &str) -> Option<&Arc<Quota>> {
        self.get(namespace)?.quotas.get(name)
    }

    pub fn parent(&self, name: &str) -> Option<&Name> {
        self.get(name)?.parent.as_ref()
    }

    pub fn anchor_of(&self, node: &Node) -> Option<&Arc<Anchor>> {
        self.anchor(node.subnamespace_of()?, &node.name)
    }

    /// The namespaces that another system places.
    pub fn externals(&self) -> impl Iterator<Item = &Arc<Namespace>> {
        self.externals.iter().filter_map(|name| self.namespace(name))
    }

    /// Whether the rest of some backup is waited for.
    pub fn is_restoring(&self) -> bool {
        !self.restoring.is_empty()
    }

    /// In no particular order.
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.values()
    }

    /// A member and its ancestors, nearest first, up to the root or the first halted one. Else empty.
    pub fn ancestry(&self, name: &str) -> Vec<&Node> {
        let mut chain: Vec<&Node> = Vec::new();
        let mut next = self.member(name);
        while let Some(node) = next {
            if let Some(first_in_cycle) = chain.iter().position(|&seen| std::ptr::eq(seen, node)) {
                chain.truncate(first_in_cycle + 1);
                break;
            }
            chain.push(node);
            next = node.parent.as_ref().and_then(|parent| self.member(parent));
        }
        chain
    }

    /// The namespace that halts an [`ancestry`](Self::ancestry), which is its last, and why.
    pub fn halt<'a>(&self, ancestry: &[&'a Node]) -> Option<(&'a Node, Halt)> {
        let top = *ancestry.last()?;
        let parent = top.parent.as_ref()?;
        let why = match self.get(parent) {
            _ if !self.settings.manages(parent) => Halt::IllegalParent,
            Some(parent) if parent.is_member() => Halt::InCycle,
            _ => Halt::ParentMissing,
        };
        Some((top, why))
    }

    /// The members whose ancestry includes `name`, parents before children.
    pub fn subtree(&self, name: &str) -> Vec<&Node> {
        let Some(root) = self.member(name) else { return Vec::new() };
        let in_cycle = |node: &Node| {
            let halt = self.halt(&self.ancestry(&node.name));
            halt.is_some_and(|(top, why)| why == Halt::InCycle && top.name == node.name)
        };
        let root_in_cycle = in_cycle(root);
        self.walk_down(root, |child| {
            !(root_in_cycle && child.parent.as_ref() == Some(&root.name) && in_cycle(child))
        })
    }

    /// `name` and all that lead up to it, through cycles and whether or not it exists.
    pub fn reach(&self, name: &str) -> Vec<&Node> {
        self.get(name).map_or_else(Vec::new, |root| self.walk_down(root, |child| child.name != root.name))
    }

    fn walk_down<'a>(&'a self, root: &'a Node, enter: impl Fn(&Node) -> bool) -> Vec<&'a Node> {
        let mut found = vec![root];
        let mut next = 0;
        while let Some(&node) = found.get(next) {
            found.extend(
                node.children.iter().filter_map(|child| self.get(child)).filter(|child| enter(child)),
            );
            next += 1;
        }
        found
    }

    pub fn allows_cascading(&self, name: &str) -> bool {
        let allows =
            |node: &&Node| node.hierarchy.as_ref().is_some_and(|it| it.spec.allow_cascading_deletion);
        self.ancestry(name).iter().any(allows)
    }

    /// The part of the forest that decides what `name`'s subtree inherits, as it would be after `change`.
    pub fn what_if(&self, name: &str, new_parent: Option<&str>, change: Change) -> Self {
        let mut excerpt = Self::new(self.settings.clone());
        let above = [Some(name), new_parent].into_iter().flatten().flat_map(|name| self.ancestry(name));
        let mut seen = HashSet::new();
        for node in above.chain(self.reach(name)).filter(|node| seen.insert(&node.name)) {
            let name = || node.name.clone();
            excerpt.put(Change::Namespace(name(), node.namespace.clone()));
            excerpt.put(Change::Hierarchy(name(), node.hierarchy.clone()));
            if let Some(anchor) = self.anchor_of(node) {
                excerpt.put(Change::Anchor(anchor.metadata.namespace.clone(), name(), Some(anchor.clone())));
            }
            for (limit_name, limit) in &node.limits {
                excerpt.put(Change::Limit(name(), limit_name.clone(), Some(limit.clone())));
            }
        }
        excerpt.put(change);
        excerpt
    }

    pub fn put(&mut self, change: Change) {
        match change {
            Change::Namespace(name, new) => {
                self.position.namespaces.note(new.as_ref().map(|it| it.metadata.version));
                let is_external = new.as_ref().is_some_and(|it| it.external_manager().is_some());
                mark(&mut self.externals, &name, is_external);
                let is_restoring =
                    new.as_ref().is_some_and(|it| it.is_restoring() && !it.metadata.terminating);
                mark(&mut self.restoring, &name, is_restoring);
                self.edit(&name, |node| node.namespace = new);
            }
            Change::Hierarchy(name, new) => {
                self.position.hierarchies.note(new.as_ref().map(|it| it.metadata.version));
                self.edit(&name, |node| node.hierarchy = new);
            }
            Change::Anchor(parent, child, new) => {
                self.edit(&child, |node| mark(&mut node.claimants, &parent, new.is_some()));
                self.edit(&parent, |node| set(&mut node.anchors, child, new));
            }
            Change::Limit(namespace, name, new) => {
                self.position.limits.note(new.as_ref().map(|it| it.metadata.version));
                let old = self.get(&namespace).and_then(|node| node.limits.get(&name)).cloned();
                for resource in new.iter().flat_map(|limit| limit.spec.hard.keys()) {
                    *self.limited.entry(resource.clone()).or_default() += 1;
                }
                for resource in old.iter().flat_map(|limit| limit.spec.hard.keys()) {
                    let count = self.limited.get(resource).map(|count| count - 1).filter(|&count| count > 0);
                    set(&mut self.limited, resource.clone(), count);
                }
                self.limited_changes += 1;
                self.edit(&namespace, |node| set(&mut node.limits, name, new));
            }
            Change::Quota(namespace, name, new) => {
                self.edit(&namespace, |node| {
                    set(&mut node.quotas, name.clone(), new.clone().filter(|it| it.stands_for_limits()));
                    set(&mut node.plain_quotas, name, new.filter(|it| !it.stands_for_limits()));
                });
            }
        }
    }

    /// Changes one node, keeps its link with its parent true, and drops nodes that hold nothing.
    fn edit(&mut self, name: &Name, change: impl FnOnce(&mut Node)) {
        let fresh = || Node { name: name.clone(), managed: self.settings.manages(name), ..Node::default() };
        let node = self.nodes.entry(name.clone()).or_insert_with(fresh);
        change(node);
        if node.declared_parent() != node.parent.as_deref() {
            let new = node.declared_parent().map(Name::from);
            let old = std::mem::replace(&mut node.parent, new.clone());
            self.link(old, name, false);
            self.link(new, name, true);
        }
        if self.get(name).is_some_and(Node::is_vacant) {
            self.nodes.remove(name);
        }
    }

    fn link(&mut self, parent: Option<Name>, child: &Name, linked: bool) {
        if let Some(parent) = parent {
            self.edit(&parent, |node| mark(&mut node.children, child, linked));
        }
    }
}

pub(super) fn set<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}

fn mark(names: &mut BTreeSet<Name>, name: &Name, present: bool) {
    if present {
        names.insert(name.clone());
    } else {
        names.remove(name);
    }
}
