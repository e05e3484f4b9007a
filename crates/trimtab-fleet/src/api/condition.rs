//! Gardener's conditions, which have a fourth status and two times.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use trimtab::util::cut;

/// Messages quote helm and the API server, and are cut to this many bytes.
const MAX_MESSAGE: usize = 2048;

/// Whether a condition holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "documented variants would become alternatives in the schema")]
#[non_exhaustive]
pub enum Status {
    True,
    False,
    Unknown,
    Progressing,
}

impl From<bool> for Status {
    fn from(holds: bool) -> Self {
        if holds { Self::True } else { Self::False }
    }
}

/// One aspect of an object's state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Condition {
    /// What it is about.
    #[serde(rename = "type")]
    pub type_: String,
    /// Whether it holds.
    pub status: Status,
    /// The cause, in one word.
    #[serde(default)]
    pub reason: String,
    /// The cause, for a person.
    #[serde(default)]
    pub message: String,
    /// Well-known error codes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub codes: Vec<String>,
    /// When the status last changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<Time>,
    /// When anything in it last changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_update_time: Option<Time>,
}

impl Condition {
    pub(crate) fn new(
        type_: &str,
        status: impl Into<Status>,
        reason: &str,
        message: impl AsRef<str>,
    ) -> Self {
        Self {
            type_: type_.into(),
            status: status.into(),
            reason: reason.into(),
            message: bounded(message.as_ref()).into(),
            codes: Vec::new(),
            last_transition_time: None,
            last_update_time: None,
        }
    }
}

pub(crate) fn bounded(message: &str) -> &str {
    cut(message, MAX_MESSAGE)
}

/// An object's conditions, one of each type.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Conditions(
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    Vec<Condition>,
);

impl Conditions {
    /// The condition of this type.
    pub fn get(&self, type_: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.type_ == type_)
    }

    /// The status of the condition of this type.
    pub fn status(&self, type_: &str) -> Option<Status> {
        Some(self.get(type_)?.status)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns whether anything changed. Times move only with what they date.
    pub(crate) fn set(&mut self, mut new: Condition, now: Timestamp) -> bool {
        (new.last_transition_time, new.last_update_time) = (Some(Time(now)), Some(Time(now)));
        let Some(old) = self.0.iter_mut().find(|old| old.type_ == new.type_) else {
            self.0.push(new);
            return true;
        };
        if old.status == new.status {
            if (&old.reason, &old.message, &old.codes) == (&new.reason, &new.message, &new.codes) {
                return false;
            }
            new.last_transition_time = old.last_transition_time.take();
        }
        *old = new;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_time_moves_only_with_what_it_dates() {
        let mut all = Conditions::default();
        let mut set = |second, holds: bool, message| {
            let changed =
                all.set(Condition::new("A", holds, "R", message), Timestamp::from_second(second).unwrap());
            let [transition, update] = [&all.0[0].last_transition_time, &all.0[0].last_update_time]
                .map(|it| it.clone().unwrap().0.as_second());
            (changed, transition, update)
        };
        assert_eq!(set(1, true, "a"), (true, 1, 1));
        assert_eq!(set(2, true, "a"), (false, 1, 1));
        assert_eq!(set(3, true, "b"), (true, 1, 3));
        assert_eq!(set(4, false, "b"), (true, 4, 4));
    }
}
