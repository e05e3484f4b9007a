//! What to write so that the cluster matches the model. State and time in, actions out, no I/O.
//!
//! A plan for a converged key is empty, which is why rest and restarts write nothing.

pub(crate) mod anchor;
pub(crate) mod config;
pub(crate) mod copy;
pub(crate) mod hierarchy;
pub(crate) mod namespace;
pub(crate) mod quota;
#[cfg(test)]
pub(crate) mod tests;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use crate::model::facts::Meta;

/// A condition that is true: its type, reason and message.
type Problem = (&'static str, &'static str, String);

/// One condition for each type. A stored condition keeps its transition time.
fn conditions(stored: &[Condition], problems: Vec<Problem>, now: Timestamp) -> Vec<Condition> {
    let mut all: Vec<Condition> = Vec::new();
    for (type_, reason, message) in problems {
        if let Some(first) = all.iter_mut().find(|condition| condition.type_ == type_) {
            first.message = format!("{}; {message}", first.message);
            continue;
        }
        let same = stored.iter().find(|condition| condition.type_ == type_ && condition.reason == reason);
        all.push(Condition {
            last_transition_time: same.map_or(Time(now), |condition| condition.last_transition_time.clone()),
            message,
            observed_generation: None,
            reason: reason.into(),
            status: "True".into(),
            type_: type_.into(),
        });
    }
    all
}

pub(crate) fn finalizers(meta: &Meta, ours: &str, wanted: bool) -> Vec<String> {
    let mut all = meta.finalizers.clone();
    if !wanted {
        all.retain(|finalizer| finalizer != ours);
    } else if !meta.has_finalizer(ours) && !meta.terminating {
        all.push(ours.into());
    }
    all
}
