//! The page of Flink's deployments, blue/green deployments and session jobs.
//!
//! Credentials can be in a configuration, an argument, a URI, a job's name or an exception's message. No rule finds
//! them all, so none of those is read: only states, counts, names of objects, and the type of an error.

use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trimtab::{Cached, Informer};
use trimtab_console::page::{Backend, Group, Order, Page, PageError, Query, Row, Section, blocking, word};

use crate::api::{CANARY, Kind, view};

pub const SECTION: Section = Section {
    pages: &[Page { name: "flink", title: "Flink", script: include_str!("../web/pages/flink.js") }],
    routes: &[],
    listed_paths: &[],
};

pub struct Pages {
    pub deployments: Informer<Workload>,
    pub session_jobs: Informer<Workload>,
    pub blue_greens: Informer<Workload>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Workload {
    spec: view::Spec,
    status: view::Status,
}

#[derive(Deserialize)]
struct Error {
    r#type: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Job {
    kind: &'static str,
    namespace: String,
    name: String,
    /// Whether it is a session cluster, which has no job of its own.
    is_session: bool,
    /// The session cluster that it runs on.
    cluster: Option<String>,
    version: Option<String>,
    lifecycle: Option<String>,
    state: Option<String>,
    manager: Option<String>,
    parallelism: Option<i64>,
    task_managers: Option<i64>,
    upgrade_mode: Option<String>,
    started: Option<i64>,
    error: Option<String>,
}

#[async_trait]
impl Backend for Pages {
    async fn render(self: Arc<Self>, _: &'static str, query: Query) -> Result<Value, PageError> {
        let is_canary = |it: &Cached<_>| it.label(CANARY).is_some_and(|it| it.eq_ignore_ascii_case("true"));
        blocking(move || {
            let mut jobs = Vec::new();
            for (kind, informer) in [
                (Kind::Deployment, &self.deployments),
                (Kind::SessionJob, &self.session_jobs),
                (Kind::BlueGreen, &self.blue_greens),
            ] {
                let objects = informer.peek_all()?.into_iter().filter(|it| !is_canary(it));
                jobs.extend(objects.map(|it| Job::new(kind.name(), &it)));
            }
            Ok(json!(query.select(jobs)?))
        })
        .await
    }
}

impl Job {
    fn new(kind: &'static str, object: &Cached<Workload>) -> Self {
        let decoded = object.decode().ok();
        let unreadable = decoded.is_none().then(|| "Unreadable".to_owned());
        let Workload { mut spec, status } = decoded.unwrap_or_default();
        let spec = spec.template.take().map_or(spec, |it| *it.spec);
        let (is_session, job) = (unreadable.is_none() && spec.job.is_none(), spec.job.unwrap_or_default());
        let (running, plain) = (status.job.unwrap_or_default(), |it: Option<String>| word(&it?));
        let error = status.error.filter(|it| !it.is_empty()).map(|text| {
            let named = serde_json::from_str::<Error>(&text).ok().and_then(|it| word(&it.r#type));
            named.unwrap_or_else(|| "Error".into())
        });
        Self {
            kind,
            namespace: object.key().namespace().unwrap_or_default().into(),
            name: object.key().name().into(),
            is_session,
            cluster: plain(spec.deployment_name),
            version: plain(spec.flink_version),
            lifecycle: plain(status.lifecycle_state.or(status.blue_green_state)),
            state: plain(running.state),
            manager: plain(status.manager),
            parallelism: job.parallelism,
            task_managers: status.task_manager.and_then(|it| it.replicas),
            upgrade_mode: plain(job.upgrade_mode),
            started: running.start_time.and_then(|it| it.parse().ok()),
            error: unreadable.or(error),
        }
    }

    fn is_troubled(&self) -> bool {
        self.error.is_some() || self.lifecycle.as_deref() == Some("FAILED")
    }
}

impl Row for Job {
    const GROUPS: &[Group<Self>] = &[
        ("running", |it| it.state.as_deref() == Some("RUNNING")),
        ("troubled", Self::is_troubled),
        ("session clusters", |it| it.is_session),
    ];
    const ORDERS: &[Order<Self>] = &[
        ("state", |a, b| {
            (b.is_troubled(), &a.namespace, &a.name).cmp(&(a.is_troubled(), &b.namespace, &b.name))
        }),
        ("name", |a, b| (&a.name, &a.namespace).cmp(&(&b.name, &b.namespace))),
        ("age", |a, b| b.started.cmp(&a.started)),
    ];

    fn texts(&self) -> impl Iterator<Item = &str> {
        let optional = [&self.cluster, &self.lifecycle, &self.state, &self.error].into_iter().flatten();
        [&self.name, &self.namespace].into_iter().chain(optional).map(String::as_str)
    }
}
