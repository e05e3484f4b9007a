//! The operator against a real API server with simulated nodes, and a stand-in for Flink.
//! The tests on real Flink are those of `cargo xtask real-node`.
#![cfg(test)]

mod admission;
mod autoscaler;
mod blue_green;
mod crashes;
mod credentials;
mod deployments;
mod files;
mod process;
mod sessions;
mod site;
mod snapshots;
mod state;
