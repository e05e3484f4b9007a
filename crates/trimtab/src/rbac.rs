//! Helpers for a program's RBAC rules.

use std::collections::BTreeSet;

use k8s_openapi::api::authorization::v1::ResourceAttributes;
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

/// A permission throughout the cluster, as an access review asks for it.
pub fn permission(verb: &str, group: &str, resource: &str) -> ResourceAttributes {
    let [verb, group, resource] = [verb, group, resource].map(|it| Some(it.into()));
    ResourceAttributes { verb, group, resource, ..ResourceAttributes::default() }
}

/// `rule`, restricted to these `resourceNames`, which RBAC cannot apply to `create`.
///
/// No names give no rule, since to the server an empty list of names means every name.
pub fn named<'a>(rule: PolicyRule, names: impl IntoIterator<Item = &'a str>) -> Option<PolicyRule> {
    let names = Vec::from_iter(BTreeSet::from_iter(names));
    (!names.is_empty()).then(|| PolicyRule { resource_names: Some(owned(&names)), ..rule })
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

/// Permission to create objects of a resource, and to read and update those with these names.
fn keeping(group: &str, resources: &[&str], names: &[&str]) -> Vec<PolicyRule> {
    let keep = rule(&[group], resources, &["get", "list", "watch", "update", "patch"]);
    [rule(&[group], resources, &["create"])].into_iter().chain(named(keep, names.iter().copied())).collect()
}

/// What a component needs in its manager's namespace to hold this Lease, by default `MANAGER-COMPONENT`.
pub fn for_lease(name: &str) -> Vec<PolicyRule> {
    keeping("coordination.k8s.io", &["leases"], &[name])
}

/// What the component `MANAGER-COMPONENT` needs in that namespace to issue its webhooks' certificate.
pub fn for_certificate(component: &str) -> Vec<PolicyRule> {
    keeping("", &["secrets"], &[&format!("{component}-webhook")])
}

/// What a component needs in the whole cluster to register its webhooks in the configurations with these names,
/// and to record an Event when it restores one.
pub fn for_webhooks(configurations: &[&str]) -> Vec<PolicyRule> {
    let resources = ["mutatingwebhookconfigurations", "validatingwebhookconfigurations"];
    let mut rules = keeping("admissionregistration.k8s.io", &resources, configurations);
    rules.push(rule(&[""], &["events"], &["create", "patch"]));
    rules
}

/// The cluster-wide rules for [protected metrics](crate::Manager::register_protected_collector), to review tokens.
pub fn for_metrics() -> Vec<PolicyRule> {
    vec![
        rule(&["authentication.k8s.io"], &["tokenreviews"], &["create"]),
        rule(&["authorization.k8s.io"], &["subjectaccessreviews"], &["create"]),
    ]
}
