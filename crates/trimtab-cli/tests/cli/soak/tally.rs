//! What happened, how often, and what went wrong.

use std::{collections::BTreeMap, fmt::Display};

use jiff::Timestamp;
use parking_lot::Mutex;

#[derive(Default)]
pub struct Tally {
    counts: Mutex<BTreeMap<String, usize>>,
    breaches: Mutex<Vec<String>>,
}

/// With the time, as in the programs' logs.
pub fn say(line: impl Display) {
    println!("{:.1} {line}", Timestamp::now());
}

impl Tally {
    pub fn count(&self, what: impl Into<String>) {
        self.add(what, 1);
    }

    pub fn add(&self, what: impl Into<String>, times: usize) {
        *self.counts.lock().entry(what.into()).or_default() += times;
    }

    /// Fails with those of `expected` that have not happened.
    pub fn lacks(&self, expected: &[String]) -> Result<(), String> {
        let counts = self.counts.lock();
        let absent: Vec<_> = expected.iter().filter(|it| counts.get(*it).is_none_or(|it| *it == 0)).collect();
        if absent.is_empty() { Ok(()) } else { Err(format!("none of {absent:?}")) }
    }

    /// The run goes on, so that a long one shows all that it can.
    pub fn breach(&self, what: String) {
        say(format_args!("BREACH: {what}"));
        self.breaches.lock().push(what);
    }

    pub fn has_breach(&self, start: &str) -> bool {
        self.breaches.lock().iter().any(|it| it.starts_with(start))
    }

    pub fn print(&self) {
        for (what, times) in &*self.counts.lock() {
            println!("{times:>7}  {what}");
        }
    }

    pub fn conclude(&self) {
        let breaches = self.breaches.lock().clone();
        assert!(breaches.is_empty(), "{breaches:#?}");
        self.print();
    }
}
