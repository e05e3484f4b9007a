//! One scheduler's control plane: submitting groups to it, following their bindings, and checking the result.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use http::Method;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, Pod};
use serde::de::IgnoredAny;
use tokio::time::{Instant, sleep};
use trimtab::{Cluster, Events};

use super::{
    contender::Contender,
    groups::{self, GPUS_OF_A_NODE, GROUP_PREFIX, Group, Policy},
};
use crate::{
    contestant::Contestant,
    scenario::{
        binary::wait,
        scheduling::{QUIET, STUCK, collection, follow, objects},
    },
    server::{Server, USER, each},
};

/// Marks the harness's own writes in the audit log.
const HARNESS: &str = "fieldManager=harness";
/// A scheduler may plan a large gang for long before it binds any member.
const PATIENCE: Duration = Duration::from_mins(10);
/// How often CPU is read while Events arrive.
const SAMPLE: Duration = Duration::from_millis(100);
/// The index of the first group that is not measured.
const UNMEASURED: usize = 1_000_000;

pub struct Stage {
    pub server: Server,
    pub contender: Contender,
    cluster: Cluster,
    nodes: usize,
}

/// The bindings and `Scheduled` Events from some moment on.
pub struct Watch {
    bindings: Events<IgnoredAny>,
    events: Events<IgnoredAny>,
    since: Timestamp,
}

pub struct Outcome {
    pub first_binding: Instant,
    pub last_binding: Instant,
    /// From the process's start to its last Event.
    pub cpu: Duration,
    /// Writes of pods and of their Events, failed ones included.
    pub member_writes: usize,
    /// Such as those of a PodGroup's status. Reviews of its own access and identity are left out.
    pub other_writes: usize,
}

impl Stage {
    pub async fn set(contender: Contender, peers: &Path, nodes: usize, policy: Policy) -> Result<Self> {
        let server = Server::start_for_contest(peers).await?;
        server
            .create_namespaces(&(0..objects::NAMESPACES).map(objects::namespace).collect::<Vec<_>>())
            .await?;
        contender.prepare(&server, peers, policy).await?;
        let cluster = Cluster::builder(server.plane.config()).build()?;
        let stage = Self { server, contender, cluster, nodes };
        each(0..nodes, async |index| stage.add_node(index).await).await?;
        Ok(stage)
    }

    async fn add_node(&self, index: usize) -> Result<()> {
        self.server.write(Method::POST, &format!("/api/v1/nodes?{HARNESS}"), &groups::node(index)).await
    }

    /// Creates the PodGroups, and then the pods.
    pub async fn submit(&self, groups: &[Group]) -> Result<()> {
        for group in groups {
            if let Some(object) = self.contender.pod_group(group) {
                let api = object["apiVersion"].as_str().unwrap_or_default();
                let path = format!("/apis/{api}/namespaces/{}/podgroups?{HARNESS}", group.namespace());
                self.server.write(Method::POST, &path, &object).await?;
            }
        }
        let pods =
            groups.iter().flat_map(|group| (0..group.size).map(|member| self.contender.pod(group, member)));
        each(pods, async |pod| {
            self.server.write(Method::POST, &format!("{}?{HARNESS}", collection(&pod)), &pod).await
        })
        .await
    }

    pub async fn watch(&self) -> Result<Watch> {
        let bound =
            self.cluster.select::<Pod>().field_not("spec.nodeName", "").metadata_only().view().informer()?;
        let scheduled =
            self.cluster.select::<Event>().field("reason", "Scheduled").metadata_only().view().informer()?;
        bound.wait_synced(STUCK).await?;
        scheduled.wait_synced(STUCK).await?;
        Ok(Watch { bindings: bound.subscribe(), events: scheduled.subscribe(), since: Timestamp::now() })
    }

    /// Waits until `count` more pods are bound, and the scheduler has written what it will about them.
    pub async fn follow(
        &self,
        watch: &mut Watch,
        count: usize,
        scheduler: &mut Contestant,
    ) -> Result<Outcome> {
        let name = scheduler.name;
        let (span, bound) = tokio::select! {
            followed = follow(&mut watch.bindings, count, PATIENCE) => followed,
            ended = wait_for_exit(scheduler) => return Err(ended),
        };
        let (first_binding, last_binding) =
            span.filter(|_| bound == count).with_context(|| format!("{name} bound {bound} of {count}"))?;

        // An idle Volcano is not free, so the wait for Events that never come must not count.
        let (mut cpu, mut recorded, mut last_event) = (scheduler.cpu()?, 0, Instant::now());
        while last_event.elapsed() < QUIET {
            if let (Some((_, last)), seen) = follow(&mut watch.events, count - recorded, SAMPLE).await {
                (cpu, recorded, last_event) = (scheduler.cpu()?, recorded + seen, last);
            } else if recorded == count {
                sleep(SAMPLE).await;
            }
        }
        // A peer that drops Events only spares itself work.
        ensure!(
            recorded == count || self.contender != Contender::Trimtab,
            "{name} wrote {recorded} of {count} Events"
        );

        let (mut member_writes, mut other_writes, mut kinds) = (0, 0, BTreeMap::<_, usize>::new());
        let since = std::mem::replace(&mut watch.since, Timestamp::now());
        for write in self.server.plane.audit() {
            let is_schedulers = write.user == USER && !write.uri.contains(HARNESS);
            if is_schedulers && write.received >= since && !write.resource.starts_with("selfsubject") {
                let is_member =
                    matches!(&*write.resource, "pods" | "events") && !write.name.starts_with(GROUP_PREFIX);
                *(if is_member { &mut member_writes } else { &mut other_writes }) += 1;
                *kinds
                    .entry(format!("{} {}/{}", write.verb, write.resource, write.subresource))
                    .or_default() += 1;
            }
        }
        eprintln!("{name} bound {count} pods with the writes {kinds:?}");
        Ok(Outcome { first_binding, last_binding, cpu, member_writes, other_writes })
    }

    /// Has a small gang bound, so that the scheduler has started and has seen both pods and groups.
    pub async fn warm_up(&self, watch: &mut Watch, scheduler: &mut Contestant) -> Result<()> {
        self.submit(&[Group::new(UNMEASURED, 2, Policy::Gang)]).await?;
        self.follow(watch, 2, scheduler).await.map(drop)
    }

    /// The numbers of the nodes that each group's bound pods are on, by the group's name.
    async fn placement(&self) -> Result<BTreeMap<String, Vec<usize>>> {
        let mut placement = BTreeMap::<_, Vec<usize>>::new();
        for pod in self.cluster.select::<Pod>().field_not("spec.nodeName", "").list().await? {
            let node = pod.decode()?.spec.unwrap_or_default().node_name.unwrap_or_default();
            let group = pod.label("app").context("a pod is not one of the harness's")?;
            placement.entry(group).or_default().push(node.trim_start_matches("node-").parse()?);
        }
        Ok(placement)
    }

    /// Fails if a node is overfilled, or a group is not whole or not in one domain.
    pub async fn check(&self, groups: &[Group]) -> Result<()> {
        let (name, placement) = (self.contender.name(), self.placement().await?);
        let mut members = BTreeMap::<_, usize>::new();
        for node in placement.values().flatten() {
            *members.entry(node).or_default() += 1;
        }
        ensure!(members.values().all(|it| *it <= GPUS_OF_A_NODE), "{name} overfilled a node");
        for group in groups {
            let nodes = placement.get(&group.name()).map_or(&[][..], Vec::as_slice);
            ensure!(nodes.len() == group.size, "{name} bound {} of a group of {}", nodes.len(), group.size);
            let domains: BTreeSet<_> = nodes.iter().copied().map(objects::zone).collect();
            ensure!(
                group.policy != Policy::GangInOneDomain || domains.len() == 1,
                "{name} spread a gang over {domains:?}"
            );
        }
        Ok(())
    }

    /// Gangs that all fit are also bound whole by a scheduler that ignores them. This gives it one that does not.
    pub async fn check_all_or_none(&self) -> Result<()> {
        self.add_node(self.nodes).await?;
        let node = Some(objects::node_name(self.nodes));
        let too_large = Group { node, ..Group::new(UNMEASURED + 1, GPUS_OF_A_NODE + 1, Policy::Gang) };
        let later = Group::new(UNMEASURED + 2, 1, Policy::Gang);
        let (too_large_name, later_name) = (too_large.name(), later.name());
        self.submit(&[too_large, later]).await?;
        sleep(QUIET).await;
        wait("a later gang to be bound", async || Ok(self.placement().await?.contains_key(&later_name)))
            .await?;
        let is_untouched = !self.placement().await?.contains_key(&too_large_name);
        ensure!(is_untouched, "{} bound part of a gang that does not fit", self.contender.name());
        Ok(())
    }
}

async fn wait_for_exit(scheduler: &mut Contestant) -> anyhow::Error {
    loop {
        if let Err(ended) = scheduler.check_alive() {
            return ended;
        }
        sleep(SAMPLE).await;
    }
}
