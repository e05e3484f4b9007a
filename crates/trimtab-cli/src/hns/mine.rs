//! Finds the tops of the subtrees that the caller may read, without being told their names.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Namespace;
use trimtab::Cluster;

use super::read::{PARALLEL, lookup};
use crate::problem::if_allowed;

/// Kubernetes cannot list a user's namespaces. So this tries every namespace if the caller may list them, and else
/// climbs from `start`.
pub async fn tops(cluster: &Cluster, start: &str) -> Result<Vec<String>> {
    let listed = if_allowed(cluster.select::<Namespace>().metadata_only().list().await)?;
    let mut level: BTreeSet<String> = match &listed {
        Some(all) => all.keys().map(|key| key.name().into()).collect(),
        None => [start.into()].into(),
    };
    // Each readable namespace, with its parent.
    let (mut parents, mut tried) = (BTreeMap::new(), BTreeSet::new());
    while !level.is_empty() {
        tried.extend(level.iter().cloned());
        let read = async |name: String| {
            let found = if_allowed(lookup(cluster, &name).await)?.flatten();
            Ok::<_, trimtab::Error>(found.map(|(hierarchy, _)| (name, hierarchy.spec.parent)))
        };
        let found: Vec<_> = stream::iter(level).map(read).buffered(PARALLEL).try_collect().await?;
        parents.extend(found.into_iter().flatten());
        level = parents.values().filter(|it| !it.is_empty() && !tried.contains(*it)).cloned().collect();
    }
    match listed {
        _ if !parents.is_empty() => Ok(highest(&parents)),
        Some(_) => {
            bail!("you may read the hierarchy of no namespace; ask a cluster administrator for a role")
        }
        None => bail!("you may neither list namespaces nor read {start:?}; name any one of yours with -n"),
    }
}

/// Those whose parent is not among them, and the first of each cycle.
fn highest(parents: &BTreeMap<String, String>) -> Vec<String> {
    let is_top = |name: &&String| {
        let above = std::iter::successors(parents.get(*name), |it| parents.get(*it)).take(parents.len());
        !parents.contains_key(&parents[*name]) || above.take_while(|it| it >= name).any(|it| it == *name)
    };
    parents.keys().filter(is_top).cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_subtree_and_each_cycle_has_one_top() {
        let parents = [("a", "hidden"), ("b", "a"), ("c", ""), ("w", "y"), ("x", "y"), ("y", "x")];
        assert_eq!(
            highest(&parents.map(|(name, parent)| (name.into(), parent.into())).into()),
            ["a", "c", "x"]
        );
    }
}
