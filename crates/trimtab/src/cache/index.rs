//! Finding objects by a value computed from them.

use std::{
    marker::PhantomData,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use serde::de::DeserializeOwned;
use trimtab_wire::Object;

use super::{
    Entry, Handle,
    handle::Span,
    store::{IndexEntry, IndexId},
};
use crate::{ErrorKind, Listing, Result};

type Values = dyn Fn(Object<'_>, &mut dyn FnMut(&str)) -> Result<(), trimtab_wire::Error> + Send + Sync;

/// An index's function, with its types erased.
pub(super) struct Indexer(Box<Values>);

impl Indexer {
    pub(super) fn index(&self, id: IndexId, entry: &Entry, object: Object<'_>, out: &mut Vec<IndexEntry>) {
        let before = out.len();
        let mut add = |value: &str| out.push((id, Some(value.into())));
        let cause = match catch_unwind(AssertUnwindSafe(|| (self.0)(object, &mut add))) {
            Ok(Ok(())) => return,
            Ok(Err(error)) => ErrorKind::decode(error),
            Err(_) => ErrorKind::Invalid("an index function panicked".to_owned()),
        };
        entry.mark_undecodable(cause);
        out.truncate(before);
        out.push((id, None));
    }

    pub(super) fn index_packed(&self, id: IndexId, entry: &Entry, out: &mut Vec<IndexEntry>) {
        let added = entry.read(|object| {
            self.index(id, entry, object, out);
            Ok(())
        });
        if added.is_err() {
            out.push((id, None));
        }
    }
}

struct Registration {
    handle: Handle,
    id: IndexId,
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.handle.cache().remove_index(self.id);
    }
}

/// An informer's objects by value. Made by [`Informer::index`](crate::Informer::index), and removed when dropped.
///
/// An object that the index could not decode might match any value, so every lookup includes it.
#[derive_where::derive_where(Clone)]
pub struct Index<T> {
    registration: Arc<Registration>,
    view: PhantomData<fn() -> T>,
}

impl<T> Index<T> {
    pub(crate) fn new<I>(handle: Handle, values: impl Fn(T) -> I + Send + Sync + 'static) -> Self
    where
        T: DeserializeOwned,
        I: IntoIterator<Item: AsRef<str>>,
    {
        let id = handle.cache().add_index(Indexer(Box::new(move |object, add| {
            values(object.decode()?).into_iter().for_each(|value| add(value.as_ref()));
            Ok(())
        })));
        Self { registration: Arc::new(Registration { handle, id }), view: PhantomData }
    }

    /// The objects under `value`. It waits as [`Informer::list`](crate::Informer::list) does.
    pub async fn get(&self, value: &str) -> Result<Listing<T>> {
        let Registration { handle, id } = &*self.registration;
        handle.read(Span::All, |store| store.lookup(*id, value)).await.map(Listing::new)
    }

    /// The objects of one namespace under `value`, whatever the state of the other namespaces.
    pub async fn get_in(&self, namespace: &str, value: &str) -> Result<Listing<T>> {
        let Registration { handle, id } = &*self.registration;
        let mut found = handle.read(Span::Namespace(namespace), |store| store.lookup(*id, value)).await?;
        found.retain(|entry| entry.key.namespace() == Some(namespace));
        Ok(Listing::new(found))
    }

    /// The objects under `value` in the namespaces that are synced, as the cache shows them now.
    /// This is the lookup for a controller's mapping functions.
    pub fn peek(&self, value: &str) -> Listing<T> {
        let Registration { handle, id } = &*self.registration;
        let found = handle.cache().state.read().store.lookup(*id, value);
        Listing::new(found)
    }

    /// The same index, with its results read as `V`.
    pub fn view<V>(&self) -> Index<V> {
        Index { registration: self.registration.clone(), view: PhantomData }
    }
}
