//! Waiting pods, in buckets that are tried and parked as one.
//!
//! A bucket has the pods of one application and one class. One that cannot be placed is parked: it leaves the order,
//! and is listed with whatever blocks it. So a pod that fits nowhere costs nothing until that changes.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use derive_more::{Index, IndexMut};
use foldhash::HashMap;
use trimtab::Key;

use super::{AppId, Backoff, BucketId, ClassId, Cluster, Id, NodeId, PodId, Queues, Table, TermId, Turn};
use crate::{time::Time, wait_reason::WaitReason};

/// A waiting pod that is being tried.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub pod: PodId,
    pub bucket: BucketId,
    pub app: AppId,
    pub class: ClassId,
    pub since: Time,
}

#[derive(Default)]
pub struct Bucket {
    pub app: AppId,
    pub class: ClassId,
    priority: i32,
    pub backoff: Option<Backoff>,
    /// By creation time and key.
    pub pods: BTreeMap<(Time, Key), PodId>,
    /// Its place within its application, unless it is parked.
    turn: Option<Turn>,
    pub reason: Option<Arc<WaitReason>>,
    pub reason_changed: Time,
    /// Whether there has been a review since the reason was computed.
    pub is_reason_stale: bool,
    pub has_tried_preempting: bool,
}

/// What the buckets of one class share.
#[derive(Default)]
pub struct ClassWait {
    buckets: usize,
    /// The buckets that lack only a node.
    pub parked: BTreeSet<BucketId>,
    pub reason: Option<Arc<WaitReason>>,
    pub reserved: Option<NodeId>,
    pub has_tried_reserving: bool,
}

#[derive(Default, Index, IndexMut)]
pub struct Backlog {
    #[index]
    #[index_mut]
    buckets: Table<BucketId, Bucket>,
    ids: HashMap<(AppId, ClassId, Option<Time>), BucketId>,
    pub classes: BTreeMap<ClassId, ClassWait>,
    /// The classes that fit no node, also by the terms that could change that.
    pub unschedulable: BTreeSet<ClassId>,
    by_term: BTreeSet<(TermId, ClassId)>,
    /// The buckets that any change for the better may help: borrowers, and gangs that have not started.
    pub eager: BTreeSet<BucketId>,
    /// Applications to which an earlier leader had promised room. They take it before anybody's turn.
    pub promised: BTreeSet<AppId>,
    pub reservations: usize,
    pub is_review_planned: bool,
}

sizes!(Backlog: buckets, ids, classes, unschedulable, by_term, promised);

impl Bucket {
    pub fn is_parked(&self) -> bool {
        self.turn.is_none()
    }

    pub fn head(&self) -> Option<PodId> {
        self.pods.values().next().copied()
    }
}

impl Backlog {
    pub fn class(&mut self, class: ClassId) -> &mut ClassWait {
        self.classes.entry(class).or_default()
    }

    /// The bucket for such a pod, which is made if need be.
    pub(super) fn bucket_for(
        &mut self,
        app: AppId,
        class: ClassId,
        priority: i32,
        backoff: Option<Backoff>,
        now: Time,
    ) -> BucketId {
        *self.ids.entry((app, class, backoff.as_ref().map(|it| it.until))).or_insert_with(|| {
            self.classes.entry(class).or_default().buckets += 1;
            self.buckets.insert(Bucket {
                app,
                class,
                priority,
                backoff,
                reason_changed: now,
                ..Bucket::default()
            })
        })
    }

    /// Removes a bucket that has no pods.
    pub(super) fn remove(&mut self, id: BucketId, queues: &mut Queues, cluster: &mut Cluster) {
        self.withdraw(id, queues);
        let Bucket { app, class, backoff, .. } = self.buckets.remove(id);
        self.ids.remove(&(app, class, backoff.map(|it| it.until)));
        let wait = self.class(class);
        wait.parked.remove(&id);
        wait.buckets -= 1;
        if wait.buckets == 0 {
            self.reserve(class, None, cluster);
            self.retry_class(class, queues, cluster);
            self.classes.remove(&class);
        }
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
        let mut next = Some(queues.apps[app].queue);
        while let Some(queue) = next.map(|id| &mut queues.all[id]) {
            next = queue.parent;
            self.wake(std::mem::take(&mut queue.held), queues);
        }
        self.wake_eager(queues);
    }

    /// Wakes every bucket, and has its reason, its reservation and its preemption computed again. With `at_once`, a
    /// new reason is written without a pause.
    pub fn review(&mut self, at_once: bool, queues: &mut Queues) {
        // A review out of turn leaves the timer set. A second one would renew itself for as long as the cluster changes.
        self.is_review_planned &= at_once;
        for wait in self.classes.values_mut() {
            (wait.reason, wait.has_tried_reserving) = (None, false);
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

    /// Has a class that was unschedulable tried again.
    pub fn retry_class(&mut self, class: ClassId, queues: &mut Queues, cluster: &Cluster) {
        if self.unschedulable.remove(&class) {
            for term in cluster.required_terms(class) {
                self.by_term.remove(&(term, class));
            }
            let parked = std::mem::take(&mut self.class(class).parked);
            self.wake(parked, queues);
        }
    }

    /// Moves a class's reservation to a node, or with `None` ends it.
    pub fn reserve(&mut self, class: ClassId, node: Option<NodeId>, cluster: &mut Cluster) {
        let Some(wait) = self.classes.get_mut(&class) else { return };
        if let Some(old) = std::mem::replace(&mut wait.reserved, node) {
            self.reservations -= 1;
            cluster.reserve(old, None);
        }
        if let Some(node) = node {
            self.reservations += 1;
            cluster.reserve(node, Some(class));
        }
    }

    /// A reservation is for all waiting pods of a class. This is the one for which it is shown.
    pub fn first_in_line(&self, class: ClassId) -> Option<PodId> {
        self.classes.get(&class)?.parked.iter().find_map(|it| self.buckets.get(*it)?.head())
    }
}
