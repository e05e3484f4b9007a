//! The scheduler from outside, on real control planes, with exactly the permissions that `install` grants.
#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "helpers of tests fail by panicking"
)]

mod api;
mod batch;
mod differential;
mod faults;
mod harness;
mod loans;
mod outages;
mod queues;
mod resizes;
mod user;
mod volumes;
mod webhooks;
