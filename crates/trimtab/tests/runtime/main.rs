//! The runtime against a real control plane, with faults from a proxy in front of it.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "helpers of tests fail by panicking"
)]

mod apply;
mod cache;
mod callers;
mod certificates;
mod chaos;
mod children;
mod clusters;
mod controllers;
mod database;
mod decoding;
mod drift;
mod environment;
mod finalizers;
mod guide;
mod leadership;
mod lists;
mod moving;
mod operators;
mod outages;
mod own_writes;
mod parsing;
mod processes;
mod recorder;
mod registration;
mod reloading;
mod replica;
mod scope;
mod seeing;
mod stopping;
mod support;
mod transport;
mod updates;
mod waiting;
mod watch;
mod webhooks;
