//! What blocks an object of any kind: its conditions, the child that it waits for, and its pods.

use anyhow::Result;
use itertools::Itertools;
use k8s_openapi::{
    api::core::v1::Pod,
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
};
use serde::Deserialize;
use serde_json::Value;
use trimtab::{Health, conditions::ObjectName};

use super::{
    Finding, Hold, Inquiry, Target, created, pod, reasoned,
    workload::{self, Below},
};
use crate::reader::{Reader, Seen};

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
    let (mut state, mut is_known) = (object.state(), object.tells_readiness());
    let mut holds = Vec::new();
    for depth in 0..MAX_DEPTH {
        let (own, awaited) = (object.hold(), object.value["status"]["waitingFor"].is_object());
        let below = match own {
            None if object.tells_readiness() => break,
            _ if awaited || object.is("", "Pod") => Below::default(),
            _ => workload::below(inquiry.reader, &object.target, &object.value, object.has_failed()).await,
        };
        if depth == 0 && below.live_pods > 0 {
            is_known = true;
            state =
                format!("{state}; {} pod{}", below.live_pods, if below.live_pods == 1 { "" } else { "s" });
        }
        // That a Job has not finished blocks whoever waits for it. What blocks the Job itself is its pods, or their absence.
        if depth > 0 || !object.is_active_job() {
            holds.extend(own);
        } else if below.live_pods == 0 && below.holds.is_empty() {
            holds.push(object.without_pods());
        }
        holds.extend(below.holds.into_iter().rev());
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

    fn is(&self, group: &str, kind: &str) -> bool {
        self.target.resource.api().group == group && self.target.kind() == kind
    }

    fn has_condition(&self, kind: &str) -> bool {
        self.conditions.iter().any(|it| it.r#type == kind && it.status == "True")
    }

    fn has_failed(&self) -> bool {
        self.has_condition("Failed")
    }

    fn is_active_job(&self) -> bool {
        self.is("batch", "Job")
            && !self.has_failed()
            && !self.is_suspended()
            && self.metadata.deletion_timestamp.is_none()
    }

    /// For an active Job.
    fn without_pods(&self) -> Hold {
        let hold = |what: &str| Hold::on("job", &self.metadata, what);
        match self.value["status"]["failed"].as_u64().unwrap_or(0) {
            0 => hold("has no running or waiting pod")
                .remedy("if this lasts, check that its controller is running"),
            failed => hold(&format!("waits to retry, since {failed} of its pods failed or were evicted"))
                .remedy("wait: the Job controller's delay starts at 10 s, and doubles with each failure"),
        }
    }

    fn is_suspended(&self) -> bool {
        self.value["spec"]["suspend"] == true && !self.has_failed() && !self.has_condition("Complete")
    }

    fn tells_readiness(&self) -> bool {
        self.ready().is_some() || Health::has_rule(&self.target.resource)
    }

    /// For a claim: whether it has its volume or devices, and the word for that.
    fn claim(&self) -> Option<(bool, &'static str)> {
        let status = &self.value["status"];
        let devices = self
            .is("resource.k8s.io", "ResourceClaim")
            .then(|| (status["allocation"].is_object(), "allocated"));
        devices.or(self.is("", "PersistentVolumeClaim").then(|| (status["phase"] == "Bound", "bound")))
    }

    fn state(&self) -> String {
        if let Some((is_met, word)) = self.claim() {
            return format!("{}{word}", if is_met { "" } else { "not " });
        }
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
        if self.is("", "Pod") {
            return pod::hold(&Pod::deserialize(&self.value).ok()?);
        } else if let Some(hold) = Hold::of_deletion(&kind, &self.metadata) {
            return Some(hold);
        }
        let hold = |what: &str| Hold::on(&kind, &self.metadata, what);
        let quoted = |it: &Condition| reasoned(it.reason.as_deref(), it.message.as_deref());
        if self.is_suspended() {
            let remedy = "set spec.suspend to false, unless a controller such as Kueue does that when it admits the work";
            return Some(hold("is suspended").remedy(remedy));
        } else if let Some((false, word)) = self.claim() {
            return Some(hold(&format!("is not {word}")).since(created(&self.metadata)));
        } else if Health::has_rule(&self.target.resource) {
            let failure = self.conditions.iter().find(|it| it.r#type.contains("Fail") && it.status == "True");
            let health = Health::of(&api.group, &api.plural, &self.value);
            return Some(hold(health.obstacle()?).quoting(&failure.map(quoted).unwrap_or_default()));
        }
        let Some(ready) = self.ready() else {
            let failure = self.conditions.iter().find(|it| it.r#type == "Failed" && it.status == "True")?;
            return Some(hold("has failed").quoting(&quoted(failure)));
        };
        let seen = ready.observed_generation.or(self.value["status"]["observedGeneration"].as_i64());
        if seen.is_some_and(|it| Some(it) < self.metadata.generation) {
            let hold = hold("has not been reconciled since its last change");
            return Some(hold.remedy("if this lasts, check that its operator is running"));
        }
        let since = ready.last_transition_time.as_ref().map(|it| it.0);
        (ready.status != "True").then(|| hold("is not ready").quoting(&quoted(ready)).since(since))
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
