//! The nodes that pods may use at all, by their selectors, tolerations and kinds of resource, and how much they
//! prefer each. It is computed once for all pods that ask the same, and again only for a node that changes.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{Id, NodeId};
use crate::{
    amounts::Resource,
    facts::{NodeFacts, Reach, Text},
    work,
};

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct PoolKey {
    pub reach: Reach,
    /// What the pods ask for that not every node has.
    pub rare: Vec<Resource>,
}

/// The nodes by preference, highest first.
#[derive(Clone, Default)]
pub struct Pool(BTreeMap<Reverse<i64>, NodeSet>);

impl Pool {
    /// Takes in a node as it now is. `None` is a node that is gone.
    pub fn consider(&mut self, key: &PoolKey, node: NodeId, name: &Text, facts: Option<&NodeFacts>) {
        work::spend(1 + self.0.len());
        self.0.retain(|_, tier| {
            tier.set(node, false);
            tier.count > 0
        });
        let is_open = |facts: &&NodeFacts| {
            facts.oversized.is_none()
                && key.rare.iter().all(|resource| facts.allocatable.get(resource) > 0)
                && key.reach.selects(name, facts)
                && !key.reach.is_cordoned_off(facts)
                && key.reach.barring_taint(facts).is_none()
        };
        if let Some(facts) = facts.filter(is_open) {
            self.0.entry(Reverse(key.reach.liking(name, facts))).or_default().set(node, true);
        }
    }

    pub fn tiers(&self) -> impl Iterator<Item = &NodeSet> {
        self.0.values()
    }

    pub fn contains(&self, node: NodeId) -> bool {
        work::spend(self.0.len());
        self.tiers().any(|tier| tier.contains(node))
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.tiers().flat_map(NodeSet::iter)
    }
}

/// A bit for each node.
#[derive(Clone, Default)]
pub struct NodeSet {
    words: Vec<u64>,
    pub count: usize,
}

impl NodeSet {
    pub fn contains(&self, node: NodeId) -> bool {
        let node = node.index();
        self.words.get(node / 64).is_some_and(|word| word >> (node % 64) & 1 == 1)
    }

    fn set(&mut self, node: NodeId, member: bool) {
        if self.contains(node) != member {
            let node = node.index();
            self.words.resize(self.words.len().max(node / 64 + 1), 0);
            self.words[node / 64] ^= 1 << (node % 64);
            self.count = if member { self.count + 1 } else { self.count - 1 };
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = NodeId> {
        self.words.iter().enumerate().flat_map(|(at, word)| {
            let without_lowest = |word: &u64| Some(word & word.wrapping_sub(1));
            let remainders = std::iter::successors(Some(*word), without_lowest).take_while(|word| *word != 0);
            remainders.map(move |word| NodeId::new(at * 64 + word.trailing_zeros() as usize))
        })
    }
}
