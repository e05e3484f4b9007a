//! A batch scheduler with hierarchical queues, which takes the manifests and configuration of Apache YuniKorn.

mod admission;
mod amounts;
pub mod api;
mod check;
mod component;
mod config;
mod controller;
mod facts;
mod http;
pub mod install;
mod limits;
mod model;
mod names;
mod pages;
mod placeholder;
mod publisher;
mod refusal;
mod registration;
#[doc(hidden)]
pub mod rehearsal;
mod text_set;
mod time;
mod why;
mod work;

use self::model::view::board;
pub use self::{
    component::{Error, Scheduler},
    http::HttpApi,
    publisher::Publisher,
    registration::SchedulerRegistration,
};
