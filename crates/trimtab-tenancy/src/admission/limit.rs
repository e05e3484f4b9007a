//! The webhook of hierarchical quotas: a limit must be valid and countable, and a guarantee covered by the one above.
//! Both are announced before they are stored.

use std::collections::BTreeSet;
use std::sync::Arc;

use k8s_openapi::api::core::v1::ResourceQuota;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use trimtab::rbac::{READ, permission};
use trimtab_api::hnc::queue_terms::GUARANTEED;

use super::refusal::{Refusal, Subject};
use super::rules::guarantee::{self, Uncovered};
use super::{Judge, Request, Verdict};
use crate::model::delegation::{ESCALATE, QUOTAS};
use crate::model::facts::{Bounds, Limit, Meta};
use crate::model::measure::Measure;
use crate::model::objects::GroupResource;
use crate::model::{MAX_TERMS, Model};

const KIND: &str = "HierarchicalResourceQuota";
/// The most resources whose objects all limits together may count. Each takes a watch.
const MAX_COUNTED: usize = 256;

fn counted_by(spec: &Value) -> BTreeSet<GroupResource> {
    let names = spec["hard"].as_object().into_iter().flatten();
    names.filter_map(|(name, _)| Measure::of(name)).map(|it| it.resource).collect()
}

pub(crate) fn check_size(name: &str, spec: &Value) -> Verdict {
    let field = Bounds::deserialize(spec).ok().and_then(|bounds| bounds.oversized());
    let cause = field.map(|field| (field.into(), format!("Too long: at most {MAX_TERMS} entries")));
    Refusal::unless_valid(KIND, name, cause.into_iter().collect())
}

impl Judge {
    pub(super) async fn limit(self: Arc<Self>, request: Request) -> Verdict {
        let [old, new] = [&request.old_object, &request.object]
            .map(|object| object.as_ref().map_or(&Value::Null, |it| &it.data["spec"]));
        let has_new_spec = new != old && !new.is_null();
        if has_new_spec {
            check_size(&request.name, new)?;
            self.check_valid(&request.name, new).await?;
            self.check_countable(&request.name, &counted_by(new) - &counted_by(old)).await?;
        }
        let [old, new] = [&request.old_object, &request.object]
            .map(|object| object.as_ref().map(|it| Limit::salvage(&json!(it)).metadata));
        let has_new_guarantee = old.as_ref().and_then(|it| it.annotation(GUARANTEED))
            != new.as_ref().and_then(|it| it.annotation(GUARANTEED));
        if let Some(new) = &new {
            self.check_guarantee(&request, old.as_ref(), new).await?;
        }
        if request.dry_run || !(has_new_spec || has_new_guarantee) {
            return Ok(());
        }
        self.announce(&request, vec![request.namespace.as_deref().unwrap_or_default().into()]).await
    }

    async fn check_guarantee(&self, request: &Request, old: Option<&Meta>, new: &Meta) -> Verdict {
        let raised = guarantee::raised(old, new);
        if raised.is_empty() {
            return Ok(());
        }
        // Never routine, since a sibling's part may have been written a moment ago through another replica.
        let judge = |model: &Model| guarantee::judge(&model.forest, new, &raised);
        let uncovered = self.judge_with_sync([Some(&new.namespace), None], judge, |_| false).await?;
        let Some(Uncovered { resource, root }) = uncovered else { return Ok(()) };
        if self.may_on_quotas(request, ESCALATE, &new.namespace).await?
            || self.may_on_quotas(request, "update", &root).await?
        {
            return Ok(());
        }
        Err(Subject(QUOTAS, &new.name).forbidden(format_args!(
            "no namespace above {:?} is guaranteed {resource}, so there is none to divide; \
             ask somebody who may update the quotas of {root:?}",
            new.namespace
        )))
    }

    /// Only the server knows what it accepts in a ResourceQuota, so it is asked, with a dry run.
    async fn check_valid(&self, name: &str, spec: &Value) -> Verdict {
        let trial = json!({
            "metadata": {"namespace": self.reservations.namespace(), "generateName": "trial-"},
            "spec": spec,
        });
        let writes =
            self.world.cluster.writer_without_lease().of::<ResourceQuota>().view::<IgnoredAny>().dry_run();
        let Err(error) = writes.create(&trial).await else { return Ok(()) };
        let Some(status) = error.status().filter(|status| matches!(status.code, 400 | 422)) else {
            return Err(error.into());
        };
        let field = |field: &str| {
            if field.starts_with("spec.scope") { ".spec.scopeSelector" } else { ".spec.hard" }.to_owned()
        };
        let causes = status.details.iter().flat_map(|details| &details.causes);
        let mut causes: Vec<_> = causes
            .map(|cause| (field(&cause.field), format!("{} (at {})", cause.message, cause.field)))
            .collect();
        if causes.is_empty() {
            causes.push((field(""), status.message.clone()));
        }
        Refusal::unless_valid(KIND, name, causes)
    }

    async fn check_countable(&self, name: &str, added: BTreeSet<GroupResource>) -> Verdict {
        let invalid = |why: String| Refusal::unless_valid(KIND, name, vec![(".spec.hard".into(), why)]);
        if self.world.read(|model| model.forest.counted_resources()).union(&added).count() > MAX_COUNTED {
            return invalid(format!("the cluster's quotas would count more than {MAX_COUNTED} resources"));
        }
        for resource in &added {
            for &verb in READ {
                let right = permission(verb, &resource.group, &resource.resource);
                if !self.world.cluster.allows_us(&right).await? {
                    return invalid(format!(
                        "tenancy cannot count {resource}; grant its service account get, list and watch on them"
                    ));
                }
            }
        }
        Ok(())
    }
}
