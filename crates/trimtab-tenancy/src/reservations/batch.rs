//! Decides the requests that are waiting, and reserves them all in one swap.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until, timeout};
use trimtab::{Failure, Result};

use super::{Reservations, Version};
use crate::model::{Model, Name};
use crate::quota::decide::{Batch, Decision, Increase};
use crate::quota::ledger::{Entry, Ledger, Write};

/// The most in one batch, and the most that wait for the next. Further ones wait for a place.
pub(super) const MAX_JOBS: usize = 256;
/// The longest that one batch may take.
const TIMEOUT: Duration = Duration::from_secs(5);
/// The longest pause after a swap.
const MAX_PAUSE: Duration = Duration::from_millis(100);

pub(crate) enum Job {
    Decide { increase: Arc<Increase>, patient: bool },
    Announce { write: Write, namespaces: Vec<Name> },
}

pub(super) type Submitted = (Job, oneshot::Sender<Decision>);

/// The announced changes that the model does not show, in the trees of these jobs.
fn unseen_changes(model: &Model, ledger: &mut Ledger, jobs: &[Submitted]) -> Vec<Entry> {
    let root = |namespace: &str| model.forest.ancestry(namespace).last().map(|root| &root.name);
    let roots: HashSet<_> = jobs
        .iter()
        .filter_map(|(job, _)| match job {
            Job::Decide { increase, .. } => root(&increase.write.namespace),
            Job::Announce { .. } => None,
        })
        .collect();
    ledger.retire(model);
    ledger.changes(|namespace| root(namespace).is_some_and(|root| roots.contains(root)))
}

fn decide(model: &Model, ledger: Ledger, jobs: &[Submitted]) -> (Ledger, Vec<Decision>) {
    let mut batch = Batch::new(model, ledger);
    let decisions = jobs.iter().map(|(job, _)| match job {
        Job::Decide { increase, patient } => batch.decide(increase, *patient),
        Job::Announce { write, namespaces } => batch.announce(write, namespaces),
    });
    let decisions = decisions.collect();
    batch.ledger.require_trees(model);
    (batch.ledger, decisions)
}

impl Reservations {
    /// Decides a job once. What is admitted has been written to the ledger.
    pub async fn submit(&self, job: Job) -> Decision {
        let (reply, decision) = oneshot::channel();
        // If it cannot be sent, the reply is dropped with it.
        let _ = self.jobs.send((job, reply)).await;
        decision.await.unwrap_or_else(|_| Decision::Wait("this replica is stopping".into()))
    }

    pub(super) async fn decide_batches(
        self: Arc<Self>,
        mut submitted: mpsc::Receiver<Submitted>,
    ) -> Result<(), Failure> {
        let mut jobs = Vec::new();
        while submitted.recv_many(&mut jobs, MAX_JOBS).await > 0 {
            jobs.retain(|(_, reply)| !reply.is_closed());
            let (decisions, took) = match timeout(TIMEOUT, self.decide_batch(&jobs)).await {
                Ok(Ok(decided)) => decided,
                failed => {
                    let cause =
                        failed.ok().and_then(Result::err).map_or("it is busy".into(), |it| it.to_string());
                    let wait =
                        Decision::Wait(format!("the ledger of hierarchical quotas cannot be used: {cause}"));
                    (vec![wait; jobs.len()], Duration::ZERO)
                }
            };
            // A replica that swapped without a pause would win every race against another. The pause also
            // gathers the next batch.
            let next = Instant::now() + MAX_PAUSE.min(took.mul_f64(fastrand::f64() * 2.0));
            for ((_, reply), decision) in jobs.drain(..).zip(decisions) {
                let _ = reply.send(decision);
            }
            sleep_until(next).await;
        }
        Ok(())
    }

    /// Also tells how long its swap took.
    async fn decide_batch(&self, jobs: &[Submitted]) -> Result<(Vec<Decision>, Duration)> {
        let mut cached = self.cached();
        loop {
            let is_current = cached.is_none();
            let Version { metadata, mut ledger } = match cached.take() {
                Some(cached) => cached,
                None => self.load().await?,
            };
            let (serial, changes) =
                (ledger.serial, self.world.read(|model| unseen_changes(model, &mut ledger, jobs)));
            self.ask_server(&mut ledger, changes, false).await?;
            let (ledger, decisions) = self.world.read(|model| decide(model, ledger, jobs));
            let began = Instant::now();
            // An answer that reserves nothing has no swap to show that it came from the present ledger.
            let holds = if ledger.serial == serial {
                is_current || decisions.iter().all(|it| matches!(it, Decision::Wait(_) | Decision::Disputed))
            } else {
                self.swap(&metadata, ledger).await?
            };
            if holds {
                return Ok((decisions, began.elapsed()));
            }
        }
    }
}
