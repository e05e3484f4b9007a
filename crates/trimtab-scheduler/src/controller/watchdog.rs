//! Fails the liveness check when the scheduling loop is stuck in one step.

use std::{future::poll_fn, pin::pin, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

/// A step takes milliseconds. The kubelet then waits for several failed probes, so a slow step alone restarts nothing.
const LONGEST_STEP: Duration = Duration::from_secs(10);

/// Holds when the step under way began. Waiting, as for the API server or for a term, is no step.
#[derive(Clone, Default)]
pub struct Watchdog(Arc<Mutex<Option<Instant>>>);

/// Ends the step, also if it panics.
struct StepGuard<'a>(&'a Watchdog);

impl Drop for StepGuard<'_> {
    fn drop(&mut self) {
        *self.0.0.lock() = None;
    }
}

impl Watchdog {
    /// Runs a task, each poll of which starts a step.
    pub async fn watch<T>(self, task: impl Future<Output = T>) -> T {
        let mut task = pin!(task);
        poll_fn(|context| {
            let _step = StepGuard(&self);
            self.next_step();
            task.as_mut().poll(context)
        })
        .await
    }

    /// For the watched task to call when it moves on without waiting.
    pub fn next_step(&self) {
        *self.0.lock() = Some(Instant::now());
    }

    pub fn check(&self) -> Result<(), String> {
        match self.0.lock().map(|began| began.elapsed()).filter(|it| *it > LONGEST_STEP) {
            Some(elapsed) => Err(format!("the scheduling loop has been stuck for {} s", elapsed.as_secs())),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_task_is_in_a_step_while_it_runs_and_not_while_it_waits() {
        let watchdog = Watchdog::default();
        let task = async {
            assert!(watchdog.0.lock().is_some());
            std::future::pending::<()>().await;
        };
        let mut task = pin!(watchdog.clone().watch(task));
        assert!((&mut task).now_or_never().is_none() && watchdog.0.lock().is_none());
    }
}
