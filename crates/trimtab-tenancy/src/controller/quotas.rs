//! Writes ResourceQuotas, and the status of hierarchical quotas.

use std::time::Duration;

use k8s_openapi::api::core::v1::ResourceQuota;
use kube::api::{DeleteParams, Patch, Preconditions};
use serde::de::IgnoredAny;
use serde_json::json;
use trimtab::{Action, Context, Key};

use super::{Controllers, Outcome, deserves_event, patch, recorder, replacing};
use crate::api::HierarchicalResourceQuota;
use crate::api::names::{annotation, event};
use crate::model::facts::{Limit, Quota};
use crate::model::{Model, Wanted};
use crate::plan::quota::{self, Step};

/// Scripts wait for a limit's status, so once it is enforced the status waits this long for its ResourceQuotas.
const PATIENCE: Duration = Duration::from_secs(8);

impl Controllers {
    pub(super) async fn quotas(&self, namespace: &str, context: &Context) -> Outcome {
        let Some(informer) = &self.world.quotas else { return Ok(Action::Done) };
        informer.list_in(namespace).await?;
        let steps = self.world.read(|model| quota::plan(&model.forest, namespace));
        let mut outcome = Ok(Action::Done);
        for (name, step) in steps {
            let Err(error) = self.write_quota(&Key::new(namespace, &name), step, context).await else {
                continue;
            };
            let (above, is_taken) = self.world.read(|Model { forest, .. }| {
                let above: Vec<_> = Wanted::limits(&forest.ancestry(namespace)).cloned().collect();
                (above, forest.get(namespace).is_some_and(|it| it.plain_quotas.contains_key(&name)))
            });
            for limit in
                above.iter().filter(|it| *it.quota_name() == *name && (is_taken || deserves_event(&error)))
            {
                warn(context, limit, event::CANNOT_WRITE_QUOTA, &error.to_string());
            }
            self.report_setup(namespace, &error, context).await;
            outcome = Err(error.into());
        }
        outcome
    }

    async fn write_quota(&self, key: &Key, step: Step, context: &Context) -> trimtab::Result<()> {
        let (writes, namespace) =
            (context.write::<ResourceQuota>().view::<IgnoredAny>(), key.namespace().unwrap_or_default());
        let stored = self.world.read(|model| model.forest.quota(namespace, key.name()).cloned());
        // A uid precondition: under load the status changes too fast for a resourceVersion one to succeed.
        let uid = stored.as_ref().map(|it| it.metadata.uid.to_string());
        let wanted = match step {
            Step::Write(wanted) => wanted,
            Step::Delete if uid.is_none() => return Ok(()),
            Step::Delete => {
                let only =
                    DeleteParams::default().preconditions(Preconditions { uid, resource_version: None });
                return writes.delete_params(only).delete(key).await;
            }
        };
        let mut body = json!({
            "metadata": {
                "namespace": namespace,
                "name": key.name(),
                "labels": wanted.labels,
                "annotations": {annotation::NONE: "true"},
            },
            "spec": {"hard": wanted.hard, "scopeSelector": wanted.scope},
        });
        if let Some(stored) = stored {
            body["metadata"]["uid"] = json!(uid);
            body["spec"]["hard"] = replacing(&stored.spec.hard, &wanted.hard);
        } else {
            // Somebody's own ResourceQuota of this name makes the create fail, and is left as it is.
            let created = context.write::<ResourceQuota>().view::<Quota>().create(&body).await?;
            body = json!({"metadata": {"uid": created.metadata.uid}});
        }
        // Clears `managedFields`, which slows the status update that the API server makes for each admitted object.
        body["metadata"]["managedFields"] = json!([{}]);
        writes.patch(key, &Patch::Merge(body)).await.map(drop)
    }

    pub(super) async fn limit(&self, namespace: &str, name: &str, context: &Context) -> Outcome {
        let Some(informer) = &self.world.limits else { return Ok(Action::Done) };
        let key = Key::new(namespace, name);
        informer.cached(&key).await?;
        let find = |model: &Model| model.forest.get(namespace)?.limits.get(name).cloned();
        let trouble =
            |model: &Model| find(model).and_then(|it| Some((quota::count_failure(model, &it)?, it)));
        if let Some((trouble, limit)) = self.world.read(trouble) {
            warn(context, &limit, event::CANNOT_COUNT, &trouble);
        }
        let planned = self.world.read(|model| {
            let limit = find(model)?;
            let status = quota::status(model, &limit)?;
            let is_new = status.hard != limit.status.hard;
            if is_new && !quota::is_enforced(model, &limit) {
                return None;
            }
            let early = is_new && !quota::is_mirrored(&model.forest, &limit);
            Some((limit, status, early))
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

fn warn(context: &Context, limit: &Limit, reason: &str, note: &str) {
    let mut subject = HierarchicalResourceQuota::new(&limit.metadata.namespace, &limit.metadata.name, &[]);
    subject.metadata.uid = Some(limit.metadata.uid.to_string());
    recorder(context).warning(&subject, reason, note);
}
