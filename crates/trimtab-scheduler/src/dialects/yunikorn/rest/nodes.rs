//! Nodes: their pods, how full they are, and their windows.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Answer, PARTITION, View, advance, amounts, lean, listed, percent, percentages};
use crate::{
    amounts::{Amount, Amounts},
    facts::Text,
    model::{NodeId, cluster::Node},
};

fn each(show: fn(&View<'_>, NodeId) -> Option<Value>) -> Answer {
    let mut cursor = None;
    Answer::list(move |core, items| {
        items.extend(show(core, *advance(&core.cluster.by_name, &mut cursor)?.1).map(Answer::from));
        Some(())
    })
}

#[expect(clippy::redundant_closure_for_method_calls, reason = "the method would fix the lifetime")]
pub(super) fn all() -> Answer {
    each(|core, id| core.show_node(id))
}

/// The nodes that have an open window, or still have borrowers.
pub(super) fn windows() -> Answer {
    each(|core, id| {
        let node = Some(&core.cluster.nodes[id]).filter(|it| it.window.is_some() || it.borrowed > 0)?;
        let window = node
            .window
            .as_ref()
            .map(|it| json!({ "id": it.uid, "cpus": it.cpus, "start": it.start.0, "end": it.end.0 }));
        Some(
            json!({ "node": node.name, "window": window, "borrowed": node.borrowed, "available": node.lendable().max(0) }),
        )
    })
}

/// Which tenth a usage is in. Each includes its upper end.
pub(super) fn tenth(used: Amount, of: Amount) -> usize {
    usize::try_from((percent(used, of) - 1) / 10).unwrap_or(0).min(9)
}

impl View<'_> {
    /// What our own pods take of a node.
    fn allocated_on(&self, node: &Node) -> Amounts {
        let mut allocated = Amounts::default();
        for resident in node.residents.iter().filter(|it| self.pods[it.pod].member.is_some()) {
            allocated += &self.cluster.footprint(resident.shape).request;
        }
        allocated
    }

    /// `None` for a node that is known only from the pods bound to it.
    pub(super) fn show_node(&self, id: NodeId) -> Option<Value> {
        let node = &self.cluster.nodes[id];
        let (facts, allocated, mut occupied) =
            (node.facts.as_ref()?, self.allocated_on(node), node.used.clone());
        occupied -= &allocated;
        let pods = |ours: bool| -> Value {
            let pods = node.residents.iter().filter(|it| self.pods[it.pod].member.is_some() == ours);
            pods.map(|it| self.show_pod(it.pod)).collect()
        };
        let reservations = || self.constraints.reservations.on(id);
        Some(json!({
            "nodeID": node.name,
            "hostName": node.name,
            "attributes": facts.labels.iter().collect::<BTreeMap<_, _>>(),
            "capacity": amounts(&facts.allocatable),
            "allocated": amounts(&allocated),
            "occupied": amounts(&occupied),
            "available": listed(facts.allocatable.iter().map(|(it, all)| (it, all - node.used.get(it)))),
            "utilized": percentages(&allocated, facts.allocatable.iter()),
            "allocations": pods(true),
            "foreignAllocations": pods(false),
            "schedulable": !facts.cordoned,
            "isReserved": reservations().next().is_some(),
            "reservations": reservations().filter_map(|it| Some(&self.reserved_for(it)?.uid)).collect::<Vec<_>>(),
        }))
    }

    pub(super) fn show_utilizations(&self) -> Value {
        let mut by_resource = BTreeMap::<_, [Vec<&Text>; 10]>::new();
        for node in self.cluster.by_name.values().map(|id| &self.cluster.nodes[*id]) {
            let allocated = self.allocated_on(node);
            for (resource, all) in node.facts.iter().flat_map(|it| it.allocatable.iter()) {
                by_resource.entry(resource).or_default()[tenth(allocated.get(resource), all)]
                    .push(&node.name);
            }
        }
        let bucket = |(at, names): (usize, &Vec<&Text>)| {
            let name = format!("{}-{}%", at * 10, at * 10 + 10);
            lean(json!({ "bucketName": name, "numOfNodes": names.len(), "nodeNames": names }))
        };
        let all = by_resource.iter().map(|(resource, buckets)| {
            json!({ "type": resource.configured_name(), "utilization": buckets.iter().enumerate().map(bucket).collect::<Value>() })
        });
        json!([{ "clusterId": self.config.settings.cluster_id, "partition": PARTITION, "utilizations": all.collect::<Value>() }])
    }
}
