//! Reconciles a FlinkBlueGreenDeployment: observe, plan, act, save the status, and repeat.

use std::time::Duration;

use k8s_openapi::api::{core::v1::Pod, networking::v1::Ingress};
use serde::de::IgnoredAny;
use serde_json::json;
use trimtab::{Action, Context, Failure, Key};

use super::{MAX_STEPS, Operator, mark_started, views::PodView, workloads::StepError, writes};
use crate::{
    api::{BlueGreen, Color, JobState, Kind, Note, Reason, Stage, Workload},
    blue_green::{Command, Incoming, Next, Observed, plan},
    config::{self, effective::Effective, redact::redact},
    objects::{self, STANDBY_CONTAINER},
    plan::own_job,
    rest::Operation,
};

/// On the Ingress: a digest of what was last applied, so that nothing is written at rest.
const APPLIED: &str = "trimtab.dev/ingress-digest";

impl Operator {
    pub(super) async fn reconcile_blue_green(&self, key: &Key, context: &Context) -> Result<Action, Failure> {
        let Some(mut object) = self.blue_greens.get(key).await?.filter(|it| !it.is_deleting()) else {
            self.statistics.retain(|kind, its| (kind, its) != (Kind::BlueGreen, key));
            return Ok(Action::Done);
        };
        self.statistics.observe_blue_green(&object, jiff::Timestamp::now().as_millisecond());
        let (mut is_live, mut failure, mut served) = (object.status.stage().incoming().is_some(), None, None);
        for _ in 0..MAX_STEPS {
            if is_live {
                let stored = self
                    .cluster
                    .select_dynamic(Kind::BlueGreen.resource())
                    .view::<BlueGreen>()
                    .get(key)
                    .await?;
                let Some(stored) = stored.filter(|it| !it.is_deleting()) else { return Ok(Action::Done) };
                object = stored;
            }
            let seen = Observed {
                failure: failure.clone(),
                ..Box::pin(self.observe_colors(&object, is_live)).await?
            };
            let plan = plan(&object, &self.settings(), &seen);
            // Whatever changes anything is decided on reads from the API server.
            if !is_live && (!matches!(plan.next, Next::Wait(_)) || plan.status != object.status) {
                is_live = true;
                continue;
            }
            if let Some(color) = plan.serving.filter(|color| served.replace(*color) != Some(*color))
                && let Some(child) = &seen.children[color as usize]
                && let Err(error) = self.route_to(&object, child, context).await
            {
                // The job matters more than its web interface, so the plan goes on.
                self.emit(context, &object, Note::warning(Reason::Error, format!("spec.ingress: {error}")));
            }
            if let Next::Act(command) = &plan.next {
                match Box::pin(self.execute(&object, &seen, command, context)).await {
                    Ok(()) => {}
                    Err(StepError::Conflict) => continue,
                    Err(StepError::Failed(problem)) => {
                        let spec = &object.spec.template.spec;
                        let conf =
                            Effective::of_cluster(&self.settings(), object.namespace(), object.name(), spec);
                        failure = Some(redact(&problem.message, [(spec, &conf.conf)]));
                        continue;
                    }
                }
            }
            match self.save(context, &mut object, plan.status).await {
                Err(error) if error.is_conflict() => continue,
                saved => saved?,
            }
            self.statistics.observe_blue_green(&object, seen.now);
            plan.notes.into_iter().for_each(|note| self.emit(context, &object, note));
            if let Next::Wait(time) = plan.next {
                if matches!(object.status.stage(), Stage::Active(_))
                    && !object.spec.template.spec.is_stateless()
                {
                    mark_started(context, &mut object).await?;
                }
                return Ok(Action::RequeueAfter(time));
            }
        }
        Ok(Action::RequeueAfter(Duration::ZERO))
    }

    fn conf_of(&self, child: &Workload) -> Effective {
        Effective::of_cluster(&self.settings(), child.namespace(), child.name(), &child.spec)
    }

    async fn observe_colors(&self, object: &BlueGreen, is_live: bool) -> trimtab::Result<Observed> {
        let mut seen = Observed { random: fastrand::u128(..), ..Observed::default() };
        for (child, color) in seen.children.iter_mut().zip(Color::BOTH) {
            let (namespace, name) = (object.namespace(), color.child_of(object.name()));
            *child = if is_live {
                self.get_live(Kind::Deployment, namespace, &name).await?
            } else {
                self.deployments.get(&Key::new(namespace, &name)).await?
            };
        }
        if let Some(color) = object.status.stage().incoming() {
            match [color, color.other()].map(|it| seen.children[it as usize].as_ref()) {
                [Some(new), _] => (seen.incoming, seen.obstacle) = self.observe_incoming(new).await?,
                [None, Some(old)] => seen.savepoint = self.savepoint(old, object.status.trigger_id()).await,
                [None, None] => {}
            }
        }
        seen.now = jiff::Timestamp::now().as_millisecond();
        Ok(seen)
    }

    async fn savepoint(&self, old: &Workload, id: Option<&str>) -> Option<Operation> {
        let job = old.status.job_status.job_id.as_deref().filter(|_| !old.spec.is_suspended())?;
        let conf = self.conf_of(old);
        Some(match self.rest(&conf).ok()?.operation(job, id?, true).await.ok()? {
            Operation::Failed(cause) => Operation::Failed(redact(&cause, [(&old.spec, &conf.conf)])),
            other => other,
        })
    }

    /// Returns how far it has come, and why its pods do not run.
    async fn observe_incoming(&self, new: &Workload) -> trimtab::Result<(Incoming, Option<String>)> {
        if new.is_deleting() || new.spec.is_suspended() {
            return Ok((Incoming::Unknown, None));
        }
        let pods = self.list::<Pod, PodView>(new.namespace(), new.name()).await?;
        let obstacle = pods.iter().find_map(PodView::obstacle);
        let is_up = self.rollouts.get(&new.key()).await?.is_some_and(|it| it.with(&[]).is_up());
        let Some(rest) = self.rest(&self.conf_of(new)).ok().filter(|_| is_up) else {
            return Ok((Incoming::Unknown, obstacle));
        };
        let jobs = rest.jobs().await.unwrap_or_default();
        let Some(job) = own_job(new, &jobs) else { return Ok((Incoming::Unknown, obstacle)) };
        let workers: Vec<_> = pods.iter().filter(|it| !it.metadata.is_manager()).collect();
        let has_checkpointed =
            async || rest.checkpoints(&job.id).await.is_ok_and(|it| it.latest.completed.is_some());
        let incoming = match job.state() {
            JobState::Running => Incoming::Running,
            _ if !new.spec.is_standby() && has_checkpointed().await => Incoming::HasCheckpointed,
            JobState::Created if workers.is_empty() => {
                return Ok((
                    Incoming::Unknown,
                    Some("it has no TaskManager pod, as when a quota is full".into()),
                ));
            }
            JobState::Created if workers.iter().all(|it| it.has_reached(STANDBY_CONTAINER)) => {
                Incoming::StandingBy
            }
            _ => Incoming::Unknown,
        };
        Ok((incoming, obstacle))
    }

    async fn execute(
        &self,
        object: &BlueGreen,
        seen: &Observed,
        command: &Command,
        context: &Context,
    ) -> Result<(), StepError> {
        let child = |color: &Color| seen.children[*color as usize].as_ref();
        let existing = |color| child(color).ok_or(StepError::Conflict);
        let children = writes::<Workload>(context, Kind::Deployment);
        match command {
            Command::Create(color, new) => {
                let mut new = Workload::clone(new);
                new.inherit_labels(object, &self.selector);
                self.pass_on_overrides(child(&color.other()), &new, &object.as_owner(), context).await?;
                children.create(&new.to_manifest()).await?;
            }
            Command::Update(color, changed) => {
                children.update(existing(color)?, |it| it.clone_from(changed)).await?;
            }
            Command::Delete(color) => children.delete(existing(color)?).await?,
            Command::Request(color, request) => {
                let old = existing(color)?;
                let job = old.status.job_status.job_id.as_deref().unwrap_or_default();
                self.rest_as_leader(&self.conf_of(old), context)?
                    .trigger(job, request)
                    .await
                    .map_err(Failure::from)?;
            }
        }
        Ok(())
    }

    /// Makes the resource's own Ingress lead to `child`, or deletes it if the spec has none.
    async fn route_to(&self, object: &BlueGreen, child: &Workload, context: &Context) -> Result<(), Failure> {
        let (conf, owner) = (self.conf_of(child), object.as_owner());
        if !conf.get(config::options::MANAGE_INGRESS) {
            return Ok(());
        }
        let stored = self.cluster.select::<Ingress>().view::<Metadata>().get(&object.key()).await?;
        let owners = stored.iter().flat_map(|it| it.metadata.owner_references.iter().flatten());
        let is_ours = owners.clone().any(|it| it.uid == owner.uid);
        let ingresses = context.write::<Ingress>().view::<IgnoredAny>();
        let Some(mut wanted) =
            object.spec.ingress.as_ref().and_then(|it| objects::ingress(object.name(), it, &conf))
        else {
            if is_ours {
                ingresses.delete(&object.key()).await?;
            }
            return Ok(());
        };
        wanted["metadata"]["ownerReferences"] = json!([owner]);
        let digest = config::digest(&wanted.to_string());
        let applied = stored.as_ref().and_then(|it| it.metadata.annotations.as_ref()?.get(APPLIED));
        // One from a backup has our annotation, and no owner.
        if stored.is_some() && !is_ours && (applied.is_none() || owners.count() > 0) {
            return Err(format!(
                "the Ingress {} exists, and does not belong to this resource",
                object.name()
            )
            .into());
        }
        if applied != Some(&digest) {
            wanted["metadata"]["annotations"][APPLIED] = digest.into();
            ingresses.apply(&wanted).await?;
        }
        Ok(())
    }
}

#[derive(serde::Deserialize)]
struct Metadata {
    metadata: kube::core::ObjectMeta,
}
