//! The fleet, with a real hub, two real members and the real helm, and each component in a process of its own.
#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "helpers of tests fail by panicking"
)]

mod adoption;
mod api;
mod differential;
mod joining;
mod kills;
mod leaving;
mod liveness;
mod mistakes;
mod process;
mod registry;
mod releases;
mod rig;
mod rollouts;
mod sources;
