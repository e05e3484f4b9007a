//! Shared strings, and the collections that objects are decoded into.

use std::{fmt, marker::PhantomData, sync::Arc};

use derive_more::Deref;
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{MapAccess, Visitor},
};

use crate::work;

pub type Text = Arc<str>;

/// Sorted names, which are cheap to search and to clone however many a user lists.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deref, Serialize)]
#[deref(forward)]
pub struct TextSet(Arc<[Text]>);

impl TextSet {
    pub fn contains(&self, text: &str) -> bool {
        work::search(self.0.len());
        self.0.binary_search_by(|it| (**it).cmp(text)).is_ok()
    }
}

impl<T: Into<Text>> FromIterator<T> for TextSet {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let mut items: Vec<Text> = items.into_iter().map(Into::into).collect();
        items.sort_unstable();
        Self(items.into())
    }
}

impl<'de> Deserialize<'de> for TextSet {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Vec::<Text>::deserialize(deserializer)?.into_iter().collect())
    }
}

/// Decodes a map as a list in the order written. `expected` describes the map in an error.
pub fn decode_entries<'de, D: Deserializer<'de>, K: Deserialize<'de>, V: Deserialize<'de>, T>(
    deserializer: D,
    expected: &'static str,
    convert: impl Fn(K, V) -> T,
) -> Result<Vec<T>, D::Error> {
    struct Entries<K, V, F>(&'static str, F, PhantomData<(K, V)>);
    impl<'de, K: Deserialize<'de>, V: Deserialize<'de>, T, F: Fn(K, V) -> T> Visitor<'de> for Entries<K, V, F> {
        type Value = Vec<T>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str(self.0)
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Vec<T>, A::Error> {
            let mut entries = Vec::new();
            while let Some((key, value)) = map.next_entry()? {
                entries.push(self.1(key, value));
            }
            Ok(entries)
        }
    }
    deserializer.deserialize_map(Entries(expected, convert, PhantomData))
}
