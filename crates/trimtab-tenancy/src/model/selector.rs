//! The annotations by which a source chooses its destinations.

use kube::core::{Expression, SelectorExt};

use super::Pairs;
use crate::api::names::annotation::{ALL, NONE, SELECT, TREE_SELECT};
use crate::api::names::label;
use trimtab::names::is_dns_label;

pub(crate) const ANNOTATIONS: [&str; 4] = [SELECT, TREE_SELECT, NONE, ALL];
/// The longest selector. Each is evaluated once for every namespace below its source.
const MAX_BYTES: usize = 16 * 1024;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Selector {
    /// No annotation has an effect, so the mode decides.
    Unset,
    Nowhere,
    /// The namespaces whose labels meet all of these.
    Matching(Box<[Expression]>),
    /// It selects nothing, for this reason.
    Malformed(Box<str>),
}

impl Selector {
    pub fn of(annotations: &Pairs) -> Self {
        let mut selector = Self::Unset;
        for key in ANNOTATIONS {
            selector = match (selector, Self::parse(key, annotations.get(key).map_or("", String::as_str))) {
                (bad @ Self::Malformed(_), _) | (_, bad @ Self::Malformed(_)) => bad,
                (Self::Nowhere, _) | (_, Self::Nowhere) => Self::Nowhere,
                (Self::Unset, only) | (only, Self::Unset) => only,
                (Self::Matching(first), Self::Matching(second)) => {
                    Self::Matching([first, second].concat().into())
                }
            };
        }
        selector
    }

    /// Reads the value of one of [`ANNOTATIONS`].
    pub fn parse(key: &str, text: &str) -> Self {
        let parsed = match key {
            _ if text.len() > MAX_BYTES => Err(format!("it is longer than {MAX_BYTES} bytes")),
            _ if text.trim().is_empty() => Ok(Self::Unset),
            SELECT => requirements(text).map(Self::Matching),
            TREE_SELECT => subtrees(text).map(Self::Matching),
            _ => match text {
                "true" | "True" | "TRUE" | "t" | "T" | "1" if key == NONE => Ok(Self::Nowhere),
                "true" | "True" | "TRUE" | "t" | "T" | "1" => Ok(Self::Matching(Box::default())),
                "false" | "False" | "FALSE" | "f" | "F" | "0" => Ok(Self::Unset),
                _ => Err(format!("{text:?} is neither true nor false")),
            },
        };
        parsed.unwrap_or_else(|cause| Self::Malformed(format!("annotation {key} is invalid: {cause}").into()))
    }

    /// Whether a destination is chosen. `by_default` answers for a source that says nothing.
    pub fn selects<'a>(&self, by_default: bool, labels: impl Fn() -> &'a Pairs) -> bool {
        match self {
            Self::Unset => by_default,
            Self::Nowhere | Self::Malformed(_) => false,
            Self::Matching(all) => all.iter().all(|expression| expression.matches(labels())),
        }
    }
}

fn requirements(text: &str) -> Result<Box<[Expression]>, String> {
    let selector = text.parse::<trimtab::Selector>().map_err(|error| error.to_string())?;
    if text.contains("!=") {
        return Err("!= is not accepted; write \"key notin (value)\"".into());
    }
    Ok(selector.expressions().into())
}

fn subtrees(text: &str) -> Result<Box<[Expression]>, String> {
    let subtree = |term: &str| match term.strip_prefix('!') {
        Some(name) if is_dns_label(name) => Ok(Expression::DoesNotExist(label::tree_depth(name))),
        None if is_dns_label(term) => Ok(Expression::Exists(label::tree_depth(term))),
        _ => Err(format!("{term:?} is not a namespace's name, with or without a leading !")),
    };
    let all = text.split(',').map(str::trim).map(subtree).collect::<Result<Box<[_]>, _>>()?;
    if all.iter().filter(|term| matches!(term, Expression::Exists(_))).count() > 1 {
        return Err("at most one namespace may be named without a leading !".into());
    }
    Ok(all)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn chooses(key: &str, text: &str) -> Option<bool> {
        let labels =
            [("tier", "web"), ("a.tree.hnc.x-k8s.io/depth", "1")].map(|(k, v)| (k.into(), v.into())).into();
        let selector = Selector::of(&[(key.into(), text.into())].into());
        (!matches!(selector, Selector::Malformed(_))).then(|| selector.selects(false, || &labels))
    }

    #[test]
    fn selectors_choose_by_label_and_by_subtree() {
        let cases: [(_, &[_], _); 10] = [
            (SELECT, &["tier", " tier = web\n", "tier==web,!x", "tier in(db, web), x notin (y)"], Some(true)),
            (SELECT, &["", "tier=db", "tier=", "!tier", "tier notin (web)", "tier,x"], Some(false)),
            (
                SELECT,
                &["tier!=db", "tier,", "tier in web", "in (web)", "a b", "tier>1", "t in (a", "é"],
                None,
            ),
            (TREE_SELECT, &["a", "!b", " a , !b"], Some(true)),
            (TREE_SELECT, &["b", "!a"], Some(false)),
            (TREE_SELECT, &["a,b", "a,", "!", "A", "! a"], None),
            (ALL, &["true", "T", "1"], Some(true)),
            (ALL, &["false", "0"], Some(false)),
            (NONE, &["TRUE", "f"], Some(false)),
            (NONE, &["yes", "tRUE"], None),
        ];
        for (key, texts, expected) in cases {
            for text in texts {
                assert_eq!(chooses(key, text), expected, "{key}: {text:?}");
            }
        }
        assert_eq!(chooses(SELECT, &"x,".repeat(MAX_BYTES)), None);
    }

    #[test]
    fn none_overrides_all() {
        let both = [ALL, NONE].map(|key| (key.into(), "true".into())).into();
        assert_eq!(Selector::of(&both), Selector::Nowhere);
    }

    proptest! {
        #[test]
        fn subtrees_stand_for_a_label_selector_or_the_annotation_is_named(text in "( ?!?(a|b-1|[a-z]{60,66}|A|é|=)?,?){1,4}") {
            match Selector::parse(TREE_SELECT, &text) {
                Selector::Matching(terms) => {
                    let spelled = terms.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
                    let same = requirements(&spelled).unwrap();
                    prop_assert!(terms.iter().all(|it| same.contains(it)) && same.iter().all(|it| terms.contains(it)));
                }
                Selector::Malformed(cause) => prop_assert!(cause.contains(TREE_SELECT)),
                Selector::Unset | Selector::Nowhere => prop_assert_eq!(text.trim(), ""),
            }
        }
    }
}
