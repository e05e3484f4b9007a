//! Label and field selectors: parsed from text, sent to the server, and evaluated on wire bytes.

use std::{borrow::Cow, collections::BTreeMap, fmt, str::FromStr};

use itertools::Itertools;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Expression;

use crate::{
    ConfigError,
    names::{is_label_key, is_label_value},
};

/// The longest selector that is parsed, in bytes.
const MAX_LENGTH: usize = 16 * 1024;

/// A label selector. The default selects everything.
///
/// ```
/// let selector: trimtab::Selector = "tier in (web, api), !canary".parse()?;
/// assert!(selector.matches(&[("tier".into(), "web".into())].into()));
/// # Ok::<(), trimtab::ConfigError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, derive_more::Display)]
#[display("{}", _0.iter().join(","))]
pub struct Selector(Vec<Expression>);

impl Selector {
    /// Whether an object with these labels is selected.
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.matches_by(|key| labels.get(key).map(Cow::from))
    }

    /// Its terms, all of which must hold.
    pub fn expressions(&self) -> &[Expression] {
        &self.0
    }

    pub(crate) fn matches_by<'a>(&self, label: impl Fn(&str) -> Option<Cow<'a, str>>) -> bool {
        self.0.iter().all(|term| match term {
            Expression::In(key, values) => label(key).is_some_and(|value| values.contains(&*value)),
            Expression::NotIn(key, values) => label(key).is_none_or(|value| !values.contains(&*value)),
            Expression::Equal(key, wanted) => label(key).as_deref() == Some(wanted),
            Expression::NotEqual(key, unwanted) => label(key).as_deref() != Some(unwanted),
            Expression::Exists(key) => label(key).is_some(),
            Expression::DoesNotExist(key) => label(key).is_none(),
        })
    }

    /// Validates each term against injection, and sorts them so that equivalent selectors share a watch.
    fn from_terms(mut terms: Vec<Expression>) -> Result<Self, String> {
        for term in &terms {
            let (key, values): (_, Vec<_>) = match term {
                Expression::In(key, values) | Expression::NotIn(key, values) => {
                    (key, values.iter().collect())
                }
                Expression::Equal(key, value) | Expression::NotEqual(key, value) => (key, vec![value]),
                Expression::Exists(key) | Expression::DoesNotExist(key) => (key, vec![]),
            };
            if !is_label_key(key) {
                return Err(format!("{key:?} is not a label key"));
            }
            if let Some(value) = values.iter().find(|value| !is_label_value(value)) {
                return Err(format!("{value:?} is not a label value"));
            }
        }
        terms.sort_by_cached_key(Expression::to_string);
        terms.dedup();
        Ok(Self(terms))
    }
}

fn parse_term(term: &str) -> Result<Expression, String> {
    let owned = |text: &str| text.trim().to_owned();
    if let Some((head, list)) = term.split_once('(') {
        let list = list.strip_suffix(')').ok_or_else(|| format!("{term:?} lacks its closing bracket"))?;
        let values = list.split(',').map(owned).collect();
        return match head.split_whitespace().collect::<Vec<_>>()[..] {
            [key, "in"] => Ok(Expression::In(owned(key), values)),
            [key, "notin"] => Ok(Expression::NotIn(owned(key), values)),
            _ => Err(format!("expected `KEY in (...)` or `KEY notin (...)`, found {term:?}")),
        };
    }
    Ok(if let Some((key, value)) = term.split_once("!=") {
        Expression::NotEqual(owned(key), owned(value))
    } else if let Some((key, value)) = term.split_once("==").or_else(|| term.split_once('=')) {
        Expression::Equal(owned(key), owned(value))
    } else if let Some(key) = term.strip_prefix('!') {
        Expression::DoesNotExist(owned(key))
    } else {
        Expression::Exists(owned(term))
    })
}

impl FromStr for Selector {
    type Err = ConfigError;

    /// Reads `kubectl`'s syntax, of at most 16 KiB, but for the `<` and `>` operators.
    fn from_str(text: &str) -> Result<Self, ConfigError> {
        let invalid = |problem: String| ConfigError::new("label selector", problem);
        if text.len() > MAX_LENGTH {
            return Err(invalid(format!("it is longer than {MAX_LENGTH} bytes")));
        }
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_list = false;
        let terms = text.split(|c| {
            in_list = (in_list || c == '(') && c != ')';
            c == ',' && !in_list
        });
        let terms: Result<_, _> = terms.map(|term| parse_term(term.trim())).collect();
        terms.and_then(Self::from_terms).map_err(invalid)
    }
}

impl TryFrom<LabelSelector> for Selector {
    type Error = ConfigError;

    fn try_from(selector: LabelSelector) -> Result<Self, ConfigError> {
        kube::core::Selector::try_from(selector)
            .map_err(|error| error.0)
            .and_then(|selector| Self::from_terms(selector.into_iter().collect()))
            .map_err(|problem| ConfigError::new("label selector", problem))
    }
}

/// A field selector, as the wanted value and polarity of each path.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct FieldSelector(std::collections::BTreeSet<(String, bool, String)>);

impl FieldSelector {
    pub(crate) fn require(&mut self, path: &str, equal: bool, value: &str) {
        self.0.insert((path.to_owned(), equal, value.to_owned()));
    }

    /// The one name that it selects, if it does.
    pub(crate) fn name(&self) -> Option<&str> {
        self.0.iter().find(|(path, equal, _)| path == "metadata.name" && *equal).map(|(.., name)| &**name)
    }

    pub(crate) fn matches_by<'a>(&self, field: impl Fn(&str) -> Option<Cow<'a, str>>) -> bool {
        self.0.iter().all(|(path, equal, value)| {
            // The server spells an omitted field as its type's zero.
            let same = field(path).map_or(matches!(&**value, "" | "false" | "0"), |found| found == **value);
            same == *equal
        })
    }
}

impl fmt::Display for FieldSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let escape = |text: &str| text.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        let mut terms = self.0.iter().map(|(path, equal, value)| {
            format!("{}{}{}", escape(path), if *equal { "=" } else { "!=" }, escape(value))
        });
        f.pad(&terms.join(","))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_operator_selects_as_kubernetes_does() {
        let labels = [("a".into(), "1".into()), ("x.io/e".into(), String::new())].into();
        let selects = |text: &str| text.parse::<Selector>().unwrap().matches(&labels);
        for text in ["", "a", "a=1", "a == 1", "b!=1", "a in(1, 2),!b", "b notin (1)", "x.io/e="] {
            assert!(selects(text), "{text}");
        }
        for text in ["b", "!a", "a=2", "a!=1", "b in (1)", "a notin (2,1)", "a,b", "b="] {
            assert!(!selects(text), "{text}");
        }
    }

    #[test]
    fn a_malformed_selector_is_refused_with_its_cause() {
        let problem = |text: &str| text.parse::<Selector>().unwrap_err().to_string();
        assert_eq!(problem("a=b c"), r#"invalid label selector: "b c" is not a label value"#);
        assert_eq!(problem("a,"), r#"invalid label selector: "" is not a label key"#);
        assert_eq!(problem("a in (b"), r#"invalid label selector: "a in (b" lacks its closing bracket"#);
        assert!(problem(&"a,".repeat(9000)).contains("longer than"));
    }

    #[test]
    fn a_field_value_cannot_add_a_term() {
        let mut fields = FieldSelector::default();
        fields.require("metadata.name", true, "a,b=c");
        assert_eq!(fields.to_string(), r"metadata.name=a\,b\=c");
    }

    proptest! {
        #[test]
        fn what_parses_prints_as_the_same_selector(text in "( ?(a|b/c|in|notin|[!=,()]|é)){0,8}") {
            if let Ok(selector) = text.parse::<Selector>() {
                prop_assert_eq!(selector.to_string().parse::<Selector>().unwrap(), selector);
            }
        }
    }
}
