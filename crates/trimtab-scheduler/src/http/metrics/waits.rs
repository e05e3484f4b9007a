//! The series of waiting and preemption: in all, and for each leaf queue. Placeholders count in none.

use std::{collections::BTreeMap, fmt, time::Duration};

use trimtab::prometheus_client::{
    encoding::{DescriptorEncoder, EncodeMetric, MetricEncoder, NoLabelSet},
    metrics::{MetricType, counter::ConstCounter, gauge::ConstGauge},
};

use crate::{
    facts::Text,
    model::{
        State,
        history::service::{Served, WAIT_BOUNDS},
    },
};

/// The most queues that get series, besides those that have counts.
const MAX_QUEUES: usize = 2000;

#[derive(Default)]
pub struct Row {
    pub served: Served,
    pub waiting: u32,
    pub longest_wait: Duration,
}

#[derive(Default)]
pub struct Waits {
    pub total: Row,
    pub by_queue: BTreeMap<Text, Row>,
}

struct Family {
    /// After `trimtab_scheduler_` or `trimtab_queue_`.
    name: &'static str,
    help: &'static str,
    kind: MetricType,
    write: fn(&Row, MetricEncoder<'_>) -> fmt::Result,
}

const FAMILIES: [Family; 4] = [
    Family {
        name: "waiting_pods",
        help: "Pods that are in a queue and not bound.",
        kind: MetricType::Gauge,
        write: |row, out| ConstGauge::new(row.waiting).encode(out),
    },
    Family {
        name: "longest_wait_seconds",
        help: "The age of the oldest waiting pod.",
        kind: MetricType::Gauge,
        write: |row, out| ConstGauge::new(row.longest_wait.as_secs_f64()).encode(out),
    },
    Family {
        name: "wait_seconds",
        help: "The time from a pod's creation to its binding.",
        kind: MetricType::Histogram,
        write: |Row { served, .. }, mut out| {
            let bounds = WAIT_BOUNDS.into_iter().map(f64::from).chain([f64::INFINITY]);
            let buckets: Vec<_> = bounds.zip(served.waits).collect();
            let count = served.waits.iter().sum();
            out.encode_histogram::<NoLabelSet>(served.waited.as_secs_f64(), count, &buckets, None)
        },
    },
    Family {
        name: "preempted_pods",
        help: "Pods that the scheduler has evicted.",
        kind: MetricType::Counter,
        write: |row, out| ConstCounter::new(row.served.preempted).encode(out),
    },
];

impl Waits {
    pub fn of(state: &State) -> Self {
        let (service, row) =
            (&state.history.service, |it: &Served| Row { served: it.clone(), ..Row::default() });
        let mut total = row(&service.total);
        let mut by_queue: BTreeMap<_, _> =
            service.by_queue.iter().map(|(path, served)| (path.clone(), row(served))).collect();
        // Counts start at zero with the queue, so that a rate includes its first pod.
        for queue in state.queues.all.values().filter(|it| !it.is_parent).take(MAX_QUEUES) {
            by_queue.entry(queue.path.clone()).or_default();
        }
        for app in state.queues.apps.values() {
            let mut own = by_queue.get_mut(&state.queues.all[app.queue].path);
            for &id in &app.pods {
                let pod = &state.pods[id];
                let is_waiting = !pod.is_bound() && !pod.is_hold() && !state.is_leaving(id);
                let Some(member) = pod.member.as_ref().filter(|_| is_waiting) else { continue };
                for row in [&mut total].into_iter().chain(own.as_deref_mut()) {
                    row.waiting += 1;
                    row.longest_wait = row.longest_wait.max(state.now.since(member.created));
                }
            }
        }
        Self { total, by_queue }
    }

    pub(super) fn encode(&self, out: &mut DescriptorEncoder<'_>, is_by_queue: bool) -> fmt::Result {
        for Family { name, help, kind, write } in FAMILIES {
            let name = format!("trimtab_{}_{name}", if is_by_queue { "queue" } else { "scheduler" });
            let mut encoder = out.encode_descriptor(&name, help, None, kind)?;
            if !is_by_queue {
                write(&self.total, encoder)?;
                continue;
            }
            for (path, row) in &self.by_queue {
                write(row, encoder.encode_family(&[("queue", &**path)])?)?;
            }
        }
        Ok(())
    }
}
