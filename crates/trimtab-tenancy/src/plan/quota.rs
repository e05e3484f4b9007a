//! The ResourceQuotas of a namespace, and the status of a hierarchical quota.

use crate::model::facts::{Amounts, Limit, Usage};
use crate::model::measure::Measure;
use crate::model::objects::Watch;
use crate::model::{Forest, Model, Name, Wanted};

#[derive(Debug, PartialEq)]
pub(crate) enum Step {
    Write(Wanted),
    Delete,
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

/// Whether no write in the subtree can pass the limit any longer.
pub(crate) fn is_enforced(model: &Model, limit: &Limit) -> bool {
    let subtree = model.forest.subtree(&limit.metadata.namespace);
    limit.spec.hard.keys().filter_map(|name| Measure::of(name)).all(|Measure { resource, .. }| {
        model.counts.get(&resource).is_some_and(|it| it.watch != Watch::Loading)
            && model.gap_in(&resource, &subtree).is_none()
    })
}

/// Whether every namespace under the limit has its ResourceQuota.
pub(crate) fn is_mirrored(forest: &Forest, limit: &Limit) -> bool {
    let subtree = forest.subtree(&limit.metadata.namespace);
    subtree.iter().all(|node| node.is_terminating() || Wanted::are_counting(&forest.ancestry(&node.name)))
}

/// Why some of what the limit names cannot be counted.
pub(crate) fn count_failure(model: &Model, limit: &Limit) -> Option<String> {
    limit.spec.hard.keys().find_map(|name| match &model.counts.get(&Measure::of(name)?.resource)?.watch {
        Watch::Failing(cause) => Some(format!("{name} cannot be counted, so none is admitted: {cause}")),
        Watch::Loading | Watch::Loaded => None,
    })
}

/// The status as it should be, if that differs from what is stored and all usage is known.
pub(crate) fn status(model: &Model, limit: &Limit) -> Option<Usage> {
    let subtree = model.forest.subtree(&limit.metadata.namespace);
    if subtree.first().is_none_or(|node| node.is_terminating()) {
        return None;
    }
    let sum = |name: &String| {
        let Some(Measure { resource, key }) = Measure::of(name) else { return Some(0.into()) };
        let counts = model.counts.get(&resource).filter(|it| it.watch != Watch::Loading)?;
        let sum = subtree.iter().map(|node| counts.used(&node.name, &limit.spec, &key)).sum();
        // A sum's notation follows the order of its terms, which is no reason to write.
        Some(limit.status.used.get(name).copied().filter(|stored| *stored == sum).unwrap_or(sum))
    };
    let hard = limit.spec.hard.clone();
    let used: Amounts = hard.keys().map(|name| Some((name.clone(), sum(name)?))).collect::<Option<_>>()?;
    let rows = || hard.iter().zip(used.values()).map(|((resource, hard), used)| (resource, used, hard));
    let summary = |of_limits| crate::api::summary(rows(), of_limits);
    let wanted = Usage { requests_summary: summary(false), limits_summary: summary(true), hard, used };
    (wanted != limit.status).then_some(wanted)
}
