//! When the load sent its recent requests for pods, so that the witness can tell which of them raced a move.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::PATIENCE;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Request {
    Create,
    /// To so many thousandths of a CPU.
    Resize(u64),
}

/// By the pod's name, which is never used twice.
#[derive(Default)]
pub struct Sent(Mutex<BTreeMap<(String, Request), Instant>>);

impl Sent {
    /// Call it just before sending. Of several attempts, the first counts.
    pub fn note(&self, pod: &str, request: Request) {
        let mut times = self.0.lock();
        times.retain(|_, at| at.elapsed() < PATIENCE);
        times.entry((pod.into(), request)).or_insert_with(Instant::now);
    }

    pub fn when(&self, pod: &str, request: Request) -> Option<Instant> {
        self.0.lock().get(&(pod.into(), request)).copied()
    }
}
