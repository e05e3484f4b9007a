//! Becoming and staying a member: finding the configuration and credentials, making the Seed, and rotating.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures::{FutureExt, future::select_all};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use trimtab::{ClusterKey, Context, Events, Failure, Informer, Key, Waiting};

use super::{
    credentials::{self, CredentialStore, connect, watch_one},
    heartbeat::HeartbeatState,
    seed,
    state::{HUB, SEED_FIELD, Session, Shared, is_refusal},
};
use crate::{
    Error,
    api::{
        ControllerInstallation, Seed,
        names::{CONFIG_KEY, CONFIG_MAP, GARDEN, ROLE},
    },
    config::{AgentConfig, SeedTemplate, Validity},
    controller::cluster_identity,
    kubeconfig::Credentials,
    plan::is_deleting,
};

/// The poll interval for expiry and for a kubeconfig file, and the retry interval. Secrets are watched.
const POLL: Duration = Duration::from_secs(5);
/// The wait after a failed request for credentials doubles up to this, since each leaves an object on the hub.
const LONGEST_WAIT: Duration = Duration::from_mins(5);

pub(super) async fn keep(shared: Arc<Shared>, context: Context) -> Result<(), Failure> {
    let joined = watch_one(context.cluster(), &Key::new(GARDEN, CONFIG_MAP))?;
    let changes = vec![joined.view().subscribe()];
    let mut keeper = Membership {
        shared,
        context,
        joined,
        store: None,
        changes,
        last_warning: String::new(),
        waiting: None,
        failures: 0,
    };
    while !keeper.shared.fatal.initialized() {
        match Box::pin(keeper.join()).await {
            Ok(Some(session)) => Box::pin(keeper.run_session(session)).await,
            Ok(None) => {
                keeper.waits_for("an invitation from `trimtab fleet join`");
                keeper.wait(POLL).await;
            }
            Err(error) => {
                keeper.shared.probes.lock().hub_failed(&error);
                keeper.warn_once(&format!("cannot join the hub: {error}"));
                keeper.waits_for(&format!("its next attempt to join the hub, after: {error}"));
                keeper.wait(backoff(keeper.failures)).await;
            }
        }
    }
    Ok(())
}

fn backoff(failures: u32) -> Duration {
    trimtab::util::backoff(POLL, failures, LONGEST_WAIT)
}

/// Credentials that are due on issue, as with clock skew, count as a failure, or they would be renewed in a loop.
fn failures_after(before: u32, renewed: Option<&Credentials>, validity: Validity, now: Timestamp) -> u32 {
    if renewed.is_some_and(|it| !it.is_due(validity, now)) { 0 } else { before.saturating_add(1) }
}

/// Only a join that left a request on the hub backs off: one that was denied, or cannot store its credentials.
fn failures_until_stored(before: u32, error: Option<&Error>) -> u32 {
    if matches!(error, None | Some(Error::Refused(_))) { before.saturating_add(1) } else { 0 }
}

struct Membership {
    shared: Arc<Shared>,
    context: Context,
    joined: Informer<ConfigMap>,
    store: Option<(AgentConfig, CredentialStore)>,
    /// Of the ConfigMap, and then of the credential Secrets.
    changes: Vec<Events<()>>,
    last_warning: String,
    /// Held while this cluster is not a member.
    waiting: Option<Waiting>,
    /// Requests for credentials that have failed in a row.
    failures: u32,
}

/// Keeps a session active until this is dropped, as at the end of a leader's term.
struct Active(Arc<Shared>, Arc<Session>);

impl Active {
    fn begin(shared: &Arc<Shared>, session: Session) -> Self {
        let session = Arc::new(session);
        *shared.session.lock() = Some(session.clone());
        *shared.probes.lock() = HeartbeatState::expected_within(session.config.heartbeat_patience());
        shared.clusters.insert(session.hub.clone());
        shared.heartbeats.add(session.key());
        shared.seeds.add(ClusterKey::new(HUB, session.key()));
        Self(shared.clone(), session)
    }
}

impl Drop for Active {
    fn drop(&mut self) {
        self.1.ended.cancel();
        self.0.clusters.remove(HUB);
        *self.0.session.lock() = None;
        *self.0.probes.lock() = HeartbeatState::default();
    }
}

impl Membership {
    /// Logs why the agent is blocked, unless that repeats the last message.
    fn warn_once(&mut self, obstacle: &str) {
        if self.last_warning != obstacle {
            tracing::warn!("{obstacle}");
            obstacle.clone_into(&mut self.last_warning);
        }
    }

    fn waits_for(&mut self, what: &str) {
        self.waiting.get_or_insert_with(|| self.context.component().waiting_for(what)).set(what);
    }

    async fn wait(&mut self, longest: Duration) {
        let _ =
            timeout(longest, select_all(self.changes.iter_mut().map(|events| events.recv().boxed()))).await;
    }

    async fn configuration(&self) -> Result<Option<AgentConfig>, Error> {
        let given = self.shared.config.as_ref();
        if given.is_some_and(|config| config.seed_config.is_some()) {
            return Ok(given.cloned());
        }
        let key = Key::new(GARDEN, CONFIG_MAP);
        let Some(text) = self.joined.get(&key).await?.and_then(|map| map.data?.remove(CONFIG_KEY)) else {
            return Ok(None);
        };
        let joined =
            AgentConfig::parse(&text).map_err(|mistake| format!("the ConfigMap {key}: {mistake}"))?;
        let mut config = given.unwrap_or(&joined).clone();
        config.seed_config = joined.seed_config;
        Ok(Some(config))
    }

    fn store(&mut self, config: &AgentConfig) -> Result<CredentialStore, Error> {
        if let Some((_, store)) = self.store.as_ref().filter(|(of, _)| of == config) {
            return Ok(store.clone());
        }
        let store = CredentialStore::watch(self.context.cluster(), config)?;
        self.changes.truncate(1);
        self.changes.extend(store.informers().map(|secrets| secrets.view().subscribe()));
        self.store = Some((config.clone(), store.clone()));
        Ok(store)
    }

    /// Tries the stored credentials, then an invitation, then the configuration's kubeconfig.
    async fn join(&mut self) -> Result<Option<Session>, Error> {
        const UNINVITED: &str = "this cluster is not a member of a fleet; waiting for `trimtab fleet join`";
        self.waits_for("its configuration and credentials in the member");
        let Some((seed, config)) =
            self.configuration().await?.and_then(|it| Some((it.seed_config.clone()?, it)))
        else {
            self.warn_once(UNINVITED);
            return Ok(None);
        };
        let (store, writer) = (self.store(&config)?, self.context.writer().clone());
        let (invitation, has_left) =
            (store.invitation(&writer).await, self.shared.has_left.load(Ordering::SeqCst));
        let is_uninvited = matches!(invitation, Ok(None));
        match store.stored().await {
            Ok(Some(stored)) if !has_left => match self
                .register(&config, &seed, &store, &stored.credentials)
                .await
            {
                Err(Error::Cluster(error)) if is_refusal(&error) => {
                    // The hub's refusal counts, and not our clock, which may be wrong.
                    let ended =
                        stored.credentials.lifetime().map(|it| it.end).filter(|end| *end < Timestamp::now());
                    let cause = ended
                        .map_or_else(|| error.to_string(), |end| format!("the credentials expired at {end}"));
                    if is_uninvited {
                        return Err(format!("{cause}; invite this member again, and join").into());
                    }
                    self.warn_once(&format!("{cause}; using the invitation"));
                }
                outcome => return outcome,
            },
            Err(error) if is_uninvited => return Err(error),
            _ => {}
        }
        let credentials = match (invitation?, config.kubeconfig_file()) {
            (Some(invitation), _) => {
                self.waits_for(
                    "its credentials: fleet-hub must approve its CertificateSigningRequest, and the hub's controller \
                     manager sign it",
                );
                let hub = writer.on(&connect(&invitation).await?);
                let renewal = credentials::renew(&hub, &invitation, seed.name(), config.validity());
                let own = tokio::select! {
                    own = renewal => own,
                    () = self.replaced(&store, &invitation) => return Ok(None),
                };
                self.failures = failures_until_stored(self.failures, own.as_ref().err());
                let own = own?;
                store.store(&writer, &own, Some(&invitation)).await?;
                self.failures = 0;
                self.shared.has_left.store(false, Ordering::SeqCst);
                own
            }
            (None, Some(file)) if !has_left => Credentials::from_file(file)?,
            (None, _) => {
                *self.shared.probes.lock() = HeartbeatState::default();
                self.warn_once(UNINVITED);
                return Ok(None);
            }
        };
        self.register(&config, &seed, &store, &credentials).await
    }

    /// Resolves once `invitation` is no longer the one to use, so that a hub that never signs does not hold up another.
    async fn replaced(&self, store: &CredentialStore, invitation: &Credentials) {
        while !store.invitation(self.context.writer()).await.is_ok_and(|now| now.as_ref() != Some(invitation))
        {
            sleep(POLL).await;
        }
    }

    /// Creates or updates the Seed. `None` means that it is another cluster's.
    async fn register(
        &mut self,
        config: &AgentConfig,
        template: &SeedTemplate,
        store: &CredentialStore,
        credentials: &Credentials,
    ) -> Result<Option<Session>, Error> {
        self.waits_for("the hub to store its Seed");
        let (name, hub) = (template.name(), connect(credentials).await?);
        let identity = cluster_identity(self.context.cluster()).await?;
        let found = hub.select::<Seed>().get(&Key::cluster_scoped(name)).await?;
        if found.as_ref().is_some_and(|found| seed::stops_if_foreign(&self.shared, found, &identity)) {
            return Ok(None);
        }
        let seed = match (found, self.context.writer().on(&hub).of::<Seed>()) {
            (Some(leaving), _) if is_deleting(&leaving) => leaving,
            (found, seeds) => match seeds.apply(&template.object()).await {
                Err(error) if error.code() == Some(403) => {
                    let new = || [(ROLE.into(), "seed".into())].into();
                    let labels = found.map_or_else(new, |it| it.metadata.labels.unwrap_or_default());
                    let seed = seeds.apply(&template.object_with(&labels)).await?;
                    tracing::warn!(
                        "the hub keeps the Seed's labels as they are; change them there, or join again"
                    );
                    seed
                }
                seed => seed?,
            },
        };
        let hub_selects_by_seed =
            match hub.select::<ControllerInstallation>().field(SEED_FIELD, name).list().await {
                Err(error) if error.code() == Some(400) => false,
                listed => listed.map(|_| true)?,
            };
        Ok(Some(Session {
            name: name.into(),
            uid: seed.uid().unwrap_or_default(),
            identity,
            config: config.clone(),
            hub,
            store: store.clone(),
            credentials: credentials.clone().into(),
            hub_selects_by_seed,
            ended: CancellationToken::new(),
        }))
    }

    async fn run_session(&mut self, session: Session) {
        tracing::info!(seed = session.name, "this cluster is a member");
        self.last_warning.clear();
        self.waiting = None;
        let Active(_, session) = &Active::begin(&self.shared, session);
        let mut not_before = Instant::now();
        let upkeep = async {
            loop {
                match Box::pin(self.maintain_credentials(session, &mut not_before)).await {
                    Ok(true) => {}
                    Ok(false) => return,
                    Err(error) => self.warn_once(&error.to_string()),
                }
                self.wait(POLL).await;
            }
        };
        session.ended.run_until_cancelled(upkeep).await;
    }

    /// Follows the credentials, and renews them when that is due. Returns whether the session can go on.
    async fn maintain_credentials(
        &mut self,
        session: &Session,
        not_before: &mut Instant,
    ) -> Result<bool, Error> {
        let (config, writer) = (&session.config, self.context.writer().clone());
        // Joining again finds the cause, and whether an invitation can fix it.
        let is_refused = self.shared.probes.lock().is_refused;
        if is_refused || self.configuration().await?.as_ref() != Some(config) {
            return Ok(false);
        }
        let Some(stored) = session.store.stored().await? else {
            let Some(file) = config.kubeconfig_file() else { return Ok(false) };
            return self.use_credentials(session, Credentials::from_file(file)?).await.map(|()| true);
        };
        self.use_credentials(session, stored.credentials.clone()).await?;
        let is_due = stored.credentials.is_due(config.validity(), Timestamp::now());
        if !(is_due || stored.asks_for_renewal) || Instant::now() < *not_before {
            return Ok(true);
        }
        let hub = writer.on(&session.hub);
        let rotation = async {
            let renewed =
                credentials::renew(&hub, &stored.credentials, &session.name, config.validity()).await?;
            session.store.store(&writer, &renewed, None).await?;
            self.use_credentials(session, renewed).await
        };
        let outcome = rotation.await;
        let renewed = outcome.is_ok().then(|| session.credentials.lock().clone());
        self.failures = failures_after(self.failures, renewed.as_ref(), config.validity(), Timestamp::now());
        *not_before = Instant::now() + backoff(self.failures);
        let Err(error) = outcome else { return Ok(true) };
        let mut seed = Seed::new(&session.name, crate::api::SeedSpec::default());
        seed.metadata.uid = Some(session.uid.clone());
        let recorder = self.context.recorder().with_writer(&hub);
        recorder.warning(&seed, "GardenletCertificateRotationFailed", &error.to_string());
        Err(format!("cannot renew the credentials for the hub: {error}").into())
    }

    /// Uses other credentials from now on. Requests under way finish, and watches keep their objects.
    async fn use_credentials(&self, session: &Session, credentials: Credentials) -> Result<(), Error> {
        if *session.credentials.lock() != credentials {
            session.hub.reconfigure(credentials.config().await?)?;
            let until = credentials.lifetime().map(|it| tracing::field::display(it.end));
            tracing::info!(until, "the credentials for the hub are replaced");
            *session.credentials.lock() = credentials;
            self.shared.seeds.add(ClusterKey::new(HUB, session.key()));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
    use serde_json::json;

    use super::*;

    #[test]
    fn a_renewal_that_is_due_at_once_lengthens_the_pause() {
        let claims =
            BASE64_URL_SAFE_NO_PAD.encode(json!({ "sub": "a", "iat": 1000, "exp": 2000 }).to_string());
        let renewed = Credentials::new(json!({}), json!({ "token": format!("x.{claims}.y") }));
        let after = |renewed: Option<&Credentials>, second: i64| {
            failures_after(3, renewed, Validity::default(), Timestamp::from_second(second).unwrap())
        };
        assert_eq!([after(Some(&renewed), 1001), after(Some(&renewed), 1950), after(None, 1001)], [0, 4, 4]);
    }

    #[test]
    fn a_certificate_that_is_not_stored_lengthens_the_pause_as_a_denial_does() {
        let denied = Error::Refused("it is Denied".into());
        assert_eq!([failures_until_stored(3, None), failures_until_stored(3, Some(&denied))], [4, 4]);
    }
}
