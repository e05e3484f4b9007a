//! An application: the pods of one namespace that share an id, and so a queue and a user.

use std::collections::{BTreeMap, BTreeSet};

use super::{BucketId, Counts, Listing, PodId, QueueId, Submitter, Turn, ledger::BoundUse};
use crate::{
    amounts::{Amount, Amounts},
    facts::{PodFacts, Text},
    time::Time,
};

/// How many of its latest states an application remembers.
const LOG: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AppState {
    New,
    Accepted,
    Running,
    Resuming,
    Completing,
    Failing,
    // Only the records of finished applications have these.
    Completed,
    Failed,
    Rejected,
    Expired,
}

impl AppState {
    pub const ACTIVE: [Self; 6] =
        [Self::New, Self::Accepted, Self::Running, Self::Resuming, Self::Completing, Self::Failing];

    pub fn name(self) -> &'static str {
        match self {
            Self::New => "New",
            Self::Accepted => "Accepted",
            Self::Running => "Running",
            Self::Resuming => "Resuming",
            Self::Completing => "Completing",
            Self::Failing => "Failing",
            Self::Completed => "Completed",
            Self::Failed => "Failed",
            Self::Rejected => "Rejected",
            Self::Expired => "Expired",
        }
    }
}

#[derive(Clone, Default)]
pub struct App {
    pub id: Text,
    pub submitter: Submitter,
    pub submitted: Time,
    /// The uid of its first pod.
    pub first_pod: Text,
    pub queue: QueueId,
    /// The group that it is charged to, or `*` for the shared pool.
    pub group: Option<Text>,
    /// Never empty. The last is its state now.
    pub log: Vec<(Time, AppState)>,
    pub pods: BTreeSet<PodId>,
    /// How many of its pods only hold room for others.
    pub holds: usize,
    /// How many of its pods run a workload and have a node.
    pub running: usize,
    /// The most that it has used.
    pub peak: Amounts,
    /// The last state that went into the journal.
    pub journaled: Option<AppState>,

    /// Whether it counts against limits on running applications.
    pub counted: bool,
    pub used: Amounts,
    pub leaving: Amounts,
    pub pending: Amounts,
    /// The priorities of its pending pods.
    pub(super) priorities: Counts<i32>,
    /// Those of its pods that have a node.
    pub(super) running_priorities: Counts<i32>,
    /// What it has used that the accounts of past use lack, times milliseconds, and up to when.
    pub(super) accrued: Amounts,
    accrued_until: Time,
    /// The same by day, for the ledger.
    pub bound_use: BoundUse,
    pub(super) ready: BTreeMap<Turn, BucketId>,
    pub(super) listing: Listing,
}

impl App {
    pub fn new(id: Text, submitter: Submitter, first: &PodFacts, queue: QueueId, now: Time) -> Self {
        let (first_pod, log) = (first.uid.clone(), vec![(now, AppState::New)]);
        let created = first.submission.as_ref().map_or(now, |it| it.created);
        Self { id, submitter, submitted: created, first_pod, queue, log, ..Self::default() }
    }

    /// The highest among its pending pods.
    pub fn priority(&self) -> Option<i32> {
        self.priorities.greatest().copied()
    }

    pub fn state(&self) -> AppState {
        self.log.last().map_or(AppState::New, |(_, state)| *state)
    }

    pub fn state_since(&self) -> Time {
        self.log.last().map_or(self.submitted, |(since, _)| *since)
    }

    /// Whether it has a pod that does more than hold room.
    pub fn has_workload(&self) -> bool {
        self.pods.len() > self.holds
    }

    /// Counts what it has used up to now. Call it before that changes.
    pub fn accrue(&mut self, now: Time) {
        let millis = Amount::from(now.0.saturating_sub(std::mem::replace(&mut self.accrued_until, now).0));
        if millis > 0 {
            self.accrued.add_times(&self.used, millis);
        }
        self.bound_use.accrue(now);
    }

    pub fn enter(&mut self, state: AppState, now: Time) {
        if self.state() != state {
            if self.log.len() == LOG {
                self.log.remove(0);
            }
            self.log.push((now, state));
        }
    }
}
