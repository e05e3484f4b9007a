//! Keeps the status of each `Application` resource in line with its application.

use jiff::Timestamp;
use kube::api::Patch;
use serde::de::IgnoredAny;
use serde_json::json;
use trimtab::{Action, Component, Context, Controller, Failure, Informer, Key};

use super::handle::{CoreHandle, Unanswered};
use crate::{
    api::{Application, ApplicationStatus},
    facts::{Object, Unread},
    model::{AppStatus, queues::AppState},
};

type View = Object<Unread, ApplicationStatus>;

pub fn add(component: &Component, handle: &CoreHandle) -> Result<(), crate::Error> {
    let all: Informer<View> =
        component.writer().cluster().select::<Application>().optional().view().informer()?;
    let (cached, asked) = (all.clone(), handle.clone());
    let run = move |key, context| reconcile(key, context, cached.clone(), asked.clone());
    component.add(
        Controller::from_fn("scheduler-applications", run)
            .with_queue(&handle.changed_applications)
            .reconciles(&all),
    )?;
    Ok(())
}

async fn reconcile(
    key: Key,
    context: Context,
    all: Informer<View>,
    handle: CoreHandle,
) -> Result<Action, Failure> {
    let Some(View { metadata, status, .. }) = all.get(&key).await? else { return Ok(Action::Done) };
    let asked = key.clone();
    let progress = match handle.ask(move |core| core.state().app_status(&asked, &metadata.uid)).await {
        Ok(Some(progress)) => progress,
        // The core queues the key when it has read the resource.
        Ok(None) | Err(Unanswered::Standby | Unanswered::Starting) => return Ok(Action::Done),
        Err(error) => return Err(error.into()),
    };
    if let Some(status) = changed(&status, progress) {
        let last_update = Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
        let patch = Patch::Merge(json!({
            "metadata": { "resourceVersion": metadata.resource_version },
            "status": ApplicationStatus { last_update, ..status },
        }));
        match context.write::<Application>().view::<IgnoredAny>().status().patch(&key, &patch).await {
            // It was changed or deleted, so a watch event follows.
            Err(error) if error.is_not_found() || error.code() == Some(409) => {}
            result => drop(result?),
        }
    }
    Ok(Action::Done)
}

/// The status to write, if it differs. An earlier leader may have seen an application that this one has not.
fn changed(
    before: &ApplicationStatus,
    AppStatus { id, state, message }: AppStatus,
) -> Option<ApplicationStatus> {
    let (state, message) = match (state, before.state.as_str()) {
        (Some(state), _) => (state, message),
        (None, "Completed" | "Failed" | "Rejected") => return None,
        (None, "Failing") => (AppState::Failed, before.message.clone()),
        (None, "Accepted" | "Running" | "Resuming" | "Completing") => (AppState::Completed, message),
        (None, _) => (AppState::New, message),
    };
    let status =
        ApplicationStatus { app_id: id.to_string(), state: state.name().into(), message, ..before.clone() };
    (status != *before).then_some(status)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_leader_keeps_an_ending_and_ends_what_has_no_pods_left() {
        let next = |before: &str, state| {
            let before =
                ApplicationStatus { app_id: "a-b".into(), state: before.into(), ..Default::default() };
            changed(&before, AppStatus { id: "a-b".into(), state, message: String::new() }).map(|it| it.state)
        };
        for (before, after) in [("", "New"), ("Running", "Completed"), ("Failing", "Failed")] {
            assert_eq!(next(before, None).as_deref(), Some(after));
        }
        for kept in ["New", "Completed", "Failed", "Rejected"] {
            assert_eq!(next(kept, None), None);
        }
        assert_eq!(next("Running", Some(AppState::Running)), None);
        assert_eq!(next("Rejected", Some(AppState::Accepted)).as_deref(), Some("Accepted"));
    }
}
