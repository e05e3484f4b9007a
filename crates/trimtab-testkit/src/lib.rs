//! A real local Kubernetes control plane for tests, with simulated nodes and injected faults.
//!
//! ```no_run
//! use k8s_openapi::api::core::v1::ConfigMap;
//! use trimtab_testkit::{ControlPlane, eventually};
//!
//! # async fn test() {
//! let plane = ControlPlane::shared().await;
//! let namespace = plane.namespace("example").await;
//! let maps = kube::Api::<ConfigMap>::namespaced(plane.client(), &namespace);
//! eventually("the CA bundle", || maps.get("kube-root-ca.crt")).await;
//! # }
//! ```
//!
//! What a program may need, such as starting and stopping a plane, returns an [`Error`]. What only a test
//! needs panics with the cause, as an assertion does.

mod binaries;
mod error;
mod kubeconfig;
mod nodes;
mod pki;
mod plane;
mod process;
mod progress;
mod proxy;
mod wait;

pub use binaries::Binaries;
pub use error::Error;
pub use kubeconfig::write_kubeconfig;
pub use nodes::{Nodes, NodesBuilder};
pub use plane::{AuditEntry, ControlPlane, ControlPlaneBuilder};
pub use progress::Progress;
pub use proxy::{After, Chaos, ErrorReply, Fault, FaultProxy, Match, Request, Rule, Verb, Watches};
pub use wait::{Attempt, eventually, eventually_within, missing_part};
