//! The latest changes to applications, nodes and queues, kept small and put into words only when read.

use std::sync::Arc;

use foldhash::HashSet;

use super::{AppState, Ring};
use crate::{amounts::Amounts, facts::Text, time::Time};

const MAX_EVENTS: usize = 100_000;
/// How many different amounts are remembered for later events to share.
const MAX_SHARED: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    AppAdded,
    AppState(AppState),
    AppRemoved,
    Requested,
    RequestCancelled,
    Allocated,
    Released,
    Preempted,
    TimedOut,
    Replaced,
    NodeAdded,
    NodeRemoved,
    NodeSchedulable(bool),
    NodeCapacity,
    NodeAllocated,
    NodeReleased,
    QueueAdded { dynamic: bool },
    QueueRemoved { dynamic: bool },
    QueueJoined,
    QueueLeft,
}

/// Its texts are shared with the objects that it is about.
#[derive(Clone)]
pub struct Event {
    pub at: Time,
    pub change: Change,
    pub object: Text,
    /// The pod or application that came or went, or the cause of a state.
    pub detail: Option<Text>,
    pub amounts: Option<Arc<Amounts>>,
}

const _: () = assert!(size_of::<Event>() <= 56, "the manual states the journal's size");

#[derive(Clone, Default)]
pub struct Journal {
    pub(super) now: Time,
    pub events: Ring<Event, MAX_EVENTS>,
    shared: HashSet<Arc<Amounts>>,
}

impl Journal {
    pub fn share(&mut self, amounts: &Amounts) -> Arc<Amounts> {
        if let Some(known) = self.shared.get(amounts) {
            return known.clone();
        }
        if self.shared.len() == MAX_SHARED {
            self.shared.clear();
        }
        let amounts = Arc::new(amounts.clone());
        self.shared.insert(amounts.clone());
        amounts
    }

    pub fn add(
        &mut self,
        change: Change,
        object: &Text,
        detail: Option<&Text>,
        amounts: Option<Arc<Amounts>>,
    ) {
        let (object, detail) = (object.clone(), detail.cloned());
        self.events.push(Event { at: self.now, change, object, detail, amounts });
    }
}
