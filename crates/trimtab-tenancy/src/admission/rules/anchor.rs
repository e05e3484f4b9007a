//! The rules for anchors.

use std::sync::Arc;

use super::moves::{MAX_DEPTH, too_deep};
use super::{Write, check_conflicts, illegal_pairs};
use crate::admission::refusal::{Refusal, Subject};
use crate::api::AnchorState;
use crate::api::names::finalizer;
use crate::model::facts::Anchor;
use crate::model::{Change, Model, Node};
use crate::plan::anchor::{may_delete, name_state};
use trimtab::names::is_dns_label;

pub(crate) fn judge(model: &Model, write: &Write<Anchor>) -> Result<(), Refusal> {
    let forest = &model.forest;
    let anchor = write.latest();
    let (parent, child) = (&anchor.metadata.namespace, &anchor.metadata.name);
    let subject = Subject("subnamespaceanchors.hnc.x-k8s.io", child);
    let state = name_state(forest, parent, child);

    if write.after().is_none() {
        // Once the parent is terminating, a refusal would only leave it stuck.
        let guarded = state == AnchorState::Ok && !forest.get(parent).is_some_and(Node::is_terminating);
        if guarded
            && forest.member(child).is_some_and(|node| !node.is_terminating() && !may_delete(forest, node))
        {
            return Err(subject.forbidden(
                "the subnamespace has children: remove them, or set allowCascadingDeletion on it",
            ));
        }
        return Ok(());
    }

    let mut causes = illegal_pairs(&forest.settings, [&anchor.spec.labels, &anchor.spec.annotations]);
    if !is_dns_label(child) {
        let why = "a namespace's name is at most 63 lower-case letters, digits and inner hyphens";
        causes.insert(0, ("metadata.name".into(), format!("Invalid value: {child:?}: {why}")));
    }
    // Removing a finalizer is part of a deletion.
    if !anchor.metadata.terminating {
        Refusal::unless_valid("SubnamespaceAnchor", child, causes)?;
    }

    match (write.before(), state) {
        (None, AnchorState::Forbidden) => {
            let unmanaged = if forest.settings.manages(parent) { child } else { parent };
            Err(subject.forbidden(format_args!("the namespace name {unmanaged:?} is not managed")))
        }
        // One that has our finalizer comes from a backup, in which it had this state too.
        (None, AnchorState::Conflict) if !anchor.metadata.has_finalizer(finalizer::ANCHOR) => Err(subject
            .conflict(format_args!("namespace {child:?} exists, and is not a subnamespace of {parent:?}"))),
        (None, AnchorState::Missing) if forest.ancestry(parent).len() >= MAX_DEPTH => {
            Err(subject.forbidden(too_deep(child)))
        }
        (old, AnchorState::Ok) if old.is_none_or(|old| old.spec.labels != anchor.spec.labels) => {
            let change = Change::Anchor(parent.clone(), child.clone(), Some(Arc::new(anchor.clone())));
            check_conflicts(model, &forest.what_if(child, None, change), child, subject)
        }
        _ => Ok(()),
    }
}
