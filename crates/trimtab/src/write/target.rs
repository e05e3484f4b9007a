//! The ways to name the object of a write.

use std::{any::Any, borrow::Cow};

use kube::core::{DynamicObject, ObjectMeta};

use crate::{Cached, Key, Result, cache::Query};

/// Something that names a stored object: the object itself, a [`Cached`] version of it, or a [`Key`].
///
/// The first two carry a uid, so a write to them never reaches a successor of the same name.
pub trait Target: Sync {
    /// The object's metadata, of which only the name is required.
    fn target(&self) -> Result<Cow<'_, ObjectMeta>>;

    /// Its API group and kind, if it knows them. A write to another resource refuses it.
    fn group_and_kind(&self) -> Option<(Cow<'_, str>, Cow<'_, str>)> {
        None
    }
}

impl<K: kube::Resource + Sync + 'static> Target for K {
    fn target(&self) -> Result<Cow<'_, ObjectMeta>> {
        Ok(Cow::Borrowed(self.meta()))
    }

    fn group_and_kind(&self) -> Option<(Cow<'_, str>, Cow<'_, str>)> {
        // A type that stands for one kind needs no description at run time.
        if let Some(nothing) = (&() as &dyn Any).downcast_ref() {
            return Some((K::group(nothing), K::kind(nothing)));
        }
        let types = (self as &dyn Any).downcast_ref::<DynamicObject>()?.types.as_ref()?;
        let group = types.api_version.rsplit_once('/').map_or("", |(group, _)| group);
        (types.kind != Query::METADATA).then(|| (group.into(), types.kind.as_str().into()))
    }
}

impl<T> Target for Cached<T> {
    fn target(&self) -> Result<Cow<'_, ObjectMeta>> {
        self.metadata().map(Cow::Owned)
    }

    fn group_and_kind(&self) -> Option<(Cow<'_, str>, Cow<'_, str>)> {
        let api = self.entry.origin.resource.api();
        Some((api.group.as_str().into(), api.kind.as_str().into()))
    }
}

impl Target for Key {
    fn target(&self) -> Result<Cow<'_, ObjectMeta>> {
        Ok(Cow::Owned(self.to_metadata()))
    }
}
