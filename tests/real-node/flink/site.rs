//! A namespace in which Flink can run, and a record of what its jobs print.

use std::{ops::Deref, path::PathBuf, process::Command, sync::Arc, time::Duration};

use flink_rig::{Server, Setup, User, with};
use futures::{AsyncBufReadExt, StreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Config, ResourceExt,
    api::{ListParams, LogParams},
    config::{KubeConfigOptions, Kubeconfig},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use trimtab_testkit::eventually_within;

use super::manifests::{counter, prepare, session};
use crate::rig::{Process, Rig, from_xtask, kube_scheduler, output};

pub const APP: &str = "FlinkDeployment/app";
pub const SESSION: &str = "FlinkDeployment/session";
pub const PATIENCE: Duration = Duration::from_mins(3);

/// The numbers that each TaskManager has printed, by the pod's uid, oldest pod first.
type Counts = Arc<Mutex<Vec<(String, Vec<u64>)>>>;

/// The path of the jobs' jar.
pub fn jar(version: &str) -> String {
    output(Command::new("node-image").args([&format!("flink-{version}"), "--jar"]))
}

/// A server of that jar, over plain HTTP, which the Java operator can fetch too.
pub struct Jars(Server);

impl Jars {
    pub fn session_job(&self, mode: &str) -> Value {
        let job =
            json!({"jarURI": format!("{}/jobs.jar", self.0.url()), "parallelism": 1, "upgradeMode": mode});
        json!({"deploymentName": "session", "job": job})
    }
}

pub struct Site {
    pub rig: Rig,
    pub setup: Setup,
    user: User,
    counts: Counts,
    _held: (Process, JoinSet<()>),
}

impl Deref for Site {
    type Target = User;

    fn deref(&self) -> &User {
        &self.user
    }
}

impl Site {
    pub async fn new() -> Self {
        let (rig, kubeconfig) = (Rig::new().await, from_xtask("TRIMTAB_NODE_KUBECONFIG"));
        let user = User { client: rig.client.clone(), namespace: rig.namespace.clone(), patience: PATIENCE };
        prepare(&rig, &rig.namespace);

        let mut config = Config::from_custom_kubeconfig(
            Kubeconfig::read_from(&kubeconfig).unwrap(),
            &KubeConfigOptions::default(),
        )
        .await
        .unwrap();
        config.auth_info.token = Some(flink_rig::install(&user).await.into());
        let (counts, mut tasks) = (Counts::default(), JoinSet::new());
        tasks.spawn(follow(rig.pods.clone(), counts.clone()));
        let site = Self {
            setup: Setup::new(config, &rig.namespace),
            _held: (kube_scheduler(), tasks),
            rig,
            user,
            counts,
        };
        site.configure(json!({}));
        site
    }

    /// The JVMs need the CPU more than the operator does.
    pub fn configure(&self, keys: Value) {
        self.setup.configure(with(
            json!({"reconcile.interval": "2 s", "observer.progress-check.interval": "1 s"}),
            keys,
        ));
    }

    pub fn session(&self, version: &str) -> Value {
        session(&self.namespace, version)
    }

    pub fn counter(&self, version: &str) -> Value {
        counter(&self.namespace, version)
    }

    /// What pods have as `/data`.
    pub fn folder(&self) -> PathBuf {
        from_xtask("TRIMTAB_NODE_DATA").join(&self.namespace)
    }

    pub async fn serve_jar(&self, version: &str) -> Jars {
        self.configure(json!({"user.artifacts": {"allowed-schemes": "http", "allowed-hosts": "127.0.0.1"}}));
        let jar = std::fs::read(jar(version)).unwrap();
        Jars(Server::start(move |_| std::future::ready(http::Response::new(jar.clone().into()))).await)
    }

    pub fn url(&self, cluster: &str, path: &str) -> String {
        format!("http://{cluster}-rest.{}:8081/{path}", self.namespace)
    }

    /// The states of a cluster's jobs, sorted, or none if it does not answer.
    pub async fn flink_says(&self, cluster: &str) -> Vec<String> {
        let request =
            flink_rig::client(None).get(self.url(cluster, "jobs/overview")).timeout(Duration::from_secs(10));
        let overview: Value = async { request.send().await?.json().await }.await.unwrap_or_default();
        let jobs = overview["jobs"].as_array().into_iter().flatten();
        let mut states: Vec<String> = jobs.map(|it| it["state"].as_str().unwrap().into()).collect();
        states.sort();
        states
    }

    pub async fn until_flink_says(&self, cluster: &str, state: &str) {
        eventually_within(PATIENCE, &format!("the job of {cluster} to be {state}"), || async {
            let states = self.flink_says(cluster).await;
            if states == [state] { Ok(()) } else { Err(format!("{states:?}")) }
        })
        .await;
    }

    /// Deletes the JobManager's pod, and waits until it has gone.
    pub async fn evict_manager(&self, cluster: &str) {
        let pods = self.list("Pod", &format!("app={cluster},component=jobmanager")).await;
        let pod = format!("Pod/{}", pods[0]["metadata"]["name"].as_str().unwrap());
        self.delete(&pod).await;
        self.until_gone(&pod).await;
    }

    pub async fn until_sealed(&self, cluster: &str) {
        let is_sealed = |map: &Value| map.to_string().contains("no-restart-without-high-availability");
        self.until(&format!("ConfigMap/flink-config-{cluster}"), "to be sealed", is_sealed).await;
    }

    /// Waits for a FlinkStateSnapshot, and returns its path.
    pub async fn until_savepoint(&self) -> String {
        eventually_within(PATIENCE, "a savepoint", || async {
            self.list("FlinkStateSnapshot", "").await.first()?["status"]["path"].as_str().map(String::from)
        })
        .await
    }

    pub fn counts(&self) -> Vec<Vec<u64>> {
        self.counts.lock().iter().map(|it| it.1.clone()).filter(|it| !it.is_empty()).collect()
    }

    pub async fn runs_on(&self, state: &str, earlier: &[Vec<u64>]) -> Vec<Vec<u64>> {
        self.until_state(APP, state).await;
        self.counted_on(earlier).await
    }

    /// Waits until the job has counted far enough for a checkpoint, in one more run than `earlier`. Returns its runs,
    /// of which each begins in a new pod, or where the count does not follow on.
    pub async fn counted_on(&self, earlier: &[Vec<u64>]) -> Vec<Vec<u64>> {
        eventually_within(PATIENCE, "the job to count", || async {
            let runs: Vec<Vec<_>> =
                self.counts().iter().flat_map(|it| it.chunk_by(|a, b| a + 1 == *b).map(Into::into)).collect();
            if runs.len() > earlier.len() && runs.last().unwrap().len() >= 15 {
                Ok(runs)
            } else {
                Err(format!("{runs:?}"))
            }
        })
        .await
    }

    /// Makes a change, and checks that the count goes on with the very next number.
    pub async fn goes_on_exactly(&self, runs: &mut Vec<Vec<u64>>, state: &str, change: Value) {
        self.change(APP, change).await;
        let earlier = runs.len();
        *runs = self.runs_on(state, runs).await;
        assert_follows(runs, earlier, true);
    }

    /// The JobManager's output.
    pub async fn manager_log(&self, cluster: &str) -> String {
        let pods = self.list("Pod", &format!("app={cluster},component=jobmanager")).await;
        self.rig.log(pods[0]["metadata"]["name"].as_str().unwrap()).await
    }
}

/// After a savepoint the count goes on with the next number. After a checkpoint it repeats the few since, and the job
/// itself fails unless its state agrees.
#[track_caller]
pub fn assert_follows(runs: &[Vec<u64>], earlier: usize, is_exact: bool) {
    let (before, first) = (&runs[earlier - 1], runs[earlier][0]);
    let next = before.last().unwrap() + 1;
    assert!(
        runs.len() == earlier + 1
            && if is_exact { first == next } else { before[0] < first && first <= next },
        "{runs:?}"
    );
}

impl Drop for Site {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{}", self.rig.kubectl("get pods,flinkdeployments,flinksessionjobs"));
            for pod in
                self.rig.kubectl("get pods --field-selector status.phase=Running --output name").lines()
            {
                println!("{pod}:\n{}", self.rig.kubectl(&format!("logs --tail=60 {pod}")));
            }
        }
        // No operator is left to remove the finalizers.
        for object in self
            .rig
            .kubectl("get flinkdeployments,flinksessionjobs,flinkstatesnapshots --output name")
            .lines()
        {
            self.rig.kubectl(&format!(
                r#"patch {object} --type merge --patch {{"metadata":{{"finalizers":null}}}}"#
            ));
        }
        self.rig.kubectl("delete deployments --all --wait=false");
    }
}

async fn follow(pods: Api<Pod>, counts: Counts) {
    let (running, mut readers) = (
        ListParams::default().labels("component=taskmanager").fields("status.phase=Running"),
        JoinSet::new(),
    );
    loop {
        for pod in pods.list(&running).await.unwrap() {
            let (uid, counts, params) =
                (pod.uid().unwrap(), counts.clone(), LogParams { follow: true, ..LogParams::default() });
            if counts.lock().iter().all(|it| it.0 != uid)
                && let Ok(log) = pods.log_stream(&pod.name_any(), &params).await
            {
                let place = counts.lock().len();
                counts.lock().push((uid, Vec::new()));
                readers.spawn(log.lines().for_each(move |line| {
                    counts.lock()[place]
                        .1
                        .extend(line.ok().and_then(|it| it.strip_prefix("count=")?.parse::<u64>().ok()));
                    std::future::ready(())
                }));
            }
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}
