//! Brings an extension's release to the revision that the hub has delivered.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use kube::api::Patch;
use serde_json::{Value, json};
use tokio::time::sleep;
use trimtab::{Key, util::ignore_if};

use super::{
    super::{
        helm::Chart,
        state::{HUB, kubernetes_version},
    },
    Memory, Pass,
    failure::{InstallFailure, pending},
    objects::Objects,
    store::{Note, Store},
};
use crate::{
    Error,
    api::{
        Seed,
        names::{self, EXTENSION, INSTALLATION_FAILED, INSTALLATION_PENDING},
    },
    plan::{
        dependencies,
        manifest::{self, RESOURCE_POLICY},
        release::{History, Location, Record, State, Version},
        revision::{Delivery, Source},
        values::{Inputs, Member},
    },
};

/// How many failed installs stay in the history. helm trims it only on an upgrade.
const MAX_FAILED_INSTALLS: usize = 9;

impl Pass<'_> {
    pub(super) async fn inputs(&self, delivery: &Delivery) -> Result<Inputs, InstallFailure> {
        let seed = async { self.watches.seeds.of(HUB)?.view::<Value>().get(&self.session.key()).await };
        self.inputs_with(delivery, seed.await).await
    }

    async fn inputs_with(
        &self,
        delivery: &Delivery,
        seed: trimtab::Result<Option<Value>>,
    ) -> Result<Inputs, InstallFailure> {
        let name = &self.session.name;
        let seed = seed.map_err(|error| InstallFailure::unread("SeedReadError", &error))?;
        let seed =
            seed.ok_or_else(|| InstallFailure::invalid("SeedNotFound", format!("There is no Seed {name}.")))?;
        let (_, version) = kubernetes_version(self.member.cluster()).await.map_err(Error::from)?;
        let member =
            Member { seed: &seed, identity: &self.session.identity, version: &version, images: self.images };
        Inputs::new(delivery, self.registration(), &member)
            .map_err(|cause| self.invalid_deployment("its values cannot be used.").private(cause))
    }

    pub(super) async fn deploy(
        &self,
        store: &mut Store<'_>,
        delivery: &Delivery,
        inputs: &Inputs,
        memory: &mut Memory,
    ) -> Result<(), InstallFailure> {
        let release = self.locate(store, &delivery.source).await?;
        if store.unadopted.is_some() {
            Box::pin(self.adopt(store, Some((delivery, inputs)))).await?;
        }
        let history = self.settled_history(store, &release).await?;
        let deployed = match history.last().filter(|it| it.state == State::Deployed) {
            Some(last) => Some(memory.revision(store, last, &release).await?.description.clone()),
            None => None,
        };
        let are_deployed = |inputs: &Inputs| deployed.as_ref().is_some_and(|it| inputs.are_described_by(it));
        if are_deployed(inputs) {
            return Ok(());
        }
        if let Some(obstacle) = dependencies::before_install(&self.installation, &self.siblings().await?) {
            return Err(InstallFailure::waiting("DependencyPending", obstacle));
        }
        // The hub may have selected this member by a label that is not in our cache yet.
        let seed = self.session.hub.select::<Seed>().view().get(&self.session.key()).await;
        let inputs = &self.inputs_with(delivery, seed).await?;
        if are_deployed(inputs) {
            return Ok(());
        }
        let chart = self.chart(delivery, inputs).await?;
        if !memory.has_failed() {
            let message = format!("helm is running on the release {release}.");
            self.report(Some(&delivery.revision), [pending(message)]).await?;
        }
        if let Some(last) = history.last().filter(|it| it.state == State::Uninstalling) {
            // helm would refuse the name.
            store.rewrite(last, Record::set_interrupted).await?;
        }
        if history.is_installed() {
            protect_data(store, &history, &release).await?;
        } else {
            self.make_namespace(&release).await?;
            store.forget(&history[..history.len().saturating_sub(MAX_FAILED_INSTALLS)]).await?;
        }
        store.amend(|note| note.attempt = Some(history.next_number())).await?;
        self.run_helm(store, &release, &chart, &history).await
    }

    async fn run_helm(
        &self,
        store: &Store<'_>,
        release: &Location,
        chart: &Chart,
        before: &History,
    ) -> Result<(), InstallFailure> {
        let has_begun =
            async || store.history(release).await.map(|it| it.next_number() != before.next_number());
        let is_upgrade = before.is_installed();
        let verb = if is_upgrade { "upgrade" } else { "install" };
        tracing::info!(%release, "helm {verb}s the release");
        let helm = self.helm.deploy(self.member.cluster(), (release, self.registration()), chart, is_upgrade);
        // helm records a revision once it has rendered the chart, and only its hooks may take long.
        let too_slow = async {
            sleep(self.helm.chart_timeout).await;
            if !matches!(has_begun().await, Ok(false)) {
                std::future::pending::<()>().await;
            }
            format!("helm did not finish within {:?}", self.helm.chart_timeout)
        };
        let error = tokio::select! {
            ended = helm => match ended {
                Ok(()) => return Ok(()),
                Err(error) => error,
            },
            error = too_slow => error,
        };
        if !has_begun().await? {
            return Err(InstallFailure::unrendered(error));
        }
        self.settled_history(store, release).await?;
        let what = format!("helm failed to {verb} the release {release}.");
        Err(InstallFailure::of_release(INSTALLATION_FAILED, &what, error))
    }

    /// Where the release is, or is to be. One that exists does not move, since its data could not follow.
    async fn locate(&self, store: &mut Store<'_>, source: &Source) -> Result<Location, InstallFailure> {
        self.note_unadopted(store).await?;
        let (registration, present) = (self.registration(), store.location().cloned());
        let default = present.clone().unwrap_or_else(|| Location {
            namespace: names::extension_namespace(registration),
            name: registration.into(),
        });
        let wanted = Location {
            namespace: source.namespace.clone().unwrap_or(default.namespace),
            name: source.release_name.clone().unwrap_or(default.name),
        };
        if let Some(present) = present {
            if present == wanted {
                return Ok(wanted);
            }
            let is_ours = |it: &Version| it.belongs_to(registration);
            if store.unadopted.is_some() || store.history(&present).await?.last().is_some_and(is_ours) {
                let cause = format!(
                    "The release is {present}, and cannot move to {wanted}. Undo that, or first remove the extension from this member."
                );
                return Err(InstallFailure::invalid("ReleaseCannotMove", cause));
            }
        }
        store.save(Note::new(wanted.clone())).await?;
        Ok(wanted)
    }

    /// The release's history, once no helm runs on it. A revision left pending by a kill is marked failed.
    pub(super) async fn settled_history(
        &self,
        store: &Store<'_>,
        release: &Location,
    ) -> Result<History, InstallFailure> {
        let (history, registration) = (store.history(release).await?, self.registration());
        let Some(last) = history.last() else { return Ok(history) };
        if !last.belongs_to(registration) && last.state != State::Uninstalled {
            let cause = format!(
                "The release {release} exists, and is not this extension's. To hand it over, label the Secret {} with {EXTENSION}={registration}.",
                last.key()
            );
            return Err(InstallFailure::not_installed(INSTALLATION_FAILED, cause));
        }
        if last.state != State::Pending {
            return Ok(history);
        }
        let is_ours = store.note.as_ref().is_some_and(|it| it.attempt == Some(last.number));
        if !is_ours && last.age(Timestamp::now()) < self.helm.longest_run() {
            return Err(InstallFailure::waiting(
                INSTALLATION_PENDING,
                format!("Another helm operation is in progress on the release {release}."),
            ));
        }
        tracing::warn!(%release, revision = last.number, "a revision was left pending, and is marked as failed");
        store.rewrite(last, Record::set_interrupted).await?;
        Ok(store.history(release).await?)
    }

    /// With helm's ownership metadata, so that a chart may include this namespace.
    pub(super) async fn make_namespace(&self, release: &Location) -> trimtab::Result<()> {
        let key = Key::cluster_scoped(&release.namespace);
        if self.member.cluster().select::<Namespace>().get(&key).await?.is_none() {
            let labels = json!({ names::ROLE: "extension", names::REGISTRATION_NAME: self.registration() });
            let mut metadata = json!({ "name": release.namespace, "labels": labels });
            json_patch::merge(&mut metadata, &manifest::ownership(release));
            let created = self.member.of::<Namespace>().create(&json!({ "metadata": metadata })).await;
            ignore_if(created, trimtab::Error::is_already_exists)?;
        }
        Ok(())
    }
}

/// An upgrade deletes what has left the chart, unless the stored object has helm's annotation.
async fn protect_data(store: &Store<'_>, history: &History, release: &Location) -> Result<(), Error> {
    let member = store.member;
    for version in history.applied() {
        for object in Objects::of(member.cluster(), &store.read(version).await?, release).await?.served {
            let Some(stored) = object.read(member.cluster()).await? else { continue };
            if object.entry.is_kept(&stored) && stored["metadata"]["annotations"][RESOURCE_POLICY] != "keep" {
                let keep = json!({ "metadata": { "annotations": { RESOURCE_POLICY: "keep" } } });
                let writes = member.of_dynamic(object.resource).view::<Value>();
                writes.patch(&object.entry.key(), &Patch::Merge(keep)).await?;
            }
        }
    }
    Ok(())
}
