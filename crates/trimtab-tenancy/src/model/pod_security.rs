//! The Pod Security labels of a subnamespace: its own, raised to those of its parent.
//!
//! An annotation records each raised label, so that its own value returns when the parent is relaxed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::facts::Meta;
use super::forest::set;
use super::{Forest, MetaKind, Node, Pairs, Settings};
use crate::api::names::annotation;

/// The level's and the version's label, for each mode.
const MODES: [[&str; 2]; 3] = [
    ["pod-security.kubernetes.io/enforce", "pod-security.kubernetes.io/enforce-version"],
    ["pod-security.kubernetes.io/audit", "pod-security.kubernetes.io/audit-version"],
    ["pod-security.kubernetes.io/warn", "pod-security.kubernetes.io/warn-version"],
];
/// From the laxest to the strictest.
const LEVELS: [&str; 3] = ["privileged", "baseline", "restricted"];
const LATEST: &str = "latest";

pub(crate) fn keys() -> impl Iterator<Item = &'static str> {
    MODES.into_iter().flatten()
}

pub(crate) fn select(labels: &Pairs) -> Pairs {
    keys().filter_map(|key| Some((key.into(), labels.get(key)?.clone()))).collect()
}

/// A position in [`LEVELS`]. Kubernetes enforces an unknown level as the strictest.
fn strictness(level: Option<&String>) -> usize {
    level.map_or(0, |level| LEVELS.iter().position(|known| known == level).unwrap_or(LEVELS.len() - 1))
}

/// The minor number of a pinned version.
fn minor(version: &str) -> Option<u32> {
    version.strip_prefix("v1.")?.parse().ok()
}

/// `own`, with each level and version that is laxer than the parent's replaced. A later version is stricter.
pub(crate) fn raise(own: &Pairs, parent: &Pairs) -> Pairs {
    let mut raised = own.clone();
    for [level, version] in MODES {
        let floor = strictness(parent.get(level));
        // Copying `privileged` would undo a stricter default of the cluster.
        if floor == 0 {
            continue;
        }
        let is_laxer = strictness(own.get(level)) < floor;
        if is_laxer {
            raised.insert(level.into(), LEVELS[floor].into());
        }
        let recency = |version: Option<&String>| version.and_then(|it| minor(it)).unwrap_or(u32::MAX);
        let (theirs, ours) = (parent.get(version), own.get(version));
        let follows = match ours {
            Some(_) => recency(ours) < recency(theirs),
            None => is_laxer || recency(theirs) == u32::MAX,
        };
        if follows {
            let valid = theirs.map(|it| if minor(it).is_some() { it.clone() } else { LATEST.into() });
            set(&mut raised, version.into(), valid);
        }
    }
    raised
}

/// One label that was raised. `None` stands for an absent label.
#[derive(Serialize, Deserialize)]
struct Raised {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    own: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    set: Option<String>,
}

/// The labels that a namespace would have if none had been raised.
pub(crate) fn own(meta: &Meta) -> Pairs {
    let mut labels = select(&meta.labels);
    let mut record: BTreeMap<String, Raised> = meta
        .annotation(annotation::POD_SECURITY)
        .and_then(|text| serde_json::from_str(text).ok())
        .unwrap_or_default();
    for key in keys() {
        // A label that has been edited since is the namespace's own.
        if let Some(raised) = record.remove(key).filter(|raised| raised.set.as_ref() == labels.get(key)) {
            set(&mut labels, key.into(), raised.own);
        }
    }
    labels
}

/// What a subnamespace should be stored with.
pub(crate) struct Policy {
    pub labels: Pairs,
    /// The value of the annotation.
    pub record: Option<String>,
}

impl Policy {
    pub fn under(settings: &Settings, mut own: Pairs, parent: &Pairs) -> Self {
        let is_managed = |key: &str| settings.manages_key(MetaKind::Label, key);
        // A parent without a level has the cluster's default, which an anchor must not be able to relax.
        for [level, version] in MODES.into_iter().filter(|[level, _]| !parent.contains_key(*level)) {
            if is_managed(level) && strictness(own.get(level)) == 0 {
                own.remove(level);
            }
            if is_managed(version) && !own.contains_key(level) {
                set(&mut own, version.into(), parent.get(version).cloned());
            }
        }
        let labels = raise(&own, parent);
        let record: BTreeMap<_, _> = keys()
            .filter(|&key| own.get(key) != labels.get(key) && !is_managed(key))
            .map(|key| (key, Raised { own: own.get(key).cloned(), set: labels.get(key).cloned() }))
            .collect();
        Self { labels, record: (!record.is_empty()).then(|| serde_json::json!(record).to_string()) }
    }

    pub fn apply_to(self, labels: &mut Pairs, annotations: &mut Pairs) {
        for key in keys() {
            set(labels, key.into(), self.labels.get(key).cloned());
        }
        set(annotations, annotation::POD_SECURITY.into(), self.record);
    }
}

impl Forest {
    /// The Pod Security labels of the first of `ancestry`, as they will be once written.
    pub fn pod_security(&self, ancestry: &[&Node]) -> Policy {
        let last = ancestry.len().saturating_sub(1);
        let top = ancestry.iter().position(|node| node.subnamespace_of().is_none()).unwrap_or(last);
        let mut policy = match ancestry.get(top).and_then(|node| Some((node, node.namespace.as_ref()?))) {
            // Its parent is missing, so it keeps what it has.
            Some((node, namespace)) if node.subnamespace_of().is_some() => Policy {
                labels: select(&namespace.metadata.labels),
                record: namespace.metadata.annotation(annotation::POD_SECURITY).map(Into::into),
            },
            _ => Policy { labels: self.own_pod_security(&ancestry[top..]), record: None },
        };
        for depth in (0..top).rev() {
            policy = Policy::under(&self.settings, self.own_pod_security(&ancestry[depth..]), &policy.labels);
        }
        policy
    }

    fn own_pod_security(&self, ancestry: &[&Node]) -> Pairs {
        let Some(node) = ancestry.first() else { return Pairs::new() };
        let mut labels = match &node.namespace {
            Some(namespace) if node.subnamespace_of().is_some() => own(&namespace.metadata),
            Some(namespace) => select(&namespace.metadata.labels),
            None => Pairs::new(),
        };
        let mut inherited = None;
        for key in keys().filter(|key| self.settings.manages_key(MetaKind::Label, key)) {
            let inherited = inherited.get_or_insert_with(|| self.inherited(ancestry));
            set(&mut labels, key.into(), inherited.labels.get(key).cloned());
        }
        labels
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From `LEVEL:VERSION`, in which either may be empty.
    fn enforce(text: &str) -> Pairs {
        let pairs = MODES[0].into_iter().zip(text.split(':')).filter(|(_, value)| !value.is_empty());
        pairs.map(|(key, value)| (key.into(), value.into())).collect()
    }

    #[test]
    fn a_level_and_its_version_are_each_at_least_the_parents() {
        let cases = [
            ("", "baseline:v1.30", "baseline:v1.30"),
            ("", "privileged", ""),
            ("privileged", "", "privileged"),
            ("privileged", "restricted", "restricted"),
            ("restricted", "baseline:v1.30", "restricted"),
            ("restricted:v1.9", "baseline:v1.30", "restricted:v1.30"),
            ("baseline:v1.31", "baseline:v1.30", "baseline:v1.31"),
            ("baseline:v1.0", "baseline", "baseline"),
            ("baseline", "baseline:latest", "baseline:latest"),
            ("", "bogus:bogus", "restricted:latest"),
        ];
        for (own, parent, expected) in cases {
            let raised = raise(&enforce(own), &enforce(parent));
            assert_eq!(raised, enforce(expected), "{own} under {parent}");
            assert_eq!(raise(&raised, &enforce(parent)), raised, "{own} under {parent}, again");
        }
    }
}
