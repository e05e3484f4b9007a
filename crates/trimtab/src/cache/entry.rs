//! One version of one object: its packed bytes, the little that is kept decoded, and the typed handle on it.

use std::{
    any::Any,
    marker::PhantomData,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
};

use kube::core::ObjectMeta;
use serde::{Deserialize, de::DeserializeOwned};
use trimtab_wire::{Encoding, Format, Header, Object, Packed, Packer};

use super::{Query, ids::Ids};
use crate::{Error, ErrorKind, Key, ResourceType, Result, Selector, client::ApiClient};

/// How a cache treats `metadata.managedFields`. The most demanding reader decides.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ManagedFields {
    #[default]
    Dropped,
    /// Kept for [`Children`](crate::Children), and left out of what readers decode.
    Hidden,
    Shown,
}

/// Where entries came from and how their bytes are read. Entries of one watch share it.
pub(crate) struct Origin {
    pub(crate) format: Format,
    pub(crate) cluster: Arc<str>,
    pub(crate) resource: ResourceType,
    managed_fields: ManagedFields,
}

impl Origin {
    /// The origin in `last`, which is replaced first if it does not fit.
    pub(crate) fn reuse<'a>(
        last: &'a mut Option<Arc<Self>>,
        api: &ApiClient,
        query: &Query,
        encoding: Encoding,
        managed_fields: ManagedFields,
    ) -> Result<&'a Arc<Self>, ErrorKind> {
        last.take_if(|it| it.format.encoding() != encoding || it.managed_fields != managed_fields);
        Ok(match last {
            Some(origin) => origin,
            None => last.insert(Arc::new(Self {
                format: query.format(encoding)?.for_minor(api.minor()),
                cluster: api.settings().name.clone(),
                resource: query.resource.clone(),
                managed_fields,
            })),
        })
    }

    pub(crate) fn normalize<'a>(
        &'a self,
        wire: &[u8],
        scratch: &'a mut Vec<u8>,
    ) -> Result<Stored<'a>, ErrorKind> {
        let keeps = self.managed_fields != ManagedFields::Dropped;
        Object::new(&self.format, wire).normalize(keeps, scratch).map_err(ErrorKind::decode)?;
        let object = Object::new(&self.format, scratch);
        Ok(Stored { header: object.header().map_err(ErrorKind::decode)?, object, bytes: scratch })
    }
}

/// An object as it will be stored, before it is packed.
pub(crate) struct Stored<'a> {
    pub(crate) header: Header<'a>,
    pub(crate) object: Object<'a>,
    bytes: &'a [u8],
}

pub(crate) struct Entry {
    pub(crate) key: Key,
    ids: Ids,
    generation: i64,
    pub(crate) deleting: bool,
    undecodable: AtomicBool,
    packed: Packed,
    pub(crate) origin: Arc<Origin>,
    decoded: OnceLock<Box<Decoded>>,
}

/// The shared decoded copies of an entry, one for each type that asked.
struct Decoded {
    value: Arc<dyn Any + Send + Sync>,
    next: OnceLock<Box<Decoded>>,
}

impl Entry {
    pub(crate) fn new(origin: &Arc<Origin>, key: Key, stored: &Stored<'_>, packer: &mut Packer) -> Arc<Self> {
        let header = &stored.header;
        Arc::new(Self {
            key,
            ids: Ids::new(&header.uid, &header.resource_version),
            generation: header.generation,
            deleting: header.deleting,
            undecodable: AtomicBool::new(false),
            packed: packer.pack(stored.bytes, header.owner_uid.as_deref()),
            origin: origin.clone(),
            decoded: OnceLock::new(),
        })
    }

    pub(crate) fn pack(
        origin: &Arc<Origin>,
        wire: &[u8],
        packer: &mut Packer,
        scratch: &mut Vec<u8>,
    ) -> Result<Arc<Self>, ErrorKind> {
        let stored = origin.normalize(wire, scratch)?;
        Ok(Self::new(origin, Key::new(&stored.header.namespace, &stored.header.name), &stored, packer))
    }

    pub(crate) fn uid(&self) -> &str {
        self.ids.uid()
    }

    pub(crate) fn version(&self) -> &str {
        self.ids.version()
    }

    pub(crate) fn is_undecodable(&self) -> bool {
        self.undecodable.load(Ordering::Relaxed)
    }

    pub(crate) fn read<R>(
        &self,
        read: impl FnOnce(Object<'_>) -> Result<R, trimtab_wire::Error>,
    ) -> Result<R> {
        let result = self.packed.with_bytes(|bytes| read(Object::new(&self.origin.format, bytes)));
        result.flatten().map_err(|error| self.mark_undecodable(ErrorKind::decode(error)))
    }

    fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        self.read(|object| {
            if self.origin.managed_fields != ManagedFields::Hidden {
                return object.decode();
            }
            let mut bytes = Vec::with_capacity(object.bytes().len());
            object.normalize(false, &mut bytes)?;
            Object::new(&self.origin.format, &bytes).decode()
        })
    }

    /// Unlike [`read`](Self::read), a failure does not mark the object undecodable.
    pub(super) fn to_value(&self) -> Option<serde_json::Value> {
        self.packed.with_bytes(|bytes| Object::new(&self.origin.format, bytes).decode().ok()).ok()?
    }

    /// Marks this version as one that some reader cannot use, and logs that once.
    pub(crate) fn mark_undecodable(&self, cause: ErrorKind) -> Error {
        let Origin { cluster, resource, .. } = &*self.origin;
        let error = Error::new(format!("decode {resource} {} in cluster {cluster}", self.key), cause);
        if !self.undecodable.swap(true, Ordering::Relaxed) {
            tracing::warn!(%error, "skipping an object that cannot be decoded");
        }
        error
    }
}

/// An object of which only the metadata is decoded, as `M`.
#[derive(Deserialize, PartialEq)]
pub(crate) struct MetadataView<M> {
    pub(crate) metadata: M,
}

/// One version of a cached object, not yet decoded. Cheap to clone, and it never changes.
#[derive_where::derive_where(Clone)]
#[derive(derive_more::Debug)]
#[debug("{} {}@{}", entry.origin.resource, entry.key, entry.version())]
pub struct Cached<T> {
    pub(crate) entry: Arc<Entry>,
    view: PhantomData<fn() -> T>,
}

impl<T> Cached<T> {
    pub(crate) fn new(entry: Arc<Entry>) -> Self {
        Self { entry, view: PhantomData }
    }

    /// Its namespace and name.
    pub fn key(&self) -> &Key {
        &self.entry.key
    }

    /// The name of its cluster.
    pub fn cluster(&self) -> &str {
        &self.entry.origin.cluster
    }

    /// Its `metadata.uid`.
    pub fn uid(&self) -> &str {
        self.entry.uid()
    }

    /// Its `metadata.resourceVersion`.
    pub fn resource_version(&self) -> &str {
        self.entry.version()
    }

    /// Its `metadata.generation`, if its kind has one.
    pub fn generation(&self) -> Option<i64> {
        Some(self.entry.generation).filter(|generation| *generation != 0)
    }

    /// Whether it has a `deletionTimestamp`.
    pub fn is_deleting(&self) -> bool {
        self.entry.deleting
    }

    /// The value of one label, found without decoding the object.
    pub fn label(&self, key: &str) -> Option<String> {
        self.entry.read(|object| Ok(object.label(key)?.map(Into::into))).ok()?
    }

    /// Whether its labels match, found without decoding the object.
    pub fn matches(&self, selector: &Selector) -> bool {
        // An undecodable object matches, so that callers see an error rather than a missing object.
        self.entry.read(|object| Ok(selector.matches_by(|key| object.label(key).ok()?))).unwrap_or(true)
    }

    /// Its metadata, which can be read even if the rest does not fit `T`.
    pub fn metadata(&self) -> Result<ObjectMeta> {
        self.metadata_as()
    }

    pub(crate) fn metadata_as<M: DeserializeOwned>(&self) -> Result<M> {
        Ok(self.entry.decode::<MetadataView<M>>()?.metadata)
    }

    /// A view that does not name `managedFields`, and so need not have them taken out first.
    pub(crate) fn part<V: DeserializeOwned>(&self) -> Result<V> {
        #[expect(
            clippy::redundant_closure_for_method_calls,
            reason = "the method alone would fix its lifetime"
        )]
        self.entry.read(|object| object.decode())
    }

    pub(crate) fn finalizers(&self) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Finalizers {
            finalizers: Option<Vec<String>>,
        }
        Ok(self.part::<MetadataView<Finalizers>>()?.metadata.finalizers.unwrap_or_default())
    }

    pub(crate) fn resource(&self) -> &ResourceType {
        &self.entry.origin.resource
    }

    /// All that is stored of it, even `managedFields` that are hidden from readers.
    pub(crate) fn with_managed_fields(&self) -> Result<serde_json::Value> {
        self.part()
    }

    /// The same version, to be read as `V`.
    pub fn view<V>(&self) -> Cached<V> {
        Cached::new(self.entry.clone())
    }
}

impl<T: DeserializeOwned> Cached<T> {
    /// Decodes a copy of the object. A failure concerns only this object and this type.
    pub fn decode(&self) -> Result<T> {
        self.entry.decode()
    }

    /// A decoded copy that is made once and kept for as long as this version is. For hot reads of small
    /// views: a whole Pod kept so takes fifty times its packed size.
    pub fn shared(&self) -> Result<Arc<T>>
    where
        T: Send + Sync + 'static,
    {
        let mut link = &self.entry.decoded;
        loop {
            let decoded = if let Some(decoded) = link.get() {
                decoded
            } else {
                let value = Arc::new(self.decode()?);
                link.get_or_init(|| Box::new(Decoded { value, next: OnceLock::new() }))
            };
            match decoded.value.clone().downcast() {
                Ok(value) => return Ok(value),
                Err(_) => link = &decoded.next,
            }
        }
    }
}

impl Entry {
    /// An object that is in no cache.
    pub(crate) fn of_json(
        resource: ResourceType,
        object: &serde_json::Value,
    ) -> Result<Arc<Self>, ErrorKind> {
        let format = Format::json(&resource.api().api_version, &resource.api().kind);
        let origin =
            Origin { format, cluster: "local".into(), resource, managed_fields: ManagedFields::Dropped };
        Self::pack(&Arc::new(origin), object.to_string().as_bytes(), &mut Packer::new(), &mut Vec::new())
    }

    /// A ConfigMap that has nothing but its identity.
    #[cfg(test)]
    pub(crate) fn sample(key: &Key, uid: &str, version: u64) -> Arc<Self> {
        let object = serde_json::json!({"metadata": {
            "namespace": key.namespace().unwrap_or_default(), "name": key.name(),
            "uid": uid, "resourceVersion": version.to_string(),
        }});
        Self::of_json(ResourceType::of::<k8s_openapi::api::core::v1::ConfigMap>(), &object).unwrap()
    }
}
