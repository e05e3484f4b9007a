//! The controller, run on every replica, that keeps one host's certificate issued and its webhooks registered.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::{Stream, StreamExt};
use k8s_openapi::{
    api::{
        admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
        core::v1::Secret,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::core::ObjectMeta;
use parking_lot::RwLock;
use rustls::sign::CertifiedKey;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{
    Admission,
    certificate::{self, Issuer, Step, field},
    mounted::Bundle,
    registration::{Endpoint, Registration},
    router::Reads,
};
use crate::{Action, Cluster, Context, Controller, Failure, Informer, Key, Reconciler, ResourceType, Source};

/// The longest sleep before the certificate's age is looked at, in case the wall clock jumps.
const LONGEST_SLEEP: Duration = Duration::from_hours(1);

/// What is served for one host name.
#[derive(Debug, Default)]
pub(super) struct Identity {
    pub(super) host: String,
    pub(super) pair: RwLock<Option<Arc<CertifiedKey>>>,
    pub(super) registered: AtomicBool,
}

pub(super) enum Supply {
    Issued { issuer: Issuer, secrets: Informer<Secret>, key: Key },
    Mounted(watch::Receiver<Bundle>),
}

/// A stored object that points at us.
pub(super) struct Target {
    component: String,
    objects: Informer<Value>,
    key: Key,
    registration: Registration,
}

impl Target {
    /// Each is watched by its name alone, so the rights to it can be limited to that name.
    pub(super) fn all(cluster: &Cluster, component: &str, admission: &Admission) -> crate::Result<Vec<Self>> {
        let configurations = [
            (false, ResourceType::of::<ValidatingWebhookConfiguration>(), &admission.validating_name),
            (true, ResourceType::of::<MutatingWebhookConfiguration>(), &admission.mutating_name),
        ];
        let configurations = configurations.into_iter().filter_map(|(mutating, resource, name)| {
            let specs = admission.webhooks.iter().map(|webhook| webhook.spec.clone());
            let specs: Vec<_> = specs.filter(|spec| spec.mutating == mutating).collect();
            let (name, kept) = (name.as_deref().unwrap_or(component), admission.kept.clone());
            (!specs.is_empty()).then_some((resource, name, Registration::Webhooks { specs, kept }))
        });
        let crds = admission.conversions.iter().map(|(converted, _)| {
            let name = converted.name();
            (ResourceType::of::<CustomResourceDefinition>(), name, Registration::Conversion(name.to_owned()))
        });
        let target = |(resource, name, registration)| {
            let objects = cluster.select_dynamic(resource).field("metadata.name", name).view().informer()?;
            Ok(Self {
                component: component.to_owned(),
                objects,
                key: Key::cluster_scoped(name),
                registration,
            })
        };
        configurations.chain(crds).map(target).collect()
    }
}

pub(super) struct Keeper {
    pub(super) endpoint: Endpoint,
    pub(super) identity: Arc<Identity>,
    pub(super) supply: Supply,
    pub(super) targets: Vec<Target>,
    pub(super) reads: Reads,
}

impl Reconciler<String> for Keeper {
    async fn reconcile(&self, _: String, context: &Context) -> Result<Action, Failure> {
        match &self.supply {
            Supply::Issued { issuer, secrets, key } => self.issue(issuer, secrets, key, context).await,
            Supply::Mounted(bundle) => {
                let bundle = bundle.borrow().clone();
                if let Some(bundle) = bundle {
                    self.register(Some(&*bundle).filter(|it| !it.is_empty()), context).await?;
                }
                Ok(Action::Done)
            }
        }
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
        let mut watched: Vec<_> = self.targets.iter().map(|target| target.objects.clone()).collect();
        let specs = self.targets.iter().flat_map(|target| target.registration.specs());
        let mut settings: Vec<_> = specs.map(|spec| changes(spec.rules.0.subscribe()).boxed()).collect();
        match &self.supply {
            Supply::Issued { secrets, .. } => watched.push(secrets.view()),
            Supply::Mounted(bundle) => settings.push(changes(bundle.clone()).boxed()),
        }
        let key = host.clone();
        let settings = futures::stream::select_all(settings).map(move |()| key.clone());
        // Replicas of two releases may each undo the other's registration until the old one is gone.
        let controller = Controller::new(&format!("webhooks-{host}"), self)
            .rate_limit(20, Duration::from_secs(20))
            .backoff(Duration::from_millis(100), Duration::from_secs(10))
            .source(Source::stream("webhook settings", settings));
        controller.queue().add(host.clone());
        watched.iter().fold(controller, |controller, objects| {
            let host = host.clone();
            controller.watches(objects, move |_| [host.clone()])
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
            let (name, namespace) = (Some(key.name().to_owned()), key.namespace().map(str::to_owned));
            let metadata = ObjectMeta { name, namespace, ..ObjectMeta::default() };
            writes
                .create(&Secret {
                    metadata,
                    data,
                    type_: Some("kubernetes.io/tls".to_owned()),
                    ..Secret::default()
                })
                .await
        };
        match written {
            Err(error) if !error.is_already_exists() => Err(error.into()),
            // The Secret's event, whoever wrote it, brings the next run.
            _ => Ok(Action::Done),
        }
    }

    /// Tells whether all is registered. If not, another replica was first, and its write brings another run.
    async fn register(&self, bundle: Option<&[u8]>, context: &Context) -> Result<bool, Failure> {
        for Target { component, objects, key, registration } in &self.targets {
            let writes = context.writer().of_type::<IgnoredAny>(objects.resource().clone());
            let wanted = |stored: &Value| registration.wanted(stored, component, &self.endpoint, bundle);
            match (objects.get(key).await?, registration) {
                (Some(stored), _) if wanted(&stored) == stored => {}
                (Some(stored), _) => drop(writes.replace(&wanted(&stored)).await?),
                (None, Registration::Webhooks { .. }) => {
                    match writes.create(&wanted(&json!({ "metadata": { "name": key.name() } }))).await {
                        Err(error) if error.is_already_exists() => return Ok(false),
                        created => drop(created?),
                    }
                }
                // Its arrival will bring another run.
                (None, Registration::Conversion(_)) => {
                    tracing::warn!(crd = %key, "the CRD to convert is not installed");
                }
            }
        }
        self.identity.registered.store(true, Ordering::Relaxed);
        Ok(true)
    }
}
