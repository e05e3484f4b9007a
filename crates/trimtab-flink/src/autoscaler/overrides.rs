//! What the autoscaler has decided, and how that is laid over a user's spec.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::state::plain;
use crate::{
    api::{Role, Spec, Strings},
    config::{
        Conf,
        effective::{amount, measure},
        memory::Process,
        options,
        values::{Bytes, Parse, pairs, whole},
    },
    diff,
};

const PARALLELISM: &str = "parallelismOverrides";
const TUNING: &str = "configOverrides";
/// Among the tuned keys: the digest of the spec and the parallelisms that they were computed for.
const TUNED_FOR: &str = "job.autoscaler.memory.tuning.spec-digest";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Overrides {
    pub parallelism: Strings,
    tuning: Tuning,
}

/// A TaskManager's memory, as changes to the configuration. It fits only the job that it was computed for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tuning {
    pub overrides: Value,
    pub removals: Vec<String>,
}

impl Tuning {
    /// The memory of the whole process.
    pub fn total(&self) -> Option<Bytes> {
        Conf::flatten(&self.overrides).parsed(&Process::TaskManager.memory_key("process.size"))
    }
}

impl Overrides {
    /// Unlike the histories, overrides decide what runs, so unreadable ones are an error.
    pub fn read(data: &Strings) -> Result<Self, String> {
        let parallelism = data.get(PARALLELISM).map(|it| Strings::parse(it)).transpose();
        let tuning = data
            .get(TUNING)
            .map(|it| plain(it).ok_or("configOverrides is not a map of overrides and removals"));
        Ok(Self {
            parallelism: parallelism.map_err(|cause| format!("{PARALLELISM} {cause}"))?.unwrap_or_default(),
            tuning: tuning.transpose()?.unwrap_or_default(),
        })
    }

    pub fn write(&self, data: &mut Strings) {
        if !self.parallelism.is_empty() {
            data.insert(PARALLELISM.into(), pairs(&self.parallelism));
        }
        if self.tuning == Tuning::default() {
            data.remove(TUNING);
        } else {
            data.insert(TUNING.into(), json!(self.tuning).to_string());
        }
    }

    pub fn untuned(&self) -> Self {
        Self { parallelism: self.parallelism.clone(), tuning: Tuning::default() }
    }

    /// Adds a tuning that was computed for the user's `spec` at these parallelisms.
    pub fn tune(&mut self, mut tuning: Tuning, spec: &Spec, effective: &Conf) {
        let mut keys = Conf::flatten(&tuning.overrides);
        keys.set(TUNED_FOR, self.digest(spec, effective));
        tuning.overrides = keys.to_json();
        self.tuning = tuning;
    }

    /// Whether the tuning was computed for the user's `spec`. `None` if it does not say, as the Java operator's.
    pub fn is_tuned_for(&self, spec: &Spec, effective: &Conf) -> Option<bool> {
        Some(self.tuning.overrides.get(TUNED_FOR)?.as_str()? == self.digest(spec, effective))
    }

    fn digest(&self, spec: &Spec, effective: &Conf) -> String {
        diff::digest(&self.untuned().merged_into(spec, effective))
    }

    /// The spec as it is to run. For an excluded vertex, the user's own override wins.
    pub fn merged_into(&self, spec: &Spec, effective: &Conf) -> Spec {
        let (mut spec, excluded) = (spec.clone(), effective.get(options::EXCLUDED_VERTICES));
        if *self == Self::default() {
            return spec;
        }
        let mut conf = Conf::flatten(&spec.flink_configuration);
        self.tuning.removals.iter().for_each(|key| conf.remove(key));
        conf.overlay(&Conf::flatten(&self.tuning.overrides));
        if let (Some(role), Some(before), Some(after)) =
            (&mut spec.task_manager, Process::TaskManager.memory(effective), self.tuning.total())
            && before != after
        {
            resize(role, before, after);
        }
        let mut parallelism = conf.get(options::OVERRIDES);
        for (vertex, ours) in &self.parallelism {
            if !excluded.contains(vertex) || !parallelism.contains_key(vertex) {
                parallelism.insert(vertex.clone(), ours.clone());
            }
        }
        conf.set_if_some(options::OVERRIDES.key, Some(pairs(parallelism)).filter(|it| !it.is_empty()));
        spec.flink_configuration = conf.to_json();
        spec
    }
}

/// A limit keeps its ratio to the request.
fn resize(role: &mut Role, before: Bytes, after: Bytes) {
    let resources = role.resources.iter_mut().flat_map(|it| [&mut it.requests, &mut it.limits]);
    for amounts in resources.flatten() {
        if let Some(bytes) = amount(Some(amounts), "memory").and_then(|it| measure("memory", &it)) {
            let resized = whole((bytes / before.as_f64() * after.as_f64()).round());
            amounts.insert("memory".into(), resized.to_string().into());
        }
    }
    if let Some(memory) = role.resource.as_mut().and_then(|it| it.memory.as_mut()) {
        *memory = after.0.to_string();
    }
}
