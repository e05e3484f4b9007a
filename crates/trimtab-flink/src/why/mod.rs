//! Flink's part of `trimtab why`: reads a resource and what it waits for, and passes them to `holds`.

mod holds;
#[cfg(test)]
mod tests;

use anyhow::Result;
use trimtab_console::{
    reader::{Query, Seen},
    why::{Explanation, Inquiry, Kind, Subject},
};

use crate::{
    api::{self, GROUP},
    objects::FLINK_SELECTOR,
};

const fn kind(kind: api::Kind) -> Kind {
    Kind {
        group: GROUP,
        version: "v1beta1",
        name: kind.name(),
        short_name: kind.short_name(),
        namespaced: true,
    }
}

const DEPLOYMENT: Kind = kind(api::Kind::Deployment);
const SESSION_JOB: Kind = kind(api::Kind::SessionJob);
const SNAPSHOT: Kind = kind(api::Kind::Snapshot);
const BLUE_GREEN: Kind = kind(api::Kind::BlueGreen);
pub const KINDS: [Kind; 4] = [DEPLOYMENT, SESSION_JOB, SNAPSHOT, BLUE_GREEN];

/// A snapshot waits for its job, a session job or blue/green deployment for a cluster, and a cluster for its pods.
pub async fn explain(inquiry: &Inquiry<'_>) -> Result<Explanation> {
    let Inquiry { reader, target, .. } = *inquiry;
    let mut chain = vec![(target.clone(), inquiry.fetch::<holds::Object>().await?)];
    let mut facts = holds::Facts::default();
    while let Some(next) = chain.last().and_then(|(target, object)| object.waits_for(target)) {
        match reader.get_as(&next.resource, &next.key).await {
            Seen::Found(object) => chain.push((next, object)),
            Seen::Absent => {
                facts.missing = Some(next);
                break;
            }
            Seen::Unknown => break,
        }
    }
    if let Some((_, parent)) = chain.first().filter(|_| target.kind() == BLUE_GREEN.name) {
        // Between two steps of a transition, the new color does not exist, and the old one is the one to look at.
        if let Some(other) = facts.missing.as_ref().and_then(|_| parent.outgoing(target)) {
            facts.missing = None;
            if let Seen::Found(object) = reader.get_as(&other.resource, &other.key).await {
                chain.push((other, object));
            }
        }
    }
    if let Some((cluster, object)) = chain.last().filter(|it| it.0.kind() == DEPLOYMENT.name) {
        let selector = format!("app={},{FLINK_SELECTOR}", cluster.key.name());
        let namespace = cluster.key.namespace().unwrap_or_default();
        let its = || Query::within(namespace).labels(&selector);
        (facts.deployments, facts.pods) = tokio::join!(reader.list(its()), reader.list(its()));
        if object.may_lack_task_managers(&facts.pods) {
            (facts.quotas, facts.hierarchical) =
                tokio::join!(reader.list(Query::within(namespace)), inquiry.hierarchical_quotas());
        }
    }
    let controllers =
        api::Kind::ALL.into_iter().filter(|it| it.name() == target.kind()).map(api::Kind::plural);
    let subject =
        Subject::Key { controllers: controllers.collect(), key: target.key.to_string(), enqueued: None };
    Ok((holds::explain(&chain, &facts), Some(subject)))
}
