//! One replay: the trace's nodes and pods as Kubernetes objects, given to the core one pod at a time.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Value, json};
use tokio::time::Instant;
use trimtab::Key;
use trimtab_scheduler::rehearsal::{Binding, Change, Rehearsal};

use super::{
    account::{PODS_OF_A_NODE, Room},
    trace::{Node, Pod, WHOLE},
};
use crate::scenario::scheduling::{core::empty_cluster, devices, objects};

const MODEL: &str = "gpu.example.com/model";

pub struct Replay<'a> {
    core: Rehearsal,
    rooms: Vec<Room<'a>>,
    /// In thousandths of a GPU.
    pub allocated: u64,
    /// The core's time for the pods. Reading their objects is the cache's work.
    pub spent: Duration,
}

impl<'a> Replay<'a> {
    pub fn new(nodes: &'a [Node]) -> Result<Self> {
        let mut core = empty_cluster(0)?;
        core.apply(Change::read(&devices::class())?);
        let gpu =
            json!({"allowMultipleAllocations": true, "capacity": {"share": {"value": WHOLE.to_string()}}});
        for (index, node) in nodes.iter().enumerate() {
            let (name, mut allocatable) =
                (objects::node_name(index), amounts(node.cpu_milli, node.memory_mib));
            allocatable["pods"] = PODS_OF_A_NODE.to_string().into();
            let metadata = json!({"name": name, "labels": {MODEL: node.model}});
            let object =
                json!({"kind": "Node", "metadata": metadata, "status": {"allocatable": allocatable}});
            core.apply(Change::read(&object)?);
            core.apply(Change::read(&devices::slice(&name, node.gpu.into(), &gpu))?);
        }
        Ok(Self { core, rooms: nodes.iter().map(Room::new).collect(), allocated: 0, spent: Duration::ZERO })
    }

    /// Has the pod bound or deleted. The clock stays at 0, so it never joins the line or preempts.
    pub fn arrive(&mut self, index: usize, pod: &Pod) -> Result<()> {
        let key = Key::new(&objects::namespace(0), &format!("pod-{index}"));
        let mut arrival = Arrival::new(&key, pod);
        let changes = match &self.step(arrival.changes()?)[..] {
            [] => {
                if let Some(node) = self.rooms.iter().position(|room| room.fits(pod)) {
                    bail!("it was refused, and fits on {}", objects::node_name(node));
                }
                let claim = arrival.claim.map(|_| Change::claim_gone(key.clone()));
                [Change::pod_gone(key)].into_iter().chain(claim).collect()
            }
            [binding] if binding.pod == key => {
                self.book(pod, binding).with_context(|| format!("it was bound to {}", binding.node))?;
                arrival.bind(binding);
                arrival.changes()?
            }
            _ => bail!("another pod was bound"),
        };
        ensure!(self.step(changes).is_empty(), "a pod was bound while none waited");
        Ok(())
    }

    fn step(&mut self, changes: Vec<Change>) -> Vec<Binding> {
        let started = Instant::now();
        for change in changes {
            self.core.apply(change);
        }
        let bindings = self.core.decide(0);
        self.spent += started.elapsed();
        bindings
    }

    fn book(&mut self, pod: &Pod, binding: &Binding) -> Result<()> {
        let gpus = match &binding.allocations[..] {
            [] => Vec::new(),
            [(claim, allocation)] if *claim == binding.pod => {
                devices::allocated_on(&binding.node, allocation)
                    .with_context(|| format!("its devices are not that node's: {allocation}"))?
            }
            _ => bail!("another pod's claim was allocated"),
        };
        let node: usize = binding.node.trim_start_matches("node-").parse()?;
        self.rooms.get_mut(node).context("there is no such node")?.take(pod, &gpus)?;
        self.allocated += pod.demand();
        Ok(())
    }

    pub fn audit(&mut self) -> Result<()> {
        ensure!(self.core.take_evicted().is_empty(), "a pod was evicted");
        self.core.audit().map_err(|problem| anyhow!(problem))
    }
}

fn amounts(cpu_milli: u32, memory_mib: u32) -> Value {
    json!({"cpu": format!("{cpu_milli}m"), "memory": format!("{memory_mib}Mi")})
}

/// A pod's objects, as the API server would hold them.
struct Arrival {
    pod: Value,
    claim: Option<Value>,
}

impl Arrival {
    fn new(key: &Key, row: &Pod) -> Self {
        let metadata = json!({"namespace": key.namespace(), "name": key.name(), "uid": key.name()});
        let container =
            json!({"name": "main", "resources": {"requests": amounts(row.cpu_milli, row.memory_mib)}});
        let spec = json!({"schedulerName": "trimtab", "restartPolicy": "Never", "containers": [container]});
        let (mut pod, models) = (json!({"kind": "Pod", "metadata": metadata, "spec": spec}), row.models());
        if !models.is_empty() {
            let terms = json!([{"matchExpressions": [{"key": MODEL, "operator": "In", "values": models}]}]);
            pod["spec"]["affinity"]["nodeAffinity"] =
                json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
        }
        if row.num_gpu == 0 {
            return Self { pod, claim: None };
        }
        devices::use_template(&mut pod);
        pod["status"] = devices::claim_status(&metadata);
        let share = json!({"capacity": {"requests": {"share": row.share().to_string()}}});
        let mut claim = devices::generated_claim(&metadata, &devices::claim_spec(row.num_gpu.into(), share));
        claim["metadata"]["uid"] = format!("claim-of-{}", key.name()).into();
        Self { pod, claim: Some(claim) }
    }

    /// Makes the writes of a binding.
    fn bind(&mut self, binding: &Binding) {
        self.pod["spec"]["nodeName"] = json!(binding.node);
        if let (Some(claim), [(_, allocation)]) = (&mut self.claim, &binding.allocations[..]) {
            claim["metadata"]["finalizers"] = json!(["resource.kubernetes.io/delete-protection"]);
            claim["status"] = json!({"allocation": allocation, "reservedFor": devices::reserved_for(&self.pod["metadata"])});
        }
    }

    fn changes(&self) -> Result<Vec<Change>> {
        Ok(self.claim.iter().chain([&self.pod]).map(Change::read).collect::<Result<_, _>>()?)
    }
}
