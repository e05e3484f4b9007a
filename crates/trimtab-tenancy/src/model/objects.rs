//! Sources and copies: what is remembered of each, and which source a namespace should get.
//!
//! The model keeps a digest of each object's content and never the content, which stays packed in the cache.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::BuildHasher;

use kube::api::{ApiResource, DynamicObject, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::delegation::inherited_role;
use super::facts::{LAST_APPLIED, Version};
use super::selector::Selector;
use super::{Forest, MetaKind, Name, Node, Pairs, Settings};
use crate::api::Mode;
use crate::api::names::{self, is_ours, label};

pub(crate) const RBAC: &str = "rbac.authorization.k8s.io";

#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, derive_more::Display,
)]
#[display("{resource}{}{group}", if group.is_empty() { "" } else { "." })]
#[serde(from = "String", into = "String")]
pub(crate) struct GroupResource {
    pub group: String,
    pub resource: String,
}

impl GroupResource {
    pub fn new(group: &str, resource: &str) -> Self {
        Self { group: group.into(), resource: resource.into() }
    }

    pub fn always_propagated() -> [Self; 2] {
        [Self::new(RBAC, "rolebindings"), Self::new(RBAC, "roles")]
    }
}

impl From<String> for GroupResource {
    fn from(name: String) -> Self {
        let (resource, group) = name.split_once('.').unwrap_or((&name, ""));
        Self::new(group, resource)
    }
}

impl From<GroupResource> for String {
    fn from(resource: GroupResource) -> Self {
        resource.to_string()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Object {
    pub version: Version,
    /// Equal for a source and its faithful copies.
    pub digest: u64,
    pub terminating: bool,
    pub role: Role,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Role {
    Source(Selector),
    Copy {
        from: Name,
        /// Whether it carries the label that names us as its manager, and no other tool's tracking key.
        marked: bool,
    },
}

impl Object {
    /// Stands for an object that cannot be read: like a terminating source, it is left alone.
    pub const UNREADABLE: Self =
        Self { version: 0, digest: 0, terminating: true, role: Role::Source(Selector::Nowhere) };

    pub fn of(settings: &Settings, resource: &GroupResource, object: &DynamicObject) -> Self {
        let role = match object.labels().get(label::INHERITED_FROM) {
            Some(from) => Role::Copy {
                from: from.as_str().into(),
                marked: object.labels().get(label::APP_MANAGED_BY).is_some_and(|by| by == names::GROUP)
                    && !is_tracked(settings, object),
            },
            None if is_never_copied(settings, resource, object) => Role::Source(Selector::Nowhere),
            None => Role::Source(Selector::of(object.annotations())),
        };
        let [labels, annotations] =
            MetaKind::BOTH.map(|kind| propagated_pairs(settings, kind, object).collect::<Vec<_>>());
        let content: BTreeMap<_, _> = content(object).collect();
        Self {
            version: object.metadata.resource_version.as_deref().and_then(|it| it.parse().ok()).unwrap_or(0),
            digest: settings.hasher.hash_one((labels, annotations, content)),
            terminating: object.metadata.deletion_timestamp.is_some(),
            role,
        }
    }

    pub fn is_source(&self) -> bool {
        matches!(self.role, Role::Source(_))
    }

    /// Whether it permanently blocks a copy of the same name in its namespace.
    pub fn blocks_copy(&self) -> bool {
        self.is_source() && !self.terminating
    }
}

fn is_never_copied(settings: &Settings, resource: &GroupResource, object: &DynamicObject) -> bool {
    let made_per_namespace = match (resource.group.as_str(), resource.resource.as_str()) {
        ("", "secrets") => {
            matches!(
                object.data["type"].as_str(),
                Some("kubernetes.io/service-account-token" | "helm.sh/release.v1")
            )
        }
        ("", "configmaps") => {
            matches!(object.metadata.name.as_deref(), Some("kube-root-ca.crt" | "istio-ca-root-cert"))
        }
        _ => false,
    };
    made_per_namespace
        || !object.finalizers().is_empty()
        || object.metadata.deletion_timestamp.is_some()
        || object.annotations().contains_key("openshift.io/description")
        || settings.no_propagation_labels.iter().any(|(key, value)| object.labels().get(key) == Some(value))
}

/// The top-level fields that a copy takes from its source.
pub(crate) fn content(object: &DynamicObject) -> impl Iterator<Item = (&String, &Value)> {
    let fields = object.data.as_object().into_iter().flatten();
    let is_binding = object.types.as_ref().is_none_or(|it| it.api_version.starts_with(RBAC));
    fields.filter(|(field, _)| !["apiVersion", "kind", "metadata", "status"].contains(&field.as_str())).map(
        move |(field, value)| {
            (field, if is_binding && field == "roleRef" { inherited_role(value) } else { value })
        },
    )
}

/// Whether deployment tools find their objects by this key. They would prune or rewrite a copy that had it.
fn is_tracking_key(key: &str) -> bool {
    const KEYS: [&str; 4] = [
        "app.kubernetes.io/instance",
        "applyset.kubernetes.io/part-of",
        "config.k8s.io/owning-inventory",
        LAST_APPLIED,
    ];
    const PREFIXES: [&str; 5] = [
        "argocd.argoproj.io",
        "helm.toolkit.fluxcd.io",
        "kapp.k14s.io",
        "kustomize.toolkit.fluxcd.io",
        "meta.helm.sh",
    ];
    KEYS.contains(&key) || key.split_once('/').is_some_and(|(prefix, _)| PREFIXES.contains(&prefix))
}

fn is_tracked(settings: &Settings, copy: &DynamicObject) -> bool {
    MetaKind::BOTH.into_iter().any(|kind| {
        let mut keys = kind.pick(copy.labels(), copy.annotations()).keys();
        keys.any(|key| is_tracking_key(key) && follows_source(settings, kind, key))
    })
}

/// Whether a copy may hold this key only if it takes it from its source.
pub(crate) fn follows_source(settings: &Settings, kind: MetaKind, key: &str) -> bool {
    let withheld = kind.pick(&settings.unpropagated_labels, &settings.unpropagated_annotations);
    !(is_ours(key) || withheld.contains(key) || (kind == MetaKind::Label && key == label::APP_MANAGED_BY))
}

pub(crate) fn propagated_pairs<'a>(
    settings: &'a Settings,
    kind: MetaKind,
    object: &'a DynamicObject,
) -> impl Iterator<Item = (&'a String, &'a String)> {
    kind.pick(object.labels(), object.annotations())
        .iter()
        .filter(move |(key, _)| follows_source(settings, kind, key) && !is_tracking_key(key))
}

/// How far the watch of a resource has come.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Watch {
    #[default]
    Loading,
    Loaded,
    /// It has never been listed, for this reason.
    Failing(String),
}

pub(crate) struct Objects {
    pub kind: ApiResource,
    pub mode: Mode,
    pub watch: Watch,
    /// The error of a loaded watch. It stays `Loaded`, so that propagation resumes as soon as it recovers.
    pub outage: Option<String>,
    by_namespace: HashMap<Name, BTreeMap<Name, Object>>,
}

impl Objects {
    pub fn new(kind: ApiResource, mode: Mode) -> Self {
        Self { kind, mode, watch: Watch::Loading, outage: None, by_namespace: HashMap::new() }
    }

    /// Whether the objects are all known, and are being acted on.
    pub fn is_active(&self) -> bool {
        self.watch == Watch::Loaded && self.mode != Mode::Ignore
    }

    /// Whether an object that is not here can be taken not to exist.
    pub fn is_current(&self) -> bool {
        self.watch == Watch::Loaded && self.outage.is_none()
    }

    /// Records or clears the error of a loaded watch, and returns whether that changed.
    pub fn note_outage(&mut self, cause: impl FnOnce() -> Option<String>) -> bool {
        let outage = if self.watch == Watch::Loaded { cause() } else { None };
        let changed = self.outage != outage;
        self.outage = outage;
        changed
    }

    pub fn failure(&self) -> Option<&str> {
        match &self.watch {
            Watch::Failing(cause) => Some(cause.as_str()),
            Watch::Loading | Watch::Loaded => self.outage.as_deref(),
        }
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<&Object> {
        self.by_namespace.get(namespace)?.get(name)
    }

    pub fn within(&self, namespace: &str) -> impl Iterator<Item = (&Name, &Object)> {
        self.by_namespace.get(namespace).into_iter().flatten()
    }

    pub fn put(&mut self, namespace: &Name, name: &Name, object: Option<Object>) {
        let objects = self.by_namespace.entry(namespace.clone()).or_default();
        super::forest::set(objects, name.clone(), object);
        if objects.is_empty() {
            self.by_namespace.remove(namespace);
        }
    }

    /// The names of the copies that a namespace has or may need.
    pub fn names_at(&self, place: &Place) -> BTreeSet<&Name> {
        let levels = place.ancestry.iter().enumerate();
        let relevant = levels.flat_map(|(depth, node)| {
            self.within(&node.name).filter(move |(_, object)| object.is_source() == (depth > 0))
        });
        relevant.map(|(name, _)| name).collect()
    }

    /// The highest source of this name that chooses `place` in `mode`, and its namespace.
    pub fn winner<'a>(&self, mode: Mode, place: &Place<'a>, name: &str) -> Option<(&'a Name, &Object)> {
        place.ancestry.iter().skip(1).rev().find_map(|node| {
            let source = self.get(&node.name, name).filter(|source| place.is_chosen_by(source, mode))?;
            Some((&node.name, source))
        })
    }

    /// The namespace of the source that is not copied to `place`, because that has its own object of the name.
    pub fn conflict<'a>(&self, mode: Mode, place: &Place<'a>, name: &str) -> Option<&'a Name> {
        self.get(&place.ancestry.first()?.name, name).filter(|own| own.blocks_copy())?;
        Some(self.winner(mode, place, name)?.0)
    }

    /// Each name that has such a conflict, and that namespace.
    pub fn conflicts<'a>(&'a self, mode: Mode, place: &Place<'a>) -> Vec<(&'a Name, &'a Name)> {
        let own = place.ancestry.first().into_iter().flat_map(|node| self.within(&node.name));
        own.filter_map(|(name, _)| Some((name, self.conflict(mode, place, name)?))).collect()
    }
}

/// A namespace as a destination of copies.
pub(crate) struct Place<'a> {
    forest: &'a Forest,
    pub ancestry: Vec<&'a Node>,
    /// Most sources have no selector, so most plans never need these.
    labels: OnceCell<Pairs>,
}

impl<'a> Place<'a> {
    pub fn new(forest: &'a Forest, namespace: &str) -> Self {
        Self { forest, ancestry: forest.ancestry(namespace), labels: OnceCell::new() }
    }

    /// The namespace, unless it is halted.
    pub fn open(&self) -> Option<&'a Node> {
        let halted = self.forest.deleting_crd || self.forest.halt(&self.ancestry).is_some();
        self.ancestry.first().copied().filter(|_| !halted)
    }

    pub fn is_chosen_by(&self, object: &Object, mode: Mode) -> bool {
        let labels = || self.labels.get_or_init(|| self.forest.settled_labels(&self.ancestry));
        let Role::Source(selector) = &object.role else { return false };
        mode.copies() && selector.selects(mode == Mode::Propagate, labels)
    }
}
