//! The scarcity of nodes to pods that may use only some, such as those with one GPU model.
//!
//! A reach is scarce if its part of the free GPUs is not well above its part of the demand. Its nodes then
//! carry a surcharge, which sends pods with a choice elsewhere. The surcharge for a GPU is the part of the
//! reach's demand that lacks supply, so it is at most the GPU's whole worth.

use super::mix::Mix;
use super::nodes::Nodes;
use crate::work;

/// One for each bit of `State::barred`. Further reaches add no surcharge until a slot is freed.
const MAX_REACHES: usize = u32::BITS as usize;
/// A reach wants this many times its part of the demand in supply, because other pods use its nodes too.
const HEADROOM: f32 = 2.0;

#[derive(Clone, Copy)]
struct Reach {
    id: u64,
    is_current: bool,
}

#[derive(Clone)]
struct Scarce {
    bit: u32,
    surcharge: f32,
}

#[derive(Clone, Default)]
pub struct Reaches {
    slots: [Option<Reach>; MAX_REACHES],
    /// By descending surcharge.
    scarce: Vec<Scarce>,
}

impl Reaches {
    /// Finds the nodes of a reach that is new or outdated.
    pub fn track(&mut self, id: u64, nodes: &mut Nodes, allows: impl Fn(usize) -> bool) {
        let known = self.slots.iter().position(|slot| slot.is_some_and(|reach| reach.id == id));
        if let Some(index) = known.or_else(|| self.slots.iter().position(Option::is_none))
            && !self.slots[index].is_some_and(|reach| reach.is_current)
        {
            self.slots[index] = Some(Reach { id, is_current: true });
            nodes.mark(1 << index, allows);
        }
    }

    pub fn outdate(&mut self) {
        for reach in self.slots.iter_mut().flatten() {
            reach.is_current = false;
        }
    }

    /// Sets the surcharges, and frees the slot of one reach that has left the mix. Freeing only one limits
    /// the passes over all nodes, even if every pod has a new reach.
    #[expect(clippy::cast_precision_loss, reason = "estimates")]
    pub fn refit(&mut self, mix: &Mix, nodes: &mut Nodes) {
        let groups: Vec<_> = nodes
            .groups_with(1)
            .map(|(state, members)| (state.barred, f32::from(state.free()) * members.len() as f32))
            .collect();
        let free: f32 = groups.iter().map(|(_, free)| free).sum();
        let demands: Vec<_> = mix.demands().collect();
        self.scarce.clear();
        let mut departed = None;
        for (index, slot) in self.slots.iter().enumerate() {
            let Some(Reach { id, .. }) = *slot else { continue };
            work::spend((demands.len() + groups.len()) / 8);
            let bit = 1 << index;
            let demand: f32 =
                demands.iter().filter(|(shape, _)| shape.reach == id).map(|(_, part)| part).sum();
            let allowed: f32 =
                groups.iter().filter(|(barred, _)| barred & bit == 0).map(|(_, free)| free).sum();
            let supply = allowed / free.max(1.0) / HEADROOM;
            if demand == 0.0 {
                departed = Some(index);
            } else if demand > supply {
                self.scarce.push(Scarce { bit, surcharge: 1.0 - supply / demand });
            }
        }
        self.scarce.sort_by(|a, b| b.surcharge.total_cmp(&a.surcharge));
        if let Some(index) = departed {
            self.slots[index] = None;
            nodes.mark(1 << index, |_| true);
        }
    }

    /// The cost for each GPU taken on a node, set by the scarcest reach that includes the node.
    pub fn surcharge(&self, barred: u32) -> f32 {
        self.scarce.iter().find(|scarce| barred & scarce.bit == 0).map_or(0.0, |scarce| scarce.surcharge)
    }
}
