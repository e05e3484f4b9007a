//! Prometheus metrics of controllers, informers and clients, read from them at each scrape.
//!
//! Names and labels are controller-runtime's, so its dashboards work. No label holds an object's name.

use std::{collections::BTreeMap, fmt};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{TypedMetric, counter::ConstCounter, gauge::ConstGauge, histogram::Histogram},
};

use super::activity::Snapshot;
use crate::{Diagnostics, InformerStatus, client::MethodMetrics};

pub(crate) type Labels = Vec<(&'static str, String)>;

pub(crate) fn family<M: EncodeMetric + TypedMetric>(
    out: &mut DescriptorEncoder<'_>,
    name: &str,
    help: &str,
    rows: impl IntoIterator<Item = (Labels, M)>,
) -> fmt::Result {
    let mut family = out.encode_descriptor(name, help, None, M::TYPE)?;
    rows.into_iter().try_for_each(|(labels, metric)| metric.encode(family.encode_family(&labels)?))
}

#[expect(clippy::cast_precision_loss, reason = "counts of objects are far below 2^52")]
fn count(value: usize) -> f64 {
    value as f64
}

#[derive(Debug)]
pub(crate) struct Exporter(pub(crate) Diagnostics);

impl Collector for Exporter {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        let snapshot: Vec<_> = self.0.inspect().iter().map(|controller| controller.snapshot()).collect();
        controllers(&mut out, &snapshot)?;
        informers(&mut out, self.0.informers())?;
        clients(&mut out, &self.0)
    }
}

/// A metric's name, its help, and how to read it.
type Column<T, V> = (&'static str, &'static str, fn(&T) -> V);

#[rustfmt::skip]
const COUNTERS: &[Column<Snapshot, u64>] = &[
    ("controller_runtime_reconcile_errors", "Runs that failed.", |it| it.counts.errors),
    ("controller_runtime_terminal_reconcile_errors", "Runs that failed with a terminal error.", |it| it.counts.terminal_errors),
    ("controller_runtime_reconcile_panics", "Runs that panicked.", |it| it.counts.panics),
    ("controller_runtime_reconcile_timeouts", "Runs that timed out.", |it| it.counts.timeouts),
    ("trimtab_reconcile_hot_loops", "Times that one key ran 100 times in 10 s.", |it| it.counts.hot_loops),
    ("workqueue_adds", "Times that a key became due.", |it| it.adds),
    ("workqueue_retries", "Retries that were scheduled.", |it| it.retries),
];
#[rustfmt::skip]
const GAUGES: &[Column<Snapshot, f64>] = &[
    ("controller_runtime_max_concurrent_reconciles", "Workers.", |it| count(it.status.workers)),
    ("controller_runtime_active_workers", "Runs under way.", |it| count(it.status.running)),
    ("workqueue_unfinished_work_seconds", "Summed age of the runs under way.", |it| it.unfinished.as_secs_f64()),
    ("workqueue_longest_running_processor_seconds", "Age of the oldest run.", |it| it.status.longest_run.as_secs_f64()),
];
const HISTOGRAMS: &[Column<Snapshot, Histogram>] = &[
    ("controller_runtime_reconcile_time_seconds", "Length of runs.", |it| it.run_seconds.clone()),
    ("workqueue_work_duration_seconds", "Length of runs.", |it| it.run_seconds.clone()),
    ("workqueue_queue_duration_seconds", "Time from due to started.", |it| it.wait_seconds.clone()),
];

fn controllers(out: &mut DescriptorEncoder<'_>, all: &[Snapshot]) -> fmt::Result {
    let labels = |metric: &str, it: &Snapshot, extra: Option<(&'static str, &str)>| -> Labels {
        let name = metric.starts_with("workqueue").then_some(("name", &*it.status.name));
        let labels = name.into_iter().chain([("controller", &*it.status.name)]).chain(extra);
        labels.map(|(label, value)| (label, value.to_owned())).collect()
    };
    for (name, help, read) in COUNTERS {
        family(out, name, help, all.iter().map(|it| (labels(name, it, None), ConstCounter::new(read(it)))))?;
    }
    for (name, help, read) in GAUGES {
        family(out, name, help, all.iter().map(|it| (labels(name, it, None), ConstGauge::new(read(it)))))?;
    }
    for (name, help, read) in HISTOGRAMS {
        family(out, name, help, all.iter().map(|it| (labels(name, it, None), read(it))))?;
    }

    let name = "controller_runtime_reconcile";
    let results = all.iter().flat_map(|it| {
        let runs = it.counts;
        [
            ("success", runs.successes),
            ("error", runs.errors),
            ("requeue", runs.requeues),
            ("requeue_after", runs.delayed_requeues),
        ]
        .map(|(result, runs)| (labels(name, it, Some(("result", result))), ConstCounter::new(runs)))
    });
    family(out, name, "Runs by result.", results)?;
    let name = "workqueue_depth";
    let depths = all.iter().flat_map(|it| {
        let levels = ["-100", "0", "100"].into_iter().zip(it.depths);
        levels.map(|(priority, depth)| {
            (labels(name, it, Some(("priority", priority))), ConstGauge::new(count(depth)))
        })
    });
    family(out, name, "Keys that are due.", depths)
}

/// Informers of one resource with different selectors share a series.
fn informers(out: &mut DescriptorEncoder<'_>, all: Vec<InformerStatus>) -> fmt::Result {
    #[rustfmt::skip]
    const GAUGES: &[Column<[InformerStatus], f64>] = &[
        ("trimtab_informer_staleness_seconds", "Time since the watch was known current; -1 before its first sync.", |all| {
            all.iter().try_fold(0.0, |oldest, it| Some(it.age?.as_secs_f64().max(oldest))).unwrap_or(-1.0)
        }),
        ("trimtab_informer_synced", "1 while the watch holds a complete list.", |all| all.iter().all(|it| it.synced).into()),
        ("trimtab_informer_objects", "Cached objects.", |all| count(all.iter().map(|it| it.objects).sum())),
        ("trimtab_informer_undecodable_objects", "Objects that could not be decoded.", |all| count(all.iter().map(|it| it.undecodable.len()).sum())),
    ];

    let mut series = BTreeMap::<Labels, Vec<InformerStatus>>::new();
    for status in all {
        let labels = vec![("cluster", status.cluster.clone()), ("resource", status.resource.to_string())];
        series.entry(labels).or_default().push(status);
    }
    for (name, help, read) in GAUGES {
        let rows = series.iter().map(|(labels, all)| (labels.clone(), ConstGauge::new(read(all))));
        family(out, name, help, rows)?;
    }
    let relists = |all: &[InformerStatus]| ConstCounter::new(all.iter().map(|it| it.relists).sum::<u64>());
    let rows = series.iter().map(|(labels, all)| (labels.clone(), relists(all)));
    family(out, "trimtab_informer_relists", "Lists after the first.", rows)
}

fn clients(out: &mut DescriptorEncoder<'_>, diagnostics: &Diagnostics) -> fmt::Result {
    const HISTOGRAMS: &[Column<MethodMetrics, Histogram>] = &[
        ("rest_client_request_duration_seconds", "Time until the reply's headers.", |it| it.seconds.clone()),
        ("rest_client_request_size_bytes", "Size of request bodies.", |it| it.request_bytes.clone()),
        ("rest_client_response_size_bytes", "Size of replies, but for lists and watches.", |it| {
            it.response_bytes.clone()
        }),
    ];

    let mut rows = Vec::new();
    for cluster in diagnostics.clusters() {
        // Two members may be one server under two identities, so the host alone does not name a series.
        let labels = vec![("cluster", cluster.name().to_owned()), ("host", cluster.api().host())];
        for (method, it) in cluster.api().metrics().methods() {
            rows.push((labels.clone(), method.to_string(), it));
        }
    }
    let with = |labels: &Labels, more: &[(&'static str, &str)]| -> Labels {
        let more = more.iter().map(|&(label, value)| (label, value.to_owned()));
        labels.iter().cloned().chain(more).collect()
    };
    let requests = rows.iter().flat_map(|(labels, method, it)| {
        it.requests.iter().map(|(code, requests)| {
            let code = code.as_ref().map_or("<error>", http::StatusCode::as_str);
            (with(labels, &[("code", code), ("method", method)]), ConstCounter::new(*requests))
        })
    });
    family(out, "rest_client_requests", "Requests by status.", requests)?;
    let retries = rows
        .iter()
        .map(|(labels, verb, it)| (with(labels, &[("verb", verb)]), ConstCounter::new(it.retries)));
    family(out, "rest_client_request_retries", "Requests that were sent again.", retries)?;
    HISTOGRAMS.iter().try_for_each(|(name, help, read)| {
        let rows = rows.iter().map(|(labels, verb, it)| (with(labels, &[("verb", verb)]), read(it)));
        family(out, name, help, rows)
    })
}
