//! The gang of a Job, `JobSet`, `LeaderWorkerSet`, `RayCluster` or Spark application.

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;
use serde_json::{Value, json};
use trimtab::util::drop_nulls;
use trimtab_api::{pod::requested_queue, resources::PodResources};

use super::pod_groups::{count, object};
use crate::{
    facts::{GangObject, GangTerms, GangText, Meta, Object, Text, Unread, wants_gang},
    names,
};

/// A workload that asks for a topology asks for a gang too.
fn workload(metadata: &Meta, terms: GangTerms) -> GangObject {
    let (Meta { labels, annotations, .. }, object) = (metadata, object(metadata, terms));
    GangObject {
        wants_gang: wants_gang(labels, annotations).or(object.terms.topology.is_some().then_some(true)),
        queue: requested_queue(|key| labels.get(key), |key| annotations.get(key)).cloned(),
        ..object
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Job {
    parallelism: Option<i64>,
    completions: Option<i64>,
    active_deadline_seconds: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct JobStatus {
    succeeded: i64,
    /// Such as `1,3-5`.
    failed_indexes: String,
}

impl Job {
    /// How many pods it runs at once, when that many of its pods are done for good.
    fn size(&self, done: i64) -> usize {
        let parallelism = self.parallelism.unwrap_or(1);
        // Without completions, no pod is made once one has succeeded.
        count(
            self.completions.map_or(if done > 0 { 0 } else { parallelism }, |it| {
                parallelism.min(it.saturating_sub(done))
            }),
        )
    }
}

pub fn job(Object { metadata, spec, status }: Object<Job, JobStatus>) -> GangObject {
    let length = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(i64::from(last.parse::<i32>().ok()?) - i64::from(first.parse::<i32>().ok()?) + 1)
    };
    let failed: i64 = status.failed_indexes.split(',').filter_map(length).sum();
    let runtime = spec.active_deadline_seconds.and_then(|it| it.try_into().ok()).map(Duration::from_secs);
    GangObject {
        runtime,
        ..workload(&metadata, GangTerms::of_size(spec.size(status.succeeded.saturating_add(failed))))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct JobSet {
    replicated_jobs: Vec<ReplicatedJob>,
    startup_policy: StartupPolicy,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ReplicatedJob {
    name: Text,
    replicas: Option<i64>,
    template: JobTemplate,
    depends_on: Vec<Unread>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct JobTemplate {
    spec: Job,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StartupPolicy {
    startup_policy_order: Text,
}

pub fn job_set(Object { metadata, spec, .. }: Object<JobSet>) -> GangObject {
    let is_in_order = &*spec.startup_policy.startup_policy_order == "InOrder";
    let (mut first, mut later_roles) = (Vec::new(), BTreeMap::new());
    for (at, job) in spec.replicated_jobs.into_iter().enumerate() {
        let size = job.replicas.map_or(1, count).saturating_mul(job.template.spec.size(0));
        if (is_in_order && at > 0) || !job.depends_on.is_empty() {
            later_roles.insert(job.name, size);
        } else {
            first.push((job.name, size));
        }
    }
    GangObject { later_roles, ..workload(&metadata, GangTerms::of_roles(first)) }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RayCluster {
    enable_in_tree_autoscaling: bool,
    worker_group_specs: Vec<WorkerGroup>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WorkerGroup {
    group_name: Text,
    replicas: i64,
    min_replicas: i64,
    max_replicas: Option<i64>,
    num_of_hosts: Option<i64>,
    suspend: bool,
}

pub fn ray_cluster(Object { metadata, spec, .. }: Object<RayCluster>) -> GangObject {
    let workers = spec.worker_group_specs.into_iter().filter(|it| !it.suspend).map(|it| {
        let desired = it.replicas.min(it.max_replicas.unwrap_or(i64::MAX)).max(it.min_replicas);
        let replicas = if spec.enable_in_tree_autoscaling { it.min_replicas } else { desired };
        (it.group_name, count(replicas).saturating_mul(it.num_of_hosts.map_or(1, count)))
    });
    workload(&metadata, GangTerms::of_roles(workers.chain([(names::RAY_HEAD.into(), 1)])))
}

/// For a gang whose first pod must run before the others are made. Its own size is known once it exists.
fn with_task_groups(metadata: &Meta, first: &str, mut others: Value) -> GangObject {
    drop_nulls(&mut others);
    let groups = json!([{ "name": first, "minMember": 1, "minResource": {} }, others]).to_string().into();
    GangObject {
        task_groups: Some(GangText { groups, parameters: Text::default() }),
        ..workload(metadata, GangTerms::default())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LeaderWorkerSet {
    leader_worker_template: LeaderWorkerTemplate,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LeaderWorkerTemplate {
    size: i64,
    worker_template: Value,
}

pub fn leader_worker_set(Object { metadata, spec, .. }: Object<LeaderWorkerSet>) -> GangObject {
    let LeaderWorkerTemplate { size, worker_template } = spec.leader_worker_template;
    let pod = &worker_template["spec"];
    let workers = json!({
        "name": names::WORKER,
        "minMember": count(size).saturating_sub(1),
        "minResource": PodResources::deserialize(pod).unwrap_or_default().requests(),
        "nodeSelector": pod["nodeSelector"],
        "tolerations": pod["tolerations"],
        // Terms about other pods would be about labels that placeholders lack.
        "affinity": { "nodeAffinity": pod["affinity"]["nodeAffinity"] },
    });
    with_task_groups(&metadata, names::LEADER, workers)
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SparkApplication {
    r#type: Text,
    memory_overhead_factor: Text,
    node_selector: Value,
    dynamic_allocation: DynamicAllocation,
    executor: Executor,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DynamicAllocation {
    enabled: bool,
    initial_executors: i64,
    min_executors: i64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Executor {
    instances: Option<i64>,
    cores: Option<i64>,
    core_request: Option<Text>,
    memory: Text,
    memory_overhead: Text,
    gpu: Option<Gpu>,
    node_selector: Value,
    tolerations: Value,
    affinity: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Gpu {
    name: String,
    quantity: i64,
}

/// A size as Spark reads it, such as `512m` or `4g`, in MiB.
fn mebibytes(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(|it: char| !it.is_ascii_digit()).unwrap_or(text.len()));
    let kibibytes = match unit.trim_end_matches('b') {
        "k" => 1,
        "" | "m" => 1 << 10,
        "g" => 1 << 20,
        "t" => 1 << 30,
        _ => return None,
    };
    Some(number.parse::<u64>().ok()?.checked_mul(kibibytes)? >> 10)
}

/// The executors' size is an estimate from the spec. If a real one is larger, the room is found anew for that.
pub fn spark_application(Object { metadata, spec, .. }: Object<SparkApplication>) -> GangObject {
    const LEAST_OVERHEAD: u64 = 384;
    let (executor, dynamic) = (spec.executor, spec.dynamic_allocation);
    let instances = match executor.instances {
        given if dynamic.enabled => {
            given.unwrap_or(0).max(dynamic.initial_executors).max(dynamic.min_executors)
        }
        given => given.unwrap_or(1),
    };
    let factor = spec
        .memory_overhead_factor
        .parse::<trimtab::Quantity>()
        .ok()
        .and_then(|it| it.millis().try_into().ok());
    let thousandths: u64 = factor.unwrap_or(if matches!(&*spec.r#type, "Python" | "R") { 400 } else { 100 });
    let heap = mebibytes(&executor.memory).unwrap_or(1024);
    let overhead = mebibytes(&executor.memory_overhead)
        .unwrap_or((heap.saturating_mul(thousandths) / 1000).max(LEAST_OVERHEAD));
    let cpu = executor.core_request.map_or_else(|| json!(executor.cores.unwrap_or(1)), |it| json!(it));
    let mut request = json!({ "cpu": cpu, "memory": format!("{}Mi", heap.saturating_add(overhead)) });
    executor.gpu.into_iter().for_each(|it| request[it.name] = it.quantity.into());
    let executors = json!({
        "name": "executor",
        "minMember": count(instances),
        "minResource": request,
        "nodeSelector": if executor.node_selector.is_null() { spec.node_selector } else { executor.node_selector },
        "tolerations": executor.tolerations,
        "affinity": { "nodeAffinity": executor.affinity["nodeAffinity"] },
    });
    with_task_groups(&metadata, "driver", executors)
}
