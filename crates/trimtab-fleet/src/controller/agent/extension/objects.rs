//! The objects of a release in the member cluster: their health, and the repair of drift.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use trimtab::{Cluster, ResourceType, Writer, Writes};

use super::super::helm;
use crate::{
    Error,
    plan::{
        self,
        health::Findings,
        manifest::{self, Entry, Manifest},
        release::{Location, Record},
    },
};

pub(super) struct Object {
    pub(super) resource: ResourceType,
    pub(super) entry: Entry,
    /// As helm applies it.
    pub(super) body: Value,
}

impl Object {
    pub(super) async fn read(&self, member: &Cluster) -> trimtab::Result<Option<Value>> {
        member.select_dynamic(self.resource.clone()).with_managed_fields().view().get(&self.entry.key()).await
    }

    pub(super) fn writes(&self, member: &Writer) -> Writes<Value> {
        member.of_dynamic(self.resource.clone()).field_manager(helm::MANAGER).with_managed_fields().view()
    }

    /// A hash of how `stored` differs from the manifest, if it does.
    fn drift(&self, member: &Writer, stored: &Value) -> Option<String> {
        let differences = self.writes(member).drift(&self.body, stored);
        (!differences.is_empty()).then(|| plan::hash(json!([stored["metadata"]["uid"], differences])))
    }
}

pub(super) struct Objects {
    release: Location,
    pub(super) served: Vec<Object>,
    /// Those whose kind the member does not serve, as after the deletion of a CRD.
    pub(super) unserved: Vec<Manifest>,
}

/// What to do about an object that differs from the manifest.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OnDrift {
    Leave,
    Accept,
    Repair,
}

impl Objects {
    pub(super) async fn of(member: &Cluster, record: &Record, release: &Location) -> Result<Self, Error> {
        let (text, location) = (record.manifest().to_owned(), release.clone());
        // Megabytes of YAML would hold up whatever shares this thread, such as the heartbeat.
        let parsed = tokio::task::spawn_blocking(move || manifest::parse(&text, &location)).await;
        let manifests = parsed
            .map_err(|error| error.to_string())?
            .map_err(|cause| format!("release {release}: {cause}"))?;
        let by_kind =
            |(it, _): (ResourceType, _)| ((it.api().api_version.clone(), it.api().kind.clone()), it);
        let catalog: BTreeMap<_, _> = member.discover_all().await?.into_iter().map(by_kind).collect();
        let mut objects = Self { release: release.clone(), served: Vec::new(), unserved: Vec::new() };
        for manifest in manifests {
            let Some(resource) = catalog.get(&(manifest.api_version.clone(), manifest.kind.clone())).cloned()
            else {
                objects.unserved.push(manifest);
                continue;
            };
            let Manifest { name, mut body, .. } = manifest;
            let named = body["metadata"]["namespace"].as_str().filter(|it| !it.is_empty());
            let namespace = resource.is_namespaced().then(|| named.unwrap_or(&release.namespace).to_owned());
            json_patch::merge(&mut body, &json!({ "metadata": { "namespace": namespace } }));
            let (group, plural) = (resource.api().group.clone(), resource.api().plural.clone());
            let entry = Entry { group, resource: plural, namespace: namespace.unwrap_or_default(), name };
            objects.served.push(Object { resource, entry, body });
        }
        Ok(objects)
    }

    /// Returns their health and the first failed repair. `accepted` hashes the differences that are not drift.
    pub(super) async fn check_and_repair(
        &self,
        member: &Writer,
        on_drift: OnDrift,
        accepted: &mut BTreeMap<String, String>,
    ) -> trimtab::Result<(Findings, Option<trimtab::Error>)> {
        let (mut findings, mut failure) = (Findings::default(), None);
        for object in &self.served {
            let (name, mut stored) = (object.entry.to_string(), object.read(member.cluster()).await?);
            let is_exempt = |it: &Value| {
                manifest::is_ignored(it)
                    || manifest::is_foreign(it, &self.release)
                    || !it["metadata"]["deletionTimestamp"].is_null()
            };
            if on_drift != OnDrift::Leave
                && !object.entry.runs_once()
                && !stored.as_ref().is_some_and(is_exempt)
            {
                let mut drift = stored.as_ref().and_then(|it| object.drift(member, it));
                let is_new = drift.is_some() && drift.as_ref() != accepted.get(&name);
                if stored.is_none() || (is_new && on_drift == OnDrift::Repair) {
                    match object.writes(member).apply(&object.body).await {
                        Ok(applied) => {
                            tracing::debug!(
                                object = name,
                                "repairing an object that has drifted from its release"
                            );
                            drift = object.drift(member, stored.insert(applied));
                        }
                        Err(error) => (drift, failure) = (None, failure.or(Some(error))),
                    }
                }
                accepted.remove(&name);
                accepted.extend(drift.map(|drift| (name, drift)));
            }
            findings.add(&object.entry, stored.as_ref());
        }
        self.unserved.iter().for_each(|it| findings.add_unserved(&it.kind, &it.name));
        Ok((findings, failure))
    }
}
