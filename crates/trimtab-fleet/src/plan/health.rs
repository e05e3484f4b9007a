//! Whether the objects of an extension work, and whether they have finished rolling out.

use serde_json::Value;
use trimtab::Health;

use super::{listed, manifest::Entry};
use crate::api::{
    Condition,
    names::{HEALTHY, PROGRESSING},
};

#[derive(Debug, Default)]
pub(crate) struct Findings {
    unhealthy: Vec<String>,
    progressing: Vec<String>,
}

impl Findings {
    pub(crate) fn add(&mut self, entry: &Entry, stored: Option<&Value>) {
        let missing = || ((!entry.runs_once()).then(|| "is missing".into()), false);
        let (unhealthy, is_rolling) = stored.map_or_else(missing, |it| judge(entry, it));
        self.unhealthy.extend(unhealthy.map(|why| format!("{entry} {why}")));
        self.progressing.extend(is_rolling.then(|| entry.to_string()));
    }

    /// For an object of a kind that the member does not serve.
    pub(crate) fn add_unserved(&mut self, kind: &str, name: &str) {
        self.unhealthy.push(format!("{kind} {name} is of a kind that is not served"));
    }

    pub(crate) fn is_settled(&self) -> bool {
        self.unhealthy.is_empty() && self.progressing.is_empty()
    }

    pub(crate) fn conditions(&self) -> [Condition; 2] {
        [
            match &self.unhealthy[..] {
                [] => Condition::new(HEALTHY, true, "ControllerHealthy", "Every object is healthy."),
                some => Condition::new(HEALTHY, false, "ControllerNotHealthy", listed(some)),
            },
            match &self.progressing[..] {
                [] => {
                    Condition::new(PROGRESSING, false, "ControllerRolledOut", "No workload is rolling out.")
                }
                some => Condition::new(PROGRESSING, true, "ControllerNotRolledOut", listed(some)),
            },
        ]
    }
}

/// Why the object is unhealthy, if it is, and whether it is rolling out.
fn judge(entry: &Entry, object: &Value) -> (Option<String>, bool) {
    if !object["metadata"]["deletionTimestamp"].is_null() {
        return (Some("is being deleted".into()), false);
    }
    // A bare pod runs once, and nothing would mend it.
    let health = Some(Health::of(&entry.group, &entry.resource, object)).filter(|_| entry.resource != "pods");
    health.map(|it| (it.problem, it.is_rolling_out)).unwrap_or_default()
}
