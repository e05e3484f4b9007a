//! Reads of a namespace tree and its pods, as far as the caller may read them.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::ResourceExt;
use trimtab::Key;
use trimtab_api::{
    hnc::{
        HierarchicalResourceQuota, HierarchyConfiguration, lineage,
        names::{self, label},
    },
    usage::PodUsage,
};

use super::Inquiry;
use crate::reader::{Page, Query, Seen};

/// The most namespaces that are read for one limit, and the most ancestors of a namespace.
const MAX_NAMESPACES: usize = 200;
/// How many namespaces are read at once.
pub const PARALLEL: usize = 8;

impl Inquiry<'_> {
    pub async fn namespace_object(&self) -> Option<Namespace> {
        self.reader.get(&Key::cluster_scoped(self.namespace())).await.found()
    }

    /// The hierarchical quotas of the target's namespace and its ancestors, nearest first.
    pub async fn hierarchical_quotas(&self) -> Vec<HierarchicalResourceQuota> {
        let mut lineage = lineage(self.namespace(), self.namespace_object().await.as_ref());
        lineage.truncate(MAX_NAMESPACES);
        stream::iter(&lineage).map(|it| self.reader.list(Query::within(it))).buffered(PARALLEL).concat().await
    }

    /// The usage of the live pods in `namespaces` that `counts` accepts, and whether every pod was read.
    pub async fn pod_usage(
        &self,
        namespaces: &[String],
        resource: &str,
        counts: impl Fn(&Pod) -> bool,
    ) -> (Vec<PodUsage>, bool) {
        const LIVE: &str = "status.phase!=Succeeded,status.phase!=Failed";
        let pages =
            stream::iter(namespaces).map(|it| self.reader.page::<Pod>(Query::within(it).fields(LIVE)));
        let (mut pages, mut usage, mut saw_all) = (pages.buffered(PARALLEL), Vec::new(), true);
        while let Some(page) = pages.next().await {
            saw_all &= page.as_ref().is_some_and(Page::is_whole);
            let pods = page.iter().flat_map(|page| &page.items);
            usage.extend(pods.filter(|pod| counts(pod)).filter_map(|pod| PodUsage::of(pod, resource)));
        }
        (usage, saw_all)
    }

    /// The namespaces from `root` down, and whether those are all of them. A caller who may not list
    /// namespaces gets the children named by the hierarchies that they can read.
    pub async fn subtree(&self, root: &str) -> (Vec<String>, bool) {
        let query = Query::everywhere().labels(&label::tree_depth(root)).optional();
        let (mut found, mut has_all) = (BTreeSet::from([root.to_owned(), self.namespace().into()]), true);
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
