//! What a gang asks of the scheduler, in whichever dialect it was declared.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{GangText, Labels, Text};
use crate::{amounts::Amounts, names};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GangTerms {
    /// The fewest members with which it starts. It is at least the sum of `roles`.
    pub min: usize,
    /// The fewest members in each of these roles.
    pub roles: BTreeMap<Text, usize>,
    /// What its queues and the nodes must have free in all, if that is more than its members request.
    pub min_resources: Amounts,
    /// For all its members together.
    pub topology: Option<Arc<TopologyRequest>>,
    /// Whether not even a member above the minimum may be evicted alone.
    pub is_indivisible: bool,
    pub on_loss: OnLoss,
}

/// What it means to a running gang that it has fewer members than it started with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnLoss {
    /// It is mended, or else evicted.
    #[default]
    Mend,
    /// The same, once a replacement exists. Without one, its owner has scaled it down.
    MendIfReplaced,
    /// Nothing: its driver adds and removes members as it likes.
    Tolerate,
}

impl GangTerms {
    pub fn of_size(min: usize) -> Self {
        Self { min, ..Self::default() }
    }

    pub fn of_roles(roles: impl IntoIterator<Item = (Text, usize)>) -> Self {
        let roles: BTreeMap<_, _> = roles.into_iter().filter(|(_, min)| *min > 0).collect();
        Self { min: roles.values().fold(0, |sum, it| it.saturating_add(sum)), roles, ..Self::default() }
    }
}

/// The domain that some pods of a gang are to share. Levels are node labels.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct TopologyRequest {
    pub required: Option<Text>,
    pub preferred: Option<Text>,
    /// The Topology object that lists the levels. Without one, it is the first that lists the level.
    pub object: Option<Text>,
    /// Pods that ask the same share a domain only if this is the same too.
    pub set: Text,
}

impl TopologyRequest {
    /// `None` if no level is named.
    pub fn new(required: Option<&str>, preferred: Option<&str>, object: Option<&str>) -> Option<Self> {
        let [required, preferred, object] =
            [required, preferred, object].map(|it| it.filter(|it| !it.is_empty()).map(Text::from));
        (required.is_some() || preferred.is_some()).then(|| Self {
            required,
            preferred,
            object,
            set: Text::default(),
        })
    }

    /// From KAI's annotations, which are about a whole workload.
    pub fn of_workload(annotations: &Labels) -> Option<Self> {
        let [required, preferred, object] = names::KAI_TOPOLOGY.map(|key| annotations.given(key));
        Self::new(required, preferred, object)
    }

    /// From Kueue's annotations, which are about the pods of one `role`.
    pub fn of_role(annotations: &Labels, role: &str) -> Option<Self> {
        let [required, preferred, set] = names::KUEUE_TOPOLOGY.map(|key| annotations.given(key));
        Some(Self { set: set.unwrap_or(role).into(), ..Self::new(required, preferred, None)? })
    }
}

/// The kinds of object that declare a gang, or from which one is inferred.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, derive_more::Display)]
pub enum GangSource {
    #[display("podgroup.scheduling.k8s.io")]
    Native,
    #[display("podgroup.scheduling.x-k8s.io")]
    Coscheduling,
    #[display("podgroup.scheduling.volcano.sh")]
    Volcano,
    #[display("podgroup.scheduling.run.ai")]
    Kai,
    #[display("job")]
    Job,
    #[display("jobset")]
    JobSet,
    #[display("leaderworkerset")]
    LeaderWorkerSet,
    #[display("raycluster")]
    RayCluster,
    #[display("sparkapplication")]
    SparkApplication,
}

impl GangSource {
    pub fn is_pod_group(self) -> bool {
        matches!(self, Self::Native | Self::Coscheduling | Self::Volcano | Self::Kai)
    }
}

/// What a PodGroup or a workload says about the gang of its pods.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GangObject {
    pub uid: Text,
    pub terms: Arc<GangTerms>,
    /// The roles that start only after others have run, so that each is a gang of its own, with its size.
    pub later_roles: BTreeMap<Text, usize>,
    /// What its pods will be like, if some are made only once others run.
    pub task_groups: Option<GangText>,
    pub queue: Option<Text>,
    /// Of a workload: whether it asks to be a gang, if it says.
    pub wants_gang: Option<bool>,
    /// The longest that any of its pods runs.
    pub runtime: Option<Duration>,
    /// A demand that the scheduler cannot meet, so that its pods wait.
    pub unsupported: Option<Text>,
    /// A preference that the scheduler does not follow, of which its pods are warned.
    pub unfollowed: Option<Text>,
}

/// What an object's label or annotation `trimtab.dev/gang` says.
pub fn wants_gang(labels: &Labels, annotations: &Labels) -> Option<bool> {
    let text = annotations.given(names::GANG).or_else(|| labels.given(names::GANG))?;
    Some(text.trim().eq_ignore_ascii_case("true"))
}
