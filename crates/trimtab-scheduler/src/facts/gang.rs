//! A gang as its annotations describe it, and the record of how far it has come.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::core::v1::{Affinity, Toleration, TopologySpreadConstraint};
use serde::Deserialize;
use serde_json::{Value, json};
use trimtab::Quantity;

use super::{Labels, PodSpec, PodStatus, Text, size};
use crate::{
    amounts::{Amount, Amounts, Resource},
    limits::{
        GANG_GROUP_NAME, GANG_GROUPS, GANG_KIBIBYTES, GANG_MEBIBYTES, GANG_MEMBERS, GANG_TERMS, SizeLimit,
    },
    names, work,
};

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

    /// Whether the pod runs no workload, and only holds room for one that does.
    pub fn only_holds_room(&self) -> bool {
        matches!(self, Self::Placeholder(_))
    }
}

/// The annotations, which are parsed only for an application's first pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GangText {
    pub groups: Text,
    pub parameters: Text,
}

#[derive(Clone, Debug)]
pub struct GangSpec {
    pub text: GangText,
    pub groups: Vec<TaskGroup>,
    pub timeout: Duration,
    /// Whether the application fails when the timeout expires.
    pub hard: bool,
    /// Whether it states a timeout or a style. If not, it waits for nodes for as long as that takes.
    pub is_impatient: bool,
}

#[derive(Clone, Debug, Deserialize)]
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
    /// The size of what each of its placeholders copies from it, as JSON.
    #[serde(skip)]
    pub bytes: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum GangError {
    /// Its pods are scheduled one by one.
    #[error("it is not scheduled as a gang: {0}")]
    Malformed(String),
    /// Its application is rejected.
    #[error("{0}")]
    TooLarge(String),
}

impl From<SizeLimit> for GangError {
    fn from(limit: SizeLimit) -> Self {
        Self::TooLarge(format!("the gang has {limit}"))
    }
}

impl TaskGroup {
    /// What one placeholder requests.
    pub fn request(&self) -> impl Iterator<Item = (Resource, Amount)> {
        let listed = self.min_resource.iter().map(|(name, quantity)| Resource::read(name, *quantity));
        listed.chain([(Resource::Pods, 1)])
    }

    pub fn is_smaller_than(&self, request: &Amounts) -> bool {
        !request.is_within(&self.request().collect())
    }

    /// Raises what its placeholders request to at least this.
    pub fn raise_to(&mut self, request: &Amounts) {
        let own: Amounts = self.request().collect();
        let more = request.iter().filter(|&(resource, amount)| amount > own.get(resource));
        self.min_resource
            .extend(more.filter_map(|(it, amount)| Some((it.name().into(), it.show(amount).parse().ok()?))));
    }

    /// All of a placeholder's spec that decides where it fits.
    pub fn pod_spec(&self) -> Value {
        let mut spec = json!({
            "schedulerName": names::SCHEDULERS[0],
            // Extended resources and huge pages must have a limit equal to their request.
            "containers": [{ "name": "pause", "resources": { "requests": self.min_resource, "limits": self.min_resource } }],
        });
        // A merge leaves out what is null.
        let constraints = json!({
            "nodeSelector": self.node_selector,
            "tolerations": self.tolerations,
            "affinity": self.affinity,
            "topologySpreadConstraints": self.topology_spread_constraints,
        });
        json_patch::merge(&mut spec, &constraints);
        spec
    }
}

/// Checks each group against a pod's size limits and all groups against a gang's, and fills in their sizes.
fn measure(groups: &mut [TaskGroup]) -> Result<(), GangError> {
    GANG_GROUPS.check(groups.len())?;
    GANG_MEMBERS.check(groups.iter().map(|it| it.min_member as usize).sum())?;
    let (mut terms, mut bytes) = (0, 0);
    for group in groups {
        GANG_GROUP_NAME.check(group.name.len())?;
        let spec = group.pod_spec();
        group.bytes = spec.to_string().len() + json!([group.labels, group.annotations]).to_string().len();
        bytes += group.bytes * group.min_member as usize;
        // If this cannot be read, neither can a placeholder be made.
        if let Ok(spec) = PodSpec::deserialize(spec) {
            size::check_spec(&spec, &Labels::default())
                .map_err(|limit| GangError::TooLarge(format!("task group {} has {limit}", group.name)))?;
            terms += spec.term_count();
        }
    }
    GANG_TERMS.check(terms)?;
    Ok(GANG_MEBIBYTES.check(bytes.div_ceil(1 << 20))?)
}

impl GangText {
    pub(super) fn read(annotations: &Labels) -> Option<Self> {
        let parameters = annotations.get(names::GANG_PARAMETERS).cloned().unwrap_or_default();
        Some(Self { groups: super::non_empty(annotations.get(names::TASK_GROUPS)?.clone())?, parameters })
    }

    /// `None` if the list is empty.
    pub fn parse(&self) -> Result<Option<GangSpec>, GangError> {
        GANG_KIBIBYTES.check(self.groups.len().div_ceil(1 << 10))?;
        work::spend(self.groups.len());
        let mut groups: Vec<TaskGroup> =
            serde_json::from_str(&self.groups).map_err(|error| GangError::Malformed(error.to_string()))?;
        measure(&mut groups)?;
        for (at, TaskGroup { name, min_resource, .. }) in groups.iter().enumerate() {
            if name.is_empty() || groups[..at].iter().any(|earlier| earlier.name == *name) {
                return Err(GangError::Malformed(format!("task group {} needs a unique name", at + 1)));
            }
            if min_resource.values().any(|amount| *amount < Quantity::ZERO) {
                return Err(GangError::Malformed(format!("task group {name} has a negative minResource")));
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
            is_impatient: seconds.is_some() || parameter("gangSchedulingStyle").is_some(),
        }))
    }
}

impl GangSpec {
    /// What all its placeholders ask for.
    pub fn total(&self) -> Amounts {
        let mut total = Amounts::default();
        for group in &self.groups {
            total +=
                &group.request().map(|(it, amount)| (it, amount * Amount::from(group.min_member))).collect();
        }
        total
    }
}

/// Stored as a condition of the gang's first pod, so that a new leader does not create its placeholders again.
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
