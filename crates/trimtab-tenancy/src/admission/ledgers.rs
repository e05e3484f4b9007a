//! Reads and swaps the ledgers, which are ConfigMaps in our namespace, one for each root.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::ObjectMeta;
use trimtab::{Key, Result};

use super::refusal::Refusal;
use crate::api::names::label;
use crate::model::facts::{Move, Namespace};
use crate::model::ledger::{Decision, Increase, Ledger};
use crate::model::{Model, Name};
use crate::world::World;

/// How long a decision waits for the watches. It is short because the API server has only five workers for
/// all quota checks, one of which waits with us, and because it asks up to four times.
const CATCH_UP: Duration = Duration::from_secs(1);
const FIELD: &str = "ledger";

/// The ledger as this replica last saw it. The lock keeps a replica from racing against itself.
type Slot = Arc<tokio::sync::Mutex<Option<(ConfigMap, Ledger)>>>;

pub(crate) struct Ledgers {
    world: Arc<World>,
    pub(super) namespace: String,
    /// By the root's name, with its uid.
    slots: parking_lot::Mutex<HashMap<Name, (Name, Slot)>>,
}

fn root_of(model: &Model, namespace: &str) -> Option<Arc<Namespace>> {
    model.forest.ancestry(namespace).last()?.namespace.clone()
}

impl Ledgers {
    pub fn new(world: Arc<World>, namespace: &str) -> Self {
        Self { world, namespace: namespace.into(), slots: parking_lot::Mutex::default() }
    }

    /// Makes the ledger of a namespace's tree ahead of need. Creating it takes one of the API server's quota
    /// workers, and during a burst they may all be waiting for us.
    pub async fn prepare(&self, namespace: &str) -> Result<()> {
        let Some(root) = self.world.read(|model| root_of(model, namespace)) else { return Ok(()) };
        let slot = self.slot(&root);
        let mut known = slot.lock().await;
        if known.is_none() {
            *known = Some(self.load(&root).await?);
        }
        Ok(())
    }

    /// Checks an increase against every limit above it, and reserves it. The caller bounds the time.
    pub async fn reserve(&self, increase: &Increase<'_>) -> Result<(), Refusal> {
        let namespace = &increase.old.metadata.namespace;
        let failed =
            |error| Refusal::unavailable(format_args!("the hierarchical quota cannot be checked: {error}"));
        loop {
            let root =
                self.world.read_until(CATCH_UP, |model| root_of(model, namespace), Option::is_some).await;
            let root = root.ok_or_else(|| Refusal::not_known_yet(namespace))?;
            let slot = self.slot(&root);
            let mut known = slot.lock().await;
            // An old copy is good enough: the swap fails if anything has been added since.
            let (stored, ledger) = match known.take() {
                Some(known) => known,
                None => self.load(&root).await.map_err(failed)?,
            };
            let decide = |model: &Model| {
                let same_tree =
                    root_of(model, namespace).is_some_and(|now| now.metadata.uid == root.metadata.uid);
                same_tree.then(|| ledger.decide(&model.forest, increase, Timestamp::now()))
            };
            let answer =
                match self.world.read_until(CATCH_UP, decide, |it| *it != Some(Decision::Behind)).await {
                    None => continue,
                    Some(Decision::Reserve(new)) => {
                        *known = self.swap(stored, new).await.map_err(failed)?;
                        if known.is_some() {
                            return Ok(());
                        }
                        continue;
                    }
                    Some(Decision::Behind) => return Err(Refusal::not_known_yet(namespace)),
                    Some(Decision::Uncounted(moved)) => {
                        return Err(Refusal::unavailable(format_args!(
                            "namespace {moved:?} has just joined the tree, and is not counted yet"
                        )));
                    }
                    Some(Decision::Exceeded(message)) => Err(Refusal::denied(message)),
                    Some(Decision::Pass) => Ok(()),
                };
            *known = Some((stored, ledger));
            return answer;
        }
    }

    /// Notes a move in the ledgers of these roots: that of the tree left, and then that of the tree joined.
    pub async fn announce(&self, change: &Move, roots: &[Option<Name>; 2]) -> Result<()> {
        let mut left = None;
        let distinct = if roots[0] == roots[1] { &roots[..1] } else { &roots[..] };
        for root in distinct.iter().flatten() {
            let Some(root) = self.world.read(|model| model.forest.namespace(root).cloned()) else { continue };
            let slot = self.slot(&root);
            let mut known = slot.lock().await;
            *known = None;
            while known.is_none() {
                let (stored, ledger) = self.load(&root).await?;
                *known = self.swap(stored, ledger.announce(change, left.as_ref())).await?;
            }
            left = known.as_ref().map(|(_, ledger)| ledger.clone());
        }
        Ok(())
    }

    fn slot(&self, root: &Namespace) -> Slot {
        let mut slots = self.slots.lock();
        if let Some((_, slot)) = slots.get(&root.metadata.name).filter(|(uid, _)| *uid == root.metadata.uid) {
            return slot.clone();
        }
        if slots.len() == slots.capacity() {
            self.world.read(|model| slots.retain(|name, _| model.forest.namespace(name).is_some()));
        }
        let slot = Slot::default();
        slots.insert(root.metadata.name.clone(), (root.metadata.uid.clone(), slot.clone()));
        slot
    }

    async fn load(&self, root: &Namespace) -> Result<(ConfigMap, Ledger)> {
        let (cluster, root) = (&self.world.cluster, &root.metadata);
        let name = ledger_name(&root.name, &root.uid);
        loop {
            if let Some(stored) = cluster.select::<ConfigMap>().get(&Key::new(&self.namespace, &name)).await?
            {
                let ledger = stored
                    .data
                    .as_ref()
                    .and_then(|data| data.get(FIELD))
                    .map(|text| serde_json::from_str(text));
                let ledger = ledger.transpose().unwrap_or_else(|error| {
                    tracing::warn!(%error, name, "a quota ledger is malformed, and starts again");
                    None
                });
                return Ok((stored, ledger.unwrap_or_default()));
            }
            // It goes when its root does.
            let owner = OwnerReference {
                api_version: "v1".into(),
                kind: "Namespace".into(),
                name: root.name.to_string(),
                uid: root.uid.to_string(),
                ..Default::default()
            };
            let metadata = ObjectMeta {
                name: Some(name.clone()),
                namespace: Some(self.namespace.clone()),
                labels: Some([(label::LEDGER.into(), root.name.to_string())].into()),
                owner_references: Some(vec![owner]),
                ..Default::default()
            };
            match cluster
                .writer_without_lease()
                .of::<ConfigMap>()
                .create(&ConfigMap { metadata, ..Default::default() })
                .await
            {
                Err(error) if error.is_already_exists() => {}
                created => return Ok((created?, Ledger::default())),
            }
        }
    }

    /// `None` if someone else has changed it since it was read.
    async fn swap(&self, mut stored: ConfigMap, new: Ledger) -> Result<Option<(ConfigMap, Ledger)>> {
        stored.data = Some([(FIELD.into(), serde_json::json!(new).to_string())].into());
        match self.world.cluster.writer_without_lease().of::<ConfigMap>().replace(&stored).await {
            Err(error) if error.is_conflict() || error.is_not_found() => Ok(None),
            written => Ok(Some((written?, new))),
        }
    }
}

fn ledger_name(root: &str, uid: &str) -> String {
    format!("quota-ledger-{root}-{uid}")
}

#[cfg(test)]
mod stored_tests;
