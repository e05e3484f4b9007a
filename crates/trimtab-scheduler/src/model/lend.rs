//! Lending idle CPUs: which window counts on each node, and placing a short pod within one.

use std::collections::BTreeMap;

use foldhash::HashMap;
use trimtab::Key;

use super::{Core, Timer, decide::Ask};
use crate::facts::{Footprint, Text, Window};

#[derive(Default)]
pub(super) struct Windows {
    by_node: HashMap<Text, BTreeMap<Key, Window>>,
    nodes: HashMap<Key, Text>,
    paused: bool,
}

#[cfg(test)]
impl Windows {
    pub fn sizes(&self) -> [(&'static str, usize); 2] {
        [("windows", self.nodes.len()), ("nodes with windows", self.by_node.len())]
    }
}

impl Core {
    /// Stops or resumes new loans, for while the windows may be out of date.
    pub fn pause_lending(&mut self, paused: bool) {
        if std::mem::replace(&mut self.windows.paused, paused) && !paused {
            self.wake_eager();
        }
    }

    pub(super) fn set_window(&mut self, key: Key, window: Option<Window>) {
        let Windows { by_node, nodes, .. } = &mut self.windows;
        let before = nodes.remove(&key);
        if let Some((node, others)) = before.as_ref().and_then(|node| Some((node, by_node.get_mut(node)?))) {
            others.remove(&key);
            if others.is_empty() {
                by_node.remove(node);
            }
        }
        let after = window.map(|window| {
            let node = window.node.clone();
            nodes.insert(key.clone(), node.clone());
            by_node.entry(node.clone()).or_default().insert(key, window);
            node
        });
        for node in before.iter().chain(&after) {
            self.choose_window(node);
        }
    }

    /// Of a node's open windows, the one that ends last counts.
    pub(super) fn choose_window(&mut self, name: &Text) {
        let Some(&node) = self.cluster.by_name.get(name) else { return };
        let uid = self.cluster.nodes[node].facts.as_ref().map(|it| &it.uid);
        let windows = self.windows.by_node.get(name).into_iter().flat_map(BTreeMap::values);
        let ours = windows.filter(|it| it.node_uid.is_none() || it.node_uid.as_ref() == uid);
        let next_change = ours.clone().flat_map(|it| [it.start, it.end]).filter(|at| *at > self.now).min();
        let open =
            ours.filter(|it| it.start <= self.now && self.now < it.end).max_by_key(|it| it.end).cloned();
        self.cluster.set_window(node, open);
        if let Some(at) = next_change {
            self.set_far_timer(at, Timer::Window(name.clone()));
        }
    }

    /// Places the pod on as many borrowed CPUs as a node can lend. Returns whether it did.
    pub(super) fn attempt_loan(&mut self, Ask { pod, app, class, .. }: Ask) -> bool {
        let (cluster, footprint) = (&self.cluster, self.cluster.footprint_of(class));
        let is_lending = !self.windows.paused && !self.windows.nodes.is_empty();
        let Some(borrowing) = cluster.demands(class).borrowing.as_ref().filter(|_| is_lending) else {
            return false;
        };
        let found = borrowing.steps(footprint.request.cpu).find_map(|(cpus, cut)| {
            let mut request = footprint.request.clone();
            request.cpu -= cut;
            self.queues.check(app, &request).ok()?;
            let node =
                cluster.probe(class).ok()?.borrowing(&request, cpus, self.now + borrowing.runtime).best()?;
            let loan = borrowing.loan(cpus, cut, cluster.nodes[node].window.as_ref()?);
            Some((node, loan, Footprint { request, borrowed: cpus, ..Footprint::clone(footprint) }))
        });
        let Some((node, loan, lowered)) = found else { return false };
        let shape = self.cluster.acquire_shape(lowered);
        self.place(pod, class, node, Some((loan, shape)));
        true
    }
}
