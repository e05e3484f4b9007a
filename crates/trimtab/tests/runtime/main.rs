//! The runtime against a real control plane, with faults from a proxy in front of it.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "helpers of tests fail by panicking"
)]

mod certificates;
mod replica;
mod webhooks;
