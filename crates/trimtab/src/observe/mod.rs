//! Seeing what the runtime does: the record of runs, metrics, health checks and logs.

mod activity;
mod diagnostics;
mod health;
mod labels;
mod logs;
mod metrics;
mod runs;

#[cfg(feature = "webhooks")]
pub(crate) use self::metrics::Labels;
pub(crate) use self::{
    activity::{Activity, Inspect},
    health::Checks,
    metrics::{Exporter, family},
};
pub use self::{
    diagnostics::{ControllerStatus, Diagnostics, KeyStatus},
    health::Canary,
    logs::{LogFormat, init_logs},
    runs::{Outcome, Run},
};
