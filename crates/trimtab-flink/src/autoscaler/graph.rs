//! A job's vertices and edges, and the TaskManagers that they need.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::rates::Rates;
use crate::config::{Conf, options, values::millis};

#[derive(Clone, Debug, Default)]
pub struct Graph {
    /// Each after its inputs, without those that have finished.
    pub vertices: Vec<Vertex>,
    /// All of them, since a restart gives network buffers to finished vertices too.
    pub edges: Vec<Edge>,
    /// When the job last began to run, in milliseconds.
    pub running_since: i64,
}

#[derive(Clone, Debug, Default)]
pub struct Vertex {
    pub id: String,
    pub inputs: Vec<String>,
    pub slot_group: String,
    pub parallelism: u32,
    pub max_parallelism: u32,
    /// The key groups or partitions that its tasks divide among themselves.
    pub shares: Option<u32>,
    /// The share of the time that its tasks wait to send, on average.
    pub back_pressure: Option<f64>,
}

#[derive(Clone, Debug)]
pub struct Edge {
    /// The id and parallelism of the vertex that sends, and of the one that receives.
    pub ends: [(String, u32); 2],
    pub exchange: Exchange,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exchange {
    /// `FORWARD` or `RESCALE`: the tasks of the wider side are divided among those of the narrower.
    Pointwise,
    AllToAll,
}

impl Vertex {
    /// Its true rate with this many tasks.
    pub(super) fn expected_rate(&self, rates: &Rates, tasks: u32) -> f64 {
        rates.true_rate * f64::from(tasks) / f64::from(self.parallelism)
    }
}

impl Graph {
    pub fn is_settling(&self, conf: &Conf, now: Timestamp) -> bool {
        now.as_millisecond() < self.running_since.saturating_add(millis(conf.get(options::STABILIZATION)))
    }

    /// How many more TaskManagers it needs with these changes than now.
    pub fn added_task_managers(&self, changes: &BTreeMap<String, u32>, conf: &Conf) -> u32 {
        self.task_managers(changes, conf).saturating_sub(self.task_managers(&BTreeMap::new(), conf))
    }

    /// The TaskManagers that it needs with these changes.
    pub(super) fn task_managers(&self, changes: &BTreeMap<String, u32>, conf: &Conf) -> u32 {
        let mut groups = BTreeMap::<&str, u32>::new();
        for vertex in &self.vertices {
            let widest = groups.entry(&vertex.slot_group).or_default();
            *widest = changes.get(&vertex.id).copied().unwrap_or(vertex.parallelism).max(*widest);
        }
        groups.into_values().fold(0, u32::saturating_add).div_ceil(conf.get(options::SLOTS).max(1))
    }
}
