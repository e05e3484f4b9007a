//! A hub that knows a fleet of clusters, whether each is alive and which extensions run there, with the kinds of
//! Gardener's Seeds.
//!
//! The [`Hub`] runs beside the API server that holds the fleet's records. An [`Agent`] runs in each member and only
//! dials out. An [`Invitation`] brings the two together.

pub mod api;
mod check;
pub mod config;
mod controller;
pub mod install;
mod invitation;
mod kubeconfig;
mod pages;
mod plan;
mod registration;
mod why;

pub use self::{
    controller::{agent::Agent, hub::Hub},
    invitation::{Invitation, Invite},
    pages::liveness,
    plan::images::ImageOverrides,
    registration::{AgentRegistration, HubRegistration},
};

/// Why a component could not start, or a command could not be carried out.
#[derive(Debug, thiserror::Error, derive_more::From)]
#[non_exhaustive]
pub enum Error {
    /// A setting of the runtime cannot work.
    #[error(transparent)]
    Manager(trimtab::ConfigError),
    /// A request failed.
    #[error(transparent)]
    Cluster(trimtab::Error),
    /// The input, or the state of a cluster, rules it out for this reason.
    #[error("{0}")]
    Refused(String),
}
