//! What a cluster needs before the component runs, and how to leave it.

use k8s_openapi::api::rbac::v1::PolicyRule;
use kube::{CustomResourceExt, Resource};
use trimtab::{
    Cluster, Result,
    install::{Needs, remove_webhooks},
    rbac::{READ, for_certificate, for_lease, for_metrics, for_webhooks, named, rule},
};
use trimtab_console::registration::dns_label;

use crate::{
    api::{Application, OpportunisticResource},
    config::MAPS,
    controller::kinds,
    names::{LAST_GOOD, RESIZES, USAGE, WEBHOOKS},
};

const NAME: &str = "trimtab-scheduler";

/// The kinds to define, and the permissions of the component's service account.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(about = None, long_about = None)]
#[group(skip)]
#[must_use]
pub struct Install {
    /// The namespace of the ConfigMaps yunikorn-configs and yunikorn-defaults [default: --namespace]
    #[arg(long, env = "TRIMTAB_SCHEDULER_CONFIG_NAMESPACE", value_name = "NAME", value_parser = dns_label)]
    #[arg(help_heading = "Scheduler")]
    pub(crate) scheduler_config_namespace: Option<String>,
    /// Offer the CPUs of idle services for lending, from the usage in metrics.k8s.io; for install and run alike
    #[arg(long, env = "TRIMTAB_PUBLISH_IDLE_CPUS", help_heading = "Scheduler")]
    pub(crate) publish_idle_cpus: bool,
    #[arg(skip)]
    applications: bool,
}

impl Install {
    /// The default choices.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether to define the kind of windows, and grant what their [publisher](crate::Publisher) needs. Default: no.
    pub fn publish_windows(mut self, publish: bool) -> Self {
        self.publish_idle_cpus = publish;
        self
    }

    /// Whether to define the kind `Application`. The permissions are granted anyway, so it can come later. Default: no.
    pub fn applications(mut self, define: bool) -> Self {
        self.applications = define;
        self
    }

    /// The namespace of its ConfigMaps. Default: the manager's.
    pub fn config_namespace(mut self, namespace: impl Into<String>) -> Self {
        self.scheduler_config_namespace = Some(namespace.into());
        self
    }

    /// What it needs to run in a manager that is named `trimtab` and lives in `namespace`.
    pub fn needs(&self, namespace: &str) -> Needs {
        let (group, plural) = (OpportunisticResource::group(&()), OpportunisticResource::plural(&()));
        let publish = rule(&[&group], &[&plural], &["get", "list", "watch", "create", "patch", "delete"]);
        let publish = Vec::from_iter(self.publish_idle_cpus.then_some(publish));
        let config_namespace = self.scheduler_config_namespace.as_deref().unwrap_or(namespace);
        let configure = named(rule(&[""], &["configmaps"], READ), MAPS);
        let keep = rule(&[""], &["configmaps"], &["get", "list", "watch", "create", "update", "patch"]);
        let own = [
            for_lease(NAME),
            for_certificate(NAME),
            Vec::from_iter(named(keep, [LAST_GOOD, RESIZES, USAGE])),
        ];
        Needs::new()
            .with_crds(self.publish_idle_cpus.then(OpportunisticResource::crd))
            .with_crds(self.applications.then(Application::crd))
            .with_role(NAME, None, self.cluster_rules())
            .with_role(NAME, Some(namespace), own.concat())
            .with_role(&format!("{NAME}-config"), Some(config_namespace), Vec::from_iter(configure))
            .with_role(&format!("{NAME}-windows"), Some(OpportunisticResource::NAMESPACE), publish)
    }

    fn cluster_rules(&self) -> Vec<PolicyRule> {
        let mut rules = vec![
            rule(&[""], &["pods", "nodes", "namespaces", "resourcequotas"], READ),
            rule(&["batch"], &["jobs"], READ),
            rule(&[kinds::NATIVE[0].group, kinds::VOLCANO.group], &["podgroups/status"], &["patch"]),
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
            rule(&["resource.k8s.io"], &["resourceclaims"], &["create", "patch", "delete"]),
            rule(&["resource.k8s.io"], &["resourceclaims/status", "resourceclaims/binding"], &["patch"]),
        ];
        rules.extend(kinds::ALL.map(|it| rule(&[it.group], &[it.plural], READ)));
        rules.extend(for_webhooks(&[WEBHOOKS]));
        rules.extend(for_metrics());
        rules.extend(self.publish_idle_cpus.then(|| rule(&["metrics.k8s.io"], &["pods"], &["list"])));
        rules
    }
}

/// Removes the webhooks. Pods that name the scheduler then wait, and the ConfigMaps stay.
///
/// Stop every replica first, or they will put the webhooks back. It is safe to repeat.
pub async fn uninstall(cluster: &Cluster) -> Result<()> {
    remove_webhooks(cluster, WEBHOOKS, WEBHOOKS).await
}
