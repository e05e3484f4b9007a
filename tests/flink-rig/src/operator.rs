//! The operator within a test's process, under the rights that its installation grants.

use std::{net::SocketAddr, path::PathBuf, pin::pin, sync::Arc};

use k8s_openapi::{
    api::core::v1::ServiceAccount,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, Config,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};
use tokio::{runtime::Runtime, sync::oneshot};
use trimtab::{Cluster, Manager, webhook::WebhookServer};
use trimtab_flink::{Flink, install::Install};
use trimtab_testkit::{FaultProxy, Match, eventually};

use crate::{Tripwire, User, with};

/// The operator's own namespace.
pub const HOME: &str = "flink-operator";
const LOOPBACK: &str = "127.0.0.1:0";

/// Defines the kinds, over any that are there, and returns the token of a service account with the operator's rights.
pub async fn install(admin: &User) -> String {
    let (needs, home) = (Install::new().needs(HOME), User { namespace: HOME.into(), ..admin.clone() });
    for crd in &needs.crds {
        let name = crd.metadata.name.clone().unwrap();
        let crds = Api::<CustomResourceDefinition>::all(admin.client.clone());
        crds.patch(&name, &PatchParams::apply("test").force(), &Patch::Apply(&crd)).await.unwrap();
        let established =
            |it: &Value| it["status"]["conditions"].to_string().contains("InitialNamesAccepted");
        admin.until(&format!("CustomResourceDefinition/{name}"), "to be served", established).await;
    }
    if home.try_create(&format!("Namespace/{HOME}"), json!({})).await.is_ok() {
        home.create("ServiceAccount/operator", json!({})).await;
        for mut grant in needs.grants(HOME, "operator") {
            // `trimtab install` on the same cluster would give a binding of the usual name to its own account.
            if let Some(role) = grant["roleRef"]["name"].as_str() {
                grant["metadata"]["name"] = format!("{role}-rig").into();
            }
            let [kind, name] = [&grant["kind"], &grant["metadata"]["name"]].map(|it| it.as_str().unwrap());
            home.create(&format!("{kind}/{name}"), grant.clone()).await;
        }
    }
    let request = http::Request::post(format!("/api/v1/namespaces/{HOME}/serviceaccounts/operator/token"))
        .header("content-type", "application/json");
    let accounts = Api::<ServiceAccount>::namespaced(admin.client.clone(), HOME);
    eventually("the service account", || accounts.get("operator")).await;
    let issued: Value = admin
        .client
        .request(request.body(br#"{"spec":{"expirationSeconds":7200}}"#.to_vec()).unwrap())
        .await
        .unwrap();
    issued["status"]["token"].as_str().unwrap().into()
}

/// How to start an operator.
#[derive(Clone)]
pub struct Setup {
    /// How it reaches the API server.
    pub config: Config,
    /// Its options. It serves no webhooks unless told to.
    pub flink: Flink,
    /// Whether to prepare for webhooks.
    pub webhooks: bool,
    folder: Arc<tempfile::TempDir>,
    namespace: String,
}

impl Setup {
    /// An operator of one namespace, with short intervals.
    pub fn new(config: Config, namespace: &str) -> Self {
        let folder = Arc::new(tempfile::tempdir().unwrap());
        let setup =
            Self { config, flink: Flink::new(), webhooks: false, folder, namespace: namespace.into() };
        setup.configure(json!({}));
        setup
    }

    /// The folder of its configuration.
    pub fn folder(&self) -> PathBuf {
        self.folder.path().into()
    }

    /// Rewrites its file, with these keys of `kubernetes.operator.` besides the usual ones.
    pub fn configure(&self, keys: Value) {
        let usual = json!({
            "watched.namespaces": self.namespace,
            "reconcile.interval": "500 ms",
            "observer.progress-check.interval": "200 ms",
            "observer.rest-ready.delay": "0",
            "retry.initial.interval": "200 ms",
            "rate-limiter.limit": 1000,
        });
        std::fs::write(
            self.folder().join("config.yaml"),
            json!({"kubernetes.operator": with(usual, keys)}).to_string(),
        )
        .unwrap();
    }

    /// Starts it, and waits until it is ready.
    pub async fn start(&self) -> Operator {
        let (mut operator, ready) = self.spawn();
        operator.probes = ready.await.unwrap();
        operator
    }

    fn spawn(&self) -> (Operator, oneshot::Receiver<SocketAddr>) {
        let log = tracing_subscriber::fmt().with_env_filter(
            std::env::var("RUST_LOG").unwrap_or_else(|_| "trimtab=warn,trimtab_flink=info".into()),
        );
        let _ = log.with_test_writer().try_init();
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let (setup, (tell, ready)) = (self.clone(), oneshot::channel());
        runtime.spawn(async move {
            let cluster = Cluster::builder(setup.config.clone()).build().unwrap();
            let flink =
                setup.flink.clone().webhooks(setup.webhooks).folders(&[setup.folder()]).await.unwrap();
            let webhooks = WebhookServer::new(LOOPBACK.parse().unwrap()).url(&format!("https://{LOOPBACK}"));
            let builder = Manager::builder("trimtab", &cluster)
                .namespace(HOME)
                .election(None)
                .probe_address(LOOPBACK.parse().unwrap());
            let manager = flink.configure(builder.webhook_server(webhooks), true).unwrap().build().unwrap();
            flink.add_to(&manager).await.unwrap();
            let (is_ready, probes) = (manager.ready(), manager.probe_address().unwrap());
            let announce = async move {
                is_ready.await;
                let _ = tell.send(probes);
                std::future::pending::<()>().await;
            };
            manager.run_until(announce).await.unwrap();
        });
        (Operator { runtime: Some(runtime), probes: LOOPBACK.parse().unwrap() }, ready)
    }
}

/// A manager on a runtime of its own. Dropping it is a kill: every task ends where it stands.
pub struct Operator {
    runtime: Option<Runtime>,
    probes: SocketAddr,
}

impl Operator {
    /// The code and text of `/healthz` or `/metrics`.
    pub async fn probe(&self, path: &str) -> (u16, String) {
        let reply = crate::client(None).get(format!("http://{}{path}", self.probes)).send().await.unwrap();
        (reply.status().as_u16(), reply.text().await.unwrap())
    }

    /// Waits until its metrics have this text.
    pub async fn until_metric(&self, text: &str) {
        eventually(text, || async {
            let metrics = self.probe("/metrics").await.1;
            if metrics.contains(text) { Ok(()) } else { Err(metrics) }
        })
        .await;
    }

    /// Waits until it has made at least this many passes over FlinkDeployments.
    pub async fn until_passes(&self, count: u32) {
        let name = r#"controller_runtime_reconcile_time_seconds_count{controller="flinkdeployments"} "#;
        eventually("its passes", || async {
            let metrics = self.probe("/metrics").await.1;
            metrics.lines().find_map(|it| it.strip_prefix(name)?.parse::<u32>().ok()) >= Some(count)
        })
        .await;
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        // A runtime cannot be waited for from within another.
        let runtime = self.runtime.take();
        std::thread::spawn(|| drop(runtime)).join().unwrap();
    }
}

/// An operator that is killed again and again.
pub struct Crashing {
    setup: Setup,
    proxy: FaultProxy,
    wire: Tripwire,
}

impl Crashing {
    /// `rest_proxy` is the way to the JobManagers, if not by their names.
    pub async fn new(setup: &Setup, rest_proxy: Option<&str>) -> Self {
        let (proxy, wire) =
            (FaultProxy::start(setup.config.clone()).await.unwrap(), Tripwire::start(rest_proxy).await);
        let setup = Setup {
            config: proxy.config(),
            flink: setup.flink.clone().rest_proxy(wire.url()),
            ..setup.clone()
        };
        Self { setup, proxy, wire }
    }

    /// Runs operators until `goal` is reached, and returns how many were killed.
    ///
    /// Each dies as its first write to Kubernetes lands, before it has the answer. Or else it dies so at a call to
    /// Flink, one call later than the operator before it. So each write of the whole way, to either, is somebody's last.
    /// `with_reads`, calls that only read count too, and the count does not begin again after a write.
    pub async fn until<T>(&self, with_reads: bool, goal: impl Future<Output = T>) -> usize {
        let (mut goal, mut killed, mut calls) = (pin!(goal), 0, 1);
        loop {
            self.proxy.heal();
            let wrote = self.proxy.stop_after_writes(1, &Match::writes().except("events"));
            let called = self.wire.after(calls, with_reads);
            let operator = self.setup.spawn();
            tokio::select! {
                () = wrote => calls = if with_reads { calls } else { 1 },
                _ = called => calls += 1,
                _ = &mut goal => return killed,
            }
            drop(operator);
            killed += 1;
        }
    }
}
