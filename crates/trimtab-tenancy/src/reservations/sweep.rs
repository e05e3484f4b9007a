//! Clears the ledger of what is stored or has expired. Every replica does, so that none waits for a leader.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use trimtab::{Failure, Result};

use super::{CATCH_UP, Reservations, Version};
use crate::model::Model;
use crate::quota::ledger::{Ages, Ledger};

/// The pause between sweeps while the ledger has entries, and while it has none.
const BUSY: Duration = Duration::from_millis(200);
const IDLE: Duration = Duration::from_secs(1);
/// The longest that one sweep may take.
const TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Default)]
struct Sweeper {
    ages: Ages,
    /// The ledger's serial at the last sweep.
    serial: u64,
}

impl Reservations {
    pub(super) async fn keep_swept(self: Arc<Self>) -> Result<(), Failure> {
        let mut sweeper = Sweeper::default();
        self.world.loaded.wait().await;
        loop {
            if let Ok(Err(error)) = timeout(TIMEOUT, self.sweep(&mut sweeper)).await {
                tracing::warn!(%error, "the quota ledger cannot be swept");
                sleep(5 * IDLE).await;
            }
            let is_first_limit = |model: &Model| model.coverage.epoch.is_none() && !model.counts.is_empty();
            let has_entries = || self.known.lock().as_ref().is_some_and(|it| !it.ledger.entries.is_empty());
            self.world.wait(IDLE, |model| is_first_limit(model) || has_entries()).await;
            sleep(BUSY).await;
        }
    }

    async fn sweep(&self, sweeper: &mut Sweeper) -> Result<()> {
        let Version { metadata, ledger: stored } = match self.cached() {
            Some(cached) => cached,
            None if self.world.read(|model| model.counts.is_empty() && model.coverage.epoch.is_none()) => {
                return Ok(());
            }
            None => self.load().await?,
        };
        let mut ledger = stored.clone();
        let expired = sweeper.ages.expired(&ledger, Instant::now());
        self.world.read(|model| ledger.retire(model));
        let expired: Vec<_> = ledger.entries.iter().filter(|it| it.serial <= expired).cloned().collect();
        // While requests come, their swaps retire what is stored.
        if std::mem::replace(&mut sweeper.serial, ledger.serial) != ledger.serial && expired.is_empty() {
            return Ok(());
        }
        self.ask_server(&mut ledger, expired.clone(), true).await?;
        self.forget_lost_versions(&mut ledger).await;
        if ledger != stored && !self.swap(&metadata, ledger.clone()).await? {
            // Under steady load the ledger changes faster than the server answers, so the answers are kept.
            let Version { metadata, ledger: mut newer } = self.load().await?;
            if newer.adopt_expiry(&ledger, &expired) {
                self.swap(&metadata, newer).await?;
            }
        }
        Ok(())
    }

    /// An aggregated API server that has lost its storage counts from the start again, and no watch would ever reach
    /// the version in the ledger.
    async fn forget_lost_versions(&self, ledger: &mut Ledger) {
        for resource in ledger.seen.keys().cloned().collect::<Vec<_>>() {
            let is_behind = |model: &Model| !ledger.knows_objects(model, &resource);
            let Some(informer) = self.world.counted(&resource) else { continue };
            if self.world.read(is_behind) && informer.catch_up(CATCH_UP).await.is_ok() {
                let latest = |model: &Model| {
                    model.counts.get(&resource).filter(|_| is_behind(model)).map(|it| it.progress.latest)
                };
                if let Some(latest) = self.world.read(latest) {
                    ledger.seen.insert(resource, latest);
                }
            }
        }
    }
}
