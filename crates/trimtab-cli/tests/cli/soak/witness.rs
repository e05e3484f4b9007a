//! Feeds the books every change of a pod or a ResourceQuota, in the order that etcd stored them.
//!
//! When a watch breaks it lists both at one revision and goes on from there. So each state that is judged did exist.

use std::{collections::BTreeSet, pin::pin, time::Duration};

use futures::{Stream, StreamExt, future::ready};
use k8s_openapi::{
    api::core::v1::{Pod, ResourceQuota},
    apimachinery::pkg::api::resource::Quantity,
};
use kube::{
    Api, ResourceExt,
    api::{ListParams, VersionMatch, WatchEvent, WatchParams},
};
use tokio::time::{Instant, sleep};

use super::{
    api::answer,
    books::{Books, Change, Claim, TENANTS, Verdict},
    site::Site,
};

pub const WAITED_FOR_NODE: &str = "pods that waited for a node";
pub const GANG_BOUND: &str = "pods bound, of gangs";

/// The server writes amounts of this size in only two ways.
fn millis(Quantity(text): &Quantity) -> u64 {
    text.strip_suffix('m').map_or_else(|| text.parse::<u64>().unwrap() * 1000, |it| it.parse().unwrap())
}

/// An object, and whether it has just gone.
enum Seen {
    Pod(Box<Pod>, bool),
    Quota(Box<ResourceQuota>, bool),
}

/// Each event with its revision, up to the first error.
fn events<K: ResourceExt>(
    watch: impl Stream<Item = kube::Result<WatchEvent<K>>>,
    seen: fn(Box<K>, bool) -> Seen,
) -> impl Stream<Item = (u64, Seen)> {
    watch.scan((), move |(), event| {
        let (object, is_gone) = match event {
            Ok(WatchEvent::Added(object) | WatchEvent::Modified(object)) => (object, false),
            Ok(WatchEvent::Deleted(object)) => (object, true),
            _ => return ready(None),
        };
        ready(Some((object.resource_version().unwrap().parse().unwrap(), seen(object.into(), is_gone))))
    })
}

struct Witness<'a> {
    site: &'a Site,
    books: Books,
    /// What has been counted of each pod, by its uid.
    counted: BTreeSet<(String, String)>,
}

/// Never returns.
pub async fn follow(site: &Site) {
    let mut witness = Witness { site, books: Books::default(), counted: BTreeSet::new() };
    loop {
        // It fails whenever the API server does. The drill shows that it has come back.
        let _ = witness.list_and_watch().await;
        sleep(Duration::from_millis(200)).await;
    }
}

impl Witness<'_> {
    async fn list_and_watch(&mut self) -> Result<(), String> {
        let client = &self.site.api.0;
        let (pods, quotas) = (Api::<Pod>::all(client.clone()), Api::<ResourceQuota>::all(client.clone()));
        let first = answer(pods.list(&ListParams::default())).await?;
        let revision = first.metadata.resource_version.clone().unwrap();
        let second =
            answer(quotas.list(&ListParams::default().at(&revision).matching(VersionMatch::Exact))).await?;
        let listed = first.into_iter().map(|it| Seen::Pod(it.into(), false));
        let listed = listed.chain(second.into_iter().map(|it| Seen::Quota(it.into(), false)));
        let listing: Vec<_> = listed.map(|seen| self.read(seen)).collect();
        self.books.reopen(listing, Instant::now());
        self.site.tally.count("history: listings");
        self.judge(&revision);

        let params = WatchParams::default().disable_bookmarks();
        let mut pods = pin!(events(answer(pods.watch(&params, &revision)).await?, Seen::Pod).peekable());
        let mut quotas =
            pin!(events(answer(quotas.watch(&params, &revision)).await?, Seen::Quota).peekable());
        // An event is next only once the other watch has shown a later one.
        while let (Some(pod), Some(quota)) = tokio::join!(pods.as_mut().peek(), quotas.as_mut().peek()) {
            let (revision, seen) =
                if pod.0 < quota.0 { pods.next().await } else { quotas.next().await }.unwrap();
            let change = self.read(seen);
            self.books.enter(change, Instant::now());
            self.site.tally.count("history: changes");
            self.judge(&revision.to_string());
        }
        Ok(())
    }

    fn judge(&mut self, revision: &str) {
        let tally = &self.site.tally;
        for (limit, verdict) in self.books.judge(Instant::now()) {
            if let Some(tenant) = limit.strip_prefix("quota ") {
                let how = if self.books.allowance(tenant) == 0 { "strictly" } else { "with an allowance" };
                tally.count(format!("{limit}: rises judged {how}"));
            }
            match verdict {
                Verdict::Within => {}
                Verdict::Full => tally.count(format!("{limit}: exactly full")),
                Verdict::Miscounted => tally.count(format!("{limit}: passed by Kubernetes' miscount")),
                Verdict::Over(by) => {
                    tally.breach(format!("{limit} is passed by {by}m at revision {revision}"));
                }
            }
        }
    }

    fn read(&mut self, seen: Seen) -> Change {
        match seen {
            Seen::Quota(quota, is_gone) => {
                let used = quota.status.as_ref().and_then(|it| it.used.as_ref()?.get("requests.cpu"));
                Change::Count(quota.namespace().unwrap(), used.filter(|_| !is_gone).map(millis))
            }
            Seen::Pod(pod, is_gone) => {
                self.note(&pod);
                let (spec, phase) =
                    (pod.spec.as_ref().unwrap(), pod.status.as_ref().unwrap().phase.as_deref());
                let cpus = spec
                    .containers
                    .iter()
                    .filter_map(|it| it.resources.as_ref()?.requests.as_ref()?.get("cpu"));
                let claim = Claim {
                    namespace: pod.namespace().unwrap(),
                    node: spec.node_name.clone(),
                    millis: cpus.map(millis).sum(),
                };
                let is_live = !is_gone && !matches!(phase, Some("Succeeded" | "Failed"));
                Change::Pod(pod.uid().unwrap(), is_live.then_some(claim))
            }
        }
    }

    /// Counts what the scheduler has done with a pod.
    fn note(&mut self, pod: &Pod) {
        let (status, mut facts) = (pod.status.as_ref().unwrap(), Vec::<String>::new());
        if pod.spec.as_ref().unwrap().node_name.is_some() {
            facts.push("pods bound".into());
            facts.extend(pod.name_any().starts_with("gang").then(|| GANG_BOUND.into()));
        }
        for message in status.conditions.iter().flatten().filter_map(|it| it.message.as_ref()) {
            facts.extend(message.contains("short of cpu").then(|| WAITED_FOR_NODE.into()));
            let queues = TENANTS.iter().filter_map(|it| it.queue);
            let full = queues.filter(|(path, _)| message.contains(&format!("queue {path} has no room")));
            facts.extend(full.map(|(path, _)| format!("queue {path}: pods that waited")));
        }
        for fact in facts {
            if self.counted.insert((pod.uid().unwrap(), fact.clone())) {
                self.site.tally.count(fact);
            }
        }
        if status.phase.as_deref() == Some("Failed") && pod.metadata.deletion_timestamp.is_none() {
            self.site.tally.breach(format!("pod {} was failed: {:?}", pod.name_any(), status.message));
        }
    }
}
