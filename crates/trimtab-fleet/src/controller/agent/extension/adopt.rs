//! Makes a Helm release of the objects that release 0.1.0 applied, and changes nothing in them but helm's marks.
//!
//! The release is recorded first, and the inventory is deleted last, so an agent that dies in between carries on.

use std::collections::BTreeSet;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{ResourceExt, api::Patch};
use serde_json::{Value, json};
use trimtab::Key;

use super::{
    super::helm,
    Pass,
    failure::InstallFailure,
    objects::Objects,
    store::{Note, Store},
};
use crate::{
    Error,
    api::{
        Status,
        names::{EXTENSION, GARDEN, INSTALLED, VALID},
    },
    plan::{
        adoption::{self, DEPLOYMENT_HASH, Inventory},
        health::Findings,
        manifest::{self, Entry},
        release::{Location, Record},
        revision::Delivery,
        values::Inputs,
    },
};

/// The description of an adopted revision that is to be upgraded at once.
const OUTDATED: &str = "Adopted";

/// What is left of an inventory.
#[derive(Default)]
struct Found {
    applied: Vec<Value>,
    entries: BTreeSet<Entry>,
    findings: Findings,
}

impl Pass<'_> {
    /// Records the objects' location and last reported state, before this agent reports anything.
    pub(super) async fn note_unadopted(&self, store: &mut Store<'_>) -> trimtab::Result<()> {
        let Some(unadopted) = store.unadopted.as_ref().filter(|_| store.note.is_none()) else {
            return Ok(());
        };
        let status = self.installation.status.as_ref().map(|it| &it.conditions);
        let has_succeeded = status.is_some_and(|it| {
            it.status(INSTALLED) == Some(Status::True) && it.status(VALID) != Some(Status::False)
        });
        let location = Location { namespace: unadopted.namespace.clone(), name: self.registration().into() };
        let applied = self.installation.labels().get(DEPLOYMENT_HASH).filter(|_| has_succeeded);
        store.save(Note { applied_deployment: applied.cloned(), ..Note::new(location) }).await
    }

    /// With no chart, the release serves only to be uninstalled.
    pub(super) async fn adopt(
        &self,
        store: &mut Store<'_>,
        chart: Option<(&Delivery, &Inputs)>,
    ) -> Result<(), InstallFailure> {
        let (Some(unadopted), Some(note)) = (&store.unadopted, &store.note) else { return Ok(()) };
        let (release, member) = (&note.location, self.member.cluster());
        if store.history(release).await?.last().is_none() {
            let (mut record, mut description) = (Record::without_chart(release), None);
            if let Some((delivery, inputs)) = chart {
                let chart = self.chart(delivery, inputs).await?;
                record =
                    self.helm.dry_run(member, release, &chart).await.map_err(InstallFailure::unrendered)?;
                let is_applied =
                    delivery.deployment_hash.is_some() && delivery.deployment_hash == note.applied_deployment;
                description = is_applied.then_some(chart.description);
            }
            let rendered = Objects::of(member, &record, release).await?;
            let found = self.find(&unadopted.objects, &rendered).await?;
            let is_whole =
                rendered.served.iter().all(|it| it.entry.runs_once() || found.entries.contains(&it.entry));
            // Hooks were never run, so the objects that they create may be missing.
            let needs_hooks =
                record.has_hook(&["pre-upgrade", "post-upgrade"]) && !found.findings.is_settled();
            record.set_manifest(&manifest::join(&found.applied));
            record.set_deployed(
                description.filter(|_| is_whole && !needs_hooks).as_deref().unwrap_or(OUTDATED),
                Timestamp::now(),
            );
            self.make_namespace(release).await?;
            store.create(&record).await?;
        }
        if let Some(last) = self.settled_history(store, release).await?.last() {
            let ownership = Patch::Merge(json!({ "metadata": manifest::ownership(release) }));
            for object in Objects::of(member, &store.read(last).await?, release).await?.served {
                let (writes, key) = (object.writes(self.member), object.entry.key());
                match writes.patch(&key, &ownership).await {
                    Err(error) if error.is_not_found() => continue,
                    marked => drop(marked?),
                }
                writes.adopt_fields(&key, &[adoption::MANAGER, helm::MANAGER]).await?;
            }
        }
        self.member.of::<ConfigMap>().delete(&Key::new(GARDEN, &unadopted.namespace)).await?;
        tracing::info!(%release, "the extension's objects are now a Helm release");
        store.unadopted = None;
        Ok(())
    }

    async fn find(&self, inventory: &Inventory, rendered: &Objects) -> Result<Found, Error> {
        let (member, mut found) = (self.member.cluster(), Found::default());
        let templated: BTreeSet<_> = rendered.served.iter().map(|it| &it.entry).collect();
        // The others that hold data are the extension's namespace and its `crds`, which are no part of a release.
        for entry in inventory.iter().filter(|it| !it.holds_data() || templated.contains(it)) {
            let resource = match rendered.served.iter().find(|it| it.entry == *entry) {
                Some(object) => Some(object.resource.clone()),
                None => member.discover(&entry.group, &entry.resource).await?,
            };
            let Some(resource) = resource else { continue };
            let objects = member.select_dynamic(resource).with_managed_fields();
            let stored = objects.view::<Value>().get(&entry.key()).await?;
            let is_ours = |it: &Value| {
                it["metadata"]["annotations"][EXTENSION].as_str().is_none_or(|it| it == self.registration())
            };
            if let Some(stored) = stored.filter(is_ours) {
                found.findings.add(entry, Some(&stored));
                found.applied.push(adoption::applied(&stored));
                found.entries.insert(entry.clone());
            }
        }
        Ok(found)
    }
}
