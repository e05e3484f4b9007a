//! Waiting pods, in buckets that are tried and parked as one.
//!
//! A bucket has the pods of one application, one gang or none, and one class. One that cannot be placed is parked: it leaves the order,
//! and is listed with whatever blocks it. So a pod that fits nowhere costs nothing until that changes.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use derive_more::{Index, IndexMut};
use foldhash::HashMap;
use trimtab::Key;
use trimtab_api::outlook::{Lack, Outlook, Preemption};

use super::{
    AppId, Backoff, BucketId, ClassId, Cluster, GangId, Id, PodId, QueueId, Queues, Table, TermId, Turn,
};
use crate::{config::ApplicationOrder, facts::Text, time::Time, wait_reason::WaitReason};

/// A waiting pod that is being tried.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub pod: PodId,
    pub bucket: BucketId,
    pub app: AppId,
    pub class: ClassId,
    pub gang: Option<GangId>,
    pub since: Time,
}

#[derive(Clone, Default)]
pub struct Bucket {
    pub app: AppId,
    pub class: ClassId,
    pub gang: Option<GangId>,
    pub priority: i32,
    pub backoff: Option<Backoff>,
    /// By creation time and key.
    pub pods: BTreeMap<(Time, Key), PodId>,
    /// Its place within its application, unless it is parked.
    turn: Option<Turn>,
    pub reason: Option<Arc<WaitReason>>,
    pub outlook: Option<Outlook>,
    pub reason_changed: Time,
    /// Whether there has been a review since the reason was computed.
    pub is_reason_stale: bool,
    pub has_tried_preempting: bool,
    /// Whether its first pod has lacked a node for long enough to stand in line.
    pub is_in_line: bool,
    /// Its entry among its class's parked buckets.
    parked_as: Option<Parked>,
}

/// A bucket by its leaf queue and its application's age, which is the order of a `fifo` queue.
type Parked = (QueueId, Time, BucketId);

/// What the buckets of one class share.
#[derive(Clone, Default)]
pub struct ClassWait {
    buckets: usize,
    /// The buckets that lack only a node.
    parked: BTreeSet<Parked>,
    pub reason: Option<Arc<WaitReason>>,
    pub lack: Option<Lack>,
    /// The leaf queues for whose pods no victims were found since the last review.
    pub without_victims: BTreeSet<QueueId>,
}

#[derive(Clone, Default, Index, IndexMut)]
pub struct Backlog {
    #[index]
    #[index_mut]
    buckets: Table<BucketId, Bucket>,
    ids: HashMap<(AppId, ClassId, Option<GangId>, Option<Time>), BucketId>,
    pub classes: BTreeMap<ClassId, ClassWait>,
    /// The classes that fit no node, also by the terms that could change that.
    pub unschedulable: BTreeSet<ClassId>,
    by_term: BTreeSet<(TermId, ClassId)>,
    /// The buckets that any change for the better may help: borrowers, and members that must stay in a domain.
    pub eager: BTreeSet<BucketId>,
    /// Applications to which an earlier leader had promised room. They take it before anybody's turn.
    pub promised: BTreeSet<AppId>,
    /// The nodes that were promised to their pods, until they have had that turn.
    pub nominated: BTreeMap<PodId, Text>,
    /// The work of the searches for victims that failed since the last review.
    pub fruitless_work: u64,
    pub is_review_planned: bool,
}

sizes!(Backlog: buckets, ids, classes, unschedulable, by_term, promised, nominated);

impl Bucket {
    pub fn is_parked(&self) -> bool {
        self.turn.is_none()
    }

    /// Whether its reason is to be computed when it is next parked.
    pub fn needs_reason(&self, now: Time) -> bool {
        let is_overtaken =
            |it: &Outlook| matches!(it.preemption, Preemption::May { at, .. } if Time::from(at) <= now);
        self.reason.is_none() || self.is_reason_stale || self.outlook.as_ref().is_some_and(is_overtaken)
    }

    pub fn head(&self) -> Option<PodId> {
        self.pods.values().next().copied()
    }
}

impl Backlog {
    pub fn has(&self, id: BucketId) -> bool {
        self.buckets.get(id).is_some()
    }

    pub fn buckets(&self) -> impl Iterator<Item = (BucketId, &Bucket)> {
        self.buckets.iter()
    }

    pub fn class(&mut self, class: ClassId) -> &mut ClassWait {
        self.classes.entry(class).or_default()
    }

    /// The bucket for such a pod, which is made if need be.
    pub(super) fn bucket_for(
        &mut self,
        app: AppId,
        class: ClassId,
        gang: Option<GangId>,
        priority: i32,
        backoff: Option<Backoff>,
        now: Time,
    ) -> BucketId {
        *self.ids.entry((app, class, gang, backoff.as_ref().map(|it| it.until))).or_insert_with(|| {
            self.classes.entry(class).or_default().buckets += 1;
            self.buckets.insert(Bucket {
                app,
                class,
                gang,
                priority,
                backoff,
                reason_changed: now,
                ..Bucket::default()
            })
        })
    }

    /// Removes a bucket that has no pods.
    pub(super) fn remove(&mut self, id: BucketId, queues: &mut Queues, cluster: &Cluster) {
        self.withdraw(id, queues);
        self.pass_on(id, queues);
        let Bucket { app, class, gang, backoff, .. } = self.buckets.remove(id);
        self.ids.remove(&(app, class, gang, backoff.map(|it| it.until)));
        let wait = self.class(class);
        wait.buckets -= 1;
        if wait.buckets == 0 {
            self.retry_class(class, queues, cluster);
            self.classes.remove(&class);
        }
    }

    /// Lists a bucket with its class, to be woken when that may fit.
    pub fn list_with_class(&mut self, id: BucketId, queues: &Queues) {
        let (bucket, app) = (&self.buckets[id], &queues.apps[self.buckets[id].app]);
        let (class, entry) = (bucket.class, (app.queue, app.submitted, id));
        if let Some(old) = self.buckets[id].parked_as.replace(entry) {
            self.class(class).parked.remove(&old);
        }
        self.class(class).parked.insert(entry);
    }

    /// For a bucket that lacks no node: takes it off its class's list, and wakes the next of its queue there.
    pub fn pass_on(&mut self, id: BucketId, queues: &mut Queues) {
        let class = self.buckets[id].class;
        let Some(entry @ (leaf, ..)) = self.buckets[id].parked_as.take() else { return };
        let parked = &mut self.classes.entry(class).or_default().parked;
        parked.remove(&entry);
        let next = parked.range((leaf, Time::LONG_AGO, BucketId::first())..).next().map(|&(.., next)| next);
        self.wake(next.filter(|_| !self.unschedulable.contains(&class)), queues);
    }

    /// Puts a bucket in the order, under its first pod.
    pub(super) fn offer(&mut self, id: BucketId, queues: &mut Queues) {
        self.withdraw(id, queues);
        let bucket = &mut self.buckets[id];
        let Some((created, key)) = bucket.pods.keys().next().cloned() else { return };
        let turn = (Reverse(bucket.priority), created, key);
        bucket.turn = Some(turn.clone());
        queues.offer(bucket.app, turn, id);
    }

    /// Takes a bucket out of the order.
    pub fn withdraw(&mut self, id: BucketId, queues: &mut Queues) {
        let bucket = &mut self.buckets[id];
        if let Some(turn) = bucket.turn.take() {
            queues.withdraw(bucket.app, &turn);
        }
    }

    /// Puts parked buckets back in the order. An id may be out of date, since a needless try is harmless.
    pub fn wake(&mut self, ids: impl IntoIterator<Item = BucketId>, queues: &mut Queues) {
        for id in ids {
            if self.buckets.get(id).is_some_and(Bucket::is_parked) {
                self.offer(id, queues);
            }
        }
    }

    pub fn wake_eager(&mut self, queues: &mut Queues) {
        let eager = std::mem::take(&mut self.eager);
        self.wake(eager, queues);
    }

    /// Wakes the buckets that a limit of the application's queue, or of one above, blocks.
    pub fn wake_limited(&mut self, app: AppId, queues: &mut Queues) {
        self.wake_limited_at(queues.apps[app].queue, queues);
    }

    /// The same for a queue, which may have gone.
    pub fn wake_limited_at(&mut self, leaf: QueueId, queues: &mut Queues) {
        let mut next = queues.all.get(leaf).map(|_| leaf);
        while let Some(queue) = next.map(|id| &mut queues.all[id]) {
            next = queue.parent;
            self.wake(std::mem::take(&mut queue.held), queues);
        }
        self.wake_eager(queues);
    }

    /// Wakes every bucket, and has its reason and its preemption computed again. With `at_once`, a
    /// new reason is written without a pause.
    pub fn review(&mut self, at_once: bool, queues: &mut Queues) {
        // A review out of turn leaves the timer set. A second one would renew itself for as long as the cluster changes.
        self.is_review_planned &= at_once;
        for wait in self.classes.values_mut() {
            (wait.reason, wait.lack) = (None, None);
            wait.without_victims.clear();
        }
        for (_, bucket) in self.buckets.iter_mut() {
            (bucket.is_reason_stale, bucket.has_tried_preempting) = (true, false);
            if at_once {
                bucket.reason_changed = Time::LONG_AGO;
            }
        }
        self.wake(self.buckets.ids(), queues);
    }

    /// The unschedulable classes that depend on what a term counts.
    pub fn unschedulable_by(&self, term: TermId) -> impl Iterator<Item = ClassId> {
        self.by_term.range((term, ClassId::first())..=(term, ClassId::last())).map(|&(_, class)| class)
    }

    pub fn mark_unschedulable(&mut self, class: ClassId, cluster: &Cluster) {
        if self.unschedulable.insert(class) {
            self.by_term.extend(cluster.required_terms(class).map(|term| (term, class)));
        }
    }

    /// Has a class that was unschedulable tried again. Of a `fifo` queue's buckets only the first is woken, and it
    /// [passes on](Self::pass_on) its turn. So an exit costs the same however many pods wait.
    pub fn retry_class(&mut self, class: ClassId, queues: &mut Queues, cluster: &Cluster) {
        if !self.unschedulable.remove(&class) {
            return;
        }
        for term in cluster.required_terms(class) {
            self.by_term.remove(&(term, class));
        }
        let mut from = (QueueId::first(), Time::LONG_AGO, BucketId::first());
        while let Some(&(leaf, submitted, bucket)) = self.class(class).parked.range(from..).next() {
            self.wake([bucket], queues);
            let is_fifo = queues.all.get(leaf).is_some_and(|it| it.policy.order == ApplicationOrder::Fifo);
            from = if is_fifo {
                (leaf.next(), Time::LONG_AGO, BucketId::first())
            } else {
                (leaf, submitted, bucket.next())
            };
        }
    }
}
