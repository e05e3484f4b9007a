//! Whether the objects of an extension work, and whether they have finished rolling out.

use serde_json::Value;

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
    let status = &object["status"];
    let count = |field: &str| status[field].as_i64().unwrap_or(0);
    let condition = |type_: &str| {
        status["conditions"].as_array()?.iter().find(|it| it["type"] == type_)?["status"]
            .as_str()
            .map(|it| it == "True")
    };
    let is_unseen = count("observedGeneration") < object["metadata"]["generation"].as_i64().unwrap_or(0);
    let replicas = object["spec"]["replicas"].as_i64().unwrap_or(1);
    let short = |up: i64, wanted: i64| format!("has {up} of {wanted} pods available");
    let is_manual = object["spec"]["updateStrategy"]["type"] == "OnDelete";
    match (&*entry.group, &*entry.resource) {
        ("apps", "deployments") => {
            let unhealthy = if condition("Progressing") == Some(false) {
                Some("has stopped making progress".into())
            } else {
                (condition("Available") != Some(true)).then(|| short(count("availableReplicas"), replicas))
            };
            let counts = ["replicas", "updatedReplicas", "availableReplicas"];
            (unhealthy, is_unseen || counts.into_iter().any(|field| count(field) != replicas))
        }
        ("apps", "statefulsets") => {
            let held_back =
                object["spec"]["updateStrategy"]["rollingUpdate"]["partition"].as_i64().unwrap_or(0);
            let is_behind = !is_manual && count("updatedReplicas") < replicas.saturating_sub(held_back);
            let up = count("readyReplicas");
            ((up < replicas).then(|| short(up, replicas)), is_unseen || is_behind)
        }
        ("apps", "daemonsets") => {
            let (up, wanted) = (count("numberAvailable"), count("desiredNumberScheduled"));
            let is_behind = !is_manual && count("updatedNumberScheduled") < wanted;
            ((up < wanted).then(|| short(up, wanted)), is_unseen || is_behind)
        }
        ("batch", "jobs") => ((condition("Failed") == Some(true)).then(|| "has failed".into()), false),
        _ if entry.is_definition() => {
            ((condition("Established") != Some(true)).then(|| "is not established".into()), false)
        }
        _ => (None, false),
    }
}
