//! Seeing what the runtime does: the record of runs, metrics, health checks and logs.

mod activity;
mod client;
mod diagnostics;
mod health;
mod logs;
mod metrics;
mod runs;

pub(crate) use self::{
    activity::{Activity, Inspect},
    client::ClientMetrics,
    health::Checks,
    metrics::{Exporter, family, latency_histogram},
};
pub use self::{
    diagnostics::{ControllerStatus, Diagnostics, KeyStatus},
    health::Canary,
    logs::{LogFormat, init_logs},
    runs::{Cause, Change, Outcome, Run},
};
