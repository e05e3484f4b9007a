//! Keeps us from creating a `hierarchy` or `config` between the admission of a client's own and its storage.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::model::Name;

/// How long an admitted create is given to be stored.
const STORAGE: Duration = Duration::from_secs(3);

/// By namespace, which is empty for `config`.
#[derive(Clone, Default)]
pub(crate) struct Arrivals(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    expected_until: HashMap<Name, Instant>,
    creating: HashSet<Name>,
}

impl Arrivals {
    /// Holds back our own create for a while.
    pub fn expect(&self, namespace: &str) {
        let (mut state, now) = (self.0.lock(), Instant::now());
        state.expected_until.retain(|_, until| *until > now);
        state.expected_until.insert(namespace.into(), now + STORAGE);
    }

    /// Whether a create of ours is in flight.
    pub fn is_creating(&self, namespace: &str) -> bool {
        self.0.lock().creating.contains(namespace)
    }

    /// A guard to hold while creating the object, or else how long to wait.
    pub fn begin_create(&self, namespace: &str) -> Result<Creating, Duration> {
        let mut state = self.0.lock();
        let until = state.expected_until.get(namespace);
        if let Some(left) = until.and_then(|until| until.checked_duration_since(Instant::now())) {
            return Err(left);
        }
        state.creating.insert(namespace.into());
        Ok(Creating { arrivals: self.clone(), namespace: namespace.into() })
    }
}

/// A create of ours, until this is dropped.
pub(crate) struct Creating {
    arrivals: Arrivals,
    namespace: Name,
}

impl Drop for Creating {
    fn drop(&mut self) {
        self.arrivals.0.lock().creating.remove(&self.namespace);
    }
}
