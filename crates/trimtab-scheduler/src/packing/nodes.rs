//! The nodes, grouped by state.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use super::{MAX_GPUS, Room, WHOLE};
use crate::work;

/// All that a node's score depends on. States are ordered first by their emptiest GPU.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct State {
    /// The free thousandths of each GPU, descending.
    pub gpus: Vec<u16>,
    pub cpu: i64,
    pub memory: i64,
    /// A bit for each tracked reach that excludes the node.
    pub barred: u32,
}

impl State {
    /// The free thousandths of all GPUs.
    pub fn free(&self) -> u16 {
        self.gpus.iter().sum()
    }

    /// Whether all GPUs are wholly free.
    pub fn is_unused(&self) -> bool {
        self.gpus.last() == Some(&WHOLE)
    }
}

#[derive(Clone, Default)]
pub struct Nodes {
    states: BTreeMap<usize, State>,
    groups: BTreeMap<State, BTreeSet<usize>>,
}

impl Nodes {
    pub fn get(&self, node: usize) -> Option<&State> {
        self.states.get(&node)
    }

    pub fn set(&mut self, node: usize, room: Option<Room>) {
        let barred = self.remove(node).map_or(0, |old| old.barred);
        if let Some(Room { cpu, memory, mut gpus }) = room {
            gpus.truncate(MAX_GPUS);
            for free in &mut gpus {
                *free = WHOLE.min(*free);
            }
            gpus.sort_unstable_by(|a, b| b.cmp(a));
            self.insert(node, State { gpus, cpu: cpu.max(0), memory: memory.max(0), barred });
        }
    }

    /// Records under `bit` which nodes a reach excludes.
    pub fn mark(&mut self, bit: u32, allows: impl Fn(usize) -> bool) {
        work::spend(self.states.len());
        let is_wrong = |node: &usize, state: &State| allows(*node) != (state.barred & bit == 0);
        let wrong = self.states.iter().filter(|(node, state)| is_wrong(node, state));
        for node in wrong.map(|(&node, _)| node).collect::<Vec<_>>() {
            if let Some(state) = self.remove(node) {
                self.insert(node, State { barred: state.barred ^ bit, ..state });
            }
        }
    }

    /// The groups in which some GPU has that many thousandths free. Other groups are not visited.
    pub fn groups_with(&self, share: u16) -> impl Iterator<Item = (&State, &BTreeSet<usize>)> {
        self.groups.iter().rev().take_while(move |(state, _)| state.gpus.first().unwrap_or(&0) >= &share)
    }

    fn insert(&mut self, node: usize, state: State) {
        work::spend(10);
        self.groups.entry(state.clone()).or_default().insert(node);
        self.states.insert(node, state);
    }

    fn remove(&mut self, node: usize) -> Option<State> {
        work::spend(10);
        let state = self.states.remove(&node)?;
        if let Entry::Occupied(mut group) = self.groups.entry(state.clone()) {
            group.get_mut().remove(&node);
            if group.get().is_empty() {
                group.remove();
            }
        }
        Some(state)
    }
}
