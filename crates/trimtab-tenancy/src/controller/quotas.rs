//! Writes ResourceQuotas, and the status of hierarchical quotas.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ResourceQuota;
use kube::api::Patch;
use serde::de::IgnoredAny;
use serde_json::json;
use trimtab::{Action, Context, Key};

use super::{Outcome, Shell, is_news, patch, recorder, replacing};
use crate::api::HierarchicalResourceQuota;
use crate::api::names::{annotation, event};
use crate::model::facts::Quota;
use crate::model::{Model, Wanted};
use crate::plan::quota::{self, Step};

/// A changed limit shows in its status once it is in force, which is what scripts wait for, or after this long.
const PATIENCE: Duration = Duration::from_secs(10);

impl Shell {
    pub(super) async fn quotas(&self, namespace: &str, context: &Context) -> Outcome {
        let Some(informer) = &self.world.quotas else { return Ok(Action::Done) };
        informer.list_in(namespace).await?;
        let (steps, draining) = self.world.read(|Model { forest, .. }| {
            (quota::plan(forest, namespace), quota::draining(forest, namespace, Timestamp::now()))
        });
        if let Some(wait) = draining.filter(|_| !steps.is_empty()) {
            return Ok(Action::RequeueAfter(wait));
        }
        let mut outcome = Ok(Action::Done);
        for (name, step) in steps {
            let Err(error) = self.write_quota(&Key::new(namespace, &name), step, context).await else {
                continue;
            };
            let above = self
                .world
                .read(|model| Wanted::limits(&model.forest.ancestry(namespace)).cloned().collect::<Vec<_>>());
            for limit in above.iter().filter(|limit| *limit.quota_name() == *name && is_news(&error)) {
                let mut subject =
                    HierarchicalResourceQuota::new(&limit.metadata.namespace, &limit.metadata.name, &[]);
                subject.metadata.uid = Some(limit.metadata.uid.to_string());
                recorder(context).warning(&subject, event::CANNOT_WRITE_QUOTA, &error.to_string());
            }
            outcome = Err(error.into());
        }
        outcome
    }

    async fn write_quota(&self, key: &Key, step: Step, context: &Context) -> trimtab::Result<()> {
        let (writes, namespace) =
            (context.write::<ResourceQuota>().view::<IgnoredAny>(), key.namespace().unwrap_or_default());
        let Step::Write(wanted) = step else { return writes.delete(key).await };
        self.ledgers.prepare(namespace).await?;
        let mut body = json!({
            "metadata": {
                "namespace": namespace,
                "name": key.name(),
                "labels": wanted.labels,
                "annotations": {annotation::NONE: "true"},
            },
            "spec": {"hard": wanted.hard, "scopeSelector": wanted.scope},
        });
        let stored = match self.world.read(|model| model.forest.quota(namespace, key.name()).cloned()) {
            Some(stored) => stored.spec.hard.clone(),
            None => match writes.create(&body).await {
                // One that has lost our label is not in the cache.
                Err(error) if error.is_already_exists() => {
                    context
                        .cluster()
                        .select::<ResourceQuota>()
                        .view::<Quota>()
                        .get(key)
                        .await?
                        .unwrap_or_default()
                        .spec
                        .hard
                }
                created => return created.map(drop),
            },
        };
        // With no version: under load the status changes faster than we could win a race with it.
        body["spec"]["hard"] = replacing(&stored, &wanted.hard);
        writes.patch(key, &Patch::Merge(body)).await.map(drop)
    }

    pub(super) async fn limit(&self, namespace: &str, name: &str, context: &Context) -> Outcome {
        let Some(informer) = &self.world.limits else { return Ok(Action::Done) };
        let key = Key::new(namespace, name);
        informer.cached(&key).await?;
        if self.world.read(|model| {
            model
                .forest
                .member(namespace)
                .is_some_and(|it| it.limits.contains_key(name) && !it.is_terminating())
        }) {
            self.ledgers.prepare(namespace).await?;
        }
        let planned = self.world.read(|Model { forest, .. }| {
            let limit = forest.get(namespace)?.limits.get(name)?;
            let status = quota::status(forest, limit)?;
            let early = status.hard != limit.status.hard && !quota::is_in_force(forest, limit);
            Some((limit.clone(), status, early))
        });
        if planned.as_ref().is_some_and(|(_, _, early)| *early)
            && let Some(left) = self.awaited_limits.left(&key, PATIENCE)
        {
            return Ok(Action::RequeueAfter(left));
        }
        if let Some((stored, wanted, _)) = planned {
            let status = json!({
                "hard": replacing(&stored.status.hard, &wanted.hard),
                "used": replacing(&stored.status.used, &wanted.used),
                "requestsSummary": Some(wanted.requests_summary).filter(|text| !text.is_empty()),
                "limitsSummary": Some(wanted.limits_summary).filter(|text| !text.is_empty()),
            });
            patch::<HierarchicalResourceQuota>(context, &stored.metadata, json!({"status": status})).await?;
        }
        self.awaited_limits.end(&key);
        Ok(Action::Done)
    }
}
