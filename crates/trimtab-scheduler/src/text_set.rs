//! A list of names that is cheap to search and to clone, however long a user has made it.

use std::{ops::Deref, sync::Arc};

use serde::{Deserialize, Deserializer};

use crate::{facts::Text, work};

/// Sorted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct TextSet(Arc<[Text]>);

impl TextSet {
    pub fn contains(&self, text: &str) -> bool {
        work::search(self.0.len());
        self.0.binary_search_by(|it| (**it).cmp(text)).is_ok()
    }
}

impl Deref for TextSet {
    type Target = [Text];

    fn deref(&self) -> &[Text] {
        &self.0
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
