//! The configuration files of the agent and the hub. Sections that we have no use for are ignored.

mod agent;
mod hub;

use std::time::Duration;

use serde::{Deserialize, Deserializer, de};
use serde_json::Value;
pub use trimtab::yaml::Error as Mistake;
use trimtab::yaml::{Reader, Scalars};

pub(crate) use self::agent::{SeedTemplate, Validity};
pub use self::{agent::AgentConfig, hub::HubConfig};

/// The bounds of every period. Below the first, loops would do nothing but ask the API server.
const PERIODS: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(100)..=Duration::from_hours(10 * 365 * 24);

fn reader() -> Reader {
    Reader::new().scalars(Scalars::Kubernetes).max_documents(20_000).max_values(2_000_000)
}

pub(crate) fn read<T: de::DeserializeOwned>(text: &str) -> Result<T, Mistake> {
    let mut documents = reader().all::<T>(text)?;
    let cause = match (documents.pop(), documents.len()) {
        (Some(only), 0) => return Ok(only),
        (None, _) => "it is empty".into(),
        (_, more) => format!("it has {} documents, and should have one", more + 1),
    };
    Err(Mistake::at(None, cause))
}

/// The documents of a stream of YAML or JSON. Of two equal keys the last counts, as with kubectl and helm.
pub(crate) fn documents(text: &str) -> Result<Vec<Value>, Mistake> {
    reader().last_key_wins().all(text)
}

/// The objects of a stream of YAML or JSON documents, with each `List` replaced by its items.
pub fn manifests(text: &str) -> Result<Vec<Value>, Mistake> {
    let mut objects = Vec::new();
    for mut document in documents(text)? {
        let is_list = document["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
        // A template that ranges over nothing leaves `items` null.
        let is_empty = document.is_null() || (is_list && document.get("items").is_some_and(Value::is_null));
        if is_list && let Some(items) = document.get_mut("items").and_then(Value::as_array_mut) {
            objects.append(items);
        } else if !is_empty {
            objects.push(document);
        }
    }
    Ok(objects)
}

/// Reads a section whose keys are all commented out, and which is therefore null, as if it were absent.
fn section<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(deserializer: D) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

fn expect_type(found: (&str, &str), version: &str, kind: &str) -> Result<(), Mistake> {
    let cause = format!("its apiVersion and kind must be {version} and {kind}");
    if found == (version, kind) { Ok(()) } else { Err(Mistake::at(None, cause)) }
}

/// Reads a span of time as Go writes it, such as `30s` or `1h30m`.
pub fn period(text: &str) -> Result<Duration, String> {
    trimtab::util::parse_duration(text)
        .filter(|span| PERIODS.contains(span))
        .ok_or_else(|| format!("{text:?} is not a time such as 30s or 1h30m, from 100ms to ten years"))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Period(Duration);

impl Period {
    fn or_seconds(given: Option<Self>, seconds: u64) -> Duration {
        given.map_or(Duration::from_secs(seconds), |period| period.0)
    }
}

impl<'de> Deserialize<'de> for Period {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        period(&String::deserialize(deserializer)?).map(Self).map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_with_nothing_under_its_items_holds_no_object() {
        let found = manifests("kind: List\nitems:\n---\nkind: AllowList\n").unwrap();
        assert_eq!(found, [serde_json::json!({ "kind": "AllowList" })]);
    }

    #[test]
    fn the_deepest_nesting_fits_the_stack_of_a_usual_thread() {
        let nested = |depth| manifests(&format!("{}1{}", "{a: ".repeat(depth), "}".repeat(depth)));
        assert_eq!(nested(64).unwrap().len(), 1);
        assert!(nested(65).unwrap_err().cause.contains("too complex"));
    }
}
