//! List and watch: keeping one namespace of one cache equal to the server.
//!
//! [`state`] decides what to ask for next, [`task`] asks and feeds the cache, and [`query`] and
//! [`pages`] make the requests.

mod pages;
mod query;
mod state;
mod task;
mod verify;

pub(crate) use self::{pages::Pages, query::Query, task::run};
