//! A batch scheduler with hierarchical queues, which takes the manifests and configuration of Apache YuniKorn.

mod admission;
mod amounts;
pub mod api;
#[doc(hidden)]
pub mod check;
mod component;
mod config;
mod controller;
mod facts;
mod http;
pub mod install;
mod limits;
mod model;
mod names;
mod placeholder;
mod publisher;
#[doc(hidden)]
pub mod refusal;
#[doc(hidden)]
pub mod rehearsal;
mod text_set;
mod time;
mod work;

#[doc(hidden)]
pub use self::model::view::board;
pub use self::{
    component::{Error, Scheduler},
    http::HttpApi,
    publisher::Publisher,
};
