//! Applications, and their pods as requests and allocations.

use std::collections::BTreeSet;

use itertools::Itertools;
use serde_json::{Map, Value, json};

use super::{Answer, HttpError, PARTITION, Parameters, Source, View, amounts, lean, listed, nanos};
use crate::{
    dialects::yunikorn::placeholders::Gang,
    facts::{Role, TaskGroup, Text},
    model::{
        AppId, Departure, Id, Pod, PodId, QueueId, Reservation, Stage,
        history::{Finished, History, Ring},
        queues::{App, AppState, Submitter},
    },
    time::Time,
};

/// How many namespaces an error names.
const MAX_NAMED: usize = 10;

/// Which active applications to list.
#[derive(Default)]
pub(super) struct Selection {
    queue: Option<Text>,
    state: Option<AppState>,
    namespace: Option<Text>,
}

impl Selection {
    pub fn new(queue: Option<Text>, parameters: &Parameters) -> Result<Self, HttpError> {
        let known = |word: &str| {
            let names = || AppState::ACTIVE.map(|it| it.name().to_lowercase()).join(", ");
            let state = AppState::ACTIVE.into_iter().find(|it| it.name().eq_ignore_ascii_case(word));
            state.ok_or_else(|| HttpError(400, format!("status must be one of: {}", names())))
        };
        let state = parameters.given("status").map(known).transpose()?;
        Ok(Self { queue, state, namespace: parameters.given("namespace").map(Text::from) })
    }

    pub fn source(self) -> Source {
        let mut from = AppId::first();
        Box::new(move |core, items| {
            let id = match &self.queue {
                Some(path) => *core.queues.all[core.queues.find(path)?].apps.range(from..).next()?,
                None => core.queues.apps.first_from(from)?,
            };
            let app = &core.queues.apps[id];
            if self.state.is_none_or(|it| it == app.state())
                && self.namespace.as_ref().is_none_or(|it| *it == app.submitter.namespace)
            {
                items.push(core.show_app(id));
            }
            from = id.next();
            Some(())
        })
    }
}

/// Lists the records of applications that have ended, or only those of one queue, which may have gone too.
pub(super) fn finished<const MOST: usize>(
    all: fn(&History) -> &Ring<Finished, MOST>,
    queue: Option<Text>,
) -> Source {
    let mut next = 0;
    Box::new(move |core, items| {
        let app = all(&core.history).advance(&mut next)?;
        if queue.as_ref().is_none_or(|it| it.eq_ignore_ascii_case(&app.queue)) {
            items.push(show_finished(app).into());
        }
        Some(())
    })
}

fn show_finished(app: &Finished) -> Value {
    merged(
        outline(&app.id, &app.submitter, &app.queue, app.submitted, &app.log),
        json!({ "finishedTime": nanos(app.ended), "maxUsedResource": amounts(&app.peak), "rejectedMessage": app.cause }),
    )
}

/// Refuses an id that several namespaces have.
fn check_unambiguous(id: &str, namespaces: BTreeSet<&str>) -> Result<(), HttpError> {
    let count = namespaces.len();
    if count <= 1 {
        return Ok(());
    }
    let some = namespaces.into_iter().take(MAX_NAMED).join(", ");
    let cause = format!("{count} namespaces have an application {id:?} ({some}); add ?namespace=NAME");
    Err(HttpError(409, cause))
}

fn outline(id: &str, who: &Submitter, queue: &str, submitted: Time, log: &[(Time, AppState)]) -> Value {
    let entry =
        |(at, state): &(Time, AppState)| json!({ "time": nanos(*at), "applicationState": state.name() });
    json!({
        "applicationID": id,
        "namespace": who.namespace,
        "partition": PARTITION,
        "queueName": queue,
        "submissionTime": nanos(submitted),
        // This one time is in milliseconds in YuniKorn too.
        "startTime": log.iter().find(|it| it.1 == AppState::Running).map(|it| it.0.0),
        "applicationState": log.last().map(|it| it.1.name()),
        "user": who.identity.user,
        "groups": who.identity.groups,
        "stateLog": log.iter().map(entry).collect::<Value>(),
    })
}

fn merged(mut object: Value, more: Value) -> Value {
    if let (Value::Object(fields), Value::Object(more)) = (&mut object, more) {
        fields.extend(more);
    }
    lean(object)
}

fn placeholder_data(gang: &Gang, group: &TaskGroup) -> Value {
    let endings = gang.endings.get(&group.name).copied().unwrap_or_default();
    let request = group.request().collect_vec();
    json!({
        "taskGroupName": group.name,
        "count": group.min_member,
        "minResource": listed(request.iter().map(|(resource, amount)| (resource, *amount))),
        "replaced": endings.replaced,
        "timedout": endings.timed_out,
    })
}

impl View<'_> {
    /// The active application with this id. If several namespaces have one, the caller must say which.
    pub(super) fn app_named(
        &self,
        id: &str,
        queue: Option<QueueId>,
        parameters: &Parameters,
    ) -> Result<AppId, HttpError> {
        let namespace = parameters.given("namespace");
        let is_meant = |app: &App| {
            *app.id == *id
                && queue.is_none_or(|it| it == app.queue)
                && namespace.is_none_or(|it| *it == *app.submitter.namespace)
        };
        let found: Vec<_> = self.queues.apps.iter().filter(|it| is_meant(it.1)).collect();
        check_unambiguous(id, found.iter().map(|it| &*it.1.submitter.namespace).collect())?;
        // One that is failing shares its id with its successor.
        let newest = found.iter().max_by_key(|it| (it.1.state() != AppState::Failing, it.1.submitted));
        newest.map(|it| it.0).ok_or_else(|| HttpError::missing("Application", id))
    }

    /// The latest record of an application with this id.
    pub(super) fn show_record(&self, id: &str, parameters: &Parameters) -> Result<Value, HttpError> {
        let namespace = parameters.given("namespace");
        let all = self.history.ended.iter().chain(self.history.rejected.iter());
        let found: Vec<_> = all
            .filter(|app| *app.id == *id && namespace.is_none_or(|it| *it == *app.submitter.namespace))
            .collect();
        check_unambiguous(id, found.iter().map(|it| &*it.submitter.namespace).collect())?;
        let latest = found.into_iter().max_by_key(|it| it.ended);
        latest.map(show_finished).ok_or_else(|| HttpError::missing("Application", id))
    }

    /// The waiting pod for which a reservation is shown.
    pub(super) fn reserved_for(&self, reservation: &Reservation) -> Option<&Pod> {
        self.pods.get(reservation.pod?).filter(|it| matches!(it.stage, Stage::Waiting(_)))
    }

    pub(super) fn show_app(&self, id: AppId) -> Answer {
        let app = &self.queues.apps[id];
        let held = self
            .constraints
            .reservations
            .iter()
            .filter(|(_, it)| self.reserved_for(it).and_then(Pod::app) == Some(id));
        let nodes = held.flat_map(|(_, it)| &it.nodes).filter_map(|(node, _)| self.cluster.nodes.get(*node));
        let reservations: Vec<_> = nodes.map(|it| &it.name).collect();
        let gang = self.gangs.of_application(id).into_iter();
        let placeholders =
            gang.flat_map(|gang| gang.spec.groups.iter().map(|group| placeholder_data(gang, group)));
        let plain = merged(
            outline(&app.id, &app.submitter, &self.queues.queue_of(id).path, app.submitted, &app.log),
            json!({
                "usedResource": amounts(&app.used),
                "maxUsedResource": amounts(&app.peak),
                "pendingResource": amounts(&app.pending),
                "placeholderData": placeholders.collect::<Value>(),
                "hasReserved": !reservations.is_empty(),
                "reservations": reservations,
                "maxRequestPriority": app.priority().unwrap_or(i32::MIN),
            }),
        );
        let pods = |are_placed: bool| {
            let (first_pod, mut from) = (app.first_pod.clone(), PodId::first());
            Answer::list(move |core, items| {
                let app = core.queues.apps.get(id).filter(|it| it.first_pod == first_pod)?;
                let pod = *app.pods.range(from..).next()?;
                match core.pods[pod].stage {
                    Stage::Waiting(_) if !are_placed => items.push(core.show_pod(pod).into()),
                    Stage::Placed(_) | Stage::Bound(_) if are_placed => items.push(core.show_pod(pod).into()),
                    _ => {}
                }
                from = pod.next();
                Some(())
            })
        };
        Answer::object(plain, [("requests", pods(false)), ("allocations", pods(true))])
    }

    /// As a request if it waits, and else as an allocation.
    pub(super) fn show_pod(&self, id: PodId) -> Value {
        let (pod, footprint) = (&self.pods[id], self.footprint(id));
        let labels =
            footprint.labels.iter().map(|(key, value)| (format!("kubernetes.io/label/{key}"), json!(value)));
        let mut tags: Map<_, _> = labels.collect();
        tags.insert("kubernetes.io/meta/namespace".into(), json!(footprint.namespace));
        tags.insert("kubernetes.io/meta/podName".into(), json!(pod.key.name()));
        tags.extend(pod.member.is_none().then(|| ("foreign".into(), json!("default"))));
        let common = json!({
            "allocationKey": pod.uid,
            "allocationTags": tags,
            "resource": amounts(&footprint.request),
            "nodeId": pod.node().map(|it| &self.cluster.nodes[it].name),
            "borrowedCpus": Some(footprint.borrowed).filter(|it| *it > 0),
        });
        let Some(member) = &pod.member else { return lean(common) };
        let (app, why) = (&self.queues.apps[member.app], self.wait_reason(&pod.key));
        let log = why
            .iter()
            .map(|it| json!({ "message": it.to_string(), "lastOccurrence": nanos(self.now), "count": 1 }));
        let group = match &member.role {
            Role::Member(group) | Role::Placeholder(group) => Some(group),
            Role::Alone => None,
        };
        let ours = json!({
            "applicationId": app.id,
            "requestTime": nanos(member.created),
            "priority": member.priority.to_string(),
            "placeholder": member.role.only_holds_room(),
            "taskGroupName": group,
            "originator": pod.uid == app.first_pod,
            "allocationLog": log.collect::<Value>(),
        });
        let by_stage = if let Stage::Waiting(bucket) = pod.stage {
            json!({
                "requiredNodeId": self.cluster.demands(self.backlog[bucket].class).reach.only_node(),
                "line": self.place_in_line(id),
                "schedulingAttempted": why.is_some(),
                "triggeredScaleUp": why.is_some_and(|it| it.lacks_nodes()),
            })
        } else {
            let at = self.history.allocation(id).map_or(member.created, |it| it.at);
            json!({
                "allocationTime": nanos(at),
                "allocationDelay": nanos(at).saturating_sub(nanos(member.created)).max(0),
                "preempted": member.departure == Departure::Requested && !member.role.only_holds_room(),
            })
        };
        merged(merged(common, ours), by_stage)
    }
}
