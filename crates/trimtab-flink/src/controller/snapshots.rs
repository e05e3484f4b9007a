//! Reconciles a FlinkStateSnapshot.

use std::time::Duration;

use serde::de::IgnoredAny;
use trimtab::{Action, Context, Failure, Key};

use super::{MAX_STEPS, Operator, writes};
use crate::{
    api::{Kind, Snapshot, SnapshotState, Workload},
    config::{effective::Effective, options, redact::redact, settings::SHORTEST_INTERVAL},
    plan::{
        Inputs,
        snapshot::{Next, Observed, plan},
    },
    rest::Operation,
};

impl Operator {
    pub(super) async fn reconcile_snapshot(&self, key: &Key, context: &Context) -> Result<Action, Failure> {
        let Some(mut snapshot) =
            self.snapshots.get(key).await?.filter(|it| !it.is_deleting() || it.has_finalizer())
        else {
            return Ok(Action::Done);
        };
        let (finalizer, writes) = (Kind::Snapshot.finalizer(), writes::<Snapshot>(context, Kind::Snapshot));
        if !snapshot.has_finalizer() {
            snapshot = writes.add_finalizer(&snapshot, &finalizer).await?;
        }
        let mut refusal = None;
        for _ in 0..MAX_STEPS {
            let job = self.job_of(&snapshot).await?;
            let id =
                job.as_ref().and_then(|(job, _)| job.status.job_status.job_id.clone()).unwrap_or_default();
            let shown = |text: &str| redact(text, job.iter().map(|(job, conf)| (&job.spec, &conf.conf)));
            let operation = match (refusal.take(), &job, &snapshot.status.trigger_id) {
                (Some(refusal), ..) => Some(Operation::Failed(refusal)),
                (None, Some((_, conf)), Some(trigger)) if snapshot.state() == SnapshotState::InProgress => {
                    self.rest(conf)?.operation(&id, trigger, snapshot.is_savepoint()).await.ok()
                }
                _ => None,
            };
            let now = jiff::Timestamp::now().as_millisecond();
            let seen = Observed {
                now,
                random: fastrand::u128(..),
                job: job.as_ref().map(|(job, conf)| (job, conf)),
                operation: operation.map(|it| match it {
                    Operation::Failed(cause) => Operation::Failed(shown(&cause)),
                    other => other,
                }),
            };
            let plan = plan(&snapshot, &seen);
            self.save(context, &mut snapshot, plan.status).await?;
            let labels = snapshot.desired_labels();
            snapshot = writes
                .update(&snapshot, |it| it.metadata.labels.get_or_insert_default().extend(labels))
                .await?;
            if let Some(note) = plan.note {
                self.emit(context, &snapshot, note);
            }
            let conf = job.as_ref().map(|(_, conf)| conf);
            let rest = || self.rest_as_leader(conf.ok_or("its job is gone")?, context);
            match plan.next {
                Next::Again => continue,
                Next::Done => return Ok(Action::Done),
                Next::Wait(time) => {
                    let settings = self.settings();
                    let usual = conf.map_or(&**settings, |it| &it.conf).get(options::PROGRESS_INTERVAL);
                    return Ok(Action::RequeueAfter(time.unwrap_or(usual).max(SHORTEST_INTERVAL)));
                }
                Next::Request(request) => {
                    let rest = rest()?;
                    match rest.trigger(&id, &request).await {
                        Err(error) if error.code().is_some() => refusal = Some(error.to_string()),
                        result => result?,
                    }
                    continue;
                }
                Next::Dispose(path) => {
                    let rest = rest()?;
                    rest.dispose(&path).await.map_err(|error| shown(&error.to_string()))?;
                }
                Next::Release => {}
            }
            writes.view::<IgnoredAny>().remove_finalizer(&snapshot, &finalizer).await?;
            return Ok(Action::Done);
        }
        Ok(Action::RequeueAfter(Duration::ZERO))
    }

    /// A live read, since the result can cause files to be deleted.
    async fn job_of(&self, snapshot: &Snapshot) -> trimtab::Result<Option<(Workload, Effective)>> {
        let is_over = !snapshot.is_deleting()
            && !matches!(snapshot.state(), SnapshotState::TriggerPending | SnapshotState::InProgress);
        let Some(named) = snapshot.job_reference().filter(|_| !is_over) else { return Ok(None) };
        let Some(job) = self.get_live(named.kind, snapshot.namespace(), &named.name).await? else {
            return Ok(None);
        };
        let (settings, cluster) = (self.settings(), self.cluster_of(&job, false).await?);
        Ok(Inputs::new(&settings, cluster.as_ref()).deployed_conf(&job).map(|conf| (job, conf)))
    }
}
