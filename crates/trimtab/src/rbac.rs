//! Short ways to write the rights that a program needs.

use k8s_openapi::api::rbac::v1::{ClusterRole, PolicyRule};
use kube::core::ObjectMeta;

/// The verbs of an informer, and of reads that bypass it.
pub const READ: &[&str] = &["get", "list", "watch"];

fn owned(words: &[&str]) -> Vec<String> {
    words.iter().map(|&word| word.to_owned()).collect()
}

/// A rule that grants these verbs on these resources. The core group is `""`.
pub fn rule(groups: &[&str], resources: &[&str], verbs: &[&str]) -> PolicyRule {
    PolicyRule {
        api_groups: Some(owned(groups)),
        resources: Some(owned(resources)),
        verbs: owned(verbs),
        ..PolicyRule::default()
    }
}

/// `rule`, for the objects with these names only. The right to create cannot be narrowed so.
pub fn named(rule: PolicyRule, names: &[&str]) -> PolicyRule {
    PolicyRule { resource_names: Some(owned(names)), ..rule }
}

/// The role `STEM-LEVEL`, which adds `rule` to the built-in role `level`: `view`, `edit` or `admin`.
pub fn aggregated(stem: &str, level: &str, rule: PolicyRule) -> ClusterRole {
    ClusterRole {
        metadata: ObjectMeta {
            name: Some(format!("{stem}-{level}")),
            labels: Some([(format!("rbac.authorization.k8s.io/aggregate-to-{level}"), "true".into())].into()),
            ..ObjectMeta::default()
        },
        rules: Some(vec![rule]),
        aggregation_rule: None,
    }
}
