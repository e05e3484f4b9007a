//! Namespace trees and subtree quotas.

pub mod api;
