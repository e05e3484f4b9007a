//! The ways to name the object of a write.

use std::borrow::Cow;

use kube::core::ObjectMeta;

use crate::{Cached, Key, Result};

/// Something that names a stored object: the object itself, a [`Cached`] version of it, or a [`Key`].
///
/// The first two carry a uid, so a write to them never reaches a successor of the same name.
pub trait Target: Sync {
    /// The object's metadata, of which only the name is required.
    fn target(&self) -> Result<Cow<'_, ObjectMeta>>;
}

impl<K: kube::Resource + Sync> Target for K {
    fn target(&self) -> Result<Cow<'_, ObjectMeta>> {
        Ok(Cow::Borrowed(self.meta()))
    }
}

impl<T> Target for Cached<T> {
    fn target(&self) -> Result<Cow<'_, ObjectMeta>> {
        self.metadata().map(Cow::Owned)
    }
}

impl Target for Key {
    fn target(&self) -> Result<Cow<'_, ObjectMeta>> {
        let (name, namespace) = (Some(self.name().to_owned()), self.namespace().map(str::to_owned));
        Ok(Cow::Owned(ObjectMeta { name, namespace, ..ObjectMeta::default() }))
    }
}
