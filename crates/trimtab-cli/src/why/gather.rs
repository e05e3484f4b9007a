//! Reading an object and what it waits for, to hand to [`explain`](super::explain).

use std::cmp::Reverse;

use anyhow::{Result, bail};
use futures::future::join_all;
use jiff::Timestamp;
use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{Event, Namespace, Pod, ResourceQuota},
};
use kube::ResourceExt;
use serde::de::DeserializeOwned;
use trimtab::Key;
use trimtab_fleet::api::{Seed, names::LEASE_NAMESPACE};
use trimtab_tenancy::api::{HierarchicalResourceQuota, HierarchyConfiguration, SubnamespaceAnchor, names};

use super::{
    explain::{Finding, Warning, anchor, flink, pod, quota, rollout, seed},
    history::Governor,
    target::{Kind, Target},
    trace::quotas_over,
    usage::is_ours_to_schedule,
};
use crate::{
    components::Component,
    reader::{Query, Reader, Seen},
};

/// Events are read for this many of the objects that are held, and this many are shown.
const MAX_WARNED: usize = 3;
const MAX_WARNINGS: usize = 5;

/// What holds the object, and who looks after it, if one of our components does.
pub async fn examine(reader: &Reader, target: &Target) -> Result<(Finding, Option<Governor>)> {
    let (namespace, key) = (target.key.namespace().unwrap_or_default(), target.key.to_string());
    let governor =
        |component, controllers: &[&str], key: &str| Some(Governor::of_key(component, controllers, key));
    Ok(match target.kind {
        Kind::Pod => {
            let pod: Pod = fetch(reader, target).await?;
            (pod::explain(&pod), is_ours_to_schedule(&pod).then(|| Governor::of_pod(&pod)))
        }
        Kind::ResourceQuota => {
            let own: ResourceQuota = fetch(reader, target).await?;
            let is_ours = quota::is_derived(&own);
            let finding = quota::explain_plain(&own, &surroundings(reader, namespace, is_ours).await);
            let governor = governor(Component::Tenancy, &["tenancy-resource-quotas"], namespace);
            (finding, governor.filter(|_| is_ours))
        }
        Kind::HierarchicalResourceQuota => {
            let own: HierarchicalResourceQuota = fetch(reader, target).await?;
            let finding = quota::explain_hierarchical(&own, &surroundings(reader, namespace, true).await);
            (finding, governor(Component::Tenancy, &["tenancy-hierarchical-quotas"], &key))
        }
        Kind::SubnamespaceAnchor => {
            (examine_anchor(reader, target).await?, governor(Component::Tenancy, &["tenancy-anchors"], &key))
        }
        Kind::FlinkDeployment | Kind::FlinkSessionJob | Kind::FlinkStateSnapshot => {
            let plural = format!("{}s", target.kind);
            (examine_flink(reader, target).await?, governor(Component::Flink, &[&plural], &key))
        }
        Kind::Seed => {
            let controllers = ["fleet-liveness", "fleet-members", "fleet-extensions"];
            (examine_seed(reader, target).await?, governor(Component::FleetHub, &controllers, &key))
        }
        Kind::ControllerRegistration => (
            rollout::explain(&fetch(reader, target).await?),
            governor(Component::FleetHub, &["fleet-rollouts"], &key),
        ),
    })
}

/// The object itself, without which there is nothing to say.
async fn fetch<T: DeserializeOwned>(reader: &Reader, target: &Target) -> Result<T> {
    let (cluster, resource) = (reader.cluster(), target.kind.resource());
    match cluster.select_dynamic(resource.clone()).view().get(&target.key).await {
        Ok(Some(object)) => return Ok(object),
        Ok(None) => {}
        Err(error) if error.code() == Some(403) => {
            bail!("{target} is closed to you: you may not get {resource}")
        }
        Err(error) => return Err(error.into()),
    }
    match target.kind.component() {
        Some(component)
            if cluster.discover(&resource.api().group, &resource.api().plural).await?.is_none() =>
        {
            bail!("this cluster has no {resource}; run `trimtab install --components {component}`")
        }
        _ if target.kind == Kind::Pod => bail!(
            "{target} does not exist; if it was refused, `kubectl get events --field-selector reason=FailedCreate` tells why"
        ),
        _ => bail!("{target} does not exist"),
    }
}

async fn surroundings(reader: &Reader, namespace: &str, is_in_tree: bool) -> quota::Surroundings {
    let over = if is_in_tree { quotas_over(reader, namespace).await } else { Vec::new() };
    let some_are_closed = reader.has_gaps();
    let events = reader.list::<Event>(Query::within(namespace).fields("reason=FailedCreate")).await;
    let refusals = events.iter().map(Warning::of).collect();
    quota::Surroundings { over, some_are_closed, refusals, now: Timestamp::now() }
}

async fn examine_anchor(reader: &Reader, target: &Target) -> Result<Finding> {
    let own: SubnamespaceAnchor = fetch(reader, target).await?;
    if anchor::is_ready(&own) {
        return Ok(anchor::explain(&own, &Seen::Unknown, None));
    }
    let keys = (
        Key::cluster_scoped(&own.name_any()),
        Key::new(&own.namespace().unwrap_or_default(), names::HIERARCHY),
    );
    let (child, parent) =
        tokio::join!(reader.get::<Namespace>(&keys.0), reader.get::<HierarchyConfiguration>(&keys.1));
    Ok(anchor::explain(&own, &child, parent.found().as_ref()))
}

/// A snapshot waits for its job, a session job for its cluster, and a cluster for its pods.
async fn examine_flink(reader: &Reader, target: &Target) -> Result<Finding> {
    let mut chain = vec![(target.clone(), fetch::<flink::Object>(reader, target).await?)];
    let mut facts = flink::Facts::default();
    while let Some(next) = chain.last().and_then(|(target, object)| object.waits_for(target)) {
        match reader.get_as(&next.kind.resource(), &next.key).await {
            Seen::Found(object) => chain.push((next, object)),
            Seen::Absent => {
                facts.missing = Some(next);
                break;
            }
            Seen::Unknown => break,
        }
    }
    if let Some((cluster, object)) = chain.last().filter(|it| it.0.kind == Kind::FlinkDeployment) {
        let selector = format!(
            "app={},type in (flink-native-kubernetes,flink-standalone-kubernetes)",
            cluster.key.name()
        );
        let namespace = cluster.key.namespace().unwrap_or_default();
        let its = || Query::within(namespace).labels(&selector);
        (facts.deployments, facts.pods) = tokio::join!(reader.list(its()), reader.list(its()));
        if object.may_lack_task_managers(&facts.pods) {
            (facts.quotas, facts.hierarchical) =
                tokio::join!(reader.list(Query::within(namespace)), quotas_over(reader, namespace));
        }
    }
    Ok(flink::explain(&chain, &facts))
}

async fn examine_seed(reader: &Reader, target: &Target) -> Result<Finding> {
    let own: Seed = fetch(reader, target).await?;
    let its = Query::everywhere().fields(&format!("spec.seedRef.name={}", target.key.name()));
    let key = Key::new(LEASE_NAMESPACE, target.key.name());
    let (installations, heartbeat) = tokio::join!(reader.list(its), reader.get::<Lease>(&key));
    let heard = heartbeat.found().and_then(|lease| Some(lease.spec?.renew_time?.0));
    Ok(seed::explain(&own, &installations, heard, Timestamp::now()))
}

/// The newest warnings about what is held that say something new.
pub async fn warnings(reader: &Reader, target: &Target, finding: &Finding) -> Vec<Warning> {
    let mut uids: Vec<_> = finding.holds.iter().filter_map(|hold| hold.uid.as_deref()).collect();
    uids.dedup();
    // The Events of an object that is in no namespace are in this one.
    let namespace = target.key.namespace().unwrap_or("default");
    let read = |uid| {
        reader
            .list::<Event>(Query::within(namespace).fields(&format!("type=Warning,involvedObject.uid={uid}")))
    };
    let events = join_all(uids.into_iter().take(MAX_WARNED).map(read)).await;
    let mut warnings: Vec<_> =
        events.iter().flatten().map(Warning::of).filter(|it| !finding.quotes(&it.message)).collect();
    warnings.sort_by_key(|it| Reverse(it.last_seen));
    warnings.truncate(MAX_WARNINGS);
    warnings
}
