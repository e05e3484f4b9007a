//! A batch scheduler with hierarchical queues, which takes the manifests and configuration of Apache YuniKorn.

mod amounts;
pub mod api;
mod config;
mod names;
