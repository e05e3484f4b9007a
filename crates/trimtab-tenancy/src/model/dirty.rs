//! Applies a change to the model, and names the work that it may call for.
//!
//! A structural change dirties the subtree, and any other only a few keys, so cost does not grow with the cluster.

use std::sync::Arc;

use super::facts::{Bounds, Meta, Quota};
use super::objects::{GroupResource, Object, Place};
use super::{Change, Forest, Inherited, Model, Name, Node, Pairs, Wanted, pod_security};
use crate::api::{AnchorState, KeyValue};

/// One object, or small set of objects, that a plan decides about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
pub(crate) enum Key {
    Namespace(Name),
    Hierarchy(Name),
    /// By parent and child.
    #[display("{_0}/{_1}")]
    Anchor(Name, Name),
    /// The label that puts a namespace under the quota webhooks.
    QuotaLabel(Name),
    /// All our ResourceQuotas in a namespace.
    Quotas(Name),
    /// The status of a HierarchicalResourceQuota, by namespace and name.
    #[display("{_0}/{_1}")]
    Limit(Name, Name),
    /// By resource, namespace and name.
    #[display("{_0}/{_1}/{_2}")]
    Object(Arc<GroupResource>, Name, Name),
    #[display("{}", crate::api::names::CONFIG)]
    Config,
}

/// All of a namespace that its descendants, and the conditions of `config`, depend on.
#[derive(PartialEq)]
struct Shape {
    parent: Option<Name>,
    subnamespace: bool,
    declared: [Vec<KeyValue>; 2],
    external: Option<Inherited>,
    /// As stored, and without what was raised.
    pod_security: [Pairs; 2],
    restoring: bool,
    awaits_declaration: bool,
}

impl Model {
    fn shape(&self, name: &str) -> Option<Shape> {
        let node = self.forest.member(name)?;
        let meta = &node.namespace.as_ref()?.metadata;
        Some(Shape {
            pod_security: [pod_security::select(&meta.labels), pod_security::own(meta)],
            restoring: node.is_restoring() && !node.is_terminating(),
            awaits_declaration: self.forest.awaits_declaration(node),
            parent: node.parent.clone(),
            subnamespace: node.subnamespace_of().is_some(),
            declared: self.forest.declared(node).map(<[_]>::to_vec),
            external: node.is_external().then(|| self.forest.inherited(&[node])),
        })
    }

    fn bounds(&self, namespace: &str, name: &str) -> Option<Bounds> {
        Some(self.forest.get(namespace)?.limits.get(name)?.spec.clone())
    }

    pub fn apply(&mut self, change: Change, dirty: &mut Vec<Key>) {
        match change.clone() {
            Change::Namespace(name, _) => {
                // Its anchors come by another watch, which may have been ahead.
                let is_new = self.forest.namespace(&name).is_none();
                let was_restoring = self.forest.get(&name).is_some_and(Node::is_restoring);
                self.reshape(&name, change, dirty);
                let Some(node) = self.forest.get(&name) else { return };
                self.touch(node, dirty);
                let is_leaving = node.namespace.is_none() || node.is_terminating();
                if is_new || was_restoring || is_leaving || node.is_external() {
                    dirty.extend(node.anchors.keys().map(|child| Key::Anchor(name.clone(), child.clone())));
                }
            }
            Change::Hierarchy(name, _) => {
                self.reshape(&name, change, dirty);
                self.touch_unready_anchor(&name, dirty);
                dirty.push(Key::Hierarchy(name));
            }
            Change::Anchor(parent, child, _) => {
                self.reshape(&child, change, dirty);
                if self.forest.get(&parent).is_none_or(|node| node.anchors.len() <= 1) {
                    dirty.push(Key::Hierarchy(parent.clone()));
                }
                dirty.extend([Key::Hierarchy(child.clone()), Key::Anchor(parent, child), Key::Config]);
            }
            Change::Limit(namespace, name, _) => {
                let before = self.bounds(&namespace, &name);
                self.forest.put(change);
                if self.bounds(&namespace, &name) != before {
                    for node in self.forest.subtree(&namespace) {
                        dirty.push(Key::QuotaLabel(node.name.clone()));
                        self.touch_quotas(&node.name, dirty);
                    }
                }
                dirty.push(Key::Limit(namespace, name));
            }
            Change::Quota(namespace, name, _) => {
                // Usage changes with every pod, and no plan reads it.
                let terms = |forest: &Forest| {
                    let node = forest.get(&namespace)?;
                    let Quota { metadata, spec, status } =
                        &**node.quotas.get(&name).or(node.plain_quotas.get(&name))?;
                    Some((Meta { version: 0, ..metadata.clone() }, spec.clone(), status.hard.clone()))
                };
                let before = terms(&self.forest);
                self.forest.put(change);
                if terms(&self.forest) != before {
                    self.touch_quotas(&namespace, dirty);
                    self.touch_limits_above(&namespace, dirty);
                }
            }
        }
    }

    pub fn apply_object(
        &mut self,
        resource: &Arc<GroupResource>,
        [namespace, name]: [&Name; 2],
        object: Option<Object>,
        dirty: &mut Vec<Key>,
    ) {
        let Some(objects) = self.resources.get_mut(resource) else { return };
        let offer = |object: &Object| {
            object.is_source().then(|| (object.digest, object.role.clone(), object.terminating))
        };
        let offer_changed = objects.get(namespace, name).and_then(offer) != object.as_ref().and_then(offer);
        objects.put(namespace, name, object);
        let objects = &self.resources[resource];
        let affected = match self.forest.member(namespace) {
            Some(_) if offer_changed => self.forest.subtree(namespace),
            node => node.into_iter().collect(),
        };
        for node in affected {
            dirty.push(Key::Object(resource.clone(), node.name.clone(), name.clone()));
            self.touch_unready_anchor(&node.name, dirty);
            // A conflict between two sources is a condition of the lower one's namespace.
            let holds_source =
                node.name == *namespace || objects.get(&node.name, name).is_some_and(Object::is_source);
            if offer_changed && holds_source && node.parent.is_some() {
                dirty.push(Key::Hierarchy(node.name.clone()));
            }
        }
        dirty.push(Key::Config);
    }

    pub fn touch_all(&self, dirty: &mut Vec<Key>) {
        for node in self.forest.nodes() {
            self.touch(node, dirty);
            for (resource, objects) in &self.resources {
                let sources = objects.within(&node.name).filter(|(_, object)| object.is_source());
                dirty.extend(
                    sources.map(|(name, _)| Key::Object(resource.clone(), node.name.clone(), name.clone())),
                );
            }
        }
        dirty.push(Key::Config);
    }

    fn reshape(&mut self, name: &Name, change: Change, dirty: &mut Vec<Key>) {
        let before = self.shape(name);
        self.forest.put(change);
        let after = self.shape(name);
        if before == after {
            return;
        }
        for parent in [before, after].into_iter().filter_map(|shape| shape?.parent) {
            self.touch_limits_above(&parent, dirty);
            dirty.push(Key::Hierarchy(parent));
        }
        for node in self.forest.reach(name) {
            self.touch(node, dirty);
        }
        dirty.push(Key::Config);
    }

    /// Marks dirty all that depends on one namespace's position in its tree.
    fn touch(&self, node: &Node, dirty: &mut Vec<Key>) {
        let name = || node.name.clone();
        dirty.extend([
            Key::Namespace(name()),
            Key::Hierarchy(name()),
            Key::QuotaLabel(name()),
            Key::Quotas(name()),
        ]);
        dirty.extend(node.claimants.iter().map(|parent| Key::Anchor(parent.clone(), name())));
        dirty.extend(node.limits.keys().map(|limit| Key::Limit(name(), limit.clone())));
        let place = Place::new(&self.forest, &node.name);
        for (resource, objects) in &self.resources {
            let names = objects.names_at(&place).into_iter();
            dirty.extend(names.map(|object| Key::Object(resource.clone(), name(), object.clone())));
        }
    }

    fn touch_quotas(&self, namespace: &Name, dirty: &mut Vec<Key>) {
        dirty.push(Key::Quotas(namespace.clone()));
        self.touch_unready_anchor(namespace, dirty);
    }

    pub fn touch_limits(&self, dirty: &mut Vec<Key>) {
        for node in self.forest.nodes() {
            dirty.extend(node.limits.keys().map(|limit| Key::Limit(node.name.clone(), limit.clone())));
        }
    }

    pub fn touch_limits_above(&self, namespace: &str, dirty: &mut Vec<Key>) {
        let ancestry = self.forest.ancestry(namespace);
        let above = Wanted::limits(&ancestry).map(|limit| &limit.metadata);
        dirty.extend(above.map(|limit| Key::Limit(limit.namespace.clone(), limit.name.clone())));
    }

    fn touch_unready_anchor(&self, namespace: &str, dirty: &mut Vec<Key>) {
        let anchor = self.forest.get(namespace).and_then(|node| self.forest.anchor_of(node));
        if let Some(anchor) = anchor.filter(|anchor| anchor.status.state != Some(AnchorState::Ok)) {
            dirty.push(Key::Anchor(anchor.metadata.namespace.clone(), anchor.metadata.name.clone()));
        }
    }
}
