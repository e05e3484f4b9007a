//! Tenancy as a component of the `trimtab` binary.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use trimtab::{Cluster, Key, Manager, install::Needs};
use trimtab_api::{TENANCY, limit::Limit};
use trimtab_console::{
    page::Backend,
    registration::{Descriptor, FlagGroup, Flags, Process, Registration},
    why::{ConsoleClient, Explanation, Inquiry},
};

use crate::{
    Tenancy,
    api::{HncConfiguration, names},
    install::{self, Install},
    pages::{self, Pages},
    why,
};

/// Registers tenancy.
#[derive(Default)]
pub struct TenancyRegistration {
    install: Install,
    run: Tenancy,
}

impl TenancyRegistration {
    /// The value of `--enable-hrq`.
    pub fn enforces_quotas(&self) -> bool {
        self.run.enable_hrq
    }
}

#[async_trait(?Send)]
impl Registration for TenancyRegistration {
    fn descriptor(&self) -> Descriptor {
        Descriptor {
            name: TENANCY,
            webhooks: Some(true),
            kinds: &why::KINDS,
            console: pages::SECTION,
            ..Descriptor::default()
        }
    }

    fn flags(&mut self, group: FlagGroup) -> Option<&mut dyn Flags> {
        match group {
            FlagGroup::Install => Some(&mut self.install),
            FlagGroup::Run => Some(&mut self.run),
            _ => None,
        }
    }

    fn validate(&self) -> Result<()> {
        Ok(self.run.check()?)
    }

    fn needs(&self, namespace: &str) -> Needs {
        self.install.needs(namespace)
    }

    fn least_needs(&self, namespace: &str) -> Needs {
        Install::new().propagate_only([""; 0]).needs(namespace)
    }

    async fn uninstall(&self, cluster: &Cluster, namespace: &str) -> Result<&'static str> {
        install::uninstall(cluster, namespace).await?;
        Ok("removed the webhooks and finalizers of tenancy; its CRDs, roles and objects are still there")
    }

    async fn start(&self, manager: &Manager, _: &Process) -> Result<Option<Arc<dyn Backend>>> {
        Ok(Some(Arc::new(Pages(self.run.clone().start(manager).await?))))
    }

    async fn probe_webhooks(&self, cluster: &Cluster, _: &str) -> Option<trimtab::Result<()>> {
        let configs = cluster.writer_without_lease().of::<HncConfiguration>().dry_run();
        Some(configs.delete(&Key::cluster_scoped(names::CONFIG)).await)
    }

    async fn explain(&self, inquiry: &Inquiry<'_>) -> Result<Explanation> {
        why::explain(inquiry).await
    }

    async fn trace(
        &self,
        inquiry: &Inquiry<'_>,
        _: Option<&(dyn ConsoleClient + 'static)>,
        limit: &mut Limit,
    ) {
        why::trace(inquiry, limit).await;
    }
}
