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
mod component;
mod controller;
pub mod install;
#[cfg(test)]
mod largest_tests;
mod metrics;
mod model;
mod pages;
mod plan;
mod quota;
mod registration;
mod reservations;
mod takeover;
pub mod tree;
mod why;
mod world;

pub use trimtab_api::hnc as api;

pub use self::{
    component::{Error, Tenancy},
    registration::TenancyRegistration,
};
