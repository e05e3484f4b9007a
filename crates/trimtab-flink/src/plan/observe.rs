//! Bringing the status up to date with what was seen. Nothing is decided here.

use super::{Note, Planner, Problem, Responses};
use crate::{
    api::{JobState, LAST_STATE, ManagerState, Phase, Reason, TaskManagers, TriggerType, json_name},
    config::{options, values::millis},
    rest::{Checkpoints, JobSummary, Latest, root_cause, root_cause_with_frames},
};

/// On top of the time for which Flink caches its statistics.
const CACHE_MARGIN: i64 = 200;

impl Planner<'_> {
    pub(super) fn observe(&mut self) {
        // Mid-upgrade the status records our progress, and must not be overwritten.
        if self.basis.recorded.is_none() || self.is_stopped() && self.is_in_transit() {
            return;
        }
        if !self.is_session_job() {
            self.observe_manager();
        }
        if self.is_stopped() {
            return;
        }
        if let Some(responses) = self.seen.responses.as_ref().filter(|_| !self.is_session_job()) {
            self.observe_cluster(responses);
        }
        if self.has_job() {
            self.observe_job();
        }
        let is_stopping =
            self.status.job_status.savepoint_info.trigger.trigger_type == Some(TriggerType::Upgrade);
        let works = if self.has_job() {
            self.job().is_some()
                && (self.status.job_is(JobState::Running)
                    || self.status.job_is(JobState::Finished) && !is_stopping)
        } else {
            self.status.manager_is(ManagerState::Ready)
        };
        if works && self.status.phase() == Phase::Deployed {
            self.mark_stable();
        }
    }

    /// Whether Flink answers, and has had time to recover its jobs.
    pub(super) fn is_ready(&self) -> bool {
        self.seen.responses.is_some()
            && self.basis.session.unwrap_or(self.status.manager_is(ManagerState::Ready))
    }

    fn observe_manager(&mut self) {
        let (now, manager) = (self.seen.now, self.seen.manager.as_ref().filter(|it| !it.child.is_deleting));
        let since = self.memory.answering_since.take().unwrap_or(now);
        let state = match manager {
            None => ManagerState::Missing,
            Some(_) if self.seen.responses.is_some() => {
                self.memory.answering_since = Some(since);
                let has_settled = now - since >= millis(self.option(options::REST_READY_DELAY));
                if has_settled || self.status.manager_is(ManagerState::Ready) {
                    ManagerState::Ready
                } else {
                    ManagerState::DeployedNotReady
                }
            }
            Some(manager) => {
                let cause = manager.problem.as_ref().map(|it| format!("the JobManager cannot run: {it}"));
                self.problem = cause.map(|it| Problem::new(Reason::Error, it));
                if self.problem.is_some() { ManagerState::Error } else { ManagerState::Deploying }
            }
        };
        self.status.job_manager_deployment_status = Some(state);
    }

    fn observe_cluster(&mut self, responses: &Responses) {
        let conf = &self.deployed().conf;
        let info = self.status.cluster_info.get_or_insert_default();
        if let Some(about) = &responses.about {
            info.insert("flink-version".into(), about.version.clone());
            info.insert("flink-revision".into(), about.revision.clone());
        }
        if let Some(count) = responses.task_managers {
            let (cpu, memory) = conf.size(count);
            info.insert("total-cpu".into(), format!("{cpu:?}"));
            info.insert("total-memory".into(), memory.to_string());
            let label_selector = Some(format!("component=taskmanager,app={}", conf.cluster));
            self.status.task_manager = Some(TaskManagers { label_selector, replicas: Some(count.into()) });
        }
        if let Some(newest) = responses.checkpoints.as_ref().and_then(|it| it.latest.completed.as_ref()) {
            info.insert("state-size".into(), newest.state_size.to_string());
        }
    }

    fn observe_job(&mut self) {
        let before = self.status.job_status.state;
        match self.job() {
            Some(job) => self.record_job(job),
            // Flink forgets a job some time after its end.
            None if self.status.job_is_terminal() => {}
            None => {
                self.set_job_state(JobState::Reconciling);
                let was_submitted = self.status.job_status.start_time.is_some()
                    || self.seen.manager.as_ref().is_some_and(|it| it.restarts > 0);
                if self.is_ready() && (self.is_session_job() || was_submitted) {
                    let message = if self.is_session_job() || self.status.has_run() {
                        "Job Not Found"
                    } else {
                        "Job Not Found: it ended before it ran, as when its state cannot be restored; \
                        the cause is in the log of the JobManager's previous container"
                    };
                    self.problem = Some(Problem::new(Reason::Missing, message));
                }
            }
        }
        if let Some(state) = self.status.job_status.state.filter(|state| before != Some(*state)) {
            let before = before.map_or_else(|| "nothing".to_owned(), json_name);
            let message = format!("the job went from {before} to {}", json_name(state));
            self.notes.push(Note::normal(Reason::JobStatusChanged, message));
        }
    }

    fn record_job(&mut self, job: &JobSummary) {
        let has_restarted = self.has_restarted(job);
        // Whatever a new JobManager makes of a job that had ended, its restore point stays.
        if has_restarted && self.status.job_is_terminal() {
            return;
        }
        let status = &mut self.status.job_status;
        (status.job_id, status.job_name) = (Some(job.id.clone()), Some(job.name.clone()));
        if !has_restarted {
            status.start_time = Some(job.started.to_string());
        }
        if !job.state().is_terminal() {
            self.memory.ended_since = None;
            self.set_job_state(job.state());
        }
        let Some(responses) = &self.seen.responses else { return };
        // The Java operator saves an end even if it found no snapshot, and keeps the path that the job began with.
        let is_inherited = self.status.job_is_terminal() && self.memory.ended_since.is_none();
        if let Some(checkpoints) = responses.checkpoints.as_ref().filter(|_| is_inherited) {
            self.memory.ended_since = Some(self.seen.now);
            let is_stale =
                self.is_stateful() && self.status.has_run() && self.status.restore_path().is_some();
            self.take_newest(job, checkpoints, is_stale);
        }
        if !self.status.job_is(job.state()) && !self.record_end(job) && responses.checkpoints.is_none() {
            self.set_job_state(JobState::Reconciling);
            let message = "the job has ended, but Flink does not report its checkpoints";
            self.problem = Some(Problem::new(Reason::Error, message));
        }
        if let Some(failure) = &responses.failure {
            self.problem = Some(if self.failed_on_seal() {
                Problem::new(Reason::RestoreFailed, self.explain_restart())
            } else {
                Problem {
                    trace: Some(failure.clone()),
                    ..Problem::new(Reason::JobException, root_cause(failure))
                }
            });
        }
        // After an operator restart, earlier exceptions are not reported again.
        let newest = responses.exceptions.iter().map(|it| it.timestamp).max().unwrap_or_default();
        let reported = self.memory.last_exception.unwrap_or(newest);
        self.memory.last_exception = Some(newest.max(reported));
        let unreported = responses.exceptions.iter().filter(|it| it.timestamp > reported);
        let limit = self.option(options::EXCEPTION_EVENTS) as usize;
        let lines = self.option(options::EXCEPTION_LINES) as usize;
        let causes = unreported.take(limit).map(|it| root_cause_with_frames(&it.stacktrace, lines));
        self.notes.extend(causes.map(|it| Note::warning(Reason::JobException, it)));
    }

    /// Records a job's end and its newest snapshot, once Flink's cached statistics cannot name a discarded checkpoint.
    pub(super) fn record_end(&mut self, job: &JobSummary) -> bool {
        let conf = &self.deployed().conf;
        let cached_for =
            millis(conf.get(options::STATISTICS_CACHE).unwrap_or(conf.get(options::WEB_REFRESH)));
        let waited = self.seen.now - *self.memory.ended_since.get_or_insert(self.seen.now);
        let is_fresh = cached_for == 0 || waited >= cached_for + CACHE_MARGIN;
        let Some(checkpoints) = self.checkpoints().filter(|_| is_fresh) else { return false };
        // Statistics begin empty with each JobManager, and stay so if the job ends before it is restored.
        self.take_newest(job, checkpoints, self.has_restarted(job) || self.has_checkpointed());
        self.status.job_status.start_time = Some(job.started.to_string());
        self.set_job_state(job.state());
        true
    }

    /// `is_stale` if the job may have come further than the snapshot that it was started from.
    fn take_newest(&mut self, job: &JobSummary, checkpoints: &Checkpoints, is_stale: bool) {
        let Latest { completed, savepoint, .. } = &checkpoints.latest;
        // Flink deletes the checkpoints of a job that finishes, whatever their retention.
        let deleted = completed.as_ref().map(|it| it.id).filter(|id| {
            job.state() == JobState::Finished && savepoint.as_ref().is_none_or(|it| it.id != *id)
        });
        let newest =
            checkpoints.newest().map(|it| it.path().filter(|_| deleted != Some(it.id)).unwrap_or(LAST_STATE));
        if let Some(path) = newest.or(is_stale.then_some(LAST_STATE)) {
            self.status.job_status.upgrade_savepoint_path = Some(path.into());
        }
    }

    /// Whether the job has ended, and [`record_end`](Self::record_end) is still waiting.
    pub(super) fn is_ending(&self) -> bool {
        self.job().is_some_and(|job| job.state().is_terminal()) && !self.status.job_is_terminal()
    }
}
