//! The kinds, names and rules that more than one of Trimtab's components needs. Nothing here does I/O.

pub mod exceeded;
pub mod hnc;
pub mod limit;
pub mod outlook;
pub mod pod;
pub mod remedy;
pub mod resources;
pub mod usage;
pub mod wait_reason;

/// The name of the tenancy component.
pub const TENANCY: &str = "tenancy";
/// The name of the scheduler component.
pub const SCHEDULER: &str = "scheduler";
