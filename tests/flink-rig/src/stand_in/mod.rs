//! A stand-in for the JobManagers of a cluster with simulated nodes.
//!
//! A JobManager comes up when its pod runs and its ConfigMap exists, and ends with the pod. Its jobs process nothing,
//! but it keeps account of where each got its state. It writes and reads HA data as Flink does. [`crate::contract`]
//! holds its REST interface to the real one.

mod flink;
mod routes;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Pod},
};
use kube::{Resource, ResourceExt, api::Patch};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;
use trimtab::{Cluster, Event, Key};
use trimtab_testkit::eventually_within;

use self::flink::{Code, Flink, Manager, Submission};
pub use self::flink::{Origin, Run};
use crate::Server;

/// How long a JobManager that is starting waits for the API server.
const OUTAGE: Duration = Duration::from_mins(5);

#[derive(Clone)]
struct Shared {
    cluster: Cluster,
    flink: Arc<Mutex<Flink>>,
}

/// One HTTP server for all JobManagers, which tells them apart by `Host`. Use it as a proxy. It stops when dropped.
pub struct StandIn {
    /// The server.
    pub server: Server,
    shared: Shared,
    _pods: AbortOnDropHandle<()>,
}

impl StandIn {
    /// Follows the pods of one namespace.
    pub async fn start(config: kube::Config, namespace: &str) -> Self {
        let shared = Shared { cluster: Cluster::builder(config).build().unwrap(), flink: Arc::default() };
        let pods = shared
            .cluster
            .select::<Pod>()
            .namespace(namespace)
            .labels("component=jobmanager")
            .informer()
            .unwrap();
        let (serving, following) = (shared.clone(), shared.clone());
        let server = Server::start(move |request| routes::answer(serving.clone(), request)).await;
        let follow = tokio::spawn(async move {
            let (mut events, mut boots) = (pods.subscribe(), HashMap::new());
            while let Some(event) = events.recv().await {
                let pod = event.object().decode().unwrap();
                let (uid, key) =
                    (pod.uid().unwrap(), Key::new(&pod.namespace().unwrap(), &pod.labels()["app"]));
                if matches!(event, Event::Deleted(_)) || event.object().is_deleting() {
                    boots.remove(&uid);
                    following.flink.lock().shut_down(&key, &uid);
                } else if json!(pod.status)["phase"] == "Running" {
                    let boot = following.clone().boot(key, uid.clone());
                    boots.entry(uid).or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(boot)));
                }
            }
        });
        Self { server, shared, _pods: AbortOnDropHandle::new(follow) }
    }

    /// Every start so far of the job with this name, oldest first. One whose TaskManagers are held back processes
    /// nothing, and has " standby" after its name.
    pub fn runs(&self, name: &str) -> Vec<Run> {
        self.shared.flink.lock().runs.iter().filter(|run| run.name == name).cloned().collect()
    }

    /// How often each JobManager has been asked for its jobs, in the order of their names.
    pub fn polls(&self) -> Vec<usize> {
        self.shared.flink.lock().managers.values().map(|it| it.polls).collect()
    }

    /// The savepoints that have been taken and not disposed of.
    pub fn savepoints(&self) -> Vec<String> {
        self.shared.flink.lock().stored.keys().filter(|path| path.contains("savepoint-")).cloned().collect()
    }

    /// Has the JobManager of a cluster take calls and never answer them, or answer again.
    pub fn freeze(&self, cluster: &str, is_frozen: bool) {
        let frozen = &mut self.shared.flink.lock().frozen;
        if is_frozen {
            frozen.insert(cluster.into())
        } else {
            frozen.remove(cluster)
        };
    }

    /// Sets the records a second that arrive for the job of this name. Each task of its worker can process ten.
    pub fn set_load(&self, name: &str, rate: f64) {
        self.shared.flink.lock().loads.insert(name.into(), rate);
    }

    /// Makes the running job of this name fail for good, with this message.
    pub async fn fail(&self, name: &str, message: &str) {
        self.end_last(name, "FAILED", |run| {
            run.failure = format!("java.lang.IllegalStateException: {message}");
        })
        .await;
    }

    /// Has a new JobManager recover the job of this name, and cancels it before it is restored.
    pub async fn cancel_during_failover(&self, name: &str) {
        self.end_last(name, "CANCELED", |run| {
            (run.started, run.checkpoint, run.savepoint, run.restored) = (run.started + 1, None, None, None);
        })
        .await;
    }

    async fn end_last(&self, name: &str, state: &'static str, edit: impl FnOnce(&mut Run)) {
        let last = {
            let runs = &mut self.shared.flink.lock().runs;
            let last = runs.iter().rposition(|run| run.name == name).unwrap();
            edit(&mut runs[last]);
            runs[last].state = state;
            last
        };
        self.shared.end(last, state).await;
    }
}

fn parse_conf(map: &ConfigMap) -> BTreeMap<String, String> {
    let files = map.data.as_ref().unwrap();
    if let Some(lines) = files.get("flink-conf.yaml") {
        return lines
            .lines()
            .filter_map(|line| line.split_once(": "))
            .map(|(key, value)| (key.into(), value.into()))
            .collect();
    }
    let entries: BTreeMap<String, Value> = serde_saphyr::from_str(&files["config.yaml"]).unwrap();
    entries
        .into_iter()
        .map(|(key, value)| (key, value.as_str().map_or_else(|| value.to_string(), String::from)))
        .collect()
}

impl Shared {
    async fn map(&self, cluster: &Key, name: &str) -> Option<ConfigMap> {
        let key = Key::new(cluster.namespace().unwrap(), name);
        eventually_within(OUTAGE, name, || async { self.cluster.select::<ConfigMap>().get(&key).await }).await
    }

    async fn write_ha(&self, cluster: &Key, middle: &str, data: Value) {
        let (name, writes) = (
            format!("{}-{middle}-config-map", cluster.name()),
            self.cluster.writer_without_lease().of::<ConfigMap>(),
        );
        let labels = json!({"type": "flink-native-kubernetes", "app": cluster.name()});
        let metadata = json!({"name": name, "namespace": cluster.namespace(), "labels": labels});
        let key = Key::new(cluster.namespace().unwrap(), &name);
        eventually_within(OUTAGE, &name, || async {
            match writes.create(&json!({"metadata": metadata, "data": data})).await {
                Err(_) => writes.patch(&key, &Patch::Merge(json!({"data": data}))).await,
                created => created,
            }
        })
        .await;
    }

    /// Creates a native cluster's TaskManager if its template would keep it from starting, and says whether it would.
    async fn create_held_task_manager(&self, cluster: &Key) -> bool {
        let map = self.map(cluster, &format!("pod-template-{}", cluster.name())).await;
        let text = map.and_then(|it| it.data?.into_values().next()).unwrap_or_default();
        let mut pod: Value = serde_json::from_str(&text).unwrap_or_default();
        let Some(holder) = pod.pointer("/spec/initContainers/0").filter(|it| it["command"][0] == "sleep")
        else {
            return false;
        };
        pod["spec"]["containers"][0]["image"] = holder["image"].clone();
        let Some(manager) = self.cluster.select::<Deployment>().get(cluster).await.unwrap() else {
            return true;
        };
        pod["metadata"] = json!({
            "generateName": format!("{}-taskmanager-", cluster.name()),
            "namespace": cluster.namespace(),
            "labels": {"type": "flink-native-kubernetes", "app": cluster.name(), "component": "taskmanager"},
            "ownerReferences": [manager.controller_owner_ref(&())],
        });
        self.cluster.writer_without_lease().of::<Pod>().create(&pod).await.unwrap();
        true
    }

    async fn boot(self, cluster: Key, pod: String) {
        let conf = loop {
            match self.map(&cluster, &format!("flink-config-{}", cluster.name())).await {
                Some(map) => break parse_conf(&map),
                None => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        };
        let get = |key: &str| conf.get(key).cloned();
        let has_ha =
            get("high-availability.type").or(get("high-availability")).is_some_and(|it| it == "kubernetes");
        let mut job = get("pipeline.name").map(|name| Submission {
            id: get("$internal.pipeline.job-id").unwrap_or_else(|| "0".repeat(32)),
            name,
            version: get("test.version").unwrap_or_default(),
            path: get("execution.state-recovery.path").or(get("execution.savepoint.path")),
            in_ha_data: None,
            code: Code::new(get),
        });
        if let Some(job) = &mut job
            && get("kubernetes.pod-template-file.taskmanager").is_some()
            && self.create_held_task_manager(&cluster).await
        {
            (job.code.hangs, job.name) = (true, format!("{} standby", job.name));
        }
        if let Some(job) = job.as_mut().filter(|_| has_ha) {
            let data = async |middle: &str| {
                self.map(&cluster, &format!("{}-{middle}-config-map", cluster.name()))
                    .await
                    .and_then(|it| it.data)
            };
            // A job graph that is there is recovered, whatever the configuration says.
            if let Some((key, version)) =
                data("cluster").await.into_iter().flatten().find(|it| it.0.starts_with("jobGraph-"))
            {
                (job.id, job.version) = (key["jobGraph-".len()..].into(), version);
            }
            job.in_ha_data = data(&job.id).await.and_then(|mut it| it.remove("checkpointID-1"));
        }
        let version =
            get("$internal.flink.version").unwrap_or_default().replace('_', ".").replace('v', "") + ".0";
        let mut manager = Manager { pod, has_ha, version, is_up: false, ..Manager::default() };
        let run = job.map(|job| {
            let mut flink = self.flink.lock();
            let run = flink.start(&cluster, job);
            manager.runs.push(run);
            flink.runs[run].clone()
        });
        self.flink.lock().managers.insert(cluster.clone(), manager);
        if let Some(run) = run.filter(|run| has_ha && !run.has_ended()) {
            self.write_ha(&cluster, "cluster", json!({format!("jobGraph-{}", run.id): run.version})).await;
            let newest = run.checkpoint.or(run.restored);
            self.write_ha(&cluster, &run.id, newest.into_iter().map(|it| ("checkpointID-1", it)).collect())
                .await;
        }
        self.flink.lock().managers.entry(cluster).and_modify(|it| it.is_up = true);
    }

    /// Ends a job. Flink then removes its HA data.
    async fn end(&self, run: usize, state: &'static str) {
        let (ended, has_ha) = {
            let mut flink = self.flink.lock();
            flink.runs[run].state = state;
            // The checkpoints of a job that finishes are discarded.
            if (state == "FINISHED" || state == "CANCELED" && flink.runs[run].code.deletes_on_cancellation)
                && let Some(path) = flink.runs[run].checkpoint.clone()
            {
                flink.stored.remove(&path);
            }
            (
                flink.runs[run].clone(),
                flink.managers.get(&flink.runs[run].cluster).is_some_and(|it| it.has_ha),
            )
        };
        if has_ha {
            let map = Key::new(
                ended.cluster.namespace().unwrap(),
                &format!("{}-{}-config-map", ended.cluster.name(), ended.id),
            );
            self.cluster.writer_without_lease().of::<ConfigMap>().delete(&map).await.unwrap();
            self.write_ha(&ended.cluster, "cluster", json!({format!("jobGraph-{}", ended.id): null})).await;
        }
    }
}
