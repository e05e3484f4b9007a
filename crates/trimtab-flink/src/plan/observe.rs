//! Bringing the status up to date with what was seen. Nothing is decided here.

use super::{Answers, Note, Planner, Problem};
use crate::{
    api::{JobState, LAST_STATE, ManagerState, Occasion, Phase, TaskManagers, spelled},
    config::{options, values::millis},
    rest::JobSummary,
};

/// On top of the time for which Flink caches its statistics.
const CACHE_MARGIN: i64 = 200;

impl Planner<'_> {
    pub(super) fn observe(&mut self) {
        // Between two clusters the status is our note of how far we have come, and is not to be overwritten.
        if self.basis.recorded.is_none() || self.is_stopped() && self.is_in_transit() {
            return;
        }
        if !self.is_session_job() {
            self.observe_manager();
        }
        if self.is_stopped() {
            return;
        }
        if let Some(answers) = self.seen.answers.as_ref().filter(|_| !self.is_session_job()) {
            self.observe_cluster(answers);
        }
        if self.has_job() {
            self.observe_job();
        }
        let is_stopping =
            self.status.job_status.savepoint_info.trigger.trigger_type == Some(Occasion::Upgrade);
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
        self.seen.answers.is_some()
            && self.basis.session.unwrap_or(self.status.manager_is(ManagerState::Ready))
    }

    fn observe_manager(&mut self) {
        let (now, manager) = (self.seen.now, self.seen.manager.as_ref().filter(|it| !it.is_leaving));
        let since = self.memory.answering_since.take().unwrap_or(now);
        let state = match manager {
            None => ManagerState::Missing,
            Some(_) if self.seen.answers.is_some() => {
                self.memory.answering_since = Some(since);
                let has_settled = now - since >= millis(self.target().conf.get(options::REST_READY_DELAY));
                if has_settled || self.status.manager_is(ManagerState::Ready) {
                    ManagerState::Ready
                } else {
                    ManagerState::DeployedNotReady
                }
            }
            Some(manager) => {
                self.trouble = manager
                    .trouble
                    .clone()
                    .map(|it| Problem::new("Error", format!("the JobManager cannot run: {it}")));
                if self.trouble.is_some() { ManagerState::Error } else { ManagerState::Deploying }
            }
        };
        self.status.job_manager_deployment_status = Some(state);
    }

    fn observe_cluster(&mut self, answers: &Answers) {
        let conf = &self.deployed().conf;
        let info = self.status.cluster_info.get_or_insert_default();
        if let Some(about) = &answers.about {
            info.insert("flink-version".into(), about.version.clone());
            info.insert("flink-revision".into(), about.revision.clone());
        }
        if let Some(count) = answers.task_managers {
            let (cpu, memory) = conf.size(count);
            info.insert("total-cpu".into(), format!("{cpu:?}"));
            info.insert("total-memory".into(), memory.to_string());
            let label_selector = Some(format!("component=taskmanager,app={}", conf.cluster));
            self.status.task_manager = Some(TaskManagers { label_selector, replicas: Some(count.into()) });
        }
        if let Some(newest) = answers.checkpoints.as_ref().and_then(|it| it.latest.completed.as_ref()) {
            info.insert("state-size".into(), newest.state_size.to_string());
        }
    }

    fn observe_job(&mut self) {
        let before = self.status.job_status.state;
        match self.job() {
            Some(job) => self.take_in(job),
            // Flink forgets a job some time after its end.
            None if self.status.job_is_terminal() => {}
            None => {
                self.set_job_state(JobState::Reconciling);
                if self.is_ready() && (self.is_session_job() || self.status.job_status.start_time.is_some()) {
                    self.trouble = Some(Problem::new("Missing", "Job Not Found"));
                }
            }
        }
        if let Some(state) = self.status.job_status.state.filter(|state| before != Some(*state)) {
            let before = before.map_or_else(|| "nothing".to_owned(), spelled);
            self.notes.push(Note::normal(
                "JobStatusChanged",
                format!("the job went from {before} to {}", spelled(state)),
            ));
        }
    }

    fn take_in(&mut self, job: &JobSummary) {
        let status = &mut self.status.job_status;
        (status.job_id, status.job_name) = (Some(job.id.clone()), Some(job.name.clone()));
        status.start_time = Some(job.started.to_string());
        if !job.state().is_terminal() {
            self.memory.ended_since = None;
            self.set_job_state(job.state());
        }
        let Some(answers) = &self.seen.answers else { return };
        let completed = answers.checkpoints.as_ref().and_then(|it| it.latest.completed.as_ref());
        self.memory.had_state |= completed.is_some_and(|it| it.state_size > 0);
        if !self.status.job_is(job.state()) && !self.take_end(job) && answers.checkpoints.is_none() {
            self.set_job_state(JobState::Reconciling);
            self.trouble =
                Some(Problem::new("Error", "the job has ended, but Flink does not tell its checkpoints"));
        }
        if let Some(failure) = &answers.failure {
            self.trouble = Some(Problem::new("JobException", failure.clone()));
        }
        // After a restart, what happened before has been reported or is old news.
        let newest = answers.exceptions.iter().map(|it| it.timestamp).max().unwrap_or_default();
        let reported = self.memory.last_exception.unwrap_or(newest);
        self.memory.last_exception = Some(newest.max(reported));
        let unreported = answers.exceptions.iter().filter(|it| it.timestamp > reported);
        let limit = self.target().conf.get(options::EXCEPTION_EVENTS) as usize;
        self.notes.extend(unreported.take(limit).map(|it| Note::warning("JobException", it.summary())));
    }

    /// Takes in that a job has ended, together with its newest snapshot, or else not yet. Flink caches its
    /// statistics, and older ones may name a checkpoint that has since been discarded.
    pub(super) fn take_end(&mut self, job: &JobSummary) -> bool {
        let conf = &self.deployed().conf;
        let cached_for =
            millis(conf.get(options::STATISTICS_CACHE).unwrap_or(conf.get(options::WEB_REFRESH)));
        let waited = self.seen.now - *self.memory.ended_since.get_or_insert(self.seen.now);
        let is_fresh = cached_for == 0 || waited >= cached_for + CACHE_MARGIN;
        let Some(checkpoints) =
            self.seen.answers.as_ref().and_then(|it| it.checkpoints.as_ref()).filter(|_| is_fresh)
        else {
            return false;
        };
        if let Some(newest) = checkpoints.newest() {
            self.status.job_status.upgrade_savepoint_path = Some(newest.path().unwrap_or(LAST_STATE).into());
        } else if self.had_state() {
            // Statistics begin empty with each JobManager, and stay so if the job ends before it is restored.
            self.status.job_status.upgrade_savepoint_path = Some(LAST_STATE.into());
        }
        self.set_job_state(job.state());
        true
    }

    /// Whether the job is known to have come further than the snapshot that it was started from.
    fn had_state(&self) -> bool {
        let size = self.status.cluster_info.as_ref().and_then(|it| it.get("state-size"));
        self.memory.had_state || size.is_some_and(|it| it != "0")
    }

    /// Whether the job has ended, and [`take_end`](Self::take_end) is still waiting.
    pub(super) fn is_ending(&self) -> bool {
        self.job().is_some_and(|job| job.state().is_terminal()) && !self.status.job_is_terminal()
    }
}
