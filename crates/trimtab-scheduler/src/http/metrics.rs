//! The scheduler's metrics. A scrape of the manager cannot wait for the core, so it gets the latest copy.

pub mod waits;

use std::{fmt, sync::Arc, time::Duration};

use parking_lot::Mutex;
use trimtab::{
    Failure,
    prometheus_client::{
        collector::Collector,
        encoding::{DescriptorEncoder, EncodeMetric, MetricEncoder, text},
        metrics::{MetricType, counter::ConstCounter, gauge::ConstGauge},
        registry::Registry,
    },
};

use self::waits::Waits;
use crate::{
    controller::handle::{CoreHandle, Unanswered},
    dialects::yunikorn::rest::{self, Figures},
};

const REFRESH: Duration = Duration::from_secs(5);
/// Their values are seconds, as in YuniKorn.
const TIMINGS: [(&str, &str); 2] = [
    ("yunikorn_scheduler_scheduling_cycle_milliseconds", "Seconds that one pass of decisions took."),
    ("yunikorn_scheduler_scheduling_latency_milliseconds", "Seconds of deciding for each pod placed."),
];

#[derive(Clone, derive_more::Debug)]
#[debug("Metrics")]
pub struct Metrics {
    handle: CoreHandle,
    latest: Arc<Mutex<Option<Arc<Snapshot>>>>,
}

struct Snapshot {
    figures: Figures,
    waits: Waits,
}

impl Metrics {
    pub fn new(handle: &CoreHandle) -> Self {
        Self { handle: handle.clone(), latest: Arc::default() }
    }

    /// The series that name no queue.
    pub fn totals(&self) -> impl Collector + use<> {
        Part { metrics: self.clone(), is_by_queue: false }
    }

    /// The series that name queues, and with them tenants.
    pub fn by_queue(&self) -> impl Collector + use<> {
        Part { metrics: self.clone(), is_by_queue: true }
    }

    async fn refresh(&self) -> Result<(), Unanswered> {
        let snapshot = self
            .handle
            .ask(|core| Snapshot { figures: rest::figures(core), waits: Waits::of(core.state()) })
            .await?;
        *self.latest.lock() = Some(Arc::new(snapshot));
        Ok(())
    }

    pub async fn run(self) -> Result<(), Failure> {
        loop {
            // Stale figures must not be reported as current.
            if self.refresh().await.is_err() {
                *self.latest.lock() = None;
            }
            tokio::time::sleep(REFRESH).await;
        }
    }

    /// The figures as they are now.
    pub async fn text(&self) -> Result<String, Unanswered> {
        self.refresh().await?;
        let (mut registry, mut text) = (Registry::default(), String::new());
        registry.register_collector(Box::new(self.totals()));
        registry.register_collector(Box::new(self.by_queue()));
        // Writing to a string does not fail.
        let _ = text::encode(&mut text, &registry);
        Ok(text)
    }
}

#[derive(Debug)]
struct Part {
    metrics: Metrics,
    is_by_queue: bool,
}

/// Any family that is not known to be a total is protected.
fn is_total(name: &str) -> bool {
    ["yunikorn_scheduler_", "yunikorn_event_", "trimtab_scheduler_"].iter().any(|it| name.starts_with(it))
}

impl Collector for Part {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        let Metrics { handle, latest } = &self.metrics;
        // A standby reports nothing, so that sums over replicas are right.
        if handle.channel().is_err() {
            return Ok(());
        }
        let latest = latest.lock().clone();
        if let Some(latest) = &latest {
            latest.waits.encode(&mut out, self.is_by_queue)?;
        }
        for (name, family) in
            latest.iter().flat_map(|it| &it.figures.0).filter(|(name, _)| is_total(name) != self.is_by_queue)
        {
            let write = |value: i64, out: MetricEncoder<'_>| match family.kind {
                MetricType::Counter => ConstCounter::new(value.unsigned_abs()).encode(out),
                _ => ConstGauge::new(value).encode(out),
            };
            let mut encoder = out.encode_descriptor(name, family.help, None, family.kind)?;
            if let Some(value) = family.series.get(&Vec::new()) {
                write(*value, encoder)?;
                continue;
            }
            for (labels, value) in &family.series {
                let labels: Vec<(&str, &str)> = labels.iter().map(|(key, text)| (*key, &**text)).collect();
                write(*value, encoder.encode_family(&labels)?)?;
            }
        }
        if self.is_by_queue {
            return Ok(());
        }
        for ((name, help), histogram) in TIMINGS.into_iter().zip(&handle.timings) {
            histogram.encode(out.encode_descriptor(name, help, None, MetricType::Histogram)?)?;
        }
        Ok(())
    }
}
