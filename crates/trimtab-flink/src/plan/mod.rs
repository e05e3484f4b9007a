//! The next step for a FlinkDeployment or FlinkSessionJob, as a pure function of what was seen.
//!
//! A [`Plan`] is a status to save and then at most one [`Command`]. The controller saves, acts, observes and plans
//! again. Intent is stored before each action, so a crash at any point is safe.
//!
//! | The status says | Meaning | Decided in |
//! |---|---|---|
//! | the recorded job is `running` | it runs, or should | [`deployed`] and [`failover`]; [`stop_method`] and [`stop`] when it must end |
//! | the same, with an `UPGRADE` trigger | a stop with a savepoint is under way | [`stop`] |
//! | recorded `suspended`, job `CANCELLING` | a cancel is under way | [`stop`] |
//! | recorded `suspended`, job ended | its restore point is known; the old cluster may remain | [`teardown`], [`start`] |
//! | recorded `suspended`, job `RECONCILING` | the old cluster is gone, and the new job's id is chosen | [`start`] |
//!
//! A session cluster has no job, so `UPGRADING` stands for stopped, and a `MISSING` JobManager for the last row.

mod basis;
mod deployed;
mod failover;
mod health;
mod lost_status;
mod observe;
mod seen;
pub mod snapshot;
mod snapshots;
mod start;
mod stop;
mod stop_method;
mod summary;
mod teardown;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub use self::{
    basis::{Basis, Inputs, Resolved, cluster_of},
    seen::*,
    summary::summarize,
};
use crate::{
    api::{
        JobState, Lifecycle, Note, Phase, Problem, Reason, Recorded, Snapshot, Spec, Status, Strings,
        Workload,
    },
    config::{
        Availability,
        effective::Start,
        options::{self, Opt},
        settings::SHORTEST_INTERVAL,
        values::{Parse, millis},
    },
    diff,
    rest::{CheckpointPolicy, Checkpoints, JobSummary, Request},
};

/// The poll interval during a stop. It adds to the job's downtime.
const SOON: Duration = Duration::from_secs(1);
/// The remedy for an error that needs a manual restore.
const MANUAL: &str = "a manual restore is needed: set initialSavepointPath and a new savepointRedeployNonce";
const NO_SNAPSHOT: &str =
    "the job has run but left no snapshot, and starts empty only with upgradeMode stateless";

pub struct Plan {
    /// To create before the status is saved, since that forgets them.
    pub snapshots: Vec<Snapshot>,
    pub status: Status,
    /// Events to record once the status is saved.
    pub notes: Vec<Note>,
    pub next: Next,
}

#[derive(Debug, PartialEq)]
pub enum Next {
    /// Plan again, from live reads.
    ReadLive,
    /// Plan again.
    Again,
    Act(Command),
    /// Nothing is to be done for this long, unless something changes.
    Wait(Duration),
    /// Try again after a backoff.
    Fail(Problem),
    /// Remove the finalizer.
    Release,
}

#[derive(Debug, PartialEq)]
pub enum Command {
    /// Create what is missing of the cluster, or submit the session job, from the recorded or the stable spec.
    Launch {
        stable: bool,
        start: Start,
    },
    Request {
        job: String,
        request: Request,
    },
    CancelJob(String),
    Rescale {
        job: String,
        parallelism: Strings,
    },
    Resize {
        deployment: Child,
        replicas: i64,
    },
    Unpause(Child),
    Delete(Vec<Child>),
    DropKeys {
        map: Child,
        keys: Vec<String>,
    },
    Rewrite(ConfFile),
    DeleteSnapshot(String),
    /// Dispose of a savepoint that is in the status's history, and then take it out of there.
    Dispose(String),
}

struct Planner<'a> {
    object: &'a Workload,
    basis: &'a Basis,
    seen: &'a Observed,
    memory: &'a mut Memory,
    status: Status,
    notes: Vec<Note>,
    snapshots: Vec<Snapshot>,
    /// The problem found while observing.
    problem: Option<Problem>,
}

pub fn plan(object: &Workload, basis: &Basis, seen: &Observed, memory: &mut Memory) -> Plan {
    let status = object.status.clone();
    let mut planner = Planner {
        object,
        basis,
        seen,
        memory,
        status,
        notes: Vec::new(),
        snapshots: Vec::new(),
        problem: None,
    };
    planner.observe();
    let next = match &basis.recorded {
        _ if object.is_deleting() => planner.delete(),
        Some(recorded) if !planner.is_stopped() => planner.plan_deployed(recorded),
        _ => planner.plan_stopped(),
    };
    let Planner { mut status, mut notes, snapshots, .. } = planner;
    for note in notes.iter_mut().filter(|it| it.is_warning) {
        note.text = basis.redact(&note.text);
    }
    summarize(object, &mut status);
    if next == Next::Release {
        status.lifecycle_state = Some(Lifecycle::Deleted);
    }
    Plan { snapshots, status, notes, next }
}

/// The job of `object` among a cluster's. An application that the Java operator gave no id has only one.
pub fn own_job<'a>(object: &Workload, jobs: &'a [JobSummary]) -> Option<&'a JobSummary> {
    match &object.status.job_status.job_id {
        Some(id) => jobs.iter().find(|job| job.id == *id),
        None if object.spec.deployment_name.is_some() || object.spec.job.is_none() => None,
        None => jobs.iter().max_by_key(|job| job.started),
    }
}

impl<'a> Planner<'a> {
    fn target(&self) -> &'a Resolved {
        &self.basis.target
    }

    fn deployed(&self) -> &'a Resolved {
        &self.basis.deployed
    }

    fn recorded(&self) -> Option<&'a Recorded> {
        self.basis.recorded.as_ref()
    }

    /// One of the operator's own options, which apply at once.
    fn option<T: Parse + Default>(&self, option: Opt<T>) -> T {
        self.target().conf.get(option)
    }

    fn diff(&self, recorded: &Recorded) -> diff::Diff {
        diff::between(&recorded.spec, &self.target().spec)
    }

    /// Whether the spec that starts next would look for HA data in ConfigMaps.
    fn next_reads_ha_data(&self, rolls_back: bool) -> bool {
        let next = self.basis.stable.as_ref().filter(|_| rolls_back).unwrap_or(self.target());
        next.conf.availability() == Availability::Kubernetes
    }

    fn has_job(&self) -> bool {
        self.deployed().spec.job.is_some()
    }

    fn is_session_job(&self) -> bool {
        self.basis.session.is_some()
    }

    fn job(&self) -> Option<&'a JobSummary> {
        self.seen.job(self.object)
    }

    fn live_job(&self) -> Option<&'a JobSummary> {
        self.job().filter(|job| !job.state().is_terminal())
    }

    fn checkpoints(&self) -> Option<&'a Checkpoints> {
        self.seen.responses.as_ref()?.checkpoints.as_ref()
    }

    fn policy(&self) -> Option<CheckpointPolicy> {
        self.seen.responses.as_ref()?.policy
    }

    /// Whether the job has state that the user wants kept. A batch job has none, whatever its mode.
    fn is_stateful(&self) -> bool {
        let is_batch = self.checkpoints().is_some_and(|it| it.is_unsupported)
            && self.job().is_some_and(|job| matches!(job.state(), JobState::Running | JobState::Finished));
        self.deployed().conf.keeps_state(&self.target().spec) && !is_batch
    }

    /// Whether an application has been seen with state in a checkpoint. A session job's status has no field for that.
    fn has_checkpointed(&self) -> bool {
        self.status.cluster_info.as_ref().and_then(|it| it.get("state-size")).is_some_and(|it| it != "0")
    }

    fn is_in_transit(&self) -> bool {
        matches!(self.object.status.phase(), Phase::Upgrading | Phase::RollingBack)
    }

    /// Whether the recorded spec no longer runs, or does not yet.
    fn is_stopped(&self) -> bool {
        self.recorded()
            .is_none_or(|it| if self.has_job() { it.spec.is_suspended() } else { self.is_in_transit() })
    }

    /// Whether the phase began at least this long ago.
    fn has_lasted(&self, time: Duration) -> bool {
        let since = self.status.reconciliation_status.reconciliation_timestamp;
        since.is_some_and(|since| self.seen.now.saturating_sub(since) >= millis(time))
    }

    fn enter(&mut self, phase: Phase) {
        let reconciliation = &mut self.status.reconciliation_status;
        (reconciliation.state, reconciliation.reconciliation_timestamp) = (Some(phase), Some(self.seen.now));
    }

    fn set_job_state(&mut self, state: JobState) {
        if self.status.job_status.state.replace(state) != Some(state) {
            self.status.job_status.update_time = Some(self.seen.now.to_string());
        }
    }

    /// Records a spec. Its trigger nonces stay as they were, since each is recorded when its snapshot is taken.
    fn record(&mut self, mut spec: Spec, is_first: bool) {
        let before = self.recorded().and_then(|it| it.spec.job.as_ref());
        if let (Some(job), Some(before)) = (&mut spec.job, before) {
            job.savepoint_trigger_nonce = before.savepoint_trigger_nonce;
            job.checkpoint_trigger_nonce = before.checkpoint_trigger_nonce;
        }
        self.status.reconciliation_status.last_reconciled_spec = Some(Recorded { spec, is_first }.write());
    }

    /// Records a spec that changes nothing in the cluster, and so is as stable as the last.
    fn rewrite(&mut self, edit: impl FnOnce(&mut Self)) {
        let was_stable = self.status.is_stable();
        edit(self);
        if was_stable {
            self.mark_stable();
        }
    }

    fn mark_stable(&mut self) {
        let specs = &mut self.status.reconciliation_status;
        specs.last_stable_spec = specs.last_reconciled_spec.clone();
    }

    /// Sets `observedGeneration`, unless the spec is invalid.
    fn accept_generation(&mut self) {
        if self.basis.invalid.is_none() {
            self.status.observed_generation = self.object.metadata.generation;
        }
    }

    fn new_id(&self) -> String {
        format!("{:032x}", self.seen.random)
    }

    /// Ends the reconcile. `status.error` is written only here, so that it does not flap between steps.
    fn wait(&mut self, time: Duration, problem: Option<Problem>) -> Next {
        let problem = self.basis.invalid.clone().or(problem).or(self.problem.take());
        let problem = problem.map(|Problem { reason, message, trace }| Problem {
            reason,
            message: self.basis.redact(&message),
            trace: trace.map(|it| self.basis.redact(&it)),
        });
        let error = problem.as_ref().map(|it| it.to_json(&self.target().conf));
        // Why a job failed can be asked only while its JobManager is there.
        let is_forgotten = error.is_none()
            && self.status.job_is(JobState::Failed)
            && self.job().is_none_or(|job| self.has_restarted(job));
        if error != self.status.error.clone().filter(|it| !it.is_empty()) && !is_forgotten {
            self.notes.extend(problem.map(|it| Note::warning(it.reason, it.message)));
            self.status.error = error;
        }
        Next::Wait(time.max(SHORTEST_INTERVAL))
    }

    fn wait_for_progress(&mut self) -> Next {
        self.wait(self.option(options::PROGRESS_INTERVAL), None)
    }

    fn wait_briefly(&mut self) -> Next {
        self.wait(self.option(options::PROGRESS_INTERVAL).min(SOON), None)
    }

    /// Ends the reconcile with the reason why it is blocked.
    fn hold(&mut self, reason: Reason, message: impl Into<String>) -> Next {
        self.wait(self.option(options::PROGRESS_INTERVAL), Some(Problem::new(reason, message)))
    }

    fn idle(&mut self) -> Next {
        self.wait(self.option(options::RECONCILE_INTERVAL), None)
    }
}
