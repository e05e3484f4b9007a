//! Whose turn it is. Each queue keeps its children sorted, and a change sorts only its own path again.

use std::cmp::Reverse;

use trimtab::Key;

use super::{AppId, BucketId, Queue, QueueId, Queues, ROOT};
use crate::{
    amounts::{Amount, Amounts, Resource, WHOLE},
    config::ApplicationOrder,
    facts::Text,
    time::Time,
};

/// A pod's place within its application: by priority, then age, then name.
pub type Turn = (Reverse<i32>, Time, Key);

/// The least goes first. The names and the child itself only break ties.
pub(super) type Rank = ([i64; 3], Text, Child);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Child {
    Queue(QueueId),
    App(AppId),
}

/// A child's entries in its parent.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Listing {
    priority: Option<i64>,
    rank: Option<Rank>,
}

impl Queue {
    fn relist(&mut self, old: Listing, new: &Listing) {
        if old.priority != new.priority {
            if let Some(priority) = old.priority {
                self.priorities.add(priority, -1);
            }
            if let Some(priority) = new.priority {
                self.priorities.add(priority, 1);
            }
        }
        if old.rank != new.rank {
            old.rank.map(|rank| self.ready.remove(&rank));
            self.ready.extend(new.rank.clone());
        }
    }

    fn weigh(&self, priority: i64, by_policy: i64, last: i64) -> [i64; 3] {
        if self.policy.priority_first { [-priority, by_policy, last] } else { [by_policy, -priority, last] }
    }
}

impl Queues {
    pub fn offer(&mut self, app: AppId, turn: Turn, bucket: BucketId) {
        self.apps[app].ready.insert(turn, bucket);
        self.unranked.insert(app);
    }

    pub fn withdraw(&mut self, app: AppId, turn: &Turn) {
        self.apps[app].ready.remove(turn);
        self.unranked.insert(app);
    }

    pub fn set_capacity(&mut self, capacity: &Amounts) {
        if self.capacity != *capacity {
            self.capacity = capacity.clone();
            self.reorder_all();
        }
    }

    pub(super) fn reorder_all(&mut self) {
        self.unranked.extend(self.apps.iter().filter(|it| !it.1.ready.is_empty()).map(|it| it.0));
    }

    /// The pods to try next.
    pub fn next(&mut self) -> Option<BucketId> {
        while let Some(app) = self.unranked.pop_first() {
            let listing = self.listing_of_app(app);
            self.relist(app, listing);
        }
        let mut queue = ROOT;
        loop {
            match self.all.get(queue)?.ready.first()?.2 {
                Child::Queue(child) => queue = child,
                Child::App(app) => return self.apps[app].ready.first_key_value().map(|it| *it.1),
            }
        }
    }

    pub(super) fn unlist(&mut self, app: AppId) {
        self.unranked.remove(&app);
        self.relist(app, Listing::default());
    }

    fn relist(&mut self, app: AppId, listing: Listing) {
        let app = &mut self.apps[app];
        let mut id = app.queue;
        let old = std::mem::replace(&mut app.listing, listing);
        self.all[id].relist(old, &app.listing);
        while let Some(parent) = self.all[id].parent {
            let new = self.listing_of_queue(id, parent);
            let old = std::mem::take(&mut self.all[id].listing);
            self.all[parent].relist(old, &new);
            self.all[id].listing = new;
            id = parent;
        }
    }

    fn listing_of_app(&self, id: AppId) -> Listing {
        let app = &self.apps[id];
        let (queue, priority) = (&self.all[app.queue], app.priority().map(i64::from));
        let rank = priority.filter(|_| !app.ready.is_empty()).map(|priority| {
            let by_policy = self.app_share(id).unwrap_or(app.submitted.0);
            (queue.weigh(priority, by_policy, app.submitted.0), app.id.clone(), Child::App(id))
        });
        Listing { priority, rank }
    }

    fn listing_of_queue(&self, id: QueueId, parent: QueueId) -> Listing {
        let queue = &self.all[id];
        let priority = queue.priority();
        let rank = priority.filter(|_| !queue.ready.is_empty()).map(|priority| {
            let pending = queue.pending.dominant_share_of(&self.capacity);
            let keys = self.all[parent].weigh(priority, self.queue_share(id, parent), -pending);
            (keys, queue.path.clone(), Child::Queue(id))
        });
        Listing { priority, rank }
    }

    /// What orders the applications of a leaf, unless their age does.
    pub fn app_share(&self, id: AppId) -> Option<i64> {
        let app = &self.apps[id];
        match self.all[app.queue].policy.order {
            ApplicationOrder::Fifo => None,
            ApplicationOrder::Fair => Some(self.share(app.queue, &app.used)),
            ApplicationOrder::Usage => {
                let past = self.past_shares.of_user(&app.submitter.identity.user);
                Some(past.saturating_add(app.used.dominant_share_of(&self.capacity)))
            }
        }
    }

    /// What orders a queue among its siblings. A tenant's is negative while it is within its guarantee.
    pub fn queue_share(&self, id: QueueId, parent: QueueId) -> i64 {
        let queue = &self.all[id];
        let is_by_use = self.all[parent].policy.order == ApplicationOrder::Usage;
        if is_by_use || queue.tenant.is_some() {
            self.weighted_share(queue, if is_by_use { self.past_shares.of_queue(&queue.path) } else { 0 })
        } else {
            self.share(id, &queue.usage.used)
        }
    }

    fn in_cluster(&self, resource: &Resource) -> Option<Amount> {
        Some(self.capacity.get(resource)).filter(|amount| *amount > 0)
    }

    /// Negative within its guarantee. Beyond that, it is the part of the cluster that it uses in excess, with
    /// the part that it used in the `past`, for each unit of its weight.
    fn weighted_share(&self, queue: &Queue, past: i64) -> i64 {
        let (used, due) = (&queue.usage.used, &queue.terms.guaranteed);
        let of_guarantee = used.dominant_share(|it| due.get(it).filter(|amount| *amount > 0));
        if of_guarantee < WHOLE && due.0.values().any(|amount| *amount > 0) {
            return of_guarantee - WHOLE;
        }
        let beyond =
            |(it, amount): (&Resource, Amount)| (it.clone(), (amount - due.get(it).unwrap_or(0)).max(0));
        let share = used.iter().map(beyond).collect::<Amounts>().dominant_share(|it| self.in_cluster(it));
        share.saturating_add(past) / queue.weight.map_or(1, |it| it.get().into())
    }

    /// The largest part of what is due to a queue: its guarantee, or else the nearest maximum.
    fn share(&self, id: QueueId, used: &Amounts) -> i64 {
        used.dominant_share(|resource| {
            let nearest_max = || self.path(id).find_map(|it| it.1.terms.max.get(resource));
            let guaranteed = self.all[id].terms.guaranteed.get(resource).filter(|amount| *amount > 0);
            guaranteed.or_else(nearest_max).or_else(|| self.in_cluster(resource))
        })
    }
}
