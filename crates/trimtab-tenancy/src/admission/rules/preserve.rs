//! Protects the finalizers and status of our four kinds from manifests and restores.

use kube::api::{DynamicObject, ResourceExt};
use serde_json::{Value, json};
use trimtab::webhook::Request;

use crate::api::names::{annotation, finalizer, reason};
use crate::api::{AnchorState, AnchorStatus};
use crate::model::facts::LAST_APPLIED;

/// Whether a new object comes from a file, in which more objects may follow.
pub(crate) fn is_from_manifest(request: &Request<DynamicObject>) -> bool {
    let Some(object) = &request.object else { return false };
    let manager = request.options.as_ref().and_then(|options| options.0["fieldManager"].as_str());
    // A server-side apply always names its manager, and leaves no entry if it sets no field.
    let mut entries = object.managed_fields().iter();
    let is_applied = manager.is_some() && entries.all(|it| it.operation.as_deref() == Some("Apply"));
    is_applied || manager == Some("kubectl-create") || object.annotations().contains_key(LAST_APPLIED)
}

/// Whether an object in mutating admission was written without reading the stored one, as `kubectl replace` does.
pub(crate) fn is_replacement(object: &DynamicObject) -> bool {
    object.metadata.creation_timestamp.is_none()
}

/// Keeps our finalizers and the status through an update, and drops the status that a create brings.
/// A new anchor gets a finalizer, since its namespace may exist before a leader has seen it.
pub(crate) fn preserve(is_anchor: bool, old: Option<&DynamicObject>, new: &mut DynamicObject) {
    if let Some(annotations) = &mut new.metadata.annotations {
        annotations.remove(annotation::PLACEHOLDER);
    }
    let status = match old {
        None if is_anchor => restored_status(new),
        None => None,
        // An anchor's status remembers that its namespace is not to be made again.
        Some(old) if is_anchor || new.data["status"].is_null() => old.data.get("status").cloned(),
        Some(_) => new.data.get("status").cloned(),
    };
    if let Value::Object(fields) = &mut new.data {
        fields.remove("status");
        fields.extend(status.map(|status| ("status".into(), status)));
    }
    // Once it is terminating, removing the finalizer is an administrator's way out.
    let held = old.filter(|old| old.metadata.deletion_timestamp.is_none());
    let is_new_anchor = is_anchor && old.is_none() && !has(new, finalizer::ANCHOR);
    for ours in [finalizer::ANCHOR, finalizer::NEW_ANCHOR, finalizer::HAS_SUBNAMESPACE] {
        let is_due =
            held.is_some_and(|old| has(old, ours)) || (is_new_anchor && ours == finalizer::NEW_ANCHOR);
        if is_due && !has(new, ours) {
            new.finalizers_mut().push(ours.into());
        }
    }
}

fn has(object: &DynamicObject, finalizer: &str) -> bool {
    object.finalizers().iter().any(|it| it == finalizer)
}

/// A new anchor that already has our finalizer comes from a backup.
fn restored_status(anchor: &DynamicObject) -> Option<Value> {
    has(anchor, finalizer::ANCHOR).then(|| {
        json!(if anchor.data["status"]["status"] == json!(AnchorState::Conflict) {
            AnchorStatus::from(AnchorState::Conflict)
        } else {
            AnchorStatus::from(AnchorState::Missing).because(
                reason::AWAITING_RESTORE,
                "the anchor comes from a backup, and waits for its namespace to be restored",
            )
        })
    })
}
