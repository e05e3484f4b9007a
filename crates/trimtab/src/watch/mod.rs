//! List and watch: keeping one namespace of one cache equal to the server.
//!
//! [`state`] decides what to ask for next, [`task`] asks and feeds the cache, and [`pages`] reads a list.

mod pages;
mod state;
mod task;

pub(crate) use self::{pages::Pages, task::run};
