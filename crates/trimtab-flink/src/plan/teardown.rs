//! Removing a cluster: before another starts, and when its resource is deleted.

use std::time::Duration;

use super::{Child, Command, Next, Note, Planner, Pods};
use crate::{
    api::{JobState, Mode, Reason},
    config::{Availability, options, values::millis},
};

/// How long a JobManager may take to go by itself before its Deployment, and so its TaskManagers, are deleted.
const MANAGER_GRACE: Duration = Duration::from_mins(1);

impl Planner<'_> {
    /// The next step in removing the old job or cluster, or `None` once it is gone. The JobManager is removed first, or
    /// it would treat the loss of its TaskManagers as a job failure.
    pub(super) fn tear_down(&mut self, with_ha_data: bool) -> Option<Next> {
        if self.is_session_job() {
            return if self.is_ready() { self.cancel() } else { Some(self.wait_for_progress()) };
        }
        let Some(live) = &self.seen.live else { return Some(Next::ReadLive) };
        let to_delete: Vec<Child> = match (&self.seen.manager, &live.task_managers) {
            (Some(manager), _) if manager.generation.is_none() => {
                let name = &manager.child.name;
                let why = format!(
                    "the Deployment {name} was not created by a Flink operator, so it is not deleted"
                );
                return Some(self.hold(Reason::Error, why));
            }
            (Some(manager), _) if self.deployed().conf.mode == Mode::Native && !manager.child.is_deleting => {
                if manager.replicas > 0 {
                    return Some(Next::Act(Command::Resize {
                        deployment: manager.child.clone(),
                        replicas: 0,
                    }));
                }
                if live.manager_pods > 0 && !self.teardown_lasted(MANAGER_GRACE) {
                    Vec::new()
                } else {
                    vec![manager.child.clone()]
                }
            }
            (Some(manager), _) => vec![manager.child.clone()],
            (None, _) if live.manager_pods > 0 => Vec::new(),
            (None, Some(task_managers)) => vec![task_managers.child.clone()],
            (None, None) if live.pods > 0 => Vec::new(),
            (None, None) => {
                let ha = live.ha.iter().filter(|_| with_ha_data).map(|it| &it.map);
                Some(live.children.iter().chain(ha).cloned().collect::<Vec<_>>())
                    .filter(|it| !it.is_empty())?
            }
        };
        let to_delete: Vec<_> = to_delete.into_iter().filter(|it| !it.is_deleting).collect();
        Some(if !to_delete.is_empty() {
            Next::Act(Command::Delete(to_delete))
        } else if self.teardown_lasted(self.option(options::CLEANUP_TIMEOUT)) && !self.is_suspended_for_good()
        {
            self.hold(Reason::CleanupFailed, "the old cluster is still terminating, which blocks the new one")
        } else {
            self.wait_briefly()
        })
    }

    fn is_suspended_for_good(&self) -> bool {
        !self.is_in_transit() && !self.object.is_deleting()
    }

    fn teardown_lasted(&self, time: Duration) -> bool {
        let deleted = self.object.metadata.deletion_timestamp.as_ref().map(|it| it.0.as_millisecond());
        deleted.map_or_else(|| self.has_lasted(time), |since| self.seen.now - since >= millis(time))
    }

    pub(super) fn delete(&mut self) -> Next {
        if self.basis.recorded.is_none() {
            return Next::Release;
        }
        if self.seen.live.is_none() {
            return Next::ReadLive;
        }
        let conf = &self.target().conf;
        if let Some(next) = if self.has_job() { self.end_job() } else { self.await_session_jobs() } {
            return next;
        }
        if !self.is_session_job()
            && let Some(next) = self.tear_down(true)
        {
            return next;
        }
        if conf.availability() == Availability::External && !self.is_session_job() {
            self.notes.push(Note::warning(Reason::Cleanup, "HA data in ZooKeeper is not deleted"));
        }
        self.notes.push(Note::normal(Reason::Cleanup, "cleanup is complete"));
        Next::Release
    }

    /// Whether the JobManager runs but did not answer this time, so that its jobs are unknown.
    pub(super) fn is_unresponsive(&self) -> bool {
        let is_up = self.seen.manager.as_ref().or(self.seen.host.as_ref()).is_some_and(Pods::is_up);
        self.seen.responses.is_none() && (is_up || self.basis.session == Some(true))
    }

    fn end_job(&mut self) -> Option<Next> {
        if let Some(next) = self.await_savepoint_stop() {
            return Some(next);
        }
        let conf = &self.target().conf;
        let is_running = self.live_job().is_some() && self.status.job_is(JobState::Running);
        let may_run = self.is_unresponsive() && !self.status.job_is_terminal();
        if conf.get(options::SAVEPOINT_ON_DELETION) && self.savepoint_folder().is_some() {
            if is_running {
                return Some(self.begin_savepoint_stop());
            }
            if may_run {
                let key = options::SAVEPOINT_ON_DELETION.key;
                let why = format!(
                    "no savepoint can be taken until the JobManager answers; set {key} to false to skip it"
                );
                return Some(self.hold(Reason::CleanupFailed, why));
            }
        }
        if !self.is_session_job() {
            let is_late = self.teardown_lasted(conf.get(options::CANCEL_TIMEOUT));
            return if is_late { None } else { self.cancel() };
        }
        // A cluster with HA brings its jobs back with it.
        let may_return = !self.is_ready() && conf.has_ha() && !self.status.job_is_terminal();
        self.cancel().or_else(|| {
            (may_run || may_return).then(|| {
                self.hold(Reason::CleanupFailed, "the job cannot be cancelled until its cluster answers")
            })
        })
    }

    fn await_session_jobs(&mut self) -> Option<Next> {
        let (conf, managed) = (&self.target().conf, &self.seen.session_jobs);
        let jobs = self.seen.responses.iter().flat_map(|it| &it.jobs);
        let others: Vec<_> = jobs
            .filter(|job| !job.state().is_terminal() && !self.seen.session_job_ids.contains(&job.id))
            .map(|job| job.id.as_str())
            .collect();
        let waits_for_others = conf.get(options::BLOCK_ON_UNMANAGED_JOBS);
        let why = if !managed.is_empty() && conf.get(options::BLOCK_ON_SESSION_JOBS) {
            format!("these FlinkSessionJobs must be deleted first: {}", managed.join(", "))
        } else if waits_for_others && !others.is_empty() {
            format!("these jobs must be cancelled first: {}", others.join(", "))
        } else if waits_for_others && self.is_unresponsive() {
            let key = options::BLOCK_ON_UNMANAGED_JOBS.key;
            format!(
                "its jobs are not known until the JobManager answers; set {key} to false to delete anyway"
            )
        } else {
            return None;
        };
        Some(self.hold(Reason::CleanupFailed, why))
    }
}
