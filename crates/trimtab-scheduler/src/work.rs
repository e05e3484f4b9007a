//! A count of the work that this thread has done, by which long jobs are cut into steps.
//!
//! A unit is about one lookup of a label. Unlike a clock, the count is the same in every run, so decisions that depend
//! on it replay from a seed and tests can bound it.

use std::cell::Cell;

/// After this much, a step ends at its next chance.
pub const STEP: u64 = 500_000;
/// A gang is tried in one piece, and given up after this much.
pub const TRIAL: u64 = 40 * STEP;
/// What it costs to enter a pod in one set of accounts, or to take it out.
pub const POD: usize = 100;

thread_local! {
    static SPENT: Cell<u64> = const { Cell::new(0) };
}

#[inline]
pub fn spend(units: usize) {
    SPENT.set(SPENT.get().wrapping_add(units as u64));
}

/// What a search among that many sorted items costs.
#[inline]
pub fn search(items: usize) {
    spend(1 + (items | 1).ilog2() as usize / 2);
}

/// Measures from its start. Do not keep one across an await, which may change the thread.
pub struct Meter(u64);

impl Meter {
    pub fn start() -> Self {
        Self(SPENT.get())
    }

    pub fn spent(&self) -> u64 {
        SPENT.get().wrapping_sub(self.0)
    }

    pub fn is_exhausted(&self) -> bool {
        self.spent() >= STEP
    }
}
