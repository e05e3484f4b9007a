//! What a change of parent needs, whether a `hierarchy` object or an annotation asks for it.

use super::check_conflicts;
use crate::admission::refusal::{Refusal, Subject};
use crate::model::{Change, Forest, Model, Name, Node, Wanted};

/// The most namespaces on a path from a root. Each adds a label to all below it.
pub(crate) const MAX_DEPTH: usize = 100;

/// A move that the model allows, with the checks that still need the API server.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Permit {
    pub namespace: Name,
    pub from: Option<Name>,
    pub to: Option<Name>,
    /// The namespaces that the caller must administer, each with its role in the move.
    pub admin_of: Vec<(Name, &'static str)>,
    /// The root whose quotas it leaves behind. That lifts them, so the caller must be allowed to change them.
    pub escapes: Option<Name>,
    /// A parent that the model lacks, and that must be found not to exist.
    pub missing_parent: Option<Name>,
    /// The namespaces that it brings under a quota, which must be under the quota webhooks first.
    pub hold: Vec<Name>,
}

/// Judges `change`, which gives `namespace` the parent `to`. The namespace may be one that it creates.
pub(super) fn judge(
    model: &Model,
    namespace: &Name,
    to: Option<&str>,
    change: Change,
    subject: Subject,
) -> Result<Permit, Refusal> {
    let forest = &model.forest;
    let above = to.map(|to| forest.ancestry(to)).unwrap_or_default();
    if let Some(to) = to {
        if above.is_empty() {
            return Err(subject.forbidden(format_args!("the parent namespace {to:?} does not exist")));
        }
        if forest.reach(namespace).iter().any(|node| *node.name == *to) {
            return Err(subject
                .conflict(format_args!("under {to:?}, namespace {namespace:?} would be its own ancestor")));
        }
    }
    let after = forest.what_if(namespace, to, change);
    let mut hold = Vec::new();
    for node in after.subtree(namespace) {
        let ancestry = after.ancestry(&node.name);
        if to.is_some() && ancestry.len() > MAX_DEPTH {
            return Err(subject.forbidden(too_deep(&node.name)));
        }
        let is_covered = node.is_under_webhook() && Wanted::are_any(&forest.ancestry(&node.name));
        if Wanted::are_any(&ancestry) && !is_covered && !node.is_terminating() {
            hold.push(node.name.clone());
        }
    }
    check_conflicts(model, &after, namespace, subject)?;

    let from = forest.parent(namespace).cloned();
    let before = from.as_ref().map(|from| forest.ancestry(from)).unwrap_or_default();
    let left = before.last().filter(|root| above.last().is_none_or(|new| new.name != root.name));
    Ok(Permit {
        escapes: left.filter(|root| !root.limits.is_empty()).map(|root| root.name.clone()),
        namespace: namespace.clone(),
        admin_of: rights(&before, &above),
        missing_parent: from
            .clone()
            .filter(|from| forest.settings.manages(from) && forest.member(from).is_none()),
        from,
        to: to.map(Name::from),
        hold,
    })
}

pub(super) fn too_deep(namespace: &str) -> String {
    format!("namespace {namespace:?} would be more than {MAX_DEPTH} levels deep")
}

/// From the ancestries of the old and the new parent. That of an absent or unmanaged parent is empty.
fn rights(old: &[&Node], new: &[&Node]) -> Vec<(Name, &'static str)> {
    if let Some(common) = old.iter().find(|old| new.iter().any(|new| new.name == old.name)) {
        return vec![(common.name.clone(), "the nearest common ancestor of the old and the new parent")];
    }
    let needed = [(old.last(), "the root of the present tree"), (new.first(), "the new parent")];
    needed.into_iter().filter_map(|(node, part)| Some((node?.name.clone(), part))).collect()
}

/// Why a namespace cannot be moved at all: an ancestor is halted, or it is external and cannot have a parent.
pub(super) fn check_movable(
    forest: &Forest,
    node: &Node,
    to: Option<&str>,
    subject: Subject,
) -> Result<(), Refusal> {
    let name = &node.name;
    if let Some((top, _)) = forest.halt(&forest.ancestry(name)).filter(|(top, _)| top.name != *name) {
        return Err(subject.forbidden(format_args!(
            "ancestor {:?} of {name:?} has the condition ActivitiesHalted; fix that first",
            top.name
        )));
    }
    match node.namespace.as_ref().and_then(|namespace| namespace.external_manager()) {
        Some(manager) if to.is_some() => Err(subject.forbidden(format_args!(
            "namespace {name:?} is managed by {manager:?}, so it cannot have a parent"
        ))),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::plan::tests::{Simulation, stored};

    fn try_move(simulation: &Simulation, name: &str, to: &str) -> Result<Permit, Refusal> {
        let hierarchy = stored(name, "hierarchy", json!({"spec": {"parent": to}}));
        let change = Change::Hierarchy(name.into(), Some(hierarchy));
        judge(&simulation.model, &name.into(), Some(to), change, Subject("namespaces", name))
    }

    #[test]
    fn a_move_may_not_put_any_of_its_subtree_too_deep() {
        let mut simulation = Simulation::new(&[("n1", "")]);
        for depth in 2..MAX_DEPTH {
            simulation.add(&format!("n{depth}"), &format!("n{}", depth - 1));
        }
        simulation.add("top", "");
        simulation.add("leaf", "top");
        try_move(&simulation, "top", "n98").unwrap();
        assert!(try_move(&simulation, "top", "n99").unwrap_err().0.message.ends_with(&too_deep("leaf")));
    }

    #[test]
    fn a_move_labels_only_the_namespaces_that_were_under_no_quota() {
        let mut simulation =
            Simulation::new(&[("old", ""), ("new", ""), ("team", "old"), ("strict", "team")]);
        simulation.limit("new", &json!({"hard": {"pods": 9}}));
        simulation.limit("strict", &json!({"hard": {"pods": 1}}));
        simulation.settle(&mut fastrand::Rng::with_seed(0));
        assert_eq!(try_move(&simulation, "team", "new").unwrap().hold, ["team".into()]);
    }
}
