//! Online packing of pods onto GPU nodes.
//!
//! The packer learns the mix of pod shapes as they arrive, and from it estimates what a node's free
//! resources are worth to the pods still to come. A pod goes where it lowers that worth the least.
//!
//! - `mix` counts recent shapes, with exponential decay.
//! - `remainders` prices the free part of a GPU by the duals of the bin packing linear program.
//! - `potential` adds those up for a node, deducts GPUs stranded by a lack of CPU or memory, and charges
//!   for breaking up the nodes that multi-GPU pods need.
//! - `reaches` charges for nodes that are scarce to the pods restricted to them.
//! - `nodes` groups nodes in the same state, so that each state is scored once.

mod mix;
mod nodes;
mod potential;
mod reaches;
mod remainders;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::iter;

use self::mix::Mix;
use self::nodes::Nodes;
use self::potential::Potential;
use self::reaches::Reaches;
use crate::work;

/// A whole GPU, in thousandths.
const WHOLE: u16 = 1000;
/// A node's GPUs beyond this many are ignored.
const MAX_GPUS: usize = 64;
/// The cost, in GPUs, of starting on an unused node while a partly used one of its size has room. It is
/// finite so that a pod does not strand the other node's GPUs by taking the last of its CPU.
const OPENING: f32 = 0.1;
/// Costs are rounded to this many steps in a GPU, so that floating-point errors do not break ties.
const RESOLUTION: f32 = 4096.0;

/// What a pod requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Shape {
    /// Thousandths of a core.
    pub cpu: i64,
    /// Bytes.
    pub memory: i64,
    /// 0 for a pod without GPUs.
    pub gpus: u16,
    /// Thousandths of each GPU, 1 to 1000. Below 1000 only with one GPU.
    pub share: u16,
    /// Equal for pods that may use the same nodes.
    pub reach: u64,
}

impl Shape {
    /// Brings each field into its range. The share of a pod without GPUs becomes 0.
    fn normalized(self) -> Self {
        let share = match self.gpus {
            0 => 0,
            1 => self.share.clamp(1, WHOLE),
            _ => WHOLE,
        };
        Self { cpu: self.cpu.max(0), memory: self.memory.max(0), share, ..self }
    }

    /// The GPUs requested in all.
    fn demand(self) -> f32 {
        f32::from(self.gpus) * f32::from(self.share) / f32::from(WHOLE)
    }
}

/// What is free on a node.
#[derive(Clone, Debug)]
pub struct Room {
    /// Thousandths of a core. Negative if the node is overcommitted.
    pub cpu: i64,
    /// Bytes. Negative if the node is overcommitted.
    pub memory: i64,
    /// The free thousandths of each GPU, in any order. A fully used GPU is listed as 0.
    pub gpus: Vec<u16>,
}

/// Ranks GPU nodes for arriving pods.
#[derive(Clone, Default)]
pub struct Packer {
    nodes: Nodes,
    mix: Mix,
    reaches: Reaches,
    potential: Potential,
}

impl Packer {
    /// Adds or updates a node with GPUs. `None` removes it.
    pub fn set_node(&mut self, node: usize, room: Option<Room>) {
        self.nodes.set(node, room);
    }

    /// Learns from an arriving pod, whether or not it then fits. Pods without GPUs are not counted.
    ///
    /// `allows` says whether such a pod may use a node, and is called only for a reach that is new or
    /// outdated. Nodes added since count as allowed.
    pub fn observe(&mut self, shape: Shape, allows: impl Fn(usize) -> bool) {
        if shape.gpus == 0 {
            return;
        }
        self.reaches.track(shape.reach, &mut self.nodes, allows);
        self.mix.add(shape.normalized());
        if self.mix.end_period() {
            self.potential.refit(&self.mix);
            self.reaches.refit(&self.mix, &mut self.nodes);
        }
    }

    /// Has each reach evaluated again when it is next observed. Call it when nodes or their labels change.
    pub fn outdate_reaches(&mut self) {
        self.reaches.outdate();
    }

    /// All nodes with room for the shape, best first. The caller checks the pod's reach.
    pub fn rank(&mut self, shape: Shape) -> impl Iterator<Item = usize> + '_ {
        let shape = shape.normalized();
        let groups = self.nodes.groups_with(shape.share);
        let fitting: Vec<_> = groups
            .filter_map(|(state, members)| Some((state, members, self.potential.cheapest(state, shape)?)))
            .collect();
        // By a node's number of GPUs: whether a partly used node of that size has room.
        let mut has_open = [false; MAX_GPUS + 1];
        for (state, ..) in &fitting {
            has_open[state.gpus.len()] |= !state.is_unused();
        }
        let scored = fitting.into_iter().map(|(state, members, placement)| {
            let mut cost = placement.cost + self.reaches.surcharge(state.barred) * shape.demand();
            if shape.gpus > 0 && state.is_unused() && has_open[state.gpus.len()] {
                cost += OPENING;
            }
            #[expect(clippy::cast_possible_truncation, reason = "rounding is the purpose")]
            let cost = (cost * RESOLUTION).round() as i32;
            // Best fit breaks ties. No two groups share a first member, so the sets are never compared.
            Reverse((cost, state.free(), members.first(), members))
        });
        let mut heap: BinaryHeap<_> = scored.collect();
        work::spend(5 + heap.len());
        iter::from_fn(move || heap.pop())
            .inspect(|_| work::spend(3))
            .flat_map(|Reverse((.., members))| members.iter().copied())
            .inspect(|_| work::spend(1))
    }

    /// For a fraction: the free thousandths of the GPU that it should take on the node, if it fits there.
    pub fn level(&mut self, node: usize, shape: Shape) -> Option<u16> {
        Some(self.potential.cheapest(self.nodes.get(node)?, shape.normalized())?.level)
    }
}
