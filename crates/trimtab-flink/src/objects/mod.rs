//! The Kubernetes objects of one cluster, worked out from its spec. Their names and labels are those that Flink's own
//! client gives them, since the JobManager relies on these.

mod gang;
mod ingress;
mod pod;
pub mod shipped;
pub mod template;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::{Value, json};
use trimtab::util::drop_nulls;

pub use self::ingress::ingress;
use self::shipped::Shipped;
use crate::{
    api::{Mode, Spec, Strings},
    config::{
        Conf,
        effective::{Effective, Start},
        file,
        memory::Process,
        options::{self, Opt},
        values::ServiceType,
    },
};

pub const NATIVE: &str = "flink-native-kubernetes";
pub const STANDALONE: &str = "flink-standalone-kubernetes";
/// Selects the objects of every cluster.
pub const FLINK_SELECTOR: &str = "type in (flink-native-kubernetes, flink-standalone-kubernetes)";
pub const MANAGER_SELECTOR: &str =
    "type in (flink-native-kubernetes, flink-standalone-kubernetes),component=jobmanager";
pub const LOG_FILES: [&str; 2] = ["log4j-console.properties", "logback-console.xml"];

/// Our ConfigMap shadows the image's files, so without this nothing would be logged.
const LOG4J: &str = include_str!("log4j-console.properties");
/// The init container that keeps a standby's TaskManagers from starting.
pub const STANDBY_CONTAINER: &str = "flink-standby";
const TEMPLATE_DIR: &str = "/opt/flink/pod-template";

/// The Deployment of a standalone cluster's TaskManagers.
pub fn task_managers_name(cluster: &str) -> String {
    format!("{cluster}-taskmanager")
}

pub fn config_map_name(cluster: &str) -> String {
    format!("flink-config-{cluster}")
}

/// The objects in the order of their creation. All but the Deployments are to be owned by the first.
pub struct Objects {
    pub job_manager: Value,
    pub services: Vec<Value>,
    pub keytab: Option<Value>,
    /// The last is the one that the pods cannot start without, so a JobManager that runs has all of the above.
    pub config_maps: Vec<Value>,
    pub task_managers: Option<Value>,
    pub ingress: Option<Value>,
}

struct Blueprint<'a> {
    spec: &'a Spec,
    conf: &'a Effective,
    shipped: &'a Shipped,
    /// What the cluster's file holds.
    file: Conf,
    generation: i64,
    gang: Option<gang::Gang>,
}

pub fn build(
    spec: &Spec,
    conf: &Effective,
    start: &Start,
    shipped: &Shipped,
    owner: &OwnerReference,
    generation: i64,
) -> Objects {
    let (mut file, lists) = conf.to_start(spec, start);
    shipped.relocate(&mut file, &conf.cluster);
    let mut plan = Blueprint { spec, conf, shipped, file, generation, gang: None };
    plan.gang = plan.gang(&owner.uid);
    let finish = |mut object: Value| {
        object["metadata"]["namespace"] = json!(conf.namespace);
        drop_nulls(&mut object);
        object
    };
    let replicas = conf.get(options::MANAGER_REPLICAS).into();
    Objects {
        job_manager: finish(plan.deployment(Process::JobManager, &conf.cluster, replicas, owner)),
        services: plan.services().into_iter().map(finish).collect(),
        keytab: plan.keytab_secret().map(finish),
        config_maps: plan.config_maps(&lists).into_iter().map(finish).collect(),
        task_managers: (conf.mode == Mode::Standalone).then(|| {
            let name = task_managers_name(&conf.cluster);
            let mut deployment =
                plan.deployment(Process::TaskManager, &name, conf.task_managers(spec), owner);
            deployment["spec"]["paused"] = json!(start.pauses_task_managers.then_some(true));
            finish(deployment)
        }),
        ingress: spec.ingress.as_ref().and_then(|it| ingress(&conf.cluster, it, conf)),
    }
}

/// The pods of the JobManager and of a TaskManager, without the operator's own files. Flink makes the latter alike.
pub fn pods(spec: &Spec, conf: &Effective) -> [Value; 2] {
    let (shipped, file) = (&Shipped::default(), conf.conf.clone());
    let plan = Blueprint { spec, conf, shipped, file, generation: 0, gang: None };
    Process::BOTH.map(|process| plan.pod(process))
}

impl Blueprint<'_> {
    fn common_labels(&self) -> Strings {
        let kind = if self.conf.mode == Mode::Native { NATIVE } else { STANDALONE };
        [("type".into(), kind.into()), ("app".into(), self.conf.cluster.clone())].into()
    }

    fn selector(&self, process: Process) -> Strings {
        let mut labels = self.common_labels();
        labels.insert("component".into(), process.name().into());
        labels
    }

    fn template_map_name(&self) -> String {
        format!("pod-template-{}", self.conf.cluster)
    }

    fn deployment(&self, process: Process, name: &str, replicas: i64, owner: &OwnerReference) -> Value {
        json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {
                "name": name,
                "labels": self.labels(process),
                "annotations": self.annotations(process),
                "ownerReferences": [owner],
            },
            "spec": {"replicas": replicas, "selector": {"matchLabels": self.selector(process)}, "template": self.pod(process)},
        })
    }

    fn services(&self) -> Vec<Value> {
        let service = |name: &str, annotations: Opt<Strings>, kind: ServiceType, ports: Vec<Value>| {
            let is_headless = kind == ServiceType::Headless;
            json!({
                "apiVersion": "v1",
                "kind": "Service",
                "metadata": {"name": name, "labels": self.common_labels(), "annotations": self.conf.get(annotations)},
                "spec": {
                    "type": if is_headless { "ClusterIP" } else { kind.word() },
                    "clusterIP": is_headless.then_some("None"),
                    "selector": self.selector(Process::JobManager),
                    "ports": ports,
                },
            })
        };
        let (conf, ports) = (self.conf, self.ports(Process::JobManager));
        let rest =
            vec![json!({"name": "rest", "port": conf.get(options::REST_PORT), "targetPort": ports[0].1})];
        let name = format!("{}-rest", conf.cluster);
        let kind = conf.get(options::REST_SERVICE_TYPE);
        let mut services = vec![service(&name, options::REST_ANNOTATIONS, kind, rest)];
        if conf.has_internal_service() {
            let ports = ports[1..].iter().map(|(name, port)| json!({"name": name, "port": port})).collect();
            services.push(service(
                &conf.cluster,
                options::INTERNAL_ANNOTATIONS,
                ServiceType::Headless,
                ports,
            ));
        }
        services
    }

    /// The pod from which a native JobManager makes its TaskManagers.
    fn task_manager_template(&self) -> Option<Value> {
        let mut pod = self.template(Process::TaskManager);
        (self.conf.mode == Mode::Native && pod.is_object()).then(|| {
            let skeleton = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {}, "spec": {}});
            template::merge(&mut pod, &skeleton, false);
            pod
        })
    }

    fn config_maps(&self, lists: &BTreeMap<&str, Vec<String>>) -> Vec<Value> {
        let map = |name: String, data: Value| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": self.common_labels()}, "data": data});
        let mut conf = self.file.clone();
        let mut maps: Vec<_> = self.shipped_maps().map(|(name, data)| map(name, data)).collect();
        if let Some(pod) = self.task_manager_template() {
            // The JobManager loads the mounted template only if this key is set.
            let file = "taskmanager-pod-template.yaml";
            conf.set("kubernetes.pod-template-file.taskmanager", format!("{TEMPLATE_DIR}/{file}"));
            maps.push(map(self.template_map_name(), json!({file: format!("{pod:#}\n")})));
        }
        let (name, text) = file::write(self.conf.version, &conf, lists);
        let own = self.spec.log_configuration.clone().filter(|it| !it.is_empty());
        let mut data = own.unwrap_or_else(|| {
            let built_in = (LOG_FILES[0].into(), LOG4J.into());
            [built_in].into_iter().chain(self.shipped.logging.clone()).collect()
        });
        data.insert(name.into(), text);
        maps.push(map(config_map_name(&self.conf.cluster), json!(data)));
        maps
    }
}
