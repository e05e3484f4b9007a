//! The autoscaler's I/O: its ConfigMap, and the nodes' free capacity.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{ConfigMap, Node},
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::core::{ApiResource, GroupVersionKind, ObjectMeta};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;
use trimtab::{Context, Failure, Key, ResourceType};

use super::{
    Operator,
    sample::{graph, sample},
    views::Data,
    workloads::StepError,
};
use crate::{
    api::{GROUP, JobState, Kind, Mode, Note, Phase, Problem, Reason, Spec, Strings, Workload},
    autoscaler::{
        self, Overrides, State, Vertex,
        capacity::{Capacity, Size, addable_nodes},
        tuning,
    },
    config::{
        effective::{Effective, measure},
        memory::Process,
        options,
        values::millis,
    },
    metrics::Autoscaled,
    plan::{Basis, Observed},
};

const IGNORED: &str = "this version of Flink has ignored the parallelism overrides, so the job is not scaled further; \
    set jobmanager.scheduler to adaptive";

/// The autoscaler's recent Events about one job, and when each was recorded.
pub type Reported = Vec<(Note, Instant)>;

/// Whether an Event is to be recorded, which is once in each interval. A recommendation's sizes differ every time.
fn is_due(reported: &mut Reported, note: &Note, interval: Duration) -> bool {
    reported.retain(|(_, since)| since.elapsed() < interval);
    let is_alike = |other: &Note| {
        other.reason == note.reason
            && (other.text == note.text || note.reason == Reason::ConfigurationRecommendation)
    };
    let is_due = !reported.iter().any(|it| is_alike(&it.0));
    reported.extend(is_due.then(|| (note.clone(), Instant::now())));
    is_due
}

/// The last reading of the nodes' capacity. An inner `None` means permission was denied.
pub type CapacityCache = Mutex<Option<(Instant, Option<Arc<Capacity>>)>>;

fn state_key(object: &Workload) -> Key {
    Key::new(object.namespace(), &format!("autoscaler-{}", object.name()))
}

fn state_map(object: &Workload, owner: &OwnerReference, data: &Strings) -> Value {
    let app = Some(object.name()).filter(|it| trimtab::names::is_label_value(it)).unwrap_or_default();
    let (key, labels) = (state_key(object), json!({"component": "autoscaler", "app": app}));
    let metadata = json!({"name": key.name(), "namespace": key.namespace(), "labels": labels, "ownerReferences": [owner]});
    json!({"metadata": metadata, "data": data})
}

/// A FlinkDeployment and a FlinkSessionJob of one name have one [`state_key`], and its first writer keeps it.
fn is_owned_by_other_kind(object: &Workload, map: &ObjectMeta) -> bool {
    let mut owners = map.owner_references.iter().flatten();
    owners.any(|it| {
        it.api_version.starts_with(GROUP)
            && ![object.kind, Kind::BlueGreen].map(Kind::name).contains(&&*it.kind)
    })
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
        reported: &mut Reported,
        context: &Context,
    ) -> bool {
        let job = seen.job(object).filter(|job| job.state() == JobState::Running);
        let is_settled = object.status.phase() == Phase::Deployed
            && basis.invalid.is_none()
            && !object.is_deleting()
            && object.status.observed_generation == object.metadata.generation
            && !basis.deployed.spec.is_suspended();
        let Some(job) = job.filter(|_| is_settled) else { return false };
        self.try_autoscale(object, basis, &job.id, reported, context).await.unwrap_or_else(|failure| {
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
        reported: &mut Reported,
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
            self.statistics.set_vertices(object, BTreeMap::new());
            return Ok(false);
        }
        if is_taken {
            let why = format!(
                "the ConfigMap {} belongs to another resource of the same name, so autoscaling is off",
                key.name()
            );
            return Err(Problem::new(Reason::AutoscalerError, why).into());
        }
        let rest = self.clients.to(&basis.deployed.conf, conf.get(options::METRICS_TIMEOUT))?;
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
        let deployed = &basis.deployed.conf;
        // A standalone application takes its parallelism from the largest override.
        let needs_overrides = deployed.mode == Mode::Native || basis.session.is_some();
        if needs_overrides
            && deployed.may_ignore_overrides()
            && !deployed.scales_in_place()
            && graph.vertices.iter().any(is_short)
        {
            return Err(IGNORED.into());
        }
        let decided =
            before.tracking.scaling_records.last_key_value().map_or(0, |(time, _)| time.as_millisecond());
        let is_rescaling = graph.vertices.iter().any(is_short)
            && now.as_millisecond() - decided < millis(conf.get(options::RESTART_TIME));
        if graph.is_settling(conf, now) || is_rescaling {
            return Ok(false);
        }
        let sample = sample(&rest, job, &mut graph, conf).await?;
        let mut state = before.clone();
        let untuned = self.untuned(object);
        let mut verdict = state.advise(conf, untuned.as_ref(), &graph, sample, now);
        let more = graph.added_task_managers(&verdict.changes, conf);
        if more > 0 && !self.has_room(more, [Process::TaskManager.cpu(conf), verdict.memory.as_f64()]).await?
        {
            let outcome = format!("the cluster has no room for {more} more TaskManagers");
            verdict.notes.push(autoscaler::report(&graph, &verdict, &outcome));
        } else if !verdict.changes.is_empty() {
            let note = state.apply(conf, &graph, &verdict, now);
            verdict.notes.push(note);
            if let Some(tuning) = verdict.tuning.take() {
                state.overrides.tune(tuning, &object.spec, conf);
            }
        }
        if state != before {
            state.write(&mut data);
            if let Some(stored) = &stored {
                maps.update(stored, |it| it.data = Some(data)).await?;
            } else {
                maps.create(&state_map(object, &object.as_owner(), &data)).await?;
            }
        }
        let has_scaled = state.overrides != before.overrides;
        if has_scaled || verdict.is_balanced {
            let outcome = if has_scaled { Autoscaled::Scaling } else { Autoscaled::Balanced };
            self.statistics.count(object, outcome);
        }
        if !verdict.gauges.is_empty() {
            self.statistics.set_vertices(object, verdict.gauges);
        }
        let interval = conf.get(options::SCALING_EVENT_INTERVAL);
        let due = verdict.notes.into_iter().filter(|note| has_scaled || is_due(reported, note, interval));
        due.for_each(|note| self.emit(context, object, note));
        Ok(has_scaled)
    }

    /// The user's own configuration, if the job has TaskManagers of its own whose memory could be tuned.
    fn untuned(&self, object: &Workload) -> Option<Effective> {
        let settings = self.settings();
        let conf = Effective::of_cluster(&settings, object.namespace(), object.name(), &object.spec);
        // A batch job's shuffle needs buffers by another formula.
        let is_tunable = object.kind == Kind::Deployment
            && !conf.is_set_to("execution.runtime-mode", "batch")
            && tuning::is_possible(&settings.defaults(object.namespace(), conf.version));
        is_tunable.then_some(conf)
    }

    /// Gives a blue/green deployment's new job the parallelisms that the autoscaler has found for its old one.
    pub(super) async fn pass_on_overrides(
        &self,
        old: Option<&Workload>,
        new: &Workload,
        owner: &OwnerReference,
        context: &Context,
    ) -> Result<(), Failure> {
        let maps = context.write::<ConfigMap>();
        if let Some(left) = self.autoscalers.cached(&state_key(new)).await?
            && !is_owned_by_other_kind(new, &left.metadata()?)
        {
            maps.delete(&left).await?;
        }
        let nonce = |it: &Workload| it.spec.of_job(|job| job.autoscaler_reset_nonce);
        let Some(old) = old.filter(|old| nonce(new).is_none() || nonce(new) == nonce(old)) else {
            return Ok(());
        };
        if let Some(stored) = self.autoscalers.get(&state_key(old)).await? {
            let mut data = Strings::new();
            Overrides::read(&stored.data)?.untuned().write(&mut data);
            maps.create(&state_map(new, owner, &data)).await?;
        }
        Ok(())
    }

    async fn has_room(&self, count: u32, each: Size) -> trimtab::Result<bool> {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_is_repeated_only_after_its_interval_or_with_another_text() {
        let (mut reported, hour) = (Reported::new(), Duration::from_hours(1));
        let mut records =
            |reason, text, interval| is_due(&mut reported, &Note::normal(reason, text), interval);
        assert_eq!(
            ["a", "a", "b"].map(|text| records(Reason::ScalingReport, text, hour)),
            [true, false, true]
        );
        assert_eq!(
            ["a", "b"].map(|text| records(Reason::ConfigurationRecommendation, text, hour)),
            [true, false]
        );
        assert!(records(Reason::ScalingReport, "a", Duration::ZERO));
    }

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
