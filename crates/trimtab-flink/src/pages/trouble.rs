//! Why a deployment needs a look, in words that are ours: no message of an error or of a pod is quoted. No I/O.

use serde::{Deserialize, Serialize};
use trimtab_console::page::word;

use crate::{
    api::{Reason, view::Status},
    controller::views::PodView,
};

/// In milliseconds. A pod is often unscheduled for a moment, and a start includes pulling the image.
const SCHEDULING: i64 = 30_000;
const STARTING: i64 = 5 * 60_000;

#[derive(Debug, PartialEq, Serialize)]
pub struct Trouble {
    pub cause: String,
    /// Since when, if that is known.
    pub since: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Error {
    r#type: String,
    throwable_list: Option<Vec<Error>>,
}

impl Trouble {
    pub fn unreadable() -> Self {
        Self { cause: "it cannot be read".into(), since: None }
    }

    /// `pods` are those of its JobManager.
    pub fn of(status: &Status, pods: &[PodView], now: i64) -> Option<Self> {
        let manager = status.manager.as_deref();
        let of_pod = |pod: &PodView| {
            let cause = match (pod.stuck_reason(), pod.unscheduled_reason()) {
                (Some(reason), _) => format!("its JobManager is in {reason}"),
                (None, Some(_)) if pod.age(now) < SCHEDULING => return None,
                (None, Some("Unschedulable")) => "its JobManager fits no node".into(),
                (None, Some("SchedulingGated")) => "its JobManager has scheduling gates".into(),
                (None, Some(_)) => "its JobManager waits for its scheduler".into(),
                (None, None) => return None,
            };
            Some(Self { cause, since: Some(now - pod.age(now)) })
        };
        let of_pods = pods.iter().filter(|_| manager != Some("READY")).find_map(of_pod);
        let error = status.error.as_deref().filter(|it| !it.is_empty()).map(|it| cause_of(it, manager));
        let failure = (status.lifecycle_state.as_deref() == Some("FAILED")).then(|| "it has failed".into());
        of_pods.or_else(|| Some(Self { cause: error.or(failure)?, since: None })).or_else(|| {
            let deployed = status.reconciliation.as_ref().and_then(|it| it.reconciliation_timestamp);
            let since = pods.iter().map(|it| now - it.age(now)).chain(deployed).max()?;
            let is_starting = matches!(manager, Some("DEPLOYING" | "DEPLOYED_NOT_READY"));
            (is_starting && now.saturating_sub(since) >= STARTING)
                .then(|| Self { cause: "its JobManager has not become ready".into(), since: Some(since) })
        })
    }
}

fn cause_of(error: &str, manager: Option<&str>) -> String {
    let Error { r#type, throwable_list } = serde_json::from_str(error).unwrap_or_default();
    let cause = match (Reason::deserialize(serde_json::Value::from(&*r#type)), manager) {
        (Ok(Reason::ValidationError), _) => "its spec is invalid",
        (Ok(Reason::UnsupportedFlinkVersion), _) => "its Flink version is not supported",
        (Ok(Reason::Missing), _) => "its job or its cluster is missing",
        (Ok(Reason::JobException), _) => "its job has failed",
        (Ok(Reason::SavepointError), _) => "a savepoint has failed",
        (Ok(Reason::UpgradePending), _) => "its upgrade waits until no state would be lost",
        (Ok(Reason::UpgradeFailed), _) => "it cannot be upgraded, since its latest state is unknown",
        (Ok(Reason::RestoreFailed), _) => "its state cannot be restored",
        (Ok(Reason::CleanupFailed), _) => "it cannot be cleaned up",
        (Ok(Reason::AutoscalerError), _) => "its autoscaler has failed",
        (Ok(Reason::TransitionAborted), _) => "its transition was aborted",
        (_, Some("ERROR")) => "its JobManager cannot run",
        (_, Some("MISSING")) => "its cluster could not be deployed",
        _ => "its last reconcile has failed",
    };
    // The Java operator gives a class as the type. Whatever does not look like one may be the start of a message.
    let is_class =
        |it: &String| it.contains('.') && ["Exception", "Error"].iter().any(|end| it.ends_with(end));
    let types = [r#type].into_iter().chain(throwable_list.into_iter().flatten().map(|it| it.r#type));
    let innermost = types.filter(is_class).filter_map(|it| word(it.rsplit(['.', '$']).next()?)).next_back();
    innermost.map_or_else(|| cause.into(), |class| format!("{cause}: {class}"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn trouble(status: &Value, pod: Option<Value>, seconds: i64) -> Option<(String, Option<i64>)> {
        let pod = pod
            .map(|it| json!({ "metadata": { "creationTimestamp": "1970-01-01T00:00:01Z" }, "status": it }));
        let pods: Vec<_> = pod.iter().map(|it| PodView::deserialize(it).unwrap()).collect();
        Trouble::of(&Status::deserialize(status).unwrap(), &pods, seconds * 1000)
            .map(|it| (it.cause, it.since))
    }

    #[test]
    fn a_manager_that_does_not_start_is_troubled_once_it_is_no_longer_new() {
        let status = json!({ "jobManagerDeploymentStatus": "DEPLOYING", "reconciliationStatus": { "reconciliationTimestamp": 7 } });
        let condition = json!({ "type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "secret" });
        let unscheduled = || Some(json!({ "conditions": [condition] }));
        assert_eq!(trouble(&status, unscheduled(), 5), None);
        assert_eq!(
            trouble(&status, unscheduled(), 360),
            Some(("its JobManager fits no node".into(), Some(1000)))
        );
        assert_eq!(trouble(&status, None, 200), None);
        assert_eq!(
            trouble(&status, None, 360),
            Some(("its JobManager has not become ready".into(), Some(7)))
        );
        let pulling = json!({ "containerStatuses": [{ "state": { "waiting": { "reason": "ErrImagePull", "message": "secret" } } }] });
        assert_eq!(trouble(&status, Some(pulling), 5).unwrap().0, "its JobManager is in ErrImagePull");
        assert_eq!(trouble(&json!({ "jobManagerDeploymentStatus": "READY" }), unscheduled(), 360), None);
    }

    #[test]
    fn an_error_is_told_by_its_reason_and_class_and_never_by_its_message() {
        let causes =
            json!([{ "type": "a.JobException" }, { "type": "java.io.IOException" }, { "type": "hunter2" }]);
        for (error, manager, cause) in [
            (
                json!({ "type": "JobException", "throwableList": causes }),
                "READY",
                "its job has failed: IOException",
            ),
            (
                json!({ "type": "Error", "message": "hunter2" }),
                "MISSING",
                "its cluster could not be deployed",
            ),
            (json!("hunter2"), "READY", "its last reconcile has failed"),
        ] {
            assert_eq!(cause_of(&error.to_string(), Some(manager)), cause);
        }
    }
}
