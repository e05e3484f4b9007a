//! The hub and the agent as components of the `trimtab` binary.

use std::{
    env,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use async_trait::async_trait;
use clap::Args;
use trimtab::{Cluster, Manager, install::Needs};
use trimtab_console::{
    check::{Checker, read_yaml},
    page::Backend,
    registration::{Descriptor, FlagGroup, Flags, OtherLease, Process, Registration},
    why::{Explanation, Inquiry},
};

use crate::{
    Agent, Hub, ImageOverrides,
    api::names::GARDEN,
    check::FleetChecker,
    config::{self, AgentConfig, HubConfig, Mistake},
    install,
    pages::{self, Pages},
    why,
};

/// Registers the hub.
#[derive(Args, Default)]
#[command(next_help_heading = "Fleet", about = None)]
#[group(skip)]
pub struct HubRegistration {
    /// A ControllerManagerConfiguration with the hub's periods
    #[arg(long, env = "TRIMTAB_HUB_CONFIG", value_name = "FILE")]
    hub_config: Option<PathBuf>,
}

/// Registers the agent.
#[derive(Args, Default)]
#[command(next_help_heading = "Fleet", about = None)]
#[group(skip)]
pub struct AgentRegistration {
    /// The agent's GardenletConfiguration [default: the one that `trimtab fleet join` stored]
    #[arg(long, env = "TRIMTAB_AGENT_CONFIG", value_name = "FILE")]
    agent_config: Option<PathBuf>,
    /// The helm that pulls and installs charts, of version 4 or later [default: the one on PATH]
    #[arg(long, env = "TRIMTAB_HELM", value_name = "PROGRAM")]
    helm: Option<PathBuf>,
    /// How long helm may take to pull or render one chart
    #[arg(long, env = "TRIMTAB_CHART_TIMEOUT", default_value = "30s", value_name = "TIME", value_parser = config::period)]
    chart_timeout: Duration,
    /// How long helm may take to install, upgrade or uninstall one release, with its hooks
    #[arg(long, env = "TRIMTAB_INSTALL_TIMEOUT", default_value = "10m", value_name = "TIME", value_parser = config::period)]
    install_timeout: Duration,
}

fn parsed<T>(file: &Path, parse: impl FnOnce(&str) -> Result<T, Mistake>) -> Result<T> {
    parse(&read_yaml(file)?).with_context(|| file.display().to_string())
}

impl HubRegistration {
    fn hub(&self) -> Result<Hub> {
        let config = self.hub_config.as_ref().map(|file| parsed(file, HubConfig::parse)).transpose()?;
        Ok(Hub::new(config.unwrap_or_default()))
    }
}

#[async_trait(?Send)]
impl Registration for HubRegistration {
    fn descriptor(&self) -> Descriptor {
        Descriptor {
            name: "fleet-hub",
            opt_in: true,
            kinds: &why::KINDS,
            console: pages::SECTION,
            ..Descriptor::default()
        }
    }

    fn flags(&mut self, group: FlagGroup) -> Option<&mut dyn Flags> {
        (group == FlagGroup::Run).then_some(self)
    }

    fn validate(&self) -> Result<()> {
        self.hub().map(drop)
    }

    fn needs(&self, namespace: &str) -> Needs {
        install::hub_needs(namespace)
    }

    async fn uninstall(&self, cluster: &Cluster, _: &str) -> Result<&'static str> {
        install::uninstall_hub(cluster).await?;
        Ok("removed the finalizers of fleet-hub; its CRDs, roles and objects are still there")
    }

    async fn start(&self, manager: &Manager, _: &Process) -> Result<Option<Arc<dyn Backend>>> {
        self.hub()?.add_to(manager).await?;
        Ok(Some(Arc::new(Pages::new(manager.cluster())?)))
    }

    async fn checker(&self) -> Result<Option<Box<dyn Checker>>> {
        Ok(Some(Box::new(FleetChecker)))
    }

    async fn explain(&self, inquiry: &Inquiry<'_>) -> Result<Explanation> {
        why::explain(inquiry).await
    }
}

impl AgentRegistration {
    /// The value of `--helm`.
    pub fn helm(&self) -> Option<&Path> {
        self.helm.as_deref()
    }

    /// Sets `--helm`.
    pub fn set_helm(&mut self, program: PathBuf) {
        self.helm = Some(program);
    }

    fn agent(&self) -> Result<Agent> {
        // These two keep Gardener's names.
        let named_by = |variable| env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from);
        let mut images = ImageOverrides::default();
        if let Some(file) = named_by("IMAGEVECTOR_OVERWRITE") {
            images = parsed(&file, |text| images.images(text))?;
        }
        if let Some(file) = named_by("IMAGEVECTOR_OVERWRITE_COMPONENTS") {
            images = parsed(&file, |text| images.components(text))?;
        }
        let agent = self.helm.iter().fold(Agent::new(), Agent::helm).images(images);
        let agent = agent.chart_timeout(self.chart_timeout).install_timeout(self.install_timeout);
        let config = self.agent_config.as_ref().map(|file| parsed(file, AgentConfig::parse)).transpose()?;
        Ok(config.into_iter().fold(agent, Agent::config))
    }
}

#[async_trait(?Send)]
impl Registration for AgentRegistration {
    fn descriptor(&self) -> Descriptor {
        let other_lease = Some(OtherLease::At(GARDEN, AgentConfig::DEFAULT_LEASE));
        Descriptor {
            name: "fleet-agent",
            opt_in: true,
            leaves_nothing: true,
            other_lease,
            ..Descriptor::default()
        }
    }

    fn flags(&mut self, group: FlagGroup) -> Option<&mut dyn Flags> {
        (group == FlagGroup::Run).then_some(self)
    }

    fn validate(&self) -> Result<()> {
        self.agent().map(drop)
    }

    fn needs(&self, _: &str) -> Needs {
        install::agent_needs()
    }

    async fn uninstall(&self, _: &Cluster, _: &str) -> Result<&'static str> {
        Ok("fleet-agent has nothing to remove; to leave a fleet, delete the Seed")
    }

    async fn start(&self, manager: &Manager, process: &Process) -> Result<Option<Arc<dyn Backend>>> {
        let agent =
            self.agent()?.leader_elect(process.leader_elect).shares_process(process.components.len() > 1);
        Ok(agent.add_to(manager).await.map(|()| None)?)
    }
}
