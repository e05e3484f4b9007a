//! Reads over trees: from cluster-wide lists where the caller may, and namespace by namespace where not.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Result, anyhow};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Namespace;
use kube::ResourceExt;
use serde::de::DeserializeOwned;
use trimtab::{Cached, Cluster, Key, Selection};
use trimtab_api::hnc::{
    HierarchyConfiguration, HierarchySpec,
    names::{self, annotation},
};

use super::forest::{self, Forest, Place, Row};
use crate::{problem::if_allowed, terminal};

/// Requests in flight when each namespace takes its own.
pub const PARALLEL: usize = 16;

fn is_subnamespace(namespace: &Namespace) -> bool {
    namespace.annotations().contains_key(annotation::SUBNAMESPACE_OF)
}

fn no_namespace(name: &str) -> anyhow::Error {
    anyhow!("namespace {name:?} does not exist")
}

/// A namespace's stored hierarchy, or an empty one, and whether it is a subnamespace.
pub async fn lookup(
    cluster: &Cluster,
    name: &str,
) -> trimtab::Result<Option<(HierarchyConfiguration, bool)>> {
    let (namespaces, hierarchies) =
        (cluster.select::<Namespace>(), cluster.select::<HierarchyConfiguration>());
    let keys = (Key::cluster_scoped(name), Key::new(name, names::HIERARCHY));
    let (namespace, stored) = tokio::join!(namespaces.get(&keys.0), hierarchies.get(&keys.1));
    let hierarchy = stored?.unwrap_or_else(|| HierarchyConfiguration::new(name, HierarchySpec::default()));
    Ok(namespace?.map(|namespace| (hierarchy, is_subnamespace(&namespace))))
}

pub async fn hierarchy(cluster: &Cluster, name: &str) -> Result<HierarchyConfiguration> {
    Ok(lookup(cluster, name).await?.ok_or_else(|| no_namespace(name))?.0)
}

/// The trees from `roots`, or all trees.
pub async fn trees(cluster: &Cluster, roots: Option<&[String]>) -> Result<Vec<Row>> {
    let hierarchies = cluster.select::<HierarchyConfiguration>().field("metadata.name", names::HIERARCHY);
    let namespaces = cluster.select::<Namespace>();
    let (namespaces, hierarchies) = tokio::join!(namespaces.list(), hierarchies.list());
    let forest = match (namespaces, if_allowed(hierarchies)?, roots) {
        (Ok(namespaces), Some(hierarchies), _) => {
            let by_namespace = |it: HierarchyConfiguration| (it.namespace().unwrap_or_default(), it);
            let mut stored: HashMap<_, _> = hierarchies.decode()?.into_iter().map(by_namespace).collect();
            let place = |it: &Namespace| {
                let hierarchy = stored.remove(&it.name_any()).unwrap_or_default();
                (it.name_any(), Place::new(hierarchy, is_subnamespace(it)))
            };
            namespaces.decode()?.iter().map(place).collect()
        }
        (namespaces, _, Some(roots)) => {
            if_allowed(namespaces)?;
            walk(cluster, roots.iter().cloned().collect(), roots).await?
        }
        (namespaces, _, None) => {
            walk(cluster, namespaces?.keys().map(|key| key.name().into()).collect(), &[]).await?
        }
    };
    let roots = roots.map_or_else(|| forest::roots(&forest), <[String]>::to_vec);
    match roots.iter().find(|root| !forest.contains_key(*root)) {
        Some(missing) => Err(no_namespace(missing)),
        None => Ok(forest::rows(&forest, &roots)),
    }
}

/// Reads `level` and all below it, one level at a time. Only a refusal of one of `required` is an error.
async fn walk(cluster: &Cluster, mut level: BTreeSet<String>, required: &[String]) -> Result<Forest> {
    let mut forest = Forest::new();
    while !level.is_empty() {
        let read = async |name: String| match lookup(cluster, &name).await {
            Err(error) if error.code() == Some(403) && !required.contains(&name) => {
                Ok(Some((name, Place { forbidden: true, ..Place::default() })))
            }
            found => {
                found.map(|found| found.map(|(hierarchy, is_sub)| (name, Place::new(hierarchy, is_sub))))
            }
        };
        let found: Vec<_> = stream::iter(level).map(read).buffered(PARALLEL).try_collect().await?;
        level = found.iter().flatten().flat_map(|(_, place)| place.children.clone()).collect();
        forest.extend(found.into_iter().flatten());
        level.retain(|name| !forest.contains_key(name));
    }
    Ok(forest)
}

/// The objects in the namespaces of `rows`, sorted. Those that the caller may not list are named on standard
/// error and left out, unless that leaves none.
pub async fn across<T: DeserializeOwned>(
    select: impl Fn() -> Selection<T>,
    rows: &[Row],
) -> Result<Vec<Cached<T>>> {
    let names: BTreeSet<_> = rows.iter().map(|row| row.name.as_str()).collect();
    if names.len() > 1
        && let Some(all) = if_allowed(select().list().await)?
    {
        let is_within = |it: &Cached<T>| it.key().namespace().is_some_and(|at| names.contains(at));
        return Ok(all.into_iter().filter(is_within).collect());
    }
    let list = async |name| (name, select().namespace(name).list().await);
    let mut lists = stream::iter(names.iter().copied()).map(list).buffered(PARALLEL);
    let (mut objects, mut refused) = (Vec::new(), Vec::new());
    while let Some((name, listed)) = lists.next().await {
        match listed {
            Err(error) if error.code() == Some(403) && refused.len() + 1 < names.len() => refused.push(name),
            listed => objects.extend(listed?),
        }
    }
    if !refused.is_empty() {
        let names = refused.join(", ");
        terminal::note(&format!(
            "warning: permission denied in these namespaces, which are left out: {names}"
        ));
    }
    Ok(objects)
}
