//! What a cluster needs before the component runs, and how to leave it.

use k8s_openapi::api::{
    admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
    rbac::v1::PolicyRule,
};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResourceExt, Resource};
use trimtab::{
    Cluster, Key, Result,
    rbac::{READ, for_certificate, for_lease, for_webhooks, named, rule},
};

use crate::{
    api::{Application, OpportunisticResource},
    config::MAPS,
    names::WEBHOOKS,
};

/// The kinds to define, and the rights to grant the component's service account.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Install {
    publish_windows: bool,
    applications: bool,
}

impl Install {
    /// The default choices.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether to define the kind of windows, and grant what their [publisher](crate::Publisher) needs. Default: no.
    pub fn publish_windows(mut self, publish: bool) -> Self {
        self.publish_windows = publish;
        self
    }

    /// Whether to define the kind `Application`. The rights are granted anyway, so it can come later. Default: no.
    pub fn applications(mut self, define: bool) -> Self {
        self.applications = define;
        self
    }

    /// The definitions of the optional kinds that were chosen.
    pub fn crds(&self) -> Vec<CustomResourceDefinition> {
        self.publish_windows
            .then(OpportunisticResource::crd)
            .into_iter()
            .chain(self.applications.then(Application::crd))
            .collect()
    }

    /// The rights that the component needs in the whole cluster.
    pub fn cluster_rules(&self) -> Vec<PolicyRule> {
        let mut rules = vec![
            rule(&[""], &["pods", "nodes", "namespaces"], READ),
            rule(&[""], &["pods/binding"], &["create"]),
            rule(&[""], &["pods/status", "pods/resize"], &["patch"]),
            // Placeholders are made and removed, and victims deleted.
            rule(&[""], &["pods"], &["create", "delete"]),
            rule(&["yunikorn.apache.org"], &["applications"], READ),
            rule(&["yunikorn.apache.org"], &["applications/status"], &["patch"]),
            rule(&["hnc.x-k8s.io"], &["hierarchicalresourcequotas"], READ),
            rule(&["policy"], &["poddisruptionbudgets"], READ),
            rule(&["titus.netflix.com"], &["opportunistic-resources"], READ),
            rule(&[""], &["persistentvolumes", "persistentvolumeclaims"], &["get", "list", "watch", "patch"]),
            rule(&[""], &["events"], &["create", "patch"]),
            rule(
                &["storage.k8s.io"],
                &["storageclasses", "csinodes", "csidrivers", "csistoragecapacities", "volumeattachments"],
                READ,
            ),
            rule(&["scheduling.k8s.io"], &["priorityclasses"], READ),
            rule(&["resource.k8s.io"], &["resourceclaims"], READ),
            rule(&["resource.k8s.io"], &["resourceclaims/status"], &["patch"]),
        ];
        rules.extend(for_webhooks(&[WEBHOOKS]));
        rules.extend(self.publish_windows.then(|| rule(&["metrics.k8s.io"], &["pods"], &["list"])));
        rules
    }

    /// The rights that it needs in the [namespace of windows](OpportunisticResource::NAMESPACE).
    pub fn window_rules(&self) -> Vec<PolicyRule> {
        let (group, plural) = (OpportunisticResource::group(&()), OpportunisticResource::plural(&()));
        let publish = rule(&[&group], &[&plural], &["get", "list", "watch", "create", "patch", "delete"]);
        self.publish_windows.then_some(publish).into_iter().collect()
    }

    /// The rights that it needs in the namespace of a manager named `trimtab`: for its Lease and its certificate.
    pub fn namespace_rules(&self) -> Vec<PolicyRule> {
        [for_lease("trimtab-scheduler"), for_certificate("trimtab-scheduler")].concat()
    }

    /// The rights that it needs in the namespace of its ConfigMaps.
    pub fn config_rules(&self) -> Vec<PolicyRule> {
        vec![named(rule(&[""], &["configmaps"], READ), &MAPS)]
    }
}

/// Removes the webhooks. Pods that name the scheduler then wait, and the ConfigMaps stay.
///
/// Stop every replica first, or they will put the webhooks back. It is safe to repeat.
pub async fn uninstall(cluster: &Cluster) -> Result<()> {
    let (writer, key) = (cluster.writer_without_lease(), Key::cluster_scoped(WEBHOOKS));
    writer.of::<MutatingWebhookConfiguration>().delete(&key).await?;
    writer.of::<ValidatingWebhookConfiguration>().delete(&key).await
}
