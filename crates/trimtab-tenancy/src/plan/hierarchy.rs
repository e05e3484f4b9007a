//! A namespace's `hierarchy` object: the parent that an annotation forces, children, conditions, finalizer.

use jiff::Timestamp;
use trimtab::util::some_of;

use super::{Problem, anchor, conditions, finalizers};
use crate::api::names::condition::{ACTIVITIES_HALTED, BAD_CONFIGURATION};
use crate::api::names::event::OBJECT_CONFLICT;
use crate::api::names::finalizer::HAS_SUBNAMESPACE;
use crate::api::{AnchorState, HierarchyStatus};
use crate::model::facts::Hierarchy;
use crate::model::objects::Place;
use crate::model::{Forest, Halt, MetaKind, Model, Node};

/// The object as it should be, if that differs from what is stored. An absent one has version 0.
pub(crate) fn plan(model: &Model, name: &str, now: Timestamp) -> Option<Hierarchy> {
    let forest = &model.forest;
    let node = forest.get(name).filter(|node| node.namespace.is_some())?;
    let absent = Hierarchy::default();
    let stored = match &node.hierarchy {
        Some(stored) => stored,
        // A restore tool would skip the real one if ours were there.
        None if node.is_restoring() => return None,
        None if node.managed && !node.is_terminating() && !forest.deleting_crd => &absent,
        None => return None,
    };
    let mut wanted = stored.clone();

    // The object must outlive the anchors of a terminating namespace, since it may allow their cascade.
    let deleted_alone = stored.metadata.terminating && !node.is_terminating();
    let keep = node.managed && !node.anchors.is_empty() && !deleted_alone && !forest.deleting_crd;
    wanted.metadata.finalizers = finalizers(&stored.metadata, HAS_SUBNAMESPACE, keep);

    if !node.managed {
        wanted.status.children.clear();
    } else if !node.is_terminating() && !stored.metadata.terminating {
        if let Some(parent) = node.subnamespace_of() {
            wanted.spec.parent = parent.into();
        }
        [wanted.spec.labels, wanted.spec.annotations] = forest.declared(node).map(<[_]>::to_vec);
        wanted.status = HierarchyStatus {
            children: node.children.iter().map(ToString::to_string).collect(),
            conditions: conditions(&stored.status.conditions, problems(model, node), now),
        };
    }
    (wanted != *stored).then_some(wanted)
}

/// Whether `wanted` only adds children, and more are about to be made. One write can then list them all.
pub(crate) fn awaits_children(forest: &Forest, name: &str, wanted: &Hierarchy) -> bool {
    let Some((node, stored)) = forest.get(name).zip(forest.hierarchy(name)) else { return false };
    let mut without_new = wanted.clone();
    without_new.status.children.retain(|child| stored.status.children.binary_search(child).is_ok());
    without_new == **stored
        && node.anchors.keys().any(|child| anchor::name_state(forest, name, child) == AnchorState::Missing)
}

pub(super) fn problems(model: &Model, node: &Node) -> Vec<Problem> {
    let forest = &model.forest;
    let mut all: Vec<_> =
        halt(forest, node).map(|(reason, why)| (ACTIVITIES_HALTED, reason, why)).into_iter().collect();
    if let Some(parent) = node.subnamespace_of().filter(|_| forest.anchor_of(node).is_none()) {
        let message = format!("namespace {parent:?} holds no anchor for this subnamespace");
        all.push((BAD_CONFIGURATION, "SubnamespaceAnchorMissing", message));
    }
    for (kind, list) in MetaKind::BOTH.into_iter().zip(forest.declared(node)) {
        let objection = |pair| Some((pair, forest.settings.objection(kind, pair)?));
        let skipped: Vec<_> =
            list.iter().filter_map(objection).map(|(pair, why)| format!("{:?} ({why})", pair.key)).collect();
        if !skipped.is_empty() {
            let reason = kind.pick("IllegalManagedLabel", "IllegalManagedAnnotation");
            all.push((
                BAD_CONFIGURATION,
                reason,
                format!("skipped {}: {}", kind.field(), some_of(&skipped, 5, ", ")),
            ));
        }
    }
    all.extend(conflicts(model, node));
    all
}

fn conflicts(model: &Model, node: &Node) -> Option<Problem> {
    node.parent.as_ref()?;
    let (place, mut kept) = (Place::new(&model.forest, &node.name), Vec::new());
    for (resource, objects) in model.resources.iter().filter(|(_, objects)| objects.is_active()) {
        let conflicts = objects.conflicts(objects.mode, &place).into_iter();
        kept.extend(conflicts.map(|(name, from)| format!("{resource} {name:?} from {from:?}")));
    }
    (!kept.is_empty()).then(|| {
        let message = format!(
            "not copied here, because this namespace has its own object of the name: {}",
            some_of(&kept, 5, ", ")
        );
        (BAD_CONFIGURATION, OBJECT_CONFLICT, message)
    })
}

fn halt(forest: &Forest, node: &Node) -> Option<(&'static str, String)> {
    if forest.deleting_crd {
        return Some(("DeletingCRD", "the CRD of this kind is being deleted".into()));
    }
    let (top, why) = forest.halt(&forest.ancestry(&node.name))?;
    let parent = top.parent.as_ref()?;
    Some(match why {
        _ if top.name != node.name => {
            ("AncestorHaltActivities", format!("ancestor {:?} is halted", top.name))
        }
        Halt::ParentMissing => ("ParentMissing", format!("the parent namespace {parent:?} does not exist")),
        Halt::IllegalParent => ("IllegalParent", format!("the parent, {parent:?}, is not managed")),
        Halt::InCycle => ("InCycle", format!("the parent, {parent:?}, forms a cycle with this namespace")),
    })
}
