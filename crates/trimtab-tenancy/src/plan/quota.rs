//! The ResourceQuotas of a namespace, and the status of a hierarchical quota.

use crate::model::device_classes::extended_resource;
use crate::model::facts::{Amounts, Limit, Usage};
use crate::model::measure::Measure;
use crate::model::objects::Watch;
use crate::model::{Forest, Model, Name, Wanted};
use crate::quota::tally::Tally;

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
    let mut measures = limit.spec.hard.keys().flat_map(|name| model.forest.measures(name));
    !awaits_classes(&model.forest, limit)
        && measures.all(|Measure { resource, .. }| {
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
    limit.spec.hard.keys().find_map(|name| {
        let counts = model.forest.measures(name).filter_map(|it| model.counts.get(&it.resource));
        let classes = extended_resource(name).map(|_| &model.forest.classes.watch);
        counts.map(|it| &it.watch).chain(classes).find_map(|watch| match watch {
            Watch::Failing(cause) => Some(format!("{name} cannot be counted, so none is admitted: {cause}")),
            Watch::Loading | Watch::Loaded => None,
        })
    })
}

fn awaits_classes(forest: &Forest, limit: &Limit) -> bool {
    forest.classes.watch != Watch::Loaded && limit.spec.hard.keys().any(|it| extended_resource(it).is_some())
}

/// The status as it should be, if that differs from what is stored and all usage is known.
pub(crate) fn status(model: &Model, limit: &Limit) -> Option<Usage> {
    let subtree = model.forest.subtree(&limit.metadata.namespace);
    if subtree.first().is_none_or(|node| node.is_terminating()) || awaits_classes(&model.forest, limit) {
        return None;
    }
    let namespaces = subtree.iter().map(|node| &*node.name).collect();
    let tally = Tally { model, namespaces: &namespaces, bounds: &limit.spec, reserved: &[] };
    let is_known = |it: Measure| model.counts.get(&it.resource).is_some_and(|it| it.watch != Watch::Loading);
    let sum = |name: &String| {
        let sum = model.forest.measures(name).all(is_known).then(|| tally.of_name(name))?;
        // A sum's notation follows the order of its terms, which is no reason to write.
        Some(limit.status.used.get(name).copied().filter(|stored| *stored == sum).unwrap_or(sum))
    };
    let hard = limit.spec.hard.clone();
    // What cannot be counted admits nothing, and a figure for it would say that there is room.
    let fails =
        |it: Measure| model.counts.get(&it.resource).is_some_and(|it| matches!(it.watch, Watch::Failing(_)));
    let counted = hard.keys().filter(|name| !model.forest.measures(name).any(fails));
    let used: Amounts = counted.map(|name| Some((name.clone(), sum(name)?))).collect::<Option<_>>()?;
    let rows = || hard.iter().filter_map(|(resource, hard)| Some((resource, used.get(resource)?, hard)));
    let summary = |of_limits| crate::api::summary(rows(), of_limits);
    let wanted = Usage { requests_summary: summary(false), limits_summary: summary(true), hard, used };
    (wanted != limit.status).then_some(wanted)
}
