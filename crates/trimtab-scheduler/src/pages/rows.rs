//! The pages of queues, applications and nodes, from rows that the scheduler handed over at one moment.

use std::cmp::Reverse;

use serde::Serialize;
use serde_json::{Value, json};
use trimtab_console::page::{Group, OVERVIEW, OVERVIEW_ROWS, Order, PageError, Query, Row, keep_subtree};

use super::history::{History, Point};
use crate::{
    board::{AppRow, Board, NodeRow, PodRow, QueueRow, Resources},
    why::is_within,
};

pub const QUEUES: &str = "queues";
pub const APPLICATIONS: &str = "applications";
pub const NODES: &str = "nodes";

/// Only the rows that one page needs.
pub struct Snapshot {
    queues: Vec<QueueRow>,
    applications: Vec<AppRow>,
    nodes: Vec<NodeRow>,
    pods: Vec<PodRow>,
}

#[derive(Default, Serialize)]
struct NodeSums {
    nodes: usize,
    offered: i64,
    lent: i64,
    /// How many nodes have each tenth of their CPU requested.
    tenths: [usize; 10],
}

impl Snapshot {
    /// The scheduler waits for this, so it only copies.
    pub fn take(board: Board<'_>, page: &str, query: &Query) -> Self {
        let wants = |wanted| page == wanted || page == OVERVIEW;
        Self {
            queues: if wants(QUEUES) { board.queues() } else { Vec::new() },
            applications: if wants(APPLICATIONS) { board.applications() } else { Vec::new() },
            nodes: if wants(NODES) { board.nodes() } else { Vec::new() },
            pods: match page {
                APPLICATIONS if !query.name.is_empty() => board.pods_of(&query.namespace, &query.name),
                NODES => board.pods_on(&query.name),
                _ => Vec::new(),
            },
        }
    }

    pub fn queues(mut self, query: &Query, history: &History, now: i64) -> Result<Value, PageError> {
        let ancestors = keep_subtree(&mut self.queues, |it| query.name.is_empty() || *it.path == query.name);
        let chosen = self.queues.first().cloned().ok_or_else(|| unknown("queue", query))?;
        Ok(json!({
            "ancestors": ancestors.into_iter().map(|it| it.path).collect::<Vec<_>>(),
            "history": history.of(&chosen.path, Point::new(now, &chosen)),
            "table": query.select(self.queues)?,
            "chosen": chosen,
        }))
    }

    pub fn applications(mut self, query: &Query) -> Result<Value, PageError> {
        self.applications.retain(|app| {
            (query.queue.is_empty() || is_within(&app.queue, &query.queue))
                && (query.namespace.is_empty() || *app.namespace == query.namespace)
        });
        if query.name.is_empty() {
            return Ok(json!({ "table": query.select(self.applications)? }));
        }
        let named = self.applications.into_iter().filter(|it| *it.id == query.name);
        let latest = named.max_by_key(|it| (it.ended.unwrap_or(i64::MAX), it.submitted));
        let chosen = latest.ok_or_else(|| unknown("application", query))?;
        Ok(json!({ "chosen": chosen, "pods": query.select(self.pods)? }))
    }

    pub fn nodes(self, query: &Query) -> Result<Value, PageError> {
        if query.name.is_empty() {
            return Ok(json!({ "sums": NodeSums::of(&self.nodes), "table": query.select(self.nodes)? }));
        }
        let chosen = self.nodes.into_iter().find(|it| *it.name == query.name);
        Ok(
            json!({ "chosen": chosen.ok_or_else(|| unknown("node", query))?, "pods": query.select(self.pods)? }),
        )
    }

    pub fn overview(mut self, history: &History, now: i64) -> Result<Value, PageError> {
        Ok(json!({
            "nodes": NodeSums::of(&self.nodes),
            "waiting": Query::first(OVERVIEW_ROWS, "waiting", "").select(std::mem::take(&mut self.applications))?,
            "root": self.queues(&Query::first(1, "", ""), history, now)?,
        }))
    }
}

fn unknown(kind: &str, query: &Query) -> PageError {
    PageError::Unavailable(format!("the scheduler knows no {kind} {:?}", query.name))
}

fn amount(resources: &Resources, name: &str) -> i64 {
    resources.get(name).unwrap_or(0)
}

/// How much of a node's resource is requested, in ten-thousandths.
fn share(node: &NodeRow, name: &str) -> i128 {
    i128::from(amount(&node.used, name)) * 10_000 / i128::from(amount(&node.capacity, name).max(1))
}

impl NodeSums {
    fn of(nodes: &[NodeRow]) -> Self {
        let mut sums = Self { nodes: nodes.len(), ..Self::default() };
        for node in nodes {
            sums.offered = sums.offered.saturating_add(node.offered);
            sums.lent = sums.lent.saturating_add(node.lent);
            sums.tenths[usize::try_from(share(node, "cpu") / 1000).map_or(9, |it| it.min(9))] += 1;
        }
        sums
    }
}

impl Row for QueueRow {
    const GROUPS: &[Group<Self>] =
        &[("in use", |it| amount(&it.used, "pods") > 0), ("waiting", |it| amount(&it.pending, "pods") > 0)];

    fn texts(&self) -> impl Iterator<Item = &str> {
        [&*self.path].into_iter()
    }

    fn depth(&self) -> usize {
        self.depth
    }
}

impl Row for AppRow {
    const GROUPS: &[Group<Self>] = &[
        ("waiting", |it| it.waiting > 0),
        ("running", |it| it.bound > 0),
        ("gangs", |it| it.gang.is_some()),
        ("ended", |it| it.ended.is_some()),
    ];
    const ORDERS: &[Order<Self>] = &[
        // Those that wait, the longest first; then the others that are active; then the latest to end.
        ("state", |a, b| {
            let rank = |it: &Self| (it.waiting == 0, it.ended.map(Reverse), it.submitted);
            rank(a).cmp(&rank(b)).then_with(|| a.id.cmp(&b.id))
        }),
        ("name", |a, b| (&a.id, &a.namespace).cmp(&(&b.id, &b.namespace))),
        ("queue", |a, b| (&a.queue, &a.id).cmp(&(&b.queue, &b.id))),
        ("cpu", |a, b| amount(&b.used, "cpu").cmp(&amount(&a.used, "cpu"))),
        ("memory", |a, b| amount(&b.used, "memory").cmp(&amount(&a.used, "memory"))),
        ("age", |a, b| b.submitted.cmp(&a.submitted)),
    ];

    fn texts(&self) -> impl Iterator<Item = &str> {
        [&*self.id, &self.namespace, &self.queue, &self.user, self.state].into_iter()
    }
}

impl Row for NodeRow {
    const GROUPS: &[Group<Self>] = &[
        ("lending", |it| it.offered > 0 || it.lent > 0),
        ("tainted", |it| !it.taints.is_empty()),
        ("cordoned", |it| it.cordoned),
    ];
    const ORDERS: &[Order<Self>] = &[
        ("name", |a, b| a.name.cmp(&b.name)),
        ("cpu", |a, b| share(b, "cpu").cmp(&share(a, "cpu"))),
        ("memory", |a, b| share(b, "memory").cmp(&share(a, "memory"))),
        ("pods", |a, b| amount(&b.used, "pods").cmp(&amount(&a.used, "pods"))),
        ("lent", |a, b| (b.lent, b.offered).cmp(&(a.lent, a.offered))),
    ];

    fn texts(&self) -> impl Iterator<Item = &str> {
        [&self.name].into_iter().chain(&self.taints).map(|it| &**it)
    }
}

impl Row for PodRow {
    const GROUPS: &[Group<Self>] = &[
        ("waiting", |it| it.node.is_none()),
        ("placeholders", |it| it.placeholder),
        ("borrowers", |it| it.borrowed > 0),
    ];
    const ORDERS: &[Order<Self>] = &[
        ("state", |a, b| (a.node.is_some(), &a.name).cmp(&(b.node.is_some(), &b.name))),
        ("name", |a, b| (&a.name, &a.namespace).cmp(&(&b.name, &b.namespace))),
    ];

    fn texts(&self) -> impl Iterator<Item = &str> {
        let optional = [&self.application, &self.node].into_iter().flatten().map(|it| &**it);
        [&*self.name, &self.namespace].into_iter().chain(optional)
    }
}
