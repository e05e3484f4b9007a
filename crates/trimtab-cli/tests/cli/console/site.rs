//! One `trimtab up` with every component that has a page, and the objects that the pages show.

use std::{env, fs, path::PathBuf};

use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};
use trimtab_testkit::{Binaries, eventually};

use crate::rig::{Ended, Process, TRIMTAB, command, finish, http};

/// More than a page of a table has rows.
const NODES: usize = 60;
/// Where the test kit finds the programs of a control plane.
const INHERITED: [&str; 5] = ["KUBEBUILDER_ASSETS", "TRIMTAB_CACHE_DIR", "XDG_CACHE_HOME", "HOME", "PATH"];

pub struct Site {
    pub up: Process,
    pub console: String,
    pub kubeconfig: PathBuf,
    kubectl: PathBuf,
    dir: TempDir,
}

impl Site {
    /// Flink has its permissions, and its watches, in the namespace `default` alone.
    pub async fn start() -> Self {
        let (dir, kubectl) = (TempDir::new().unwrap(), Binaries::locate(drop).await.unwrap().kubectl);
        fs::write(dir.path().join("config.yaml"), "kubernetes.operator.watched.namespaces: default\n")
            .unwrap();
        let flags = format!(
            "up --components tenancy,scheduler,flink,fleet-hub --nodes {NODES} --no-demo \
             --scheduler-fault-injection --publish-idle-cpus --flink-namespaces default"
        );
        let mut up = command(TRIMTAB, &flags);
        up.envs(INHERITED.iter().filter_map(|name| Some((name, env::var_os(name)?))));
        let up = Process::start(
            up.arg("--flink-conf-dir").arg(dir.path()).arg("--dir").arg(dir.path().join("up")),
        );
        up.printed("Ctrl-C stops").await;
        let console = up.out().split("http://").nth(1).unwrap().split('/').next().unwrap().to_owned();
        let site = Self { up, console, kubeconfig: dir.path().join("up/kubeconfig"), kubectl, dir };
        for object in include_str!("cluster.yaml").split("\n---\n") {
            site.apply(object).await;
            // Kubernetes' first count can miss what is made meanwhile.
            if object.contains("kind: HierarchicalResourceQuota") {
                let hard = "get hrq company -n acme -o jsonpath={.status.hard.secrets}";
                eventually("the quota to be in force", || async { site.kubectl(hard).await.out == "8" })
                    .await;
            }
        }
        let is_in_force = || async {
            site.kubectl("create configmap refused-job --dry-run=server").await.err.contains("hunter2")
        };
        eventually("the policy", is_in_force).await;
        site
    }

    pub async fn kubectl(&self, line: &str) -> Ended {
        let mut kubectl = command(&self.kubectl, line);
        finish(kubectl.env("KUBECONFIG", &self.kubeconfig).env("HOME", self.dir.path())).await
    }

    /// Tries until it is admitted, since a namespace's account and quota follow it by a moment.
    pub async fn apply(&self, object: impl ToString) {
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, object.to_string()).unwrap();
        let line = format!("apply --validate=false -f {}", file.path().display());
        eventually(&line, || async {
            let ended = self.kubectl(&line).await;
            if ended.code == Some(0) { Ok(()) } else { Err(ended.err) }
        })
        .await;
    }

    pub fn get(&self, path: &str) -> Value {
        let (status, body) = http(&self.console, &format!("GET {path}"), &self.console);
        assert_eq!(status, 200, "{body}");
        serde_json::from_str(&body).unwrap()
    }

    /// What each watch of the process selects.
    pub fn watches(&self) -> Vec<String> {
        let all = self.get("/diagnostics/informers");
        all.as_array().unwrap().iter().map(|it| format!("{} {}", it["resource"], it["selection"])).collect()
    }
}

pub fn pod(name: &str, application: &str, queue: &str, cpus: u8) -> Value {
    let annotations =
        json!({ "yunikorn.apache.org/app-id": application, "yunikorn.apache.org/queue": queue });
    let container = json!({ "name": "main", "image": "none", "resources": { "requests": { "cpu": cpus } } });
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": { "name": name, "namespace": "default", "annotations": annotations },
        "spec": { "schedulerName": "trimtab", "terminationGracePeriodSeconds": 0, "containers": [container] },
    })
}
