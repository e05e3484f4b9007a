//! The autoscaler's I/O: its ConfigMap, a job's metrics, and the nodes' free capacity.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::core::{ApiResource, GroupVersionKind, ObjectMeta};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;
use trimtab::{Context, Failure, Key, ResourceType};

use super::{Operator, views::Data, workloads::StepError};
use crate::{
    api::{GROUP, JobState, Note, Phase, Problem, Reason, Spec, Workload},
    autoscaler::{
        self, Figures, Graph, Overrides, Sample, State, Vertex,
        capacity::{Capacity, addable_nodes},
        rates,
    },
    config::{
        Conf,
        effective::measure,
        memory::Process,
        options,
        values::{Aggregator, millis},
    },
    metrics::Autoscaled,
    plan::{Basis, Observed},
    rest::{JobDetails, Metric, Rest},
};

/// Each costs two calls in every reconcile.
const MAX_VERTICES: usize = 1000;
const BUSY: &str = "busyTimeMsPerSecond";
const BACK_PRESSURE: &str = "backPressuredTimeMsPerSecond";

/// The last reading of the nodes' capacity. An inner `None` means permission was denied.
pub type CapacityCache = Mutex<Option<(Instant, Option<Arc<Capacity>>)>>;

fn state_key(object: &Workload) -> Key {
    Key::new(object.namespace(), &format!("autoscaler-{}", object.name()))
}

/// A FlinkDeployment and a FlinkSessionJob of one name have one [`state_key`], and its first writer keeps it.
fn is_owned_by_other_kind(object: &Workload, map: &ObjectMeta) -> bool {
    let mut owners = map.owner_references.iter().flatten();
    owners.any(|it| it.api_version.starts_with(GROUP) && it.kind != object.kind.name())
}

impl Operator {
    /// What the autoscaler has decided so far. A new `autoscalerResetNonce` clears it.
    pub(super) async fn overrides(
        &self,
        object: &Workload,
        context: &Context,
    ) -> Result<Option<Overrides>, StepError> {
        let Some(stored) =
            self.autoscalers.cached(&state_key(object)).await?.filter(|_| !object.is_deleting())
        else {
            return Ok(None);
        };
        if is_owned_by_other_kind(object, &stored.metadata()?) {
            return Ok(None);
        }
        let nonce_of = |spec: &Spec| spec.of_job(|job| job.autoscaler_reset_nonce);
        let nonce = nonce_of(&object.spec);
        if nonce.is_some() && object.status.recorded_spec().is_some_and(|it| nonce_of(&it) != nonce) {
            context.write::<ConfigMap>().delete(&stored).await?;
            return Ok(None);
        }
        Overrides::read(&stored.decode()?.data).map(Some).map_err(|cause| {
            let message = format!("the ConfigMap {}: {cause}", stored.key().name());
            StepError::Failed(Problem::new(Reason::AutoscalerError, message))
        })
    }

    /// Takes a sample of a job that runs as it should. Returns whether the overrides have changed.
    pub(super) async fn autoscale(
        &self,
        object: &Workload,
        basis: &Basis,
        seen: &Observed,
        context: &Context,
    ) -> bool {
        let job = seen.job(object).filter(|job| job.state() == JobState::Running);
        let is_settled = object.status.phase() == Phase::Deployed
            && basis.invalid.is_none()
            && !object.is_deleting()
            && object.status.observed_generation == object.metadata.generation
            && !basis.deployed.spec.is_suspended();
        let Some(job) = job.filter(|_| is_settled) else { return false };
        self.try_autoscale(object, basis, &job.id, context).await.unwrap_or_else(|failure| {
            self.statistics.count(object, Autoscaled::Error);
            let message = basis.redact(&failure.to_string());
            self.emit(context, object, Note::warning(Reason::AutoscalerError, message));
            false
        })
    }

    async fn try_autoscale(
        &self,
        object: &Workload,
        basis: &Basis,
        job: &str,
        context: &Context,
    ) -> Result<bool, Failure> {
        let (conf, key, maps) = (&basis.target.conf, state_key(object), context.write::<ConfigMap>());
        let stored = self.autoscalers.view::<ConfigMap>().get(&key).await?;
        let is_taken = stored.as_ref().is_some_and(|it| is_owned_by_other_kind(object, &it.metadata));
        if !conf.get(options::AUTOSCALING) {
            // Re-enabling the autoscaler must not restore stale overrides.
            if let Some(stored) = stored.filter(|_| !is_taken) {
                maps.delete(&stored).await?;
            }
            return Ok(false);
        }
        if is_taken {
            let why = format!(
                "the ConfigMap {} belongs to another resource of the same name, so autoscaling is off",
                key.name()
            );
            return Err(Problem::new(Reason::AutoscalerError, why).into());
        }
        let rest = self.rest(&basis.deployed.conf)?;
        let (details, now) = (rest.details(job).await?, Timestamp::now());
        // Flink's cache may still hold an outline from before the job ran, whose vertices are in no order.
        if details.timestamps.get("RUNNING").is_none_or(|since| *since <= 0) {
            return Ok(false);
        }
        let mut graph = graph(&details, now)?;
        let mut data = stored.as_ref().and_then(|it| it.data.clone()).unwrap_or_default();
        let before = State::read(&data)?;
        // Until the new slots arrive the job keeps its parallelism, so new samples would repeat the decision.
        let wanted = basis.deployed.conf.get(options::OVERRIDES);
        let is_short = |vertex: &Vertex| {
            let target = wanted.get(&vertex.id).and_then(|it| it.parse::<u32>().ok());
            target.is_some_and(|it| it.min(vertex.max_parallelism) != vertex.parallelism)
        };
        let decided =
            before.tracking.scaling_records.last_key_value().map_or(0, |(time, _)| time.as_millisecond());
        let is_rescaling = graph.vertices.iter().any(is_short)
            && now.as_millisecond() - decided < millis(conf.get(options::RESTART_TIME));
        if graph.is_settling(conf, now) || is_rescaling {
            return Ok(false);
        }
        let sample = sample(&rest, job, &mut graph, conf).await?;
        let mut state = before.clone();
        let mut verdict = state.advise(conf, &graph, sample, now);
        let more = graph.added_task_managers(&verdict.changes, conf);
        if more > 0 && !self.has_room(more, conf).await? {
            let outcome = format!("the cluster has no room for {more} more TaskManagers");
            verdict.notes.push(autoscaler::report(&graph, &verdict, &outcome));
        } else if !verdict.changes.is_empty() {
            let note = state.apply(conf, &graph, &verdict, now);
            verdict.notes.push(note);
        }
        if state != before {
            state.write(&mut data);
            if let Some(stored) = &stored {
                maps.update(stored, |it| it.data = Some(data)).await?;
            } else {
                let app =
                    Some(object.name()).filter(|it| trimtab::names::is_label_value(it)).unwrap_or_default();
                let labels = json!({"component": "autoscaler", "app": app});
                let metadata = json!({"name": key.name(), "namespace": key.namespace(), "labels": labels, "ownerReferences": [object.as_owner()]});
                maps.create(&json!({"metadata": metadata, "data": data})).await?;
            }
        }
        let has_scaled = state.overrides != before.overrides;
        if has_scaled || verdict.is_balanced {
            let outcome = if has_scaled { Autoscaled::Scaling } else { Autoscaled::Balanced };
            self.statistics.count(object, outcome);
        }
        verdict.notes.into_iter().for_each(|note| self.emit(context, object, note));
        Ok(has_scaled)
    }

    async fn has_room(&self, count: u32, conf: &Conf) -> trimtab::Result<bool> {
        let refresh = self.settings().get(options::RESOURCE_VIEW_REFRESH);
        if refresh.is_zero() {
            return Ok(true);
        }
        let known = self.capacity.lock().clone().filter(|(since, _)| since.elapsed() < refresh);
        let capacity = if let Some((_, capacity)) = known {
            capacity
        } else {
            let capacity = match self.read_capacity().await {
                Err(error) if matches!(error.code(), Some(403 | 404)) => {
                    tracing::warn!(%error, "the autoscaler cannot read the cluster's capacity");
                    None
                }
                capacity => Some(Arc::new(capacity?)),
            };
            *self.capacity.lock() = Some((Instant::now(), capacity.clone()));
            capacity
        };
        let each =
            [Process::TaskManager.cpu(conf), Process::TaskManager.memory(conf).unwrap_or_default().as_f64()];
        Ok(capacity.is_none_or(|capacity| capacity.fits(count, each)))
    }

    async fn read_capacity(&self) -> trimtab::Result<Capacity> {
        let size = |amounts: &Value| {
            ["cpu", "memory"]
                .map(|name| amounts[name].as_str().and_then(|it| measure(name, it)).unwrap_or(0.0))
        };
        let kind = GroupVersionKind::gvk("metrics.k8s.io", "v1beta1", "NodeMetrics");
        let usage = self
            .cluster
            .select_dynamic(ResourceType::new(ApiResource::from_gvk_with_plural(&kind, "nodes"), false));
        let mut used = BTreeMap::new();
        for node in usage.view::<Value>().list().await? {
            used.insert(node.key().clone(), size(&node.decode()?["usage"]));
        }
        let mut capacity = Capacity::default();
        for cached in self.cluster.select::<Node>().view::<Value>().list().await? {
            if let (Some(used), node) = (used.get(cached.key()), cached.decode()?)
                && node["spec"]["unschedulable"] != true
            {
                capacity.nodes.push((size(&node["status"]["allocatable"]), *used));
            }
        }
        let key = Key::new("kube-system", "cluster-autoscaler-status");
        let status = self.cluster.select::<ConfigMap>().view::<Data>().get(&key).await?;
        capacity.addable =
            status.and_then(|it| it.data.get("status").map(|it| addable_nodes(it))).unwrap_or(0);
        Ok(capacity)
    }
}

fn graph(details: &JobDetails, now: Timestamp) -> Result<Graph, String> {
    if details.vertices.len() > MAX_VERTICES {
        return Err(format!("the job has more than {MAX_VERTICES} vertices"));
    }
    let inputs: BTreeMap<_, _> = details.plan.nodes.iter().map(|node| (&node.id, &node.inputs)).collect();
    // Flink lists them in topological order.
    let vertices = details.vertices.iter().filter(|it| it.status != "FINISHED").map(|vertex| {
        let inputs = inputs.get(&vertex.id).map_or(&[][..], |it| it.as_slice());
        let [parallelism, max_parallelism] = [vertex.parallelism, vertex.max_parallelism]
            .map(|it| u16::try_from(it).map_or(1, u32::from).max(1));
        Vertex {
            id: vertex.id.clone(),
            inputs: inputs.iter().map(|it| it.id.clone()).collect(),
            slot_group: vertex.slot_sharing_group_id.clone(),
            shares: inputs.iter().any(|it| it.ship_strategy == "HASH").then_some(max_parallelism),
            parallelism,
            max_parallelism,
        }
    });
    // As an age, so that the two clocks need not agree.
    let age = details.now.saturating_sub(details.timestamps.get("RUNNING").copied().unwrap_or(details.now));
    Ok(Graph { vertices: vertices.collect(), running_since: now.as_millisecond().saturating_sub(age) })
}

/// Whatever Flink does not give is left out. Sources learn their partitions on the way.
async fn sample(rest: &Rest, job: &str, graph: &mut Graph, conf: &Conf) -> Result<Sample, Failure> {
    let mut sample = Sample::default();
    for vertex in &mut graph.vertices {
        let scope = ["jobs", job, "vertices", &vertex.id, "subtasks"];
        let all = if vertex.inputs.is_empty() { rest.metrics(&scope, &[]).await? } else { Vec::new() };
        let of_source = |end: &str| {
            all.iter().map(|it| it.id.as_str()).find(|it| it.starts_with("Source__") && it.ends_with(end))
        };
        let (read, emitted, lag) =
            (of_source(".numRecordsIn"), of_source(".numRecordsOut"), of_source(".pendingRecords"));
        let partitions = all
            .iter()
            .filter(|it| it.id.contains(".partition.") && it.id.ends_with(".currentOffset"))
            .count();
        vertex.shares = vertex.shares.or(u32::try_from(partitions).ok().filter(|it| *it > 0));

        let names: Vec<_> = [BUSY, BACK_PRESSURE, "numRecordsIn", "numRecordsOut"]
            .into_iter()
            .chain([read, emitted, lag].into_iter().flatten())
            .collect();
        let metrics = rest.metrics(&scope, &names).await?;
        let find = |name: &str| metrics.iter().find(|it| it.id == name);
        let sum = |name: &str| find(name)?.sum.0;
        let aggregate = |it: &Metric| match conf.get(options::BUSY_AGGREGATOR) {
            Aggregator::Max => it.max.0,
            Aggregator::Min => it.min.0,
            Aggregator::Average => it.avg.0,
        };
        let pending = lag.map_or(Some(0.0), sum);
        // Legacy sources report no busy time. With a backlog, one counts as busy unless it is backpressured.
        let inferred =
            || Some(1000.0 - find(BACK_PRESSURE)?.avg.0?).filter(|_| pending.is_some_and(|it| it > 0.0));
        // Not every source counts what it reads.
        let records_in = if vertex.inputs.is_empty() {
            read.and_then(sum).filter(|it| *it > 0.0).or(emitted.and_then(sum))
        } else {
            sum("numRecordsIn")
        };
        let figures = [
            (rates::LOAD, find(BUSY).and_then(aggregate).or_else(inferred).map(|it| it / 1000.0)),
            (rates::RECORDS_IN, records_in),
            (rates::RECORDS_OUT, sum("numRecordsOut")),
            (rates::LAG, pending),
        ];
        sample.vertex_metrics.insert(vertex.id.clone(), known(figures));
    }
    let names = [
        "Status.JVM.GarbageCollector.All.TimeMsPerSecond",
        "Status.JVM.Memory.Heap.Used",
        "Status.JVM.Memory.Heap.Max",
    ];
    let metrics = rest.metrics(&["taskmanagers"], &names).await?;
    let [collecting, used, heap] = names.map(|name| metrics.iter().find(|it| it.id == name)?.max.0);
    let usage = used.zip(heap).map(|(used, heap)| used / heap).filter(|it| it.is_finite());
    sample.global_metrics =
        known([(rates::GC_PRESSURE, collecting.map(|it| it / 1000.0)), (rates::HEAP_USAGE, usage)]);
    Ok(sample)
}

fn known<const N: usize>(figures: [(&str, Option<f64>); N]) -> Figures {
    figures.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}

#[cfg(test)]
mod tests {
    use super::{ObjectMeta, Workload, is_owned_by_other_kind};
    use crate::api::Kind;

    #[test]
    fn an_application_and_a_session_job_of_one_name_do_not_share_their_state() {
        let both = [Kind::Deployment, Kind::SessionJob].map(|kind| Workload { kind, ..Workload::default() });
        for object in &both {
            assert!(!is_owned_by_other_kind(object, &ObjectMeta::default()));
            for owner in &both {
                let map =
                    ObjectMeta { owner_references: Some(vec![owner.as_owner()]), ..ObjectMeta::default() };
                assert_eq!(is_owned_by_other_kind(object, &map), owner.kind != object.kind);
            }
        }
    }
}
