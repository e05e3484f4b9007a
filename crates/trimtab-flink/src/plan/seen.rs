//! The planner's inputs: the cluster's objects, Flink's REST responses, and in-memory state.

use crate::{
    api::{Snapshot, Strings, Workload},
    rest::{About, CheckpointPolicy, Checkpoints, Exception, JobSummary, Operation},
};

/// Times are milliseconds since the epoch.
#[derive(Clone, Debug, Default)]
pub struct Observed {
    pub now: i64,
    /// The source of new ids.
    pub random: u128,
    /// The JobManager's Deployment.
    pub manager: Option<Pods>,
    /// The JobManager's Deployment of a session job's cluster, while the job is being deleted.
    pub host: Option<Pods>,
    /// Whether a standalone cluster's TaskManagers have a Deployment.
    pub has_task_managers: bool,
    /// That Deployment, while it is paused.
    pub paused_task_managers: Option<Child>,
    /// `None` if Flink was not asked, or did not answer.
    pub responses: Option<Responses>,
    /// Present once everything here has been read from the API server, and not from a cache.
    pub live: Option<LiveObjects>,
    /// The job's snapshots, or `None` if the kind is not served.
    pub snapshots: Option<Vec<Snapshot>>,
    /// The FlinkSessionJobs that name this cluster.
    pub session_jobs: Vec<String>,
    /// The ids of their jobs, while the cluster is being deleted. For a session job with no record, those on its cluster.
    pub session_job_ids: Vec<String>,
    /// What the step before this one did.
    pub done: Option<Done>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Done {
    Launched,
    Cancelled,
    Rescaled,
    NotRescaled,
}

#[derive(Clone, Debug, Default)]
pub struct Pods {
    pub child: Child,
    /// From its annotation. One without was not made by an operator.
    pub generation: Option<i64>,
    pub created: i64,
    pub replicas: i64,
    pub is_available: bool,
    pub was_available: bool,
    /// The most restarts of any of its containers.
    pub restarts: u32,
    /// Why its pods cannot run.
    pub problem: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Responses {
    pub jobs: Vec<JobSummary>,
    pub about: Option<About>,
    pub task_managers: Option<u32>,
    /// These and the rest are of the resource's own job.
    pub checkpoints: Option<Checkpoints>,
    /// Requested only with live reads, or for the health check.
    pub policy: Option<CheckpointPolicy>,
    /// The stack trace of its failure.
    pub failure: Option<String>,
    pub exceptions: Vec<Exception>,
    /// Its restarts and completed checkpoints so far.
    pub counts: Option<(u64, u64)>,
    /// The requests whose ids are in the status.
    pub savepoint: Option<Operation>,
    pub checkpoint: Option<Operation>,
}

#[derive(Clone, Debug, Default)]
pub struct LiveObjects {
    pub task_managers: Option<Pods>,
    pub manager_pods: usize,
    pub pods: usize,
    /// Services and ConfigMaps that were made with the JobManager's Deployment.
    pub children: Vec<Child>,
    /// For a session job, only the keys of its graph, and only if it takes no checkpoints.
    pub ha: Vec<HaMap>,
    pub conf_file: Option<ConfFile>,
}

/// The configuration that the cluster's next JobManager would read. It may hold credentials.
#[derive(Clone, derive_more::Debug, PartialEq, Eq)]
#[debug("{}/{name}", map.name)]
pub struct ConfFile {
    pub map: Child,
    pub name: &'static str,
    pub text: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Child {
    pub kind: ChildKind,
    pub name: String,
    pub uid: String,
    pub is_deleting: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ChildKind {
    #[default]
    Deployment,
    Service,
    ConfigMap,
}

#[derive(Clone, Debug)]
pub struct HaMap {
    pub map: Child,
    pub keys: Vec<String>,
}

impl Observed {
    /// The resource's own job, if Flink has listed it.
    pub fn job(&self, object: &Workload) -> Option<&JobSummary> {
        super::own_job(object, &self.responses.as_ref()?.jobs)
    }
}

impl Pods {
    /// Whether a Service leads to one of them.
    pub fn is_up(&self) -> bool {
        self.is_available && self.replicas > 0 && !self.child.is_deleting
    }
}

impl LiveObjects {
    fn job_maps(&self) -> impl Iterator<Item = &HaMap> {
        let belongs_to_job = |name: &str| {
            let id = name.strip_suffix("-config-map").and_then(|it| it.rsplit('-').next());
            id.is_some_and(crate::rest::is_id) || name.ends_with("-jobmanager-leader")
        };
        self.ha.iter().filter(move |it| !it.map.is_deleting && belongs_to_job(&it.map.name))
    }

    /// The cluster's own ConfigMap holds no state, so it does not count.
    pub fn has_ha_data(&self) -> bool {
        self.job_maps().next().is_some()
    }

    pub fn has_ha_checkpoint(&self) -> bool {
        self.job_maps().flat_map(|it| &it.keys).any(|key| key.starts_with("checkpointID-"))
    }
}

/// In-memory state that is safe to lose on a restart.
#[derive(Clone, Debug, Default)]
pub struct Memory {
    /// Since when a JobManager that is not ready yet has answered.
    pub answering_since: Option<i64>,
    /// When the job was first seen to have ended.
    pub ended_since: Option<i64>,
    /// The time of the newest exception that was reported.
    pub last_exception: Option<i64>,
    /// Whether the cluster is known to survive a failover, or to be sealed.
    pub is_protected: bool,
    /// The parallelism overrides that the job has been given since its start.
    pub repeated_overrides: Strings,
    pub health: Option<super::health::Health>,
}
