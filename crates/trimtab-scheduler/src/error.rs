//! The component's error.

/// Why the component cannot start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The manager does not accept the component.
    #[error(transparent)]
    Manager(#[from] trimtab::ConfigError),
    /// A request to the cluster failed.
    #[error(transparent)]
    Cluster(#[from] trimtab::Error),
    /// The options of the window publisher cannot work.
    #[error("cannot publish windows: {0}")]
    Publisher(&'static str),
}
