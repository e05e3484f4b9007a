//! Namespace trees and subtree quotas.
