//! Reports the member's state in its Seed's status, and removes the Seed's finalizer once its extensions are gone.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::{api::core::v1::Namespace, apimachinery::pkg::apis::meta::v1::Time};
use kube::ResourceExt;
use semver::Version;
use trimtab::{
    Action, Cached, ClusterKey, Context, Controller, Event, Failure, Informer, Key, Quantity, Reconciler,
    Writer, predicate::generation_changed,
};

use super::state::{HUB, SEED_FIELD, Session, Shared, Watches, kubernetes_version};
use crate::{
    Error,
    api::{
        AgentIdentity, Condition, ControllerInstallation, Operation, OperationState, Seed, SeedStatus,
        names::{self, BOOTSTRAPPED, SEED_FINALIZER},
    },
    controller::{ensure_namespace, holds},
    plan::{self, is_deleting},
};

/// The first release with aggregated discovery, by which a chart's kinds are found.
const OLDEST: Version = Version::new(1, 30, 0);
const NAMESPACE_POLL: Duration = Duration::from_millis(500);

pub(super) fn controller(shared: &Arc<Shared>, watches: &Watches) -> Controller<ClusterKey> {
    let name = std::env::var("HOSTNAME").unwrap_or_else(|_| "trimtab".into());
    let id = format!("{:016x}", plan::fingerprint(format!("{name} {}", Timestamp::now())));
    let agent = AgentIdentity { id, name, version: env!("CARGO_PKG_VERSION").into() };
    let owner = shared.clone();
    let if_ours = move |installation: &Cached<ControllerInstallation>| {
        let seed = installation.decode().ok()?.spec.seed_ref.name;
        owner.session().filter(|it| it.name == seed).map(|it| ClusterKey::new(HUB, it.key()))
    };
    Controller::new("fleet-seed", Reporter { shared: shared.clone(), watches: watches.clone(), agent })
        .with_queue(&shared.seeds)
        .reconciles(watches.seeds.changes().filter(generation_changed))
        .watches(watches.installations.changes().filter(|event| matches!(event, Event::Deleted(_))), if_ours)
        .workers(1)
        .backoff(Duration::from_millis(50), Duration::from_secs(15))
}

/// Stops the agent permanently if `seed` belongs to another cluster.
pub(super) fn stops_if_foreign(shared: &Shared, seed: &Seed, identity: &str) -> bool {
    let theirs =
        seed.status.as_ref().and_then(|it| it.cluster_identity.as_ref()).filter(|it| *it != identity);
    if let Some(theirs) = theirs {
        let cause = format!(
            "the Seed {} is the cluster {theirs}, and this one is {identity}; join under another name, or delete that Seed",
            seed.name_any()
        );
        tracing::error!("the agent stops: {cause}");
        let _ = shared.fatal.set(cause);
    }
    theirs.is_some()
}

struct Reporter {
    shared: Arc<Shared>,
    watches: Watches,
    agent: AgentIdentity,
}

struct Pass<'a> {
    session: &'a Session,
    seeds: Informer<Seed>,
    hub: Writer,
    generation: Option<i64>,
}

impl Pass<'_> {
    /// Reads the Seed again first, since the heartbeat and the hub write to it too.
    async fn status(&self, change: impl FnOnce(&mut SeedStatus, Timestamp) + Send) -> trimtab::Result<()> {
        if let Some(seed) = self.seeds.get(&self.session.key()).await? {
            let change = |seed: &mut Seed| change(seed.status.get_or_insert_default(), Timestamp::now());
            self.hub.of::<Seed>().status().update(&seed, change).await?;
        }
        Ok(())
    }

    async fn under_way(&self, operation: Operation, text: &str) -> trimtab::Result<()> {
        self.status(|status, now| status.set_operation(operation, OperationState::Processing, text, now))
            .await
    }

    async fn failed(&self, operation: Operation, reason: &str, error: Error) -> Result<Action, Failure> {
        if !matches!(&error, Error::Cluster(error) if error.is_conflict()) {
            let text = error.to_string();
            self.status(|status, now| {
                status.set_operation(operation, OperationState::Error, &text, now);
                status.conditions.set(Condition::new(BOOTSTRAPPED, false, reason, &text), now);
            })
            .await?;
        }
        Err(match error {
            Error::Cluster(error) => error.into(),
            other => other.into(),
        })
    }
}

impl Reconciler<ClusterKey> for Reporter {
    async fn reconcile(&self, key: ClusterKey, context: &Context) -> Result<Action, Failure> {
        let Some(session) = self.shared.session().filter(|it| it.key() == *key.key()) else {
            return Ok(Action::Done);
        };
        let seeds = self.watches.seeds.of(HUB)?;
        let Some(seed) = seeds.get(key.key()).await?.filter(|seed| seed.uid().as_ref() == Some(&session.uid))
        else {
            self.leave(&session);
            return Ok(Action::Done);
        };
        if stops_if_foreign(&self.shared, &seed, &session.identity) {
            session.ended.cancel();
            return Ok(Action::Done);
        }
        let hub = context.writer().on(&session.hub);
        let pass = Pass { session: &session, seeds, hub, generation: seed.metadata.generation };
        if is_deleting(&seed) {
            return match self.delete(&pass, &seed, context).await {
                Ok(()) => Ok(Action::RequeueAfter(session.config.seed_period())),
                Err(error) => pass.failed(Operation::Delete, "DebootstrapFailed", error).await,
            };
        }
        let namespace = Key::cluster_scoped(&names::seed_namespace(&session.name));
        let found = session.hub.select::<Namespace>().get(&namespace).await?;
        if !found.is_some_and(|it| it.owner_references().iter().any(|owner| owner.uid == session.uid)) {
            let text = format!("Waiting for the hub to make the namespace {namespace}.");
            pass.under_way(Operation::Reconcile, &text).await?;
            return Ok(Action::RequeueAfter(NAMESPACE_POLL));
        }
        if !holds(&seed, SEED_FINALIZER) {
            pass.hub.of::<Seed>().add_finalizer(&seed, SEED_FINALIZER).await?;
        }
        let (reason, error) = match kubernetes_version(context.cluster()).await {
            Ok((text, version)) if version < OLDEST => {
                ("K8SVersionTooOld", format!("Kubernetes {text} is older than {OLDEST}").into())
            }
            Ok((text, _)) => match self.report(&pass, text, context).await {
                Ok(()) => return Ok(Action::RequeueAfter(session.config.seed_period())),
                Err(error) => ("BootstrappingFailed", error.into()),
            },
            Err(cause) => ("BootstrappingFailed", cause.into()),
        };
        pass.failed(Operation::Reconcile, reason, error).await
    }
}

impl Reporter {
    async fn report(&self, pass: &Pass<'_>, version: String, context: &Context) -> trimtab::Result<()> {
        ensure_namespace(context.writer(), names::GARDEN).await?;
        let Session { config, identity, credentials, .. } = pass.session;
        let end = credentials.lock().lifetime().map(|it| Time(it.end));
        let written = |amounts: &BTreeMap<String, Quantity>| {
            (!amounts.is_empty())
                .then(|| amounts.iter().map(|(name, it)| (name.clone(), (*it).into())).collect())
        };
        pass.status(|status, now| {
            status.gardener = Some(self.agent.clone());
            status.kubernetes_version = Some(version);
            status.cluster_identity = Some(identity.clone());
            (status.capacity, status.allocatable) =
                (written(config.capacity()), written(&config.allocatable()));
            status.client_certificate_expiration_timestamp = end;
            status.observed_generation = pass.generation;
            let text = "The member is reconciled.";
            status.set_operation(Operation::Reconcile, OperationState::Succeeded, text, now);
            status.conditions.set(Condition::new(BOOTSTRAPPED, true, "BootstrappingSucceeded", text), now);
        })
        .await
    }

    async fn delete(&self, pass: &Pass<'_>, seed: &Seed, context: &Context) -> Result<(), Error> {
        // A live read, so that the finalizer is not removed because of a stale cache.
        let session = pass.session;
        let mut installations = session.hub.select::<ControllerInstallation>();
        if session.hub_selects_by_seed {
            installations = installations.field(SEED_FIELD, &session.name);
        }
        let all = installations.list().await?.decode()?;
        let own = all.iter().filter(|it| it.spec.seed_ref.name == session.name);
        let blockers: Vec<_> = own.map(ResourceExt::name_any).collect();
        if !blockers.is_empty() {
            let text = format!("Waiting for these installations to be deleted: {}", plan::listed(&blockers));
            context.recorder().with_writer(&pass.hub).normal(seed, "ResourceReferenced", &text);
            return Ok(pass.under_way(Operation::Delete, &text).await?);
        }
        pass.hub.of::<Seed>().remove_finalizer(seed, SEED_FINALIZER).await?;
        // Only now, or an agent that died in between could never finish. The hub withdraws the rights either way.
        self.leave(session);
        Ok(session.store.discard(context.writer()).await?)
    }

    fn leave(&self, session: &Session) {
        tracing::info!(seed = session.name, "the Seed is deleted, and this cluster has left the fleet");
        self.shared.has_left.store(true, Ordering::SeqCst);
        session.ended.cancel();
    }
}
