//! A cluster with the scheduler installed, replicas that can be killed, and one address in front of their webhooks.

use std::{
    io::{self, Write},
    net::SocketAddr,
    ops::Deref,
    time::Duration,
};

use futures::future::join_all;
use kube::Config;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    runtime::Runtime,
    sync::{Mutex, MutexGuard, oneshot, watch},
};
use trimtab::{Cluster, Election, Manager, webhook::WebhookServer};
use trimtab_scheduler::{HttpApi, Scheduler, install::Install};
use trimtab_testkit::{ControlPlane, Nodes, eventually};

use crate::user::{User, object, with};

pub const HOME: &str = "trimtab-system";
pub const USER_INFO: &str = "yunikorn.apache.org/user.info";
const LOOPBACK: &str = "127.0.0.1:0";

/// A scheduler sees the whole cluster, so tests take turns. This holds the shared plane's token.
static TURN: Mutex<String> = Mutex::const_new(String::new());

/// While a test holds this, a scheduler's loop blocks when it logs that it pauses, as on a full pipe.
pub static PAUSE_LOG: Mutex<()> = Mutex::const_new(());

struct Log;

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let line = String::from_utf8_lossy(bytes);
        if line.contains("placement follows the state") {
            std::thread::spawn(|| drop(PAUSE_LOG.blocking_lock())).join().unwrap();
        }
        print!("{line}");
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Grants a service account the permissions of `install`, and gives its token.
pub async fn install(plane: &ControlPlane) -> String {
    let admin = User(plane.client());
    admin.create(object("Namespace", HOME)).await;
    admin.create(object("ServiceAccount", &format!("{HOME}/trimtab"))).await;
    for grant in Install::new().needs(HOME).grants(HOME, "trimtab") {
        admin.create(grant).await;
    }
    let token = plane.token(HOME, "trimtab", Duration::from_hours(2)).await.unwrap();
    let ourselves = plane.config_for_token(&token).try_into().unwrap();
    let maps = kube::Api::<k8s_openapi::api::core::v1::ConfigMap>::namespaced(ourselves, HOME);
    eventually("our permissions to take effect", || maps.get_opt("yunikorn-configs")).await;
    token
}

fn binding(kind: &str, path: &str, role: &str, subject: &Value) -> Value {
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": role});
    with(object(&format!("{kind}Binding"), path), json!({"roleRef": role, "subjects": [subject]}))
}

/// A manager on a runtime of its own. Dropping it is a kill: every task ends where it stands.
pub struct Replica {
    runtime: Option<Runtime>,
    pub cluster: Cluster,
    pub api: HttpApi,
    webhooks: SocketAddr,
    probes: SocketAddr,
    ready: watch::Receiver<bool>,
}

pub struct Launch {
    pub config: Config,
    pub scheduler: Scheduler,
    pub election: Option<Election>,
    /// Acts on the cluster before the component is added.
    pub prepare: fn(&Cluster),
    pub url: String,
}

impl Launch {
    pub fn new(config: Config) -> Self {
        let url = format!("https://{LOOPBACK}");
        Self { config, scheduler: Scheduler::new(), election: None, prepare: |_| (), url }
    }

    /// Does not wait until it is ready.
    pub async fn start(self) -> Replica {
        let log = tracing_subscriber::fmt()
            .with_env_filter(std::env::var("RUST_LOG").unwrap_or_else(|_| "trimtab=warn".into()));
        let _ = log.with_writer(|| Log).try_init();
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
        let ((tell, told), (is_ready, ready)) = (oneshot::channel(), watch::channel(false));
        runtime.spawn(async move {
            let cluster = Cluster::builder(self.config).build().unwrap();
            (self.prepare)(&cluster);
            let webhooks = WebhookServer::new(LOOPBACK.parse().unwrap()).url(&self.url);
            let manager = Manager::builder("trimtab", &cluster).namespace(HOME).election(self.election);
            let manager =
                manager.webhook_server(webhooks).probe_address(LOOPBACK.parse().unwrap()).build().unwrap();
            let api = self.scheduler.add_to(&manager).await.unwrap();
            let ready = manager.ready();
            tokio::spawn(async move {
                ready.await;
                is_ready.send_replace(true);
            });
            tell.send((cluster, api, manager.webhook_address().unwrap(), manager.probe_address().unwrap()))
                .ok()
                .unwrap();
            manager.run_until(std::future::pending()).await.unwrap();
        });
        let (cluster, api, webhooks, probes) = told.await.unwrap();
        Replica { runtime: Some(runtime), cluster, api, webhooks, probes, ready }
    }
}

impl Replica {
    pub fn has_been_ready(&self) -> bool {
        *self.ready.borrow()
    }

    /// The whole HTTP answer of a probe, or nothing if that takes more than a second.
    pub async fn probe(&self, path: &str) -> String {
        // A blocked worker may be the one that was to poll the sockets, and this wakes another.
        self.runtime.as_ref().unwrap().spawn(async {});
        let (mut stream, mut answer) = (TcpStream::connect(self.probes).await.unwrap(), String::new());
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
        let _ = tokio::time::timeout(Duration::from_secs(1), stream.read_to_string(&mut answer)).await;
        answer
    }

    pub async fn ready(self) -> Self {
        eventually("the replica to be ready", || async { self.has_been_ready() }).await;
        self
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        // A runtime cannot be waited for from within another.
        let runtime = self.runtime.take();
        std::thread::spawn(|| drop(runtime)).join().unwrap();
    }
}

/// One test's turn on the shared plane, which has no pod, node, replica or configuration yet.
/// It acts as the administrator.
pub struct Site {
    pub plane: &'static ControlPlane,
    pub namespace: String,
    admin: User,
    front: SocketAddr,
    backend: watch::Sender<Option<SocketAddr>>,
    token: MutexGuard<'static, String>,
}

impl Deref for Site {
    type Target = User;

    fn deref(&self) -> &User {
        &self.admin
    }
}

impl Site {
    pub async fn new() -> Self {
        let (mut token, plane) = (TURN.lock().await, ControlPlane::shared().await);
        let admin = User(plane.client());
        if token.is_empty() {
            let everybody = json!({"kind": "Group", "name": "people"});
            admin.create(binding("ClusterRole", "people", "edit", &everybody)).await;
            *token = install(plane).await;
        }
        let listener = TcpListener::bind(LOOPBACK).await.unwrap();
        let (front, backend) = (listener.local_addr().unwrap(), watch::Sender::new(None));
        tokio::spawn(forward(listener, backend.subscribe()));
        let site = Self { plane, namespace: plane.namespace("test").await, admin, front, backend, token };
        // An earlier test's webhooks that fail closed would refuse until this test serves its own.
        site.delete(&object("ValidatingWebhookConfiguration", "trimtab-scheduler"), 0).await;
        for kind in ["Deployment", "ReplicaSet", "Job", "Pod", "Node"] {
            site.delete_all(kind).await;
        }
        for map in [config_map(json!({})), last_good()] {
            site.delete(&map, 0).await;
        }
        eventually("those webhooks to be gone", || site.rehearse(site.pod("probe", "0"))).await;
        site
    }

    pub async fn delete_all(&self, kind: &str) {
        join_all(self.list(kind, "").await.iter().map(|it| self.delete(it, 0))).await;
    }

    /// Simulated nodes, which live as long as the result.
    pub async fn nodes(&self, pool: &str, count: usize, cpu: &str) -> Nodes {
        let nodes =
            Nodes::builder(count).pool(pool).capacity("cpu", cpu).start(self.plane.config()).await.unwrap();
        for name in nodes.names() {
            self.until(&object("Node", name), "to lose its taints", |it| {
                it["spec"]["taints"].is_null().then_some(())
            })
            .await;
        }
        nodes
    }

    /// Somebody who may edit workloads anywhere.
    pub fn person(&self, name: &str, group: &str) -> User {
        User(self.plane.config_for(name, &[group, "people"]).try_into().unwrap())
    }

    /// The configuration of our own account.
    pub fn account(&self) -> Config {
        self.plane.config_for_token(&self.token)
    }

    pub fn launch(&self, config: Config) -> Launch {
        Launch { url: format!("https://{}", self.front), ..Launch::new(config) }
    }

    pub async fn start(&self) -> Replica {
        self.serve(self.launch(self.account())).await
    }

    /// Starts a replica, and waits until the API server calls its webhooks.
    pub async fn serve(&self, launch: Launch) -> Replica {
        let replica = launch.start().await.ready().await;
        self.backend.send_replace(Some(replica.webhooks));
        eventually("the API server to call the webhooks", || async {
            let pod = self.rehearse(self.pod("probe", "0")).await.ok()?;
            let refusal = self.rehearse(config_map(json!({"kubernetes.qps": "none"}))).await.err()?;
            (pod["metadata"]["annotations"][USER_INFO].is_string() && refusal.contains("denied"))
                .then_some(())
        })
        .await;
        replica
    }

    /// Cuts the API server off from the webhooks.
    pub fn unplug(&self) {
        self.backend.send_replace(None);
    }

    /// Stores a queue file whose partition has these fields.
    pub async fn configure(&self, partition: Value) {
        let map = config_map(json!({"queues.yaml": json!({"partitions": [partition]}).to_string()}));
        if self.patch(&map, map.clone()).await.is_err() {
            self.create(map).await;
        }
    }

    /// A pod of ours that is an application of its own.
    pub fn pod(&self, name: &str, cpu: &str) -> Value {
        let container = json!({"name": "main", "image": "none", "resources": {"requests": {"cpu": cpu}}});
        let more = json!({
            "metadata": {"labels": {"applicationId": name}},
            "spec": {"schedulerName": "trimtab", "containers": [container]},
        });
        with(object("Pod", &format!("{}/{name}", self.namespace)), more)
    }

    /// The same, asking for a queue.
    pub fn pod_in(&self, queue: &str, name: &str, cpu: &str) -> Value {
        with(self.pod(name, cpu), json!({"metadata": {"labels": {"queue": queue}}}))
    }

    /// A workload of one pod of ours.
    pub fn workload(&self, kind: &str, name: &str) -> Value {
        let template = json!({"metadata": {"labels": {"app": name}}, "spec": self.pod("", "1")["spec"]});
        let job = json!({"template": with(template.clone(), json!({"spec": {"restartPolicy": "Never"}}))});
        let spec = match kind {
            "Job" => job,
            "CronJob" => json!({"schedule": "0 0 * * *", "jobTemplate": {"spec": job}}),
            "ReplicationController" => json!({"template": template}),
            _ => json!({"selector": {"matchLabels": {"app": name}}, "template": template}),
        };
        with(object(kind, &format!("{}/{name}", self.namespace)), json!({"spec": spec}))
    }

    /// Waits until the namespace has a pod that is not one of `known`.
    pub async fn new_pod(&self, known: &[&Value]) -> Value {
        let is_new = |pod: &Value| known.iter().all(|it| it["metadata"]["uid"] != pod["metadata"]["uid"]);
        eventually("a pod", || async { self.list("Pod", &self.namespace).await.into_iter().find(is_new) })
            .await
    }
}

pub fn config_map(data: Value) -> Value {
    let mut map = object("ConfigMap", &format!("{HOME}/yunikorn-configs"));
    map["data"] = data;
    map
}

/// Where the scheduler stores its last good configuration.
pub fn last_good() -> Value {
    object("ConfigMap", &format!("{HOME}/trimtab-scheduler-last-good"))
}

/// A partition in which anybody may submit to these queues.
pub fn open_to_all(queues: Value) -> Value {
    let mut root = json!({"name": "root", "submitacl": "*"});
    root["queues"] = queues;
    json!({"queues": [root]})
}

async fn forward(listener: TcpListener, backend: watch::Receiver<Option<SocketAddr>>) {
    while let Ok((mut from, _)) = listener.accept().await {
        let mut backend = backend.clone();
        tokio::spawn(async move {
            let address = (*backend.borrow_and_update())?;
            let mut to = TcpStream::connect(address).await.ok()?;
            from.set_nodelay(true).and(to.set_nodelay(true)).ok()?;
            tokio::select! {
                _ = tokio::io::copy_bidirectional(&mut from, &mut to) => Some(()),
                _ = backend.changed() => None,
            }
        });
    }
}
