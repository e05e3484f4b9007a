//! The order of keys that are due: by priority, in turns among namespaces, then first come first served.

use std::{
    collections::{BTreeMap, VecDeque},
    hash::BuildHasher,
};

use foldhash::HashMap;

use super::{Priority, Verdict};
use crate::QueueKey;

/// A level that has been passed over this often in a row goes next.
const PATIENCE: u32 = 7;

/// The keys of one priority. A group is a cluster and namespace.
struct Level<K> {
    /// Each group's keys by ticket. An emptied group stays until its turn comes.
    groups: HashMap<u64, BTreeMap<u64, K>>,
    rota: VecDeque<u64>,
    len: usize,
    passed_over: u32,
}

pub(super) struct Turns<K> {
    levels: [Level<K>; 3],
    hasher: foldhash::quality::RandomState,
}

impl<K: QueueKey> Turns<K> {
    pub(super) fn new() -> Self {
        let level = |_| Level { groups: HashMap::default(), rota: VecDeque::new(), len: 0, passed_over: 0 };
        Self { levels: std::array::from_fn(level), hasher: foldhash::quality::RandomState::default() }
    }

    pub(super) fn len(&self, priority: Priority) -> usize {
        self.levels[priority as usize].len
    }

    fn group(&self, key: &K) -> u64 {
        self.hasher.hash_one((key.cluster(), key.namespace()))
    }

    pub(super) fn insert(&mut self, key: K, priority: Priority, ticket: u64) {
        let group = self.group(&key);
        let level = &mut self.levels[priority as usize];
        let keys = level.groups.entry(group).or_insert_with(|| {
            level.rota.push_back(group);
            BTreeMap::new()
        });
        keys.insert(ticket, key);
        level.len += 1;
    }

    pub(super) fn remove(&mut self, key: &K, priority: Priority, ticket: u64) {
        let group = self.group(key);
        let level = &mut self.levels[priority as usize];
        if level.groups.get_mut(&group).and_then(|keys| keys.remove(&ticket)).is_some() {
            level.len -= 1;
        }
    }

    /// Takes the next key whose group `judge` does not hold back.
    pub(super) fn pop(&mut self, judge: &mut impl FnMut(&K) -> Verdict) -> Option<(K, Verdict)> {
        let overdue = (0..3).filter(|&level| self.levels[level].passed_over >= PATIENCE).min();
        let (served, found) = overdue
            .into_iter()
            .chain((0..3).rev())
            .find_map(|level| Some((level, self.levels[level].pop(judge)?)))?;
        for (index, level) in self.levels.iter_mut().enumerate() {
            let waits = index != served && level.len > 0;
            level.passed_over =
                if waits { level.passed_over.saturating_add(u32::from(index < served)) } else { 0 };
        }
        Some(found)
    }
}

impl<K> Level<K> {
    fn pop(&mut self, judge: &mut impl FnMut(&K) -> Verdict) -> Option<(K, Verdict)> {
        for _ in 0..self.rota.len() {
            let group = self.rota.pop_front()?;
            let Some(first) = self.groups.get_mut(&group).and_then(BTreeMap::first_entry) else {
                self.groups.remove(&group);
                continue;
            };
            self.rota.push_back(group);
            let verdict = judge(first.get());
            if verdict != Verdict::Hold {
                self.len -= 1;
                return Some((first.remove(), verdict));
            }
        }
        None
    }
}
