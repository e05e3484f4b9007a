//! Where a queue's maximum is declared. No I/O.

use k8s_openapi::api::core::v1::Namespace;
use kube::ResourceExt;
use serde_json::json;
use trimtab_api::hnc::HierarchicalResourceQuota;

use crate::{
    amounts::Resource,
    facts::TenantTerms,
    names::{NAMESPACE_APPLICATIONS, NAMESPACE_CPU, NAMESPACE_MEMORY, NAMESPACE_QUOTA, QUEUE_MAX},
};

pub const QUEUE_FILE: &str = "the scheduler's queue file (ConfigMap yunikorn-configs)";

/// The member of a lineage whose queue has this path, if queues follow the tree.
pub fn tenant_of(queue: &str, lineage: &[String]) -> Option<String> {
    let mut path = String::from("root");
    let is_it = |namespace: &&String| {
        path = format!("{path}.{namespace}");
        path == queue
    };
    lineage.iter().rev().find(is_it).cloned()
}

/// Where the maximum of a namespace's queue is declared, given its quotas, or `None` if those cannot be read.
/// The least of their annotations and unscoped limits holds.
pub fn declaration(
    namespace: &str,
    quotas: Option<&[HierarchicalResourceQuota]>,
    resource: &str,
) -> Option<String> {
    let Some(quotas) = quotas else {
        return Some(format!("an hrq in {namespace}, by its annotation {QUEUE_MAX} or its spec.hard"));
    };
    let (resource, mut places) = (Resource::named(resource), Vec::new());
    for quota in quotas {
        let mut consider = |terms: TenantTerms, place: &str| {
            let place = format!("{place} of hrq/{} in {namespace}", quota.name_any());
            places.extend(terms.max.get(&resource).map(|amount| (amount, place)));
        };
        if let Ok(terms) = serde_json::from_value(json!({ "spec": quota.spec })) {
            consider(terms, "spec.hard");
        }
        let text = quota.annotations().get(QUEUE_MAX).map_or("", String::as_str);
        consider(
            TenantTerms::annotated([(QUEUE_MAX, text)]),
            &format!("the annotation {QUEUE_MAX}: \"{text:.200}\""),
        );
    }
    places.into_iter().min().map(|(_, place)| place)
}

/// Where the maximum of any other queue is declared. One that is made for a namespace may have it from there.
pub fn outside_the_tree(queue: &str, namespace: Option<&Namespace>) -> String {
    let is_limit = |key: &&String| {
        [NAMESPACE_QUOTA, NAMESPACE_APPLICATIONS, NAMESPACE_CPU, NAMESPACE_MEMORY].contains(&key.as_str())
    };
    match namespace.and_then(|it| Some((it.name_any(), it.annotations().keys().find(is_limit)?))) {
        Some((name, key)) if queue.ends_with(&format!(".{name}")) => {
            format!("the annotation {key} of namespace {name}, or else {QUEUE_FILE}")
        }
        _ => QUEUE_FILE.into(),
    }
}
