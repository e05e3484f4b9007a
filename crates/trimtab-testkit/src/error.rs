//! The kit's error type, and the one place where an error becomes a test failure.

use std::{
    fmt::Display,
    io,
    path::{Path, PathBuf},
};

/// Why the kit could not do what was asked. The message includes the cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file or program could not be used.
    #[error("cannot {action} {}: {cause}", path.display())]
    #[non_exhaustive]
    Io {
        /// What was tried.
        action: &'static str,
        /// The file or program.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// Another control plane is running from the folder.
    #[error("{} is in use by another control plane: stop that one, or choose another folder", .0.display())]
    FolderInUse(PathBuf),
    /// The folder holds something other than a control plane that this version can run.
    #[error("cannot keep a control plane in {}: {reason}", path.display())]
    #[non_exhaustive]
    Folder {
        /// The folder.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// The binaries were not found and could not be installed.
    #[error("cannot get etcd and the Kubernetes binaries: {0}")]
    Binaries(String),
    /// A program exited, or did not become ready.
    #[error("{program} {problem}; {} ends with:\n{tail}", log.display())]
    #[non_exhaustive]
    Process {
        /// The program's name.
        program: &'static str,
        /// What happened to it.
        problem: String,
        /// Its whole log.
        log: PathBuf,
        /// The last lines of the log.
        tail: String,
    },
    /// A certificate or key could not be made or used.
    #[error("cannot set up certificates: {0}")]
    Certificate(String),
    /// Simulated nodes could not be registered or run.
    #[error("cannot simulate nodes: {0}")]
    Nodes(String),
    /// A client could not be built, or the API server refused it.
    #[error("cannot {action}: {cause}")]
    #[non_exhaustive]
    Api {
        /// What was tried.
        action: String,
        /// What the client said.
        cause: Box<kube::Error>,
    },
}

impl Error {
    pub(crate) fn io(action: &'static str, path: impl AsRef<Path>) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, path: path.as_ref().into(), cause }
    }

    pub(crate) fn api(action: impl Into<String>) -> impl FnOnce(kube::Error) -> Self {
        move |cause| Self::Api { action: action.into(), cause: Box::new(cause) }
    }

    pub(crate) fn certificate(cause: impl Display) -> Self {
        Self::Certificate(cause.to_string())
    }
}

/// Fails the calling test. Unlike `expect`, it prints the error's message, line breaks included.
#[track_caller]
#[expect(clippy::panic, reason = "failing the test is the purpose")]
pub(crate) fn must<T>(result: Result<T, impl Display>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}
