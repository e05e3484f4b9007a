//! The pods of a made-up cluster, the same on every run: workloads of very unequal size, each of which can be
//! rolled out again. Addresses in them are only data.

mod container;
pub mod text;

use std::collections::BTreeSet;

use serde_json::{Value, json};

use self::{container::Container, text::Dice};

const PODS_PER_NAMESPACE: usize = 150;
const PODS_PER_NODE: usize = 30;
/// Of the Pareto distribution of replicas. Nearly half of the workloads have one pod, and a few have hundreds.
const SKEW: f64 = 0.9;
/// In October 2025. Pods start within the month after it.
const FIRST_START: i64 = 1_760_000_000;

pub struct Population {
    pub namespaces: Vec<String>,
    pub nodes: Vec<Node>,
    pub workloads: Vec<Workload>,
}

pub struct Node {
    pub name: String,
    address: String,
}

/// One revision of a Deployment.
pub struct Workload {
    namespace: String,
    account: String,
    prefix: String,
    replicas: usize,
    seed: usize,
    /// The application comes first.
    containers: Vec<Container>,
    metadata: Value,
    volumes: Vec<Value>,
    tolerations: Vec<Value>,
}

pub struct Replica<'a> {
    workload: &'a Workload,
    pub name: String,
    pub node: &'a Node,
    address: String,
    token_volume: String,
    seed: usize,
}

pub fn namespaces(objects: usize) -> Vec<String> {
    let mut dice = Dice::at(&[0]);
    let names: BTreeSet<_> = (0..objects.div_ceil(PODS_PER_NAMESPACE)).map(|_| dice.name()).collect();
    names.into_iter().collect()
}

impl Population {
    /// Each `revision` has the same workloads, with other images, owners and pods.
    pub fn new(pods: usize, max_replicas: usize, revision: usize) -> Self {
        let (namespaces, mut dice) = (namespaces(pods), Dice::at(&[1]));
        let node = |index| Node {
            name: format!("workers-{}-{}-{}", index % 4, dice.hex(8), dice.tag(4)),
            address: format!("10.1.{}.{}", index / 200, 10 + index % 200),
        };
        let nodes = (0..pods.div_ceil(PODS_PER_NODE)).map(node).collect();
        let sidecars: Vec<_> = (15_000..)
            .zip(["mesh", "log-shipper", "metrics", "config-sync", "tracing"])
            .map(|(port, name)| Container::sidecar(&mut dice, name, port))
            .collect();

        let (mut workloads, mut left) = (Vec::new(), pods);
        while left > 0 {
            #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it is 1 or more")]
            let replicas = ((1.0 - dice.0.f64()).powf(-1.0 / SKEW) as usize).min(max_replicas).min(left);
            left -= replicas;
            let mut release = Dice::at(&[2, workloads.len(), revision]);
            workloads.push(Workload::new(&mut dice, &mut release, &namespaces, &sidecars, replicas));
        }
        Self { namespaces, nodes, workloads }
    }

    /// Workload by workload.
    pub fn pods(&self) -> Vec<Replica<'_>> {
        let mut pods = Vec::new();
        for workload in &self.workloads {
            let (mut dice, mut tags) = (Dice::at(&[workload.seed]), BTreeSet::new());
            while tags.len() < workload.replicas {
                tags.insert(dice.tag(5));
            }
            pods.extend(tags.iter().map(|tag| Replica {
                workload,
                name: format!("{}{tag}", workload.prefix),
                node: dice.pick(&self.nodes),
                address: format!("10.{}.{}.{}", dice.0.u8(128..192), dice.0.u8(..), dice.0.u8(2..255)),
                token_volume: format!("kube-api-access-{}", dice.tag(5)),
                seed: dice.0.usize(..),
            }));
        }
        pods
    }
}

impl Workload {
    /// `dice` decide what lasts, and `release` what a rollout changes.
    fn new(
        dice: &mut Dice,
        release: &mut Dice,
        namespaces: &[String],
        sidecars: &[Container],
        replicas: usize,
    ) -> Self {
        let (namespace, app, hash) = (dice.pick(namespaces).clone(), dice.name(), release.tag(10));
        let volumes: Vec<_> = (0..dice.0.u8(..3)).map(|index| format!("{}-{index}", dice.noun())).collect();
        let mut application = Container::application(dice, &app, &volumes);
        application.release(release);

        let prefix = format!("{app}-{hash}-");
        let mut metadata = json!({
            "namespace": namespace,
            "generateName": prefix,
            "labels": {
                "app.kubernetes.io/name": app, "app.kubernetes.io/version": application.version,
                "owner": dice.noun(), "pod-template-hash": hash,
            },
            "annotations": {"checksum/settings": release.hex(64)},
            "ownerReferences": [{
                "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("{app}-{hash}"),
                "uid": release.uid(), "blockOwnerDeletion": true, "controller": true,
            }],
        });
        if dice.0.bool() {
            metadata["annotations"]["prometheus.io/port"] = "8080".into();
            metadata["annotations"]["prometheus.io/scrape"] = "true".into();
        }
        let sidecar_count = match dice.0.u8(..100) {
            0..65 => 0,
            65..93 => 1,
            _ => 2,
        };
        let sidecars = dice.0.choose_multiple(sidecars.iter().cloned(), sidecar_count);
        let toleration = json!({"key": "dedicated", "value": dice.noun(), "effect": "NoSchedule"});
        Self {
            namespace,
            account: app,
            prefix,
            replicas,
            seed: release.0.usize(..),
            containers: [application].into_iter().chain(sidecars).collect(),
            metadata,
            volumes: volumes.iter().map(|name| volume(dice, name)).collect(),
            tolerations: dice.percent(30).then_some(toleration).into_iter().collect(),
        }
    }
}

fn volume(dice: &mut Dice, name: &str) -> Value {
    match dice.0.u8(..3) {
        0 => json!({"name": name, "emptyDir": {}}),
        1 => json!({"name": name, "secret": {"secretName": dice.name()}}),
        _ => json!({"name": name, "configMap": {"name": format!("{}-{}", dice.name(), dice.tag(10))}}),
    }
}

impl Replica<'_> {
    pub fn namespace(&self) -> &str {
        &self.workload.namespace
    }

    /// The length of the six fields that the read benchmarks look at.
    pub fn view_bytes(&self) -> usize {
        [&self.name, self.namespace(), &self.node.name, &self.workload.account, "Running", &self.address]
            .concat()
            .len()
    }

    fn with(&self, part: &str, value: Value) -> Value {
        let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": self.workload.metadata});
        pod["metadata"]["name"] = json!(self.name);
        pod[part] = value;
        pod
    }

    /// The pod once it is admitted and scheduled.
    pub fn manifest(&self) -> Value {
        let Workload { account, containers, volumes, tolerations, .. } = self.workload;
        let token = json!({"name": self.token_volume, "projected": {"sources": [
            {"serviceAccountToken": {"path": "token", "expirationSeconds": 3607}},
            {"configMap": {"name": "kube-root-ca.crt", "items": [{"path": "ca.crt", "key": "ca.crt"}]}},
            {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}}]}},
        ]}});
        let spec = json!({
            "nodeName": self.node.name,
            "serviceAccountName": account,
            "tolerations": tolerations,
            "containers": containers.iter().map(|it| it.spec(&self.token_volume)).collect::<Value>(),
            "volumes": volumes.iter().cloned().chain([token]).collect::<Value>(),
        });
        self.with("spec", spec)
    }

    /// What its kubelet reports: that it is ready, or else not, with `trouble` as the message.
    pub fn status_report(&self, trouble: Option<&str>) -> Value {
        let mut dice = Dice::at(&[self.seed]);
        let scheduled = FIRST_START + dice.0.i64(0..30 * 86_400);
        let started = scheduled + dice.0.i64(1..20);
        let ready = started + dice.0.i64(1..40);
        let conditions = [
            ("PodReadyToStartContainers", started, None),
            ("Initialized", scheduled, None),
            ("Ready", ready, trouble),
            ("ContainersReady", ready, trouble),
            ("PodScheduled", scheduled, None),
        ]
        .map(|(kind, since, trouble)| {
            json!({
                "type": kind, "status": if trouble.is_some() { "False" } else { "True" },
                "reason": trouble.map(|_| "ContainersNotReady"), "message": trouble,
                "lastTransitionTime": timestamp(since + trouble.map_or(0, |_| 86_400)), "observedGeneration": 1,
            })
        });
        let containers =
            self.workload.containers.iter().map(|it| it.status(&mut dice, &self.token_volume, started));
        let status = json!({
            "phase": "Running", "observedGeneration": 1, "startTime": timestamp(scheduled), "conditions": conditions,
            "podIP": self.address, "podIPs": [{"ip": self.address}],
            "hostIP": self.node.address, "hostIPs": [{"ip": self.node.address}],
            "containerStatuses": containers.collect::<Value>(),
        });
        self.with("status", status)
    }
}

fn timestamp(seconds: i64) -> String {
    jiff::Timestamp::from_second(seconds).unwrap_or_default().to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rollout_keeps_each_workload_and_renames_every_pod() {
        let [before, after] = [0, 1].map(|revision| Population::new(1000, 500, revision));
        let (before, after) = (before.pods(), after.pods());
        let names: BTreeSet<_> = before.iter().chain(&after).map(|pod| &pod.name).collect();
        assert_eq!(names.len(), 2000);
        for (old, new) in before.iter().zip(&after) {
            assert_eq!((old.namespace(), &old.workload.account), (new.namespace(), &new.workload.account));
            let owner = |pod: &Replica<'_>| pod.workload.metadata["ownerReferences"][0]["uid"].clone();
            assert_ne!(owner(old), owner(new));
        }
    }
}
