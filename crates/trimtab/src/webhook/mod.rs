//! Admission and conversion webhooks, with certificates and registration that look after themselves.
//!
//! ```no_run
//! # use k8s_openapi::api::core::v1::Pod;
//! use trimtab::webhook::{Admission, Operation, Refusal, Request, Webhook};
//!
//! # fn demo(manager: trimtab::Manager) -> Result<(), trimtab::ConfigError> {
//! let no_host_network = Webhook::validating("pods.example.com", |request: Request<Pod>| async move {
//!     match request.object.and_then(|pod| pod.spec?.host_network) {
//!         Some(true) => Err(Refusal::forbidden("pods may not use the host's network")),
//!         _ => Ok(()),
//!     }
//! });
//! let admission = Admission::new().webhook(no_host_network.on::<Pod>([Operation::Create]));
//! manager.main_component().serve(admission)?;
//! # Ok(()) }
//! ```

mod authenticator;
mod callers;
mod certificate;
mod keeper;
mod mounted;
mod reachability;
mod registration;
mod removal;
mod router;
mod server;
#[cfg(test)]
mod stored_tests;
mod target;
mod tokens;

pub use kube::core::admission::{AdmissionRequest as Request, Operation};

pub use self::{removal::unregister, server::WebhookServer};
pub use crate::admission::{
    Admission,
    hook::{Rules, Webhook},
    not_sent_by,
    review::{Allowed, Refusal},
};
use crate::admission::{filters, hook, review};
