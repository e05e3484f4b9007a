//! What only the leader remembers of an object: its runs, or for a pod its application.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use trimtab::Quantity;

use super::{
    limit::APPLICATIONS,
    usage::{Occupant, flink_cluster},
};
use crate::{
    components::Component,
    leader::{self, Dialer, Leader, Line},
    problem::causes,
    reader::Reader,
    run::diagnostics::{PastRun, Record, Watch},
};

/// How many runs an answer holds.
const MAX_RUNS: usize = 10;

/// The component that looks after an object, and how it knows that object.
pub struct Governor {
    component: Component,
    subject: Subject,
}

enum Subject {
    Key { controllers: Vec<String>, key: String },
    Pod { namespace: String, uid: String },
}

impl Governor {
    pub fn of_key(component: Component, controllers: &[&str], key: &str) -> Self {
        let controllers = controllers.iter().map(|&it| it.into()).collect();
        Self { component, subject: Subject::Key { controllers, key: key.into() } }
    }

    pub fn of_pod(pod: &Pod) -> Self {
        let (namespace, uid) = (pod.namespace().unwrap_or_default(), pod.uid().unwrap_or_default());
        Self { component: Component::Scheduler, subject: Subject::Pod { namespace, uid } }
    }
}

/// The leaders that can tell of an object.
pub struct Witness {
    governor: Governor,
    leader: Option<Leader>,
    line: Result<Line>,
    scheduler: Option<Line>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct History {
    pub component: &'static str,
    pub leader: Option<Leader>,
    /// Why the rest is empty.
    pub unreachable: Option<String>,
    /// Newest first.
    pub runs: Vec<NamedRun>,
    pub last_error: Option<LastError>,
    pub running_seconds: Option<f64>,
    pub next_run_seconds: Option<f64>,
    /// The leader's watches that are not current. Decisions that need them wait.
    pub troubled_watches: Vec<String>,
    pub application: Option<Application>,
}

#[derive(Serialize)]
pub struct NamedRun {
    pub controller: String,
    #[serde(flatten)]
    pub run: PastRun,
}

#[derive(Serialize)]
pub struct LastError {
    pub ended: Timestamp,
    pub error: String,
    /// Whether a later run of that controller succeeded.
    pub overcome: bool,
}

impl Witness {
    /// `None` for a caller who may not learn where the leader is.
    pub async fn find(reader: &Reader, dialer: &Dialer, namespace: &str, governor: Governor) -> Option<Self> {
        if let Some(line) = dialer.given() {
            return Some(Self { governor, leader: None, line: Ok(line), scheduler: dialer.given() });
        }
        let leaders = leader::find(reader, namespace, &[governor.component, Component::Scheduler]).await?;
        let of = |component: Component| leaders.iter().find(|it| it.component == component.name());
        let never_ran = || format!("it has not run in namespace {namespace}; see --trimtab-namespace");
        let line = |component| dialer.line_to(of(component).with_context(never_ran)?);
        let (leader, scheduler) = (of(governor.component).cloned(), line(Component::Scheduler).ok());
        Some(Self { line: line(governor.component), governor, leader, scheduler })
    }

    pub fn scheduler(&self) -> Option<&Line> {
        self.scheduler.as_ref()
    }

    pub async fn history(self) -> History {
        let Self { governor, leader, line, .. } = self;
        let mut history = History { component: governor.component.name(), leader, ..History::default() };
        if let Err(error) = async { history.read(&line?, &governor.subject).await }.await {
            history.unreachable = Some(causes(error.as_ref()));
        }
        history
    }
}

impl History {
    async fn read(&mut self, line: &Line, subject: &Subject) -> Result<()> {
        let watches: Vec<Watch> = line.get("/diagnostics/informers").await?;
        self.troubled_watches =
            watches.iter().filter_map(|it| Some(format!("{} is {}", it.resource, it.trouble()?))).collect();
        match subject {
            Subject::Key { controllers, key } => {
                let key: String = form_urlencoded::byte_serialize(key.as_bytes()).collect();
                let mut records: Vec<Record> = line.get(&format!("/diagnostics/runs?key={key}")).await?;
                // Objects of other kinds may have the same key.
                records.retain(|it| controllers.contains(&it.controller));
                self.take_in(records);
            }
            Subject::Pod { namespace, uid } => {
                let has_it =
                    |it: &Application| it.requests.iter().chain(&it.allocations).any(|it| it.key == *uid);
                self.application = Application::active(line, Some(namespace)).await?.into_iter().find(has_it);
            }
        }
        Ok(())
    }

    pub(super) fn take_in(&mut self, records: Vec<Record>) {
        let error = |record: &Record| {
            let (later, run) = record.runs.iter().rev().enumerate().find(|it| it.1.failure().is_some())?;
            Some(LastError { ended: run.ended, error: run.failure()?.into(), overcome: later > 0 })
        };
        self.last_error = records.iter().filter_map(error).max_by_key(|it| (!it.overcome, it.ended));
        self.running_seconds = records.iter().filter_map(|it| it.running_seconds).reduce(f64::max);
        self.next_run_seconds = records.iter().filter_map(|it| it.next_run_seconds).reduce(f64::min);
        for Record { controller, runs, .. } in records {
            self.runs
                .extend(runs.into_iter().rev().map(|run| NamedRun { controller: controller.clone(), run }));
        }
        self.runs.sort_by_key(|it| std::cmp::Reverse(it.run.ended));
        self.runs.truncate(MAX_RUNS);
    }
}

/// As the scheduler's routes show it.
#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Application {
    #[serde(rename(deserialize = "applicationID"))]
    pub id: String,
    #[serde(rename(serialize = "queue"))]
    pub queue_name: String,
    #[serde(rename(deserialize = "applicationState"))]
    pub state: String,
    #[serde(skip_serializing)]
    namespace: String,
    #[serde(skip_serializing)]
    requests: Vec<Allocation>,
    #[serde(skip_serializing)]
    allocations: Vec<Allocation>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Allocation {
    /// The pod's uid.
    #[serde(rename = "allocationKey")]
    key: String,
    #[serde(rename = "allocationTags")]
    tags: BTreeMap<String, String>,
    resource: BTreeMap<String, i64>,
}

impl Application {
    /// `namespace` must be a namespace's name.
    pub async fn active(scheduler: &Line, namespace: Option<&str>) -> Result<Vec<Self>> {
        let query = namespace.map(|it| format!("?namespace={it}")).unwrap_or_default();
        scheduler.get(&format!("/ws/v1/partition/default/applications/active{query}")).await
    }

    pub fn occupants(&self, resource: &str) -> Vec<Occupant> {
        let occupant = |pod: &Allocation| {
            let amount = match resource {
                APPLICATIONS => 1.into(),
                "cpu" => Quantity::from_millis(*pod.resource.get("vcore")?),
                other => in_bytes_if_round(*pod.resource.get(other)?),
            };
            Some(Occupant {
                namespace: self.namespace.clone(),
                owner: format!("pod/{}", pod.tags.get("kubernetes.io/meta/podName")?),
                application: Some(self.id.clone()),
                flink_cluster: flink_cluster(|key| pod.tags.get(&format!("kubernetes.io/label/{key}"))),
                amount,
            })
        };
        self.allocations.iter().filter_map(occupant).collect()
    }
}

/// The routes give plain numbers, and `2Gi` reads better than 2147483648.
fn in_bytes_if_round(amount: i64) -> Quantity {
    const MEBI: i64 = 1 << 20;
    format!("{}Mi", amount / MEBI).parse().ok().filter(|_| amount % MEBI == 0).unwrap_or(amount.into())
}
