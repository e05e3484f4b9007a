//! Feeds the books every change of a pod, with the moves that etcd had stored before it.
//!
//! When the watch breaks it lists the pods and goes on from there. So each state that is judged did exist.

use std::{collections::BTreeSet, pin::pin, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{ListParams, WatchEvent, WatchParams},
};
use tokio::time::{Instant, sleep};

use super::{
    api::{Kind, answer},
    books::{Books, Claim, TENANTS, Verdict},
    moves::{self, MOVERS},
    sent::Request,
    site::Site,
};

pub const WAITED_FOR_NODE: &str = "pods that waited for a node";
pub const GANG_BOUND: &str = "pods bound, of gangs";
pub const MOVED_RUNNING: &str = "moves of a namespace with pods on nodes";
pub const MOVED_OVER: &str = "moves that brought a quota over its limit";
pub const FOLLOWED: &str = "history: changes";

/// The server writes amounts of this size in only two ways.
pub fn millis(text: &str) -> u64 {
    text.strip_suffix('m').map_or_else(|| text.parse::<u64>().unwrap() * 1000, |it| it.parse().unwrap())
}

struct Witness<'a> {
    site: &'a Site,
    books: Books,
    /// How many moves of each mover are stored.
    stored_moves: [usize; MOVERS.len()],
    /// What has been counted of each pod, by its uid.
    counted: BTreeSet<(String, String)>,
}

/// Never returns.
pub async fn follow(site: &Site) {
    let mut witness =
        Witness { site, books: Books::default(), stored_moves: Default::default(), counted: BTreeSet::new() };
    loop {
        // It fails whenever the API server does. The drill shows that it has come back.
        let _ = witness.list_and_watch().await;
        sleep(Duration::from_millis(200)).await;
    }
}

impl Witness<'_> {
    async fn list_and_watch(&mut self) -> Result<(), String> {
        let pods = Api::<Pod>::all(self.site.api.0.clone());
        let list = answer(pods.list(&ListParams::default())).await?;
        let revision = list.metadata.resource_version.clone().unwrap();
        self.follow_moves(&revision).await?;
        let listing = list.iter().filter_map(|pod| Some((pod.uid().unwrap(), self.read(pod)?))).collect();
        self.books.reopen(listing, Instant::now());
        self.site.tally.count("history: listings");
        self.judge(&revision);

        let params = WatchParams::default().disable_bookmarks();
        let mut events = pin!(answer(pods.watch(&params, &revision)).await?);
        loop {
            let (pod, is_gone) = match events.next().await {
                Some(Ok(WatchEvent::Added(pod) | WatchEvent::Modified(pod))) => (pod, false),
                Some(Ok(WatchEvent::Deleted(pod))) => (pod, true),
                _ => return Ok(()),
            };
            let revision = pod.resource_version().unwrap();
            self.follow_moves(&revision).await?;
            let claim = self.read(&pod).filter(|_| !is_gone);
            self.books.enter(pod.uid().unwrap(), claim, Instant::now());
            self.site.tally.count(FOLLOWED);
            self.judge(&revision);
        }
    }

    /// Tells the books of the moves that were stored by `revision`. It asks only while a move is unaccounted for.
    async fn follow_moves(&mut self, revision: &str) -> Result<(), String> {
        let Site { api, moves, tally, .. } = self.site;
        let hierarchies = if MOVERS.map(|mover| moves.of(mover).len()) == self.stored_moves {
            Vec::new()
        } else {
            api.list_at(Kind::HierarchyConfiguration, revision).await?
        };
        for (mover, stored) in MOVERS.into_iter().zip(&mut self.stored_moves) {
            let (before, was_over) = (*stored, self.books.quotas_over());
            if let Some(hierarchy) = hierarchies.iter().find(|it| it.namespace().unwrap() == mover) {
                *stored = moves::stored(hierarchy);
            }
            // Also without a new move, since the reply to the last one may have come.
            self.books.place(mover, moves.of(mover)[..*stored].to_vec());
            if *stored != before {
                tally.add(MOVED_RUNNING, usize::from(self.books.has_bound_pods(mover)));
                tally.add(MOVED_OVER, usize::from(self.books.quotas_over() > was_over));
            }
        }
        Ok(())
    }

    fn judge(&mut self, revision: &str) {
        let tally = &self.site.tally;
        for (limit, verdict) in self.books.judge() {
            tally.count(format!("{limit}: rises judged"));
            match verdict {
                Verdict::Within => {}
                Verdict::Full => tally.count(format!("{limit}: exactly full")),
                Verdict::RacedMove => tally.count(format!("{limit}: over, by a request that raced a move")),
                Verdict::Over(by) => {
                    let is_first = !tally.has_breach(&format!("{limit} "));
                    tally.breach(format!("{limit} is passed by {by}m at revision {revision}"));
                    if is_first && limit.starts_with("quota") {
                        print!("{}", self.books);
                    }
                }
            }
        }
    }

    /// `None` once the pod has finished.
    fn read(&mut self, pod: &Pod) -> Option<Claim> {
        self.note(pod);
        let (spec, phase) = (pod.spec.as_ref().unwrap(), pod.status.as_ref().unwrap().phase.as_deref());
        let cpus =
            spec.containers.iter().filter_map(|it| it.resources.as_ref()?.requests.as_ref()?.get("cpu"));
        let (name, millis) = (pod.name_any(), cpus.map(|it| millis(&it.0)).sum());
        let sent = [Request::Resize(millis), Request::Create]
            .into_iter()
            .find_map(|it| self.site.sent.when(&name, it));
        let claim = Claim {
            namespace: pod.namespace().unwrap(),
            node: spec.node_name.clone(),
            millis,
            // The latest time is the strictest.
            sent: sent.unwrap_or_else(Instant::now),
        };
        // Kubernetes stops counting at the end of the grace period. A fault can leave a pod there, half deleted.
        let is_past_grace = pod.metadata.deletion_grace_period_seconds == Some(0);
        (!is_past_grace && !matches!(phase, Some("Succeeded" | "Failed"))).then_some(claim)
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
