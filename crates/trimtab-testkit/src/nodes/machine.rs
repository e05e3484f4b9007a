//! What a simulated node says of itself, and when. No I/O.

use std::{net::Ipv4Addr, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, Time};
use serde_json::{Value, json};

use super::{Nodes, NodesBuilder};

/// Nodes and pods take addresses from 240.0.0.0/4, which is reserved and routed nowhere. Loopback would
/// not do, since the server refuses it in endpoints.
const FIRST_HOST: Ipv4Addr = Ipv4Addr::new(240, 0, 0, 1);
pub(super) const FIRST_POD: Ipv4Addr = Ipv4Addr::new(241, 0, 0, 1);

pub(super) fn is_ready(node: &Node) -> bool {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|it| it.type_ == "Ready" && it.status == "True")
}

pub(super) fn host_address(index: usize) -> Ipv4Addr {
    Ipv4Addr::from_bits(FIRST_HOST.to_bits() + u32::from(u16::try_from(index).unwrap_or(u16::MAX)))
}

impl NodesBuilder {
    /// It lists no address, so the server refuses `logs` and `exec` without dialling anything.
    pub(super) fn node(&self, index: usize, now: Timestamp) -> Value {
        let name = self.name(index);
        let mut labels = json!({
            "kubernetes.io/hostname": name,
            "kubernetes.io/os": "linux",
            "kubernetes.io/arch": "amd64",
            "node.kubernetes.io/instance-type": "simulated",
            "topology.kubernetes.io/region": "local",
            "topology.kubernetes.io/zone": (["local-a", "local-b", "local-c"][index % 3]),
        });
        for (key, value) in &self.labels {
            labels[key] = value.as_str().into();
        }
        labels[Nodes::POOL] = self.pool.as_str().into();
        let conditions = [
            ("MemoryPressure", "False", "KubeletHasSufficientMemory"),
            ("DiskPressure", "False", "KubeletHasNoDiskPressure"),
            ("PIDPressure", "False", "KubeletHasSufficientPID"),
            ("Ready", "True", "KubeletReady"),
        ]
        .map(|(name, status, reason)| {
            json!({
                "type": name, "status": status, "reason": reason, "message": "the node is simulated",
                "lastHeartbeatTime": Time(now), "lastTransitionTime": Time(now),
            })
        });
        let taints: Vec<_> =
            self.taints.iter().map(|key| json!({ "key": key, "effect": "NoSchedule" })).collect();
        json!({
            "metadata": { "name": name, "labels": labels },
            "spec": { "taints": taints },
            "status": {
                "capacity": self.capacity,
                "allocatable": self.capacity,
                "conditions": conditions,
                "nodeInfo": {
                    "architecture": "amd64",
                    "operatingSystem": "linux",
                    "osImage": "Simulated",
                    "containerRuntimeVersion": "simulated://1",
                    "kubeletVersion": format!("v{}", crate::binaries::KUBERNETES_VERSION),
                },
            },
        })
    }

    /// The wait until a node's next turn. Turns are spread evenly, so the server sees a steady trickle.
    pub(super) fn until_heartbeat(&self, index: usize, running_for: Duration) -> Duration {
        let period = self.heartbeat.as_millis();
        let turn = period * index as u128 / self.count as u128;
        let since_turn = (running_for.as_millis() + period - turn) % period;
        Duration::from_millis(u64::try_from(period - since_turn).unwrap_or(u64::MAX))
    }
}

pub(super) fn renewal(now: Timestamp) -> Value {
    json!({ "spec": { "renewTime": MicroTime(now) } })
}

pub(super) fn lease(node: &str, uid: &str, heartbeat: Duration, now: Timestamp) -> Value {
    json!({
        "metadata": {
            "name": node,
            "namespace": "kube-node-lease",
            "ownerReferences": [{ "apiVersion": "v1", "kind": "Node", "name": node, "uid": uid }],
        },
        "spec": { "holderIdentity": node, "leaseDurationSeconds": 2 * heartbeat.as_secs(), "renewTime": MicroTime(now) },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn heartbeats_of_5000_nodes_are_spread_evenly_over_the_period() {
        let pool = Nodes::builder(5000);
        let mut each_second = [0; 20];
        for index in 0..5000 {
            let wait = pool.until_heartbeat(index, Duration::from_millis(123_456));
            each_second[usize::try_from((wait.as_millis() - 1) / 1000).unwrap()] += 1;
        }
        assert_eq!(each_second, [250; 20]);
    }

    #[test]
    fn a_pool_knows_only_its_own_names() {
        let pool = Nodes::builder(10).pool("gpu-a");
        assert_eq!(pool.index("gpu-a-9"), Some(9));
        for other in ["gpu-a-10", "gpu-a-09", "gpu-9", "gpu-a", ""] {
            assert_eq!(pool.index(other), None, "{other}");
        }
    }
}
