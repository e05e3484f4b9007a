//! The fleet, with one real hub and two real members, and each component in a process of its own.

mod charts;
mod joining;
mod leaving;
mod liveness;
mod offline;
mod registry;
pub mod rig;
