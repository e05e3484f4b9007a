//! Diagnostics and a web console for an operator, and the [`Registration`] by which a component joins a binary.
//!
//! ```no_run
//! # fn demo(manager: &trimtab::Manager) -> std::io::Result<()> {
//! trimtab_console::Console::bind(([127, 0, 0, 1], 9080).into(), &[], None)?.add_to(manager, Vec::new());
//! # Ok(()) }
//! ```

pub mod check;
pub mod diagnostics;
pub mod page;
pub mod reader;
pub mod registration;
mod server;
pub mod text;
pub mod why;

pub use self::{
    registration::Registration,
    server::{Component, Console, Password},
};
