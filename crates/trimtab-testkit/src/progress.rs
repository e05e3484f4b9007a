//! The steps that are reported while a control plane starts.

use std::fmt;

/// A step of starting that is about to begin. It displays as a short phrase for a person.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress {
    /// Another process is installing the binaries.
    WaitingForInstall,
    /// The binaries are being installed with the named tool.
    Installing(&'static str),
    /// The named program is being downloaded.
    Downloading(&'static str),
    /// The named program is starting.
    Starting(&'static str),
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::WaitingForInstall => f.write_str("waiting for another process to install Kubernetes"),
            Self::Installing(tool) => write!(f, "installing Kubernetes and etcd with {tool}"),
            Self::Downloading(program) => write!(f, "downloading {program}"),
            Self::Starting(program) => write!(f, "starting {program}"),
        }
    }
}
