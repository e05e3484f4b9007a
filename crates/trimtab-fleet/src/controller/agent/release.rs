//! One installation's objects in the member: recorded, applied, judged, pruned and removed.
//!
//! Nothing is applied before it is in the inventory, and nothing leaves the inventory before it is gone. So an agent
//! that dies at any point loses track of no object.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{api::DeleteParams, core::DynamicObject};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use trimtab::{Cluster, Key, ResourceType, Writer};

use crate::{
    Error,
    api::names::{self, GARDEN},
    plan::{
        chart::{self, Entry, Inventory, Manifest},
        health::Findings,
    },
};

pub(super) const INVENTORY_KEY: &str = "objects.json";
/// How long a kind may take to be served after its CRD is applied.
const DISCOVERY_PATIENCE: Duration = Duration::from_secs(5);

/// What the member serves, by API version and kind.
#[derive(Default)]
pub(super) struct Catalog(BTreeMap<(String, String), ResourceType>);

impl Catalog {
    pub(super) async fn fetch(member: &Cluster) -> Result<Self, String> {
        let served = member.discover_all().await.map_err(|error| error.to_string())?;
        let by_kind =
            |(it, _): (ResourceType, _)| ((it.api().api_version.clone(), it.api().kind.clone()), it);
        Ok(Self(served.into_iter().map(by_kind).collect()))
    }

    /// As helm's `Capabilities.APIVersions` lists them.
    pub(super) fn api_versions(&self) -> Vec<String> {
        let all = self.0.keys().flat_map(|(version, kind)| [version.clone(), format!("{version}/{kind}")]);
        all.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }

    /// The resource of `manifest`, whose CRD may be a moment old.
    async fn resource(&mut self, member: &Cluster, manifest: &Manifest) -> Result<ResourceType, String> {
        let (key, deadline) =
            ((manifest.api_version.clone(), manifest.kind.clone()), Instant::now() + DISCOVERY_PATIENCE);
        for attempt in 0.. {
            if let Some(resource) = self.0.get(&key) {
                return Ok(resource.clone());
            } else if Instant::now() > deadline {
                break;
            }
            sleep(Duration::from_millis(100) * attempt).await;
            *self = Self::fetch(member).await?;
        }
        Err(format!("the member serves no {} of {}", key.1, key.0))
    }
}

/// What is remembered between passes over one rendering.
pub(super) struct Progress {
    catalog: Catalog,
    /// The version that each object had after our last apply. One that still has it cannot have drifted.
    applied: BTreeMap<Entry, Value>,
}

impl Progress {
    pub(super) fn new(catalog: Catalog) -> Self {
        Self { catalog, applied: BTreeMap::new() }
    }
}

pub(super) struct Release {
    member: Writer,
    registration: String,
    namespace: String,
    inventory: Inventory,
}

impl Release {
    /// The inventory is not in the extension's namespace, so that it outlasts a deletion of that.
    pub(super) async fn open(member: &Writer, installation: &str, registration: &str) -> Result<Self, Error> {
        let namespace = names::extension_namespace(installation);
        let key = Key::new(GARDEN, &namespace);
        let text = member
            .cluster()
            .select::<ConfigMap>()
            .get(&key)
            .await?
            .and_then(|map| map.data?.remove(INVENTORY_KEY));
        let inventory = text.map(|text| serde_json::from_str(&text)).transpose();
        let inventory =
            inventory.map_err(|error| format!("the inventory in the ConfigMap {key} is damaged: {error}"))?;
        Ok(Self {
            member: member.clone(),
            registration: registration.into(),
            namespace,
            inventory: inventory.unwrap_or_default(),
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.inventory.is_empty()
    }

    async fn record(&mut self, inventory: Inventory) -> trimtab::Result<()> {
        if inventory != self.inventory {
            let labels = json!({ names::REGISTRATION_NAME: self.registration });
            let metadata = json!({ "name": self.namespace, "namespace": GARDEN, "labels": labels });
            let map =
                json!({ "metadata": metadata, "data": { INVENTORY_KEY: json!(inventory).to_string() } });
            self.member.of::<ConfigMap>().apply(&map).await?;
            self.inventory = inventory;
        }
        Ok(())
    }

    async fn read(&self, resource: &ResourceType, entry: &Entry) -> trimtab::Result<Option<Value>> {
        self.member.cluster().select_dynamic(resource.clone()).view().get(&entry.key()).await
    }

    /// An entry's object, at whichever version is served now.
    async fn find(&self, entry: &Entry) -> trimtab::Result<Option<(ResourceType, Value)>> {
        let Some(resource) = self.member.cluster().discover(&entry.group, &entry.resource).await? else {
            return Ok(None);
        };
        Ok(self.read(&resource, entry).await?.map(|stored| (resource, stored)))
    }

    /// Makes the member hold exactly `objects`, and returns how they are doing.
    pub(super) async fn apply(
        &mut self,
        objects: &[Manifest],
        progress: &mut Progress,
    ) -> Result<Findings, Error> {
        let labels = json!({ names::ROLE: "extension", names::REGISTRATION_NAME: self.registration });
        let metadata = json!({ "name": self.namespace, "labels": labels, "annotations": { names::EXTENSION: self.registration } });
        let mut home = Manifest {
            api_version: "v1".into(),
            kind: "Namespace".into(),
            name: self.namespace.clone(),
            body: json!({ "metadata": metadata }),
        };
        // A chart may have its own word on that namespace, and two intents would undo each other.
        let (same, rest): (Vec<_>, Vec<_>) =
            objects.iter().partition(|it| it.is_foundation() && it.name == home.name);
        for manifest in same {
            json_patch::merge(&mut home.body, &manifest.body);
        }
        let (foundations, rest): (Vec<_>, Vec<_>) =
            [&home].into_iter().chain(rest).partition(|it| it.is_foundation());

        let (mut wanted, mut findings) = (Inventory::new(), Findings::default());
        for wave in [foundations, rest] {
            let mut planned = Vec::new();
            for manifest in wave {
                let resource = progress.catalog.resource(self.member.cluster(), manifest).await?;
                let entry = self.entry(manifest, &resource);
                let stored = self.read(&resource, &entry).await?;
                let is_recorded = self.inventory.contains(&entry);
                if let Some(why) =
                    stored.as_ref().and_then(|it| chart::foreign(it, &self.registration, is_recorded))
                {
                    return Err(format!("cannot apply {entry}: {why}").into());
                } else if !wanted.insert(entry.clone()) {
                    return Err(format!("the chart has {entry} twice").into());
                }
                planned.push((manifest, resource, entry, stored));
            }
            self.record(&self.inventory | &wanted).await?;
            for (manifest, resource, entry, stored) in planned {
                let stored = match stored {
                    Some(stored)
                        if progress.applied.get(&entry) == Some(&stored["metadata"]["resourceVersion"]) =>
                    {
                        stored
                    }
                    _ => {
                        let mut body = manifest.body.clone();
                        json_patch::merge(
                            &mut body,
                            &json!({ "metadata": { "namespace": entry.key().namespace() } }),
                        );
                        self.member
                            .of_dynamic(resource)
                            .field_manager("trimtab-fleet-agent")
                            .view::<Value>()
                            .apply(&body)
                            .await?
                    }
                };
                findings.add(&entry, Some(&stored));
                progress.applied.insert(entry, stored["metadata"]["resourceVersion"].clone());
            }
        }
        let lingering = self.delete(&self.inventory - &wanted).await?;
        self.record(&wanted | &lingering).await?;
        Ok(findings)
    }

    fn entry(&self, manifest: &Manifest, resource: &ResourceType) -> Entry {
        let named = manifest.body["metadata"]["namespace"].as_str().filter(|it| !it.is_empty());
        Entry {
            group: resource.api().group.clone(),
            resource: resource.api().plural.clone(),
            namespace: if resource.is_namespaced() {
                named.unwrap_or(&self.namespace).into()
            } else {
                String::new()
            },
            name: manifest.name.clone(),
        }
    }

    /// How the recorded objects are doing, for when there is no chart to apply.
    pub(super) async fn judge(&self) -> trimtab::Result<Findings> {
        let mut findings = Findings::default();
        for entry in &self.inventory {
            findings.add(entry, self.find(entry).await?.map(|(_, stored)| stored).as_ref());
        }
        Ok(findings)
    }

    /// Deletes those of `entries` that are ours to, and returns those that were still there.
    async fn delete(&self, entries: Inventory) -> Result<Inventory, Error> {
        let mut lingering = Inventory::new();
        for entry in entries {
            let Some((resource, stored)) = self.find(&entry).await? else { continue };
            if chart::is_kept(&stored) || chart::foreign(&stored, &self.registration, true).is_some() {
                continue;
            }
            let object: DynamicObject =
                serde_json::from_value(stored).map_err(|_| format!("{entry} has no metadata"))?;
            if object.metadata.deletion_timestamp.is_none() {
                self.member
                    .of_dynamic(resource.clone())
                    .delete_params(DeleteParams::background())
                    .delete(&object)
                    .await?;
            }
            if self.read(&resource, &entry).await?.is_some() {
                lingering.insert(entry);
            }
        }
        Ok(lingering)
    }

    /// Takes the removal as far as it goes now, and returns what it waits for.
    ///
    /// Definitions go first, while the controller that releases their objects still runs, and namespaces last.
    pub(super) async fn remove(mut self) -> Result<Inventory, Error> {
        let is_namespace = |entry: &Entry| entry.group.is_empty() && entry.resource == "namespaces";
        let stage = |entry: &Entry| u8::from(!entry.is_definition()) + u8::from(is_namespace(entry));
        let mut later = self.inventory.clone();
        for next in 0..=2 {
            let due: Inventory;
            (due, later) = later.into_iter().partition(|it| stage(it) == next);
            let lingering = self.delete(due).await?;
            if !lingering.is_empty() {
                self.record(&later | &lingering).await?;
                return Ok(lingering);
            }
        }
        self.member.of::<ConfigMap>().delete(&Key::new(GARDEN, &self.namespace)).await?;
        Ok(Inventory::new())
    }
}
