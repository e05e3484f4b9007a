//! Keeping the objects that one owner controls equal to a wanted set, with no write that is not needed.

use std::{collections::HashMap, hash::BuildHasher, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::diff;
use crate::{ErrorKind, Index, Informer, Key, Kind, Result, Writer, Writes};

/// Holds a digest of the fields last applied, so that dropping one from the intent is seen as a change.
const SHAPE_ANNOTATION: &str = "trimtab.dev/applied-shape";
/// How many respelled intents each of two generations remembers. One forgotten costs one idle apply.
const MAX_RESPELLED: usize = 100_000;

/// Applies and prunes the children of one kind. Make one for each kind, and keep it.
///
/// It compares each wanted child with the cache, so a pass that changes nothing sends nothing, even
/// after a restart. A value that the server respells, such as `1000m` as `1`, costs one apply that
/// stores nothing in each process.
pub struct Children<T> {
    informer: Informer<T>,
    by_owner: Index<Owned>,
    respelled: Arc<Mutex<Respelled>>,
}

#[derive(Deserialize)]
struct Owned {
    metadata: Owners,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Owners {
    owner_references: Option<Vec<OwnerReference>>,
}

impl Owners {
    fn controller(self) -> Option<OwnerReference> {
        self.owner_references?.into_iter().find(|owner| owner.controller == Some(true))
    }
}

/// For the hash of an intent, the hash of what the server made of it.
#[derive(Default)]
struct Respelled {
    hasher: std::hash::RandomState,
    young: HashMap<u64, u64>,
    old: HashMap<u64, u64>,
}

impl Respelled {
    fn remember(&mut self, intent: &Value, stored: &Value) {
        if self.young.len() >= MAX_RESPELLED {
            self.old = std::mem::take(&mut self.young);
        }
        self.young.insert(self.hasher.hash_one(intent), self.hasher.hash_one(stored));
    }

    fn knows(&self, intent: &Value, stored: &Value) -> bool {
        let intent = self.hasher.hash_one(intent);
        self.young.get(&intent).or_else(|| self.old.get(&intent)) == Some(&self.hasher.hash_one(stored))
    }
}

impl<T: Serialize> Children<T> {
    /// `informer` must cover every child, and be one that the controller [`owns`](crate::Controller::owns).
    pub fn new(informer: &Informer<T>) -> Self {
        let by_owner =
            informer.view().index(|child: Owned| child.metadata.controller().map(|owner| owner.uid));
        Self { informer: informer.clone(), by_owner, respelled: Arc::default() }
    }

    /// Makes `wanted` exactly the children of this kind that `owner` controls: it applies those that
    /// differ, then deletes those that are no longer wanted. A child with no namespace gets the owner's.
    ///
    /// It refuses a child that another owner controls, or that lies outside the owner's namespace,
    /// where the garbage collector would delete it.
    pub async fn apply<O: Kind>(
        &self,
        through: &Writer,
        owner: &O,
        wanted: impl IntoIterator<Item = T>,
    ) -> Result<()> {
        let writes = through.on(self.informer.cluster()).of_type::<Value>(self.informer.resource().clone());
        let Some(reference) = owner.controller_owner_ref(&()) else {
            let problem = "the owner has no uid, so it was not read from the server".to_owned();
            return Err(writes.error("apply", &Key::of(owner), ErrorKind::Invalid(problem)));
        };
        let home = owner.meta().namespace.as_deref();
        let intents = wanted
            .into_iter()
            .map(|child| intent(&writes, &child, &reference, home))
            .collect::<Result<Vec<_>>>()?;
        for (key, intent) in &intents {
            self.apply_one(&writes, key, intent, &reference).await?;
        }
        let controlled = match home {
            Some(namespace) => self.by_owner.get_in(namespace, &reference.uid).await?,
            None => self.by_owner.get(&reference.uid).await?,
        };
        let wanted: std::collections::HashSet<_> = intents.iter().map(|(key, _)| key).collect();
        for child in controlled.iter().filter(|child| !child.is_deleting() && !wanted.contains(child.key())) {
            if child.decode()?.metadata.controller().is_some_and(|it| it.uid == reference.uid) {
                writes.delete(child).await?;
            }
        }
        Ok(())
    }

    async fn apply_one(
        &self,
        writes: &Writes<Value>,
        key: &Key,
        intent: &Value,
        owner: &OwnerReference,
    ) -> Result<()> {
        if let Some(cached) = self.informer.view::<Value>().cached(key).await? {
            let stored = cached.decode()?;
            let controller = Owners::deserialize(&stored["metadata"]).ok().and_then(Owners::controller);
            if let Some(other) = controller.filter(|other| other.uid != owner.uid) {
                let problem = format!(
                    "it is controlled by another owner, {} {} with uid {}",
                    other.kind, other.name, other.uid
                );
                return Err(writes.error("apply", key, ErrorKind::Invalid(problem)));
            }
            let stored = diff::project(&stored, intent);
            if cached.is_deleting() || stored == *intent || self.respelled.lock().knows(intent, &stored) {
                return Ok(());
            }
        }
        let stored = diff::project(&writes.apply_encoded(key, intent).await?, intent);
        if stored != *intent {
            self.respelled.lock().remember(intent, &stored);
        }
        Ok(())
    }
}

impl<T> Clone for Children<T> {
    fn clone(&self) -> Self {
        Self {
            informer: self.informer.clone(),
            by_owner: self.by_owner.clone(),
            respelled: self.respelled.clone(),
        }
    }
}

/// A child as it is applied: in its namespace, with its owner and its shape.
fn intent(
    writes: &Writes<Value>,
    child: &impl Serialize,
    owner: &OwnerReference,
    home: Option<&str>,
) -> Result<(Key, Value)> {
    let (key, mut intent) = writes.intent(child)?;
    let namespace = key.namespace().or(home).filter(|_| writes.resource.is_namespaced());
    if home.is_some() && namespace != home {
        let problem = format!("it is outside the namespace of its owner, {} {}", owner.kind, owner.name);
        return Err(writes.error("apply", &key, ErrorKind::Invalid(problem)));
    }
    let mut owners = intent["metadata"]["ownerReferences"].as_array().cloned().unwrap_or_default();
    owners.retain(|other| other["uid"] != *owner.uid);
    owners.push(json!(owner));
    json_patch::merge(
        &mut intent,
        &json!({ "metadata": { "namespace": namespace, "ownerReferences": owners } }),
    );
    // The server stores `stringData` as `data`, where neither drift nor a dropped key would be seen.
    if let Some(Value::Object(plain)) = intent.get("stringData").filter(|_| writes.resource.is_secret()) {
        let encode = |text: &Value| BASE64_STANDARD.encode(text.as_str().unwrap_or_default());
        let data: Value = plain.iter().map(|(name, text)| (name.clone(), encode(text))).collect();
        json_patch::merge(&mut intent, &json!({ "data": data, "stringData": null }));
    }
    let shape = json!({ "metadata": { "annotations": { SHAPE_ANNOTATION: diff::shape(&intent) } } });
    json_patch::merge(&mut intent, &shape);
    Ok((Key::new(namespace.unwrap_or_default(), key.name()), intent))
}
