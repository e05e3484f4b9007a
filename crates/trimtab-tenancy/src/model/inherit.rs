//! The labels and annotations that a namespace gets from its place in a tree.

use super::facts::Meta;
use super::{Forest, Node, Pairs, Settings};
use crate::api::KeyValue;
use crate::api::names::label;
use trimtab::names::{is_label_key, is_label_value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MetaKind {
    Label,
    Annotation,
}

impl MetaKind {
    pub const BOTH: [Self; 2] = [Self::Label, Self::Annotation];

    /// The name of the field, in metadata and in a spec.
    pub fn field(self) -> &'static str {
        self.pick("labels", "annotations")
    }

    pub fn pick<T>(self, labels: T, annotations: T) -> T {
        match self {
            Self::Label => labels,
            Self::Annotation => annotations,
        }
    }

    pub fn of(self, meta: &Meta) -> &Pairs {
        self.pick(&meta.labels, &meta.annotations)
    }
}

impl Settings {
    /// Why a namespace may not declare this pair.
    pub fn objection(&self, kind: MetaKind, pair: &KeyValue) -> Option<&'static str> {
        if !is_label_key(&pair.key) {
            Some("the key is not a qualified name")
        } else if !self.manages_key(kind, &pair.key) {
            Some(kind.pick(
                "the key matches no --managed-namespace-label",
                "the key matches no --managed-namespace-annotation",
            ))
        } else if kind == MetaKind::Label && !is_label_value(&pair.value) {
            Some("the value is not a label value")
        } else {
            None
        }
    }

    /// Whether a namespace holds this key only if it inherits it.
    pub fn owns_key(&self, kind: MetaKind, key: &str) -> bool {
        (kind == MetaKind::Label && key.ends_with(label::TREE_DEPTH_SUFFIX)) || self.manages_key(kind, key)
    }
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Inherited {
    pub labels: Pairs,
    pub annotations: Pairs,
}

impl Inherited {
    /// The start of every managed namespace's labels.
    pub fn included() -> Self {
        Self { labels: [(label::INCLUDED.into(), "true".into())].into(), annotations: Pairs::new() }
    }

    /// A new namespace that holds these.
    pub fn manifest(&self, name: &str) -> serde_json::Value {
        serde_json::json!({"metadata": {"name": name, "labels": self.labels, "annotations": self.annotations}})
    }

    /// Adds what the namespace `name`, at `depth` above, declares. Later calls win.
    pub fn declare(&mut self, settings: &Settings, name: &str, depth: usize, lists: [&[KeyValue]; 2]) {
        self.labels.insert(label::tree_depth(name), depth.to_string());
        for (kind, list) in MetaKind::BOTH.into_iter().zip(lists) {
            let legal = list.iter().filter(|pair| settings.objection(kind, pair).is_none());
            kind.pick(&mut self.labels, &mut self.annotations)
                .extend(legal.map(|pair| (pair.key.clone(), pair.value.clone())));
        }
    }

    /// Adds what `ancestry` hands down to a namespace `distance` below its first.
    pub fn inherit(&mut self, forest: &Forest, ancestry: &[&Node], distance: usize) {
        for (depth, node) in (distance..).zip(ancestry) {
            match node.namespace.as_ref().filter(|_| node.is_external()) {
                Some(namespace) => self.trust(&forest.settings, &namespace.metadata, depth),
                None => self.declare(&forest.settings, &node.name, depth, forest.declared(node)),
            }
        }
    }

    fn trust(&mut self, settings: &Settings, external: &Meta, depth: usize) {
        for kind in MetaKind::BOTH {
            for (key, value) in kind.of(external).iter().filter(|(key, _)| settings.owns_key(kind, key)) {
                let value = match value.parse::<usize>() {
                    Ok(own) if key.ends_with(label::TREE_DEPTH_SUFFIX) => {
                        own.saturating_add(depth).to_string()
                    }
                    _ => value.clone(),
                };
                kind.pick(&mut self.labels, &mut self.annotations).insert(key.clone(), value);
            }
        }
        self.labels.insert(label::tree_depth(&external.name), depth.to_string());
    }
}

impl Forest {
    /// The labels and the annotations that a namespace declares.
    pub fn declared<'a>(&'a self, node: &'a Node) -> [&'a [KeyValue]; 2] {
        match (self.anchor_of(node), &node.hierarchy) {
            (Some(anchor), _) => [&anchor.spec.labels, &anchor.spec.annotations],
            (None, Some(hierarchy)) => [&hierarchy.spec.labels, &hierarchy.spec.annotations],
            (None, None) => [&[], &[]],
        }
    }

    /// What the first of `ancestry` should hold.
    pub fn inherited(&self, ancestry: &[&Node]) -> Inherited {
        let mut inherited = Inherited::included();
        inherited.inherit(self, ancestry, 0);
        let restored =
            ancestry.first().and_then(|node| node.namespace.as_ref()).filter(|it| it.is_restoring());
        let Some(restored) = restored else { return inherited };
        // It keeps the managed keys that it came with until all that could declare them has been restored.
        let complete = self.restored_part(ancestry);
        if complete.len() < ancestry.len() {
            for kind in MetaKind::BOTH {
                let held = kind
                    .of(&restored.metadata)
                    .iter()
                    .filter(|(key, _)| self.settings.manages_key(kind, key));
                kind.pick(&mut inherited.labels, &mut inherited.annotations)
                    .extend(held.map(|(key, value)| (key.clone(), value.clone())));
            }
            inherited.inherit(self, complete, ancestry.len() - complete.len());
        }
        inherited
    }

    /// All labels of the first of `ancestry`, as they will be once written. Selectors are judged against
    /// these, so that no copy comes and goes while the labels catch up.
    pub fn settled_labels(&self, ancestry: &[&Node]) -> Pairs {
        let stored = ancestry.first().and_then(|node| node.namespace.as_ref());
        let own = stored.into_iter().flat_map(|namespace| &namespace.metadata.labels);
        let own = own.filter(|(key, _)| {
            !self.settings.owns_key(MetaKind::Label, key) && *key != label::QUOTA_ENFORCED
        });
        let mut labels: Pairs = own
            .map(|(key, value)| (key.clone(), value.clone()))
            .chain(self.inherited(ancestry).labels)
            .collect();
        self.pod_security(ancestry).apply_to(&mut labels, &mut Pairs::new());
        labels
    }
}
