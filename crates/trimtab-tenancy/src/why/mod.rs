//! Tenancy's part of `trimtab why`: quotas and anchors. Only this file and `trace` read from the cluster.

mod anchor;
mod quota;
#[cfg(test)]
mod tests;
mod trace;

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, Namespace, ResourceQuota};
use kube::ResourceExt;
use trimtab::Key;
use trimtab_api::limit::is_derived;
use trimtab_console::{
    reader::{Query, Seen},
    why::{Explanation, Finding, Inquiry, Kind, Subject, Warning},
};

pub use self::trace::trace;
use crate::api::{HierarchicalResourceQuota, HierarchyConfiguration, SubnamespaceAnchor, names};

const QUOTA: Kind = Kind::of::<ResourceQuota>("quota");
const HRQ: Kind = Kind::of::<HierarchicalResourceQuota>("hrq");
pub const KINDS: [Kind; 3] = [QUOTA, HRQ, Kind::of::<SubnamespaceAnchor>("subns")];

pub async fn explain(inquiry: &Inquiry<'_>) -> Result<Explanation> {
    let subject = |controller, key: &str| {
        let enqueued = Some("something in its namespace tree changed");
        Some(Subject::Key { controllers: vec![controller], key: key.into(), enqueued })
    };
    let key = inquiry.target.key.to_string();
    Ok(match inquiry.target.kind() {
        kind if kind == QUOTA.name => {
            let own: ResourceQuota = inquiry.fetch().await?;
            let finding = quota::explain(&(&own).into(), &surroundings(inquiry, is_derived(&own)).await);
            (finding, subject("tenancy-resource-quotas", inquiry.namespace()).filter(|_| is_derived(&own)))
        }
        kind if kind == HRQ.name => {
            let own: HierarchicalResourceQuota = inquiry.fetch().await?;
            let finding = quota::explain(&(&own).into(), &surroundings(inquiry, true).await);
            (finding, subject("tenancy-hierarchical-quotas", &key))
        }
        _ => (explain_anchor(inquiry).await?, subject("tenancy-anchors", &key)),
    })
}

async fn surroundings(inquiry: &Inquiry<'_>, is_in_tree: bool) -> quota::Surroundings {
    let over = if is_in_tree { inquiry.hierarchical_quotas().await } else { Vec::new() };
    let some_are_forbidden = inquiry.reader.has_gaps();
    let events =
        inquiry.reader.list::<Event>(Query::within(inquiry.namespace()).fields("reason=FailedCreate")).await;
    let refusals = events.iter().map(Warning::of).collect();
    quota::Surroundings { over, some_are_forbidden, refusals, now: Timestamp::now() }
}

async fn explain_anchor(inquiry: &Inquiry<'_>) -> Result<Finding> {
    let own: SubnamespaceAnchor = inquiry.fetch().await?;
    if anchor::is_ready(&own) {
        return Ok(anchor::explain(&own, &Seen::Unknown, None));
    }
    let keys = (
        Key::cluster_scoped(&own.name_any()),
        Key::new(&own.namespace().unwrap_or_default(), names::HIERARCHY),
    );
    let (child, parent) = tokio::join!(
        inquiry.reader.get::<Namespace>(&keys.0),
        inquiry.reader.get::<HierarchyConfiguration>(&keys.1)
    );
    Ok(anchor::explain(&own, &child, parent.found().as_ref()))
}
