//! The reads that are waiting for a watch to show a write. While there is one, no socket pauses.

use std::{
    sync::Arc,
    task::{Context, Poll, Waker},
};

use parking_lot::Mutex;

/// Clones share one count.
#[derive(Clone, Default)]
pub(crate) struct Waiters(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    count: usize,
    /// The tasks whose sockets have paused since the last waiter came.
    paused: Vec<Waker>,
}

/// Counts as a waiter until it is dropped.
pub(crate) struct Waiter(Waiters);

/// Closed sockets leave their wakers behind. Dropping a live one only lets its pause run out.
const MAX_PAUSED: usize = 64;

impl Waiters {
    pub(crate) fn join(&self) -> Waiter {
        let mut state = self.0.lock();
        state.count += 1;
        state.paused.drain(..).for_each(Waker::wake);
        Waiter(self.clone())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.lock().count == 0
    }

    /// Ready while there is a waiter.
    pub(super) fn poll_any(&self, task: &Context<'_>) -> Poll<()> {
        let mut state = self.0.lock();
        if state.count > 0 {
            return Poll::Ready(());
        }
        if !state.paused.iter().any(|it| it.will_wake(task.waker())) {
            if state.paused.len() == MAX_PAUSED {
                state.paused.remove(0);
            }
            state.paused.push(task.waker().clone());
        }
        Poll::Pending
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.0.0.lock().count -= 1;
    }
}
