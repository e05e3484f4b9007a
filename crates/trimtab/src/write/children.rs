//! Keeping the objects that one owner controls equal to a wanted set, with no write that is not needed.

use std::{collections::HashSet, hash::BuildHasher, marker::PhantomData, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, OwnerReference};
use kube::core::ObjectMeta;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    drift::{self, Difference, Normalization},
    record::{self, Mark, Record},
};
use crate::{
    Error, Informer, Key, Kind, Result, Writer, Writes,
    cluster::child_sets::{Owners, Set},
};

/// The size of each of the two generations of [`Mutated`]. An evicted entry costs one no-op apply.
const MAX_MUTATED: usize = 100_000;
/// No object has this version. An apply that carries it creates the object, or else fails with a conflict.
const CREATE_ONLY: &str = "1";

/// Applies and prunes one set of an owner's children, all of one kind. Make it once, and keep it.
///
/// It repairs whatever a forced server-side apply would. It judges that from the cache, so a pass that changes
/// nothing sends nothing, even after a restart. Only a value that admission changes, such as an image that a webhook
/// points at a mirror, costs one apply that stores nothing in each process.
#[derive_where::derive_where(Clone)]
pub struct Children<T> {
    set: Arc<Set>,
    name: String,
    adopts: bool,
    normalization: Normalization,
    mutated: Arc<Mutex<Mutated>>,
    kind: PhantomData<fn(T)>,
}

/// Hashes of the differences that admission causes, which another apply would not remove.
#[derive(Default)]
struct Mutated {
    hasher: std::hash::RandomState,
    young: HashSet<u64>,
    old: HashSet<u64>,
}

impl Mutated {
    fn remember(&mut self, intent: &Value, differences: &[Difference<'_>]) {
        if self.young.len() >= MAX_MUTATED {
            self.old = std::mem::take(&mut self.young);
        }
        self.young.insert(self.hasher.hash_one((intent, differences)));
    }

    fn knows(&self, intent: &Value, differences: &[Difference<'_>]) -> bool {
        let hash = self.hasher.hash_one((intent, differences));
        self.young.contains(&hash) || self.old.contains(&hash)
    }
}

impl<T: Serialize> Children<T> {
    /// `informer` must cover every child, and be one that the controller [`owns`](crate::Controller::owns).
    /// Its cache then also keeps `managedFields`, unseen by other readers, so one that has synced lists again.
    pub fn new(informer: &Informer<T>) -> Self {
        let normalization = Normalization::of(informer.resource());
        let set = Set::register(Informer::new(
            informer.cluster().clone(),
            informer.handle().keeping_managed_fields(),
        ));
        Self {
            set,
            name: String::new(),
            adopts: false,
            normalization,
            mutated: Arc::default(),
            kind: PhantomData,
        }
    }

    /// Records this name on its children, so that it knows them after a restart. Default: no name.
    ///
    /// Several sets of one kind never prune each other's children. But without names, a child that was dropped while
    /// the program was down goes only once each of them has been applied for its owner.
    #[must_use]
    pub fn named(mut self, name: &str) -> Self {
        name.clone_into(&mut self.name);
        self
    }

    /// Also takes over an object that has a wanted name and no controlling owner, and prunes the owner's objects that
    /// were made some other way. Default: the first is refused, and the others stay.
    /// Whoever can create an owner can then have such an object overwritten and deleted.
    #[must_use]
    pub fn adopting(mut self) -> Self {
        self.adopts = true;
        self
    }

    /// Makes `wanted` exactly the children of `owner` in this set: it applies those that differ, then deletes those
    /// that are no longer wanted. A child with no namespace gets the owner's.
    ///
    /// It refuses an object that exists and is not this owner's child, and a child outside the owner's namespace,
    /// where the garbage collector would delete it.
    pub async fn apply<O: Kind>(
        &self,
        through: &Writer,
        owner: &O,
        wanted: impl IntoIterator<Item = T>,
    ) -> Result<()> {
        let informer = &self.set.informer;
        let writes =
            through.on(informer.cluster()).of_type(informer.resource().clone()).with_managed_fields();
        let Some(reference) = owner.controller_owner_ref(&()) else {
            let problem = "the owner has no uid, so it was not read from the server";
            return Err(writes.invalid("apply", &Key::of(owner), problem));
        };
        let mut pass = Pass {
            children: self,
            writes,
            owner_name: format!("{}/{}", reference.kind, reference.name),
            owner: reference,
            owner_metadata: owner.meta(),
            earlier_managers: HashSet::new(),
        };
        let intents = wanted.into_iter().map(|child| pass.intent(&child)).collect::<Result<Vec<_>>>()?;
        let keys = intents.iter().map(|(key, _)| key.clone()).collect();
        self.set.claim(&pass.owner, &keys);
        for (key, intent) in &intents {
            pass.apply(key, intent).await?;
        }
        pass.prune(&keys).await?;
        self.set.keep_only(&pass.owner, keys);
        Ok(())
    }
}

struct Pass<'a, T> {
    children: &'a Children<T>,
    writes: Writes<Value>,
    owner: OwnerReference,
    owner_name: String,
    owner_metadata: &'a ObjectMeta,
    /// The field managers that had applied a wanted child, and so are earlier names of ours.
    earlier_managers: HashSet<String>,
}

impl<T> Pass<'_, T> {
    /// A child as it is applied: in its namespace, with its owner and its record.
    fn intent(&self, child: &impl Serialize) -> Result<(Key, Value)> {
        let (Self { writes, owner, .. }, home) = (self, self.owner_metadata.namespace.as_deref());
        let (key, mut intent) = writes.intent(child)?;
        let namespace = key.namespace().or(home).filter(|_| writes.resource.is_namespaced());
        if home.is_some() && namespace != home {
            let problem = format!("it is outside the namespace of its owner, {} {}", owner.kind, owner.name);
            return Err(self.writes.invalid("apply", &key, problem));
        }
        let mut owners = intent["metadata"]["ownerReferences"].as_array().cloned().unwrap_or_default();
        owners.retain(|other| other["uid"] != *owner.uid);
        owners.push(json!(owner));
        json_patch::merge(
            &mut intent,
            &json!({ "metadata": { "namespace": namespace, "ownerReferences": owners } }),
        );
        // The server stores `stringData` as `data`, where neither drift nor a dropped key would be seen.
        if writes.resource.is_secret() {
            crate::util::encode_string_data(&mut intent);
        }
        let record = json!(Record {
            owner: self.owner_name.clone(),
            manager: writes.manager().to_owned(),
            set: self.children.name.clone(),
            digest: record::digest(&intent, writes.resource.is_secret()),
        });
        let annotations = json!({ record::ANNOTATION: record.to_string() });
        json_patch::merge(&mut intent, &json!({ "metadata": { "annotations": annotations } }));
        Ok((Key::new(namespace.unwrap_or_default(), key.name()), intent))
    }

    /// The cache may be stale or filtered, so each write has a precondition, and is retried from a live read.
    async fn apply(&mut self, key: &Key, intent: &Value) -> Result<()> {
        let cached = self.children.set.informer.cached(key).await?;
        match self.converge(key, intent, cached.map(|it| it.with_managed_fields()).transpose()?).await {
            Err(error) if concerns_another_object(&error) => {
                let live = self.live(key).await?;
                self.converge(key, intent, live).await
            }
            done => done,
        }
    }

    /// A list needs no permission that the informer lacks.
    async fn live(&self, key: &Key) -> Result<Option<Value>> {
        let all = self.writes.writer.cluster().select_dynamic(self.writes.resource.clone());
        let one = key.namespace().into_iter().fold(all, crate::Selection::namespace);
        let found = one.field("metadata.name", key.name()).with_managed_fields().list().await?;
        found.iter().next().map(crate::Cached::with_managed_fields).transpose()
    }

    async fn converge(&mut self, key: &Key, intent: &Value, stored: Option<Value>) -> Result<()> {
        let Children { normalization, mutated, .. } = self.children;
        let mut guard = json!({ "resourceVersion": CREATE_ONLY });
        if let Some(stored) = &stored {
            let (metadata, mark) = (&stored["metadata"], Mark::of(&stored["metadata"]));
            self.check_ownership(key, metadata, &mark)?;
            let differences = drift::differences(intent, stored, self.writes.manager(), *normalization);
            let is_deleting = !metadata["deletionTimestamp"].is_null();
            if is_deleting || differences.is_empty() || mutated.lock().knows(intent, &differences) {
                return Ok(());
            }
            self.take_over_fields(metadata, &mark).await?;
            guard = json!({ "uid": metadata["uid"] });
        }
        let mut body = intent.clone();
        json_patch::merge(&mut body, &json!({ "metadata": guard }));
        let applied = self.writes.apply_encoded(key, &body).await?;
        let left = drift::differences(intent, &applied, self.writes.manager(), *normalization);
        if !left.is_empty() {
            mutated.lock().remember(intent, &left);
        }
        Ok(())
    }

    fn check_ownership(&self, key: &Key, metadata: &Value, mark: &Mark) -> Result<()> {
        let OwnerReference { kind, name, uid, .. } = &self.owner;
        let was_ours = match mark {
            Mark::Child(record) => record.owner == self.owner_name,
            Mark::Anonymous => true,
            Mark::None => false,
        };
        let problem = match controller(metadata) {
            Some(other) if other.uid == *uid => return Ok(()),
            Some(other) => {
                format!(
                    "it is controlled by another owner, {} {} with uid {}",
                    other.kind, other.name, other.uid
                )
            }
            // The garbage collector is orphaning it, and a new reference would have it deleted.
            None if self.owner_metadata.deletion_timestamp.is_some() => {
                format!("it has no owner, and {kind} {name} is being deleted")
            }
            None if was_ours || self.children.adopts => return Ok(()),
            None => {
                format!("it exists and is not a child of {kind} {name}; delete it, or choose another name")
            }
        };
        Err(self.writes.invalid("apply", key, problem))
    }

    /// Takes over the fields of our earlier field managers, so that our apply removes what it omits.
    async fn take_over_fields(&mut self, metadata: &Value, mark: &Mark) -> Result<()> {
        let mut earlier = mark.managers(metadata, &self.owner.uid);
        earlier.retain(|manager| *manager != self.writes.manager());
        if earlier.is_empty() {
            return Ok(());
        }
        self.earlier_managers.extend(earlier.iter().map(|manager| (*manager).to_owned()));
        let is_earlier = |entry: &ManagedFieldsEntry| {
            entry.operation.as_deref() == Some("Apply")
                && earlier.contains(&entry.manager.as_deref().unwrap_or_default())
        };
        self.writes.take_over(&ObjectMeta::deserialize(metadata).unwrap_or_default(), is_earlier).await
    }

    async fn prune(&self, wanted: &HashSet<Key>) -> Result<()> {
        let (set, owner) = (&self.children.set, &self.owner);
        let controlled = match &self.owner_metadata.namespace {
            Some(namespace) => set.by_owner.get_in(namespace, &owner.uid).await?,
            None => set.by_owner.get(&owner.uid).await?,
        };
        for child in controlled.iter().filter(|child| !child.is_deleting() && !wanted.contains(child.key())) {
            let metadata: Value = child.metadata_as()?;
            let is_ours = match Mark::of(&metadata) {
                Mark::Child(Record { manager, .. })
                    if manager != self.writes.manager() && !self.earlier_managers.contains(&manager) =>
                {
                    false
                }
                Mark::Child(record) if !record.set.is_empty() => record.set == self.children.name,
                Mark::None if !self.children.adopts => false,
                _ => set.may_prune(owner, child.key()),
            };
            if is_ours && controller(&metadata).is_some_and(|it| it.uid == owner.uid) {
                self.writes.delete(child).await?;
            }
        }
        Ok(())
    }
}

fn controller(metadata: &Value) -> Option<OwnerReference> {
    Owners::deserialize(metadata).ok()?.controller()
}

/// Whether a write failed because the object exists, is gone, has changed or has been replaced.
fn concerns_another_object(error: &Error) -> bool {
    let mut causes = error.status().into_iter().flat_map(|status| &status.details).flat_map(|it| &it.causes);
    matches!(error.code(), Some(404 | 409)) || causes.any(|cause| cause.field == "metadata.uid")
}
