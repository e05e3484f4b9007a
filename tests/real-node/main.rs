//! The tests that need running containers. `cargo xtask real-node` runs them on its node, one at a time.
#![cfg(test)]

mod chart;
mod devices;
mod fleet;
mod flink;
mod node;
mod rig;
mod scheduler;
