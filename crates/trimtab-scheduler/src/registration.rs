//! The scheduler as a component of the `trimtab` binary.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use clap::Args;
use k8s_openapi::{
    api::core::v1::ConfigMap, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use serde_json::json;
use trimtab::{Cluster, Key, Manager, install::Needs};
use trimtab_api::{SCHEDULER, limit::Limit};
use trimtab_console::{
    check::Checker,
    page::Backend,
    registration::{Descriptor, FlagGroup, Flags, PROGRAM, Process, Registration},
    why::{Application, ConsoleClient, Explanation, Hold, Inquiry},
};

use crate::{
    Publisher, Scheduler,
    check::QueueChecker,
    config::MAPS,
    install::{self, Install},
    pages::{self, Pages},
    why,
};

/// Registers the scheduler.
#[derive(Default)]
pub struct SchedulerRegistration {
    shared: Install,
    install: InstallFlags,
    run: RunFlags,
}

#[derive(Args, Default)]
#[group(skip)]
struct InstallFlags {
    /// Define the optional kind Application, which gives an application its queue and task groups
    #[arg(long, env = "TRIMTAB_APPLICATION_CRD", help_heading = "Scheduler")]
    application_crd: bool,
}

#[derive(Args, Default)]
#[command(next_help_heading = "Scheduler")]
#[group(skip)]
struct RunFlags {
    /// Derive queues from the namespace tree and its quotas [default: false, but true in `up`]
    #[arg(long, env = "TRIMTAB_TENANT_QUEUES")]
    #[arg(value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    tenant_queues: Option<bool>,
    /// Scheduler names to answer to besides trimtab and yunikorn, such as volcano,kai-scheduler
    #[arg(long, env = "TRIMTAB_SCHEDULER_NAMES", value_name = "NAMES", value_delimiter = ',')]
    scheduler_names: Vec<String>,
    /// Also schedule new pods that name another scheduler, outside kube-system and our namespace
    #[arg(long, env = "TRIMTAB_SCHEDULER_TAKEOVER")]
    scheduler_takeover: bool,
    /// Let anybody who reaches the console inject faults, which stop scheduling; for rehearsals
    #[arg(long, env = "TRIMTAB_SCHEDULER_FAULT_INJECTION")]
    scheduler_fault_injection: bool,
}

impl SchedulerRegistration {
    /// The namespace of its ConfigMaps, when the binary runs in `namespace`.
    pub fn config_namespace<'a>(&'a self, namespace: &'a str) -> &'a str {
        self.shared.scheduler_config_namespace.as_deref().unwrap_or(namespace)
    }

    /// Turns `--tenant-queues` on unless it was given.
    pub fn prefer_tenant_queues(&mut self) {
        self.run.tenant_queues.get_or_insert(true);
    }

    /// The value of `--tenant-queues`.
    pub fn has_tenant_queues(&self) -> bool {
        self.run.tenant_queues == Some(true)
    }
}

#[async_trait(?Send)]
impl Registration for SchedulerRegistration {
    fn descriptor(&self) -> Descriptor {
        Descriptor {
            name: SCHEDULER,
            webhooks: Some(true),
            kinds: &why::KINDS,
            console: pages::SECTION,
            ..Descriptor::default()
        }
    }

    fn flags(&mut self, group: FlagGroup) -> Option<&mut dyn Flags> {
        match group {
            FlagGroup::Shared => Some(&mut self.shared),
            FlagGroup::Install => Some(&mut self.install),
            FlagGroup::Run => Some(&mut self.run),
            FlagGroup::Check => None,
        }
    }

    fn needs(&self, namespace: &str) -> Needs {
        let name = self.config_namespace(namespace);
        let metadata = json!({ "name": name, "labels": { "app.kubernetes.io/part-of": PROGRAM } });
        let other = (name != namespace)
            .then(|| json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": metadata }));
        self.shared.clone().applications(self.install.application_crd).needs(namespace).with_objects(other)
    }

    fn least_needs(&self, namespace: &str) -> Needs {
        self.shared.needs(namespace)
    }

    fn install_arguments(&self, namespace: &str) -> String {
        let publish = if self.shared.publish_idle_cpus { " --publish-idle-cpus" } else { "" };
        let other = self.config_namespace(namespace);
        let other = (other != namespace).then(|| format!(" --scheduler-config-namespace {other}"));
        format!("{SCHEDULER}{publish}{}", other.unwrap_or_default())
    }

    fn crds(&self) -> Vec<CustomResourceDefinition> {
        Install::new().publish_windows(true).applications(true).needs(PROGRAM).crds
    }

    async fn uninstall(&self, cluster: &Cluster, _: &str) -> Result<&'static str> {
        install::uninstall(cluster).await?;
        Ok("removed the webhooks of scheduler; its roles and ConfigMaps are still there")
    }

    async fn start(&self, manager: &Manager, _: &Process) -> Result<Option<Arc<dyn Backend>>> {
        let mut scheduler = Scheduler::new()
            .tenant_queues(self.has_tenant_queues())
            .names(self.run.scheduler_names.iter().map(|it| it.trim()).filter(|it| !it.is_empty()))
            .takeover(self.run.scheduler_takeover)
            .fault_injection(self.run.scheduler_fault_injection)
            .config_namespace(self.config_namespace(manager.namespace()));
        if self.shared.publish_idle_cpus {
            scheduler = scheduler.publish_windows(Publisher::new());
        }
        Ok(Some(Pages::start(manager, scheduler.add_to(manager).await?)))
    }

    async fn probe_webhooks(&self, cluster: &Cluster, namespace: &str) -> Option<trimtab::Result<()>> {
        let metadata = json!({ "name": MAPS[1], "namespace": self.config_namespace(namespace) });
        let invalid = json!({ "metadata": metadata, "data": { "kubernetes.qps": "none" } });
        Some(cluster.writer_without_lease().of::<ConfigMap>().dry_run().create(&invalid).await.map(drop))
    }

    async fn checker(&self) -> Result<Option<Box<dyn Checker>>> {
        Ok(Some(Box::new(QueueChecker)))
    }

    async fn explain(&self, inquiry: &Inquiry<'_>) -> Result<Explanation> {
        Ok(why::explain(&inquiry.fetch().await?))
    }

    async fn trace(
        &self,
        inquiry: &Inquiry<'_>,
        leader: Option<&(dyn ConsoleClient + 'static)>,
        limit: &mut Limit,
    ) {
        why::trace(inquiry, leader, limit).await;
    }

    async fn trace_wait(
        &self,
        inquiry: &Inquiry<'_>,
        leader: Option<&(dyn ConsoleClient + 'static)>,
        hold: &mut Hold,
    ) {
        why::trace_wait(inquiry, leader, hold).await;
    }

    async fn application(
        &self,
        leader: &(dyn ConsoleClient + 'static),
        pod: &Key,
        uid: &str,
    ) -> Result<Option<Application>> {
        why::application_of(leader, pod, uid).await
    }
}
