//! The answer to a list or an index lookup.

use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::Entry;
use crate::{Cached, Key, Result, Selector};

/// Objects as they all were at one moment, ordered by key and not yet decoded.
///
/// An object that does not fit `T` is still in it, so it cannot be taken for absent. Use
/// [`decode`](Self::decode) where one such object should stop the work, and iterate where the
/// rest should go on.
#[derive(derive_more::Debug, derive_more::Deref)]
#[debug("{_0:?}")]
#[deref(forward)]
pub struct Listing<T>(Vec<Cached<T>>);

impl<T> Listing<T> {
    pub(crate) fn new(mut entries: Vec<Arc<Entry>>) -> Self {
        entries.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        Self(entries.into_iter().map(Cached::new).collect())
    }

    /// Keeps the objects whose labels match, without decoding any.
    #[must_use]
    pub fn matching(mut self, selector: &Selector) -> Self {
        self.0.retain(|object| object.matches(selector));
        self
    }

    /// The objects' keys.
    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.0.iter().map(Cached::key)
    }

    /// Decodes every object, or names the first that does not fit.
    pub fn decode(&self) -> Result<Vec<T>>
    where
        T: DeserializeOwned,
    {
        self.0.iter().map(Cached::decode).collect()
    }
}

impl<T> IntoIterator for Listing<T> {
    type Item = Cached<T>;
    type IntoIter = std::vec::IntoIter<Cached<T>>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}
