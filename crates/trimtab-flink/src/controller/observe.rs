//! Reads the planner's inputs. A failed read of Kubernetes fails the reconcile, and never counts as absence.

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Event, Pod, Service},
};
use serde::de::DeserializeOwned;
use trimtab::{Key, Result};

use super::{
    Operator, job_label,
    views::{Data, PodView, Rollout},
};
use crate::{
    api::{JobState, Workload},
    config::{file, options, values::whole},
    objects::{FLINK_SELECTOR, config_map_name, task_managers_name},
    plan::{Basis, ChildKind, ConfFile, HaMap, LiveObjects, Observed, Pods, Responses, own_job},
    rest::{self, Rest},
};

/// A pod may miss its ConfigMap for a moment, since that is made after the Deployment.
const MOUNT_GRACE_MS: i64 = 30_000;

impl Operator {
    pub(super) async fn observe(&self, object: &Workload, basis: &Basis, is_live: bool) -> Result<Observed> {
        let (namespace, name) = (object.namespace(), object.name());
        let mut seen = Observed {
            random: fastrand::u128(..),
            live: is_live.then(LiveObjects::default),
            ..Observed::default()
        };
        if basis.session.is_none() {
            self.observe_cluster(object, &mut seen).await?;
        } else if object.is_deleting() {
            let rollout = self.rollouts.get(&Key::new(namespace, &basis.deployed.conf.cluster)).await?;
            seen.host = rollout.filter(|it| it.metadata.is_manager()).map(|it| it.with(&[]));
        }
        let is_session_cluster = basis.deployed.spec.job.is_none();
        if is_session_cluster && object.is_deleting() || basis.session.is_some() && basis.recorded.is_none() {
            let jobs = self.jobs_by_cluster.get_in(namespace, &basis.deployed.conf.cluster).await?;
            seen.session_job_ids =
                jobs.iter().filter_map(|it| it.decode().ok()?.status.job_status.job_id).collect();
        }
        if is_session_cluster {
            let jobs = self.jobs_by_cluster.get_in(namespace, name).await?;
            seen.session_jobs = jobs.keys().map(|it| it.name().into()).collect();
        } else {
            let snapshots = self.snapshots_by_job.get_in(namespace, &job_label(object.kind, name)).await?;
            let is_served = !snapshots.is_empty() || !self.snapshots.status().absent;
            seen.snapshots = is_served.then(|| snapshots.iter().filter_map(|it| it.decode().ok()).collect());
        }
        if basis.session.is_some() || seen.manager.as_ref().is_some_and(Pods::is_up) {
            let responses =
                async { query_flink(&self.rest(&basis.deployed.conf)?, object, basis, is_live).await };
            match responses.await {
                Ok(responses) => seen.responses = Some(responses),
                Err(error) => {
                    tracing::warn!(
                        error = basis.redact(&error.to_string()),
                        "a request to a JobManager failed"
                    );
                }
            }
        }
        let lacks_checkpoints =
            seen.responses.as_ref().and_then(|it| it.policy).is_some_and(|it| !it.is_periodic());
        if let Some(live) = seen.live.as_mut().filter(|_| basis.session.is_some() && lacks_checkpoints) {
            let maps = self.list::<ConfigMap, Data>(namespace, &basis.deployed.conf.cluster).await?;
            let id = object.status.job_status.job_id.as_deref();
            let of_the_job = |Data { metadata, data }| HaMap {
                map: metadata.child(ChildKind::ConfigMap),
                keys: data
                    .into_keys()
                    .filter(|key: &String| id.is_some_and(|id| key.ends_with(id)))
                    .collect(),
            };
            live.ha = maps.into_iter().map(of_the_job).filter(|it| !it.keys.is_empty()).collect();
        }
        seen.now = jiff::Timestamp::now().as_millisecond();
        Ok(seen)
    }

    async fn observe_cluster(&self, object: &Workload, seen: &mut Observed) -> Result<()> {
        let (namespace, name) = (object.namespace(), object.name());
        let (rollout, pods) = if let Some(live) = &mut seen.live {
            // The Deployments first: a pod or ConfigMap that is absent after they are gone stays so.
            let rollouts = self.list::<Deployment, Rollout>(namespace, name).await?;
            let (mut managers, others): (Vec<_>, Vec<_>) =
                rollouts.into_iter().partition(|it| it.metadata.is_manager());
            let mut pods = self.list::<Pod, PodView>(namespace, name).await?;
            live.pods = pods.len();
            pods.retain(|pod| pod.metadata.is_manager());
            live.manager_pods = pods.len();
            seen.paused_task_managers = others.first().and_then(Rollout::if_paused);
            live.task_managers = others.into_iter().next().map(|it| it.with(&[]));
            seen.has_task_managers = live.task_managers.is_some();
            let (maps, services) = futures::try_join!(
                self.list::<ConfigMap, Data>(namespace, name),
                self.list::<Service, Data>(namespace, name)
            )?;
            live.children = services.into_iter().map(|it| it.metadata.child(ChildKind::Service)).collect();
            for Data { metadata, mut data } in maps {
                let map = metadata.child(ChildKind::ConfigMap);
                if map.name == config_map_name(name) {
                    let file = [file::LINES, file::YAML]
                        .into_iter()
                        .find_map(|name| Some((name, data.remove(name)?)));
                    live.conf_file = file.map(|(name, text)| ConfFile { map: map.clone(), name, text });
                }
                if map.name.ends_with("-config-map") || map.name.ends_with("-leader") {
                    live.ha.push(HaMap { map, keys: data.into_keys().collect() });
                } else {
                    live.children.push(map);
                }
            }
            (managers.pop(), pods)
        } else {
            let key = Key::new(namespace, &task_managers_name(name));
            let workers = self.rollouts.cached(&key).await?;
            // It may be the JobManager of a cluster with that name.
            let workers = workers.filter(|it| it.label("app").as_deref() == Some(name));
            seen.has_task_managers = workers.is_some();
            seen.paused_task_managers =
                workers.map(|it| it.decode()).transpose()?.and_then(|it| it.if_paused());
            let rollout = self.rollouts.get(&object.key()).await?.filter(|it| it.metadata.is_manager());
            (rollout, self.pods_by_cluster.get_in(namespace, name).await?.decode()?)
        };
        seen.manager = rollout.map(|it| it.with(&pods));
        let now = jiff::Timestamp::now().as_millisecond();
        if let (Some(manager), Some(pod)) =
            (&mut seen.manager, pods.iter().find(|it| it.lacks_sandbox() && it.age(now) > MOUNT_GRACE_MS))
        {
            let events = self.cluster.select::<Event>().namespace(namespace);
            let events = events.field("involvedObject.uid", &pod.metadata.uid);
            let failures = events.field("reason", "FailedMount").list().await?.decode()?;
            manager.problem = manager.problem.take().or(failures.into_iter().find_map(|it| it.message));
        }
        Ok(())
    }

    /// The objects of one cluster, from the API server.
    pub(super) async fn list<K: trimtab::Kind, V: DeserializeOwned>(
        &self,
        namespace: &str,
        cluster: &str,
    ) -> Result<Vec<V>> {
        let labels = format!("{FLINK_SELECTOR},app={cluster}");
        self.cluster.select::<K>().namespace(namespace).labels(&labels).view::<V>().list().await?.decode()
    }
}

/// Fails if the jobs are not known. Any other answer that is missing is left out.
async fn query_flink(
    rest: &Rest,
    object: &Workload,
    basis: &Basis,
    is_live: bool,
) -> Result<Responses, rest::Error> {
    let status = &object.status.job_status;
    let operation = async |id: Option<&str>, is_savepoint| match status.job_id.as_deref().zip(id) {
        Some((job, id)) => rest.operation(job, id, is_savepoint).await.map(Some),
        None => Ok(None),
    };
    // Before the jobs, so that a stop that is seen to be complete is never paired with an older view of its job.
    let mut responses = Responses {
        savepoint: operation(status.savepoint_info.trigger.id(), true).await?,
        checkpoint: operation(status.checkpoint_info.trigger.id(), false).await?,
        jobs: rest.jobs().await?,
        ..Responses::default()
    };
    if basis.session.is_none() {
        if object.status.cluster_info.as_ref().is_none_or(|it| !it.contains_key("flink-version")) {
            responses.about = rest.about().await.ok();
        }
        responses.task_managers = rest.task_managers().await.ok();
    }
    let Some(job) = own_job(object, &responses.jobs).filter(|job| job.state() != JobState::Initializing)
    else {
        return Ok(responses);
    };
    responses.checkpoints = rest.checkpoints(&job.id).await.ok();
    responses.exceptions = rest.exceptions(&job.id).await.unwrap_or_default();
    if job.state() == JobState::Failed {
        responses.failure = rest.failure(&job.id).await.ok().flatten();
    }
    let checks_health = basis.session.is_none() && basis.target.conf.get(options::HEALTH_CHECK);
    if is_live || checks_health {
        responses.policy = rest.checkpoint_policy(&job.id).await.ok();
    }
    if checks_health {
        let names = ["numRestarts", "numberOfCompletedCheckpoints"];
        let metrics = rest.metrics(&["jobs", &job.id], &names).await.unwrap_or_default();
        let [restarts, checkpoints] =
            names.map(|name| metrics.iter().find(|it| it.id == name)?.value.0.map(whole));
        responses.counts = restarts.map(|restarts| (restarts, checkpoints.unwrap_or(0)));
    }
    Ok(responses)
}
