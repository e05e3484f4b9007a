//! The shell around election: reading and writing one Lease.

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::core::ObjectMeta;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::{
    Cluster, Election, Key, Leadership, Result,
    lease::{Deadline, WaitReason, state::Candidate},
    time,
};

/// How often a release is tried on conflict, as with one of our own renewals still in flight.
const RELEASE_ATTEMPTS: u32 = 3;

pub(crate) struct Elector {
    cluster: Cluster,
    key: Key,
    election: Election,
    leadership: Leadership,
    candidate: Candidate,
    /// The Lease's metadata as last seen, or `None` if it must be read again.
    stored: Option<ObjectMeta>,
    /// Whether we have ever sent a claim, and so may have something to release.
    claimed: bool,
    /// The other holder that was last logged.
    other_holder: Option<String>,
}

impl Elector {
    pub(crate) fn new(
        cluster: Cluster,
        key: Key,
        identity: String,
        election: Election,
        leadership: Leadership,
    ) -> Self {
        Self {
            cluster,
            key,
            election,
            leadership,
            candidate: Candidate::new(identity, election),
            stored: None,
            claimed: false,
            other_holder: None,
        }
    }

    /// Acquires and renews the Lease until `release`, then releases it. If dropped, the Lease expires.
    pub(crate) async fn run(mut self, release: CancellationToken) {
        let (mut random, mut led) = (fastrand::Rng::new(), false);
        while !release.is_cancelled() {
            let began = Instant::now();
            if let Some(Err(error)) = release.run_until_cancelled(self.round()).await {
                self.stored = None;
                if !error.is_conflict() && !error.is_already_exists() {
                    tracing::warn!(%error, "leader election failed and will be retried");
                }
                self.leadership.set_wait_reason(WaitReason::Failed(error));
            }
            let term = self.leadership.term();
            match (std::mem::replace(&mut led, term.is_some()), term) {
                (false, Some(term)) => {
                    tracing::info!(lease = %self.key, term = term.number(), "this replica now leads");
                }
                (true, None) => tracing::warn!(lease = %self.key, "this replica no longer leads"),
                _ => {}
            }
            // A standby only reads, and polls faster so that it soon acquires a released Lease.
            let pause =
                time::jittered(if led { self.election.retry } else { self.election.retry / 2 }, &mut random);
            release.run_until_cancelled(tokio::time::sleep_until(began + pause)).await;
        }
        self.leadership.end();
        if !self.claimed {
            return;
        }
        for attempt in 1.. {
            match self.release().await {
                Err(error) if error.is_conflict() && attempt < RELEASE_ATTEMPTS => {}
                Err(error) => return tracing::warn!(%error, "cannot release the lease; it will expire"),
                Ok(()) => return,
            }
        }
    }

    async fn round(&mut self) -> Result<()> {
        if self.stored.is_some() && self.candidate.is_holder() {
            match self.claim().await {
                Err(error) if error.is_conflict() || error.is_not_found() => {
                    self.leadership.counters().slow_renewals.inc();
                }
                done => return done,
            }
        }
        self.read().await?;
        if !self.candidate.is_holder() {
            self.leadership.end();
        }
        self.claim().await
    }

    async fn read(&mut self) -> Result<()> {
        let leases = self.cluster.select::<Lease>().on_lease_lane(self.election.renew_deadline / 2);
        self.stored = None;
        if let Some(lease) = leases.get(&self.key).await? {
            self.observe(lease);
        }
        Ok(())
    }

    fn observe(&mut self, lease: Lease) {
        self.candidate.observe(&lease.spec.unwrap_or_default(), Instant::now());
        self.stored = Some(lease.metadata);
    }

    async fn claim(&mut self) -> Result<()> {
        // Others count from when they see the write, which is later, so we always stop first.
        let (sent, deadline) = (Instant::now(), Deadline::after(self.election.renew_deadline));
        let leading = self.leadership.term().is_some();
        let Some(record) = self.candidate.claim(leading, sent, jiff::Timestamp::now()) else {
            self.stand_by();
            return Ok(());
        };
        let number = record.lease_transitions.and_then(|count| count.try_into().ok()).unwrap_or(0);
        self.claimed = true;
        self.write(record).await?;
        // A term that expired meanwhile stays ended; the next claim starts a new one.
        if !leading || self.leadership.term().is_some() {
            self.leadership.hold(number, deadline);
        }
        Ok(())
    }

    fn stand_by(&mut self) {
        self.leadership.set_wait_reason(WaitReason::Held);
        let holder = self.candidate.holder();
        if self.other_holder.as_deref() != holder {
            tracing::info!(lease = %self.key, holder, "waiting for the lease, which another replica holds");
            self.other_holder = holder.map(str::to_owned);
        }
    }

    /// Writes under the version last seen, so that of two candidates only one succeeds.
    async fn write(&mut self, record: LeaseSpec) -> Result<()> {
        let writes =
            self.cluster.writer_without_lease().of::<Lease>().on_lease_lane(self.election.renew_deadline / 2);
        let spec = Some(record);
        let lease = match self.stored.take() {
            Some(metadata) => writes.replace(&Lease { metadata, spec }).await?,
            None => writes.create(&Lease { metadata: self.key.to_metadata(), spec }).await?,
        };
        self.observe(lease);
        Ok(())
    }

    async fn release(&mut self) -> Result<()> {
        // A write that was cancelled may have landed, so only the server knows who holds the Lease.
        self.read().await?;
        match self.candidate.release().filter(|_| self.stored.is_some()) {
            Some(record) => self.write(record).await,
            None => Ok(()),
        }
    }
}

impl Drop for Elector {
    fn drop(&mut self) {
        self.leadership.end();
    }
}
