//! What the core remembers only for people to read: events, finished applications, counts and charts.
//!
//! The rest of the core calls the `note_` methods, and no decision reads any of this. It sets no timers.

mod journal;
mod ring;

use std::{collections::BTreeMap, time::Duration};

use foldhash::HashMap;
use trimtab::util::cut;

use self::journal::Journal;
pub use self::{
    journal::{Change, Event},
    ring::Ring,
};
use super::{
    Core, PodId,
    cluster::NodeId,
    pods::Fate,
    queues::{App, AppId, AppState, ROOT, Submitter},
};
use crate::{
    amounts::{Amount, Amounts},
    config::Identity,
    facts::{NodeFacts, PodFacts, Role, Standing, Submission, Text},
    time::Time,
};

const GANG_FAILURE: &str = "its gang did not get all its room in time";
const MAX_ENDED: usize = 10_000;
/// They are kept apart, so that a workload that is rejected over and over pushes out no other history.
const MAX_REJECTED: usize = 1000;
/// How long after its end an application is `Expired`, and how long until it is forgotten.
const EXPIRY: Duration = Duration::from_hours(3 * 24);
const OBLIVION: Duration = Duration::from_hours(4 * 24);
const SAMPLE_PERIOD: Duration = Duration::from_mins(1);
const MAX_SAMPLES: usize = 24 * 60;
/// A record outlives the pod whose annotations it quotes, so it keeps only so many groups, and bytes of a name or cause.
const MAX_GROUPS: usize = 16;
const MAX_NAME: usize = 256;
const MAX_CAUSE: usize = 1024;

#[derive(Default)]
pub(super) struct Records {
    pub started: Time,
    pub journal: Journal,
    pub ended: Ring<Finished, MAX_ENDED>,
    pub rejected: Ring<Finished, MAX_REJECTED>,
    pub samples: Ring<Sample, MAX_SAMPLES>,
    pub tally: Tally,
    pub opened: u64,
    pub rejected_pods: u64,
    /// By pod: when it got its node, and which.
    allocated: Vec<Option<(Time, Text)>>,
    /// Why each placeholder that we are deleting goes.
    endings: HashMap<PodId, Change>,
    sampled: Time,
}

/// Counts since the start, of the whole scheduler or of one leaf queue.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub allocated: u64,
    pub released: u64,
    pub completed: u64,
    pub failed: u64,
}

/// What is recorded of one application.
#[derive(Default)]
pub struct Notes {
    /// The last state that went into the journal.
    told: Option<AppState>,
    pub peak: Amounts,
    /// By task group: how many placeholders were replaced, and how many timed out.
    pub placeholders: BTreeMap<Text, [usize; 2]>,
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

impl Records {
    pub fn new(now: Time) -> Self {
        Self { started: now, sampled: now, ..Self::default() }
    }

    /// All but the rings, which fill up on purpose.
    #[cfg(test)]
    pub fn sizes(&self) -> [(&'static str, usize); 2] {
        [("allocations", self.allocated.iter().flatten().count()), ("endings", self.endings.len())]
    }

    pub fn allocated_at(&self, pod: PodId) -> Option<Time> {
        Some(self.allocated.get(pod)?.as_ref()?.0)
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
        if app.ended + OBLIVION <= now {
            apps.drop_oldest();
        }
    }
}

impl Core {
    /// How many pods have been given a node.
    pub fn allocations(&self) -> u64 {
        self.records.tally.allocated
    }

    /// Nothing has changed since the clock last moved, so the samples of a quiet time can be taken afterwards.
    pub(super) fn note_time(&mut self) {
        let (records, usage) = (&mut self.records, &self.queues.all[ROOT].usage);
        if self.now < records.sampled + SAMPLE_PERIOD {
            return;
        }
        let due = self.now.since(records.sampled).as_secs() / SAMPLE_PERIOD.as_secs();
        for period in due.saturating_sub(MAX_SAMPLES as u64)..due {
            let at = records.sampled + Duration::from_secs(SAMPLE_PERIOD.as_secs() * (period + 1));
            records.samples.push(Sample { at, applications: usage.apps, pods: usage.used.pods });
        }
        records.sampled = records.sampled + Duration::from_secs(SAMPLE_PERIOD.as_secs() * due);
        expire(&mut records.ended, &mut records.journal, self.now);
        expire(&mut records.rejected, &mut records.journal, self.now);
    }

    /// Before the node takes these facts.
    pub(super) fn note_node(&mut self, id: NodeId, after: Option<&NodeFacts>) {
        let (node, journal) = (&self.cluster.nodes[id], &mut self.records.journal);
        let mut add = |change, amounts: Option<&Amounts>| {
            let amounts = amounts.map(|it| journal.share(it));
            journal.add(self.now, change, &node.name, None, amounts);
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

    /// Takes in the queues that have come and gone.
    pub(super) fn note_queues(&mut self) {
        for (change, path) in self.queues.changes.drain(..) {
            self.records.journal.add(self.now, change, &path, None, None);
        }
    }

    pub(super) fn note_opening(&mut self, id: AppId) {
        self.note_queues();
        let (app, records) = (&self.queues.apps[id], &mut self.records);
        records.opened += 1;
        records.journal.add(self.now, Change::AppAdded, &app.id, None, None);
        records.journal.add(
            self.now,
            Change::QueueJoined,
            &self.queues.queue_of(id).path,
            Some(&app.id),
            None,
        );
    }

    pub(super) fn note_state(&mut self, id: AppId) {
        let app = &mut self.queues.apps[id];
        let state = app.state().1;
        if app.notes.told.replace(state) != Some(state) {
            self.records.journal.add(self.now, Change::AppState(state), &app.id, None, None);
            // A failing application takes no more pods, so it is no longer found by its id.
            let ending = (state == AppState::Failing).then(|| (state, Some(GANG_FAILURE.into())));
            self.declarations.tell(&app.submitter.namespace, &app.id, ending);
        }
    }

    /// Closes an application that has no pods, and keeps its record.
    pub(super) fn finish(&mut self, id: AppId) {
        let has_failed = self.queues.apps[id].state().1 == AppState::Failing;
        self.count(id, |tally| *if has_failed { &mut tally.failed } else { &mut tally.completed } += 1);
        let (queue, ended) = (self.queues.queue_of(id).path.clone(), self.now);
        let App { id, submitter, submitted, mut log, notes, .. } = self.queues.close(id);
        let state = if has_failed { AppState::Failed } else { AppState::Completed };
        let cause = has_failed.then(|| Text::from(GANG_FAILURE));
        log.push((ended, state));
        log.shrink_to_fit();
        let journal = &mut self.records.journal;
        journal.add(ended, Change::AppState(state), &id, cause.as_ref(), None);
        journal.add(ended, Change::QueueLeft, &queue, Some(&id), None);
        journal.add(ended, Change::AppRemoved, &id, None, None);
        self.declarations.tell(&submitter.namespace, &id, Some((state, cause.clone())));
        self.records.ended.push(Finished {
            id,
            submitter: on_record(&submitter.identity, submitter.namespace),
            queue,
            submitted,
            ended,
            log,
            peak: notes.peak,
            cause,
        });
        self.note_queues();
    }

    /// The pods of one application that are rejected for one cause share a record.
    pub(super) fn note_rejection(&mut self, facts: &PodFacts, submission: &Submission, cause: &str) {
        self.note_queues();
        let (namespace, records) = (&facts.footprint.namespace, &mut self.records);
        let cause = Text::from(cut(cause, MAX_CAUSE));
        let id = submission.application(namespace, &facts.uid, self.config.settings.unique_app_ids);
        records.rejected_pods += 1;
        self.declarations.tell(namespace, &id, Some((AppState::Rejected, Some(cause.clone()))));
        let last = records.rejected.iter().rfind(|it| it.id == id && it.submitter.namespace == *namespace);
        if last.is_some_and(|it| it.state() == AppState::Rejected && it.cause.as_ref() == Some(&cause)) {
            return;
        }
        records.journal.add(self.now, Change::AppState(AppState::Rejected), &id, Some(&cause), None);
        records.rejected.push(Finished {
            id,
            queue: cut(submission.queue.as_deref().unwrap_or_default(), MAX_NAME).into(),
            submitter: on_record(&submission.identity(), namespace.clone()),
            submitted: submission.created,
            ended: self.now,
            log: vec![(self.now, AppState::Rejected)],
            peak: Amounts::default(),
            cause: Some(cause),
        });
    }

    /// A pod that is new to the books.
    pub(super) fn note_arrival(&mut self, id: PodId, standing: &Standing) {
        match standing {
            Standing::Bound { node, since } => self.note_allocation(id, *since, node.clone()),
            _ => self.note_pod(id, Change::Requested, None),
        }
    }

    /// A pod of ours that may have got a node, or lost it.
    pub(super) fn note_stage(&mut self, id: PodId) {
        let node = self.pods[id].node().map(|it| &self.cluster.nodes[it].name);
        if node != self.records.allocated.get(id).and_then(|it| Some(&it.as_ref()?.1)) {
            let node = node.cloned();
            self.note_release(id, Change::Released);
            if let Some(node) = node {
                self.note_allocation(id, self.now, node);
            }
        }
        if let Some(app) = self.pods[id].member.as_ref().map(|it| &mut self.queues.apps[it.app]) {
            app.notes.peak.raise_to(&app.used);
        }
    }

    /// Before a pod leaves the books.
    pub(super) fn note_removal(&mut self, id: PodId) {
        let Some(member) = &self.pods[id].member else { return };
        let is_victim = member.fate != Fate::Stays && !member.role.is_placeholder();
        let usual = if is_victim { Change::Preempted } else { Change::Released };
        let change = self.records.endings.remove(&id).unwrap_or(usual);
        if !self.note_release(id, change) {
            self.note_pod(id, Change::RequestCancelled, None);
        }
    }

    /// Before a placeholder is retired for a member.
    pub(super) fn note_replacement(&mut self, id: PodId) {
        self.note_ending(id, Change::Replaced);
    }

    /// Before all of a gang's placeholders are retired. If its members just left, they have not timed out.
    pub(super) fn note_timeouts(&mut self, id: AppId) {
        let app = &self.queues.apps[id];
        if app.pods.len() > app.placeholders || app.state().1 == AppState::Failing {
            let spare: Vec<_> = app.gang.iter().flat_map(|it| it.spare.values()).flatten().copied().collect();
            for pod in spare {
                self.note_ending(pod, Change::TimedOut);
            }
        }
    }

    fn note_ending(&mut self, id: PodId, change: Change) {
        if let Some(member) = &self.pods[id].member
            && let Role::Placeholder(group) = &member.role
            && self.records.endings.insert(id, change).is_none()
            && let Some(gang) = &self.queues.apps[member.app].gang
            // Any pod can call itself a placeholder, of any group.
            && gang.spec.groups.iter().any(|it| it.name == *group)
        {
            let counts = self.queues.apps[member.app].notes.placeholders.entry(group.clone()).or_default();
            counts[usize::from(change == Change::TimedOut)] += 1;
        }
    }

    fn note_allocation(&mut self, id: PodId, at: Time, node: Text) {
        let Some(app) = self.pods[id].member.as_ref().map(|it| it.app) else { return };
        self.count(app, |tally| tally.allocated += 1);
        self.note_pod(id, Change::Allocated, Some((Change::NodeAllocated, &node)));
        let allocated = &mut self.records.allocated;
        if allocated.len() <= id {
            allocated.resize(id + 1, None);
        }
        allocated[id] = Some((at, node));
    }

    /// Returns whether the pod had a node.
    fn note_release(&mut self, id: PodId, change: Change) -> bool {
        let held = self.records.allocated.get_mut(id).and_then(Option::take);
        let Some(((_, node), member)) = held.zip(self.pods[id].member.as_ref()) else { return false };
        self.count(member.app, |tally| tally.released += 1);
        self.note_pod(id, change, Some((Change::NodeReleased, &node)));
        true
    }

    fn note_pod(&mut self, id: PodId, change: Change, on_node: Option<(Change, &Text)>) {
        let (pod, journal) = (&self.pods[id], &mut self.records.journal);
        let Some(member) = &pod.member else { return };
        let amounts = journal.share(&self.cluster.footprint(pod.shape).request);
        if let Some((change, node)) = on_node {
            journal.add(self.now, change, node, Some(&pod.uid), Some(amounts.clone()));
        }
        journal.add(self.now, change, &self.queues.apps[member.app].id, Some(&pod.uid), Some(amounts));
    }

    fn count(&mut self, app: AppId, add: impl Fn(&mut Tally)) {
        add(&mut self.records.tally);
        add(&mut self.queues.all[self.queues.apps[app].queue].tally);
    }
}
