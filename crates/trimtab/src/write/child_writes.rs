//! Bringing one child to its wanted state, with no write that is not needed and none to an object that is not ours.

use std::{collections::HashSet, hash::BuildHasher, sync::Arc};

use http::Method;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::{
    api::{DeleteParams, Patch, Preconditions, PropagationPolicy},
    core::ObjectMeta,
};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use trimtab_wire::Object;

use super::{
    apply::apply_request,
    diff,
    drift::{self, Difference, Normalization},
    owner::{Owner, set_metadata},
    record::Mark,
    untouched::is_untouched,
    verbs::Request,
};
use crate::{
    Cached, Error, Informer, Key, Result, Writer, Writes, client::request::ANY_JSON, recent::Recent,
};

/// An entry that is forgotten costs one no-op apply.
const MAX_MUTATED: usize = 100_000;
/// No object has this version. An apply that carries it creates the object, or else fails with a conflict.
const CREATE_ONLY: &str = "1";

/// The cache of one kind of child, and what has been learned of admission.
#[derive(Clone)]
pub(crate) struct ChildKind {
    pub(crate) informer: Informer<()>,
    normalization: Normalization,
    mutated: Arc<Mutex<Mutated>>,
}

/// Hashes of the differences that admission causes, which another apply would not remove.
#[derive(Default)]
struct Mutated {
    hasher: std::hash::RandomState,
    hashes: Recent<MAX_MUTATED>,
}

impl Mutated {
    fn remember(&mut self, intent: &Value, differences: &[Difference<'_>]) {
        self.hashes.insert(self.hasher.hash_one((intent, differences)));
    }

    fn knows(&self, intent: &Value, differences: &[Difference<'_>]) -> bool {
        self.hashes.contains(self.hasher.hash_one((intent, differences)))
    }
}

impl ChildKind {
    pub(crate) fn new<T>(informer: &Informer<T>) -> Self {
        let (cluster, handle) = (informer.cluster(), informer.handle());
        cluster.declare(|it| it.allow_on(handle, "", &["create", "patch", "delete"]));
        Self {
            informer: Informer::new(cluster.clone(), handle.keeping_managed_fields()),
            normalization: Normalization::of(informer.resource()),
            mutated: Arc::default(),
        }
    }

    pub(crate) fn writes<'a>(&'a self, through: &Writer, owner: &'a Owner) -> ChildWrites<'a> {
        let writes = through.on(self.informer.cluster()).of_type(self.informer.resource().clone());
        ChildWrites {
            kind: self,
            writes: writes.with_managed_fields(),
            owner,
            adopts: false,
            replaces: false,
            earlier_managers: HashSet::new(),
        }
    }
}

/// Writes one owner's children of one kind.
pub(crate) struct ChildWrites<'a> {
    kind: &'a ChildKind,
    pub(super) writes: Writes<Value>,
    owner: &'a Owner,
    pub(super) adopts: bool,
    /// Whether a child is deleted and made again, if the change is to a field that is immutable.
    pub(crate) replaces: bool,
    /// The field managers that had applied a wanted child, and so are earlier names of ours.
    pub(super) earlier_managers: HashSet<String>,
}

/// Each comes with the child as it is stored now.
pub(crate) enum Written {
    InPlace(Cached<()>),
    /// With the server's reply, in JSON.
    Created(Vec<u8>),
    Changed(Vec<u8>),
    /// It can be made only once the object that has its name is gone.
    Terminating,
}

impl ChildWrites<'_> {
    /// The cache may be stale or filtered, so each write has a precondition, and is retried from a live read.
    pub(crate) async fn apply(&mut self, key: &Key, intent: &Value) -> Result<Written> {
        let cached = self.kind.informer.cached(key).await?;
        match self.converge(key, intent, cached).await {
            Err(error) if concerns_another_object(&error) => {
                let live = Box::pin(self.live(key)).await?;
                Box::pin(self.converge(key, intent, live)).await
            }
            done => done,
        }
    }

    /// Creates the child unless it exists. If it does, only its metadata is brought in line with `intent`.
    /// With `may_create` off, a child that has gone meanwhile is left to the next run.
    pub(crate) async fn create_once(&self, key: &Key, intent: &Value, may_create: bool) -> Result<Written> {
        let mut stored = self.kind.informer.cached(key).await?;
        if stored.is_none() && may_create {
            match self.writes.send(Request::json("create", Method::POST, key, intent)).await {
                Err(error) if error.is_already_exists() => stored = Box::pin(self.live(key)).await?,
                created => return created.map(Written::Created),
            }
        }
        let Some(stored) = stored.filter(|it| !it.is_deleting()) else { return Ok(Written::Terminating) };
        let metadata: Value = stored.metadata_as()?;
        self.check_ownership(key, &metadata, &Mark::of(&metadata))?;
        let mut wanted = metadata.clone();
        let marks = &intent["metadata"];
        let (label, annotation) = (crate::operator::LABEL, super::record::ANNOTATION);
        let (labels, annotations) = (
            json!({ label: marks["labels"][label] }),
            json!({ annotation: marks["annotations"][annotation] }),
        );
        json_patch::merge(&mut wanted, &json!({ "labels": labels, "annotations": annotations }));
        if self.owner.can_own(key) && super::owner::controller(&metadata).is_none() {
            let mut owners = metadata["ownerReferences"].as_array().cloned().unwrap_or_default();
            owners.retain(|other| other["uid"] != *self.owner.reference.uid);
            wanted["ownerReferences"] = owners.into_iter().chain([json!(self.owner.reference)]).collect();
        }
        if let Some(mut patch) = diff::merge_patch(&metadata, &wanted) {
            patch["resourceVersion"] = stored.resource_version().into();
            self.writes.patch(key, &Patch::Merge(json!({ "metadata": patch }))).await?;
        }
        Ok(Written::InPlace(stored))
    }

    /// Deletes this very version, since a later one may have been orphaned. It stays until what it owns has gone.
    pub(crate) async fn delete_with_dependents(&self, child: &Cached<()>) -> Result<()> {
        let version = Some(child.resource_version().into());
        let params = DeleteParams {
            propagation_policy: Some(PropagationPolicy::Foreground),
            preconditions: Some(Preconditions { resource_version: version, uid: None }),
            ..DeleteParams::default()
        };
        self.writes.clone().delete_params(params).delete(child).await
    }

    /// A list needs no permission that the informer lacks.
    pub(crate) async fn live(&self, key: &Key) -> Result<Option<Cached<()>>> {
        let all = self.writes.writer.cluster().select_dynamic(self.writes.resource.clone());
        let one = key.namespace().into_iter().fold(all, crate::Selection::namespace);
        let found = one.field("metadata.name", key.name()).with_managed_fields().list().await?;
        Ok(found.iter().next().map(Cached::view))
    }

    async fn converge(&mut self, key: &Key, intent: &Value, stored: Option<Cached<()>>) -> Result<Written> {
        match stored {
            None => self.send(key, intent, ("resourceVersion", CREATE_ONLY)).await,
            Some(stored)
                if !stored.is_deleting()
                    && stored.entry.read(|it| Ok(is_untouched(it, intent, self.writes.manager())))? =>
            {
                Ok(Written::InPlace(stored))
            }
            Some(stored) => Box::pin(self.repair(key, intent, &stored)).await,
        }
    }

    async fn repair(&mut self, key: &Key, intent: &Value, cached: &Cached<()>) -> Result<Written> {
        let stored = cached.with_managed_fields()?;
        let (metadata, mark) = (&stored["metadata"], Mark::of(&stored["metadata"]));
        self.check_ownership(key, metadata, &mark)?;
        let differences = drift::differences(intent, &stored, self.writes.manager(), self.kind.normalization);
        if cached.is_deleting() {
            return Ok(Written::Terminating);
        } else if differences.is_empty() || self.kind.mutated.lock().knows(intent, &differences) {
            return Ok(Written::InPlace(cached.clone()));
        }
        self.take_over_fields(metadata, &mark).await?;
        match self.send(key, intent, ("uid", cached.uid())).await {
            Err(error) if self.replaces && error.code() == Some(422) && !concerns_another_object(&error) => {
                // The server validates a create before it finds the name taken. So only the change is refused, if that passes.
                match self.writes.clone().dry_run().create(intent).await {
                    Err(taken) if taken.is_already_exists() => self.replace(key, intent, cached).await,
                    _ => Err(error),
                }
            }
            applied => applied,
        }
    }

    async fn replace(&self, key: &Key, intent: &Value, old: &Cached<()>) -> Result<Written> {
        tracing::info!(child = ?old, "replacing a child, since the change is to an immutable field");
        self.writes.delete(old).await?;
        match self.send(key, intent, ("resourceVersion", CREATE_ONLY)).await {
            Err(error) if error.is_conflict() => Ok(Written::Terminating),
            created => created,
        }
    }

    async fn send(&self, key: &Key, intent: &Value, (field, guard): (&str, &str)) -> Result<Written> {
        let mut body = intent.clone();
        set_metadata(&mut body, field, Some(guard.into()));
        let reply = self.writes.send(apply_request(key, &body)).await?;
        if !is_untouched(Object::new(&ANY_JSON, &reply), intent, self.writes.manager()) {
            let applied = self.writes.decode_reply("apply", key, &reply)?;
            let left = drift::differences(intent, &applied, self.writes.manager(), self.kind.normalization);
            if !left.is_empty() {
                self.kind.mutated.lock().remember(intent, &left);
            }
        }
        Ok(if guard == CREATE_ONLY { Written::Created(reply) } else { Written::Changed(reply) })
    }

    fn check_ownership(&self, key: &Key, metadata: &Value, mark: &Mark) -> Result<()> {
        let objection = self.owner.objection(key, metadata, mark, self.adopts);
        objection.map_or(Ok(()), |problem| Err(self.writes.invalid("apply", key, problem)))
    }

    /// Takes over the fields of our earlier field managers, so that our apply removes what it omits.
    async fn take_over_fields(&mut self, metadata: &Value, mark: &Mark) -> Result<()> {
        let mut earlier = mark.managers(metadata, &self.owner.reference.uid);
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
}

/// Whether a write failed because the object exists, is gone, has changed or has been replaced.
fn concerns_another_object(error: &Error) -> bool {
    let mut causes = error.status().into_iter().flat_map(|status| &status.details).flat_map(|it| &it.causes);
    matches!(error.code(), Some(404 | 409)) || causes.any(|cause| cause.field == "metadata.uid")
}
