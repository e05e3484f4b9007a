//! The configuration of one cluster or session job: every layer, and the fields of the spec.

use std::collections::BTreeMap;

use derive_more::Deref;
use serde_json::Value;
use trimtab::Quantity;

use super::{
    Conf, is_operator_key,
    memory::Process,
    options::{self, CHECKPOINT_DIR, JOB_ID, RESTORE_PATH, RETENTION},
    settings::Settings,
    values::{Bytes, whole},
};
use crate::api::{Job, Mode, Role, Spec, Version};

const HA_FOLDER: &str = "high-availability.storageDir";
const NEVER_WRITTEN: [&str; 5] = [
    "kubernetes.config.file",
    "rest.bind-address",
    "jobmanager.bind-host",
    "taskmanager.bind-host",
    "taskmanager.host",
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Start {
    pub job_id: Option<String>,
    pub path: Option<String>,
    /// Isolates the job result store, so that Flink does not mistake an earlier start's result for this one's.
    pub unique: u128,
    /// Whether a standalone cluster's TaskManagers start paused, so that the job cannot run until it is sealed.
    pub pauses_task_managers: bool,
}

#[derive(Clone, Deref)]
pub struct Effective {
    #[deref]
    pub conf: Conf,
    pub version: Version,
    pub mode: Mode,
    /// The name of the FlinkDeployment, which for a session job is that of its cluster.
    pub cluster: String,
    pub namespace: String,
}

/// The request or limit of a resource, as text.
pub fn amount(amounts: Option<&BTreeMap<String, Value>>, resource: &str) -> Option<String> {
    amounts?.get(resource).filter(|it| !it.is_null()).map(super::text)
}

/// Cores for `cpu`, and bytes for anything else.
pub fn measure(resource: &str, text: &str) -> Option<f64> {
    match resource {
        "cpu" => Some(f64::from(i32::try_from(text.parse::<Quantity>().ok()?.millis()).ok()?) / 1000.0),
        "memory" => Bytes::of_field(text).map(Bytes::as_f64),
        _ => u64::try_from(text.parse::<Quantity>().ok()?.units()).ok().map(|it| Bytes(it).as_f64()),
    }
}

impl Effective {
    pub fn of_cluster(settings: &Settings, namespace: &str, name: &str, spec: &Spec) -> Self {
        let version = spec.flink_version.unwrap_or(Version(1, 20));
        let mut conf = settings.defaults(namespace, version);
        conf.overlay(&options::of_resource(&spec.flink_configuration));
        limit_history(&mut conf, settings);
        conf.set("kubernetes.namespace", namespace);
        conf.set("kubernetes.cluster-id", name);
        conf.set("$internal.flink.version", version);
        let suffix = |suffix| if version < Version(1, 17) { "" } else { suffix };
        conf.set_if_some(&format!("kubernetes.container.image{}", suffix(".ref")), spec.image.as_ref());
        conf.set_if_some("kubernetes.container.image.pull-policy", spec.image_pull_policy.as_ref());
        conf.set_if_some("kubernetes.service-account", spec.service_account.as_ref());
        conf.set_if_some(options::MANAGER_REPLICAS.key, spec.job_manager.as_ref().and_then(|it| it.replicas));
        for process in Process::BOTH {
            if let Some(role) = process.role(spec) {
                set_resources(&mut conf, process, role, &process.key(&format!("cpu{}", suffix(".amount"))));
            }
        }
        conf.set_default(options::REST_SERVICE_TYPE.key, "ClusterIP");
        conf.set_default("web.cancel.enable", false);
        let mut this =
            Self { conf, version, mode: spec.mode(), cluster: name.into(), namespace: namespace.into() };
        this.add_job(name, spec);
        // A native JobManager already has the permissions for it.
        if this.keeps_state(spec) && this.mode == Mode::Native && this.text("high-availability").is_none() {
            this.add_high_availability();
        }
        this
    }

    fn add_high_availability(&mut self) {
        let Some(folder) = self.text(CHECKPOINT_DIR) else { return };
        // Flink adds the cluster's name, and deletes everything below that when the cluster ends.
        let folder = format!("{}/ha/{}", folder.trim_end_matches('/'), self.namespace);
        self.conf.set_default(HA_FOLDER, folder);
        if self.version < Version(1, 17) {
            let factory = "org.apache.flink.kubernetes.highavailability.KubernetesHaServicesFactory";
            self.conf.set("high-availability", factory);
        } else {
            self.conf.set("high-availability.type", "kubernetes");
        }
    }

    /// Whether the job of this spec has state to carry from one start to the next.
    pub fn keeps_state(&self, spec: &Spec) -> bool {
        !spec.is_stateless() && !self.is_set_to("execution.runtime-mode", "batch")
    }

    /// The configuration of a session job on this cluster.
    pub fn of_session_job(&self, settings: &Settings, name: &str, spec: &Spec) -> Self {
        let mut this = self.clone();
        this.conf.overlay(&options::of_resource(&spec.flink_configuration));
        limit_history(&mut this.conf, settings);
        this.add_job(name, spec);
        this
    }

    fn add_job(&mut self, name: &str, spec: &Spec) {
        let Some(job) = &spec.job else { return };
        self.conf.set_default("pipeline.name", name);
        self.conf.set_default(RETENTION, "RETAIN_ON_CANCELLATION");
        if self.keeps_state(spec) {
            self.conf.set_default(options::CHECKPOINT_INTERVAL.key, "5 min");
        }
        self.conf.set_if_some("execution.savepoint.ignore-unclaimed-state", job.allow_non_restored_state);
        let replicas = spec.task_manager.as_ref().and_then(|it| it.replicas);
        let from_replicas = replicas.map(|it| it.saturating_mul(self.get(options::SLOTS).into()));
        let overrides = self.get(options::OVERRIDES).into_values().filter_map(|it| it.parse::<i64>().ok());
        let largest =
            overrides.max().filter(|_| self.mode == Mode::Standalone && spec.deployment_name.is_none());
        let parallelism = from_replicas.or(largest).or(job.parallelism).filter(|it| *it > 0);
        self.conf.set_if_some(options::DEFAULT_PARALLELISM.key, parallelism);
    }

    pub fn is_set_to(&self, key: &str, word: &str) -> bool {
        self.text(key).is_some_and(|it| it.eq_ignore_ascii_case(word))
    }

    /// Whether the job can be rescaled through Flink's REST interface.
    pub fn scales_in_place(&self) -> bool {
        self.version >= Version(1, 18) && self.is_set_to("jobmanager.scheduler", "adaptive")
    }

    /// Whether a job may start without its parallelism overrides, as it does on Flink 2.0 to 2.2.1 (FLINK-38770).
    pub fn may_ignore_overrides(&self) -> bool {
        self.version >= Version(2, 0)
    }

    pub fn has_internal_service(&self) -> bool {
        self.mode == Mode::Standalone || !self.has_ha()
    }

    /// The replicas of a standalone cluster's TaskManagers.
    pub fn task_managers(&self, spec: &Spec) -> i64 {
        let parallelism =
            spec.job.as_ref().map_or(1, |_| self.get(options::DEFAULT_PARALLELISM).max(1).unsigned_abs());
        let derived = parallelism.div_ceil(self.get(options::SLOTS).max(1));
        spec.task_manager.as_ref().and_then(|it| it.replicas).unwrap_or(derived.into())
    }

    /// The cores and bytes that this many TaskManagers and the JobManagers may use.
    pub fn size(&self, task_managers: u32) -> (f64, u64) {
        let counts = [self.get(options::MANAGER_REPLICAS), task_managers].map(f64::from);
        let sum = |each: &dyn Fn(Process) -> f64| {
            Process::BOTH.iter().zip(counts).map(|(it, n)| each(*it) * n).sum::<f64>()
        };
        let memory =
            |it: Process| it.memory(self).unwrap_or_default().as_f64() * it.limit_factor(self, "memory");
        (sum(&|it| it.cpu(self) * it.limit_factor(self, "cpu")), whole(sum(&memory)))
    }

    /// What the cluster's file holds: plain values, and lists.
    pub fn to_start(&self, spec: &Spec, start: &Start) -> (Conf, BTreeMap<&'static str, Vec<String>>) {
        let (mut conf, mut lists) = (self.conf.clone(), BTreeMap::new());
        conf.retain(|key| !is_operator_key(key) && !NEVER_WRITTEN.contains(&key));
        let mut ports = vec![
            ("blob.server.port", 6124),
            ("taskmanager.rpc.port", 6122),
            ("rest.bind-port", self.get(options::REST_PORT)),
        ];
        if self.has_ha() {
            conf.set("high-availability.cluster-id", &self.cluster);
            ports.push(("high-availability.jobmanager.port", self.get(options::RPC_PORT)));
        }
        for (key, port) in ports {
            if conf.text(key).is_none_or(|it| it == "0") {
                conf.set(key, port);
            }
        }
        if self.has_internal_service() {
            conf.set("jobmanager.rpc.address", format!("{}.{}", self.cluster, self.namespace));
        }
        let kind = if spec.job.is_some() { "Application" } else { "Session" };
        if self.mode == Mode::Native {
            conf.set("execution.target", format!("kubernetes-{}", kind.to_lowercase()));
            conf.set("internal.cluster.execution-mode", "NORMAL");
            let class = format!("org.apache.flink.kubernetes.entrypoint.Kubernetes{kind}ClusterEntrypoint");
            conf.set("kubernetes.internal.jobmanager.entrypoint.class", class);
        } else {
            conf.set("execution.target", "remote");
            conf.set("kubernetes.internal.cluster-mode", kind.to_uppercase());
            conf.set("kubernetes.internal.taskmanager.replicas", self.task_managers(spec));
        }
        if let Some(job) = &spec.job {
            self.add_application(job, start, &mut conf, &mut lists);
        }
        let is_ascii = conf.iter().all(|(key, value)| key.is_ascii() && value.is_ascii());
        if self.version < Version(2, 0) && !(is_ascii && lists.values().flatten().all(|it| it.is_ascii())) {
            // Flink 1 reads its file in the JVM's character set, which before Java 18 follows the image's locale.
            let others = conf.text("env.java.opts").unwrap_or_default().to_owned();
            let key = if self.version < Version(1, 17) { "env.java.opts" } else { "env.java.opts.all" };
            conf.set(key, format!("-Dfile.encoding=UTF-8 {others}").trim_end());
        }
        (conf, lists)
    }

    fn add_application(
        &self,
        job: &Job,
        start: &Start,
        conf: &mut Conf,
        lists: &mut BTreeMap<&str, Vec<String>>,
    ) {
        // The JobManager outlives its job, so that we can ask how that ended.
        conf.set("execution.shutdown-on-application-finish", false);
        conf.set_default("execution.submit-failed-job-on-application-error", true);
        conf.set_if_some("$internal.application.main", job.entry_class.as_ref());
        conf.set_if_some(JOB_ID, start.job_id.as_ref());
        conf.remove(RESTORE_PATH);
        conf.set_if_some(RESTORE_PATH, start.path.as_ref());
        if let Some(folder) = self.text(HA_FOLDER).map(|it| it.trim_end_matches('/')) {
            let newer = (self.version >= Version(2, 3)).then_some("application-result-store");
            for store in ["job-result-store"].into_iter().chain(newer) {
                let path = format!("{folder}/{store}/{}/{:032x}", self.cluster, start.unique);
                conf.set(&format!("{store}.storage-path"), path);
                conf.set_default(&format!("{store}.delete-on-commit"), false);
            }
        }
        if let Some(args) = job.args.as_ref().filter(|args| !args.is_empty()) {
            lists.insert("$internal.application.program-args", args.clone());
        }
        match (&job.jar_uri, self.mode) {
            (Some(jar), Mode::Native) => lists.insert("pipeline.jars", vec![jar.clone()]),
            (Some(jar), Mode::Standalone) => {
                let jar = jar.strip_prefix("local://").map_or(jar.clone(), |path| format!("file://{path}"));
                lists.insert("pipeline.classpaths", vec![jar])
            }
            (None, _) => None,
        };
    }

    /// What is sent along with a session job: its own keys and those that we give every job.
    pub fn to_submit(&self, spec: &Spec) -> Conf {
        let mut conf = Conf::flatten(&spec.flink_configuration);
        for key in ["pipeline.name", RETENTION, options::CHECKPOINT_INTERVAL.key] {
            conf.set_if_some(key, self.text(key));
        }
        conf.retain(|key| !is_operator_key(key));
        conf.remove(RESTORE_PATH);
        conf
    }
}

/// No resource keeps more snapshots than the operator's own thresholds allow.
fn limit_history(conf: &mut Conf, settings: &Settings) {
    let count =
        settings.get(options::HISTORY_COUNT_LIMIT).filter(|it| *it < conf.get(options::HISTORY_COUNT));
    conf.set_if_some(options::HISTORY_COUNT.key, count);
    let age = settings.get(options::HISTORY_AGE_LIMIT).filter(|it| *it < conf.get(options::HISTORY_AGE));
    conf.set_if_some(options::HISTORY_AGE.key, age.map(|it| it.as_millis()));
}

fn set_resources(conf: &mut Conf, process: Process, role: &Role, cpu_key: &str) {
    let (old, new) = (role.resource.as_ref(), role.resources.as_ref());
    let older_memory = old.and_then(|it| measure("memory", it.memory.as_deref()?));
    for (resource, older) in [("cpu", old.and_then(|it| it.cpu)), ("memory", older_memory)] {
        let read = |amounts| measure(resource, &amount(amounts, resource)?);
        let limit = new.and_then(|it| read(it.limits.as_ref()));
        let Some(request) = new.and_then(|it| read(it.requests.as_ref())).or(older).or(limit) else {
            continue;
        };
        if resource == "cpu" {
            conf.set(cpu_key, request);
        } else {
            conf.set(&process.memory_key("process.size"), format!("{}b", whole(request)));
        }
        let factor = limit.map(|limit| limit / request).filter(|it| it.is_finite());
        conf.set_if_some(&process.key(&format!("{resource}.limit-factor")), factor);
    }
}
