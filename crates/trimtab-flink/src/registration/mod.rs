//! The Flink operator as a component of the `trimtab` binary.

mod manifests;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use anyhow::Result;
use async_trait::async_trait;
use clap::Args;
use trimtab::{Cluster, Manager, ManagerBuilder, install::Needs};
use trimtab_api::{SCHEDULER, TENANCY};
use trimtab_console::{
    check,
    page::Backend,
    registration::{Descriptor, FlagGroup, Flags, OtherLease, Process, Registration},
    why::{Explanation, Inquiry},
};

use self::manifests::ManifestChecker;
use crate::{
    Flink,
    api::{GROUP, Kind},
    check::Checker,
    install::{self, Install},
    pages::{self, Pages},
    why,
};

/// Registers the Flink operator.
#[derive(Default)]
pub struct FlinkRegistration {
    install: Install,
    run: RunFlags,
}

#[derive(Args, Default)]
#[group(skip)]
#[command(next_help_heading = "Flink")]
struct Folders {
    /// The folder of the operator's config.yaml or flink-conf.yaml [default: `$FLINK_CONF_DIR`, or none]
    #[arg(long, env = "TRIMTAB_FLINK_CONF_DIR", value_name = "DIR")]
    flink_conf_dir: Option<PathBuf>,
    /// The folder of a second such file, whose keys win [default: `$CONF_OVERRIDE_DIR`, or none]
    #[arg(long, env = "TRIMTAB_FLINK_CONF_OVERRIDE_DIR", value_name = "DIR")]
    flink_conf_override_dir: Option<PathBuf>,
}

impl Folders {
    fn all(&self) -> Vec<PathBuf> {
        let given =
            [(&self.flink_conf_dir, "FLINK_CONF_DIR"), (&self.flink_conf_override_dir, "CONF_OVERRIDE_DIR")];
        let inherited = |variable| std::env::var_os(variable).filter(|it| !it.is_empty()).map(PathBuf::from);
        given
            .into_iter()
            .filter_map(|(flag, variable)| flag.clone().or_else(|| inherited(variable)))
            .collect()
    }
}

#[derive(Args, Default)]
#[group(skip)]
#[command(next_help_heading = "Flink")]
struct RunFlags {
    #[command(flatten)]
    folders: Folders,
    /// Reach JobManagers through this HTTP proxy, when running outside the cluster
    #[arg(long, env = "TRIMTAB_FLINK_REST_PROXY", value_name = "URL", hide_env_values = true)]
    flink_rest_proxy: Option<String>,
    /// Have Trimtab's scheduler place each Flink cluster as a gang, in its namespace's queue
    #[arg(long, env = "TRIMTAB_FLINK_GANGS")]
    flink_gangs: bool,
    /// Refuse a bad spec when it is applied; without this, only its status tells
    #[arg(long, env = "TRIMTAB_FLINK_WEBHOOKS", default_value = "true", action = clap::ArgAction::Set)]
    #[arg(value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    flink_webhooks: bool,
}

impl FlinkRegistration {
    /// Sets `--flink-rest-proxy` unless it was given.
    pub fn default_rest_proxy(&mut self, url: String) {
        self.run.flink_rest_proxy.get_or_insert(url);
    }

    async fn operator(&self) -> Result<Flink> {
        let flink = Flink::new().gangs(self.run.flink_gangs).webhooks(self.run.flink_webhooks);
        let flink = self.run.flink_rest_proxy.iter().fold(flink, Flink::rest_proxy);
        Ok(flink.folders(&self.run.folders.all()).await?)
    }
}

#[async_trait(?Send)]
impl Registration for FlinkRegistration {
    fn descriptor(&self) -> Descriptor {
        Descriptor {
            name: "flink",
            webhooks: Some(self.run.flink_webhooks),
            // It spends its time waiting for JobManagers.
            single_threaded: true,
            other_lease: Some(OtherLease::Configured),
            kinds: &why::KINDS,
            console: pages::SECTION,
            ..Descriptor::default()
        }
    }

    fn flags(&mut self, group: FlagGroup) -> Option<&mut dyn Flags> {
        match group {
            FlagGroup::Shared => None,
            FlagGroup::Install => Some(&mut self.install),
            FlagGroup::Run => Some(&mut self.run),
            FlagGroup::Check => Some(&mut self.run.folders),
        }
    }

    fn needs(&self, namespace: &str) -> Needs {
        self.install.needs(namespace)
    }

    fn least_needs(&self, namespace: &str) -> Needs {
        let mut needs = Install::new().namespaces([""; 0]).needs(namespace);
        needs
            .crds
            .retain(|crd| !Kind::ALL.iter().any(|it| it.is_optional() && it.name() == crd.spec.names.kind));
        needs
    }

    async fn uninstall(&self, cluster: &Cluster, _: &str) -> Result<&'static str> {
        install::uninstall(cluster).await?;
        Ok(
            "removed the webhooks and finalizers of flink; its CRDs, roles and objects are still there, and jobs run on",
        )
    }

    async fn configure(&self, builder: ManagerBuilder, process: &Process) -> Result<ManagerBuilder> {
        Ok(self.operator().await?.configure(builder, process.components.len() == 1)?)
    }

    async fn start(&self, manager: &Manager, process: &Process) -> Result<Option<Arc<dyn Backend>>> {
        // The scheduler watches every pod, and that one watch then serves both.
        let operator = self.operator().await?.watch_all_pods(process.components.contains(&SCHEDULER));
        let started = operator.start(manager).await?;
        Ok(Some(Arc::new(Pages {
            deployments: started.deployments.view(),
            session_jobs: started.session_jobs.view(),
            blue_greens: started.blue_greens.view(),
            managers: started.pods_by_cluster.view(),
        })))
    }

    /// The operator watches all namespaces unless it is told otherwise, and `install` may have granted it only some.
    fn remedy(&self, missing: &trimtab::MissingPermission, process: &Process) -> Option<&'static str> {
        // Tenancy may be denied these too, when it propagates them.
        let is_for_flink = missing.group == GROUP
            || (!process.components.contains(&TENANCY)
                && ["deployments", "configmaps", "pods"].contains(&missing.resource.as_str()));
        (is_for_flink && missing.namespace.is_none()).then_some(
            "if Flink was installed with --flink-namespaces a,b, put `kubernetes.operator.watched.namespaces: a,b` in \
             DIR/config.yaml and pass --flink-conf-dir DIR; to watch all namespaces, install without that flag",
        )
    }

    async fn checker(&self) -> Result<Option<Box<dyn check::Checker>>> {
        let rules = Checker::with_folders(&self.run.folders.all()).await?;
        Ok(Some(Box::new(ManifestChecker { rules, clusters: BTreeMap::new() })))
    }

    async fn explain(&self, inquiry: &Inquiry<'_>) -> Result<Explanation> {
        why::explain(inquiry).await
    }
}
