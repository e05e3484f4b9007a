//! One admission webhook: its handler, and when the API server is to call it.

use std::time::Duration;

use k8s_openapi::{
    api::admissionregistration::v1::{MatchCondition, RuleWithOperations},
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{Allowed, Operation, Refusal, Request, filters::Filters, review};
use crate::{ConfigError, Kind, ResourceType, names::is_dns_subdomain};

/// A validating or mutating webhook. A handler that panics, or whose object does not fit its type, refuses.
///
/// Put exemptions in its selectors and conditions: a check within the handler exempts nobody while
/// the handler is down.
#[must_use]
pub struct Webhook {
    pub(crate) handler: review::Handler,
    pub(crate) spec: Spec,
}

#[derive(Clone, Default)]
pub(crate) struct Spec {
    pub(crate) name: String,
    /// The last segment of its path.
    pub(crate) segment: String,
    pub(crate) mutating: bool,
    pub(crate) rules: Rules,
    fail_open: bool,
    timeout_seconds: u64,
    side_effects: bool,
    pub(crate) filters: Filters,
    /// The label in its object selector whose value follows the configuration's rules.
    pub(crate) rules_label: Option<String>,
}

/// A webhook's rules, to change while running. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Rules(pub(crate) watch::Sender<Option<Vec<RuleWithOperations>>>);

impl Rules {
    /// Registers these rules in place of the present ones. Until a webhook has been given any, even an
    /// empty list, those that are stored stay, so a restart does not open a gap.
    pub fn set(&self, rules: Vec<RuleWithOperations>) {
        self.0.send_if_modified(|present| present.replace(rules).as_ref() != present.as_ref());
    }

    /// The rule for these operations on a resource, or on one of its subresources.
    pub fn rule(
        resource: &ResourceType,
        subresource: Option<&str>,
        operations: impl IntoIterator<Item = Operation>,
    ) -> RuleWithOperations {
        let api = resource.api();
        let name = |operation| format!("{operation:?}").to_uppercase();
        RuleWithOperations {
            api_groups: Some(vec![api.group.clone()]),
            api_versions: Some(vec![api.version.clone()]),
            resources: Some(vec![
                subresource.map_or_else(|| api.plural.clone(), |sub| format!("{}/{sub}", api.plural)),
            ]),
            operations: Some(operations.into_iter().map(name).collect()),
            scope: None,
        }
    }
}

impl Webhook {
    fn new(name: &str, mutating: bool, handler: review::Handler) -> Self {
        let spec = Spec {
            name: name.to_owned(),
            segment: name.to_owned(),
            mutating,
            timeout_seconds: 10,
            ..Spec::default()
        };
        Self { handler, spec }
    }

    /// The server would refuse a bad name too, but only in a log, while the replica never became ready.
    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        let Spec { name, segment, .. } = &self.spec;
        if segment != name && !is_dns_subdomain(segment) {
            return Err(ConfigError::new("webhook path", format!("{segment:?} is not a domain name")));
        }
        if is_dns_subdomain(name) && name.split('.').count() >= 3 {
            return Ok(());
        }
        Err(ConfigError::new(
            "webhook name",
            format!("{name:?} is not a domain name of at least three parts"),
        ))
    }

    /// A webhook that allows or refuses. Its name has at least three parts, as `pods.example.com` does.
    /// A delete has only `old_object`.
    pub fn validating<T, F, A>(name: &str, validate: impl Fn(Request<T>) -> F + Send + Sync + 'static) -> Self
    where
        T: kube::Resource + DeserializeOwned + Send + 'static,
        F: Future<Output = Result<A, Refusal>> + Send + 'static,
        A: Into<Allowed>,
    {
        Self::new(name, false, review::validating(validate))
    }

    /// A webhook that returns the object as it should be, or `None` to leave it. Only the difference is
    /// sent back, so fields that `T` lacks are kept.
    pub fn mutating<T, F>(name: &str, mutate: impl Fn(Request<T>) -> F + Send + Sync + 'static) -> Self
    where
        T: kube::Resource + Serialize + DeserializeOwned + Send + 'static,
        F: Future<Output = Result<Option<T>, Refusal>> + Send + 'static,
    {
        Self::new(name, true, review::mutating(mutate))
    }

    /// Ends its path with this segment. Default: its name.
    pub fn path_segment(mut self, segment: &str) -> Self {
        segment.clone_into(&mut self.spec.segment);
        self
    }

    /// Matches these operations on `K`.
    pub fn on<K: Kind>(self, operations: impl IntoIterator<Item = Operation>) -> Self {
        self.rule(Rules::rule(&ResourceType::of::<K>(), None, operations))
    }

    /// Adds a rule for the requests to match.
    pub fn rule(self, rule: RuleWithOperations) -> Self {
        self.spec.rules.0.send_modify(|rules| rules.get_or_insert_default().push(rule));
        self
    }

    /// A handle by which to change its rules later.
    pub fn rules(&self) -> Rules {
        self.spec.rules.clone()
    }

    /// Admits requests while the webhook is unreachable. Default: they are refused.
    pub fn fail_open(mut self) -> Self {
        self.spec.fail_open = true;
        self
    }

    /// How long the API server waits for it, in whole seconds from 1 to 30. Default: 10 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.spec.timeout_seconds = timeout.as_secs().clamp(1, 30);
        self
    }

    /// Declares that the handler changes something, except when the request's `dry_run` is set.
    pub fn with_side_effects(mut self) -> Self {
        self.spec.side_effects = true;
        self
    }

    /// Matches only requests in the selected namespaces.
    pub fn namespace_selector(mut self, selector: LabelSelector) -> Self {
        self.spec.filters.namespace_selector = selector;
        self
    }

    /// Matches only if the old or the new object is selected.
    pub fn object_selector(mut self, selector: LabelSelector) -> Self {
        self.spec.filters.object_selector = selector;
        self
    }

    /// Matches only objects whose label `key` has the value in its stored object selector. That value is
    /// new whenever we change any rule of the configuration. So a dry run that carries it, and reaches this webhook,
    /// shows that the API server has noticed those rules.
    pub fn rules_version_label(mut self, key: &str) -> Self {
        self.spec.rules_label = Some(key.to_owned());
        self
    }

    /// Adds a match condition, in CEL. Every condition must be true.
    pub fn condition(mut self, name: &str, expression: &str) -> Self {
        self.spec
            .filters
            .match_conditions
            .push(MatchCondition { name: name.to_owned(), expression: expression.to_owned() });
        self
    }
}

impl Spec {
    /// The fields that we own, spelled as the server stores them, so that comparing finds no false change.
    /// Null removes a field. `filters` are ours together with others'.
    pub(crate) fn fields(&self, filters: &Filters) -> Value {
        let or_null =
            |list: Value| if list.as_array().is_some_and(Vec::is_empty) { Value::Null } else { list };
        let mut fields = json!({
            "name": self.name,
            "admissionReviewVersions": ["v1"],
            "failurePolicy": if self.fail_open { "Ignore" } else { "Fail" },
            "matchPolicy": "Equivalent",
            "sideEffects": if self.side_effects { "NoneOnDryRun" } else { "None" },
            "timeoutSeconds": self.timeout_seconds,
            "namespaceSelector": filters.namespace_selector,
            "objectSelector": filters.object_selector,
            "matchConditions": or_null(json!(filters.match_conditions)),
        });
        if let Some(mut rules) = self.rules.0.borrow().clone() {
            for rule in &mut rules {
                rule.scope.get_or_insert_with(|| "*".to_owned());
            }
            fields["rules"] = or_null(json!(rules));
        }
        fields
    }
}
