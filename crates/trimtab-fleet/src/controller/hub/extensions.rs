//! Keeps each Seed's installations as the registrations ask, and sums them up in its `ExtensionsReady`.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use kube::ResourceExt;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};
use trimtab::{
    Action, Cached, Component, Context, Controller, Failure, Informer, Key, Reconciler,
    predicate::generation_changed,
};

use super::{BACKOFF, Fleet, seed_of};
use crate::{
    Error,
    api::{
        ControllerInstallation, Seed,
        names::{self, EXTENSIONS_READY, REGISTRATION_FINALIZER},
    },
    controller::{holds, is_deleting, set_on_seed},
    plan::{
        self,
        placement::{self, HASH_LABELS, Step, Wanted},
        rollup, values,
    },
};

pub(super) fn add(component: &Component, fleet: &Arc<Fleet>) -> Result<(), Error> {
    let controller = Controller::new("fleet-extensions", Extensions(fleet.clone()))
        .reconciles(&fleet.seeds)
        .watches(&fleet.installations, seed_of)
        .watches(fleet.registrations.changes().filter(generation_changed), fleet.all_seeds())
        .watches(fleet.deployments.changes().filter(generation_changed), fleet.its_seeds());
    component.add(controller.backoff(BACKOFF.0, BACKOFF.1))?;
    Ok(())
}

/// An object read as the hash of its content. Shared through the cache, a chart is hashed once for all Seeds.
struct Hashed(String);

impl<'de> Deserialize<'de> for Hashed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut content = serde_json::Map::deserialize(deserializer)?;
        content.remove("metadata");
        Ok(Self(plan::hash(content.into())))
    }
}

/// Empty for an object that does not exist, so that its arrival is a change too.
async fn hash_of<T>(objects: &Informer<T>, name: &str) -> trimtab::Result<String> {
    let found = objects.view::<Hashed>().cached(&Key::cluster_scoped(name)).await?;
    Ok(found.map(|it| it.shared()).transpose()?.map(|it| it.0.clone()).unwrap_or_default())
}

struct Extensions(Arc<Fleet>);

impl Reconciler for Extensions {
    async fn reconcile(&self, key: Key, context: &Context) -> Result<Action, Failure> {
        let (fleet, writes) = (&self.0, context.write::<ControllerInstallation>());
        let installations = fleet.installations_of(&key).await?;
        let Some(cached) = fleet.seeds.cached(&key).await? else {
            // With no Seed there is no agent that could release them.
            for orphan in &installations {
                writes.delete(orphan).await?;
                writes.remove_finalizer(orphan, names::INSTALLATION_FINALIZER).await?;
            }
            return Ok(Action::Done);
        };
        let wanted = self.wanted(&cached.decode()?).await?;
        let placed = self.place(&cached, &wanted, &installations, context).await;

        let (installations, config) = (fleet.installations_of(&key).await?, fleet.config);
        let Some(seed) = fleet.seeds.get(&key).await? else { return Ok(Action::Done) };
        let unserved =
            wanted.unserved.iter().map(|type_| format!("No registration serves the extension {type_:?}"));
        let undecided = wanted
            .undecided
            .iter()
            .map(|(name, why)| format!("The registration {name} is passed over: {why}"));
        let remarks: Vec<_> = unserved.chain(undecided).collect();
        let found = rollup::extensions_ready(&installations, &remarks);
        let (condition, left) = rollup::softened(
            found,
            seed.condition(EXTENSIONS_READY),
            config.extensions_threshold,
            Timestamp::now(),
        );
        let is_news = match set_on_seed(context.writer(), &seed, condition).await {
            // Letting go of a Seed that is being deleted can be the end of it.
            Err(error) if error.is_not_found() => false,
            changed => changed?,
        };
        if is_news && !remarks.is_empty() {
            context.recorder().warning(&seed, "ExtensionNotPlaced", &plan::listed(&remarks));
        }
        placed?;
        Ok(Action::RequeueAfter(
            left.map_or(config.extensions_period, |left| left.min(config.extensions_period)),
        ))
    }
}

impl Extensions {
    async fn wanted(&self, seed: &Seed) -> trimtab::Result<Wanted> {
        let (mut readable, mut unreadable) = (Vec::new(), BTreeMap::new());
        for registration in self.0.registrations.list().await? {
            match registration.shared() {
                Ok(decoded) => readable.push(decoded),
                Err(error) if !is_deleting(seed) => {
                    unreadable.insert(registration.key().to_string(), error.to_string());
                }
                Err(_) => {}
            }
        }
        let mut wanted = placement::wanted(seed, &readable.iter().map(AsRef::as_ref).collect::<Vec<_>>());
        wanted.undecided.append(&mut unreadable);
        Ok(wanted)
    }

    async fn place(
        &self,
        cached: &Cached<Seed>,
        wanted: &Wanted,
        installations: &[ControllerInstallation],
        context: &Context,
    ) -> trimtab::Result<()> {
        let seed = cached.decode()?;
        if installations.is_empty() && wanted.deployments.is_empty() {
            return context.write::<Seed>().remove_finalizer(&seed, REGISTRATION_FINALIZER).await;
        }
        if !holds(&seed, REGISTRATION_FINALIZER) && !is_deleting(&seed) {
            context.write::<Seed>().add_finalizer(&seed, REGISTRATION_FINALIZER).await?;
        }
        let (writes, seed_hash) =
            (context.write(), plan::hash(values::seen_by_charts(&cached.view::<Value>().decode()?)));
        for step in placement::steps(wanted, installations) {
            match step {
                Step::Create { registration, deployment } => {
                    let labels = self.labels(&seed_hash, registration, deployment).await?;
                    let [registration_ref, seed_ref, deployment_ref] =
                        [registration, &seed.name_any(), deployment].map(|name| json!({ "name": name }));
                    let installation = json!({
                        "metadata": { "generateName": placement::name_prefix(registration), "labels": labels },
                        "spec": { "registrationRef": registration_ref, "seedRef": seed_ref, "deploymentRef": deployment_ref },
                    });
                    writes.create(&installation).await?;
                }
                Step::Keep { installation, deployment } => {
                    let labels =
                        self.labels(&seed_hash, &installation.spec.registration_ref.name, deployment).await?;
                    let renew = |it: &mut ControllerInstallation| {
                        it.labels_mut().extend(labels);
                        it.spec.deployment_ref = Some(deployment.into());
                    };
                    writes.update(installation, renew).await?;
                }
                Step::Delete(installation) => writes.delete(installation).await?,
            }
        }
        Ok(())
    }

    async fn labels(
        &self,
        seed: &str,
        registration: &str,
        deployment: &str,
    ) -> trimtab::Result<BTreeMap<String, String>> {
        let hashes = [
            seed.into(),
            hash_of(&self.0.registrations, registration).await?,
            hash_of(&self.0.deployments, deployment).await?,
        ];
        Ok(HASH_LABELS.map(String::from).into_iter().zip(hashes).collect())
    }
}
