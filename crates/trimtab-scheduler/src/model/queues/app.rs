//! An application: the pods of one namespace that share an id, and so a queue and a user.

use std::collections::{BTreeMap, BTreeSet};

use super::{Listing, QueueId, Submitter, Turn};
use crate::{
    amounts::Amounts,
    facts::Text,
    model::{GroupId, PodId, counts::Counts, gang::Gang, records::Notes},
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

pub struct App {
    pub id: Text,
    pub submitter: Submitter,
    pub submitted: Time,
    /// The uid of its first pod.
    pub first_pod: Text,
    pub queue: QueueId,
    /// The group that it is charged to, or `*` for the shared pool.
    pub group: Option<Text>,
    pub gang: Option<Box<Gang>>,
    /// Never empty. The last is its state now.
    pub log: Vec<(Time, AppState)>,
    pub pods: BTreeSet<PodId>,
    /// How many of those are placeholders.
    pub placeholders: usize,
    /// How many of the others are placed.
    pub running: usize,
    pub notes: Notes,

    /// Whether it counts against limits on running applications.
    pub counted: bool,
    pub used: Amounts,
    pub leaving: Amounts,
    pub pending: Amounts,
    /// Those of its pending pods.
    pub(super) priorities: Counts<i32>,
    pub(super) ready: BTreeMap<Turn, GroupId>,
    pub(super) listing: Listing,
}

impl App {
    pub fn new(
        id: Text,
        submitter: Submitter,
        first_pod: Text,
        created: Time,
        queue: QueueId,
        now: Time,
    ) -> Self {
        Self {
            id,
            submitter,
            submitted: created,
            first_pod,
            queue,
            group: None,
            gang: None,
            log: vec![(now, AppState::New)],
            pods: BTreeSet::new(),
            placeholders: 0,
            running: 0,
            notes: Notes::default(),
            counted: false,
            used: Amounts::default(),
            leaving: Amounts::default(),
            pending: Amounts::default(),
            priorities: Counts::default(),
            ready: BTreeMap::new(),
            listing: Listing::default(),
        }
    }

    /// The highest among its pending pods.
    pub fn priority(&self) -> Option<i32> {
        self.priorities.greatest().copied()
    }

    /// Its state, and since when.
    pub fn state(&self) -> (Time, AppState) {
        self.log.last().copied().unwrap_or((self.submitted, AppState::New))
    }

    pub fn enter(&mut self, state: AppState, now: Time) {
        if self.state().1 != state {
            if self.log.len() == LOG {
                self.log.remove(0);
            }
            self.log.push((now, state));
        }
    }
}
