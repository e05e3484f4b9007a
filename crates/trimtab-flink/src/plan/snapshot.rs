//! The next step for a FlinkStateSnapshot.

use std::time::Duration;

use jiff::Timestamp;

use super::Note;
use crate::{
    api::{JobState, Reason, Snapshot, SnapshotState, SnapshotStatus, Workload, iso_time},
    config::{
        effective::Effective,
        options::{self, SAVEPOINT_DIR},
        values::millis,
    },
    rest::{Operation, Request},
    validate,
};

const FIRST_RETRY: Duration = Duration::from_secs(10);
const LONGEST_RETRY: Duration = Duration::from_hours(1);

pub struct Observed<'a> {
    pub now: i64,
    pub random: u128,
    /// The job that it names, and that job's configuration.
    pub job: Option<(&'a Workload, &'a Effective)>,
    /// What became of its request, if Flink could be asked.
    pub operation: Option<Operation>,
}

#[derive(Debug, PartialEq)]
pub enum Next {
    Again,
    Request(Request),
    /// Dispose of this savepoint, and then remove the finalizer.
    Dispose(String),
    Release,
    /// Requeue after this time, or else after the progress-check interval.
    Wait(Option<Duration>),
    Done,
}

pub struct Plan {
    pub status: SnapshotStatus,
    pub note: Option<Note>,
    pub next: Next,
}

/// Whether the job was started from this savepoint, or would be by a redeployment. Flink may read it at any restart
/// until the job has a full checkpoint of its own.
pub fn is_restore_point(job: &Workload, path: &str) -> bool {
    // Flink answers `file:/a` for `file:///a`.
    fn parts(path: &str) -> impl Iterator<Item = &str> {
        let path = path.strip_prefix("file:").unwrap_or(path);
        path.split('/').filter(|it| !it.is_empty() && *it != "_metadata")
    }
    let mut points = [job.status.restore_path(), job.spec.initial_path()].into_iter().flatten();
    points.any(|other| parts(other).eq(parts(path)))
}

/// The reason of the Event about a failed snapshot.
pub fn error_reason(is_savepoint: bool) -> Reason {
    if is_savepoint { Reason::SavepointError } else { Reason::CheckpointError }
}

pub fn plan(snapshot: &Snapshot, seen: &Observed<'_>) -> Plan {
    let mut plan = Plan { status: snapshot.status.clone(), note: None, next: Next::Done };
    let running = seen.job.filter(|(job, _)| job.status.job_is(JobState::Running));
    plan.next = match snapshot.state() {
        SnapshotState::InProgress => plan.follow(snapshot, seen, running.map(|it| it.1)),
        _ if snapshot.is_deleting() => plan.delete(snapshot, seen, running.is_some()),
        SnapshotState::TriggerPending => plan.begin(snapshot, seen, running.is_some()),
        _ => Next::Done,
    };
    plan
}

impl Plan {
    fn begin(&mut self, snapshot: &Snapshot, seen: &Observed<'_>, is_running: bool) -> Next {
        if let Err(invalid) = validate::snapshot(snapshot, Some(seen.job.is_some())) {
            self.set_error(Reason::ValidationError, invalid.to_string());
            return Next::Wait(Some(Duration::from_mins(1)));
        }
        if let Some(path) = snapshot.existing_path() {
            return self.complete(path, seen.now);
        }
        if !is_running {
            return self.abandon(seen.now);
        }
        let failed_at = self.status.result_timestamp.as_ref().and_then(|it| it.parse::<Timestamp>().ok());
        let failures = u32::try_from(self.status.failures.unwrap_or(0)).unwrap_or(0);
        let pause = trimtab::util::backoff(FIRST_RETRY, failures, LONGEST_RETRY);
        if let Some(Ok(left @ 1..)) =
            failed_at.map(|it| u64::try_from(it.as_millisecond() + millis(pause) - seen.now))
        {
            return Next::Wait(Some(Duration::from_millis(left)));
        }
        self.status.state = Some(SnapshotState::InProgress);
        (self.status.trigger_id, self.status.trigger_timestamp) =
            (Some(format!("{:032x}", seen.random)), iso_time(seen.now));
        self.status.result_timestamp = None;
        Next::Again
    }

    fn follow(&mut self, snapshot: &Snapshot, seen: &Observed<'_>, running: Option<&Effective>) -> Next {
        match (&seen.operation, running) {
            (Some(Operation::Done(path)), _) => self.complete(path, seen.now),
            (Some(Operation::InProgress), _) | (None, Some(_)) => Next::Wait(None),
            (_, None) => self.abandon(seen.now),
            (Some(Operation::Unknown), Some(conf)) => {
                let id = self.status.trigger_id.clone().unwrap_or_default();
                Next::Request(match &snapshot.spec.savepoint {
                    Some(savepoint) => Request::Savepoint {
                        id,
                        folder: savepoint.path.clone().or(conf.text(SAVEPOINT_DIR).map(String::from)),
                        format: savepoint.format_type.clone().filter(|it| it != "UNKNOWN"),
                    },
                    None => Request::Checkpoint {
                        id,
                        format: Some(conf.get(options::CHECKPOINT_TYPE).word().into()),
                    },
                })
            }
            (Some(Operation::Failed(cause)), Some(_)) => {
                let failures = self.status.failures.unwrap_or(0).saturating_add(1);
                let gives_up = (0..failures).contains(&snapshot.spec.backoff_limit.unwrap_or(-1));
                self.status.state =
                    Some(if gives_up { SnapshotState::Failed } else { SnapshotState::TriggerPending });
                (self.status.failures, self.status.result_timestamp) = (Some(failures), iso_time(seen.now));
                self.set_error(error_reason(snapshot.is_savepoint()), cause.clone());
                Next::Again
            }
        }
    }

    fn delete(&mut self, snapshot: &Snapshot, seen: &Observed<'_>, is_running: bool) -> Next {
        let disposes = snapshot.spec.savepoint.as_ref().is_some_and(|it| it.dispose_on_delete != Some(false));
        let Some(path) = snapshot.path().filter(|_| disposes && snapshot.state() == SnapshotState::Completed)
        else {
            return Next::Release;
        };
        let obstacle = match seen.job {
            None => {
                let message = format!("{path} is left in place, since its job is gone");
                self.note = Some(Note::warning(Reason::Cleanup, message));
                return Next::Release;
            }
            Some((job, _)) if is_restore_point(job, path) => "its job would restore from it",
            Some(_) if !is_running => "its job is not running",
            Some(_) => return Next::Dispose(path.into()),
        };
        self.set_error(
            Reason::CleanupFailed,
            format!("it is not disposed of while {obstacle}; set disposeOnDelete to false to keep the files"),
        );
        // Changes of the job do not trigger this reconcile, so a starting job is polled.
        let is_starting = !is_running
            && seen.job.is_some_and(|(job, _)| {
                !job.status.job_is_terminal() && !job.status.job_is(JobState::Suspended)
            });
        Next::Wait((!is_starting).then_some(Duration::from_mins(1)))
    }

    fn complete(&mut self, path: &str, now: i64) -> Next {
        (self.status.state, self.status.path) = (Some(SnapshotState::Completed), Some(path.into()));
        (self.status.result_timestamp, self.status.error) = (iso_time(now), None);
        Next::Again
    }

    fn abandon(&mut self, now: i64) -> Next {
        (self.status.state, self.status.result_timestamp) = (Some(SnapshotState::Abandoned), iso_time(now));
        self.set_error(Reason::SnapshotAbandoned, "the job is not running".into());
        Next::Again
    }

    fn set_error(&mut self, reason: Reason, message: String) {
        if self.status.error.replace(message.clone()).as_ref() != Some(&message) {
            self.note = Some(Note::warning(reason, message));
        }
    }
}
