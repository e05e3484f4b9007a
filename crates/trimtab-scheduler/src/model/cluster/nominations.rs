//! The pods for which another scheduler has chosen a node, and usually has preempted, but which it has not yet bound.

use foldhash::HashMap;
use trimtab::Key;

use super::ShapeId;
use crate::facts::Text;

pub struct Nominee {
    pub pod: Key,
    pub priority: i32,
    pub shape: ShapeId,
}

#[derive(Default)]
pub struct Nominations {
    by_node: HashMap<Text, Vec<Nominee>>,
    nodes: HashMap<Key, Text>,
}

impl Nominations {
    #[cfg(test)]
    pub fn sizes(&self) -> [(&'static str, usize); 2] {
        [("nominees", self.nodes.len()), ("nodes with nominees", self.by_node.len())]
    }

    /// Adds a pod that has no nomination.
    pub fn insert(&mut self, node: Text, nominee: Nominee) {
        self.nodes.insert(nominee.pod.clone(), node.clone());
        self.by_node.entry(node).or_default().push(nominee);
    }

    /// Returns the pod's node and shape, if it had a nomination.
    pub fn remove(&mut self, pod: &Key) -> Option<(Text, ShapeId)> {
        if self.nodes.is_empty() {
            return None;
        }
        let node = self.nodes.remove(pod)?;
        let nominees = self.by_node.get_mut(&node)?;
        let gone = nominees.swap_remove(nominees.iter().position(|it| it.pod == *pod)?);
        if nominees.is_empty() {
            self.by_node.remove(&node);
        }
        Some((node, gone.shape))
    }

    /// Those on a node that a pod of this priority must leave room for. kube-scheduler has the same rule.
    pub fn ahead_of(&self, node: &str, priority: i32) -> impl Iterator<Item = ShapeId> {
        self.by_node
            .get(node)
            .into_iter()
            .flatten()
            .filter(move |it| it.priority >= priority)
            .map(|it| it.shape)
    }
}
