//! An operator for Apache Flink that needs no JVM. It takes the manifests, the status and the configuration of the
//! Flink Kubernetes Operator.
//!
//! ```no_run
//! # async fn demo(manager: trimtab::Manager) -> Result<(), Box<dyn std::error::Error>> {
//! trimtab_flink::Flink::new().folders(&["/etc/flink"]).await?.add_to(&manager).await?;
//! manager.run().await?;
//! # Ok(()) }
//! ```

mod admission;
mod api;
mod autoscaler;
mod blue_green;
pub mod check;
mod component;
mod config;
mod controller;
mod diff;
mod error;
mod files;
pub mod install;
mod jars;
mod metrics;
mod objects;
mod pages;
mod plan;
mod plugins;
mod registration;
mod rest;
#[cfg(test)]
mod stored_tests;
mod validate;
mod why;

pub use self::{
    component::Flink,
    error::Error,
    plugins::{Listener, Mutator, News, Validator},
    registration::FlinkRegistration,
};
