//! Checks a queue file's partitions, and picks the one that is used.

use std::collections::BTreeSet;

use serde_saphyr::Spanned;

use super::{NodeOrder, Partition, Problem, rules, tree, written};
use crate::amounts::Resource;

const USED: &str = "default";

pub(super) fn check(file: Spanned<written::File>, warnings: &mut Vec<Problem>) -> Result<Partition, Problem> {
    let Spanned { value: written::File { partitions, .. }, referenced, .. } = file;
    let (mut names, mut used) = (BTreeSet::new(), None);
    for partition in partitions.iter() {
        let name = partition.value.name.as_deref().filter(|it| !it.is_empty()).unwrap_or(USED).to_lowercase();
        if names.contains(&name) {
            return Err(Problem::at(partition, format!("there are two partitions named {name:?}")));
        } else if name == USED {
            used = Some(check_one(partition, warnings)?);
        } else {
            warnings
                .push(Problem::at(partition, format!("partition {name:?} is not used: pods go to {USED:?}")));
            let mut found = Vec::new();
            warnings.extend(check_one(partition, &mut found).err().map(Problem::tolerated));
            warnings.extend(found.into_iter().filter(|it| it.is_tolerated));
        }
        names.insert(name);
    }
    let line = partitions.first().map_or(referenced, |first| first.referenced).line();
    used.ok_or_else(|| {
        Problem::on_line(line, format!("`partitions` has none named {USED:?}, the only one used"))
    })
}

fn check_one(at: &Spanned<written::Partition>, warnings: &mut Vec<Problem>) -> Result<Partition, Problem> {
    let (written, mut partition) = (&at.value, Partition::default());
    let resolver = written.usergroupresolver.as_ref().and_then(|it| it.r#type.as_ref());
    if let Some(resolver) = resolver.filter(|it| !it.value.is_empty()) {
        let cause = format!(
            "usergroupresolver {:?} has no effect: groups come from the request, as the API server authenticated it",
            resolver.value
        );
        warnings.push(Problem::at(resolver, cause));
    }
    if let Some(policy) = &written.nodesortpolicy {
        if let Some(kind) = &policy.r#type {
            partition.node_order = match kind.value.to_lowercase().as_str() {
                "" => NodeOrder::Unstated,
                "fair" => NodeOrder::Fair,
                "binpacking" => NodeOrder::BinPacking,
                other => {
                    let cause = format!("nodesortpolicy {other:?} is not fair or binpacking");
                    return Err(Problem::at(kind, cause));
                }
            };
        }
        tree::check_resource_count("resourceweights", &policy.resourceweights)?;
        if !policy.resourceweights.0.is_empty() {
            let weights = policy.resourceweights.0.iter().map(|(name, text)| weight(name, text, warnings));
            partition.weights = weights.collect::<Result<_, _>>()?;
        }
    }
    if let Some(preemption) = &written.preemption {
        partition.preemption = preemption.enabled.unwrap_or(partition.preemption);
        partition.quota_preemption = preemption.quotapreemptionenabled.unwrap_or(partition.quota_preemption);
    }
    partition.root = tree::check(at, warnings)?;
    partition.rules = rules::check(&written.placementrules, &partition.root, warnings)?;
    if !partition.can_place() {
        let cause = "no pod can be placed, except in a tenant's tree: no placement rule leads to a leaf that has a submitacl \
                     on it or above it. Add such a leaf, or a rule with `create: true` below a queue that has one";
        warnings.push(Problem::at(at, cause));
    }
    Ok(partition)
}

fn weight(name: &str, text: &written::Text, warnings: &mut Vec<Problem>) -> Result<(Resource, f64), Problem> {
    let weight = text.value.parse::<f64>().ok().filter(|it| it.is_finite() && *it >= 0.0);
    let cause =
        || format!("the weight of {name} must be a number that is not negative, not {:?}", text.value);
    Ok((tree::resource(name, text, warnings), weight.ok_or_else(|| Problem::at(text, cause()))?))
}
