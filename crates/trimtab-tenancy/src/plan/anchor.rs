//! The life of an anchor: making its namespace, reporting on it, and deleting it.

use super::{copy, finalizers, namespace};
use crate::api::names::{annotation, finalizer, label, reason};
use crate::api::{AnchorState, AnchorStatus};
use crate::model::facts::Anchor;
use crate::model::gaps::FROM_CREATION;
use crate::model::pod_security::{self, Policy};
use crate::model::{Forest, Inherited, Model, Node, Wanted};
use trimtab::names::is_dns_label;

#[derive(Debug, PartialEq)]
pub(crate) enum Step {
    Update {
        finalizers: Vec<String>,
        status: AnchorStatus,
    },
    /// With all that it inherits, so that it is never without its labels, nor outside the quota webhooks.
    CreateNamespace(Inherited),
    DeleteNamespace,
}

/// Whether the name is taken, and by whom. `Ok` here does not yet mean ready.
pub(crate) fn name_state(forest: &Forest, parent: &str, child: &str) -> AnchorState {
    match forest.member(child) {
        _ if !forest.settings.manages(parent) || !forest.settings.manages(child) || !is_dns_label(child) => {
            AnchorState::Forbidden
        }
        None => AnchorState::Missing,
        Some(node) if node.subnamespace_of() == Some(parent) => AnchorState::Ok,
        Some(_) => AnchorState::Conflict,
    }
}

/// Whether deleting its anchor deletes this subnamespace.
pub(crate) fn may_delete(forest: &Forest, node: &Node) -> bool {
    node.children.is_empty() || forest.allows_cascading(&node.name)
}

pub(crate) fn anchor_finalizers(anchor: &Anchor, held: bool) -> Vec<String> {
    let mut all = finalizers(&anchor.metadata, finalizer::ANCHOR, held);
    all.retain(|it| it != finalizer::NEW_ANCHOR);
    all
}

pub(crate) fn plan(model: &Model, parent: &str, child: &str) -> Option<Step> {
    let forest = &model.forest;
    let anchor = forest.anchor(parent, child)?;
    let parent_node = forest.get(parent).filter(|node| node.namespace.is_some())?;
    let actual = name_state(forest, parent, child);
    let update = |held: bool, status: AnchorStatus| {
        let finalizers = anchor_finalizers(anchor, held);
        (finalizers != anchor.metadata.finalizers || status != anchor.status)
            .then_some(Step::Update { finalizers, status })
    };

    if anchor.metadata.terminating {
        let ours = actual == AnchorState::Ok
            && [finalizer::ANCHOR, finalizer::NEW_ANCHOR].iter().any(|it| anchor.metadata.has_finalizer(it))
            && !forest.deleting_crd;
        return match forest.member(child).filter(|_| ours) {
            Some(node) if node.is_terminating() => None,
            Some(node) if may_delete(forest, node) => Some(Step::DeleteNamespace),
            _ => update(false, anchor.status.clone()),
        };
    }

    let status = status(model, anchor, parent_node, actual);
    let is_wanted = status.state == Some(AnchorState::Missing) && status.reason != reason::AWAITING_RESTORE;
    // The finalizer comes first: an anchor deleted without it would leave its namespace behind.
    update(actual != AnchorState::Forbidden, status).or_else(|| {
        let create = is_wanted
            && actual == AnchorState::Missing
            && !parent_node.is_terminating()
            && !forest.deleting_crd;
        create.then(|| Step::CreateNamespace(new_namespace(forest, anchor)))
    })
}

fn status(model: &Model, anchor: &Anchor, parent_node: &Node, actual: AnchorState) -> AnchorStatus {
    let stored = &anchor.status;
    let missing = |lasts: bool| {
        let missing = AnchorStatus::from(AnchorState::Missing);
        if lasts { missing.because(&stored.reason, &stored.message) } else { missing }
    };
    match (actual, stored.state) {
        // Whoever deleted the namespace did not ask for another, least of all under a different parent.
        (AnchorState::Missing, Some(AnchorState::Ok | AnchorState::Conflict)) => {
            AnchorStatus::from(AnchorState::Conflict).because(
                reason::NAMESPACE_DELETED,
                "the namespace of this name was deleted; to make a new one, delete this anchor and create it again",
            )
        }
        (AnchorState::Missing, _) => missing(
            stored.reason == reason::CREATION_REFUSED
                || (stored.reason == reason::AWAITING_RESTORE && parent_node.is_restoring()),
        ),
        (AnchorState::Ok, state) if state != Some(actual) && !is_ready(model, &anchor.metadata.name) => {
            missing(stored.reason == reason::SETUP_REFUSED)
        }
        _ => actual.into(),
    }
}

pub(crate) fn is_ready(model: &Model, child: &str) -> bool {
    let (forest, ancestry) = (&model.forest, model.forest.ancestry(child));
    forest.member(child).is_some_and(|node| {
        (node.hierarchy.is_some() || node.is_restoring())
            && !node.is_terminating()
            && (node.is_under_webhook() || !Wanted::are_any(&ancestry))
    }) && Wanted::are_counting(&ancestry)
        && namespace::plan(forest, child).is_empty()
        && copy::are_in_place(model, child)
}

/// The metadata with which an anchor's namespace is created.
pub(crate) fn new_namespace(forest: &Forest, anchor: &Anchor) -> Inherited {
    let ancestry = forest.ancestry(&anchor.metadata.namespace);
    let mut meta = Inherited::included();
    meta.declare(&forest.settings, &anchor.metadata.name, 0, [&anchor.spec.labels, &anchor.spec.annotations]);
    meta.inherit(forest, &ancestry, 1);
    let (own, floor) = (pod_security::select(&meta.labels), forest.pod_security(&ancestry).labels);
    Policy::under(&forest.settings, own, &floor).apply_to(&mut meta.labels, &mut meta.annotations);
    meta.annotations.insert(annotation::SUBNAMESPACE_OF.into(), anchor.metadata.namespace.to_string());
    if Wanted::are_any(&ancestry) {
        meta.labels.insert(label::QUOTA_ENFORCED.into(), FROM_CREATION.into());
    }
    meta
}
