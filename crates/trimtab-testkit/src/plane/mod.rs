//! A running control plane, and what a test or a program asks of it.

mod audit;
mod builder;
mod crashes;
mod folder;
mod launch;
#[cfg(test)]
mod stored_tests;

use std::{
    path::{Path, PathBuf},
    process::Command,
    sync::Once,
    time::Duration,
};

use k8s_openapi::{
    api::core::v1::{Namespace, ServiceAccount},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, Client, Config, ResourceExt,
    api::{ObjectMeta, Patch, PatchParams, PostParams},
};
use parking_lot::Mutex;
use tokio::sync::SetOnce;

pub use self::{audit::AuditEntry, builder::ControlPlaneBuilder};
use crate::{
    Attempt, Binaries, Error,
    binaries::APISERVER,
    error::must,
    eventually, kubeconfig,
    pki::{Authority, Identity},
};

/// A real etcd, kube-apiserver and kube-controller-manager, reachable only from this machine.
///
/// They stop when this is dropped or the process dies. A plane needs no tokio runtime, so tests can share one.
#[derive(derive_more::Debug)]
#[debug("ControlPlane {{ dir: {dir:?}, port: {port}, .. }}")]
pub struct ControlPlane {
    options: ControlPlaneBuilder,
    binaries: Binaries,
    dir: PathBuf,
    kubeconfig: PathBuf,
    authority: Authority,
    admin: Identity,
    port: u16,
    streaming_lists: bool,
    running: Mutex<Option<launch::Running>>,
}

impl ControlPlane {
    /// The one plane of this process, with the controller manager and the audit log, started on first use.
    ///
    /// # Panics
    /// If it cannot start.
    pub async fn shared() -> &'static Self {
        static PLANE: SetOnce<Result<ControlPlane, Error>> = SetOnce::const_new();
        static START: Once = Once::new();
        // On a thread of its own, since the test that asks first may end, and take its runtime with it.
        START.call_once(|| {
            std::thread::spawn(|| {
                let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
                let runtime = runtime.map_err(Error::io("start", "a tokio runtime"));
                let start = Self::builder().audit_log(true).start();
                let _ = PLANE.set(runtime.and_then(|runtime| runtime.block_on(start)));
            });
        });
        must(PLANE.wait().await.as_ref())
    }

    /// The administrator's configuration. It verifies the server, and does not retry.
    pub fn config(&self) -> Config {
        kubeconfig::with_identity(self.anonymous(), &self.admin)
    }

    /// A new client for the administrator.
    ///
    /// # Panics
    /// Outside a tokio runtime. The client works for as long as the current runtime lives.
    pub fn client(&self) -> Client {
        must(launch::connect(self.config()))
    }

    /// A configuration with a client certificate for `user`, who has only the permissions that RBAC grants.
    ///
    /// # Panics
    /// With more than 32 groups.
    pub fn config_for(&self, user: &str, groups: &[&str]) -> Config {
        kubeconfig::with_identity(self.anonymous(), &must(self.authority.client(user, groups)))
    }

    /// A configuration that presents a bearer token and no certificate.
    pub fn config_for_token(&self, token: &str) -> Config {
        let mut config = self.anonymous();
        config.auth_info.token = Some(token.into());
        config
    }

    /// A token for a service account that exists. `lifetime` must be at least ten minutes.
    pub async fn token(&self, namespace: &str, account: &str, lifetime: Duration) -> Result<String, Error> {
        let accounts = Api::<ServiceAccount>::namespaced(launch::connect(self.config())?, namespace);
        let request = serde_json::json!({"spec": {"expirationSeconds": lifetime.as_secs()}});
        let reply: serde_json::Value = accounts
            .create_subresource("token", account, &PostParams::default(), &request)
            .await
            .map_err(Error::api(format!("get a token for {namespace}/{account}")))?;
        Ok(reply["status"]["token"].as_str().unwrap_or_default().into())
    }

    /// The administrator's kubeconfig. [`write_kubeconfig`](crate::write_kubeconfig) writes any other.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// `kubectl` as the administrator, reading and writing nothing in the user's home.
    pub fn kubectl(&self) -> Command {
        let mut command = Command::new(&self.binaries.kubectl);
        command.env("KUBECONFIG", &self.kubeconfig).env("KUBERC", "off");
        command.env("KUBECACHEDIR", self.dir.join("kubectl-cache"));
        command
    }

    /// The plane's folder. The programs' output is under `logs`.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The programs that it runs.
    pub fn binaries(&self) -> &Binaries {
        &self.binaries
    }

    /// The process id of `etcd`, `kube-apiserver` or `kube-controller-manager`, if it was started.
    pub fn process_id(&self, program: &str) -> Option<u32> {
        let running = self.running.lock();
        Some(running.as_ref()?.processes.iter().find(|process| process.name == program)?.id())
    }

    /// Whether the server answered a watch with `sendInitialEvents`, which needs etcd 3.4.31 or 3.5.13.
    pub fn supports_streaming_lists(&self) -> bool {
        self.streaming_lists
    }

    /// Makes a namespace whose name starts with `prefix`, and waits until pods can be created in it.
    ///
    /// # Panics
    /// If the server refuses it.
    pub async fn namespace(&self, prefix: &str) -> String {
        let client = self.client();
        let metadata = ObjectMeta { generate_name: Some(format!("{prefix}-")), ..ObjectMeta::default() };
        let namespace = Namespace { metadata, ..Namespace::default() };
        let created = Api::all(client.clone()).create(&PostParams::default(), &namespace).await;
        let name = must(created.map_err(Error::api(format!("make a namespace for {prefix:?}")))).name_any();
        if self.options.runs_every_controller() {
            let accounts = Api::<ServiceAccount>::namespaced(client, &name);
            eventually(&format!("the default service account of {name}"), || accounts.get("default")).await;
        }
        name
    }

    /// Applies `crd`, and waits until each served version is in discovery and can be listed.
    ///
    /// # Panics
    /// If the server refuses it.
    pub async fn install_crd(&self, crd: CustomResourceDefinition) {
        let (crds, name) = (Api::<CustomResourceDefinition>::all(self.client()), crd.name_any());
        let params = PatchParams::apply("trimtab-testkit").force();
        let applied = crds.patch(&name, &params, &Patch::Apply(&crd)).await;
        must(applied.map_err(Error::api(format!("apply the CRD {name}"))));
        self.until_served(&crd).await;
    }

    async fn until_served(&self, crd: &CustomResourceDefinition) {
        let (client, name, plural) = (self.client(), crd.name_any(), &crd.spec.names.plural);
        for version in crd.spec.versions.iter().filter(|version| version.served) {
            let api_version = format!("{}/{}", crd.spec.group, version.name);
            eventually(&format!("{name} to be served as {api_version}"), || async {
                let discovered = client.list_api_group_resources(&api_version).await.into_result()?;
                if !discovered.resources.iter().any(|resource| resource.name == *plural) {
                    return Err(String::from("it is not in discovery"));
                }
                // The selector keeps stored objects, and so any conversion webhook, out of the answer.
                let path = format!("/apis/{api_version}/{plural}?fieldSelector=metadata.name%3D-");
                client.request_text(launch::get(&path)).await.into_result()
            })
            .await;
        }
    }

    /// Applies the objects of a YAML text as `kubectl apply --server-side` does, and waits until its CRDs are served.
    ///
    /// # Panics
    /// If the server refuses one.
    pub async fn apply(&self, manifests: impl std::fmt::Display) {
        let file = must(tempfile::NamedTempFile::new_in(&self.dir));
        must(std::fs::write(&file, manifests.to_string()));
        let mut kubectl = tokio::process::Command::from(self.kubectl());
        kubectl
            .args(["apply", "--server-side", "--force-conflicts", "--output=name", "--filename"])
            .arg(file.path());
        let output = must(kubectl.output().await);
        assert!(output.status.success(), "kubectl apply failed: {}", String::from_utf8_lossy(&output.stderr));
        let names = String::from_utf8_lossy(&output.stdout).into_owned();
        for name in
            names.lines().filter_map(|it| it.strip_prefix("customresourcedefinition.apiextensions.k8s.io/"))
        {
            self.until_served(&must(Api::all(self.client()).get(name).await)).await;
        }
    }

    /// Every write so far, in order of completion. An entry may appear shortly after its response.
    ///
    /// # Panics
    /// If the plane was started without [`audit_log`](ControlPlaneBuilder::audit_log).
    pub fn audit(&self) -> Vec<AuditEntry> {
        assert!(self.options.audit_log, "this control plane was started without audit_log(true)");
        let path = self.dir.join("logs/audit.log");
        must(std::fs::read(&path).and_then(|log| Ok(audit::parse(&log)?)).map_err(Error::io("read", path)))
    }

    /// Kills the API server and starts it again at the same address. Not for the shared plane.
    ///
    /// # Panics
    /// If it does not come back.
    pub async fn restart_apiserver(&self) {
        self.take(APISERVER);
        must(self.start_apiserver().await);
    }

    fn anonymous(&self) -> Config {
        kubeconfig::loopback(self.port, &self.authority)
    }
}
