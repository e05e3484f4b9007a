//! Describing a set of objects, then caching it or reading it straight from the server.

use std::{marker::PhantomData, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Namespace;
use kube::core::PartialObjectMeta;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use trimtab_wire::Object;

use super::Cluster;
use crate::{
    Error, ErrorKind, Informer, Key, Listing, ResourceType, Result, Scope, Selector,
    cache::{Entry, Handle, ManagedFields, Origin, Query, ReadOptions, WatchScope, parts_of},
    client::request::{Call, MAX_ATTEMPTS, accept},
    watch::Pages,
};

/// Objects to read as `T`, by [`informer`](Self::informer), [`get`](Self::get) or [`list`](Self::list).
///
/// ```no_run
/// # use k8s_openapi::api::core::v1::Pod;
/// # fn demo(cluster: trimtab::Cluster) -> trimtab::Result<()> {
/// #[derive(serde::Deserialize)]
/// struct Placed { spec: Spec }
/// #[derive(serde::Deserialize)]
/// #[serde(rename_all = "camelCase")]
/// struct Spec { node_name: Option<String> }
///
/// let pods = cluster.select::<Pod>().labels("app=web").view::<Placed>().informer()?;
/// # Ok(()) }
/// ```
#[must_use]
pub struct Selection<T> {
    cluster: Cluster,
    query: Query,
    scope: WatchScope,
    options: ReadOptions,
    problem: Option<String>,
    lease_timeout: Option<Duration>,
    view: PhantomData<fn() -> T>,
}

impl<T> Selection<T> {
    pub(super) fn new(cluster: Cluster, resource: ResourceType) -> Self {
        let (query, options) = (Query::new(resource), ReadOptions::default());
        Self {
            cluster,
            query,
            scope: WatchScope::All,
            options,
            problem: None,
            lease_timeout: None,
            view: PhantomData,
        }
    }

    /// Only this namespace, so no cluster-wide permission is needed. Ignored for a cluster-scoped resource.
    pub fn namespace(mut self, namespace: &str) -> Self {
        if namespace.is_empty() {
            self.problem = Some("the namespace is empty".to_owned());
        }
        self.scope = WatchScope::One(namespace.into());
        self
    }

    /// Only the namespaces of `scope`, with a watch for each. Ignored for a cluster-scoped resource.
    pub fn scope(mut self, scope: &Scope) -> Self {
        self.scope = WatchScope::Scope(scope.clone());
        self
    }

    /// Only objects that match this label selector. An object that stops matching is reported as deleted.
    pub fn labels(mut self, selector: &str) -> Self {
        match selector.parse::<Selector>() {
            Ok(selector) => self.query.labels = selector,
            Err(error) => self.problem = Some(error.to_string()),
        }
        self
    }

    /// Adds a field selector, such as on `spec.nodeName`. The server supports a few fields of each resource.
    pub fn field(mut self, path: &str, value: &str) -> Self {
        self.query.fields.require(path, true, value);
        self
    }

    /// Only objects whose field does not have this value.
    pub fn field_not(mut self, path: &str, value: &str) -> Self {
        self.query.fields.require(path, false, value);
        self
    }

    /// Fetches only metadata, as objects of the kind `PartialObjectMetadata`. Read them through a view,
    /// or select [`PartialObjectMeta<K>`](PartialObjectMeta), which implies this.
    /// It is a watch of its own, so it saves nothing if whole objects are cached too.
    pub fn metadata_only(mut self) -> Self {
        self.query.metadata_only = true;
        self
    }

    /// Keeps `metadata.managedFields`, which is otherwise dropped. It costs memory for every reader of
    /// the shared watch, and one more list if that watch has already started.
    pub fn with_managed_fields(mut self) -> Self {
        self.options.managed_fields = ManagedFields::Shown;
        self
    }

    /// Counts a resource that the server does not serve as synced and empty, instead of as an error.
    /// The informer follows the CRD's arrival and removal either way.
    pub fn optional(mut self) -> Self {
        self.options.optional = true;
        self
    }

    /// Reads the objects as `V`. A struct with a few fields decodes many times faster than a whole object.
    pub fn view<V: DeserializeOwned>(self) -> Selection<V> {
        let Self { cluster, query, scope, options, problem, lease_timeout, .. } = self;
        Selection { cluster, query, scope, options, problem, lease_timeout, view: PhantomData }
    }

    /// The informer for this set, started if it is not running. Equal selections share one watch and
    /// one cache, whatever their views; it stops when its last handle is dropped.
    pub fn informer(self) -> Result<Informer<T>> {
        let opened = self.check().and_then(|scope| {
            self.cluster.informers().open(self.cluster.api(), &self.query, scope, self.options.managed_fields)
        });
        let handle = Handle::new(opened.map_err(|kind| self.error("watch", "", kind))?, self.options);
        self.cluster.declare(|it| it.allow_on(&handle, "", &["list", "watch"]));
        Ok(Informer::new(self.cluster, handle))
    }

    /// Every `K` in the same namespaces.
    pub(crate) fn of_other_kind<K: crate::Kind>(&self) -> Selection<()> {
        Selection { scope: self.scope.clone(), ..self.cluster.select::<K>().view() }
    }

    /// For children, so that their watch need not start twice.
    pub(crate) fn keeping_managed_fields(mut self) -> Self {
        self.options.managed_fields = ManagedFields::Hidden;
        self
    }

    /// Gets through the connection that is kept for Leases.
    pub(crate) fn on_lease_lane(mut self, timeout: Duration) -> Self {
        self.lease_timeout = Some(timeout);
        self
    }

    fn check(&self) -> Result<WatchScope, ErrorKind> {
        match &self.problem {
            Some(problem) => Err(ErrorKind::Invalid(problem.clone())),
            None if self.query.resource.is_namespaced() => Ok(self.scope.clone()),
            None => Ok(WatchScope::All),
        }
    }

    fn error(&self, verb: &str, what: impl std::fmt::Display, kind: ErrorKind) -> Error {
        Error::new(self.cluster.api().describe(verb, &self.query.resource, what), kind)
    }
}

impl<T: DeserializeOwned> Selection<T> {
    /// Reads one object from the server, bypassing any cache. One that the selectors leave out is absent.
    pub async fn get(&self, key: &Key) -> Result<Option<T>> {
        self.fetch(key).await.map_err(|kind| self.error("get", key, kind))
    }

    async fn fetch(&self, key: &Key) -> Result<Option<T>, ErrorKind> {
        if self.query.resource.is_namespaced() && key.namespace().is_none() {
            return Err(ErrorKind::Invalid("the key has no namespace".to_owned()));
        }
        let parts = self.check()?.parts().ok_or(ErrorKind::NotSynced(None))?;
        if !parts.iter().any(|part| part.covers(key.namespace())) {
            return Err(ErrorKind::OutOfScope);
        }
        // For one object, JSON costs less than learning whether protobuf is safe.
        let accept =
            accept(trimtab_wire::Encoding::Json, self.query.metadata_only.then_some(Query::METADATA));
        let call = Call::get(self.query.resource.path(key.namespace(), &[key.name()])?, &accept);
        let call = call.on_lease_lane(self.lease_timeout);
        let (encoding, body) = match self.cluster.api().send(&call).await {
            Err(error) if error.code() == Some(404) => return Ok(None),
            reply => reply?,
        };
        let (format, mut bytes) = (self.query.format(encoding)?, Vec::new());
        Object::new(&format, &body)
            .normalize(self.options.managed_fields == ManagedFields::Shown, &mut bytes)
            .map_err(ErrorKind::decode)?;
        let object = Object::new(&format, &bytes);
        self.query.selects(object).then(|| object.decode().map_err(ErrorKind::decode)).transpose()
    }

    /// Lists the set from the server, bypassing any cache. It is consistent within each namespace of a scope.
    pub async fn list(&self) -> Result<Listing<T>> {
        self.fetch_all().await.map(Listing::new).map_err(|kind| self.error("list", "", kind))
    }

    async fn fetch_all(&self) -> Result<Vec<Arc<Entry>>, ErrorKind> {
        let (api, query) = (self.cluster.api(), &self.query);
        let mut packer = query.packer();
        let (mut entries, mut scratch) = (Vec::new(), Vec::new());
        for part in self.check()?.parts().ok_or(ErrorKind::NotSynced(None))? {
            let (start, mut paged, mut protobuf) = (entries.len(), true, query.may_use_protobuf(api).await?);
            let mut attempts = 1;
            loop {
                let request = Pages { api, query, part: &part, protobuf, paged };
                let mut origin = None;
                let listed = request.read(|encoding, bytes| {
                    let origin =
                        Origin::reuse(&mut origin, api, query, encoding, self.options.managed_fields)?;
                    entries.push(Entry::pack(origin, bytes, &mut packer, &mut scratch)?);
                    Ok(())
                });
                match listed.await {
                    Ok(_) => break,
                    Err(ErrorKind::Decode(_)) if protobuf => protobuf = false,
                    Err(ErrorKind::Api(status)) if status.code == 410 && paged => paged = false,
                    Err(ErrorKind::Api(status)) if status.code == 404 && self.options.optional => break,
                    Err(error) => match error.retry_after() {
                        Some(pause) if attempts < MAX_ATTEMPTS && pause <= api.settings().request_timeout => {
                            attempts += 1;
                            tokio::time::sleep(pause).await;
                        }
                        _ => return Err(error),
                    },
                }
                entries.truncate(start);
            }
        }
        Ok(entries)
    }
}

impl Scope {
    /// The namespaces that match a label selector, kept up to date. It needs permission to list and watch them.
    pub fn labelled(cluster: &Cluster, selector: &str) -> Result<Self> {
        let namespaces = cluster.select::<PartialObjectMeta<Namespace>>().labels(selector).informer()?;
        let (parts, handle) = (watch::Sender::new(None), namespaces.handle().clone());
        let publish = parts.clone();
        let follower = cluster.api().runtime().spawn(async move {
            let mut events = namespaces.subscribe();
            if namespaces.wait_synced(Duration::MAX).await.is_err() {
                return;
            }
            loop {
                while events.try_recv().is_some() {}
                if let Ok(selected) = namespaces.peek_all() {
                    publish.send_replace(Some(parts_of(selected.keys().map(Key::name))));
                }
                if events.recv().await.is_none() {
                    return;
                }
            }
        });
        Ok(Self { parts, follower: Some(Arc::new((handle, AbortOnDropHandle::new(follower)))) })
    }
}
