//! The rules for `hierarchy` objects.

use std::sync::Arc;

use super::moves::{self, Permit};
use super::{Write, check_conflicts, illegal_pairs};
use crate::admission::refusal::{Refusal, Subject};
use crate::api::names::HIERARCHY;
use crate::model::facts::Hierarchy;
use crate::model::{Change, Model};

const SUBJECT: Subject = Subject("hierarchyconfigurations.hnc.x-k8s.io", HIERARCHY);

pub(crate) fn parent(hierarchy: Option<&Hierarchy>) -> Option<&str> {
    hierarchy.map(|hierarchy| hierarchy.spec.parent.as_str()).filter(|parent| !parent.is_empty())
}

/// Gives a permit if the write is a move.
pub(crate) fn judge(
    model: &Model,
    write: &Write<Hierarchy>,
    from_manifest: bool,
) -> Result<Option<Permit>, Refusal> {
    let forest = &model.forest;
    let name = &write.latest().metadata.namespace;
    let to = parent(write.after());
    let node = forest.member(name);
    if let Some(new) = write.after() {
        if let Some(unmanaged) =
            [Some(&**name), to].into_iter().flatten().find(|name| !forest.settings.manages(name))
        {
            return Err(SUBJECT
                .forbidden(format_args!("namespace {unmanaged:?} is not managed, so it is in no tree")));
        }
        let causes = illegal_pairs(&forest.settings, [&new.spec.labels, &new.spec.annotations]);
        Refusal::unless_valid("HierarchyConfiguration", HIERARCHY, causes)?;
    } else if forest.deleting_crd
        || !forest.settings.manages(name)
        || node.is_some_and(|node| node.is_terminating() || node.subnamespace_of().is_some())
    {
        return Ok(None);
    }

    let stored = forest.hierarchy(name).map(|it| &**it);
    let up_to_date = write.before().is_none_or(|old| parent(stored) == parent(Some(old)));
    let node = node.filter(|_| up_to_date).ok_or_else(|| Refusal::not_known_yet(name))?;
    // In a backup or a file, an ancestor's namespace may come later.
    let is_early = write.before().is_none() && (from_manifest || node.is_restoring());
    if !(is_early && node.parent.as_deref() == to) {
        moves::check_movable(forest, node, to, SUBJECT)?;
    }

    let change = Change::Hierarchy(name.clone(), write.after().cloned().map(Arc::new));
    if node.parent.as_deref() == to {
        if write.after().map(|new| &new.spec.labels[..]).unwrap_or_default() != forest.declared(node)[0] {
            check_conflicts(model, &forest.what_if(name, None, change), name, SUBJECT)?;
        }
        return Ok(None);
    }
    if let Some(parent) = node.subnamespace_of() {
        return Err(SUBJECT
            .conflict(format_args!("{name:?} is a subnamespace of {parent:?}, so its parent is fixed")));
    }
    if let Some(to) = to.filter(|&to| is_early && node.parent.is_none() && forest.member(to).is_none()) {
        // Only a cluster-wide permission makes somebody admin of a namespace that does not exist.
        let admin_of = vec![(to.into(), "the new parent")];
        return Ok(Some(Permit { admin_of, missing_parent: Some(to.into()), ..Permit::default() }));
    }
    moves::judge(model, name, to, change, SUBJECT).map(Some)
}
