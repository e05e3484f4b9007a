//! Decides the requests that are waiting, and reserves them all in one swap.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout};
use trimtab::{Failure, Result};

use super::{Reservations, Version};
use crate::quota::allowance::{Holder, TERM};
use crate::quota::decide::Decision;
use crate::quota::round::{Job, Next, decide, unseen_changes};

/// The most in one batch, and the most that wait for the next. Further ones wait for a place.
pub(super) const MAX_JOBS: usize = 256;
/// The longest that one batch may take.
const TIMEOUT: Duration = Duration::from_secs(5);
/// The silence after which allowances are given back.
const QUIET: Duration = Duration::from_millis(200);
/// The longest pause after a swap.
const MAX_PAUSE: Duration = Duration::from_millis(100);

pub(super) type Submitted = (Job, oneshot::Sender<Decision>);

impl Reservations {
    /// Decides a job once. What is admitted is reserved in the ledger.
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
        let (mut waiting, mut holder) = (Vec::new(), Holder::new(fastrand::u32(..)));
        let mut due = Instant::now();
        loop {
            // Requests that are all refused must not keep an allowance from being given back either.
            if !holder.owes() || Instant::now() < due + QUIET {
                tokio::select! {
                    _ = submitted.recv_many(&mut waiting, MAX_JOBS) => {}
                    () = sleep(QUIET), if holder.owes() => {}
                }
            }
            let (jobs, replies): (Vec<_>, Vec<_>) = waiting.drain(..).filter(|it| !it.1.is_closed()).unzip();
            if jobs.is_empty() && !holder.owes() {
                continue;
            }
            let (decisions, took) = match timeout(TIMEOUT, self.decide_batch(&jobs, &mut holder)).await {
                Ok(Ok(decided)) => decided,
                failed => {
                    let cause =
                        failed.ok().and_then(Result::err).map_or("it is busy".into(), |it| it.to_string());
                    let wait =
                        Decision::Wait(format!("the ledger of hierarchical quotas cannot be used: {cause}"));
                    (vec![wait; jobs.len()], Duration::ZERO)
                }
            };
            for (reply, decision) in replies.into_iter().zip(decisions) {
                let _ = reply.send(decision);
            }
            if !took.is_zero() || jobs.is_empty() {
                due = Instant::now() + TERM;
            }
            // A replica that swapped without a pause would win every race against another. The pause also
            // gathers the next batch. With an allowance, the next batches need no swap.
            if !took.is_zero() && !holder.owes() {
                sleep(MAX_PAUSE.min(took.mul_f64(fastrand::f64() * 2.0))).await;
            }
        }
    }

    /// Also tells how long its swap took, if it made one.
    async fn decide_batch(&self, jobs: &[Job], holder: &mut Holder) -> Result<(Vec<Decision>, Duration)> {
        let mut cached = self.cached();
        loop {
            let is_current = cached.is_none();
            let Version { metadata, mut ledger } = match cached.take() {
                Some(cached) => cached,
                None => self.load().await?,
            };
            let changes = self.world.read(|model| {
                holder.give_back(model, &mut ledger);
                unseen_changes(model, &mut ledger, jobs)
            });
            self.ask_server(&mut ledger, changes, false).await?;
            let sent = Instant::now();
            match self.world.read(|model| decide(model, ledger, holder, jobs, is_current, sent)) {
                (decisions, Next::Nothing) => return Ok((decisions, Duration::ZERO)),
                (_, Next::Read) => {}
                (decisions, Next::Swap { ledger, admitted, grant }) => {
                    if self.swap(&metadata, ledger).await? {
                        holder.swapped(grant, sent);
                        self.world.read(|model| holder.admitted(model, &admitted, sent));
                        return Ok((decisions, sent.elapsed()));
                    }
                }
            }
        }
    }

    /// Waits, after an announcement, until no allowance from before it can be used.
    pub async fn outlast_allowances(&self) {
        if self.known.lock().as_ref().is_none_or(|it| !it.ledger.allowances.is_empty()) {
            sleep(TERM).await;
        }
    }
}
