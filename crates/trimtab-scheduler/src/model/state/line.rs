//! The line of the groups that do not fit: their places, and the reservations of the first.

use std::collections::{BTreeMap, BTreeSet};

use trimtab::Key;

use super::{BucketId, GangId, Holder, PodId, Reservation, Stage, State};
use crate::{time::Time, wait_reason::PlaceInLine};

/// A gang, or the alike pods of one application, for which the first stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Waiter {
    Gang(GangId),
    Pods(BucketId),
}

/// What a group in line waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Blocked {
    Nodes,
    /// The maximum of a queue.
    Queue,
}

#[derive(Clone, Default)]
pub struct Line {
    pub places: BTreeMap<Waiter, PlaceInLine>,
    /// The places that pods' conditions show, which follow at a limited rate.
    pub shown: BTreeMap<Waiter, PlaceInLine>,
    pub shown_until: Time,
    /// The first stays the first until it starts, so that it cannot starve.
    pub first: Option<Waiter>,
    pub is_stale: bool,
    /// Each plan moves this on in proportion to its work, and the next waits if it is far ahead.
    pub busy_until: Time,
    pub timer: Option<Time>,
    /// The running pods that took reserved room, each with the time by which it promised to stop.
    pub backfilled: BTreeMap<PodId, Time>,
    pub promises: BTreeSet<(Time, PodId)>,
}

sizes!(Line: places, shown, backfilled, promises);

impl Line {
    pub fn set_promise(&mut self, pod: PodId, deadline: Option<Time>) {
        if let Some(old) = self.backfilled.remove(&pod) {
            self.promises.remove(&(old, pod));
        }
        if let Some(deadline) = deadline {
            self.backfilled.insert(pod, deadline);
            self.promises.insert((deadline, pod));
        }
    }
}

impl State {
    /// Whether the pod took reserved room, and is still there after the time that it stated.
    pub fn has_overstayed(&self, pod: PodId) -> bool {
        self.line.backfilled.get(&pod).is_some_and(|deadline| *deadline <= self.now)
    }

    pub fn has_overstayers(&self) -> bool {
        self.line.promises.first().is_some_and(|(deadline, _)| *deadline <= self.now)
    }

    /// Replaces a reservation, or with `None` ends it. What it kept from others is offered to them.
    pub fn reserve(&mut self, holder: Holder, new: Option<Reservation>) {
        let Some(old) = self.constraints.reservations.set(holder, new) else { return };
        self.cluster.changes.nodes.extend(old.nodes.iter().map(|(node, _)| *node));
        self.backlog.wake_limited_at(old.queue, &mut self.queues);
    }

    /// Takes a group out of the line, because it has started or gone.
    pub fn leave_line(&mut self, waiter: Waiter, holder: Holder) {
        if self.line.places.remove(&waiter).is_some() || self.constraints.reservations.get(holder).is_some() {
            self.line.is_stale = true;
            self.line.first.take_if(|first| *first == waiter);
            self.reserve(holder, None);
        }
        self.line.shown.remove(&waiter);
    }

    /// Puts a pod that waited under an earlier leader in line until it is tried, so that nobody takes the room that was
    /// reserved for it before its turn comes.
    pub(super) fn restore_place(&mut self, pod: PodId) {
        let Stage::Waiting(bucket) = self.pods[pod].stage else { return };
        match self.backlog[bucket].gang {
            Some(gang) => self.gangs[gang].blocked = self.gangs[gang].blocked.or(Some(Blocked::Nodes)),
            None => self.backlog[bucket].is_in_line = true,
        }
        self.line.is_stale = true;
    }

    fn waiter_of(&self, pod: PodId) -> Option<Waiter> {
        let Stage::Waiting(bucket) = self.pods[pod].stage else { return None };
        match self.backlog[bucket].gang.filter(|gang| self.gangs[*gang].blocked.is_some()) {
            Some(gang) => Some(Waiter::Gang(gang)),
            None => (self.backlog[bucket].head() == Some(pod)).then_some(Waiter::Pods(bucket)),
        }
    }

    pub fn place_in_line(&self, pod: PodId) -> Option<PlaceInLine> {
        self.line.places.get(&self.waiter_of(pod)?).copied()
    }

    /// The place that the pod's condition is to show.
    pub fn shown_place(&self, key: &Key) -> Option<PlaceInLine> {
        self.line.shown.get(&self.waiter_of(self.pods.find(key)?)?).copied()
    }

    /// The waiting pods that a place in line is about.
    pub fn pods_of(&self, waiter: Waiter) -> Vec<PodId> {
        match waiter {
            Waiter::Pods(bucket) => self.backlog[bucket].head().into_iter().collect(),
            Waiter::Gang(gang) => {
                let buckets = self.gangs[gang].buckets.iter();
                buckets.flat_map(|(bucket, _)| self.backlog[*bucket].pods.values().copied()).collect()
            }
        }
    }
}
