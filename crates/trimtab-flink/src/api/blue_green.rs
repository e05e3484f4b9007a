//! The kind FlinkBlueGreenDeployment. Its status has only the Java operator's fields.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trimtab::util::drop_nulls;

use super::{BlueGreen, Ingress, JobStatus, Spec, Strings, spec::any_object};

/// On each of the two FlinkDeployments: `BLUE` or `GREEN`.
pub const COLOR: &str = "flink/blue-green-deployment-type";
/// On the FlinkDeployment that is being replaced, once it has been told to stop with a savepoint.
pub const HANDING_OVER: &str = "trimtab.dev/handing-over";

/// A job that is replaced by starting a second cluster beside the first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct BlueGreenSpec {
    /// The FlinkDeployment to run.
    pub template: Template,
    /// An Ingress for the web interface of whichever FlinkDeployment is active.
    pub ingress: Option<Ingress>,
    /// Keys that start with kubernetes.operator.bluegreen.
    pub configuration: Option<Strings>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Template {
    /// Accepted, and not passed on.
    #[schemars(schema_with = "any_object")]
    pub metadata: Value,
    /// The spec of a FlinkDeployment with a job.
    pub spec: Spec,
}

/// Which FlinkDeployment is active, and how far a transition has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BlueGreenStatus {
    #[schemars(with = "String", extend("enum" = Stage::ALL))]
    pub blue_green_state: Option<Stage>,
    /// The state of the active job. RECONCILING during a transition, and FAILING after one was given up.
    pub job_status: JobStatus,
    /// What is wrong, as JSON.
    pub error: Option<String>,
    /// The request for the savepoint that the new job is first started from.
    pub savepoint_trigger_id: Option<String>,
    /// The last spec that was acted on.
    pub last_reconciled_spec: Option<String>,
    /// When that spec was recorded.
    pub last_reconciled_timestamp: Option<String>,
    /// When the transition is given up.
    pub abort_timestamp: Option<String>,
    /// When the new FlinkDeployment was found ready.
    pub deployment_ready_timestamp: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Color {
    Blue,
    Green,
}

impl Color {
    pub const BOTH: [Self; 2] = [Self::Blue, Self::Green];

    pub fn other(self) -> Self {
        if self == Self::Blue { Self::Green } else { Self::Blue }
    }

    pub fn name(self) -> &'static str {
        ["blue", "green"][self as usize]
    }

    /// The name of the FlinkDeployment of this color.
    pub fn child_of(self, parent: &str) -> String {
        format!("{parent}-{}", self.name())
    }
}

/// The value of `blueGreenState`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Stage {
    #[default]
    Initializing,
    Active(Color),
    /// A savepoint of this color's job is being taken.
    Savepointing(Color),
    /// This color is being started, or changed in place.
    TransitioningTo(Color),
}

impl Stage {
    pub const ALL: [Self; 7] = [
        Self::Initializing,
        Self::Active(Color::Blue),
        Self::Active(Color::Green),
        Self::Savepointing(Color::Blue),
        Self::Savepointing(Color::Green),
        Self::TransitioningTo(Color::Blue),
        Self::TransitioningTo(Color::Green),
    ];

    /// The color that it names.
    pub fn color(self) -> Color {
        match self {
            Self::Initializing => Color::Blue,
            Self::Active(color) | Self::Savepointing(color) | Self::TransitioningTo(color) => color,
        }
    }

    /// The color that is to take over, during a transition.
    pub fn incoming(self) -> Option<Color> {
        match self {
            Self::Initializing | Self::Active(_) => None,
            Self::Savepointing(color) => Some(color.other()),
            Self::TransitioningTo(color) => Some(color),
        }
    }
}

impl From<Stage> for String {
    fn from(stage: Stage) -> Self {
        let word = match stage {
            Stage::Initializing => "INITIALIZING",
            Stage::Active(_) => "ACTIVE",
            Stage::Savepointing(_) => "SAVEPOINTING",
            Stage::TransitioningTo(_) => "TRANSITIONING_TO",
        };
        format!("{word}_{}", stage.color().name().to_uppercase())
    }
}

impl TryFrom<String> for Stage {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|it| String::from(*it) == text);
        found.ok_or_else(|| format!("{text:?} is not a state such as ACTIVE_BLUE"))
    }
}

impl BlueGreenStatus {
    pub fn stage(&self) -> Stage {
        self.blue_green_state.unwrap_or_default()
    }

    /// The recorded template, or `None` if there is none or it cannot be read.
    pub fn recorded(&self) -> Option<Spec> {
        let root: Value = serde_json::from_str(self.last_reconciled_spec.as_deref()?).ok()?;
        Spec::deserialize(root.pointer("/spec/template/spec")?).ok()
    }

    /// Whether it has an error of any kind.
    pub fn has_error(&self) -> bool {
        self.error.as_ref().is_some_and(|it| !it.is_empty())
    }

    pub fn trigger_id(&self) -> Option<&str> {
        self.savepoint_trigger_id.as_deref().filter(|it| !it.is_empty())
    }

    /// In milliseconds since the epoch.
    pub fn deadline(&self) -> Option<i64> {
        millis_of(self.abort_timestamp.as_deref())
    }

    /// In milliseconds since the epoch.
    pub fn ready_since(&self) -> Option<i64> {
        millis_of(self.deployment_ready_timestamp.as_deref())
    }
}

/// A time is cleared by writing the epoch.
fn millis_of(time: Option<&str>) -> Option<i64> {
    Some(time?.parse::<Timestamp>().ok()?.as_millisecond()).filter(|it| *it > 0)
}

impl BlueGreen {
    /// The value of `lastReconciledSpec` for the present spec.
    pub fn to_record(&self) -> String {
        let mut record = json!({"spec": self.spec});
        drop_nulls(&mut record);
        record.to_string()
    }
}
