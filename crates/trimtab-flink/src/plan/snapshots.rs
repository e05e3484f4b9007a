//! A job's own snapshots: those that a nonce or a schedule asks for, and the pruning of old ones.
//!
//! Each becomes a FlinkStateSnapshot. Where that kind is not in use, it is followed in the job's status instead.

use kube::core::ObjectMeta;

use super::{
    Command, Next, Note, Planner,
    snapshot::{error_reason, is_restore_point},
};
use crate::{
    api::{
        API_VERSION, Empty, JobReference, JobState, Kind, Reason, Recorded, SavepointSpec, Snapshot,
        SnapshotRecord, SnapshotSpec, SnapshotState, TRIGGER_TYPE, Trigger, TriggerType, Version, json_name,
    },
    config::{options, values::millis},
    rest::{Operation, Request},
};

/// The longest part of a job's name that leaves room for the rest of a snapshot's.
const STEM: usize = 200;
/// Bounds the status. The oldest entries are dropped, and their files are kept.
const MAX_HISTORY: usize = 1000;
/// On a snapshot that a nonce asked for: which request it answers.
const REQUEST: &str = "trimtab.dev/snapshot-request";

impl<'a> Planner<'a> {
    fn resources(&self) -> Option<&'a [Snapshot]> {
        self.seen.snapshots.as_deref().filter(|_| self.option(options::SNAPSHOT_RESOURCES))
    }

    pub(super) fn new_trigger(&self, occasion: TriggerType, is_savepoint: bool) -> Trigger {
        let conf = &self.target().conf;
        let format = if is_savepoint {
            conf.get(options::SAVEPOINT_FORMAT).word()
        } else {
            conf.get(options::CHECKPOINT_TYPE).word()
        };
        Trigger {
            trigger_id: Some(self.new_id()),
            trigger_timestamp: Some(self.seen.now),
            trigger_type: Some(occasion),
            format_type: Some(format.into()),
        }
    }

    /// A stop would abort it.
    pub(super) fn has_snapshot_under_way(&self) -> bool {
        let mut resources = self.seen.snapshots.iter().flatten();
        let is_taking = self.status.job_status.savepoint_info.trigger.id().is_some()
            || resources.any(|it| it.is_savepoint() && it.state() == SnapshotState::InProgress);
        is_taking && self.status.job_is(JobState::Running) && !self.option(options::IGNORE_PENDING_SAVEPOINT)
    }

    pub(super) fn keep_upgrade_savepoint(&mut self, path: &str, trigger: &Trigger) {
        match self.resources() {
            Some(_) => self.snapshots.push(self.new_snapshot(trigger, true, Some(path))),
            None => self.remember(trigger, true, path),
        }
    }

    /// The name follows from the trigger, so one that is saved makes no second object.
    fn new_snapshot(&self, trigger: &Trigger, is_savepoint: bool, existing: Option<&str>) -> Snapshot {
        let occasion = json_name(trigger.trigger_type);
        let kind = if is_savepoint { "savepoint" } else { "checkpoint" };
        let (job, time) = (self.object.name(), trigger.trigger_timestamp.unwrap_or_default());
        let name = format!("{job:.STEM$}-{kind}-{}-{time}", occasion.to_lowercase());
        let savepoint = SavepointSpec {
            path: existing.map(String::from),
            format_type: trigger.format_type.clone(),
            dispose_on_delete: Some(self.option(options::DISPOSE_ON_DELETE)),
            already_exists: Some(existing.is_some()),
        };
        let mut snapshot = Snapshot {
            api_version: API_VERSION.into(),
            kind: Kind::Snapshot,
            metadata: ObjectMeta {
                name: Some(name),
                namespace: self.object.metadata.namespace.clone(),
                labels: Some([(TRIGGER_TYPE.into(), occasion)].into()),
                ..ObjectMeta::default()
            },
            spec: SnapshotSpec {
                job_reference: Some(JobReference { kind: self.object.kind, name: self.object.name().into() }),
                savepoint: is_savepoint.then_some(savepoint),
                checkpoint: (!is_savepoint).then_some(Empty {}),
                backoff_limit: None,
            },
            ..Snapshot::default()
        };
        snapshot.metadata.labels = Some(snapshot.desired_labels());
        snapshot
    }

    fn remember(&mut self, trigger: &Trigger, is_savepoint: bool, path: &str) {
        let taken = SnapshotRecord {
            time_stamp: trigger.trigger_timestamp,
            location: is_savepoint.then(|| path.to_owned()),
            trigger_type: trigger.trigger_type,
            format_type: trigger.format_type.clone(),
            trigger_nonce: None,
        };
        let job = &mut self.status.job_status;
        if is_savepoint {
            let history = job.savepoint_info.savepoint_history.get_or_insert_default();
            history.push(taken.clone());
            history.drain(..history.len().saturating_sub(MAX_HISTORY));
            job.savepoint_info.last_savepoint = Some(taken);
        } else {
            job.checkpoint_info.last_checkpoint = Some(taken);
        }
    }

    /// Sends, and takes the results of, the requests that are saved in the status.
    pub(super) fn follow_triggers(&mut self) -> Option<Next> {
        let responses = self.seen.responses.as_ref()?;
        for (is_savepoint, operation) in [(true, &responses.savepoint), (false, &responses.checkpoint)] {
            let trigger = self.status.trigger(is_savepoint).clone();
            let Some(id) = trigger.id().map(String::from) else { continue };
            let failure = match (operation, self.job().filter(|job| job.state() == JobState::Running)) {
                (None | Some(Operation::InProgress), _) => continue,
                (Some(Operation::Unknown), Some(job)) => {
                    let format = trigger.format_type.clone();
                    let request = if is_savepoint {
                        Request::Savepoint { id, folder: self.savepoint_folder(), format }
                    } else {
                        Request::Checkpoint { id, format }
                    };
                    return Some(Next::Act(Command::Request { job: job.id.clone(), request }));
                }
                (Some(Operation::Unknown), None) => Some("the job is not running"),
                (Some(Operation::Failed(cause)), Some(_)) if self.is_within_grace(&trigger, is_savepoint) => {
                    self.notes.push(Note::warning(error_reason(is_savepoint), cause));
                    self.status.trigger(is_savepoint).trigger_id = Some(self.new_id());
                    continue;
                }
                (Some(Operation::Failed(cause)), _) => Some(cause.as_str()),
                (Some(Operation::Done(path)), _) => {
                    self.remember(&trigger, is_savepoint, path);
                    None
                }
            };
            self.notes.extend(failure.map(|cause| Note::warning(error_reason(is_savepoint), cause)));
            *self.status.trigger(is_savepoint) = Trigger::default();
        }
        None
    }

    /// Whether a request that has failed is still to be repeated.
    fn is_within_grace(&self, trigger: &Trigger, is_savepoint: bool) -> bool {
        let grace =
            self.option(if is_savepoint { options::SAVEPOINT_GRACE } else { options::CHECKPOINT_GRACE });
        trigger.trigger_timestamp.is_some_and(|it| self.seen.now.saturating_sub(it) < millis(grace))
    }

    pub(super) fn keep_snapshots(&mut self, recorded: &Recorded) -> Option<Next> {
        self.job().filter(|job| job.state() == JobState::Running)?;
        if [true, false].into_iter().any(|is_savepoint| self.take_if_due(recorded, is_savepoint)) {
            return Some(Next::Again);
        }
        let is_taking = self.status.trigger(true).id().is_some() || self.status.trigger(false).id().is_some();
        self.prune().or_else(|| is_taking.then(|| self.wait_for_progress()))
    }

    fn take_if_due(&mut self, recorded: &Recorded, is_savepoint: bool) -> bool {
        let (target, now, mut changed) = (self.target(), self.seen.now, recorded.clone());
        let (Some(wanted), Some(job)) = (&target.spec.job, &mut changed.spec.job) else { return false };
        if self.status.trigger(is_savepoint).id().is_some() {
            return false;
        }
        let began = self.object.created().max(self.last_periodic(is_savepoint));
        let status = &mut self.status.job_status;
        let (nonce, taken) = if is_savepoint {
            (wanted.savepoint_trigger_nonce, &mut job.savepoint_trigger_nonce)
        } else {
            (wanted.checkpoint_trigger_nonce, &mut job.checkpoint_trigger_nonce)
        };
        let (period, last) = if is_savepoint {
            (options::PERIODIC_SAVEPOINTS, &mut status.savepoint_info.last_periodic_savepoint_timestamp)
        } else {
            (options::PERIODIC_CHECKPOINTS, &mut status.checkpoint_info.last_periodic_checkpoint_timestamp)
        };
        let since = last.unwrap_or_default().max(began);
        let occasion = if nonce.is_some() && nonce != *taken {
            *taken = nonce;
            self.rewrite(|this| {
                this.status.reconciliation_status.last_reconciled_spec = Some(changed.write());
            });
            TriggerType::Manual
        } else if target.conf.get(period).and_then(|it| it.next(since)).is_some_and(|due| due <= now) {
            *last = Some(now);
            TriggerType::Periodic
        } else {
            return false;
        };
        self.take(occasion, is_savepoint, nonce);
        true
    }

    /// When the newest periodic FlinkStateSnapshot was asked for. The status that says so may not have been saved.
    fn last_periodic(&self, is_savepoint: bool) -> i64 {
        let all = self.resources().unwrap_or_default().iter();
        all.filter(|it| it.is_savepoint() == is_savepoint && it.label(TRIGGER_TYPE) == Some("PERIODIC"))
            .filter_map(|it| it.name().rsplit('-').next()?.parse::<i64>().ok())
            .filter(|time| *time <= self.seen.now)
            .max()
            .unwrap_or_default()
    }

    fn take(&mut self, occasion: TriggerType, is_savepoint: bool, nonce: Option<i64>) {
        if !is_savepoint && self.deployed().conf.version < Version(1, 17) {
            let message = "Flink takes a checkpoint on request only since 1.17";
            self.notes.push(Note::warning(Reason::CheckpointError, message));
            return;
        }
        let trigger = self.new_trigger(occasion, is_savepoint);
        let Some(resources) = self.resources() else {
            *self.status.trigger(is_savepoint) = trigger;
            return;
        };
        let mut snapshot = self.new_snapshot(&trigger, is_savepoint, None);
        if let Some(nonce) = nonce.filter(|_| occasion == TriggerType::Manual) {
            // This may be a retry, since the nonce is saved after the create. The generation identifies a reused nonce.
            let uid = self.object.metadata.uid.as_deref().unwrap_or_default();
            let generation = self.object.status.observed_generation.unwrap_or_default();
            let request = format!("{uid}/{generation}/{nonce}");
            let same_type = resources.iter().filter(|it| it.is_savepoint() == is_savepoint);
            let mut answered = same_type.filter_map(|it| it.metadata.annotations.as_ref()?.get(REQUEST));
            if answered.any(|it| *it == request) {
                return;
            }
            snapshot.metadata.annotations = Some([(REQUEST.into(), request)].into());
        }
        self.snapshots.push(snapshot);
    }

    /// The newest completed periodic or upgrade snapshot is kept, and so is any that the job would restore from.
    fn prune(&mut self) -> Option<Next> {
        let (conf, object) = (&self.target().conf, self.object);
        let most = conf.get(options::HISTORY_COUNT) as usize;
        let oldest = self.seen.now - millis(conf.get(options::HISTORY_AGE));
        let is_needed = |path: Option<&str>| path.is_some_and(|path| is_restore_point(object, path));
        conf.get(options::PRUNE).then_some(())?;
        for is_savepoint in [true, false] {
            let is_ours = |it: &&Snapshot| {
                matches!(it.label(TRIGGER_TYPE), Some("PERIODIC" | "UPGRADE"))
                    && it.is_savepoint() == is_savepoint
            };
            let mut ours: Vec<_> =
                self.seen.snapshots.iter().flatten().filter(is_ours).filter(|it| !it.is_deleting()).collect();
            // Creation times have whole seconds, and names end in milliseconds.
            ours.sort_by_key(|it| std::cmp::Reverse((it.created(), it.name().rsplit('-').next())));
            let newest = ours.iter().position(|it| it.state() == SnapshotState::Completed);
            let is_spare = |(rank, it): &(usize, &Snapshot)| {
                // Pending snapshots are not pruned by age, or a short maximum age would let none complete.
                (*rank >= most || it.created() < oldest && it.state() != SnapshotState::TriggerPending)
                    && Some(*rank) != newest
                    && it.state() != SnapshotState::InProgress
                    && !is_needed(it.path())
            };
            if let Some((_, spare)) = ours.into_iter().enumerate().rfind(is_spare) {
                return Some(Next::Act(Command::DeleteSnapshot(spare.name().into())));
            }
        }
        let history = self.status.job_status.savepoint_info.savepoint_history.as_mut()?;
        let spare: Vec<SnapshotRecord> = history
            .iter()
            .rev()
            .filter(|it| matches!(it.trigger_type, Some(TriggerType::Periodic | TriggerType::Upgrade)))
            .enumerate()
            .skip(1)
            .filter(|(rank, it)| *rank >= most || it.time_stamp.is_some_and(|time| time < oldest))
            .filter(|(_, it)| !is_needed(it.location.as_deref()))
            .map(|(_, it)| it.clone())
            .collect();
        if conf.get(options::DISPOSE_ON_DELETE)
            && let Some(path) = spare.iter().rev().find_map(|it| it.location.clone())
        {
            return Some(Next::Act(Command::Dispose(path)));
        }
        history.retain(|it| !spare.contains(it));
        None
    }
}
