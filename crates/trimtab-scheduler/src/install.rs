//! What a cluster needs before the component runs, and how to leave it.

use k8s_openapi::api::{
    admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
    rbac::v1::PolicyRule,
};
use trimtab::{Cluster, Key, Result};

use crate::{config::MAPS, names::WEBHOOKS};

const READ: &str = "get list watch";

/// The rights to grant the component's service account. It defines no kinds.
#[derive(Clone, Debug, Default)]
#[must_use]
#[non_exhaustive]
pub struct Install;

/// A rule, from lists of words.
fn rule(group: &str, resources: &str, verbs: &str) -> PolicyRule {
    PolicyRule {
        api_groups: Some(vec![group.into()]),
        resources: Some(words(resources)),
        verbs: words(verbs),
        ..Default::default()
    }
}

fn named(rule: PolicyRule, names: &str) -> PolicyRule {
    PolicyRule { resource_names: Some(words(names)), ..rule }
}

fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(String::from).collect()
}

impl Install {
    /// The default choices.
    pub fn new() -> Self {
        Self
    }

    /// The rights that the component needs in the whole cluster.
    pub fn cluster_rules(&self) -> Vec<PolicyRule> {
        let hooks = |verbs| {
            let resources = "mutatingwebhookconfigurations validatingwebhookconfigurations";
            rule("admissionregistration.k8s.io", resources, verbs)
        };
        vec![
            rule("", "pods nodes namespaces", READ),
            rule("", "pods/binding", "create"),
            rule("", "pods/status", "patch"),
            rule("", "persistentvolumes persistentvolumeclaims", &format!("{READ} patch")),
            rule("", "events", "create patch"),
            rule(
                "storage.k8s.io",
                "storageclasses csinodes csidrivers csistoragecapacities volumeattachments",
                READ,
            ),
            rule("scheduling.k8s.io", "priorityclasses", READ),
            rule("resource.k8s.io", "resourceclaims", READ),
            rule("resource.k8s.io", "resourceclaims/status", "patch"),
            hooks("create"),
            named(hooks("get list watch update patch"), WEBHOOKS),
        ]
    }

    /// The rights that it needs in the namespace of a manager named `trimtab`: for its Lease and its certificate.
    pub fn namespace_rules(&self) -> Vec<PolicyRule> {
        let leases = |verbs| rule("coordination.k8s.io", "leases", verbs);
        vec![
            // The right to create cannot be narrowed to a name.
            leases("create"),
            named(leases("get list watch update patch"), "trimtab-scheduler"),
            rule("", "secrets", "create"),
            named(rule("", "secrets", "get list watch patch"), "trimtab-scheduler-webhook"),
        ]
    }

    /// The rights that it needs in the namespace of its ConfigMaps.
    pub fn config_rules(&self) -> Vec<PolicyRule> {
        vec![named(rule("", "configmaps", READ), &MAPS.join(" "))]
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
