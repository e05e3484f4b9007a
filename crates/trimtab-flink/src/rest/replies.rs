//! What Flink's REST interface answers, reduced to what we read.

use serde::Deserialize;

use crate::api::JobState;

/// The longest cause that is passed on.
const MAX_CAUSE: usize = 1000;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct About {
    #[serde(rename = "flink-version")]
    pub version: String,
    #[serde(rename = "flink-revision")]
    pub revision: String,
}

#[derive(Clone, Debug, Deserialize)]
pub struct JobSummary {
    #[serde(rename = "jid")]
    pub id: String,
    pub name: String,
    #[serde(rename = "state")]
    pub reported: JobState,
    #[serde(rename = "start-time")]
    pub started: i64,
    #[serde(default)]
    pub tasks: Tasks,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Tasks {
    pub total: u32,
    pub running: u32,
    pub finished: u32,
}

impl JobSummary {
    /// Flink calls a job running while its tasks still wait for their TaskManagers.
    pub fn state(&self) -> JobState {
        let waits = self.tasks.running.saturating_add(self.tasks.finished) < self.tasks.total;
        if self.reported == JobState::Running && waits { JobState::Created } else { self.reported }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Checkpoints {
    pub latest: Latest,
    pub history: Vec<Checkpoint>,
    /// Flink keeps no statistics for a batch job, or for one that failed before it was submitted.
    #[serde(skip)]
    pub is_unsupported: bool,
}

/// How a job takes checkpoints. Its code may have overridden its configuration.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct CheckpointPolicy {
    interval: i64,
    externalization: Retention,
}

#[derive(Clone, Copy, Debug, Deserialize)]
struct Retention {
    enabled: bool,
    delete_on_cancellation: bool,
}

impl CheckpointPolicy {
    pub fn is_periodic(self) -> bool {
        (1..i64::MAX).contains(&self.interval)
    }

    pub fn retains_on_cancellation(self) -> bool {
        self.externalization.enabled && !self.externalization.delete_on_cancellation
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Latest {
    pub completed: Option<Checkpoint>,
    pub savepoint: Option<Checkpoint>,
    pub restored: Option<Checkpoint>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Checkpoint {
    pub id: i64,
    pub status: String,
    pub trigger_timestamp: i64,
    pub state_size: i64,
    pub external_path: Option<String>,
}

impl Checkpoints {
    pub fn newest(&self) -> Option<&Checkpoint> {
        [&self.latest.restored, &self.latest.completed, &self.latest.savepoint]
            .into_iter()
            .flatten()
            .max_by_key(|it| it.id)
    }
}

impl Checkpoint {
    /// Flink writes `<checkpoint-not-externally-addressable>` for one that is in its memory alone.
    pub fn path(&self) -> Option<&str> {
        self.external_path.as_deref().filter(|path| !path.is_empty() && !path.starts_with('<'))
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Exception {
    pub timestamp: i64,
    pub stacktrace: String,
}

/// What became of a request for a savepoint or checkpoint.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Operation {
    /// It never arrived, or has been forgotten.
    Unknown,
    InProgress,
    Done(String),
    Failed(String),
}

impl Operation {
    /// A stop can fail after its savepoint is complete, and then says so only in its message.
    pub fn failed(trace: &str) -> Self {
        let saved = trace.split_once("StopWithSavepointStoppingException: A savepoint has been created at: ");
        let path = saved.and_then(|(_, rest)| rest.split_once(", but the corresponding job"));
        path.map_or_else(|| Self::Failed(root_cause(trace)), |(path, _)| Self::Done(path.into()))
    }
}

/// The line of a Java stack trace that says the most.
pub fn root_cause(trace: &str) -> String {
    let cause = trace.lines().rev().find_map(|line| line.strip_prefix("Caused by: "));
    let first = || trace.lines().find(|line| !line.starts_with("<Exception on server side"));
    let line = cause.or_else(first).unwrap_or_default();
    // A truncated word may be part of a credential, which redaction would then miss.
    let shortened = |(end, _)| line[..end].trim_end_matches(|it: char| !it.is_whitespace()).trim_end();
    line.char_indices().nth(MAX_CAUSE).map_or(line, shortened).to_owned()
}

/// [`root_cause`] and the frames below it, in at most this many lines but at least one.
pub fn root_cause_with_frames(trace: &str, lines: usize) -> String {
    let innermost = trace.rsplit("\nCaused by: ").next().unwrap_or_default();
    let frames = innermost.lines().filter(|line| line.starts_with("\tat ")).take(lines.saturating_sub(1));
    frames.fold(root_cause(trace), |text, frame| text + "\n" + frame)
}

/// A metric of one JobManager has a `value`. One of several tasks has the rest.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Metric {
    pub id: String,
    pub value: Number,
    pub min: Number,
    pub max: Number,
    pub avg: Number,
    pub sum: Number,
}

/// Flink writes some numbers as strings, `"NaN"` among them. What is not a finite number is `None`.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(from = "serde_json::Value")]
pub struct Number(pub Option<f64>);

impl From<serde_json::Value> for Number {
    fn from(value: serde_json::Value) -> Self {
        Self(value.as_f64().or_else(|| value.as_str()?.parse().ok()).filter(|it| it.is_finite()))
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct JobDetails {
    /// The JobManager's clock.
    pub now: i64,
    /// When the job last entered each state.
    pub timestamps: std::collections::BTreeMap<String, i64>,
    pub vertices: Vec<VertexDetails>,
    pub plan: JobPlan,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VertexDetails {
    pub id: String,
    pub slot_sharing_group_id: String,
    pub parallelism: i64,
    pub max_parallelism: i64,
    pub status: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct JobPlan {
    pub nodes: Vec<PlanNode>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PlanNode {
    pub id: String,
    pub inputs: Vec<PlanInput>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PlanInput {
    pub id: String,
    pub ship_strategy: String,
}
