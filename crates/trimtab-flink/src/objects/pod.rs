//! The pod of a JobManager, or of a standalone cluster's TaskManager.

use serde_json::{Value, json};
use trimtab::util::drop_nulls;

use super::{
    Blueprint, STANDBY_CONTAINER,
    shipped::HADOOP_MAP,
    template::{at, main_container, merge, put},
};
use crate::{
    api::{GENERATION, Mode, Strings},
    config::{
        memory::Process,
        options,
        values::{Bytes, whole},
    },
};

const USER_LIBRARIES: &str = "/opt/flink/usrlib";
const HADOOP: &str = "/opt/hadoop/conf";

impl Blueprint<'_> {
    pub(super) fn labels(&self, process: Process) -> Strings {
        let mut labels: Strings = self.conf.parsed(&process.key("labels")).unwrap_or_default();
        labels.extend(self.selector(process));
        labels
    }

    pub(super) fn annotations(&self, process: Process) -> Strings {
        let mut annotations: Strings = self.conf.parsed(&process.key("annotations")).unwrap_or_default();
        annotations.extend(
            (process == Process::JobManager).then(|| (GENERATION.into(), self.generation.to_string())),
        );
        annotations
    }

    pub(super) fn ports(&self, process: Process) -> Vec<(&'static str, u16)> {
        let port = |key, usual| self.file.parsed(key).unwrap_or(usual);
        match process {
            Process::TaskManager => vec![("taskmanager-rpc", port("taskmanager.rpc.port", 6122))],
            Process::JobManager => vec![
                ("rest", port("rest.bind-port", 8081)),
                ("jobmanager-rpc", self.conf.get(options::RPC_PORT)),
                ("blobserver", port("blob.server.port", 6124)),
            ],
        }
    }

    pub(super) fn pod(&self, process: Process) -> Value {
        let (conf, mut pod) = (self.conf, self.template(process));
        let on_host = conf.get(options::HOST_NETWORK);
        let ours = json!({
            "metadata": {"labels": self.labels(process), "annotations": self.annotations(process)},
            "spec": {
                "serviceAccountName": conf.text(&process.key("service-account")).or(conf.text("kubernetes.service-account")),
                "nodeSelector": conf.parsed::<Strings>(&process.key("node-selector")),
                "hostNetwork": on_host.then_some(true),
                "dnsPolicy": on_host.then_some("ClusterFirstWithHostNet"),
            },
        });
        merge(&mut pod, &ours, false);
        let mut tolerations = pod["spec"]["tolerations"].as_array().cloned().unwrap_or_default();
        for toleration in conf.parsed::<Vec<Strings>>(&process.key("tolerations")).unwrap_or_default() {
            let seconds = toleration.get("tolerationSeconds").and_then(|it| it.parse::<i64>().ok());
            let mut toleration = json!(toleration);
            toleration["tolerationSeconds"] = json!(seconds);
            tolerations.push(toleration);
        }
        *at(&mut pod, &["spec", "tolerations"]) = json!(Some(tolerations).filter(|it| !it.is_empty()));
        for name in conf.get(options::PULL_SECRETS) {
            put(at(&mut pod, &["spec", "imagePullSecrets"]), "name", &json!({"name": name}));
        }
        self.fill_container(process, main_container(&mut pod));
        self.mount_volumes(process, &mut pod);
        json!({"metadata": pod["metadata"].take(), "spec": pod["spec"].take()})
    }

    /// Lets a TaskManager be placed, pull its image and mount its volumes, but never start.
    pub(super) fn hold_back(&self, pod: &mut Value) {
        let mut main = main_container(pod).clone();
        self.fill_container(Process::TaskManager, &mut main);
        let mut holder = json!({"name": STANDBY_CONTAINER, "command": ["sleep", "2147483647"]});
        for field in ["image", "imagePullPolicy", "resources", "securityContext"] {
            holder[field] = main[field].clone();
        }
        drop_nulls(&mut holder);
        put(at(pod, &["spec", "initContainers"]), "name", &holder);
        // As a container's first process, `sleep` ignores the request to end.
        *at(pod, &["spec", "terminationGracePeriodSeconds"]) = 1.into();
    }

    fn fill_container(&self, process: Process, container: &mut Value) {
        let conf = self.conf;
        let (cpu, memory) = (process.cpu(conf), process.memory(conf).unwrap_or_default());
        let amounts = |cpu: f64, memory: Bytes| json!({"cpu": format!("{}m", whole((cpu * 1000.0).round())), "memory": format!("{}Mi", memory.0 >> 20)});
        let limits = amounts(
            cpu * process.limit_factor(conf, "cpu"),
            memory.times(process.limit_factor(conf, "memory")),
        );
        let image = conf.text("kubernetes.container.image").or(container["image"].as_str());
        let image =
            image.map_or_else(|| format!("flink:{}.{}", conf.version.0, conf.version.1), String::from);
        let policy =
            conf.text("kubernetes.container.image.pull-policy").or(container["imagePullPolicy"].as_str());
        let ours = json!({
            "image": image,
            "imagePullPolicy": policy.unwrap_or("IfNotPresent"),
            "resources": {"requests": amounts(cpu, memory), "limits": limits},
        });
        merge(container, &ours, false);
        *at(container, &["command"]) =
            json!([conf.text("kubernetes.entry.path").unwrap_or("/docker-entrypoint.sh")]);
        *at(container, &["args"]) = self.arguments(process);
        for (name, port) in self.ports(process).into_iter().filter(|_| !conf.get(options::HOST_NETWORK)) {
            put(at(container, &["ports"]), "name", &json!({"name": name, "containerPort": port}));
        }
        for variable in self.variables(process) {
            put(at(container, &["env"]), "name", &variable);
        }
        // On the host's network, Flink picks its ports at random.
        let is_probed = conf.get(options::STARTUP_PROBE) && !conf.get(options::HOST_NETWORK);
        if process == Process::JobManager && is_probed && container["startupProbe"].is_null() {
            let mut probe = json!({"periodSeconds": 1, "failureThreshold": i32::MAX});
            if conf.get(options::REST_TLS) {
                // The kubelet has no client certificate to show.
                probe["tcpSocket"] = json!({"port": "rest"});
            } else {
                probe["httpGet"] = json!({"path": "/config", "port": "rest"});
            }
            *at(container, &["startupProbe"]) = probe;
        }
    }

    fn arguments(&self, process: Process) -> Value {
        if self.conf.mode == Mode::Native {
            let [target, more] = ["execution.target", "kubernetes.jobmanager.entrypoint.args"]
                .map(|key| self.file.text(key).unwrap_or_default());
            return json!(["bash", "-c", format!("kubernetes-jobmanager.sh {target} {more}")]);
        }
        if process == Process::TaskManager {
            return json!(["taskmanager"]);
        }
        let job = self.spec.job.as_ref();
        let mut arguments = vec![if job.is_some() { "standalone-job" } else { "jobmanager" }];
        if let Some(class) = job.and_then(|job| job.entry_class.as_deref()) {
            arguments.extend(["--job-classname", class]);
        }
        if job.is_some_and(|job| job.allow_non_restored_state == Some(true)) {
            arguments.push("--allowNonRestoredState");
        }
        if let Some(path) = job.and(self.file.text(options::RESTORE_PATH)) {
            arguments.extend(["--fromSavepoint", path]);
        }
        if self.conf.has_ha() {
            arguments.extend(["-D", "jobmanager.rpc.address=$(_POD_IP_ADDRESS)"]);
        }
        arguments.extend(job.iter().flat_map(|job| job.args.iter().flatten()).map(String::as_str));
        json!(arguments)
    }

    fn variables(&self, process: Process) -> Vec<Value> {
        let conf = self.conf;
        let prefix = if process == Process::JobManager {
            "containerized.master.env."
        } else {
            "containerized.taskmanager.env."
        };
        let plain = |name: &str, value: &str| json!({"name": name, "value": value});
        let address = json!({"fieldRef": {"apiVersion": "v1", "fieldPath": "status.podIP"}});
        let mut variables = vec![json!({"name": "_POD_IP_ADDRESS", "valueFrom": address})];
        variables.extend(conf.under(prefix).iter().map(|(name, value)| plain(name, value)));
        variables.extend(conf.text("kubernetes.flink.log.dir").map(|folder| plain("FLINK_LOG_DIR", folder)));
        variables.extend(self.file.text(HADOOP_MAP).map(|_| plain("HADOOP_CONF_DIR", HADOOP)));
        variables.extend(conf.get(options::SECRET_VARIABLES).iter().map(|it| {
            json!({"name": it.get("env"), "valueFrom": {"secretKeyRef": {"name": it.get("secret"), "key": it.get("key")}}})
        }));
        variables
    }

    fn mount_volumes(&self, process: Process, pod: &mut Value) {
        let conf = self.conf;
        for (mount, mut volume) in self.kerberos_volumes() {
            volume["name"] = mount["name"].clone();
            put(at(main_container(pod), &["volumeMounts"]), "mountPath", &mount);
            put(at(pod, &["spec", "volumes"]), "name", &volume);
        }
        let mut mount = |name: &str, path: &str, mut volume: Value| {
            let mounts = at(main_container(pod), &["volumeMounts"]);
            // The user's own mount at that path takes precedence.
            let is_taken = mounts.as_array().is_some_and(|all| all.iter().any(|it| it["mountPath"] == path));
            if !(is_taken && volume["emptyDir"].is_object()) {
                put(mounts, "mountPath", &json!({"name": name, "mountPath": path}));
                volume["name"] = name.into();
                put(at(pod, &["spec", "volumes"]), "name", &volume);
            }
        };
        let map = |name: &str| json!({"configMap": {"name": name}});
        let folder = conf.text("kubernetes.flink.conf.dir").unwrap_or("/opt/flink/conf");
        mount("flink-config-volume", folder, map(&super::config_map_name(&conf.cluster)));
        for (secret, path) in conf.get(options::SECRETS) {
            mount(&format!("{secret}-volume"), &path, json!({"secret": {"secretName": secret}}));
        }
        if let Some(name) = self.file.text(HADOOP_MAP) {
            mount("hadoop-config-volume", HADOOP, map(name));
        }
        if process == Process::TaskManager {
            return;
        }
        let artifacts = conf.text("user.artifacts.base-dir").unwrap_or("/opt/flink/artifacts");
        mount("user-artifacts-volume", artifacts, json!({"emptyDir": {}}));
        if self.task_manager_template().is_some() {
            mount("pod-template-volume", super::TEMPLATE_DIR, map(&self.template_map_name()));
        }
        let jar = self.spec.of_job(|job| job.jar_uri.as_deref());
        // An empty folder would hide a jar that the image has there.
        if conf.mode == Mode::Standalone && jar.is_some_and(|jar| !jar.contains(USER_LIBRARIES)) {
            mount("user-lib-dir", USER_LIBRARIES, json!({"emptyDir": {}}));
        }
    }
}
