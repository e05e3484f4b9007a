//! A Helm release as helm records it, and what the agent does next about one.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use derive_more::{Deref, Display};
use itertools::Itertools;
use jiff::Timestamp;
use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trimtab::Key;

use super::packed;
use crate::api::names::EXTENSION;

#[derive(Clone, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
#[display("{namespace}/{name}")]
pub(crate) struct Location {
    pub(crate) namespace: String,
    pub(crate) name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Deployed,
    Superseded,
    Failed,
    /// helm is running, or was killed.
    Pending,
    Uninstalling,
    Uninstalled,
}

/// One revision of a release, by the labels of its Secret.
#[derive(Clone, Debug)]
pub(crate) struct Version {
    pub(crate) secret: ObjectMeta,
    pub(crate) number: u32,
    pub(crate) state: State,
}

impl Version {
    pub(crate) fn of(secret: ObjectMeta) -> Option<Self> {
        let labels = secret.labels.as_ref()?;
        let state = match labels.get("status")?.as_str() {
            "deployed" => State::Deployed,
            "superseded" => State::Superseded,
            "uninstalling" => State::Uninstalling,
            "uninstalled" => State::Uninstalled,
            pending if pending.starts_with("pending") => State::Pending,
            _ => State::Failed,
        };
        Some(Self { number: labels.get("version")?.parse().ok()?, state, secret })
    }

    pub(crate) fn key(&self) -> Key {
        Key::from_metadata(&self.secret)
    }

    pub(crate) fn belongs_to(&self, registration: &str) -> bool {
        self.secret.labels.as_ref().and_then(|it| it.get(EXTENSION)).is_some_and(|it| it == registration)
    }

    pub(crate) fn age(&self, now: Timestamp) -> Duration {
        let began = self.secret.creation_timestamp.as_ref().map_or(now, |it| it.0);
        now.duration_since(began).try_into().unwrap_or_default()
    }
}

/// The revisions that helm keeps of a release, oldest first.
#[derive(Deref)]
pub(crate) struct History(Vec<Version>);

impl FromIterator<Version> for History {
    fn from_iter<I: IntoIterator<Item = Version>>(versions: I) -> Self {
        Self(versions.into_iter().sorted_by_key(|it| it.number).collect())
    }
}

impl History {
    pub(crate) fn next_number(&self) -> u32 {
        self.last().map_or(1, |it| it.number.saturating_add(1))
    }

    fn last_success(&self) -> Option<usize> {
        self.0.iter().rposition(|it| matches!(it.state, State::Deployed | State::Superseded))
    }

    /// Whether the next run is an upgrade. After a failed install it is not, so that the install's hooks get to run.
    pub(crate) fn is_installed(&self) -> bool {
        let is_going = |it: &Version| matches!(it.state, State::Uninstalling | State::Uninstalled);
        self.last_success().is_some() && !self.last().is_some_and(is_going)
    }

    /// Those whose objects may exist: the last that succeeded, and the attempts since.
    pub(crate) fn applied(&self) -> &[Version] {
        &self.0[self.last_success().unwrap_or(0)..]
    }
}

/// The content of a revision's Secret. It has no `Debug`, so that it cannot reach a log.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Record(serde_json::Map<String, Value>);

impl Record {
    pub(crate) const KEY: &str = "release";

    pub(crate) fn decode(stored: &[u8]) -> Result<Self, String> {
        packed::unpack(&BASE64_STANDARD.decode(stored).map_err(|_| "it is not base64")?)
    }

    /// For objects that no chart is at hand for.
    pub(crate) fn without_chart(Location { namespace, name }: &Location) -> Self {
        let chart = json!({ "metadata": { "apiVersion": "v2", "name": name, "version": "0.0.0" } });
        let mut record = Self(serde_json::Map::new());
        record.merge(&json!({ "name": name, "namespace": namespace, "version": 1, "chart": chart }));
        record
    }

    fn merge(&mut self, patch: &Value) {
        for (field, value) in patch.as_object().into_iter().flatten() {
            json_patch::merge(self.0.entry(field).or_insert(Value::Null), value);
        }
    }

    fn text(&self, field: &str, within: &str) -> &str {
        self.0.get(field).and_then(|it| it.pointer(within)?.as_str()).unwrap_or_default()
    }

    pub(crate) fn manifest(&self) -> &str {
        self.text("manifest", "")
    }

    pub(crate) fn description(&self) -> &str {
        self.text("info", "/description")
    }

    pub(crate) fn chart(&self) -> String {
        format!("{} {}", self.text("chart", "/metadata/name"), self.text("chart", "/metadata/version"))
    }

    pub(crate) fn has_hook(&self, events: &[&str]) -> bool {
        let hooks = self.0.get("hooks").and_then(Value::as_array).into_iter().flatten();
        hooks
            .filter_map(|it| it["events"].as_array())
            .flatten()
            .any(|it| events.iter().any(|event| it == event))
    }

    pub(crate) fn set_manifest(&mut self, manifest: &str) {
        self.merge(&json!({ "manifest": manifest }));
    }

    pub(crate) fn set_interrupted(&mut self) {
        self.merge(
            &json!({ "info": { "status": "failed", "description": "helm was stopped before it finished" } }),
        );
    }

    pub(crate) fn set_deployed(&mut self, description: &str, now: Timestamp) {
        let info = json!({ "status": "deployed", "description": description, "first_deployed": now, "last_deployed": now });
        self.merge(&json!({ "info": info, "apply_method": "ssa" }));
    }

    /// The Secret that stores it.
    pub(crate) fn secret(&self, registration: &str) -> Result<Value, String> {
        let (name, number) =
            (self.text("name", ""), self.0.get("version").unwrap_or(&Value::Null).to_string());
        let status = self.text("info", "/status");
        let labels = json!({ "owner": "helm", "name": name, "version": number, "status": status, EXTENSION: registration });
        let content = BASE64_STANDARD.encode(BASE64_STANDARD.encode(packed::pack(self)?));
        Ok(json!({
            "metadata": {
                "name": format!("sh.helm.release.v1.{name}.v{number}"), "namespace": self.text("namespace", ""), "labels": labels,
            },
            "type": "helm.sh/release.v1",
            "data": { Self::KEY: content },
        }))
    }
}
