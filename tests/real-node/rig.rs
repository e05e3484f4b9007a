//! A test's hold on the node: a client, a namespace of its own, images, and pods.

use std::{
    env,
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use k8s_openapi::api::core::v1::{Namespace, Node, Pod, ServiceAccount};
use kube::{
    Api, Client, Config, ResourceExt,
    api::{DeleteParams, ListParams, LogParams, PostParams},
    config::{KubeConfigOptions, Kubeconfig},
};
use serde_json::{Value, json};
use trimtab::Quantity;
use trimtab_testkit::eventually;

/// A path that the xtask gives us. There is no default, so no test can reach another cluster.
pub fn from_xtask(variable: &str) -> PathBuf {
    env::var_os(variable).expect("these tests run only under `cargo xtask real-node`").into()
}

/// Runs a program to a good end, and returns what it printed.
pub fn output(command: &mut Command) -> String {
    let ended = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(ended.status.success(), "{command:?}: {}", String::from_utf8_lossy(&ended.stderr));
    String::from_utf8(ended.stdout).unwrap().trim().into()
}

/// A process that ends with this value.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The node has no scheduler but the one that a test starts.
pub fn kube_scheduler() -> Process {
    let mut scheduler = Command::new("kube-scheduler");
    scheduler
        .args(["--secure-port=0", "--leader-elect=false", "--kubeconfig"])
        .arg(from_xtask("TRIMTAB_NODE_KUBECONFIG"));
    Process(scheduler.stderr(Stdio::null()).spawn().unwrap())
}

/// Makes the image `name` available to pods, and returns its reference.
pub fn image(name: &str) -> String {
    output(Command::new("node-image").arg(name))
}

/// A pod that runs a shell script, to be changed further before it is created.
pub fn script(name: &str, millicores: i64, script: &str) -> Value {
    json!({
        "metadata": {"name": name},
        "spec": {
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 10,
            "containers": [{
                "name": "main",
                "image": image("busybox"),
                "command": ["sh", "-ec", script],
                "resources": {"requests": {"cpu": format!("{millicores}m"), "memory": "16Mi"}},
            }],
        },
    })
}

/// A pod that says `started`, and then waits to be told to end.
pub fn idler(name: &str, millicores: i64) -> Value {
    script(name, millicores, "trap 'exit 0' TERM; echo started; sleep 3600 & wait")
}

pub struct Rig {
    pub client: Client,
    pub namespace: String,
    pub pods: Api<Pod>,
    pub node: Node,
}

impl Rig {
    /// Empties the node of what earlier tests left, whether they passed or not, and makes a namespace.
    pub async fn new() -> Self {
        let kubeconfig = Kubeconfig::read_from(from_xtask("TRIMTAB_NODE_KUBECONFIG")).unwrap();
        let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap();
        let client = Client::try_from(config).unwrap();
        let everything = ListParams::default();
        let node = Api::<Node>::all(client.clone()).list(&everything).await.unwrap().items.remove(0);

        let namespaces = Api::<Namespace>::all(client.clone());
        for old in namespaces.list(&everything.clone().labels("test")).await.unwrap() {
            // It may have gone since the list. If it has not, its pods hold up the wait below.
            let _ = namespaces.delete(&old.name_any(), &DeleteParams::default()).await;
            // The namespace controller would get to them only after some seconds.
            let pods = Api::<Pod>::namespaced(client.clone(), &old.name_any());
            pods.delete_collection(&DeleteParams::default().grace_period(1), &everything).await.unwrap();
        }
        let all_pods = Api::<Pod>::all(client.clone());
        eventually("an empty node", || async { all_pods.list(&everything).await.unwrap().items.is_empty() })
            .await;

        let namespace = json!({"metadata": {"generateName": "test-", "labels": {"test": ""}}});
        let namespace = serde_json::from_value(namespace).unwrap();
        let namespace = namespaces.create(&PostParams::default(), &namespace).await.unwrap().name_any();
        let accounts = Api::<ServiceAccount>::namespaced(client.clone(), &namespace);
        eventually("the default service account", || accounts.get("default")).await;
        Self { pods: Api::namespaced(client.clone(), &namespace), client, namespace, node }
    }

    /// `kubectl` as the administrator, in the test's namespace.
    pub fn kubectl(&self, arguments: &str) -> String {
        let mut kubectl = Command::new("kubectl");
        kubectl.arg("--kubeconfig").arg(from_xtask("TRIMTAB_NODE_KUBECONFIG"));
        output(kubectl.args(["--namespace", &self.namespace]).args(arguments.split_whitespace()))
    }

    /// The CPU that the node has for pods.
    pub fn millicores(&self) -> i64 {
        let cpu = &json!(self.node)["status"]["allocatable"]["cpu"];
        cpu.as_str().unwrap().parse::<Quantity>().unwrap().millis()
    }

    pub async fn create(&self, pod: Value) {
        self.pods.create(&PostParams::default(), &serde_json::from_value(pod).unwrap()).await.unwrap();
    }

    /// Creates a pod that needs no scheduler.
    pub async fn create_bound(&self, mut pod: Value) {
        pod["spec"]["nodeName"] = self.node.name_any().into();
        self.create(pod).await;
    }

    pub async fn pod(&self, name: &str) -> Value {
        json!(self.pods.get(name).await.unwrap())
    }

    /// Waits for the pod to reach `phase`, and returns it. One that ends otherwise fails the test at once.
    pub async fn reaches(&self, name: &str, phase: &str) -> Value {
        let pod = eventually(&format!("the pod {name} to be {phase}"), || async {
            let pod = self.pod(name).await;
            let now = pod["status"]["phase"].as_str().unwrap();
            if [phase, "Succeeded", "Failed"].contains(&now) { Ok(pod) } else { Err(pod["status"].clone()) }
        })
        .await;
        let log = self.pods.logs(name, &LogParams::default()).await;
        assert_eq!(pod["status"]["phase"], phase, "{name} has {:#}\nand the log {log:?}", pod["status"]);
        pod
    }

    /// Waits for the pod to run, and for its container to have printed `line`.
    pub async fn prints(&self, name: &str, line: &str) {
        self.reaches(name, "Running").await;
        eventually(&format!("{name} to print {line:?}"), || async {
            let log = self.log(name).await;
            if log.lines().any(|printed| printed == line) { Ok(()) } else { Err(log) }
        })
        .await;
    }

    pub async fn log(&self, name: &str) -> String {
        self.pods.logs(name, &LogParams::default()).await.unwrap()
    }
}
