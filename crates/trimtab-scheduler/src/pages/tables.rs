//! How the rows of each table are grouped, ordered and searched.

use std::cmp::Reverse;

use trimtab_console::page::{Group, Order, Row};

use crate::board::{AppRow, LineRow, NodeRow, PodRow, QueueRow, RackRow, Resources, Why};

fn amount(resources: &Resources, name: &str) -> i64 {
    resources.get(name).unwrap_or(0)
}

/// How much of a node's resource is requested, in ten-thousandths.
pub fn share(node: &NodeRow, name: &str) -> i128 {
    i128::from(amount(&node.used, name)) * 10_000 / i128::from(amount(&node.capacity, name).max(1))
}

/// The least comes first, and none last.
fn none_last<T>(value: Option<T>) -> (bool, Option<T>) {
    (value.is_none(), value)
}

impl Row for QueueRow {
    const GROUPS: &[Group<Self>] =
        &[("in use", |it| amount(&it.used, "pods") > 0), ("waiting", |it| amount(&it.pending, "pods") > 0)];

    fn texts(&self) -> impl Iterator<Item = &str> {
        let marks = [(self.draining, "draining"), (self.guaranteed.names().next().is_some(), "guaranteed")];
        let resources = [&self.used, &self.pending, &self.guaranteed].into_iter().flat_map(Resources::names);
        [&*self.path].into_iter().chain(marks.into_iter().filter(|it| it.0).map(|it| it.1)).chain(resources)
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
            let rank = |it: &Self| {
                (it.waiting == 0, none_last(it.waiting_since), it.ended.map(Reverse), it.submitted)
            };
            rank(a).cmp(&rank(b)).then_with(|| a.id.cmp(&b.id))
        }),
        ("name", |a, b| (&a.id, &a.namespace).cmp(&(&b.id, &b.namespace))),
        ("queue", |a, b| (&a.queue, &a.id).cmp(&(&b.queue, &b.id))),
        ("cpu", |a, b| amount(&b.used, "cpu").cmp(&amount(&a.used, "cpu"))),
        ("memory", |a, b| amount(&b.used, "memory").cmp(&amount(&a.used, "memory"))),
        ("age", |a, b| b.submitted.cmp(&a.submitted)),
    ];

    fn texts(&self) -> impl Iterator<Item = &str> {
        [&*self.id, &self.namespace, &self.queue, &self.user, self.state]
            .into_iter()
            .chain(self.gang)
            .chain(self.used.names())
    }

    fn messages(&self) -> impl Iterator<Item = String> {
        self.why.iter().map(Why::to_string)
    }
}

impl Row for LineRow {
    const GROUPS: &[Group<Self>] = &[
        ("in line", |it| it.place.is_some()),
        ("gangs", |it| it.gang.is_some()),
        ("gated", |it| it.state == "Gated"),
        ("rejected", |it| it.state == "Rejected"),
    ];
    const ORDERS: &[Order<Self>] = &[
        ("place", |a, b| {
            let rank = |it: &Self| (none_last(it.place), none_last(it.waiting_since));
            rank(a).cmp(&rank(b)).then_with(|| (&a.namespace, &a.pod).cmp(&(&b.namespace, &b.pod)))
        }),
        ("wait", |a, b| (none_last(a.waiting_since), &a.pod).cmp(&(none_last(b.waiting_since), &b.pod))),
        ("start", |a, b| (none_last(a.expected_start), &a.pod).cmp(&(none_last(b.expected_start), &b.pod))),
        ("name", |a, b| (&a.id, &a.namespace, &a.pod).cmp(&(&b.id, &b.namespace, &b.pod))),
        ("queue", |a, b| (&a.queue, &a.pod).cmp(&(&b.queue, &b.pod))),
    ];

    fn texts(&self) -> impl Iterator<Item = &str> {
        [&*self.id, &self.namespace, &self.queue, self.state]
            .into_iter()
            .chain(self.gang.as_deref())
            .chain(self.request.names())
    }

    fn messages(&self) -> impl Iterator<Item = String> {
        self.why.iter().map(Why::to_string)
    }
}

impl Row for NodeRow {
    const GROUPS: &[Group<Self>] = &[
        ("not ready", |it| !it.ready),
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
        [&self.name].into_iter().chain(&self.taints).map(|it| &**it).chain(self.capacity.names())
    }
}

impl Row for RackRow {
    const GROUPS: &[Group<Self>] = &[
        ("with free GPUs", |it| it.gpus.free > 0),
        ("with gangs", |it| !it.gangs.is_empty()),
        ("not ready", |it| it.not_ready > 0),
    ];
    const ORDERS: &[Order<Self>] = &[
        ("name", |a, b| none_last(a.name.as_ref()).cmp(&none_last(b.name.as_ref()))),
        ("free", |a, b| b.gpus.free.cmp(&a.gpus.free)),
    ];

    fn texts(&self) -> impl Iterator<Item = &str> {
        let gangs = self.gangs.iter().flat_map(|it| [&it.name, &it.namespace]);
        self.name.iter().chain(self.nodes.iter().map(|it| &it.name)).chain(gangs).map(|it| &**it)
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
        let borrows = (self.borrowed > 0).then_some("borrows");
        [&*self.name, &self.namespace, self.state]
            .into_iter()
            .chain(optional)
            .chain(borrows)
            .chain(self.request.names())
    }

    fn messages(&self) -> impl Iterator<Item = String> {
        self.why.iter().map(Why::to_string)
    }
}
