//! The nodes and pods that the schedulers are given.

use serde_json::{Value, json};

pub const NAMESPACES: usize = 50;
/// The pods of one workload, which are alike but for their names.
pub const REPLICAS: usize = 100;
pub const ZONES: usize = 10;

pub fn namespace(index: usize) -> String {
    format!("team-{}", index % NAMESPACES)
}

pub fn node_name(index: usize) -> String {
    format!("node-{index}")
}

/// The zone of the node with this number.
pub fn zone(index: usize) -> String {
    format!("zone-{}", index % ZONES)
}

pub fn node(index: usize) -> Value {
    let (name, amounts) = (node_name(index), json!({"cpu": "32", "memory": "128Gi", "pods": "110"}));
    let labels = json!({"kubernetes.io/hostname": name, "topology.kubernetes.io/zone": zone(index)});
    json!({
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "status": {"capacity": amounts, "allocatable": amounts, "conditions": [{"type": "Ready", "status": "True"}]},
    })
}

/// A constrained pod keeps off its siblings' nodes, and spreads evenly with them over the zones.
pub fn pod(index: usize, scheduler: &str, is_constrained: bool) -> Value {
    let workload = index / REPLICAS;
    let labels = json!({"app": format!("job-{workload}"), "applicationId": format!("job-{workload}")});
    let requests = json!({"cpu": format!("{}m", 100 * (1 + workload % 10)), "memory": format!("{}Mi", 256 * (1 + workload % 7))});
    let mut pod = json!({
        "kind": "Pod",
        "metadata": {"namespace": namespace(workload), "name": format!("job-{workload}-{index}"), "labels": labels},
        "spec": {
            "schedulerName": scheduler,
            "containers": [{"name": "main", "image": "example.com/worker:1", "resources": {"requests": requests}}],
        },
    });
    if is_constrained {
        let siblings = json!({"matchLabels": {"app": labels["app"]}});
        let apart = json!([{"topologyKey": "kubernetes.io/hostname", "labelSelector": siblings}]);
        pod["spec"]["affinity"] =
            json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}});
        pod["spec"]["topologySpreadConstraints"] = json!([{
            "topologyKey": "topology.kubernetes.io/zone", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": siblings,
        }]);
    }
    pod
}

/// Whether a workload's pods, on the nodes with these numbers, keep the constraints.
pub fn keeps_constraints(nodes: &[usize]) -> bool {
    let in_zones = || (0..ZONES).map(|zone| nodes.iter().filter(|node| *node % ZONES == zone).count());
    nodes.iter().collect::<std::collections::BTreeSet<_>>().len() == nodes.len()
        && in_zones().max() <= in_zones().min().map(|it| it + 1)
}
