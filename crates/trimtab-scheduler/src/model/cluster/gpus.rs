//! Nodes and pods in the terms of the [`Packer`], which orders the nodes that have GPUs.

use std::{
    cell::{RefCell, RefMut},
    collections::BTreeSet,
};

use super::{Cluster, Id, Node, NodeId};
use crate::{
    amounts::{Amount, Amounts, Resource, THOUSANDTHS, saturate},
    config::NodeOrder,
    packing::{Packer, Room, Shape},
};

/// A resource of which a node has more, such as a GPU's memory, does not count GPUs.
const MOST_GPUS: Amount = 64;
/// What the name of a resource has in it if that counts GPUs or their like.
const NAMES: [&str; 4] = ["gpu", "google.com/tpu", "habana.ai/gaudi", "aws.amazon.com/neuron"];

#[derive(Clone, Default)]
pub struct Gpus {
    packer: RefCell<Packer>,
    /// The nodes that have changed since the packer last saw them.
    outdated: RefCell<BTreeSet<NodeId>>,
    /// How many nodes have GPUs.
    pub(super) nodes: usize,
}

/// The resource among these that counts GPUs, and its amount.
pub(super) fn among(amounts: &Amounts) -> Option<(&Resource, Amount)> {
    let counts_gpus = |&(it, amount): &(&Resource, Amount)| {
        it.is_extended()
            && amount <= MOST_GPUS * THOUSANDTHS
            && NAMES.iter().any(|name| it.name().contains(name))
    };
    amounts.iter().filter(counts_gpus).min_by_key(|(_, amount)| *amount)
}

fn narrow(amount: Amount) -> u16 {
    amount.try_into().unwrap_or(0)
}

pub(super) fn shape(request: &Amounts, reach: u64) -> Shape {
    let amount = among(request).map_or(0, |(_, amount)| amount);
    let (gpus, share) =
        if (1..THOUSANDTHS).contains(&amount) { (1, amount) } else { (amount / THOUSANDTHS, THOUSANDTHS) };
    Shape {
        cpu: saturate(request.cpu),
        memory: saturate(request.memory),
        gpus: narrow(gpus),
        share: narrow(share),
        reach,
    }
}

impl Gpus {
    pub(super) fn outdate(&mut self, node: NodeId) {
        self.outdated.get_mut().insert(node);
    }

    pub(super) fn outdate_reaches(&mut self) {
        self.packer.get_mut().outdate_reaches();
    }
}

impl Cluster {
    pub fn packs_gpus(&self) -> bool {
        self.order == NodeOrder::Unstated && self.gpus.nodes > 0
    }

    /// `None` unless GPUs are packed. `levels` gives what is free of each device that claims can have on a node.
    pub fn packer(&self, levels: impl Fn(&str, &Resource) -> Vec<Amount>) -> Option<RefMut<'_, Packer>> {
        self.packs_gpus().then_some(())?;
        let room = |node: &Node| {
            let (resource, has) = (node.gpus.as_ref()?, &node.facts.as_ref()?.allocatable);
            let free = |it| has.get(it) - node.used.get(it);
            let whole = |at| THOUSANDTHS * Amount::from(at < free(resource) / THOUSANDTHS);
            let gpus = if node.has_plugin_for(resource) {
                (0..has.get(resource) / THOUSANDTHS).map(whole).collect()
            } else {
                levels(&node.name, resource)
            };
            let [cpu, memory] = [&Resource::Cpu, &Resource::Memory].map(free).map(saturate);
            Some(Room { cpu, memory, gpus: gpus.into_iter().map(narrow).collect() })
        };
        let mut packer = self.gpus.packer.borrow_mut();
        for id in self.gpus.outdated.take() {
            packer.set_node(id.index(), self.nodes.get(id).and_then(room));
        }
        Some(packer)
    }
}
