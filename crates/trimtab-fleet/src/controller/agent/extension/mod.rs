//! Keeps a Helm release for each of the member's installations, and reports in its conditions.
//!
//! helm runs only if the release differs from the hub's revision. Otherwise a reconcile only repairs drift.

mod adopt;
mod deploy;
mod failure;
mod objects;
mod remove;
mod source;
pub(super) mod store;

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{ResourceExt, api::Patch};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;
use trimtab::{
    Action, Cached, ClusterKey, Context, Controller, Event, Failure, Informer, Key, Reconciler, Writer,
    predicate::{annotations_changed, generation_changed, labels_changed},
};

use self::{
    failure::{InstallFailure, pending},
    objects::{Objects, OnDrift},
    store::{Accepted, Store},
};
use super::{
    helm::Helm,
    state::{HUB, Session, Shared, Watches, is_refusal},
};
use crate::{
    Error, ImageOverrides,
    api::{
        Condition, ControllerInstallation, Seed, Status, bounded,
        names::{self, HEALTHY, INSTALLATION_FAILED, INSTALLATION_FINALIZER, INSTALLED, REQUIRED, VALID},
    },
    controller::{holds, set_on_installation},
    plan::{
        is_deleting, packed, placement,
        release::{Location, State, Version},
        revision::{self, Delivery},
    },
};

/// The poll interval during a removal, a rollout or a wait.
const POLL: Duration = Duration::from_secs(5);
/// How long a new revision is polled at that interval, so that a rollout sees an early crash.
const PROBATION: Duration = Duration::from_mins(2);
/// The initial backoff, as while the hub has not yet granted access to a new installation.
const FIRST_RETRY: Duration = Duration::from_millis(500);

pub(super) fn controller(shared: &Arc<Shared>, watches: &Watches) -> Controller<ClusterKey> {
    let installer =
        Installer { shared: shared.clone(), watches: watches.clone(), memories: Mutex::default() };
    let seeds = watches.seeds.changes().filter(|event| {
        matches!(event, Event::Updated { .. })
            && (generation_changed(event) || labels_changed(event) || annotations_changed(event))
    });
    let all = watches.installations.clone();
    let every_installation = move || all.of(HUB).and_then(|it| it.peek_all()).into_iter().flatten();
    let owner = |delivery: &Cached<Secret>| {
        let owner = delivery.metadata().ok()?.owner_references?.into_iter().next()?;
        Some(ClusterKey::new(HUB, Key::cluster_scoped(&owner.name)))
    };
    Controller::new("fleet-installations", installer)
        .reconciles(watches.installations.changes().filter(generation_changed))
        .watches(watches.deliveries.changes(), owner)
        .watches(seeds, move |_| every_installation().map(|it| ClusterKey::new(HUB, it.key().clone())))
        .workers(5)
        .timeout(Duration::from_mins(5) + 2 * shared.helm.longest_run())
        .backoff(Duration::from_millis(250), Duration::from_secs(30))
}

struct Installer {
    shared: Arc<Shared>,
    watches: Watches,
    /// By installation.
    memories: Mutex<HashMap<Key, Memory>>,
}

/// In-memory state between reconciles, which is safe to lose.
#[derive(Default)]
struct Memory {
    revision: Option<Revision>,
    retry: Option<Retry>,
}

struct Revision {
    /// The resourceVersion of its Secret.
    stored: Option<String>,
    description: String,
    chart: String,
    has_later_hooks: bool,
    objects: Objects,
}

struct Retry {
    /// Identifies the inputs of the attempt. Changed inputs skip the backoff.
    attempt: String,
    failures: u32,
    not_before: Instant,
    failure: InstallFailure,
}

impl Memory {
    async fn revision(
        &mut self,
        store: &Store<'_>,
        version: &Version,
        release: &Location,
    ) -> Result<&Revision, Error> {
        let stored = version.secret.resource_version.clone();
        if let Some(known) =
            self.revision.take().filter(|it| it.stored == stored && it.objects.unserved.is_empty())
        {
            return Ok(self.revision.insert(known));
        }
        let record = store.read(version).await?;
        Ok(self.revision.insert(Revision {
            stored,
            description: record.description().into(),
            chart: record.chart(),
            has_later_hooks: record.has_hook(&["post-install", "post-upgrade"]),
            objects: Objects::of(store.member.cluster(), &record, release).await?,
        }))
    }

    fn has_failed(&self) -> bool {
        self.retry.as_ref().is_some_and(|it| !it.failure.longest_retry.is_zero())
    }

    /// The last failure, if the same attempt is still in backoff.
    fn in_backoff(&mut self, attempt: &str) -> Option<InstallFailure> {
        self.retry.take_if(|it| it.attempt != attempt);
        self.retry.as_ref().filter(|it| Instant::now() < it.not_before).map(|it| it.failure.clone())
    }

    fn note(&mut self, attempt: String, failure: Option<&InstallFailure>) {
        let failures = self
            .retry
            .take()
            .filter(|it| !it.failure.longest_retry.is_zero())
            .map_or(1, |it| it.failures + 1);
        self.retry = failure.map(|failure| {
            let wait = trimtab::util::backoff(FIRST_RETRY, failures, failure.longest_retry);
            Retry { attempt, failures, not_before: Instant::now() + wait, failure: failure.clone() }
        });
    }

    /// The wait until the next pass, which is `usual` unless a retry is due sooner.
    fn pause(&self, usual: Duration) -> Duration {
        match &self.retry {
            Some(retry) if self.has_failed() => {
                usual.min(retry.not_before.saturating_duration_since(Instant::now()))
            }
            _ => usual,
        }
    }
}

struct Pass<'a> {
    session: &'a Session,
    helm: &'a Helm,
    images: &'a ImageOverrides,
    watches: &'a Watches,
    member: &'a Writer,
    hub: Writer,
    installations: Informer<ControllerInstallation>,
    installation: ControllerInstallation,
}

#[derive(Default)]
struct ReleaseHealth {
    conditions: Vec<Condition>,
    failure: Option<InstallFailure>,
    is_at_rest: bool,
}

impl Reconciler<ClusterKey> for Installer {
    async fn reconcile(&self, key: ClusterKey, context: &Context) -> Result<Action, Failure> {
        let (key, Some(session)) = (key.key(), self.shared.session()) else { return Ok(Action::Done) };
        let (installations, mut memory) =
            (self.watches.installations.of(HUB)?, self.memories.lock().remove(key).unwrap_or_default());
        let found = installations.get(key).await?.filter(|it| it.spec.seed_ref.name == session.name);
        let Some(installation) = found else { return Ok(Action::Done) };
        let member = context.writer();
        let pass = Pass {
            session: &session,
            helm: &self.shared.helm,
            images: &self.shared.images,
            watches: &self.watches,
            member,
            hub: member.on(&session.hub),
            installations,
            installation,
        };
        // The end of a term kills helm, and the next pass recovers the release.
        let outcome = session.ended.run_until_cancelled(Box::pin(pass.run(&mut memory))).await;
        self.memories.lock().insert(key.clone(), memory);
        outcome.unwrap_or(Ok(Action::Done))
    }
}

impl Pass<'_> {
    fn registration(&self) -> &str {
        &self.installation.spec.registration_ref.name
    }

    /// Read anew for each decision, since a dependency may change during a pass.
    async fn siblings(&self) -> trimtab::Result<Vec<ControllerInstallation>> {
        let all = self.installations.list().await?.decode()?;
        Ok(all.into_iter().filter(|it| it.spec.seed_ref.name == self.session.name).collect())
    }

    async fn run(&self, memory: &mut Memory) -> Result<Action, Failure> {
        if placement::is_duplicate(&self.installation, &self.siblings().await?) {
            // The release is the other installation's, and the hub deletes this one.
            if is_deleting(&self.installation) {
                self.release_finalizer().await?;
            }
            return Ok(Action::RequeueAfter(POLL));
        }
        match (is_deleting(&self.installation), holds(&self.installation, INSTALLATION_FINALIZER)) {
            (true, true) => return Box::pin(self.uninstall(memory)).await,
            (true, false) => return Ok(Action::Done),
            (false, true) => {}
            (false, false) => {
                let writes = self.hub.of::<ControllerInstallation>();
                match writes.add_finalizer(&self.installation, INSTALLATION_FINALIZER).await {
                    Err(error) if is_refusal(&error) || error.is_conflict() => {
                        return Ok(Action::RequeueAfter(FIRST_RETRY));
                    }
                    stored => drop(stored?),
                }
            }
        }
        let Some(delivery) = self.delivery().await? else {
            if self.installation.status.as_ref().is_none_or(|it| it.conditions.is_empty()) {
                self.report(None, [pending("The rollout has not reached this member.")]).await?;
            }
            return Ok(Action::Done);
        };
        Box::pin(self.install(&delivery, memory)).await
    }

    /// `None` until the hub has delivered the revision that the installation names.
    async fn delivery(&self) -> Result<Option<Delivery>, Failure> {
        let key = Key::new(
            &names::seed_namespace(&self.session.name),
            &names::delivery(&self.installation.name_any()),
        );
        let secret = self.watches.deliveries.of(HUB)?.get(&key).await?;
        let Some(content) = secret.and_then(|it| it.data?.remove(revision::KEY)) else { return Ok(None) };
        let delivery: Delivery =
            packed::unpack(&content.0).map_err(|cause| format!("the hub's Secret {key}: {cause}"))?;
        Ok(Some(delivery).filter(|it| Some(&*it.revision) == self.installation.revision()))
    }

    async fn install(&self, delivery: &Delivery, memory: &mut Memory) -> Result<Action, Failure> {
        let mut store = self.store().await?;
        let inputs = self.inputs(delivery).await;
        let attempt =
            format!("{} {:?}", delivery.revision, inputs.as_ref().ok().map(|it| it.description(true)));
        let failure = if let Some(known) = memory.in_backoff(&attempt) {
            Some(known)
        } else {
            let outcome = async { Box::pin(self.deploy(&mut store, delivery, &inputs?, memory)).await }.await;
            memory.note(attempt, outcome.as_ref().err());
            outcome.err()
        };
        let health = self.check_and_repair(&mut store, memory).await.unwrap_or_else(|error| ReleaseHealth {
            conditions: vec![Condition::new(HEALTHY, Status::Unknown, "StatusUnknown", error.to_string())],
            ..ReleaseHealth::default()
        });
        let failure = failure.or(health.failure);
        let mut conditions = vec![
            Condition::new(VALID, true, "RegistrationValid", "Nothing is wrong with the chart."),
            pending("No revision of the release is deployed."),
        ];
        for condition in
            health.conditions.into_iter().chain(failure.as_ref().map(|it| (*it.condition).clone()))
        {
            conditions.retain(|it| it.type_ != condition.type_);
            conditions.push(condition);
        }
        self.report_error(failure.as_ref(), Some(delivery)).await?;
        self.report(Some(&delivery.revision), conditions).await?;
        let period = self.session.config.care_period();
        let usual = if health.is_at_rest && failure.is_none() { period } else { period.min(POLL) };
        Ok(Action::RequeueAfter(memory.pause(usual)))
    }

    /// Checks the health of the last revision's objects, and repairs drift if it is deployed.
    async fn check_and_repair(
        &self,
        store: &mut Store<'_>,
        memory: &mut Memory,
    ) -> Result<ReleaseHealth, Error> {
        let Some(note) = store.note.clone().filter(|_| store.unadopted.is_none()) else {
            return Ok(ReleaseHealth::default());
        };
        let (release, history) = (&note.location, store.history(&note.location).await?);
        let Some(last) = history.last().filter(|it| it.belongs_to(self.registration())) else {
            return Ok(ReleaseHealth::default());
        };
        let (revision, uid) =
            (memory.revision(store, last, release).await?, last.secret.uid.clone().unwrap_or_default());
        let is_new = note.accepted.revision != uid;
        let on_drift = match last.state {
            State::Deployed if is_new && revision.has_later_hooks => OnDrift::Accept,
            State::Deployed => OnDrift::Repair,
            _ => OnDrift::Leave,
        };
        let mut accepted =
            if is_new { Accepted { revision: uid, ..Accepted::default() } } else { note.accepted };
        let (findings, failure) =
            revision.objects.check_and_repair(self.member, on_drift, &mut accepted.objects).await?;
        let mut conditions = Vec::from(findings.conditions());
        if last.state == State::Deployed {
            store.amend(|note| note.accepted = accepted).await?;
            let message = format!(
                "The release {release} is deployed: revision {}, chart {}.",
                last.number, revision.chart
            );
            conditions.push(Condition::new(INSTALLED, true, "InstallationSuccessful", message));
        }
        let is_at_rest = findings.is_settled() && last.age(Timestamp::now()) > PROBATION;
        let failure = failure.as_ref().map(InstallFailure::unrepaired);
        Ok(ReleaseHealth { conditions, failure, is_at_rest })
    }

    async fn uninstall(&self, memory: &mut Memory) -> Result<Action, Failure> {
        const ATTEMPT: &str = "uninstall";
        if memory.in_backoff(ATTEMPT).is_some() {
            return Ok(Action::RequeueAfter(memory.pause(POLL)));
        }
        let failure = Box::pin(self.remove(&mut self.store().await?)).await.err();
        memory.note(ATTEMPT.into(), failure.as_ref());
        self.report_error(failure.as_ref(), self.delivery().await?.as_ref()).await?;
        if let Some(InstallFailure { mut condition, .. }) = failure {
            condition.reason = if memory.has_failed() { "DeletionFailed" } else { "DeletionPending" }.into();
            self.report(None, [*condition]).await?;
            return Ok(Action::RequeueAfter(memory.pause(POLL.min(self.session.config.care_period()))));
        }
        let removed = Condition::new(INSTALLED, false, "DeletionSuccessful", "The release is uninstalled.");
        self.report(None, [removed]).await?;
        self.release_finalizer().await?;
        Ok(Action::Done)
    }

    async fn release_finalizer(&self) -> trimtab::Result<()> {
        let Some(now) = self.installations.get(&Key::of(&self.installation)).await? else { return Ok(()) };
        self.hub.of::<ControllerInstallation>().remove_finalizer(&now, INSTALLATION_FINALIZER).await
    }

    async fn store(&self) -> Result<Store<'_>, Failure> {
        let opened = Store::open(self.member, self.registration(), &self.installation.name_any()).await;
        if let Err(Error::Refused(cause)) = &opened {
            self.report(None, [Condition::new(INSTALLED, false, INSTALLATION_FAILED, cause)]).await?;
        }
        Ok(opened?)
    }

    /// Reads the installation again first, since a pass can be long. Every report has `Required`, as any one may be lost.
    async fn report(
        &self,
        revision: Option<&str>,
        conditions: impl IntoIterator<Item = Condition> + Send,
    ) -> trimtab::Result<()> {
        let unneeded =
            Condition::new(REQUIRED, false, "NoExtensionObjects", "There are no Shoots to need it.");
        let conditions: Vec<_> = conditions.into_iter().chain([unneeded]).collect();
        if let Some(now) = self.installations.get(&Key::of(&self.installation)).await? {
            set_on_installation(&self.hub, &now, revision, conditions).await?;
        }
        Ok(())
    }

    /// Keeps this extension's entry in the Seed's `extensionErrors`.
    async fn report_error(
        &self,
        failure: Option<&InstallFailure>,
        delivery: Option<&Delivery>,
    ) -> trimtab::Result<()> {
        let redact = |error: &String| delivery.map_or_else(|| error.clone(), |it| it.values.redact(error));
        let error = failure.and_then(|it| it.error.as_ref()).map(redact);
        let (key, error) = (self.session.key(), error.as_deref().map(bounded));
        let status =
            self.watches.seeds.of(HUB)?.get(&key).await?.and_then(|it| it.status).unwrap_or_default();
        if status.extension_errors.get(self.registration()).map(String::as_str) != error {
            if error.is_some() {
                tracing::warn!(
                    extension = self.registration(),
                    "the extension has failed; the Seed's status.extensionErrors has the error"
                );
            }
            let patch = json!({ "status": { "extensionErrors": { self.registration(): error } } });
            self.hub.of::<Seed>().status().patch(&key, &Patch::Merge(patch)).await?;
        }
        Ok(())
    }
}
