//! A trial: placing and evicting pods to see what then fits.

use derive_more::Deref;

use super::{Changes, NodeId, PodId, Reserved, State};
use crate::action::PreBindStep;

/// Changes nodes, queues and every constraint as the real moves would, and undoes all of it when it is dropped.
///
/// It gives only read access to the state, so a planner that holds one can change nothing for good.
#[derive(Deref)]
pub struct Txn<'s> {
    #[deref(forward)]
    state: &'s mut State,
    placed: Vec<(PodId, NodeId, Vec<PreBindStep>)>,
    evicted: Vec<PodId>,
    /// The real changes, which a trial must not add to, or it would wake pods for nothing.
    changes: Changes,
}

impl<'s> Txn<'s> {
    pub fn new(state: &'s mut State) -> Self {
        let changes = std::mem::take(&mut state.cluster.changes);
        Self { state, placed: Vec::new(), evicted: Vec::new(), changes }
    }

    /// Counts a waiting pod on a node, with what its pre-bind steps would take.
    pub fn place(&mut self, pod: PodId, node: NodeId, steps: Vec<PreBindStep>) {
        self.state.count_on_node(pod, node, true);
        self.state.constraints.reserve(Reserved::Steps(&steps));
        self.placed.push((pod, node, steps));
    }

    /// Takes a pod off its node.
    pub fn evict(&mut self, pod: PodId) {
        if let Some(node) = self.state.pods[pod].node() {
            self.state.count_on_node(pod, node, false);
            self.evicted.push(pod);
        }
    }

    /// Undoes one eviction.
    pub fn restore(&mut self, pod: PodId) {
        let at = self.evicted.iter().rposition(|it| *it == pod);
        if let Some((at, node)) = at.zip(self.state.pods[pod].node()) {
            self.evicted.remove(at);
            self.state.count_on_node(pod, node, true);
        }
    }

    pub fn evicted(&self) -> &[PodId] {
        &self.evicted
    }

    /// Undoes everything, so that another trial can start.
    pub fn roll_back(&mut self) {
        while let Some((pod, node, steps)) = self.placed.pop() {
            self.state.constraints.release(Reserved::Steps(&steps));
            self.state.count_on_node(pod, node, false);
        }
        while let Some(&pod) = self.evicted.last() {
            self.restore(pod);
        }
    }
}

impl Drop for Txn<'_> {
    fn drop(&mut self) {
        self.roll_back();
        self.state.cluster.changes = std::mem::take(&mut self.changes);
    }
}
