//! Status conditions that change only when something has.
//!
//! ```
//! # use k8s_openapi::api::core::v1::Pod;
//! use trimtab::conditions;
//!
//! # let object = Pod::default();
//! let mut status = Vec::new();
//! let ready = || conditions::new(&object, "Ready", true, "Started", "all is well");
//! assert!(conditions::set(&mut status, ready()));
//! assert!(!conditions::set(&mut status, ready()));
//! ```

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use serde::{Deserialize, Serialize};

use crate::util::cut;

/// The longest message that the API allows, in bytes.
pub(crate) const MAX_MESSAGE: usize = 32 * 1024;

/// The status that [`Operator::reports_ready`](crate::Operator::reports_ready) and
/// [`REPORTS_READY`](crate::ObjectReconciler::REPORTS_READY) write. Use it as it is, or flatten it into your own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(description = "")]
#[non_exhaustive]
pub struct Status {
    /// The generation that was last reconciled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The conditions, of which the controller sets Ready.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "self::schema")]
    pub conditions: Vec<Condition>,
    /// The object that keeps this one from being ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting_for: Option<ObjectName>,
}

/// Names an object of any kind.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ObjectName {
    /// Its API group and version.
    pub api_version: String,
    /// Its kind.
    pub kind: String,
    /// Its namespace, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// Its name.
    pub name: String,
}

/// A condition as of now and of `object`'s generation. A status of `None` is `Unknown`.
pub fn new(
    object: &impl kube::Resource,
    type_: &str,
    status: impl Into<Option<bool>>,
    reason: &str,
    message: &str,
) -> Condition {
    let now = jiff::Timestamp::now();
    Condition {
        type_: type_.to_owned(),
        status: status.into().map_or("Unknown", |status| if status { "True" } else { "False" }).to_owned(),
        reason: reason.to_owned(),
        message: cut(message, MAX_MESSAGE).to_owned(),
        observed_generation: object.meta().generation,
        // The API keeps whole seconds.
        last_transition_time: Time(jiff::Timestamp::from_second(now.as_second()).unwrap_or(now)),
    }
}

/// Sets a condition, and returns whether anything changed. `lastTransitionTime` changes only with the status.
pub fn set(conditions: &mut Vec<Condition>, mut condition: Condition) -> bool {
    let Some(old) = conditions.iter_mut().find(|old| old.type_ == condition.type_) else {
        conditions.push(condition);
        return true;
    };
    if old.status == condition.status {
        condition.last_transition_time = old.last_transition_time.clone();
    }
    std::mem::replace(old, condition) != *old
}

/// Removes the condition of this type, and returns whether there was one.
pub fn remove(conditions: &mut Vec<Condition>, type_: &str) -> bool {
    let before = conditions.len();
    conditions.retain(|condition| condition.type_ != type_);
    conditions.len() < before
}

/// Whether the condition of this type is there and `True`.
pub fn is_true(conditions: &[Condition], type_: &str) -> bool {
    conditions.iter().any(|condition| condition.type_ == type_ && condition.status == "True")
}

/// The schema of a list of conditions that several managers can each apply their own to.
/// Use it as `#[schemars(schema_with = "trimtab::conditions::schema")]`.
pub fn schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({
        "type": "array",
        "items": generator.subschema_for::<Condition>(),
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["type"],
    })
}
