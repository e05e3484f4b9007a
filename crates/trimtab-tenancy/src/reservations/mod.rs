//! Keeps the quota ledger, a ConfigMap in our namespace: reading and swapping it, deciding in batches, and sweeping.

mod batch;
mod sweep;

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::Instant;
use trimtab::{Informer, Key, Manager, ResourceType, Result};

use crate::api::names::{self, label};
use crate::api::{HierarchicalResourceQuota, HierarchyConfiguration};
use crate::model::facts::Meta;
use crate::quota::ledger::{Entry, Ledger, Write};
use crate::world::World;

/// How long a catch-up waits for the watches.
const CATCH_UP: Duration = Duration::from_secs(2);

/// A view of the ConfigMap, or with no data of any object.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Record {
    metadata: Meta,
    data: Data,
}

#[derive(Default, Deserialize)]
struct Data {
    ledger: Option<String>,
}

/// The ledger, at one version of its ConfigMap.
#[derive(Clone)]
struct Version {
    metadata: Meta,
    ledger: Ledger,
}

impl From<Record> for Version {
    fn from(Record { metadata, data }: Record) -> Self {
        Self { ledger: Ledger::open(&metadata, data.ledger.as_deref()), metadata }
    }
}

/// Why a replica cannot say that it knows every limit and move.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Behind {
    #[error("this replica's watches of namespaces and quotas are behind")]
    Watches,
    #[error(transparent)]
    Request(#[from] trimtab::Error),
}

pub(crate) struct Reservations {
    world: Arc<World>,
    key: Key,
    /// Absent when quotas are off.
    informer: Option<Informer<Record>>,
    /// The last version that this replica read or wrote.
    known: Mutex<Option<Version>>,
    jobs: mpsc::Sender<batch::Submitted>,
}

impl Reservations {
    pub fn add_to(manager: &Manager, world: &Arc<World>) -> Result<Arc<Self>> {
        let (namespace, (jobs, submitted)) = (manager.namespace(), mpsc::channel(batch::MAX_JOBS));
        let watch = || {
            let maps = world.cluster.select::<ConfigMap>().namespace(namespace);
            maps.field("metadata.name", names::LEDGER).view().informer()
        };
        let it = Arc::new(Self {
            world: world.clone(),
            key: Key::new(namespace, names::LEDGER),
            informer: world.settings.quotas.then(watch).transpose()?,
            known: Mutex::default(),
            jobs,
        });
        if it.informer.is_some() {
            manager.spawn("tenancy-reservations", it.clone().decide_batches(submitted));
            manager.spawn("tenancy-ledger", it.clone().keep_swept());
        }
        Ok(it)
    }

    pub fn namespace(&self) -> &str {
        self.key.namespace().unwrap_or_default()
    }

    /// Waits until the model has every limit and move that was stored before this call.
    pub async fn catch_up(&self) -> Result<(), Behind> {
        if self.informer.is_none() {
            return Ok(());
        }
        let Some(Version { mut ledger, .. }) = self.read().await? else { return Ok(()) };
        self.world.read(|model| ledger.retire(model));
        let changes = ledger.changes(|_| true);
        self.ask_server(&mut ledger, changes, false).await?;
        let has_caught_up = self.world.wait(CATCH_UP, |model| ledger.knows_trees(model)).await;
        has_caught_up.then_some(()).ok_or(Behind::Watches)
    }

    /// The metadata of the object that has a write's name, from the server.
    pub async fn live(&self, write: &Write) -> Result<Option<Meta>> {
        let (cluster, resource) = (&self.world.cluster, &write.resource);
        let of_trees = [
            ResourceType::of::<Namespace>(),
            ResourceType::of::<HierarchyConfiguration>(),
            ResourceType::of::<HierarchicalResourceQuota>(),
        ];
        let known = of_trees.into_iter().find(|it| it.to_string() == resource.to_string());
        let found = match known.or_else(|| Some(self.world.counted(resource)?.resource().clone())) {
            Some(known) => Some(known),
            None => cluster.discover(&resource.group, &resource.resource).await?,
        };
        let Some(found) = found else { return Ok(None) };
        let key = if found.is_namespaced() {
            Key::new(&write.namespace, &write.name)
        } else {
            Key::cluster_scoped(&write.name)
        };
        let stored = cluster.select_dynamic(found).metadata_only().view::<Record>().get(&key).await?;
        Ok(stored.map(|it| it.metadata))
    }

    /// Asks whether the writes of these entries are stored, and notes the answers in `ledger`.
    async fn ask_server(&self, ledger: &mut Ledger, entries: Vec<Entry>, expired: bool) -> Result<()> {
        let ask = |entry: Entry| async move {
            match self.live(&entry.write).await {
                // What we may not read we cannot count either, and then no limit on it admits anything.
                Err(error) if error.code() == Some(403) => Ok((None, entry)),
                live => live.map(|live| (live, entry)),
            }
        };
        let answers: Vec<_> = stream::iter(entries).map(ask).buffer_unordered(16).try_collect().await?;
        for (live, entry) in answers {
            ledger.note_live(&entry, live.as_ref(), expired);
        }
        Ok(())
    }

    /// The newest known version. It is safe to decide from, since the compare-and-swap fails if it is stale.
    fn cached(&self) -> Option<Version> {
        let known = self.known.lock().clone()?;
        let watched = self.informer.as_ref().and_then(|it| it.peek(&self.key).ok().flatten());
        let newer = watched
            .filter(|it| it.resource_version().parse().is_ok_and(|it: u64| it > known.metadata.version));
        Some(newer.and_then(|it| it.decode().ok()).map_or(known, |record| self.remember(record.into())))
    }

    fn remember(&self, version: Version) -> Version {
        let epoch = &version.ledger.epoch;
        let before = self.known.lock().replace(version.clone());
        if before.is_none_or(|it| it.ledger.epoch != *epoch) {
            self.world.update(|model, _| model.note_epoch(epoch, Instant::now()));
        }
        version
    }

    async fn read(&self) -> Result<Option<Version>> {
        Ok(self.world.cluster.select::<ConfigMap>().view::<Record>().get(&self.key).await?.map(Version::from))
    }

    /// Reads it from the server, and makes it if there is none.
    async fn load(&self) -> Result<Version> {
        let writes = self.world.cluster.writer_without_lease().of::<ConfigMap>().view::<Record>();
        let metadata =
            json!({"namespace": self.namespace(), "name": names::LEDGER, "labels": {label::LEDGER: "all"}});
        loop {
            if let Some(stored) = self.read().await? {
                return Ok(self.remember(stored));
            }
            match writes.create(&json!({"metadata": metadata})).await {
                Err(error) if error.is_already_exists() => {}
                created => return Ok(self.remember(created?.into())),
            }
        }
    }

    /// False if somebody else has changed it since `read`. The next use then reads it from the server.
    async fn swap(&self, read: &Meta, ledger: Ledger) -> Result<bool> {
        let body = json!({
            "metadata": {
                "namespace": read.namespace,
                "name": read.name,
                "resourceVersion": read.version.to_string(),
                "labels": read.labels,
                "annotations": read.annotations,
                // With no record of managers, the API server skips most of the work of an update.
                "managedFields": [{}],
            },
            "data": {"ledger": json!(ledger).to_string()},
        });
        let writes = self.world.cluster.writer_without_lease().of::<ConfigMap>().view::<Record>();
        match writes.replace(&body).await {
            Ok(Record { metadata, .. }) => {
                self.remember(Version { metadata, ledger });
                Ok(true)
            }
            Err(error) => {
                self.known.lock().take();
                if error.is_conflict() || error.is_not_found() { Ok(false) } else { Err(error) }
            }
        }
    }
}
