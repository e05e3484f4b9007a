//! What the core remembers only for people to read: events, finished applications, counts and charts.
//!
//! No decision reads any of this, and it sets no timers.

mod journal;
mod ring;
pub mod service;

use std::time::Duration;

use trimtab::util::cut;

use self::journal::Journal;
pub use self::{
    journal::{Change, Event},
    ring::Ring,
};
use super::{
    cluster::Node,
    ids::{Id, PodId},
    queues::{App, AppState, QueueChange, Queues, Submitter, Tally, Usage},
};
use crate::{
    amounts::{Amount, Amounts},
    config::Identity,
    facts::{NodeFacts, Submission, Text},
    time::Time,
};

const MAX_ENDED: usize = 10_000;
/// They are kept apart, so that a workload that is rejected over and over pushes out no other history.
const MAX_REJECTED: usize = 1000;
/// How long after its end an application is `Expired`, and how long until it is forgotten.
const EXPIRY: Duration = Duration::from_hours(3 * 24);
const RETENTION: Duration = Duration::from_hours(4 * 24);
const SAMPLE_PERIOD: Duration = Duration::from_mins(1);
const MAX_SAMPLES: usize = 24 * 60;
/// A record outlives the pod whose annotations it quotes, so it keeps only so many groups, and bytes of a name or cause.
const MAX_GROUPS: usize = 16;
const MAX_NAME: usize = 256;
const MAX_CAUSE: usize = 1024;

#[derive(Clone, Default)]
pub struct History {
    pub started: Time,
    pub journal: Journal,
    pub ended: Ring<Finished, MAX_ENDED>,
    pub rejected: Ring<Finished, MAX_REJECTED>,
    pub samples: Ring<Sample, MAX_SAMPLES>,
    pub tally: Tally,
    pub service: service::Service,
    pub opened: u64,
    pub rejected_pods: u64,
    /// By the pod's id.
    allocations: Vec<Option<Allocation>>,
    sampled: Time,
}

#[derive(Clone)]
pub struct Allocation {
    pub at: Time,
    pub node: Text,
}

#[derive(Clone)]
pub struct Finished {
    pub id: Text,
    pub submitter: Submitter,
    pub queue: Text,
    pub submitted: Time,
    pub ended: Time,
    pub log: Vec<(Time, AppState)>,
    pub peak: Amounts,
    pub cause: Option<Text>,
}

#[derive(Clone)]
pub struct Sample {
    pub at: Time,
    pub applications: u64,
    pub pods: Amount,
}

impl Finished {
    pub fn state(&self) -> AppState {
        self.log.last().map_or(AppState::Expired, |it| it.1)
    }
}

/// A submitter, cut to the size that a record keeps.
fn truncated(who: &Identity, namespace: Text) -> Submitter {
    let groups = who.groups.iter().take(MAX_GROUPS).map(|it| cut(it, MAX_NAME).to_owned()).collect();
    let identity = Identity { user: cut(&who.user, MAX_NAME).to_owned(), groups };
    Submitter { identity, namespace, ..Submitter::default() }
}

fn expire<const MOST: usize>(apps: &mut Ring<Finished, MOST>, journal: &mut Journal, now: Time) {
    for number in apps.numbers() {
        let Some(app) = apps.get_mut(number).filter(|it| it.ended + EXPIRY <= now) else { return };
        if app.state() != AppState::Expired {
            app.log.push((app.ended + EXPIRY, AppState::Expired));
            journal.add(Change::AppState(AppState::Expired), &app.id, None, None);
        }
        if app.ended + RETENTION <= now {
            apps.drop_oldest();
        }
    }
}

impl History {
    pub fn new(now: Time) -> Self {
        let mut history = Self { started: now, sampled: now, ..Self::default() };
        history.journal.now = now;
        history
    }

    /// All but the rings, which fill up on purpose.
    #[cfg(test)]
    pub fn sizes(&self) -> [(&'static str, usize); 1] {
        [("allocations", self.allocations.iter().flatten().count())]
    }

    pub fn allocation(&self, pod: PodId) -> Option<&Allocation> {
        self.allocations.get(pod.index())?.as_ref()
    }

    pub fn allocation_mut(&mut self, pod: PodId) -> &mut Option<Allocation> {
        self.allocations.resize(self.allocations.len().max(pod.index() + 1), None);
        &mut self.allocations[pod.index()]
    }

    pub fn add(&mut self, change: Change, object: &Text, detail: Option<&Text>) {
        self.journal.add(change, object, detail, None);
    }

    /// Nothing has changed since the clock last moved, so the samples of a quiet time can be taken afterwards.
    pub fn advance(&mut self, now: Time, usage: &Usage) {
        self.journal.now = now;
        if now < self.sampled + SAMPLE_PERIOD {
            return;
        }
        let due = now.since(self.sampled).as_secs() / SAMPLE_PERIOD.as_secs();
        for period in due.saturating_sub(MAX_SAMPLES as u64)..due {
            let at = self.sampled + Duration::from_secs(SAMPLE_PERIOD.as_secs() * (period + 1));
            self.samples.push(Sample { at, applications: usage.apps, pods: usage.used.pods });
        }
        self.sampled = self.sampled + Duration::from_secs(SAMPLE_PERIOD.as_secs() * due);
        expire(&mut self.ended, &mut self.journal, now);
        expire(&mut self.rejected, &mut self.journal, now);
        self.service.expire(now);
    }

    /// Must be called before the node is updated.
    pub fn node_changing(&mut self, node: &Node, after: Option<&NodeFacts>) {
        let mut add = |change, amounts: Option<&Amounts>| {
            let amounts = amounts.map(|it| self.journal.share(it));
            self.journal.add(change, &node.name, None, amounts);
        };
        match (&node.facts, after) {
            (None, Some(after)) => add(Change::NodeAdded, Some(&after.allocatable)),
            (Some(_), None) => add(Change::NodeRemoved, None),
            (Some(before), Some(after)) => {
                if before.cordoned != after.cordoned {
                    add(Change::NodeSchedulable(!after.cordoned), None);
                }
                if before.allocatable != after.allocatable {
                    add(Change::NodeCapacity, Some(&after.allocatable));
                }
            }
            (None, None) => {}
        }
    }

    pub fn take_queue_changes(&mut self, queues: &mut Queues) {
        for QueueChange { path, is_added, is_dynamic: dynamic } in queues.changes.drain(..) {
            let change =
                if is_added { Change::QueueAdded { dynamic } } else { Change::QueueRemoved { dynamic } };
            self.service.note_queue(&path, (!is_added).then_some(self.journal.now));
            self.add(change, &path, None);
        }
    }

    pub fn app_opened(&mut self, app: &Text, queue: &Text) {
        self.opened += 1;
        self.add(Change::AppAdded, app, None);
        self.add(Change::QueueJoined, queue, Some(app));
    }

    pub fn app_ended(&mut self, app: App, queue: Text, state: AppState, cause: Option<Text>) {
        let (App { id, submitter, submitted, mut log, peak, .. }, ended) = (app, self.journal.now);
        log.push((ended, state));
        log.shrink_to_fit();
        self.add(Change::AppState(state), &id, cause.as_ref());
        self.add(Change::QueueLeft, &queue, Some(&id));
        self.add(Change::AppRemoved, &id, None);
        let submitter = truncated(&submitter.identity, submitter.namespace);
        self.ended.push(Finished { id, submitter, queue, submitted, ended, log, peak, cause });
    }

    /// The pods of one application that are rejected for one cause share a record. Returns the cause as it is kept.
    pub fn app_rejected(&mut self, id: &Text, namespace: &Text, pod: &Submission, cause: &str) -> Text {
        let cause = Text::from(cut(cause, MAX_CAUSE));
        self.rejected_pods += 1;
        let last = self.rejected.iter().rfind(|it| it.id == *id && it.submitter.namespace == *namespace);
        if !last.is_some_and(|it| it.state() == AppState::Rejected && it.cause.as_ref() == Some(&cause)) {
            self.add(Change::AppState(AppState::Rejected), id, Some(&cause));
            self.rejected.push(Finished {
                id: id.clone(),
                queue: cut(pod.queue.as_deref().unwrap_or_default(), MAX_NAME).into(),
                submitter: truncated(&pod.identity(), namespace.clone()),
                submitted: pod.created,
                ended: self.journal.now,
                log: vec![(self.journal.now, AppState::Rejected)],
                peak: Amounts::default(),
                cause: Some(cause.clone()),
            });
        }
        cause
    }
}
