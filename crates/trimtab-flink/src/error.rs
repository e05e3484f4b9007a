//! Why the component cannot start.

use trimtab::ConfigError;

/// Why the component cannot start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The manager does not accept the component, or a file cannot be used.
    #[error(transparent)]
    Manager(#[from] ConfigError),
    /// A request to the cluster failed.
    #[error(transparent)]
    Cluster(#[from] trimtab::Error),
    /// A setting cannot work.
    #[error("invalid Flink operator configuration: {0}")]
    Configuration(String),
    /// This CRD would drop a field that the state of jobs depends on.
    #[error(
        "the CRD {0} is older than the Flink Kubernetes Operator 1.10, and would drop a job's restore path; install ours over it"
    )]
    OldDefinition(String),
}
