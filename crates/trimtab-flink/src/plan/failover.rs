//! Prevents a restarted JobManager from rerunning a stateful job from its original restore point.
//!
//! With HA and checkpoints, Flink goes on from the newest one. Without either it would begin again from the same restore
//! path. So once the job has begun, such a cluster is *sealed*: its ConfigMap gets a value at which the job's main method
//! fails, and its HA data loses the job's graph. For a session job only the graph goes. A job that is run again
//! nevertheless shows by its new start time, and is removed.
//!
//! A standalone cluster has no HA by default. Its TaskManagers start only after the seal, so that its job cannot gather
//! state while the operator is down, and then lose it.

use itertools::Itertools;

use super::{
    Command, ConfFile, LiveObjects, MANUAL, Next, Note, Planner, start::drop_job_graph, stop::Cause,
};
use crate::{
    api::{JobState, LAST_STATE, ManagerState, Phase, Reason, UpgradeMode},
    config::{Availability, file, options::CHECKPOINT_DIR},
    rest::{CheckpointPolicy, JobSummary},
};

/// Only a job's main method parses this key, so TaskManagers still start. An invalid restore path would not do, since a
/// standalone JobManager's arguments override that.
const SEAL_KEY: &str = "pipeline.max-parallelism:";
const SEAL: &str = "no-restart-without-high-availability";

fn sealed(file: &ConfFile) -> ConfFile {
    let seal = format!("{SEAL_KEY} {SEAL}\n");
    let text = file.text.lines().filter(|line| !line.starts_with(SEAL_KEY)).chain([&*seal]).join("\n");
    ConfFile { text, ..file.clone() }
}

fn is_sealed(live: &LiveObjects) -> bool {
    live.conf_file.as_ref().is_some_and(|it| it.text.contains(SEAL))
}

impl Planner<'_> {
    /// Whether a new JobManager has restarted the job since its start time was saved.
    pub(super) fn has_restarted(&self, job: &JobSummary) -> bool {
        let saved = self.status.job_status.start_time.as_ref().and_then(|it| it.parse::<i64>().ok());
        // The Java operator keeps the start time of the deployment before, until it sees the new job.
        let is_of_this_cluster = |saved| self.seen.manager.as_ref().is_none_or(|it| saved >= it.created);
        self.is_stateful() && saved.is_some_and(|saved| saved != job.started && is_of_this_cluster(saved))
    }

    /// Whether the cluster runs with HA. Its recorded spec does not tell, since defaults may have changed since its start.
    fn runs_with_ha(&self, live: &LiveObjects) -> bool {
        let read = live.conf_file.as_ref().and_then(|it| file::read(it.name, &it.text).ok());
        live.has_ha_data()
            || read.map_or_else(
                || self.deployed().conf.availability() == Availability::External,
                |conf| conf.has_ha(),
            )
    }

    /// Whether a new JobManager would go on from the job's newest state. `None` if Flink has not reported it.
    fn survives_failover(&self, live: &LiveObjects) -> Option<bool> {
        if self.is_session_job() || self.runs_with_ha(live) {
            self.policy().map(CheckpointPolicy::is_periodic)
        } else {
            Some(false)
        }
    }

    pub(super) fn seal(&mut self) -> Option<Next> {
        let has_begun =
            |job: &&JobSummary| !matches!(job.state(), JobState::Initializing | JobState::Created);
        let job = self.job().filter(|job| has_begun(job) || self.seen.paused_task_managers.is_some())?;
        if self.memory.is_protected || !self.is_stateful() {
            return None;
        }
        let Some(live) = &self.seen.live else { return Some(Next::ReadLive) };
        // The job result store keeps a job that has ended from being run again.
        let is_safe = job.state().is_terminal() && self.runs_with_ha(live) || self.survives_failover(live)?;
        let command = match &live.conf_file {
            _ if is_safe => None,
            Some(file) if !file.text.contains(SEAL) => Some(Command::Rewrite(sealed(file))),
            _ => drop_job_graph(live),
        };
        self.memory.is_protected = command.is_none();
        command.map(Next::Act)
    }

    /// Call it once [`seal`](Self::seal) has nothing to do.
    pub(super) fn start_task_managers(&self) -> Option<Next> {
        let deployment = self.seen.paused_task_managers.clone()?;
        let may_run = self.live_job().is_some() && self.memory.is_protected || !self.is_stateful();
        may_run.then_some(Next::Act(Command::Unpause(deployment)))
    }

    /// Whether the job failed because a new JobManager read the sealed configuration.
    pub(super) fn failed_on_seal(&self) -> bool {
        self.seen.responses.as_ref().and_then(|it| it.failure.as_ref()).is_some_and(|it| it.contains(SEAL))
    }

    /// Detects the seal where a failing main method ends the JobManager, as in clusters of older Java operators.
    pub(super) fn check_crash(&mut self) -> Option<Next> {
        let status = &self.status;
        if !(self.has_job() && status.manager_is(ManagerState::Error) && status.has_run())
            || status.job_is_terminal()
        {
            return None;
        }
        let Some(live) = &self.seen.live else { return Some(Next::ReadLive) };
        is_sealed(live).then_some(())?;
        Some(if self.is_stateful() {
            self.hold(Reason::RestoreFailed, self.explain_restart())
        } else {
            self.stop(&Cause::Failure)
        })
    }

    pub(super) fn explain_restart(&self) -> String {
        let folder = self.deployed().conf.text(CHECKPOINT_DIR).unwrap_or_default().trim_end_matches('/');
        format!(
            "the JobManager restarted without high availability or checkpoints, and the job is not run from old state; \
            look for its newest checkpoint in {folder}/{}; {MANUAL}",
            self.status.job_status.job_id.as_deref().unwrap_or_default()
        )
    }

    /// Accepts a job that a new JobManager has recovered, and removes one that it has run again.
    pub(super) fn check_failover(&mut self) -> Option<Next> {
        let job = self.live_job().filter(|job| self.has_restarted(job))?;
        if self.status.job_is_terminal() {
            return self.tear_down(false);
        }
        let Some(live) = &self.seen.live else { return Some(Next::ReadLive) };
        let survives = self.survives_failover(live)?;
        if !survives && (self.object.status.has_run() || is_sealed(live)) {
            self.notes.push(Note::warning(Reason::RestoreFailed, self.explain_restart()));
            self.status.job_status.upgrade_savepoint_path = Some(LAST_STATE.into());
            return Some(self.record_stop(Phase::Upgrading, UpgradeMode::Savepoint, JobState::Suspended));
        }
        // Until the job runs, its statistics may lack the checkpoint that it is being restored from.
        if !survives || job.state() == JobState::Running {
            self.status.job_status.start_time = Some(job.started.to_string());
        }
        None
    }
}
