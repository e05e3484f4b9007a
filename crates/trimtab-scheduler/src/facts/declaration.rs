//! What an `Application` resource says, in the form that a first pod's annotations would say it.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{GangText, Object, Text, non_empty};

#[derive(Clone, Debug, PartialEq, Eq)]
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

#[derive(Default, Deserialize)]
#[serde(default)]
struct SchedulingPolicy {
    parameters: BTreeMap<String, String>,
}

impl From<Object<DeclarationSpec>> for Declaration {
    fn from(Object { metadata, spec, .. }: Object<DeclarationSpec>) -> Self {
        let pairs: Vec<_> =
            spec.scheduling_policy.parameters.iter().map(|(key, value)| format!("{key}={value}")).collect();
        let gang = (!spec.task_groups.is_empty()).then(|| GangText {
            groups: Value::from(spec.task_groups).to_string().into(),
            parameters: pairs.join(" ").into(),
        });
        Self { uid: metadata.uid, queue: non_empty(spec.queue), gang }
    }
}
