//! Refusals, in the forms that the API server gives its own, since scripts and kubectl read them.

use std::fmt::Display;

use itertools::Itertools;
use kube::core::Status;
use kube::core::response::{StatusCause, StatusDetails};

use crate::api::names::GROUP;

/// Unlike the runtime's, it turns every failed request of ours into a 503, which clients retry.
#[derive(Debug, PartialEq)]
pub(crate) struct Refusal(pub Box<Status>);

impl Refusal {
    fn new(code: u16, reason: &str, message: impl Display) -> Self {
        Self(Status::failure(&message.to_string(), reason).with_code(code).boxed())
    }

    pub fn bad_request(message: impl Display) -> Self {
        Self::new(400, "BadRequest", message)
    }

    pub fn unauthorized(message: impl Display) -> Self {
        Self::new(401, "Unauthorized", message)
    }

    /// A 403 with no prefix on its message.
    pub fn denied(message: impl Display) -> Self {
        Self::new(403, "Forbidden", message)
    }

    /// With `Retry-After`, so that kubectl and client-go try again by themselves.
    pub fn unavailable(cause: impl Display) -> Self {
        let mut refusal = Self::new(503, "ServiceUnavailable", format_args!("{cause}; try again shortly"));
        refusal.0.details = Some(StatusDetails { retry_after_seconds: 1, ..details("", "", "") });
        refusal
    }

    pub fn already_exists(resource: impl Display, name: &str) -> Self {
        Self::new(409, "AlreadyExists", format_args!("{resource} {name:?} already exists"))
    }

    pub fn not_known_yet(namespace: &str) -> Self {
        Self::unavailable(format_args!("the present state of namespace {namespace:?} is not known yet"))
    }

    /// Each cause is a field's path and its error. Without causes the request is allowed.
    pub fn unless_valid(kind: &str, name: &str, causes: Vec<(String, String)>) -> Result<(), Self> {
        if causes.is_empty() {
            return Ok(());
        }
        let listed = causes.iter().map(|(field, why)| format!("{field}: {why}")).join(", ");
        let mut refusal =
            Self::new(422, "Invalid", format_args!("{kind}.{GROUP} {name:?} is invalid: {listed}"));
        let cause = |(field, message)| StatusCause { reason: "FieldValueInvalid".into(), message, field };
        let causes = causes.into_iter().map(cause).collect();
        refusal.0.details = Some(StatusDetails { causes, ..details(GROUP, kind, name) });
        Err(refusal)
    }
}

fn details(group: &str, kind: &str, name: &str) -> StatusDetails {
    let (group, kind, name) = (group.into(), kind.into(), name.into());
    StatusDetails { name, group, kind, uid: String::new(), causes: Vec::new(), retry_after_seconds: 0 }
}

impl From<Refusal> for trimtab::webhook::Refusal {
    fn from(refusal: Refusal) -> Self {
        Self::from(*refusal.0)
    }
}

impl From<crate::reservations::Behind> for Refusal {
    fn from(behind: crate::reservations::Behind) -> Self {
        Self::unavailable(behind)
    }
}

impl From<trimtab::Error> for Refusal {
    fn from(error: trimtab::Error) -> Self {
        Self::unavailable(error)
    }
}

/// The object that a request is about: its resource, with the group, and its name.
#[derive(Clone, Copy)]
pub(crate) struct Subject<'a>(pub &'a str, pub &'a str);

impl Subject<'_> {
    pub fn forbidden(self, cause: impl Display) -> Refusal {
        Refusal::denied(format_args!("{} {:?} is forbidden: {cause}", self.0, self.1))
    }

    pub fn conflict(self, cause: impl Display) -> Refusal {
        let message = format!("Operation cannot be fulfilled on {} {:?}: {cause}", self.0, self.1);
        Refusal::new(409, "Conflict", message)
    }
}
