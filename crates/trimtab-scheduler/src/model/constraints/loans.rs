//! Idle CPUs that a node lends for a window of time.

use std::collections::BTreeMap;

use foldhash::HashMap;
use trimtab::Key;

use super::{Constraint, Scope, Subject, Target};
use crate::{
    facts::{Text, Window},
    time::Time,
};

/// Every window, whether it is open or not.
#[derive(Default)]
pub struct Loans {
    by_node: HashMap<Text, BTreeMap<Key, Window>>,
    nodes: HashMap<Key, Text>,
    /// Set while the windows may be out of date.
    pub is_paused: bool,
}

impl Constraint for Loans {
    const SCOPE: Scope = Scope::Room;
    type Prepared<'a> = ();
    type Misfit = &'static str;

    fn check(
        &self,
        pod: &Subject<'_>,
        (): &(),
        Target { node, .. }: &Target<'_>,
    ) -> Result<(), &'static str> {
        let lends =
            |(cpus, end)| node.lendable() >= cpus && node.window.as_ref().is_some_and(|it| end <= it.end);
        if pod.loan.is_none_or(lends) { Ok(()) } else { Err("with no CPUs to lend") }
    }
}

impl Loans {
    #[cfg(test)]
    pub fn sizes(&self) -> [(&'static str, usize); 2] {
        [("windows", self.nodes.len()), ("nodes with windows", self.by_node.len())]
    }

    pub fn are_offered(&self) -> bool {
        !self.is_paused && !self.nodes.is_empty()
    }

    /// Returns the nodes that the window was on and is on.
    pub fn set_window(&mut self, key: Key, window: Option<Window>) -> impl Iterator<Item = Text> + use<> {
        let before = self.nodes.remove(&key);
        if let Some((node, others)) =
            before.as_ref().and_then(|node| Some((node, self.by_node.get_mut(node)?)))
        {
            others.remove(&key);
            if others.is_empty() {
                self.by_node.remove(node);
            }
        }
        let after = window.map(|window| {
            let node = window.node.clone();
            self.nodes.insert(key.clone(), node.clone());
            self.by_node.entry(node.clone()).or_default().insert(key, window);
            node
        });
        before.into_iter().chain(after)
    }

    /// Of a node's open windows, the one that ends last; and when a window next opens or closes.
    pub fn window_at(&self, node: &str, uid: Option<&Text>, now: Time) -> (Option<Window>, Option<Time>) {
        let windows = self.by_node.get(node).into_iter().flat_map(BTreeMap::values);
        let windows = windows.filter(|it| it.node_uid.is_none() || it.node_uid.as_ref() == uid);
        let next_change = windows.clone().flat_map(|it| [it.start, it.end]).filter(|at| *at > now).min();
        let open = windows.filter(|it| it.start <= now && now < it.end).max_by_key(|it| it.end);
        (open.cloned(), next_change)
    }
}
