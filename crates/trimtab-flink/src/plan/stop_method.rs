//! How a job is to be stopped, so that the next can start from its newest state.

use super::{LiveObjects, NO_SNAPSHOT, Planner, stop::Cause};
use crate::{
    api::{JobState, LAST_STATE, UpgradeMode},
    config::{Availability, options, values::millis},
    rest::{CheckpointPolicy, Checkpoints},
};

#[derive(Debug, PartialEq, Eq)]
pub enum StopMethod {
    /// Its state is not wanted.
    Discard,
    /// It has ended, or never began, and the status has its restore point.
    AsRecorded,
    Savepoint,
    /// Cancel it, and start from its newest checkpoint.
    Cancel,
    /// Remove the cluster, and start from its HA data.
    KeepHaData,
    Wait(&'static str),
    Refuse(&'static str),
}

impl Planner<'_> {
    /// The first row that matches decides.
    pub(super) fn stop_method(&self, cause: &Cause, live: &LiveObjects) -> StopMethod {
        let (new, old, status) = (self.target(), self.deployed(), &self.status);
        let mode = new.spec.upgrade_mode();
        let responds = !matches!(cause, Cause::Unhealthy(_));
        let is_running = responds && self.live_job().is_some() && status.job_is(JobState::Running);
        let can_save = is_running && self.savepoint_folder().is_some();
        let can_cancel = responds && self.can_cancel();
        let has_ha_data = !self.is_session_job() && live.has_ha_data();
        let changes_version = old.conf.version != new.conf.version;
        // Another version of Flink may not read the HA data.
        let can_use_ha_data =
            has_ha_data && !changes_version && self.next_reads_ha_data(self.rolls_back(cause));
        let is_down = !self.is_session_job() && status.manager_is_down();

        if !self.has_job() || mode == UpgradeMode::Stateless || self.is_redeploying() {
            let is_clean = !self.has_job()
                || self.live_job().is_some()
                || status.job_is_terminal()
                || self.never_began();
            return if is_clean || self.is_session_job() || old.conf.availability() != Availability::External {
                StopMethod::Discard
            } else {
                StopMethod::Wait(
                    "it can be cancelled, since its HA data is in ZooKeeper, where the operator cannot delete it",
                )
            };
        }
        if status.job_is_terminal() && (status.job_is(JobState::Canceled) || self.is_ready() || !has_ha_data)
        {
            return match status.restore_path() {
                // Flink leaves the HA data alone if the job fails before it is submitted, as when its main method throws.
                Some(LAST_STATE)
                    if status.job_is(JobState::Failed)
                        && can_use_ha_data
                        && live.has_ha_checkpoint()
                        && !self.failed_on_seal() =>
                {
                    StopMethod::KeepHaData
                }
                Some(LAST_STATE) => StopMethod::Refuse("the job has ended, and no checkpoint of it is known"),
                None if self.status.has_run() && self.is_stateful() => StopMethod::Refuse(NO_SNAPSHOT),
                _ => StopMethod::AsRecorded,
            };
        }
        if status.job_is(JobState::Cancelling) {
            return StopMethod::Wait("it has been cancelled");
        }
        let unsaved = self.unsaved_state(live);
        if can_save && (mode == UpgradeMode::Savepoint || changes_version || unsaved.is_some()) {
            return StopMethod::Savepoint;
        }
        if let Some(stop_method) = unsaved.filter(|_| self.live_job().is_some() || can_use_ha_data) {
            return stop_method;
        }
        let may_fall_back =
            new.conf.get(options::LAST_STATE_FALLBACK) || changes_version || *cause != Cause::Change;
        if mode == UpgradeMode::LastState || may_fall_back {
            if let Some(is_coming) = self.lacks_recent_checkpoint().filter(|_| can_save) {
                return if is_coming {
                    StopMethod::Wait("its pending checkpoint is complete")
                } else {
                    StopMethod::Savepoint
                };
            }
            if can_cancel && (!can_use_ha_data || new.conf.get(options::CANCEL_FOR_LAST_STATE)) {
                return StopMethod::Cancel;
            }
            if can_use_ha_data {
                return StopMethod::KeepHaData;
            }
            if can_save {
                return StopMethod::Savepoint;
            }
        }
        let recorded_mode = self.recorded().map(|it| it.spec.upgrade_mode());
        let is_missing = self.is_ready() && self.job().is_none();
        if (self.never_began() || is_missing && self.was_not_restored())
            && recorded_mode != Some(UpgradeMode::LastState)
            && !live.has_ha_checkpoint()
        {
            return StopMethod::AsRecorded;
        }
        if old.conf.availability() == Availability::External && is_down {
            StopMethod::Refuse(
                "the JobManager is down, and its HA data is in ZooKeeper, which the operator cannot read",
            )
        } else if is_down && !has_ha_data {
            StopMethod::Refuse("the JobManager is down, and there is no HA data to restore from")
        } else if is_missing && (self.is_session_job() || status.job_status.start_time.is_some()) {
            StopMethod::Refuse("Job Not Found")
        } else if is_running && self.savepoint_folder().is_none() {
            StopMethod::Wait(
                "execution.checkpointing.savepoint-dir is set, since a cancel would not leave its checkpoint",
            )
        } else if responds {
            StopMethod::Wait("it is running")
        } else {
            StopMethod::Wait("it has HA data, which the restart of an unhealthy job needs")
        }
    }

    /// Whether it is certain that the job of this deployment has not run.
    pub(super) fn never_began(&self) -> bool {
        let is_unseen = self.status.job_status.start_time.is_none() || !self.status.has_run();
        is_unseen && self.seen.manager.as_ref().is_some_and(|it| !it.was_available)
    }

    /// Whether an unlisted application failed to restore, after which an HA JobManager no longer lists the job.
    fn was_not_restored(&self) -> bool {
        !self.is_session_job()
            && !self.status.has_run()
            && !self.has_checkpointed()
            && self.status.restore_path().is_some_and(|path| path != LAST_STATE)
    }

    /// Whether a cancel is known to leave the newest checkpoint behind, and to tell where.
    fn can_cancel(&self) -> bool {
        let newest = self.checkpoints().and_then(Checkpoints::newest);
        self.live_job().is_some_and(|job| !self.has_restarted(job))
            && (!self.is_stateful() || self.policy().is_some_and(CheckpointPolicy::retains_on_cancellation))
            && newest.is_none_or(|it| it.path().is_some())
    }

    /// What a stop without a savepoint must wait for, if the job has state that no checkpoint holds.
    fn unsaved_state(&self, live: &LiveObjects) -> Option<StopMethod> {
        let latest = self.checkpoints().map(|it| &it.latest);
        let has_completed = self.has_checkpointed() || latest.is_some_and(|it| it.completed.is_some());
        let has_snapshot = self.status.restore_path().is_some()
            || live.has_ha_checkpoint()
            || latest.is_some_and(|it| it.completed.is_some() || it.restored.is_some());
        let may_run =
            self.status.job_is(JobState::Running) || self.is_unresponsive() && self.status.has_run();
        Some(match self.policy().map(CheckpointPolicy::is_periodic) {
            _ if !self.is_stateful() => return None,
            Some(false) if may_run => StopMethod::Wait(
                "execution.checkpointing.savepoint-dir is set, since it takes no checkpoints",
            ),
            None if may_run && !has_completed => {
                StopMethod::Wait("Flink reports whether checkpointing is enabled")
            }
            _ if has_snapshot || !self.status.has_run() => return None,
            _ if self.live_job().is_some() => StopMethod::Wait(
                "it has completed a checkpoint; to start it empty, set upgradeMode to stateless",
            ),
            _ => StopMethod::Refuse(NO_SNAPSHOT),
        })
    }

    /// If the newest checkpoint is too old, whether a recent one is under way.
    fn lacks_recent_checkpoint(&self) -> Option<bool> {
        let oldest = self.seen.now - millis(self.option(options::MAX_CHECKPOINT_AGE)?);
        let checkpoints = self.seen.responses.as_ref()?.checkpoints.as_ref();
        let newest = checkpoints
            .and_then(|it| it.latest.completed.as_ref())
            .map_or(self.job()?.started, |it| it.trigger_timestamp);
        let mut pending =
            checkpoints.iter().flat_map(|it| &it.history).filter(|it| it.status == "IN_PROGRESS");
        (newest < oldest).then(|| pending.any(|it| it.trigger_timestamp >= oldest))
    }
}
