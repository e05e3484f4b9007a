//! A batch scheduler with hierarchical queues, which takes the manifests and configuration of Apache YuniKorn.

mod action;
mod admission;
mod amounts;
pub mod api;
mod board;
mod check;
mod component;
mod config;
mod controller;
mod device_selector;
mod dialects;
mod error;
mod facts;
mod http;
pub mod install;
mod limits;
mod model;
mod names;
mod packing;
mod pages;
mod publisher;
mod registration;
#[doc(hidden)]
pub mod rehearsal;
pub mod reports;
#[cfg(test)]
mod tests;
mod text_set;
mod time;
mod why;
mod work;

use trimtab_api::wait_reason;

pub use self::{
    component::Scheduler, error::Error, http::HttpApi, publisher::Publisher,
    registration::SchedulerRegistration,
};
