//! The custom kinds that the scheduler reads and writes.

mod application;
mod window;

pub use application::{Application, ApplicationSpec, ApplicationStatus, SchedulingPolicy, TaskGroup};
pub use window::{Capacity, OpportunisticResource, OpportunisticResourceSpec, Window};
