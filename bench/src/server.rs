//! The control plane under a scenario, and the writes that load it.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use http::{Method, Request, header};
use http_body_util::BodyExt;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};
use tokio::time::Instant;
use trimtab_testkit::{Binaries, ControlPlane, ControlPlaneBuilder, eventually, write_kubeconfig};

use crate::population::Replica;

/// Enough to keep the server busy while etcd waits for the disk.
const WRITERS: usize = 8;
const MAX_ATTEMPTS: u32 = 20;
const DEFAULT_SCHEDULER: &str = "default-scheduler";
/// The user that the harness and the entrants act as.
pub const USER: &str = "system:serviceaccount:default:bench";
/// The API server and kube-scheduler need the same.
pub const GANG_GATES: &str = "--feature-gates=GenericWorkload=true,TopologyAwareWorkloadScheduling=true";

pub struct Server {
    pub plane: ControlPlane,
    pub client: Client,
    pub kubeconfig: PathBuf,
}

impl Server {
    /// There is no controller manager, whose garbage collector would delete pods with made-up owners.
    pub async fn start(keep: Option<PathBuf>) -> Result<Self> {
        let mut builder = ControlPlane::builder()
            .controller_manager(false)
            // Churn would otherwise fill etcd between two compactions.
            .apiserver_arg("--etcd-compaction-interval=1m");
        if let Some(folder) = keep {
            builder = builder.dir(folder);
        }
        Self::launch(builder).await
    }

    /// With an audit log, and the one built-in controller that tenancy relies on.
    pub async fn start_for_tenancy() -> Result<Self> {
        let builder = ControlPlane::builder().audit_log(true);
        Self::launch(builder.controller_manager_arg("--controllers=resourcequota-controller")).await
    }

    /// With no controller to take the taint off a new node, it must not be put on.
    pub async fn start_for_scheduling() -> Result<Self> {
        let builder = ControlPlane::builder().controller_manager(false);
        Self::launch(builder.apiserver_arg("--disable-admission-plugins=TaintNodesByCondition")).await
    }

    /// The same with an audit log, on the API server in `peers`, which then serves Kubernetes' own PodGroup.
    pub async fn start_for_contest(peers: &Path) -> Result<Self> {
        let mut binaries = Binaries::locate(|step| eprintln!("{step}")).await?;
        binaries.apiserver = peers.join("bin/kube-apiserver");
        let builder = ControlPlane::builder()
            .binaries(binaries)
            .controller_manager(false)
            .audit_log(true)
            .apiserver_arg("--disable-admission-plugins=TaintNodesByCondition")
            .apiserver_arg("--runtime-config=scheduling.k8s.io/v1beta1=true")
            .apiserver_arg(GANG_GATES);
        Self::launch(builder).await
    }

    /// With what both tenancy and the scheduler need.
    pub async fn start_for_platform(keep: Option<PathBuf>) -> Result<Self> {
        let builder = ControlPlane::builder()
            .controller_manager_arg("--controllers=resourcequota-controller")
            .apiserver_arg("--disable-admission-plugins=TaintNodesByCondition,ServiceAccount")
            .apiserver_arg("--etcd-compaction-interval=1m");
        Self::launch(keep.into_iter().fold(builder, ControlPlaneBuilder::dir)).await
    }

    /// With an audit log, and the controllers that turn a Deployment into pods.
    pub async fn start_for_flink() -> Result<Self> {
        let controllers =
            "--controllers=deployment-controller,replicaset-controller,serviceaccount-controller";
        Self::launch(ControlPlane::builder().audit_log(true).controller_manager_arg(controllers)).await
    }

    async fn launch(builder: ControlPlaneBuilder) -> Result<Self> {
        let plane = builder.on_progress(|step| eprintln!("{step}")).start().await?;
        let mut server =
            Self { client: plane.client(), kubeconfig: plane.dir().join("bench.kubeconfig"), plane };
        server.become_service_account().await?;
        Ok(server)
    }

    /// Everyone uses a token, as in a cluster. The server would check a certificate on every request.
    async fn become_service_account(&mut self) -> Result<()> {
        let metadata = json!({"name": "bench"});
        let binding = json!({
            "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": metadata,
            "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": "bench"}],
        });
        self.write(Method::PUT, "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/bench", &binding)
            .await?;
        let accounts = Api::<ServiceAccount>::namespaced(self.client.clone(), "default");
        let account =
            Patch::Apply(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}));
        accounts.patch("bench", &PatchParams::apply("bench"), &account).await?;
        let token = self.plane.token("default", "bench", Duration::from_hours(24)).await?;
        let config = self.plane.config_for_token(&token);
        write_kubeconfig(&config, &self.kubeconfig)?;
        self.client = config.try_into()?;
        let accounts = Api::<ServiceAccount>::namespaced(self.client.clone(), "default");
        eventually("the account's rights", || accounts.get("bench")).await;
        Ok(())
    }

    /// Runs `load`, unless a kept folder has been through it.
    pub async fn load_once(&self, what: &str, load: impl Future<Output = Result<()>>) -> Result<()> {
        let folder = self.plane.dir();
        let marker = folder.join("loaded");
        if !marker.exists() {
            eprintln!("loading {what}");
            let start = Instant::now();
            load.await.with_context(|| {
                format!("load {}; if it was left half loaded, remove it", folder.display())
            })?;
            eprintln!("loaded in {:.0?}", start.elapsed());
            fs::write(marker, what)?;
        }
        Ok(())
    }

    /// Repeats a write that timed out in a starved server, since churn runs long and in the background.
    pub async fn write(&self, method: Method, path: &str, body: &Value) -> Result<()> {
        let content =
            if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let mut attempt = 1;
        loop {
            let request = Request::builder()
                .method(&method)
                .uri(path)
                .header(header::CONTENT_TYPE, content)
                // The reply is not read, and protobuf costs the server least.
                .header(header::ACCEPT, "application/vnd.kubernetes.protobuf, application/json")
                .body(serde_json::to_vec(body)?.into())?;
            let (head, reply) = self.client.send(request).await?.into_parts();
            let reply = reply.collect().await?.to_bytes();
            match (head.status.as_u16(), &method) {
                (200..300, _) => return Ok(()),
                // An earlier attempt landed after all.
                (409, &Method::POST) | (404, &Method::DELETE) if attempt > 1 => return Ok(()),
                (500 | 504, _) if attempt < MAX_ATTEMPTS => attempt += 1,
                _ => bail!("{method} {path}: {} {}", head.status, String::from_utf8_lossy(&reply)),
            }
        }
    }

    pub async fn create_namespaces(&self, names: &[String]) -> Result<()> {
        each(names, async |name| {
            self.write(Method::POST, "/api/v1/namespaces", &json!({"metadata": {"name": name}})).await
        })
        .await
    }

    /// Two writers make a pod, as in a cluster, so its `managedFields` are of the usual size.
    pub async fn create_pod(&self, pod: &Replica<'_>) -> Result<()> {
        self.create_pod_for(DEFAULT_SCHEDULER, pod).await
    }

    pub async fn create_pod_for(&self, scheduler: &str, pod: &Replica<'_>) -> Result<()> {
        self.post_pod(scheduler, pod).await?;
        self.put_status(pod, &pod.status_report(None)).await
    }

    /// Starts `new`, and then deletes `old`.
    pub async fn replace_pod(&self, old: &Replica<'_>, new: &Replica<'_>) -> Result<()> {
        self.post_pod(DEFAULT_SCHEDULER, new).await?;
        let mut report = new.status_report(None);
        // This clears them. No cache keeps them, and they are much of the server's work.
        report["metadata"]["managedFields"] = json!([{}]);
        self.put_status(new, &report).await?;
        self.write(Method::DELETE, &pod_path(old), &json!({"gracePeriodSeconds": 0})).await
    }

    async fn post_pod(&self, scheduler: &str, pod: &Replica<'_>) -> Result<()> {
        let path =
            format!("/api/v1/namespaces/{}/pods?fieldManager=kube-controller-manager", pod.namespace());
        let mut manifest = pod.manifest();
        manifest["spec"]["schedulerName"] = scheduler.into();
        self.write(Method::POST, &path, &manifest).await
    }

    pub async fn put_status(&self, pod: &Replica<'_>, report: &Value) -> Result<()> {
        self.write(Method::PUT, &format!("{}/status?fieldManager=kubelet", pod_path(pod)), report).await
    }
}

fn pod_path(pod: &Replica<'_>) -> String {
    format!("/api/v1/namespaces/{}/pods/{}", pod.namespace(), pod.name)
}

/// Runs `write` for each item, several at a time.
pub async fn each<T>(items: impl IntoIterator<Item = T>, write: impl AsyncFn(T) -> Result<()>) -> Result<()> {
    stream::iter(items).map(|item| write(item)).buffer_unordered(WRITERS).try_collect().await
}
