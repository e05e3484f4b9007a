//! A spec that is stopped, or new: leaving it suspended, or starting the next from the recorded state.

use super::{Command, Done, LiveObjects, MANUAL, NO_SNAPSHOT, Next, Note, Planner};
use crate::{
    api::{
        Desired, JobState, LAST_STATE, ManagerState, Mode, Phase, Reason, Recorded, SnapshotRecord,
        TriggerType, UpgradeMode,
    },
    config::{effective::Start, options::JOB_ID},
    diff::Change,
};

/// Makes the next JobManager run the job's main method in place of the stored graph. The checkpoints stay.
pub fn drop_job_graph(live: &LiveObjects) -> Option<Command> {
    let is_graph =
        |key: &&String| ["jobGraph-", "executionPlan-", "application-"].iter().any(|it| key.starts_with(it));
    live.ha.iter().find_map(|ha| {
        let keys: Vec<_> = ha.keys.iter().filter(is_graph).cloned().collect();
        (!keys.is_empty()).then(|| Command::DropKeys { map: ha.map.clone(), keys })
    })
}

impl Planner<'_> {
    pub(super) fn plan_stopped(&mut self) -> Next {
        let (recorded, suspends) = (self.recorded(), self.target().spec.is_suspended());
        match recorded {
            None if suspends => {
                self.accept_generation();
                return self.idle();
            }
            Some(recorded)
                if suspends && !self.is_in_transit() && !self.status.job_is(JobState::Cancelling) =>
            {
                return self.stay_suspended(recorded);
            }
            Some(_) if !suspends && !self.is_in_transit() => {
                self.notes.push(Note::normal(Reason::SpecChanged, "the job is resumed"));
                self.enter(Phase::Upgrading);
                return Next::Again;
            }
            _ => {}
        }
        let Some(live) = &self.seen.live else { return Next::ReadLive };
        if let Some(recorded) = recorded {
            if self.status.job_is(JobState::Cancelling) {
                return self.await_cancel(recorded.spec.upgrade_mode(), live);
            }
            if let Some(next) = self.adopt(recorded) {
                return next;
            }
            if suspends {
                return self.suspend(recorded);
            }
            if self.status.phase() == Phase::RollingBack && self.has_changed(recorded) {
                self.status.reconciliation_status.state = Some(Phase::Upgrading);
            }
        }
        self.start(live)
    }

    fn has_changed(&self, recorded: &Recorded) -> bool {
        self.target().spec.is_suspended() || self.diff(recorded).change > Change::Quiet
    }

    /// Whether the intent to start is saved, and so the start may have happened.
    fn is_starting(&self) -> bool {
        let marked = if self.has_job() {
            self.status.job_is(JobState::Reconciling)
        } else {
            self.status.manager_is(ManagerState::Missing)
        };
        marked && self.basis.recorded.is_some()
    }

    /// Finishes a start that has happened, in this process or another.
    fn adopt(&mut self, recorded: &Recorded) -> Option<Next> {
        let is_launched = self.seen.done == Some(Done::Launched);
        if self.is_session_job() {
            (self.is_starting() && (is_launched || self.job().is_some())).then_some(())?;
        } else {
            let manager = self.seen.manager.as_ref().filter(|it| !it.child.is_deleting && it.replicas > 0)?;
            // A restart keeps the generation, so also require our saved intent, or a Deployment newer than the status.
            let saved = self.status.reconciliation_status.reconciliation_timestamp;
            let is_newer = saved.is_some_and(|it| manager.created > it);
            (manager.generation == self.status.observed_generation && (self.is_starting() || is_newer))
                .then_some(())?;
            // If the spec has changed again, as after a rejected child, the cluster is replaced anyway.
            if !is_launched && !self.has_changed(recorded) {
                return Some(self.launch());
            }
            self.status.job_manager_deployment_status = Some(ManagerState::Deploying);
        }
        self.record(recorded.spec.with(Desired::Running, recorded.spec.upgrade_mode()), recorded.is_first);
        let rolls_back = self.status.phase() == Phase::RollingBack;
        self.enter(if rolls_back { Phase::RolledBack } else { Phase::Deployed });
        *self.memory = super::Memory { last_exception: Some(0), ..super::Memory::default() };
        Some(Next::Again)
    }

    /// Where the next job's state comes from, unless it is to have none.
    fn restore_point(&self) -> (UpgradeMode, Option<String>) {
        let initial = self.target().spec.initial_path().map(String::from);
        match &self.basis.recorded {
            Some(recorded) if !recorded.is_first && !self.is_redeploying() => {
                (recorded.spec.upgrade_mode(), self.status.restore_path().map(String::from))
            }
            _ => (initial.as_ref().map_or(UpgradeMode::Stateless, |_| UpgradeMode::Savepoint), initial),
        }
    }

    fn suspend(&mut self, recorded: &Recorded) -> Next {
        let mode = recorded.spec.upgrade_mode();
        // The JobManager of an ended job stays for a while, to be asked about it. Idle TaskManagers would not go.
        let manager_stays = mode == UpgradeMode::Savepoint
            && self.deployed().conf.mode == Mode::Native
            && self.job().is_some()
            && self.live_job().is_none();
        if let Some(next) =
            if manager_stays { self.seal() } else { self.tear_down(mode != UpgradeMode::LastState) }
        {
            return next;
        }
        if self.is_starting() {
            self.set_job_state(JobState::Suspended);
        }
        self.record_suspended(recorded);
        self.enter(Phase::Deployed);
        self.status.task_manager = None;
        self.notes.push(Note::normal(Reason::Suspended, "the job is suspended"));
        Next::Again
    }

    fn record_suspended(&mut self, recorded: &Recorded) {
        let (mode, path) = self.restore_point();
        let job = &mut self.status.job_status;
        // A Java operator before 1.10 would resume it from here, or else empty.
        if job.savepoint_info.last_savepoint.as_ref().and_then(|it| it.location.as_ref()) != path.as_ref() {
            job.savepoint_info.last_savepoint = path.clone().map(|path| SnapshotRecord {
                time_stamp: Some(self.seen.now),
                location: Some(path),
                trigger_type: Some(TriggerType::Upgrade),
                ..SnapshotRecord::default()
            });
        }
        job.upgrade_savepoint_path = path;
        self.record(self.target().spec.with(Desired::Suspended, mode), recorded.is_first);
        self.mark_stable();
        self.accept_generation();
    }

    fn stay_suspended(&mut self, recorded: &Recorded) -> Next {
        self.accept_generation();
        if self.diff(recorded).change != Change::None {
            self.record_suspended(recorded);
        }
        // Without HA, a JobManager that restarted before it was sealed runs its job again.
        let runs_again =
            self.live_job().is_some() || self.seen.manager.as_ref().is_some_and(|it| it.replicas == 0);
        let removal = if runs_again { self.tear_down(false) } else { self.retire_manager() };
        removal.or_else(|| self.seal()).unwrap_or_else(|| self.idle())
    }

    fn start(&mut self, live: &LiveObjects) -> Next {
        let (target, recorded) = (self.target(), self.recorded());
        let rolls_back = self.status.phase() == Phase::RollingBack && self.basis.stable.is_some();
        // A rollback keeps the recorded spec, so it takes in a quiet change only once the job runs again.
        let tolerated = if rolls_back { Change::Quiet } else { Change::None };
        // A saved intent already accounts for a savepoint redeployment, even of a stateless job.
        let is_unchanged = recorded.is_some_and(|it| self.diff(it).change <= tolerated);
        let is_intended = self.is_starting() && is_unchanged;
        let is_initial = recorded.is_none_or(|it| it.is_first) || self.is_redeploying();
        let (mode, mut path) = match self.restore_point() {
            (UpgradeMode::Stateless, _) => (UpgradeMode::Stateless, None),
            (kept, _)
                if target.spec.is_stateless()
                    && !is_initial
                    && (!is_intended || kept == UpgradeMode::LastState) =>
            {
                (UpgradeMode::Stateless, None)
            }
            restore => restore,
        };
        let is_intended = is_intended && recorded.is_some_and(|it| it.spec.upgrade_mode() == mode);
        if let Some(why) = recorded.is_none().then(|| self.lost_status(live)).flatten() {
            return self.hold(Reason::RestoreFailed, why);
        }
        let refusal = match (mode, path.as_deref()) {
            (UpgradeMode::Savepoint, None | Some(LAST_STATE)) => {
                // What is left of the cluster may be running the job from old state.
                if let Some(next) = self.tear_down(false) {
                    return next;
                }
                Some("the job's last snapshot is not known")
            }
            (UpgradeMode::LastState, _) if !live.has_ha_data() => {
                Some("the HA data that held the job's state is gone")
            }
            (UpgradeMode::LastState, None)
                if !live.has_ha_checkpoint() && self.status.job_status.start_time.is_some() =>
            {
                Some(NO_SNAPSHOT)
            }
            (UpgradeMode::LastState, _) if !self.next_reads_ha_data(rolls_back) => {
                let why =
                    "the job's state is in its HA data, so it must start with Kubernetes high availability";
                return self.hold(Reason::RestoreFailed, why);
            }
            _ => None,
        };
        if let Some(why) = refusal {
            return self.hold(Reason::RestoreFailed, format!("{why}; {MANUAL}"));
        }
        if let Some(next) = self.tear_down(self.has_job() && mode != UpgradeMode::LastState) {
            return next;
        }
        if mode == UpgradeMode::LastState {
            // With its old job graph there, Flink would recover the old job and ignore the new spec.
            if let Some(command) = drop_job_graph(live) {
                return Next::Act(command);
            }
            path = live.has_ha_checkpoint().then(|| LAST_STATE.to_owned()).or(path);
        }
        if is_intended
            && (!self.has_job()
                || self.status.job_status.job_id.is_some() && path.as_deref() == self.status.restore_path())
        {
            return self.launch();
        }
        let spec = recorded.filter(|_| rolls_back).map_or(&target.spec, |it| &it.spec);
        self.record(spec.with(Desired::Suspended, mode), recorded.is_none_or(|it| it.is_first));
        self.record_start(mode, path);
        self.enter(if rolls_back { Phase::RollingBack } else { Phase::Upgrading });
        Next::Again
    }

    fn record_start(&mut self, mode: UpgradeMode, path: Option<String>) {
        self.accept_generation();
        if !self.is_session_job() {
            self.status.job_manager_deployment_status = Some(ManagerState::Missing);
            self.status.cluster_info = None;
        }
        let from = match (mode, &path) {
            (UpgradeMode::LastState, _) => " from its HA data".to_owned(),
            (_, Some(path)) => format!(" from {path}"),
            (_, None) => String::new(),
        };
        self.notes.push(Note::normal(Reason::Submit, format!("starting the deployment{from}")));
        if !self.has_job() {
            return;
        }
        // HA data is keyed by the job's id, and a retried submission must reuse its id to be idempotent.
        let keeps_id = mode == UpgradeMode::LastState || self.is_session_job() && self.is_starting();
        let kept = self.status.job_status.job_id.clone().filter(|_| keeps_id);
        let fixed =
            self.target().conf.text(JOB_ID).filter(|_| !self.is_session_job()).map(str::to_ascii_lowercase);
        self.status.job_status.job_id = Some(kept.or(fixed).unwrap_or_else(|| self.new_job_id()));
        if path.is_none() {
            self.status.job_status.savepoint_info.last_savepoint = None;
        }
        (self.status.job_status.upgrade_savepoint_path, self.status.job_status.start_time) = (path, None);
        self.set_job_state(JobState::Reconciling);
    }

    fn launch(&self) -> Next {
        let has_state = self.recorded().is_some_and(|it| !it.spec.is_stateless());
        let stable = self.status.phase() == Phase::RollingBack;
        let conf = &self.basis.stable.as_ref().filter(|_| stable).unwrap_or(self.deployed()).conf;
        let start = Start {
            job_id: self.status.job_status.job_id.clone(),
            path: self.status.restore_path().filter(|_| has_state).map(String::from),
            unique: self.seen.random,
            pauses_task_managers: self.has_job() && conf.keeps_state(&self.target().spec) && !conf.has_ha(),
        };
        Next::Act(Command::Launch { stable, start })
    }
}
