//! What blocks an object of any kind: its conditions, the child that it waits for, and that child's pods.

use anyhow::Result;
use itertools::Itertools;
use k8s_openapi::{
    api::core::v1::Pod,
    apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta, Time},
};
use serde::Deserialize;
use serde_json::Value;
use trimtab::{Health, conditions::ObjectName};

use super::{Finding, Hold, Inquiry, Target, pod, reasoned};
use crate::reader::{Query, Reader, Seen};

/// How many objects are followed, each waiting for the next.
const MAX_DEPTH: usize = 5;

/// Each part is read by itself, since any of them may have another shape in somebody's kind.
struct Object {
    target: Target,
    value: Value,
    metadata: ObjectMeta,
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    reason: Option<String>,
    message: Option<String>,
    observed_generation: Option<i64>,
    last_transition_time: Option<Time>,
}

/// The finding, and whether the object tells if it is ready. If it does not, something unseen may block it.
pub async fn explain(inquiry: &Inquiry<'_>) -> Result<(Finding, bool)> {
    let mut object = Object::new(inquiry.target.clone(), inquiry.fetch().await?);
    let (state, is_known) =
        (object.state(), object.ready().is_some() || Health::has_rule(&object.target.resource));
    let mut holds = Vec::new();
    for _ in 0..MAX_DEPTH {
        let Some(hold) = object.hold() else { break };
        holds.push(hold);
        holds.extend(object.pods(inquiry.reader).await.iter().filter_map(pod::hold));
        let Some(target) = object.awaited(inquiry.reader).await else { break };
        match inquiry.reader.get_as(&target.resource, &target.key).await {
            Seen::Found(value) => object = Object::new(target, value),
            Seen::Absent => {
                holds.push(Hold::new(target.short(), "does not exist"));
                break;
            }
            Seen::Unknown => break,
        }
    }
    Ok((Finding::new(state, holds.into_iter().rev()), is_known))
}

impl Object {
    fn new(target: Target, value: Value) -> Self {
        let conditions = value["status"]["conditions"].as_array().into_iter().flatten();
        Self {
            conditions: conditions.filter_map(|it| Condition::deserialize(it).ok()).collect(),
            metadata: ObjectMeta::deserialize(&value["metadata"]).unwrap_or_default(),
            target,
            value,
        }
    }

    fn ready(&self) -> Option<&Condition> {
        self.conditions.iter().find(|it| it.r#type == "Ready")
    }

    fn state(&self) -> String {
        let shown = |it: &Condition| match it
            .reason
            .as_ref()
            .filter(|reason| **reason != it.r#type && !reason.is_empty())
        {
            Some(reason) => format!("{}={} ({reason})", it.r#type, it.status),
            None => format!("{}={}", it.r#type, it.status),
        };
        Some(self.conditions.iter().take(16).map(shown).join(", "))
            .filter(|it| !it.is_empty())
            .unwrap_or_else(|| "no conditions".into())
    }

    fn hold(&self) -> Option<Hold> {
        let (api, kind) = (self.target.resource.api(), self.target.kind().to_lowercase());
        if api.group.is_empty() && api.kind == "Pod" {
            return pod::hold(&Pod::deserialize(&self.value).ok()?);
        } else if let Some(hold) = Hold::of_deletion(&kind, &self.metadata) {
            return Some(hold);
        }
        let hold = |what: &str| Hold::on(&kind, &self.metadata, what);
        let quoted = |it: &Condition| reasoned(it.reason.as_deref(), it.message.as_deref());
        if Health::has_rule(&self.target.resource) {
            let failure = self.conditions.iter().find(|it| it.r#type.contains("Fail") && it.status == "True");
            let health = Health::of(&api.group, &api.plural, &self.value);
            return Some(hold(health.obstacle()?).quoting(&failure.map(quoted).unwrap_or_default()));
        }
        let ready = self.ready()?;
        let seen = ready.observed_generation.or(self.value["status"]["observedGeneration"].as_i64());
        if seen.is_some_and(|it| Some(it) < self.metadata.generation) {
            let hold = hold("has not been reconciled since its last change");
            return Some(hold.remedy("if this lasts, check that its operator is running"));
        }
        let since = ready.last_transition_time.as_ref().map(|it| it.0);
        (ready.status != "True").then(|| hold("is not ready").quoting(&quoted(ready)).since(since))
    }

    /// Those of a built-in workload.
    async fn pods(&self, reader: &Reader) -> Vec<Pod> {
        let selector = LabelSelector::deserialize(&self.value["spec"]["selector"]).ok();
        let selector =
            selector.and_then(|it| kube::core::Selector::try_from(it).ok()).filter(|it| !it.selects_all());
        match (selector, self.target.key.namespace()) {
            (Some(selector), Some(namespace)) if Health::has_rule(&self.target.resource) => {
                reader.list(Query::within(namespace).labels(&selector.to_string())).await
            }
            _ => Vec::new(),
        }
    }

    async fn awaited(&self, reader: &Reader) -> Option<Target> {
        let ObjectName { api_version, kind, namespace, name, .. } =
            ObjectName::deserialize(&self.value["status"]["waitingFor"]).ok()?;
        let word = api_version
            .split_once('/')
            .map_or_else(|| format!("{kind}.v1."), |(group, _)| format!("{kind}.{group}"));
        let found = Target::discover(reader.cluster(), &word, &namespace.unwrap_or_default(), &name).await;
        found.inspect_err(|error| reader.note_unread(&format!("{kind} {name}"), &error.to_string())).ok()
    }
}
