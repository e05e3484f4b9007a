//! Namespaces as trees: who is listed under whom, and in which order. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde::Serialize;

use crate::api::HierarchyConfiguration;

/// What is known of each namespace.
pub type Forest = BTreeMap<String, Place>;

/// A namespace's place in its tree.
#[expect(missing_docs, reason = "the names say enough")]
#[derive(Clone, Debug, Default, Serialize)]
pub struct Place {
    pub parent: Option<String>,
    pub children: BTreeSet<String>,
    pub subnamespace: bool,
    /// Whether the caller may not read it, so that nothing else here is known.
    pub forbidden: bool,
    pub conditions: Vec<Condition>,
}

impl Place {
    /// The place that a stored hierarchy describes.
    pub fn new(hierarchy: HierarchyConfiguration, subnamespace: bool) -> Self {
        Self {
            parent: Some(hierarchy.spec.parent).filter(|parent| !parent.is_empty()),
            children: hierarchy.status.children.into_iter().collect(),
            subnamespace,
            forbidden: false,
            conditions: hierarchy.status.conditions,
        }
    }

    fn is_in_cycle(&self) -> bool {
        self.conditions.iter().any(|condition| condition.reason == "InCycle")
    }
}

/// One line of a drawing.
#[derive(Debug, Serialize)]
pub struct Row {
    /// The namespace.
    pub name: String,
    /// The distance from the namespace that the drawing starts at.
    pub depth: usize,
    /// Its place.
    #[serde(flatten)]
    pub place: Place,
    /// Whether no sibling follows.
    #[serde(skip)]
    pub last: bool,
}

/// The namespaces that are drawn under no other: roots, orphans and members of cycles.
pub fn roots(forest: &Forest) -> Vec<String> {
    let drawn: BTreeSet<_> = forest.keys().flat_map(|name| children(forest, name)).collect();
    forest.keys().filter(|name| !drawn.contains(name)).cloned().collect()
}

/// Those that agree that `name` is their parent. So each is drawn under one parent, whatever statuses say.
fn children<'a>(forest: &'a Forest, name: &'a str) -> impl DoubleEndedIterator<Item = &'a String> {
    forest.get(name).into_iter().flat_map(move |parent| {
        parent.children.iter().filter(move |child| {
            forest.get(*child).is_some_and(|child| {
                child.forbidden
                    || child.parent.as_deref() == Some(name) && !(child.is_in_cycle() && parent.is_in_cycle())
            })
        })
    })
}

/// The trees from each of `roots`, depth first.
pub fn rows(forest: &Forest, roots: &[String]) -> Vec<Row> {
    let mut rows = Vec::new();
    for root in roots {
        let mut pending = vec![(root, 0, true)];
        while let Some((name, depth, last)) = pending.pop() {
            // A cycle that has no condition yet can only lead back to where we began.
            let below = children(forest, name).filter(|child| *child != root).rev();
            pending.extend(below.enumerate().map(|(from_end, child)| (child, depth + 1, from_end == 0)));
            rows.push(Row {
                name: name.clone(),
                depth,
                place: forest.get(name).cloned().unwrap_or_default(),
                last,
            });
        }
    }
    rows
}
