//! The operator with real Flink. Only the first test is short enough for CI; `--all` runs the rest.

mod applications;
pub mod manifests;
mod sessions;
mod site;
mod takeover;
