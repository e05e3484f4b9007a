//! The steps that are reported while a control plane starts.

/// A step of starting that is about to begin. It displays as a short phrase for a person.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[non_exhaustive]
pub enum Progress {
    /// Another process is installing the binaries.
    #[display("waiting for another process to install Kubernetes")]
    WaitingForInstall,
    /// The binaries are being installed with the named tool.
    #[display("installing Kubernetes and etcd with {_0}")]
    Installing(&'static str),
    /// The named program is being downloaded.
    #[display("downloading {_0}")]
    Downloading(&'static str),
    /// The named program is starting.
    #[display("starting {_0}")]
    Starting(&'static str),
}
