//! The labels and annotations that mutating admission sets on a namespace.

use jiff::Timestamp;

use super::namespace::new_parent;
use crate::api::names::{annotation, label};
use crate::model::facts::{Meta, Namespace};
use crate::model::gaps::FROM_CREATION;
use crate::model::pod_security::{self, Policy};
use crate::model::{Forest, MetaKind, Pairs, Wanted};
use crate::quota::label::value_for;

/// Sets a namespace's managed metadata. `is_replacement` if it was written without reading `old`.
pub(crate) fn label(
    forest: &Forest,
    old: Option<&Namespace>,
    new: &mut Namespace,
    is_replacement: bool,
    now: Timestamp,
) {
    let name = new.metadata.name.clone();
    // A name that is yet to be generated cannot be judged; the controller labels that namespace.
    let managed = !name.is_empty() && forest.settings.manages(&name);
    // Every managed namespace has this label, so it distinguishes a backup from a plain manifest.
    let own_depth = label::tree_depth(&name);
    let has_depth = |namespace: &Namespace| namespace.metadata.labels.contains_key(&own_depth);
    let replaced = old.filter(|old| managed && (is_replacement || (has_depth(old) && !has_depth(new))));
    let is_restored = managed && old.is_none() && has_depth(new);
    if let Some(old) = replaced {
        keep_ours(forest, &old.metadata, &mut new.metadata);
    }

    let to = new_parent(forest, old, new);
    let joins_limits = to.is_some_and(|to| Wanted::are_any(&forest.ancestry(to)));
    let edited = old.filter(|_| replaced.is_none() && to.is_none());
    let Meta { labels, annotations, .. } = &mut new.metadata;
    if old.is_none() {
        labels.retain(|key, _| !key.ends_with(label::TREE_DEPTH_SUFFIX));
        labels.extend(managed.then(|| (own_depth.clone(), "0".into())));
    }
    if managed {
        labels.entry(label::INCLUDED.into()).or_insert_with(|| "true".into());
    }
    // Only we set these. A manifest that lacks them, or a backup that has them, changes nothing.
    let [old_labels, old_annotations] = MetaKind::BOTH.map(|kind| old.map(|it| kind.of(&it.metadata)));
    carry_over(label::QUOTA_ENFORCED, old_labels, labels);
    carry_over(annotation::PENDING_MOVE, old_annotations, annotations);
    if old.is_some() {
        carry_over(annotation::POD_SECURITY, old_annotations, annotations);
    }
    if is_restored {
        annotations.insert(annotation::RESTORING.into(), format!("{now:.0}"));
    } else if annotations.contains_key(annotation::RESTORING) {
        carry_over(annotation::RESTORING, old_annotations, annotations);
    }
    // If a generated name turns out not to be managed, the controller takes the label off.
    if managed || name.is_empty() {
        if joins_limits {
            labels.insert(label::QUOTA_ENFORCED.into(), old.map_or_else(|| FROM_CREATION.into(), value_for));
        }
        raise_pod_security(forest, edited, new);
    }
}

fn carry_over(key: &str, old: Option<&Pairs>, new: &mut Pairs) {
    new.remove(key);
    new.extend(old.and_then(|it| it.get(key)).map(|value| (key.into(), value.clone())));
}

/// Puts back what a namespace has from its place in a tree.
fn keep_ours(forest: &Forest, old: &Meta, new: &mut Meta) {
    new.labels.retain(|key, _| !key.ends_with(label::TREE_DEPTH_SUFFIX));
    for kind in MetaKind::BOTH {
        let is_ours = |key: &str| {
            forest.settings.owns_key(kind, key)
                || [annotation::SUBNAMESPACE_OF, annotation::RESTORING].contains(&key)
        };
        let pairs = kind.pick(&mut new.labels, &mut new.annotations);
        for (key, value) in kind.of(old).iter().filter(|(key, _)| is_ours(key)) {
            pairs.entry(key.clone()).or_insert_with(|| value.clone());
        }
    }
}

/// A laxer value that is put on the `edited` namespace is left for validation to refuse, which tells the sender.
fn raise_pod_security(forest: &Forest, edited: Option<&Namespace>, new: &mut Namespace) {
    let parent = new.subnamespace_of().filter(|_| new.external_manager().is_none());
    let above = parent.map(|parent| forest.ancestry(parent)).unwrap_or_default();
    if above.is_empty() {
        return;
    }
    let Meta { labels, .. } = &new.metadata;
    let floor = forest.pod_security(&above).labels;
    let policy = Policy::under(&forest.settings, pod_security::own(&new.metadata), &floor);
    let is_overruled = |old: &Namespace, key: &str| {
        let value = labels.get(key);
        value.is_some() && value != old.metadata.labels.get(key) && value != policy.labels.get(key)
    };
    if !edited.is_some_and(|old| pod_security::keys().any(|key| is_overruled(old, key))) {
        policy.apply_to(&mut new.metadata.labels, &mut new.metadata.annotations);
    }
}
