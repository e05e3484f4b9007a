//! The component's options, and its wiring into a manager.

use std::sync::Arc;

use trimtab::{ConfigError, Manager};

use crate::{admission, config::Config};

/// Why the component cannot start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The manager does not accept the component.
    #[error(transparent)]
    Manager(#[from] ConfigError),
    /// A request to the cluster failed.
    #[error(transparent)]
    Cluster(#[from] trimtab::Error),
}

/// The scheduler component. Every replica must be given the same options.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Scheduler {
    takeover: bool,
    config_namespace: Option<String>,
}

impl Scheduler {
    /// The default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether new pods that name another scheduler are made ours. Default: no.
    pub fn takeover(mut self, takeover: bool) -> Self {
        self.takeover = takeover;
        self
    }

    /// Where the ConfigMaps are. Default: in the manager's namespace.
    pub fn config_namespace(mut self, name: impl Into<String>) -> Self {
        self.config_namespace = Some(name.into());
        self
    }

    /// Adds the component `scheduler` to a manager that has a webhook server and is not running yet.
    pub async fn add_to(self, manager: &Manager) -> Result<(), Error> {
        let config_namespace = self.config_namespace.unwrap_or_else(|| manager.namespace().into());
        let (_, config) = tokio::sync::watch::channel(Some(Arc::new(Config::default())));
        let options = admission::Options { takeover: self.takeover, config_namespace, config };
        admission::add(manager, &manager.component("scheduler")?, options)
    }
}
