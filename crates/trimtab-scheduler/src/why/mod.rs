//! The scheduler's part of `trimtab why`: pods, and the limits of queues.

mod declared;
pub mod leader;
#[cfg(test)]
mod tests;
mod usage;

use anyhow::Result;
use form_urlencoded::Serializer;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use trimtab::{Key, util::causes};
use trimtab_api::{
    hnc::lineage,
    limit::{Limit, Owner},
    outlook::Lack,
    usage::by_namespace,
};
use trimtab_console::{
    reader::Query,
    why::{
        Application, ConsoleClient, Explanation, Finding, Hold, Inquiry, Kind, Subject,
        pod::{hold, phase},
    },
};

use self::leader::Report;
pub use self::usage::is_within;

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
    let key = Key::new(&pod.namespace().unwrap_or_default(), &pod.name_any());
    let subject = Subject::Pod { key, uid: pod.uid().unwrap_or_default() };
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
    let is_placed = |pod: &Pod| usage::is_ours_to_schedule(pod) && is_bound(pod);
    let query = Serializer::new(String::new())
        .append_pair("queue", queue)
        .append_pair("resource", &limit.resource)
        .finish();
    let told =
        ask(inquiry, leader, &format!("/api/diagnostic/holders?{query}"), "the queue's applications").await;
    let (users, saw_all) = if let Some(users) = told {
        (users, true)
    } else if let Some(tenant) = tenant.filter(|_| declared.is_some()) {
        let (namespaces, has_all) = inquiry.subtree(&tenant).await;
        let (pods, saw_all) = inquiry.pod_usage(&namespaces, &limit.resource, is_placed).await;
        (by_namespace(&pods, &limit.resource), has_all && saw_all)
    } else {
        // Only the scheduler knows where its placement rules have put each pod.
        let is_in_queue = |pod: &Pod| is_placed(pod) && usage::asks_for(pod, queue);
        let (pods, _) = inquiry.pod_usage(&[inquiry.namespace().into()], &limit.resource, is_in_queue).await;
        (by_namespace(&pods, &limit.resource), false)
    };
    limit.declared = Some(declared.unwrap_or_else(|| declared::outside_the_tree(queue, own.as_ref())));
    limit.users = users;
    limit.used = saw_all.then(|| limit.users.iter().map(|it| it.amount).sum());
    // The scheduler says that there is no room, and it may be keeping some for a gang's pods to come.
    if limit.has_room() {
        limit.used = None;
    }
}

/// Fills in who holds the room that a pod lacks, and brings its outlook up to date, as far as the caller may read.
pub async fn trace_wait(
    inquiry: &Inquiry<'_>,
    leader: Option<&(dyn ConsoleClient + 'static)>,
    hold: &mut Hold,
) {
    let (Some(waiting), Some(uid)) =
        (hold.waiting.as_mut().filter(|it| it.wait.outlook.is_some()), &hold.uid)
    else {
        return;
    };
    let path = pod_path(&waiting.pod, uid, "wait");
    if let Some(Report { line, outlook, room }) = ask(inquiry, leader, &path, "the holders of the room").await
    {
        let wait = &mut waiting.wait;
        (wait.line, wait.outlook, waiting.room) = (line, outlook.or(wait.outlook.take()), room);
    } else if let Some(resource) = waiting.wait.lack().filter(|it| !it.is_lasting()).and_then(Lack::resource)
    {
        let own = [waiting.pod.namespace().unwrap_or_default().into()];
        let (pods, _) = inquiry.pod_usage(&own, resource, is_bound).await;
        waiting.own_usage = Some(by_namespace(&pods, resource));
    }
    hold.describe_wait();
}

pub async fn application_of(
    leader: &(dyn ConsoleClient + 'static),
    pod: &Key,
    uid: &str,
) -> Result<Option<Application>> {
    leader.get(&pod_path(pod, uid, "application")).await
}

fn is_bound(pod: &Pod) -> bool {
    pod.spec.as_ref().is_some_and(|it| it.node_name.is_some())
}

fn pod_path(pod: &Key, uid: &str, part: &str) -> String {
    format!("/api/diagnostic/pods/{pod}/{}/{part}", utf8_percent_encode(uid, NON_ALPHANUMERIC))
}

/// `None` without a leader, or if it does not answer, which is noted.
async fn ask<T: DeserializeOwned>(
    inquiry: &Inquiry<'_>,
    leader: Option<&(dyn ConsoleClient + 'static)>,
    path: &str,
    what: &str,
) -> Option<T> {
    let note = |error: &anyhow::Error| inquiry.reader.note_unread(what, &causes(error.as_ref()));
    leader?.get(path).await.inspect_err(note).ok()
}
