//! The controller, run on every replica, that keeps one host's certificate issued and its webhooks registered.

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use k8s_openapi::{
    api::{
        admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
        core::v1::Secret,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::core::ObjectMeta;
use parking_lot::RwLock;
use prometheus_client::metrics::counter::Counter;
use rustls::sign::CertifiedKey;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{
    Admission,
    certificate::{self, Issuer, Step, field},
    registration::{Endpoint, Registration},
};
use crate::{
    Action, Cluster, Context, Controller, Failure, Informer, Key, Reconciler, ResourceType, Source, reload,
};

/// How often mounted files are read.
const MOUNT_POLL: Duration = Duration::from_secs(2);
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
    Mounted(PathBuf),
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
            (!specs.is_empty())
                .then(|| (resource, name.as_deref().unwrap_or(component), Registration::Webhooks(specs)))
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
    pub(super) reads: Counter,
    pub(super) read_errors: Counter,
}

impl Reconciler<String> for Keeper {
    async fn reconcile(&self, _: String, context: &Context) -> Result<Action, Failure> {
        let wait = match &self.supply {
            Supply::Issued { issuer, secrets, key } => self.issue(issuer, secrets, key, context).await?,
            Supply::Mounted(folder) => {
                let read = |name| async move {
                    reload::read(&folder.join(name)).await.map_err(|cause| format!("{name}: {cause}"))
                };
                let pair =
                    async { certificate::key_pair(&read("tls.crt").await?, &read("tls.key").await?) }.await;
                match self.serve(pair) {
                    Ok(()) => self.register(read("ca.crt").await.ok().as_deref(), context).await?,
                    Err(error) => {
                        tracing::warn!(folder = %folder.display(), error, "the mounted certificate is not used");
                    }
                }
                MOUNT_POLL
            }
        };
        Ok(Action::RequeueAfter(wait.min(LONGEST_SLEEP)))
    }
}

impl Keeper {
    pub(super) fn into_controller(self) -> Controller<String> {
        let host = self.identity.host.clone();
        let mut watched: Vec<_> = self.targets.iter().map(|target| target.objects.clone()).collect();
        if let Supply::Issued { secrets, .. } = &self.supply {
            watched.push(secrets.view());
        }
        let rules = self
            .targets
            .iter()
            .flat_map(|target| target.registration.specs())
            .map(|spec| spec.rules.0.subscribe());
        let changes = rules.map(|rules| {
            Box::pin(futures::stream::unfold((rules, host.clone()), |(mut rules, host)| async move {
                rules.changed().await.ok().map(|()| (host.clone(), (rules, host)))
            }))
        });
        let changes = Source::stream("webhook rules", futures::stream::select_all(changes));
        // Replicas of two releases may each undo the other's registration until the old one is gone.
        let controller = Controller::new(&format!("webhooks-{host}"), self)
            .rate_limit(20, Duration::from_secs(20))
            .backoff(Duration::from_millis(100), Duration::from_secs(10))
            .source(changes);
        controller.queue().add(host.clone());
        watched.iter().fold(controller, |controller, objects| {
            let host = host.clone();
            controller.watches(objects, move |_| [host.clone()])
        })
    }

    /// Serves `pair` from the next handshake on. A bad one leaves the last good one in place.
    fn serve(&self, pair: Result<Arc<CertifiedKey>, String>) -> Result<(), String> {
        self.reads.inc();
        self.read_errors.inc_by(pair.is_err().into());
        *self.identity.pair.write() = Some(pair?);
        Ok(())
    }

    /// Takes the Secret's next step. Replicas that race are settled by its version: the losers fail
    /// and then find the winner's certificate.
    async fn issue(
        &self,
        issuer: &Issuer,
        secrets: &Informer<Secret>,
        key: &Key,
        context: &Context,
    ) -> Result<Duration, Failure> {
        let stored = secrets.get(key).await?;
        let (data, now) =
            (stored.as_ref().and_then(|it| it.data.clone()).unwrap_or_default(), jiff::Timestamp::now());
        let step = issuer.plan(&data, now);
        if step != Step::Replace {
            self.serve(certificate::key_pair(field(&data, "tls.crt"), field(&data, "tls.key")))?;
            self.register(Some(field(&data, "ca.crt")), context).await?;
        }
        if let Step::Wait(wait) = step {
            return Ok(wait);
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
            _ => Ok(LONGEST_SLEEP),
        }
    }

    async fn register(&self, bundle: Option<&[u8]>, context: &Context) -> Result<(), Failure> {
        for Target { component, objects, key, registration } in &self.targets {
            let writes = context.writer().of_type::<IgnoredAny>(objects.resource().clone());
            let wanted = |stored: &Value| registration.wanted(stored, component, &self.endpoint, bundle);
            match (objects.get(key).await?, registration) {
                (Some(stored), _) if wanted(&stored) == stored => {}
                (Some(stored), _) => drop(writes.replace(&wanted(&stored)).await?),
                (None, Registration::Webhooks(_)) => {
                    writes.create(&wanted(&json!({ "metadata": { "name": key.name() } }))).await?;
                }
                // Its arrival will bring another run.
                (None, Registration::Conversion(_)) => {
                    tracing::warn!(crd = %key, "the CRD to convert is not installed");
                }
            }
        }
        self.identity.registered.store(true, Ordering::Relaxed);
        Ok(())
    }
}
