//! The page of Flink's deployments, blue/green deployments and session jobs.
//!
//! Credentials can be in a configuration, an argument, a URI, a job's name or an exception's message. No rule finds
//! them all, so none of those is read: only states, counts, names of objects, and the causes in [`trouble`].

mod trouble;

use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trimtab::{Cached, Index, Informer};
use trimtab_console::page::{Backend, Group, Order, Page, PageError, Query, Row, Section, blocking, word};

use self::trouble::Trouble;
use crate::{
    api::{CANARY, Kind, view},
    controller::views::PodView,
};

pub const SECTION: Section = Section {
    pages: &[Page { name: "flink", title: "Flink", script: include_str!("../web/pages/flink.js") }],
    routes: &[],
    listed_paths: &[],
};

pub struct Pages {
    pub deployments: Informer<Workload>,
    pub session_jobs: Informer<Workload>,
    pub blue_greens: Informer<Workload>,
    /// The JobManagers' pods, by the name of their cluster.
    pub managers: Index<PodView>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Workload {
    spec: view::Spec,
    status: view::Status,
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
    created: Option<i64>,
    trouble: Option<Trouble>,
}

#[async_trait]
impl Backend for Pages {
    async fn render(self: Arc<Self>, _: &'static str, query: Query) -> Result<Value, PageError> {
        let is_canary = |it: &Cached<_>| it.label(CANARY).is_some_and(|it| it.eq_ignore_ascii_case("true"));
        blocking(move || {
            let (mut jobs, now) = (Vec::new(), jiff::Timestamp::now().as_millisecond());
            for (kind, informer) in [
                (Kind::Deployment, &self.deployments),
                (Kind::SessionJob, &self.session_jobs),
                (Kind::BlueGreen, &self.blue_greens),
            ] {
                let objects = informer.peek_all()?.into_iter().filter(|it| !is_canary(it));
                jobs.extend(objects.map(|it| Job::new(kind, &it, &self.managers, now)));
            }
            Ok(json!(query.select(jobs)?))
        })
        .await
    }
}

impl Job {
    fn new(kind: Kind, object: &Cached<Workload>, managers: &Index<PodView>, now: i64) -> Self {
        let decoded = object.decode().ok();
        let unreadable = decoded.is_none().then(Trouble::unreadable);
        let Workload { mut spec, status } = decoded.unwrap_or_default();
        let spec = spec.template.take().map_or(spec, |it| *it.spec);
        let (is_session, job) = (unreadable.is_none() && spec.job.is_none(), spec.job.unwrap_or_default());
        let pods =
            (kind == Kind::Deployment).then(|| managers.peek(object.key().name())).into_iter().flatten();
        let pods = pods
            .filter(|it| it.key().namespace() == object.key().namespace())
            .filter_map(|it| it.decode().ok());
        let trouble = Trouble::of(&status, &pods.collect::<Vec<_>>(), now);
        let (running, plain) = (status.job.unwrap_or_default(), |it: Option<String>| word(&it?));
        Self {
            kind: kind.name(),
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
            created: object.metadata().ok().and_then(|it| Some(it.creation_timestamp?.0.as_millisecond())),
            trouble: unreadable.or(trouble),
        }
    }

    fn is_troubled(&self) -> bool {
        self.trouble.is_some()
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
        ("started", |a, b| b.started.cmp(&a.started)),
        ("age", |a, b| b.created.cmp(&a.created)),
    ];

    fn texts(&self) -> impl Iterator<Item = &str> {
        let role = match (self.is_session, &self.cluster) {
            _ if self.kind == Kind::BlueGreen.name() => "blue/green pair",
            (_, Some(_)) => "job on",
            (true, None) => "session cluster",
            (false, None) => "application",
        };
        let states = [&self.cluster, &self.lifecycle, &self.state, &self.manager, &self.upgrade_mode];
        let optional = states.into_iter().flatten().chain(self.trouble.iter().map(|it| &it.cause));
        [&self.name, &self.namespace].into_iter().chain(optional).map(String::as_str).chain([role])
    }
}
