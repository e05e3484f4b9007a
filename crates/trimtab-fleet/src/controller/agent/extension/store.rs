//! What a member stores about one extension: helm's revisions, and the agent's own note of where they are.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{ResourceExt, api::Patch};
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::json;
use trimtab::{Key, Writer};

use crate::{
    Error,
    api::names::{self, GARDEN, REGISTRATION_NAME},
    plan::{
        adoption::{INVENTORY_KEY, Inventory},
        release::{History, Location, Record, Version},
    },
};

pub(in super::super) const NOTE_KEY: &str = "release.json";

/// It survives an uninstall, so that a reinstalled extension returns to the namespace that has its data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(in super::super) struct Note {
    #[serde(flatten)]
    pub(super) location: Location,
    /// The last revision that this agent started. If that one is pending, its helm process has died.
    pub(super) attempt: Option<u32>,
    #[serde(default)]
    pub(super) accepted: Accepted,
    /// The hash of the deployment that release 0.1.0 had applied, if it had succeeded.
    pub(super) applied_deployment: Option<String>,
}

impl Note {
    pub(super) fn new(location: Location) -> Self {
        Self { location, attempt: None, accepted: Accepted::default(), applied_deployment: None }
    }
}

/// Differences from a revision's manifest that are not drift, because a hook or admission made them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Accepted {
    /// The uid of the revision's Secret.
    pub(super) revision: String,
    /// A hash of each object's differences.
    pub(super) objects: BTreeMap<String, String>,
}

/// Objects that release 0.1.0 applied, and that are not a Helm release yet.
pub(super) struct Unadopted {
    /// Also the name of the ConfigMap that lists them.
    pub(super) namespace: String,
    pub(super) objects: Inventory,
}

pub(super) struct Store<'a> {
    pub(super) member: &'a Writer,
    pub(super) registration: &'a str,
    pub(super) note: Option<Note>,
    pub(super) unadopted: Option<Unadopted>,
}

fn note_name(registration: &str) -> String {
    format!("release-{registration}")
}

impl<'a> Store<'a> {
    pub(super) async fn open(
        member: &'a Writer,
        registration: &'a str,
        installation: &str,
    ) -> Result<Self, Error> {
        fn read<T: serde::de::DeserializeOwned>(map: &ConfigMap, key: &str) -> Result<T, String> {
            let text = map.data.as_ref().and_then(|it| it.get(key)).map_or("", String::as_str);
            serde_json::from_str(text)
                .map_err(|error| format!("{key} in the ConfigMap {} is damaged: {error}", Key::of(map)))
        }
        let maps = member.cluster().select::<ConfigMap>().namespace(GARDEN);
        let maps = maps.labels(&format!("{REGISTRATION_NAME}={registration}")).list().await?.decode()?;
        let note = maps.iter().find(|it| it.name_any() == note_name(registration));
        let note: Option<Note> = note.map(|it| read(it, NOTE_KEY)).transpose()?;
        // After a forced deletion and a new join, the inventory is named for an installation that is gone.
        let inventories =
            maps.iter().filter(|it| it.data.as_ref().is_some_and(|it| it.contains_key(INVENTORY_KEY)));
        let inventory = inventories
            .filter(|it| note.as_ref().is_none_or(|note| note.location.namespace == it.name_any()))
            .max_by_key(|it| {
                (it.name_any() == names::extension_namespace(installation), it.creation_timestamp())
            });
        let unadopted = inventory.map(|map| {
            read(map, INVENTORY_KEY).map(|objects| Unadopted { namespace: map.name_any(), objects })
        });
        Ok(Self { member, registration, note, unadopted: unadopted.transpose()? })
    }

    pub(super) fn location(&self) -> Option<&Location> {
        self.note.as_ref().map(|it| &it.location)
    }

    pub(super) async fn save(&mut self, note: Note) -> trimtab::Result<()> {
        if self.note.as_ref() != Some(&note) {
            let labels = json!({ REGISTRATION_NAME: self.registration });
            let metadata =
                json!({ "name": note_name(self.registration), "namespace": GARDEN, "labels": labels });
            let map = json!({ "metadata": metadata, "data": { NOTE_KEY: json!(note).to_string() } });
            self.member.of::<ConfigMap>().apply(&map).await?;
            self.note = Some(note);
        }
        Ok(())
    }

    /// Changes the note, if there is one.
    pub(super) async fn amend(&mut self, change: impl FnOnce(&mut Note) + Send) -> trimtab::Result<()> {
        let Some(mut note) = self.note.clone() else { return Ok(()) };
        change(&mut note);
        self.save(note).await
    }

    pub(super) async fn history(&self, release: &Location) -> trimtab::Result<History> {
        let secrets = self.member.cluster().select::<Secret>().namespace(&release.namespace);
        let secrets =
            secrets.labels(&format!("owner=helm,name={}", release.name)).metadata_only().list().await?;
        secrets.iter().filter_map(|it| it.metadata().map(Version::of).transpose()).collect()
    }

    pub(super) async fn read(&self, version: &Version) -> Result<Record, Error> {
        let key = version.key();
        let secret = self.member.cluster().select::<Secret>().get(&key).await?;
        let stored = secret.and_then(|it| it.data?.remove(Record::KEY));
        let record = Record::decode(&stored.ok_or_else(|| format!("helm's Secret {key} is gone"))?.0);
        Ok(record.map_err(|cause| format!("helm's Secret {key} cannot be read: {cause}"))?)
    }

    pub(super) async fn create(&self, record: &Record) -> Result<(), Error> {
        self.member.of::<Secret>().view::<IgnoredAny>().create(&record.secret(self.registration)?).await?;
        Ok(())
    }

    /// It fails if helm has written the revision since `version` was listed.
    pub(super) async fn rewrite(
        &self,
        version: &Version,
        change: impl FnOnce(&mut Record) + Send,
    ) -> Result<(), Error> {
        let mut record = self.read(version).await?;
        change(&mut record);
        let mut secret = record.secret(self.registration)?;
        secret["metadata"]["resourceVersion"] = json!(version.secret.resource_version);
        let writes = self.member.of::<Secret>().view::<IgnoredAny>();
        writes.patch(&version.key(), &Patch::Merge(secret)).await?;
        Ok(())
    }

    pub(super) async fn forget(&self, versions: &[Version]) -> trimtab::Result<()> {
        for version in versions {
            self.member.of::<Secret>().delete(&version.key()).await?;
        }
        Ok(())
    }
}
