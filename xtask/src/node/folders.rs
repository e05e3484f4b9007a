//! Where the node keeps its parts, and the state of a run.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use crate::cache;

/// These tell the processes of a run where its folders are.
pub const VARIABLE: &str = "TRIMTAB_NODE_DIR";
pub const LOGS_VARIABLE: &str = "TRIMTAB_NODE_LOGS";

pub struct Folders(PathBuf);

impl Folders {
    /// In the test kit's cache folder.
    pub fn in_cache() -> Result<Self> {
        Ok(Self(cache::folder("real-node")?))
    }

    /// Those of the run that this process is part of.
    pub fn of_this_run() -> Result<Self> {
        Ok(Self(env::var_os(VARIABLE).context("this is only for use by `cargo xtask real-node`")?.into()))
    }

    pub fn root(&self) -> &Path {
        &self.0
    }

    pub fn conda(&self) -> PathBuf {
        self.0.join("conda")
    }

    pub fn helm(&self) -> PathBuf {
        self.0.join("helm")
    }

    /// An S3 server.
    pub fn object_store(&self) -> PathBuf {
        self.0.join("seaweedfs")
    }

    /// Where Debian's packages are unpacked.
    pub fn debian(&self) -> PathBuf {
        self.0.join("debian")
    }

    /// Where something that takes long to make is kept between runs.
    pub fn kept(&self, name: &str) -> PathBuf {
        self.0.join("kept").join(name)
    }

    pub fn java_operator(&self) -> PathBuf {
        self.kept("java-operator")
    }

    pub fn busybox(&self) -> PathBuf {
        self.debian().join("bin/busybox")
    }

    /// All that one run writes, other than logs. The rest below are in it.
    pub fn run(&self) -> PathBuf {
        self.0.join("run")
    }

    pub fn bin(&self) -> PathBuf {
        self.run().join("bin")
    }

    pub fn images(&self) -> PathBuf {
        self.run().join("images")
    }

    pub fn cgroup_list(&self) -> PathBuf {
        self.run().join("cgroups")
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.run().join("kubeconfig")
    }
}
