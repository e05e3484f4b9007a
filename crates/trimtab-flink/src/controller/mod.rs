//! The controllers around the planner: their watches, status writes and Events.

mod autoscale;
mod blue_green;
pub mod canary;
mod commands;
mod observe;
mod sample;
mod shipped;
mod snapshots;
pub mod views;
mod workloads;

use std::{collections::HashMap, path::PathBuf, sync::Arc, time::Duration};

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Pod},
};
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;
use tokio::sync::watch;
use trimtab::{
    Cached, Cluster, Component, ConfigError, Context, Controller, Event, Failure, Index, Informer, Key,
    Scope, Selector, Subject, Writes, predicate,
};

use self::views::{ClusterState, Data, JobOfSnapshot, Labelled, PodView, Rollout};
use crate::{
    api::{BlueGreen, Color, Kind, Note, Object, STARTED, Snapshot, Workload},
    config::{effective::Effective, options, settings::Settings},
    metrics::Statistics,
    objects::{FLINK_SELECTOR, MANAGER_SELECTOR},
    plan::{self, Memory},
    plugins::{Listeners, News, Plugins},
    rest::{self, Clients, Rest},
};

/// What `reconcile.parallelism: -1` stands for.
const MANY_WORKERS: usize = 4096;
/// A reconcile that needs more steps than this is requeued, so that other keys get a turn.
const MAX_STEPS: usize = 32;
/// A submission has a limit of its own, which must be the shorter.
const RECONCILE_TIMEOUT: Duration = Duration::from_hours(2);

/// In-memory state of a resource between reconciles.
#[derive(Clone, Default)]
struct ResourceState {
    uid: Option<String>,
    plan: Memory,
    /// The generation that the validator plug-ins have accepted.
    approved: Option<i64>,
    /// The generation whose unknown keys have been reported.
    warned: Option<i64>,
    reported: autoscale::Reported,
}

pub struct Operator {
    cluster: Cluster,
    pub settings: watch::Receiver<Arc<Settings>>,
    pub scope: Scope,
    /// Chooses our resources. It is read once, at the start.
    pub selector: Selector,
    pub plugins: Plugins,
    pub listeners: Listeners,
    pub statistics: Statistics,
    clients: Clients,
    /// The folders of the operator's configuration.
    folders: Vec<PathBuf>,
    pub deployments: Informer<Workload>,
    pub session_jobs: Informer<Workload>,
    pub blue_greens: Informer<BlueGreen>,
    snapshots: Informer<Snapshot>,
    snapshots_by_job: Index<Snapshot>,
    jobs_by_cluster: Index<Workload>,
    rollouts: Informer<Rollout>,
    /// JobManager pods, or every pod if the watch is shared.
    pods: Informer<Labelled>,
    pub pods_by_cluster: Index<PodView>,
    autoscalers: Informer<Data>,
    kept: Mutex<HashMap<(Kind, Key), ResourceState>>,
    capacity: autoscale::CapacityCache,
    canaries: canary::Canaries,
}

impl Operator {
    pub fn new(
        manager: &trimtab::Manager,
        settings: watch::Receiver<Arc<Settings>>,
        plugins: Plugins,
        clients: Clients,
        folders: Vec<PathBuf>,
        watches_all_pods: bool,
    ) -> trimtab::Result<Self> {
        let (cluster, first) = (manager.cluster().clone(), settings.borrow().clone());
        let scope = first.namespaces().map_or_else(Scope::all, Scope::namespaces);
        let ours = |kind: Kind| {
            cluster.select_dynamic(kind.resource()).scope(&scope).labels(&first.get(options::LABEL_SELECTOR))
        };
        let session_jobs = ours(Kind::SessionJob).view::<Workload>().informer()?;
        let snapshots = ours(Kind::Snapshot).optional().view::<Snapshot>().informer()?;
        let pods = cluster.select::<Pod>().view::<Labelled>();
        let pods =
            if watches_all_pods { pods } else { pods.scope(&scope).labels(MANAGER_SELECTOR) }.informer()?;
        Ok(Self {
            deployments: ours(Kind::Deployment).view().informer()?,
            blue_greens: ours(Kind::BlueGreen).optional().view().informer()?,
            snapshots_by_job: snapshots
                .view::<JobOfSnapshot>()
                .index(|it| it.spec.job_reference.map(|job| job_label(job.kind, &job.name)))
                .view(),
            jobs_by_cluster: session_jobs.index(|job| plan::cluster_of(&job)),
            rollouts: cluster
                .select::<Deployment>()
                .scope(&scope)
                .labels(FLINK_SELECTOR)
                .view()
                .informer()?,
            pods_by_cluster: pods.index(Labelled::managed_cluster).view(),
            autoscalers: cluster
                .select::<ConfigMap>()
                .scope(&scope)
                .labels("component=autoscaler")
                .view()
                .informer()?,
            listeners: Listeners::start(manager, &plugins.listeners),
            canaries: canary::Canaries::new(manager, &first),
            // The settings have checked it.
            selector: first.get(options::LABEL_SELECTOR).parse().unwrap_or_default(),
            statistics: Statistics::new(&first),
            kept: Mutex::default(),
            capacity: autoscale::CapacityCache::default(),
            session_jobs,
            snapshots,
            pods,
            cluster,
            settings,
            scope,
            plugins,
            clients,
            folders,
        })
    }

    pub fn add_controllers(self: &Arc<Self>, component: &Component) -> Result<(), ConfigError> {
        // Our own status writes trigger no reconcile. A deletion raises the generation.
        fn is_user_change<T>(event: &Event<T>) -> bool {
            predicate::generation_changed(event) || predicate::labels_changed(event)
        }
        fn sibling<T>(object: &Cached<T>, name: Option<String>) -> Option<Key> {
            Some(Key::new(object.key().namespace()?, &name?))
        }
        let of_snapshots = |kind| {
            move |snapshot: &Cached<Snapshot>| {
                let job = snapshot.view::<JobOfSnapshot>().decode().ok()?.spec.job_reference?;
                sibling(snapshot, (job.kind == kind).then_some(job.name))
            }
        };
        let scope = self.scope.clone();
        let is_deleted = |event: &Event<Workload>| matches!(event, Event::Deleted(_));
        let deployments = self
            .controller(Kind::Deployment)
            .reconciles(self.deployments.changes().filter(is_user_change))
            .watches(&self.rollouts, |it| sibling(it, it.label("app")))
            .watches(&self.pods, move |pod| {
                let cluster = sibling(pod, pod.decode().ok()?.managed_cluster())?;
                scope.contains(cluster.namespace()?).then_some(cluster)
            })
            .watches(self.session_jobs.changes().filter(is_deleted), |job| {
                sibling(job, plan::cluster_of(&job.decode().ok()?))
            })
            .watches(&self.snapshots, of_snapshots(Kind::Deployment))
            .reads(&self.autoscalers);
        let jobs = self.jobs_by_cluster.clone();
        let jobs_on = move |cluster: &Cached<Workload>| {
            let (named, namespace) = (jobs.peek(cluster.key().name()), cluster.key().namespace());
            named.keys().filter(|job| job.namespace() == namespace).cloned().collect::<Vec<_>>()
        };
        let session_jobs = self
            .controller(Kind::SessionJob)
            .reconciles(self.session_jobs.changes().filter(is_user_change))
            .watches(self.deployments.changes().filter(predicate::changed::<ClusterState, _>), jobs_on)
            .watches(&self.snapshots, of_snapshots(Kind::SessionJob))
            .reads(&self.rollouts)
            .reads(&self.autoscalers);
        let snapshots = self
            .controller(Kind::Snapshot)
            .reconciles(self.snapshots.changes().filter(predicate::generation_changed))
            .reads(&self.deployments)
            .reads(&self.session_jobs);
        // By name and not by owner, so that a resource also hears of a FlinkDeployment that is in its way.
        let parents = self.blue_greens.clone();
        let parent_of = move |child: &Cached<Workload>| {
            let name = Color::BOTH.iter().find_map(|it| child.key().name().strip_suffix(&it.child_of("")));
            sibling(child, name.map(String::from)).filter(|key| !matches!(parents.peek(key), Ok(None)))
        };
        let blue_greens = self
            .controller(Kind::BlueGreen)
            .reconciles(
                self.blue_greens
                    .changes()
                    .filter(|it| is_user_change(it) || predicate::annotations_changed(it)),
            )
            .watches(&self.deployments, parent_of)
            .reads(&self.rollouts)
            .reads(&self.autoscalers);
        [deployments, session_jobs, snapshots, blue_greens]
            .into_iter()
            .try_for_each(|it| component.add(it).map(drop))
    }

    fn controller(self: &Arc<Self>, kind: Kind) -> Controller {
        let (operator, settings) = (self.clone(), self.settings());
        let controller = Controller::from_fn(kind.plural(), move |key: Key, context: Context| {
            let operator = operator.clone();
            async move {
                let result = match kind {
                    Kind::Snapshot => operator.reconcile_snapshot(&key, &context).await,
                    Kind::BlueGreen => Box::pin(operator.reconcile_blue_green(&key, &context)).await,
                    Kind::Deployment | Kind::SessionJob => {
                        operator.reconcile_workload(kind, &key, &context).await
                    }
                };
                // Its namespace may have left the scope meanwhile, which would leak the state recorded since.
                if !operator.scope.contains(key.namespace().unwrap_or_default()) {
                    operator.forget_absent();
                }
                result.map_err(|failure| {
                    failure.retry_after(operator.settings().retry_delay(context.failures()))
                })
            }
        });
        let workers = usize::try_from(settings.get(options::PARALLELISM)).unwrap_or(MANY_WORKERS);
        // The backoff is negligible, since each failure sets its own retry delay.
        let controller = controller
            .workers(workers)
            .timeout(RECONCILE_TIMEOUT)
            .backoff(Duration::from_millis(5), Duration::from_millis(50));
        match settings.get(options::RATE_LIMIT) {
            // Each status of its FlinkDeployments wakes it, and while it waits a job may be down.
            limit if limit == 0 || kind == Kind::BlueGreen => controller,
            limit => controller.rate_limit(limit, settings.get(options::RATE_PERIOD)),
        }
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.settings.borrow().clone()
    }

    pub fn workloads(&self, kind: Kind) -> &Informer<Workload> {
        if kind == Kind::SessionJob { &self.session_jobs } else { &self.deployments }
    }

    /// Reads from the API server. An invalid name is not found.
    pub async fn get_live(
        &self,
        kind: Kind,
        namespace: &str,
        name: &str,
    ) -> trimtab::Result<Option<Workload>> {
        if !trimtab::names::is_dns_subdomain(name) {
            return Ok(None);
        }
        self.cluster.select_dynamic(kind.resource()).view().get(&Key::new(namespace, name)).await
    }

    async fn cluster_of(&self, job: &Workload, is_live: bool) -> trimtab::Result<Option<Workload>> {
        let name = plan::cluster_of(job)
            .filter(|it| job.kind == Kind::SessionJob && trimtab::names::is_dns_label(it));
        let Some(key) = name.map(|name| Key::new(job.namespace(), &name)) else { return Ok(None) };
        // The label selector may hide it from the cache.
        match self.deployments.get(&key).await? {
            Some(cluster) if !is_live => Ok(Some(cluster)),
            _ => self.get_live(Kind::Deployment, job.namespace(), key.name()).await,
        }
    }

    fn rest(&self, conf: &Effective) -> Result<Rest, rest::Error> {
        self.clients.to(conf, self.settings().get(options::CLIENT_TIMEOUT))
    }

    /// For calls that change something, which a deposed leader must not make.
    fn rest_as_leader(&self, conf: &Effective, context: &Context) -> Result<Rest, Failure> {
        context.component().leadership().term().ok_or("this replica does not hold the lease")?;
        Ok(self.rest(conf)?)
    }

    /// Stores a status, if it differs and the object has not changed since it was read.
    async fn save<S, T>(&self, context: &Context, object: &mut Object<S, T>, status: T) -> trimtab::Result<()>
    where
        Object<S, T>: Clone + Serialize + DeserializeOwned + Send + Sync,
        T: PartialEq + Serialize + Send,
    {
        if object.status != status {
            let saved = writes::<Object<S, T>>(context, object.kind)
                .status()
                .update(object, |it| it.status = status)
                .await?;
            self.listeners.emit(|| News::Status {
                object: object.reference(),
                old: json!(object.status),
                new: json!(saved.status),
            });
            *object = saved;
        }
        Ok(())
    }

    fn emit(&self, context: &Context, object: &impl Subject, note: Note) {
        let reason = note.reason.to_string();
        let recorder = context.recorder().with_source(note.reason.source());
        if note.is_warning {
            recorder.warning(object, &reason, &note.text);
        } else {
            recorder.normal(object, &reason, &note.text);
        }
        tracing::info!(reason, "{}", note.text);
        self.listeners.emit(|| News::Event {
            object: object.reference(),
            warning: note.is_warning,
            reason,
            message: note.text,
        });
    }

    /// Drops the state of resources that vanished without a reconcile: with their namespace, or under another leader.
    pub fn forget_absent(&self) {
        let is_there = |kind: Kind, key: &Key| {
            let informer =
                if kind == Kind::BlueGreen { self.blue_greens.view() } else { self.workloads(kind).clone() };
            self.scope.contains(key.namespace().unwrap_or_default())
                && !matches!(informer.peek(key), Ok(None))
        };
        self.kept.lock().retain(|(kind, key), _| is_there(*kind, key));
        self.statistics.retain(is_there);
    }
}

fn writes<T>(context: &Context, kind: Kind) -> Writes<T> {
    context.writer().of_dynamic(kind.resource()).view()
}

/// A backup keeps this mark, so that a restored resource does not start its job empty.
async fn mark_started<S, T>(context: &Context, object: &mut Object<S, T>) -> trimtab::Result<()>
where
    Object<S, T>: Clone + Serialize + DeserializeOwned + Send + Sync,
{
    if !object.is_marked_started() {
        let mark = (STARTED.to_owned(), object.name().to_owned());
        *object = writes::<Object<S, T>>(context, object.kind)
            .update(object, |it| it.metadata.annotations.get_or_insert_default().extend([mark]))
            .await?;
    }
    Ok(())
}

fn job_label(kind: Kind, name: &str) -> String {
    format!("{}/{name}", kind.name())
}
