//! A Kubernetes controller runtime whose cache holds wire bytes.

mod quantity;

pub use quantity::{Quantity, QuantityError};
