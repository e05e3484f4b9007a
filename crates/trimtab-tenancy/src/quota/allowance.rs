//! Room that a replica reserves ahead of a stream of creates, so that most of them need no write to the ledger.
//!
//! The others count an allowance in full. Its holder decides each create as usual, and takes what it admits from the
//! allowance. At its next swap it gives the allowance back, and enters what it took.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use trimtab::Quantity;

use super::decide::Batch;
use super::ledger::{Effect, Entry, Ledger};
use crate::model::objects::GroupResource;
use crate::model::usage::{Scopes, Usage};
use crate::model::{Model, Name};

/// How long an allowance may be used, from before its swap was sent. Its holder hears of no move or limit meanwhile,
/// so those wait this long before they are admitted.
pub(crate) const TERM: Duration = Duration::from_secs(1);
/// Creates are a stream if this many came within this time. An allowance is for at least as many objects.
const STREAM: (usize, Duration) = (4, Duration::from_secs(1));
/// An allowance is for this many times the creates that came within that time. Every request waits for a swap.
const GROWTH: usize = 8;
/// The most objects in one allowance.
const MAX_OBJECTS: usize = 256;
/// An allowance takes at most this part of the room that is free, since a replica that dies holds it until it expires.
const SHARE: usize = 8;
/// How many creates are remembered, to find streams by.
const MAX_RECENT: usize = 256;
/// The most allowances of one replica, and the most amounts in each. They take room in the ledger.
const MAX_ALLOWANCES: usize = 8;
const MAX_AMOUNTS: usize = 16;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Allowance {
    pub serial: u64,
    /// Random for each process.
    pub holder: u32,
    pub resource: GroupResource,
    /// It counts against every limit at or above any of these. The first is the nearest namespace with a limit, and
    /// the others are those below it that have since been moved or given a limit.
    pub namespaces: Vec<Name>,
    pub usage: Usage,
}

/// Creates that count against the same limits.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Stream {
    resource: GroupResource,
    limited: Name,
    scopes: Scopes,
}

/// The stream of a create, and what it uses.
fn stream_of<'a>(model: &Model, entry: &'a Entry) -> Option<(Stream, &'a Usage)> {
    let (Effect::Uses(usage), None) = (&entry.effect, entry.write.base) else { return None };
    let limited =
        model.forest.ancestry(&entry.write.namespace).into_iter().find(|it| !it.limits.is_empty())?;
    let (resource, scopes) = (entry.write.resource.clone(), usage.scopes.clone());
    Some((Stream { resource, limited: limited.name.clone(), scopes }, usage))
}

/// What is left of the allowances of one swap.
#[derive(Clone, Default)]
pub(crate) struct Grant(HashMap<Stream, Usage>);

/// One replica's allowances.
pub(crate) struct Holder {
    id: u32,
    usable: Option<(Grant, Instant)>,
    /// Admitted from an allowance, and not yet in the ledger.
    taken: Ledger,
    /// The latest creates that were admitted, oldest first.
    recent: VecDeque<(Instant, Stream, Usage)>,
    /// Whether the ledger may hold an allowance of ours.
    owes: bool,
}

impl Holder {
    pub fn new(id: u32) -> Self {
        Self { id, usable: None, taken: Ledger::default(), recent: VecDeque::new(), owes: false }
    }

    pub fn owes(&self) -> bool {
        self.owes
    }

    /// Replaces our allowances in `ledger` by what has been taken from them.
    pub fn give_back(&mut self, model: &Model, ledger: &mut Ledger) {
        self.taken.retire(model);
        ledger.allowances.retain(|it| it.holder != self.id);
        ledger.require_seen_by(&self.taken);
        for Entry { write, effect, .. } in self.taken.entries.iter().cloned() {
            ledger.push(write, effect);
        }
    }

    /// Takes all of these new entries from the allowances, or none. Tells which.
    pub fn take(&mut self, model: &Model, entries: &[Entry], now: Instant) -> bool {
        let Some((mut left, until)) = self.usable.clone().filter(|(_, until)| now < *until) else {
            return false;
        };
        let mut take = |entry| {
            let (stream, usage) = stream_of(model, entry)?;
            let left = left.0.get_mut(&stream)?;
            usage.amounts.iter().try_for_each(|(key, &amount)| {
                let left = left.amounts.get_mut(key).filter(|left| **left >= amount)?;
                *left -= amount;
                Some(())
            })
        };
        if !entries.iter().all(|entry| take(entry).is_some()) {
            return false;
        }
        self.usable = Some((left, until));
        self.taken.entries.extend_from_slice(entries);
        true
    }

    /// Notes entries that were admitted, by either way.
    pub fn admitted(&mut self, model: &Model, entries: &[Entry], now: Instant) {
        let creates = entries.iter().filter_map(|entry| stream_of(model, entry));
        self.recent.extend(creates.map(|(stream, usage)| (now, stream, usage.clone())));
        self.recent.drain(..self.recent.len().saturating_sub(MAX_RECENT));
    }

    /// Gives up the present allowances, ahead of a swap whose outcome may never be known.
    pub fn stop_taking(&mut self) {
        self.usable = None;
    }

    /// Adds to the batch's ledger an allowance for each stream that is far from its limits.
    pub fn ask(&mut self, batch: &mut Batch, now: Instant) -> Grant {
        let mut grant = Grant::default();
        // Its holder would not learn that such a change has been stored.
        if !batch.ledger.changes(|_| true).is_empty() {
            return grant;
        }
        let mut streams = HashMap::<&Stream, (usize, Usage)>::new();
        for (_, stream, usage) in self.recent.iter().filter(|it| now < it.0 + STREAM.1) {
            let (count, largest) = streams.entry(stream).or_insert_with(|| (0, usage.clone()));
            *count += 1;
            for (key, &amount) in &usage.amounts {
                largest.amounts.entry(key.clone()).and_modify(|it| *it = amount.max(*it)).or_insert(amount);
            }
        }
        streams.retain(|_, (count, largest)| *count >= STREAM.0 && largest.amounts.len() <= MAX_AMOUNTS);
        for (stream, (count, largest)) in streams.into_iter().take(MAX_ALLOWANCES) {
            let Stream { resource, limited, .. } = stream;
            let sizes = std::iter::successors(Some(MAX_OBJECTS.min(GROWTH * count)), |size| Some(size / 2));
            let mut sizes = sizes.take_while(|&size| size >= STREAM.0);
            if let Some(size) =
                sizes.find(|size| batch.has_room(resource, limited, times(&largest, size * SHARE)))
            {
                let usage = times(&largest, size);
                grant.0.insert(stream.clone(), usage.clone());
                batch.ledger.serial += 1;
                batch.ledger.allowances.push(Allowance {
                    serial: batch.ledger.serial,
                    holder: self.id,
                    resource: resource.clone(),
                    namespaces: vec![limited.clone()],
                    usage,
                });
                self.owes = true;
            }
        }
        grant
    }

    /// The swap that was sent at `sent`, with this grant, has been stored.
    pub fn swapped(&mut self, grant: Grant, sent: Instant) {
        self.owes = !grant.0.is_empty();
        self.usable = Some((grant, sent + TERM));
        self.taken = Ledger::default();
    }
}

fn times(usage: &Usage, factor: usize) -> Usage {
    let amounts = usage
        .amounts
        .iter()
        .map(|(key, &it)| (key.clone(), std::iter::repeat_n(it, factor).sum::<Quantity>()));
    Usage { amounts: amounts.collect(), scopes: usage.scopes.clone(), pod: None }
}
