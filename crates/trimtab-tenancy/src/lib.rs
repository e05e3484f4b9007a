//! Namespace trees and subtree quotas, with the API of the Hierarchical Namespace Controller.
//!
//! ```no_run
//! # async fn demo(manager: trimtab::Manager) -> Result<(), Box<dyn std::error::Error>> {
//! trimtab_tenancy::Tenancy::new().managed_namespace_label("example.com/.*").add_to(&manager).await?;
//! manager.run().await?;
//! # Ok(()) }
//! ```
//!
//! Watches feed one model on every replica (`world`, `model`). Admission judges requests against it
//! (`admission`). On the leader, each change names the keys that it affects, a pure function plans each key
//! (`plan`), and a thin shell writes the result (`controller`). Quotas are decided in `quota`, and
//! `reservations` keeps their ledger.

mod admission;
pub mod api;
mod component;
mod controller;
pub mod install;
#[cfg(test)]
mod largest_tests;
mod model;
mod plan;
mod quota;
mod reservations;
mod takeover;
mod world;

pub use component::{Error, Tenancy};
