//! The ResourceQuotas of a namespace, and the status of a hierarchical quota.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use crate::model::facts::{Amounts, Limit, Usage};
use crate::model::{Forest, Name, Wanted};

/// Kubernetes counts a namespace when its ResourceQuota is made or changed, and misses a request that has been
/// admitted and is not stored yet. So after a move closes a namespace, those get this long to finish.
const DRAIN: SignedDuration = SignedDuration::from_secs(1);

#[derive(Debug, PartialEq)]
pub(crate) enum Step {
    Write(Wanted),
    Delete,
}

/// How long the steps of [`plan`] must still wait.
pub(crate) fn draining(forest: &Forest, namespace: &str, now: Timestamp) -> Option<Duration> {
    forest.namespace(namespace)?.held_for()?.remaining(DRAIN, now)
}

/// A step for each ResourceQuota that needs one. Deletions come last, so that no gap opens.
pub(crate) fn plan(forest: &Forest, namespace: &str) -> Vec<(Name, Step)> {
    let present = forest.get(namespace).filter(|node| node.namespace.is_some() && !node.is_terminating());
    let Some(node) = present.filter(|_| !forest.deleting_crd) else { return Vec::new() };
    let wanted = Wanted::under(&forest.ancestry(namespace));
    let surplus = node
        .quotas
        .iter()
        .filter(|(name, quota)| !wanted.contains_key(&***name) && !quota.metadata.terminating);
    let surplus: Vec<_> = surplus.map(|(name, _)| (name.clone(), Step::Delete)).collect();
    let steps = wanted.into_iter().filter_map(|(name, wanted)| {
        let step = match node.quotas.get(name.as_str()) {
            Some(quota) if wanted.is_met_by(quota) || quota.metadata.terminating => return None,
            // That field cannot be changed.
            Some(quota) if !quota.spec.scopes.is_empty() => Step::Delete,
            _ => Step::Write(wanted),
        };
        Some((name.into(), step))
    });
    steps.chain(surplus).collect()
}

/// Whether every namespace under the limit is bound by it.
pub(crate) fn is_in_force(forest: &Forest, limit: &Limit) -> bool {
    let subtree = forest.subtree(&limit.metadata.namespace);
    subtree.iter().all(|node| {
        node.is_terminating() || node.is_pending() || Wanted::are_counting(&forest.ancestry(&node.name))
    })
}

/// The status as it should be, if that differs from what is stored.
pub(crate) fn status(forest: &Forest, limit: &Limit) -> Option<Usage> {
    let subtree = forest.subtree(&limit.metadata.namespace);
    if subtree.first().is_none_or(|node| node.is_terminating()) {
        return None;
    }
    let name = limit.quota_name();
    let quotas: Vec<_> = subtree.iter().filter_map(|node| node.quotas.get(name.as_str())).collect();
    let sum = |resource| quotas.iter().filter_map(|quota| quota.status.used.get(resource)).copied().sum();
    let hard = limit.spec.hard.clone();
    let used: Amounts = hard.keys().map(|resource| (resource.clone(), sum(resource))).collect();
    let summary = |of_limits: bool| {
        let rows = hard
            .iter()
            .zip(used.values())
            .filter(|((resource, _), _)| resource.starts_with("limits.") == of_limits);
        rows.map(|((resource, hard), used)| format!("{resource}: {used}/{hard}"))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let wanted = Usage { requests_summary: summary(false), limits_summary: summary(true), hard, used };
    (wanted != limit.status).then_some(wanted)
}
