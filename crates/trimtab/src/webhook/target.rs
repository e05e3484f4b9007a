//! One stored object that points at us: keeping it up to date, and restoring it after a deletion.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use k8s_openapi::{
    api::admissionregistration::v1::MutatingWebhookConfiguration,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use parking_lot::Mutex;
use ring::rand::{SecureRandom, SystemRandom};
use serde_json::{Value, json};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{
    Admission,
    authenticator::Authenticator,
    callers::Callers,
    registration::{Endpoint, Inputs, Registration},
    tokens::Seed,
};
use crate::{Cluster, Context, Failure, Informer, Key, ResourceType, events};

pub(super) struct Target {
    component: String,
    pub(super) objects: Informer<Value>,
    key: Key,
    pub(super) registration: Registration,
    pub(super) authenticator: Arc<Authenticator>,
    /// When each deleted webhook is to be restored.
    restores: Mutex<BTreeMap<String, Instant>>,
}

/// What is the same for every target of one run.
pub(super) struct Pass<'a> {
    pub(super) endpoint: &'a Endpoint,
    pub(super) bundle: Option<&'a [u8]>,
    /// How long a deleted webhook stays deleted. `None` for a replica that is starting.
    pub(super) restore_delay: Option<Duration>,
    pub(super) stopping: &'a CancellationToken,
    pub(super) context: &'a Context,
}

impl Target {
    /// Each is watched by its name alone, so RBAC can be limited to that name.
    /// `expects_remote` tells that the API server will call from an address that has to be checked.
    pub(super) fn all(
        cluster: &Cluster,
        component: &str,
        admission: &Admission,
        expects_remote: bool,
    ) -> crate::Result<Vec<Self>> {
        let configurations = admission.configurations(component).map(|(resource, name)| {
            let mutating = resource == ResourceType::of::<MutatingWebhookConfiguration>();
            let specs = admission.webhooks.iter().map(|webhook| webhook.spec.clone());
            let specs = specs.filter(|spec| spec.mutating == mutating).collect();
            (resource, name, Registration::Webhooks { specs, kept: admission.kept.clone() })
        });
        let crds = admission.conversions.iter().map(|(converted, _)| {
            let name = converted.name();
            (ResourceType::of::<CustomResourceDefinition>(), name, Registration::Conversion(name.to_owned()))
        });
        let target = |(resource, name, registration): (ResourceType, &str, Registration)| {
            let callers = Callers::new(component, registration.twin_route(component), expects_remote);
            let select = || cluster.select_dynamic(resource.clone()).field("metadata.name", name).view();
            Ok(Self {
                component: component.to_owned(),
                objects: select().informer()?,
                key: Key::cluster_scoped(name),
                registration,
                authenticator: Arc::new(Authenticator::new(select(), callers)),
                restores: Mutex::default(),
            })
        };
        configurations.chain(crds).map(target).collect()
    }

    /// When, after `now`, time alone changes what is to be stored.
    pub(super) fn next_change(&self, now: Instant) -> Option<Instant> {
        let check_ends = self.authenticator.callers.borrow().check_ends(now);
        self.restores.lock().values().copied().chain(check_ends).min()
    }

    /// Tells whether it is up to date. If not, we are stopping, or another replica's write will bring another run.
    pub(super) async fn register(&self, pass: &Pass<'_>) -> Result<bool, Failure> {
        let stored = self.objects.get(&self.key).await?;
        self.authenticator.set_stored(stored.as_ref());
        let (due, withheld) = self.schedule_restores(stored.as_ref(), pass.restore_delay);
        if stored.is_none() && withheld.len() == self.registration.specs().len() {
            if matches!(self.registration, Registration::Conversion(_)) {
                // Its arrival will bring another run.
                tracing::warn!(crd = %self.key, "the CRD to convert is not installed");
            }
            return Ok(true);
        }
        let mut seed = Seed::default();
        SystemRandom::new().fill(&mut seed).map_err(|_| "the system gives no random numbers")?;
        let wanted = self.registration.wanted(
            stored.as_ref().unwrap_or(&json!({ "metadata": { "name": self.key.name() } })),
            &Inputs {
                component: &self.component,
                endpoint: pass.endpoint,
                bundle: pass.bundle,
                withheld: &withheld,
                tokens: &self.authenticator.tokens.lock(),
                callers: &self.authenticator.callers.borrow(),
                seed: &seed,
                now: Instant::now(),
            },
        );
        if stored.as_ref() == Some(&wanted) {
            return Ok(true);
        }
        if pass.stopping.is_cancelled() {
            return Ok(false);
        }
        let writes = pass.context.writer().of_type::<Value>(self.objects.resource().clone());
        let written =
            if stored.is_some() { writes.replace(&wanted).await } else { writes.create(&wanted).await };
        let written = match written {
            Err(error) if error.is_already_exists() => return Ok(false),
            written => written?,
        };
        self.authenticator.set_stored(Some(&written));
        if !due.is_empty() {
            self.restores.lock().retain(|name, _| !due.contains(name));
            let note = format!(
                "Restored the deleted webhooks {}. To remove them for good, stop every replica of {} first.",
                due.join(", "),
                self.component
            );
            let uid = written["metadata"]["uid"].as_str();
            let subject = events::reference(self.objects.resource(), &self.key, uid);
            let recorder = pass.context.recorder().with_source(&self.component);
            recorder.record(&subject, true, "WebhooksRestored", &note);
        }
        Ok(true)
    }

    /// The names of the deleted webhooks: those to restore now, and those to leave out for the time being.
    fn schedule_restores(
        &self,
        stored: Option<&Value>,
        delay: Option<Duration>,
    ) -> (Vec<String>, Vec<String>) {
        let Some(delay) = delay else { return Default::default() };
        let (deleted, now) = (self.registration.deleted(stored, &self.component), Instant::now());
        let mut restores = self.restores.lock();
        restores.retain(|name, _| deleted.contains(name));
        deleted.into_iter().partition(|webhook| {
            let due = restores.entry(webhook.clone()).or_insert_with(|| {
                tracing::warn!(configuration = %self.key, webhook, ?delay, "a deleted webhook will be restored");
                now + delay
            });
            *due <= now
        })
    }
}
