//! The rules for namespaces.

use std::sync::Arc;

use super::moves::{self, Permit};
use super::{MAX_PAIRS, Write, check_conflicts, hierarchy};
use crate::admission::refusal::{Refusal, Subject};
use crate::api::names::label;
use crate::model::facts::Namespace;
use crate::model::{Change, Forest, MetaKind, Model, Wanted, pod_security};
use crate::quota::label::value_for;

/// The parent to which a new or changed annotation moves the namespace.
pub(crate) fn new_parent<'a>(
    forest: &Forest,
    old: Option<&Namespace>,
    new: &'a Namespace,
) -> Option<&'a str> {
    let is_there = |to, old: &Namespace| {
        old.subnamespace_of() == Some(to) || forest.parent(&old.metadata.name).is_some_and(|now| **now == *to)
    };
    new.subnamespace_of().filter(|&to| !old.is_some_and(|old| is_there(to, old)))
}

/// Gives a permit if the write is a move.
pub(crate) fn judge(model: &Model, write: &Write<Namespace>) -> Result<Option<Permit>, Refusal> {
    let forest = &model.forest;
    let name = &write.latest().metadata.name;
    let subject = Subject("namespaces", name);
    let (old, Some(new)) = (write.before(), write.after()) else {
        return check_deletion(forest, write.latest(), subject).map(|()| None);
    };
    let label_before = |key| old.and_then(|old| old.metadata.label(key));

    let managed = forest.settings.manages(name);
    match new.metadata.label(label::INCLUDED) {
        value if value == label_before(label::INCLUDED) => {}
        Some(_) if !managed => {
            return Err(subject.forbidden(format_args!(
                "it is not managed, so it cannot have the label {}",
                label::INCLUDED
            )));
        }
        value if managed && value != Some("true") && (value.is_some() || old.is_some()) => {
            return Err(subject.forbidden(format_args!(
                "the label {} stays \"true\" on a managed namespace",
                label::INCLUDED
            )));
        }
        _ => {}
    }
    if !managed {
        return Ok(None);
    }
    let own_depth =
        |key: &str| old.is_none() && key == label::tree_depth(name) && new.metadata.label(key) == Some("0");
    let mut keys = new.metadata.labels.keys().chain(old.iter().flat_map(|old| old.metadata.labels.keys()));
    let is_changed = |key: &&String| new.metadata.label(key) != old.and_then(|old| old.metadata.label(key));
    if let Some(key) =
        keys.find(|key| key.ends_with(label::TREE_DEPTH_SUFFIX) && is_changed(key) && !own_depth(key))
    {
        return Err(subject
            .forbidden(format_args!("the tree label {key:?} follows the hierarchy, and cannot be edited")));
    }

    let parent = forest.parent(name).filter(|_| old.is_some()).map(|parent| &**parent);
    let to = new_parent(forest, old, new);
    if let Some(parent) = to.or(parent).filter(|_| new.external_manager().is_some()) {
        return Err(subject.forbidden(format_args!(
            "it is a child of {parent:?}, so it cannot be managed by another system"
        )));
    }
    match old {
        None => check_name_is_free(forest, name, subject)?,
        Some(old) => check_update(forest, old, new, to.is_some(), subject)?,
    }
    check_pod_security(forest, old, new, subject)?;
    check_handed_down(forest, old, new, subject)?;

    let change = Change::Namespace(name.clone(), Some(Arc::new(new.clone())));
    let Some(to) = to else {
        if old.is_some_and(|old| old.metadata.labels != new.metadata.labels) {
            check_conflicts(model, &forest.what_if(name, None, change), name, subject)?;
        }
        return Ok(None);
    };
    if !forest.settings.manages(to) {
        return Err(
            subject.forbidden(format_args!("namespace {to:?} is not managed, so it cannot be a parent"))
        );
    }
    if old.is_some() {
        let node = forest.member(name).ok_or_else(|| Refusal::not_known_yet(name))?;
        moves::check_movable(forest, node, Some(to), subject)?;
    } else if forest.member(to).is_none() {
        // A backup may restore a child before its parent.
        return Ok(Some(Permit { admin_of: vec![(to.into(), "the new parent")], ..Permit::default() }));
    }
    let mut permit = moves::judge(model, name, Some(to), change, subject)?;
    check_marked(forest, new, to)?;
    if old.is_none() && forest.get(name).is_none_or(|node| node.children.is_empty()) {
        // It holds nothing yet, so its tree has nothing to wait for.
        permit = Permit { admin_of: permit.admin_of, ..Permit::default() };
    }
    // This very request labels the namespace itself, and would conflict with a write of ours.
    permit.hold.retain(|held| held != name);
    Ok(Some(permit))
}

/// An external namespace hands down the managed keys that it holds.
fn check_handed_down(
    forest: &Forest,
    old: Option<&Namespace>,
    new: &Namespace,
    subject: Subject,
) -> Result<(), Refusal> {
    for kind in MetaKind::BOTH {
        let count = |namespace: &Namespace| {
            let keys =
                namespace.external_manager().into_iter().flat_map(|_| kind.of(&namespace.metadata).keys());
            keys.filter(|key| forest.settings.manages_key(kind, key)).count()
        };
        if count(new) > MAX_PAIRS.max(old.map_or(0, count)) {
            return Err(subject.forbidden(format_args!(
                "an externally managed namespace may have at most {MAX_PAIRS} managed {}",
                kind.field()
            )));
        }
    }
    Ok(())
}

fn check_pod_security(
    forest: &Forest,
    old: Option<&Namespace>,
    new: &Namespace,
    subject: Subject,
) -> Result<(), Refusal> {
    let Some(parent) = new.subnamespace_of() else { return Ok(()) };
    let labels = pod_security::select(&new.metadata.labels);
    let kept = old.filter(|old| old.subnamespace_of() == Some(parent));
    if kept.is_some_and(|old| pod_security::select(&old.metadata.labels) == labels) {
        return Ok(());
    }
    let raised = pod_security::raise(&labels, &forest.pod_security(&forest.ancestry(parent)).labels);
    let Some(key) = pod_security::keys().find(|&key| raised.get(key) != labels.get(key)) else {
        return Ok(());
    };
    let cause = format!(
        "a subnamespace cannot be laxer than its parent {parent:?}, so {key} must be at least {:?}",
        raised.get(key).map_or("latest", String::as_str)
    );
    // A new subnamespace has its labels raised on the way in, unless the parent has changed since.
    Err(if kept.is_some() { subject.forbidden(cause) } else { Refusal::unavailable(cause) })
}

/// One for each managed key whose edit the leader will undo.
pub(crate) fn warnings(forest: &Forest, write: &Write<Namespace>) -> Vec<String> {
    let (old, Some(new)) = (write.before(), write.after()) else { return Vec::new() };
    let name = &new.metadata.name;
    let mut edited = Vec::new();
    for kind in MetaKind::BOTH {
        let (before, after) = (old.map(|it| kind.of(&it.metadata)), kind.of(&new.metadata));
        let removed = before.iter().flat_map(|it| it.keys()).filter(|key| !after.contains_key(*key));
        let set = after.keys().filter(|&key| before.and_then(|it| it.get(key)) != after.get(key));
        let managed = set.chain(removed).filter(|key| forest.settings.manages_key(kind, key));
        edited.extend(managed.map(|key| (kind, key)));
    }
    if edited.is_empty() {
        return Vec::new();
    }
    let change = Change::Namespace(name.clone(), Some(Arc::new(new.clone())));
    let undone = crate::plan::namespace::plan(&forest.what_if(name, new.subnamespace_of(), change), name);
    edited.retain(|(kind, key)| kind.pick(&undone.labels, &undone.annotations).contains_key(*key));
    let home = match new.subnamespace_of() {
        Some(parent) => format!("the SubnamespaceAnchor {name:?} in {parent:?}"),
        None => format!("the HierarchyConfiguration in {name:?}"),
    };
    let warning = |(kind, key): (MetaKind, &String)| {
        format!("{key} is managed, so this change will be undone; set it in spec.{} of {home}", kind.field())
    };
    edited.into_iter().map(warning).collect()
}

/// The labelling webhook fails open. A quota without a status is not enforced yet, and may have been unknown to it.
fn check_marked(forest: &Forest, new: &Namespace, parent: &str) -> Result<(), Refusal> {
    let ancestry = forest.ancestry(parent);
    let limited =
        Wanted::limits(&ancestry).any(|limit| !limit.spec.hard.is_empty() && !limit.status.hard.is_empty());
    if limited && new.quota_label().is_none() {
        return Err(Refusal::unavailable(format_args!(
            "namespace {parent:?} is under a hierarchical quota, and its new child was not given the label {}",
            label::QUOTA_ENFORCED
        )));
    }
    Ok(())
}

fn check_name_is_free(forest: &Forest, name: &str, subject: Subject) -> Result<(), Refusal> {
    let key = label::tree_depth(name);
    let external = forest.externals().filter(|namespace| *namespace.metadata.name != *name);
    match external.filter(|it| it.metadata.labels.contains_key(&key)).find_map(|it| it.external_manager()) {
        Some(manager) => {
            Err(subject.conflict(format_args!("the name is that of an ancestor in a tree of {manager:?}")))
        }
        None => Ok(()),
    }
}

fn check_update(
    forest: &Forest,
    old: &Namespace,
    new: &Namespace,
    moves: bool,
    subject: Subject,
) -> Result<(), Refusal> {
    let name = &new.metadata.name;
    let is_labelled_for_move = moves && new.quota_label() == Some(&value_for(old));
    if (old.quota_label() != new.quota_label() && !is_labelled_for_move) || old.held_for() != new.held_for() {
        return Err(subject.forbidden(format_args!(
            "{} follows the namespace's quotas, and cannot be edited",
            label::QUOTA_ENFORCED
        )));
    }
    // Without the annotation the `hierarchy` object alone holds the parent, so it must do so already.
    let recorded = hierarchy::parent(forest.hierarchy(name).map(|it| &**it));
    let is_freed = old.subnamespace_of().is_some()
        && new.subnamespace_of().is_none()
        && old.external_manager().is_none();
    if is_freed && recorded != old.subnamespace_of() && !old.metadata.terminating && !forest.deleting_crd {
        return Err(Refusal::not_known_yet(name));
    }
    Ok(())
}

fn check_deletion(forest: &Forest, old: &Namespace, subject: Subject) -> Result<(), Refusal> {
    let name = &old.metadata.name;
    let Some(node) = forest.member(name).filter(|_| !old.metadata.terminating) else { return Ok(()) };
    if let Some(parent) = old.subnamespace_of().filter(|parent| forest.anchor(parent, name).is_some()) {
        return Err(
            subject.forbidden(format_args!("it is a subnamespace: delete its anchor in {parent:?} instead"))
        );
    }
    let mut children = node.children.iter().filter_map(|child| forest.member(child));
    match children.find(|child| child.subnamespace_of().is_some() && !child.is_terminating()) {
        Some(child) if !forest.allows_cascading(name) => Err(subject.forbidden(format_args!(
            "it has subnamespaces, such as {:?}: delete them, or set allowCascadingDeletion on it",
            child.name
        ))),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use serde_json::json;

    use super::*;
    use crate::admission::rules::labels;
    use crate::api::names::annotation;
    use crate::plan::tests::{Simulation, stored};

    fn child(name: &str) -> Namespace {
        let body = json!({"metadata": {"annotations": {annotation::SUBNAMESPACE_OF: "a"}}});
        stored("", name, body)
    }

    #[test]
    fn a_namespace_joins_a_limit_in_force_only_with_the_quota_label_even_with_a_generated_name() {
        let mut simulation = Simulation::new(&[("a", "")]);
        simulation.limit("a", &json!({"hard": {"pods": 1}}));
        let unmarked = Write::Create(child("b"));
        judge(&simulation.model, &unmarked).unwrap();
        simulation.settle(&mut Rng::with_seed(0));
        assert_eq!(judge(&simulation.model, &unmarked).unwrap_err().0.code, 503);

        let mut generated = child("");
        labels::label(&simulation.model.forest, None, &mut generated, false, jiff::Timestamp::UNIX_EPOCH);
        generated.metadata.name = "b".into();
        judge(&simulation.model, &Write::Create(generated)).unwrap();
    }
}
