//! Installing and uninstalling the component.

use k8s_openapi::api::rbac::v1::PolicyRule;
use serde_json::{Value, json};
use trimtab::{
    Cluster, Result,
    install::{Needs, remove_finalizers, remove_webhooks},
    rbac::{READ, aggregated, for_certificate, for_lease, for_metrics, for_webhooks, named, rule},
};
use trimtab_console::registration::dns_label;

use crate::{
    admission::WEBHOOKS,
    api::{GROUP, Kind, crd},
};

const NAME: &str = "trimtab-flink";

/// The CRDs, and the permissions of the component's service account.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(about = None, long_about = None)]
#[group(skip)]
#[must_use]
pub struct Install {
    /// Grant the Flink operator its permissions only in these namespaces, which must exist [default: in all]
    #[arg(long, env = "TRIMTAB_FLINK_NAMESPACES", value_delimiter = ',', value_name = "NAMES")]
    #[arg(value_parser = dns_label, help_heading = "Flink")]
    flink_namespaces: Option<Vec<String>>,
}

impl Install {
    /// The default choices.
    pub fn new() -> Self {
        Self::default()
    }

    /// Grants permissions on jobs only in these namespaces. Default: all. With none, only the minimum is granted.
    pub fn namespaces(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.flink_namespaces = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// What it needs in a manager named `trimtab` in `namespace`. The CRDs of FlinkStateSnapshot and FlinkBlueGreenDeployment
    /// are optional.
    pub fn needs(&self, namespace: &str) -> Needs {
        // The configuration may choose the Lease's name.
        let any_lease = for_lease(NAME).into_iter().map(|rule| PolicyRule { resource_names: None, ..rule });
        let needs = Needs::new()
            .with_crds(Kind::ALL.map(crd::of))
            .with_objects(roles_for_tenants())
            .with_role(NAME, None, self.cluster_rules())
            .with_role(NAME, Some(namespace), any_lease.chain(for_certificate(NAME)).collect());
        let watched = self.flink_namespaces.iter().flatten();
        watched.fold(needs, |needs, name| needs.with_role(&format!("{NAME}-jobs"), Some(name), job_rules()))
    }

    fn cluster_rules(&self) -> Vec<PolicyRule> {
        let definitions = Kind::ALL.map(|kind| kind.resource().to_string());
        let read = rule(&["apiextensions.k8s.io"], &["customresourcedefinitions"], &["get"]);
        let mut rules = Vec::from_iter(named(read, definitions.iter().map(String::as_str)));
        rules.extend(for_webhooks(&[WEBHOOKS]));
        rules.extend(for_metrics());
        if self.flink_namespaces.as_ref().is_none_or(|names| !names.is_empty()) {
            // Without it the autoscaler does not check for room.
            rules.push(rule(&["", "metrics.k8s.io"], &["nodes"], &["list"]));
        }
        rules.extend(self.flink_namespaces.is_none().then(job_rules).into_iter().flatten());
        rules
    }
}

/// The roles that extend `view` and `edit`.
fn roles_for_tenants() -> [Value; 2] {
    let kinds = Kind::ALL.map(Kind::plural);
    let edited = [&kinds[..], &["flinkdeployments/scale"]].concat();
    let write = rule(&[GROUP], &edited, &["get", "create", "update", "patch", "delete", "deletecollection"]);
    [json!(aggregated(NAME, "view", rule(&[GROUP], &kinds, READ))), json!(aggregated(NAME, "edit", write))]
}

/// The permissions that it needs in each watched namespace.
fn job_rules() -> Vec<PolicyRule> {
    let parts = |part: &str| Kind::ALL.map(|kind| format!("{}/{part}", kind.plural()));
    let (statuses, finalizers) = (parts("status"), parts("finalizers"));
    vec![
        rule(&[GROUP], &Kind::ALL.map(Kind::plural), &["get", "list", "watch", "patch"]),
        rule(&[GROUP], &[Kind::Deployment.plural(), Kind::Snapshot.plural()], &["create", "delete"]),
        rule(&[GROUP], &statuses.each_ref().map(String::as_str), &["patch"]),
        // `OwnerReferencesPermissionEnforcement` requires these to set `blockOwnerDeletion`.
        rule(&[GROUP], &finalizers.each_ref().map(String::as_str), &["update"]),
        rule(&["apps"], &["deployments/finalizers"], &["update"]),
        rule(&["apps"], &["deployments"], &["get", "list", "watch", "create", "patch", "delete"]),
        rule(&[""], &["configmaps"], &["get", "list", "watch", "create", "patch", "delete"]),
        rule(&[""], &["services"], &["list", "create", "delete"]),
        rule(&[""], &["pods"], &["list", "watch"]),
        rule(&[""], &["events"], &["list", "create", "patch"]),
        rule(&["networking.k8s.io"], &["ingresses"], &["get", "create", "patch", "delete"]),
    ]
}

/// Removes the webhooks and the finalizers. Every resource stays, and every job runs on.
///
/// Stop every replica first, or they will put it all back. It is safe to repeat.
pub async fn uninstall(cluster: &Cluster) -> Result<()> {
    remove_webhooks(cluster, WEBHOOKS, WEBHOOKS).await?;
    for kind in Kind::WITH_FINALIZERS {
        remove_finalizers(cluster, &kind.resource(), &kind.finalizer()).await?;
    }
    Ok(())
}
