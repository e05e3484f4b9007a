//! The components of this binary: their names, their flags, and what each needs from a cluster.

use std::fmt;

use anyhow::{Result, bail};
use clap::Args;
use k8s_openapi::{
    api::core::v1::ConfigMap, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use serde_json::json;
use trimtab::{Cluster, Key, Manager, install::Needs};
use trimtab_scheduler::{HttpApi, Publisher, Scheduler, check::MAPS};
use trimtab_tenancy::{
    Tenancy,
    api::{HncConfiguration, names},
    install,
};

use crate::{flags::Home, fleet};

/// The service account, and the start of the names of roles and Leases.
pub const PROGRAM: &str = "trimtab";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Component {
    Tenancy,
    Scheduler,
    Flink,
    FleetHub,
    FleetAgent,
}

impl Component {
    pub const ALL: [Self; 5] =
        [Self::Tenancy, Self::Scheduler, Self::Flink, Self::FleetHub, Self::FleetAgent];

    pub fn name(self) -> &'static str {
        match self {
            Self::Tenancy => "tenancy",
            Self::Scheduler => "scheduler",
            Self::Flink => "flink",
            Self::FleetHub => "fleet-hub",
            Self::FleetAgent => "fleet-agent",
        }
    }

    /// Those of the fleet have no webhooks, and no demo.
    pub fn is_of_fleet(self) -> bool {
        matches!(self, Self::FleetHub | Self::FleetAgent)
    }

    /// The name of its roles, their bindings and its Lease.
    pub fn full_name(self) -> String {
        format!("{PROGRAM}-{self}")
    }

    /// The components in a list with commas, each once. No list means all of them.
    pub fn parse_list(list: Option<&str>) -> Result<Vec<Self>> {
        let Some(list) = list else { return Ok(Self::ALL.into()) };
        let names: Vec<_> = list.split(',').map(str::trim).collect();
        if let Some(unknown) = names.iter().find(|name| Self::ALL.iter().all(|known| known.name() != **name))
        {
            bail!(
                "there is no component {unknown:?}; --components takes: {}",
                Self::ALL.map(Self::name).join(", ")
            );
        }
        Ok(Self::ALL.into_iter().filter(|component| names.contains(&component.name())).collect())
    }

    pub fn needs(self, home: &Home, choices: &InstallChoices) -> Needs {
        match self {
            Self::Tenancy => {
                let mut install = install::Install::new().tenants_edit_quotas(choices.tenants_edit_quotas);
                if let Some(resources) = &choices.propagate_only {
                    install = install.propagate_only(resources.iter().filter(|name| !name.is_empty()));
                }
                install.needs(&home.namespace)
            }
            Self::Scheduler => trimtab_scheduler::install::Install::new()
                .applications(choices.application_crd)
                .publish_windows(home.publish_idle_cpus)
                .config_namespace(home.config_namespace())
                .needs(&home.namespace),
            Self::Flink => {
                use trimtab_flink::install::Install;
                choices
                    .flink_namespaces
                    .iter()
                    .fold(Install::new(), Install::namespaces)
                    .needs(&home.namespace)
            }
            Self::FleetHub => trimtab_fleet::install::hub_needs(&home.namespace),
            Self::FleetAgent => trimtab_fleet::install::agent_needs(),
        }
    }

    /// What a run needs, whatever the choices of its installation. A watch that lacks its rights reports that itself.
    pub fn least_needs(self, home: &Home) -> Needs {
        let (propagate_only, flink_namespaces) = (Some(Vec::new()), Some(Vec::new()));
        self.needs(home, &InstallChoices { propagate_only, flink_namespaces, ..InstallChoices::default() })
    }

    /// The kinds that every installation of it defines.
    pub fn crds(self) -> Vec<CustomResourceDefinition> {
        self.least_needs(&Home::in_namespace(PROGRAM)).crds
    }

    /// What follows `trimtab install --components`, to meet those needs.
    pub fn to_install(self, home: &Home) -> &'static str {
        match self {
            Self::Scheduler if home.publish_idle_cpus => "scheduler --publish-idle-cpus",
            _ => self.name(),
        }
    }

    /// Returns its routes for the console, if it has any. `all` are the components of this process, in any order.
    pub async fn add_to(
        self,
        manager: &Manager,
        home: &Home,
        options: &RunOptions,
        all: &[Self],
        leader_elect: bool,
    ) -> Result<Option<HttpApi>> {
        match self {
            Self::Flink => {
                // The scheduler watches every pod, and that one watch then serves both.
                let flink = options.flink.open().await?.watch_all_pods(all.contains(&Self::Scheduler));
                Ok(flink.add_to(manager).await.map(|()| None)?)
            }
            Self::FleetHub => Ok(options.fleet.hub()?.add_to(manager).await.map(|()| None)?),
            Self::FleetAgent => {
                let company = fleet::Company { leader_elect, others: all.len() > 1 };
                Ok(options.fleet.agent(company)?.add_to(manager).await.map(|()| None)?)
            }
            Self::Tenancy => Ok(options.tenancy().add_to(manager).await.map(|()| None)?),
            Self::Scheduler => {
                let mut scheduler = Scheduler::new()
                    .tenant_queues(options.tenant_queues == Some(true))
                    .takeover(options.scheduler_takeover)
                    .fault_injection(options.scheduler_fault_injection);
                if home.publish_idle_cpus {
                    scheduler = scheduler.publish_windows(Publisher::new());
                }
                Ok(Some(scheduler.config_namespace(home.config_namespace()).add_to(manager).await?))
            }
        }
    }

    /// Succeeds once the API server calls this run's webhooks. It takes a moment to notice their registration,
    /// and until then calls none, or those of an earlier run. `cluster` must act as somebody else than the run.
    pub async fn is_consulted(self, cluster: &Cluster, home: &Home) -> Result<()> {
        let writer = cluster.writer_without_lease();
        let rehearsal = match self {
            // The fleet has none. Flink's fail closed, and the loop applies the same rules, so nothing
            // depends on their being called.
            Self::Flink | Self::FleetHub | Self::FleetAgent => return Ok(()),
            Self::Tenancy => {
                writer.of::<HncConfiguration>().dry_run().delete(&Key::cluster_scoped(names::CONFIG)).await
            }
            Self::Scheduler => {
                let metadata = json!({ "name": MAPS[1], "namespace": home.config_namespace() });
                let bad = json!({ "metadata": metadata, "data": { "kubernetes.qps": "none" } });
                writer.of::<ConfigMap>().dry_run().create(&bad).await.map(drop)
            }
        };
        match rehearsal {
            Err(refusal) if refusal.code() == Some(403) => Ok(()),
            Err(error) => Err(error.into()),
            Ok(()) => bail!("the API server does not call them yet"),
        }
    }

    pub async fn uninstall(self, cluster: &Cluster, namespace: &str) -> Result<()> {
        match self {
            Self::Tenancy => Ok(install::uninstall(cluster, namespace).await?),
            Self::Scheduler => Ok(trimtab_scheduler::install::uninstall(cluster).await?),
            Self::Flink => Ok(trimtab_flink::install::uninstall(cluster).await?),
            Self::FleetHub => Ok(trimtab_fleet::install::uninstall_hub(cluster).await?),
            Self::FleetAgent => Ok(()),
        }
    }
}

impl fmt::Display for Component {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// The remedy for a run of `components` that lacked a permission, if their configuration has one.
///
/// The Flink operator watches all namespaces unless it is told otherwise, and `install` may have granted it only some.
pub fn remedy_for(components: &[Component], missing: &trimtab::MissingPermission) -> Option<&'static str> {
    // Tenancy may be refused these too, when it is to copy them.
    let is_flinks = missing.group == "flink.apache.org"
        || (!components.contains(&Component::Tenancy)
            && ["deployments", "configmaps", "pods"].contains(&missing.resource.as_str()));
    let is_too_wide = missing.namespace.is_none();
    (components.contains(&Component::Flink) && is_flinks && is_too_wide).then_some(
        "if Flink was installed with --flink-namespaces a,b, put `kubernetes.operator.watched.namespaces: a,b` in \
         DIR/config.yaml and pass --flink-conf-dir DIR; to watch all namespaces, install without that flag",
    )
}

#[derive(Args, Default)]
#[command(next_help_heading = "Tenancy")]
pub struct InstallChoices {
    /// Let the roles edit and admin write hierarchical quotas, as HNC does, and so lift them
    #[arg(long, env = "TRIMTAB_TENANTS_EDIT_QUOTAS")]
    tenants_edit_quotas: bool,
    /// Grant the right to copy only roles, role bindings and these, such as secrets,limitranges [default: any]
    #[arg(long, env = "TRIMTAB_PROPAGATE_ONLY", value_delimiter = ',', value_name = "RESOURCES")]
    propagate_only: Option<Vec<String>>,
    /// Define the optional kind Application, which gives an application its queue and task groups
    #[arg(long, env = "TRIMTAB_APPLICATION_CRD", help_heading = "Scheduler")]
    application_crd: bool,
    /// Grant the Flink operator its rights only in these namespaces, which must exist [default: in all]
    #[arg(long, env = "TRIMTAB_FLINK_NAMESPACES", value_delimiter = ',', value_name = "NAMES")]
    #[arg(value_parser = crate::flags::dns_label, help_heading = "Flink")]
    flink_namespaces: Option<Vec<String>>,
}

/// Patterns are never split at commas, which they may contain.
#[derive(Args)]
#[command(next_help_heading = "Tenancy")]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub struct RunOptions {
    /// Leave this namespace unmanaged, besides ours and the system's; repeatable
    #[arg(long, env = "TRIMTAB_EXCLUDED_NAMESPACE", value_delimiter = ',', value_name = "NAME")]
    excluded_namespace: Vec<String>,
    /// Manage only the namespaces whose whole name matches
    #[arg(long, env = "TRIMTAB_INCLUDED_NAMESPACE_REGEX", value_name = "REGEX")]
    included_namespace_regex: Option<String>,
    /// Hand down the namespace labels whose whole key matches; repeatable
    #[arg(long, env = "TRIMTAB_MANAGED_NAMESPACE_LABEL", value_name = "REGEX")]
    managed_namespace_label: Vec<String>,
    /// Hand down the namespace annotations whose whole key matches; repeatable
    #[arg(long, env = "TRIMTAB_MANAGED_NAMESPACE_ANNOTATION", value_name = "REGEX")]
    managed_namespace_annotation: Vec<String>,
    /// Leave this label off copies; repeatable
    #[arg(long, env = "TRIMTAB_UNPROPAGATED_LABEL", value_delimiter = ',', value_name = "KEY")]
    unpropagated_label: Vec<String>,
    /// Leave this annotation off copies; repeatable
    #[arg(long, env = "TRIMTAB_UNPROPAGATED_ANNOTATION", value_delimiter = ',', value_name = "KEY")]
    unpropagated_annotation: Vec<String>,
    /// Never copy objects with this label; repeatable
    #[arg(long, env = "TRIMTAB_NOPROPAGATION_LABEL", value_delimiter = ',', value_name = "KEY=VALUE")]
    nopropagation_label: Vec<String>,
    /// Enforce hierarchical quotas
    #[arg(long, env = "TRIMTAB_ENABLE_HRQ", default_value = "true", action = clap::ArgAction::Set)]
    #[arg(value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    pub enable_hrq: bool,
    /// While no replica answers, let usage rise past hierarchical quotas instead of refusing it
    #[arg(long, env = "TRIMTAB_HRQ_FAIL_OPEN")]
    hrq_fail_open: bool,
    /// Derive queues from the namespace tree and its quotas [default: false, but true in `up`]
    #[arg(long, env = "TRIMTAB_TENANT_QUEUES", help_heading = "Scheduler")]
    #[arg(value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    pub tenant_queues: Option<bool>,
    /// Also schedule new pods that name another scheduler, outside kube-system and our namespace
    #[arg(long, env = "TRIMTAB_SCHEDULER_TAKEOVER", help_heading = "Scheduler")]
    scheduler_takeover: bool,
    /// Let anybody who reaches the console inject faults, which stop scheduling; for rehearsals
    #[arg(long, env = "TRIMTAB_SCHEDULER_FAULT_INJECTION", help_heading = "Scheduler")]
    scheduler_fault_injection: bool,
    #[command(flatten)]
    pub flink: crate::flink::Options,
    #[command(flatten)]
    pub fleet: fleet::Options,
}

impl RunOptions {
    /// Finds the values that cannot work, without touching a cluster.
    pub fn check(&self) -> Result<()> {
        self.fleet.check()?;
        Ok(self.tenancy().check()?)
    }

    fn tenancy(&self) -> Tenancy {
        let mut tenancy = Tenancy::new().quotas(self.enable_hrq).fail_open(self.hrq_fail_open);
        tenancy = self.excluded_namespace.iter().fold(tenancy, Tenancy::excluded_namespace);
        tenancy = self.included_namespace_regex.iter().fold(tenancy, Tenancy::included_namespace_regex);
        tenancy = self.managed_namespace_label.iter().fold(tenancy, Tenancy::managed_namespace_label);
        tenancy =
            self.managed_namespace_annotation.iter().fold(tenancy, Tenancy::managed_namespace_annotation);
        tenancy = self.unpropagated_label.iter().fold(tenancy, Tenancy::unpropagated_label);
        tenancy = self.unpropagated_annotation.iter().fold(tenancy, Tenancy::unpropagated_annotation);
        self.nopropagation_label.iter().fold(tenancy, Tenancy::nopropagation_label)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refused(resource: &str, group: &str, namespace: Option<&str>) -> trimtab::MissingPermission {
        let namespace = namespace.map(Into::into);
        trimtab::MissingPermission {
            verb: "list".into(),
            group: group.into(),
            resource: resource.into(),
            namespace,
        }
    }

    #[test]
    fn flink_is_told_of_its_watched_namespaces_when_it_may_not_watch_all() {
        let (alone, both) = ([Component::Flink], [Component::Tenancy, Component::Flink]);
        let snapshots = refused("flinkstatesnapshots", "flink.apache.org", None);
        let maps = refused("configmaps", "", None);
        for remedy in
            [remedy_for(&alone, &snapshots), remedy_for(&both, &snapshots), remedy_for(&alone, &maps)]
        {
            let remedy = remedy.unwrap();
            assert!(remedy.contains("kubernetes.operator.watched.namespaces"), "{remedy}");
            assert!(remedy.contains("--flink-conf-dir"), "{remedy}");
        }

        let in_one = refused("flinkdeployments", "flink.apache.org", Some("team"));
        assert_eq!(remedy_for(&alone, &in_one), None);
        assert_eq!(remedy_for(&both, &maps), None);
        assert_eq!(remedy_for(&[Component::Scheduler], &maps), None);
    }
}
