//! Follows a quota's limit to where it is declared and who uses it, as far as the caller may read.

use std::cmp::Reverse;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::ResourceQuota;
use kube::ResourceExt;
use trimtab::Key;
use trimtab_api::{
    limit::{Limit, Owner, figure, is_derived},
    usage::{self, NamespaceUsage},
};
use trimtab_console::{
    reader::Query,
    why::{Inquiry, tree::PARALLEL},
};

use super::quota;
use crate::api::{HierarchicalResourceQuota, names::label};

/// Of a quota's namespaces, those that use most have their pods listed.
const MAX_DETAILED: usize = 8;

pub async fn trace(inquiry: &Inquiry<'_>, limit: &mut Limit) {
    match limit.owner.clone() {
        Owner::HierarchicalResourceQuota { namespace, name } => {
            hierarchical(inquiry, &namespace, &name, limit).await;
        }
        Owner::ResourceQuota { name } => plain(inquiry, &name, limit).await,
        Owner::Queue { .. } => {}
    }
}

async fn hierarchical(inquiry: &Inquiry<'_>, root: &str, name: &str, limit: &mut Limit) {
    let stored = inquiry.reader.get::<HierarchicalResourceQuota>(&Key::new(root, name)).await.found();
    if let Some(stored) = &stored {
        limit.maximum = figure(Some(&stored.spec.hard), &limit.resource).unwrap_or(limit.maximum);
        limit.used = figure(Some(&stored.status.used), &limit.resource).or(limit.used);
    }
    limit.declared = Some(format!("spec.hard of hrq/{name} in {root}, for that namespace and all below it"));
    let (namespaces, ours) = (inquiry.subtree(root).await.0, format!("{}=true", label::HRQ));
    let read = async |namespace: &String| {
        quota::counter_of(root, name, inquiry.reader.list(Query::within(namespace).labels(&ours)).await)
    };
    let counters: Vec<_> = stream::iter(&namespaces).map(read).buffered(PARALLEL).collect().await;
    attribute_usage(inquiry, counters.iter().flatten(), limit).await;
}

async fn plain(inquiry: &Inquiry<'_>, name: &str, limit: &mut Limit) {
    limit.declared = Some(format!("spec.hard of quota/{name} in {}", inquiry.namespace()));
    let Some(stored) =
        inquiry.reader.get::<ResourceQuota>(&Key::new(inquiry.namespace(), name)).await.found()
    else {
        return;
    };
    let status = stored.status.clone().unwrap_or_default();
    limit.maximum = figure(status.hard.as_ref(), &limit.resource).unwrap_or(limit.maximum);
    limit.used = figure(status.used.as_ref(), &limit.resource).or(limit.used);
    if is_derived(&stored) {
        let above = inquiry.hierarchical_quotas().await;
        if let Some(source) = quota::source_of(&stored, &above, &limit.resource) {
            let (namespace, name) = (source.namespace().unwrap_or_default(), source.name_any());
            hierarchical(inquiry, &namespace, &name, limit).await;
            limit.owner = Owner::HierarchicalResourceQuota { namespace, name };
            return;
        }
        limit.declared = Some(format!(
            "a hierarchical quota above {}, of which quota/{name} is a copy",
            inquiry.namespace()
        ));
    }
    attribute_usage(inquiry, [&stored], limit).await;
}

/// Takes each namespace's amount from its ResourceQuota, and the workloads behind that from its pods.
async fn attribute_usage<'q>(
    inquiry: &Inquiry<'_>,
    counters: impl IntoIterator<Item = &'q ResourceQuota>,
    limit: &mut Limit,
) {
    let share = |counter: &ResourceQuota| {
        let amount =
            figure(counter.status.as_ref()?.used.as_ref(), &limit.resource).filter(|it| !it.is_zero())?;
        Some((
            NamespaceUsage { namespace: counter.namespace()?, amount, workloads: Vec::new() },
            quota::is_scoped(counter),
        ))
    };
    let mut shares: Vec<_> = counters.into_iter().filter_map(share).collect();
    shares.sort_by_key(|(user, _)| Reverse(user.amount));
    let detailed = shares.iter().take(MAX_DETAILED).filter(|(_, is_scoped)| !is_scoped);
    let detailed: Vec<_> = detailed.map(|(user, _)| user.namespace.clone()).collect();
    let by_pods = usage::by_namespace(
        &inquiry.pod_usage(&detailed, &limit.resource, |_| true).await.0,
        &limit.resource,
    );
    let with_workloads = |(user, _): (NamespaceUsage, bool)| {
        let same = by_pods.iter().find(|it| it.namespace == user.namespace);
        NamespaceUsage { workloads: same.map(|it| it.workloads.clone()).unwrap_or_default(), ..user }
    };
    limit.users = shares.into_iter().map(with_workloads).collect();
}
