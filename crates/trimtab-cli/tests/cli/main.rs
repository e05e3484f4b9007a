//! The two binaries, run as a user runs them, against real control planes.
#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "helpers of tests fail by panicking"
)]

mod chart;
mod check;
mod check_workloads;
mod console;
mod errors;
mod fleet;
mod frozen;
mod hns;
mod monitoring;
mod operator;
mod queues;
mod quota_tree;
mod replicas;
mod rig;
mod run;
mod soak;
mod starts;
mod up;
mod upgrade;
mod upgrade_scheduler;
mod why;
