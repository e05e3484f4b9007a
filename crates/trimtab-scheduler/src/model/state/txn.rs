//! A trial: placing and evicting pods to see what then fits.

use derive_more::Deref;
use foldhash::HashSet;

use super::{Changes, NodeId, Pod, PodId, Reserved, State, gangs::Standing};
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
    is_evicted: HashSet<PodId>,
    /// The real changes, which a trial must not add to, or it would wake pods for nothing.
    changes: Changes,
}

/// A point in a trial to which it can go back.
#[derive(Clone, Copy, Default)]
pub struct Mark {
    placed: usize,
    evicted: usize,
}

impl<'s> Txn<'s> {
    pub fn new(state: &'s mut State) -> Self {
        let changes = std::mem::take(&mut state.cluster.changes);
        Self { state, placed: Vec::new(), evicted: Vec::new(), is_evicted: HashSet::default(), changes }
    }

    /// Counts a waiting pod on a node, with what its pre-bind steps would take.
    pub fn place(&mut self, pod: PodId, node: NodeId, steps: Vec<PreBindStep>) {
        self.state.count_on_node(pod, node, true);
        self.state.constraints.reserve(Reserved::Steps(&steps));
        self.placed.push((pod, node, steps));
    }

    /// Takes a pod off its node, and out of its gang's count.
    pub fn evict(&mut self, pod: PodId) {
        if self.state.pods[pod].node().is_some() && self.is_evicted.insert(pod) {
            self.count(pod, false);
            self.evicted.push(pod);
        }
    }

    /// Undoes one eviction. A mark that was made after it is then void.
    pub fn restore(&mut self, pod: PodId) {
        if let Some(at) = self.evicted.iter().rposition(|it| *it == pod) {
            self.evicted.remove(at);
            self.is_evicted.remove(&pod);
            self.count(pod, true);
        }
    }

    pub fn evict_all(&mut self, pods: &[PodId]) {
        for pod in pods {
            self.evict(*pod);
        }
    }

    pub fn restore_all(&mut self, pods: &[PodId]) {
        for pod in pods {
            self.restore(*pod);
        }
    }

    fn count(&mut self, id: PodId, is_arriving: bool) {
        let state = &mut *self.state;
        let Some(node) = state.pods[id].node() else { return };
        state.count_on_node(id, node, is_arriving);
        let Pod { uid, claims, .. } = &state.pods[id];
        state.constraints.devices.count_eviction(uid, claims, if is_arriving { -1 } else { 1 });
        let seat = state.pods[id].member.as_ref().and_then(|it| it.seat.as_ref());
        if let Some(seat) = seat.filter(|it| it.standing == Standing::Bound) {
            state.gangs[seat.gang].count(&seat.role, seat.standing, is_arriving);
        }
    }

    pub fn is_evicted(&self, pod: PodId) -> bool {
        self.is_evicted.contains(&pod)
    }

    pub fn evicted(&self) -> &[PodId] {
        &self.evicted
    }

    pub fn evicted_since(&self, mark: Mark) -> &[PodId] {
        &self.evicted[mark.evicted..]
    }

    pub fn mark(&self) -> Mark {
        Mark { placed: self.placed.len(), evicted: self.evicted.len() }
    }

    /// Undoes the placements since the mark, and keeps the evictions.
    pub fn unplace_to(&mut self, mark: Mark) {
        while self.placed.len() > mark.placed
            && let Some((pod, node, steps)) = self.placed.pop()
        {
            self.state.constraints.release(Reserved::Steps(&steps));
            self.state.count_on_node(pod, node, false);
        }
    }

    pub fn roll_back_to(&mut self, mark: Mark) {
        self.unplace_to(mark);
        while let Some(&pod) = self.evicted_since(mark).last() {
            self.restore(pod);
        }
    }

    /// Undoes everything, so that another trial can start.
    pub fn roll_back(&mut self) {
        self.roll_back_to(Mark::default());
    }
}

impl Drop for Txn<'_> {
    fn drop(&mut self) {
        self.roll_back();
        self.state.cluster.changes = std::mem::take(&mut self.changes);
    }
}
