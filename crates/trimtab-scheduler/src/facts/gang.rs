//! A gang as its annotations describe it, and the record of how far it has come.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::core::v1::{Affinity, Toleration, TopologySpreadConstraint};
use serde::Deserialize;
use trimtab::Quantity;

use super::{Labels, PodStatus, Text};
use crate::{
    amounts::{Amount, Amounts, Resource},
    names,
};

/// The most members of one gang, over all its task groups.
const MAX_MEMBERS: u32 = 10_000;
const MAX_GROUPS: usize = 100;
const DEFAULT_TIMEOUT: Duration = Duration::from_mins(15);

/// What a pod is to a gang. The text is the name of its task group.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Alone,
    Member(Text),
    Placeholder(Text),
}

impl Role {
    pub(super) fn read(annotations: &Labels) -> Self {
        match (annotations.get(names::TASK_GROUP), annotations.given(names::PLACEHOLDER)) {
            (group, Some("true")) => Self::Placeholder(group.cloned().unwrap_or_default()),
            (Some(group), _) => Self::Member(group.clone()),
            (None, _) => Self::Alone,
        }
    }

    pub fn is_placeholder(&self) -> bool {
        matches!(self, Self::Placeholder(_))
    }
}

/// The annotations, which are parsed only for an application's first pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GangText {
    pub groups: Text,
    pub parameters: Text,
}

#[derive(Debug)]
pub struct GangSpec {
    pub text: GangText,
    pub groups: Vec<TaskGroup>,
    pub timeout: Duration,
    /// Whether the application fails when the time is out.
    pub hard: bool,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskGroup {
    pub name: Text,
    pub min_member: u32,
    pub min_resource: BTreeMap<String, Quantity>,
    pub labels: Option<BTreeMap<String, String>>,
    pub annotations: Option<BTreeMap<String, String>>,
    pub node_selector: Option<BTreeMap<String, String>>,
    pub tolerations: Option<Vec<Toleration>>,
    pub affinity: Option<Affinity>,
    pub topology_spread_constraints: Option<Vec<TopologySpreadConstraint>>,
}

impl GangText {
    pub(super) fn read(annotations: &Labels) -> Option<Self> {
        let parameters = annotations.get(names::GANG_PARAMETERS).cloned().unwrap_or_default();
        Some(Self { groups: super::non_empty(annotations.get(names::TASK_GROUPS)?.clone())?, parameters })
    }

    /// `None` if the list is empty.
    pub fn parse(&self) -> Result<Option<GangSpec>, String> {
        let groups: Vec<TaskGroup> = serde_json::from_str(&self.groups).map_err(|error| error.to_string())?;
        let members = groups.iter().fold(0, |sum: u32, group| sum.saturating_add(group.min_member));
        if members > MAX_MEMBERS || groups.len() > MAX_GROUPS {
            return Err(format!(
                "a gang has at most {MAX_MEMBERS} members, in at most {MAX_GROUPS} task groups"
            ));
        }
        for (at, TaskGroup { name, min_member, min_resource, .. }) in groups.iter().enumerate() {
            if name.is_empty() || groups[..at].iter().any(|earlier| earlier.name == *name) {
                return Err(format!("task group {} needs a name of its own", at + 1));
            }
            if *min_member == 0 || min_resource.values().any(|amount| *amount < Quantity::ZERO) {
                return Err(format!(
                    "task group {name} needs a minMember above 0, and no negative minResource"
                ));
            }
        }
        let parameter =
            |key| self.parameters.split_whitespace().find_map(|it| it.strip_prefix(key)?.strip_prefix('='));
        let seconds =
            parameter("placeholderTimeoutInSeconds").and_then(|it| it.parse().ok()).filter(|it| *it > 0);
        Ok((!groups.is_empty()).then(|| GangSpec {
            text: self.clone(),
            groups,
            timeout: seconds.map_or(DEFAULT_TIMEOUT, Duration::from_secs),
            hard: parameter("gangSchedulingStyle") == Some("Hard"),
        }))
    }
}

impl GangSpec {
    /// What all its placeholders ask for.
    pub fn total(&self) -> Amounts {
        let mut total = Amounts::default();
        for group in &self.groups {
            let members = Amount::from(group.min_member);
            let times_members = |(name, quantity): (&String, &Quantity)| {
                let resource = Resource::named(name);
                let amount = resource.amount_of(*quantity) * members;
                (resource, amount)
            };
            total +=
                &group.min_resource.iter().map(times_members).chain([(Resource::Pods, members)]).collect();
        }
        total
    }
}

/// Kept as a condition of the gang's first pod before any placeholder goes, so that a scheduler that starts
/// later does not take the missing ones for not yet made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GangStage {
    Gathered,
    TimedOut,
}

impl GangStage {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Gathered => "Gathered",
            Self::TimedOut => "TimedOut",
        }
    }

    pub(super) fn recorded(status: &PodStatus) -> Option<Self> {
        let reason = &status.condition(names::GANG_CONDITION)?.reason;
        [Self::Gathered, Self::TimedOut].into_iter().find(|stage| stage.reason() == reason)
    }
}
