//! The requests that one cluster's connection has made.

use std::{collections::BTreeMap, time::Duration};

use http::{Method, StatusCode};
use parking_lot::Mutex;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

pub(crate) fn latency_histogram() -> Histogram {
    Histogram::new([
        0.0001, 0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0,
    ])
}

#[derive(Clone)]
pub(crate) struct MethodMetrics {
    /// By status, or `None` for a request that got no answer.
    pub(crate) requests: BTreeMap<Option<StatusCode>, u64>,
    pub(crate) retries: u64,
    pub(crate) seconds: Histogram,
    pub(crate) request_bytes: Histogram,
    pub(crate) response_bytes: Histogram,
}

#[derive(Default)]
pub(crate) struct ClientMetrics(Mutex<Vec<(Method, MethodMetrics)>>);

#[expect(clippy::cast_precision_loss, reason = "bodies are far below 2^52 bytes")]
impl ClientMetrics {
    fn update(&self, method: &Method, update: impl FnOnce(&mut MethodMetrics)) {
        let mut methods = self.0.lock();
        let known = methods.iter().position(|(other, _)| other == method).unwrap_or_else(|| {
            let sizes = || Histogram::new(exponential_buckets(64.0, 4.0, 10));
            let fresh = MethodMetrics {
                requests: BTreeMap::new(),
                retries: 0,
                seconds: latency_histogram(),
                request_bytes: sizes(),
                response_bytes: sizes(),
            };
            methods.push((method.clone(), fresh));
            methods.len() - 1
        });
        update(&mut methods[known].1);
    }

    pub(crate) fn count_request(
        &self,
        method: &Method,
        code: Option<StatusCode>,
        took: Duration,
        bytes: usize,
    ) {
        self.update(method, |metrics| {
            *metrics.requests.entry(code).or_default() += 1;
            metrics.seconds.observe(took.as_secs_f64());
            metrics.request_bytes.observe(bytes as f64);
        });
    }

    pub(crate) fn count_response(&self, method: &Method, bytes: usize) {
        self.update(method, |metrics| metrics.response_bytes.observe(bytes as f64));
    }

    pub(crate) fn count_retry(&self, method: &Method) {
        self.update(method, |metrics| metrics.retries += 1);
    }

    pub(crate) fn total(&self) -> u64 {
        self.0.lock().iter().flat_map(|(_, metrics)| metrics.requests.values()).sum()
    }

    pub(crate) fn methods(&self) -> Vec<(Method, MethodMetrics)> {
        self.0.lock().clone()
    }
}
