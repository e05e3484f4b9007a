//! Reconciles a FlinkDeployment or FlinkSessionJob: observe, plan, save the status, act, and repeat.

use std::time::Duration;

use serde::de::IgnoredAny;
use serde_json::json;
use trimtab::{Action, Context, Failure, Key, util::drop_nulls};

use super::{MAX_STEPS, Operator, ResourceState, mark_started, writes};
use crate::{
    api::{Kind, Note, Problem, Reason, Snapshot, Status, TRIGGER_TYPE, Workload},
    config::{Conf, options},
    plan::{self, Basis, Done, Inputs, Next},
};

#[derive(Default)]
struct Progress {
    /// Once a step needs live reads, all later steps of the reconcile use them.
    is_live: bool,
    done: Option<Done>,
    refusal: Option<String>,
}

pub(super) enum StepError {
    /// Somebody else changed the object, so the plan is made again.
    Conflict,
    Failed(Problem),
}

impl From<trimtab::Error> for StepError {
    fn from(error: trimtab::Error) -> Self {
        if error.is_conflict() {
            Self::Conflict
        } else {
            Self::Failed(Problem::new(Reason::Error, error.to_string()))
        }
    }
}

impl From<Failure> for StepError {
    fn from(failure: Failure) -> Self {
        Self::Failed(Problem::new(Reason::Error, failure.to_string()))
    }
}

impl Operator {
    pub(super) async fn reconcile_workload(
        &self,
        kind: Kind,
        key: &Key,
        context: &Context,
    ) -> Result<Action, Failure> {
        let Some(mut object) =
            self.workloads(kind).get(key).await?.filter(|it| !it.is_deleting() || it.has_finalizer())
        else {
            self.kept.lock().remove(&(kind, key.clone()));
            self.statistics.retain(|other, its| (other, its) != (kind, key));
            return Ok(Action::Done);
        };
        if object.is_canary() && !object.has_finalizer() {
            self.canaries.seen(&object);
            return Ok(Action::Done);
        }
        let kept =
            self.kept.lock().get(&(kind, key.clone())).filter(|it| it.uid == object.metadata.uid).cloned();
        let mut kept = kept.unwrap_or_else(|| ResourceState {
            uid: object.metadata.uid.clone(),
            ..ResourceState::default()
        });
        let (mut progress, mut outcome) = (Progress::default(), Ok(Action::RequeueAfter(Duration::ZERO)));
        for _ in 0..MAX_STEPS {
            match Box::pin(self.step(&mut object, &mut kept, &mut progress, context)).await {
                Ok(None) => continue,
                Err(StepError::Conflict) => {
                    progress.is_live = true;
                    continue;
                }
                Ok(Some(action)) => outcome = Ok(action),
                Err(StepError::Failed(problem)) => {
                    // The reconcile is retried anyway, so an error while reporting is ignored.
                    let _ = self.report(&mut object, &problem, context).await;
                    outcome = Err(problem.into());
                }
            }
            break;
        }
        self.kept.lock().insert((kind, key.clone()), kept);
        outcome
    }

    /// `None` asks for another step.
    async fn step(
        &self,
        object: &mut Workload,
        kept: &mut ResourceState,
        progress: &mut Progress,
        context: &Context,
    ) -> Result<Option<Action>, StepError> {
        if progress.is_live {
            let stored = self.get_live(object.kind, object.namespace(), object.name()).await?;
            let Some(stored) = stored.filter(|it| it.metadata.uid == object.metadata.uid) else {
                return Ok(Some(Action::Done));
            };
            *object = stored;
        }
        // A status comes before the finalizer, so a finalizer with no status is from a backup.
        let (is_stateful, has_status) = (!object.spec.is_stateless(), object.status != Status::default());
        let is_restored = object.has_finalizer() && !has_status;
        if !object.has_finalizer() && !object.is_deleting() {
            if is_stateful && !has_status {
                let mut status = Status::default();
                plan::summarize(object, &mut status);
                self.save(context, object, status).await?;
            }
            *object = writes(context, object.kind).add_finalizer(object, &object.kind.finalizer()).await?;
        }
        let has_started = is_restored || object.status.reconciliation_status.last_reconciled_spec.is_some();
        if has_started && is_stateful && !object.is_deleting() {
            mark_started(context, object).await?;
        }
        self.validate_once(object, kept, progress, context).await;
        let (settings, cluster) = (self.settings(), self.cluster_of(object, progress.is_live).await?);
        let overrides = self.overrides(object, context).await?;
        let given = Inputs {
            settings: &settings,
            cluster: cluster.as_ref(),
            overrides: overrides.as_ref(),
            refusal: progress.refusal.as_deref(),
        };
        let basis = match Basis::new(object, given) {
            Ok(basis) => basis,
            // Nothing of it can be running, or nothing that we could stop; Kubernetes removes what it owns.
            Err(_) if object.is_deleting() => return self.release(object, context).await,
            Err(problem) => {
                self.report(object, &problem, context).await?;
                return Ok(Some(Action::RequeueAfter(settings.get(options::RECONCILE_INTERVAL))));
            }
        };
        let mut seen = self.observe(object, &basis, progress.is_live).await?;
        seen.done = progress.done.take();
        // A copy, so that Events of a plan that is not saved are emitted again.
        let mut memory = kept.plan.clone();
        let plan = plan::plan(object, &basis, &seen, &mut memory);
        if plan.next == Next::ReadLive {
            (progress.is_live, progress.done) = (true, seen.done);
            return Ok(None);
        }
        for mut snapshot in plan.snapshots {
            snapshot.inherit_labels(object, &self.selector);
            create_snapshot(&snapshot, context).await?;
        }
        self.save(context, object, plan.status).await?;
        kept.plan = memory;
        self.statistics.observe(object, seen.now);
        for note in plan.notes {
            self.emit(context, object, note);
        }
        let failed = |reason, message: &str| StepError::Failed(Problem::new(reason, basis.redact(message)));
        match plan.next {
            Next::ReadLive | Next::Again => {}
            Next::Release => return self.release(object, context).await,
            Next::Act(command) => {
                let acted = Box::pin(self.act(object, &basis, command, context)).await;
                progress.done = acted.map_err(|failure| failed(Reason::Error, &failure.to_string()))?;
            }
            Next::Fail(problem) => return Err(failed(problem.reason, &problem.message)),
            Next::Wait(_)
                if Box::pin(self.autoscale(object, &basis, &seen, &mut kept.reported, context)).await => {}
            Next::Wait(time) => return Ok(Some(Action::RequeueAfter(time))),
        }
        Ok(None)
    }

    /// Warns of unsupported keys and runs the validator plug-ins, once for each accepted generation.
    async fn validate_once(
        &self,
        object: &Workload,
        kept: &mut ResourceState,
        progress: &mut Progress,
        context: &Context,
    ) {
        let generation = object.metadata.generation;
        if std::mem::replace(&mut kept.warned, generation) != generation {
            let keys = options::unsupported_keys(&Conf::flatten(&object.spec.flink_configuration), false);
            if !keys.is_empty() {
                let message = format!("these keys have no effect: {}", keys.join(", "));
                self.emit(context, object, Note::warning(Reason::UnsupportedKey, message));
            }
        }
        let is_settled = kept.approved == generation || object.status.observed_generation == generation;
        if !is_settled && !self.plugins.validators.is_empty() && !object.is_deleting() {
            let mut shown = json!(object);
            drop_nulls(&mut shown);
            progress.refusal = self.plugins.validate(&shown).await.err();
            kept.approved = generation.filter(|_| progress.refusal.is_none());
        }
    }

    async fn report(
        &self,
        object: &mut Workload,
        problem: &Problem,
        context: &Context,
    ) -> trimtab::Result<()> {
        let mut status = object.status.clone();
        status.error = Some(problem.to_json(&self.settings()));
        if status.error != object.status.error {
            self.emit(context, object, Note::warning(problem.reason, &problem.message));
        }
        plan::summarize(object, &mut status);
        self.save(context, object, status).await?;
        self.statistics.observe(object, jiff::Timestamp::now().as_millisecond());
        Ok(())
    }

    async fn release(&self, object: &Workload, context: &Context) -> Result<Option<Action>, StepError> {
        writes::<IgnoredAny>(context, object.kind).remove_finalizer(object, &object.kind.finalizer()).await?;
        Ok(Some(Action::Done))
    }
}

async fn create_snapshot(snapshot: &Snapshot, context: &Context) -> trimtab::Result<()> {
    match writes::<IgnoredAny>(context, Kind::Snapshot).create(&snapshot.to_manifest()).await {
        // The job is already stopped, and must not stay down because the snapshot object cannot be created.
        Err(error) if snapshot.label(TRIGGER_TYPE) == Some("UPGRADE") && !error.is_already_exists() => {
            tracing::warn!(%error, "an upgrade's savepoint is recorded only in its job's status");
            Ok(())
        }
        Err(error) if !error.is_already_exists() => Err(error),
        _ => Ok(()),
    }
}
