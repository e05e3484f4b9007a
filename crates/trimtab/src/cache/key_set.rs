//! The keys under one value of an index. Many values have only one, which then needs no allocation.

use foldhash::HashSet;
use itertools::Either;

use crate::Key;

#[derive(Default)]
pub(super) enum KeySet {
    #[default]
    Empty,
    One(Key),
    Many(Box<HashSet<Key>>),
}

pub(super) fn is_sparse(length: usize, capacity: usize) -> bool {
    length < capacity / 4
}

impl KeySet {
    pub(super) fn insert(&mut self, key: &Key) {
        match self {
            Self::Empty => *self = Self::One(key.clone()),
            Self::One(only) if only == key => {}
            Self::One(only) => {
                *self = Self::Many(Box::new([only.clone(), key.clone()].into_iter().collect()));
            }
            Self::Many(keys) => drop(keys.insert(key.clone())),
        }
    }

    pub(super) fn remove(&mut self, key: &Key) {
        match self {
            Self::One(only) if only == key => *self = Self::Empty,
            Self::Many(keys) => {
                keys.remove(key);
                if keys.is_empty() {
                    *self = Self::Empty;
                } else if is_sparse(keys.len(), keys.capacity()) {
                    keys.shrink_to(keys.len() * 2);
                }
            }
            _ => {}
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Key> {
        match self {
            Self::Empty => Either::Left(None.into_iter()),
            Self::One(only) => Either::Left(Some(only).into_iter()),
            Self::Many(keys) => Either::Right(keys.iter()),
        }
    }
}
