//! A batch scheduler with hierarchical queues, which takes the manifests and configuration of Apache YuniKorn.

mod admission;
mod amounts;
pub mod api;
pub mod check;
mod component;
mod config;
pub mod install;
mod names;
mod publisher;

pub use component::{Error, Scheduler};
pub use publisher::Publisher;
