//! The agent: one task that keeps its membership, and three controllers with a queue each.
//!
//! [`membership`] puts the hub in a cluster map for as long as this replica leads and is a member. The watches of
//! [`seed`] and [`extension`] follow that map, and [`heartbeat`] depends on no watch at all.

mod credentials;
mod extension;
mod heartbeat;
mod helm;
mod membership;
mod seed;
mod state;
#[cfg(test)]
mod stored_tests;

use std::{path::PathBuf, sync::Arc, time::Duration};

use trimtab::{Manager, Probe};

use self::{
    helm::Helm,
    state::{Shared, Watches},
};
use crate::{Error, ImageOverrides, config::AgentConfig};

/// Makes the manager's cluster a member: joins, sends the heartbeat, reports, and installs extensions.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Agent {
    config: Option<AgentConfig>,
    helm: Helm,
    images: ImageOverrides,
    skips_election: bool,
    shares_process: bool,
}

impl Agent {
    /// An agent that waits for [`Invitation::accept`](crate::Invitation::accept) to configure it.
    pub fn new() -> Self {
        Self::default()
    }

    /// Uses this configuration instead. If it has no `seedConfig`, that is still taken from the cluster.
    pub fn config(mut self, config: AgentConfig) -> Self {
        self.config = Some(config);
        self
    }

    /// The program that pulls and installs charts, of version 4 or later. Default: `helm`, on the `PATH`.
    pub fn helm(mut self, program: impl Into<PathBuf>) -> Self {
        self.helm.program = program.into();
        self
    }

    /// How long one pull or one rendering may take. Default: 30 s. A chart that hangs holds a worker for that long.
    pub fn chart_timeout(mut self, limit: Duration) -> Self {
        self.helm.chart_timeout = limit;
        self
    }

    /// How long one install, upgrade or uninstall may take, with its hooks. Default: 10 minutes. A hook that hangs
    /// holds a worker, and the extension's next revision, for that long.
    pub fn install_timeout(mut self, limit: Duration) -> Self {
        self.helm.install_timeout = limit;
        self
    }

    /// The member's own choice of images. Default: none.
    pub fn images(mut self, overrides: ImageOverrides) -> Self {
        self.images = overrides;
        self
    }

    /// Whether replicas elect a leader, as the configuration times it. Default: yes. Without, run only one.
    pub fn leader_elect(mut self, elect: bool) -> Self {
        self.skips_election = !elect;
        self
    }

    /// Whether other components run in the manager. Default: no. If so, the agent fails no probe and never stops the
    /// manager, since that would take their webhooks down over a fault elsewhere.
    pub fn shares_process(mut self, shares: bool) -> Self {
        self.shares_process = shares;
        self
    }

    /// Adds the component `fleet-agent`.
    pub async fn add_to(self, manager: &Manager) -> Result<(), Error> {
        let (member, settings) = (manager.cluster(), self.config.clone().unwrap_or_default());
        let lease = settings.leader_lease();
        let component = match settings.election()?.filter(|_| !self.skips_election) {
            Some(election) => {
                let namespace = lease.namespace().unwrap_or_default();
                super::ensure_namespace(&member.writer_without_lease(), namespace).await?;
                manager.component_with_lease("fleet-agent", &lease.to_string(), election)?
            }
            None => manager.component_without_lease("fleet-agent")?,
        };
        for address in settings.probe_addresses()? {
            manager.serve_probe(Probe::All, address)?;
        }
        let Self { config, helm, images, shares_process, .. } = self;
        let shared = Arc::new(Shared { config, helm, images, ..Shared::default() });
        manager.track(&shared.clusters);
        let watches = Watches::follow(&shared);
        component.add(seed::controller(&shared, &watches))?;
        component.add(heartbeat::controller(&shared, &watches))?;
        component.add(extension::controller(&shared, &watches))?;
        let keeper = shared.clone();
        component.spawn("fleet-membership", move |context| membership::keep(keeper.clone(), context));
        if !shares_process {
            let (alive, ready) = (shared.clone(), shared.clone());
            manager.liveness_check("fleet-agent", move || alive.probes.lock().liveness());
            manager.readiness_check("fleet-agent", move || ready.probes.lock().readiness());
            manager.spawn("fleet-agent", async move { Err(shared.fatal.wait().await.as_str().into()) });
        }
        Ok(())
    }
}
