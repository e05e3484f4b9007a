//! Following a limit to where it is declared and who uses it, as far as the caller may read.

use std::{cmp::Reverse, collections::BTreeSet};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Namespace, Pod, ResourceQuota};
use kube::ResourceExt;
use trimtab::Key;
use trimtab_tenancy::api::{
    HierarchicalResourceQuota, HierarchyConfiguration,
    names::{self, label},
};

use super::{
    explain::{Finding, quota},
    history::Application,
    limit::{Limit, Owner},
    usage::{self, Occupant, User, figure},
};
use crate::{
    leader::Line,
    problem::causes,
    reader::{Page, Query, Reader, Seen},
};

/// The most limits that one answer follows.
const MAX_LIMITS: usize = 6;
/// The most namespaces that are read for one limit, and the most ancestors of a namespace.
const MAX_NAMESPACES: usize = 200;
/// Of a quota's namespaces, those that use most have their pods listed.
const MAX_DETAILED: usize = 8;
const PARALLEL: usize = 8;

/// Fills in the limits that hold something in `namespace`.
pub async fn complete(reader: &Reader, namespace: &str, scheduler: Option<&Line>, finding: &mut Finding) {
    let tracer = Tracer { reader, namespace };
    for limit in finding.holds.iter_mut().flat_map(|hold| &mut hold.limits).take(MAX_LIMITS) {
        match limit.owner.clone() {
            Owner::Queue { queue, account: None } => tracer.queue(&queue, scheduler, limit).await,
            Owner::Queue { .. } => {
                limit.declared = Some(format!("the queue's limits in {}", quota::QUEUE_FILE));
            }
            Owner::HierarchicalResourceQuota { namespace, name } => {
                tracer.hierarchical(&namespace, &name, limit).await;
            }
            Owner::ResourceQuota { name } => tracer.plain(&name, limit).await,
        }
    }
}

async fn stored(reader: &Reader, namespace: &str) -> Option<Namespace> {
    reader.get(&Key::cluster_scoped(namespace)).await.found()
}

/// The hierarchical quotas of a namespace and its ancestors, nearest first.
pub async fn quotas_over(reader: &Reader, namespace: &str) -> Vec<HierarchicalResourceQuota> {
    let mut lineage = quota::lineage(namespace, stored(reader, namespace).await.as_ref());
    lineage.truncate(MAX_NAMESPACES);
    stream::iter(&lineage).map(|it| reader.list(Query::within(it))).buffered(PARALLEL).concat().await
}

struct Tracer<'a> {
    reader: &'a Reader,
    /// That of the object which is held.
    namespace: &'a str,
}

impl Tracer<'_> {
    async fn queue(&self, queue: &str, scheduler: Option<&Line>, limit: &mut Limit) {
        let own = stored(self.reader, self.namespace).await;
        let tenant = quota::tenant_of(queue, &quota::lineage(self.namespace, own.as_ref()));
        let declared = match &tenant {
            Some(tenant) => {
                let quotas = self.reader.page(Query::within(tenant)).await.map(|page| page.items);
                quota::declaration(tenant, quotas.as_deref(), &limit.resource)
            }
            None => None,
        };
        let is_placed = |pod: &Pod| {
            usage::is_ours_to_schedule(pod) && pod.spec.as_ref().is_some_and(|it| it.node_name.is_some())
        };
        let (occupants, saw_all) =
            if let Some(all) = self.as_scheduled(scheduler, queue, &limit.resource).await {
                (all, true)
            } else if let Some(tenant) = tenant.filter(|_| declared.is_some()) {
                let (namespaces, has_all) = self.subtree(&tenant).await;
                let (occupants, saw_all) = self.occupants(&namespaces, &limit.resource, is_placed).await;
                (occupants, has_all && saw_all)
            } else {
                // Only the scheduler knows where its placement rules have put each pod.
                let is_in_queue = |pod: &Pod| is_placed(pod) && usage::asks_for(pod, queue);
                (self.occupants(&[self.namespace.into()], &limit.resource, is_in_queue).await.0, false)
            };
        limit.declared = Some(declared.unwrap_or_else(|| quota::outside_the_tree(queue, own.as_ref())));
        limit.users = usage::users(&occupants, &limit.resource);
        limit.used = saw_all.then(|| limit.users.iter().map(|it| it.amount).sum());
        // The scheduler says that there is no room, and it may be keeping some for a gang's pods to come.
        if limit.has_room() {
            limit.used = None;
        }
    }

    async fn as_scheduled(
        &self,
        scheduler: Option<&Line>,
        queue: &str,
        resource: &str,
    ) -> Option<Vec<Occupant>> {
        let all = Application::active(scheduler?, None).await;
        let note = |error: &anyhow::Error| {
            self.reader.note_unread("the queue's applications", &causes(error.as_ref()));
        };
        let in_queue =
            all.inspect_err(note).ok()?.into_iter().filter(|it| usage::is_within(&it.queue_name, queue));
        Some(in_queue.flat_map(|it| it.occupants(resource)).collect())
    }

    async fn hierarchical(&self, root: &str, name: &str, limit: &mut Limit) {
        let stored = self.reader.get::<HierarchicalResourceQuota>(&Key::new(root, name)).await.found();
        if let Some(stored) = &stored {
            limit.maximum = figure(Some(&stored.spec.hard), &limit.resource).unwrap_or(limit.maximum);
            limit.used = figure(Some(&stored.status.used), &limit.resource).or(limit.used);
        }
        limit.declared =
            Some(format!("spec.hard of hrq/{name} in {root}, for that namespace and all below it"));
        let (namespaces, ours) = (self.subtree(root).await.0, format!("{}=true", label::HRQ));
        let read = async |namespace: &String| {
            quota::counter_of(root, name, self.reader.list(Query::within(namespace).labels(&ours)).await)
        };
        let counters: Vec<_> = stream::iter(&namespaces).map(read).buffered(PARALLEL).collect().await;
        self.share_out(counters.iter().flatten(), limit).await;
    }

    async fn plain(&self, name: &str, limit: &mut Limit) {
        limit.declared = Some(format!("spec.hard of quota/{name} in {}", self.namespace));
        let Some(stored) = self.reader.get::<ResourceQuota>(&Key::new(self.namespace, name)).await.found()
        else {
            return;
        };
        let status = stored.status.clone().unwrap_or_default();
        limit.maximum = figure(status.hard.as_ref(), &limit.resource).unwrap_or(limit.maximum);
        limit.used = figure(status.used.as_ref(), &limit.resource).or(limit.used);
        if quota::is_derived(&stored) {
            let above = quotas_over(self.reader, self.namespace).await;
            if let Some(source) = quota::source_of(&stored, &above, &limit.resource) {
                let (namespace, name) = (source.namespace().unwrap_or_default(), source.name_any());
                self.hierarchical(&namespace, &name, limit).await;
                limit.owner = Owner::HierarchicalResourceQuota { namespace, name };
                return;
            }
            limit.declared = Some(format!(
                "a hierarchical quota above {}, of which quota/{name} is a copy",
                self.namespace
            ));
        }
        self.share_out([&stored], limit).await;
    }

    /// Takes each namespace's amount from its ResourceQuota, and the workloads behind that from its pods.
    async fn share_out<'q>(&self, counters: impl IntoIterator<Item = &'q ResourceQuota>, limit: &mut Limit) {
        let share = |counter: &ResourceQuota| {
            let amount =
                figure(counter.status.as_ref()?.used.as_ref(), &limit.resource).filter(|it| !it.is_zero())?;
            Some((
                User { namespace: counter.namespace()?, amount, workloads: Vec::new() },
                quota::is_scoped(counter),
            ))
        };
        let mut shares: Vec<_> = counters.into_iter().filter_map(share).collect();
        shares.sort_by_key(|(user, _)| Reverse(user.amount));
        let detailed = shares.iter().take(MAX_DETAILED).filter(|(_, is_scoped)| !is_scoped);
        let detailed: Vec<_> = detailed.map(|(user, _)| user.namespace.clone()).collect();
        let by_pods =
            usage::users(&self.occupants(&detailed, &limit.resource, |_| true).await.0, &limit.resource);
        let with_workloads = |(user, _): (User, bool)| {
            let same = by_pods.iter().find(|it| it.namespace == user.namespace);
            User { workloads: same.map(|it| it.workloads.clone()).unwrap_or_default(), ..user }
        };
        limit.users = shares.into_iter().map(with_workloads).collect();
    }

    /// The live pods of some namespaces that `counts` accepts, and whether those were all read.
    async fn occupants(
        &self,
        namespaces: &[String],
        resource: &str,
        counts: impl Fn(&Pod) -> bool,
    ) -> (Vec<Occupant>, bool) {
        const LIVE: &str = "status.phase!=Succeeded,status.phase!=Failed";
        let pages =
            stream::iter(namespaces).map(|it| self.reader.page::<Pod>(Query::within(it).fields(LIVE)));
        let (mut pages, mut occupants, mut saw_all) = (pages.buffered(PARALLEL), Vec::new(), true);
        while let Some(page) = pages.next().await {
            saw_all &= page.as_ref().is_some_and(Page::is_whole);
            let pods = page.iter().flat_map(|page| &page.items);
            occupants.extend(pods.filter(|pod| counts(pod)).filter_map(|pod| Occupant::of(pod, resource)));
        }
        (occupants, saw_all)
    }

    /// The namespaces from `root` down, and whether those are all of them. A tenant may not list namespaces, and
    /// gets those that the hierarchies open to them name.
    async fn subtree(&self, root: &str) -> (Vec<String>, bool) {
        let query = Query::everywhere().labels(&label::tree_depth(root)).optional();
        let (mut found, mut has_all) = (BTreeSet::from([root.to_owned(), self.namespace.into()]), true);
        if let Some(page) = self.reader.page::<Namespace>(query).await {
            found.extend(page.items.iter().map(ResourceExt::name_any));
        } else {
            let mut unvisited: Vec<_> = found.iter().cloned().collect();
            while let Some(namespace) = unvisited.pop().filter(|_| found.len() <= MAX_NAMESPACES) {
                match self.reader.get::<HierarchyConfiguration>(&Key::new(&namespace, names::HIERARCHY)).await
                {
                    Seen::Found(it) => {
                        unvisited
                            .extend(it.status.children.into_iter().filter(|it| found.insert(it.clone())));
                    }
                    Seen::Absent => {}
                    Seen::Unknown => has_all = false,
                }
            }
        }
        if found.len() > MAX_NAMESPACES {
            self.reader.note_unread(
                &format!("namespaces below {root}"),
                &format!("there are more than {MAX_NAMESPACES}"),
            );
            has_all = false;
        }
        (found.into_iter().take(MAX_NAMESPACES).collect(), has_all)
    }
}
