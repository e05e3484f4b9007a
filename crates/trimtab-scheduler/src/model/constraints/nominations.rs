//! The pods for which another scheduler has chosen a node, and usually has preempted, but which it has not yet bound.

use foldhash::HashMap;
use trimtab::Key;

use super::{Constraint, Scope, Subject, Target};
use crate::{
    amounts::Amounts,
    facts::Text,
    model::{cluster::Shape, ids::ShapeId},
    work,
};

struct Nominee {
    pod: Key,
    priority: i32,
    shape: ShapeId,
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
    pub fn insert(&mut self, pod: Key, node: Text, priority: i32, shape: ShapeId) {
        self.nodes.insert(pod.clone(), node.clone());
        self.by_node.entry(node).or_default().push(Nominee { pod, priority, shape });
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
}

impl Constraint for Nominations {
    const SCOPE: Scope = Scope::Room;
    type Prepared<'a> = ();
    type Misfit = &'static str;

    /// As in kube-scheduler, a pod must leave the node fit for the nominees whose priority is not below its own.
    fn check(&self, pod: &Subject<'_>, (): &(), node: &Target<'_>) -> Result<(), &'static str> {
        let Some(nominees) = self.by_node.get(&node.node.name) else { return Ok(()) };
        let repels = |one: &Shape, other: &Shape| {
            work::spend(one.repels.len() * other.matched_by.len());
            one.repels
                .iter()
                .any(|term| other.matched_by.contains(term) && pod.domain(*term, node.facts).is_some())
        };
        let mut held = Amounts::default();
        for nominee in nominees.iter().filter(|it| it.priority >= pod.demands.priority) {
            let (footprint, shape) = (pod.cluster.footprint(nominee.shape), pod.cluster.shape(nominee.shape));
            held += &footprint.request;
            if pod.shortage(node, &[node.used, &held]).is_some()
                || footprint.ports.clash_with(&pod.footprint.ports)
                || repels(shape, pod.shape)
                || repels(pod.shape, shape)
            {
                return Err("nominated for another scheduler's pod");
            }
        }
        Ok(())
    }
}
