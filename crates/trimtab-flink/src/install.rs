//! What a cluster needs before the component runs, and how to leave it.

use k8s_openapi::{
    api::{
        admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
        rbac::v1::{ClusterRole, PolicyRule},
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use serde::de::IgnoredAny;
use trimtab::{
    Cluster, Key, Result,
    rbac::{READ, aggregated, for_certificate, for_lease, for_webhooks, named, rule},
};

use crate::{
    admission::WEBHOOKS,
    api::{GROUP, Kind, crd},
};

/// The kinds to define, and the rights to grant the component's service account.
#[derive(Clone, Debug, Default)]
#[must_use]
#[non_exhaustive]
pub struct Install {}

impl Install {
    /// The default choices.
    pub fn new() -> Self {
        Self::default()
    }

    /// The definitions of FlinkDeployment, FlinkSessionJob and FlinkStateSnapshot. The last is optional.
    pub fn crds(&self) -> Vec<CustomResourceDefinition> {
        Kind::ALL.into_iter().filter_map(|kind| crd::of(kind).ok()).collect()
    }

    /// The roles that extend `view` and `edit`.
    pub fn aggregated_roles(&self) -> Vec<ClusterRole> {
        let kinds = Kind::ALL.map(Kind::plural);
        let edited = [&kinds[..], &["flinkdeployments/scale"]].concat();
        let write =
            rule(&[GROUP], &edited, &["get", "create", "update", "patch", "delete", "deletecollection"]);
        vec![
            aggregated("trimtab-flink", "view", rule(&[GROUP], &kinds, READ)),
            aggregated("trimtab-flink", "edit", write),
        ]
    }

    /// The rights that it needs in each watched namespace.
    pub fn watched_rules(&self) -> Vec<PolicyRule> {
        let parts = |part: &str| Kind::ALL.map(|kind| format!("{}/{part}", kind.plural()));
        let (statuses, finalizers) = (parts("status"), parts("finalizers"));
        vec![
            rule(&[GROUP], &Kind::ALL.map(Kind::plural), &["get", "list", "watch", "patch"]),
            rule(&[GROUP], &[Kind::Snapshot.plural()], &["create", "delete"]),
            rule(&[GROUP], &statuses.each_ref().map(String::as_str), &["patch"]),
            // Some clusters ask for these of whoever sets `blockOwnerDeletion`.
            rule(&[GROUP], &finalizers.each_ref().map(String::as_str), &["update"]),
            rule(&["apps"], &["deployments/finalizers"], &["update"]),
            rule(&["apps"], &["deployments"], &["get", "list", "watch", "create", "patch", "delete"]),
            rule(&[""], &["configmaps"], &["get", "list", "watch", "create", "patch", "delete"]),
            rule(&[""], &["services"], &["list", "create", "delete"]),
            rule(&[""], &["pods"], &["list", "watch"]),
            rule(&[""], &["events"], &["list", "create", "patch"]),
            rule(&["networking.k8s.io"], &["ingresses"], &["create", "patch"]),
        ]
    }

    /// The rights that it needs in the whole cluster, whichever namespaces it watches.
    pub fn cluster_rules(&self) -> Vec<PolicyRule> {
        let definitions = Kind::ALL.map(|kind| kind.resource().to_string());
        let read = rule(&["apiextensions.k8s.io"], &["customresourcedefinitions"], &["get"]);
        [&[named(read, &definitions.each_ref().map(String::as_str))][..], &for_webhooks(&[WEBHOOKS])].concat()
    }

    /// The rights in the whole cluster without which the autoscaler does not check for room.
    pub fn optional_rules(&self) -> Vec<PolicyRule> {
        vec![rule(&["", "metrics.k8s.io"], &["nodes"], &["list"])]
    }

    /// The rights that it needs in the namespace of a manager named `trimtab`: for its certificate, and its Lease,
    /// whose name the configuration may choose.
    pub fn namespace_rules(&self) -> Vec<PolicyRule> {
        let any_lease = for_lease("").map(|rule| PolicyRule { resource_names: None, ..rule });
        [any_lease, for_certificate("trimtab-flink")].concat()
    }
}

/// Removes the webhooks and the finalizers. Every resource stays, and every job runs on.
///
/// Stop every replica first, or they will put it all back. It is safe to repeat.
pub async fn uninstall(cluster: &Cluster) -> Result<()> {
    let (writer, key) = (cluster.writer_without_lease(), Key::cluster_scoped(WEBHOOKS));
    writer.of::<MutatingWebhookConfiguration>().delete(&key).await?;
    writer.of::<ValidatingWebhookConfiguration>().delete(&key).await?;
    for kind in Kind::ALL {
        for object in cluster.select_dynamic(kind.resource()).metadata_only().optional().list().await? {
            writer
                .of_dynamic(kind.resource())
                .view::<IgnoredAny>()
                .remove_finalizer(&object, &kind.finalizer())
                .await?;
        }
    }
    Ok(())
}
