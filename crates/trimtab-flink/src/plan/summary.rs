//! The parts of a status that only sum up the rest.

use crate::api::{JobState, Kind, Lifecycle, ManagerState, Phase, Status, Workload, json_name};

pub fn summarize(object: &Workload, status: &mut Status) {
    status.lifecycle_state = Some(lifecycle(object, status));
    if object.kind != Kind::Deployment {
        return;
    }
    let (is_running, reason, message) = if object.spec.job.is_some() {
        let state = json_name(status.job_status.state.unwrap_or(JobState::Reconciling));
        let reason: String = state.chars().take(1).chain(state.to_lowercase().chars().skip(1)).collect();
        (status.job_is(JobState::Running), reason, format!("the job is {state}"))
    } else {
        let state = status.job_manager_deployment_status.unwrap_or(ManagerState::Missing);
        let reason = match state {
            ManagerState::Missing => "JobManagerDeploymentMissing",
            ManagerState::Deploying => "JobManagerIsDeploying",
            ManagerState::DeployedNotReady => "DeployedNotReady",
            ManagerState::Ready => "JobManagerReady",
            ManagerState::Error => "Error",
        };
        (state == ManagerState::Ready, reason.to_owned(), format!("the JobManager is {}", json_name(state)))
    };
    let mut condition = trimtab::conditions::new(object, "Running", is_running, &reason, &message);
    condition.observed_generation = status.observed_generation;
    trimtab::conditions::set(status.conditions.get_or_insert_default(), condition);
}

fn lifecycle(object: &Workload, status: &Status) -> Lifecycle {
    if object.is_deleting() {
        return Lifecycle::Deleting;
    }
    let Some(recorded) = status.recorded_spec() else {
        let has_error = status.error.as_ref().is_some_and(|it| !it.is_empty());
        return if has_error { Lifecycle::Failed } else { Lifecycle::Created };
    };
    let needs_restore = status.manager_is_down() && status.needs_manual_restore();
    match status.phase() {
        Phase::Upgrading => Lifecycle::Upgrading,
        Phase::RollingBack => Lifecycle::RollingBack,
        _ if recorded.is_suspended() => Lifecycle::Suspended,
        _ if status.job_is(JobState::Failed) || needs_restore => Lifecycle::Failed,
        Phase::RolledBack => Lifecycle::RolledBack,
        Phase::Deployed if status.is_stable() => Lifecycle::Stable,
        Phase::Deployed => Lifecycle::Deployed,
    }
}
