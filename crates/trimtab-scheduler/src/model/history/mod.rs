//! What the core remembers only for people to read: events, finished applications, counts and charts.
//!
//! No decision reads any of this, and it sets no timers.

mod journal;
mod ring;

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

#[derive(Default)]
pub struct History {
    now: Time,
    pub started: Time,
    pub journal: Journal,
    pub ended: Ring<Finished, MAX_ENDED>,
    pub rejected: Ring<Finished, MAX_REJECTED>,
    pub samples: Ring<Sample, MAX_SAMPLES>,
    pub tally: Tally,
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

/// As much of a submitter as a record keeps.
fn on_record(who: &Identity, namespace: Text) -> Submitter {
    let groups = who.groups.iter().take(MAX_GROUPS).map(|it| cut(it, MAX_NAME).to_owned()).collect();
    let identity = Identity { user: cut(&who.user, MAX_NAME).to_owned(), groups };
    Submitter { identity, namespace, requested: None, parent_queue: None }
}

fn expire<const MOST: usize>(apps: &mut Ring<Finished, MOST>, journal: &mut Journal, now: Time) {
    for number in apps.numbers() {
        let Some(app) = apps.get_mut(number).filter(|it| it.ended + EXPIRY <= now) else { return };
        if app.state() != AppState::Expired {
            app.log.push((app.ended + EXPIRY, AppState::Expired));
            journal.add(now, Change::AppState(AppState::Expired), &app.id, None, None);
        }
        if app.ended + RETENTION <= now {
            apps.drop_oldest();
        }
    }
}

impl History {
    pub fn new(now: Time) -> Self {
        Self { now, started: now, sampled: now, ..Self::default() }
    }

    /// All but the rings, which fill up on purpose.
    #[cfg(test)]
    pub fn sizes(&self) -> [(&'static str, usize); 1] {
        [("allocations", self.allocations.iter().flatten().count())]
    }

    pub fn allocation(&self, pod: PodId) -> Option<&Allocation> {
        self.allocations.get(pod.index())?.as_ref()
    }

    fn add(&mut self, change: Change, object: &Text, detail: Option<&Text>) {
        self.journal.add(self.now, change, object, detail, None);
    }

    /// Nothing has changed since the clock last moved, so the samples of a quiet time can be taken afterwards.
    pub fn advance(&mut self, now: Time, usage: &Usage) {
        self.now = now;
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
    }

    /// Call it before the node takes these facts.
    pub fn node_changing(&mut self, node: &Node, after: Option<&NodeFacts>) {
        let mut add = |change, amounts: Option<&Amounts>| {
            let amounts = amounts.map(|it| self.journal.share(it));
            self.journal.add(self.now, change, &node.name, None, amounts);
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
            self.add(
                if is_added { Change::QueueAdded { dynamic } } else { Change::QueueRemoved { dynamic } },
                &path,
                None,
            );
        }
    }

    pub fn app_opened(&mut self, app: &Text, queue: &Text) {
        self.opened += 1;
        self.add(Change::AppAdded, app, None);
        self.add(Change::QueueJoined, queue, Some(app));
    }

    pub fn app_entered(&mut self, app: &Text, state: AppState) {
        self.add(Change::AppState(state), app, None);
    }

    pub fn app_ended(&mut self, app: App, queue: Text, state: AppState, cause: Option<Text>) {
        let (App { id, submitter, submitted, mut log, peak, .. }, ended) = (app, self.now);
        log.push((ended, state));
        log.shrink_to_fit();
        self.add(Change::AppState(state), &id, cause.as_ref());
        self.add(Change::QueueLeft, &queue, Some(&id));
        self.add(Change::AppRemoved, &id, None);
        let submitter = on_record(&submitter.identity, submitter.namespace);
        self.ended.push(Finished { id, submitter, queue, submitted, ended, log, peak, cause });
    }

    /// The pods of one application that are rejected for one cause share a record. Returns the cause as it is kept.
    pub fn app_rejected(
        &mut self,
        id: &Text,
        namespace: &Text,
        submission: &Submission,
        cause: &str,
    ) -> Text {
        let cause = Text::from(cut(cause, MAX_CAUSE));
        self.rejected_pods += 1;
        let last = self.rejected.iter().rfind(|it| it.id == *id && it.submitter.namespace == *namespace);
        if !last.is_some_and(|it| it.state() == AppState::Rejected && it.cause.as_ref() == Some(&cause)) {
            self.add(Change::AppState(AppState::Rejected), id, Some(&cause));
            self.rejected.push(Finished {
                id: id.clone(),
                queue: cut(submission.queue.as_deref().unwrap_or_default(), MAX_NAME).into(),
                submitter: on_record(&submission.identity(), namespace.clone()),
                submitted: submission.created,
                ended: self.now,
                log: vec![(self.now, AppState::Rejected)],
                peak: Amounts::default(),
                cause: Some(cause.clone()),
            });
        }
        cause
    }
}

/// Records what happens to one of our pods.
pub struct PodJournal<'a> {
    pub history: &'a mut History,
    /// The counts of its queue.
    pub leaf: &'a mut Tally,
    pub id: PodId,
    pub uid: &'a Text,
    pub app: &'a Text,
    pub request: &'a Amounts,
}

impl PodJournal<'_> {
    pub fn add(&mut self, change: Change) {
        self.add_with(change, None);
    }

    fn add_with(&mut self, change: Change, on_node: Option<(Change, &Text)>) {
        let History { journal, now, .. } = self.history;
        let amounts = journal.share(self.request);
        if let Some((change, node)) = on_node {
            journal.add(*now, change, node, Some(self.uid), Some(amounts.clone()));
        }
        journal.add(*now, change, self.app, Some(self.uid), Some(amounts));
    }

    pub fn allocated(&mut self, node: Text, at: Time) {
        self.history.tally.allocated += 1;
        self.leaf.allocated += 1;
        self.add_with(Change::Allocated, Some((Change::NodeAllocated, &node)));
        let (allocations, index) = (&mut self.history.allocations, self.id.index());
        if allocations.len() <= index {
            allocations.resize(index + 1, None);
        }
        allocations[index] = Some(Allocation { at, node });
    }

    /// Returns whether the pod had a node.
    pub fn released(&mut self, change: Change) -> bool {
        let Some(allocation) = self.history.allocations.get_mut(self.id.index()).and_then(Option::take)
        else {
            return false;
        };
        self.history.tally.released += 1;
        self.leaf.released += 1;
        self.add_with(change, Some((Change::NodeReleased, &allocation.node)));
        true
    }
}
