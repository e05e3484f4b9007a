//! The controller, run on every replica, that keeps one host's certificate issued and its webhooks registered.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::Secret;
use parking_lot::RwLock;
use rustls::sign::CertifiedKey;
use tokio::{sync::watch, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{
    certificate::{self, Issuer, Step, field},
    mounted::Bundle,
    registration::Endpoint,
    router::Reads,
    target::{Pass, Target},
};
use crate::{Action, Context, Controller, Failure, Informer, Key, Reconciler, Source, util::ignore_if};

/// The longest sleep before the certificate's age is looked at, in case the wall clock jumps.
const LONGEST_SLEEP: Duration = Duration::from_hours(1);

/// What is served for one host name.
#[derive(Debug, Default)]
pub(super) struct Identity {
    pub(super) host: String,
    pub(super) pair: RwLock<Option<Arc<CertifiedKey>>>,
    pub(super) registered: AtomicBool,
}

/// Where the certificate comes from.
pub(super) enum Certificate {
    Issued { issuer: Issuer, secrets: Informer<Secret>, key: Key },
    Mounted(watch::Receiver<Bundle>),
}

pub(super) struct Keeper {
    pub(super) endpoint: Endpoint,
    pub(super) identity: Arc<Identity>,
    pub(super) certificate: Certificate,
    pub(super) targets: Vec<Target>,
    pub(super) reads: Reads,
    pub(super) restore_delay: Duration,
    pub(super) stopping: CancellationToken,
}

impl Reconciler<String> for Keeper {
    async fn reconcile(&self, _: String, context: &Context) -> Result<Action, Failure> {
        let began = Instant::now();
        let action = match &self.certificate {
            Certificate::Issued { issuer, secrets, key } => self.issue(issuer, secrets, key, context).await?,
            Certificate::Mounted(bundle) => {
                let bundle = bundle.borrow().clone();
                if let Some(bundle) = bundle {
                    self.register(Some(&*bundle).filter(|it| !it.is_empty()), context).await?;
                }
                Action::Done
            }
        };
        let change = self.targets.iter().filter_map(|target| target.next_change(began)).min();
        Ok(match (action, change.map(|due| due.saturating_duration_since(Instant::now()))) {
            (Action::RequeueAfter(wait), Some(change)) => Action::RequeueAfter(wait.min(change)),
            (Action::Done, Some(change)) => Action::RequeueAfter(change),
            (action, None) => action,
        })
    }
}

/// An item for each change.
fn changes<T: Send + Sync>(value: watch::Receiver<T>) -> impl Stream<Item = ()> {
    futures::stream::unfold(
        value,
        |mut value| async move { value.changed().await.ok().map(|()| ((), value)) },
    )
}

impl Keeper {
    pub(super) fn into_controller(self) -> Controller<String> {
        let host = self.identity.host.clone();
        let mut watched: Vec<_> =
            self.targets.iter().map(|it| (it.objects.clone(), Some(it.authenticator.clone()))).collect();
        let specs = self.targets.iter().flat_map(|target| target.registration.specs());
        let mut settings: Vec<_> = specs.map(|spec| changes(spec.rules.0.subscribe()).boxed()).collect();
        settings.extend(self.targets.iter().map(|it| changes(it.authenticator.changes.subscribe()).boxed()));
        match &self.certificate {
            Certificate::Issued { secrets, .. } => watched.push((secrets.view(), None)),
            Certificate::Mounted(bundle) => settings.push(changes(bundle.clone()).boxed()),
        }
        let key = host.clone();
        let settings = futures::stream::select_all(settings).map(move |()| key.clone());
        // Replicas of two releases may each undo the other's registration until the old one is gone.
        let controller = Controller::new(&format!("webhooks-{host}"), self)
            .rate_limit(20, Duration::from_secs(20))
            .backoff(Duration::from_millis(100), Duration::from_secs(10))
            .source(Source::stream("webhook settings", settings));
        controller.queue().add(host.clone());
        watched.into_iter().fold(controller, |controller, (objects, authenticator)| {
            let host = host.clone();
            controller.watches(&objects, move |version| {
                // A run sees only the latest version, and the API server may have acted on this one.
                if let Some(authenticator) = &authenticator
                    && let Ok(version) = version.decode()
                {
                    authenticator.tokens.lock().add_recent(&version, Instant::now());
                }
                [host.clone()]
            })
        })
    }

    /// Takes the Secret's next step. Replicas that race are settled by its version: the losers fail
    /// and then find the winner's certificate.
    async fn issue(
        &self,
        issuer: &Issuer,
        secrets: &Informer<Secret>,
        key: &Key,
        context: &Context,
    ) -> Result<Action, Failure> {
        let stored = secrets.get(key).await?;
        let (data, now) =
            (stored.as_ref().and_then(|it| it.data.clone()).unwrap_or_default(), jiff::Timestamp::now());
        let step = issuer.plan(&data, now);
        if step != Step::Replace {
            let pair = certificate::key_pair(field(&data, "tls.crt"), field(&data, "tls.key"));
            self.reads.count(&pair);
            *self.identity.pair.write() = Some(pair?);
            if !self.register(Some(field(&data, "ca.crt")), context).await? {
                return Ok(Action::Done);
            }
        }
        if let Step::Wait(wait) = step {
            return Ok(Action::RequeueAfter(wait.min(LONGEST_SLEEP)));
        }
        let (data, writes) = (Some(issuer.take(&step, data, now)?), context.write::<Secret>());
        let written = if let Some(stored) = stored {
            writes.update(&stored, |secret| secret.data = data).await
        } else {
            let type_ = Some("kubernetes.io/tls".to_owned());
            writes.create(&Secret { metadata: key.to_metadata(), data, type_, ..Secret::default() }).await
        };
        ignore_if(written, crate::Error::is_already_exists)?;
        // The Secret's event, whoever wrote it, brings the next run.
        Ok(Action::Done)
    }

    /// Tells whether all is registered, apart from deleted webhooks that wait to be restored.
    async fn register(&self, bundle: Option<&[u8]>, context: &Context) -> Result<bool, Failure> {
        let restore_delay = self.identity.registered.load(Ordering::Relaxed).then_some(self.restore_delay);
        let pass =
            Pass { endpoint: &self.endpoint, bundle, restore_delay, stopping: &self.stopping, context };
        for target in &self.targets {
            if !target.register(&pass).await? {
                return Ok(false);
            }
        }
        self.identity.registered.store(true, Ordering::Relaxed);
        Ok(true)
    }
}
