//! One test's cluster: a control plane of Kubernetes 1.37, simulated nodes, and the programs that run against it.

use std::{
    env,
    fs::{self, File},
    net::{SocketAddr, TcpListener},
    path::{Path, PathBuf},
    process::{Child, Command},
    thread,
    time::Duration,
};

use kube::{
    Api, Client,
    api::{
        ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams,
        PostParams,
    },
};
use serde_json::{Value, json};
use trimtab_testkit::{Binaries, ControlPlane, Nodes, eventually, write_kubeconfig};

const GATES: &str = "--feature-gates=GenericWorkload=true,TopologyAwareWorkloadScheduling=true";
/// KubeRay writes `v1alpha3`.
const VERSIONS: &str = "--runtime-config=scheduling.k8s.io/v1beta1=true,scheduling.k8s.io/v1alpha3=true";
/// How much of each program's log a failed test prints.
const LOG_LINES: usize = 40;

/// A path that the xtask gives us. There is no default, so a test that is run without it fails.
fn from_xtask(variable: &str) -> PathBuf {
    env::var_os(variable).expect("these tests run only under `cargo xtask latest`").into()
}

/// One of the programs that the xtask built.
pub fn program(name: &str) -> PathBuf {
    from_xtask("TRIMTAB_LATEST_DIR").join("bin").join(name)
}

/// The text of a file in another project's Go module, such as `jobset/go.mod`.
pub fn read_in_module(path: &str) -> String {
    let path = from_xtask("TRIMTAB_LATEST_DIR").join("modules").join(path);
    fs::read_to_string(&path).unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()))
}

/// The `trimtab` binary, unless kube-scheduler stands in for it.
fn trimtab() -> Option<PathBuf> {
    Some(from_xtask("TRIMTAB_LATEST_SCHEDULER")).filter(|it| it != Path::new("kube-scheduler"))
}

/// The `schedulerName` of the scheduler under test.
pub fn scheduler_name() -> &'static str {
    if trimtab().is_some() { "trimtab" } else { "default-scheduler" }
}

pub fn free_address() -> SocketAddr {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
}

/// A program that ends with this value.
struct Process {
    child: Child,
    log: PathBuf,
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            let log = fs::read_to_string(&self.log).unwrap_or_default();
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(LOG_LINES)..].join("\n");
            println!("The end of {}:\n{tail}\n", self.log.display());
        }
    }
}

/// It acts as the administrator. The plane is declared last, so that its folder outlasts the programs' logs.
pub struct Site {
    pub namespace: String,
    client: Client,
    processes: Vec<Process>,
    pools: Vec<Nodes>,
    pub plane: ControlPlane,
}

impl Site {
    /// A cluster that has no scheduler yet, and no node with room for a member.
    pub async fn new() -> Self {
        let mut binaries = Binaries::locate(drop).await.unwrap();
        binaries.apiserver = program("kube-apiserver");
        binaries.controller_manager = program("kube-controller-manager");
        let builder = ControlPlane::builder().binaries(binaries).apiserver_arg(GATES).apiserver_arg(VERSIONS);
        let plane = builder.controller_manager_arg(GATES).audit_log(true).start().await.unwrap();
        let (namespace, client) = (plane.namespace("test").await, plane.client());
        let mut site = Self { namespace, client, processes: Vec::new(), pools: Vec::new(), plane };
        site.add_nodes("markers", 1, 0).await;
        site
    }

    /// Installs Trimtab's scheduler and starts it under its own service account. It also answers to `other_name`.
    pub async fn start_scheduler(&mut self, other_name: Option<&str>) {
        let Some(trimtab) = trimtab() else {
            return self.plane.start_scheduler(&[GATES]).unwrap();
        };
        let mut install = Command::new(&trimtab);
        install.args(["install", "--components=scheduler"]);
        let installed = install.env_clear().env("KUBECONFIG", self.plane.kubeconfig()).output().unwrap();
        assert!(installed.status.success(), "{}", String::from_utf8_lossy(&installed.stderr));
        let token = self.plane.token("trimtab-system", "trimtab", Duration::from_hours(1)).await.unwrap();
        let account = self.plane.dir().join("trimtab.kubeconfig");
        write_kubeconfig(&self.plane.config_for_token(&token), &account).unwrap();

        let webhooks = free_address();
        let mut run = Command::new(trimtab);
        run.args(["run", "--components=scheduler", "--leader-elect=false"]);
        run.args(["--probe-address=127.0.0.1:0", "--console-address=127.0.0.1:0"]);
        run.args([format!("--webhook-address={webhooks}"), format!("--webhook-url=https://{webhooks}")]);
        run.args(other_name.map(|name| format!("--scheduler-names={name}")));
        self.spawn(&mut run, &account);
        self.scheduler_catches_up().await;
    }

    /// Starts an operator, as the administrator.
    pub fn start_operator(&mut self, command: &mut Command) {
        let kubeconfig = self.plane.kubeconfig().to_owned();
        self.spawn(command, &kubeconfig);
    }

    fn spawn(&mut self, command: &mut Command, kubeconfig: &Path) {
        let name = Path::new(command.get_program()).file_name().unwrap();
        let log = self.plane.dir().join("logs").join(name).with_extension("log");
        let file = File::create(&log).unwrap();
        command.env_clear().env("KUBECONFIG", kubeconfig).stdout(file.try_clone().unwrap()).stderr(file);
        self.processes.push(Process { child: command.spawn().unwrap(), log });
    }

    /// Installs the CRD in a file of another project's Go module.
    pub async fn install_crd(&self, path: &str) {
        self.plane.install_crd(serde_saphyr::from_str(&read_in_module(path)).unwrap()).await;
    }

    /// Adds the nodes `POOL-0`, `POOL-1` and so on, whose label [`Nodes::POOL`] is `pool`.
    pub async fn add_nodes(&mut self, pool: &str, count: usize, cpus: usize) {
        let builder = Nodes::builder(count).pool(pool).capacity("cpu", &cpus.to_string());
        self.pools.push(builder.start(self.plane.config()).await.unwrap());
        eventually("the nodes to lose their taints", || async {
            let nodes = self.list(&json!({"apiVersion": "v1", "kind": "Node"}), "").await;
            nodes.iter().all(|node| node["spec"]["taints"].is_null())
        })
        .await;
    }

    /// Has two pods bound, one after the other, on a node of their own. The scheduler has then seen every earlier
    /// pod, and the bindings that it sent before the first have landed.
    pub async fn scheduler_catches_up(&self) {
        for _ in 0..2 {
            let marker = json!({
                "apiVersion": "v1", "kind": "Pod",
                "metadata": {"namespace": "default", "generateName": "marker-"},
                "spec": {
                    "schedulerName": scheduler_name(),
                    "nodeSelector": {Nodes::POOL: "markers"},
                    "containers": [{"name": "main", "image": "none"}],
                },
            });
            let marker = self.create(&marker).await;
            let is_bound = || async { self.get(&marker).await["spec"]["nodeName"].is_string() };
            eventually("the scheduler to bind a pod that is in no gang", is_bound).await;
        }
    }

    /// An object of the test's namespace.
    pub fn object(&self, api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
        let metadata = json!({"namespace": self.namespace, "name": name});
        let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata});
        object["spec"] = spec;
        object
    }

    /// The API of the kind and namespace that `object` has.
    pub fn api(&self, object: &Value) -> Api<DynamicObject> {
        let version = object["apiVersion"].as_str().unwrap();
        let (group, version) = version.split_once('/').unwrap_or(("", version));
        let kind = GroupVersionKind::gvk(group, version, object["kind"].as_str().unwrap());
        let (client, resource) = (self.client.clone(), ApiResource::from_gvk(&kind));
        match object["metadata"]["namespace"].as_str() {
            Some(namespace) => Api::namespaced_with(client, namespace, &resource),
            None => Api::all_with(client, &resource),
        }
    }

    /// Tries again while the server refuses, as it does until a webhook that was just started listens.
    pub async fn create(&self, object: &Value) -> Value {
        let (api, params) = (self.api(object), PostParams::default());
        let body = serde_json::from_value(object.clone()).unwrap();
        json!(
            eventually(&format!("the server to accept a {}", object["kind"]), || api.create(&params, &body))
                .await
        )
    }

    pub async fn get(&self, object: &Value) -> Value {
        json!(self.api(object).get(name(object)).await.unwrap())
    }

    /// The objects with these labels, of the kind and namespace that `like` has.
    pub async fn list(&self, like: &Value, labels: &str) -> Vec<Value> {
        let listed = self.api(like).list(&ListParams::default().labels(labels)).await.unwrap();
        // The items of a list have no kind.
        let types = serde_json::from_value(like.clone()).ok();
        listed.into_iter().map(|it| json!(DynamicObject { types: types.clone(), ..it })).collect()
    }

    pub async fn merge(&self, object: &Value, patch: Value) {
        self.api(object).patch(name(object), &PatchParams::default(), &Patch::Merge(patch)).await.unwrap();
    }

    pub async fn merge_status(&self, object: &Value, status: Value) {
        let patch = Patch::Merge(json!({"status": status}));
        self.api(object).patch_status(name(object), &PatchParams::default(), &patch).await.unwrap();
    }

    pub async fn delete(&self, object: &Value) {
        self.api(object).delete(name(object), &DeleteParams::default()).await.unwrap();
    }

    /// Sets a label or an annotation of the test's namespace: `field` is `labels` or `annotations`.
    pub async fn mark_namespace(&self, field: &str, key: &str, value: &str) {
        let namespace =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}});
        self.merge(&namespace, json!({"metadata": {field: {key: value}}})).await;
    }
}

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

pub fn condition<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    object["status"]["conditions"].as_array()?.iter().find(|it| it["type"] == kind)
}
