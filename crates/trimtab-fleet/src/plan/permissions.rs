//! What one member may do on the hub, and which of the hub's Secrets it gets.
//!
//! The agents' common group gets nothing: certificates cannot be revoked, so deleting a member's roles must suffice.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::{
    core::v1::Secret,
    rbac::v1::{PolicyRule, RoleRef, Subject},
};
use kube::core::ObjectMeta;
use trimtab::rbac::{named, rule};

use crate::api::{
    ControllerInstallation,
    names::{self, GROUP},
};

pub(crate) const RBAC: &str = "rbac.authorization.k8s.io";
pub(crate) const CERTIFICATES: &str = "certificates.k8s.io";
/// Reads Secrets. It is bound to each member in that member's namespace.
pub(crate) const SECRET_READER: &str = "gardener.cloud:system:seed-secret-reader";
pub(crate) const PULL_SECRET: &str = "helm-pull-secret";
pub(crate) const CA_BUNDLE: &str = "oci-ca-bundle";

pub(crate) fn to_request_certificates() -> [PolicyRule; 2] {
    [
        rule(&[CERTIFICATES], &["certificatesigningrequests"], &["create", "get"]),
        rule(&[CERTIFICATES], &["certificatesigningrequests/seedclient"], &["create"]),
    ]
}

/// No such subresource exists. The admission policy asks for this permission when a member changes its Seed's labels.
pub(crate) fn to_label() -> PolicyRule {
    rule(&[GROUP], &["seeds/labels"], &["update"])
}

/// Agents create by server-side apply, so `create` can be limited by name. Members cannot read registrations or
/// deployments, which hold other members' values.
pub(crate) fn cluster_rules(
    seed: &str,
    installations: &[ControllerInstallation],
    may_label: bool,
) -> Vec<PolicyRule> {
    let chart =
        |it: &ControllerInstallation| Some(names::revision(&it.spec.registration_ref.name, it.revision()?));
    let charts: Vec<_> = installations.iter().filter_map(chart).collect();
    let by_name = [
        named(rule(&[GROUP], &["seeds"], &["get", "list", "watch", "create", "patch"]), [seed]),
        named(rule(&[GROUP], &["seeds/status"], &["patch"]), [seed]),
        named(rule(&[""], &["namespaces"], &["get"]), [&*names::seed_namespace(seed)]),
        named(
            rule(&[GROUP], &["controllerinstallations", "controllerinstallations/status"], &["patch"]),
            installations.iter().filter_map(|it| it.metadata.name.as_deref()),
        ),
        named(rule(&["apps"], &["controllerrevisions"], &["get"]), charts.iter().map(String::as_str)),
        named(to_label(), may_label.then_some(seed)),
    ];
    let unnamed = [
        rule(&[GROUP], &["controllerinstallations"], &["list", "watch"]),
        // The admission policy keeps these to the member's own Seed.
        rule(&[""], &["events"], &["create", "patch"]),
    ];
    by_name.into_iter().flatten().chain(unnamed).chain(to_request_certificates()).collect()
}

/// In the namespace of the heartbeats.
pub(crate) fn lease_rules(seed: &str) -> Vec<PolicyRule> {
    let rules = [
        rule(&["coordination.k8s.io"], &["leases"], &["get", "create", "patch"]),
        rule(&[""], &["serviceaccounts/token"], &["create"]),
    ];
    rules.into_iter().filter_map(|rule| named(rule, [seed])).collect()
}

/// How long an invitation that ends at `end` still lasts, or `None` once it has expired.
pub(crate) fn time_left(end: Option<&str>, now: Timestamp) -> Option<Duration> {
    match end.and_then(|text| text.parse::<Timestamp>().ok()) {
        Some(end) => Duration::try_from(now.duration_until(end)).ok(),
        None => Some(Duration::MAX),
    }
}

/// The two identities that a member can have.
pub(crate) fn subjects(seed: &str) -> Vec<Subject> {
    let namespace = Some(names::LEASE_NAMESPACE.into());
    vec![
        Subject {
            kind: "User".into(),
            name: names::user(seed),
            api_group: Some(RBAC.into()),
            namespace: None,
        },
        Subject { kind: "ServiceAccount".into(), name: seed.into(), api_group: None, namespace },
    ]
}

pub(crate) fn role_ref(kind: &str, name: &str) -> RoleRef {
    // The group is an `Option` from the types of Kubernetes 1.36 on.
    RoleRef { api_group: String::from(RBAC).into(), kind: kind.into(), name: name.into() }
}

/// Whether a Secret of `garden` with this role goes to a member. Those for pulling go only where a chart names them.
fn is_mirrored(role: &str, is_named_by_a_chart: bool) -> bool {
    match role {
        PULL_SECRET | CA_BUNDLE => is_named_by_a_chart,
        super::references::ROLE
        | "kubeconfig"
        | "ca-cluster"
        | "ca-client"
        | "ca-kubelet"
        | "ssh-keypair"
        | "monitoring" => false,
        role => !role.starts_with("controlplane"),
    }
}

/// The copy of a Secret of `garden` for the namespace of `seed`, if that member gets one.
pub(crate) fn copy_for(seed: &str, original: Secret, is_named_by_a_chart: bool) -> Option<Secret> {
    let Secret { metadata, type_, data, .. } = original;
    let mut labels = metadata.labels?;
    // Kubernetes deletes such a token wherever its account is not.
    let is_token = type_.as_deref() == Some("kubernetes.io/service-account-token");
    if is_token || !is_mirrored(labels.get(names::ROLE)?, is_named_by_a_chart) {
        return None;
    }
    labels.insert(names::MEMBER.into(), seed.into());
    let mut annotations = metadata.annotations.unwrap_or_default();
    annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    let metadata = ObjectMeta {
        name: metadata.name,
        namespace: Some(names::seed_namespace(seed)),
        labels: Some(labels),
        annotations: (!annotations.is_empty()).then_some(annotations),
        ..ObjectMeta::default()
    };
    Some(Secret { metadata, type_, data, ..Secret::default() })
}
