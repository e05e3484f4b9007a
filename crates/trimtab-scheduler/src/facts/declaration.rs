//! What an `Application` resource says, in the form that a first pod's annotations would say it.

use itertools::Itertools;
use serde::Deserialize;
use serde_json::Value;

use super::{GangText, Object, Text, non_empty};
use crate::api::SchedulingPolicy;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "Object<DeclarationSpec>")]
pub struct Declaration {
    pub uid: Text,
    pub queue: Option<Text>,
    pub gang: Option<GangText>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeclarationSpec {
    queue: Text,
    scheduling_policy: SchedulingPolicy,
    /// They are checked as an annotation's are, so that a mistake in one does not hide the whole object.
    task_groups: Vec<Value>,
}

impl From<Object<DeclarationSpec>> for Declaration {
    fn from(Object { metadata, spec, .. }: Object<DeclarationSpec>) -> Self {
        let mut pairs = spec.scheduling_policy.parameters.iter().map(|(key, value)| format!("{key}={value}"));
        let gang = (!spec.task_groups.is_empty()).then(|| GangText {
            groups: Value::from(spec.task_groups).to_string().into(),
            parameters: pairs.join(" ").into(),
        });
        Self { uid: metadata.uid, queue: non_empty(spec.queue), gang }
    }
}
