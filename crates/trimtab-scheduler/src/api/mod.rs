//! The custom kinds that the scheduler reads and writes.

mod window;

pub use window::{Capacity, OpportunisticResource, OpportunisticResourceSpec, Window};
