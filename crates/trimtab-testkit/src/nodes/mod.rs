//! Simulated nodes: their options, starting them, and the handle that keeps them alive.
//!
//! [`machine`] and [`pod`] say what a kubelet would write, and [`kubelet`] writes it.

mod kubelet;
mod machine;
mod pod;

use std::{collections::BTreeMap, time::Duration};

use kube::Config;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};
use trimtab::{Cluster, Failure, Manager};

use crate::Error;

/// The most nodes that Kubernetes supports in one cluster.
const MAX_NODES: usize = 5000;

/// Nodes that exist only in the API server. Their pods run no container, but report that they do.
///
/// ```no_run
/// # async fn test(plane: &trimtab_testkit::ControlPlane) -> Result<(), trimtab_testkit::Error> {
/// let nodes = trimtab_testkit::Nodes::builder(3).place_pods(true).start(plane.config()).await?;
/// assert_eq!(nodes.names(), ["node-0", "node-1", "node-2"]);
/// # Ok(()) }
/// ```
///
/// Dropping this silences them, as a power cut would: the Node objects stay, and turn `NotReady`.
#[derive(Debug)]
pub struct Nodes {
    names: Vec<String>,
    task: JoinHandle<trimtab::Result<()>>,
    stop: DropGuard,
}

impl Nodes {
    /// The pod annotation that says how long its containers run, such as `90s` or `5m`.
    pub const RUN_FOR: &str = "simulation.trimtab.dev/run-for";
    /// The pod annotation that gives their exit code, from 0 to 255.
    pub const EXIT_CODE: &str = "simulation.trimtab.dev/exit-code";
    /// The node label that holds the name of its pool.
    pub const POOL: &str = "simulation.trimtab.dev/pool";

    /// Options for `count` nodes, at most 5,000.
    pub fn builder(count: usize) -> NodesBuilder {
        let capacity =
            [("cpu", "16"), ("memory", "64Gi"), ("ephemeral-storage", "200Gi"), ("pods", "110")].into_iter();
        NodesBuilder {
            count,
            pool: "node".into(),
            capacity: capacity.map(|(resource, amount)| (resource.into(), amount.into())).collect(),
            labels: BTreeMap::new(),
            taints: Vec::new(),
            heartbeat: Duration::from_secs(20),
            place_pods: false,
            on_progress: Box::new(drop),
        }
    }

    /// The nodes' names.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// Silences the nodes, and waits for the writes under way.
    pub async fn stop(self) -> Result<(), Error> {
        drop(self.stop);
        let ended = self.task.await.map_err(|error| Error::Nodes(error.to_string()))?;
        ended.map_err(|error| Error::Nodes(error.to_string()))
    }
}

/// Options for [`Nodes`].
#[must_use]
pub struct NodesBuilder {
    count: usize,
    pool: String,
    capacity: BTreeMap<String, String>,
    labels: BTreeMap<String, String>,
    taints: Vec<String>,
    heartbeat: Duration,
    place_pods: bool,
    on_progress: Box<dyn Fn(usize) + Send + Sync>,
}

impl NodesBuilder {
    /// Names the nodes `POOL-0`, `POOL-1` and so on; the default is `node`. Pools can share a cluster.
    /// Nodes that an earlier, larger start of this pool left behind are deleted.
    pub fn pool(mut self, name: &str) -> Self {
        self.pool = name.into();
        self
    }

    /// Sets how much of a resource each node has. The defaults are 16 `cpu`, 64Gi of `memory`, 200Gi of
    /// `ephemeral-storage` and 110 `pods`. All of it is allocatable.
    pub fn capacity(mut self, resource: &str, amount: &str) -> Self {
        self.capacity.insert(resource.into(), amount.into());
        self
    }

    /// Adds a label to each node, or replaces one of the usual ones.
    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }

    /// Adds a `NoSchedule` taint with this key to each new node. [`place_pods`](Self::place_pods) ignores it.
    pub fn taint(mut self, key: &str) -> Self {
        self.taints.push(key.into());
        self
    }

    /// How often each Lease is renewed, from 1 s to an hour; the default is 20 s. It costs a write for each
    /// node, and must stay below the controller manager's `--node-monitor-grace-period` of 50 s.
    pub fn heartbeat(mut self, period: Duration) -> Self {
        self.heartbeat = period.clamp(Duration::from_secs(1), Duration::from_hours(1));
        self
    }

    /// Whether to bind pods that name the default scheduler to these nodes in turn; off by default.
    /// It honours scheduling gates, cordons and a daemon set's choice of node, and nothing else.
    pub fn place_pods(mut self, place: bool) -> Self {
        self.place_pods = place;
        self
    }

    /// Calls `report` with the number of nodes registered so far.
    pub fn on_progress(mut self, report: impl Fn(usize) + Send + Sync + 'static) -> Self {
        self.on_progress = Box::new(report);
        self
    }

    /// Registers the nodes as Ready, and runs them on the current tokio runtime.
    pub async fn start(self, config: Config) -> Result<Nodes, Error> {
        Box::pin(self.launch(config)).await.map_err(|failure| Error::Nodes(failure.to_string()))
    }

    async fn launch(self, config: Config) -> Result<Nodes, Failure> {
        if self.count > MAX_NODES {
            return Err(format!("{} nodes are more than the limit of {MAX_NODES}", self.count).into());
        }
        let names = (0..self.count).map(|index| self.name(index)).collect();
        let cluster = Cluster::builder(config).field_manager("simulated-kubelet").build()?;
        let manager = Manager::builder("simulated-kubelet", &cluster)
            .election(None)
            .startup(trimtab::Startup::CarryOn)
            .build()?;
        kubelet::register(self, &manager).await?;
        let stop = CancellationToken::new();
        let task = tokio::spawn(manager.run_until(stop.clone().cancelled_owned()));
        Ok(Nodes { names, task, stop: stop.drop_guard() })
    }

    fn name(&self, index: usize) -> String {
        format!("{}-{index}", self.pool)
    }

    /// The number of the node of this name, if it is one of ours.
    fn index(&self, name: &str) -> Option<usize> {
        let index = name.rsplit_once('-')?.1.parse().ok()?;
        (index < self.count && self.name(index) == name).then_some(index)
    }
}
