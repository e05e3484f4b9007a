//! Create, update, patch and delete, and the one path by which every write is sent.

use std::{borrow::Cow, marker::PhantomData, time::Duration};

use http::Method;
use kube::{
    api::{DeleteParams, Patch, Preconditions, PropagationPolicy},
    core::ObjectMeta,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use trimtab_wire::Object;

use super::expect;
use crate::{
    Error, ErrorKind, Key, ResourceType, Result, Target, Writer,
    cache::Wait,
    client::request::{ANY_JSON, Call, JSON, with_query},
};

pub(super) const MERGE_PATCH: &str = "application/merge-patch+json";
pub(super) const JSON_PATCH: &str = "application/json-patch+json";
pub(super) const APPLY_PATCH: &str = "application/apply-patch+yaml";
const STRATEGIC_PATCH: &str = "application/strategic-merge-patch+json";

/// Writes to one resource, whose replies are read as `T`. Made by [`Writer::of`].
#[derive_where::derive_where(Clone)]
#[must_use]
pub struct Writes<T> {
    pub(super) writer: Writer,
    pub(super) resource: ResourceType,
    pub(super) options: Options,
    view: PhantomData<fn() -> T>,
}

#[derive(Clone, Default)]
pub(super) struct Options {
    pub(super) subresource: Option<String>,
    pub(super) field_manager: Option<String>,
    pub(super) dry_run: bool,
    pub(super) managed_fields: bool,
    without_force: bool,
    delete: DeleteParams,
    lease_timeout: Option<Duration>,
}

pub(super) struct Request<'a> {
    pub(super) verb: &'static str,
    pub(super) method: Method,
    pub(super) key: &'a Key,
    pub(super) content_type: &'static str,
    pub(super) body: &'a Value,
}

impl<'a> Request<'a> {
    pub(super) fn json(verb: &'static str, method: Method, key: &'a Key, body: &'a Value) -> Self {
        Self { verb, method, key, content_type: JSON, body }
    }

    pub(super) fn patch(
        verb: &'static str,
        key: &'a Key,
        content_type: &'static str,
        body: &'a Value,
    ) -> Self {
        Self { verb, method: Method::PATCH, key, content_type, body }
    }
}

impl<T> Writes<T> {
    pub(super) fn new(writer: Writer, resource: ResourceType) -> Self {
        Self { writer, resource, options: Options::default(), view: PhantomData }
    }

    /// Writes to the `status` subresource, which changes nothing else.
    pub fn status(self) -> Self {
        self.subresource("status")
    }

    /// Writes to a subresource, such as `scale`, or creates one, such as `binding` or `eviction`.
    pub fn subresource(mut self, name: &str) -> Self {
        self.options.subresource = Some(name.to_owned());
        self
    }

    /// Has the server check and answer, but store nothing.
    pub fn dry_run(mut self) -> Self {
        self.options.dry_run = true;
        self
    }

    /// Writes under another name than the cluster's. An apply replaces all that its manager applied
    /// before, so each separate intent for one object needs a manager of its own.
    pub fn field_manager(mut self, name: &str) -> Self {
        self.options.field_manager = Some(name.to_owned());
        self
    }

    /// Makes an apply fail with a conflict if another manager owns a field, instead of taking it over.
    pub fn without_force(mut self) -> Self {
        self.options.without_force = true;
        self
    }

    /// Keeps `metadata.managedFields` in responses. By default it is dropped, since it is slow to decode.
    pub fn with_managed_fields(mut self) -> Self {
        self.options.managed_fields = true;
        self
    }

    /// Sets the grace period, propagation or preconditions of deletes.
    pub fn delete_params(mut self, params: DeleteParams) -> Self {
        self.options.delete = params;
        self
    }

    /// Sends and reads objects as `V`. Use `serde::de::IgnoredAny` to skip decoding the replies.
    pub fn view<V>(self) -> Writes<V> {
        Writes { writer: self.writer, resource: self.resource, options: self.options, view: PhantomData }
    }

    /// Uses the connection that is kept for Leases.
    pub(crate) fn on_lease_lane(mut self, timeout: Duration) -> Self {
        self.options.lease_timeout = Some(timeout);
        self
    }

    pub(crate) fn manager(&self) -> &str {
        let chosen = self.options.field_manager.as_deref().or_else(|| self.writer.program());
        chosen.unwrap_or(&self.writer.cluster.api().settings().field_manager)
    }

    /// The metadata of `object`, unless that is of another kind than this writes.
    pub(super) fn metadata_of<'a>(&self, verb: &str, object: &'a impl Target) -> Result<Cow<'a, ObjectMeta>> {
        let (metadata, ours) = (object.target()?, self.resource.api());
        let problem = match object.group_and_kind() {
            Some((_, kind)) if kind != ours.kind => format!("the object given is a {kind}"),
            Some((group, kind)) if group != ours.group => {
                format!("the object given is a {kind} of the group {group:?}")
            }
            _ => return Ok(metadata),
        };
        Err(self.invalid(verb, &Key::from_metadata(&metadata), problem))
    }

    pub(super) fn decode_reply<V: DeserializeOwned>(&self, verb: &str, key: &Key, reply: &[u8]) -> Result<V> {
        let decoded = Object::new(&ANY_JSON, reply).decode();
        decoded
            .map_err(|error| self.error(&format!("read the reply to {verb}"), key, ErrorKind::decode(error)))
    }

    pub(super) fn error(&self, verb: &str, key: &Key, kind: ErrorKind) -> Error {
        let what = match &self.options.subresource {
            Some(subresource) => format!("{key} ({subresource})"),
            None => key.to_string(),
        };
        Error::new(self.writer.cluster.api().describe(verb, &self.resource, what), kind)
    }

    pub(super) fn invalid(&self, verb: &str, key: &Key, problem: impl Into<String>) -> Error {
        self.error(verb, key, ErrorKind::Invalid(problem.into()))
    }

    pub(super) fn encode(&self, verb: &str, object: &(impl Serialize + ?Sized)) -> Result<(Key, Value)> {
        let invalid =
            |error: serde_json::Error| self.invalid(verb, &Key::cluster_scoped(""), error.to_string());
        let mut body = serde_json::to_value(object).map_err(invalid)?;
        let text = |field: &str| body["metadata"][field].as_str().unwrap_or_default();
        let key = Key::new(text("namespace"), text("name"));
        if let Some(fields) = body.as_object_mut().filter(|fields| fields.contains_key("metadata")) {
            fields.entry("apiVersion").or_insert_with(|| self.resource.api().api_version.clone().into());
            fields.entry("kind").or_insert_with(|| self.resource.api().kind.clone().into());
        }
        Ok((key, body))
    }

    /// Deletes an object. If it is already gone, or another has taken its name, that is success.
    /// What it owns is deleted in the background, unless [`delete_params`](Self::delete_params) says otherwise.
    pub async fn delete(&self, object: &impl Target) -> Result<()> {
        let metadata = self.metadata_of("delete", object)?;
        let (key, mut params) = (Key::from_metadata(&metadata), self.options.delete.clone());
        // For these alone, the server's default is to leave the pods running.
        if matches!(self.resource.name(), "jobs.batch" | "replicationcontrollers") {
            params.propagation_policy.get_or_insert(PropagationPolicy::Background);
        }
        let only_uid = params.preconditions.is_none();
        let preconditions = params.preconditions.get_or_insert_with(Preconditions::default);
        preconditions.uid = preconditions.uid.take().or_else(|| metadata.uid.clone());
        // The server ignores the query of a delete that has a body.
        params.dry_run |= self.options.dry_run;
        let (_, body) = self.encode("delete", &params)?;
        let request = Request::json("delete", Method::DELETE, &key, &body);
        let is_replaced = |error: &Error| {
            only_uid && error.is_conflict() && error.status().is_some_and(|it| it.message.contains("UID in"))
        };
        let wait = match self.send(request).await {
            Ok(reply) => expect::deleted_uid(&reply).map(Wait::Deleting),
            Err(error) if error.is_not_found() || is_replaced(&error) => metadata.uid.clone().map(Wait::Gone),
            Err(error) => return Err(error),
        };
        if let Some(wait) = wait.filter(|_| !params.dry_run) {
            expect::wait_for(&self.writer.cluster, &self.resource, &key, &wait);
        }
        Ok(())
    }

    /// Sends a write, tells the caches of it, and returns the reply.
    pub(super) async fn send(&self, request: Request<'_>) -> Result<Vec<u8>> {
        let (cluster, resource) = (&self.writer.cluster, &self.resource);
        let result = self.call(&request).await;
        match &result {
            Ok(reply) if !self.options.dry_run && request.method != Method::DELETE => {
                expect::stored(cluster, resource, reply);
            }
            Err(ErrorKind::Api(status))
                if status.code == 409 && status.message.contains("has been modified") =>
            {
                if let Some(version) = request.body["metadata"]["resourceVersion"].as_str() {
                    expect::wait_for(cluster, resource, request.key, &Wait::Superseded(version.to_owned()));
                }
            }
            // A second create would get another name, so the next list must show whether this one landed.
            Err(error) if request.key.name().is_empty() && error.leaves_outcome_unknown() => {
                expect::wait_for(cluster, resource, request.key, &Wait::Confirmed);
            }
            _ => {}
        }
        result.map_err(|kind| {
            self.error(request.verb, request.key, if resource.is_secret() { redact(kind) } else { kind })
        })
    }

    async fn call(&self, request: &Request<'_>) -> Result<Vec<u8>, ErrorKind> {
        let Options { subresource, dry_run, without_force, lease_timeout, .. } = &self.options;
        if self.resource.is_namespaced() && request.key.namespace().is_none() {
            return Err(ErrorKind::Invalid("metadata.namespace is not set".to_owned()));
        }
        let name =
            Some(request.key.name()).filter(|_| request.method != Method::POST || subresource.is_some());
        let rest: Vec<_> = name.into_iter().chain(subresource.as_deref()).collect();
        let query = [
            ("fieldManager", if request.method == Method::DELETE { "" } else { self.manager() }),
            ("dryRun", if *dry_run { "All" } else { "" }),
            ("force", if request.content_type == APPLY_PATCH && !without_force { "true" } else { "" }),
        ];
        let body = serde_json::to_vec(request.body).map_err(|error| ErrorKind::Invalid(error.to_string()))?;
        let uri = with_query(&self.resource.path(request.key.namespace(), &rest)?, query);
        let mut call = Call::get(uri, JSON).on_lease_lane(*lease_timeout);
        call.method = request.method.clone();
        call.body = Some((request.content_type, body.into()));
        call.lease = self.writer.lease.as_ref();
        let (_, mut reply) = self.writer.cluster.api().send(&call).await?;
        if !self.options.managed_fields {
            trimtab_wire::drop_managed_fields(&mut reply);
        }
        Ok(reply)
    }
}

impl<T: DeserializeOwned> Writes<T> {
    pub(super) async fn exchange(&self, request: Request<'_>) -> Result<T> {
        let (verb, key) = (request.verb, request.key);
        self.decode_reply(verb, key, &self.send(request).await?)
    }

    /// Creates an object, and returns it as stored.
    pub async fn create(&self, object: &(impl Serialize + Sync)) -> Result<T> {
        let (key, body) = self.encode("create", object)?;
        self.exchange(Request::json("create", Method::POST, &key, &body)).await
    }

    /// Replaces a whole object, if it is still at the version that `object` holds.
    /// Fields that its type lacks are lost, so prefer [`update`](Self::update) or [`apply`](Self::apply).
    pub async fn replace(&self, object: &(impl Serialize + Sync)) -> Result<T> {
        let (key, body) = self.encode("replace", object)?;
        self.exchange(Request::json("replace", Method::PUT, &key, &body)).await
    }

    /// Sends a patch as it is, whatever version the object is at.
    pub async fn patch<P: Serialize + Sync>(&self, key: &Key, patch: &Patch<P>) -> Result<T> {
        let (content_type, body) = match patch {
            Patch::Merge(body) => (MERGE_PATCH, serde_json::to_value(body)),
            Patch::Strategic(body) => (STRATEGIC_PATCH, serde_json::to_value(body)),
            Patch::Json(operations) => (JSON_PATCH, serde_json::to_value(operations)),
            Patch::Apply(body) => (APPLY_PATCH, serde_json::to_value(body)),
            _ => return Err(self.invalid("patch", key, "unsupported patch type")),
        };
        let body = body.map_err(|error| self.invalid("patch", key, error.to_string()))?;
        self.exchange(Request::patch("patch", key, content_type, &body)).await
    }

    /// A merge patch that fails unless the object is still at this version.
    pub(super) fn version_guard(&self, verb: &str, metadata: &ObjectMeta) -> Result<Value> {
        let problem = "metadata.resourceVersion is not set; read the object from the server first";
        let unread = || self.invalid(verb, &Key::from_metadata(metadata), problem);
        let version = metadata.resource_version.as_ref().ok_or_else(unread)?;
        Ok(serde_json::json!({ "metadata": { "resourceVersion": version } }))
    }
}

/// The server quotes invalid values, which may be a Secret's data.
fn redact(kind: ErrorKind) -> ErrorKind {
    match kind {
        ErrorKind::Api(mut status) if matches!(status.code, 400 | 422 | 500) => {
            let mut message = "the server's message is withheld, as it may quote the Secret".to_owned();
            for cause in status.details.iter_mut().flat_map(|details| &mut details.causes) {
                cause.message.clear();
                message.extend([", ", &cause.reason, " at ", &cause.field]);
            }
            status.message = message;
            ErrorKind::Api(status)
        }
        other => other,
    }
}
