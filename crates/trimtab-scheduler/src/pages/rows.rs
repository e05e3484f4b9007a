//! The data of each page, from rows that the scheduler handed over at one moment.

use std::sync::Arc;

use foldhash::HashSet;
use serde::Serialize;
use serde_json::{Value, json};
use trimtab_console::page::{OVERVIEW, OVERVIEW_ROWS, PageError, Query, keep_subtree};

use super::{
    history::{History, Point},
    tables::share,
};
use crate::{
    board::{AppRow, Board, Gpus, LineRow, NodeRow, PodRow, QueueRow, RackRow, Scarce},
    why::is_within,
};

pub const QUEUES: &str = "queues";
pub const APPLICATIONS: &str = "applications";
pub const NODES: &str = "nodes";
pub const RACKS: &str = "racks";
pub const LINE: &str = "line";

/// Only the rows that one page needs.
#[derive(Default)]
pub struct Snapshot {
    scarce: Scarce,
    /// The namespace that the query names, and those below it.
    namespaces: Option<HashSet<Arc<str>>>,
    queues: Vec<QueueRow>,
    applications: Vec<AppRow>,
    line: Vec<LineRow>,
    nodes: Vec<NodeRow>,
    pods: Vec<PodRow>,
    /// The labels that racks may go by, and the one that these do.
    levels: Vec<Arc<str>>,
    level: Option<Arc<str>>,
    racks: Vec<RackRow>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct NodeSums {
    nodes: usize,
    not_ready: usize,
    offered: i64,
    lent: i64,
    /// How many ready nodes have each tenth of their CPU requested.
    tenths: [usize; 10],
}

impl Snapshot {
    /// The scheduler waits for this, so it only copies.
    pub fn take(board: Board<'_>, page: &str, query: &Query) -> Self {
        let wants = |wanted| page == wanted || page == OVERVIEW;
        let levels = if page == RACKS { board.levels() } else { Vec::new() };
        let level = levels.iter().find(|it| query.name.is_empty() || ***it == query.name).cloned();
        Self {
            scarce: board.scarce(),
            namespaces: (!query.namespace.is_empty()).then(|| board.subtree(&query.namespace)),
            queues: if wants(QUEUES) { board.queues() } else { Vec::new() },
            applications: if wants(APPLICATIONS) { board.applications() } else { Vec::new() },
            line: if page == LINE { board.line() } else { Vec::new() },
            nodes: if wants(NODES) { board.nodes() } else { Vec::new() },
            pods: match page {
                APPLICATIONS if !query.name.is_empty() => board.pods_of(&query.namespace, &query.name),
                NODES => board.pods_on(&query.name),
                _ => Vec::new(),
            },
            racks: if page == RACKS { board.racks(level.as_deref().unwrap_or_default()) } else { Vec::new() },
            levels,
            level,
        }
    }

    pub fn render(self, page: &str, query: &Query, history: &History, now: i64) -> Result<Value, PageError> {
        match page {
            QUEUES => self.queues(query, history, now),
            APPLICATIONS => self.applications(query),
            LINE => self.line(query),
            NODES => self.nodes(query),
            RACKS => self.racks(query),
            _ => self.overview(history, now),
        }
    }

    /// Work that has no queue is within `root`.
    fn is_in_scope(&self, query: &Query, namespace: &str, queue: &str) -> bool {
        (matches!(&*query.queue, "" | "root") || is_within(queue, &query.queue))
            && self.namespaces.as_ref().is_none_or(|it| it.contains(namespace))
    }

    fn queues(mut self, query: &Query, history: &History, now: i64) -> Result<Value, PageError> {
        let ancestors = keep_subtree(&mut self.queues, |it| query.name.is_empty() || *it.path == query.name);
        let chosen = self.queues.first().cloned().ok_or_else(|| unknown("queue", query))?;
        Ok(json!({
            "ancestors": ancestors.into_iter().map(|it| it.path).collect::<Vec<_>>(),
            "history": history.of(&chosen.path, Point::new(now, &chosen, &self.scarce.gpus)),
            "table": query.select(self.queues)?,
            "chosen": chosen,
            "scarce": self.scarce,
        }))
    }

    fn applications(mut self, query: &Query) -> Result<Value, PageError> {
        let mut all = std::mem::take(&mut self.applications);
        if query.name.is_empty() {
            all.retain(|it| self.is_in_scope(query, &it.namespace, &it.queue));
            return Ok(json!({ "table": query.select(all)?, "scarce": self.scarce }));
        }
        all.retain(|it| {
            *it.id == query.name && (query.namespace.is_empty() || *it.namespace == query.namespace)
        });
        let latest = all.into_iter().max_by_key(|it| (it.ended.unwrap_or(i64::MAX), it.submitted));
        let chosen = latest.ok_or_else(|| unknown("application", query))?;
        Ok(json!({ "chosen": chosen, "pods": query.select(self.pods)?, "scarce": self.scarce }))
    }

    fn line(mut self, query: &Query) -> Result<Value, PageError> {
        let mut all = std::mem::take(&mut self.line);
        all.retain(|it| self.is_in_scope(query, &it.namespace, &it.queue));
        let sum = |name: &str| all.iter().filter_map(|it| it.request.get(name)).fold(0, i64::saturating_add);
        let sums = json!({
            "pods": sum("pods"),
            "cpu": sum("cpu"),
            "gpus": self.scarce.gpus.iter().map(|it| sum(it)).fold(0, i64::saturating_add),
            "since": all.iter().filter_map(|it| it.waiting_since).min(),
            "nextStart": all.iter().filter_map(|it| it.expected_start).min(),
        });
        Ok(json!({ "sums": sums, "table": query.select(all)?, "scarce": self.scarce }))
    }

    fn nodes(self, query: &Query) -> Result<Value, PageError> {
        if query.name.is_empty() {
            let sums = NodeSums::of(&self.nodes);
            return Ok(json!({ "sums": sums, "table": query.select(self.nodes)?, "scarce": self.scarce }));
        }
        let chosen = self.nodes.into_iter().find(|it| *it.name == query.name);
        let chosen = chosen.ok_or_else(|| unknown("node", query))?;
        Ok(json!({ "chosen": chosen, "pods": query.select(self.pods)?, "scarce": self.scarce }))
    }

    fn racks(self, query: &Query) -> Result<Value, PageError> {
        if self.level.is_none() && !query.name.is_empty() {
            return Err(unknown("topology label", query));
        }
        let gpus = self.racks.iter().map(|it| it.gpus).fold(Gpus::default(), Gpus::plus);
        Ok(
            json!({ "level": self.level, "levels": self.levels, "gpus": gpus, "table": query.select(self.racks)? }),
        )
    }

    fn overview(mut self, history: &History, now: i64) -> Result<Value, PageError> {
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

impl NodeSums {
    fn of(nodes: &[NodeRow]) -> Self {
        let mut sums = Self { nodes: nodes.len(), ..Self::default() };
        for node in nodes {
            sums.lent = sums.lent.saturating_add(node.lent);
            if node.ready {
                sums.offered = sums.offered.saturating_add(node.offered);
                sums.tenths[usize::try_from(share(node, "cpu") / 1000).map_or(9, |it| it.min(9))] += 1;
            } else {
                sums.not_ready += 1;
            }
        }
        sums
    }
}
