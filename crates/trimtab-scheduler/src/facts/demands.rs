//! An unbound pod's scheduling constraints and preferences: on nodes, and on other pods.

use serde::{Deserialize, Serialize};

use super::{
    Borrowing, DeviceNeed, Features, Labels, Lifetime, NodeFacts, NodeSelector, NodeTerm, Object, PodSpec,
    PodView, Role, Selector, Size, Taint, Text,
};
use crate::{text_set::TextSet, work};

const CORDON: &str = "node.kubernetes.io/unschedulable";
/// What one untolerated `PreferNoSchedule` taint weighs: as much as the strongest preference.
const TAINT_WEIGHT: i64 = 100;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Demands {
    pub reach: Reach,
    /// Each counts the pods that match all of the pod's required terms, by one of their topology keys.
    pub affinity: Vec<Term>,
    pub spread: Vec<Spread>,
    pub soft_spread: Vec<Term>,
    /// Negative weights repel.
    pub preferences: Vec<(Term, i64)>,
    /// The core fills this in from its claims.
    pub devices: Vec<DeviceNeed>,
    pub features: Features,
    pub priority: i32,
    pub may_preempt: bool,
    pub role: Role,
    pub borrowing: Option<Borrowing>,
    pub lifetime: Lifetime,
}

/// The demands that depend on nothing but the node's own object.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Reach {
    node_selector: Labels,
    required: Option<NodeSelector>,
    preferred: Vec<PreferredNodes>,
    tolerations: Vec<Toleration>,
}

impl Reach {
    pub fn only_node(&self) -> Option<&Text> {
        self.required.as_ref()?.only_node()
    }

    pub fn selects(&self, name: &Text, node: &NodeFacts) -> bool {
        self.node_selector.are_among(&node.labels)
            && self.required.as_ref().is_none_or(|it| it.matches(name, &node.labels))
    }

    pub fn is_cordoned_off(&self, node: &NodeFacts) -> bool {
        node.cordoned && !self.tolerations.iter().any(|it| it.covers(CORDON, "", "NoSchedule"))
    }

    pub fn barring_taint<'a>(&'a self, node: &'a NodeFacts) -> Option<&'a Taint> {
        self.untolerated(node).find(|taint| taint.bars())
    }

    /// The node's score from preferred node affinity and `PreferNoSchedule` taints. Higher is better.
    pub fn liking(&self, name: &Text, node: &NodeFacts) -> i64 {
        let liked = self.preferred.iter().filter(|it| it.preference.matches(name, &node.labels));
        let avoided = self.untolerated(node).filter(|taint| &*taint.effect == "PreferNoSchedule");
        liked.map(|it| i64::from(it.weight)).chain(avoided.map(|_| -TAINT_WEIGHT)).sum()
    }

    fn untolerated<'a>(&'a self, node: &'a NodeFacts) -> impl Iterator<Item = &'a Taint> {
        node.taints.iter().filter(|taint| !taint.is_tolerated_by(&self.tolerations))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(default)]
pub struct Toleration {
    #[serde(skip_serializing_if = "str::is_empty")]
    key: Text,
    #[serde(skip_serializing_if = "str::is_empty")]
    operator: Text,
    #[serde(skip_serializing_if = "str::is_empty")]
    value: Text,
    #[serde(skip_serializing_if = "str::is_empty")]
    effect: Text,
    #[serde(rename = "tolerationSeconds", skip_serializing_if = "Option::is_none")]
    seconds: Option<i64>,
}

impl Toleration {
    pub(super) fn covers(&self, key: &str, value: &str, effect: &str) -> bool {
        work::spend(1);
        (self.effect.is_empty() || *self.effect == *effect)
            && (self.key.is_empty() || *self.key == *key)
            && match &*self.operator {
                "" | "Equal" => *self.value == *value,
                operator => operator == "Exists",
            }
    }
}

/// A set of pods, counted in each domain of one topology key.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Term {
    /// A pod must be in every one.
    pub pods: Vec<PodSet>,
    pub key: Text,
    /// Only for a spread, which leaves out terminating pods too.
    pub nodes: Option<NodeSet>,
}

impl Term {
    /// The keys of the pod labels that it selects by.
    pub fn label_keys(&self) -> impl Iterator<Item = &Text> {
        self.pods.iter().flat_map(|it| &it.selector).flat_map(Selector::keys)
    }

    pub fn size(&self) -> Size {
        self.pods
            .iter()
            .map(|it| selection_size(it.selector.as_ref(), &it.namespaces, it.namespace_selector.as_ref()))
            .sum()
    }
}

fn selection_size(pods: Option<&Selector>, named: &TextSet, namespaces: Option<&Selector>) -> Size {
    pods.into_iter().chain(namespaces).map(Selector::size).sum::<Size>().plus(Size::of_values(named.len()))
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodSet {
    /// `None` selects no pod.
    selector: Option<Selector>,
    pub namespaces: TextSet,
    pub namespace_selector: Option<Selector>,
}

impl PodSet {
    pub fn contains(&self, labels: &Labels, namespace: &Text, namespace_labels: &Labels) -> bool {
        (self.namespaces.contains(namespace)
            || self.namespace_selector.as_ref().is_some_and(|it| it.matches(namespace_labels)))
            && self.selector.as_ref().is_some_and(|it| it.matches(labels))
    }
}

/// The nodes that a spread is measured over.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NodeSet {
    /// The keys of all the pod's spreads of this kind, hard or soft.
    keys: Vec<Text>,
    reach: Reach,
    honours_affinity: bool,
    honours_taints: bool,
}

impl NodeSet {
    pub fn contains(&self, name: &Text, node: &NodeFacts) -> bool {
        self.keys.iter().all(|key| node.labels.get(key).is_some())
            && (!self.honours_affinity || self.reach.selects(name, node))
            && (!self.honours_taints || self.reach.barring_taint(node).is_none())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Spread {
    pub term: Term,
    pub max_skew: u32,
    pub min_domains: u32,
    /// Whether the pod is among those that it counts.
    pub counts_itself: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct SpreadConstraint {
    max_skew: u32,
    min_domains: Option<u32>,
    topology_key: Text,
    when_unsatisfiable: Text,
    label_selector: Option<Selector>,
    match_label_keys: Vec<Text>,
    node_affinity_policy: Text,
    node_taints_policy: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Affinity {
    #[serde(rename = "nodeAffinity")]
    nodes: Rules<Option<NodeSelector>, PreferredNodes>,
    #[serde(rename = "podAffinity")]
    near: Rules<Vec<PodTerm>, PreferredPods>,
    #[serde(rename = "podAntiAffinity")]
    apart: Rules<Vec<PodTerm>, PreferredPods>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Rules<Required: Default, Preferred: Default> {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Required,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    preferred: Vec<Preferred>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
struct PreferredNodes {
    weight: i32,
    preference: NodeTerm,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PreferredPods {
    weight: i32,
    pod_affinity_term: PodTerm,
}

/// The API server has already folded `matchLabelKeys` and `mismatchLabelKeys` into the selector.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodTerm {
    label_selector: Option<Selector>,
    namespaces: TextSet,
    namespace_selector: Option<Selector>,
    topology_key: Text,
}

impl PodTerm {
    /// With no namespace named, the pod's own is.
    fn size(&self) -> Size {
        let size =
            selection_size(self.label_selector.as_ref(), &self.namespaces, self.namespace_selector.as_ref());
        size.plus(Size::of_values(self.namespaces.is_empty().into()))
    }

    fn pods(&self, own_namespace: &Text) -> PodSet {
        let names_none = self.namespaces.is_empty() && self.namespace_selector.is_none();
        PodSet {
            selector: self.label_selector.clone(),
            namespaces: if names_none {
                TextSet::from_iter([own_namespace.clone()])
            } else {
                self.namespaces.clone()
            },
            namespace_selector: self.namespace_selector.clone(),
        }
    }

    fn term(&self, own_namespace: &Text) -> Term {
        Term { pods: vec![self.pods(own_namespace)], key: self.topology_key.clone(), nodes: None }
    }
}

impl Affinity {
    pub fn only_node(&self) -> Option<&Text> {
        self.nodes.required.as_ref()?.only_node()
    }

    pub fn anti_affinity(&self, namespace: &Text) -> Vec<Term> {
        self.apart.required.iter().map(|it| it.term(namespace)).collect()
    }
}

impl PodSpec {
    pub(super) fn term_count(&self) -> usize {
        let [near, apart] =
            [&self.affinity.near, &self.affinity.apart].map(|it| it.required.len() + it.preferred.len());
        near + apart + self.topology_spread_constraints.len()
    }

    /// All its selectors and tolerations, each as often as its [`Demands`] would hold it.
    pub(super) fn selector_size(&self) -> Size {
        let (Affinity { nodes, near, apart }, spreads) = (&self.affinity, &self.topology_spread_constraints);
        let required: Size = nodes.required.iter().map(NodeSelector::size).sum();
        let preferred: Size = nodes.preferred.iter().map(|it| it.preference.size()).sum();
        let plain = Size::of_requirements(self.node_selector.count() + self.tolerations.len());
        let of_spread = |it: &SpreadConstraint| {
            let selector = it.label_selector.as_ref().map(Selector::size).unwrap_or_default();
            selector.plus(Size::of_requirements(it.match_label_keys.len() + spreads.len()))
        };
        let soft_terms = near.preferred.iter().chain(&apart.preferred).map(|it| &it.pod_affinity_term);
        [
            required.plus(preferred).plus(plain).times(1 + spreads.len()),
            spreads.iter().map(of_spread).sum(),
            near.required.iter().map(PodTerm::size).sum::<Size>().times(near.required.len()),
            apart.required.iter().chain(soft_terms).map(PodTerm::size).sum(),
        ]
        .into_iter()
        .sum()
    }
}

impl Demands {
    pub fn terms(&self) -> impl Iterator<Item = &Term> {
        let weighted = self.preferences.iter().map(|(term, _)| term);
        self.affinity
            .iter()
            .chain(self.spread.iter().map(|it| &it.term))
            .chain(&self.soft_spread)
            .chain(weighted)
    }

    pub(super) fn read(pod: &PodView) -> Self {
        let Object { metadata, spec, .. } = pod;
        let (namespace, Affinity { nodes, near, apart }) = (&metadata.namespace, &spec.affinity);
        let reach = Reach {
            node_selector: spec.node_selector.clone(),
            required: nodes.required.clone(),
            preferred: nodes.preferred.clone(),
            tolerations: spec.tolerations.clone(),
        };
        let all_near: Vec<_> = near.required.iter().map(|it| it.pods(namespace)).collect();
        let by_key =
            |it: &PodTerm| Term { pods: all_near.clone(), key: it.topology_key.clone(), nodes: None };
        let weighted = |sign| {
            move |it: &PreferredPods| (it.pod_affinity_term.term(namespace), sign * i64::from(it.weight))
        };
        let attracting = near.preferred.iter().map(weighted(1));
        let role = Role::read(&metadata.annotations);
        let spreads = |kind| spreads(pod, &reach, kind);
        Self {
            affinity: near.required.iter().map(by_key).collect(),
            spread: spreads("DoNotSchedule"),
            soft_spread: spreads("ScheduleAnyway").into_iter().map(|it| it.term).collect(),
            preferences: attracting.chain(apart.preferred.iter().map(weighted(-1))).collect(),
            devices: Vec::new(),
            features: Features::used_by(spec),
            priority: spec.priority,
            may_preempt: &*spec.preemption_policy != "Never",
            borrowing: Borrowing::read(pod).filter(|_| role == Role::Alone),
            lifetime: Lifetime::read(pod),
            role,
            reach,
        }
    }
}

fn spreads(pod: &PodView, reach: &Reach, kind: &str) -> Vec<Spread> {
    let labels = &pod.metadata.labels;
    let listed = || pod.spec.topology_spread_constraints.iter().filter(|it| *it.when_unsatisfiable == *kind);
    let read = |constraint: &SpreadConstraint| {
        let mut selector = constraint.label_selector.clone();
        for key in &constraint.match_label_keys {
            if let (Some(selector), Some(value)) = (&mut selector, labels.get(key)) {
                selector.require(key, value);
            }
        }
        let counts_itself = selector.as_ref().is_some_and(|it| it.matches(labels));
        let pods = PodSet {
            // Unlike elsewhere, kube-scheduler counts no pod for an empty selector.
            selector: selector.filter(|it| !it.is_empty()),
            namespaces: TextSet::from_iter([pod.metadata.namespace.clone()]),
            namespace_selector: None,
        };
        let nodes = NodeSet {
            keys: listed().map(|it| it.topology_key.clone()).collect(),
            reach: reach.clone(),
            honours_affinity: &*constraint.node_affinity_policy != "Ignore",
            honours_taints: &*constraint.node_taints_policy == "Honor",
        };
        Spread {
            term: Term { pods: vec![pods], key: constraint.topology_key.clone(), nodes: Some(nodes) },
            max_skew: constraint.max_skew,
            min_domains: constraint.min_domains.unwrap_or(1),
            counts_itself,
        }
    };
    listed().map(read).collect()
}
