//! The order of keys that are due: by priority, and then first come first served, within a share for each namespace.

use std::{
    collections::{BTreeMap, VecDeque},
    hash::BuildHasher,
};

use foldhash::HashMap;

use super::{Priority, Verdict};
use crate::QueueKey;

/// A priority that has been skipped this often in a row goes next.
const MAX_SKIPS: u32 = 7;
/// The most places in the line that one group holds. Its further keys join at the back as these are served, so a flood
/// delays others by no more than this many runs. With a single place, every backlog would be served out of order, and
/// that lengthens its longest wait.
const PLACES: usize = 8;

#[derive_where::derive_where(Default)]
struct Group<K> {
    /// By ticket.
    keys: BTreeMap<u64, K>,
    places: usize,
}

/// The keys of one priority. A group is a cluster and namespace.
#[derive_where::derive_where(Default)]
struct Level<K> {
    /// An emptied group stays until its last place has come up.
    groups: HashMap<u64, Group<K>>,
    /// The line. A place serves its group's oldest key.
    line: VecDeque<u64>,
    len: usize,
    skips: u32,
}

#[derive_where::derive_where(Default)]
pub(super) struct Turns<K> {
    levels: [Level<K>; 3],
    hasher: foldhash::quality::RandomState,
}

impl<K: QueueKey> Turns<K> {
    pub(super) fn lengths(&self) -> [usize; 3] {
        self.levels.each_ref().map(|level| level.len)
    }

    fn group(&self, key: &K) -> u64 {
        self.hasher.hash_one((key.cluster(), key.namespace()))
    }

    pub(super) fn insert(&mut self, key: K, priority: Priority, ticket: u64) {
        let group = self.group(&key);
        let level = &mut self.levels[priority as usize];
        let Group { keys, places } = level.groups.entry(group).or_default();
        keys.insert(ticket, key);
        if *places < keys.len().min(PLACES) {
            *places += 1;
            level.line.push_back(group);
        }
        level.len += 1;
    }

    pub(super) fn remove(&mut self, key: &K, priority: Priority, ticket: u64) {
        let group = self.group(key);
        let level = &mut self.levels[priority as usize];
        if level.groups.get_mut(&group).and_then(|group| group.keys.remove(&ticket)).is_some() {
            level.len -= 1;
        }
    }

    /// Takes the next key whose group `judge` does not hold back.
    pub(super) fn pop(&mut self, judge: &mut impl FnMut(&K) -> Verdict) -> Option<(K, Verdict)> {
        let overdue = (0..3).filter(|&level| self.levels[level].skips >= MAX_SKIPS).min();
        let (served, found) = overdue
            .into_iter()
            .chain((0..3).rev())
            .find_map(|level| Some((level, self.levels[level].pop(judge)?)))?;
        for (index, level) in self.levels.iter_mut().enumerate() {
            let waits = index != served && level.len > 0;
            level.skips = if waits { level.skips.saturating_add(u32::from(index < served)) } else { 0 };
        }
        Some(found)
    }
}

impl<K> Level<K> {
    fn pop(&mut self, judge: &mut impl FnMut(&K) -> Verdict) -> Option<(K, Verdict)> {
        for _ in 0..self.line.len() {
            let id = self.line.pop_front()?;
            let Some(group) = self.groups.get_mut(&id) else { continue };
            let judged = group.keys.first_entry().map(|first| (judge(first.get()), first));
            let found =
                judged.filter(|it| it.0 != Verdict::Hold).map(|(verdict, first)| (first.remove(), verdict));
            if group.keys.len() >= group.places {
                self.line.push_back(id);
            } else if group.places > 1 {
                group.places -= 1;
            } else {
                self.groups.remove(&id);
            }
            if found.is_some() {
                self.len -= 1;
                return found;
            }
        }
        None
    }
}
