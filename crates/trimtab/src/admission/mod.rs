//! Webhooks as a program declares them. [`crate::webhook`] serves and registers them.

pub(crate) mod filters;
pub(crate) mod hook;
pub(crate) mod review;

use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use kube::core::admission::{AdmissionRequest as Request, Operation};
use serde_json::Value;

use self::{
    hook::Webhook,
    review::{Allowed, Refusal},
};
use crate::{Failure, Kind, ResourceType};

/// A [condition](Webhook::condition) that holds unless this user sent the request.
pub fn not_sent_by(username: &str) -> String {
    // A JSON string is a CEL string.
    format!("request.userInfo.username != {}", Value::from(username))
}

/// One component's webhooks. Give it to [`Component::serve`](crate::Component::serve).
///
/// Its configurations stay registered while no replica runs, so what fails closed is then refused.
#[derive(Default)]
#[must_use]
pub struct Admission {
    pub(crate) validating_name: Option<String>,
    pub(crate) mutating_name: Option<String>,
    pub(crate) webhooks: Vec<Webhook>,
    pub(crate) kept: Vec<String>,
    pub(crate) conversions: Vec<(ResourceType, review::Handler)>,
}

impl Admission {
    /// No webhooks yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// The name of its `ValidatingWebhookConfiguration`. Default: the component's. If one of that name
    /// exists, our webhooks replace those of the same names in it, and all else in it is kept.
    pub fn validating_configuration(mut self, name: &str) -> Self {
        self.validating_name = Some(name.to_owned());
        self
    }

    /// The name of its `MutatingWebhookConfiguration`, likewise.
    pub fn mutating_configuration(mut self, name: &str) -> Self {
        self.mutating_name = Some(name.to_owned());
        self
    }

    /// Adds a validating or mutating webhook.
    pub fn webhook(mut self, webhook: Webhook) -> Self {
        self.webhooks.push(webhook);
        self
    }

    /// Leaves the stored webhook of this name for the program to remove, once its replacement is in force.
    /// Default: a webhook that the component no longer serves is removed as the others are registered.
    pub fn keep_registered(mut self, name: &str) -> Self {
        self.kept.push(name.to_owned());
        self
    }

    /// Converts `K`'s custom resource between versions, and points its CRD at us.
    ///
    /// `convert` gets an object and the wanted `apiVersion`, which is then set on its result.
    /// A manager that converts is ready before its informers have synced, since they may need it to.
    pub fn conversion<K: Kind>(
        mut self,
        convert: impl Fn(Value, &str) -> Result<Value, Failure> + Send + Sync + 'static,
    ) -> Self {
        self.conversions.push((ResourceType::of::<K>(), review::converting(convert)));
        self
    }

    /// The resource and name of each configuration that it has a webhook in.
    pub(crate) fn configurations<'a>(
        &'a self,
        component: &'a str,
    ) -> impl Iterator<Item = (ResourceType, &'a str)> {
        let both = [
            (false, ResourceType::of::<ValidatingWebhookConfiguration>(), &self.validating_name),
            (true, ResourceType::of::<MutatingWebhookConfiguration>(), &self.mutating_name),
        ];
        let used = both
            .into_iter()
            .filter(|(mutating, ..)| self.webhooks.iter().any(|it| it.spec.mutating == *mutating));
        used.map(move |(_, resource, name)| (resource, name.as_deref().unwrap_or(component)))
    }

    /// Takes the webhooks of `later` that share a configuration with ours. Registered separately, each set would
    /// remove the other, as left over from an earlier release of `component`.
    pub(crate) fn absorb(&mut self, later: &mut Self, component: &str) {
        let shared =
            [(&self.validating_name, &later.validating_name), (&self.mutating_name, &later.mutating_name)]
                .map(|(ours, theirs)| {
                    ours.as_deref().unwrap_or(component) == theirs.as_deref().unwrap_or(component)
                });
        self.kept.extend(later.kept.iter().cloned());
        self.webhooks.extend(later.webhooks.extract_if(.., |it| shared[usize::from(it.spec.mutating)]));
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;

    use super::*;

    #[test]
    fn webhooks_that_are_served_apart_are_registered_together_if_they_share_a_configuration() {
        let check = |name: &str| Webhook::validating(name, |_: Request<Pod>| async { Ok(()) });
        let change = Webhook::mutating("c", |_: Request<Pod>| async { Ok(None) });
        let mut first = Admission::new().validating_configuration("part").webhook(check("a"));
        let mut later = Admission::new().mutating_configuration("other").webhook(check("b")).webhook(change);
        first.absorb(&mut later, "part");
        let names = |all: &Admission| all.webhooks.iter().map(|it| it.spec.name.as_str()).collect::<String>();
        assert_eq!([names(&first), names(&later)], ["ab", "c"]);
    }
}
