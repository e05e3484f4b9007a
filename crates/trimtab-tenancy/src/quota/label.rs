//! The label that puts a namespace under the quota webhooks.
//!
//! Its value is new each time that it is set, so a watch that skips its removal still shows that it was away.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use crate::api::names::{annotation, label};
use crate::model::facts::{Namespace, time_left};
use crate::model::{Forest, Model, Wanted};
use crate::plan::namespace::Edits;

/// How long a namespace keeps the label for a move that is not stored. No request lasts that long.
const HOLD: SignedDuration = SignedDuration::from_secs(40);

/// The value that a stored namespace has, or is to get.
pub(crate) fn value_for(namespace: &Namespace) -> String {
    namespace.quota_label().map_or_else(|| namespace.metadata.version.max(1).to_string(), Into::into)
}

/// How much longer the namespace keeps the label for a move that the model does not show.
pub(crate) fn awaited_move(forest: &Forest, name: &str, now: Timestamp) -> Option<Duration> {
    let change = forest.namespace(name)?.held_for()?;
    time_left(change.at, HOLD, now).filter(|_| forest.parent(&change.namespace) == change.from.as_ref())
}

pub(crate) fn plan(model: &Model, name: &str, now: Timestamp) -> Edits {
    let (forest, mut edits) = (&model.forest, Edits::default());
    let Some(namespace) = forest.namespace(name).filter(|it| !it.metadata.terminating) else { return edits };
    let is_held = awaited_move(forest, name, now).is_some();
    let is_wanted = !forest.deleting_crd && (is_held || Wanted::are_any(&forest.ancestry(name)));
    if is_wanted != namespace.quota_label().is_some() {
        edits.labels.insert(label::QUOTA_ENFORCED.into(), is_wanted.then(|| value_for(namespace)));
    }
    // While the webhooks that they serve are registered, these two still keep a limit from being passed.
    if !model.coverage.has_superseded() {
        if namespace.metadata.labels.contains_key(label::QUOTA_PENDING) {
            edits.labels.insert(label::QUOTA_PENDING.into(), None);
        }
        if !is_held && namespace.metadata.annotations.contains_key(annotation::PENDING_MOVE) {
            edits.annotations.insert(annotation::PENDING_MOVE.into(), None);
        }
    }
    edits
}
