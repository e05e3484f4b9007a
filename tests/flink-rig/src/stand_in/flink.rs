//! The stand-in's state: JobManagers, each start of a job, and the snapshots that exist.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use trimtab::Key;

#[derive(Default)]
pub struct Flink {
    pub managers: BTreeMap<Key, Manager>,
    pub runs: Vec<Run>,
    /// Each snapshot's path, with the generations of the run that wrote it.
    pub stored: BTreeMap<String, usize>,
    pub frozen: BTreeSet<String>,
    pub loads: BTreeMap<String, f64>,
    /// Numbers snapshots, as Flink does for one job.
    pub counter: u32,
}

#[derive(Default)]
pub struct Manager {
    pub pod: String,
    pub is_up: bool,
    pub has_ha: bool,
    pub version: String,
    pub runs: Vec<usize>,
    /// How often it has been asked for its jobs.
    pub polls: usize,
    pub jars: BTreeSet<String>,
    /// The results of requests, by their ids.
    pub operations: BTreeMap<String, Value>,
}

pub struct Submission {
    pub id: String,
    pub name: String,
    pub version: String,
    pub path: Option<String>,
    pub in_ha_data: Option<String>,
    pub code: Code,
}

/// What a job's code does, which tests choose by keys of its configuration.
#[derive(Clone, Debug)]
pub struct Code {
    pub hangs: bool,
    pub takes_checkpoints: bool,
    pub deletes_on_cancellation: bool,
    /// What its main method throws.
    throws: Option<String>,
}

impl Code {
    pub fn new(get: impl Fn(&str) -> Option<String>) -> Self {
        let malformed = get("pipeline.max-parallelism").filter(|it| it.parse::<i32>().is_err());
        Self {
            hangs: get("test.hangs").is_some(),
            takes_checkpoints: get("test.takes-no-checkpoints").is_none(),
            deletes_on_cancellation: get("test.deletes-on-cancellation").is_some(),
            throws: malformed
                .map(|it| format!("java.lang.NumberFormatException: For input string: \"{it}\"")),
        }
    }
}

/// Where a job got its state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// It began with none.
    Empty,
    /// From the path of a savepoint.
    Savepoint,
    /// From the path of a checkpoint.
    Checkpoint,
    /// From HA data.
    HaData,
    /// It failed before it had any: its path led nowhere, or its main method threw.
    Nowhere,
}

/// One start of a job.
#[derive(Clone, Debug)]
pub struct Run {
    /// The job's id.
    pub id: String,
    /// The key `test.version` of the configuration that its job graph was made from.
    pub version: String,
    /// As Flink has it, or `LOST` once its JobManager has gone from under it.
    pub state: &'static str,
    /// Where its state came from.
    pub origin: Origin,
    /// How many runs have contributed to its state, itself included.
    pub generations: usize,
    /// Whether another job of its name was running when it began.
    pub overlapped: bool,
    /// That of its worker.
    pub parallelism: u32,
    pub(super) cluster: Key,
    pub(super) name: String,
    pub(super) started: i64,
    /// When it last began to run, which is also at a rescale.
    pub(super) since: i64,
    pub(super) restored: Option<String>,
    pub(super) checkpoint: Option<String>,
    pub(super) savepoint: Option<String>,
    pub(super) code: Code,
    /// Why it failed, if it has.
    pub(super) failure: String,
}

impl Run {
    /// Whether it has ended, in any way.
    pub fn has_ended(&self) -> bool {
        !matches!(self.state, "RUNNING" | "CREATED")
    }
}

pub fn now() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

impl Flink {
    pub fn start(&mut self, cluster: &Key, job: Submission) -> usize {
        let restored = job.in_ha_data.clone().or(job.path);
        let inherited = restored.as_ref().map(|path| self.stored.get(path).copied());
        let origin = match (&restored, inherited) {
            _ if job.code.throws.is_some() => Origin::Nowhere,
            (None, _) => Origin::Empty,
            (_, Some(None)) => Origin::Nowhere,
            _ if job.in_ha_data.is_some() => Origin::HaData,
            (Some(path), _) if path.contains("savepoint-") => Origin::Savepoint,
            _ => Origin::Checkpoint,
        };
        let state = match origin {
            Origin::Nowhere => "FAILED",
            _ if job.code.hangs => "CREATED",
            _ => "RUNNING",
        };
        let overlapped = self.runs.iter().any(|other| other.name == job.name && !other.has_ended());
        self.runs.push(Run {
            id: job.id,
            version: job.version,
            generations: inherited.flatten().unwrap_or(0) + usize::from(state == "RUNNING"),
            parallelism: 1,
            cluster: cluster.clone(),
            name: job.name,
            started: now(),
            since: now(),
            restored: restored.filter(|_| origin != Origin::Nowhere),
            checkpoint: None,
            savepoint: None,
            failure: job.code.throws.clone().unwrap_or("java.io.FileNotFoundException: no snapshot".into()),
            code: job.code,
            state,
            origin,
            overlapped,
        });
        let run = self.runs.len() - 1;
        if state == "RUNNING" && self.runs[run].code.takes_checkpoints {
            self.runs[run].checkpoint = Some(self.store(run, "file:/checkpoints/chk-"));
        }
        run
    }

    /// Takes a snapshot, whose path ends in its number.
    pub fn store(&mut self, run: usize, prefix: &str) -> String {
        self.counter += 1;
        let path = format!("{}{}", prefix.replace("file:///", "file:/"), self.counter);
        self.stored.insert(path.clone(), self.runs[run].generations);
        path
    }

    pub fn shut_down(&mut self, cluster: &Key, pod: &str) {
        if self.managers.get(cluster).is_some_and(|it| it.pod == pod) {
            for run in self.managers.remove(cluster).unwrap().runs {
                if !self.runs[run].has_ended() {
                    self.runs[run].state = "LOST";
                }
            }
        }
    }
}
