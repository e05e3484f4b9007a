//! Uninstalls an extension. Objects that hold data are kept, unless the registration lists them for deletion.

use std::collections::BTreeSet;

use k8s_openapi::{
    api::core::v1::{Namespace, PersistentVolumeClaim},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use serde_json::Value;
use trimtab::{Key, Kind, ResourceType};

use super::{
    Pass,
    failure::InstallFailure,
    objects::{Object, Objects},
    store::Store,
};
use crate::{
    Error,
    plan::{
        self, dependencies, manifest,
        release::{Location, State, Version},
    },
};

fn wait_for(lingering: &[String]) -> Result<(), InstallFailure> {
    match lingering {
        [] => Ok(()),
        some => Err(InstallFailure::waiting(
            "DeletionPending",
            format!("Waiting for the deletion of: {}", plan::listed(some)),
        )),
    }
}

impl Pass<'_> {
    pub(super) async fn remove(&self, store: &mut Store<'_>) -> Result<(), InstallFailure> {
        if let Some(dependent) = dependencies::before_uninstall(&self.installation, &self.siblings().await?) {
            return wait_for(&[format!("the extension {dependent}")]);
        }
        self.note_unadopted(store).await?;
        Box::pin(self.adopt(store, None)).await?;
        let Some(release) = store.location().cloned() else { return Ok(()) };
        if store.history(&release).await?.last().is_some_and(|it| !it.belongs_to(self.registration())) {
            return Ok(());
        }
        let (history, named) = (
            self.settled_history(store, &release).await?,
            self.installation.spec.delete_on_uninstall.clone().unwrap_or_default(),
        );
        // CRDs are deleted first, while the operator that removes their objects' finalizers still runs.
        self.delete::<CustomResourceDefinition>("", &named.custom_resource_definitions).await?;
        if let Some(last) = history.last().filter(|it| it.state != State::Uninstalled) {
            let text = manifest::join(
                removable(store, history.applied(), &release).await?.iter().map(|it| &it.body),
            );
            store.rewrite(last, |record| record.set_manifest(&text)).await?;
            tracing::info!(%release, "helm uninstalls the release");
            let what = format!("helm failed to uninstall the release {release}.");
            let uninstalled = self.helm.uninstall(self.member.cluster(), &release).await;
            uninstalled.map_err(|error| InstallFailure::of_release("DeletionFailed", &what, error))?;
        }
        let lingering = removable(store, history.last().map_or(&[], std::slice::from_ref), &release).await?;
        wait_for(&lingering.iter().map(|it| it.entry.to_string()).collect::<Vec<_>>())?;
        store.forget(&history).await?;
        self.delete::<PersistentVolumeClaim>(&release.namespace, &named.persistent_volume_claims).await?;
        self.delete::<Namespace>("", &named.namespaces).await
    }

    async fn delete<K: Kind>(&self, namespace: &str, names: &[String]) -> Result<(), InstallFailure> {
        let mut lingering = Vec::new();
        for key in names.iter().map(|name| Key::new(namespace, name)) {
            let find =
                async || self.member.cluster().select::<K>().metadata_only().view::<Value>().get(&key).await;
            if find().await?.is_some_and(|it| it["metadata"]["deletionTimestamp"].is_null()) {
                tracing::info!(resource = %ResourceType::of::<K>(), object = %key, "deleting it, as deleteOnUninstall asks");
                self.member.of::<K>().delete(&key).await?;
            }
            lingering.extend(find().await?.map(|_| format!("{} {key}", ResourceType::of::<K>())));
        }
        wait_for(&lingering)
    }
}

/// The release's objects that exist and are to go. helm would go by the last manifest alone, and by its annotations.
async fn removable(
    store: &Store<'_>,
    versions: &[Version],
    release: &Location,
) -> Result<Vec<Object>, Error> {
    let (member, mut all) = (store.member.cluster(), Vec::<Object>::new());
    let mut seen = BTreeSet::new();
    for version in versions.iter().rev() {
        for object in Objects::of(member, &store.read(version).await?, release).await?.served {
            if !seen.insert(object.entry.clone()) || object.entry.is_kept(&object.body) {
                continue;
            }
            let stored = object.read(member).await?;
            if stored.is_some_and(|it| !manifest::is_foreign(&it, release) && !object.entry.is_kept(&it)) {
                all.push(object);
            }
        }
    }
    Ok(all)
}
