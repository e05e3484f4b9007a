//! A queue file as it was written: the right fields, each with its line, and nothing else checked.

use std::thread;

use derive_more::Deref;
use serde::{Deserialize, Deserializer};
use serde_saphyr::Spanned;
use trimtab::yaml::{self, Reader};

use super::{MAX_DEPTH, Problem};
use crate::text_set::decode_entries;

/// The longest queue file, and the most that one ConfigMap's keys may gunzip to.
pub(super) const MAX_FILE_BYTES: usize = 8 << 20;
/// The most keys, values, lists and maps in a file, with its aliases expanded.
const MAX_NODES: usize = 1_000_000;
/// Each level of queues is a list and a map. The rest is for what lies above the root and within a leaf.
const MAX_NESTING: usize = 2 * MAX_DEPTH + 10;
/// The reader recurses, and without optimisation that nesting does not fit in the 2 MiB of a usual thread.
const STACK_BYTES: usize = 32 << 20;

/// Any scalar, as it was spelled: a queue may be named `007` or `no`.
pub(super) type Text = Spanned<String>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct File {
    #[serde(rename = "checksum")]
    _checksum: Option<String>,
    #[serde(default)]
    pub partitions: List<Spanned<Partition>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Partition {
    pub name: Option<String>,
    pub nodesortpolicy: Option<NodeSortPolicy>,
    pub preemption: Option<Preemption>,
    pub usergroupresolver: Option<Resolver>,
    pub placementrules: List<Spanned<Rule>>,
    pub limits: List<Spanned<Limit>>,
    pub queues: Option<Vec<Spanned<Queue>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct NodeSortPolicy {
    pub r#type: Option<Text>,
    pub resourceweights: Pairs,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Preemption {
    pub enabled: Option<bool>,
    pub quotapreemptionenabled: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Resolver {
    pub r#type: Option<Text>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Rule {
    pub name: Option<Text>,
    pub value: Option<Text>,
    pub create: Option<bool>,
    pub parent: Option<Box<Spanned<Rule>>>,
    pub filter: Option<Filter>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Filter {
    pub r#type: Option<Text>,
    pub users: List<Text>,
    pub groups: List<Text>,
}

/// The larger parts are boxed, since reading a deep tree holds many copies of this on the stack.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Queue {
    pub name: Option<Box<Text>>,
    pub parent: Option<bool>,
    pub submitacl: Option<Box<Text>>,
    pub adminacl: Option<Box<Text>>,
    pub maxapplications: Option<Box<Text>>,
    pub resources: Option<Box<Resources>>,
    pub properties: Pairs,
    pub limits: List<Spanned<Limit>>,
    pub childtemplate: Option<Box<Template>>,
    pub queues: List<Spanned<Queue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Template {
    pub maxapplications: Option<Text>,
    pub resources: Option<Resources>,
    pub properties: Pairs,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Resources {
    pub guaranteed: Pairs,
    pub max: Pairs,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Limit {
    #[serde(rename = "limit")]
    _description: Option<String>,
    pub users: List<Text>,
    pub groups: List<Text>,
    pub maxapplications: Option<Text>,
    pub maxresources: Pairs,
}

/// A list. A key with nothing after it is an empty one.
#[derive_where::derive_where(Default)]
#[derive(Deref)]
pub(super) struct List<T>(Vec<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(Option::deserialize(deserializer)?.unwrap_or_default()))
    }
}

/// A map of scalars. A key with nothing after it has the empty text.
#[derive(Default)]
pub(super) struct Pairs(pub Vec<(String, Text)>);

impl<'de> Deserialize<'de> for Pairs {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(transparent)]
        struct Given(#[serde(deserialize_with = "scalar_entries")] Vec<(String, Text)>);
        Ok(Self(Option::<Given>::deserialize(deserializer)?.map(|it| it.0).unwrap_or_default()))
    }
}

fn scalar_entries<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<(String, Text)>, D::Error> {
    decode_entries(deserializer, "a map of names to values", |key, text: Spanned<Option<String>>| {
        (key, Spanned::new(text.value.unwrap_or_default(), text.referenced, text.defined))
    })
}

/// `None` is a file that says nothing.
pub(super) fn parse(text: &str) -> Result<Option<Spanned<File>>, Problem> {
    if text.len() > MAX_FILE_BYTES {
        return Err(Problem::new(format!("a queue file may have at most {} MiB", MAX_FILE_BYTES >> 20)));
    }
    thread::scope(|scope| {
        let reader = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, || parse_here(text));
        let reader =
            reader.map_err(|error| Problem::new(format!("cannot start a thread to read it: {error}")))?;
        reader.join().unwrap_or_else(|_| Err(Problem::new("the YAML reader failed on it")))
    })
}

fn parse_here(text: &str) -> Result<Option<Spanned<File>>, Problem> {
    let reader =
        Reader::new().max_depth(MAX_NESTING).max_values(MAX_NODES).max_text_bytes(4 * MAX_FILE_BYTES);
    let mut files: Vec<Spanned<File>> = reader.all(text).map_err(|error| {
        let yaml::Error { line, cause, .. } = error.blame_whitespace(text);
        Problem { line, ..Problem::new(cause) }
    })?;
    match files.get(1) {
        Some(second) => Err(Problem::at(second, "a queue file is one YAML document, and this is a second")),
        None => Ok(files.pop()),
    }
}
