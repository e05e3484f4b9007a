//! The operator with real Flink. CI runs one application and the contract; `--all` runs the rest.

mod applications;
mod autoscaler;
mod blue_green;
mod job;
mod left_by_java;
pub mod manifests;
mod sessions;
mod site;
mod state;
mod takeover;
