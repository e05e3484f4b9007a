//! The latest items of an endless series, each under a number that is never given again.

use std::{collections::VecDeque, ops::Range};

/// It grows only as it fills, and at `MOST` items each new one pushes out the oldest.
#[derive(Clone)]
#[derive_where::derive_where(Default)]
pub struct Ring<T, const MOST: usize> {
    items: VecDeque<T>,
    first: usize,
}

impl<T, const MOST: usize> Ring<T, MOST> {
    pub fn push(&mut self, item: T) {
        let held = self.items.len();
        if held == MOST {
            self.drop_oldest();
        } else if held == self.items.capacity() {
            self.items.reserve_exact(held.max(16).min(MOST - held));
        }
        self.items.push_back(item);
    }

    pub fn drop_oldest(&mut self) {
        self.first += usize::from(self.items.pop_front().is_some());
    }

    pub fn numbers(&self) -> Range<usize> {
        self.first..self.first + self.items.len()
    }

    pub fn get(&self, number: usize) -> Option<&T> {
        self.items.get(number.checked_sub(self.first)?)
    }

    /// The oldest item from the cursor's number on. The cursor moves past it.
    pub fn advance(&self, cursor: &mut usize) -> Option<&T> {
        *cursor = self.first.max(*cursor) + 1;
        self.get(*cursor - 1)
    }

    pub fn get_mut(&mut self, number: usize) -> Option<&mut T> {
        self.items.get_mut(number.checked_sub(self.first)?)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &T> {
        self.items.iter()
    }
}
