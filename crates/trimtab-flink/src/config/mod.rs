//! Flink's configuration: flat keys with text values, laid over each other.

pub mod effective;
mod errors;
pub mod file;
#[cfg(test)]
mod fuzz;
pub mod memory;
pub mod options;
mod quartz;
pub mod redact;
pub mod schedule;
pub mod settings;
#[cfg(test)]
mod tests;
pub mod values;

use itertools::Itertools;
use serde_json::Value;

use self::{options::Opt, values::Parse};
use crate::api::Strings;

const OPERATOR: &str = "kubernetes.operator.";
const AUTOSCALER: &str = "job.autoscaler.";
/// How the autoscaler's keys began before it could run without Kubernetes.
const OLD_AUTOSCALER: &str = "kubernetes.operator.job.autoscaler.";
/// Flattening repeats each prefix, so without this limit a small object could expand to gigabytes.
const MAX_KEY_BYTES: usize = 512;
/// The most keys in one of the operator's files, which is more than a resource may have.
const MAX_FILE_KEYS: usize = 10_000;

/// Two spellings of one key: the new, which Flink prefers, and the old, which is still read.
const ALIASES: [(&str, &str); 19] = [
    ("execution.checkpointing.dir", "state.checkpoints.dir"),
    ("execution.checkpointing.savepoint-dir", "state.savepoints.dir"),
    ("high-availability.type", "high-availability"),
    ("execution.state-recovery.path", "execution.savepoint.path"),
    ("execution.state-recovery.ignore-unclaimed-state", "execution.savepoint.ignore-unclaimed-state"),
    ("kubernetes.container.image.ref", "kubernetes.container.image"),
    ("kubernetes.jobmanager.cpu.amount", "kubernetes.jobmanager.cpu"),
    ("kubernetes.taskmanager.cpu.amount", "kubernetes.taskmanager.cpu"),
    ("env.java.opts.all", "env.java.opts"),
    ("job.autoscaler.utilization.target", "job.autoscaler.target.utilization"),
    ("kubernetes.operator.reconcile.interval", "kubernetes.operator.reconciler.reschedule.interval"),
    ("kubernetes.operator.reconcile.parallelism", "kubernetes.operator.reconciler.max.parallelism"),
    ("kubernetes.operator.flink.client.timeout", "kubernetes.operator.observer.flink.client.timeout"),
    (
        "kubernetes.operator.flink.client.cancel.timeout",
        "kubernetes.operator.reconciler.flink.cancel.job.timeout",
    ),
    (
        "kubernetes.operator.resource.cleanup.timeout",
        "kubernetes.operator.reconciler.flink.cluster.shutdown.timeout",
    ),
    (
        "kubernetes.operator.jm-deployment-recovery.enabled",
        "kubernetes.operator.reconciler.jm-deployment-recovery.enabled",
    ),
    (
        "kubernetes.operator.session.deletion.block-on-unmanaged-jobs",
        "kubernetes.operator.session.block-on-unmanaged-jobs",
    ),
    (
        "kubernetes.operator.savepoint.trigger.grace-period",
        "kubernetes.operator.observer.savepoint.trigger.grace-period",
    ),
    ("job.autoscaler.scale-down.interval", "job.autoscaler.scale-up.grace-period"),
];

/// The spellings of a key, the preferred one first.
fn spellings(key: &str) -> [&str; 2] {
    ALIASES.iter().find(|(new, old)| key == *new || key == *old).map_or([key, key], |&(new, old)| [new, old])
}

/// Where a cluster keeps what it needs to survive its JobManager.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Availability {
    None,
    Kubernetes,
    /// ZooKeeper, or a class of the user's. We can neither read nor remove that data.
    External,
}

/// Its values may be credentials, so it has no `Debug` outside tests.
#[derive(Clone, Default, PartialEq, Eq)]
#[cfg_attr(test, derive(Debug))]
pub struct Conf(Strings);

impl Conf {
    /// Joins nested keys with dots and array items with semicolons. It stops past a limit; see [`Self::excess`].
    pub fn flatten(value: &Value) -> Self {
        fn walk(key: &str, value: &Value, flat: &mut Strings) {
            match value {
                _ if flat.len() > MAX_FILE_KEYS => {}
                Value::Null => {}
                _ if key.len() > MAX_KEY_BYTES => drop(flat.insert(key.into(), String::new())),
                Value::Object(fields) => {
                    for (name, field) in fields {
                        let key = if key.is_empty() { name.clone() } else { format!("{key}.{name}") };
                        walk(&key, field, flat);
                    }
                }
                Value::Array(items) => drop(flat.insert(key.into(), items.iter().map(text).join(";"))),
                scalar => drop(flat.insert(key.into(), text(scalar))),
            }
        }
        let mut flat = Strings::new();
        walk("", value, &mut flat);
        Self(flat)
    }

    /// The size limit that it exceeds, if any.
    pub fn excess(&self, max_keys: usize) -> Option<String> {
        if self.0.len() > max_keys {
            return Some(format!("has more than {max_keys} keys"));
        }
        let long = self.0.keys().find(|key| key.len() > MAX_KEY_BYTES)?;
        Some(format!("has a key of more than {MAX_KEY_BYTES} bytes, which starts with \"{long:.40}\""))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// The entries whose keys start with `prefix`, without it.
    pub fn under(&self, prefix: &str) -> Self {
        let from_there = self.0.range(prefix.to_owned()..);
        from_there.map_while(|(key, value)| Some((key.strip_prefix(prefix)?, value))).collect()
    }

    /// The value under either spelling of the key, unless it is blank.
    pub fn text(&self, key: &str) -> Option<&str> {
        spellings(key)
            .into_iter()
            .find_map(|key| self.0.get(key))
            .map(|it| it.trim())
            .filter(|it| !it.is_empty())
    }

    /// The value, if it is there and parses. Validation has reported one that does not.
    pub fn parsed<T: Parse>(&self, key: &str) -> Option<T> {
        T::parse(self.text(key)?).ok()
    }

    pub fn get<T: Parse + Default>(&self, option: Opt<T>) -> T {
        self.parsed(option.key).or_else(|| T::parse(option.default).ok()).unwrap_or_default()
    }

    /// Sets the key in this spelling, and removes the other.
    #[expect(clippy::needless_pass_by_value, reason = "numbers and flags are given by value")]
    pub fn set(&mut self, key: &str, value: impl ToString) {
        self.remove(key);
        self.0.insert(key.into(), value.to_string());
    }

    pub fn set_if_some(&mut self, key: &str, value: Option<impl ToString>) {
        if let Some(value) = value {
            self.set(key, value);
        }
    }

    pub fn set_default(&mut self, key: &str, value: impl ToString) {
        if self.text(key).is_none() {
            self.set(key, value);
        }
    }

    pub fn remove(&mut self, key: &str) {
        for key in spellings(key) {
            self.0.remove(key);
        }
    }

    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.0.retain(|key, _| keep(key));
    }

    /// Lays `upper` over this. Its keys win in whichever spelling they have.
    pub fn overlay(&mut self, upper: &Self) {
        for (written, value) in upper.iter() {
            let key =
                written.strip_prefix(OLD_AUTOSCALER).map_or(written.into(), |it| format!("{AUTOSCALER}{it}"));
            let preferred = preferred(&key);
            if preferred == written || !upper.0.contains_key(preferred) {
                self.set(&key, value);
            }
        }
    }

    /// The same, with one spelling of each key, and the autoscaler's keys under their present prefix.
    pub fn normalized(&self) -> Self {
        let mut normalized = Self::default();
        normalized.overlay(self);
        normalized
    }

    pub fn availability(&self) -> Availability {
        match self.text("high-availability").map(str::to_ascii_lowercase).as_deref() {
            None | Some("none") => Availability::None,
            Some(kind) if kind == "kubernetes" || kind.ends_with(".kuberneteshaservicesfactory") => {
                Availability::Kubernetes
            }
            Some(_) => Availability::External,
        }
    }

    pub fn has_ha(&self) -> bool {
        self.availability() != Availability::None
    }

    pub fn to_json(&self) -> Value {
        serde_json::json!(self.0)
    }
}

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Conf {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        Self(entries.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
    }
}

/// A JSON scalar as Flink would read it.
pub fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

/// Whether the key is for the operator alone, and so reaches no cluster and restarts nothing.
pub fn is_operator_key(key: &str) -> bool {
    key.starts_with(OPERATOR) || key.starts_with(AUTOSCALER)
}

pub fn preferred(key: &str) -> &str {
    spellings(key)[0]
}

/// 64 bits of the SHA-256 of `text`, in hexadecimal.
pub fn digest(text: &str) -> String {
    let hash = ring::digest::digest(&ring::digest::SHA256, text.as_bytes());
    format!("{:016x}", hash.as_ref().first_chunk().copied().map_or(0, u64::from_be_bytes))
}
