//! Counting in and out: amounts, and a set whose members may be there several times.

use std::collections::{BTreeMap, btree_map::Entry};

use crate::amounts::Amounts;

/// Adds `by`, or with `false` subtracts it.
pub fn shift(amounts: &mut Amounts, by: &Amounts, up: bool) {
    if up { *amounts += by } else { *amounts -= by }
}

#[derive_where::derive_where(Default)]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counts<T>(BTreeMap<T, u32>);

impl<T: Ord> Counts<T> {
    /// Adds it `times` more times, or with a negative number takes it away.
    pub fn add(&mut self, member: T, times: i32) {
        match self.0.entry(member) {
            Entry::Occupied(mut entry) => match entry.get().saturating_add_signed(times) {
                0 => drop(entry.remove()),
                count => *entry.get_mut() = count,
            },
            Entry::Vacant(entry) if times > 0 => drop(entry.insert(times.unsigned_abs())),
            Entry::Vacant(_) => {}
        }
    }

    pub fn contains(&self, member: &T) -> bool {
        self.0.contains_key(member)
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn least(&self) -> Option<&T> {
        self.0.keys().next()
    }

    pub fn greatest(&self) -> Option<&T> {
        self.0.keys().next_back()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&T, u32)> {
        self.0.iter().map(|(member, count)| (member, *count))
    }
}
