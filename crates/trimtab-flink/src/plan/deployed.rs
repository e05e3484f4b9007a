//! A spec that is deployed: what change or fault, if any, calls for a restart.

use super::{Command, Done, Next, Note, Planner, stop::Cause};
use crate::{
    api::{Desired, JobState, ManagerState, Mode, Phase, Reason, Recorded, is_redeploy},
    config::{Availability, options, values::millis},
    diff::Change,
};

impl Planner<'_> {
    pub(super) fn plan_deployed(&mut self, recorded: &Recorded) -> Next {
        let under_way = self.check_failover().or_else(|| self.seal()).or_else(|| self.start_task_managers());
        if let Some(next) =
            under_way.or_else(|| self.await_savepoint_stop()).or_else(|| self.follow_triggers())
        {
            return next;
        }
        let diff = self.diff(recorded);
        let stops = self.target().spec.is_suspended();
        // A change that discards the state need not wait for the final checkpoint's path.
        let is_changed = diff.change > Change::Quiet || stops;
        let discards = is_changed && (self.target().spec.is_stateless() || self.is_redeploying());
        if self.is_ending() && !discards {
            return self.wait_briefly();
        }
        if diff.change == Change::Scale
            && !stops
            && let Some(next) = self.scale(recorded)
        {
            return next;
        }
        if is_changed {
            return self.stop(&Cause::Change);
        }
        self.accept_generation();
        if diff.change == Change::Quiet {
            self.record_in_place(recorded);
            return Next::Again;
        }
        if let Some(cause) = self.fault(recorded) {
            return self.stop(&cause);
        }
        if let Some(next) = self
            .check_crash()
            .or_else(|| self.retire_manager())
            .or_else(|| self.repeat_overrides())
            .or_else(|| self.keep_snapshots(recorded))
        {
            return next;
        }
        let is_up = self.is_ready() && (!self.has_job() || self.status.job_is(JobState::Running));
        if is_up || self.status.job_is_terminal() {
            self.idle()
        } else if self.seen.paused_task_managers.is_some() && self.seen.responses.is_some() {
            self.wait_briefly()
        } else {
            self.wait_for_progress()
        }
    }

    fn record_in_place(&mut self, recorded: &Recorded) {
        let spec = self.target().spec.with(Desired::Running, recorded.spec.upgrade_mode());
        self.rewrite(|this| this.record(spec, recorded.is_first));
    }

    /// `None` if it takes a restart after all.
    fn scale(&mut self, recorded: &Recorded) -> Option<Next> {
        let (old, new) = (self.deployed(), self.target());
        if self.status.phase() != Phase::Deployed || !new.conf.get(options::SCALE_IN_PLACE) {
            return None;
        }
        if new.conf.mode == Mode::Standalone && !self.is_session_job() {
            if self.has_job() && !old.conf.is_set_to("scheduler-mode", "reactive") {
                return None;
            }
            let Some(live) = &self.seen.live else { return Some(Next::ReadLive) };
            let (deployment, replicas) = (live.task_managers.as_ref()?, new.conf.task_managers(&new.spec));
            if deployment.replicas != replicas {
                return Some(Next::Act(Command::Resize { deployment: deployment.child.clone(), replicas }));
            }
        } else {
            let parallelism = new.conf.get(options::OVERRIDES);
            // What a vertex had before its override is not known any more.
            let removes =
                old.conf.get(options::OVERRIDES).keys().any(|vertex| !parallelism.contains_key(vertex));
            if removes || !old.conf.scales_in_place() || self.seen.done == Some(Done::NotRescaled) {
                return None;
            }
            if self.seen.done != Some(Done::Rescaled) {
                return Some(Next::Act(Command::Rescale { job: self.live_job()?.id.clone(), parallelism }));
            }
        }
        self.record_in_place(recorded);
        self.accept_generation();
        self.notes.push(Note::normal(Reason::Scaling, "the job is scaled in place"));
        Some(Next::Again)
    }

    /// Gives a job the parallelism overrides that it may have ignored at its start, without waiting for it to run.
    fn repeat_overrides(&mut self) -> Option<Next> {
        let conf = &self.deployed().conf;
        let (job, parallelism) = (self.live_job()?, conf.get(options::OVERRIDES));
        if self.seen.done == Some(Done::NotRescaled) {
            self.memory.repeated_overrides.clear();
            return None;
        }
        let is_due = conf.may_ignore_overrides()
            && conf.scales_in_place()
            && (conf.mode == Mode::Native || self.is_session_job())
            && job.state() != JobState::Initializing
            && self.memory.repeated_overrides != parallelism;
        is_due.then(|| {
            self.memory.repeated_overrides = parallelism.clone();
            Next::Act(Command::Rescale { job: job.id.clone(), parallelism })
        })
    }

    fn fault(&mut self, recorded: &Recorded) -> Option<Cause> {
        let (conf, is_stateless) = (&self.target().conf, self.target().spec.is_stateless());
        let is_gone = if self.is_session_job() {
            is_stateless && self.is_ready() && self.job().is_none()
        } else {
            self.status.manager_is(ManagerState::Missing) && conf.get(options::RECOVERY)
        };
        if self.status.phase() == Phase::RollingBack || self.should_roll_back(recorded) {
            Some(Cause::Rollback)
        } else if is_gone && !self.status.job_is_terminal() {
            Some(Cause::Recovery)
        } else if self.status.job_is(JobState::Failed)
            && (conf.get(options::RESTART_FAILED) || is_stateless && self.failed_on_seal())
        {
            Some(Cause::Failure)
        } else {
            self.check_health().map(Cause::Unhealthy)
        }
    }

    fn should_roll_back(&self, recorded: &Recorded) -> bool {
        let (conf, Some(stable)) = (&self.target().conf, &self.basis.stable) else { return false };
        conf.get(options::ROLLBACK)
            && self.status.phase() == Phase::Deployed
            && !self.status.is_stable()
            && self.has_lasted(conf.get(options::READINESS_TIMEOUT))
            && !stable.spec.is_suspended()
            && stable.spec.flink_version == recorded.spec.flink_version
            && !is_redeploy(&stable.spec, &recorded.spec)
            && !self.is_session_job()
            && self.deployed().conf.availability() != Availability::External
    }

    /// Removes the JobManager of a job that ended long ago, or whose removal has begun. Its restore point is in the status.
    pub(super) fn retire_manager(&mut self) -> Option<Next> {
        let ended = self.status.job_status.update_time.as_ref()?.parse::<i64>().ok()?;
        let is_due = self.seen.now.saturating_sub(ended) >= millis(self.option(options::SHUTDOWN_TTL))
            || self.seen.manager.as_ref().is_some_and(|it| it.replicas == 0);
        let remains = self.seen.manager.is_some() || self.seen.has_task_managers;
        if is_due && remains && self.status.job_is_terminal() { self.tear_down(false) } else { None }
    }
}
