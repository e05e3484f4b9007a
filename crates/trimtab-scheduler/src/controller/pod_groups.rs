//! Keeps the status of Kubernetes' and Volcano's PodGroups in line with their gangs.

use kube::api::Patch;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};
use trimtab::{Action, Component, Context, Controller, Failure, Informer, Key};

use super::{
    handle::{CoreHandle, Unanswered},
    kinds::{self, Kind},
    writes::condition,
};
use crate::{
    dialects::GroupProgress,
    facts::{Condition, GangSource, Object, Unread},
};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
    conditions: Vec<Condition>,
}

#[derive(Clone)]
struct Watched {
    kind: &'static Kind,
    source: GangSource,
    /// The type of the condition, if its status has one.
    condition: &'static str,
    informer: Informer<Object<Unread, Status>>,
}

/// `is_volcano` is whether the scheduler answers to that name, so that no other is there to admit Volcano's groups.
pub fn add(component: &Component, handle: &CoreHandle, is_volcano: bool) -> Result<(), crate::Error> {
    let kinds = [
        (&kinds::NATIVE[0], GangSource::Native, "PodGroupInitiallyScheduled"),
        (&kinds::NATIVE[1], GangSource::Native, "PodGroupScheduled"),
        (&kinds::VOLCANO, GangSource::Volcano, ""),
    ];
    let watch = |(kind, source, condition): (&'static Kind, _, _)| {
        let informer =
            component.writer().cluster().select_dynamic(kind.resource()).optional().view().informer()?;
        Ok(Watched { kind, source, condition, informer })
    };
    let all = kinds.into_iter().map(watch).collect::<trimtab::Result<Vec<_>>>()?;
    let (cached, asked) = (all.clone(), handle.clone());
    let run = move |key, context| reconcile(key, context, cached.clone(), asked.clone(), is_volcano);
    let controller = Controller::from_fn("scheduler-pod-groups", run).with_queue(&handle.changed_groups);
    let watch =
        |controller: Controller<Key>, it: &Watched| controller.watches(&it.informer, |it| [it.key().clone()]);
    component.add(all.iter().fold(controller, watch))?;
    Ok(())
}

async fn reconcile(
    key: Key,
    context: Context,
    all: Vec<Watched>,
    handle: CoreHandle,
    is_volcano: bool,
) -> Result<Action, Failure> {
    for Watched { kind, source, condition, informer } in all {
        let Some(Object { metadata, status, .. }) = informer.get(&key).await? else { continue };
        let asked = key.clone();
        let progress = match handle.ask(move |core| core.dialect().progress(source, &asked)).await {
            // The core queues the key once it has tried the gang.
            Err(Unanswered::Standby | Unanswered::Starting) => None,
            answer => answer?,
        };
        let changed = match source {
            GangSource::Volcano => {
                volcano(&status, progress, is_volcano).map(|phase| json!({ "phase": phase }))
            }
            _ => native(&status, condition, progress),
        };
        let Some(status) = changed else { continue };
        let patch = json!({ "metadata": { "resourceVersion": metadata.resource_version }, "status": status });
        let patch = if source == GangSource::Native { Patch::Strategic(patch) } else { Patch::Merge(patch) };
        match context
            .writer()
            .of_dynamic(kind.resource())
            .view::<IgnoredAny>()
            .status()
            .patch(&key, &patch)
            .await
        {
            // It was changed or deleted, so a watch event follows.
            Err(error) if error.is_not_found() || error.code() == Some(409) => {}
            result => drop(result?),
        }
    }
    Ok(Action::Done)
}

/// The condition never turns false again.
fn native(status: &Status, kind: &str, progress: Option<GroupProgress>) -> Option<Value> {
    let (value, reason, message) = match progress? {
        GroupProgress::Scheduled => ("True", "Scheduled", ""),
        GroupProgress::Unschedulable => {
            ("False", "Unschedulable", "the group does not fit; its pods' conditions say why")
        }
    };
    let before = status.conditions.iter().find(|it| it.kind == kind);
    before
        .is_none_or(|it| it.status != value && it.status != "True")
        .then(|| json!({ "conditions": [condition(kind, value, reason, message)] }))
}

/// Volcano's job controller makes no pod while the phase is `Pending`.
fn volcano(status: &Status, progress: Option<GroupProgress>, admits: bool) -> Option<&'static str> {
    match (status.phase.as_str(), progress) {
        ("" | "Pending" | "Inqueue", Some(GroupProgress::Scheduled)) => Some("Running"),
        ("" | "Pending", _) if admits => Some("Inqueue"),
        _ => None,
    }
}
