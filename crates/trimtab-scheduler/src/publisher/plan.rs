//! The publisher's decisions: usage and the time in, writes out.
//!
//! Times are milliseconds since the epoch, and CPU is in millicores, except in a window.

use std::time::Duration;

use foldhash::{HashMap, HashMapExt};

use super::Publisher;
use crate::api::{Capacity, OpportunisticResourceSpec, Window};

/// The longest value of a label, and so the longest name of a node that a window can be tied to.
const MAX_LABEL: usize = 63;

/// A running pod that is expected to stay.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lender {
    pub uid: String,
    pub node: String,
    pub request: i64,
    pub sample: Option<Sample>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    pub at: i64,
    pub used: i64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub name: String,
    pub uid: String,
}

impl Node {
    /// A node has one window of ours, which is renewed in place. So a create that is repeated makes no second.
    pub fn window_name(&self) -> String {
        format!("trimtab-{}", self.uid)
    }
}

/// A window that is marked as ours.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Published {
    pub name: String,
    /// What its labels say and what it offers, if both can be read.
    pub offer: Option<(Node, OpportunisticResourceSpec)>,
}

/// Withdrawals come first, so that they do not wait behind offers.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Writes {
    pub delete: Vec<String>,
    pub change: Vec<(Node, OpportunisticResourceSpec)>,
    pub create: Vec<(Node, OpportunisticResourceSpec)>,
}

pub struct Planner {
    options: Publisher,
    /// By uid, for each pod that has been idle in every pass since then.
    idle_since: HashMap<String, i64>,
    last_pass: i64,
}

fn millis(time: Duration) -> i64 {
    time.as_millis().try_into().unwrap_or(i64::MAX)
}

impl Planner {
    pub fn new(options: Publisher) -> Self {
        Self { options, idle_since: HashMap::new(), last_pass: 0 }
    }

    /// One pass. A pod that is left out of `lenders` loses its record of idleness.
    pub fn plan(
        &mut self,
        now: i64,
        lenders: Vec<Lender>,
        nodes: &[Node],
        published: &[Published],
    ) -> Writes {
        let idle = self.observe(now, lenders);
        let cpus = |node: &Node| {
            let requests = idle.get(&node.name).copied().unwrap_or(0);
            // Usage is left to the margin, so that its noise causes no writes.
            requests.saturating_mul(100 - i64::from(self.options.margin_percent)) / 100_000
        };
        let offers = || nodes.iter().filter(|node| node.name.len() <= MAX_LABEL && cpus(node) > 0);
        let wanted: HashMap<_, _> = offers().map(|node| (node.window_name(), node)).collect();

        let (mut writes, mut kept) = (Writes::default(), HashMap::new());
        for Published { name, offer } in published {
            match offer {
                Some((node, spec)) if wanted.get(name) == Some(&node) => drop(kept.insert(&node.uid, spec)),
                _ => writes.delete.push(name.clone()),
            }
        }
        let length = millis(self.options.window);
        for node in offers() {
            let (capacity, window) = (Capacity { cpu: cpus(node) }, Window { start: now, end: now + length });
            let lasts = |old: Window| old.start <= now && (now + length / 2..=window.end).contains(&old.end);
            let spec = OpportunisticResourceSpec { capacity, window };
            match kept.get(&node.uid) {
                Some(old) if old.capacity == capacity && lasts(old.window) => {}
                Some(_) => writes.change.push((node.clone(), spec)),
                None => writes.create.push((node.clone(), spec)),
            }
        }
        writes
    }

    /// Sums, by node, the requests of the pods that have now been idle for long enough.
    fn observe(&mut self, now: i64, lenders: Vec<Lender>) -> HashMap<String, i64> {
        let Publisher { idle_percent, idle_for, metrics_age, .. } = self.options;
        let is_recent = |time: i64| u128::from(now.abs_diff(time)) <= metrics_age.as_millis();
        let mut before = std::mem::take(&mut self.idle_since);
        // Nobody knows what pods did while we were not looking.
        if !is_recent(std::mem::replace(&mut self.last_pass, now)) {
            before.clear();
        }
        let mut idle = HashMap::<String, i64>::new();
        for Lender { uid, node, request, sample } in lenders {
            let is_low = |used: i64| i128::from(used) * 100 <= i128::from(request) * i128::from(idle_percent);
            if sample.is_some_and(|sample| is_recent(sample.at) && is_low(sample.used)) {
                let since = before.remove(&uid).unwrap_or(now).min(now);
                self.idle_since.insert(uid, since);
                if now - since >= millis(idle_for) {
                    let sum = idle.entry(node).or_default();
                    *sum = sum.saturating_add(request);
                }
            }
        }
        idle
    }
}
