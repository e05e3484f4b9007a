//! Keeps each Seed's installations as the registrations ask, and sums them up in its `ExtensionsReady`.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;
use trimtab::{Action, Context, Controller, Failure, Key, Reconciler, predicate::generation_changed};

use super::{Fleet, all_of, seed_of};
use crate::{
    api::{
        ControllerInstallation, ControllerInstallationSpec, Phase, Seed,
        names::{self, EXTENSIONS_READY, REGISTRATION_FINALIZER},
    },
    controller::{holds, set_on_seed},
    plan::{
        self, is_deleting,
        placement::{self, Step, Wanted},
        rollup,
    },
};

pub(super) fn controller(fleet: &Arc<Fleet>) -> Controller {
    Controller::new("fleet-extensions", Extensions(fleet.clone()))
        .reconciles(&fleet.seeds)
        .watches(&fleet.installations, seed_of)
        .watches(fleet.registrations.changes().filter(generation_changed), all_of(&fleet.seeds))
}

struct Extensions(Arc<Fleet>);

impl Reconciler for Extensions {
    async fn reconcile(&self, key: Key, context: &Context) -> Result<Action, Failure> {
        let (fleet, writes) = (&self.0, context.write::<ControllerInstallation>());
        let installations = fleet.installations_of(&key).await?;
        let Some(seed) = fleet.seeds.get(&key).await? else {
            // With no Seed there is no agent that could release them.
            for orphan in &installations {
                writes.delete(orphan).await?;
                writes.remove_finalizer(orphan, names::INSTALLATION_FINALIZER).await?;
            }
            return Ok(Action::Done);
        };
        let wanted = self.wanted(&seed).await?;
        let placed = self.place(&seed, &wanted, &installations, context).await;

        let (installations, config) = (fleet.installations_of(&key).await?, fleet.config);
        let Some(seed) = fleet.seeds.get(&key).await? else { return Ok(Action::Done) };
        let unserved =
            wanted.unserved.iter().map(|type_| format!("No registration serves the extension {type_:?}"));
        let undecided =
            wanted.undecided.iter().map(|(name, why)| format!("The registration {name} is skipped: {why}"));
        let remarks: Vec<_> = unserved.chain(undecided).chain(self.mistakes(&installations)).collect();
        let errors = seed.status.as_ref().map(|it| it.extension_errors.clone()).unwrap_or_default();
        let found = rollup::extensions_ready(&installations, &errors, &remarks);
        let (condition, left) = rollup::with_threshold(
            found,
            seed.condition(EXTENSIONS_READY),
            config.extensions_threshold,
            Timestamp::now(),
        );
        let is_news = match set_on_seed(context.writer(), &seed, condition).await {
            // Removing the finalizer of a terminating Seed may delete it.
            Err(error) if error.is_not_found() => false,
            changed => changed?,
        };
        if is_news && !remarks.is_empty() {
            context.recorder().warning(&seed, "ExtensionNotPlaced", &plan::listed(&remarks));
        }
        placed?;
        Ok(Action::RequeueAfter(config.extensions_period.min(left.unwrap_or(Duration::MAX))))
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

    /// Names the registrations that keep an installation from getting its first revision.
    fn mistakes(&self, installations: &[ControllerInstallation]) -> impl Iterator<Item = String> {
        installations.iter().filter(|it| it.revision().is_none()).filter_map(|installation| {
            let name = &installation.spec.registration_ref.name;
            let registration = self.0.registrations.peek(&Key::cluster_scoped(name)).ok()??.shared().ok()?;
            (registration.status.as_ref()?.phase == Phase::Invalid)
                .then(|| format!("The registration {name} is invalid; see its status"))
        })
    }

    /// An installation's spec, with what its agent must know of the registration, which the agent cannot read.
    async fn renewed(
        &self,
        mut spec: ControllerInstallationSpec,
    ) -> trimtab::Result<ControllerInstallationSpec> {
        let registration =
            self.0.registrations.cached(&Key::cluster_scoped(&spec.registration_ref.name)).await?;
        let registration = registration.map(|it| it.shared()).transpose()?;
        if let Some(placement) = registration.as_ref().and_then(|it| it.spec.deployment.as_ref()) {
            spec.depends_on.clone_from(&placement.depends_on);
            spec.delete_on_uninstall.clone_from(&placement.delete_on_uninstall);
        }
        Ok(spec)
    }

    async fn place(
        &self,
        seed: &Seed,
        wanted: &Wanted,
        installations: &[ControllerInstallation],
        context: &Context,
    ) -> trimtab::Result<()> {
        if installations.is_empty() && wanted.deployments.is_empty() {
            return context.write::<Seed>().remove_finalizer(seed, REGISTRATION_FINALIZER).await;
        }
        if !holds(seed, REGISTRATION_FINALIZER) && !is_deleting(seed) {
            context.write::<Seed>().add_finalizer(seed, REGISTRATION_FINALIZER).await?;
        }
        let writes = context.write::<ControllerInstallation>();
        for step in placement::steps(wanted, installations) {
            match step {
                Step::Create { registration, deployment } => {
                    let spec = ControllerInstallationSpec {
                        registration_ref: registration.into(),
                        seed_ref: seed.name_any().as_str().into(),
                        deployment_ref: Some(deployment.into()),
                        assignment: None,
                        depends_on: Vec::new(),
                        delete_on_uninstall: None,
                    };
                    let metadata = json!({ "generateName": placement::name_prefix(registration) });
                    let mut installation = json!({ "metadata": metadata, "spec": self.renewed(spec).await? });
                    trimtab::util::drop_nulls(&mut installation);
                    writes.create(&installation).await?;
                }
                Step::Keep { installation, deployment } => {
                    let mut spec = self.renewed(installation.spec.clone()).await?;
                    spec.deployment_ref = Some(deployment.into());
                    writes.update(installation, |it| it.spec = spec).await?;
                }
                Step::Delete(installation) => {
                    // The edit that ends it may also change what is to be deleted with it.
                    let spec = self.renewed(installation.spec.clone()).await?;
                    writes.delete(&writes.update(installation, |it| it.spec = spec).await?).await?;
                }
            }
        }
        Ok(())
    }
}
