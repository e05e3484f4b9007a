//! Diagnostics and a web console for an operator, and the [`Registration`] by which a component joins a binary.
//!
//! ```no_run
//! # fn demo(cluster: &trimtab::Cluster) -> anyhow::Result<()> {
//! let manager = trimtab_console::build(trimtab::Manager::builder("databases", cluster), 9080)?;
//! # Ok(()) }
//! ```

pub mod check;
pub mod diagnostics;
pub mod location;
pub mod page;
pub mod reader;
pub mod registration;
mod server;
pub mod text;
pub mod why;

pub use self::{
    registration::Registration,
    server::{Component, Console, Password, build},
};
