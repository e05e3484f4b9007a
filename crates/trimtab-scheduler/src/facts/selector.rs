//! Labels, and the selectors over pods, namespaces and nodes.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::{Deserialize, Deserializer, Serialize};

use super::{Size, Text};
use crate::{
    limits::REQUIREMENTS,
    text_set::{TextSet, decode_entries},
    work,
};

/// Up to this many labels are searched one by one, which is quicker: most comparisons end at the length.
const FEW: usize = 32;

/// Labels or annotations, sorted by key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Labels(Box<[(Text, Text)]>);

impl Labels {
    pub fn get(&self, key: &str) -> Option<&Text> {
        work::search(self.0.len() / FEW);
        let at = if self.0.len() <= FEW {
            self.0.iter().position(|it| *it.0 == *key)
        } else {
            self.0.binary_search_by(|it| (*it.0).cmp(key)).ok()
        };
        at.map(|at| &self.0[at].1)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// The value, unless it is empty.
    pub fn given(&self, key: &str) -> Option<&str> {
        self.get(key).map(|value| &**value).filter(|value| !value.is_empty())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Text, &Text)> {
        self.0.iter().map(|(key, value)| (key, value))
    }

    /// Those whose keys pass.
    pub fn filtered(&self, passes: impl Fn(&Text) -> bool) -> Self {
        work::spend(self.0.len());
        Self(self.0.iter().filter(|(key, _)| passes(key)).cloned().collect())
    }

    pub fn are_among(&self, others: &Self) -> bool {
        self.0.iter().all(|(key, value)| others.get(key) == Some(value))
    }
}

impl From<&BTreeMap<String, String>> for Labels {
    fn from(map: &BTreeMap<String, String>) -> Self {
        Self(map.iter().map(|(key, value)| (key.as_str().into(), value.as_str().into())).collect())
    }
}

impl<'de> Deserialize<'de> for Labels {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut pairs = decode_entries(deserializer, "a map of strings", |key, value| (key, value))?;
        pairs.sort_unstable();
        Ok(Self(pairs.into()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Requirement {
    key: Text,
    operator: Operator,
    #[serde(default, skip_serializing_if = "<[Text]>::is_empty")]
    values: TextSet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
    #[serde(other)]
    Unknown,
}

impl Requirement {
    fn holds_for(&self, value: Option<&Text>) -> bool {
        let order = || Some(value?.parse::<i64>().ok()?.cmp(&self.values.first()?.parse().ok()?));
        match self.operator {
            Operator::In => value.is_some_and(|value| self.values.contains(value)),
            Operator::NotIn => value.is_none_or(|value| !self.values.contains(value)),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => order().is_some_and(std::cmp::Ordering::is_gt),
            Operator::Lt => order().is_some_and(std::cmp::Ordering::is_lt),
            Operator::Unknown => false,
        }
    }

    fn holds(&self, labels: &Labels) -> bool {
        self.holds_for(labels.get(&self.key))
    }
}

/// An empty one selects everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Selector {
    match_labels: Labels,
    match_expressions: Vec<Requirement>,
}

impl Selector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.match_labels.are_among(labels) && self.match_expressions.iter().all(|it| it.holds(labels))
    }

    /// The label keys that it selects by.
    pub fn keys(&self) -> impl Iterator<Item = &Text> {
        self.match_labels.iter().map(|(key, _)| key).chain(self.match_expressions.iter().map(|it| &it.key))
    }

    pub fn is_empty(&self) -> bool {
        self.requirements() == 0
    }

    pub fn requirements(&self) -> usize {
        self.match_labels.count() + self.match_expressions.len()
    }

    pub(super) fn size(&self) -> Size {
        let values = self.match_expressions.iter().map(|it| it.values.len()).sum();
        Size { requirements: self.requirements(), values }
    }

    pub(super) fn require(&mut self, key: &Text, value: &Text) {
        let values = [value.clone()].into_iter().collect();
        self.match_expressions.push(Requirement { key: key.clone(), operator: Operator::In, values });
    }
}

/// One of its terms must hold.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeSelector {
    node_selector_terms: Vec<NodeTerm>,
}

impl NodeSelector {
    pub fn of_node(name: &Text) -> Self {
        let values = [name.clone()].into_iter().collect();
        let match_fields = vec![Requirement { key: "metadata.name".into(), operator: Operator::In, values }];
        Self { node_selector_terms: vec![NodeTerm { match_fields, ..NodeTerm::default() }] }
    }

    /// The nodes that each of these selects, which have one term each. `None` is every node.
    pub fn all_of(selectors: &[&Self]) -> Option<Self> {
        let terms = selectors.iter().flat_map(|it| &it.node_selector_terms);
        let joined = |part: fn(&NodeTerm) -> &Vec<Requirement>| {
            terms.clone().flat_map(part).unique().cloned().collect()
        };
        let term = NodeTerm {
            match_expressions: joined(|it| &it.match_expressions),
            match_fields: joined(|it| &it.match_fields),
        };
        (term != NodeTerm::default()).then(|| Self { node_selector_terms: vec![term] })
    }

    pub fn matches(&self, name: &Text, labels: &Labels) -> bool {
        self.node_selector_terms.iter().any(|term| term.matches(name, labels))
    }

    /// As many as it takes to tell whether they are within [`REQUIREMENTS`].
    pub fn requirements(&self) -> usize {
        self.node_selector_terms.iter().take(REQUIREMENTS.most + 1).map(NodeTerm::requirements).sum()
    }

    pub(super) fn size(&self) -> Size {
        self.node_selector_terms.iter().map(NodeTerm::size).sum()
    }

    /// As Kubernetes reads a volume's, where `matchFields` always holds. `None` is every node.
    pub fn by_labels_alone(mut self) -> Option<Self> {
        for term in &mut self.node_selector_terms {
            if !std::mem::take(&mut term.match_fields).is_empty() && term.match_expressions.is_empty() {
                return None;
            }
        }
        Some(self)
    }

    /// A label that every node that it selects has, as a local volume's affinity names its host.
    pub fn only_label(&self) -> Option<(&Text, &Text)> {
        let [term] = &self.node_selector_terms[..] else { return None };
        let mut requirements = term.match_expressions.iter();
        let only = requirements.find(|it| it.operator == Operator::In && it.values.len() == 1)?;
        Some((&only.key, only.values.first()?))
    }

    /// The one node that every term names, as those of a daemon set's pod do.
    pub fn only_node(&self) -> Option<&Text> {
        let is_one_name = |it: &&Requirement| it.operator == Operator::In && it.values.len() == 1;
        let terms = self.node_selector_terms.iter();
        terms.map(|term| term.match_fields.iter().find(is_one_name)?.values.first()).all_equal_value().ok()?
    }
}

/// An empty one matches no node. The only field that the API server lets it name is `metadata.name`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeTerm {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    match_expressions: Vec<Requirement>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    match_fields: Vec<Requirement>,
}

impl NodeTerm {
    /// An empty one has to be looked at too.
    fn requirements(&self) -> usize {
        (self.match_expressions.len() + self.match_fields.len()).max(1)
    }

    pub(super) fn size(&self) -> Size {
        let values = self.match_expressions.iter().chain(&self.match_fields).map(|it| it.values.len()).sum();
        Size { requirements: self.requirements(), values }
    }

    pub fn matches(&self, name: &Text, labels: &Labels) -> bool {
        !(self.match_expressions.is_empty() && self.match_fields.is_empty())
            && self.match_expressions.iter().all(|it| it.holds(labels))
            && self.match_fields.iter().all(|it| it.holds_for(Some(name)))
    }
}
