//! The groups of pods that the schedulers are given, and the nodes that hold them.

use serde_json::{Value, json};

use crate::{population::text::Dice, scenario::scheduling::objects};

pub const GPU: &str = "nvidia.com/gpu";
/// Each member takes one.
pub const GPUS_OF_A_NODE: usize = 8;
/// The node label of the one topology level.
pub const LEVEL: &str = "topology.kubernetes.io/zone";
/// How the names of groups begin. Those of pods begin otherwise.
pub const GROUP_PREFIX: &str = "group-";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Policy {
    /// Plain pods.
    Singly,
    Gang,
    /// A gang whose members must share a value of [`LEVEL`].
    GangInOneDomain,
}

pub struct Group {
    pub index: usize,
    pub size: usize,
    pub policy: Policy,
    /// The only node that its members may run on.
    pub node: Option<String>,
}

impl Group {
    pub fn new(index: usize, size: usize, policy: Policy) -> Self {
        Self { index, size, policy, node: None }
    }

    pub fn name(&self) -> String {
        format!("{GROUP_PREFIX}{}", self.index)
    }

    pub fn namespace(&self) -> String {
        objects::namespace(self.index)
    }

    /// A member, without the fields that name its scheduler and its PodGroup.
    pub fn pod(&self, member: usize) -> Value {
        let requests = json!({
            "cpu": (1 + self.index % 4).to_string(), "memory": format!("{}Gi", 2 * (1 + self.index % 7)), GPU: "1",
        });
        let resources = json!({"requests": requests, "limits": {GPU: "1"}});
        let name = format!("member-{}-{member}", self.index);
        let mut pod = json!({
            "kind": "Pod",
            "metadata": {"namespace": self.namespace(), "name": name, "labels": {"app": self.name()}},
            "spec": {"containers": [{"name": "main", "image": "example.com/worker:1", "resources": resources}]},
        });
        if let Some(node) = &self.node {
            pod["spec"]["nodeSelector"] = json!({"kubernetes.io/hostname": node});
        }
        pod
    }
}

/// Its CPUs and memory suffice for as many members of any group as its GPUs do.
pub fn node(index: usize) -> Value {
    let mut node = objects::node(index);
    for amounts in ["capacity", "allocatable"] {
        node["status"][amounts][GPU] = GPUS_OF_A_NODE.to_string().into();
    }
    node
}

/// Gangs of `pods` members in all, in which each power of two up to 256 is as likely a size.
///
/// With five pods to a node and ten domains, a gang of at most a sixteenth of the pods finds a domain with room
/// wherever the others were put. So no scheduler fails for its choice of nodes.
pub fn seeded(pods: usize, policy: Policy) -> Vec<Group> {
    let (mut dice, largest) = (Dice::at(&[pods]), (pods / 16).clamp(1, 256));
    let (mut groups, mut left) = (Vec::new(), pods);
    while left > 0 {
        let size = left.min(1 << dice.0.u32(..=largest.ilog2()));
        groups.push(Group::new(groups.len(), size, policy));
        left -= size;
    }
    groups
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_default_mix_has_every_size_from_1_to_256() {
        let sizes: Vec<_> = seeded(5000, Policy::Gang).iter().map(|group| group.size).collect();
        assert_eq!(sizes.iter().sum::<usize>(), 5000);
        let distinct: BTreeSet<_> = sizes.into_iter().collect();
        assert!((0..=8).all(|power| distinct.contains(&(1 << power))), "{distinct:?}");
        assert_eq!(distinct.last(), Some(&256));
    }
}
