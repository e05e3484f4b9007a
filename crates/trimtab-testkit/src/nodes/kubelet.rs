//! The two controllers that act for every node of a pool: one keeps the nodes alive, one moves their pods.

use std::{
    net::Ipv4Addr,
    sync::{
        Arc,
        atomic::{AtomicU32, AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{Node, Pod},
};
use kube::api::{DeleteParams, Patch};
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::Instant;
use trimtab::{Action, Context, Controller, Event, Failure, Informer, Key, Manager, Writer};

use super::{
    Nodes, NodesBuilder, machine,
    pod::{self, Step},
};

/// Concurrent writes per controller: enough to hide latency without starving the code under test.
const WORKERS: usize = 16;
const SYNC_LIMIT: Duration = Duration::from_mins(2);
/// The backoff after a failed write. With a much longer one, a node would become `NotReady`.
const BACKOFF: (Duration, Duration) = (Duration::from_millis(20), Duration::from_secs(5));

struct Kubelet {
    pool: NodesBuilder,
    nodes: Informer<Node>,
    pods: Informer<Pod>,
    started: Instant,
    next_node: AtomicUsize,
    next_address: AtomicU32,
}

/// Registers the pool's nodes, and adds their controllers to `manager`.
pub(super) async fn register(pool: NodesBuilder, manager: &Manager) -> Result<(), Failure> {
    let (cluster, writer) = (manager.cluster(), manager.cluster().writer_without_lease());
    let nodes = cluster.select::<Node>().labels(&format!("{}={}", Nodes::POOL, pool.pool)).informer()?;
    let pods = cluster.informer::<Pod>()?;
    let mut registered = stream::iter(0..pool.count)
        .map(|index| register_node(&pool, index, &writer))
        .buffer_unordered(WORKERS);
    let mut done = 0;
    while registered.try_next().await?.is_some() {
        done += 1;
        (pool.on_progress)(done);
    }
    drop(registered);
    nodes.wait_synced(SYNC_LIMIT).await?;
    pods.wait_synced(SYNC_LIMIT).await?;

    let in_use = pods.peek_all()?.into_iter().filter_map(|pod| address(&pod.decode().ok()?));
    let next_address =
        in_use.map(|used| used.to_bits().saturating_add(1)).fold(machine::FIRST_POD.to_bits(), u32::max);
    let kubelet = Arc::new(Kubelet {
        pool,
        nodes: nodes.clone(),
        pods: pods.clone(),
        started: Instant::now(),
        next_node: AtomicUsize::new(0),
        next_address: AtomicU32::new(next_address),
    });

    let shared = kubelet.clone();
    let alive =
        Controller::from_fn("simulated-nodes", move |key, context| shared.clone().heartbeat(key, context));
    let new_or_not_ready = |event: &Event<Node>| {
        matches!(event, Event::Added(_))
            || event.object().decode().is_ok_and(|node| !machine::is_ready(&node))
    };
    let moving =
        Controller::from_fn("simulated-pods", move |key, context| kubelet.clone().advance(key, context));
    for controller in [alive.reconciles(nodes.changes().filter(new_or_not_ready)), moving.reconciles(&pods)] {
        manager.add(controller.workers(WORKERS).backoff(BACKOFF.0, BACKOFF.1))?;
    }
    Ok(())
}

/// Creates a node, or brings the one of an earlier start up to date.
async fn register_node(pool: &NodesBuilder, index: usize, writer: &Writer) -> trimtab::Result<IgnoredAny> {
    let (node, nodes) = (pool.node(index, Timestamp::now()), writer.of::<Node>().view());
    match nodes.create(&node).await {
        Err(error) if error.is_already_exists() => {
            // A node's status subresource takes its labels too.
            nodes.status().patch(&Key::cluster_scoped(&pool.name(index)), &Patch::Strategic(node)).await
        }
        created => created,
    }
}

fn address(pod: &Pod) -> Option<Ipv4Addr> {
    pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()
}

impl Kubelet {
    /// Renews a node's Lease: one small write, and no read from the server.
    async fn heartbeat(self: Arc<Self>, key: Key, context: Context) -> Result<Action, Failure> {
        let Some(node) = self.nodes.cached(&key).await? else { return Ok(Action::Done) };
        let Some(index) = self.pool.index(key.name()) else {
            context.write::<Node>().delete(&node).await?;
            return Ok(Action::Done);
        };
        let (leases, now) = (context.write::<Lease>().view::<IgnoredAny>(), Timestamp::now());
        let lease = Key::new("kube-node-lease", key.name());
        match leases.patch(&lease, &Patch::Merge(machine::renewal(now))).await {
            Err(error) if error.is_not_found() => {
                leases.create(&machine::lease(key.name(), node.uid(), self.pool.heartbeat, now)).await?
            }
            renewed => renewed?,
        };
        if !machine::is_ready(&node.decode()?) {
            let ready = Patch::Strategic(self.pool.node(index, now));
            context.write::<Node>().view::<IgnoredAny>().status().patch(&key, &ready).await?;
        }
        Ok(Action::RequeueAfter(self.pool.until_heartbeat(index, self.started.elapsed())))
    }

    async fn advance(self: Arc<Self>, key: Key, context: Context) -> Result<Action, Failure> {
        let Some(pod) = self.pods.get(&key).await? else { return Ok(Action::Done) };
        if self.pool.place_pods && pod::is_unscheduled(&pod) {
            return self.place(&pod, &context).await;
        }
        let node = pod.spec.as_ref().and_then(|spec| self.pool.index(spec.node_name.as_ref()?));
        let (Some(node), now) = (node, Timestamp::now()) else { return Ok(Action::Done) };
        let writes = context.write::<Pod>().view::<IgnoredAny>();
        let exits = match pod::step(&pod, now) {
            Step::Run => None,
            Step::Finish(exits) => Some(exits),
            Step::Wait(left) => return Ok(Action::RequeueAfter(left)),
            Step::Idle => return Ok(Action::Done),
            Step::Warn(problem) => {
                context.recorder().warning(&pod, "InvalidSimulation", &problem);
                return Ok(Action::Done);
            }
            Step::Delete => {
                writes.delete_params(DeleteParams::default().grace_period(0)).delete(&pod).await?;
                return Ok(Action::Done);
            }
        };
        let own = address(&pod).unwrap_or_else(|| self.next_address.fetch_add(1, Ordering::Relaxed).into());
        let report = pod::report(&pod, exits.as_deref(), [machine::host_address(node), own], now);
        done_unless_failed(writes.status().patch(&key, &Patch::Strategic(report)).await)
    }

    async fn place(&self, pod: &Pod, context: &Context) -> Result<Action, Failure> {
        let is_open = |name: &String| {
            let node = self.nodes.peek(&Key::cluster_scoped(name)).ok().flatten();
            let spec = node.and_then(|node| node.decode().ok()).map(|node| node.spec.unwrap_or_default());
            spec.is_some_and(|spec| spec.unschedulable != Some(true))
        };
        let count = self.pool.count;
        let in_turn =
            (0..count).map(|_| self.pool.name(self.next_node.fetch_add(1, Ordering::Relaxed) % count));
        let Some(node) = pod::pinned_node(pod).map(str::to_owned).or_else(|| { in_turn }.find(is_open))
        else {
            return Ok(Action::RequeueAfter(BACKOFF.1));
        };
        let metadata = &pod.metadata;
        let binding = json!({
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": { "name": metadata.name, "namespace": metadata.namespace, "uid": metadata.uid },
            "target": { "apiVersion": "v1", "kind": "Node", "name": node },
        });
        done_unless_failed(context.write::<Pod>().view().subresource("binding").create(&binding).await)
    }
}

/// A pod that has gone, or was bound meanwhile, brings an event of its own.
fn done_unless_failed(written: trimtab::Result<IgnoredAny>) -> Result<Action, Failure> {
    match written {
        Err(error) if !error.is_not_found() && !error.is_conflict() => Err(error.into()),
        _ => Ok(Action::Done),
    }
}
