//! How a change of an extension spreads over the members, and how far it has come.

use derive_more::Display;
use k8s_openapi::apimachinery::pkg::{
    apis::meta::v1::{LabelSelector, MicroTime},
    util::intstr::IntOrString,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How a change spreads. With no waves, one member goes first and the rest follow.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Strategy {
    /// A member is in the first wave that selects it. Those that none selects go last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub waves: Vec<Wave>,
    /// How many members of a wave may be changing at once, as a number or a percentage. Default: `25%`.
    pub max_concurrent: Option<IntOrString>,
    /// How many members may fail before the rollout halts, as a number or a percentage of all. Default: 0.
    pub max_failures: Option<IntOrString>,
    /// How long a member must stay healthy before it counts as done. Default: `20s`.
    pub min_healthy_time: Option<String>,
    /// How long a member may take to become healthy before it counts as failed. Default: `10m`.
    pub progress_deadline: Option<String>,
    /// Whether the change is held where it is.
    pub paused: Option<bool>,
    /// Set by `trimtab fleet rollout rollback`.
    pub roll_back: Option<RollBack>,
    /// Set by `trimtab fleet rollout resume --skip`.
    pub skip: Option<Skip>,
}

/// Members that get a change together.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Wave {
    /// What the status calls it.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
    /// Its members.
    pub seed_selector: LabelSelector,
    /// In place of the rollout's.
    pub max_concurrent: Option<IntOrString>,
    /// In place of the rollout's.
    pub min_healthy_time: Option<String>,
}

/// Runs an earlier revision for as long as the deployment stays as it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RollBack {
    /// The revision that is given up.
    pub from: String,
    /// The revision to run in its place.
    pub to: String,
}

/// Members that one rollout does not wait for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Skip {
    /// The revision that is being rolled out.
    pub revision: String,
    /// The names of their Seeds.
    pub members: Vec<String>,
}

impl Skip {
    /// These members, in the rollout of this revision.
    pub fn new(revision: String, members: Vec<String>) -> Self {
        Self { revision, members }
    }
}

/// The revision that one member should run. The times are by the hub's clock.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Assignment {
    /// A hash of the chart and its values.
    pub revision: String,
    /// When the member's turn came.
    pub at: MicroTime,
    /// When the hub first saw the present spell of health, during a rollout.
    pub healthy_since: Option<MicroTime>,
    /// A hash of the conditions' transition times then, so that a lapse is noticed even if the hub missed it.
    pub healthy_mark: Option<String>,
}

/// Where an extension's rollout stands.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RolloutStatus {
    /// `Progressing`, `Paused`, `Halted`, `Complete`, or `Invalid` if the deployment or the strategy has a mistake.
    pub phase: Phase,
    /// The same for a person.
    pub message: String,
    /// The generation that the hub last acted on.
    pub observed_generation: Option<i64>,
    /// The revision of the deployment as it is now.
    pub latest: Option<String>,
    /// The revision that is being rolled out. It differs from the latest after a roll back.
    pub target: Option<String>,
    /// The revision of the last rollout that completed. A new member starts with it.
    pub stable: Option<String>,
    /// The stable revision before that one.
    pub previous: Option<String>,
    /// How many members the extension is placed on.
    pub members: u32,
    /// How many of them have been given the target.
    pub updated: u32,
    /// The waves, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waves: Vec<WaveStatus>,
    /// The first 20 members on which the target has failed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failed: Vec<FailedMember>,
}

/// A rollout's state in one word.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "documented variants would become alternatives in the schema")]
#[non_exhaustive]
pub enum Phase {
    #[default]
    Progressing,
    Paused,
    Halted,
    Complete,
    Invalid,
}

/// How far one wave has come.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct WaveStatus {
    /// Its name.
    pub name: String,
    /// How many members it has.
    pub members: u32,
    /// How many have been given the target.
    pub updated: u32,
    /// How many have been healthy with it for long enough.
    pub done: u32,
    /// How many have failed with it.
    pub failed: u32,
}

/// A member on which the target has failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct FailedMember {
    /// The name of its Seed.
    pub member: String,
    /// `NotValid`, `NotInstalled`, `TurnedUnhealthy`, `DeadlineExceeded` or `Lost`.
    pub reason: FailureReason,
}

/// How the target has failed on a member.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs, reason = "documented variants would become alternatives in the schema")]
#[non_exhaustive]
pub enum FailureReason {
    #[display("cannot pull or render the chart")]
    NotValid,
    #[display("failed to install the chart")]
    NotInstalled,
    #[display("has turned unhealthy")]
    TurnedUnhealthy,
    #[display("did not become healthy within the progress deadline")]
    DeadlineExceeded,
    #[display("has stopped sending heartbeats")]
    Lost,
}

impl RolloutStatus {
    /// Whether an earlier revision runs in place of the latest.
    pub fn is_rolled_back(&self) -> bool {
        self.target != self.latest
    }

    /// What to put in the strategy to give up the target: during a rollout for the stable revision, and after one for
    /// the revision before it.
    pub fn roll_back(&self) -> Result<RollBack, &'static str> {
        if self.is_rolled_back() {
            return Err("it is already rolled back");
        }
        let earlier = if self.target == self.stable { &self.previous } else { &self.stable };
        let (from, to) = self.latest.clone().zip(earlier.clone()).ok_or("it has no earlier revision")?;
        Ok(RollBack { from, to })
    }
}
