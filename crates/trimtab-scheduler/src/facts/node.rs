//! Nodes, and the small kinds beside them: namespaces, priority classes and disruption budgets.

use serde::Deserialize;

use super::{Features, Labels, Meta, Object, Selector, Text, Toleration};
use crate::{
    amounts::{Amounts, Bounds, Resource},
    limits::{NODE_TAINTS, REQUIREMENTS, RESOURCES, SizeLimit},
    names,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "Object<NodeSpec, NodeStatus>")]
pub struct NodeFacts {
    pub uid: Text,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub cordoned: bool,
    /// Whether it reports that it is not ready. That is only shown: its taints keep pods off it.
    pub is_down: bool,
    pub features: Features,
    /// In the core it includes the devices that claims can have.
    pub allocatable: Amounts,
    /// A size limit that the node exceeds. It then takes no pod, and its taints and resources are left out.
    pub oversized: Option<SizeLimit>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Taint {
    pub key: Text,
    pub value: Text,
    pub effect: Text,
}

impl Taint {
    pub fn bars(&self) -> bool {
        matches!(&*self.effect, "NoSchedule" | "NoExecute")
    }

    pub fn is_tolerated_by(&self, tolerations: &[Toleration]) -> bool {
        tolerations.iter().any(|it| it.covers(&self.key, &self.value, &self.effect))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    taints: Vec<Taint>,
    unschedulable: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeStatus {
    declared_features: Features,
    allocatable: Amounts,
    conditions: Vec<NodeCondition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeCondition {
    r#type: String,
    status: String,
}

impl From<Object<NodeSpec, NodeStatus>> for NodeFacts {
    fn from(Object { metadata, spec, status }: Object<NodeSpec, NodeStatus>) -> Self {
        let oversized =
            RESOURCES.check(status.allocatable.count()).and(NODE_TAINTS.check(spec.taints.len())).err();
        let (taints, allocatable) =
            if oversized.is_none() { (spec.taints, status.allocatable) } else { Default::default() };
        let Meta { uid, labels, .. } = metadata;
        Self {
            uid,
            labels,
            taints,
            cordoned: spec.unschedulable,
            is_down: status.conditions.iter().any(|it| it.r#type == "Ready" && it.status != "True"),
            features: status.declared_features,
            allocatable,
            oversized,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "Object")]
pub struct NamespaceFacts {
    pub labels: Labels,
    pub parent_queue: Option<Text>,
    pub terms: NamespaceTerms,
    /// Whether gangs are inferred from its workloads.
    pub wants_gangs: bool,
    /// An annotation that could not be read, and why.
    pub problem: Option<String>,
}

/// What a namespace sets for the dynamic queue of each application that arrives in it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NamespaceTerms {
    pub max: Option<Bounds>,
    pub guaranteed: Option<Bounds>,
    pub max_applications: Option<u64>,
}

impl From<Object> for NamespaceFacts {
    fn from(Object { metadata, .. }: Object) -> Self {
        let (annotations, mut problems) = (&metadata.annotations, Vec::new());
        let mut json = |key| {
            let read = serde_json::from_str::<Bounds>(annotations.given(key)?)
                .map_err(|error| format!("{key} is not a JSON map of quantities: {error}"))
                .and_then(|it| {
                    RESOURCES.check(it.0.len()).map(|()| it).map_err(|limit| format!("{key} has {limit}"))
                });
            read.map_err(|problem| problems.push(problem)).ok()
        };
        let (mut max, guaranteed) = (json(names::NAMESPACE_QUOTA), json(names::NAMESPACE_GUARANTEED));
        if annotations.given(names::NAMESPACE_QUOTA).is_none() {
            for (key, resource) in
                [(names::NAMESPACE_CPU, Resource::Cpu), (names::NAMESPACE_MEMORY, Resource::Memory)]
            {
                match annotations.given(key).map(str::parse) {
                    Some(Ok(it)) => {
                        max.get_or_insert_default().lower(resource.clone(), resource.amount_of(it));
                    }
                    Some(Err(error)) => problems.push(format!("{key}: {error}")),
                    None => {}
                }
            }
        }
        let max_applications = annotations.given(names::NAMESPACE_APPLICATIONS).and_then(|text| {
            let not_a_number =
                |_| problems.push(format!("{} is not a whole number", names::NAMESPACE_APPLICATIONS));
            text.parse().map_err(not_a_number).ok().filter(|count| *count > 0)
        });
        Self {
            parent_queue: annotations.given(names::PARENT_QUEUE).map(Text::from),
            terms: NamespaceTerms { max, guaranteed, max_applications },
            problem: problems.into_iter().next(),
            wants_gangs: super::wants_gang(&metadata.labels, annotations) == Some(true),
            labels: metadata.labels,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "Object")]
pub struct PriorityFacts {
    /// Whether its pods ask to be preempted last.
    pub spared: bool,
}

impl From<Object> for PriorityFacts {
    fn from(class: Object) -> Self {
        Self { spared: super::asks_to_be_spared(&class.metadata.annotations) == Some(true) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "Object<BudgetSpec, BudgetStatus>")]
pub struct BudgetFacts {
    pub selector: Option<Selector>,
    pub disruptions_allowed: i32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct BudgetSpec {
    selector: Option<Selector>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BudgetStatus {
    disruptions_allowed: i32,
}

impl From<Object<BudgetSpec, BudgetStatus>> for BudgetFacts {
    fn from(budget: Object<BudgetSpec, BudgetStatus>) -> Self {
        // One that is too large to evaluate covers its whole namespace, so that it protects no fewer pods.
        let within_limit =
            |it: Selector| if REQUIREMENTS.allows(it.requirements()) { it } else { Selector::default() };
        Self {
            selector: budget.spec.selector.map(within_limit),
            disruptions_allowed: budget.status.disruptions_allowed,
        }
    }
}
