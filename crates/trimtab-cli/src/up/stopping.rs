//! Lets the components stop in order, and store what they hold in memory, before their control plane goes.

use std::{cell::Cell, time::Duration};

use tokio::{sync::Notify, time::timeout};

/// The longest that Ctrl-C waits for the manager.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Stopping {
    is_running: Cell<bool>,
    asked: Notify,
}

impl Stopping {
    /// For the manager to run until.
    pub async fn asked(&self) {
        self.is_running.set(true);
        self.asked.notified().await;
    }

    /// Asks a running manager to stop, and returns when it should no longer be waited for.
    pub async fn stop_manager(&self, second_signal: impl Future<Output = ()>) {
        if self.is_running.get() {
            self.asked.notify_one();
            let _ = timeout(PATIENCE, second_signal).await;
        }
    }
}
