//! The scheduler's part of `trimtab why`: pods, and the limits of queues.

mod declared;
#[cfg(test)]
mod tests;
mod usage;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use trimtab::util::causes;
use trimtab_api::{
    hnc::lineage,
    limit::{Limit, Owner},
    usage::{PodUsage, by_namespace},
};
use trimtab_console::{
    reader::Query,
    why::{
        ConsoleClient, Explanation, Finding, Inquiry, Kind, Subject,
        pod::{hold, phase},
    },
};

use self::usage::Application;
pub use self::usage::{application_of, is_within};

pub const KINDS: [Kind; 1] = [Kind::of::<Pod>("po")];

pub fn explain(pod: &Pod) -> Explanation {
    let node = pod.spec.as_ref().and_then(|it| it.node_name.as_ref());
    let place = match node {
        Some(node) => format!(" on node {node}"),
        None if usage::is_ours_to_schedule(pod) && phase(pod) == "Pending" => {
            "; the scheduler tries it again whenever room is freed or a limit changes".into()
        }
        None => String::new(),
    };
    let subject =
        Subject::Pod { namespace: pod.namespace().unwrap_or_default(), uid: pod.uid().unwrap_or_default() };
    let finding = Finding::new(format!("{}{place}", phase(pod)), hold(pod));
    (finding, usage::is_ours_to_schedule(pod).then_some(subject))
}

/// Fills in where a queue's limit is declared and who uses it, as far as the caller may read.
pub async fn trace(inquiry: &Inquiry<'_>, leader: Option<&(dyn ConsoleClient + 'static)>, limit: &mut Limit) {
    let Owner::Queue { queue, account: None } = &limit.owner else {
        limit.declared = Some(format!("the queue's limits in {}", declared::QUEUE_FILE));
        return;
    };
    let own = inquiry.namespace_object().await;
    let tenant = declared::tenant_of(queue, &lineage(inquiry.namespace(), own.as_ref()));
    let declared = match &tenant {
        Some(tenant) => {
            let quotas = inquiry.reader.page(Query::within(tenant)).await.map(|page| page.items);
            declared::declaration(tenant, quotas.as_deref(), &limit.resource)
        }
        None => None,
    };
    let is_placed = |pod: &Pod| {
        usage::is_ours_to_schedule(pod) && pod.spec.as_ref().is_some_and(|it| it.node_name.is_some())
    };
    let (pods, saw_all) = if let Some(all) = as_scheduled(inquiry, leader, queue, &limit.resource).await {
        (all, true)
    } else if let Some(tenant) = tenant.filter(|_| declared.is_some()) {
        let (namespaces, has_all) = inquiry.subtree(&tenant).await;
        let (pods, saw_all) = inquiry.pod_usage(&namespaces, &limit.resource, is_placed).await;
        (pods, has_all && saw_all)
    } else {
        // Only the scheduler knows where its placement rules have put each pod.
        let is_in_queue = |pod: &Pod| is_placed(pod) && usage::asks_for(pod, queue);
        (inquiry.pod_usage(&[inquiry.namespace().into()], &limit.resource, is_in_queue).await.0, false)
    };
    limit.declared = Some(declared.unwrap_or_else(|| declared::outside_the_tree(queue, own.as_ref())));
    limit.users = by_namespace(&pods, &limit.resource);
    limit.used = saw_all.then(|| limit.users.iter().map(|it| it.amount).sum());
    // The scheduler says that there is no room, and it may be keeping some for a gang's pods to come.
    if limit.has_room() {
        limit.used = None;
    }
}

async fn as_scheduled(
    inquiry: &Inquiry<'_>,
    leader: Option<&(dyn ConsoleClient + 'static)>,
    queue: &str,
    resource: &str,
) -> Option<Vec<PodUsage>> {
    let all = Application::active(leader?, None).await;
    let note = |error: &anyhow::Error| {
        inquiry.reader.note_unread("the queue's applications", &causes(error.as_ref()));
    };
    let in_queue =
        all.inspect_err(note).ok()?.into_iter().filter(|it| usage::is_within(&it.queue_name, queue));
    Some(in_queue.flat_map(|it| it.usage(resource)).collect())
}
