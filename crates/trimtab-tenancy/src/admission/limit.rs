//! The webhook of hierarchical quotas: a limit must be valid and countable, and is announced before it is stored.

use std::collections::BTreeSet;
use std::sync::Arc;

use k8s_openapi::api::core::v1::ResourceQuota;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use trimtab::rbac::{READ, permission};

use super::refusal::Refusal;
use super::{Judge, Request, Verdict};
use crate::model::MAX_TERMS;
use crate::model::facts::Bounds;
use crate::model::measure::Measure;
use crate::model::objects::GroupResource;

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
        if new == old || new.is_null() {
            return Ok(());
        }
        check_size(&request.name, new)?;
        self.check_valid(&request.name, new).await?;
        self.check_countable(&request.name, &counted_by(new) - &counted_by(old)).await?;
        if request.dry_run {
            return Ok(());
        }
        self.announce(&request, vec![request.namespace.as_deref().unwrap_or_default().into()]).await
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
