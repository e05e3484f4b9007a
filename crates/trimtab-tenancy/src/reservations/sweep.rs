//! Clears the ledger of what is stored or has expired. Every replica does, so that none waits for a leader.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use trimtab::{Failure, Result};

use super::{Reservations, Version};
use crate::model::Model;
use crate::model::objects::{GroupResource, Watch};
use crate::quota::ledger::{Ages, Ledger};

/// The pause between sweeps while the ledger has entries, and while it has none.
const BUSY: Duration = Duration::from_millis(200);
const IDLE: Duration = Duration::from_secs(1);
/// How long a watch may lag the ledger before the ledger's version is checked against the server.
const LOST: Duration = Duration::from_mins(1);
/// The longest that one sweep may take.
const TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Default)]
struct Sweeper {
    ages: Ages,
    /// The ledger's serial at the last sweep.
    serial: u64,
    behind_since: Option<Instant>,
}

/// Whether nothing is decided by a count of the resource. A count that starts later begins with a list.
fn is_uncounted(model: &Model, ledger: &Ledger, resource: &GroupResource) -> bool {
    let is_failing = model.counts.get(resource).is_some_and(|it| matches!(it.watch, Watch::Failing(_)));
    let may_be_needed = *resource == GroupResource::device_claims() && model.forest.awaits_classes();
    is_failing
        || (ledger.knows_trees(model)
            && !may_be_needed
            && !model.forest.counted_resources().contains(resource))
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
        let entries: Vec<_> = ledger.entries.iter().filter(|it| it.serial <= expired).cloned().collect();
        let allowances: Vec<_> =
            ledger.allowances.iter().filter(|it| it.serial <= expired).cloned().collect();
        // While requests come, their swaps retire what is stored.
        let is_busy = std::mem::replace(&mut sweeper.serial, ledger.serial) != ledger.serial
            || !ledger.allowances.is_empty();
        if is_busy && entries.is_empty() && allowances.is_empty() {
            return Ok(());
        }
        self.ask_server(&mut ledger, entries, true).await?;
        for allowance in allowances {
            // Nobody knows what was taken from it, so the next to decide must have seen every object.
            let newest = match self.world.newest(&allowance.resource, None).await? {
                Some(newest) => newest,
                None if self.world.read(|model| is_uncounted(model, &ledger, &allowance.resource)) => 0,
                None => return Ok(()),
            };
            ledger.expire_allowance(&allowance, newest);
        }
        self.forget_lost_versions(&mut ledger, sweeper).await?;
        if ledger != stored && !self.swap(&metadata, ledger.clone()).await? {
            // Under steady load the ledger changes faster than the server answers, so the answers are kept.
            let Version { metadata, ledger: mut newer } = self.load().await?;
            if newer.adopt_expiry(&ledger, expired) {
                self.swap(&metadata, newer).await?;
            }
        }
        Ok(())
    }

    /// An aggregated API server that has lost its storage counts from the start again, and no watch would ever reach
    /// the version in the ledger. That of the newest object serves as well.
    async fn forget_lost_versions(&self, ledger: &mut Ledger, sweeper: &mut Sweeper) -> Result<()> {
        let behind: Vec<_> = self.world.read(|model| {
            let loaded = model.counts.iter().filter(|(_, counts)| counts.watch == Watch::Loaded);
            loaded.map(|it| it.0).filter(|it| !ledger.knows_objects(model, it)).cloned().collect()
        });
        if behind.is_empty() {
            sweeper.behind_since = None;
        } else if sweeper.behind_since.get_or_insert_with(Instant::now).elapsed() > LOST {
            sweeper.behind_since = None;
            for resource in behind {
                let newest = self.world.newest(&resource, None).await?;
                ledger.seen.entry(resource).and_modify(|seen| *seen = newest.unwrap_or(*seen).min(*seen));
            }
        }
        Ok(())
    }
}
