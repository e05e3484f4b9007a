//! Ending a job so that the next can start from its state.

use super::{Command, Done, LiveObjects, MANUAL, Next, Note, Planner, Problem, stop_method::StopMethod};
use crate::{
    api::{
        Desired, JobState, LAST_STATE, ManagerState, Phase, Reason, Trigger, TriggerType, UpgradeMode,
        is_redeploy,
    },
    config::{
        Availability,
        options::{self, SAVEPOINT_DIR},
        values::millis,
    },
    rest::{Operation, Request},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    Change,
    Rollback,
    Recovery,
    Failure,
    Unhealthy(String),
}

impl Planner<'_> {
    pub(super) fn stop(&mut self, cause: &Cause) -> Next {
        let Some(live) = &self.seen.live else { return Next::ReadLive };
        if *cause == Cause::Change && self.has_snapshot_under_way() {
            return self.wait_for_progress();
        }
        let ended = self.status.job_status.state.filter(|it| it.is_terminal()).unwrap_or(JobState::Finished);
        let discarded = self.live_job().map_or(ended, |_| JobState::Cancelling);
        let (mode, state) = match self.stop_method(cause, live) {
            StopMethod::Wait(until) => {
                let message = format!("the job cannot be stopped with its state until {until}");
                return self.hold(Reason::UpgradePending, message);
            }
            StopMethod::Refuse(why) => {
                let reason =
                    if *cause == Cause::Recovery { Reason::RestoreFailed } else { Reason::UpgradeFailed };
                return self.hold(reason, format!("{why}; {MANUAL}"));
            }
            StopMethod::Savepoint => {
                self.announce(cause);
                return self.begin_savepoint_stop();
            }
            StopMethod::Discard if self.is_redeploying() => {
                // If the redeployment is reverted, an older path must not be mistaken for the job's latest state.
                self.status.job_status.upgrade_savepoint_path = Some(LAST_STATE.into());
                (UpgradeMode::Savepoint, discarded)
            }
            StopMethod::Discard => (UpgradeMode::Stateless, discarded),
            StopMethod::AsRecorded => (self.mode_of_path(), ended),
            StopMethod::Cancel => (UpgradeMode::Savepoint, JobState::Cancelling),
            StopMethod::KeepHaData => (UpgradeMode::LastState, JobState::Suspended),
        };
        self.announce(cause);
        let phase = if self.rolls_back(cause) { Phase::RollingBack } else { Phase::Upgrading };
        self.record_stop(phase, mode, state)
    }

    /// Whether the stable spec starts next: in a rollback, or in a restart after one.
    pub(super) fn rolls_back(&self, cause: &Cause) -> bool {
        *cause == Cause::Rollback || *cause != Cause::Change && self.status.phase() == Phase::RolledBack
    }

    pub(super) fn is_redeploying(&self) -> bool {
        self.recorded().is_some_and(|it| is_redeploy(&it.spec, &self.target().spec))
    }

    /// The running job's own, which its pods are known to reach.
    pub(super) fn savepoint_folder(&self) -> Option<String> {
        self.deployed().conf.text(SAVEPOINT_DIR).or(self.target().conf.text(SAVEPOINT_DIR)).map(String::from)
    }

    /// Without a path, [`stop_method`](Self::stop_method) lets only a job through that has no state to lose.
    fn mode_of_path(&self) -> UpgradeMode {
        self.status.restore_path().map_or(UpgradeMode::Stateless, |_| UpgradeMode::Savepoint)
    }

    fn announce(&mut self, cause: &Cause) {
        self.notes.push(match cause {
            Cause::Change => {
                let mut fields = self.recorded().map(|it| self.diff(it).fields).unwrap_or_default();
                fields.extend(self.target().spec.is_suspended().then(|| "spec.job.state".to_owned()));
                Note::normal(Reason::SpecChanged, format!("changed fields: {}", fields.join(", ")))
            }
            Cause::Rollback => Note::warning(
                Reason::Rollback,
                "the spec did not become stable in time, so the last stable one is restored",
            ),
            Cause::Recovery => {
                Note::warning(Reason::RecoverDeployment, "the deployment is missing, and is being recreated")
            }
            Cause::Failure => {
                Note::warning(Reason::RecoverDeployment, "the job has failed, and is started again")
            }
            Cause::Unhealthy(why) => {
                Note::warning(Reason::RestartUnhealthyJob, format!("the job is restarted, since {why}"))
            }
        });
    }

    /// From here on the old spec does not run, and `mode` says where its state is.
    pub(super) fn record_stop(&mut self, phase: Phase, mode: UpgradeMode, state: JobState) -> Next {
        // HA data without a checkpoint is enough only for a job that has no state, which this tells the next start.
        if mode == UpgradeMode::LastState && !(self.status.has_run() && self.is_stateful()) {
            self.status.job_status.start_time = None;
        }
        if let Some(recorded) = &self.basis.recorded {
            let is_first = recorded.is_first && mode != UpgradeMode::LastState && self.never_began();
            self.record(recorded.spec.with(Desired::Suspended, mode), is_first);
        }
        if self.has_job() {
            self.set_job_state(state);
            self.status.job_status.savepoint_info.trigger = Trigger::default();
            self.status.job_status.checkpoint_info.trigger = Trigger::default();
        } else {
            self.status.job_manager_deployment_status = Some(ManagerState::Deploying);
        }
        self.enter(phase);
        Next::Again
    }

    pub(super) fn begin_savepoint_stop(&mut self) -> Next {
        self.status.job_status.savepoint_info.trigger = self.new_trigger(TriggerType::Upgrade, true);
        self.notes.push(Note::normal(Reason::Suspended, "the job is being stopped with a savepoint"));
        Next::Again
    }

    /// Completes a stop whose trigger id is saved, even if the spec has changed, since it may have been sent.
    pub(super) fn await_savepoint_stop(&mut self) -> Option<Next> {
        let trigger = self.status.job_status.savepoint_info.trigger.clone();
        let id = trigger.id().filter(|_| trigger.trigger_type == Some(TriggerType::Upgrade))?;
        let began = trigger.trigger_timestamp.unwrap_or_default();
        let is_late = self.seen.now.saturating_sub(began)
            > millis(self.deployed().conf.get(options::CHECKPOINT_TIMEOUT));
        let failure = match (self.seen.responses.as_ref().and_then(|it| it.savepoint.clone()), self.job()) {
            (Some(Operation::Done(path)), _) => {
                self.keep_upgrade_savepoint(&path, &trigger);
                self.status.job_status.upgrade_savepoint_path = Some(path);
                return Some(self.record_stop(Phase::Upgrading, UpgradeMode::Savepoint, JobState::Finished));
            }
            (Some(Operation::Failed(cause)), _) => cause,
            (Some(Operation::Unknown), Some(job)) if job.state() == JobState::Running => {
                let drain = self.object.is_deleting() && self.option(options::DRAIN_ON_DELETION);
                let request = Request::Stop {
                    id: id.into(),
                    folder: self.savepoint_folder(),
                    format: trigger.format_type.clone(),
                    drain,
                };
                return Some(Next::Act(Command::Request { job: job.id.clone(), request }));
            }
            (Some(Operation::Unknown), _) if self.is_ending() => return Some(self.wait_briefly()),
            // Flink has forgotten the request, and its statistics have given the savepoint.
            (Some(Operation::Unknown), Some(_))
                if self.status.job_is(JobState::Finished) && self.status.restore_path().is_some() =>
            {
                return Some(self.record_stop(Phase::Upgrading, UpgradeMode::Savepoint, JobState::Finished));
            }
            (Some(Operation::Unknown), _) => "the job is not running any more".to_owned(),
            (None, _) if self.seen.manager.is_none() && !self.is_session_job() => {
                "the JobManager Deployment no longer exists".to_owned()
            }
            _ if is_late => "it did not end within execution.checkpointing.timeout".to_owned(),
            _ => return Some(self.wait_briefly()),
        };
        self.status.job_status.savepoint_info.trigger = Trigger::default();
        let message = format!("the job could not be stopped with a savepoint: {failure}");
        Some(Next::Fail(Problem::new(Reason::SavepointError, message)))
    }

    pub(super) fn cancel(&mut self) -> Option<Next> {
        let job = self.live_job()?;
        let is_requested = job.state() == JobState::Cancelling || self.seen.done == Some(Done::Cancelled);
        Some(if is_requested { self.wait_briefly() } else { Next::Act(Command::CancelJob(job.id.clone())) })
    }

    /// Completes a cancel, and records where the job's state is.
    pub(super) fn await_cancel(&mut self, mode: UpgradeMode, live: &LiveObjects) -> Next {
        let (phase, is_unwanted) =
            (self.status.phase(), mode == UpgradeMode::Stateless || self.is_redeploying());
        let is_late = self.has_lasted(self.option(options::CANCEL_TIMEOUT));
        let can_be_removed =
            !self.is_session_job() && self.deployed().conf.availability() != Availability::External;
        let is_lost =
            self.is_ready() && self.job().is_none() || !self.is_session_job() && self.seen.manager.is_none();
        match self.job().filter(|job| job.state().is_terminal()) {
            Some(job) if is_unwanted => self.record_stop(phase, mode, job.state()),
            Some(job) if self.record_end(job) => self.record_stop(phase, self.mode_of_path(), job.state()),
            Some(_) => self.wait_briefly(),
            None if is_unwanted && (is_lost || is_late && can_be_removed) => {
                self.record_stop(phase, mode, JobState::Canceled)
            }
            None if is_lost && live.has_ha_data() => {
                self.record_stop(phase, UpgradeMode::LastState, JobState::Suspended)
            }
            None if is_lost => {
                self.status.job_status.upgrade_savepoint_path = Some(LAST_STATE.into());
                self.record_stop(phase, mode, JobState::Canceled)
            }
            None if is_late && self.live_job().is_none_or(|job| job.state() == JobState::Cancelling) => {
                self.hold(Reason::UpgradePending, "the job has not ended since it was cancelled")
            }
            None => self.cancel().unwrap_or_else(|| self.wait_briefly()),
        }
    }
}
