//! What a pod uses.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde::de::IgnoredAny;
use trimtab_api::resources::{PodResources, PodStatusResources};

use super::{Scopes, Source, Timed, Usage, View};
use crate::model::measure::PODS;

type Sizes = View<PodResources, PodStatusResources>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    generation: i64,
    deletion_timestamp: Option<Timestamp>,
    deletion_grace_period_seconds: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    active_deadline_seconds: Option<i64>,
    priority_class_name: Option<String>,
    affinity: Affinity,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    qos_class: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Affinity {
    pod_affinity: Terms,
    pod_anti_affinity: Terms,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Terms {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Vec<Term>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    preferred: Vec<Weighted>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Weighted {
    pod_affinity_term: Term,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Term {
    namespaces: Vec<IgnoredAny>,
    namespace_selector: Option<IgnoredAny>,
}

impl Terms {
    fn cross_namespaces(&self) -> bool {
        let mut all = self.required.iter().chain(self.preferred.iter().map(|it| &it.pod_affinity_term));
        all.any(|term| !term.namespaces.is_empty() || term.namespace_selector.is_some())
    }
}

pub(super) fn usage<S: Source>(object: &S) -> Result<Timed, String> {
    let View::<Spec, Status, Metadata> { metadata, spec, status } = object.read()?;
    let scopes = Scopes::Pod {
        terminating: spec.active_deadline_seconds.is_some(),
        best_effort: status.qos_class == "BestEffort",
        cross_namespace_affinity: spec.affinity.pod_affinity.cross_namespaces()
            || spec.affinity.pod_anti_affinity.cross_namespaces(),
        priority_class: spec.priority_class_name.filter(|name| !name.is_empty()),
    };
    let mut usage = Usage { scopes, ..Usage::default() };
    if matches!(status.phase.as_str(), "Succeeded" | "Failed") {
        return Ok((usage, None));
    }
    let Sizes { spec, status, .. } = object.read()?;
    let sizes = spec.with_status(&status, metadata.generation);
    let (requests, limits) = (sizes.requests().into_iter(), sizes.limits().into_iter());
    let limits = limits.filter(|(name, _)| ["cpu", "memory", "ephemeral-storage"].contains(&&**name));
    usage.amounts.extend(limits.map(|(name, amount)| (format!("limits.{name}"), amount)));
    usage.amounts.extend(requests.map(|(name, amount)| (format!("requests.{name}"), amount)));
    usage.amounts.insert(PODS.into(), 1.into());
    // So that a pod on a lost node does not keep out its replacement.
    let ends = metadata.deletion_timestamp.zip(metadata.deletion_grace_period_seconds);
    Ok((usage, ends.and_then(|(at, grace)| at.checked_add(SignedDuration::from_secs(grace)).ok())))
}

/// For each amount that a quota on it makes every container state, the containers that do not.
pub(crate) fn unstated(object: &impl Source) -> Result<BTreeMap<String, String>, String> {
    let Sizes { spec, .. } = object.read()?;
    let all = ["cpu", "memory"].into_iter().flat_map(|name| {
        [
            (format!("requests.{name}"), spec.without_request(name)),
            (format!("limits.{name}"), spec.without_limit(name)),
        ]
    });
    let lacking = all.filter(|(_, containers)| !containers.is_empty() && !spec.has_pod_level());
    Ok(lacking.map(|(key, containers)| (key, trimtab::util::some_of(&containers, 20, ","))).collect())
}
