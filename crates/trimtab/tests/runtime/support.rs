//! What most tests need: a namespace, a proxy, a cluster behind it, and ways to see what happened.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use k8s_openapi::{
    api::{
        core::v1::ConfigMap,
        rbac::v1::{Role, RoleBinding},
    },
    apimachinery::pkg::apis::meta::v1::Condition,
};
use kube::{
    Api, CustomResource, CustomResourceExt,
    api::{DeleteParams, Patch, PatchParams},
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::{sync::OnceCell, task::JoinHandle};
use tokio_util::sync::CancellationToken;
use tracing::subscriber::DefaultGuard;
use trimtab::{
    Action, Cluster, ClusterBuilder, Controller, Diagnostics, Event, Events, Informer, Key, Kind, Manager,
    ManagerBuilder, QueueKey, Selection,
};
use trimtab_testkit::{ControlPlane, FaultProxy, Match, Verb, eventually};

pub const DEADLINE: Duration = Duration::from_mins(1);

/// A custom resource whose schema lets through what its type cannot read.
#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, schemars::JsonSchema)]
#[kube(group = "test.trimtab.dev", version = "v1", kind = "Widget", namespaced, status = "WidgetStatus")]
pub struct WidgetSpec {
    pub size: u32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, schemars::JsonSchema)]
pub struct WidgetStatus {
    #[serde(default)]
    pub note: String,
    #[serde(default)]
    #[schemars(schema_with = "trimtab::conditions::schema")]
    pub conditions: Vec<Condition>,
}

pub fn object<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

pub struct Rig {
    pub plane: &'static ControlPlane,
    pub namespace: String,
    pub proxy: FaultProxy,
    /// Behind the proxy. It retries quickly, and lists by pages, which every etcd can.
    pub cluster: Cluster,
}

impl Rig {
    pub async fn new() -> Self {
        Self::with(|cluster| cluster).await
    }

    pub async fn with(configure: impl FnOnce(ClusterBuilder) -> ClusterBuilder) -> Self {
        static WIDGETS: OnceCell<()> = OnceCell::const_new();
        let plane = ControlPlane::shared().await;
        let mut crd = json!(Widget::crd());
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"] =
            json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        WIDGETS.get_or_init(|| plane.install_crd(object(crd))).await;
        let proxy = FaultProxy::start(plane.config()).await.unwrap();
        let cluster = configure(quick(proxy.config())).build().unwrap();
        Self { plane, namespace: plane.namespace("runtime").await, proxy, cluster }
    }

    pub fn key(&self, name: &str) -> Key {
        Key::new(&self.namespace, name)
    }

    /// Straight to the server, as someone else.
    pub fn api<K: Kind<Scope = kube::core::NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.plane.client(), &self.namespace)
    }

    /// The ConfigMaps that [`put`](Self::put) makes.
    pub fn maps(&self) -> Selection<ConfigMap> {
        self.cluster.select().namespace(&self.namespace).labels("test")
    }

    pub async fn widgets(&self) -> Informer<Widget> {
        synced(self.cluster.select().namespace(&self.namespace)).await
    }

    pub fn map(&self, name: &str, value: &str) -> ConfigMap {
        config_map(&self.key(name), value)
    }

    pub async fn put(&self, name: &str, value: &str) -> ConfigMap {
        put(self.plane, &self.key(name), value).await
    }

    /// Creates or changes a Widget, as someone else.
    pub async fn put_widget(&self, name: &str, spec: Value) -> kube::core::ObjectMeta {
        let resource = kube::core::ApiResource::erase::<Widget>(&());
        let api = Api::<kube::core::DynamicObject>::namespaced_with(
            self.plane.client(),
            &self.namespace,
            &resource,
        );
        let widget = json!({"apiVersion": resource.api_version, "kind": "Widget", "metadata": {"name": name}, "spec": spec});
        api.patch(name, &PatchParams::apply("other").force(), &Patch::Apply(widget)).await.unwrap().metadata
    }

    pub async fn merge<K: Kind<Scope = kube::core::NamespaceResourceScope> + std::fmt::Debug>(
        &self,
        name: &str,
        patch: Value,
    ) -> K {
        self.api::<K>().patch(name, &PatchParams::default(), &Patch::Merge(patch)).await.unwrap()
    }

    pub async fn delete(&self, name: &str) {
        self.api::<ConfigMap>().delete(name, &DeleteParams::default()).await.unwrap();
    }

    /// Waits until a watch is open, and returns all that are.
    pub async fn open_watches(&self) -> trimtab_testkit::Watches {
        eventually("an open watch", || async {
            Some(self.proxy.watches(&watches())).filter(|open| open.count() > 0)
        })
        .await
    }

    pub fn manager(&self) -> ManagerBuilder {
        Manager::builder("test", &self.cluster).namespace(&self.namespace).election(None)
    }

    /// Runs a manager that has only this controller.
    pub fn run<K: QueueKey>(&self, controller: Controller<K>) -> Running {
        let manager = self.manager().build().unwrap();
        manager.add(controller).unwrap();
        Running::start(manager)
    }
}

pub fn quick(config: kube::Config) -> ClusterBuilder {
    let backoff = (Duration::from_millis(20), Duration::from_millis(200));
    Cluster::builder(config).field_manager("test").streaming_lists(false).watch_backoff(backoff.0, backoff.1)
}

pub fn config_map(key: &Key, value: &str) -> ConfigMap {
    object(json!({
        "metadata": {"namespace": key.namespace(), "name": key.name(), "labels": {"test": "yes"}},
        "data": {"value": value},
    }))
}

/// Creates or changes a ConfigMap, as someone else.
pub async fn put(plane: &ControlPlane, key: &Key, value: &str) -> ConfigMap {
    let api = Api::namespaced(plane.client(), key.namespace().unwrap());
    api.patch(key.name(), &PatchParams::apply("other").force(), &Patch::Apply(config_map(key, value)))
        .await
        .unwrap()
}

/// Lets `user` list and watch the ConfigMaps of one namespace.
pub async fn grant(plane: &ControlPlane, user: &str, namespace: &str) {
    let writer = quick(plane.config()).build().unwrap().writer_without_lease();
    let metadata = json!({"name": user, "namespace": namespace});
    let rules = json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list", "watch"]}]);
    writer.apply::<Role>(&object(json!({"metadata": metadata, "rules": rules}))).await.unwrap();
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": user});
    let binding =
        json!({"metadata": metadata, "roleRef": role, "subjects": [{"kind": "User", "name": user}]});
    writer.apply::<RoleBinding>(&object(binding)).await.unwrap();
}

pub fn watches() -> Match {
    Match::verb(Verb::Watch)
}

/// Lists of objects, as opposed to the one-item lists that only ask for the server's version.
pub fn lists() -> Match {
    Match::verb(Verb::List).when(|request| request.param("limit") != Some("1"))
}

pub async fn synced<T>(selection: Selection<T>) -> Informer<T> {
    let informer = selection.informer().unwrap();
    informer.wait_synced(DEADLINE).await.unwrap();
    informer
}

pub fn value_of(map: &ConfigMap) -> String {
    map.data.as_ref().unwrap()["value"].clone()
}

/// What the cache shows now, as `name=value` for each object.
pub fn contents(maps: &Informer<ConfigMap>) -> String {
    let all = maps.peek_all().unwrap().decode().unwrap();
    all.iter().map(|map| format!("{}={}", Key::of(map).name(), value_of(map))).collect::<Vec<_>>().join(" ")
}

pub async fn shows(maps: &Informer<ConfigMap>, wanted: &str) {
    maps.wait_synced(DEADLINE).await.unwrap();
    eventually(wanted, || async { Some(contents(maps)).filter(|it| it != wanted).map_or(Ok(()), Err) }).await;
}

fn describe(event: &Event<ConfigMap>) -> String {
    let (name, value) = (event.object().key().name(), value_of(&event.object().decode().unwrap()));
    match event {
        Event::Added(_) => format!("+{name}={value}"),
        Event::Updated { old, .. } => format!("{name}={}>{value}", value_of(&old.decode().unwrap())),
        Event::Deleted(_) => format!("-{name}={value}"),
        _ => format!("left {name}"),
    }
}

/// The next event, as `+name=value`, `name=old>new`, `-name=value` or `left name`.
pub async fn next(events: &mut Events<ConfigMap>) -> String {
    describe(&tokio::time::timeout(DEADLINE, events.recv()).await.unwrap().unwrap())
}

/// The waiting events in that form, in order of name.
pub fn waiting(events: &mut Events<ConfigMap>) -> Vec<String> {
    let mut all: Vec<_> = std::iter::from_fn(|| events.try_recv()).collect();
    all.sort_by_key(|event| event.object().key().clone());
    all.iter().map(describe).collect()
}

/// A manager that runs in the background.
pub struct Running {
    pub diagnostics: Diagnostics,
    pub stop: CancellationToken,
    pub task: JoinHandle<trimtab::Result<()>>,
}

impl Running {
    pub fn start(manager: Manager) -> Self {
        let (diagnostics, stop) = (manager.diagnostics(), CancellationToken::new());
        Self { diagnostics, task: tokio::spawn(manager.run_until(stop.clone().cancelled_owned())), stop }
    }

    /// Waits for it to stop by itself.
    pub async fn ended(self) -> trimtab::Result<()> {
        tokio::time::timeout(DEADLINE, self.task).await.unwrap().unwrap()
    }

    pub async fn stop(self) -> trimtab::Result<()> {
        self.stop.cancel();
        self.ended().await
    }

    /// Waits until the first controller has this many keys due, and none running.
    pub async fn holds(&self, keys: usize) {
        let status = || self.diagnostics.controllers().remove(0);
        eventually("the queue's depth", || async { status().depth == keys && status().running == 0 }).await;
    }

    /// How the runs of a key ended.
    pub fn outcomes(&self, key: &impl ToString) -> Vec<trimtab::Outcome> {
        self.diagnostics
            .key(&key.to_string())
            .into_iter()
            .flat_map(|it| it.runs)
            .map(|run| run.outcome)
            .collect()
    }
}

/// Counts how often each name occurs.
#[derive(Clone, Default)]
pub struct Tally(Arc<Mutex<BTreeMap<String, usize>>>);

impl Tally {
    /// Returns the new count.
    pub fn add(&self, name: &str) -> usize {
        *self.0.lock().entry(name.to_owned()).and_modify(|count| *count += 1).or_insert(1)
    }

    pub fn of(&self, name: &str) -> usize {
        self.0.lock().get(name).copied().unwrap_or(0)
    }

    pub async fn reaches(&self, name: &str, count: usize) {
        eventually(&format!("{name} {count} times"), || async { self.of(name) >= count }).await;
    }

    /// A controller of one worker that only counts the names of its keys.
    pub fn controller(&self) -> Controller {
        let tally = self.clone();
        let count = move |key: Key, _| {
            tally.add(key.name());
            std::future::ready(Ok(Action::Done))
        };
        Controller::from_fn("tally", count).workers(1)
    }
}

/// Everything that this thread logs, at any level, while it is alive.
pub struct Logs {
    text: Arc<Mutex<Vec<u8>>>,
    _guard: DefaultGuard,
}

struct Sink(Arc<Mutex<Vec<u8>>>);

impl std::io::Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl Logs {
    pub fn capture() -> Self {
        // With one subscriber, tracing caches each call site's interest from whichever thread gets there
        // first, and that may be another test's, which has none.
        static SECOND: std::sync::OnceLock<tracing::Dispatch> = std::sync::OnceLock::new();
        SECOND.get_or_init(|| tracing::Dispatch::new(tracing_subscriber::registry()));
        let text = Arc::<Mutex<Vec<u8>>>::default();
        let sink = text.clone();
        let logs = tracing_subscriber::fmt()
            .with_env_filter("trace,h2=off,hyper_util=off,tower=off")
            .with_ansi(false);
        Self {
            text,
            _guard: tracing::subscriber::set_default(logs.with_writer(move || Sink(sink.clone())).finish()),
        }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.text.lock()).into_owned()
    }
}
