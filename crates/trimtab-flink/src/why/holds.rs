//! What blocks a Flink snapshot, job or cluster, down to its pods and the limits on them.

use itertools::Itertools;
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Pod, ResourceQuota},
};
use kube::ResourceExt;
use trimtab_api::{
    exceeded::Exceeded,
    hnc::HierarchicalResourceQuota,
    limit::{Quota, is_derived},
};
use trimtab_console::why::{Finding, Hold, Target, created, pod};

use super::{BLUE_GREEN, DEPLOYMENT, SESSION_JOB, SNAPSHOT};
use crate::api::{self, Problem, Stage, view};

pub type Object = api::Object<view::Spec, view::Status>;

/// What is known of the last object in a chain.
#[derive(Default)]
pub struct Facts {
    /// What it waits for, if that does not exist.
    pub missing: Option<Target>,
    pub deployments: Vec<Deployment>,
    pub pods: Vec<Pod>,
    pub quotas: Vec<ResourceQuota>,
    pub hierarchical: Vec<HierarchicalResourceQuota>,
}

impl Object {
    fn job_state(&self) -> Option<&str> {
        self.status.job.as_ref()?.state.as_deref()
    }

    /// `None` for a session cluster or a snapshot.
    fn wanted(&self) -> Option<&str> {
        self.spec.inner().job.as_ref().map(|it| it.state.as_deref().unwrap_or("running"))
    }

    /// A blue/green deployment's.
    fn stage(&self) -> Option<Stage> {
        self.status.blue_green_state.clone()?.try_into().ok()
    }

    /// The FlinkDeployment that a transition replaces.
    pub fn outgoing(&self, own: &Target) -> Option<Target> {
        Some(Target::new(
            DEPLOYMENT,
            own.key.namespace()?,
            &self.stage()?.incoming()?.other().child_of(self.name()),
        ))
    }

    /// Whether it has reached its desired state.
    fn is_settled(&self) -> bool {
        if let Some(stage) = self.stage() {
            let is_as_wanted = match self.wanted() {
                Some("suspended") => self.job_state() == Some("SUSPENDED"),
                _ => matches!(self.job_state(), Some("RUNNING" | "FINISHED")),
            };
            return is_as_wanted && stage.incoming().is_none();
        }
        match (self.status.lifecycle_state.as_deref(), self.wanted()) {
            (Some("SUSPENDED" | "CREATED"), Some("suspended")) => true,
            (Some("STABLE" | "DEPLOYED"), Some("running")) => {
                matches!(self.job_state(), Some("RUNNING" | "FINISHED"))
            }
            (Some("STABLE" | "DEPLOYED"), None) => self.status.manager.as_deref() == Some("READY"),
            _ => self.status.state.as_deref() == Some("COMPLETED"),
        }
    }

    /// The object that must work before this one can. Each is of a later kind, so a chain has at most three.
    pub fn waits_for(&self, own: &Target) -> Option<Target> {
        if self.is_settled() || matches!(self.status.state.as_deref(), Some("FAILED" | "ABANDONED")) {
            return None;
        }
        let child =
            self.stage().filter(|it| *it != Stage::Initializing).map(|it| it.color().child_of(self.name()));
        let (kind, name) = match own.kind() {
            kind if kind == BLUE_GREEN.name => (DEPLOYMENT, child.as_ref()?),
            kind if kind == SESSION_JOB.name => (DEPLOYMENT, self.spec.deployment_name.as_ref()?),
            kind if kind == SNAPSHOT.name => {
                let job = self.spec.job_reference.as_ref()?;
                let is_session_job = job.kind.as_deref() == Some(SESSION_JOB.name);
                (if is_session_job { SESSION_JOB } else { DEPLOYMENT }, job.name.as_ref()?)
            }
            _ => return None,
        };
        Some(Target::new(kind, own.key.namespace()?, name))
    }

    /// A native JobManager creates its TaskManagers itself, and a refusal shows nowhere but in its log.
    pub fn may_lack_task_managers(&self, pods: &[Pod]) -> bool {
        let is_worker = |pod: &Pod| pod.labels().get("component").is_some_and(|it| it == "taskmanager");
        self.spec.mode.as_deref() != Some("standalone")
            && self.status.manager.as_deref() == Some("READY")
            && matches!(self.job_state(), Some("CREATED" | "RESTARTING"))
            && !pods.iter().any(|pod| is_worker(pod) && pod::hold(pod).is_some())
    }

    fn state(&self) -> String {
        let view::Status { lifecycle_state, manager, state, blue_green_state, .. } = &self.status;
        let parts = [
            lifecycle_state.clone().or(state.clone()).or(blue_green_state.clone()),
            manager.as_ref().map(|it| format!("the JobManager is {it}")),
            self.job_state().map(|it| format!("the job is {it}")),
            self.wanted().filter(|it| *it != "running").map(|it| format!("its spec wants the job {it}")),
        ];
        let state = parts.into_iter().flatten().join("; ");
        if state.is_empty() { "no status".into() } else { state }
    }

    /// A job's error is JSON, and a snapshot's is plain text.
    fn error(&self) -> Option<String> {
        self.status.error.as_ref().filter(|it| !it.is_empty()).map(|it| Problem::parse(it).1)
    }

    /// The fallback when no more specific cause was found.
    fn unsettled(&self, kind: &str) -> Hold {
        let hold = |what: &str| Hold::on(kind, &self.metadata, what);
        if let Some(stage) = self.stage() {
            let child = stage.color().child_of(self.name());
            return hold(&match (stage, &self.status.abort_timestamp) {
                (Stage::Savepointing(_), _) => format!("waits for a savepoint of {child}"),
                (Stage::TransitioningTo(_), Some(time)) => {
                    format!("is moving to {child}, which has until {time}")
                }
                _ => format!("waits for the job of {child}"),
            });
        }
        match self.status.lifecycle_state.as_deref().or(self.status.state.as_deref()) {
            None => hold("has not been seen by the Flink operator")
                .since(created(&self.metadata))
                .remedy("if this lasts, check that flink runs and watches this namespace: `trimtab status`"),
            Some("UPGRADING") => hold("is being upgraded"),
            Some("ROLLING_BACK") => hold("is being rolled back"),
            Some("ROLLED_BACK") => hold("was rolled back, and does not run its spec").remedy("fix the spec"),
            Some("FAILED") => hold("has failed"),
            Some("ABANDONED") => hold("was abandoned"),
            Some("TRIGGER_PENDING") => hold("has not been triggered yet"),
            Some("IN_PROGRESS") => hold("is being taken by Flink"),
            _ if self.status.manager.as_deref().is_some_and(|it| it != "READY") => {
                hold("waits for its JobManager to answer the operator")
            }
            _ => hold("waits for its job to reach the state that its spec asks for"),
        }
    }
}

/// `chain` is the object that was asked about, and then each that the one before waits for.
pub fn explain(chain: &[(Target, Object)], facts: &Facts) -> Finding {
    let state = chain.first().map(|it| it.1.state()).unwrap_or_default();
    let below = chain.last().map(|(_, object)| holds_below(object, facts)).unwrap_or_default();
    let mut finding = Finding::new(state, below);
    for (target, object) in chain.iter().rev() {
        let kind = target.kind().to_lowercase();
        // The operator repeats in its error what a pod or a Deployment says.
        let error = object.error().filter(|it| !finding.quotes(it));
        let failed = |error: String| {
            let text = Exceeded::split(&error).0;
            let first_line = text.lines().next().unwrap_or_default().trim_end_matches('.');
            let what = format!("has an error: {first_line:.120}");
            let hold = Hold::on(&kind, &object.metadata, &what).quoting(&error);
            Hold { message: hold.message.filter(|it| !what.ends_with(it)), ..hold }
        };
        finding.holds.extend(error.map(failed));
        finding.holds.extend(Hold::of_deletion(&kind, &object.metadata));
        if finding.holds.is_empty() && !object.is_settled() {
            finding.holds.push(object.unsettled(&kind));
        }
    }
    finding
}

fn holds_below(object: &Object, facts: &Facts) -> Vec<Hold> {
    let missing = facts.missing.iter().map(|it| Hold::new(it.short(), "does not exist"));
    // Failed and terminating pods are relevant only while the cluster does not work.
    let is_past = |pod: &Pod| pod::phase(pod) == "Failed" || pod.metadata.deletion_timestamp.is_some();
    let mut pods: Vec<_> = facts.pods.iter().filter(|pod| !is_past(pod) || !object.is_settled()).collect();
    pods.sort_by_key(|pod| (is_past(pod), pod.labels().get("component").cloned(), created(&pod.metadata)));
    let refused = facts.deployments.iter().filter_map(refusal);
    let mut holds: Vec<_> = missing.chain(refused).chain(pods.into_iter().filter_map(pod::hold)).collect();
    if holds.is_empty() && object.may_lack_task_managers(&facts.pods) {
        let plain = facts.quotas.iter().filter(|it| !is_derived(it)).map(Quota::from);
        let quotas: Vec<_> = plain.chain(facts.hierarchical.iter().map(Quota::from)).collect();
        let is_of_pods = |name: &str| ["pods", "cpu", "memory"].iter().any(|it| name.ends_with(it));
        let (name, namespace) = (object.name(), object.namespace());
        let log = format!(
            "if pod creation was denied, the error is only in `kubectl logs deployment/{name} -n {namespace}`"
        );
        let limits = quotas.iter().flat_map(Quota::full).filter(|it| is_of_pods(&it.resource)).collect();
        let what = "waits for TaskManagers, or for its tasks to start";
        holds.push(Hold { limits, ..Hold::on("flinkdeployment", &object.metadata, what).quoting(&log) });
    }
    holds
}

/// A Deployment repeats this condition of its replica sets.
fn refusal(deployment: &Deployment) -> Option<Hold> {
    let mut conditions = deployment.status.as_ref()?.conditions.iter().flatten();
    let failure = conditions
        .find(|it| it.type_.as_deref() == Some("ReplicaFailure") && it.status.as_deref() == Some("True"))?;
    let hold = Hold::on("deployment", &deployment.metadata, "cannot create its pods");
    let since = failure.last_transition_time.as_ref().map(|it| it.0);
    Some(hold.quoting(failure.message.as_deref().unwrap_or_default()).since(since))
}
