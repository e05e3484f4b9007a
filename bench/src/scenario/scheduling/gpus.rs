//! A cluster of nodes with 8 GPUs each in the core alone, and pods for it.

use anyhow::{Result, anyhow};
use serde_json::{Value, json};
use trimtab_scheduler::rehearsal::{Change, Rehearsal};

pub const GPU: &str = "nvidia.com/gpu";
pub const NAMESPACE: &str = "work";

pub fn node_name(index: usize) -> String {
    format!("node-{index:05}")
}

/// With these queues below `root`. Nodes are packed.
pub fn cluster(nodes: usize, queues: &str) -> Result<Rehearsal> {
    let file = format!(
        "partitions: [{{name: default, nodesortpolicy: {{type: binpacking}}, \
         queues: [{{name: root, submitacl: '*', queues: [{queues}]}}]}}]"
    );
    let mut core = Rehearsal::new(&file).map_err(|error| anyhow!(error))?;
    core.apply(Change::read(&json!({"kind": "Namespace", "metadata": {"name": NAMESPACE}}))?);
    for index in 0..nodes {
        let allocatable = json!({"cpu": "96", "memory": "768Gi", "pods": "110", GPU: "8"});
        let node = json!({"kind": "Node", "metadata": {"name": node_name(index)}, "status": {"allocatable": allocatable}});
        core.apply(Change::read(&node)?);
    }
    Ok(core)
}

/// `created` is in milliseconds.
pub fn pod(name: &str, gpus: usize, created: i64) -> Value {
    let requests =
        json!({"cpu": (8 * gpus).to_string(), "memory": format!("{}Gi", 64 * gpus), GPU: gpus.to_string()});
    let created = jiff::Timestamp::from_millisecond(created).unwrap_or_default();
    json!({
        "kind": "Pod",
        "metadata": {"namespace": NAMESPACE, "name": name, "uid": name, "creationTimestamp": created.to_string()},
        "spec": {"schedulerName": "trimtab", "restartPolicy": "Never", "containers": [{"name": "main", "resources": {"requests": requests}}]},
    })
}
