//! From the flags of `run` and `up`, and the files that they name, to a hub and an agent.

use std::{
    env,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use clap::Args;
use trimtab_fleet::{
    Agent, Hub, ImageOverrides,
    config::{self, AgentConfig, HubConfig, Mistake},
};

use crate::check;

#[derive(Args)]
#[command(next_help_heading = "Fleet")]
#[group(id = "fleet")]
pub struct Options {
    /// The agent's GardenletConfiguration [default: the one that `trimtab fleet join` stored]
    #[arg(long, env = "TRIMTAB_AGENT_CONFIG", value_name = "FILE")]
    agent_config: Option<PathBuf>,
    /// A ControllerManagerConfiguration with the hub's periods
    #[arg(long, env = "TRIMTAB_HUB_CONFIG", value_name = "FILE")]
    hub_config: Option<PathBuf>,
    /// The helm that pulls and installs charts, of version 4 or later [default: the one on PATH]
    #[arg(long, env = "TRIMTAB_HELM", value_name = "PROGRAM")]
    pub helm: Option<PathBuf>,
    /// How long helm may take to pull or render one chart
    #[arg(long, env = "TRIMTAB_CHART_TIMEOUT", default_value = "30s", value_name = "TIME", value_parser = config::period)]
    chart_timeout: Duration,
    /// How long helm may take to install, upgrade or uninstall one release, with its hooks
    #[arg(long, env = "TRIMTAB_INSTALL_TIMEOUT", default_value = "10m", value_name = "TIME", value_parser = config::period)]
    install_timeout: Duration,
}

/// How the agent's process is run.
#[derive(Clone, Copy)]
pub struct Company {
    pub leader_elect: bool,
    /// Whether other components run in it.
    pub others: bool,
}

fn parsed<T>(file: &Path, parse: impl FnOnce(&str) -> Result<T, Mistake>) -> Result<T> {
    parse(&check::read_yaml(file)?).with_context(|| file.display().to_string())
}

impl Options {
    pub fn check(&self) -> Result<()> {
        self.hub().and(self.agent(Company { leader_elect: false, others: false })).map(drop)
    }

    pub fn hub(&self) -> Result<Hub> {
        let config = self.hub_config.as_ref().map(|file| parsed(file, HubConfig::parse)).transpose()?;
        Ok(Hub::new().config(config.unwrap_or_default()))
    }

    pub fn agent(&self, company: Company) -> Result<Agent> {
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
        let agent = agent.leader_elect(company.leader_elect).shares_process(company.others);
        let config = self.agent_config.as_ref().map(|file| parsed(file, AgentConfig::parse)).transpose()?;
        Ok(config.into_iter().fold(agent, Agent::config))
    }
}
