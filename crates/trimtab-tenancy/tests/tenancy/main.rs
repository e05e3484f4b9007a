//! Tenancy on a real control plane, running under its own service account.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "these are tests")]

mod admission;
mod conflicts;
mod counting;
mod delegation;
mod devices;
mod exactness;
mod harness;
mod lifecycle;
mod propagation;
mod quotas;
mod random;
mod subnamespaces;
mod tools;
mod trees;
mod user;
