//! Executes a plan's command. Every command is idempotent.

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Secret, Service},
    networking::v1::Ingress,
};
use kube::api::{DeleteParams, DynamicObject, ObjectMeta, Patch};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use trimtab::{Context, Failure, Key, ResourceType, Writes, util::ignore_if};

use super::{Operator, shipped, views::Data, writes};
use crate::{
    api::{Kind, Note, Reason, Trigger, Version, Workload},
    config::{effective::Start, options, values::Propagation},
    jars, objects,
    plan::{Basis, Child, ChildKind, Command, ConfFile, Done, Resolved},
    rest::Request,
};

fn writes_of(context: &Context, kind: ChildKind) -> Writes<IgnoredAny> {
    let resource = match kind {
        ChildKind::Deployment => ResourceType::of::<Deployment>(),
        ChildKind::Service => ResourceType::of::<Service>(),
        ChildKind::ConfigMap => ResourceType::of::<ConfigMap>(),
    };
    context.writer().of_dynamic(resource).view()
}

/// The uid precondition protects a re-created object of the same name.
async fn patch(context: &Context, namespace: &str, child: &Child, mut change: Value) -> trimtab::Result<()> {
    change["metadata"] = json!({"uid": child.uid});
    writes_of(context, child.kind)
        .patch(&Key::new(namespace, &child.name), &Patch::Merge(change))
        .await
        .map(drop)
}

async fn create(context: &Context, kind: ChildKind, object: &Value) -> trimtab::Result<()> {
    ignore_if(writes_of(context, kind).create(object).await, trimtab::Error::is_already_exists)
}

impl Operator {
    pub(super) async fn act(
        &self,
        object: &mut Workload,
        basis: &Basis,
        command: Command,
        context: &Context,
    ) -> Result<Option<Done>, Failure> {
        let (namespace, rest) = (object.namespace(), || self.rest_as_leader(&basis.deployed.conf, context));
        match command {
            Command::Launch { stable, start } => {
                let resolved = basis.stable.as_ref().filter(|_| stable).unwrap_or(&basis.deployed);
                if basis.session.is_some() {
                    self.submit(resolved, &start, context).await?;
                } else {
                    self.create_cluster(object, resolved, &start, context).await?;
                }
                return Ok(Some(Done::Launched));
            }
            Command::CancelJob(job) => {
                rest()?.cancel(&job).await?;
                return Ok(Some(Done::Cancelled));
            }
            Command::Rescale { job, parallelism } => {
                let Err(error) = rest()?.rescale(&job, &parallelism).await else {
                    return Ok(Some(Done::Rescaled));
                };
                let message = format!("in-place scaling failed: {error}");
                self.emit(context, object, Note::warning(Reason::Scaling, basis.redact(&message)));
                return Ok(Some(Done::NotRescaled));
            }
            Command::Request { job, request } => {
                let result = rest()?.trigger(&job, &request).await;
                // A request that Flink rejects would otherwise stay in the status and block every later change.
                if result.as_ref().is_err_and(|error| request.is_refused_by(error)) {
                    let mut status = object.status.clone();
                    *status.trigger(!matches!(request, Request::Checkpoint { .. })) = Trigger::default();
                    self.save(context, object, status).await?;
                }
                result?;
            }
            Command::Resize { deployment, replicas } => {
                patch(context, namespace, &deployment, json!({"spec": {"replicas": replicas}})).await?;
            }
            Command::Unpause(deployment) => {
                patch(context, namespace, &deployment, json!({"spec": {"paused": null}})).await?;
            }
            Command::DropKeys { map, keys } => {
                let data: Value = keys.into_iter().map(|key| (key, Value::Null)).collect();
                patch(context, namespace, &map, json!({"data": data})).await?;
            }
            Command::Rewrite(ConfFile { map, name, text }) => {
                patch(context, namespace, &map, json!({"data": {name: text}})).await?;
            }
            Command::Delete(children) => {
                for Child { kind, name, uid, .. } in children {
                    let waits = kind == ChildKind::Deployment
                        && self.settings().get(options::DELETION_PROPAGATION) == Propagation::Foreground;
                    let metadata = ObjectMeta { uid: Some(uid), ..Key::new(namespace, &name).to_metadata() };
                    let child = DynamicObject { types: None, metadata, data: Value::Null };
                    let params = if waits { DeleteParams::foreground() } else { DeleteParams::background() };
                    writes_of(context, kind).delete_params(params).delete(&child).await?;
                }
            }
            Command::DeleteSnapshot(snapshot) => {
                writes::<IgnoredAny>(context, Kind::Snapshot).delete(&Key::new(namespace, &snapshot)).await?;
            }
            Command::Dispose(path) => {
                rest()?.dispose(&path).await?;
                let mut status = object.status.clone();
                if let Some(history) = &mut status.job_status.savepoint_info.savepoint_history {
                    history.retain(|it| it.location.as_ref() != Some(&path));
                }
                self.save(context, object, status).await?;
            }
        }
        Ok(None)
    }

    /// Creates whatever is missing, and rewrites nothing but the Ingress and a keytab.
    async fn create_cluster(
        &self,
        object: &Workload,
        resolved: &Resolved,
        start: &Start,
        context: &Context,
    ) -> Result<(), Failure> {
        let generation = object.status.observed_generation.unwrap_or_default();
        let Resolved { spec, conf } = resolved;
        let shipped =
            shipped::read(&self.folders, &self.settings().defaults(&conf.namespace, conf.version), conf)?;
        let objects = objects::build(spec, conf, start, &shipped, &object.as_owner(), generation);
        let manager = match context.write::<Deployment>().view::<Data>().create(&objects.job_manager).await {
            Err(error) if error.is_already_exists() => {
                let managers = self.cluster.select::<Deployment>().labels(objects::MANAGER_SELECTOR);
                let ours = managers.view::<Data>().get(&object.key()).await?;
                ours.ok_or_else(|| {
                    format!("the Deployment {} exists, and is not a JobManager's", object.name())
                })?
            }
            created => created?,
        };
        let owner = json!([{
            "apiVersion": "apps/v1", "kind": "Deployment", "name": object.name(), "uid": manager.metadata.uid,
            "controller": true, "blockOwnerDeletion": true,
        }]);
        let with_owner = |mut child: Value| {
            child["metadata"]["ownerReferences"] = owner.clone();
            child
        };
        for service in objects.services {
            create(context, ChildKind::Service, &with_owner(service)).await?;
        }
        if let Some(keytab) = objects.keytab {
            // The last cluster's may be awaiting the garbage collector. A patch would need the right to read it.
            let secrets = context.write::<Secret>().view::<IgnoredAny>();
            secrets
                .delete(&Key::new(
                    object.namespace(),
                    keytab["metadata"]["name"].as_str().unwrap_or_default(),
                ))
                .await?;
            secrets.create(&with_owner(keytab)).await?;
        }
        for map in objects.config_maps {
            create(context, ChildKind::ConfigMap, &with_owner(map)).await?;
        }
        if let Some(task_managers) = objects.task_managers {
            create(context, ChildKind::Deployment, &task_managers).await?;
        }
        if let Some(ingress) = objects.ingress {
            context.write::<Ingress>().view::<IgnoredAny>().apply(&with_owner(ingress)).await?;
        }
        Ok(())
    }

    async fn submit(
        &self,
        Resolved { spec, conf }: &Resolved,
        start: &Start,
        context: &Context,
    ) -> Result<(), Failure> {
        let (job, timeout) = (spec.job.clone().unwrap_or_default(), conf.get(options::SUBMISSION_TIMEOUT));
        let settings = self.settings();
        let fetched =
            tokio::time::timeout(timeout, jars::fetch(job.jar_uri.as_deref(), conf, &settings)).await;
        let (jar, length) = fetched.map_err(|_| {
            format!("spec.job.jarURI was not fetched within {}", options::SUBMISSION_TIMEOUT.key)
        })??;
        let run = json!({
            "entryClass": job.entry_class,
            "programArgsList": job.args,
            "parallelism": job.parallelism.filter(|it| *it > 0),
            "jobId": start.job_id,
            "savepointPath": start.path,
            "allowNonRestoredState": job.allow_non_restored_state,
            "flinkConfiguration": (conf.version >= Version(1, 17)).then(|| conf.to_submit(spec).to_json()),
        });
        Ok(self.rest_as_leader(conf, context)?.submit(jar, length, run, timeout).await?)
    }
}
