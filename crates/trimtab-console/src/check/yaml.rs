//! Any YAML document as a tree whose keys and values know their lines. Aliases and merge keys are resolved.

use std::fmt;

use itertools::Itertools;
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::{Location, Spanned};
use trimtab::yaml;

use super::{Finding, Verdict};
use crate::text::{clean, truncated};

/// These leave room for the largest queue file.
const MAX_NESTING: usize = 80;
/// In a whole file, with its aliases expanded.
const MAX_NODES: usize = 1_000_000;
const MAX_TEXT_BYTES: usize = 64 << 20;
/// A cause quotes the user's text, of which this much is enough.
const MAX_CAUSE: usize = 600;

pub struct Node {
    pub line: usize,
    pub content: Content,
}

pub enum Content {
    Scalar(Value),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

pub struct Entry {
    pub key: String,
    pub line: usize,
    pub value: Node,
}

impl Node {
    pub fn entries(&self) -> &[Entry] {
        if let Content::Map(entries) = &self.content { entries } else { &[] }
    }

    pub fn items(&self) -> &[Node] {
        if let Content::List(items) = &self.content { items } else { &[] }
    }

    pub fn text(&self) -> Option<&str> {
        if let Content::Scalar(value) = &self.content { value.as_str() } else { None }
    }

    /// Without the entries that are null, which the API server drops.
    pub fn to_json(&self) -> Value {
        match &self.content {
            Content::Scalar(value) => value.clone(),
            Content::List(items) => items.iter().map(Self::to_json).collect(),
            Content::Map(entries) => entries
                .iter()
                .filter(|it| !it.value.is_null())
                .map(|it| (it.key.clone(), it.value.to_json()))
                .collect(),
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.content, Content::Scalar(Value::Null))
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entries().iter().find(|entry| entry.key == key).map(|entry| &entry.value)
    }

    pub fn text_of(&self, key: &str) -> Option<&str> {
        self.get(key)?.text()
    }
}

/// A reader for the documents of one file, which share the limits.
pub(super) fn reader() -> yaml::Reader {
    yaml::Reader::new().max_depth(MAX_NESTING).max_values(MAX_NODES).max_text_bytes(MAX_TEXT_BYTES)
}

/// Parses one document. `None` means that it is empty.
pub(super) fn parse(reader: &yaml::Reader, text: &str) -> Result<Option<Node>, Finding> {
    let mut roots: Vec<Node> = reader.all(text).map_err(|error| {
        let yaml::Error { line, cause, .. } = error.blame_whitespace(text);
        let mut cause = truncated(&clean(&cause), MAX_CAUSE);
        if reader.is_spent() {
            cause = format!(
                "with its aliases expanded, the file has more than {MAX_NODES} values or {} MiB of text",
                MAX_TEXT_BYTES >> 20
            );
        }
        Verdict::Mistake.on(line, cause)
    })?;
    if let Some(second) = roots.get(1) {
        return Err(Verdict::Mistake.on(second.line, "start this document with ---"));
    } else if let Some(line) = roots.first().and_then(pasted_key) {
        return Err(Verdict::Mistake.on(line, "there is a no-break space on this line; use a plain one"));
    }
    Ok(roots.pop().filter(|root| !root.is_null()))
}

/// The line of a key that has a no-break space. Text from a web page is indented with these, and YAML takes them for
/// the start of a key further out.
fn pasted_key(node: &Node) -> Option<usize> {
    let within = |it: &Entry| it.key.contains('\u{a0}').then_some(it.line).or_else(|| pasted_key(&it.value));
    node.entries().iter().find_map(within).or_else(|| node.items().iter().find_map(pasted_key))
}

fn line(location: Location) -> usize {
    usize::try_from(location.line()).unwrap_or(0)
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Spanned { value, defined, .. } = Spanned::deserialize(deserializer)?;
        Ok(Self { line: line(defined), content: value })
    }
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Any)
    }
}

struct Any;

macro_rules! scalars {
    ($($visit:ident: $type:ty),*) => {$(
        fn $visit<E>(self, value: $type) -> Result<Content, E> {
            Ok(Content::Scalar(value.into()))
        }
    )*};
}

impl<'de> Visitor<'de> for Any {
    type Value = Content;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map, a list or a scalar")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Content, E> {
        Ok(Content::Scalar(Value::Null))
    }

    fn visit_none<E>(self) -> Result<Content, E> {
        Ok(Content::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Content, A::Error> {
        std::iter::from_fn(|| list.next_element().transpose()).collect::<Result<_, _>>().map(Content::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Content, A::Error> {
        let mut entries = Vec::new();
        while let Some((key, value)) = map.next_entry::<Spanned<String>, Node>()? {
            entries.push(Entry { key: key.value, line: line(key.defined), value });
        }
        // Of equal keys the last counts, if the reader lets them through.
        let mut entries: Vec<_> = entries.into_iter().rev().unique_by(|it| it.key.clone()).collect();
        entries.reverse();
        Ok(Content::Map(entries))
    }
}
