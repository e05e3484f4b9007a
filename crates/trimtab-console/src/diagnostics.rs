//! A manager's diagnostics as JSON, in the shapes that `why` and `status` read back.
#![expect(missing_docs, reason = "each field is documented on the runtime's type that it is copied from")]

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use trimtab::{Cause, ControllerStatus, Diagnostics, InformerStatus, KeyStatus, Outcome, Run};

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Watch {
    pub cluster: String,
    pub resource: String,
    pub selection: String,
    pub objects: usize,
    pub synced: bool,
    pub absent: bool,
    pub age_seconds: Option<f64>,
    pub stale: bool,
    pub error: Option<String>,
    pub relists: u64,
    pub undecodable: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Controller {
    pub name: String,
    pub workers: usize,
    pub running: usize,
    pub depth: usize,
    pub runs: u64,
    pub failures: u64,
    pub longest_run_seconds: f64,
}

/// One controller's record of one key.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct KeyRecord {
    pub controller: String,
    /// The resource that the controller reconciles.
    pub resource: Option<String>,
    pub running_seconds: Option<f64>,
    pub next_run_seconds: Option<f64>,
    /// Oldest first.
    pub runs: Vec<PastRun>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PastRun {
    pub causes: Vec<String>,
    /// The index in `causes` of [`Cause::Added`], whose reason only the component knows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub added_cause: Option<usize>,
    pub ended: Timestamp,
    pub duration_seconds: f64,
    pub outcome: String,
    pub error: Option<String>,
}

/// The worst comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) enum State {
    Stale,
    Unsynced,
    Failing,
    Current,
    /// The server does not serve the resource.
    Absent,
}

impl Watch {
    pub(crate) fn state(&self) -> State {
        match self {
            Self { synced: false, .. } => State::Unsynced,
            Self { stale: true, .. } => State::Stale,
            Self { absent: true, .. } => State::Absent,
            Self { error: Some(_), .. } => State::Failing,
            _ => State::Current,
        }
    }

    /// Why the watch is not current, or `None` if it is.
    pub fn problem(&self) -> Option<String> {
        let state = match self.state() {
            State::Unsynced => "not synced",
            State::Stale => "stale",
            State::Failing => "failing",
            State::Current | State::Absent => return None,
        };
        let error = self.error.as_ref().filter(|_| !self.absent);
        Some(error.map_or_else(|| state.into(), |error| format!("{state}: {error}")))
    }
}

impl PastRun {
    pub fn failure(&self) -> Option<&str> {
        match self.outcome.as_str() {
            "Panicked" => Some("it panicked"),
            "TimedOut" => Some("it timed out"),
            _ => self.error.as_deref(),
        }
    }
}

pub(crate) fn informers(diagnostics: &Diagnostics) -> Vec<Watch> {
    let watch = |it: InformerStatus| Watch {
        cluster: it.cluster,
        resource: it.resource.to_string(),
        selection: it.selection,
        objects: it.objects,
        synced: it.synced,
        absent: it.absent,
        age_seconds: it.age.map(|age| age.as_secs_f64()),
        stale: it.stale,
        error: it.error.as_ref().map(ToString::to_string),
        relists: it.relists,
        undecodable: it.undecodable.iter().map(ToString::to_string).collect(),
    };
    diagnostics.informers().into_iter().map(watch).collect()
}

pub(crate) fn controllers(diagnostics: &Diagnostics) -> Vec<Controller> {
    let controller = |it: ControllerStatus| Controller {
        name: it.name,
        workers: it.workers,
        running: it.running,
        depth: it.depth,
        runs: it.runs,
        failures: it.failures,
        longest_run_seconds: it.longest_run.as_secs_f64(),
    };
    diagnostics.controllers().into_iter().map(controller).collect()
}

pub(crate) fn key_records(diagnostics: &Diagnostics, key: &str) -> Vec<KeyRecord> {
    let record = |it: KeyStatus| KeyRecord {
        controller: it.controller,
        resource: it.resource.map(|it| it.to_string()),
        running_seconds: it.running.map(|time| time.as_secs_f64()),
        next_run_seconds: it.next_run.map(|time| time.as_secs_f64()),
        runs: it.runs.iter().map(run).collect(),
    };
    diagnostics.key(key).into_iter().map(record).collect()
}

fn run(it: &Run) -> PastRun {
    let (outcome, error) = match &it.outcome {
        Outcome::Done => ("Done", None),
        Outcome::Requeued(_) => ("Requeued", None),
        Outcome::Failed(error) => ("Failed", Some(error)),
        Outcome::FailedForGood(error) => ("FailedForGood", Some(error)),
        Outcome::Panicked => ("Panicked", None),
        Outcome::TimedOut => ("TimedOut", None),
        _ => ("Unknown", None),
    };
    PastRun {
        causes: it.causes.iter().map(ToString::to_string).collect(),
        added_cause: it.causes.iter().position(|cause| *cause == Cause::Added),
        ended: it.ended,
        duration_seconds: it.duration.as_secs_f64(),
        outcome: outcome.into(),
        error: error.cloned(),
    }
}
